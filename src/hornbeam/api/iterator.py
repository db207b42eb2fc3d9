"""`DataIter`: data that arrives in batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.data.meta_info import MetaInfo
from hornbeam.data.reading import Reading, Request
from hornbeam.data.space import Space
from hornbeam.dataset.batches import Batch, Joiner, Outline, join, merge_outlines, read_batch
from hornbeam.errors import XGBoostError
from hornbeam.runtime import membership
from hornbeam.runtime.communicator import ALONE, Communicator
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.threads import ThreadPool


class _Proxy:
    """The `input_data` function. It reads each batch that it is called with, and passes it to `take`."""

    def __init__(self, request: Request, take: Callable[[Batch], None]) -> None:
        self._request, self._take = request, take
        self.enable_categorical, self.count = True, 0

    def __call__(self, *positional: Any, **fields: Any) -> None:
        self._take(read_batch(self._request, self.enable_categorical, *positional, **fields))
        self.count += 1


class DataIter(ABC):
    """The base class for data that arrives in batches.

    Subclass it with `reset` and `next`, and pass an instance to any of the matrix classes.

    Parameters
    ----------
    cache_prefix : str, optional
        The start of a path in a folder that exists. With it, the quantile matrices read the batches twice and
        gather them in files there. Without it, they are read once and joined in memory, except by
        `ExtMemQuantileDMatrix`, which then uses the temporary folder.
    release_data : bool, default True
        Accepted for compatibility. It has no effect.
    on_host : bool, default True
        Accepted for compatibility. It has no effect.
    min_cache_page_bytes : int, optional
        Accepted for compatibility. It has no effect.

    Examples
    --------
    >>> import numpy as np
    >>> import hornbeam as xgb
    >>> class Batches(xgb.DataIter):
    ...     position = 0
    ...
    ...     def reset(self):
    ...         self.position = 0
    ...
    ...     def next(self, input_data):
    ...         if self.position == 3:
    ...             return False
    ...         X = np.random.default_rng(self.position).random((100, 4))
    ...         input_data(data=X, label=X[:, 0])
    ...         self.position += 1
    ...         return True
    >>> xgb.QuantileDMatrix(Batches()).num_row()
    300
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
        """Go back to the first batch. The same batches must then follow in the same order."""

    @abstractmethod
    def next(self, input_data: Callable[..., None]) -> bool:
        """Pass on the next batch.

        Parameters
        ----------
        input_data : callable
            Call it with keywords: `data`, and any of `label`, `weight`, `base_margin`, `group`, `qid`,
            `label_lower_bound`, `label_upper_bound`, `feature_names`, `feature_types` and `feature_weights`.
            The batch's buffers may be reused once it returns.

        Returns
        -------
        bool
            True if a batch was given, and False at the end.
        """

    @cached_property
    def proxy(self) -> _Proxy:
        """callable: The function that `next` is given as `input_data`."""
        return _Proxy(Request(), lambda batch: None)

    def get_callbacks(self, enable_categorical: bool) -> tuple[Callable[[], None], Callable[[], bool]]:
        """Get the functions by which a matrix drives the iterator.

        Parameters
        ----------
        enable_categorical : bool
            Whether to accept categorical and text columns.

        Returns
        -------
        reset : callable
            Goes back to the first batch.
        advance : callable
            Passes the next batch to `proxy`, and returns False at the end.
        """
        self.proxy.enable_categorical = enable_categorical
        return self.reset, self.__advance

    def __advance(self) -> bool:
        before = self.proxy.count
        has_more = self.next(self.proxy)
        if has_more is None and self.proxy.count > before:
            raise XGBoostError("A DataIter's `next` must return True after calling input_data, not None.")
        return bool(has_more)

    def reraise(self) -> None:  # noqa: B027
        """Do nothing. Exceptions from `reset` and `next` reach the caller at once, so none is pending."""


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
    iterator: DataIter,
    request: Request,
    enable_categorical: bool,
    space: Space,
    communicator: Communicator = ALONE,
) -> tuple[Reading, MetaInfo]:
    """Join all of an iterator's batches, and their meta info."""
    if space.is_disk:
        return _read_twice(
            iterator, replace(request, must_copy=False), enable_categorical, space, communicator
        )
    batches: list[Batch] = []
    copying, nthread = replace(request, must_copy=True), request.nthread
    _read_through(
        iterator, copying, enable_categorical, lambda batch: batches.append(batch.detached(nthread))
    )
    if not batches and membership.among_others() is not None:  # other workers may have the rows
        batches.append(read_batch(copying, enable_categorical, data=np.empty((0, 0), np.float32)))
    return join(batches, nthread, communicator)


def _read_twice(
    iterator: DataIter, request: Request, enable_categorical: bool, space: Space, communicator: Communicator
) -> tuple[Reading, MetaInfo]:
    """Join the batches on disk, with one in memory at a time. Checksums show whether the passes agree."""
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
    joiner = Joiner(outline, space, communicator)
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
