"""Schema inference: one pass over a training file settles every column's kind, and keeps the cells."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from hornbeam.cli.messages import flag, show_all
from hornbeam.cli.readers import cells, kinds, numbers
from hornbeam.cli.readers.column_stats import ColumnStats, Role, is_monotone
from hornbeam.cli.readers.columns import Column, ColumnReader, Kind
from hornbeam.cli.readers.source import Batch, Source
from hornbeam.cli.readers.spool import Spool
from hornbeam.cli.readers.totals import without_totals
from hornbeam.runtime.threads import parallel_map, read_ahead

_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # the row numbers that pandas and R write
_ID_NAME = re.compile(r"(?i:(^|[\W_])([ug]u)?id$|^id[\W_]|^index$)|[a-z]I[dD]$")
_FEWEST_IDS = 20
_DISTINCT_SHARE = 0.95  # real files repeat a few rows


class SchemaInference:
    """`roles` and `ignored` use the file's own names."""

    def __init__(
        self, source: Source, roles: Mapping[str, Role], ignored: Collection[str], spool: Spool, threads: int
    ) -> None:
        self.source, self._roles, self._ignored, self._spool = source, roles, ignored, spool
        self.stats: dict[str, ColumnStats] = {}
        self.left_out: dict[str, list[str]] = defaultdict(list)  # names, by reason
        self.n_rows = 0
        names = [name for name in self._wanted_names() if not roles.get(name, Role()).is_categorical]
        numbers.settle_decimal_mark(source, names)
        self._read(threads)
        if not self.n_rows:
            raise source.error("There are no rows below the header.")
        # A column that began with plain numbers may turn out to hold codes, whose text is then needed.
        partial = [each for each in self.stats.values() if each.lacks_texts]
        if again := [each.name for each in partial if kinds.choose_kind(each) is Kind.CATEGORY]:
            self._read(threads, again)
        columns = self._choose_columns()
        for each in self.stats.values():
            each.first_rows.clear()
        pa.default_memory_pool().release_unused()
        self.reader = ColumnReader(source, columns, [column.name for column in columns])
        self.reader.date_orders |= {each.name: each.date_format.order for each in columns if each.date_format}

    def tables(self, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The kept cells, of these columns or all. If they are in memory, they can be read only once."""
        return (self.reader.convert(batch, names) for batch in self._spool.batches())

    def whole_table(self) -> pa.Table:
        return pa.concat_tables(self.tables(), promote_options="permissive")

    def _wanted_names(self) -> list[str]:
        names = [name for name in self.source.names if name not in self._ignored]
        names = [name for name in names if name in self._roles or not _UNNAMED.fullmatch(name)]
        if len(set(names)) < len(names):
            repeated = dict.fromkeys(name for name in names if names.count(name) > 1)
            raise self.source.error(
                f"Several columns are called {show_all(repeated)}. Rename or --ignore them."
            )
        return names

    def _read(self, threads: int, codes: Collection[str] = ()) -> None:
        self.stats.clear()
        self._spool.close()
        for batch in read_ahead(without_totals(self.source)):
            names = self._wanted_names()
            for at, name in enumerate(names):
                if name not in self.stats:
                    suggests_id = at < 3 or name.lower().endswith("id") or bool(_ID_NAME.search(name))
                    role = self._roles.get(name, Role())
                    self.stats[name] = ColumnStats(self.source, name, role, name in codes, suggests_id)
            work = [(self.stats[name], batch[name], batch.start) for name in names]
            compact = parallel_map(lambda each: ColumnStats.add(*each), work, threads)
            for name in names:
                kinds.refuse_early(self.stats[name])
            self.n_rows = batch.start + batch.n_rows
            self._spool.add(Batch(batch.start, batch.n_rows, dict(zip(names, compact, strict=True))))

    def _choose_columns(self) -> list[Column]:
        columns: list[Column] = []
        for stats in map(self.stats.__getitem__, self._wanted_names()):
            is_declared = stats.role.is_categorical or stats.role.is_numeric or stats.role.is_target
            may_be_id = stats.n_filled > _FEWEST_IDS and not (is_declared or stats.role.is_needed)
            if (kind := kinds.choose_kind(stats)) is None:
                self.left_out["empty"].append(stats.name)
            elif kind is Kind.DATE:
                columns.append(kinds.date_column(stats))
            elif kind is Kind.NUMBER and may_be_id and self._holds_numbered_ids(stats, is_first=not columns):
                self.left_out["an id; see --numeric"].append(stats.name)
            elif kind is Kind.NUMBER:
                columns.append(Column(stats.name, kind, ignores_text=stats.role.is_numeric))
            elif may_be_id and _holds_text_ids(stats):
                self.left_out["an id; see --categorical"].append(stats.name)
            else:
                columns.append(kinds.categorical_column(stats))
        for name in self.source.names:
            if name not in self.stats and name not in self._ignored:
                self.left_out["no name"].append(name)
        return columns

    def _holds_numbered_ids(self, stats: ColumnStats, is_first: bool) -> bool:
        """Whether a column only numbers the rows. In a file sorted by the target, it leaks the target."""
        values = self._first_numbers(stats)
        distinct = np.unique(known := values[values == values])
        if len(distinct) < _DISTINCT_SHARE * max(len(known), 1) or (distinct != np.rint(distinct)).any():
            return False
        density = len(distinct) / (distinct[-1] - distinct[0] + 1)
        # Scattered ids look like prices, so only a name tells them. Density tells `userid` from `paid`.
        if _ID_NAME.search(stats.name) or (density > 0.5 and stats.name.lower().endswith("id")):
            return True
        if len(self.stats) <= 2:  # the only feature
            return False
        # Where rows were deleted, the first few numbers may be among them.
        counts_from_one = density > 0.5 and 0 <= distinct[0] <= 1 + 10 * (1 - density)
        are_years = distinct[0] >= 1500 and distinct[-1] <= 2100
        if are_years or not (is_first or is_monotone(known)):
            return False
        pattern = self._target_pattern(values)
        if counts_from_one and (pattern == "sorted" or (is_first and pattern is None)):
            return True
        if density > 0.5 and pattern == "sorted":
            raise stats.error(
                "counts up in the order of the target, so it may only number the rows. Pass "
                f"{flag('ignore', stats.name)} if it does, or {flag('numeric', stats.name)} if not"
            )
        if counts_from_one or pattern == "sorted":
            stats.note("is kept as a feature, which is wrong if it only numbers the rows", "ignore")
        return False

    def _first_numbers(self, stats: ColumnStats) -> np.ndarray:
        parts = (numbers.read_floats(each, self.source.options.decimal) for each in stats.first_rows)
        return np.concatenate([[], *(each.to_numpy(zero_copy_only=False) for each in parts)])

    def _target_pattern(self, keys: np.ndarray) -> Literal["sorted", "trend"] | None:
        """How the target runs in the order of these keys. A trend, as with age, suggests a feature."""
        target = next((each for each in self.stats.values() if each.role.is_target), None)
        if target is None or not target.n_filled or len(labels := self._first_numbers(target)) != len(keys):
            return None
        if are_words := not target.counts["number"]:
            text = pa.concat_arrays([cells.as_text(each) for each in target.first_rows])
            labels = text.dictionary_encode().indices.to_numpy(zero_copy_only=False)
        labels = labels[np.argsort(keys, kind="stable")]
        labels = labels[labels == labels]
        n_classes, steps = len(np.unique(labels)), np.sign(np.diff(labels))
        n_changes = np.count_nonzero(steps)
        is_grouped = n_changes < min(2 * n_classes, len(labels) / 5)
        if is_grouped or (not are_words and abs(steps.sum()) > 0.9 * n_changes):
            return "sorted"
        if are_words or n_classes <= _FEWEST_IDS:
            return None
        ranks = labels.argsort(kind="stable").argsort()
        return "trend" if np.corrcoef(ranks[1:], ranks[:-1])[0, 1] > 0.5 else None


def _holds_text_ids(stats: ColumnStats) -> bool:
    """Whether no text repeats or, under a name such as `user_id`, hardly any."""
    share = _DISTINCT_SHARE if _ID_NAME.search(stats.name) else 1
    return stats.texts.has_given_up or len(stats.distinct_texts()) >= share * stats.n_filled
