"""Objectives that only imported classifiers have. They score, and cannot be trained."""

from collections.abc import Callable

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.errors import XGBoostError
from hornbeam.objectives.base import OBJECTIVES
from hornbeam.objectives.links import Link, Logit
from hornbeam.objectives.multiclass import Softprob
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool


class _Clip(Link):
    """A float32 sum of probabilities can round to just above 1."""

    def apply(self, margins: F32, thread_pool: ThreadPool | None = None) -> F32:
        return margins.clip(0, 1)

    def bind(self, margins: F32) -> tuple[F32, Callable[[ThreadPool], object]]:
        predictions = np.empty_like(margins)
        return predictions, lambda thread_pool: margins.clip(0, 1, out=predictions)


class _Imported(Softprob):
    def check(self, targets: Targets) -> None:
        raise XGBoostError(
            f"{self.name} cannot be trained: it only scores a model from `import_model`. Fit a new model "
            "with another objective."
        )


class AverageProbability(_Imported):
    """A random forest of scikit-learn, whose trees add up the classes' probabilities."""

    name = "multi:average"
    link = _Clip()


class OneVersusAll(_Imported):
    """A logistic model for each class. The probabilities need not sum to 1."""

    name = "multi:ova"
    link = Logit()


# Out of the registry, which lists what a user can choose.
IMPORTED_OBJECTIVES = {each.name: OBJECTIVES.pop(each.name) for each in (AverageProbability, OneVersusAll)}
