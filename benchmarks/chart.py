"""The README's chart: hornbeam's lead on each workload, as an SVG.

It has no background, and only mid-tones, so that it reads on a light page and on a dark one.
"""

import math
from collections.abc import Iterator, Sequence
from html import escape

from benchmarks.outcomes import Outcome
from benchmarks.report import geometric_mean

_INK = "#737d88"
_SERIES = {"over XGBoost": "#3b82d6", "over the fastest peer": "#d0701c"}
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 720, 140, 50, 62, 30
_ROW, _BAR = 32, 12


def _text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(content)}</text>'


def _bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{length:.1f}" height="{_BAR}" rx="2" fill="{colour}"/>'


def _legend() -> Iterator[str]:
    for place, (name, colour) in enumerate(_SERIES.items()):
        yield _bar(_LEFT + 130 * place, 34, _BAR, colour)
        yield _text(_LEFT + 130 * place + _BAR + 6, 44.5, name)


def _axis(largest: float, unit: float, bottom: float) -> Iterator[str]:
    """The line at 1, where hornbeam would only draw level, is the strong one."""
    step = max(math.ceil(largest / 8), 1)
    for ratio in sorted({1, *range(step, int(largest) + 1, step)}):
        x, opacity = _LEFT + ratio * unit, 1 if ratio == 1 else 0.2
        yield f'<path d="M{x:.1f} {_TOP - 4}V{bottom}" stroke="{_INK}" opacity="{opacity}"/>'
        yield _text(x, bottom + 16, f"{ratio}x", 'text-anchor="middle"')


def draw_chart(outcomes: Sequence[Outcome], threads: int) -> str:
    """The workloads in falling order of their lead over XGBoost, and then their mean."""
    rows = [(each.name, each.leads) for each in sorted(outcomes, key=lambda each: -(each.leads[0] or 0))]
    over_xgboost, over_fastest = map(geometric_mean, zip(*(leads for _, leads in rows), strict=True))
    rows.append(("geometric mean", (over_xgboost, over_fastest)))
    largest = max(1, *(lead or 0 for _, leads in rows for lead in leads))
    unit, bottom = (_WIDTH - _LEFT - _RIGHT) / largest, _TOP + _ROW * len(rows)
    title = f"hornbeam's training speed on {threads} thread{'s' * (threads > 1)}, binning included"

    parts = [f"<title>{escape(title)}</title>", _text(_LEFT, 20, title, 'font-size="15" font-weight="bold"')]
    parts += [*_legend(), *_axis(largest, unit, bottom)]
    for place, (name, leads) in enumerate(rows):
        top, weight = _TOP + _ROW * place, 'font-weight="bold"' if place == len(outcomes) else ""
        parts.append(_text(_LEFT - 8, top + _BAR + 5, name, f'text-anchor="end" {weight}'))
        for y, lead, colour in zip((top, top + _BAR + 1), leads, _SERIES.values(), strict=True):
            if lead is not None:
                parts.append(_bar(_LEFT, y, lead * unit, colour))
                parts.append(
                    _text(_LEFT + lead * unit + 5, y + 10, f"{lead:.1f}x", f'font-size="12" {weight}')
                )
    height = bottom + _BOTTOM
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" role="img" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="system-ui, sans-serif" font-size="13" fill="{_INK}">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])
