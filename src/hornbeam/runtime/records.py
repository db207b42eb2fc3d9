"""Copying frozen dataclasses quickly."""

from typing import Any, TypeVar

Frozen = TypeVar("Frozen")


def replaced(value: Frozen, **checked: Any) -> Frozen:
    """`dataclasses.replace`, fast enough for every round. It copies cached properties too."""
    result = object.__new__(type(value))
    object.__setattr__(result, "__dict__", vars(value) | checked)
    return result
