"""Structs: named fields that Python fills in and kernels read through one pointer."""

import functools
from array import array
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, dataclass_transform, get_args

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from hornbeam.runtime.spans import SpanType, data_address, int64

# The default of an array field that a job may leave out: a span of length zero.
EMPTY: Any = None


class ForeignArray:
    """An array that is not in this process's memory, which a struct can hold all the same."""

    address: int
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        raise NotImplementedError


class StructType(types.Type):
    def __init__(self, owner: type["Struct"]) -> None:
        self.owner = owner
        super().__init__(f"{owner.__module__}.{owner.__qualname__}")

    @property
    def key(self) -> Any:
        return self.owner


class _Field:
    """A field kept at `word` of the struct's buffer of int64. As it stands, an integer."""

    words = 1

    def __init__(self, name: str, word: int, annotation: Any) -> None:
        self.name, self.word, self.annotation = name, word, annotation

    def kernel_type(self) -> Any:
        return types.int64

    def __get__(self, struct: Any, owner: type) -> Any:
        return self if struct is None else struct._words[self.word]

    def __set__(self, struct: Any, value: Any) -> None:
        struct._words[self.word] = value


class _FloatField(_Field):
    def kernel_type(self) -> Any:
        return types.float64

    def __get__(self, struct: Any, owner: type) -> Any:
        return self if struct is None else memoryview(struct._words).cast("B").cast("d")[self.word]

    def __set__(self, struct: Any, value: Any) -> None:
        memoryview(struct._words).cast("B").cast("d")[self.word] = value


class _StructField(_Field):
    def kernel_type(self) -> Any:
        return StructType(self.annotation)

    def __get__(self, struct: Any, owner: type) -> Any:
        return self if struct is None else struct._held[self.name]

    def __set__(self, struct: Any, value: Any) -> None:
        if not isinstance(value, self.annotation):
            raise TypeError(f"{self.name} must be a {self.annotation.__name__}")
        struct._held[self.name] = value
        struct._words[self.word] = value.address


@functools.cache
def _span_of(dtype: np.dtype[Any]) -> SpanType:
    """Records are marked as aligned where they are, or a GPU would read their fields a byte at a time."""
    if dtype.names:
        aligned = np.dtype([(name, dtype[name]) for name in dtype.names], align=True)
        dtype = aligned if aligned == dtype else dtype
    return SpanType(from_dtype(dtype))


class _ArrayField(_StructField):
    words = 2

    def kernel_type(self) -> Any:
        return _span_of(self.annotation)

    def __set__(self, struct: Any, value: Any) -> None:
        if value is EMPTY:
            start = length = 0
        elif value.dtype != self.annotation:
            raise TypeError(f"{self.name} must be an array of {self.annotation}, not of {value.dtype}")
        elif isinstance(value, np.ndarray) and (flags := value.flags).c_contiguous and flags.aligned:
            start, length = data_address(value), value.size
        elif isinstance(value, ForeignArray):
            start, length = value.address, value.size
        else:
            raise TypeError(f"{self.name} must be a contiguous, aligned array of {self.annotation}")
        struct._held[self.name] = value
        struct._words[self.word] = start
        struct._words[self.word + 1] = length


def _make_field(name: str, word: int, annotation: Any) -> _Field:
    if annotation in (int, bool):
        return _Field(name, word, annotation)
    if annotation is float:
        return _FloatField(name, word, annotation)
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        return _StructField(name, word, annotation)
    return _ArrayField(name, word, np.dtype(get_args(annotation)[1]))


@dataclass_transform(kw_only_default=True, eq_default=False)
class Struct:
    """Subclass with annotated fields: `int`, `bool`, `float`, another struct, or an array such as `F32`.

    Kernels see an array of any shape as a flat span, and `Annotated[Any, record_dtype]` as a span of
    records. They may assign to `int` and `float` fields, and Python sees the result. The struct keeps its
    arrays alive.
    """

    _fields: ClassVar[Mapping[str, _Field]]
    _setters: ClassVar[Mapping[str, Callable[[Any, Any], None]]]
    _required: ClassVar[frozenset[str]]
    # On the class, these two hold the defaults, which each struct copies.
    _words: "array[int]"
    _held: dict[str, Any]

    def __init_subclass__(cls) -> None:
        fields, defaults, word = {}, {}, 0
        for name, annotation in cls.__annotations__.items():
            if name in vars(cls):
                defaults[name] = vars(cls)[name]
            fields[name] = _make_field(name, word, annotation)
            setattr(cls, name, fields[name])
            word += fields[name].words
        cls._fields, cls._required = fields, frozenset(fields.keys() - defaults.keys())
        cls._setters = {name: field.__set__ for name, field in fields.items()}
        cls._words, cls._held = array("q", bytes(8 * word)), {}
        for name, value in defaults.items():
            cls._setters[name](cls, value)

    def __init__(self, **values: Any) -> None:
        setters = self._setters
        if not self._required <= values.keys() <= setters.keys():
            wrong = (self._required - values.keys()) | (values.keys() - setters.keys())
            raise TypeError(f"{type(self).__name__}: missing or unknown {wrong}")
        self._words, self._held = self._words[:], self._held.copy()
        self.address = self._words.buffer_info()[0]
        for name, value in values.items():
            setters[name](self, value)

    def replaced(self, **changes: Any) -> Self:
        return type(self)(**{name: getattr(self, name) for name in self._fields} | changes)

    def __reduce__(self) -> Any:
        raise TypeError(f"{type(self).__name__} holds addresses, so it cannot be copied or pickled")


@register_model(StructType)
class StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, struct_type: StructType) -> None:
        super().__init__(manager, struct_type, int64.as_pointer())


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct_type: StructType, name: str) -> Any:
        field = struct_type.owner._fields.get(name)
        return field and field.kernel_type()


def _field_pointer(context: Any, builder: Any, struct: Any, field: _Field) -> Any:
    value_type = context.get_value_type(field.kernel_type())
    return builder.bitcast(builder.gep(struct, [int64(field.word)]), value_type.as_pointer())


@lower_getattr_generic(StructType)
def _read_field(context: Any, builder: Any, struct_type: StructType, struct: Any, name: str) -> Any:
    return builder.load(_field_pointer(context, builder, struct, struct_type.owner._fields[name]))


@lower_setattr_generic(StructType)
def _write_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    field = signature.args[0].owner._fields[name]
    value = context.cast(builder, args[1], signature.args[1], field.kernel_type())
    builder.store(value, _field_pointer(context, builder, args[0], field))


@intrinsic
def address_of(typing: Any, struct: Any) -> Any:
    """What `struct.address` is in Python."""
    return types.int64(struct), lambda context, builder, signature, args: builder.ptrtoint(
        args[0], ir.IntType(64)
    )
