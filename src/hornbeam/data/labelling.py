"""Re-exports, until its last user has gone."""
# ruff: noqa

from hornbeam.data.schema import FeatureCategories
