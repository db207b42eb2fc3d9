"""The `Dataset` behind every matrix: a table with its schema, meta info and cached bins."""

from hornbeam.dataset.building import make_dataset, meta_info_of, with_meta_info, with_own_stats
from hornbeam.dataset.dataset import Dataset

__all__ = ["Dataset", "make_dataset", "meta_info_of", "with_meta_info", "with_own_stats"]
