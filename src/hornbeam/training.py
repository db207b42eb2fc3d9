"""Training and cross-validation."""

from hornbeam.api.booster import Booster
from hornbeam.api.cross_validation import CVPack, cv, mknfold
from hornbeam.api.training import train

__all__ = ["Booster", "CVPack", "cv", "mknfold", "train"]
