"""Re-exports, until its last user has gone."""
# ruff: noqa

from hornbeam.dataset.batches import Batch, join, read_batch
