"""Finding a row that sums the others, as spreadsheets put below or above a table."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hornbeam.cli.readers import cells
from hornbeam.cli.readers.numbers import read_floats
from hornbeam.cli.readers.source import Batch, Source

_LAST_ROWS = 3  # an average or a remark may follow the totals
_ROUNDING = 0.01  # a spreadsheet sums the values, and then saves them rounded

Floats = NDArray[np.float64]


def without_totals(source: Source, columns: Sequence[str] | None = None) -> Iterator[Batch]:
    """The source's batches, less a row of totals at either end. Without a flag, such a row raises."""
    batches = source.batches(columns)
    if source.options.drop_total is False or (held := next(batches, None)) is None:
        yield from batches
        return
    following = next(batches, None)
    whole_file = [held] if following is None else None

    @functools.cache
    def sums_of(names: tuple[str, ...]) -> tuple[Floats, Floats]:
        """Each column's sum and count. Only a row that looks like totals costs this second pass."""
        sums, counts = np.zeros(len(names)), np.zeros(len(names))
        for batch in whole_file or source.batches(columns):
            values = _numbers(source, batch, names)
            sums, counts = sums + np.nansum(values, axis=0), counts + (values == values).sum(axis=0)
        return sums, counts

    names = _numeric_in(source, held.slice(0, 1))
    values = _numbers(source, held, names)
    is_total = _sums_the_others(values[:1], values[1:], functools.partial(sums_of, names), bool(whole_file))
    if is_total and _should_drop(source, "The first row"):
        held = held.slice(1, held.n_rows)
    previous = held.slice(0, 0)
    for batch in itertools.chain([following] if following else [], batches):
        if held.n_rows:
            yield held
        previous, held = held, replace(batch, start=held.start + held.n_rows)

    first = max(held.n_rows - _LAST_ROWS, 0)
    if (own := _numeric_in(source, held.slice(first, held.n_rows))) != names or not whole_file:
        names, values = own, np.concatenate([_numbers(source, each, own) for each in (previous, held)])
    for back in range(held.n_rows - first, 0, -1):
        sums = functools.partial(sums_of, names)
        is_total = _sums_the_others(values[-back:], values[:-back], sums, bool(whole_file))
        if is_total or (back == 1 and _is_labelled_total(held)):
            row = held.n_rows - back
            if _should_drop(source, f"Data row {held.start + row + 1:,}"):
                held = held.slice(0, row)
            break
    if held.n_rows:
        yield held


def _numeric_in(source: Source, rows: Batch) -> tuple[str, ...]:
    decimal = source.options.decimal
    return tuple(
        name for name, raw in rows.columns.items() if read_floats(raw, decimal).null_count < len(raw)
    )


def _numbers(source: Source, batch: Batch, names: Sequence[str]) -> Floats:
    values = np.empty((batch.n_rows, len(names)), order="F")
    for at, name in enumerate(names):
        values[:, at] = read_floats(batch[name], source.options.decimal).to_numpy(zero_copy_only=False)
    return values


@np.errstate(all="ignore")
def _sums_the_others(
    rows: Floats, nearby: Floats, file_sums: Callable[[], tuple[Floats, Floats]], is_cheap: bool
) -> bool:
    """Whether the first of `rows` holds the sums of the file's other rows, of which `nearby` is a sample."""
    row = rows[0]
    stands_out = np.abs(row) > 2 * np.fmax.reduce(np.abs(nearby), initial=0)
    if len(nearby) < 2 or not (is_cheap or stands_out.any()):
        return False
    sums, counts = file_sums()
    sums, counts = sums - np.nansum(rows, axis=0), counts - (rows == rows).sum(axis=0)
    is_sum = (row != 0) & np.isclose(row, sums, _ROUNDING, 0)
    is_mean = (row != 0) & np.isclose(row, sums / counts, _ROUNDING, 0)
    # A sum of signed values need not stand out. Then it must be exact, to more digits than chance allows.
    is_exact = (row % 0.25 != 0) & np.isclose(row, sums, 1e-9, 0) & ~(nearby == row).any(axis=0)
    n_cells = np.count_nonzero((row == row) & ((row != 0) | (sums != 0)))
    return bool(
        ((is_sum & stands_out).any() or is_exact.sum() > 1) and 2 * (is_sum | is_mean).sum() >= n_cells
    )


def _is_labelled_total(batch: Batch) -> bool:
    """Totals of a sheet that was filtered afterwards do not add up, but may still say what they are."""
    texts = [raw for raw in batch.columns.values() if raw.type == pa.string()]
    words = [(raw, cells.fold(text)) for raw in texts if (text := raw[-1].as_py() or "").lower().islower()]
    if len(words) != 1 or words[0][1].rstrip("s:").rpartition(" ")[2] != "total":
        return False
    return words[0][0].index(words[0][0][-1]).as_py() == batch.n_rows - 1


def _should_drop(source: Source, row: str) -> bool:
    if source.options.drop_total:
        source.note(f"{row} holds totals, and was left out.")
    elif source.options.is_legacy:
        source.note(f"{row} seems to hold totals (see --drop-total).")
    else:
        raise source.error(
            f"{row} seems to hold the totals of the others. Pass --drop-total, or --keep-total if it is data."
        )
    return bool(source.options.drop_total)
