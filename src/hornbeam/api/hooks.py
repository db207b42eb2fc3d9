"""To be removed: import from `callbacks`."""

from hornbeam.api.callbacks import CallbackContainer, TrainingCallback  # noqa: F401
