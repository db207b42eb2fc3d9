"""Re-exports, until its last user has gone."""
# ruff: noqa

from hornbeam.data.meta_info import whole_scale, whole_weights
