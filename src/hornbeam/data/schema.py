"""What a model knows about its features, so that every later input is read as the training data was."""

import datetime
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.categories import Categories
from hornbeam.errors import XGBoostError
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.optional import needs
from hornbeam.runtime.spans import F32, I64, U8

if TYPE_CHECKING:
    from hornbeam.data.import_rules import ImportRules

MAX_FEATURES = 2**28
FEATURE_TYPES = ("int", "float", "i", "q", "c")

# A feature's kind. Times are in seconds: since 1970 in UTC, or elapsed.
NUMBER, CATEGORY, TIME = 0, 1, 2
KIND_NAMES = ("numeric", "categorical", "a date or duration")

# The flags of `Schema.seen`. `ABSENT` means that the input was sparse, so it may have left zeros out.
ZEROS, MISSING, ABSENT, NEGATIVE_INFINITY = 1, 2, 4, 8
ALL_SEEN = ZEROS | MISSING | ABSENT | NEGATIVE_INFINITY
_BYTES = bytes(range(256))
_TO_DIGITS, _FROM_DIGITS = (_BYTES[shift:] + _BYTES[:shift] for shift in (ord("0"), -ord("0")))
_MOST_LISTED = 10
_MANY = 10_000  # features, or categories of one, from which a model file is written briefly


class TimeKind(NamedTuple):
    """What a time feature's seconds stand for. Dates are naive times, and times of day are durations.

    `detail` is a period's frequency, or a zoned time's zone: an IANA name such as "Asia/Tokyo", a fixed
    offset such as "+09:00", or "" if the zone has no name or the column has several.
    """

    name: Literal["naive", "zoned", "duration", "period"]
    detail: str = ""

    @classmethod
    def in_zone(cls, zone: datetime.tzinfo | str | None) -> "TimeKind":
        """The kind of a timestamp in a zone as any library gives it. None means no zone."""
        if zone is None or isinstance(zone, str):
            return cls("zoned", "UTC" if zone == "+00:00" else zone) if zone else NAIVE
        # The name is `key` in zoneinfo and `zone` in pytz. dateutil has only the path of the zone's file.
        path = getattr(zone, "_filename", "")
        if name := getattr(zone, "key", None) or getattr(zone, "zone", None) or path.split("zoneinfo/")[-1]:
            return cls("zoned", name)
        if (offset := zone.utcoffset(None)) is None:
            return cls("zoned")
        return cls.in_zone(datetime.time(tzinfo=datetime.timezone(offset)).isoformat()[len("00:00:00") :])

    def matches(self, other: "TimeKind") -> bool:
        """Whether equal seconds mean the same in both. An instant is the same in every zone."""
        return self == other or self.name == other.name == "zoned"

    def merged(self, other: "TimeKind") -> "TimeKind":
        """The kind of a column that holds two matching kinds."""
        return self if self == other else TimeKind("zoned")

    def __str__(self) -> str:
        return {
            "naive": "a date or time without a time zone",
            "zoned": f"a time with a time zone ({self.detail or 'unnamed'})",
            "duration": "a duration",
            "period": f"a period of frequency {self.detail}",
        }[self.name]


NAIVE, DURATION = TimeKind("naive"), TimeKind("duration")
DateFormat = tuple[str | None, int, int]  # of dates given as text: the order of fields, first year, last year


@dataclass(frozen=True, eq=False)
class Schema:
    """An immutable description of features. Facts that few features have are mappings by feature number."""

    kinds: U8
    names: tuple[str, ...] | None = None
    feature_types: tuple[str, ...] | None = None  # XGBoost's labels, for files and dumps
    categories: Mapping[int, Categories] = field(default_factory=dict)  # none for features given as codes
    seen: U8 | None = None  # column stats of the training data, as flags; None if XGBoost trained
    offsets: Mapping[int, float] = field(default_factory=dict)  # subtracted before rounding to float32
    missing: float = math.nan  # the number that marks a missing value
    # Unknown for a column without values, and in what version 0.1.0 saved. Any kind is then accepted.
    time_kinds: Mapping[int, TimeKind] = field(default_factory=dict)
    date_formats: Mapping[int, DateFormat] = field(default_factory=dict)
    rules: "ImportRules | None" = None  # only in a model that `import_model` made
    had_float64: bool = False  # whether an input lost digits when it was read; this is not saved

    @classmethod
    def from_xgboost(
        cls,
        n_features: int,
        names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        categories: Mapping[int, Categories] | None = None,
    ) -> "Schema":
        """A checked schema from what XGBoost's files hold. Empty names or types mean none."""
        if not 0 <= n_features <= MAX_FEATURES:
            raise XGBoostError(f"The number of features must be from 0 to {MAX_FEATURES}, not {n_features}.")
        schema = cls(np.zeros(n_features, np.uint8) if categories else _repeated(NUMBER, n_features))
        if names is not None and len(names):
            schema = schema.with_names(names)
        if feature_types is not None and len(feature_types):
            schema = schema.with_feature_types(feature_types)
        for feature in categories or ():
            if not 0 <= feature < n_features:
                raise XGBoostError(f"There are categories for feature {feature}, which does not exist.")
            schema.kinds[feature] = CATEGORY
        return replace(schema, categories=dict(categories)) if categories else schema

    @cached_property
    def n_features(self) -> int:
        return len(self.kinds)

    @cached_property
    def categorical(self) -> NDArray[np.bool_]:
        return self.kinds == CATEGORY

    @cached_property
    def times(self) -> list[int]:
        return (self.kinds == TIME).nonzero()[0].tolist()

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: feature for feature, name in enumerate(self.names or ())}

    @cached_property
    def absent(self) -> F32:
        """What a cell left out of a sparse matrix means: 0 if a dense zero was a value, otherwise NaN."""
        if self.seen is None or self.missing == 0:
            return np.full(self.n_features, np.nan, np.float32)
        return np.where(self.seen & (MISSING | ABSENT), np.float32(np.nan), np.float32(0))

    @cached_property
    def zero_is_missing(self) -> I64:
        """The features whose zeros were all left out in training."""
        return self._features_that_saw(ABSENT, without=ZEROS)

    @cached_property
    def unclear_when_absent(self) -> I64:
        """The features in whose dense training data zeros and missing values both occurred."""
        return self._features_that_saw(ZEROS | MISSING, without=ABSENT)

    @cached_property
    def unclear_when_zero(self) -> I64:
        """The features whose sparse training data both stored zeros and left cells out."""
        return self._features_that_saw(ZEROS | MISSING | ABSENT, without=0)

    @cached_property
    def confusable_codes(self) -> dict[int, frozenset[float]]:
        """By feature, the categories that are numbers but not valid codes. No array of codes holds them."""
        return {feature: each.beyond_codes for feature, each in self.categories.items() if each.beyond_codes}

    @cached_property
    def takes_numbers_as_given(self) -> bool:
        """Whether a dense array of the right width needs nothing but rounding to float32."""
        if self.times or (self.rules and (self.rules.crowded or self.rules.by_value)):
            return False
        return self.takes_dicts_as_given and all(each.declared for each in self.categories.values())

    @cached_property
    def takes_dicts_as_given(self) -> bool:
        """Likewise for named values, once categories have their codes and times are in seconds."""
        has_rules = self.offsets or len(self.zero_is_missing) or len(self.unclear_when_zero)
        return not has_rules and math.isnan(self.missing)

    @cached_property
    def takes_sparse_as_given(self) -> bool:
        """Likewise for a sparse matrix that stores no zeros."""
        has_rules = self.offsets or self.categories or self.times or len(self.unclear_when_absent)
        return not (has_rules or self.rules) and math.isnan(self.missing)

    def _features_that_saw(self, flags: int, without: int) -> I64:
        if self.seen is None:
            return np.empty(0, np.int64)
        return (self.seen & (flags | without) == flags).nonzero()[0]

    def describe(self, features: Sequence[int] | I64) -> str:
        """The first few features by name, for a message."""
        first = [repr(self.names[each]) if self.names else str(each) for each in features[:_MOST_LISTED]]
        return list_briefly(first, len(features))

    def with_names(self, names: Iterable[str] | None) -> "Schema":
        checked = _per_feature(names, self.n_features, "feature_names")
        if checked and len(set(checked)) < len(checked):
            repeated = list_briefly([repr(name) for name, count in Counter(checked).items() if count > 1])
            raise XGBoostError(
                f"Duplicate column names: feature_names must be unique. Duplicates found: {repeated}."
            )
        return replace(self, names=checked)

    def with_feature_types(self, feature_types: Iterable[str] | str | None) -> "Schema":
        """Set XGBoost's type labels, and the kinds to match. One string serves all; None drops the labels."""
        if isinstance(feature_types, str):
            feature_types = [feature_types] * self.n_features
        checked = _per_feature(feature_types, self.n_features, "feature_types")
        if checked is None:
            return replace(self, feature_types=None)
        if unknown := (distinct := set(checked)) - set(FEATURE_TYPES):
            raise XGBoostError(f"All feature_types must be one of {FEATURE_TYPES}, not {min(unknown)!r}.")
        is_category = np.array(checked, "U1") == "c" if "c" in distinct else np.zeros(len(checked), np.bool_)
        if text := [at for at, each in self.categories.items() if not (each.declared or is_category[at])]:
            raise XGBoostError(
                f"feature_types must be 'c' for feature {self.describe(text)}, which holds text: its codes "
                "would mean something else in every table."
            )
        if self.rules and not is_category[list(self.rules.by_value)].all():
            raise XGBoostError("feature_types must be 'c' for the categorical features of an imported model.")
        kinds = np.where(is_category, CATEGORY, np.where(self.kinds == TIME, TIME, NUMBER)).astype(np.uint8)
        categories = {
            feature: replace(each, is_text=False) if each.is_text else each  # the caller has now said so
            for feature, each in self.categories.items()
            if is_category[feature]
        }
        time_kinds = {feature: each for feature, each in self.time_kinds.items() if kinds[feature] == TIME}
        return replace(self, kinds=kinds, feature_types=checked, categories=categories, time_kinds=time_kinds)

    @property
    def is_large(self) -> bool:
        """Whether `to_json` can be briefer."""
        return self.n_features >= _MANY or any(each.count >= _MANY for each in self.categories.values())

    @cached_property
    def _flags_as_runs(self) -> tuple[Any, Any]:
        return _to_runs(self.kinds), None if self.seen is None else _to_runs(self.seen)

    def to_json(self, is_brief: bool = False) -> dict[str, Any]:
        """The whole schema as plain data, with no number that JSON lacks.

        If `is_brief`, flags may come in runs, and the caller must keep the values of long category lists.
        """
        optional = {"time_kinds": self.time_kinds, "date_formats": self.date_formats}
        if is_brief:
            kinds, seen = self._flags_as_runs
        else:
            kinds, seen = _to_digits(self.kinds), None if self.seen is None else _to_digits(self.seen)
        return {
            "kinds": kinds,
            "names": self.names and list(self.names),
            "feature_types": self.feature_types and list(self.feature_types),
            "categories": [
                [
                    feature,
                    None if is_brief and each.count >= _MANY else list(each.values),
                    each.dtype,
                    each.declared,
                ]
                for feature, each in sorted(self.categories.items())
            ],
            "seen": seen,
            "offsets": [[feature, offset] for feature, offset in sorted(self.offsets.items())],
            "missing": repr(self.missing),
            **({"rules": self.rules.to_json()} if self.rules else {}),
            **{
                key: [[feature, list(each)] for feature, each in sorted(by_feature.items())]
                for key, by_feature in optional.items()
                if by_feature
            },
        }

    @classmethod
    def from_json(cls, stored: Any, public: "Schema | None" = None) -> "Schema":
        """The inverse of `to_json`. It checks everything, since the data comes from a file.

        `public` is the schema in the rest of the file. It has the categories that a brief schema leaves out.
        """
        import msgspec

        try:
            found = msgspec.convert(stored, _StoredSchema)
            missing = float(found.missing)
        except (msgspec.ValidationError, ValueError) as error:
            raise XGBoostError(f"The stored schema is invalid: {error}") from None
        kinds = _from_digits(found.kinds, TIME)
        seen = None if found.seen is None else _from_digits(found.seen, ALL_SEEN)
        categories = {
            feature: _relabelled(public.categories.get(feature) if public else None, dtype, declared)
            if values is None
            else Categories(tuple(values), dtype, declared)
            for feature, values, dtype, declared in found.categories
        }
        names, types = tuple(found.names or ()) or None, tuple(found.feature_types or ()) or None
        if not public or (public.n_features, public.names, public.feature_types) != (
            len(kinds),
            names,
            types,
        ):
            cls.from_xgboost(len(kinds), names, types)  # checks them
        typed = (
            [feature for feature, each in enumerate(types) if each == "c"] if types and "c" in types else []
        )
        listed = [
            *categories,
            *[each[0] for each in (*found.offsets, *found.time_kinds, *found.date_formats)],
        ]
        if (
            (seen is not None and len(seen) != len(kinds))
            or (listed and not 0 <= min(listed) <= max(listed) < len(kinds))
            or ((typed or categories) and (kinds[[*typed, *categories]] != CATEGORY).any())
            or (found.offsets and not all(math.isfinite(by) for _, by in found.offsets))
        ):
            raise XGBoostError("The stored schema is invalid: its parts disagree about the features.")
        schema = cls(
            kinds=kinds,
            names=names,
            feature_types=types,
            categories=categories,
            seen=seen,
            offsets=dict(found.offsets),
            missing=missing,
            time_kinds=dict(found.time_kinds),
            date_formats=dict(found.date_formats),
        )
        if found.rules is not None:
            from hornbeam.data.import_rules import ImportRules

            schema = replace(schema, rules=ImportRules.from_json(found.rules, schema))
        return schema


class FeatureCategories:
    """The categories of each feature, as `get_categories` returns them.

    Pass it as `feature_types` to give a new matrix the same category codes.

    Parameters
    ----------
    schema : Schema
        The schema of the matrix or model that the categories belong to.
    export_to_arrow : bool
        Whether `to_arrow` may be called.
    """

    __module__ = "hornbeam.core"  # the name that pickles hold

    def __init__(self, schema: Schema, export_to_arrow: bool = False) -> None:
        self.schema, self._export_to_arrow = schema, export_to_arrow

    def __getstate__(self) -> dict[str, Any]:
        return {"schema": self.schema.to_json(), "export_to_arrow": self._export_to_arrow}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.schema, self._export_to_arrow = Schema.from_json(state["schema"]), state["export_to_arrow"]

    def empty(self) -> bool:
        """Check whether there are no categories.

        Returns
        -------
        bool
            True if no feature has categories. Features that were given as codes have none.
        """
        return not self.schema.categories

    def to_arrow(self) -> list[tuple[str, Any]]:
        """List the categories as Arrow arrays. This needs `get_categories(export_to_arrow=True)`.

        Returns
        -------
        list of (str, pyarrow.Array or None)
            Each feature's name, with its categories in order of code, or with None if it has none.
        """
        if not self._export_to_arrow:
            raise XGBoostError("to_arrow needs the `export_to_arrow` option of get_categories.")
        with needs("to_arrow"):
            import pyarrow

        arrays = {
            feature: pyarrow.array(each.values, each.dtype if each.are_integers else "string")
            for feature, each in self.schema.categories.items()
        }
        names = self.schema.names or map(str, range(self.schema.n_features))
        return [(name, arrays.get(feature)) for feature, name in enumerate(names)]


@dataclass
class _StoredSchema:
    kinds: str | list[tuple[int, int]]
    names: list[str] | None
    feature_types: list[str] | None
    categories: list[tuple[int, list[int | str] | None, str, bool]]
    seen: str | list[tuple[int, int]] | None
    offsets: list[tuple[int, float]]
    missing: str
    time_kinds: list[tuple[int, TimeKind]] = field(default_factory=list)
    date_formats: list[tuple[int, DateFormat]] = field(default_factory=list)
    rules: Any = None


def list_briefly(items: Sequence[str], count: int | None = None) -> str:
    """The first few items, and how many more there are of `count`, which defaults to all of them."""
    others = (count or len(items)) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {others} more" if others > 0 else "")


def _per_feature(strings: Iterable[str] | None, count: int, argument: str) -> tuple[str, ...] | None:
    if strings is None:
        return None
    if not isinstance(strings, Iterable) or isinstance(strings, set | frozenset):  # a set has no order
        raise TypeError(f"{argument} must be a sequence of strings, not {type(strings).__name__}.")
    given = tuple(strings)
    if given and len(given) != count:
        raise XGBoostError(
            f"The {argument.replace('_', ' ')} must have the same length as the number of data columns, "
            f"expected {count}, got {len(given)}: see {argument}."
        )
    if (types := set(map(type, given))) <= {str}:
        return given or None
    if not all(issubclass(each, str) for each in types):
        raise XGBoostError(f"{argument} must be strings.")
    return tuple(map(str, given))


def _repeated(flag: int, count: int) -> U8:
    """If they are many, a read-only view that takes no memory."""
    if count < _MANY:
        return np.frombuffer(bytearray([flag]) * count, np.uint8)
    return np.ndarray(count, np.uint8, bytes([flag]), strides=(0,))


def _to_digits(small: U8) -> str:
    return small.tobytes().translate(_TO_DIGITS).decode()


def _to_runs(small: U8) -> str | list[tuple[int, int]]:
    """Each run's value and length, or else digits if there are many runs."""
    if len(small) >= 100 and (small.strides == (0,) or small.min() == small.max()):  # needs no memory
        return [(int(small[0]), len(small))]
    starts = np.append([0], np.flatnonzero(small[1:] != small[:-1]) + 1)
    if 100 * len(starts) > len(small):
        return _to_digits(small)
    return list(zip(small[starts].tolist(), np.diff(starts, append=len(small)).tolist(), strict=True))


def _from_digits(stored: str | list[tuple[int, int]], largest: int) -> U8:
    """The inverse of `_to_digits` and `_to_runs`."""
    if isinstance(stored, str):
        flags = bytearray(stored, "ascii", "replace").translate(_FROM_DIGITS)
        if not flags.translate(None, _BYTES[: largest + 1]):
            return np.frombuffer(flags, np.uint8)
    elif all(0 <= value <= largest and length > 0 for value, length in stored):
        total, start = sum(length for _, length in stored), 0
        if total > MAX_FEATURES:
            raise XGBoostError("The stored schema is invalid: it has too many features.")
        if len(stored) == 1:  # as for most sparse data
            return _repeated(stored[0][0], total)
        small = np.empty(total, np.uint8)
        for value, length in stored:
            small[start : start + length], start = value, start + length
        return small
    raise XGBoostError("The stored schema is invalid: it holds an unknown flag.")


def _relabelled(kept: Categories | None, dtype: str, declared: bool) -> Categories:
    if kept is None or kept.dtype != ("string" if dtype == "other" else dtype):
        raise XGBoostError("The stored schema is invalid: the file no longer holds a feature's categories.")
    return Categories.from_packed(kept.packed, dtype, declared)
