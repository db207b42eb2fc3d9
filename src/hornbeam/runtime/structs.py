"""Structs: named fields that Python fills in and kernels read through one pointer."""

from array import array
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, dataclass_transform, get_args

import numpy as np

from hornbeam.runtime.kernels import intrinsic
from hornbeam.runtime.spans import data_address

# The default of an array field that a job may leave out: a span of length zero.
EMPTY: Any = None
_USABLE = 0x101  # NumPy's flags for an array that is C-contiguous and aligned


class ForeignArray:
    """An array that is not in this process's memory, which a struct can hold all the same."""

    address: int
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        raise NotImplementedError


class Field:
    """An integer field, kept at index `word` of the struct's buffer of int64. Subclasses hold other types."""

    words = 1

    def __init__(self, name: str, word: int, annotation: Any) -> None:
        self.name, self.word, self.annotation = name, word, annotation

    def __get__(self, struct: Any, owner: type) -> Any:
        return self if struct is None else struct._words[self.word]

    def __set__(self, struct: Any, value: Any) -> None:
        struct._words[self.word] = value


class _FloatField(Field):
    def __get__(self, struct: Any, owner: type) -> Any:
        return self if struct is None else memoryview(struct._words).cast("B").cast("d")[self.word]

    def __set__(self, struct: Any, value: Any) -> None:
        memoryview(struct._words).cast("B").cast("d")[self.word] = value


class StructField(Field):
    """Another struct, as its address."""

    def __get__(self, struct: Any, owner: type) -> Any:
        return self if struct is None else struct._held[self.name]

    def __set__(self, struct: Any, value: Any) -> None:
        if not isinstance(value, self.annotation):
            raise TypeError(f"{self.name} must be a {self.annotation.__name__}")
        struct._held[self.name] = value
        struct._words[self.word] = value.address


class ArrayField(StructField):
    """An array, as its address and its length."""

    words = 2

    def __set__(self, struct: Any, value: Any) -> None:
        if value is EMPTY:
            start = length = 0
        elif value.dtype is not self.annotation and value.dtype != self.annotation:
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


def _make_field(name: str, word: int, annotation: Any) -> Field:
    if annotation in (int, bool):
        return Field(name, word, annotation)
    if annotation is float:
        return _FloatField(name, word, annotation)
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        return StructField(name, word, annotation)
    return ArrayField(name, word, np.dtype(get_args(annotation)[1]))


@dataclass_transform(kw_only_default=True, eq_default=False)
class Struct:
    """Subclass with annotated fields: `int`, `bool`, `float`, another struct, or an array such as `F32`.

    Kernels see an array of any shape as a flat span, and `Annotated[Any, record_dtype]` as a span of
    records. They may assign to `int` and `float` fields, and Python sees the result. The struct keeps its
    arrays alive.
    """

    struct_fields: ClassVar[Mapping[str, Field]]
    _setters: ClassVar[Mapping[str, Callable[[Any, Any], None]]]
    _layout: ClassVar[Mapping[str, tuple[int, Any]]]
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
        cls.struct_fields, cls._required = fields, frozenset(fields.keys() - defaults.keys())
        cls._setters = {name: field.__set__ for name, field in fields.items()}
        cls._layout = {name: (field.word, field.annotation) for name, field in fields.items()}
        cls._words, cls._held = array("q", bytes(8 * word)), {}
        for name, value in defaults.items():
            cls._setters[name](cls, value)

    def __init__(self, **values: Any) -> None:
        setters, layout = self._setters, self._layout
        if not self._required <= values.keys() <= setters.keys():
            wrong = (self._required - values.keys()) | (values.keys() - setters.keys())
            raise TypeError(f"{type(self).__name__}: missing or unknown {wrong}")
        self._words = words = self._words[:]
        self._held, self.address = self._held | values, words.buffer_info()[0]
        for name, value in values.items():  # the usual cases are in line, since small calls are mostly this
            word, kind = layout[name]
            if kind is int:
                words[word] = value
            elif type(value) is np.ndarray and value.dtype is kind and value.flags.num & _USABLE == _USABLE:
                words[word], words[word + 1] = data_address(value), value.size
            else:
                setters[name](self, value)

    def replaced(self, **changes: Any) -> Self:
        result = object.__new__(type(self))
        result._words, result._held = self._words[:], self._held.copy()
        result.address = result._words.buffer_info()[0]
        for name, value in changes.items():
            self._setters[name](result, value)
        return result

    def __reduce__(self) -> Any:
        raise TypeError(f"{type(self).__name__} holds addresses, so it cannot be copied or pickled")


@intrinsic
def address_of(struct: Struct) -> int:
    """What `struct.address` is in Python."""
