"""A forest's splits as flat arrays, and the lock-step walk over them.

Kernels compare integer *keys* rather than floats. A row has three keys for each feature in use: one with a
missing value as the highest, one with it as the lowest, and one for categories. A split reads the key that
sends missing values its way, so it never has to test for them.

A feature's *place* is its index among those that the trees use. A *ref* is the number of a split or, when
negative, the complement `~ref` of a leaf's number.
"""

from typing import Any

import numpy as np

from hornbeam.data.table import starts_of
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import FlatTrees, Forest, owners_of
from hornbeam.model.tree import Nodes
from hornbeam.runtime.intrinsics import count_ones
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.lookups import store_chosen
from hornbeam.runtime.sorting import ordered_bits
from hornbeam.runtime.spans import F32, I32, I64, part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import (
    convert,
    lane_numbers,
    load,
    mask_to_bits,
    maximum,
    minimum,
    where,
)

# The kinds of key. A key's index within a row is `KEYS * place + kind`.
MISSING_RIGHT, MISSING_LEFT, CATEGORY, KEYS = 0, 1, 2, 3
HIGHEST_KEY, LOWEST_KEY = 2**31 - 1, -(2**31)

# The words of a split's record: its key's index, its threshold, and refs to its left and right children. A
# categorical split holds the complement of the index, and in place of a threshold the start of its set.
KEY_INDEX, THRESHOLD, LEFT, WORDS = 0, 1, 2, 4

# A set of categories is its size followed by a bitset, in whole chunks. Where that would be too long, it is
# its negated size followed by its ascending keys.
CHUNK_BITS, CHUNK_WORDS, MAX_CHUNKS = 128, 4, 64
_CODE_LIMIT = 2.0**24
WALK_PADDING = 16
_FEW_LANES = 3  # up to here, walking each in turn is quicker than keeping them in step


class Splits(Struct):
    """All that a walk needs. A leaf's number is its position among all the forest's nodes."""

    records: I32
    sets: I32
    roots: I32  # per tree, a ref
    outputs: I32  # per tree, its first output
    leaf_values: F32  # nodes by `leaf_width`, with the tree's weight applied
    leaf_width: int
    features: I32  # those in use, ascending
    places: I32  # per feature up to the last in use, its position in `features`, or -1
    n_levels: int  # roughly, the sum of the trees' depths


@inline
def category_key(value: Any) -> Any:
    """0 if missing, or else the code plus one. A value that cannot be a code gets a key that is in no set."""
    code = minimum(maximum(value, np.float32(-1)), np.float32(_CODE_LIMIT))
    key = convert(where(value < np.float32(0), np.float32(_CODE_LIMIT), code), np.int32) + 1
    return where(value == value, key, 0)


@inline
def is_in_set(sets: I32, start: int, key: int) -> int:
    """1 or 0, from the bitset or else by binary search."""
    size = sets[start]
    if size > 0:
        word = sets[start + 1 + (minimum(key, size - 1) >> 5)]
        return (word >> (key & 31)) & where(key < size, 1, 0)
    found, count = start + 1, -size
    while count > 1:
        half = count >> 1
        found += where(sets[found + half] <= key, half, 0)
        count -= half
    return where(sets[found] == key, 1, 0)


@inline
def _numeric_side(records: I32, split: int, numbers: Any, shift: int) -> int:
    return where(
        numbers[records[WORDS * split + KEY_INDEX] + shift] >= records[WORDS * split + THRESHOLD], 1, 0
    )


@inline
def side_taken(records: I32, sets: I32, split: int, numbers: Any, codes: I32, shift: int) -> int:
    """0 for left and 1 for right, for the row whose keys lie `shift` past their indices."""
    key_index = records[WORDS * split + KEY_INDEX]
    if key_index >= 0:
        return _numeric_side(records, split, numbers, shift)
    return is_in_set(sets, records[WORDS * split + THRESHOLD], codes[~key_index + shift])


@inline
def _side_without_branch(records: I32, sets: I32, split: int, numbers: Any, codes: I32, shift: int) -> int:
    """`side_taken`, testing the split as both kinds. There must be a set, for numeric splits to look in."""
    key_index, threshold = records[WORDS * split + KEY_INDEX], records[WORDS * split + THRESHOLD]
    if_set = key_index >> 63  # all ones for a categorical split, and otherwise zero
    by_number = where(numbers[(key_index & ~if_set) + shift] >= threshold, 1, 0)
    by_set = is_in_set(sets, threshold & if_set, codes[(~key_index & if_set) + shift] & if_set)
    return (by_set & if_set) | (by_number & ~if_set)


@inline
def place_of(records: I32, split: int) -> int:
    key_index = records[WORDS * split + KEY_INDEX]
    return maximum(key_index, ~key_index) // KEYS


@inline
def _drop_arrived(lanes: I32, heads: I32, count: int, arrived_lanes: I32, leaves: I32) -> int:
    """Of the first `count` lanes, move those still walking to the front, and return their number.

    The lanes that have reached a leaf are listed in `arrived_lanes` and `leaves`, unless those are empty.
    """
    kept = 0
    for turn in range(0, count, WALK_PADDING):
        numbers, refs = load(lanes, turn, WALK_PADDING), load(heads, turn, WALK_PADDING)
        is_walking = (refs >= 0) & (convert(lane_numbers(WALK_PADDING), np.int32) < count - turn)
        n_walking = count_ones(mask_to_bits(is_walking))
        if n_walking < WALK_PADDING and len(leaves):
            store_chosen(arrived_lanes, turn - kept, numbers, refs < 0)
            store_chosen(leaves, turn - kept, refs, refs < 0)
        if kept + n_walking < turn + WALK_PADDING and n_walking:
            store_chosen(lanes, kept, numbers, is_walking)
            store_chosen(heads, kept, refs, is_walking)
        kept += n_walking
    return kept


def walk_words(n_lanes: int) -> int:
    return 4 * (n_lanes + WALK_PADDING)


@inline
def walk(records: I32, sets: I32, numbers: Any, codes: I32, stride: int, refs: I32, scratch: I32) -> None:
    """Follow each of `refs` down to a leaf. Lane `i` finds its keys `i * stride` past their indices.

    Lanes take turns, one step each, so that their loads overlap. No branch or address of a store depends on
    the way taken.
    """
    room = len(refs) + WALK_PADDING
    lanes, heads = part(scratch, 0, room), part(scratch, 1, room)
    arrived_lanes, leaves = part(scratch, 2, room), part(scratch, 3, room)
    for lane in range(len(refs)):
        lanes[lane], heads[lane] = lane, refs[lane]
    count = n_started = _drop_arrived(lanes, heads, len(refs), leaves[:0], leaves[:0])
    while count > _FEW_LANES:
        if len(sets):
            for turn in range(count):
                side = _side_without_branch(records, sets, heads[turn], numbers, codes, lanes[turn] * stride)
                heads[turn] = records[WORDS * heads[turn] + LEFT + side]
        else:
            for turn in range(count):
                side = _numeric_side(records, heads[turn], numbers, lanes[turn] * stride)
                heads[turn] = records[WORDS * heads[turn] + LEFT + side]
        n_arrived = n_started - count
        count = _drop_arrived(lanes, heads, count, arrived_lanes[n_arrived:], leaves[n_arrived:])
    for turn in range(count):
        ref = heads[turn]
        while ref >= 0:
            ref = records[
                WORDS * ref + LEFT + side_taken(records, sets, ref, numbers, codes, lanes[turn] * stride)
            ]
        refs[lanes[turn]] = ref
    for turn in range(n_started - count):
        refs[arrived_lanes[turn]] = leaves[turn]


def _inner_nodes(flat: FlatTrees) -> tuple[I64, I64]:
    """The position of each split among the nodes, and its tree."""
    inner = np.flatnonzero(flat.nodes["left"] >= 0)
    return inner, owners_of(np.searchsorted(inner, flat.node_starts))


class _Flattening(Struct):
    nodes: Nodes
    node_starts: I64
    refs: I32  # per node
    places: I32  # per feature; at first whether it is in use, with a last entry that leaves write to
    records: I32 = EMPTY
    n_splits: int = 0
    n_categorical: int = 0
    n_levels: int = 0
    is_valid: bool = True


@task
def _number_nodes(job: _Flattening, index: int, worker: int) -> None:
    nodes, refs, is_used, n_splits, is_valid = job.nodes, job.refs, job.places, 0, True
    for position in range(len(nodes)):
        is_split, feature = nodes[position].left >= 0, nodes[position].feature
        is_known = (feature >= 0) & (feature < len(is_used) - 1)
        refs[position] = where(is_split, n_splits, ~position)
        is_used[where(is_split & is_known, feature, len(is_used) - 1)] = 1
        n_splits, is_valid = n_splits + is_split, is_valid & (is_known | (not is_split))
    job.n_splits, job.is_valid = n_splits, is_valid


@task
def _write_records(job: _Flattening, index: int, worker: int) -> None:
    nodes, refs, places, records = job.nodes, job.refs, job.places, job.records
    for tree in range(len(job.node_starts) - 1):
        first = job.node_starts[tree]
        for position in range(first, job.node_starts[tree + 1]):
            if refs[position] < 0:
                continue
            node, record = nodes[position], part(records, refs[position], WORDS)
            record[KEY_INDEX] = KEYS * places[node.feature] + (node.default_left != 0)
            # No value is below a NaN threshold, nor below minus infinity.
            record[THRESHOLD] = ordered_bits(maximum(node.value, np.float32(-np.inf)))
            record[LEFT], record[LEFT + 1] = refs[first + node.left], refs[first + node.left + 1]
            if node.category_count > 0:
                record[KEY_INDEX] = ~(KEYS * places[node.feature] + CATEGORY)
                job.n_categorical += 1
        position = job.node_starts[tree + 1] - 1  # the last node is usually among the deepest
        while first < position and 0 <= nodes[position].parent < position - first:
            position = first + nodes[position].parent
            job.n_levels += 1


def flatten_splits(forest: Forest, n_features: int) -> Splits:
    flat = forest.flat
    refs, places = np.empty(len(flat.nodes), np.int32), np.zeros(n_features + 1, np.int32)
    job = _Flattening(nodes=flat.nodes, node_starts=flat.node_starts, refs=refs, places=places)
    _number_nodes(job)
    if not job.is_valid:
        raise XGBoostError(f"The trees split on a feature that is not among the model's {n_features}.")
    features = np.flatnonzero(places[:-1] != 0).astype(np.int32)
    job.places = np.full(features[-1] + 1 if len(features) else 0, -1, np.int32)
    job.places[features] = np.arange(len(features))
    job.records = records = np.empty((job.n_splits, WORDS), np.int32)
    _write_records(job)

    sets = np.empty(0, np.int32)
    if job.n_categorical:
        inner, trees = _inner_nodes(flat)
        categorical = np.flatnonzero(records[:, KEY_INDEX] < 0)
        chosen = flat.nodes.take(inner[categorical])
        sets, records[categorical, THRESHOLD] = _encode_sets(flat, chosen, trees[categorical])

    values = _leaf_values(forest)
    if forest.is_weighted:
        values = values * forest.weights[flat.tree_of_node, None]
    return Splits(
        records=records,
        sets=sets,
        roots=refs[flat.node_starts[:-1]],
        outputs=forest.outputs if flat.vectors is None else np.zeros_like(forest.outputs),
        leaf_values=np.ascontiguousarray(values),
        leaf_width=values.shape[1],
        features=features,
        places=job.places,
        n_levels=job.n_levels,
    )


def _leaf_values(forest: Forest) -> F32:
    """Nodes by leaf width. Beside vector leaves, a scalar one becomes a vector that is 0 at other outputs."""
    flat = forest.flat
    if flat.vectors is None:
        return flat.nodes["value"][:, None]
    scalars = np.flatnonzero(~flat.has_vectors[flat.tree_of_node])
    if not len(scalars):
        return flat.vectors
    values = flat.vectors.copy()
    values[scalars, forest.outputs[flat.tree_of_node[scalars]]] = flat.nodes["value"][scalars]
    return values


class _SetEncoding(Struct):
    nodes: Nodes
    categories: I32
    sources: I64  # per node, where its codes start
    targets: I64  # and where its set does
    sets: I32  # on entry, only their sizes are filled in


@task
def _fill_sets(job: _SetEncoding, index: int, worker: int) -> None:
    for each in range(len(job.nodes)):
        node, codes, out = job.nodes[each], job.categories[job.sources[each] :], job.sets[job.targets[each] :]
        if out[0] > 0:
            out[1] = where(node.default_left == 0, 1, 0)
            for rank in range(node.category_count):
                key = codes[rank] + 1
                out[1 + (key >> 5)] |= 1 << (key & 31)
        else:  # the first key stands for missing values, and -1 matches none
            out[1] = where(node.default_left == 0, 0, -1)
            for rank in range(node.category_count):
                out[2 + rank] = codes[rank] + 1


def _encode_sets(flat: FlatTrees, nodes: Nodes, trees: I64) -> tuple[I32, I64]:
    """The keys that go right at each of these categorical nodes, and where each node's set starts."""
    sources, counts = flat.category_starts[trees] + nodes["category_start"], nodes["category_count"]
    chunks = (flat.categories[sources + counts - 1] + 1) // CHUNK_BITS + 1
    has_bits = chunks <= MAX_CHUNKS
    starts = starts_of(1 + np.where(has_bits, chunks * CHUNK_WORDS, counts + 1))
    sets = np.zeros(starts[-1] + MAX_CHUNKS * CHUNK_WORDS, np.int32)  # a look-up may read past the last set
    sets[starts[:-1]] = np.where(has_bits, chunks * CHUNK_BITS, -counts - 1)
    _fill_sets(
        _SetEncoding(nodes=nodes, categories=flat.categories, sources=sources, targets=starts, sets=sets)
    )
    return sets, starts[:-1]


class _Covering(Struct):
    nodes: Nodes
    node_starts: I64
    fractions: F32
    n_splits: int = 0


@task
def _divide_covers(job: _Covering, index: int, worker: int) -> None:
    fractions, split = job.fractions, 0
    for tree in range(len(job.node_starts) - 1):
        nodes = job.nodes[job.node_starts[tree] : job.node_starts[tree + 1]]
        for at in range(len(nodes)):  # the next split overwrites what a leaf writes
            is_split, child = nodes[at].left >= 0, maximum(nodes[at].left, 0)
            left, right = (
                nodes[child].cover / nodes[at].cover,
                nodes[child + is_split].cover / nodes[at].cover,
            )
            is_sound = (left >= 0) & (left < np.inf) & (right >= 0) & (right < np.inf)
            fractions[2 * split] = where(is_sound, left, np.float32(0.5))
            fractions[2 * split + 1] = where(is_sound, right, np.float32(0.5))
            split += is_split
    job.n_splits = split


def cover_fractions(forest: Forest) -> F32:
    """For each split, the fractions of its cover that went left and right."""
    flat = forest.flat
    fractions = np.empty((len(flat.nodes), 2), np.float32)
    job = _Covering(nodes=flat.nodes, node_starts=flat.node_starts, fractions=fractions)
    _divide_covers(job)
    return fractions[: job.n_splits]
