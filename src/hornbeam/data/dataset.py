"""Re-exports, until its last user has gone."""
# ruff: noqa

from hornbeam.dataset.dataset import _CELLS_PER_BLOCK, Dataset, _Bins
