"""The parts of `Booster` that label its model: attributes, and the features' names and types."""

from collections.abc import Callable, Sequence
from typing import Any

from hornbeam.boosting.learner import Learner
from hornbeam.data.labelling import FeatureCategories
from hornbeam.data.schema import Schema


class BestRound:
    """What early stopping leaves in the attributes."""

    attr: Callable[..., str | None]
    set_attr: Callable[..., None]

    def _early_stopping_result(self, key: str) -> str:
        if (value := self.attr(key)) is None:
            raise AttributeError(f"`{key}` is only defined when early stopping is used.")
        return value

    @property
    def best_iteration(self) -> int:
        return int(self._early_stopping_result("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        return float(self._early_stopping_result("best_score"))

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)


class Metadata(BestRound):
    learner: Learner

    def attr(self, key: str) -> str | None:
        return self.learner.attributes.get(key)

    def attributes(self) -> dict[str, str]:
        return dict(sorted(self.learner.attributes.items()))

    def set_attr(self, **kwargs: Any) -> None:
        """Store values as text, to be saved with the model. None deletes one."""
        self.learner.set_attributes(kwargs)

    def _schema_for(self, per_feature: Sequence[str] | None) -> Schema:
        schema = self.learner.model.schema
        return schema if schema.n_features or per_feature is None else Schema.from_xgboost(len(per_feature))

    @property
    def feature_names(self) -> list[str] | None:
        return list(self.learner.model.schema.names or ()) or None

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self.learner.change_model(schema=self._schema_for(names).with_names(names))

    @property
    def feature_types(self) -> list[str] | None:
        return list(self.learner.model.schema.feature_types or ()) or None

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        self.learner.change_model(schema=self._schema_for(types).with_feature_types(types))

    def get_categories(self, export_to_arrow: bool = False) -> FeatureCategories:
        """The categories seen in training. As a matrix's `feature_types`, they encode it alike."""
        return FeatureCategories(self.learner.model.schema, export_to_arrow)
