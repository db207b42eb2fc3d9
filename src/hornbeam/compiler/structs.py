"""The Numba type of structs: a pointer, with an attribute for each field."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from hornbeam.compiler.lowering import lowers
from hornbeam.compiler.spans import SpanType, int64
from hornbeam.runtime import structs
from hornbeam.runtime.structs import ArrayField, Field, Struct, StructField


class StructType(types.Type):
    def __init__(self, owner: type[Struct]) -> None:
        self.owner = owner
        super().__init__(f"{owner.__module__}.{owner.__qualname__}")

    @property
    def key(self) -> Any:
        return self.owner


@functools.cache
def _span_of(dtype: np.dtype[Any]) -> SpanType:
    """Records are marked as aligned where they are, or a GPU would read their fields a byte at a time."""
    if dtype.names:
        aligned = np.dtype([(name, dtype[name]) for name in dtype.names], align=True)
        dtype = aligned if aligned == dtype else dtype
    return SpanType(from_dtype(dtype))


def field_type(field: Field) -> Any:
    if isinstance(field, ArrayField):
        return _span_of(field.annotation)
    if isinstance(field, StructField):
        return StructType(field.annotation)
    return types.float64 if field.annotation is float else types.int64


@register_model(StructType)
class StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, struct_type: StructType) -> None:
        super().__init__(manager, struct_type, int64.as_pointer())


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct_type: StructType, name: str) -> Any:
        field = struct_type.owner.struct_fields.get(name)
        return field and field_type(field)


def _field_pointer(context: Any, builder: Any, struct: Any, field: Field) -> Any:
    value_type = context.get_value_type(field_type(field))
    return builder.bitcast(builder.gep(struct, [int64(field.word)]), value_type.as_pointer())


@lower_getattr_generic(StructType)
def _read_field(context: Any, builder: Any, struct_type: StructType, struct: Any, name: str) -> Any:
    return builder.load(_field_pointer(context, builder, struct, struct_type.owner.struct_fields[name]))


@lower_setattr_generic(StructType)
def _write_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    field = signature.args[0].owner.struct_fields[name]
    value = context.cast(builder, args[1], signature.args[1], field_type(field))
    builder.store(value, _field_pointer(context, builder, args[0], field))


@lowers(structs.address_of)
def _lower_address_of(typing: Any, struct: Any) -> Any:
    return types.int64(struct), lambda context, builder, signature, args: builder.ptrtoint(
        args[0], ir.IntType(64)
    )
