"""The linear booster: each round is one pass of coordinate descent on an elastic net (Friedman et al., 2010).

`shotgun` and `coord_descent` both update one weight at a time, so the thread count changes nothing. Outputs
are independent, and run side by side.
"""

import numpy as np

from hornbeam.boosting.choices import check_linear
from hornbeam.boosting.custom import Gradients
from hornbeam.boosting.margins import CachedMargins
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.boosting.trainer import Trainer
from hornbeam.data.table import DenseTable, Table, starts_of
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import owners_of
from hornbeam.model.model import LinearWeights
from hornbeam.runtime.hashing import make_key
from hornbeam.runtime.kernels import kernel, task
from hornbeam.runtime.spans import F32, F64, I32, I64
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import convert, load, maximum, minimum, splat, sum_lanes

_LANES = 16
_LEAST_CURVATURE = 1e-5
_STEEPEST = -1  # in `order`: whichever feature would move most by then
_PURPOSE = 0x11EA  # sets these draws apart from all others


class _Descent(Struct):
    n_rows: int
    starts: I64  # of each column's values
    rows: I32  # of each value; empty if every column has a value for every row
    values: F32
    l1: float = 0.0
    l2: float = 0.0
    rate: float = 0.0
    least_curvatures: F64 = EMPTY  # by feature
    gradients: F32 = EMPTY  # outputs by rows, like the Hessians
    hessians: F32 = EMPTY
    weights: F32 = EMPTY  # outputs by features, like the steps
    steps: F32 = EMPTY
    order: I64 = EMPTY  # outputs by updates
    n_updates: int = 0


@kernel
def _best_step(job: _Descent, output: int, feature: int) -> float:
    """The Newton step for one weight, soft-thresholded by the L1 penalty so that it stops at zero."""
    gradients, hessians = job.gradients[output * job.n_rows :], job.hessians[output * job.n_rows :]
    values = job.values[job.starts[feature] : job.starts[feature + 1]]
    rows = job.rows[job.starts[feature] :] if len(job.rows) else job.rows
    whole = 0 if len(job.rows) else len(values) // _LANES * _LANES
    slopes = curvatures = splat(0.0, _LANES)
    for row in range(0, whole, _LANES):
        lanes = convert(load(values, row, _LANES), np.float64)
        slopes += convert(load(gradients, row, _LANES), np.float64) * lanes
        curvatures += convert(load(hessians, row, _LANES), np.float64) * lanes * lanes
    slope, curvature = sum_lanes(slopes), sum_lanes(curvatures)
    for cell in range(whole, len(values)):
        row, value = rows[cell] if len(rows) else cell, np.float64(values[cell])
        slope += gradients[row] * value
        curvature += hessians[row] * value * value
    if curvature <= job.least_curvatures[feature]:
        return 0.0
    weight = np.float64(job.weights[output * (len(job.starts) - 1) + feature])
    slope, curvature = slope + job.l2 * weight, curvature + job.l2
    if weight - slope / curvature >= 0:
        return maximum(-(slope + job.l1) / curvature, -weight)
    return minimum(-(slope - job.l1) / curvature, -weight)


@kernel
def _find_steepest(job: _Descent, output: int) -> int:
    """Fill in every feature's step, and return the feature with the longest."""
    n_features, steepest = len(job.starts) - 1, 0
    steps = job.steps[output * n_features :]
    for feature in range(n_features):
        steps[feature] = _best_step(job, output, feature)
        if abs(steps[feature]) > abs(steps[steepest]):
            steepest = feature
    return steepest


@task
def _measure_steps(job: _Descent, output: int, worker: int) -> None:
    _find_steepest(job, output)


@task
def _descend(job: _Descent, output: int, worker: int) -> None:
    gradients, hessians = job.gradients[output * job.n_rows :], job.hessians[output * job.n_rows :]
    for turn in range(job.n_updates):
        feature = job.order[output * job.n_updates + turn]
        if feature == _STEEPEST:
            feature = _find_steepest(job, output)
        step = np.float32(job.rate * _best_step(job, output, feature))
        if step == 0:
            continue
        job.weights[output * (len(job.starts) - 1) + feature] += step
        values = job.values[job.starts[feature] : job.starts[feature + 1]]
        if len(job.rows):
            rows = job.rows[job.starts[feature] :]
            for cell in range(len(values)):
                gradients[rows[cell]] += hessians[rows[cell]] * values[cell] * step
        else:
            for row in range(len(values)):
                gradients[row] += hessians[row] * values[row] * step


def _by_column(table: Table) -> _Descent:
    """The table by column, as the kernels read it. A missing value counts as 0."""
    if isinstance(table, DenseTable):
        starts, rows = np.arange(table.n_columns + 1, dtype=np.int64) * table.n_rows, EMPTY
        values = table.values.T.copy()
    else:
        order = np.argsort(table.columns, kind="stable")
        starts = starts_of(np.bincount(table.columns, minlength=table.n_columns))
        rows, values = owners_of(table.row_starts)[order].astype(np.int32), table.values[order]
    values[np.isnan(values)] = 0
    if isinstance(table, DenseTable):
        squares = np.einsum("ij,ij->i", values, values, dtype=np.float64)
    else:
        squares = np.bincount(owners_of(starts), np.square(values, dtype=np.float64), table.n_columns)
    if np.isinf(squares).any():
        raise XGBoostError(f"`gblinear` cannot weigh inf, which feature {np.isinf(squares).argmax()} holds.")
    least = _LEAST_CURVATURE * np.minimum(squares, 1.0)  # so that a feature in small units still counts
    return _Descent(n_rows=table.n_rows, starts=starts, rows=rows, values=values, least_curvatures=least)


class GBLinear(Trainer):
    def __init__(self, snapshot: Snapshot, margins: CachedMargins, thread_pool: ThreadPool) -> None:
        super().__init__(snapshot, margins, thread_pool)
        check_linear(self.params, margins.dataset)
        margins.dataset.check_trainable()
        table, row_weights = margins.dataset.whole_table(), margins.dataset.targets.row_weights()
        self._job = _by_column(table)
        self._total_weight = table.n_rows if row_weights is None else float(row_weights.sum(dtype=np.float64))
        self._job.least_curvatures *= min(self._total_weight / table.n_rows, 1.0)
        self._largest_change = np.inf

    def boost(self, snapshot: Snapshot, gradients: Gradients | None) -> Snapshot:
        assert snapshot.model.linear is not None
        pairs = self._gradient_pairs(snapshot, gradients)
        return snapshot.changed(linear=self._descend(snapshot.model.linear, pairs))

    def _descend(self, before: LinearWeights, gradients: F32) -> LinearWeights:
        """Step the bias, and then each coefficient in turn."""
        params, thread_pool = self.params, self.thread_pool
        if params.tolerance and self._largest_change <= params.tolerance:
            return LinearWeights(before.coefficients, before.bias, before.n_rounds + 1)
        job = self._job
        job.rate = params.learning_rate if "learning_rate" in params.given else 0.5
        job.l1, job.l2 = params.reg_alpha * self._total_weight, (params.reg_lambda or 0) * self._total_weight
        job.gradients, job.hessians = gradients[..., 0].copy(), gradients[..., 1].copy()
        job.weights = before.coefficients.T.copy()
        job.steps = np.empty_like(job.weights)

        slopes, curvatures = (each.sum(axis=1, dtype=np.float64) for each in (job.gradients, job.hessians))
        shifts = (-job.rate * slopes / np.where(curvatures > 0, curvatures, np.inf)).astype(np.float32)
        job.gradients += job.hessians * shifts[:, None]

        order = self._feature_order(before.n_rounds)
        job.n_updates = order.shape[-1]
        job.order = np.broadcast_to(order, (len(shifts), job.n_updates)).astype(np.int64, order="C")
        thread_pool.run(_descend, job, len(shifts))
        after = LinearWeights(job.weights.T.copy(), before.bias + shifts, before.n_rounds + 1)
        self._largest_change = float(abs(np.vstack([after.coefficients - before.coefficients, shifts])).max())
        if not np.isfinite(self._largest_change):
            raise XGBoostError("The weights of `gblinear` are no longer finite. Lower learning_rate.")
        return after

    def _feature_order(self, round_index: int) -> I64:
        params, (n_outputs, n_features) = self.params, self._job.weights.shape
        count = min(params.top_k or n_features, n_features)
        if params.feature_selector == "cyclic":
            return np.arange(n_features)
        if params.feature_selector == "greedy":
            return np.full(count, _STEEPEST)
        if params.feature_selector == "thrifty":
            self.thread_pool.run(_measure_steps, self._job, n_outputs)
            return np.argsort(-abs(self._job.steps), axis=1, kind="stable")[:, :count]
        bits = np.random.PCG64(make_key(params.seed, _PURPOSE, round_index)).random_raw(n_features)
        if params.feature_selector == "shuffle":
            return np.argsort(bits, kind="stable")
        return np.asarray(bits % np.uint64(n_features), np.int64)
