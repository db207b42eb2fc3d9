"""`DataIter`: data that arrives in batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hornbeam.data.batches import Batch, Information, Joiner, Outline, join, merge_outlines, read_batch
from hornbeam.data.reading import Reading, Request
from hornbeam.data.space import Space
from hornbeam.errors import XGBoostError
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.threads import ThreadPool


class _Proxy:
    """Reads each batch that it is called with, and hands it on."""

    def __init__(self, request: Request, take: Callable[[Batch], None]) -> None:
        self._request, self._take = request, take
        self.enable_categorical, self.count = True, 0

    def __call__(self, *positional: Any, **fields: Any) -> None:
        self._take(read_batch(self._request, self.enable_categorical, *positional, **fields))
        self.count += 1


class DataIter(ABC):
    """Subclass it with `reset` and `next`, and pass an instance to any of the matrix classes.

    With `cache_prefix`, the start of a path, the quantile matrices read the batches twice and gather them in
    files there. Otherwise they are read once and joined in memory, except by `ExtMemQuantileDMatrix`, which
    then uses the temporary folder. The other arguments have no effect.
    """

    __module__ = "hornbeam.core"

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
    def proxy(self) -> _Proxy:
        """What `next` is given as `input_data`."""
        return _Proxy(Request(), lambda batch: None)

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


def _read_through(
    iterator: DataIter, request: Request, enable_categorical: bool, take: Callable[[Batch], None]
) -> None:
    vars(iterator)["proxy"] = _Proxy(request, take)
    reset, advance = iterator.get_callbacks(enable_categorical)
    try:
        reset()
        while advance():
            pass
        reset()
    finally:
        del vars(iterator)["proxy"]


def read_batches(
    iterator: DataIter, request: Request, enable_categorical: bool, space: Space
) -> tuple[Reading, Information]:
    """All the rows, and their labels, weights and so on."""
    if space.is_disk:
        return _read_twice(iterator, replace(request, must_copy=False), enable_categorical, space)
    batches: list[Batch] = []
    copying, nthread = replace(request, must_copy=True), request.nthread
    _read_through(
        iterator, copying, enable_categorical, lambda batch: batches.append(batch.detached(nthread))
    )
    return join(batches, nthread)


def _read_twice(
    iterator: DataIter, request: Request, enable_categorical: bool, space: Space
) -> tuple[Reading, Information]:
    """Holding one batch at a time."""
    outline: Outline | None = None
    checksums: list[int] = []
    n_added = 0

    def look(batch: Batch) -> None:
        nonlocal outline
        outline = merge_outlines(outline, Outline.of(batch, request.nthread))
        checksums.append(batch.checksum())

    def add(batch: Batch) -> None:
        nonlocal n_added
        if n_added == len(checksums):
            raise _changed(f"it has more than the {len(checksums)} batches of the first")
        if batch.checksum() != checksums[n_added]:
            raise _changed(f"batch {n_added}, counting from 0, is not what it was")
        joiner.add(batch, thread_pool)
        n_added += 1

    _read_through(iterator, request, enable_categorical, look)
    joiner = Joiner(outline, space)
    with ThreadPool(request.nthread) as thread_pool:
        _read_through(iterator, request, enable_categorical, add)
    if n_added < len(checksums):
        raise _changed(f"it has {n_added} batches, and the first had {len(checksums)}")
    return joiner.finish()


def _changed(how: str) -> XGBoostError:
    return XGBoostError(
        f"The data iterator yields different data on its second pass: {how}. After `reset`, it must give the "
        "same batches in the same order."
    )
