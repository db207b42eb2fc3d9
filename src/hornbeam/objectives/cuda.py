"""Gradients and links on a GPU, from the CPU's own formulas.

A formula takes vectors of rows. Here every lane holds the thread's row, and the compiler drops all but one.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.objectives.base import OBJECTIVES, Objective
from hornbeam.objectives.binary import Hinge
from hornbeam.objectives.blocks import LANES
from hornbeam.objectives.links import Link, LinkJob, Log, Logit
from hornbeam.objectives.multiclass import Softmax, Softprob, class_gradient
from hornbeam.objectives.pointwise import Formula, PointwiseObjective, RowsJob
from hornbeam.objectives.robust import ResidualScaled, residual_scales, root_distance
from hornbeam.objectives.sums import (
    ACCUMULATOR_WORDS,
    accumulate,
    merge_accumulators,
    read_accumulator,
    total_weight,
)
from hornbeam.runtime.cuda.device import Device, DeviceArray
from hornbeam.runtime.cuda.language import first_item, item_stride, shared, store_aligned
from hornbeam.runtime.cuda.tasks import DeviceTask, device_task
from hornbeam.runtime.kernels import inline
from hornbeam.runtime.maths import exp, sigmoid
from hornbeam.runtime.spans import F32, part
from hornbeam.runtime.vectors import maximum, splat, where, zip_lanes

_SUM_THREADS, _THREAD_TERMS, _ACCUMULATORS = 64, 64, 64


@inline
def _row_of(job: RowsJob, output: int, row: int) -> tuple[Any, Any, F32]:
    """The arguments of a formula for one row."""
    margin, label = job.margins[output * job.n_rows + row], job.labels[output * job.label_stride + row]
    return splat(margin, LANES), splat(label, LANES), job.constants[output * job.n_constants :]


@inline
def _store_pair(job: RowsJob, output: int, row: int, gradient: Any, hessian: Any) -> None:
    pair = zip_lanes(splat(gradient[0], 1), splat(hessian[0], 1))
    if len(job.weights):
        pair *= job.weights[output * job.weight_stride + row]
    store_aligned(job.gradients, 2 * (output * job.n_rows + row), pair)


@functools.cache
def _gradient_task(formula: Formula) -> DeviceTask:
    @device_task()
    def compute_gradients(job: RowsJob, block: int, thread: int) -> None:
        for output in range(job.n_outputs):
            for row in range(first_item(block, thread), job.n_rows, item_stride()):
                margin, label, constants = _row_of(job, output, row)
                gradient, hessian = formula(margin, label, constants)
                _store_pair(job, output, row, gradient, hessian)

    return compute_gradients


for _objective in OBJECTIVES.values():  # `hornbeam warmup` compiles the tasks that exist after import
    if issubclass(_objective, PointwiseObjective):
        _gradient_task(_objective.formula)


@inline
def _softmax_terms(margins: F32, n_classes: int, stride: int) -> tuple[Any, Any]:
    """The largest margin, and the sum of exp(margin - largest) over the classes."""
    largest, total = margins[0], 0.0
    for each in range(1, n_classes):
        largest = maximum(margins[each * stride], largest)
    for each in range(n_classes):
        total += exp(margins[each * stride] - largest)
    return largest, np.float32(total)


@device_task()
def _softmax_gradients(job: RowsJob, block: int, thread: int) -> None:
    for row in range(first_item(block, thread), job.n_rows, item_stride()):
        margins, label = job.margins[row:], splat(job.labels[row], LANES)
        largest, total = _softmax_terms(margins, job.n_outputs, job.n_rows)
        for each in range(job.n_outputs):
            probability = splat(exp(margins[each * job.n_rows] - largest) / total, LANES)
            gradient, hessian = class_gradient(probability, label == each)
            _store_pair(job, each, row, gradient, hessian)


@device_task(_SUM_THREADS, 8 * _SUM_THREADS * (_THREAD_TERMS + 1))
def _sum_root_distances(job: RowsJob, block: int, thread: int) -> None:
    terms = part(shared(np.float64), thread, _THREAD_TERMS + 1)  # an odd length avoids bank conflicts
    for output in range(job.n_outputs):
        accumulator = part(
            job.accumulators, output * _ACCUMULATORS + block % _ACCUMULATORS, ACCUMULATOR_WORDS
        )
        count = 0
        for row in range(first_item(block, thread), job.n_rows, item_stride()):
            margin, label, constants = _row_of(job, output, row)
            weight = np.float64(job.weights[row]) if len(job.weights) else 1.0
            terms[count] = where(weight == 0.0, 0.0, root_distance(margin, label, constants)[0] * weight)
            count += 1
            if count == _THREAD_TERMS or row + item_stride() >= job.n_rows:
                accumulate(accumulator, terms[:count])
                count = 0


def has_device_gradients(objective: Objective) -> bool:
    usual = (PointwiseObjective.prepare, ResidualScaled.prepare, Softprob.prepare)
    return type(objective).prepare in usual


def bind_gradients(
    objective: Objective, targets: Targets, host_margins: F32, margins: DeviceArray, gradients: DeviceArray
) -> Callable[[], None]:
    """A function that fills `gradients` from `margins`. `host_margins` only gives their shape."""
    assert isinstance(objective, PointwiseObjective | Softprob)
    objective.check_shapes(targets, host_margins, gradients)
    device, on_host = margins.device, objective.make_job(targets, host_margins)
    work = _softmax_gradients if isinstance(objective, Softprob) else _gradient_task(objective.formula)
    job = device.mirror(on_host, margins=margins, gradients=gradients)
    compute = functools.partial(device.bind(work, job), device.blocks_for(work, job.n_rows))
    if not isinstance(objective, ResidualScaled):
        return compute

    job.accumulators = device.empty((job.n_outputs, _ACCUMULATORS, ACCUMULATOR_WORDS), np.int64)
    weight = total_weight(on_host.weights, job.n_rows, targets.communicator)
    add_up = device.bind(_sum_root_distances, job)

    def rescale_and_compute() -> None:
        job.accumulators.clear()
        add_up(device.blocks_for(_sum_root_distances, -(-job.n_rows // _THREAD_TERMS)))
        sums = [
            read_accumulator(functools.reduce(merge_accumulators, each).tolist())
            for each in job.accumulators.get()
        ]
        on_host.constants[:, 0] = residual_scales([each / weight for each in sums])
        job.constants.set(on_host.constants)
        compute()

    return rescale_and_compute


@inline
def _apply_sigmoid(margins: F32, out: F32) -> None:
    for output in range(len(margins)):
        out[output] = sigmoid(margins[output])


@inline
def _apply_exp(margins: F32, out: F32) -> None:
    for output in range(len(margins)):
        out[output] = exp(margins[output])


@inline
def _apply_step(margins: F32, out: F32) -> None:
    for output in range(len(margins)):
        out[output] = margins[output] > 0


@inline
def _apply_softmax(margins: F32, out: F32) -> None:
    largest, total = _softmax_terms(margins, len(margins), 1)
    for output in range(len(margins)):
        out[output] = exp(margins[output] - largest) / total


@inline
def _pick_class(margins: F32, out: F32) -> None:
    best = 0
    for output in range(1, len(margins)):
        best = where(margins[output] > margins[best], output, best)
    out[0] = best


def _link_task(apply: Callable[[F32, F32], None]) -> DeviceTask:
    @device_task()
    def apply_link(job: LinkJob, block: int, thread: int) -> None:
        """Here the job's arrays are rows by outputs."""
        width = len(job.predictions) // job.n_rows
        for row in range(first_item(block, thread), job.n_rows, item_stride()):
            apply(part(job.margins, row, job.n_outputs), part(job.predictions, row, width))

    return apply_link


_LINK_TASKS = {
    Logit: _link_task(_apply_sigmoid),
    Log: _link_task(_apply_exp),
    type(Hinge.link): _link_task(_apply_step),
    type(Softprob.link): _link_task(_apply_softmax),
}
_pick_classes = _link_task(_pick_class)


def transform(objective: Objective, margins: Any) -> DeviceArray:
    """`Objective.transform`, on a GPU. It may overwrite `margins`."""
    device: Device = margins.device
    if type(objective.link) is Link:
        return margins
    work = _pick_classes if isinstance(objective, Softmax) else _LINK_TASKS.get(type(objective.link))
    if work is None:
        return device.upload(objective.transform(margins.get()))
    n_rows, n_outputs = margins.shape
    out = device.empty((n_rows, 1), np.float32) if work is _pick_classes else margins
    job = LinkJob(margins=margins, predictions=out, n_outputs=n_outputs, n_rows=n_rows)
    device.run(work, job, device.blocks_for(work, n_rows))
    return out
