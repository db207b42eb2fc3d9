"""Wording and printing what the commands say."""

import shlex
import sys
from collections.abc import Iterable, Mapping

_LONGEST_SHOWN = 60


def say(text: str) -> None:
    """Print one line on standard error, which leaves standard output to the results."""
    print(printable(" ".join(text.splitlines())), file=sys.stderr)


def printable(text: str) -> str:
    """A cell or a column name must not be able to steer the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def print_ranking(title: str, values: Mapping[str, float]) -> None:
    print(title)
    for name, value in sorted(values.items(), key=lambda each: -each[1]):
        print(f"{value:>10.4g}  {printable(name)}")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def show(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "...")


def show_all(texts: Iterable[str], most: int = 8) -> str:
    texts = list(texts)
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(show, texts[:most])) + more


def flag(name: str, value: str) -> str:
    """An option as it can be pasted into a shell."""
    return f"--{name} {shlex.quote(value) if value.isprintable() else show(value)}"
