"""A hold on the booster while `train` has it."""

from typing import Any

from hornbeam.api.booster import Booster
from hornbeam.api.callbacks import EvalsLog, TrainingCallback


class BoosterKeeper(TrainingCallback):
    """Lets an interrupted fit keep its rounds, and gives the model its classes before any checkpoint."""

    booster: Booster

    def __init__(self, stored_classes: Any) -> None:
        self.history: EvalsLog = {}
        self._stored_classes = stored_classes
        self._earlier_rounds: int | None = None

    def before_training(self, model: Booster) -> Booster:
        model._change_model(classes=self._stored_classes)
        self.booster, self._earlier_rounds = model, model.num_boosted_rounds()
        return model

    @property
    def has_new_rounds(self) -> bool:
        return self._earlier_rounds is not None and self.booster.num_boosted_rounds() > self._earlier_rounds
