"""Writing a model's trees straight into its file, as UBJSON or JSON."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.model.digits import (
    MOST_FLOAT_BYTES,
    POWERS,
    Powers,
    put_big_endian,
    put_integer,
    put_letters,
    put_shortest,
)
from hornbeam.model.forest import FlatTrees
from hornbeam.model.tree import NODE, Nodes
from hornbeam.model.tree_fields import (
    BASE_WEIGHTS,
    CODES,
    COVERS,
    DEFAULT_LEFT,
    FEATURES,
    FLOAT32,
    GAINS,
    ID,
    INT32,
    INT64,
    INTEGER,
    KEY_BYTES,
    KEYS,
    LEAF_WEIGHTS,
    LEFT,
    N_DELETED,
    N_FEATURES,
    N_FIELDS,
    N_NODES,
    OBJECT,
    PARENTS,
    RIGHT,
    SET_NODES,
    SET_STARTS,
    SPLIT_TYPE,
    TREE_PARAM,
    UINT8,
    VALUES,
    Keys,
    item_bytes,
    swapped,
)
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import F32, I32, I64, U8, copy, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import load, maximum, reinterpret, splat, store, where

_NONE = 2**31 - 1  # the parent of a scalar tree's root, and the feature of a pruned node
_UNUSED_THRESHOLD = 1  # the bits of the smallest float32
_OPEN, _CLOSE, _END, _COMMA, _QUOTE, _INT8, _INT16 = b'[]},"iI'
_AFTER_KEY, _TYPED, _COUNTED = (int.from_bytes(each, "little") for each in (b'":', b"[$", b"#"))
_MOST_TREE_BYTES, _MOST_INT32_BYTES = 1024, 12  # in either format, for all but the items; and with a comma
_FEW_BYTES = 1 << 16
_SET_WORDS = 5  # for its node, start and size
_NODE_WORDS = NODE.itemsize // 4
_VALUE_WORD, _WEIGHT_WORD, _GAIN_WORD, _COVER_WORD = (
    (NODE.names or ()).index(name) for name in ("value", "base_weight", "gain", "cover")
)


class _Writing(Struct):
    nodes: Nodes
    node_starts: I64
    has_vectors: U8
    categories: I32 = EMPTY
    category_starts: I64 = EMPTY
    vectors: F32 = EMPTY
    values: F32 = EMPTY  # if given, in place of the nodes' own thresholds and leaf values
    n_features: int
    is_json: bool
    keys: Keys = KEYS
    powers: Powers = POWERS
    # `_measure` finds these,
    largest: int = 0  # the most nodes in a tree
    most_items: int = 0  # in a field
    most_bytes: int = 0
    # and `_write` needs these.
    scratch: I32 = EMPTY  # for a tree's parents and its splits' left children, and then a field's items
    out: U8 = EMPTY
    position: int = 0


@inline
def _width_of(job: _Writing, tree: int) -> int:
    return len(job.vectors) // len(job.nodes) if job.has_vectors[tree] else 1


@task
def _measure(job: _Writing, index: int, worker: int) -> None:
    float_bytes, int_bytes = where(job.is_json, MOST_FLOAT_BYTES, 4), where(job.is_json, _MOST_INT32_BYTES, 4)
    for tree in range(len(job.has_vectors)):
        first, stop, width, n_codes = (
            job.node_starts[tree],
            job.node_starts[tree + 1],
            _width_of(job, tree),
            0,
        )
        for at in range(first, stop if len(job.categories) else first):
            count = job.nodes[at].category_count
            n_codes += count + where(count > 0, _SET_WORDS, 0)
        n_floats, flag_bytes = 3 + where(width > 1, 2 * width, 1), where(job.is_json, 4, 2)
        job.most_bytes += (stop - first) * (n_floats * float_bytes + 4 * int_bytes + flag_bytes)
        job.most_bytes += n_codes * int_bytes + _MOST_TREE_BYTES
        job.largest = maximum(job.largest, stop - first)
        job.most_items = maximum(job.most_items, maximum((stop - first) * width, n_codes))


@kernel
def _trace_links(nodes: Nodes, parents: I32, lefts: I32) -> int:
    """Find each node's parent and left child, or -1. Count the pruned nodes, which have neither."""
    size, n_pruned = len(nodes), -1
    for at in range(size):
        parents[at] = -1
    for at in range(size):
        lefts[at] = left = nodes[at].left | where(at > 0, parents[at] >> 63, 0)
        child = left + (left >> 63 & size + 1)  # leaves write past the end
        parents[child] = parents[child + 1] = at
        n_pruned += parents[at] < 0
    return n_pruned


@inline
def _gather_floats(job: _Writing, tree: int, field: int, nodes: Nodes, lefts: I32, items: I32) -> int:
    first, width, count = job.node_starts[tree], _width_of(job, tree), 0
    if field == LEAF_WEIGHTS or (field == BASE_WEIGHTS and width > 1):
        for at in range(len(nodes) if width > 1 else 0):
            if field == BASE_WEIGHTS or lefts[at] < 0:
                copy(view(part(job.vectors, first + at, width), np.int32), items[count:])
                count += width
        return count
    word = where(field == GAINS, _GAIN_WORD, where(field == COVERS, _COVER_WORD, _WEIGHT_WORD))
    words = view(nodes, np.int32)[where(field == VALUES, _VALUE_WORD, word) :]
    for at in range(len(nodes)):
        items[at] = words[at * _NODE_WORDS]
    if field == VALUES and len(job.values):
        copy(view(job.values[first:][: len(nodes)], np.int32), items)
    for at in range(len(nodes) if field == VALUES and (width > 1 or len(job.categories)) else 0):
        is_unused = where(lefts[at] < 0, width > 1, nodes[at].category_count > 0)
        items[at] = where(is_unused, _UNUSED_THRESHOLD, items[at])
    return len(nodes)


@inline
def _gather_sets(job: _Writing, tree: int, field: int, nodes: Nodes, lefts: I32, items: I32) -> int:
    count = n_codes = 0
    for at in range(len(nodes) if len(job.categories) else 0):
        size = nodes[at].category_count
        if size <= 0 or lefts[at] < 0:
            continue
        if field == CODES:
            copy(
                job.categories[job.category_starts[tree] + nodes[at].category_start :][:size], items[n_codes:]
            )
        else:
            items[count] = where(field == SET_NODES, at, where(field == SET_STARTS, n_codes, size))
        count, n_codes = count + 1, n_codes + size
    return where(field == CODES, n_codes, count)


@kernel
def _gather(job: _Writing, tree: int, field: int, nodes: Nodes, parents: I32, lefts: I32, items: I32) -> int:
    """Put a field's items, or their bits, into `items`, and return their number."""
    size, has_vectors, n_leaves = len(nodes), job.has_vectors[tree] != 0, 0
    if job.keys.kinds[field] == FLOAT32:
        return _gather_floats(job, tree, field, nodes, lefts, items)
    if field == LEFT:
        copy(lefts[:size], items)
    elif field == RIGHT:
        for at in range(size):
            is_leaf = lefts[at] >> 63
            items[at] = (lefts[at] + 1) | (is_leaf & where(has_vectors, n_leaves, -1))
            n_leaves -= is_leaf
    elif field == PARENTS:
        for at in range(size):
            items[at] = maximum(parents[at], 0)
        items[0] = where(has_vectors, -1, _NONE)
    elif field == FEATURES:
        for at in range(size):
            items[at] = nodes[at].feature & ~(lefts[at] >> 63) | parents[at] >> 63 & where(at > 0, _NONE, 0)
    elif field == DEFAULT_LEFT:
        for at in range(size):
            items[at] = (lefts[at] >= 0) & (nodes[at].default_left != 0) | (parents[at] < 0) & (at > 0)
    elif field == SPLIT_TYPE:
        for at in range(size):
            items[at] = (lefts[at] >= 0) & (nodes[at].category_count > 0)
    else:
        return _gather_sets(job, tree, field, nodes, lefts, items)
    return size


@inline
def _put_length(out: U8, at: int, length: int) -> int:
    return put_big_endian(out, put_letters(out, at, INT64), length, 8)


@kernel
def _put_ubjson_array(out: U8, at: int, kind: int, items: I32) -> int:
    at = _put_length(out, put_letters(out, at, _TYPED | kind << 16 | _COUNTED << 24), len(items))
    target = out[at:]
    if kind == UINT8:
        for index in range(len(items)):
            target[index] = items[index]
    elif kind == INT64:
        for index in range(len(items)):
            put_big_endian(target, 8 * index, items[index], 8)
    else:
        for index in range(len(items)):
            store(view(target, np.uint32), index, splat(np.uint32(swapped(items[index])), 1))
    return at + len(items) * item_bytes(kind)


@kernel
def _put_json_array(out: U8, at: int, kind: int, items: I32, powers: Powers) -> int:
    out[at] = _OPEN
    for index in range(len(items)):
        if kind == FLOAT32:
            at = put_shortest(out, at + 1, reinterpret(np.int32(items[index]), np.float32), powers)
        else:
            at = put_integer(out, at + 1, items[index])
        out[at] = _COMMA
    return put_letters(out, at + (len(items) == 0), _CLOSE)


@kernel
def _put_key(job: _Writing, at: int, field: int) -> int:
    out, size = job.out, job.keys.sizes[field]
    if job.is_json:
        at = put_letters(out, at, _QUOTE if out[at - 1] == OBJECT else _COMMA | _QUOTE << 8)
    else:
        at = _put_length(out, at, size)
    store(out, at, load(job.keys.names, field * KEY_BYTES, KEY_BYTES))
    return put_letters(out, at + size, where(job.is_json, _AFTER_KEY, 0))


@kernel
def _put_number(job: _Writing, at: int, number: int, is_text: bool) -> int:
    out = job.out
    if job.is_json:
        quote = where(is_text, _QUOTE, 0)
        return put_letters(out, put_integer(out, put_letters(out, at, quote), number), quote)
    if is_text:
        stop = put_integer(out, at + 10, number)
        _put_length(out, put_letters(out, at, INTEGER), stop - at - 10)
        return stop
    size = where(number < 2**7, 1, where(number < 2**15, 2, 4))
    out[at] = where(size == 1, _INT8, where(size == 2, _INT16, INT32))
    return put_big_endian(out, at + 1, number, size)


@task
def _write(job: _Writing, index: int, worker: int) -> None:
    out, at, room = job.out, job.position, job.largest + 2
    parents, lefts, items = job.scratch[:room], job.scratch[room:], job.scratch[2 * room :]
    for tree in range(len(job.has_vectors)):
        nodes = job.nodes[job.node_starts[tree] : job.node_starts[tree + 1]]
        n_pruned = _trace_links(nodes, parents, lefts)
        at = put_letters(out, at, _COMMA | OBJECT << 8 if job.is_json and tree else OBJECT)
        for field in range(N_FIELDS):
            if field == LEAF_WEIGHTS and len(job.vectors) == 0:
                continue
            at, kind = _put_key(job, at, field), job.keys.kinds[field]
            if field == TREE_PARAM:
                at = put_letters(out, at, OBJECT)
            elif kind == INTEGER:
                number = where(field == ID, tree, where(field == N_DELETED, n_pruned, _width_of(job, tree)))
                number = where(
                    field == N_FEATURES, job.n_features, where(field == N_NODES, len(nodes), number)
                )
                at = _put_number(job, at, number, field != ID)
            else:
                own = items[: _gather(job, tree, field, nodes, parents, lefts, items)]
                if job.is_json:
                    at = _put_json_array(out, at, kind, own, job.powers)
                else:
                    at = _put_ubjson_array(out, at, kind, own)
        at = put_letters(out, at, _END | _END << 8)
    job.position = at


@dataclass(slots=True)
class TreesToWrite:
    """Stands for the list of trees in a document that is to be encoded."""

    flat: FlatTrees
    values: F32 | None  # in place of the nodes' own thresholds and leaf values
    n_features: int

    def between(self, head: list[Any], tail: bytes, is_json: bool) -> bytearray:
        """A file's content, given the pieces before the first tree and the bytes after the last."""
        flat, start = self.flat, sum(map(len, head))
        job = _Writing(
            nodes=flat.nodes,
            node_starts=flat.node_starts,
            has_vectors=flat.has_vectors.view(np.uint8),
            n_features=self.n_features,
            is_json=is_json,
            position=start,
        )
        if len(flat.categories):
            job.categories, job.category_starts = flat.categories, flat.category_starts
        if flat.vectors is not None:
            job.vectors = np.ascontiguousarray(flat.vectors)
        if self.values is not None:
            job.values = self.values
        _measure(job)
        if job.most_bytes < max(start, _FEW_BYTES):  # whichever is long is written only once
            content = bytearray().join([*head, bytes(job.most_bytes), tail])
        else:
            content = bytearray(start + job.most_bytes + len(tail))
            content[:start] = bytearray().join(head)
        job.scratch = np.empty(2 * job.largest + 4 + job.most_items, np.int32)
        job.out = np.frombuffer(content, np.uint8)
        _write(job)
        job.out = EMPTY  # a view would keep the content from shrinking
        content[job.position :] = tail
        return content
