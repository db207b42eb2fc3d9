"""Metrics that sweep a threshold over the sorted scores.

They are the areas under the ROC curve (`auc`) and the precision-recall curve (`aucpr`), and the approximate
median significance (`ams`) of the Higgs boson challenge (Adam-Bourdarios et al., 2015).
"""

import math

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.data.notices import warn
from hornbeam.errors import XGBoostError
from hornbeam.metrics.base import Evaluation, Metric
from hornbeam.objectives.blocks import BLOCK_ROWS, LANES, block_of, count_blocks, load_rows
from hornbeam.objectives.labels import (
    class_labels,
    label_columns,
    require_all_rows,
    require_labels,
    require_shape,
    row_weights,
    single_label,
)
from hornbeam.objectives.queries import (
    ROW_BITS,
    Queries,
    places_by_label,
    query_weights,
    rank_query,
    read_queries,
    sort_key,
)
from hornbeam.objectives.sums import total
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.intrinsics import count_ones
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.maths import log1p
from hornbeam.runtime.spans import F32, F64, I64, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import mask_to_bits, minimum, where

_EVERY_LABEL = -1


class _CurveJob(Struct):
    scores: F32
    keys: I64
    labels: F32 = EMPTY
    weights: F32 = EMPTY
    masses: F64 = EMPTY  # replaces labels and weights: each key's weight as a positive and as a negative
    positive_class: int = _EVERY_LABEL  # or else a label is the fraction of its row that is positive
    area: float = 0.0
    positives: float = 0.0


@task
def _make_keys(job: _CurveJob, block: int, worker: int) -> None:
    scores, keys = block_of(job.scores, 0, len(job.keys), block), block_of(job.keys, 0, len(job.keys), block)
    for row in range(len(keys)):
        keys[row] = sort_key(scores[row], block * BLOCK_ROWS + row)


def _sort_rows(job: _CurveJob, thread_pool: ThreadPool) -> None:
    thread_pool.run(_make_keys, job, count_blocks(len(job.keys)))
    job.keys.sort()


def _by_score(keys: I64, masses: F64) -> tuple[I64, F64]:
    """Sorted keys and their masses, with those of one score added up."""
    firsts = np.flatnonzero(np.diff(keys >> 32, prepend=1 << 32))
    return keys[firsts] & ~ROW_BITS, np.add.reduceat(masses, firsts)


def _merge_tallies(first: tuple[I64, F64], second: tuple[I64, F64]) -> tuple[I64, F64]:
    keys = np.concatenate([first[0], second[0]])
    order = np.argsort(keys, kind="stable")
    return _by_score(keys[order], np.concatenate([first[1], second[1]])[order])


def _pooled(job: _CurveJob, communicator: Communicator) -> _CurveJob:
    """The job for all the workers' rows together, as the masses at each distinct score."""
    fractions = job.labels if job.positive_class == _EVERY_LABEL else job.labels == job.positive_class
    masses = np.column_stack([fractions, 1.0 - fractions.astype(np.float64)])
    masses *= 1.0 if job.weights is EMPTY else job.weights[:, None]
    keys, masses = communicator.reduce(_by_score(job.keys, masses[job.keys & ROW_BITS]), _merge_tallies)
    return _CurveJob(scores=EMPTY, keys=keys | np.arange(len(keys)), masses=masses)


@inline
def _masses(labels: F32, weights: F32, masses: F64, positive_class: int, row: int) -> tuple[float, float]:
    """The row's weight as a positive and as a negative."""
    if len(masses):
        return masses[2 * row], masses[2 * row + 1]
    label = np.float64(labels[row])
    fraction = label if positive_class == _EVERY_LABEL else np.float64(label == positive_class)
    weight = np.float64(weights[row]) if len(weights) else 1.0
    return fraction * weight, (1.0 - fraction) * weight


@task
def _roc_area(job: _CurveJob, index: int, worker: int) -> None:
    keys, labels, weights, positive_class = job.keys, job.labels, job.weights, job.positive_class
    masses = job.masses
    area = true_positives = false_positives = true_before = false_before = 0.0
    for rank in range(len(keys)):
        positive, negative = _masses(labels, weights, masses, positive_class, keys[rank] & ROW_BITS)
        true_positives, false_positives = true_positives + positive, false_positives + negative
        ends_tie = rank + 1 == len(keys) or keys[rank + 1] >> 32 != keys[rank] >> 32
        area += where(ends_tie, (false_positives - false_before) * (true_positives + true_before), 0.0)
        true_before = where(ends_tie, true_positives, true_before)
        false_before = where(ends_tie, false_positives, false_before)
    job.area, job.positives = area / (2.0 * true_positives * false_positives), true_positives


@kernel
def _mean_precision(keys: I64, labels: F32, weights: F32, masses: F64, positive_class: int) -> float:
    """The integral of precision over recall, interpolated as by Davis and Goadrich (2006)."""
    area = true_positives = false_positives = true_before = false_before = 0.0
    for rank in range(len(keys)):
        positive, negative = _masses(labels, weights, masses, positive_class, keys[rank] & ROW_BITS)
        true_positives, false_positives = true_positives + positive, false_positives + negative
        if rank + 1 == len(keys) or keys[rank + 1] >> 32 != keys[rank] >> 32:
            gained, seen = true_positives - true_before, true_before + false_before
            if gained > 0:
                step = gained + (false_positives - false_before)
                precision = gained / step
                bend = (true_before - precision * seen) * log1p(step / seen) if seen > 0 else 0.0
                area += precision * (gained + bend)
            true_before, false_before = true_positives, false_positives
    return area / true_positives if false_positives > 0 else math.nan


@task
def _precision_area(job: _CurveJob, index: int, worker: int) -> None:
    job.area = _mean_precision(job.keys, job.labels, job.weights, job.masses, job.positive_class)


class _QueryCurveJob(Struct):
    queries: Queries
    scores: F32
    rows_by_label: I64
    areas: F64  # NaN for a query that does not count


@task
def _query_concordance(job: _QueryCurveJob, batch: int, worker: int) -> None:
    """The fraction of pairs that are scored in the order of `rows_by_label`. A tied score counts half."""
    queries = job.queries
    for query in range(queries.batch_starts[batch], queries.batch_starts[batch + 1]):
        rows = job.rows_by_label[queries.starts[query] : queries.starts[query + 1]]
        count, halves = len(rows), 0
        scores = view(queries.keys[2 * queries.scratch_starts[batch] :], np.float32)[:count]
        for place in range(count):
            scores[place] = job.scores[rows[place]]
        for place in range(count):
            for later in range(place + 1, count, LANES):
                others, inside = load_rows(scores, later), (1 << minimum(count - later, LANES)) - 1
                halves += count_ones(mask_to_bits(others < scores[place]) & inside)
                halves += count_ones(mask_to_bits(others <= scores[place]) & inside)
        job.areas[query] = halves / (count * (count - 1)) if count >= 3 else math.nan


@task
def _query_precision(job: _QueryCurveJob, batch: int, worker: int) -> None:
    queries = job.queries
    for query in range(queries.batch_starts[batch], queries.batch_starts[batch + 1]):
        keys, labels = rank_query(queries, batch, query, job.scores), queries.labels[queries.starts[query] :]
        job.areas[query] = math.nan
        if len(keys) >= 3:  # the empty slices stand for no weights and no masses
            job.areas[query] = _mean_precision(keys, labels, labels[:0], job.areas[:0], _EVERY_LABEL)


class RocArea(Metric):
    """The area for each output, or else for each query. `aucpr` swaps the tasks that measure it."""

    family = "auc"
    maximize = True
    area_task, query_task = _roc_area, _query_concordance

    def prepare(self, targets: Targets, predictions: F32) -> Evaluation:
        has_queries = targets.query_starts is not None and len(predictions) == 1
        weighs_rows = (
            targets.weights is not None
            and targets.communicator.sum(len(targets.weights)) == targets.total_rows
        )
        if has_queries and not weighs_rows:
            score = self._by_query(targets, predictions)
            cause = "each query has no weight, under 3 rows, or only positive or negative samples"
        else:
            score = self._by_output(targets, predictions)
            cause = "the dataset contains only positive or negative samples of some class"

        def evaluate(thread_pool: ThreadPool) -> float:
            area = score(thread_pool)
            if math.isnan(area):
                warn(f"{self.name} is NaN: {cause}.")
            return min(area, 1.0)

        return evaluate

    def check_fractions(self, labels: F32) -> None:
        require_labels(labels, (labels >= 0) & (labels <= 1), "in [0, 1]", self.name)

    def class_weight(self, job: _CurveJob) -> float:
        return job.positives

    def _by_output(self, targets: Targets, predictions: F32) -> Evaluation:
        labels, weights = label_columns(targets, self.name), row_weights(targets)
        is_multiclass = len(predictions) > len(labels)
        if is_multiclass:
            class_labels(targets, len(predictions), self.name)
        else:
            require_shape(labels, predictions.shape, "labels", self.name)
            self.check_fractions(labels)
        keys = np.empty(targets.n_rows, np.int64)
        jobs = [
            _CurveJob(
                scores=scores,
                keys=keys,
                labels=labels[0 if is_multiclass else output],
                weights=EMPTY if weights is None else weights,
                positive_class=output if is_multiclass else _EVERY_LABEL,
            )
            for output, scores in enumerate(predictions)
        ]

        def score(thread_pool: ThreadPool) -> float:
            areas, class_weights = [], []
            for job in jobs:
                _sort_rows(job, thread_pool)
                whole = _pooled(job, targets.communicator) if targets.communicator else job
                self.area_task(whole)
                areas.append(whole.area)
                class_weights.append(self.class_weight(whole) if is_multiclass else 1.0)
            weighted = sum(area * weight for area, weight in zip(areas, class_weights, strict=True))
            return weighted / (sum(class_weights) or 1)

        return score

    def check_query_labels(self, labels: F32) -> None:
        """Concordance needs only the labels' order, so any will do."""

    def _by_query(self, targets: Targets, predictions: F32) -> Evaluation:
        queries = read_queries(targets, self.name)
        self.check_query_labels(queries.labels)
        areas, has_weight = np.empty(len(queries.starts) - 1), query_weights(targets, self.name) > 0
        rows = queries.rows[places_by_label(queries)]
        job = _QueryCurveJob(queries=queries, scores=predictions, rows_by_label=rows, areas=areas)

        def score(thread_pool: ThreadPool) -> float:
            thread_pool.run(self.query_task, job, queries.n_batches)
            counted = areas[has_weight & ~np.isnan(areas)]
            n_counted = targets.communicator.sum(len(counted))
            return total(counted, None, targets.communicator) / (n_counted or math.nan)

        return score


class PrecisionRecallArea(RocArea):
    family = "aucpr"
    area_task, query_task = _precision_area, _query_precision

    def class_weight(self, job: _CurveJob) -> float:
        return 1.0

    def check_query_labels(self, labels: F32) -> None:
        self.check_fractions(labels)


class MedianSignificance(Metric):
    """The approximate median significance of the top fraction of rows, or for 0 of the best cut."""

    family = "ams"
    maximize = True

    def configure(self, suffix: str) -> None:
        self.fraction = self.number_in(suffix, "fraction")
        if not 0 <= self.fraction <= 1:
            raise XGBoostError(f"eval_metric {self.name}: the fraction must be in [0, 1].")

    def prepare(self, targets: Targets, predictions: F32) -> Evaluation:
        require_all_rows(targets, self.name, "it cuts the ranking of all rows between two of them")
        job = _CurveJob(scores=self.single_output(predictions), keys=np.empty(targets.n_rows, np.int64))
        is_signal, given = single_label(targets, self.name) > 0.5, row_weights(targets)
        weights = np.ones(targets.n_rows) if given is None else given.astype(np.float64)
        n_top = int(np.float32(self.fraction) * np.float32(targets.n_rows)) or targets.n_rows

        def evaluate(thread_pool: ThreadPool) -> float:
            _sort_rows(job, thread_pool)
            rows, scores = job.keys[:n_top] & ROW_BITS, job.keys >> 32
            cuts = np.flatnonzero(scores[1:] != scores[:-1]) if n_top >= targets.n_rows else [-1]
            signal = np.cumsum(weights[rows] * is_signal[rows])[cuts]
            background = np.cumsum(weights[rows] * ~is_signal[rows])[cuts] + 10
            squares = 2 * ((signal + background) * np.log1p(signal / background) - signal)
            return math.sqrt(squares.max(initial=0))

        return evaluate
