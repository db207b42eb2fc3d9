"""Checking labels, weights, margins and queries as users give them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.binning.cuts import starts_of
from hornbeam.data.dataset import Dataset
from hornbeam.data.notices import warn
from hornbeam.data.reading import MAX_ROWS, is_finer_than_float32, on_host
from hornbeam.data.sparse import is_scipy_sparse
from hornbeam.data.targets import Targets
from hornbeam.errors import XGBoostError
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.spans import F32, I64

_MOST_ROUNDING = 0.02  # of the labels' standard deviation


def with_information(dataset: Dataset, given: Mapping[str, Any]) -> Dataset:
    """Set fields under XGBoost's names. None leaves a field as it is, and an empty sequence clears it."""
    given = {name: value for name, value in given.items() if value is not None}
    if "group" in given and "qid" in given:
        raise XGBoostError("Either one of `group` or `qid` should be None.")
    n_rows, communicator, changes = dataset.n_rows, dataset.targets.communicator, dict[str, Any]()
    for name, value in given.items():
        array = as_array(value, name)
        is_cleared = array.size == 0 and (n_rows > 0 or name in ("group", "qid")) and not communicator
        if name in ("group", "qid"):
            read = _read_groups if name == "group" else read_query_ids
            changes["query_starts"], changes["query_rows"] = (
                (None, None) if is_cleared else read(array, n_rows)
            )
        elif name == "feature_weights":
            weights = _read_feature_weights(array, dataset.schema.n_features) if array.size else None
            dataset = replace(dataset, feature_weights=weights)
        else:
            if name == "base_margin":  # a transposed one is refused when the matrix is used
                changes["margin_is_transposed"] = is_transposed = _is_transposed(array, n_rows)
                array = array.ravel() if is_transposed else array
            field, read_field = _ROW_FIELDS[name]
            changes[field] = None if is_cleared else read_field(array, name, n_rows)
            if name == "label" and not is_cleared and dataset.total_rows:
                _check_labels_fit(array, changes[field], communicator)
    return dataset.with_targets(replace(dataset.targets, **changes)) if changes else dataset


def information_of(dataset: Dataset) -> dict[str, Any]:
    """What `with_information` takes, with None for the fields that are not set. The arrays are shared."""
    targets = dataset.targets
    by_row = {name: getattr(targets, field) for name, (field, _) in _ROW_FIELDS.items()}
    found = {name: None if array is None else array.T for name, array in by_row.items()}
    return found | _queries_of(targets) | {"feature_weights": dataset.feature_weights}


def _queries_of(targets: Targets) -> dict[str, Any]:
    if targets.query_rows is not None:
        return {"qid": targets.query_of_rows()}
    return {"group": None if targets.query_starts is None else np.diff(targets.query_starts)}


def as_array(value: Any, name: str) -> NDArray[Any]:
    """Numbers, with NaN for any kind of gap. Query ids may also be text or dates."""
    if is_scipy_sparse(value):
        value = value.toarray()
    elif isinstance(value, np.ndarray) and hasattr(value, "mask"):
        value = np.ma.filled(value.astype(np.float64), np.nan) if np.ma.is_masked(value) else value.data
    elif hasattr(type(value), "collect"):  # a lazy frame
        value = value.collect()
    try:
        array = np.asarray(on_host(value))
        if array.dtype.kind in "OUST" and name != "qid":
            return array.astype(np.float64)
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
    """A flat array may hold several values for each row, row after row."""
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
    if is_finer_than_float32(given.dtype):
        for exact, rounded in zip(_by_row(given, "label", labels.shape[1]).T, labels, strict=True):
            _check_rounding(exact, rounded, communicator)


def _check_rounding(exact: NDArray[Any], rounded: F32, communicator: Communicator) -> None:
    low, high = (
        float(communicator.min(rounded.min(initial=np.inf))),
        float(communicator.max(rounded.max(initial=-np.inf))),
    )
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
    """A checked copy, as outputs by rows."""
    return _read_margin(as_array(value, "base_margin"), "base_margin", n_rows)


def _read_bounds(array: NDArray[Any], name: str, n_rows: int) -> F32:
    bounds = _float32_copy(_vector(array, name, n_rows))
    if np.isnan(bounds).any():
        raise XGBoostError(f"{name} contains NaN. An open end is 0 or infinity.")
    return bounds


def _read_weights(array: NDArray[Any], name: str, n_rows: int) -> F32:
    """Fewer weights than rows may be for queries that are yet to be set."""
    weights = _float32_copy(_vector(array, name, n_rows if array.size > n_rows else None))
    if not ((weights >= 0) & (weights < np.inf)).all():
        raise XGBoostError(
            "Weights must be positive values or zero: weight holds a negative, NaN or infinite one."
        )
    return weights


def _read_feature_weights(array: NDArray[Any], n_features: int) -> F32:
    weights = _float32_copy(_vector(array, "feature_weights", n_features))
    if not ((weights >= 0) & (weights < np.inf)).all():
        raise XGBoostError("Feature weight must be greater than 0, or zero, and finite: see feature_weights.")
    return weights


def _read_groups(array: NDArray[Any], n_rows: int) -> tuple[I64, I64 | None]:
    sizes = _vector(array, "group").astype(np.float64)
    if not ((sizes >= 0) & (sizes <= MAX_ROWS) & (sizes == np.floor(sizes))).all():
        raise XGBoostError("Invalid group structure: group must hold whole, non-negative sizes.")
    return starts_of(sizes.astype(np.int64)), None


def read_query_ids(array: NDArray[Any], n_rows: int) -> tuple[I64, I64 | None]:
    """Queries are numbered in order of first appearance."""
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


_ROW_FIELDS = {
    "label": ("labels", _read_labels),
    "weight": ("weights", _read_weights),
    "base_margin": ("base_margin", _read_margin),
    "label_lower_bound": ("label_lower_bound", _read_bounds),
    "label_upper_bound": ("label_upper_bound", _read_bounds),
}
FLOAT_FIELDS = (*_ROW_FIELDS, "feature_weights")
FIELDS = (*FLOAT_FIELDS, "group", "qid")
