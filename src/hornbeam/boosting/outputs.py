"""What `predict` and `inplace_predict` return, in XGBoost's shapes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hornbeam.boosting.checks import check_bins, with_values_if_needed
from hornbeam.boosting.snapshot import AnyPredictor, Snapshot
from hornbeam.data.meta_info import read_base_margin
from hornbeam.data.schema import Schema
from hornbeam.data.table import DenseTable, OnDevice, Table
from hornbeam.dataset import Dataset
from hornbeam.errors import XGBoostError
from hornbeam.predict.predictor import Predictor
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import brief_thread_pool

_WORTH_THREADS = 1 << 17  # values to pass through the link function


def values(snapshot: Snapshot, margins: F32, output_margin: bool, strict_shape: bool) -> F32:
    """Predictions, or the margins themselves. `margins` is rows by outputs, and may be overwritten."""
    if not output_margin and margins.size < _WORTH_THREADS:
        margins = snapshot.objective.transform(margins)
    elif not output_margin:
        margins = snapshot.objective.transform(margins, brief_thread_pool(snapshot.params.nthread))
    return margins if strict_shape or margins.shape[1] != 1 else margins.ravel()


def scores(
    snapshot: Snapshot,
    predictor: AnyPredictor,
    table: Table,
    base_margin: Any,
    output_margin: bool,
    strict_shape: bool,
) -> F32:
    """Score a table that was read under the model's schema, and return its `values`."""
    is_one_dense_row = type(table) is DenseTable and len(table.values) == 1
    if (
        is_one_dense_row
        and base_margin is None
        and type(predictor) is Predictor
        and predictor.walker.small_batch_rows
    ):
        found = snapshot.score_row(predictor, table.values, output_margin)
        return found.reshape(1, -1) if strict_shape else found
    n_rows = table.n_rows
    base_margin = None if base_margin is None else read_base_margin(base_margin, n_rows)
    if isinstance(table, OnDevice) and isinstance(predictor, Predictor):
        from hornbeam.data.cuda.arrays import for_caller
        from hornbeam.data.cuda.table import DeviceTable
        from hornbeam.objectives.cuda import transform

        assert isinstance(table, DeviceTable)
        starts = snapshot.starting_margins(1 if base_margin is None else n_rows, base_margin)
        kept = predictor.on(table.device).margins(table, starts)
        kept = kept if output_margin else transform(snapshot.objective, kept)
        return for_caller(kept if strict_shape or kept.shape[1] != 1 else kept.reshape(n_rows))
    margins = snapshot.starting_margins(n_rows, base_margin)
    predictor.add_margins(table, margins, snapshot.params.nthread, snapshot.device)
    return values(snapshot, margins, output_margin, strict_shape)


def rows_for(snapshot: Snapshot, dataset: Dataset, validate_features: bool = True) -> Dataset:
    """A matrix's rows as the model reads them. Bins that cannot stand in for the values are refused."""
    model = snapshot.require_features()
    dataset = with_values_if_needed(dataset, model)
    conformed = dataset.conformed(model.schema, validate_features)
    if dataset.table is None:
        check_bins(dataset, conformed, model, model.forest.flat)
    return conformed


def in_callers_order(found: F32, names: Sequence[str] | None, schema: Schema, pairwise: bool = False) -> F32:
    """Reorder results by feature from the model's order to that of the input's column `names`.

    The features are on the last axis, or the last two if `pairwise`. A bias that follows them stays last.
    """
    if not names or tuple(names) == schema.names or set(names) != schema.positions.keys():
        return found  # the columns were read by position
    order = [*(schema.positions[name] for name in names), *range(len(names), found.shape[-1])]
    found = found.take(order, axis=-1)
    return found.take(order, axis=-2) if pairwise else found


def _by_block(dataset: Dataset, compute: Callable[[Table], F32]) -> F32:
    parts = [compute(table) for _, table in dataset.blocks()]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def leaves(
    snapshot: Snapshot, source: Dataset, iteration_range: Any, validate_features: bool, strict_shape: bool
) -> F32:
    """The node id of each row's leaf in each tree."""
    dataset = rows_for(snapshot, source, validate_features)
    model, predictor = snapshot.model, snapshot.predictor(iteration_range)
    found = _by_block(dataset, lambda table: predictor.leaves(table, snapshot.params.nthread))
    if not strict_shape:
        return found.ravel() if found.shape[1] == 1 else found
    if model.forest.has_vector_leaves:
        raise XGBoostError(
            "`strict_shape` with predict leaf is not supported when vector leaf trees are used."
        )
    start, stop = snapshot.rounds_in(iteration_range)
    sizes = np.unique(np.diff(model.forest.round_starts[start : stop + 1]))
    if len(sizes) > 1:
        raise XGBoostError("`strict_shape` with pred_leaf needs the same number of trees in every round.")
    n_parallel = int(sizes[0]) // model.n_outputs if len(sizes) else model.forest.num_parallel_tree
    return found.reshape(dataset.n_rows, stop - start, model.n_outputs, n_parallel)


def explanations(
    snapshot: Snapshot,
    source: Dataset,
    iteration_range: Any,
    validate_features: bool,
    pairwise: bool,
    approximate: bool,
    strict_shape: bool,
) -> F32:
    """SHAP values, or interaction values if `pairwise`, with the intercept or base margin in the bias."""
    dataset = rows_for(snapshot, source, validate_features)
    predictor, threads = snapshot.predictor(iteration_range), snapshot.params.nthread
    start = snapshot.starting_margins(dataset.n_rows, dataset.targets.base_margin)
    if pairwise:
        found = _by_block(dataset, lambda table: predictor.interactions(table, threads, approximate))
        found[..., -1, -1] += start
    else:
        explain: Any = predictor.approximate_contributions
        if not approximate:
            explain = functools.partial(predictor.contributions, device=snapshot.device)
        found = _by_block(dataset, lambda table: explain(table, threads))
        found[..., -1] += start
    found = in_callers_order(found, source.schema.names, snapshot.model.schema, pairwise)
    return found if strict_shape or found.shape[1] != 1 else found[:, 0]
