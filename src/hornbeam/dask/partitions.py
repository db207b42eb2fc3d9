"""The partitions of a matrix's features, labels and so on, lined up row for row."""

import itertools
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from distributed import Client, Future

from hornbeam.binning.cuts import starts_of
from hornbeam.data.meta_info import as_array
from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import I64


class DataLost(Exception):
    """A partition is out of reach, or cannot be had again as it was."""


@dataclass(frozen=True)
class Piece:
    """Some rows of one partition. On the client, its arrays are futures."""

    partition: int
    first_row: int  # of the partition
    n_rows: int  # likewise
    home: int  # the partition whose worker is to hold it
    is_cut: bool = False  # the fields hold just the piece's rows, and not the whole partition's


# `data`, `label` and so on, and for a piece that is less than its partition, `rows`: their positions in it.
Fields = dict[str, Any]


def by_rows(collection: Any, name: str) -> Any:
    """A Dask collection that is divided by rows only."""
    if isinstance(collection, da.Array):
        is_by_rows = collection.npartitions == collection.numblocks[0]
        return collection if is_by_rows else collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    if isinstance(collection, dd.DataFrame | dd.Series):
        return collection
    raise TypeError(f"{name} must be a Dask array, frame or series, not {type(collection).__name__}.")


def blocks_of(collection: Any, may_merge: bool = True) -> list[Any]:
    """Each partition of the result of `by_rows`, delayed. Optimising a frame may merge its partitions."""
    blocks = collection.to_delayed(optimize_graph=may_merge or isinstance(collection, da.Array))
    return blocks.ravel().tolist() if isinstance(blocks, np.ndarray) else blocks


def take_rows(block: Any, rows: Any) -> Any:
    if hasattr(block, "iloc"):
        return block.iloc[rows]
    return (block.tocsr() if hasattr(block, "tocsr") else block)[rows]


def _count_rows(block: Any) -> int:
    return block.shape[0]


def _join_rows(blocks: list[Any], bounds: list[tuple[int, int]]) -> Any:
    parts = [take_rows(block, slice(*each)) for block, each in zip(blocks, bounds, strict=True)]
    return np.concatenate([as_array(each, "qid") for each in parts])  # the one field that may be of any type


def _realigned(client: Client, blocks: list[Future], starts: I64, wanted: I64) -> list[Future]:
    """The same rows, in blocks with other starts."""
    realigned = []
    for start, stop in itertools.pairwise(wanted.tolist()):
        first = min(int(np.searchsorted(starts, start, side="right")) - 1, len(blocks) - 1)
        sources = range(first, max(int(np.searchsorted(starts, stop)), first + 1))
        bounds = [(max(start - int(starts[each]), 0), stop - int(starts[each])) for each in sources]
        realigned.append(client.submit(_join_rows, [blocks[each] for each in sources], bounds))
    return realigned


def compute_partitions(client: Client, collections: dict[str, Any]) -> list[tuple[Piece, Fields]]:
    """Each partition of `data` whole, with the same rows of the other collections."""
    delayed = {name: blocks_of(each) for name, each in collections.items()}
    computed = iter(client.compute([block for blocks in delayed.values() for block in blocks]))
    futures = {name: [next(computed) for _ in blocks] for name, blocks in delayed.items()}
    counts = client.gather({name: client.map(_count_rows, blocks) for name, blocks in futures.items()})
    starts = starts_of(counts["data"])
    for name, own in counts.items():
        if sum(own) != starts[-1]:
            raise XGBoostError(
                f"Invalid size for `{name}`: it has {sum(own)} rows, and data has {starts[-1]}."
            )
        if own != counts["data"]:
            futures[name] = _realigned(client, futures[name], starts_of(own), starts)
    return [
        (
            Piece(index, int(starts[index]), count, index),
            {name: each[index] for name, each in futures.items()},
        )
        for index, count in enumerate(counts["data"])
    ]


def compute_now(client: Client, value: Any) -> Any:
    return client.compute(value).result() if dask.is_dask_collection(value) else value
