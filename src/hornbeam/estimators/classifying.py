"""What a classifier does once it has a model: classes and their probabilities."""

import os
from typing import Any

import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.api.callbacks import EvalsLog
from hornbeam.api.signatures import keywords_by_position
from hornbeam.estimators import labels
from hornbeam.estimators.fitted import FittedEstimator, Rounds


class FittedClassifier(FittedEstimator):
    def _adopt(self, booster: Booster, history: EvalsLog, classes: np.ndarray | None = None) -> None:
        self._classes = labels.classes_of(booster._model) if classes is None else classes
        self.n_classes_ = len(self._classes)
        super()._adopt(booster, history)

    @property
    def classes_(self) -> np.ndarray:
        # Some callers assign `_Booster` rather than fit or load.
        return self._classes if hasattr(self, "_classes") else labels.classes_of(self.get_booster()._model)

    @keywords_by_position
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> np.ndarray:
        if output_margin:
            return self._predict(X, True, validate_features, base_margin, iteration_range)
        probabilities = self._probabilities(X, validate_features, base_margin, iteration_range)
        if self._Booster._model.num_class > 1:
            return self.classes_.take(probabilities.argmax(axis=1), mode="clip")
        return self.classes_.take((probabilities > 0.5).astype(np.intp), mode="clip")

    def predict_proba(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: Rounds = None
    ) -> np.ndarray:
        """Rows by `classes_`, or for a multi-label model rows by labels."""
        probabilities = self._probabilities(X, validate_features, base_margin, iteration_range)
        if len(self.classes_) == 1:
            return np.ones((len(probabilities), 1), np.float32)
        if probabilities.ndim == 2:
            return probabilities
        both = np.empty((len(probabilities), 2), np.float32)
        both[:, 0] = 1 - probabilities
        both[:, 1] = probabilities
        return both

    def _probabilities(self, X: Any, validate_features: bool, base_margin: Any, rounds: Rounds) -> np.ndarray:
        objective = self.get_booster()._model.objective
        if objective not in ("multi:softmax", "binary:logitraw"):
            return self._predict(X, False, validate_features, base_margin, rounds)
        from scipy.special import expit, softmax

        margins = self._predict(X, True, validate_features, base_margin, rounds)
        return softmax(margins, axis=1) if objective == "multi:softmax" else expit(margins)

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        if labels.classes_to_json(self.classes_) is None:
            labels.warn_of_unsaved()
        super().save_model(fname)
