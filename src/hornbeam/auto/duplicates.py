"""Finding duplicated rows, as oversampling makes them, so that no row is validated on a copy of itself."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.table import SparseTable, Table, locate_cells, select_rows
from hornbeam.runtime.spans import F32, F64, I64

_CELLS_PER_BLOCK = 2**16
_BEYOND_CHANCE, _FEW_COPIES = 1.2, 8  # copies of an average row
_ENOUGH_ROWS = 30  # distinct ones, to learn from once their copies are gone
_MOST_CONFLICTS = 0.01
_ODD = np.uint64(0x9E3779B97F4A7C15)
_COLUMNS_INSPECTED, _CELLS_INSPECTED, _FEWEST_ROWS_INSPECTED = 64, 2**17, 200

Hashes = NDArray[np.uint64]


def assign_examples(
    table: Table, categorical: NDArray[np.bool_], labels: F64, used: I64, apart: list[NDArray[Any]]
) -> I64:
    """For each of the `used` rows, the number of its example. Copies of a row share one.

    Examples are numbered by a hash of their values, so that the order of the rows hardly matters. Rows that
    differ in any of `apart`, such as their groups, are no copies.
    """
    factors = np.random.default_rng(0).integers(2**64, size=table.n_columns, dtype=np.uint64) | np.uint64(1)
    order = features = _hash_rows(table, factors * ~categorical)[used]
    if categorical.any():  # their codes depend on the column's type, so they must not decide the order
        features = _hash_rows(table, factors)[used]
    if apart:
        ranks = np.unique(np.column_stack(apart)[used], axis=0, return_inverse=True)[1]
        features = features + ranks.ravel().astype(np.uint64) * _ODD
    first = copy_of = np.arange(len(used))
    if (n_distinct := len(np.unique(features))) < len(used):
        label_ranks = np.unique(labels[used], return_inverse=True)[1].astype(np.uint64)
        _, firsts, copies = np.unique(features + label_ranks, return_index=True, return_inverse=True)
        labels_agree = len(firsts) <= n_distinct * (1 + _MOST_CONFLICTS)
        if labels_agree and _are_copies(table, used[firsts], np.bincount(copies)):
            first, copy_of = firsts, copies
    return np.argsort(np.lexsort([first, order[first]]))[copy_of]


def _are_copies(table: Table, distinct: I64, counts: I64) -> bool:
    """Whether equal rows are copies. Otherwise they are separate cases, which new rows will repeat too."""
    sample = distinct[: max(_CELLS_INSPECTED // table.n_columns, _FEWEST_ROWS_INSPECTED)]
    equal_by_chance = len(distinct) * _chance_of_equality(select_rows(table, sample))  # for each row
    rarely_coincide = equal_by_chance < len(distinct) ** -0.5
    if rarely_coincide and counts.mean() > _BEYOND_CHANCE and len(distinct) >= _ENOUGH_ROWS:
        return True
    are_few_or_even = bool(counts.mean() <= _FEW_COPIES or counts.var() < counts.mean() / 4)
    return equal_by_chance < 1 and are_few_or_even and not _may_coincide(table, int(counts.sum()))


def _chance_of_equality(table: Table) -> float:
    """The chance that two rows are equal if each cell is drawn at random from its column."""
    if isinstance(table, SparseTable):
        columns = table.columns
    else:
        columns = np.broadcast_to(np.arange(table.n_columns), table.values.shape)
    bits = _bits(table.values)
    values, counts = np.unique((columns.astype(np.uint64) << 32 | bits)[bits != 0], return_counts=True)
    column_of, shares = (values >> 32).astype(np.intp), counts / table.n_rows
    shares_of_zero = 1 - np.bincount(column_of, shares)
    return float(np.exp(np.log(np.bincount(column_of, shares**2) + shares_of_zero**2).sum()))


def _may_coincide(table: Table, n_rows: int) -> bool:
    """Whether the columns have no more combinations of values than there are pairs of rows."""
    combinations = 1
    for index, _ in locate_cells(table, range(min(table.n_columns, _COLUMNS_INSPECTED))).values():
        combinations *= len(np.unique(table.values[index])) + isinstance(table, SparseTable)
        if combinations > n_rows**2:
            return False
    return True


def _hash_rows(table: Table, factors: Hashes) -> Hashes:
    """A zero adds nothing, so dense and sparse rows hash alike."""
    if isinstance(table, SparseTable):
        running = np.pad(np.cumsum(_bits(table.values) * factors[table.columns]), (1, 0))
        return np.diff(running[table.row_starts])
    blocks = np.array_split(table.values, min(table.values.size // _CELLS_PER_BLOCK + 1, table.n_rows))
    return np.concatenate([np.einsum("ij,j", _bits(block), factors) for block in blocks])


def _bits(values: F32) -> Hashes:
    bits = np.where(np.isnan(values), np.float32(np.nan), values + np.float32(0)).view(np.uint32)
    return (bits ^ bits >> 16).astype(np.uint64)
