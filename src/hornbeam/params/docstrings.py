"""The specification's text as entries of a NumPy-style `Parameters` section."""

import functools
from collections.abc import Iterable

from hornbeam.params.parsing import canonical_name
from hornbeam.params.specification import PARAMETERS

_WIDTH = 100


def _wrapped(text: str) -> list[str]:
    """Indented lines. `textwrap` would add milliseconds to the import of every documented class."""
    lines = []
    while len(text) > _WIDTH:
        end = text.rindex(" ", 0, _WIDTH)
        lines.append("    " + text[:end])
        text = text[end + 1 :]
    return [*lines, "    " + text]


@functools.cache
def _entry(spelling: str) -> list[str]:
    name = canonical_name(spelling)
    parameter = PARAMETERS[name]
    default = "optional" if parameter.default in (None, ()) else f"default={parameter.default!r}"
    text = parameter.help
    if parameter.kind.type_name != "bool":
        text += f" Takes {parameter.kind}."
    if others := [f"`{each}`" for each in (name, *parameter.aliases) if each != spelling]:
        text += f" Also called {' or '.join(others)}."
    return [f"{spelling} : {parameter.kind.type_name}, {default}", *_wrapped(text)]


def describe_parameters(names: Iterable[str], indent: int = 0) -> str:
    """The docstring entries of these parameters, in order and without a heading or a final newline.

    A name may be an alias. Every line starts with `indent` spaces.
    """
    return "\n".join(" " * indent + line for name in names for line in _entry(name))
