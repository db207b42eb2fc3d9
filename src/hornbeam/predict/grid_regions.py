"""The grid's half of partial dependence: which points can reach each leaf, and what rows must be tested for.

A split on a varied feature is *open*: it divides the grid's points, and rows take both sides. Any other split
divides the rows, and points take both sides. The points that reach a node are its *region*, which only an
open split changes. A region is kept as *steps*, the few nonzero differences of its mask along the two axes,
so that running sums over the leaves' steps give the margins at every point.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.predict.bit_slices import put_sliced_split
from hornbeam.predict.patterns import load_block
from hornbeam.predict.rows import Rows, dense_rows
from hornbeam.predict.shapley import LANES, going_right
from hornbeam.predict.splits import KEY_INDEX, KEYS, LEFT, THRESHOLD, WORDS, Splits, place_of
from hornbeam.runtime.intrinsics import bit_length
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.spans import F32, I32, I64, U16, part
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import maximum

CODE_BITS = 4
_CELLS_AT_ONCE = 1 << 21  # of the regions' masks, once unpacked


def _record(*names: str) -> np.dtype:
    return np.dtype([(name, np.int32) for name in names])


# Masks of rows are numbered within a tree: 0 is every row, and test `i` divides its `source` into `2i + 1`
# and `2i + 2`. `high` and `low` are as in `bit_slices`, and `high` is -1 if those masks cannot serve.
_TEST = _record("high", "low", "source", "split")
_LEAF = _record("node", "mask", "region", "previous")  # the last links the leaves of a region
_REGION = _record("tree", "last_leaf", "n_leaves")
_STEP = _record("tree", "point", "corner", "region", "size")
# A *pack* adds several leaves' steps at one point by one table look-up for each row. A row's index is the
# union of the codes of the leaves that it reaches. Leaves that share a `field` of it exclude each other.
_PACK, _ENTRY = _record("point", "end"), _record("node", "mask", "code", "field", "size")


class Paths(Struct):
    """A tree's tests and leaves start where those of the tree before it end."""

    tests: Annotated[Any, _TEST]
    test_ends: I64
    leaves: Annotated[Any, _LEAF]
    leaf_ends: I64


class Packs(Struct):
    packs: Annotated[Any, _PACK]
    pack_starts: I64  # per tree, and one more. The first pack is empty
    entries: Annotated[Any, _ENTRY]


class _Tracing(Struct):
    splits: Splits
    tiled: I32  # the records of the tile plan
    has_masks: bool
    points: Rows
    of_points: Splits  # whose features are the columns of `points`
    columns: I64  # per place, its column in `points`, or -1
    keys: I32
    width: int
    states: I32  # per split, the mask and the region that reach it
    regions: Annotated[Any, _REGION]  # one for each tree, and then two for each open split
    members: U16  # regions by groups of points
    paths: Paths


@inline
def _add_leaf(job: _Tracing, number: int, node: int, mask: int, region: int) -> None:
    leaf, own = job.paths.leaves[number], job.regions[region]
    leaf.node, leaf.mask, leaf.region, leaf.previous = node, mask, region, own.last_leaf
    own.last_leaf, own.n_leaves = number, own.n_leaves + 1


@task
def _trace_regions(job: _Tracing, index: int, worker: int) -> None:
    splits, paths, states, width, n_groups = job.splits, job.paths, job.states, job.width, job.width // LANES
    n_tests, n_leaves, n_regions = 0, 0, len(splits.roots)
    load_block(job.points, 0, job.of_points, job.keys, width)
    for tree in range(len(splits.roots)):
        split = last = splits.roots[tree]
        first_test, job.regions[tree].tree = n_tests, tree
        if split < 0:
            _add_leaf(job, n_leaves, ~split, 0, tree)
            n_leaves += 1
        else:
            states[2 * split], states[2 * split + 1] = 0, tree
        while 0 <= split <= last:  # children follow their parents
            mask, region, place = states[2 * split], states[2 * split + 1], place_of(splits.records, split)
            is_open = job.columns[place] >= 0
            if is_open:
                here, sides = part(job.members, region, n_groups), job.members[n_regions * n_groups :]
                shift = (job.columns[place] - place) * KEYS * width
                for group in range(n_groups):
                    right = going_right(splits, split, job.keys, width, shift + group * LANES)
                    sides[group], sides[n_groups + group] = here[group] & ~right, here[group] & right
                region, n_regions = n_regions, n_regions + 2
                job.regions[region].tree = job.regions[region + 1].tree = tree
            else:
                test, record = paths.tests[n_tests], part(job.tiled, split, WORDS)
                test.high, test.source, test.split = -1, mask, split
                if job.has_masks and record[KEY_INDEX] >= 0:
                    put_sliced_split(test, record[KEY_INDEX], record[THRESHOLD])
                mask, n_tests = 2 * (n_tests - first_test) + 1, n_tests + 1
            for side in range(2):
                child = splits.records[WORDS * split + LEFT + side]
                own_mask, own_region = mask + side * (not is_open), region + side * is_open
                if child < 0:
                    _add_leaf(job, n_leaves, ~child, own_mask, own_region)
                    n_leaves += 1
                else:
                    states[2 * child], states[2 * child + 1], last = (
                        own_mask,
                        own_region,
                        maximum(last, child),
                    )
            split += 1
        paths.test_ends[tree], paths.leaf_ends[tree] = n_tests, n_leaves


class _Packing(Struct):
    steps: Annotated[Any, _STEP]  # by tree, point and corner
    regions: Annotated[Any, _REGION]
    paths: Paths
    out: Packs


@task
def _pack_steps(job: _Packing, index: int, worker: int) -> None:
    """Leaves of a tree whose regions hold the same point exclude each other, so they can share a field."""
    packs, entries, leaves = job.out.packs, job.out.entries, job.paths.leaves
    n_packs = n_entries = first = shift = code = 0  # `first` is the first entry of the current field
    for at in range(len(job.steps)):
        step, before = job.steps[at], job.steps[maximum(at - 1, 0)]
        if at == 0 or step.tree != before.tree or step.point != before.point:
            shift = CODE_BITS  # as if the pack were full
        elif step.corner != before.corner:
            first, shift, code = n_entries, shift + bit_length(code), 0
        number = job.regions[step.region].last_leaf
        for _ in range(job.regions[step.region].n_leaves):
            code += 1
            if shift + bit_length(code) > CODE_BITS:
                n_packs, first, shift, code = n_packs + 1, n_entries, 0, 1
                job.out.pack_starts[step.tree + 1] += 1
            entry, leaf = entries[n_entries], leaves[number]
            entry.node, entry.mask, entry.code, entry.size = leaf.node, leaf.mask, code << shift, step.size
            number, n_entries = leaf.previous, n_entries + 1
            for each in range(
                n_entries - 1 if code & (code - 1) else first, n_entries
            ):  # it may have widened
                entries[each].field = ((1 << bit_length(code)) - 1) << shift
            packs[n_packs].point, packs[n_packs].end = step.point, n_entries


class Regions:
    """`points` has the grid's two axes, and then the values of `features`. `tiled` is from `plan_tiles`."""

    def __init__(self, splits: Splits, tiled: I32, has_masks: bool, features: list[int], points: F32) -> None:
        self.shape, n_trees, n_splits = points.shape[:2], len(splits.roots), len(splits.records)
        columns = np.full(len(splits.features), -1, np.int64)
        for column, feature in enumerate(features):
            if feature < len(splits.places) and splits.places[feature] >= 0:
                columns[splits.places[feature]] = column
        key_indices = splits.records[:, KEY_INDEX]
        n_open = np.count_nonzero((columns >= 0).repeat(KEYS).take(np.maximum(key_indices, ~key_indices)))
        width = -(-points[..., 0].size // LANES) * LANES
        self.regions = np.zeros(n_trees + 2 * n_open, _REGION)
        members = np.full((len(self.regions), width // LANES), 0xFFFF, np.uint16)
        self.paths = Paths(
            tests=np.empty(n_splits - n_open, _TEST),
            test_ends=np.empty(n_trees, np.int64),
            leaves=np.empty(n_splits + n_trees, _LEAF),
            leaf_ends=np.empty(n_trees, np.int64),
        )
        job = _Tracing(
            splits=splits,
            tiled=tiled,
            has_masks=has_masks,
            points=dense_rows(np.ascontiguousarray(points, np.float32).reshape(-1, len(features))),
            of_points=splits.replaced(features=np.arange(len(features), dtype=np.int32)),
            columns=columns,
            keys=np.zeros(KEYS * len(features) * width, np.int32),
            width=width,
            states=np.empty(2 * n_splits, np.int32),
            regions=self.regions,
            members=members,
            paths=self.paths,
        )
        _trace_regions(job)
        used, size = np.flatnonzero(self.regions["n_leaves"]), _CELLS_AT_ONCE // width + 1
        parts = [self._find_steps(members, used[at : at + size]) for at in range(0, max(len(used), 1), size)]
        self.steps = parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _find_steps(self, members: U16, regions: I64) -> Any:
        (n_lines, length), bits = self.shape, members[regions].view(np.uint8)
        padded = np.zeros((len(regions), n_lines + 1, length + 1), np.int8)
        padded[:, 1:, 1:] = np.unpackbits(bits, 1, n_lines * length, "little").reshape(-1, n_lines, length)
        # Differences of the flat array are several times quicker than along short axes.
        flat = padded.ravel()
        along = flat[1:] - flat[:-1]
        cells = np.flatnonzero(along[length + 1 :] != along[: -length - 1]) + length + 2
        owners, lines, places = np.unravel_index(cells, padded.shape)
        is_inside = (lines > 0) & (places > 0)
        corners = flat[cells[is_inside] - np.array([[0], [1], [length + 1], [length + 2]])]
        steps = np.empty(corners.shape[1], _STEP)
        steps["region"] = owners = regions[owners[is_inside]]
        steps["tree"], steps["point"] = (
            self.regions["tree"][owners],
            ((lines - 1) * length + places - 1)[is_inside],
        )
        steps["corner"], steps["size"] = (
            corners.argmax(axis=0),
            corners[0] - corners[1] - corners[2] + corners[3],
        )
        return steps

    def pack(self) -> Packs:
        steps = self.steps
        places = steps["tree"].astype(np.int64) * (self.shape[0] * self.shape[1]) + steps["point"]
        n_entries = int(self.regions["n_leaves"][steps["region"]].sum(dtype=np.int64))
        starts = np.zeros(len(self.paths.leaf_ends) + 1, np.int64)
        out = Packs(
            packs=np.zeros(n_entries + 1, _PACK), pack_starts=starts, entries=np.empty(n_entries, _ENTRY)
        )
        steps = steps.take(np.argsort(4 * places + steps["corner"], kind="stable"))
        _pack_steps(_Packing(steps=steps, regions=self.regions, paths=self.paths, out=out))
        starts[:] = starts.cumsum() + 1
        return out
