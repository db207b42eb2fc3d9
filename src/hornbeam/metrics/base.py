"""What every metric offers, and the registry of metrics by name."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from hornbeam.data.meta_info import Targets
from hornbeam.errors import XGBoostError
from hornbeam.objectives import Objective
from hornbeam.objectives.labels import require_shape
from hornbeam.params import Params
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool

# This scores the current contents of the arrays that were passed to `Metric.bind`.
Evaluation = Callable[[ThreadPool], float]

METRICS: dict[str, type["Metric"]] = {}


class Metric(ABC):
    """A score of predictions. A subclass that sets `family`, the name before any `@`, is registered."""

    family: ClassVar[str]
    maximize: ClassVar[bool] = False
    reads_margins: ClassVar[bool] = False
    reads_probabilities: ClassVar[bool] = False
    block_owner: ClassVar[type[Objective] | None] = None  # the objective whose parameters it reads

    def __init_subclass__(cls) -> None:
        if "family" in vars(cls):
            METRICS[cls.family] = cls

    def __init__(self, suffix: str, params: Params, objective: Objective) -> None:
        self.params, self.objective = params, objective
        self.name = self.family + suffix
        self.configure(suffix)

    def configure(self, suffix: str) -> None:
        """Read what follows the family in the name."""
        if suffix:
            raise XGBoostError(f"Unknown metric function {self.name}: {self.family} takes no argument.")

    def number_in(self, suffix: str, meaning: str) -> float:
        """The number of a suffix such as `@0.5`. The metric's name takes its shortest form."""
        try:
            number = float(suffix[1:]) if suffix.startswith("@") else math.nan
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise XGBoostError(f"eval_metric {self.name} must be in format {self.family}@{meaning}.")
        self.name = f"{self.family}@{number:g}"
        return number

    def bind(self, targets: Targets, margins: F32) -> Evaluation:
        """Prepare to score `margins`, which are outputs by rows, whenever the result is called."""
        require_shape(margins, (len(margins), targets.n_rows), "margins", self.name)
        if targets.total_rows == 0:
            return lambda thread_pool: math.nan
        if self.reads_margins:
            return self.prepare(targets, margins)
        link = self.objective.probability_link if self.reads_probabilities else self.objective.link
        predictions, refresh = link.bind(margins)
        score = self.prepare(targets, predictions)

        def evaluate(thread_pool: ThreadPool) -> float:
            refresh(thread_pool)
            return score(thread_pool)

        return evaluate

    @abstractmethod
    def prepare(self, targets: Targets, predictions: F32) -> Evaluation:
        """Do the work of `bind`, for at least one row. `predictions` is refreshed before each call."""

    def single_output(self, predictions: F32) -> F32:
        if len(predictions) != 1:
            raise XGBoostError(f"{self.name} scores one output, but the model has {len(predictions)}.")
        return predictions[0]

    def to_config(self) -> dict[str, Any]:
        """The metric's entry in `save_config`."""
        block = self.block_owner.parameter_block(self.params) if self.block_owner else {}
        return {"name": self.name} | block
