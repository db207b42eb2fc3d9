"""Meta info: what is known about rows besides their features, such as labels, weights and queries."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.notices import warn
from hornbeam.data.reading import MAX_ROWS, is_finer_than_float32, on_host
from hornbeam.data.schema import Schema, list_briefly
from hornbeam.data.space import MEMORY, Space
from hornbeam.data.sparse import checked_csr, is_scipy_sparse
from hornbeam.data.table import starts_of
from hornbeam.errors import XGBoostError
from hornbeam.runtime.communicator import ALONE, Communicator
from hornbeam.runtime.records import replaced
from hornbeam.runtime.spans import F32, I64

MetaInfo = dict[str, Any]  # values by XGBoost's names for the fields, which `FIELDS` lists

_MOST_ROUNDING = 0.02  # of the labels' standard deviation
_SCALED_AT_ONCE = 1 << 16


@dataclass(frozen=True, eq=False)
class Targets:
    """Checked, contiguous arrays that nothing modifies: a change makes a new `Targets`.

    Rows always stay in the caller's order. If an unsorted `qid` scatters a query, `query_rows` is set, and
    query q is the rows `query_rows[query_starts[q] : query_starts[q + 1]]`.
    """

    n_rows: int
    labels: F32 | None = None  # shape (label columns, rows)
    weights: F32 | None = None  # one per row, or one per query if there are queries
    query_starts: I64 | None = None  # ends with the row count
    label_lower_bound: F32 | None = None
    label_upper_bound: F32 | None = None
    base_margin: F32 | None = None  # shape (outputs, rows)
    query_rows: I64 | None = None
    query_ids: NDArray[Any] | None = None  # each query's, if `qid` was given; this is not saved
    margin_is_transposed: bool = False  # it was given with a column for each row
    communicator: Communicator = ALONE  # to the processes with the other rows; no query spans two

    @property
    def total_rows(self) -> int:
        return self.communicator.count_rows(self.n_rows)

    def check_row_count(self) -> None:
        """Raise if the queries or the base margin do not fit the rows."""
        if self.query_starts is not None and self.query_starts[-1] != self.n_rows:
            raise XGBoostError(
                f"Invalid group structure: the sizes in group add up to {self.query_starts[-1]}, and "
                f"data has {self.n_rows} rows."
            )
        if self.margin_is_transposed:
            raise XGBoostError(
                f"Invalid shape of base_margin: it needs a row for each of the {self.n_rows} rows of data, "
                "and has a column for each. Transpose it."
            )

    def check_sizes(self) -> None:
        """Check the weights too. That waits until the rows are used, as queries may be set after weights."""
        self.check_row_count()
        if self.weights is None:
            return
        found = len(self.weights)
        if self.query_starts is None and found != self.n_rows:
            raise XGBoostError(f"Size of weights must equal the number of rows, {self.n_rows}, not {found}.")
        if self.query_starts is not None and found != len(self.query_starts) - 1:
            raise XGBoostError(
                f"Size of weight must equal to the number of query groups, {len(self.query_starts) - 1}, "
                f"not {found}: with group or qid, a weight belongs to a whole query."
            )

    def query_of_rows(self) -> I64:
        """Each row's query number."""
        starts = np.array([0, self.n_rows]) if self.query_starts is None else self.query_starts
        queries = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        if self.query_rows is not None:
            queries[self.query_rows] = queries.copy()
        return queries

    def row_weights(self) -> F32 | None:
        """One weight per row, also where they were given per query."""
        if self.weights is None or self.query_starts is None:
            return self.weights
        return self.weights[self.query_of_rows()]

    def take(self, rows: I64) -> "Targets":
        """The given rows, without queries."""
        arrays = {name: getattr(self, name) for name, _ in _ROW_FIELDS.values()} | {
            "weights": self.row_weights()
        }
        taken: dict[str, Any] = {name: a.take(rows, axis=-1) for name, a in arrays.items() if a is not None}
        return Targets(len(rows), **taken)

    def with_fields(self, given: Mapping[str, Any]) -> "Targets":
        """Check and set fields as users give them, by XGBoost's names. An empty sequence clears a field."""
        if "group" in given and "qid" in given:
            raise XGBoostError("Either one of `group` or `qid` should be None.")
        n_rows, changes = self.n_rows, dict[str, Any]()
        for name, value in given.items():
            array, is_queries = as_array(value, name), name in ("group", "qid")
            is_cleared = array.size == 0 and (n_rows > 0 or is_queries) and not self.communicator
            if is_queries:
                read = _read_groups if name == "group" else read_query_ids
                queries = (None, None) if is_cleared else read(array, n_rows)
                changes["query_starts"], changes["query_rows"] = queries
                changes["query_ids"] = None if is_cleared or name == "group" else _ids_of(array, *queries)
                continue
            if name == "base_margin":  # a transposed one is refused when the matrix is used
                changes["margin_is_transposed"] = is_transposed = _is_transposed(array, n_rows)
                array = array.ravel() if is_transposed else array
            field, read_field = _ROW_FIELDS[name]
            changes[field] = None if is_cleared else read_field(array, name, n_rows)
            if name == "label" and not is_cleared and self.total_rows:
                _check_labels_fit(array, changes[field], self.communicator)
        return replaced(self, **changes)

    def fields(self) -> MetaInfo:
        """The inverse of `with_fields`, with None for the fields that are not set. The arrays are shared."""
        by_row = {name: getattr(self, field) for name, (field, _) in _ROW_FIELDS.items()}
        found = {name: None if array is None else array.T for name, array in by_row.items()}
        if self.query_rows is not None:
            return found | {"qid": self.query_of_rows()}
        return found | {"group": None if self.query_starts is None else np.diff(self.query_starts)}


def index_of(data: Any) -> Any:
    """The index of a pandas frame or series, and None for anything else."""
    pandas = sys.modules.get("pandas")
    return data.index if pandas and isinstance(data, pandas.DataFrame | pandas.Series) else None


def warn_if_misaligned(index: Any, given: Mapping[str, Any]) -> None:
    """Warn of each field whose pandas index holds the labels of the data's `index` in another order."""
    for name, value in given.items() if index is not None else ():
        own = None if name in ("group", "feature_weights") else index_of(value)
        if own is not None and len(own) == len(index) and not own.equals(index) and own.isin(index).all():
            warn(
                f"The index of `{name}` has the data's row labels in another order, but rows are paired by "
                f"position. To pair them by index, pass `{name}.loc[X.index]`. If their positions are right, "
                f"pass `{name}.to_numpy()`."
            )


def as_array(value: Any, name: str) -> NDArray[Any]:
    """A field as an array of numbers, with NaN for missing values. Query ids may also be text or dates."""
    if is_scipy_sparse(value):
        value = checked_csr(value, name).toarray()
    elif isinstance(value, np.ndarray) and hasattr(value, "mask"):
        value = np.ma.filled(value.astype(np.float64), np.nan) if np.ma.is_masked(value) else value.data
    elif hasattr(type(value), "collect"):  # a lazy frame
        value = value.collect()
    try:
        array = np.asarray(on_host(value))
        if array.dtype.kind in "OUST" and name != "qid":
            return array.astype(np.float64)
        if array.dtype.kind in "US" and isinstance(value, list | tuple):  # NumPy turns NaN into "nan"
            return array if all(each == each for each in value) else np.array(value, object)
    except (TypeError, ValueError) as error:
        raise XGBoostError(f"{name} must be an array of numbers with none missing (NaN): {error}") from None
    if array.dtype.kind not in "biuf" and name != "qid":
        raise XGBoostError(f"{name} must be real numbers, not of type {array.dtype}.")
    return array


@np.errstate(over="ignore")
def _float32_copy(array: NDArray[Any]) -> F32:
    return np.array(array, np.float32, order="C")


def _vector(array: NDArray[Any], name: str, length: int | None = None) -> NDArray[Any]:
    if array.ndim > 2 or (array.ndim == 2 and 1 not in array.shape):
        raise XGBoostError(f"Invalid shape: {array.shape} for {name}, which must have one dimension.")
    if length is not None and array.size != length:
        raise XGBoostError(f"Invalid size for `{name}`: it has {array.size} entries and needs {length}.")
    return array.reshape(-1)


def _by_row(array: NDArray[Any], name: str, n_rows: int) -> NDArray[Any]:
    """Reshape to one row for each row of data. A flat array may hold several values for each."""
    if array.shape == (1, n_rows) or (array.ndim < 2 and array.size == n_rows):
        return array.reshape(n_rows, 1)
    if array.ndim == 1 and n_rows and array.size % n_rows == 0:
        return array.reshape(n_rows, -1)
    if array.ndim > 2:
        raise XGBoostError(f"Invalid shape: {array.shape} for {name}, which may have two dimensions.")
    if array.ndim != 2 or len(array) != n_rows:
        raise XGBoostError(
            f"Invalid size for `{name}`: its shape is {array.shape}, and data has {n_rows} rows."
        )
    return array


def _read_labels(array: NDArray[Any], name: str, n_rows: int) -> F32:
    exact = _by_row(array, name, n_rows).T
    if array.ndim == 1 and len(exact) > 1:
        warn(
            f"label has {array.size} entries for {n_rows} rows, so it is read as {len(exact)} targets for "
            "each row. If that is meant, give it two dimensions."
        )
    labels = _float32_copy(exact)
    if not np.isfinite(labels).all():
        row = np.flatnonzero(~np.isfinite(labels).all(axis=0))[0]
        raise XGBoostError(
            f"Label contains NaN, infinity or a value too large for float32: see label row {row}."
        )
    return labels


def _deviation(values: NDArray[Any], communicator: Communicator) -> float:
    count = communicator.count_rows(len(values))
    return float(
        np.sqrt(communicator.sum(np.square(values - communicator.sum(values.sum()) / count).sum()) / count)
    )


def _check_labels_fit(given: NDArray[Any], labels: F32, communicator: Communicator) -> None:
    """Raise if float32 would lose the differences between the labels, as it does for `y + 1e9`."""
    if is_finer_than_float32(given.dtype):
        for exact, rounded in zip(_by_row(given, "label", labels.shape[1]).T, labels, strict=True):
            _check_rounding(exact, rounded, communicator)


def _check_rounding(exact: NDArray[Any], rounded: F32, communicator: Communicator) -> None:
    low = float(communicator.min(np.minimum.reduce(rounded, initial=np.inf)))
    high = float(communicator.max(np.maximum.reduce(rounded, initial=-np.inf)))
    largest = max(abs(low), abs(high))
    if high - low > largest / 64:
        return
    spread = _deviation(exact - np.float64(low), communicator)
    is_constant = spread <= 4 * np.spacing(largest)
    if (
        not is_constant
        and _deviation(rounded - exact.astype(np.float64), communicator) > _MOST_ROUNDING * spread
    ):
        raise XGBoostError(
            f"label varies too little for float32, in which models work: it lies around {low:.6g} "
            f"with a spread of {spread:.3g}. Subtract its mean, and add that to the predictions."
        )


def _is_transposed(margin: NDArray[Any], n_rows: int) -> bool:
    return margin.ndim == 2 and margin.shape[1] == n_rows and len(margin) not in (0, 1, n_rows)


def _read_margin(array: NDArray[Any], name: str, n_rows: int) -> F32:
    margin = _float32_copy(_by_row(array, name, n_rows).T)
    if not np.isfinite(margin).all():
        raise XGBoostError(f"{name} contains NaN, infinity or a value too large for float32.")
    return margin


def read_base_margin(value: Any, n_rows: int) -> F32:
    """A checked copy, of shape (outputs, rows)."""
    return _read_margin(as_array(value, "base_margin"), "base_margin", n_rows)


def _read_bounds(array: NDArray[Any], name: str, n_rows: int) -> F32:
    bounds = _float32_copy(_vector(array, name, n_rows))
    if np.isnan(bounds).any():
        raise XGBoostError(f"{name} contains NaN. An open end is 0 or infinity.")
    return bounds


def _read_weights(array: NDArray[Any], name: str, n_rows: int) -> F32:
    """Fewer weights than rows are accepted, since they may belong to queries that are set later."""
    weights = _float32_copy(_vector(array, name, n_rows if array.size > n_rows else None))
    if not ((weights >= 0) & (weights < np.inf)).all():
        raise XGBoostError(
            "Weights must be positive values or zero: weight holds a negative, NaN or infinite one."
        )
    return weights


def read_feature_weights(value: Any, schema: Schema) -> F32 | None:
    """A checked copy, or None for an empty sequence. A dict or a series is matched by feature name."""
    if schema.names and (isinstance(value, Mapping) or index_of(value) is not None) and len(value):
        by_name = {str(name): weight for name, weight in value.items()}
        if by_name.keys() == schema.positions.keys():
            value = [by_name[name] for name in schema.names]
        elif not by_name.keys().isdisjoint(schema.names):
            unmatched = list_briefly(sorted(map(repr, by_name.keys() ^ schema.positions.keys())))
            raise XGBoostError(f"feature_weights must name exactly the features, but differs in {unmatched}.")
    if not (array := as_array(value, "feature_weights")).size:
        return None
    weights = _float32_copy(_vector(array, "feature_weights", schema.n_features))
    if not ((weights >= 0) & (weights < np.inf)).all():
        raise XGBoostError("Feature weight must be greater than 0, or zero, and finite: see feature_weights.")
    return weights


def _read_groups(array: NDArray[Any], n_rows: int) -> tuple[I64, I64 | None]:
    sizes = _vector(array, "group").astype(np.float64)
    if not ((sizes >= 0) & (sizes <= MAX_ROWS) & (sizes == np.floor(sizes))).all():
        raise XGBoostError("Invalid group structure: group must hold whole, non-negative sizes.")
    return starts_of(sizes.astype(np.int64)), None


def read_query_ids(array: NDArray[Any], n_rows: int) -> tuple[I64, I64 | None]:
    """`Targets.query_starts` and `query_rows`. Queries are numbered in order of first appearance."""
    ids = _vector(array, "qid", n_rows)
    if not n_rows:
        return np.zeros(1, np.int64), None
    try:
        if (ids != ids).any() or (ids.dtype.kind == "O" and None in ids):
            raise TypeError("some are missing")
        run_starts = np.concatenate([[0], np.flatnonzero(ids[1:] != ids[:-1]) + 1, [n_rows]])
        _, first_runs, id_of_run = np.unique(ids[run_starts[:-1]], return_index=True, return_inverse=True)
    except TypeError as error:
        raise XGBoostError(f"qid must hold one query id for each row, all of one type: {error}") from None
    if len(first_runs) == len(id_of_run):
        return run_starts.astype(np.int64), None
    queries = np.repeat(np.argsort(np.argsort(first_runs))[id_of_run], np.diff(run_starts))
    return starts_of(np.bincount(queries)), np.argsort(queries, kind="stable").astype(np.int64)


def _ids_of(qid: NDArray[Any], starts: Any, rows: I64 | None) -> NDArray[Any]:
    return qid.reshape(-1)[starts[:-1] if rows is None else rows[starts[:-1]]]


def whole_scale(values: NDArray[Any], communicator: Communicator) -> float:
    """The largest power of two that keeps any sum of scaled values within int64, or NaN if none does."""
    largest = float(communicator.max(np.maximum(values.max(initial=0), -values.min(initial=0))))
    scale = scale_for(largest, communicator.sum(len(values)))
    return scale if math.isfinite(largest) else math.nan


def scale_for(largest: float, count: int) -> float:
    """`whole_scale` for so many values, of which none is larger than this in size."""
    return 2.0 ** (62 - count.bit_length() - math.frexp(largest)[1])


def whole_weights(weights: NDArray[Any], scale: float, space: Space = MEMORY) -> I64:
    """Scaled weights as integers, which sum alike in any order. They are rounded up, to stay positive."""
    whole = space.zeros(len(weights), np.int64)
    for start in range(0, len(weights), _SCALED_AT_ONCE):
        rows = slice(start, start + _SCALED_AT_ONCE)
        whole[rows] = np.ceil(np.multiply(weights[rows], scale, dtype=np.float64))
    return whole


_ROW_FIELDS = {
    "label": ("labels", _read_labels),
    "weight": ("weights", _read_weights),
    "base_margin": ("base_margin", _read_margin),
    "label_lower_bound": ("label_lower_bound", _read_bounds),
    "label_upper_bound": ("label_upper_bound", _read_bounds),
}
FLOAT_FIELDS = (*_ROW_FIELDS, "feature_weights")
FIELDS = (*FLOAT_FIELDS, "group", "qid")
