"""`DataIter`: data that arrives in batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from hornbeam.data.batches import Batches
from hornbeam.data.reading import Reading, Request
from hornbeam.errors import XGBoostError
from hornbeam.runtime.forking import cached_property


class DataIter(ABC):
    """Subclass it with `reset` and `next`, and pass an instance to any of the matrix classes.

    Batches are read once, copied and joined in memory. The arguments say how XGBoost would cache them, which
    has no bearing on the result.
    """

    def __init__(
        self,
        cache_prefix: str | None = None,
        release_data: bool = True,
        *,
        on_host: bool = True,
        min_cache_page_bytes: int | None = None,
    ) -> None:
        self.cache_prefix, self.release_data = cache_prefix, release_data
        self.on_host, self.min_cache_page_bytes = on_host, min_cache_page_bytes

    @abstractmethod
    def reset(self) -> None:
        """Go back to the first batch."""

    @abstractmethod
    def next(self, input_data: Callable[..., None]) -> bool:
        """Call `input_data(data=..., label=...)` with a batch and return True; at the end, False."""

    @cached_property
    def proxy(self) -> Batches:
        """What `next` is given as `input_data`."""
        return Batches(Request(), enable_categorical=True)

    def get_callbacks(self, enable_categorical: bool) -> tuple[Callable[[], None], Callable[[], bool]]:
        """Functions that rewind, and that hand the next batch to `proxy`."""
        self.proxy.enable_categorical = enable_categorical
        return self.reset, self.__advance

    def __advance(self) -> bool:
        before = self.proxy.count
        has_more = self.next(self.proxy)
        if has_more is None and self.proxy.count > before:
            raise XGBoostError("A DataIter's `next` must return True after calling input_data, not None.")
        return bool(has_more)

    def reraise(self) -> None:  # noqa: B027
        """There is never an exception in waiting: those from `reset` and `next` reach the caller at once."""


def read_batches(
    iterator: DataIter, request: Request, enable_categorical: bool
) -> tuple[Reading, dict[str, Any]]:
    batches = vars(iterator)["proxy"] = Batches(request, enable_categorical)
    reset, advance = iterator.get_callbacks(enable_categorical)
    try:
        reset()
        while advance():
            pass
        reset()
    finally:
        del vars(iterator)["proxy"]
    return batches.join()
