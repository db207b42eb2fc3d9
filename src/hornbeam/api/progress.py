"""A fit's time limit, and the progress bar that the callbacks and Auto draw."""

import importlib.util
import math
import numbers
import sys
import threading
import time
from datetime import timedelta
from typing import Any

from hornbeam.errors import XGBoostError
from hornbeam.runtime.config import get_config
from hornbeam.runtime.kernels import Task

QUIET_SECONDS = 0.5  # shorter work neither draws nor imports anything
REDRAW_SECONDS = 0.2
_WORK_PER_DRAWING = 30  # the least ratio of working time to drawing time, since a status can be costly


def clock() -> float:
    """The time in seconds, less any spent compiling kernels, which must not use up a fit's time limit."""
    return time.perf_counter() - Task.seconds_compiling


class Deadline:
    """The moment `time_limit` seconds from now. With None, there is no limit."""

    def __init__(self, time_limit: float | None) -> None:
        if time_limit is not None and (
            isinstance(time_limit, bool) or not isinstance(time_limit, numbers.Real) or not time_limit > 0
        ):
            raise XGBoostError(f"time_limit must be a positive number of seconds, not {time_limit!r}.")
        self.time_limit = math.inf if time_limit is None else float(time_limit)
        self._start = clock()

    @property
    def elapsed(self) -> float:
        return clock() - self._start

    @property
    def remaining(self) -> float:
        return max(self.time_limit - self.elapsed, 0.0)


class _Terminal:
    """One line of standard error, drawn over itself."""

    def __init__(self, console: Any) -> None:
        self._console, self._line, self._blank = console, "", ""

    def show(self, renderable: Any) -> None:
        self._blank = " " * (width := self._console.width - 1)  # a full line would wrap
        with self._console.capture() as captured:
            self._console.print(renderable, width=width)
        self._line = captured.get().partition("\n")[0]
        self.restore()

    def restore(self) -> None:
        self._write(self._line)

    def hide(self) -> None:
        self._write(f"{self._blank}\r")

    def _write(self, text: str) -> None:
        self._console.file.write(f"\r{text}")
        self._console.file.flush()

    close = hide


class _Notebook:
    """One output of the current cell, updated in place. It needs no widgets."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, renderable: Any) -> None:
        if self._handle is None:
            self._handle = importlib.import_module("IPython.display").display(renderable, display_id=True)
        else:
            self._handle.update(renderable)

    def hide(self) -> None:
        """Printed text goes to another output, so there is no need."""

    restore = hide

    def close(self) -> None:
        if self._handle is not None:
            self._handle.update({"text/plain": "", "text/html": ""}, raw=True)


def _open_screen() -> _Terminal | _Notebook | None:
    """Where to draw, if anywhere. The workers of a parallel search would draw over each other."""
    multiprocessing = sys.modules.get("multiprocessing")
    is_child = multiprocessing is not None and multiprocessing.parent_process()
    if is_child or threading.current_thread() is not threading.main_thread():
        return None
    if not importlib.util.find_spec("rich"):  # a fit must not fail for want of a bar
        return None
    if (ipython := sys.modules.get("IPython")) and hasattr(ipython.get_ipython(), "kernel"):
        return _Notebook()
    if not (hasattr(sys.stderr, "isatty") and sys.stderr.isatty()):
        return None
    from rich.console import Console

    console = Console(stderr=True)
    return None if console.is_dumb_terminal else _Terminal(console)


class ProgressLine:
    """A bar with a status and the time left, on a terminal or in a notebook only. `close` removes it.

    Call `update` whenever `is_due`, which is cheap to ask.
    """

    def __init__(self, enabled: bool = True, deadline: Deadline | None = None) -> None:
        self._deadline = deadline or Deadline(None)
        self._next_drawing = clock() + QUIET_SECONDS if enabled and get_config()["verbosity"] else math.inf
        self._first_seen: tuple[float, float] | None = None  # a time, and the share that was done by then
        self._due_since = math.inf
        self._screen: _Terminal | _Notebook | None = None

    @property
    def is_due(self) -> bool:
        if clock() < self._next_drawing:
            return False
        self._screen = self._screen or _open_screen()
        if self._screen is None:
            self.close()
        self._due_since = clock()
        return self._screen is not None

    def note(self, done: float) -> None:
        """Time the work from here, so that what came before does not enter the estimate."""
        self._first_seen = clock(), done

    def update(self, done: float, status: str) -> None:
        """Draw, with `done` as the share of the work that is finished."""
        if self._screen is not None:
            time_spent = self._deadline.elapsed / self._deadline.time_limit
            self._screen.show(_layout(max(done, time_spent), status, self._seconds_left(done)))
            self._next_drawing = clock() + max(
                REDRAW_SECONDS, _WORK_PER_DRAWING * (clock() - self._due_since)
            )

    def _seconds_left(self, done: float) -> float:
        seconds, share = self._deadline.elapsed, done
        if self._first_seen is not None and done > self._first_seen[1]:
            seconds, share = clock() - self._first_seen[0], done - self._first_seen[1]
        return min(seconds / share * max(1 - done, 0) if share else math.inf, self._deadline.remaining)

    def hide(self) -> None:
        """Make room for printed lines, until `restore` or `update`."""
        if self._screen is not None:
            self._screen.hide()

    def restore(self) -> None:
        if self._screen is not None:
            self._screen.restore()

    def close(self) -> None:
        screen, self._screen, self._next_drawing = self._screen, None, math.inf
        if screen is not None:
            screen.close()


def _layout(done: float, status: str, seconds_left: float) -> Any:
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table
    from rich.text import Text

    left = str(timedelta(seconds=math.ceil(seconds_left))) if seconds_left < 1e9 else "-:--:--"
    line = Table.grid(Column(max_width=30), Column(no_wrap=True), Column(no_wrap=True), padding=(0, 2))
    line.add_row(ProgressBar(total=1, completed=done), Text(status), Text(f"{left} left", "cyan"))
    return line
