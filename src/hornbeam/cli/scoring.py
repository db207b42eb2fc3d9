"""A saved model, and a file's rows as that model reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from hornbeam.auto.loading import load_estimator
from hornbeam.cli.messages import count, say, say_all
from hornbeam.cli.provenance import Provenance
from hornbeam.cli.readers import numbers
from hornbeam.cli.readers.columns import Column, ColumnReader, Kind
from hornbeam.cli.readers.levels import Levels
from hornbeam.cli.readers.opening import open_table
from hornbeam.cli.readers.options import DecimalMark, FileOptions
from hornbeam.cli.readers.source import Batch, read_ahead
from hornbeam.cli.readers.spelling import show, show_all
from hornbeam.data.schema import TIME
from hornbeam.errors import XGBoostError
from hornbeam.report.subjects import subject_of


class SavedModel:
    def __init__(self, path: Path, threads: int | None) -> None:
        try:
            self.estimator = load_estimator(bytearray(path.read_bytes()))
        except XGBoostError as error:
            raise XGBoostError(
                f"{path}: Cannot read this as a model, which comes before the table. {error}"
            ) from None
        self.estimator.set_params(n_jobs=threads)
        subject = subject_of(self.estimator)
        booster, self.schema = subject.booster, subject.schema
        self.provenance, self.n_outputs = Provenance.of(booster), booster._model.n_outputs
        self.classes = subject.classes if booster._model.num_target <= 1 else None  # not several labels a row
        if booster._model.trained_with_base_margin:
            say("The model was trained with a base margin, which is taken as zero here.")

    def columns(self, names: Sequence[str]) -> list[Column]:
        columns, stored = [], self.provenance
        for feature, name in enumerate(names):
            if (categories := self.schema.categories.get(feature)) is not None:
                columns.append(Column(name, Kind.CATEGORY, Levels(categories.values, lists_all=False)))
            elif self.schema.kinds[feature] == TIME:
                columns.append(Column(name, Kind.DATE, date_order=stored.date_orders.get(name)))
            else:
                columns.append(Column(name, Kind.NUMBER, ignores_text=name in stored.numeric))
        return columns


class Rows:
    """`other_names` are the file's for the `ids` and `truths`, which are read beside the features."""

    def __init__(
        self,
        model: SavedModel,
        file: Path,
        options: FileOptions,
        *,
        ids: Sequence[str] = (),
        truths: Sequence[str] = (),
    ) -> None:
        self._model, stored = model, model.provenance
        names = model.schema.names
        options = replace(options, na=(*stored.na, *options.na))
        self.source = source = open_table(file, options, [*(names or ()), *ids, *truths])
        is_written_alike = source.separator and source.separator == stored.separator_with_decimal_comma
        if options.decimal is None and is_written_alike:
            source.options = replace(options, decimal=DecimalMark.COMMA)
        self.other_names = source.require_listed(ids, "for --id") + source.require(truths, "in the file")
        if len(set(self.other_names)) < len(self.other_names):
            raise XGBoostError(f"The options name a column twice: {show_all(self.other_names)}.")
        own_names = source.require(names, "which the model needs") if names else self._by_position()
        self._reader = ColumnReader(source, model.columns(names or own_names), own_names)
        numeric = {name for name, column in self._reader.columns.items() if column.kind is Kind.NUMBER}
        source.numeric_names = numeric - set(self.other_names)

    def _by_position(self) -> list[str]:
        names = [name for name in self.source.names if name and name not in self.other_names]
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
        names, batch = list(dict.fromkeys([*self._reader.columns, *self.other_names])), None
        for batch in read_ahead(self.source.batches(names)):
            yield batch, self._reader.convert(batch)
        if batch is None:
            yield (empty := Batch(0, 0, {})), self._reader.convert(empty)

    def say_notes(self) -> None:
        say_all(self.source.notes)
        for name, n_cells in self._reader.n_unseen.items():
            say(
                f"Column {show(name)} has {count(n_cells, 'value')} that training never saw, such as "
                f"{show(self._reader.first_unseen[name])}. They count as missing."
            )
