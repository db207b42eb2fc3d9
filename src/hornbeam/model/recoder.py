"""The `cats` object of a model file: each feature's category values, in the order of their codes."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from hornbeam.data.categories import INTEGER_TYPES, MAX_CATEGORIES, Categories, PackedValues
from hornbeam.data.packed_strings import are_in_order
from hornbeam.data.table import starts_of
from hornbeam.model.document import integer, member, numbers, require
from hornbeam.runtime.spans import I32

_FIRST_INTEGER_TYPE = 9  # the number of the first of `INTEGER_TYPES`
_NO_ORDER = np.empty(0, np.int32)
_NO_VALUES = {"offsets": _NO_ORDER, "values": np.empty(0, np.int8)}


def read_recoder(cats: dict[str, Any], n_features: int, version: list[int]) -> dict[int, Categories]:
    """Categories by feature, from a file of XGBoost `version`.

    Values stay packed where the file's search index proves them distinct. Otherwise that is ignored.
    """
    entries = member(cats, "enc", list, [])
    if not entries:
        return {}
    require(len(entries) == n_features, "cats must have an entry for each feature")
    require(set(map(type, entries)) == {dict}, "cats.enc must be a list of objects")
    categories, order = {}, numbers(cats.get("sorted_idx", []), "cats.sorted_idx", np.int32)
    for feature, entry in enumerate(entries):
        is_text = "offsets" in entry
        found = _read_strings(entry, order, feature, version) if is_text else _read_integers(entry, order)
        if found and found.count:
            categories[feature], order = found, order[found.count :]
    return categories


def _is_empty(values: Any) -> bool:
    return isinstance(values, (list, np.ndarray)) and not len(values)


def _read_strings(entry: dict[str, Any], order: I32, feature: int, version: list[int]) -> Categories | None:
    if _is_empty(entry["offsets"]) and _is_empty(entry.get("values", [])):
        return None  # a numeric feature, as most are
    offsets = numbers(entry["offsets"], "cats.enc.offsets", np.int32)
    text = numbers(entry.get("values"), "cats.enc.values", np.int8).tobytes()
    packed = PackedValues(np.frombuffer(text, np.int8), offsets, order[: len(offsets) - 1])
    is_checked = len(offsets) <= MAX_CATEGORIES + 1 and are_in_order(packed.items, offsets, packed.order)
    spans_text = len(offsets) and offsets[0] == 0 and offsets[-1] == len(text)
    is_divided = spans_text and (is_checked or (offsets[1:] >= offsets[:-1]).all())
    require(is_divided, "cats.enc.offsets do not divide its values")
    is_ascii = text.isascii()
    try:
        if not is_ascii:
            text.decode()
        found = Categories.from_packed(packed, "string") if is_checked else Categories(packed.unpack())
    except ValueError:
        if is_ascii:
            raise
        found = None

    # Before 3.4, XGBoost measured a pandas column's categories in characters but cut them as bytes.
    if not is_ascii and (found is None or version < [3, 4]):
        outcome = (
            "They are unreadable, so this feature must be given with the codes that it had in training."
            if found is None
            else "Check them with get_categories(), as a value that is not among them counts as missing."
        )
        message = f"XGBoost before 3.4 garbles non-ASCII categories, which feature {feature} has. {outcome}"
        warnings.warn(message, UserWarning, stacklevel=2)
    return found


def _read_integers(entry: dict[str, Any], order: I32) -> Categories:
    kind = integer(entry, "type", _FIRST_INTEGER_TYPE, _FIRST_INTEGER_TYPE + len(INTEGER_TYPES) - 1)
    dtype, values = np.dtype(INTEGER_TYPES[kind - _FIRST_INTEGER_TYPE]), entry.get("values")
    # Wide unsigned integers may be stored as signed ones.
    values = numbers(values, "cats.enc.values", np.int64)
    fits = (values == values.astype(dtype)) | (values == values.astype(f"i{dtype.itemsize}"))
    require(fits.all(), "a category does not fit its type")
    packed = PackedValues(values.astype(dtype), None, order[: len(values)])
    ranked = packed.items[packed.order[(packed.order >= 0) & (packed.order < len(values))]]
    if len(ranked) == len(values) <= MAX_CATEGORIES and (ranked[1:] > ranked[:-1]).all():
        return Categories.from_packed(packed, dtype.name)
    return Categories(packed.unpack(), dtype.name)


def write_recoder(categories: Mapping[int, Categories], n_features: int) -> dict[str, Any]:
    """The `cats` object for these categories, with the sorted index that XGBoost searches."""
    if not categories:
        return {"enc": [], "feature_segments": _NO_ORDER, "sorted_idx": _NO_ORDER}
    entries: list[dict[str, Any]] = [_NO_VALUES] * n_features
    counts, orders = np.zeros(n_features, np.int64), []
    for feature, each in sorted(categories.items()):
        items, offsets, order = each.packed
        if offsets is None:
            kind = _FIRST_INTEGER_TYPE + INTEGER_TYPES.index(each.dtype)
            # No integer of either format exceeds int64, so the largest uint64 values wrap around.
            entries[feature] = {"type": kind, "values": items.view("i8") if each.dtype == "uint64" else items}
        else:
            entries[feature] = {"offsets": offsets, "values": items}
        counts[feature] = len(order)
        orders.append(order)
    segments = starts_of(counts).astype(np.int32)
    return {"enc": entries, "feature_segments": segments, "sorted_idx": np.concatenate(orders)}
