"""A saved model, and a file's rows as that model reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hornbeam.auto.loading import load_estimator
from hornbeam.cli.messages import count, say, show, show_all
from hornbeam.cli.provenance import Provenance
from hornbeam.cli.readers import numbers
from hornbeam.cli.readers.columns import Column, ColumnReader, Kind
from hornbeam.cli.readers.levels import Levels
from hornbeam.cli.readers.opening import open_table
from hornbeam.cli.readers.options import FileOptions
from hornbeam.cli.readers.source import Batch, Source
from hornbeam.cli.readers.totals import without_totals
from hornbeam.cli.target import read_extra
from hornbeam.data.dates import DateFormat
from hornbeam.data.schema import TIME
from hornbeam.data.text_dates import format_of_seconds, stored_format
from hornbeam.errors import XGBoostError
from hornbeam.model.summaries import get_split_value_histogram
from hornbeam.report.subjects import subject_of
from hornbeam.runtime.threads import read_ahead

_ENOUGH_VALUES = 10  # for their size to say something about the whole column


class SavedModel:
    def __init__(self, path: Path, threads: int | None) -> None:
        try:
            self.estimator: Any = load_estimator(bytearray(path.read_bytes()))
        except XGBoostError as error:
            raise XGBoostError(
                f"{path}: Cannot read this as a model, which is the first argument. {error}"
            ) from None
        self.estimator.set_params(n_jobs=threads)
        subject = subject_of(self.estimator)
        self.schema, self._model = subject.schema, subject.booster.learner.model
        self.provenance, self.n_outputs = Provenance.of(subject.booster), self._model.n_outputs
        self.classes = subject.classes if self._model.num_target <= 1 else None  # not several labels a row
        self.has_base_margin = self._model.trained_with_base_margin

    def open(self, file: Path, options: FileOptions, expected: Sequence[str]) -> Source:
        """Open a file with the flags of training, where the user gave none."""
        stored = self.provenance
        options = replace(
            options,
            encoding=options.encoding or stored.encoding,
            na=(*stored.na, *options.na),
            drop_total=stored.drop_total if options.drop_total is None else options.drop_total,
            is_legacy=stored.version == 1,
        )
        source = open_table(file, options, expected, stored.separator or "")
        if options.quotes is None and source.separator == stored.separator:
            source.options = replace(options, quotes=stored.quotes)
        return source

    def number_column(self, name: str, trained_name: str | None) -> Column:
        stored = self.provenance
        scale = stored.scales.get(trained_name or "")
        return Column(name, Kind.NUMBER, scale=scale, ignores_text=trained_name in stored.numeric)

    def columns(self, names: Sequence[str]) -> list[Column]:
        columns, schema = [], self.schema
        for feature, name in enumerate(names):
            if (categories := schema.categories.get(feature)) is not None:
                columns.append(Column(name, Kind.CATEGORY, Levels(categories.values, lists_all=False)))
            elif schema.kinds[feature] == TIME:
                date_format = self._date_format(feature, name)
                kind, is_auto = schema.time_kinds.get(feature), self._model.n_derived_features > 0
                columns.append(Column(name, Kind.DATE, None, date_format, kind, has_local_hours=is_auto))
            else:
                columns.append(self.number_column(name, name))
        return columns

    def _date_format(self, feature: int, name: str) -> DateFormat | None:
        """Where training recorded no years, the trees' thresholds show them."""
        known = self.provenance.date_formats.get(name) or stored_format(self.schema, feature)
        if known or self.provenance.version or self._model.linear or not self.schema.names:
            return known
        seconds = get_split_value_histogram(self._model, name, as_pandas=False)[:, 0]
        return format_of_seconds(seconds)


class Rows:
    """A file to score. The `ids` and `truths` are read beside the features, as the file's `other_names`.

    `offset` is the column of base margins, if they are to be read.
    """

    def __init__(
        self,
        model: SavedModel,
        file: Path,
        options: FileOptions,
        *,
        ids: Sequence[str] = (),
        truths: Sequence[str] = (),
        offset: str | None = None,
    ) -> None:
        self._model, stored = model, model.provenance
        names = model.schema.names
        self.source = source = model.open(file, options, [*(names or ()), *ids, *truths])
        if offset and not model.has_base_margin:
            raise XGBoostError("This model was trained without offsets, so it takes no --offset.")
        offsets = source.require([offset], "for the offsets") if offset else []
        self._offsets = ColumnReader(
            source, [model.number_column("offset", stored.offset)] * len(offsets), offsets
        )
        self._guessed_encoding = None if options.encoding else stored.encoding
        self.other_names = source.require_listed(ids, "for --id") + source.require(truths, "in the file")
        if len(set(self.other_names)) < len(self.other_names):
            raise XGBoostError(f"The options name a column twice: {show_all(self.other_names)}.")
        own_names = source.require(names, "which the model needs") if names else self._by_position()
        self._reader = ColumnReader(source, model.columns(names or own_names), own_names)
        numeric = [name for name, column in self._reader.columns.items() if column.kind is Kind.NUMBER]
        labels = self.other_names[len(self.other_names) - len(truths) :][model.classes is not None : 2]
        known = stored.decimal if source.separator == stored.separator else None
        numbers.settle_decimal_mark(source, [*numeric, *labels, *offsets], known)
        source.numeric_names = set(numeric) - set(self.other_names)

    def _by_position(self) -> list[str]:
        names = [
            name
            for name in self.source.names
            if name and name not in (*self.other_names, *self._offsets.columns)
        ]
        are_numbers = numbers.read_numbers(pa.array(names, pa.string()), None).null_count == 0
        if are_numbers and names != list(map(str, range(len(names)))):
            raise self.source.error("The first line holds numbers. Put a line of column names above it.")
        if len(set(names)) != (n_features := self._model.schema.n_features):
            raise self.source.error(
                f"The model has no column names, so it takes {count(n_features, 'column')} by position, "
                f"but besides any --id and --target there are {len(set(names))}: {show_all(names)}."
            )
        return names

    def batches(self) -> Iterator[tuple[Batch, pa.Table]]:
        """Each batch as it is in the file, and its features. A file without rows gives one empty batch."""
        names, batch = (
            list(dict.fromkeys([*self._reader.columns, *self._offsets.columns, *self.other_names])),
            None,
        )
        for batch in read_ahead(without_totals(self.source, names)):
            yield batch, self._convert(batch)
        if batch is None:
            yield (batch := Batch(0, 0, {})), self._convert(batch)

    def offsets(self, batch: Batch) -> pa.ChunkedArray | None:
        """The batch's base margins, which are zero if no column was named. None if the model takes none."""
        if self._offsets.columns:
            return self._offsets.convert(batch)["offset"]
        return pa.chunked_array([np.zeros(batch.n_rows)]) if self._model.has_base_margin else None

    def base_margin(self, offsets: pa.ChunkedArray | None) -> np.ndarray | None:
        """Some of the `offsets`, checked, for each of the model's outputs."""
        if offsets is None:
            return None
        values = read_extra("base_margin", next(iter(self._offsets.columns), ""), offsets)
        return values[:, None].repeat(self._model.n_outputs, axis=1)

    def _convert(self, batch: Batch) -> pa.Table:
        n_checked, table = len(self._reader.first_unseen), self._reader.convert(batch)
        for name in list(self._reader.first_unseen)[n_checked:]:
            self._refuse_renamed_levels(name, self._reader.first_unseen[name])
        for at, column in enumerate(self._reader.columns.values()):
            if column.time_kind and column.time_kind.name == "period" and table[at].type != pa.null():
                periods = table[at].to_pandas(date_as_object=False).dt.to_period(column.time_kind.detail)
                table = table.set_column(at, column.name, pa.array(periods))
        return table

    def _refuse_renamed_levels(self, name: str, unseen: list[str]) -> None:
        """New levels are missing values. Old levels in a new form must not be."""
        levels = self._reader.columns[name].levels
        known = [] if levels is None else levels.values.cast(pa.string()).to_pylist()
        if encoding := self._guessed_encoding:
            garbled = {each.encode().decode(encoding, "replace") for each in known}
            if example := next((each for each in unseen if each in garbled), None):
                raise self.source.error(
                    f"Column {show(name)} has {show(example)} if read as {encoding}, the encoding of the "
                    "training file. Pass --encoding utf-8."
                )
        is_renamed = name not in self._reader.with_seen_levels and 1 < len(known) == len(unseen) <= 20
        if is_renamed and not self.source.options.is_legacy:
            raise self.source.error(
                f"Column {show(name)} has {show_all(unseen)}, but in training it had {show_all(known)}. "
                "Write it as in training, or pass each value to --na if they are all new."
            )

    def say_notes(self) -> None:
        if self._model.has_base_margin and not self._offsets.columns:
            say("The model was trained with a base margin, which is taken as zero here.")
        for note in self.source.notes:
            say(note)
        say_unseen(self._reader)
        say_scales(self._reader)
        say_scales(self._offsets)


def say_unseen(reader: ColumnReader) -> None:
    for name, n_cells in reader.n_unseen.items():
        say(
            f"Column {show(name)} has {count(n_cells, 'value')} that training never saw, such as "
            f"{show(reader.first_unseen[name][0])}. They count as missing."
        )


def say_scales(reader: ColumnReader) -> None:
    for name, found in reader.scales.items():
        trained = reader.columns[name].scale
        if trained and found.n_values >= _ENOUGH_VALUES and found.lies_outside(trained):
            say(
                f"Column {show(name)} may be in another unit than in training: most of its values are far "
                f"from the usual size there, {trained.low:.2g} to {trained.high:.2g}."
            )
