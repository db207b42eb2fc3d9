"""A worker's part of a matrix: an ordinary `DMatrix` of its own rows, with a communicator for the rest.

Features never leave their worker. Labels and predictions are gathered on the first one where all are needed
at once: for a custom metric, which cannot be merged from parts, and to draw a hold-out set.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.api.matrix import DMatrix
from hornbeam.data.meta_info import Targets
from hornbeam.data.reading import Request
from hornbeam.data.table import select_rows
from hornbeam.dataset import Dataset, make_dataset, meta_info_of, with_meta_info, with_own_stats
from hornbeam.dataset.batches import Batch, join, read_batch
from hornbeam.distributed.allreduce import Channel, first_given
from hornbeam.errors import XGBoostError
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.spans import I64, U32
from hornbeam.runtime.threads import ThreadPool

_FINGERPRINTED_ROWS = 1024  # of each piece


# A piece's `data`, `label` and so on. If it is less than its partition, `rows` has their positions in that.
Fields = dict[str, Any]
RowChoice = Callable[[DMatrix], I64]  # it is given the labels and weights of all rows, without features


class DataLost(Exception):
    """A partition is out of reach, or cannot be computed again as it was."""


@dataclass(frozen=True)
class Piece:
    """Some rows of one partition: all of them, unless a ranking query continues in another."""

    partition: int
    first_row: int  # the partition's, in the whole table
    n_rows: int  # in the partition
    home: int  # the partition whose worker is to hold the piece
    is_cut: bool = False  # the fields hold just the piece's rows, and not the whole partition's


@dataclass(frozen=True)
class Recipe:
    """How every worker is to make a matrix of its pieces."""

    missing: float
    feature_names: Sequence[str] | None
    feature_types: Sequence[str] | None
    enable_categorical: bool
    total_rows: int
    feature_weights: Any
    max_bin: int | None  # if only bins are to be kept
    reference: int | None  # the earlier matrix whose cuts it takes
    encode_labels: Callable[[Any, Any], Any] | None  # a classifier's, from data and labels to class numbers
    weigh_rows: Callable[[Any, Any, Communicator], Any] | None  # from class numbers and weights to weights


@dataclass(frozen=True)
class Selection:
    """In place of a recipe, for a matrix that holds some rows of an earlier one."""

    source: int
    choose: RowChoice


def take_rows(block: Any, rows: Any) -> Any:
    if hasattr(block, "iloc"):
        return block.iloc[rows]
    return (block.tocsr() if hasattr(block, "tocsr") else block)[rows]


def _piece_row_numbers(piece: Piece, fields: Fields) -> U32:
    return (piece.first_row + (fields["rows"] if "rows" in fields else np.arange(piece.n_rows))).astype(
        np.uint32
    )


def _read_piece(recipe: Recipe, piece: Piece, fields: Fields) -> Batch:
    rows = fields.pop("rows", None)
    if not piece.is_cut and (found := {block.shape[0] for block in fields.values()}) != {piece.n_rows}:
        raise DataLost(
            f"partition {piece.partition} had {piece.n_rows} rows, and has {min(found - {piece.n_rows})} now "
            "that Dask has computed it again"
        )
    if rows is not None and not piece.is_cut:
        fields = {name: take_rows(block, rows) for name, block in fields.items()}
    if recipe.encode_labels is not None and piece.n_rows:
        fields["label"] = recipe.encode_labels(fields["data"], fields["label"])
    names, types = recipe.feature_names, recipe.feature_types
    request = Request(recipe.missing)
    return read_batch(request, recipe.enable_categorical, feature_names=names, feature_types=types, **fields)


def _fingerprint(piece: Piece, batch: Batch) -> int:
    """Enough to notice a partition that was shuffled or drawn anew when it was computed again."""
    table = batch.reading.table
    rows = np.arange(0, table.n_rows, table.n_rows // _FINGERPRINTED_ROWS + 1)
    meta_info = {name: array[rows] for name, array in batch.meta_info.items()}
    sample = Batch(replace(batch.reading, table=select_rows(table, rows)), meta_info)
    return (piece.partition + 1) * sample.checksum()


def build_matrix(
    recipe: Recipe,
    pieces: list[Piece],
    contents: list[Fields],
    earlier: list[DMatrix],
    channel: Channel,
) -> tuple[DMatrix, int]:
    """The matrix, and a fingerprint of all workers' rows. This empties `contents` to free them."""
    numbers = [_piece_row_numbers(piece, fields) for piece, fields in zip(pieces, contents, strict=True)]
    communicator = Communicator(
        channel.allreduce, np.concatenate([np.empty(0, np.uint32), *numbers]), recipe.total_rows
    )
    batches = [_read_piece(recipe, piece, contents.pop(0)) for piece in pieces]
    fingerprint = communicator.sum(sum(map(_fingerprint, pieces, batches)))
    return join_matrix(recipe, batches, communicator, earlier), fingerprint


def join_matrix(
    recipe: Recipe, batches: list[Batch], communicator: Communicator, earlier: list[DMatrix]
) -> DMatrix:
    """The matrix of this worker's batches, which may be none. This empties the list to free them."""
    reading, meta_info = join(batches, None, communicator)
    if recipe.weigh_rows is not None:
        meta_info["weight"] = recipe.weigh_rows(meta_info["label"], meta_info["weight"], communicator)
    meta_info["feature_weights"] = recipe.feature_weights
    dataset = _with_query_weights(with_meta_info(make_dataset(reading, None, communicator), meta_info))
    if recipe.max_bin is not None:
        reference = None if recipe.reference is None else earlier[recipe.reference].get_dataset()
        with ThreadPool() as thread_pool:
            dataset = dataset if reference is None else dataset.like(reference.schema)
            dataset = dataset.quantised(recipe.max_bin, reference, thread_pool)
    return DMatrix.from_dataset(dataset, recipe.missing)


def _with_query_weights(dataset: Dataset) -> Dataset:
    """Partitions have a weight for each row, but ranking takes one for each query."""
    targets = dataset.targets
    if targets.weights is None or targets.query_starts is None:
        return dataset
    queries, weights = targets.query_of_rows(), np.empty(len(targets.query_starts) - 1, np.float32)
    weights[queries] = targets.weights
    if (weights[queries] != targets.weights).any():
        raise XGBoostError("With `qid`, a weight belongs to a whole query: give all its rows the same one.")
    return dataset.with_targets(replace(targets, weights=weights))


def _row_numbers(matrix: DMatrix) -> U32:
    numbers = matrix.get_dataset().targets.communicator.row_numbers
    assert numbers is not None
    return numbers


class Gathering:
    """Gathers values for a matrix's rows. The first worker's `labels` has all rows, without features."""

    def __init__(self, matrix: DMatrix, channel: Channel) -> None:
        dataset, numbers = matrix.get_dataset(), _row_numbers(matrix)
        self._channel, self._numbers = channel, channel.gather(numbers)
        targets = dataset.targets
        own = meta_info_of(dataset) | {"weight": targets.row_weights()}
        own |= dict.fromkeys(("group", "feature_weights"))
        if targets.query_starts is not None:  # a query's id is the number of its first row
            _, firsts, queries = np.unique(targets.query_of_rows(), return_index=True, return_inverse=True)
            own["qid"] = numbers[firsts[queries]]
        meta_info = {name: self.gather(each) for name, each in own.items() if each is not None}
        self.labels: DMatrix | None = None
        if channel.rank == 0:
            bare = Dataset(dataset.schema, None, Targets(dataset.total_rows), dataset.feature_weights)
            whole = _with_query_weights(with_meta_info(bare, meta_info))
            self.labels = DMatrix.from_dataset(whole, matrix.missing)

    def gather(self, own: NDArray[Any]) -> NDArray[Any] | None:
        """Values for each worker's rows, in the order of all rows. Only the first worker gets them."""
        if not (parts := self._channel.gather(own)):
            return None
        whole = np.empty((sum(map(len, parts)), *own.shape[1:]), own.dtype)
        for numbers, part in zip(self._numbers, parts, strict=True):
            whole[numbers] = part
        return whole


def take_chosen(matrix: DMatrix, choose: RowChoice, channel: Channel) -> DMatrix:
    """This worker's part of a matrix of the chosen rows, in the order in which they are chosen."""
    dataset, labels = matrix.get_dataset(), Gathering(matrix, channel).labels
    chosen = channel.allreduce(None if labels is None else choose(labels).astype(np.uint32), first_given)
    numbers = np.flatnonzero(np.isin(chosen, _row_numbers(matrix)))
    order = np.argsort(_row_numbers(matrix))
    rows = order[np.searchsorted(_row_numbers(matrix), chosen[numbers], sorter=order)]
    part, communicator = (
        dataset.take(rows),
        Communicator(channel.allreduce, numbers.astype(np.uint32), len(chosen)),
    )
    part = with_own_stats(part.with_targets(replace(part.targets, communicator=communicator)), None)
    if dataset.targets.query_starts is not None:
        part = _with_query_weights(with_meta_info(part, {"qid": dataset.targets.query_of_rows()[rows]}))
    return DMatrix.from_dataset(part, matrix.missing)
