"""Scoring and explaining linear models. A missing value contributes nothing."""

from typing import Any

import numpy as np

from hornbeam.data.table import DenseTable, Table
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import owners_of
from hornbeam.predict.engine import Threads, thread_pool_of
from hornbeam.predict.rows import Rows, check_background, check_margins, check_width, dense_rows, rows_of
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.spans import F32
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import minimum, where

_BLOCK_ROWS = 2048


class _Products(Struct):
    rows: Rows
    margins: Rows
    coefficients: F32 = EMPTY
    bias: F32 = EMPTY


@inline
def _or_zero(value: Any) -> Any:
    return where(value == value, value, np.float32(0))


@task
def _add_products(job: _Products, block: int, worker: int) -> None:
    rows, margins, coefficients, n_outputs = job.rows, job.margins, job.coefficients, len(job.bias)
    values, row_starts, columns, step = rows.values, rows.row_starts, rows.columns, rows.column_stride
    for row in range(block * _BLOCK_ROWS, minimum((block + 1) * _BLOCK_ROWS, rows.n_rows)):
        for output in range(n_outputs):
            at = row * margins.row_stride + output * margins.column_stride
            total = margins.values[at] + job.bias[output]
            if len(row_starts):
                for cell in range(row_starts[row], row_starts[row + 1]):
                    total += _or_zero(values[cell]) * coefficients[columns[cell] * n_outputs + output]
            else:
                cells = values[row * rows.row_stride :]
                for column in range(rows.n_columns):
                    total += _or_zero(cells[column * step]) * coefficients[column * n_outputs + output]
            margins.values[at] = total


class LinearScorer:
    """Adds one model after another to the same contiguous margins, rows by outputs. It checks no shape."""

    def __init__(self, table: Table, margins: F32) -> None:
        self._job = _Products(rows=rows_of(table), margins=dense_rows(margins))
        self._n_blocks = -(-table.n_rows // _BLOCK_ROWS)

    def add(self, coefficients: F32, bias: F32, threads: Threads) -> None:
        self._job.coefficients, self._job.bias = (
            np.ascontiguousarray(coefficients),
            np.ascontiguousarray(bias),
        )
        thread_pool_of(threads).run(_add_products, self._job, self._n_blocks)


def on_diagonal(contributions: F32) -> F32:
    """Interaction matrices for contributions that do not interact."""
    size = contributions.shape[-1]
    matrices = np.zeros((*contributions.shape, size), np.float32)
    matrices[..., range(size), range(size)] = contributions
    return matrices


class LinearPredictor:
    """`Predictor`'s counterpart for `coefficients`, features by outputs, and a `bias` per output."""

    def __init__(self, coefficients: F32, bias: F32) -> None:
        self._coefficients = np.ascontiguousarray(coefficients, np.float32)
        self.n_features, self.n_outputs = coefficients.shape
        self._bias = np.ascontiguousarray(bias, np.float32).reshape(self.n_outputs)

    def add_margins(self, table: Table, margins: F32, threads: Threads = None, device: Any = None) -> None:
        check_margins(margins, check_width(table, self.n_features), self.n_outputs)
        work = margins if margins.flags.forc else margins.copy()
        LinearScorer(table, work).add(self._coefficients, self._bias, threads)
        if work is not margins:
            margins[...] = work

    def leaves(self, table: Table, threads: Threads = None) -> F32:
        raise XGBoostError("pred_leaf needs trees: gblinear does not support prediction of leaf index.")

    def contributions(
        self, table: Table, threads: Threads = None, background: Table | None = None, device: Any = None
    ) -> F32:
        """Each coefficient times its value, less the background's mean value if there is one."""
        values = self._present_values(table)
        out = np.empty((table.n_rows, self.n_outputs, self.n_features + 1), np.float32)
        out[..., -1] = self._bias
        if background is not None:
            check_background(background, self.n_features)
            centre = self._present_values(background).mean(axis=0, dtype=np.float64)
            values = (values - centre).astype(np.float32)
            out[..., -1] += centre @ self._coefficients
        out[..., :-1] = values[:, None, :] * self._coefficients.T
        return out

    def approximate_contributions(self, table: Table, threads: Threads = None) -> F32:
        return self.contributions(table)

    def interactions(
        self,
        table: Table,
        threads: Threads = None,
        approximate: bool = False,
        background: Table | None = None,
    ) -> F32:
        return on_diagonal(self.contributions(table, threads, background))

    def _present_values(self, table: Table) -> F32:
        n_rows = check_width(table, self.n_features)
        if isinstance(table, DenseTable):
            values = table.values
        else:
            values = np.zeros((n_rows, self.n_features), np.float32)
            values[owners_of(table.row_starts), table.columns] = table.values
        return np.where(np.isnan(values), np.float32(0), values)
