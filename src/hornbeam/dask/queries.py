"""Keeping queries whole: all rows of one go to the worker of the partition in which it first appears."""

from dataclasses import replace
from typing import Any

import numpy as np
from distributed import Client
from numpy.typing import NDArray

from hornbeam.binning.cuts import starts_of
from hornbeam.dask.partitions import Fields, Piece, take_rows
from hornbeam.data.dataset import Dataset
from hornbeam.data.meta_info import as_array, read_query_ids
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import owners_of
from hornbeam.runtime.spans import I64


def _distinct_ids(block: Any) -> NDArray[Any]:
    ids = as_array(block, "qid").ravel()
    starts, rows = read_query_ids(ids, len(ids))
    return ids[starts[:-1] if rows is None else rows[starts[:-1]]]


def _rows_of(block: Any, ids: NDArray[Any]) -> I64:
    distinct, places = np.unique(as_array(block, "qid").ravel(), return_inverse=True)
    is_wanted = np.zeros(len(distinct), np.bool_)
    is_wanted[np.searchsorted(distinct, ids)] = True
    return np.flatnonzero(is_wanted[places])


def with_whole_queries(client: Client, partitions: list[tuple[Piece, Fields]]) -> list[tuple[Piece, Fields]]:
    """The partitions, in order, cut into a piece for each home. Only rows that change home are copied."""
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


def with_query_weights(dataset: Dataset) -> Dataset:
    """Collections have a weight for each row, and ranking has one for each query."""
    targets = dataset.targets
    if targets.weights is None or targets.query_starts is None:
        return dataset
    queries, weights = targets.query_of_rows(), np.empty(len(targets.query_starts) - 1, np.float32)
    weights[queries] = targets.weights
    if (weights[queries] != targets.weights).any():
        raise XGBoostError("With `qid`, a weight belongs to a whole query: give all its rows the same one.")
    return dataset.with_targets(replace(targets, weights=weights))
