"""The `cats` object of a model file: each feature's category values, in the order of their codes."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from hornbeam.data.categories import INTEGER_TYPES, Categories
from hornbeam.data.table import starts_of
from hornbeam.model.document import integer, member, numbers, require

_FIRST_INTEGER_TYPE = 9  # the number of the first of `INTEGER_TYPES`
_AS_SIGNED = bytes(byte ^ 0x80 for byte in range(256))  # XGBoost orders strings by their signed bytes


def read_recoder(cats: dict[str, Any], n_features: int, version: list[int]) -> dict[int, Categories]:
    """Categories by feature, from a file of XGBoost `version`. The file's search index is not needed."""
    entries = member(cats, "enc", list, [])
    require(len(entries) in (0, n_features), "cats must have an entry for each feature")
    require(all(isinstance(entry, dict) for entry in entries), "cats.enc must be a list of objects")
    categories = {}
    for feature, entry in enumerate(entries):
        found = _read_strings(entry, feature, version) if "offsets" in entry else _read_integers(entry)
        if found and found.values:
            categories[feature] = found
    return categories


def _read_strings(entry: dict[str, Any], feature: int, version: list[int]) -> Categories | None:
    if all(isinstance(part, list | np.ndarray) and not len(part) for part in entry.values()):
        return None  # a numeric feature, as most are
    offsets = numbers(entry["offsets"], "cats.enc.offsets", np.int32).tolist() or [0]
    text = numbers(entry.get("values"), "cats.enc.values", np.int8).tobytes()
    is_in_order = offsets[0] == 0 and offsets[-1] == len(text) and offsets == sorted(offsets)
    require(is_in_order, "cats.enc.offsets do not divide its values")
    parts = [text[start:stop] for start, stop in pairwise(offsets)]
    if text.isascii():
        return Categories(tuple(map(bytes.decode, parts)))

    # Before 3.4, XGBoost measured a pandas column's categories in characters but cut them as bytes.
    try:
        found = Categories(tuple(map(bytes.decode, parts)))
    except ValueError:
        found = None
    if found is None or version < [3, 4]:
        outcome = (
            "They are unreadable, so this feature must be given with the codes that it had in training."
            if found is None
            else "Check them with get_categories(), as a value that is not among them counts as missing."
        )
        message = f"XGBoost before 3.4 garbles non-ASCII categories, which feature {feature} has. {outcome}"
        warnings.warn(message, UserWarning, stacklevel=2)
    return found


def _read_integers(entry: dict[str, Any]) -> Categories:
    kind = integer(entry, "type", _FIRST_INTEGER_TYPE, _FIRST_INTEGER_TYPE + len(INTEGER_TYPES) - 1)
    dtype, values = np.dtype(INTEGER_TYPES[kind - _FIRST_INTEGER_TYPE]), entry.get("values")
    # Wide unsigned integers may be stored as signed ones.
    values = numbers(values, "cats.enc.values", np.int64)
    fits = (values == values.astype(dtype)) | (values == values.astype(f"i{dtype.itemsize}"))
    require(fits.all(), "a category does not fit its type")
    return Categories(tuple(values.astype(dtype).tolist()), dtype.name)


def write_recoder(categories: Mapping[int, Categories], n_features: int) -> dict[str, Any]:
    """The `cats` object for these categories, with the sorted index that XGBoost searches."""
    entries: list[dict[str, Any]] = [_string_entry([])] * n_features if categories else []
    counts, order = np.zeros(len(entries), np.int64), []
    for feature, each in sorted(categories.items()):
        keys: Sequence[Any] = each.values
        if each.are_integers:
            kind = _FIRST_INTEGER_TYPE + INTEGER_TYPES.index(each.dtype)
            values = np.array(each.values, each.dtype)
            # No integer of either format exceeds int64, so the largest uint64 values wrap around.
            entries[feature] = {
                "type": kind,
                "values": values.view("i8") if each.dtype == "uint64" else values,
            }
        else:
            encoded = [value.encode() for value in each.values]
            entries[feature] = _string_entry(encoded)
            keys = [text.translate(_AS_SIGNED) for text in encoded]
        counts[feature] = len(keys)
        order += sorted(range(len(keys)), key=keys.__getitem__)
    segments = starts_of(counts) if categories else counts
    return {
        "enc": entries,
        "feature_segments": segments.astype(np.int32),
        "sorted_idx": np.array(order, np.int32),
    }


def _string_entry(encoded: Sequence[bytes]) -> dict[str, Any]:
    offsets = starts_of([len(text) for text in encoded]) if encoded else np.empty(0)
    return {"offsets": offsets.astype(np.int32), "values": np.frombuffer(b"".join(encoded), np.int8)}
