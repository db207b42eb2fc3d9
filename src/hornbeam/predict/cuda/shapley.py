"""SHAP values by the quadrature of `predict/shapley.py`, with a thread for each row and output.

Every row traverses a tree in the same order, with the same factors. So the host writes the traversals out
once, as a list of *moves*, and a thread has only to see which edges its row passes.
"""

import functools
from typing import Annotated, Any

import numpy as np

from hornbeam.data.cuda.table import DeviceTable
from hornbeam.predict.cuda.scoring import device_scratch, rows_on, side_at
from hornbeam.predict.explainer import Explainer, quadrature_rules
from hornbeam.predict.rows import Rows, load_keys
from hornbeam.predict.shapley import FACTORS, MAX_POINTS, PASS_RATIO, set_factors, set_root_factors
from hornbeam.predict.splits import KEYS, LEFT, WORDS, Splits, place_of
from hornbeam.runtime.cuda.device import Device, DeviceArray
from hornbeam.runtime.cuda.language import (
    first_item,
    item_stride,
    load_aligned,
    n_threads,
    read_record,
    store_aligned,
)
from hornbeam.runtime.cuda.tasks import DeviceTask, device_task
from hornbeam.runtime.kernels import kernel, task
from hornbeam.runtime.spans import F32, I32, I64, copy, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import splat, sum_lanes, where

MOST_DEPTH = 62  # a thread keeps a bit for each edge of its path
_DOWN, _LEAF, _UP = range(3)
MOVE = np.dtype(
    [
        ("split", np.int32),
        ("place", np.int32),
        ("fraction", np.float32),  # the ratio for rows that an earlier edge on the feature turned away
        ("kind", np.uint8),
        ("side", np.uint8),
        ("depth", np.uint8),
        ("earlier", np.uint8),  # the depth of the last edge on the same feature, or 0
    ]
)
_RUNS = 4  # of factors that a move has: the ratios and the credits, for passing and for failing


class _Traversals(Struct):
    splits: Splits
    fractions: F32
    rule: F32
    n_points: int
    n_outputs: int
    starts: I64  # per output, of its moves
    moves: Annotated[Any, MOVE] = EMPTY  # if empty, only count
    factors: F32 = EMPTY
    n_moves: int = 0
    path: Annotated[Any, MOVE]
    path_factors: F32
    path_fractions: F32  # the fraction of the cover that each edge's feature has let through
    last_edges: I32  # by place


@kernel
def _write_move(job: _Traversals, depth: int, kind: int) -> None:
    if len(job.moves):
        job.path[depth].kind = kind
        copy(part(job.path, depth, 1), job.moves[job.n_moves :])
        for run in range(_RUNS):
            source = job.path_factors[depth * FACTORS + PASS_RATIO + run * MAX_POINTS :][: job.n_points]
            copy(source, part(job.factors, job.n_moves * _RUNS + run, job.n_points))
    job.n_moves += 1


@kernel
def _write_traversal(job: _Traversals, tree: int, column: int) -> None:
    splits, path, depth = job.splits, job.path, 1
    path[1].split, path[1].side = splits.roots[tree], 0
    while depth:
        edge = path[depth]
        if edge.side == 2:  # both children are done
            depth -= 1
            if depth:
                job.last_edges[path[depth].place] = path[depth].earlier
                _write_move(job, depth, _UP)
                path[depth].side += 1
            continue
        edge.place, edge.depth = place_of(splits.records, edge.split), depth
        edge.earlier, ref = job.last_edges[edge.place], splits.records[WORDS * edge.split + LEFT + edge.side]
        fraction = job.fractions[2 * edge.split + edge.side]
        scale = splits.leaf_values[~ref * splits.leaf_width + column] if ref < 0 else np.float32(1)
        edge.fraction = fraction * scale
        job.path_fractions[depth] = job.path_fractions[edge.earlier] * fraction
        own, earlier = job.path_factors[depth * FACTORS :], job.path_factors[edge.earlier * FACTORS :]
        set_factors(own, earlier, job.path_fractions[depth], scale, job.rule, job.n_points)
        _write_move(job, depth, _LEAF if ref < 0 else _DOWN)
        if ref < 0:
            edge.side += 1
        else:
            job.last_edges[edge.place] = depth
            depth += 1
            path[depth].split, path[depth].side = ref, 0


@task
def _write_traversals(job: _Traversals, index: int, worker: int) -> None:
    splits = job.splits
    job.n_moves, job.path_fractions[0] = 0, 1
    set_root_factors(job.path_factors)
    for output in range(job.n_outputs):
        for tree in range(len(splits.roots)):
            column = output - splits.outputs[tree]
            if 0 <= column < splits.leaf_width and splits.roots[tree] >= 0:
                _write_traversal(job, tree, column)
        job.starts[output + 1] = job.n_moves


class _Explanation(Struct):
    splits: Splits
    starts: I64
    moves: Annotated[Any, MOVE]
    factors: F32
    weights: F32  # of the rule's points
    depth: int
    bias: F32
    rows: Rows
    out: F32  # zeros
    scratch: I32


@functools.cache
def _explanation(n_points: int) -> DeviceTask:
    @device_task(threads=128)
    def explain_rows(job: _Explanation, block: int, thread: int) -> None:
        splits, n_rows, n_places, gap = job.splits, job.rows.n_rows, len(job.splits.features), n_threads()
        own = part(job.scratch, block, ((KEYS + 1) * n_places + 2 * n_points * (job.depth + 1)) * gap)
        keys, credits = own[thread:], view(own[KEYS * n_places * gap + thread :], np.float32)
        stack = view(own[(KEYS + 1) * n_places * gap + thread * n_points :], np.float32)
        zeros, n_outputs = splat(np.float32(0), n_points), len(job.starts) - 1
        for item in range(first_item(block, thread), n_rows * n_outputs, item_stride()):
            output, row = divmod(item, n_rows)
            load_keys(job.rows, row, -1, splits, keys, gap)
            for place in range(n_places):
                credits[place * gap] = 0
            product, total, passing = load_aligned(job.weights, 0, n_points), zeros, 1
            for number in range(job.starts[output], job.starts[output + 1]):
                move, factors = read_record(job.moves, number), part(job.factors, number, _RUNS * n_points)
                level, reaches = 2 * move.depth * n_points * gap, (passing >> move.earlier) & 1
                if move.kind == _UP:
                    passes, below = (passing >> move.depth) & 1, total
                    product = load_aligned(stack, level, n_points)
                    total = load_aligned(stack, level + n_points * gap, n_points)
                else:
                    record = load_aligned(splits.records, WORDS * move.split, WORDS)
                    passes = reaches & int(side_at(record, splits.sets, keys) == move.side)
                    ratio = load_aligned(factors, (1 - passes) * n_points, n_points)
                    below = product * where(reaches != 0, ratio, move.fraction)
                    if move.kind == _DOWN:
                        passing = (passing & ~(1 << move.depth)) | (passes << move.depth)
                        store_aligned(stack, level, product)
                        store_aligned(stack, level + n_points * gap, total)
                        product, total = below, zeros
                        continue
                credit = where(reaches != 0, load_aligned(factors, (3 - passes) * n_points, n_points), zeros)
                credits[move.place * gap] += sum_lanes(below * credit)
                total += below
            out = part(job.out, row * n_outputs + output, job.rows.n_columns + 1)
            for place in range(n_places):
                out[splits.features[place]] = credits[place * gap]
            out[job.rows.n_columns] = job.bias[output]

    return explain_rows


for _n_points in (4, 8, 16, 32):  # `hornbeam warmup` compiles the tasks that exist after import
    _explanation(_n_points)


class DeviceExplainer:
    def __init__(self, device: Device, splits: Splits, n_outputs: int, on_host: Explainer) -> None:
        """`splits` are on the device."""
        self._splits, self._n_outputs, self._depth = splits, n_outputs, on_host.depth
        self._n_points = max(1 << (int(on_host.n_points.max(initial=1)) - 1).bit_length(), 4)
        rule, n_edges = quadrature_rules(self._n_points)[-1], on_host.depth + 2
        traversals = _Traversals(
            splits=on_host.splits,
            fractions=on_host.fractions,
            rule=rule,
            n_points=self._n_points,
            n_outputs=n_outputs,
            starts=np.zeros(n_outputs + 1, np.int64),
            path=np.zeros(n_edges, MOVE),
            path_factors=np.zeros(n_edges * FACTORS, np.float32),
            path_fractions=np.zeros(n_edges, np.float32),
            last_edges=np.zeros(len(on_host.splits.features), np.int32),
        )
        _write_traversals(traversals)
        device.require(
            traversals.n_moves * (MOVE.itemsize + 4 * _RUNS * self._n_points), "explaining this model"
        )
        traversals.moves = np.empty(traversals.n_moves, MOVE)
        traversals.factors = np.empty(traversals.n_moves * _RUNS * self._n_points, np.float32)
        _write_traversals(traversals)
        arrays = {
            "starts": traversals.starts,
            "moves": traversals.moves,
            "factors": traversals.factors,
            "weights": rule[1],
        }
        arrays["bias"] = on_host.bias.astype(np.float32)
        self._arrays = {name: device.upload(each) for name, each in arrays.items()}

    def contributions(self, table: DeviceTable) -> DeviceArray:
        device, work = table.device, _explanation(self._n_points)
        out = device.zeros((table.n_rows, self._n_outputs, table.n_columns + 1), np.float32)
        words = (KEYS + 1) * len(self._splits.features) + 2 * self._n_points * (self._depth + 1)
        n_blocks, scratch = device_scratch(device, work, table.n_rows * self._n_outputs, words)
        job = _Explanation(
            splits=self._splits,
            depth=self._depth,
            rows=rows_on(table),
            out=out,
            scratch=scratch,
            **self._arrays,
        )
        device.run(work, job, n_blocks)
        device.wait()
        return out
