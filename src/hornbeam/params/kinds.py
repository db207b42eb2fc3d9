"""The kinds of value that a parameter can take.

`parse` accepts Python values and the strings of XGBoost's files, and raises on anything else.
`str(kind)` says what is allowed, for the documentation, and `requirement` says it in full, for errors.
`format` writes a value as XGBoost does.
"""

import ast
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def _items(value: Any) -> list[Any]:
    """The members of a collection, given as such or as text. Anything else is a collection of one."""
    if isinstance(value, str):
        try:
            value = ast.literal_eval(value.strip() or "()")
        except SyntaxError:
            raise ValueError(value) from None
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


class Kind:
    type_name = "str"  # as a docstring gives it

    def parse(self, value: Any) -> Any:
        raise NotImplementedError

    def format(self, value: Any) -> str:
        return str(value)

    def requirement(self) -> str:
        """What is allowed, including the limits of the number type, which `str` leaves out."""
        return str(self)


@dataclass(frozen=True)
class Integer(Kind):
    type_name = "int"
    low: int = -(2**63)
    high: int = 2**31 - 1

    def parse(self, value: Any) -> int:
        number = int(value)
        if (not isinstance(value, str) and number != value) or not self.low <= number <= self.high:
            raise ValueError(value)
        return number

    def __str__(self) -> str:
        if self.high < 2**31 - 1:
            return self.requirement()
        return "an integer" if self.low < -1 else f"an integer >= {self.low}"

    def requirement(self) -> str:
        return f"an integer in [{self.low}, {self.high}]"


@dataclass(frozen=True)
class Count(Integer):
    """An integer whose name could pass for a switch, so that True would be a mistake rather than 1."""

    def parse(self, value: Any) -> int:
        if np.asarray(value).dtype == bool:
            raise ValueError(value)
        return super().parse(value)


@dataclass(frozen=True)
class Real(Kind):
    type_name = "float"
    low: float = -math.inf
    high: float = math.inf
    excluded: tuple[float, ...] = ()  # bounds that are not themselves allowed

    def parse(self, value: Any) -> float:
        number = float(value)
        if not (self.low <= number <= self.high and abs(number) <= _LARGEST_FLOAT) or number in self.excluded:
            raise ValueError(value)
        return number

    def format(self, value: float) -> str:
        return f"{float(np.float32(value)):.9g}"

    def __str__(self) -> str:
        if self.high < math.inf:
            return self.requirement()
        if self.low == -math.inf:
            return "a number"
        return f"a number {'>' if self.low in self.excluded else '>='} {self.low:g}"

    def requirement(self) -> str:
        opening = "(" if self.low in self.excluded else "["
        closing = ")" if self.high in self.excluded else "]"
        low, high = max(self.low, -_LARGEST_FLOAT), min(self.high, _LARGEST_FLOAT)
        return f"a number in {opening}{low:g}, {high:g}{closing}"


@dataclass(frozen=True)
class Reals(Kind):
    type_name = "float or list of float"
    each: Real = Real()

    def parse(self, value: Any) -> tuple[float, ...]:
        numbers = tuple(self.each.parse(item) for item in _items(value))
        if not numbers:
            raise ValueError(value)
        return numbers

    def format(self, value: Iterable[float]) -> str:
        texts = (np.format_float_scientific(np.float32(each), trim="-", exp_digits=1) for each in value)
        return f"[{','.join(texts)}]".upper().replace("+", "")

    def __str__(self) -> str:
        return f"{self.each}, or a list of them"

    def requirement(self) -> str:
        return f"{self.each.requirement()}, or a list of them"


class Flag(Kind):
    type_name = "bool"

    def parse(self, value: Any) -> bool:
        return ("false", "true", "0", "1", "0.0", "1.0").index(str(value).lower()) % 2 == 1

    def format(self, value: bool) -> str:
        return str(int(value))

    def __str__(self) -> str:
        return "true or false"


class Choice(Kind):
    def __init__(self, *options: str) -> None:
        self.options = options

    def parse(self, value: Any) -> str:
        return self.options[self.options.index(value)]

    def __str__(self) -> str:
        return f"one of {', '.join(map(repr, self.options))}"


class Choices(Choice):
    def parse(self, value: Any) -> Any:
        names = value.split(",") if isinstance(value, str) else value
        return tuple(Choice.parse(self, name.strip()) for name in names)

    def format(self, value: tuple[str, ...]) -> str:
        return ",".join(value)

    def __str__(self) -> str:
        return f"any of {', '.join(map(repr, self.options))}, joined by commas"


@dataclass(frozen=True)
class Text(Kind):
    description: str
    pattern: str = ".+"

    def parse(self, value: Any) -> str:
        if not re.fullmatch(self.pattern, value):
            raise ValueError(value)
        return str(value)

    def __str__(self) -> str:
        return self.description


class Names(Kind):
    type_name = "str or list of str"

    def parse(self, value: Any) -> tuple[str, ...]:
        names = (value,) if isinstance(value, str) else tuple(value)
        if not all(isinstance(name, str) for name in names):
            raise TypeError(value)
        return names

    def __str__(self) -> str:
        return "a name or a list of names"


class Directions(Kind):
    type_name = "sequence of int or dict"

    def parse(self, value: Any) -> tuple[int, ...] | dict[str, int]:
        direction = Integer(-1, 1).parse
        if isinstance(value, str) and value.lstrip().startswith("{"):
            value = ast.literal_eval(value.strip())
        if isinstance(value, Mapping):
            return {str(name): direction(each) for name, each in value.items()}
        return tuple(map(direction, _items(value)))

    def format(self, value: Any) -> str:
        return repr(value) if isinstance(value, dict) else f"({','.join(map(str, value))})"

    def __str__(self) -> str:
        return "-1, 0 or 1 for each feature, as a sequence or as a dict by name"


class FeatureGroups(Kind):
    type_name = "list of lists"

    def parse(self, value: Any) -> tuple[tuple[int | str, ...], ...]:
        groups = _items(value)
        if any(isinstance(group, str) for group in groups):
            raise TypeError(value)
        index = Integer(0).parse
        return tuple(
            tuple(str(each) if isinstance(each, str) else index(each) for each in group) for group in groups
        )

    def format(self, value: Any) -> str:
        groups = (f"[{','.join(map(repr, group))}]" for group in value)
        return f"[{','.join(groups)}]" if value else ""

    def __str__(self) -> str:
        return "a list of lists of feature numbers or names"
