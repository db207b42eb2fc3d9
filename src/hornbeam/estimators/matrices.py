"""From the arguments of `fit` to the matrices that `train` takes."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hornbeam.api.cross_validation import take_queries
from hornbeam.api.matrix import DMatrix
from hornbeam.api.quantile_matrix import QuantileDMatrix
from hornbeam.data.reading import on_host
from hornbeam.data.splitters import hold_out_targets, rows_of_queries
from hornbeam.errors import XGBoostError
from hornbeam.estimators.scoring import label_fields
from hornbeam.objectives import OBJECTIVES
from hornbeam.params import make_params
from hornbeam.runtime import membership
from hornbeam.runtime.cuda.finding import device_if_any
from hornbeam.runtime.spans import I64

Rows = dict[str, Any]  # `data`, and per-row arguments of a matrix such as `label`


def validation_rows(eval_set: Sequence[tuple[Any, Any]] | None, **extras: tuple[str, Any]) -> list[Rows]:
    """Each of `extras` maps a matrix's keyword to the name of `fit`'s argument and its value for each set."""
    pairs = list(eval_set) if eval_set is not None else []
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise XGBoostError("`eval_set` must be a list of (X, y) pairs.")
    sets = [{"data": X, "label": y} for X, y in pairs]
    for keyword, (argument, values) in extras.items():
        if values is not None and len(values) != len(sets):
            raise XGBoostError(
                f"{argument}'s length does not equal `eval_set`'s length: {len(values)} and {len(sets)}."
            )
        for index, rows in enumerate(sets):
            rows[keyword] = None if values is None else values[index]
    return sets


def _with_label_fields(objective: object, sets: Sequence[Rows]) -> list[Rows]:
    """The rows, with `label` under the keywords that the objective reads. Sets that shared one still do."""
    if not isinstance(objective, str) or objective not in OBJECTIVES:
        return list(sets)
    fields = {id(rows["label"]): label_fields(OBJECTIVES[objective], rows["label"]) for rows in sets}
    return [rows | {"label": None} | fields[id(rows["label"])] for rows in sets]


def _is_same_rows(first: Rows, second: Rows) -> bool:
    return all(
        first.get(key) is second.get(key) for key in (first.keys() | second.keys()) - {"feature_weights"}
    )


def take_query_column(X: Any, qid: Any = None) -> tuple[Any, Any]:
    """A frame without its `qid` column, and that column or else `qid`."""
    X = X.collect() if hasattr(type(X), "collect") else X  # a lazy frame
    names = getattr(X, "column_names", None) or getattr(X, "columns", ())
    if not any(isinstance(name, str) and name == "qid" for name in names):
        return X, qid
    if qid is not None:
        raise XGBoostError("Found both input column `qid` in `X` and parameter `qid`. Give one of them.")
    if hasattr(X, "drop_columns"):  # Arrow
        rest = X.drop_columns("qid")
    else:  # pandas, or Polars
        rest = X.drop(columns="qid") if hasattr(X, "iloc") else X.drop("qid")
    return rest, np.asarray(on_host(X["qid"]))


def can_train_on_bins(params: Mapping[str, Any], is_continued: bool) -> bool:
    """Only new histogram trees can do without the raw values: those of an earlier fit had other bins."""
    return (
        params.get("tree_method") in (None, "auto", "hist")
        and params.get("booster") != "gblinear"
        and params.get("updater") is None
        and not is_continued
    )


def build_matrices(
    training: Rows,
    validation: Sequence[Rows],
    params: Mapping[str, Any],
    is_continued: bool,
    split: Callable[[DMatrix], tuple[DMatrix, DMatrix]] | None = None,
    *,
    makers: Sequence[Callable[..., Any]] = (DMatrix, QuantileDMatrix),
    **options: Any,
) -> tuple[Any, list[tuple[Any, str]]]:
    """The training matrix and `evals`, the last of which is what `split` holds out of the training rows."""
    training, *validation = _with_label_fields(params.get("objective"), [training, *validation])
    needs_bins_only = can_train_on_bins(params, is_continued) and split is None
    if needs_bins_only:
        options["max_bin"] = params.get("max_bin")
    matrix_class = makers[1] if needs_bins_only else makers[0]
    if matrix_class is QuantileDMatrix and params.get("device") not in (None, "cpu"):
        device = device_if_any(make_params(device=params["device"]).device)
        matrix_class = functools.partial(QuantileDMatrix.binned_on, device)
    matrix = matrix_class(**training, **options)
    if not membership.communicator().sum(matrix.num_row()):
        raise XGBoostError("Empty dataset: X has 0 samples, but fitting needs at least one.")
    if needs_bins_only:
        options["ref"] = matrix
    evals = [
        matrix if _is_same_rows(rows, training) else matrix_class(**rows, **options) for rows in validation
    ]
    if split is not None:
        matrix, held_out = split(matrix)
        evals.append(held_out)
    return matrix, [(each, f"validation_{index}") for index, each in enumerate(evals)]


def split_matrix(matrix: DMatrix, fraction: float, seed: int, stratified: bool) -> tuple[DMatrix, DMatrix]:
    """The training and validation parts, each with its weights, base margins and whole queries."""
    if (member := membership.among_others()) is not None:
        draw: dict[str, Any] = {"fraction": fraction, "seed": seed, "stratified": stratified}
        parts = [member.take(matrix, functools.partial(rows_of_part, part, **draw), draw) for part in (0, 1)]
        return parts[0], parts[1]
    targets = matrix.get_dataset().targets
    kept, held = hold_out_targets(targets, fraction, seed, stratified)
    if targets.query_starts is None:
        return matrix.slice(kept), matrix.slice(held)
    return take_queries(matrix, kept), take_queries(matrix, held)


def rows_of_part(part: int, matrix: DMatrix, fraction: float, seed: int, stratified: bool) -> I64:
    """The rows of `split_matrix(...)[part]`. The matrix needs no features."""
    targets = matrix.get_dataset().targets
    drawn = hold_out_targets(targets, fraction, seed, stratified)[part]
    return drawn if targets.query_starts is None else rows_of_queries(targets, drawn)
