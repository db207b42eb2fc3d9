"""Fingerprints: hashes of everything in Python that a task's machine code depends on.

That is the bytecode of the task and of every function it reaches, with the value of each constant, record
type and struct layout in place of its name. Docstrings, comments and line numbers are left out.
"""

import dis
import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from hornbeam.compiler.lowering import LOWERINGS
from hornbeam.runtime.kernels import Intrinsic, Kernel
from hornbeam.runtime.structs import Struct

_LITERALS = (type(None), type(...), int, float, complex, str, bytes, range, slice, np.generic)
_NAMED_READS = ("LOAD_GLOBAL", "LOAD_DEREF")


class UnknownValueError(TypeError):
    """A task reaches a user's function, or a value without a fingerprint, so it must not be cached."""


def fingerprint(*values: Any) -> str:
    return hashlib.sha256("\0".join(_describe(values, {})).encode()).hexdigest()[:32]


@functools.cache
def _read_bytecode(code: types.CodeType) -> tuple[str, list[Any], list[list[str]]]:
    """The instructions, their constants, and each outside name they read with its chain of attributes."""
    steps: list[Any] = [
        code.co_argcount,
        code.co_kwonlyargcount,
        code.co_flags & 0xFF,
        code.co_exceptiontable,
    ]
    constants: list[Any] = []
    paths: list[list[str]] = []
    is_in_path = False
    for each in dis.get_instructions(code):
        argument: Any = each.arg
        if each.opname == "EXTENDED_ARG":
            continue
        if each.opcode in dis.hasconst:
            constants.append(code.co_consts[argument])
            argument = None
        elif each.opcode in dis.hasname:
            argument = None if each.opname == "LOAD_GLOBAL" else each.argval
        steps.append((each.opname, argument))
        if each.opname in _NAMED_READS:
            paths.append([each.opname, each.argval])
            is_in_path = True
        elif is_in_path := is_in_path and each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            paths[-1].append(each.argval)
    return hashlib.sha256(repr(steps).encode()).hexdigest(), constants, paths


def _describe_code(code: types.CodeType, function: Any, seen: dict[int, int]) -> Iterator[str]:
    """`code` is that of `function`, or of a function nested in it."""
    steps, constants, paths = _read_bytecode(code)
    yield steps
    for constant in constants:
        is_nested = isinstance(constant, types.CodeType)
        yield from _describe_code(constant, function, seen) if is_nested else _describe(constant, seen)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for opname, name, *attributes in paths:
        if opname == "LOAD_GLOBAL":
            value = function.__globals__.get(name, name)  # a built-in goes by its name
        else:
            value = cells[name].cell_contents if name in cells else None
        for attribute in attributes:
            if isinstance(value, type | types.ModuleType):
                value = getattr(value, attribute, None)
        yield from _describe(value, seen)


def _is_library(value: Any) -> bool:
    """Whether its name says enough: the cache's folder is named by these libraries' versions."""
    package = (value.__module__ or "").partition(".")[0]
    return package in ("llvmlite", "numba", "numpy") or package in sys.stdlib_module_names


def _is_written_method(member: Any) -> bool:
    """Those that `dataclass` generates are left out."""
    member = getattr(member, "fget", None) or inspect.unwrap(member)
    return isinstance(member, types.FunctionType) and member.__code__.co_filename != "<string>"


def _describe(value: Any, seen: dict[int, int]) -> Iterator[str]:
    if isinstance(value, _LITERALS):
        yield repr(value)
    elif isinstance(value, np.dtype):
        yield repr((value.descr, value.isalignedstruct))
    elif isinstance(value, np.ndarray):
        yield from _describe((value.dtype, value.shape, value.tobytes()), seen)
    elif isinstance(value, tuple | list | dict | frozenset):
        yield f"{type(value).__name__} of {len(value)}"
        items = value.items() if isinstance(value, dict) else value
        for item in sorted(items, key=repr) if isinstance(value, frozenset) else items:
            yield from _describe(item, seen)
    elif id(value) in seen:
        yield f"as {seen[id(value)]}"
    else:
        seen[id(value)] = len(seen)
        yield from _describe_object(value, seen)


def _describe_object(value: Any, seen: dict[int, int]) -> Iterator[str]:
    library = type(value).__module__.partition(".")[0]
    if isinstance(value, type) and issubclass(value, Struct):
        yield from _describe({name: field.annotation for name, field in value.struct_fields.items()}, seen)
    elif isinstance(value, type | types.FunctionType | types.BuiltinFunctionType) and _is_library(value):
        yield f"{value.__module__}.{value.__qualname__}"
    elif isinstance(value, type | types.FunctionType) and not value.__module__.startswith("hornbeam."):
        raise UnknownValueError(
            repr(value)
        )  # Numba's `overload` could give it code that cannot be seen from here
    elif isinstance(value, types.FunctionType):
        yield from _describe((value.__defaults__, value.__kwdefaults__), seen)
        yield from _describe_code(value.__code__, value, seen)
    elif isinstance(value, type):
        methods = {name: each for name, each in vars(value).items() if _is_written_method(each)}
        yield from _describe((value.__qualname__, value.__bases__, methods), seen)
    elif isinstance(value, Intrinsic):
        yield from _describe(LOWERINGS[value], seen)
    elif isinstance(value, Kernel):
        yield from _describe((value.always_inline, value.function), seen)
    elif isinstance(value, property):
        yield from _describe(value.fget, seen)
    elif hasattr(value, "__wrapped__"):
        yield from _describe(value.__wrapped__, seen)
    elif hasattr(value, "__dataclass_fields__"):
        yield from _describe((type(value), vars(value)), seen)
    elif library in ("numba", "llvmlite") or isinstance(value, np.ufunc):
        yield str(value).partition(" object at ")[0]
    else:
        raise UnknownValueError(repr(value))
