"""Making a `Dataset` from what a reader returned, and setting its meta info."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data import dates
from hornbeam.data.categories import Categories
from hornbeam.data.column_stats import column_stats
from hornbeam.data.meta_info import MetaInfo, Targets, read_feature_weights
from hornbeam.data.notices import warn
from hornbeam.data.offsets import choose_offset, clustered_columns, deciding_values, subtract
from hornbeam.data.reading import Reading
from hornbeam.data.table import SparseTable, count_stored, locate_cells, with_own_values
from hornbeam.dataset.dataset import Dataset
from hornbeam.runtime.communicator import ALONE, Communicator
from hornbeam.runtime.spans import F32, I64

# A number as people write it: 1,234.5 or -$3 or 12 kg. The groups capture what identifiers do not have.
_WRITTEN_NUMBER = (
    r"(?i)[-+]?([$€£¥] ?)?(?:\d{1,3}(?:[,. ']\d{3})+|\d+|(?=[.,]\d))([.,]\d+)?(?:e[-+]?\d+)?"
    r"(?:( ?[%$€£¥])| [a-z]{1,3})?"
)
# Postcodes and product codes. Shorter numbers may be years, and longer ones that begin with 1 or 2 times.
_CODE = r"\d{5,7}|[3-9]\d{7,}"
_FEW_LEVELS = 32  # trees can order so many levels for themselves
_SAMPLED_LEVELS = 200
_MOST_REPORTED = 10
_FEW_ROWS, _FEW_CELLS = 2**10, 2**16
_OVERFLOW = (
    "holds different values beyond the range of float32, which all become infinite. Scale it down, or take "
    "its logarithm."
)


def make_dataset(reading: Reading, nthread: int | None, communicator: Communicator = ALONE) -> Dataset:
    """A dataset without meta info. Its schema gains the column stats and the offsets."""
    table, schema = reading.table, reading.schema
    seen, large = column_stats(table, nthread, communicator)
    exact = _exact_where_needed(reading, large, communicator)
    offsets: dict[int, float] = {}
    n_rows = communicator.count_rows(table.n_rows)
    problems = {column: misread_text(each, n_rows) for column, each in schema.categories.items()}
    candidates = list(exact) if n_rows > 1 else []
    for column, (index, rows) in locate_cells(table, candidates).items():
        values, rounded = exact[column][rows], table.values[index]
        if not schema.categorical[column] and (
            offset := choose_offset(deciding_values(exact[column], rows, rounded, communicator))
        ):
            if not (reading.is_copy or offsets):
                table = with_own_values(table)
            table.values[index] = subtract(values, offset, like=rounded)
            offsets[column] = offset
        elif (share := _share_merged_at_infinity(values, rounded, communicator)) > 0.5:
            problems[column] = _OVERFLOW
        elif share:
            warn(f"Feature {schema.describe([column])} {_OVERFLOW}")
    has_few_rows = n_rows <= _FEW_ROWS and n_rows * table.n_columns <= _FEW_CELLS
    if has_few_rows and reading.may_be_rounded and not communicator:
        # So few rows need not cluster where the training rows did, and a model may still apply an offset.
        stored = (
            np.unique(table.columns).tolist() if isinstance(table, SparseTable) else range(table.n_columns)
        )
        exact |= reading.exact([column for column in stored if column not in exact] if exact else stored)
    errors = [f"Feature {schema.describe([column])} {each}" for column, each in problems.items() if each]
    return Dataset(
        replace(schema, seen=seen, offsets=offsets),
        table,
        Targets(table.n_rows, communicator=communicator),
        exact=exact,
        is_sparse=isinstance(table, SparseTable),
        with_valid_codes=frozenset(schema.categories),
        training_error="\n".join(errors[:_MOST_REPORTED]),
    )


def misread_text(categories: Categories, n_rows: int) -> str:
    """If a text column really holds numbers or dates, the rest of a sentence that says so. Otherwise "".

    Whole numbers and times of day may well be labels, such as postcodes. They count only if they have so few
    rows each that they are useless as categories, and never with leading zeros. Codes of one width count
    only if some cell is no number, too.
    """
    if not categories.is_text or categories.count <= _FEW_LEVELS:
        return ""
    levels = categories.values
    sample = [each.strip() for each in levels[:: len(levels) // _SAMPLED_LEVELS + 1]]
    most, rows_per_level = 0.9 * len(sample), n_rows / len(levels)
    numbers = [found for each in sample if (found := re.fullmatch(_WRITTEN_NUMBER, each))]
    if len(numbers) >= most:
        if any(re.match(r"0\d", each.string) for each in numbers):
            return ""
        # One cell that is no number is the usual reason why a reader of CSV left the column as text.
        other = next((each for each in levels if not re.fullmatch(_WRITTEN_NUMBER, each.strip())), None)
        are_quantities = 2 * sum(any(each.groups()) for each in numbers) > len(numbers)
        widths = {len(each.string) if re.fullmatch(_CODE, each.string) else 0 for each in numbers}
        are_codes = len(widths) == 1 and 0 not in widths
        least_rows = ((0, 2) if are_codes else (2, 10))[other is not None]
        if not are_quantities and rows_per_level >= least_rows:
            return ""
        held = f"numbers such as {numbers[0].string!r}" + ("" if other is None else f" beside {other!r}")
        cure = '`pandas.to_numeric(column, errors="coerce")`'
    else:
        moments = {each: moment for each in sample if (moment := dates.parse(each))}
        if sum(bool(each.day) or rows_per_level < 10 for each in moments.values()) < most:
            return ""
        held, cure = f"dates or times such as {next(iter(moments))!r}", "`pandas.to_datetime(column)`"
    return (
        f"is text, but holds {held}. Read as {len(levels):,} categories, they would lose their order. "
        f"Convert the column, as with {cure}. If they are labels, give it a categorical type or drop it."
    )


def _share_merged_at_infinity(exact: NDArray[Any], rounded: F32, communicator: Communicator) -> float:
    """The share of a column's values that overflow float32; 0 if those all have the same magnitude."""
    beyond = np.abs(exact[np.isinf(rounded)], dtype=np.longdouble)
    beyond = beyond[np.isfinite(beyond)]
    if not (count := communicator.sum(len(beyond))):
        return 0.0
    if communicator.min(beyond.min(initial=np.inf)) == communicator.max(beyond.max(initial=0)):
        return 0.0
    return count / communicator.sum(int(np.count_nonzero(rounded == rounded)))


def with_own_stats(dataset: Dataset, nthread: int | None) -> Dataset:
    """Recompute the column stats of a subset of rows, which may lack the zeros or NaNs of the whole."""
    seen, schema = (
        column_stats(dataset.whole_table(), nthread, dataset.targets.communicator)[0],
        dataset.schema,
    )
    if schema.offsets and schema.seen is not None:
        seen[list(schema.offsets)] = schema.seen[list(schema.offsets)]
    return replace(dataset, schema=replace(schema, seen=seen))


def exact_of(reading: Reading, nthread: int | None) -> dict[int, NDArray[Any]]:
    """The unrounded values of the columns that may need an offset, judging by this reading alone."""
    return _exact_where_needed(reading, column_stats(reading.table, nthread)[1], ALONE)


def detached(reading: Reading, nthread: int | None, also: Sequence[int] = ()) -> Reading:
    """Copy the unrounded values that may be needed, so that the reading no longer refers to its input."""
    exact = exact_of(reading, nthread) | (reading.exact(also) if also else {})
    return replace(reading, exact=lambda wanted: {each: exact[each] for each in wanted if each in exact})


def _exact_where_needed(reading: Reading, large: I64, communicator: Communicator) -> dict[int, NDArray[Any]]:
    """The unrounded values of the columns that may need an offset, here or in a model that scores them."""
    if not (reading.may_be_rounded or communicator):
        return {}
    table, n_rows = reading.table, communicator.count_rows(reading.table.n_rows)
    if isinstance(table, SparseTable) and len(large):
        # They are kept for every row, which a sparse table can afford for its fullest columns only.
        counts = communicator.sum(count_stored(table))
        large = large[
            np.argsort(-counts[large], kind="stable")[: (2 * counts.sum() + _FEW_CELLS) // n_rows + 1]
        ]
    exact = reading.exact(large.tolist())
    if reading.is_copy:
        clustered = reading.exact(
            [each for each in clustered_columns(table, communicator).tolist() if each not in exact]
        )
        for column, (index, rows) in locate_cells(table, list(clustered)).items():
            values, rounded = clustered[column][rows], table.values[index]
            if n_rows == 1 or communicator.union(((values < rounded) | (values > rounded)).any()):
                exact[column] = clustered[column]
    return exact


def with_meta_info(dataset: Dataset, given: Mapping[str, Any]) -> Dataset:
    """Set fields under XGBoost's names. None leaves a field as it is, and an empty sequence clears it."""
    given = {name: value for name, value in given.items() if value is not None}
    if "feature_weights" in given:
        weights = read_feature_weights(given.pop("feature_weights"), dataset.schema)
        dataset = replace(dataset, feature_weights=weights)
    return dataset.with_targets(dataset.targets.with_fields(given)) if given else dataset


def meta_info_of(dataset: Dataset) -> MetaInfo:
    """What `with_meta_info` takes, with None for the fields that are not set. The arrays are shared."""
    return dataset.targets.fields() | {"feature_weights": dataset.feature_weights}
