"""Metrics of one label against a prediction for each class."""

from typing import ClassVar

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.metrics.base import Evaluation
from hornbeam.metrics.pointwise import SMALLEST_PROBABILITY, PointwiseMetric
from hornbeam.objectives.blocks import BLOCK_ROWS, LANES, block_of, count_blocks, load_rows, store_rows
from hornbeam.objectives.labels import class_labels
from hornbeam.runtime.kernels import Task, inline, task
from hornbeam.runtime.maths import log
from hornbeam.runtime.spans import F32
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import Vector, maximum, splat, where


class _ClassesJob(Struct):
    n_rows: int
    n_classes: int
    predictions: F32
    labels: F32
    picked: F32


class _MulticlassMetric(PointwiseMetric):
    """A task picks one value for each row from its classes, and a pointwise formula scores that."""

    pick: ClassVar[Task]

    def prepare(self, targets: Targets, predictions: F32) -> Evaluation:
        n_classes, n_rows = predictions.shape
        labels, picked = class_labels(targets, n_classes, self.name), np.empty((1, n_rows), np.float32)
        job = _ClassesJob(
            n_rows=n_rows, n_classes=n_classes, predictions=predictions, labels=labels, picked=picked
        )
        score = super().prepare(targets, picked)

        def evaluate(thread_pool: ThreadPool) -> float:
            thread_pool.run(self.pick, job, count_blocks(n_rows))
            return score(thread_pool)

        return evaluate


@task
def _pick_true_class(job: _ClassesJob, block: int, worker: int) -> None:
    n_rows = job.n_rows
    labels, picked = block_of(job.labels, 0, n_rows, block), block_of(job.picked, 0, n_rows, block)
    predictions = job.predictions[block * BLOCK_ROWS :]
    for row in range(len(labels)):
        picked[row] = predictions[np.int64(labels[row]) * n_rows + row]


@task
def _pick_best_class(job: _ClassesJob, block: int, worker: int) -> None:
    n_rows = job.n_rows
    picked = block_of(job.picked, 0, n_rows, block)
    for row in range(0, len(picked), LANES):
        largest = load_rows(block_of(job.predictions, 0, n_rows, block), row)
        best = splat(np.float32(0), LANES)
        for each in range(1, job.n_classes):
            prediction = load_rows(block_of(job.predictions, each * n_rows, n_rows, block), row)
            best = where(prediction > largest, each, best)
            largest = maximum(prediction, largest)
        store_rows(picked, row, best)


class MulticlassLogLoss(_MulticlassMetric):
    family = "mlogloss"
    pick = _pick_true_class

    @staticmethod
    @inline
    def formula(probability: Vector, label: Vector, constants: F32) -> Vector:
        return -log(maximum(SMALLEST_PROBABILITY, probability))


class MulticlassErrorRate(_MulticlassMetric):
    family = "merror"
    pick = _pick_best_class

    @staticmethod
    @inline
    def formula(best: Vector, label: Vector, constants: F32) -> Vector:
        return where(best == label, 0.0, 1.0)
