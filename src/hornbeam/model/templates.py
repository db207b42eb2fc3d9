"""Printing trees by filling in a template for each node, parents first and left before right.

A template is ASCII text in which higher characters stand for the node's fields, or for *words*: any other
text, such as a feature's name. Words are copied as they are.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from hornbeam.model.digits import MOST_FLOAT_BYTES, POWERS, Powers, put_integer, put_letters, put_nine_digits
from hornbeam.model.forest import FlatTrees
from hornbeam.model.tree import Nodes
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import F32, I32, I64, U8, copy, part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import where

_FIRST_FIELD = 0x80
_ID, _DEPTH, _LEFT, _RIGHT, _YES, _NO, _MISSING, _VALUE, _GAIN, _COVER = range(
    _FIRST_FIELD, _FIRST_FIELD + 10
)
_NAME, _CODES, _INDENT, _LEFT_EDGE, _RIGHT_EDGE, _SPLIT_STYLE, _LEAF_STYLE = range(_COVER + 1, _COVER + 8)
ID, DEPTH, LEFT, RIGHT, YES, NO, MISSING, VALUE, GAIN, COVER = map(chr, range(_ID, _NAME))
NAME, CODES, INDENT, LEFT_EDGE, RIGHT_EDGE, SPLIT_STYLE, LEAF_STYLE = map(chr, range(_NAME, _LEAF_STYLE + 1))

# The kinds of split, and then the other templates, as in `Templates`.
NUMERIC, BOOLEAN, NULLABLE_BOOLEAN, _CATEGORICAL, _LEAF, _BETWEEN, _AFTER, _N_TEMPLATES = range(8)
_STYLE_WORDS, _EDGE_WORDS, _OWN_WORDS = _N_TEMPLATES, _N_TEMPLATES + 2, _N_TEMPLATES + 6
_OPEN, _CLOSE, _COMMA, _SPACED_COMMA, _ELLIPSIS, _TAB, _SPACES = (
    int.from_bytes(each, "little") for each in (b"[", b"]", b",", b", ", b"..., ", b"\t", b"  ")
)
_MOST_SHOWN = 3  # values of a vector leaf, except in JSON
_BUFFER_BYTES, _NODE_BYTES = 1 << 18, 256  # the latter for a node's numbers


class Templates(NamedTuple):
    numeric: str
    boolean: str
    nullable_boolean: str
    categorical: str
    leaf: str
    between: str = ""  # a split's two subtrees
    after: str = ""  # both
    styles: tuple[str, ...] = ("", "")  # words for `SPLIT_STYLE` and `LEAF_STYLE`
    edges: tuple[str, ...] = (
        "",
    ) * 4  # words for an edge that is no, no and missing, yes, or yes and missing
    is_json: bool = False


class _Printing(Struct):
    nodes: Nodes
    node_starts: I64
    categories: I32
    category_starts: I64
    has_vectors: U8
    vectors: F32 = EMPTY
    words: U8  # end to end, after the templates
    word_starts: I64
    kinds: U8  # these three are by node, as for `print_trees`
    names: I32
    thresholds: I32
    is_json: bool
    powers: Powers = POWERS
    slack: int  # the most bytes of a template, but for its indent and its categories
    parents: I32  # scratch: those of the current node
    text: U8
    ends: I64  # of each tree's text
    tree: int = 0  # the next to print


@inline
def _word(job: _Printing, number: int) -> U8:
    return job.words[job.word_starts[number] : job.word_starts[number + 1]]


@kernel
def _put_word(job: _Printing, at: int, number: int) -> int:
    copy(_word(job, number), job.text[at:])
    return at + len(_word(job, number))


@kernel
def _put_vector(job: _Printing, at: int, values: F32) -> int:
    is_cut = len(values) > _MOST_SHOWN and not job.is_json
    for index in range(_MOST_SHOWN if is_cut else len(values)):
        at = put_letters(job.text, at, where(index > 0, _SPACED_COMMA, _OPEN))
        is_last = is_cut and index == _MOST_SHOWN - 1
        at = put_letters(job.text, at, where(is_last, _ELLIPSIS, 0))
        at = put_nine_digits(
            job.text, at, values[len(values) - 1 if is_last else index], job.powers, job.is_json
        )
    return put_letters(job.text, at, _CLOSE)


@kernel
def _put_codes(job: _Printing, at: int, node: Any) -> int:
    codes = job.categories[job.category_starts[job.tree] + node.category_start :]
    for index in range(node.category_count):
        at = put_letters(job.text, at, where(job.is_json, _SPACED_COMMA, _COMMA) if index else 0)
        at = put_integer(job.text, at, codes[index])
    return at


@kernel
def _fill(job: _Printing, at: int, kind: int, number: int, depth: int) -> int:
    """Print a template for the node with this number in the current tree. Return -1 if there is no room."""
    position, text, template = job.node_starts[job.tree] + number, job.text, _word(job, kind)
    node = job.nodes[position]
    if at < 0 or len(text) - at < job.slack + 2 * depth + 12 * node.category_count:
        return -1
    # Yes is where the shown condition holds.
    yes = node.left + (node.value <= 1 if BOOLEAN <= kind <= NULLABLE_BOOLEAN else kind == _CATEGORICAL)
    missing = node.left + (node.default_left == 0)
    for index in range(len(template)):
        field = template[index]
        if field < _FIRST_FIELD:
            text[at], at = field, at + 1
        elif field <= _MISSING:
            shown = where(field == _ID, number, where(field == _DEPTH, depth, node.left + field - _LEFT))
            shown = where(field == _YES, yes, where(field == _NO, 2 * node.left + 1 - yes, shown))
            at = put_integer(text, at, where(field == _MISSING, missing, shown))
        elif field == _VALUE and kind == _LEAF and job.has_vectors[job.tree]:
            at = _put_vector(job, at, part(job.vectors, position, len(job.vectors) // len(job.nodes)))
        elif field == _VALUE and job.thresholds[position]:
            at = _put_word(job, at, _OWN_WORDS + job.thresholds[position])
        elif field <= _COVER:
            value = where(field == _VALUE, node.value, where(field == _GAIN, node.gain, node.cover))
            at = put_nine_digits(text, at, value, job.powers, job.is_json)
        elif field == _NAME:
            at = _put_word(job, at, _OWN_WORDS + job.names[position])
        elif field == _CODES:
            at = _put_codes(job, at, node)
        elif field == _INDENT:
            for _ in range(depth):
                at = put_letters(text, at, where(job.is_json, _SPACES, _TAB))
        elif field <= _RIGHT_EDGE:
            child = node.left + field - _LEFT_EDGE
            at = _put_word(job, at, _EDGE_WORDS + 2 * (child == yes) + (child == missing))
        else:
            at = _put_word(job, at, _STYLE_WORDS + field - _SPLIT_STYLE)
    return at


@kernel
def _print_tree(job: _Printing, at: int) -> int:
    first, number, depth = job.node_starts[job.tree], 0, 0
    nodes, parents = job.nodes[first:], job.parents
    while at >= 0:
        if nodes[number].left >= 0:
            kind = where(nodes[number].category_count > 0, _CATEGORICAL, job.kinds[first + number])
            at, parents[depth] = _fill(job, at, kind, number, depth), number
            number, depth = nodes[number].left, depth + 1
            continue
        at = _fill(job, at, _LEAF, number, depth)
        while depth and number != nodes[parents[depth - 1]].left:
            number, depth = parents[depth - 1], depth - 1
            at = _fill(job, at, _AFTER, number, depth)
        if depth == 0:
            break
        at, number = _fill(job, at, _BETWEEN, number, depth), number + 1
    return at


@task
def _print(job: _Printing, index: int, worker: int) -> None:
    """Print as many whole trees as fit."""
    at = 0
    while job.tree < len(job.ends):
        job.ends[job.tree] = at = _print_tree(job, at)
        if at < 0:
            return
        job.tree += 1


def print_trees(
    flat: FlatTrees, templates: Templates, words: Sequence[str], kinds: U8, names: I32, thresholds: I32
) -> list[str]:
    """The text of each tree.

    The arrays are by node. They give a numeric split's kind, the word that is its `NAME`, and the word that
    stands in for its `VALUE`, or else 0.
    """
    parts = [str(each).encode("latin-1") for each in templates[:_N_TEMPLATES]]
    parts += [each.encode(errors="surrogatepass") for each in (*templates.styles, *templates.edges, *words)]
    sizes, count = list(map(len, parts)), len(flat.has_vectors)
    width = 0 if flat.vectors is None else flat.vectors.shape[1]
    job = _Printing(
        nodes=flat.nodes,
        node_starts=flat.node_starts,
        categories=flat.categories,
        category_starts=flat.category_starts,
        has_vectors=flat.has_vectors.view(np.uint8),
        vectors=np.ascontiguousarray(flat.vectors) if width else EMPTY,
        words=np.frombuffer(b"".join(parts), np.uint8),
        word_starts=np.fromiter(accumulate(sizes, initial=0), np.int64),
        kinds=kinds,
        names=names,
        thresholds=thresholds,
        is_json=templates.is_json,
        slack=_NODE_BYTES + 6 * max(sizes) + MOST_FLOAT_BYTES * width,  # a template has at most five words
        parents=np.empty(len(flat.nodes), np.int32),
        text=np.empty(_BUFFER_BYTES, np.uint8),
        ends=np.empty(count, np.int64),
    )
    texts: list[str] = []
    while len(texts) < count:
        _print(job)
        content, bounds = job.text.data, pairwise([0, *job.ends[len(texts) : job.tree].tolist()])
        if job.tree == len(texts):
            job.text = np.empty(4 * len(content), np.uint8)
        texts += [str(content[start:stop], "utf-8", "surrogatepass") for start, stop in bounds]
    return texts
