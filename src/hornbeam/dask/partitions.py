"""The partitions of a matrix's features, labels and so on: lined up by row, and cut into whole queries."""

import itertools
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from distributed import Client, Future
from numpy.typing import NDArray

from hornbeam.data.meta_info import as_array, read_query_ids
from hornbeam.data.table import starts_of
from hornbeam.distributed.matrices import Fields, Piece, take_rows
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import owners_of
from hornbeam.runtime.spans import I64

Pieces = list[tuple[Piece, Fields]]  # of one matrix; on the client, the fields are futures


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


def compute_partitions(client: Client, collections: dict[str, Any]) -> Pieces:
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


def _distinct_ids(block: Any) -> NDArray[Any]:
    ids = as_array(block, "qid").ravel()
    starts, rows = read_query_ids(ids, len(ids))
    return ids[starts[:-1] if rows is None else rows[starts[:-1]]]


def _rows_of(block: Any, ids: NDArray[Any]) -> I64:
    distinct, places = np.unique(as_array(block, "qid").ravel(), return_inverse=True)
    is_wanted = np.zeros(len(distinct), np.bool_)
    is_wanted[np.searchsorted(distinct, ids)] = True
    return np.flatnonzero(is_wanted[places])


def with_whole_queries(client: Client, partitions: Pieces) -> Pieces:
    """Cut partitions so that a query's rows all go to the worker of the partition where it first appears."""
    distinct = client.gather(client.map(_distinct_ids, [fields["qid"] for _, fields in partitions]))
    starts = starts_of([len(ids) for ids in distinct])
    _, firsts, queries = np.unique(np.concatenate(distinct), return_index=True, return_inverse=True)
    all_homes = np.array([piece.partition for piece, _ in partitions])[owners_of(starts)[firsts[queries]]]
    pieces = []
    for (piece, fields), ids, homes in zip(
        partitions, distinct, np.split(all_homes, starts[1:-1]), strict=True
    ):
        if (homes == piece.partition).all():
            pieces.append((piece, fields))
            continue
        for home in np.unique(homes).tolist():
            rows = client.submit(_rows_of, fields["qid"], ids[homes == home])
            if home == piece.partition:
                pieces.append((piece, fields | {"rows": rows}))
            else:
                taken = {name: client.submit(take_rows, block, rows) for name, block in fields.items()}
                pieces.append((replace(piece, home=home, is_cut=True), taken | {"rows": rows}))
    return pieces
