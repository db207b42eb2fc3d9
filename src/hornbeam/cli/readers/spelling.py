"""When two spellings of a column name or a value are the same, and how to show one in a message."""

import functools
import re
import shlex
import unicodedata
from collections.abc import Iterable

_INVISIBLE = re.compile("[\0\u00ad\u200b\ufeff]")
_BETWEEN_WORDS = re.compile(r"[\s_-]+")
_LONGEST_SHOWN = 60


def tidy(text: str) -> str:
    """Without the differences that nobody can see."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(text.split())


def fold(text: str) -> str:
    """The same for spellings that differ in letter case, letter width or a final full stop."""
    folded = unicodedata.normalize("NFKC", tidy(text)).casefold()
    return folded[:-1] if folded.endswith(".") and folded[-2:-1].isalpha() else folded


@functools.lru_cache(2**16)
def fold_name(name: str) -> str:
    """The same for `signed_up`, `Signed Up` and `SignedUp`."""
    return _BETWEEN_WORDS.sub("", fold(name))


def show(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "...")


def show_all(texts: Iterable[str], most: int = 8) -> str:
    texts = list(texts)
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(show, texts[:most])) + more


def flag(name: str, value: str) -> str:
    """An option as it can be pasted into a shell."""
    return f"--{name} {shlex.quote(value) if value.isprintable() else show(value)}"
