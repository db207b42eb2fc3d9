"""Finding a row that sums the others, as spreadsheets put below or above a table."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hornbeam.cli.readers import cells
from hornbeam.cli.readers.numbers import read_floats
from hornbeam.cli.readers.source import Batch, Source

_LAST_ROWS = 3  # an average or a remark may follow the totals
_FEW_ROWS, _NEARBY_ROWS = 10, 1000
_ROUNDING = 0.01  # a spreadsheet sums the values, and then saves them rounded

Floats = NDArray[np.float64]


def without_totals(source: Source, columns: Sequence[str] | None = None) -> Iterator[Batch]:
    """The source's batches, less a row of totals at either end. Without a flag, such a row raises."""
    if source.options.drop_total is False:
        yield from source.batches(columns)
        return
    start, previous = 0, None
    for batch, following in itertools.pairwise(itertools.chain(source.batches(columns), [None])):
        assert batch is not None
        names, begin, end = list(batch.columns), 0, batch.n_rows
        is_small = previous is None and following is None and end <= _NEARBY_ROWS
        if previous is None:
            head = _numbers(source, batch.slice(0, min(end, _NEARBY_ROWS)), names)
            begin = int(_holds_sums(source, names, head[:1], head[1:], is_small) and _should_drop(source, 0))
        if following is None:
            ends = [
                each.slice(max(each.n_rows - _NEARBY_ROWS, 0), each.n_rows)
                for each in (previous, batch)
                if each
            ]
            tail = np.concatenate([_numbers(source, each, names) for each in ends])
            for back in range(min(end - begin, _LAST_ROWS), 0, -1):
                is_total = _holds_sums(source, names, tail[-back:], tail[:-back], is_small)
                if is_total or (back == 1 and _is_labelled_total(batch)):
                    end -= back * _should_drop(source, batch.start + end - back)
                    break
        if end > begin:
            yield replace(batch.slice(begin, end), start=start)
        start, previous = start + end - begin, batch


def _numbers(source: Source, batch: Batch, names: Sequence[str]) -> Floats:
    columns = [read_floats(batch[name], source.options.decimal).to_numpy(False) for name in names]
    return np.array(columns).reshape(len(names), batch.n_rows).T


@np.errstate(all="ignore")
def _holds_sums(source: Source, names: list[str], rows: Floats, nearby: Floats, is_small: bool) -> bool:
    """Whether the first of `rows` holds the sums of the file's other rows, of which `nearby` is a sample."""
    row = rows[0]
    stands_out = np.abs(row) > 2 * np.fmax.reduce(np.abs(nearby), initial=0)
    # A sum of signed values need not stand out. Then it must be exact, to more digits than chance allows.
    is_fine = (row % 0.25 > 0) & ~(nearby == row).any(axis=0) & (np.fmin.reduce(nearby, initial=0) < 0)
    if len(nearby) < 2 or not (stands_out.any() or (is_small and is_fine.any())):
        return False
    # Only a row that has come this far costs a second pass over the file.
    sums, counts = -np.nansum(rows, axis=0), -(rows == rows).sum(axis=0)
    for batch in source.batches(names):
        values = _numbers(source, batch, list(itertools.compress(names, row == row)))
        sums[row == row] += np.nansum(values, axis=0)
        counts[row == row] += (values == values).sum(axis=0)
    is_sum, is_mean = (np.isclose(row, each, _ROUNDING, 0) & (row != 0) for each in (sums, sums / counts))
    is_proven = (is_sum & stands_out).any() or (is_fine & np.isclose(row, sums, 1e-9, 0)).sum() > 1
    n_cells = np.count_nonzero((row == row) & ((row != 0) | (sums != 0)))
    # Among a few rows, one column adds up by chance too often.
    n_needed = n_cells / 2 if len(nearby) >= _FEW_ROWS else max(n_cells, 2)
    return bool(is_proven and (is_sum | is_mean).sum() >= n_needed)


def _is_labelled_total(batch: Batch) -> bool:
    """Totals of a sheet that was filtered afterwards do not add up, but may still say what they are."""
    texts = [raw for raw in batch.columns.values() if raw.type == pa.string()]
    words = [(raw, cells.fold(text)) for raw in texts if (text := raw[-1].as_py() or "").lower().islower()]
    if len(words) != 1 or words[0][1].rstrip("s:").rpartition(" ")[2] != "total":
        return False
    return words[0][0].index(words[0][0][-1]).as_py() == batch.n_rows - 1


def _should_drop(source: Source, index: int) -> bool:
    row = f"Data row {index + 1:,}"
    if source.options.drop_total:
        source.note(f"{row} holds totals, and was left out.")
    elif source.options.is_legacy:
        source.note(f"{row} seems to hold totals (see --drop-total).")
    else:
        raise source.error(
            f"{row} seems to hold the totals of the others. Pass --drop-total, or --keep-total if it is data."
        )
    return bool(source.options.drop_total)
