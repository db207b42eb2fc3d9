"""On a worker: making its part of the training and validation matrices from its batches."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute
from numpy.typing import NDArray

from hornbeam.api.matrix import DMatrix
from hornbeam.data.reading import Request, check_shape
from hornbeam.data.table import starts_of
from hornbeam.dataset.batches import Batch, read_batch
from hornbeam.distributed.matrices import Recipe, join_matrix
from hornbeam.errors import XGBoostError
from hornbeam.runtime import membership
from hornbeam.runtime.communicator import ALONE, Communicator
from hornbeam.runtime.spans import I64
from hornbeam.spark.batches import Layout, read_numbers, require_values, to_mask, to_numpy

# The columns that may follow the features, beside `label`, `weight` and `base_margin`.
INDICATOR, POSITION, QUERY = "is_validation", "position", "qid"

# Sparse vectors beyond all three limits are not expanded, since that would most likely exhaust the memory.
_WIDE, _MANY_CELLS, _LEAST_DENSITY = 10_000, 2**28, 0.01


class DigitsNeeded(Exception):
    """Its arguments are features that need an offset, but whose exact values some batch has let go."""


@dataclass
class _Rows:
    """The training rows, or the validation rows."""

    batches: list[Batch] = field(default_factory=list)
    query_ids: list[Any] = field(default_factory=list)  # an Arrow array for each batch

    def with_queries(self) -> list[Batch]:
        """Each query is on one worker, so that the worker may number its own."""
        if self.query_ids:
            codes = to_numpy(
                pyarrow.chunked_array(self.query_ids).combine_chunks().dictionary_encode().indices
            )
            ends = np.cumsum(list(map(len, self.query_ids)))
            for batch, own in zip(self.batches, np.split(codes, ends[:-1]), strict=True):
                batch.meta_info["qid"] = own
        return self.batches


class Part:
    """A worker's rows. Each batch is rounded to float32 as it comes, so that Spark's copy can be freed."""

    def __init__(
        self, layout: Layout, sources: dict[str, str], recipe: Recipe, unrounded: tuple[int, ...]
    ) -> None:
        """`sources` has the user's name for each column that is not a feature."""
        self._layout, self._sources, self._recipe = layout, sources, recipe
        self._unrounded = unrounded
        self._training, self._validation = _Rows(), _Rows()
        self._is_validation = [np.empty(0, np.bool_)]
        self._positions = [np.empty(0, np.int64)]
        self._width: int | None = None
        self._n_cells = self._n_stored = 0

    def read(self, batches: Iterable[Any]) -> None:
        for batch in (each for each in batches if each.num_rows):
            self._check_width(batch)
            if POSITION in batch.schema.names:
                self._positions.append(to_numpy(batch[POSITION]).copy())
            if INDICATOR not in self._sources:
                self._is_validation.append(np.zeros(batch.num_rows, np.bool_))
                self._add(self._training, batch)
                continue
            indicator = require_values(batch[INDICATOR], self._sources[INDICATOR])
            self._is_validation.append(to_mask(indicator))
            self._add(self._training, batch.filter(pyarrow.compute.invert(indicator)))
            self._add(self._validation, batch.filter(indicator))

    def _check_width(self, batch: Any) -> None:
        width, name = self._layout.width(batch), self._layout.names[0]
        if self._width not in (None, width):
            raise XGBoostError(
                f"The rows of {name!r} must all have one length, but have {self._width} and {width}."
            )
        self._width = width
        if self._layout.form == "vector" and width >= _WIDE:
            self._n_cells += batch.num_rows * width
            self._n_stored += len(batch.column(0).values)
            if self._n_cells > _MANY_CELLS and self._n_stored < _LEAST_DENSITY * self._n_cells:
                raise XGBoostError(
                    f"The vectors in {name!r} have {width:,} features and are nearly empty. Expanding them "
                    "would take far too much memory. Set enable_sparse_data_optim=True and missing=0.0."
                )

    def _add(self, rows: _Rows, whole: Any) -> None:
        recipe, sources = self._recipe, self._sources
        for batch in self._layout.slices(whole):
            fields = {
                name: read_numbers(batch[name], sources[name])
                for name in sources
                if name not in (INDICATOR, QUERY)
            }
            read = read_batch(
                Request(recipe.missing, must_copy=True),
                True,
                data=self._layout.read(batch),
                feature_names=recipe.feature_names,
                feature_types=recipe.feature_types,
                **fields,
            )
            rows.batches.append(read.detached(None, self._unrounded))
            if QUERY in sources:
                ids = require_values(batch[QUERY], sources[QUERY])
                rows.query_ids.append(pyarrow.concat_arrays([ids]))  # a copy, which lets the batch go

    def labels(self) -> NDArray[Any]:
        """The distinct labels of all workers' rows."""
        batches = self._training.batches + self._validation.batches
        own = np.concatenate([np.empty(0), *(np.unique(each.meta_info["label"]) for each in batches)])
        return membership.communicator().reduce(np.unique(own), np.union1d)

    def matrices(self) -> tuple[DMatrix, DMatrix | None]:
        """The training matrix and the validation matrix, if there are such rows. All workers must call it."""
        is_validation, positions = np.concatenate(self._is_validation), np.concatenate(self._positions)
        kept = [each.reading.exact for each in self._training.batches]
        training = self._matrix(self._training, ~is_validation, positions, self._recipe, [])
        if training is None:
            rest = ", other than validation rows" if INDICATOR in self._sources else ""
            raise XGBoostError(f"Empty dataset: the DataFrame has no rows to train on{rest}.")
        if (problem := training.get_dataset().training_error) and training.get_dataset().schema.categories:
            raise XGBoostError(f"{problem} On Spark, `cast` a column, or mark it 'c' in feature_types.")
        shifted = list(training.get_dataset().schema.offsets)
        is_short = any(len(exact(shifted)) < len(shifted) for exact in kept)
        if shifted and not self._unrounded and membership.communicator().union(is_short):
            raise DigitsNeeded(*shifted)
        recipe = replace(self._recipe, reference=0)
        return training, self._matrix(self._validation, is_validation, positions, recipe, [training])

    @staticmethod
    def _matrix(
        rows: _Rows, is_chosen: NDArray[np.bool_], positions: I64, recipe: Recipe, earlier: list[DMatrix]
    ) -> DMatrix | None:
        workers = membership.communicator()
        if not (total := workers.sum(int(np.count_nonzero(is_chosen)))):
            return None
        check_shape(total, 1)
        if workers:
            numbers = row_numbers(is_chosen, positions, workers).astype(np.uint32)
            workers = replace(workers, row_numbers=numbers, total_rows=total)
        return join_matrix(recipe, rows.with_queries(), workers or ALONE, earlier)


def row_numbers(is_chosen: NDArray[np.bool_], positions: I64, workers: Communicator) -> I64:
    """The place of each chosen row among all the workers' chosen rows.

    `positions` ascend, and may have gaps. If there are none, the workers' rows follow each other by rank.
    Workers exchange only the first position and the count of each run of consecutive rows.
    """
    if len(positions):
        firsts = np.flatnonzero(np.diff(positions, prepend=-2) != 1)
        keys = positions[firsts]
    else:
        firsts = np.zeros(min(len(is_chosen), 1), np.int64)
        keys = firsts + membership.rank()
    counts = np.add.reduceat(is_chosen, firsts, dtype=np.int64)
    all_keys, all_counts = np.hstack(workers.gather(np.stack([keys, counts])))
    order = np.argsort(all_keys)
    starts = starts_of(all_counts[order])[np.searchsorted(all_keys[order], keys)]
    return np.repeat(starts - starts_of(counts)[:-1], counts) + np.arange(counts.sum())
