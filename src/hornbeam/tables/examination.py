"""One pass over a training file that settles every column's kind, and keeps the cells if they fit."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import repeat

import pyarrow as pa

from hornbeam.tables.columns import Column, ColumnReader, Kind
from hornbeam.tables.inference import categorical_column, choose_kind, is_identifier, refuse_early
from hornbeam.tables.source import Source, read_ahead
from hornbeam.tables.spelling import show_all
from hornbeam.tables.survey import Role, Survey

_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # the row numbers that pandas and R write
_CELLS_PER_ROW = 4  # what a fit needs for each row besides its cells


class Examination:
    """`roles` and `ignored` use the file's own names. No more than `most_cells` are kept in memory."""

    def __init__(
        self,
        source: Source,
        roles: Mapping[str, Role],
        ignored: Collection[str],
        most_cells: int,
        threads: int,
    ) -> None:
        self.source, self._roles, self._ignored, self._most_cells = source, roles, ignored, most_cells
        self.surveys: dict[str, Survey] = {}
        self.left_out: dict[str, list[str]] = defaultdict(list)  # names, by reason
        self.n_rows = 0
        self._pieces: dict[str, list[tuple[int, pa.Array]]] | None = {}
        with ThreadPoolExecutor(threads) as pool:
            self._read(pool)
            if not self.n_rows:
                raise source.error("There are no rows below the header.")
            # A column that began with plain numbers may turn out to hold codes, whose text is then needed.
            partial = [each for each in self.surveys.values() if each.is_tally_partial]
            if again := [each.name for each in partial if choose_kind(each) is Kind.CATEGORY]:
                self._read(pool, again)
        pa.default_memory_pool().release_unused()
        columns = self._choose_columns()
        self.reader = ColumnReader(source, columns, [column.name for column in columns])

    @property
    def is_in_memory(self) -> bool:
        return self._pieces is not None

    def _wanted_names(self) -> list[str]:
        names = [name for name in self.source.names if name not in self._ignored]
        names = [name for name in names if name in self._roles or not _UNNAMED.fullmatch(name)]
        if len(set(names)) < len(names):
            repeated = dict.fromkeys(name for name in names if names.count(name) > 1)
            raise self.source.error(
                f"Several columns are called {show_all(repeated)}. Rename or --ignore them."
            )
        return names

    def _read(self, pool: Executor, again: Sequence[str] | None = None) -> None:
        for name in again or ():
            del self.surveys[name]
        for batch in read_ahead(self.source.batches(again)):
            names = again or self._wanted_names()
            for name in names:
                if name not in self.surveys:
                    role = self._roles.get(name, Role())
                    self.surveys[name] = Survey(self.source, name, role, tallies_all=bool(again))
                    if self._pieces is not None:
                        self._pieces[name] = [(0, pa.nulls(batch.start))] if batch.start else []
            surveys, cells = [self.surveys[name] for name in names], [batch[name] for name in names]
            pieces = list(pool.map(Survey.add, surveys, cells, repeat(batch.start)))
            for survey in surveys:
                refuse_early(survey)
            self.n_rows = batch.start + batch.n_rows
            if self._pieces is None or self.n_rows * (len(names) + _CELLS_PER_ROW) > self._most_cells:
                self._pieces = None
                continue
            for name, piece in zip(names, pieces, strict=True):
                self._pieces[name].append((batch.start, piece))

    def _choose_columns(self) -> list[Column]:
        columns = []
        for survey in map(self.surveys.__getitem__, self._wanted_names()):
            if (kind := choose_kind(survey)) is None:
                self.left_out["empty"].append(survey.name)
            elif kind is not Kind.CATEGORY:
                columns.append(Column(survey.name, kind, ignores_text=survey.role.is_numeric))
            elif is_identifier(survey):
                self.left_out["no value repeats"].append(survey.name)
            else:
                columns.append(categorical_column(survey))
        for name in self.source.names:
            if name not in self.surveys and name not in self._ignored:
                self.left_out["no name"].append(name)
        return columns

    def whole_table(self) -> pa.Table:
        """The kept cells, which it gives up. Only if `is_in_memory`."""
        assert self._pieces is not None
        pieces, self._pieces = self._pieces, None
        return pa.table({name: self._joined(name, pieces.pop(name)) for name in self.reader.columns})

    def _joined(self, name: str, pieces: list[tuple[int, pa.Array]]) -> pa.ChunkedArray:
        chunks = [self.reader.convert_column(name, piece, start) for start, piece in pieces]
        if len({chunk.type for chunk in chunks}) > 1:  # floats of both widths
            chunks = [chunk.cast(pa.float64()) for chunk in chunks]
        return pa.chunked_array(chunks)
