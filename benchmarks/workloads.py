"""What the training suites fit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.datasets import Rows, load_split
from benchmarks.settings import Settings

TALL = "synthetic-1000000x28"
WIDE = "synthetic-200000x200"
MEDIUM = "synthetic-200000x28"


def _label_only(rows: Rows) -> dict[str, np.ndarray]:
    return {"label": rows.label}


def _with_weights(rows: Rows) -> dict[str, np.ndarray]:
    return {"label": rows.label, "weight": rows.columns["weight"]}


def _with_queries(rows: Rows) -> dict[str, np.ndarray]:
    return {"label": rows.label, "qid": rows.columns["qid"]}


def _signed_times(rows: Rows) -> dict[str, np.ndarray]:
    time = rows.columns["time"].astype(np.float32)
    return {"label": np.where(rows.columns["event"] == 1, time, -time)}


def _time_bounds(rows: Rows) -> dict[str, np.ndarray]:
    time = rows.columns["time"].astype(np.float32)
    return {
        "label_lower_bound": time,
        "label_upper_bound": np.where(rows.columns["event"] == 1, time, np.inf),
    }


@dataclass(frozen=True)
class Workload:
    """`objective` holds the parameters that define the loss, and `options` the others, in XGBoost's words.

    `targets` picks the per-row arrays to train on. `watch` is a test metric to compute every round.
    """

    name: str
    table: str
    rounds: int
    objective: dict[str, Any]
    options: dict[str, Any] = field(default_factory=dict)
    targets: Callable[[Rows], dict[str, np.ndarray]] = _label_only
    watch: str | None = None

    @property
    def is_sampled(self) -> bool:
        return any(name.startswith(("subsample", "colsample", "rate_drop")) for name in self.options)

    @property
    def is_linear(self) -> bool:
        return self.options.get("booster") == "gblinear"

    @property
    def needs_raw_values(self) -> bool:
        return self.is_linear or "tree_method" in self.options

    def params(self, threads: int, seed: int = 0) -> dict[str, Any]:
        depth = {} if self.is_linear else {"max_depth": 6}
        watched = {"eval_metric": self.watch} if self.watch else {}
        return (
            {"eta": 0.1, "nthread": threads, "seed": seed} | depth | watched | self.objective | self.options
        )

    def load(self, settings: Settings) -> tuple[Rows, Rows]:
        train, test = load_split(self.table, settings, by_query=self.targets is _with_queries)
        return Rows(train.features, self.targets(train)), Rows(test.features, self.targets(test))


def _objective(name: str, **parameters: Any) -> dict[str, Any]:
    return {"objective": name, **parameters}


BINARY = _objective("binary:logistic")
_SQUARED = _objective("reg:squarederror")
_COVER_TYPES = _objective("multi:softprob", num_class=7)
_HOUSES, _PROTEINS = "california_housing", "kdd04_protein"

TRAINING = (
    Workload("tall", TALL, 100, BINARY),
    Workload(
        "tall-leafwise", TALL, 50, BINARY, {"grow_policy": "lossguide", "max_leaves": 255, "max_depth": 0}
    ),
    Workload("wide-sampled", WIDE, 100, BINARY, {"subsample": 0.5, "colsample_bytree": 0.5}),
    Workload("covertype", "covertype", 20, _COVER_TYPES, {"max_depth": 8, "subsample": 0.8}),
    Workload("flights", "flights", 200, BINARY, {"max_depth": 8}),
    Workload("fashion_mnist", "fashion_mnist", 5, _objective("multi:softprob", num_class=10)),
    Workload("santander", "santander", 200, BINARY),
    Workload("kdd04_protein", _PROTEINS, 200, BINARY),
    Workload("fremtpl2", "fremtpl2_frequency", 100, _objective("count:poisson")),
    Workload("reviews", "clothing_reviews", 100, BINARY),
    Workload("adult", "adult", 300, BINARY),
    Workload("california", _HOUSES, 500, _SQUARED),
)

# The shapes on which hornbeam's lead over the peers is smallest.
HARD_CASES = (
    Workload("narrow", "synthetic-2000000x8", 30, BINARY),
    Workload("deep", MEDIUM, 20, BINARY, {"max_depth": 12}),
    Workload("many-bins", MEDIUM, 30, BINARY, {"max_depth": 8, "max_bin": 1024}),
    Workload("tiny", "synthetic-3000x20", 500, BINARY, {"max_depth": 4}),
)

_GROUPS = str([list(range(start, start + 14)) for start in (0, 7, 14)])
_FOREST = {"eta": 1, "num_parallel_tree": 50, "subsample": 0.8, "colsample_bynode": 0.8}
_VECTOR_LEAVES = {"multi_strategy": "multi_output_tree"}

FAMILIES = (
    Workload("absolute", _HOUSES, 300, _objective("reg:absoluteerror")),
    Workload("huber", _HOUSES, 300, _objective("reg:pseudohubererror")),
    Workload("squared-log", _HOUSES, 300, _objective("reg:squaredlogerror")),
    Workload("quantile", _HOUSES, 200, _objective("reg:quantileerror", quantile_alpha=[0.1, 0.5, 0.9])),
    Workload("expectile", _HOUSES, 200, _objective("reg:expectileerror", expectile_alpha=[0.1, 0.5, 0.9])),
    Workload("gamma", "diamonds", 300, _objective("reg:gamma")),
    Workload("tweedie", "fremtpl2_premium", 50, _objective("reg:tweedie"), {"max_depth": 3}, _with_weights),
    Workload("hinge", MEDIUM, 100, _objective("binary:hinge")),
    Workload("cox", "flchain", 200, _objective("survival:cox"), {"max_depth": 3}, _signed_times),
    Workload("aft", "flchain", 200, _objective("survival:aft"), {"max_depth": 3}, _time_bounds),
    Workload("rank-ndcg", _PROTEINS, 50, _objective("rank:ndcg"), targets=_with_queries),
    Workload("rank-map", _PROTEINS, 50, _objective("rank:map"), targets=_with_queries),
    Workload("rank-pairwise", _PROTEINS, 50, _objective("rank:pairwise"), targets=_with_queries),
    Workload("monotone", MEDIUM, 100, BINARY, {"monotone_constraints": (1, -1, 1, -1)}),
    Workload("interaction", MEDIUM, 100, BINARY, {"interaction_constraints": _GROUPS}),
    Workload(
        "gradient-sampling", MEDIUM, 100, BINARY, {"subsample": 0.3, "sampling_method": "gradient_based"}
    ),
    Workload("dropout", "adult", 100, BINARY, {"rate_drop": 0.1}),
    Workload("forest", MEDIUM, 1, BINARY, _FOREST),
    Workload("multi-output", "river_flow", 100, _SQUARED),
    Workload("vector-leaves", "river_flow", 100, _SQUARED, _VECTOR_LEAVES),
    Workload("vector-classes", "covertype", 20, _COVER_TYPES, _VECTOR_LEAVES),
    Workload("approx", MEDIUM, 30, BINARY, {"tree_method": "approx"}),
    Workload("exact", "covertype", 3, _COVER_TYPES, {"tree_method": "exact"}),
    Workload("gblinear", MEDIUM, 50, BINARY, {"booster": "gblinear"}),
    Workload("auc-every-round", MEDIUM, 100, BINARY, watch="auc"),
    Workload("ndcg-every-round", _PROTEINS, 50, _objective("rank:ndcg"), {}, _with_queries, "ndcg@10"),
)
