"""NDCG (Järvelin and Kekäläinen, 2002), mean average precision and precision, averaged over queries."""

import math
import re
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.errors import XGBoostError
from hornbeam.metrics.base import Evaluation, Metric
from hornbeam.objectives.queries import (
    DEFAULT_CUTOFF,
    ROW_BITS,
    Queries,
    discounts,
    gains_and_ideals,
    query_of_places,
    query_weights,
    rank_query,
    read_queries,
    require_binary,
    require_relevance,
)
from hornbeam.objectives.ranking import Pairwise
from hornbeam.objectives.sums import ACCUMULATOR_WORDS, accumulate, merge_accumulators, read_accumulator
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import F32, F64, I64
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import minimum


class _TopJob(Struct):
    """A query scores `offset + factor * sum(gain * discount)` over its top ranks."""

    queries: Queries
    predictions: F32
    cutoff: int
    gains: F32
    discounts: F64
    counts_hits: bool  # whether each term is also multiplied by the gain so far
    factors: F64
    offsets: F64
    scores: F64
    accumulator: I64


@task
def _score_tops(job: _TopJob, batch: int, worker: int) -> None:
    queries = job.queries
    first, stop = queries.batch_starts[batch], queries.batch_starts[batch + 1]
    for query in range(first, stop):
        total = hits = 0.0
        if job.factors[query] != 0:
            keys = rank_query(queries, batch, query, job.predictions)
            gains = job.gains[queries.starts[query] :]
            for rank in range(minimum(job.cutoff, len(keys))):
                gain = gains[keys[rank] & ROW_BITS]
                hits += gain
                total += gain * job.discounts[rank] * (hits if job.counts_hits else 1.0)
        job.scores[query] = job.offsets[query] + job.factors[query] * total
    accumulate(job.accumulator, job.scores[first:stop])


class _TopMetric(Metric):
    maximize = True
    block_owner = Pairwise
    counts_hits: ClassVar[bool] = False

    def configure(self, suffix: str) -> None:
        match = re.fullmatch(r"(?:@([1-9]\d{0,9}))?(-?)", suffix)
        if match is None:
            raise XGBoostError(
                f"eval_metric {self.name} must be in format {self.family}, with an optional @k and -."
            )
        self.cutoff = int(match[1] or DEFAULT_CUTOFF)
        self.score_if_empty = 0.0 if match[2] else 1.0
        # As in XGBoost, the default metric under `lambdarank_pair_method="mean"` has no cut-off.
        if not self.params.eval_metric and self.name == self.objective.default_metric == "ndcg":
            self.cutoff = 2**32

    def to_config(self) -> dict[str, Any]:
        config = super().to_config()
        if "@" in self.name:  # XGBoost keeps the cut-off in this parameter
            config["lambdarank_param"]["lambdarank_num_pair_per_sample"] = str(self.cutoff)
        return config

    @abstractmethod
    def terms(self, queries: Queries) -> tuple[F32, F64, F64]:
        """Gains by place, discounts by rank, and what each query's sum is divided by."""

    def prepare(self, targets: Targets, predictions: F32) -> Evaluation:
        queries, weights = read_queries(targets, self.name), query_weights(targets, self.name)
        gains, by_rank, divisors = self.terms(queries)
        job = _TopJob(
            queries=queries,
            predictions=self.single_output(predictions),
            cutoff=self.cutoff,
            gains=gains,
            discounts=by_rank,
            counts_hits=self.counts_hits,
            factors=np.divide(weights, divisors, out=np.zeros(len(weights)), where=divisors > 0),
            offsets=np.where(divisors > 0, 0, self.score_if_empty * weights),
            scores=np.empty(len(weights)),
            accumulator=np.zeros(ACCUMULATOR_WORDS, np.int64),
        )
        communicator = targets.communicator
        total_weight = communicator.sum(len(weights)) if communicator.union(weights.any()) else math.nan

        def evaluate(thread_pool: ThreadPool) -> float:
            job.accumulator.fill(0)
            thread_pool.run(_score_tops, job, queries.n_batches)
            accumulator = communicator.reduce(job.accumulator, merge_accumulators)
            return min(read_accumulator(accumulator.tolist()) / total_weight, 1.0)

        return evaluate


class NormalizedDiscountedGain(_TopMetric):
    family = "ndcg"

    def terms(self, queries: Queries) -> tuple[F32, F64, F64]:
        require_relevance(queries.labels, self.params.ndcg_exp_gain, self.name)
        gains, ideals = gains_and_ideals(queries, self.params.ndcg_exp_gain, self.cutoff)
        return gains, discounts(queries).astype(np.float64), ideals


class MeanAveragePrecision(_TopMetric):
    family = "map"
    counts_hits = True

    def terms(self, queries: Queries) -> tuple[F32, F64, F64]:
        require_binary(queries.labels, self.name)
        sizes = np.diff(queries.starts)
        relevant = np.bincount(query_of_places(queries), queries.labels, len(sizes))
        return (
            queries.labels,
            1 / np.arange(1, sizes.max(initial=0) + 1),
            np.minimum(relevant, float(self.cutoff)),
        )


class Precision(_TopMetric):
    family = "pre"

    def terms(self, queries: Queries) -> tuple[F32, F64, F64]:
        require_binary(queries.labels, self.name)
        sizes = np.diff(queries.starts)
        return queries.labels, np.ones(sizes.max(initial=0)), np.minimum(sizes, float(self.cutoff))
