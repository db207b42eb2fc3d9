"""The linear booster: each round is one pass of coordinate descent on an elastic net (Friedman et al., 2010).

`shotgun` and `coord_descent` both update one weight at a time, so the thread count changes nothing. Outputs
are independent, and run side by side.
"""

import numpy as np

from hornbeam.binning.column_blocks import read_column_blocks
from hornbeam.boosting.choices import check_linear
from hornbeam.boosting.custom import Gradients
from hornbeam.boosting.margins import CachedMargins
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.boosting.trainer import Trainer
from hornbeam.data.table import DenseTable, Table
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import owners_of
from hornbeam.model.model import LinearWeights
from hornbeam.objectives.blocks import LANES, load_rows
from hornbeam.params import Params
from hornbeam.runtime.hashing import make_key
from hornbeam.runtime.intrinsics import prefetch
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.records import replaced
from hornbeam.runtime.spans import F32, F64, I32, I64, aligned_zeros, part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import (
    convert,
    lane_numbers,
    load,
    maximum,
    minimum,
    splat,
    store,
    sum_lanes,
    unzip_lanes,
    where,
)

_LEAST_GROUP, _GROUP = 3, 8  # outputs that share a pass over sparse columns, one in each lane
_AHEAD = 24  # cells
_LEAST_CURVATURE = 1e-5
_STEEPEST = -1  # in `order`: whichever feature would move most by then
_PURPOSE = 0x11EA  # sets these draws apart from all others


class _Descent(Struct):
    n_rows: int
    starts: I64  # of each column's values
    rows: I32  # of each value; empty if every column has a value for every row
    values: F32
    least_curvatures: F64  # by feature
    l1: float = 0.0
    l2: float = 0.0
    rate: float = 0.0
    pairs: F32 = EMPTY  # outputs by rows by (gradient, Hessian), as the round begins
    gradients: F32 = EMPTY  # outputs by rows, like the Hessians and the margins
    hessians: F32 = EMPTY
    margins: F32 = EMPTY
    first_margins: F32 = EMPTY  # before any round: like the margins, or one for each output
    weights: F32 = EMPTY  # outputs by features, with the bias as a last feature
    steps: F32 = EMPTY  # the same shape
    order: I64 = EMPTY  # the features to update: one list for all outputs, or one for each
    n_updates: int = 0
    group_starts: I64 = EMPTY  # in outputs
    grouped: F32 = EMPTY  # groups by rows by (gradient, Hessian) by lanes
    is_finite: bool = True


@inline
def _column(job: _Descent, feature: int) -> tuple[F32, I32]:
    start = job.starts[feature]
    return job.values[start : job.starts[feature + 1]], job.rows[start:] if len(job.rows) else job.rows


@kernel
def _step_bias(job: _Descent, output: int) -> None:
    """Put the bias's step in `steps`, and start from the gradients that it leaves."""
    pairs, sums = part(job.pairs, output, 2 * job.n_rows), splat(0.0, LANES)
    gradients, hessians = part(job.gradients, output, job.n_rows), part(job.hessians, output, job.n_rows)
    for start in range(0, len(pairs), LANES):
        sums += convert(load_rows(pairs, start), np.float64)
    slopes, curvatures = unzip_lanes(sums)
    curvature = sum_lanes(curvatures)
    step = np.float32(-job.rate * sum_lanes(slopes) / where(curvature > 0, curvature, np.inf))
    job.steps[(output + 1) * len(job.starts) - 1] = step
    for row in range(len(gradients)):
        gradients[row], hessians[row] = pairs[2 * row] + pairs[2 * row + 1] * step, pairs[2 * row + 1]


@inline
def _newton_step(job: _Descent, output: int, feature: int, slope: float, curvature: float) -> float:
    """One weight's step, soft-thresholded by the L1 penalty so that it stops at zero."""
    is_flat = curvature <= job.least_curvatures[feature]
    weight = np.float64(job.weights[output * len(job.starts) + feature])
    slope, curvature = slope + job.l2 * weight, curvature + job.l2
    if_positive, if_negative = -(slope + job.l1) / curvature, -(slope - job.l1) / curvature
    step = where(
        weight - slope / curvature >= 0, maximum(if_positive, -weight), minimum(if_negative, -weight)
    )
    return where(is_flat, 0.0, step)


@kernel
def _best_step(job: _Descent, output: int, feature: int) -> float:
    gradients, hessians = job.gradients[output * job.n_rows :], job.hessians[output * job.n_rows :]
    values, rows = _column(job, feature)
    whole = 0 if len(job.rows) else len(values) // LANES * LANES
    slopes = curvatures = splat(0.0, LANES)
    for row in range(0, whole, LANES):
        lanes = convert(load(values, row, LANES), np.float64)
        slopes += convert(load(gradients, row, LANES), np.float64) * lanes
        curvatures += convert(load(hessians, row, LANES), np.float64) * lanes * lanes
    slope, curvature = (sum_lanes(slopes), sum_lanes(curvatures)) if whole else (0.0, 0.0)
    for cell in range(whole, len(values)):
        row, value = rows[cell] if len(rows) else cell, np.float64(values[cell])
        slope += gradients[row] * value
        curvature += hessians[row] * value * value
    return _newton_step(job, output, feature, slope, curvature)


@kernel
def _find_steepest(job: _Descent, output: int) -> int:
    """Fill in every feature's step, and return the feature with the longest."""
    steps, steepest = part(job.steps, output, len(job.starts)), 0
    for feature in range(len(steps) - 1):
        steps[feature] = _best_step(job, output, feature)
        if abs(steps[feature]) > abs(steps[steepest]):
            steepest = feature
    return steepest


@task
def _measure_steps(job: _Descent, output: int, worker: int) -> None:
    _step_bias(job, output)
    _find_steepest(job, output)


@kernel
def _start_margins(job: _Descent, output: int) -> None:
    """Take the bias's step, and set the margins to what they are without the features."""
    weights, margins = part(job.weights, output, len(job.starts)), part(job.margins, output, job.n_rows)
    weights[len(weights) - 1] += job.steps[(output + 1) * len(weights) - 1]
    for feature in range(len(weights)):
        if not abs(weights[feature]) < np.inf:
            job.is_finite = False
    bias, is_by_row = weights[len(weights) - 1], len(job.first_margins) == len(job.margins)
    for row in range(len(margins)):
        margins[row] = job.first_margins[output * job.n_rows + row if is_by_row else output] + bias


@task
def _descend(job: _Descent, output: int, worker: int) -> None:
    """One output's round. Its margins are then summed anew, in the order in which a predictor sums them."""
    gradients, hessians = job.gradients[output * job.n_rows :], job.hessians[output * job.n_rows :]
    weights, margins = part(job.weights, output, len(job.starts)), job.margins[output * job.n_rows :]
    order = job.order[output * job.n_updates % len(job.order) :]
    _step_bias(job, output)
    for turn in range(job.n_updates):
        feature = _find_steepest(job, output) if order[turn] == _STEEPEST else order[turn]
        step = np.float32(job.rate * _best_step(job, output, feature))
        if step == 0:
            continue
        weights[feature] += step
        values, rows = _column(job, feature)
        if len(job.rows):
            for cell in range(len(values)):
                gradients[rows[cell]] += hessians[rows[cell]] * values[cell] * step
        else:
            for row in range(len(values)):
                gradients[row] += hessians[row] * values[row] * step
    _start_margins(job, output)
    for feature in range(len(weights) - 1):
        (values, rows), weight = _column(job, feature), weights[feature]
        if len(job.rows):
            for cell in range(len(values)):
                margins[rows[cell]] += values[cell] * weight
        else:
            for row in range(len(values)):
                margins[row] += values[row] * weight


@kernel
def _copy_strided(source: F32, source_step: int, target: F32, target_step: int, count: int) -> None:
    for each in range(count):
        target[each * target_step] = source[each * source_step]


@task
def _descend_group(job: _Descent, group: int, worker: int) -> None:
    """`_descend` for sparse columns and several outputs at once. A row's state fills one cache line."""
    first, n_rows, n_weights = job.group_starts[group], job.n_rows, len(job.starts)
    n_lanes, state = job.group_starts[group + 1] - first, part(job.grouped, group, 2 * _GROUP * n_rows)
    for lane in range(n_lanes):
        _step_bias(job, first + lane)
        _copy_strided(job.gradients[(first + lane) * n_rows :], 1, state[lane:], 2 * _GROUP, n_rows)
        _copy_strided(job.hessians[(first + lane) * n_rows :], 1, state[_GROUP + lane :], 2 * _GROUP, n_rows)
    for turn in range(job.n_updates):
        feature = job.order[turn]
        values, rows = _column(job, feature)
        slopes = curvatures = splat(0.0, _GROUP)
        for cell in range(len(values)):
            prefetch(state, 2 * _GROUP * rows[minimum(cell + _AHEAD, len(rows) - 1)])
            at, value = 2 * _GROUP * rows[cell], np.float64(values[cell])
            slopes += convert(load(state, at, _GROUP), np.float64) * value
            curvatures += convert(load(state, at + _GROUP, _GROUP), np.float64) * value * value
        steps = splat(np.float32(0), _GROUP)
        for lane in range(n_lanes):
            step = np.float32(
                job.rate * _newton_step(job, first + lane, feature, slopes[lane], curvatures[lane])
            )
            job.weights[(first + lane) * n_weights + feature] += step
            steps = where(lane_numbers(_GROUP) == lane, step, steps)
        for cell in range(len(values)):
            at = 2 * _GROUP * rows[cell]
            store(
                state, at, load(state, at, _GROUP) + load(state, at + _GROUP, _GROUP) * values[cell] * steps
            )
    for lane in range(n_lanes):
        _start_margins(job, first + lane)
        _copy_strided(job.margins[(first + lane) * n_rows :], 1, state[lane:], _GROUP, n_rows)
    for feature in range(n_weights - 1):
        (values, rows), weights = _column(job, feature), splat(np.float32(0), _GROUP)
        for lane in range(n_lanes):
            weights = where(
                lane_numbers(_GROUP) == lane, job.weights[(first + lane) * n_weights + feature], weights
            )
        for cell in range(len(values)):
            at = _GROUP * rows[cell]
            store(state, at, load(state, at, _GROUP) + weights * values[cell])
    for lane in range(n_lanes):
        _copy_strided(state[lane:], _GROUP, job.margins[(first + lane) * n_rows :], 1, n_rows)


def _by_column(table: Table, thread_pool: ThreadPool) -> _Descent:
    """The table by column, as the kernels read it. A missing value counts as 0."""
    if isinstance(table, DenseTable):
        starts, rows = np.arange(table.n_columns + 1, dtype=np.int64) * table.n_rows, EMPTY
        values = np.empty((table.n_columns, table.n_rows), np.float32)
        for block in read_column_blocks(table, thread_pool):
            values[block.first : block.first + len(block.values)] = block.values
    else:
        block = next(read_column_blocks(table, thread_pool))
        starts, rows, values = block.starts, block.rows, block.values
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
        params, targets, (n_outputs, n_rows) = self.params, margins.dataset.targets, margins.values.shape
        check_linear(params, margins.dataset)
        margins.dataset.check_trainable()
        self._job = job = _by_column(margins.dataset.whole_table(), thread_pool)
        row_weights, n_features = targets.row_weights(), len(job.starts) - 1
        total_weight = n_rows if row_weights is None else float(row_weights.sum(dtype=np.float64))
        job.least_curvatures *= min(total_weight / n_rows, 1.0)
        job.l1, job.l2 = params.reg_alpha * total_weight, (params.reg_lambda or 0) * total_weight
        self.set_learning_rate(params)
        job.margins = margins.values
        job.gradients, job.hessians = np.empty((2, n_outputs, n_rows), np.float32)
        job.weights, job.steps = np.empty((2, n_outputs, n_features + 1), np.float32)
        base_margin = targets.base_margin
        job.first_margins = snapshot.starting_margins(
            1 if base_margin is None else n_rows, base_margin
        ).T.copy()

        is_by_size = params.feature_selector in ("greedy", "thrifty")
        job.n_updates = min(params.top_k or n_features, n_features) if is_by_size else n_features
        job.order = np.full(job.n_updates, _STEEPEST) if is_by_size else np.arange(n_features)
        self._work, self._n_tasks = _descend, n_outputs
        if job.rows is not EMPTY and n_outputs >= _LEAST_GROUP and not is_by_size:
            self._work = _descend_group
            self._n_tasks = max(-(-n_outputs // _GROUP), min(thread_pool.size, n_outputs // _LEAST_GROUP))
            job.group_starts = np.arange(self._n_tasks + 1) * n_outputs // self._n_tasks
            job.grouped = aligned_zeros(self._n_tasks * n_rows * 2 * _GROUP, np.float32)
        self._latest: LinearWeights | None = None  # what `job.weights` holds
        self._has_converged = False

    def set_learning_rate(self, params: Params) -> None:
        self.params, self._job.rate = params, params.learning_rate if "learning_rate" in params.given else 0.5

    def boost(self, snapshot: Snapshot, gradients: Gradients | None) -> Snapshot:
        """Step the bias, and then each coefficient in turn."""
        job, margins, before, params = self._job, self.margins, snapshot.model.linear, self.params
        assert before is not None
        if self._has_converged:
            return snapshot.changed(linear=replaced(before, n_rounds=before.n_rounds + 1))
        if (pairs := self._gradient_pairs(snapshot, gradients)) is not job.pairs:
            job.pairs = pairs
        if before is not self._latest:
            job.weights[:, :-1], job.weights[:, -1] = before.coefficients.T, before.bias
        if params.feature_selector not in ("cyclic", "greedy"):
            job.order = self._feature_order(before.n_rounds)
        margins.lineage = None  # until the round is whole
        self.thread_pool.run(self._work, job, self._n_tasks)
        if not job.is_finite:
            raise XGBoostError("The weights of `gblinear` are no longer finite. Lower learning_rate.")
        weights = job.weights.T.copy()
        self._latest = linear = LinearWeights(weights[:-1], weights[-1], before.n_rounds + 1)
        if params.tolerance:
            changes = np.vstack([linear.coefficients - before.coefficients, job.steps[:, -1]])
            self._has_converged = float(abs(changes).max()) <= params.tolerance
        after = Snapshot(replaced(snapshot.model, linear=linear), snapshot.params, snapshot.objective)
        margins.lineage, margins.n_rounds = after.lineage, linear.n_rounds
        return after

    def _feature_order(self, round_index: int) -> I64:
        params, job = self.params, self._job
        if params.feature_selector == "thrifty":
            self.thread_pool.run(_measure_steps, job, len(job.steps))
            return np.argsort(-abs(job.steps[:, :-1]), axis=1, kind="stable")[:, : job.n_updates].copy()
        bits = np.random.PCG64(make_key(params.seed, _PURPOSE, round_index)).random_raw(job.n_updates)
        if params.feature_selector == "shuffle":
            return np.argsort(bits, kind="stable")
        return np.asarray(bits % np.uint64(job.n_updates), np.int64)
