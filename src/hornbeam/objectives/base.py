"""What every objective offers, and the registry of objectives by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.errors import XGBoostError
from hornbeam.objectives.labels import label_columns, require_shape, row_weights
from hornbeam.objectives.links import EPSILON, Link
from hornbeam.objectives.sums import mean, total
from hornbeam.params import PARAMETERS, Params
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool

# Given the round's number, this computes gradients from margins, in the arrays passed to `Objective.bind`.
GradientStep = Callable[[ThreadPool, int], None]

LearningTask = Literal["regression", "binary", "multiclass", "ranking", "survival"]

SMALLEST_HESSIAN = 1e-16
UNSET = "4294967295"  # how files spell a count that was not given

OBJECTIVES: dict[str, type["Objective"]] = {}

_TASK_OF_PREFIX: dict[str, LearningTask] = {
    "binary": "binary",
    "multi": "multiclass",
    "rank": "ranking",
    "survival": "survival",
}
_HEAVY_WEIGHT, _HEAVY_STEP = 10.0, 2.0


def step_under_heavy_weights(targets: Targets) -> float:
    """A `max_delta_step` for losses whose steps only `lambda` keeps finite, since large weights swamp it."""
    weights = targets.weights
    are_heavy = weights is not None and mean(weights, None, targets.communicator) > _HEAVY_WEIGHT
    return _HEAVY_STEP if are_heavy else 0.0


class Objective(ABC):
    """A loss to minimise. A subclass that sets `name` is registered under it."""

    name: ClassVar[str]
    task: ClassVar[LearningTask]  # by default, what the name's prefix implies
    has_one_label: ClassVar[bool] = False  # whether several outputs all describe one column of labels
    output_names: ClassVar[tuple[str, ...]] = ()  # of a distribution's parameters, if those are the outputs
    needs_more_than_labels: ClassVar[bool] = False  # such as queries, or bounds on survival times
    default_metric: str
    link: Link = Link()
    # The objective's block in a model file, and the parameters that it holds.
    block_name: ClassVar[str | None] = None
    block_parameters: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            OBJECTIVES[cls.name] = cls
            cls.task = vars(cls).get("task") or _TASK_OF_PREFIX.get(cls.name.partition(":")[0], "regression")

    def __init__(self, params: Params) -> None:
        self.params = params

    def n_outputs(self, targets: Targets) -> int:
        if self.params.num_class > 1:
            return self.params.num_class
        n_columns = 1 if targets.labels is None else len(targets.labels)
        return n_columns if n_columns > 1 else max(self.params.num_target, 1)

    def check(self, targets: Targets) -> None:
        """Raise unless the objective can be trained on these targets."""
        self.check_labels(targets)
        if (
            targets.weights is not None
            and targets.total_rows
            and not targets.communicator.union(targets.weights.any())
        ):
            raise XGBoostError(
                "`weight` is zero everywhere: weights must contain at least one non-zero value."
            )

    def check_labels(self, targets: Targets) -> None:
        n_columns, n_outputs = len(label_columns(targets, self.name)), self.n_outputs(targets)
        if n_columns != n_outputs:
            raise XGBoostError(
                f"Invalid shape of labels: {self.name} needs a column of `label` for each output, but there "
                f"are {n_columns} and `num_class` or `num_target` asks for {n_outputs}."
            )

    def estimate_base_score(self, targets: Targets, thread_pool: ThreadPool) -> F32:
        """The intercept of each output, as a prediction. By default the mean label."""
        labels, weights = label_columns(targets, self.name), row_weights(targets)
        return np.array([mean(column, weights, targets.communicator) for column in labels], np.float32)

    def base_score_by_step(self, targets: Targets, thread_pool: ThreadPool) -> F32:
        """The prediction one Newton step away from a margin of zero."""
        margins = np.zeros((self.n_outputs(targets), targets.n_rows), np.float32)
        gradients = np.empty((*margins.shape, 2), np.float32)
        self.bind(targets, margins, gradients)(thread_pool, 0)
        sums = [[total(each, None, targets.communicator) for each in pairs.T] for pairs in gradients]
        steps = [gradient / (hessian or EPSILON) for gradient, hessian in sums]
        return self.transform(0 - np.array([steps], np.float32))[0]

    def ideal_predictions(self, targets: Targets) -> F32:
        """A perfect model's predictions, outputs by rows. Their score shows a custom metric's direction."""
        return label_columns(targets, self.name)

    def to_margin(self, base_score: F32) -> F32:
        return self.link.invert(np.asarray(base_score, np.float32))

    def transform(self, margins: F32, thread_pool: ThreadPool | None = None) -> F32:
        """What `predict` returns for margins that are rows by outputs. The result has two dimensions."""
        return self.link.apply(margins, thread_pool)

    @property
    def probability_link(self) -> Link:
        """`link`, unless the objective predicts log-odds."""
        return self.link

    def probabilities(self, margins: F32) -> F32:
        """Class probabilities, also under the objectives whose `transform` gives classes or margins."""
        return self.probability_link.apply(margins)

    def max_delta_step(self, targets: Targets) -> float:
        """The bound on leaf weights when the user gave none. Zero is no bound."""
        return 0.0

    def hessian_unit(self, targets: Targets) -> float:
        """The scale of an unset `lambda` and `min_child_weight`: below 1 if tiny labels shrink Hessians."""
        return 1.0

    def bind(self, targets: Targets, margins: F32, gradients: F32) -> GradientStep:
        """Prepare to compute `gradients` (outputs by rows by 2) from `margins` (outputs by rows)."""
        self.check_shapes(targets, margins, gradients)
        return self.prepare(targets, margins, gradients)

    def check_shapes(self, targets: Targets, margins: F32, gradients: Any) -> None:
        self.check(targets)
        shape = (self.n_outputs(targets), targets.n_rows)
        require_shape(margins, shape, "margins (one for each column of labels)", self.name)
        require_shape(gradients, (*shape, 2), "gradients", self.name)

    @abstractmethod
    def prepare(self, targets: Targets, margins: F32, gradients: F32) -> GradientStep:
        """Do the work of `bind`, whose checks have passed."""

    def to_block(self) -> dict[str, Any]:
        """The model file's `objective` object, without its name."""
        return self.parameter_block(self.params)

    @classmethod
    def parameter_block(cls, params: Params) -> dict[str, Any]:
        values = {key: getattr(params, key) for key in cls.block_parameters}
        texts = {
            key: UNSET if each is None else PARAMETERS[key].kind.format(each) for key, each in values.items()
        }
        return {} if cls.block_name is None else {cls.block_name: texts}

    def restore(self, block: Mapping[str, Any]) -> None:  # noqa: B027
        """Restore the state that `to_block` saved besides parameters. Most objectives have none."""

    @classmethod
    def parameters_in(cls, block: Mapping[str, Any]) -> dict[str, Any]:
        saved = block.get(cls.block_name or "", {})
        if not isinstance(saved, Mapping):
            raise XGBoostError(f"The model's `{cls.block_name}` must be an object.")
        return {key: saved[key] for key in cls.block_parameters if saved.get(key, UNSET) != UNSET}
