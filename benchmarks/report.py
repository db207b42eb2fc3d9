"""Results as Markdown tables, which read well in a terminal and paste into the docs."""

import statistics
from collections.abc import Iterable, Sequence


class Report:
    """A table that prints each row as soon as it is measured. Pad a heading to widen its column."""

    def __init__(self, title: str, headings: Sequence[str]) -> None:
        self._widths = [max(len(heading), 8) for heading in headings]
        self._widths[0] = max(self._widths[0], 18)
        print(f"\n{title}\n")
        self.add(*headings)
        self.add(*("-" * width for width in self._widths))

    def add(self, *cells: str) -> None:
        padded = [cell.ljust(width) for cell, width in zip(cells, self._widths, strict=True)]
        print(f"| {' | '.join(padded)} |", flush=True)


def format_seconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def format_ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def geometric_mean(ratios: Iterable[float | None]) -> float | None:
    """Of the ratios that were measured."""
    measured = [ratio for ratio in ratios if ratio is not None]
    return statistics.geometric_mean(measured) if measured else None
