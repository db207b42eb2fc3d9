"""One pass over a training file that settles every column's kind, and keeps the cells."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import repeat

import pyarrow as pa

from hornbeam.cli.readers.column_stats import Role, Survey
from hornbeam.cli.readers.columns import Column, ColumnReader, Kind
from hornbeam.cli.readers.identifiers import holds_numbered_ids, holds_text_ids, may_name_an_id
from hornbeam.cli.readers.inference import categorical_column, choose_kind, refuse_early
from hornbeam.cli.readers.source import Batch, Source, read_ahead
from hornbeam.cli.readers.spelling import show_all
from hornbeam.cli.readers.spool import Spool

_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # the row numbers that pandas and R write


class SchemaInference:
    """`roles` and `ignored` use the file's own names."""

    def __init__(
        self,
        source: Source,
        roles: Mapping[str, Role],
        ignored: Collection[str],
        spool: Spool,
        threads: int,
    ) -> None:
        self.source, self._roles, self._ignored, self._spool = source, roles, ignored, spool
        self.surveys: dict[str, Survey] = {}
        self.left_out: dict[str, list[str]] = defaultdict(list)  # names, by reason
        self.n_rows = 0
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

    def _wanted_names(self) -> list[str]:
        names = [name for name in self.source.names if name not in self._ignored]
        names = [name for name in names if name in self._roles or not _UNNAMED.fullmatch(name)]
        if len(set(names)) < len(names):
            repeated = dict.fromkeys(name for name in names if names.count(name) > 1)
            raise self.source.error(
                f"Several columns are called {show_all(repeated)}. Rename or --ignore them."
            )
        return names

    def _read(self, pool: Executor, codes: Collection[str] = ()) -> None:
        self.surveys.clear()
        self._spool.close()
        for batch in read_ahead(self.source.batches()):
            names = self._wanted_names()
            for name in names:
                if name not in self.surveys:
                    role = self._roles.get(name, Role())
                    self.surveys[name] = Survey(self.source, name, role, name in codes, may_name_an_id(name))
            surveys, cells = [self.surveys[name] for name in names], [batch[name] for name in names]
            compact = dict(zip(names, pool.map(Survey.add, surveys, cells, repeat(batch.start)), strict=True))
            for survey in surveys:
                refuse_early(survey)
            self.n_rows = batch.start + batch.n_rows
            self._spool.add(Batch(batch.start, batch.n_rows, compact))

    def _choose_columns(self) -> list[Column]:
        columns = []
        for survey in map(self.surveys.__getitem__, self._wanted_names()):
            if (kind := choose_kind(survey)) is None:
                self.left_out["empty"].append(survey.name)
            elif kind is Kind.NUMBER and holds_numbered_ids(survey):
                self.left_out["an id; see --numeric"].append(survey.name)
            elif kind is not Kind.CATEGORY:
                columns.append(Column(survey.name, kind, ignores_text=survey.role.is_numeric))
            elif holds_text_ids(survey):
                self.left_out["an id; see --categorical"].append(survey.name)
            else:
                columns.append(categorical_column(survey))
        for name in self.source.names:
            if name not in self.surveys and name not in self._ignored:
                self.left_out["no name"].append(name)
        return columns

    def tables(self, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The kept cells, of these columns or all. If they are in memory, it gives them up."""
        return (self.reader.convert(batch, names) for batch in self._spool.batches())

    def whole_table(self) -> pa.Table:
        return pa.concat_tables(self.tables(), promote_options="permissive")
