"""An ONNX graph under construction, and its tensors, on which arithmetic adds nodes."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from hornbeam.errors import XGBoostError
from hornbeam.runtime.optional import needs
from hornbeam.runtime.version import VERSION

if TYPE_CHECKING:
    import onnx

MAX_BYTES = 2 * 10**9  # a little under protobuf's limit, as in older releases of `onnx.checker`

_ML = "ai.onnx.ml"
_ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")
_OPSETS, _IR_VERSION = {"": 16, _ML: 3}, 8  # the first whose trees take float64 thresholds
_ROWS = "rows"
_ATTRIBUTE_BYTES = 32  # for its type, tags and lengths


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. A number or an array that is combined with it takes its type."""

    graph: "Graph"
    name: str
    dtype: np.dtype[Any]

    def apply(
        self, operator: str, *others: Any, dtype: DTypeLike | None = None, **attributes: Any
    ) -> "Tensor":
        """Add a node that takes this tensor first. Its result has `dtype`, or else the same type."""
        inputs = [self, *map(self._like, others)]
        return self.graph.add(operator, inputs, self.dtype if dtype is None else dtype, **attributes)

    def _like(self, other: Any) -> "Tensor":
        return other if isinstance(other, Tensor) else self.graph.constant(other, self.dtype)

    def _with_indices(self, operator: str, indices: ArrayLike, **attributes: Any) -> "Tensor":
        return self.apply(operator, self.graph.constant(indices, np.int64), **attributes)

    def __add__(self, other: Any) -> "Tensor":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.apply("Sub", other)

    def __rsub__(self, other: float) -> "Tensor":
        return self._like(other) - self

    def __mul__(self, other: Any) -> "Tensor":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.apply("Div", other)

    def __rtruediv__(self, other: float) -> "Tensor":
        return self._like(other) / self

    def __floordiv__(self, other: int) -> "Tensor":
        """Only for floats, and for integers that are not negative."""
        return (self / other).apply("Floor") if self.dtype.kind == "f" else self / other

    def __mod__(self, other: int) -> "Tensor":
        """Only for integers."""
        return self.apply("Mod", other)

    def __neg__(self) -> "Tensor":
        return self.apply("Neg")

    def __abs__(self) -> "Tensor":
        return self.apply("Abs")

    def __lt__(self, other: Any) -> "Tensor":
        return self.apply("Less", other, dtype=np.bool_)

    def __gt__(self, other: Any) -> "Tensor":
        return self.apply("Greater", other, dtype=np.bool_)

    def __ge__(self, other: Any) -> "Tensor":
        return self.apply("GreaterOrEqual", other, dtype=np.bool_)

    def __and__(self, other: "Tensor") -> "Tensor":
        return self.apply("And", other)

    def equals(self, other: Any) -> "Tensor":

        return self.apply("Equal", other, dtype=np.bool_)

    def cast(self, dtype: DTypeLike) -> "Tensor":
        if self.dtype == dtype:
            return self
        return self.apply("Cast", dtype=dtype, to=self.graph.element_type(dtype))

    def where(self, condition: "Tensor", other: Any) -> "Tensor":
        """These values where the condition holds, and elsewhere `other`."""
        return self.graph.add("Where", [condition, self, self._like(other)], self.dtype)

    def unless(self, condition: "Tensor", other: Any) -> "Tensor":
        return self._like(other).where(condition, self)

    def columns(self, positions: ArrayLike) -> "Tensor":
        return self._with_indices("Gather", positions, axis=1)

    def as_column(self) -> "Tensor":
        return self._with_indices("Unsqueeze", [1])

    def as_vector(self) -> "Tensor":
        return self._with_indices("Squeeze", [1])

    def take_from(self, table: NDArray[Any]) -> "Tensor":
        """`table[self]`, for a tensor of positions."""
        return self.graph.constant(table).apply("Gather", self)

    def look_up(self, keys: NDArray[Any], values: NDArray[Any]) -> "Tensor":
        """For strings or int64, by a hash table. What is no key gives NaN in float32, or -1 in int64."""
        table = {"keys_strings" if self.dtype == object else "keys_int64s": keys}
        if values.dtype == np.float32:
            return self.apply(
                "LabelEncoder", dtype=np.float32, values_floats=values, default_float=np.nan, **table
            )
        return self.apply("LabelEncoder", dtype=np.int64, values_int64s=values, default_int64=-1, **table)

    def count_up_to(self, edges: NDArray[Any]) -> "Tensor":
        """How many of the ascending `edges` are at most each value, by binary search. NaN gives 0."""
        steps = [2**power for power in reversed(range(max(len(edges).bit_length(), 1)))]
        padded = np.full(2 * steps[0], np.nan)
        padded[1 : len(edges) + 1] = edges
        table, count = self.graph.constant(padded), self.graph.constant(0, np.int64)
        for step in steps:
            further = count + step
            count = further.where(self >= table.apply("Gather", further), count)
        return count


def side_by_side(blocks: Sequence[Tensor]) -> Tensor:
    """Join tensors of rows by columns."""
    return blocks[0].apply("Concat", *blocks[1:], axis=1) if len(blocks) > 1 else blocks[0]


def check_size(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise XGBoostError(
            f"This model cannot be exported to ONNX: its graph would take at least {n_bytes / 10**9:.1f} "
            "GB, and a protobuf message holds only 2 GB. Export fewer rounds, or train smaller trees."
        )


def _attribute_bytes(value: Any) -> int:
    """At most what protobuf takes for it. Each item has a tag, and a byte holds 7 bits of an integer."""
    items = np.atleast_1d(value)
    if items.dtype.kind == "f":
        size = len(items) * (8 if items.dtype == np.float64 else 5)
    elif items.dtype.kind in "iu":
        further = sum(int(np.count_nonzero(items >> bits)) for bits in range(7, 8 * items.itemsize, 7))
        size = 2 * len(items) + further
    else:
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        size = int(lengths.sum()) + _attribute_bytes(lengths)
    return size + _ATTRIBUTE_BYTES


class Graph:
    """Names go to those who ask first, so the inputs are added before anything else."""

    def __init__(self) -> None:
        with needs("Exporting to ONNX"):
            import onnx

        self._onnx = onnx
        opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        self._model = onnx.ModelProto(ir_version=_IR_VERSION, opset_import=opsets, producer_name="hornbeam")
        self._model.producer_version = VERSION
        self._graph = self._model.graph
        self._graph.name = "hornbeam"
        self._names: set[str] = set()
        self._numbers = itertools.count()
        self._scalars: dict[tuple[Any, ...], Tensor] = {}
        self._n_bytes = 0

    def element_type(self, dtype: DTypeLike) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _claim(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def _count(self, message: Any) -> None:
        self._n_bytes += message.ByteSize() + 6  # with its tag and length
        check_size(self._n_bytes)

    def _describe(self, tensor: Tensor, width: int | None, description: str) -> Any:
        shape: list[str | int] = [_ROWS] if width is None else [_ROWS, width]
        element_type = self.element_type(tensor.dtype)
        described = self._onnx.helper.make_tensor_value_info(tensor.name, element_type, shape, description)
        self._count(described)
        return described

    def add_input(self, name: str, dtype: DTypeLike, width: int | None, description: str) -> Tensor:
        """A value for each row, or `width` of them. A name that is taken gains underscores."""
        tensor = Tensor(self, self._claim(name), np.dtype(dtype))
        self._graph.input.append(self._describe(tensor, width, description))
        return tensor

    def add_output(self, name: str, values: Tensor, width: int | None, description: str) -> None:
        tensor = Tensor(self, self._claim(name), values.dtype)
        self._count(self._graph.node.add(op_type="Identity", input=[values.name], output=[tensor.name]))
        self._graph.output.append(self._describe(tensor, width, description))

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        array = np.asarray(values, dtype)
        key = (array.dtype, array.shape, array.tobytes()) if array.size == 1 and array.dtype != object else ()
        if key in self._scalars:
            return self._scalars[key]
        check_size(self._n_bytes + array.nbytes)
        tensor = Tensor(self, self._claim(f"constant_{next(self._numbers)}"), array.dtype)
        self._graph.initializer.append(self._onnx.numpy_helper.from_array(array, tensor.name))
        self._count(self._graph.initializer[-1])
        return self._scalars.setdefault(key, tensor) if key else tensor

    def add(
        self, operator: str, inputs: Sequence[Tensor], dtype: DTypeLike, n_outputs: int = 1, **attributes: Any
    ) -> Tensor:
        """Add a node, and return its first output."""
        names = [self._claim(f"{operator}_{next(self._numbers)}") for _ in range(n_outputs)]
        node = self._graph.node.add(op_type=operator, input=[each.name for each in inputs], output=names)
        node.domain = _ML if operator in _ML_OPERATORS else ""
        self._count(node)
        self._n_bytes += sum(len(name) + _attribute_bytes(value) for name, value in attributes.items())
        check_size(self._n_bytes)  # before filling them in, which takes far more memory
        for name, value in attributes.items():
            self._fill(node.attribute.add(name=name), value)
        return Tensor(self, names[0], np.dtype(dtype))

    def _fill(self, attribute: Any, value: Any) -> None:
        """`onnx.helper.make_attribute` would examine every item of a long array in Python."""
        if not isinstance(value, np.ndarray):
            attribute.CopyFrom(self._onnx.helper.make_attribute(attribute.name, value))
        elif value.dtype == np.float64:
            attribute.type = attribute.TENSOR
            attribute.t.CopyFrom(self._onnx.numpy_helper.from_array(value))
        else:
            field = {"f": "floats", "O": "strings"}.get(value.dtype.kind, "ints")
            attribute.type = getattr(attribute, field.upper())
            getattr(attribute, field).extend(value.tolist())

    def finish(self, metadata: Mapping[str, str]) -> "onnx.ModelProto":
        for key, value in metadata.items():
            self._count(self._model.metadata_props.add(key=key, value=value))
        return self._model
