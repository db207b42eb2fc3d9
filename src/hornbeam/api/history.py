"""To be removed: import from these modules."""

from hornbeam.api.callbacks import EvalsLog  # noqa: F401
from hornbeam.boosting.custom import CustomMetric, Score, custom_scores, prefers_higher  # noqa: F401
