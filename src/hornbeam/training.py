"""Training and cross-validation."""

from hornbeam.api.booster import Booster
from hornbeam.api.cross_validation import CVBooster, CVPack, CVResult, cv, mknfold
from hornbeam.api.training import train

__all__ = ["Booster", "CVBooster", "CVPack", "CVResult", "cv", "mknfold", "train"]
