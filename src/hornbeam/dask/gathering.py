"""Bringing labels and predictions, but never features, to the first worker.

A caller's metric cannot be merged from parts, and rows are held out by a draw over all of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.api.matrix import DMatrix
from hornbeam.dask.channel import Channel
from hornbeam.dask.queries import with_query_weights
from hornbeam.data import ingest
from hornbeam.data.dataset import Dataset
from hornbeam.data.meta_info import information_of, with_information
from hornbeam.data.targets import Targets
from hornbeam.distributed.allreduce import collect, first_given
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.spans import I64, U32

RowChoice = Callable[[DMatrix], I64]  # given the labels and so on of all rows


@dataclass(frozen=True)
class Selection:
    """In place of a recipe, for a matrix that holds some rows of an earlier one."""

    source: int
    choose: RowChoice


def _row_numbers(matrix: DMatrix) -> U32:
    numbers = matrix._dataset.targets.communicator.row_numbers
    assert numbers is not None
    return numbers


class Gathering:
    """Of one matrix. On the first worker, `labels` is a matrix of all its rows, without their features."""

    def __init__(self, matrix: DMatrix, channel: Channel) -> None:
        dataset, numbers = matrix._dataset, _row_numbers(matrix)
        self._channel, self._numbers = channel, collect(channel, numbers)
        targets = dataset.targets
        own = information_of(dataset) | {"weight": targets.row_weights()}
        own |= dict.fromkeys(("group", "feature_weights"))
        if targets.query_starts is not None:  # a query's id is the number of its first row
            _, firsts, queries = np.unique(targets.query_of_rows(), return_index=True, return_inverse=True)
            own["qid"] = numbers[firsts[queries]]
        information = {name: self.gather(each) for name, each in own.items() if each is not None}
        self.labels: DMatrix | None = None
        if channel.rank == 0:
            bare = Dataset(dataset.schema, None, Targets(dataset.total_rows), dataset.feature_weights)
            whole = with_query_weights(with_information(bare, information))
            self.labels = DMatrix._holding(whole, matrix.missing)

    def gather(self, own: NDArray[Any]) -> NDArray[Any] | None:
        """Values for each worker's rows, in the order of all rows. Only the first worker gets them."""
        if not (parts := collect(self._channel, own)):
            return None
        whole = np.empty((sum(map(len, parts)), *own.shape[1:]), own.dtype)
        for numbers, part in zip(self._numbers, parts, strict=True):
            whole[numbers] = part
        return whole


def take_chosen(matrix: DMatrix, choose: RowChoice, channel: Channel) -> DMatrix:
    """This worker's share of a matrix of the chosen rows, in the order in which they are chosen."""
    dataset, labels = matrix._dataset, Gathering(matrix, channel).labels
    chosen = channel.exchange(None if labels is None else choose(labels).astype(np.uint32), first_given)
    numbers = np.flatnonzero(np.isin(chosen, _row_numbers(matrix)))
    order = np.argsort(_row_numbers(matrix))
    rows = order[np.searchsorted(_row_numbers(matrix), chosen[numbers], sorter=order)]
    part, communicator = (
        dataset.take(rows),
        Communicator(channel.exchange, numbers.astype(np.uint32), len(chosen)),
    )
    part = ingest.resurveyed(part.with_targets(replace(part.targets, communicator=communicator)), None)
    if dataset.targets.query_starts is not None:
        part = with_query_weights(with_information(part, {"qid": dataset.targets.query_of_rows()[rows]}))
    return DMatrix._holding(part, matrix.missing)
