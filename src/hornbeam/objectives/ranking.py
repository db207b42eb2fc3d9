"""The LambdaMART objectives."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from hornbeam.data.targets import Targets
from hornbeam.errors import XGBoostError
from hornbeam.objectives import lambdas
from hornbeam.objectives.base import GradientStep, Objective
from hornbeam.objectives.labels import single_label
from hornbeam.objectives.queries import (
    DEFAULT_CUTOFF,
    Queries,
    discounts,
    gains_and_ideals,
    places_by_label,
    query_of_places,
    query_weights,
    read_queries,
    require_binary,
    require_relevance,
    starts_in_whole,
)
from hornbeam.params import Params
from hornbeam.runtime.hashing import make_key
from hornbeam.runtime.spans import F32, aligned_zeros
from hornbeam.runtime.threads import ThreadPool

_BIAS_NAMES = ("ti+", "tj-")
_MOST_TRACKED = 2**16
_PAIR_DRAWS = 0x70616972  # keeps these draws apart from others of the same seed and round


class Pairwise(Objective):
    name = "rank:pairwise"
    task = "ranking"
    needs_more_than_labels = True
    measure: ClassVar[int] = lambdas.PAIRWISE
    metric_family: ClassVar[str] = "ndcg"
    block_name = "lambdarank_param"
    block_parameters = (
        "lambdarank_bias_norm",
        "lambdarank_normalization",
        "lambdarank_num_pair_per_sample",
        "lambdarank_pair_method",
        "lambdarank_score_normalization",
        "lambdarank_unbiased",
        "ndcg_exp_gain",
    )

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.draws_pairs = params.lambdarank_pair_method == "mean"
        self.pairs = params.lambdarank_num_pair_per_sample or (1 if self.draws_pairs else DEFAULT_CUTOFF)
        self.default_metric = self.metric_family + ("" if self.draws_pairs else f"@{self.pairs}")
        n_tracked = DEFAULT_CUTOFF if self.draws_pairs else min(self.pairs, _MOST_TRACKED)
        # Of the better and of the worse document in a pair, by position. Every round's gradients update it.
        self.bias = np.ones((2, n_tracked if params.lambdarank_unbiased else 0), np.float32)

    def n_outputs(self, targets: Targets) -> int:
        return 1

    def check_labels(self, targets: Targets) -> None:
        single_label(targets, self.name)
        query_weights(targets, self.name)

    def estimate_base_score(self, targets: Targets, thread_pool: ThreadPool) -> F32:
        return np.zeros(1, np.float32)  # a query's gradients add up to zero

    def gains(self, queries: Queries) -> F32:
        return queries.labels

    def prepare(self, targets: Targets, margins: F32, gradients: F32) -> GradientStep:
        params, queries = self.params, read_queries(targets, self.name)
        room = queries.room_starts[-1]
        n_tracked = min(
            self.bias.shape[1], int(targets.communicator.max(np.diff(queries.starts).max(initial=0)))
        )
        job = lambdas.LambdaJob(
            queries=queries,
            margins=margins,
            gradients=gradients,
            measure=self.measure,
            gains=self.gains(queries),
            discounts=discounts(queries),
            weights=query_weights(targets, self.name),
            pairs=self.pairs,
            normalizes=params.lambdarank_normalization,
            normalizes_scores=params.lambdarank_score_normalization,
            columns=aligned_zeros(lambdas.N_COLUMNS * room, np.float32),
            ranks=np.empty(room, np.int32),
            n_tracked=n_tracked,
            better_bias=self.bias[0],
            worse_bias=self.bias[1],
            costs=np.zeros(2 * queries.n_batches * n_tracked),
            bias_exponent=1 / (1 + params.lambdarank_bias_norm),
        )
        if self.draws_pairs:
            job.by_label, job.run_starts, job.run_sizes = _label_runs(queries)
            job.draw_starts = starts_in_whole(queries, targets.communicator)

        def compute(thread_pool: ThreadPool, round_index: int) -> None:
            job.key = make_key(params.seed, round_index, _PAIR_DRAWS)
            thread_pool.run(lambdas.compute_lambdas, job, queries.n_batches)
            if n_tracked:
                job.total_costs = targets.communicator.sum(job.costs.reshape(-1, 2 * n_tracked).sum(axis=0))
                thread_pool.run(lambdas.update_bias, job, 2)

        return compute

    def to_block(self) -> dict[str, Any]:
        saved_bias = dict(zip(_BIAS_NAMES, self.bias.tolist(), strict=True)) if self.bias.size else {}
        return super().to_block() | saved_bias

    def restore(self, block: Mapping[str, Any]) -> None:
        for bias, name in zip(self.bias, _BIAS_NAMES, strict=True):
            try:
                saved = np.array(block.get(name, ()), np.float32).ravel()[: len(bias)]
            except (TypeError, ValueError, OverflowError):
                raise XGBoostError(f"The model's `{name}` must be a list of numbers.") from None
            bias[: len(saved)] = saved


def _label_runs(queries: Queries) -> tuple[Any, ...]:
    """See `LambdaJob.by_label`."""
    places, query = places_by_label(queries), query_of_places(queries)
    labels, offsets = queries.labels[places], queries.starts[query]
    is_first = np.arange(len(places)) == offsets
    is_first[1:] |= labels[1:] != labels[:-1]
    firsts = np.flatnonzero(is_first)
    sizes = np.diff(firsts, append=len(places))
    runs = (places - offsets, np.repeat(firsts, sizes) - offsets, np.repeat(sizes, sizes))
    return tuple(each.astype(np.int32) for each in runs)


def _relative(gains: F32, best: Any, queries: Queries) -> F32:
    return (gains / np.where(best > 0, best, 1)[query_of_places(queries)]).astype(np.float32)


class NormalizedDiscountedGain(Pairwise):
    name = "rank:ndcg"
    measure = lambdas.NDCG

    def check_labels(self, targets: Targets) -> None:
        super().check_labels(targets)
        require_relevance(single_label(targets, self.name), self.params.ndcg_exp_gain, self.name)

    def gains(self, queries: Queries) -> F32:
        cutoff = len(queries.labels) if self.draws_pairs else self.pairs
        return _relative(*gains_and_ideals(queries, self.params.ndcg_exp_gain, cutoff), queries)


class MeanAveragePrecision(Pairwise):
    name = "rank:map"
    measure = lambdas.AVERAGE_PRECISION
    metric_family = "map"

    def check_labels(self, targets: Targets) -> None:
        super().check_labels(targets)
        require_binary(single_label(targets, self.name), self.name)

    def gains(self, queries: Queries) -> F32:
        return _relative(queries.labels, np.bincount(query_of_places(queries), queries.labels), queries)
