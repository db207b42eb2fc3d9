"""What the commands say besides their results: notes, warnings and errors, a line each."""

import contextlib
import os
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping

import typer

_INTERRUPTED, _TERMINATED, _PIPE_CLOSED = 130, 143, 141  # as a shell reports those signals


def say(text: str) -> None:
    """On standard error, which leaves standard output to the results."""
    print(printable(" ".join(text.splitlines())), file=sys.stderr)


def say_all(texts: Iterable[str]) -> None:
    for text in texts:
        say(text)


def printable(text: str) -> str:
    """A cell or a column name must not be able to steer the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def print_ranking(title: str, values: Mapping[str, float]) -> None:
    print(title)
    for name, value in sorted(values.items(), key=lambda each: -each[1]):
        print(f"{value:>10.4g}  {printable(name)}")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextlib.contextmanager
def one_line_errors() -> Iterator[None]:
    """Also makes a request to terminate unwind, so that drafts and disk pages are removed."""
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(_TERMINATED))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            yield
            sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(_PIPE_CLOSED) from None
    except KeyboardInterrupt:
        say("Interrupted.")
        raise typer.Exit(_INTERRUPTED) from None
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        say(f"Error: {_describe(error)}")
        raise typer.Exit(1) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


def _describe(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return (
            "Out of memory. For `train`, a smaller --memory moves the features to disk, but not the labels."
        )
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
