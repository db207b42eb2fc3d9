"""Charts as data, which `templates/charts.html` draws.

Only numbers become SVG. Every name and label stays a string for the template to escape and the browser to
lay out, so any script shows and nothing is read as markup.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hornbeam.report.axes import SIZE, Axis
from hornbeam.runtime.spans import F64

STYLES = ("first", "second dashed", "third dotted", "fourth dashed")  # which differ also in grey

_COLUMN_WIDTH, _RUG_HEIGHT = 0.7, 30
_LAYERS = 6  # dots of one path do not darken where they overlap, and those of different paths do
_SWARM_BINS = 80


@dataclass(frozen=True)
class Mark:
    style: str  # CSS classes
    path: str


@dataclass
class Plot:
    title: str
    x: Axis
    y: Axis
    note: str = ""
    marks: list[Mark] = field(default_factory=list)
    legend: list[tuple[str, str]] = field(default_factory=list)  # styles and names

    def line(self, x: Any, y: Any, style: str = "first", name: str = "") -> None:
        if points := _points(self.x.place(x), SIZE - self.y.place(y)):
            self.marks.append(Mark(f"line {style}", f"M{'L'.join(points)}h.01"))
        if name:
            self.legend.append((f"line {style}", name))

    def dots(self, x: Any, y: Any, style: str = "first faint") -> None:
        across, down = self.x.place(x), SIZE - self.y.place(y)
        self.marks += [_dots(across[each::_LAYERS], down[each::_LAYERS], style) for each in range(_LAYERS)]

    def bars(self, edges: F64, heights: F64) -> None:
        across = self.x.place(edges.repeat(2))
        down = SIZE - self.y.place(np.pad(heights.repeat(2), 1))
        self.marks.append(Mark("area first", f"M{'L'.join(_points(across, down))}z"))

    def columns(self, x: Any, heights: F64, name: str) -> None:
        """Separate bars, for places that are 1 apart."""
        across = self.x.place(np.add.outer(x, np.array([-1, -1, 1, 1]) * _COLUMN_WIDTH / 2))
        down = SIZE - self.y.place(np.outer(heights, [0, 1, 1, 0]))
        path = "".join(f"M{'L'.join(_points(*corners))}z" for corners in zip(across, down, strict=True))
        self.marks.append(Mark("area first", path))
        self.legend.append(("area first", name))

    def rug(self, x: Any) -> None:
        places = np.rint(self.x.place(x)).astype(int).tolist()
        self.marks.append(Mark("rug", "".join(f"M{each} {SIZE}V{SIZE - _RUG_HEIGHT}" for each in places)))

    def level(self, y: float, name: str = "") -> None:
        self.line([self.x.low, self.x.high], [y, y], "guide", name)

    def upright(self, x: float, name: str = "") -> None:
        self.line([x, x], [self.y.low, self.y.high], "guide", name)

    def diagonal(self, name: str = "") -> None:
        self.line([self.x.low, self.x.high], [self.x.low, self.x.high], "guide", name)


@dataclass
class Swarms:
    """Named rows of dots over one axis, each as thick as its dots are dense."""

    title: str
    x: Axis
    note: str = ""
    rows: list[tuple[str, list[Mark]]] = field(default_factory=list)

    def point(self, name: str, value: float, style: str = "first") -> None:
        self.rows.append((name, [_dots(self.x.place([value]), np.array([SIZE / 2]), f"{style} large")]))

    def add(self, name: str, values: F64, styles: Any = "first faint") -> None:
        across = self.x.place(values)
        bins = (np.nan_to_num(across) * _SWARM_BINS / SIZE).astype(np.int64)
        counts = np.bincount(bins)
        reach = 0.38 * SIZE * np.sqrt((counts[bins] - 1) / counts.max(initial=20))
        down = SIZE / 2 + reach * np.random.default_rng(0).uniform(-1, 1, len(values))
        styles, layers = np.broadcast_to(styles, len(values)), np.arange(len(values)) % _LAYERS
        # Layer by layer, so that no colour is always on top.
        groups = [
            (style, (styles == style) & (layers == at))
            for at in range(_LAYERS)
            for style in np.unique(styles)
        ]
        self.rows.append(
            (name, [_dots(across[rows], down[rows], style) for style, rows in groups if rows.any()])
        )


def _points(across: F64, down: F64) -> list[str]:
    pairs = np.column_stack([across, down])
    return [f"{x} {y}" for x, y in np.rint(pairs[~np.isnan(pairs).any(axis=1)]).astype(int).tolist()]


def _dots(across: F64, down: F64, style: str) -> Mark:
    """Strokes of no length with round ends, which take a fifth of the bytes of circles."""
    return Mark(f"dots {style}", "".join(f"M{point}h.01" for point in _points(across, down)))
