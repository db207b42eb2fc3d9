"""A worker's share of a matrix: an ordinary `DMatrix` of its pieces, whose peers hold the other rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hornbeam.api.matrix import DMatrix
from hornbeam.dask.partitions import DataLost, Fields, Piece, take_rows
from hornbeam.dask.queries import with_query_weights
from hornbeam.data import cells, ingest
from hornbeam.data.batches import Batch, join, read_batch
from hornbeam.data.meta_info import with_information
from hornbeam.data.reading import Request
from hornbeam.estimators import labels
from hornbeam.runtime.communicator import Combine, Communicator
from hornbeam.runtime.spans import U32
from hornbeam.runtime.threads import ThreadPool

_FINGERPRINTED_ROWS = 1024  # of each piece


@dataclass(frozen=True)
class Recipe:
    missing: float
    feature_names: Any
    feature_types: Any
    enable_categorical: bool
    total_rows: int
    feature_weights: Any
    max_bin: int | None  # if only bins are to be kept
    reference: int | None  # the earlier matrix whose bins it takes
    classes: Any  # a classifier's, whose codes replace the labels
    class_weight: Any


def _row_numbers(piece: Piece, fields: Fields) -> U32:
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
    if recipe.classes is not None and piece.n_rows:
        fields["label"] = labels.encode(labels.read_labels(fields["label"]), recipe.classes)
    names, types = recipe.feature_names, recipe.feature_types
    request = Request(recipe.missing)
    return read_batch(request, recipe.enable_categorical, feature_names=names, feature_types=types, **fields)


def _fingerprint(piece: Piece, batch: Batch) -> int:
    """Enough to notice a partition that was shuffled or drawn anew when it was computed again."""
    table = batch.reading.table
    rows = np.arange(0, table.n_rows, table.n_rows // _FINGERPRINTED_ROWS + 1)
    information = {name: array[rows] for name, array in batch.information.items()}
    sample = Batch(replace(batch.reading, table=cells.take_rows(table, rows)), information)
    return (piece.partition + 1) * sample.checksum()


def build_matrix(
    recipe: Recipe,
    pieces: list[Piece],
    contents: list[Fields],
    earlier: list[DMatrix],
    exchange: Callable[[Any, Combine], Any],
) -> tuple[DMatrix, int]:
    """With a fingerprint of all peers' rows. It empties `contents`, so that the worker may spill them."""
    numbers = [_row_numbers(piece, fields) for piece, fields in zip(pieces, contents, strict=True)]
    communicator = Communicator(
        exchange, np.concatenate([np.empty(0, np.uint32), *numbers]), recipe.total_rows
    )
    batches = [_read_piece(recipe, piece, contents.pop(0)) for piece in pieces]
    fingerprint = communicator.sum(sum(map(_fingerprint, pieces, batches)))
    reading, information = join(batches, None, communicator)
    if recipe.class_weight is not None:
        information["weight"] = labels.weigh_classes(
            recipe.class_weight, recipe.classes, information["label"], information["weight"], communicator
        )
    information["feature_weights"] = recipe.feature_weights
    dataset = with_query_weights(
        with_information(ingest.to_dataset(reading, None, communicator), information)
    )
    if recipe.max_bin is not None:
        reference = None if recipe.reference is None else earlier[recipe.reference]._dataset
        with ThreadPool() as thread_pool:
            dataset = dataset if reference is None else dataset.like(reference.schema)
            dataset = dataset.quantised(recipe.max_bin, reference, thread_pool)
    return DMatrix._holding(dataset, recipe.missing), fingerprint
