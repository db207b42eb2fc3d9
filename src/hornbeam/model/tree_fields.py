"""The fields of a file's trees, and where each tree's are among the file's bytes.

Kernels read them in place, as XGBoost lays them out in UBJSON. Other trees are first converted to that.
"""

from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Annotated, Any

import numpy as np

from hornbeam.model.document import invalid, numbers, require
from hornbeam.runtime.intrinsics import lowest_bit
from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.spans import I64, U8, view
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import load, mask_to_bits, where

# A field's kind: the UBJSON marker of an array's items, or that of a string for a single integer.
FLOAT32, INT32, INT64, UINT8, INTEGER, OBJECT = b"dlLUS{"
# In the order of a file. The last four are inside `tree_param`.
KINDS = {
    "base_weights": FLOAT32,
    "categories": INT32,
    "categories_nodes": INT32,
    "categories_segments": INT64,
    "categories_sizes": INT64,
    "default_left": UINT8,
    "id": INTEGER,
    "leaf_weights": FLOAT32,
    "left_children": INT32,
    "loss_changes": FLOAT32,
    "parents": INT32,
    "right_children": INT32,
    "split_conditions": FLOAT32,
    "split_indices": INT32,
    "split_type": UINT8,
    "sum_hessian": FLOAT32,
    "tree_param": OBJECT,
    "num_deleted": INTEGER,
    "num_feature": INTEGER,
    "num_nodes": INTEGER,
    "size_leaf_vector": INTEGER,
}
NAMES, N_FIELDS = tuple(KINDS), len(KINDS)
BASE_WEIGHTS, CODES, SET_NODES, SET_STARTS, SET_SIZES, DEFAULT_LEFT, ID, LEAF_WEIGHTS, LEFT = range(9)
GAINS, PARENTS, RIGHT, VALUES, FEATURES, SPLIT_TYPE, COVERS, TREE_PARAM = range(9, 17)
N_DELETED, N_FEATURES, N_NODES, WIDTH = range(17, N_FIELDS)

# `start` is where an array's items are, or 0 if the tree lacks the field. `number` is a count or a value.
CELL = np.dtype([("start", np.int64), ("number", np.int64)])
KEY_BYTES = 32  # a multiple of the lanes that compare a key
_TYPES = {FLOAT32: ">f4", INT32: ">i4", INT64: ">i8", UINT8: "u1"}
LEAST_TREE_BYTES = 256  # in a file that has the usual fields


class Keys(Struct):
    """The table of fields, for kernels."""

    names: U8  # `KEY_BYTES` for each
    sizes: I64  # of the names
    kinds: U8


KEYS = Keys(
    names=np.array(NAMES, f"S{KEY_BYTES}").view(np.uint8),
    sizes=np.array(list(map(len, NAMES)), np.int64),
    kinds=np.array(list(KINDS.values()), np.uint8),
)


@dataclass(slots=True)
class TreeFields:
    content: U8
    cells: Annotated[Any, CELL]  # trees by fields


@inline
def item_bytes(kind: int) -> int:
    return where(kind == UINT8, 1, where(kind == INT64, 8, 4))


@inline
def swapped(word: int) -> int:
    """The low 32 bits with their bytes in the other order."""
    return (word & 0xFF) << 24 | (word & 0xFF00) << 8 | (word >> 8) & 0xFF00 | (word >> 24) & 0xFF


@inline
def int32_at(items: U8, index: int) -> Any:
    """An item of a big-endian array, which need not be aligned."""
    return np.int64(np.int32(swapped(load(view(items, np.uint32), index, 1)[0])))


@inline
def int64_at(items: U8, index: int) -> int:
    return int32_at(items, 2 * index) << 32 | int32_at(items, 2 * index + 1) & 0xFFFFFFFF


@kernel
def find_field(keys: Keys, text: U8, size: int, first: int, stop: int) -> int:
    """Which of these fields is named by the first `size` bytes of the text, or -1."""
    for field in range(first, stop if len(text) >= KEY_BYTES else first):
        if size == keys.sizes[field]:
            differ = load(text, 0, KEY_BYTES) != load(keys.names, field * KEY_BYTES, KEY_BYTES)
            if lowest_bit(mask_to_bits(differ)) >= size:
                return field
    return -1


def fields_of(trees: Any) -> TreeFields:
    """The fields of a document's list of trees."""
    if isinstance(trees, TreeFields):
        return trees
    require(isinstance(trees, list) and set(map(type, trees)) <= {dict}, "trees must be a list of objects")
    settings = [tree.get("tree_param", {}) for tree in trees]
    require(set(map(type, settings)) <= {dict}, "tree_param must be an object")
    parts, end, starts, counts = [b"\0"], 1, [], []
    for field, (name, kind) in enumerate(KINDS.items()):
        column = [each.get(name) for each in (settings if field > TREE_PARAM else trees)]
        present = [each for each in column if each is not None]
        if kind in _TYPES:
            parts.append(_joined(present, name, np.dtype(_TYPES[kind])))
            own, size = [0 if each is None else len(each) for each in column], np.dtype(_TYPES[kind]).itemsize
        else:
            own, size = _integers(column, name) if kind == INTEGER else [0] * len(trees), 0
        *own_starts, end = accumulate([each * size for each in own], initial=end)
        if len(present) < len(column):
            own_starts = [
                0 if each is None else start for each, start in zip(column, own_starts, strict=True)
            ]
        starts += own_starts
        counts += own
    cells = np.empty((len(trees), N_FIELDS), CELL)
    cells["start"], cells["number"] = (
        np.array([starts, counts], np.int64).reshape(2, N_FIELDS, -1).swapaxes(1, 2)
    )
    return TreeFields(np.frombuffer(b"".join(parts), np.uint8), cells)


def _joined(arrays: list[Any], name: str, dtype: np.dtype[Any]) -> bytes:
    native = dtype.newbyteorder("=")
    if set(map(type, arrays)) <= {list}:  # as in JSON
        return numbers(list(chain.from_iterable(arrays)), name, native).astype(dtype).tobytes()
    return b"".join([numbers(each, name, native).astype(dtype).tobytes() for each in arrays])


def _integers(column: list[Any], name: str) -> list[int]:
    """Each may be written as a string."""
    try:
        return np.array([0 if each is None else int(each) for each in column], np.int64).tolist()
    except (TypeError, ValueError, OverflowError):
        raise invalid(f"{name} must be an integer") from None
