"""Training in several processes that a tracker joins, under XGBoost's import path."""

from hornbeam.distributed.collective import (
    CommunicatorContext,
    Config,
    Op,
    allreduce,
    broadcast,
    communicator_print,
    finalize,
    get_processor_name,
    get_rank,
    get_world_size,
    init,
    is_distributed,
    signal_error,
)
from hornbeam.errors import WorkerFailed

__all__ = [
    "CommunicatorContext",
    "Config",
    "Op",
    "WorkerFailed",
    "allreduce",
    "broadcast",
    "communicator_print",
    "finalize",
    "get_processor_name",
    "get_rank",
    "get_world_size",
    "init",
    "is_distributed",
    "signal_error",
]
