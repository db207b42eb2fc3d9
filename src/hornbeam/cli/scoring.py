"""A saved model, and a file's rows as that model reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from hornbeam.auto.estimators import AutoEstimator
from hornbeam.cli.messages import count, say, say_all
from hornbeam.cli.provenance import Provenance
from hornbeam.cli.task import as_labels, has_value
from hornbeam.data.schema import TIME
from hornbeam.errors import XGBoostError
from hornbeam.loading import load_estimator
from hornbeam.tables import numbers
from hornbeam.tables.columns import Column, ColumnReader, Kind
from hornbeam.tables.levels import Levels
from hornbeam.tables.opening import open_table
from hornbeam.tables.options import DecimalMark, FileOptions
from hornbeam.tables.source import Batch, read_ahead
from hornbeam.tables.spelling import show, show_all


class SavedModel:
    def __init__(self, path: Path, threads: int | None) -> None:
        try:
            self.estimator = load_estimator(bytearray(path.read_bytes()))
        except XGBoostError as error:
            raise XGBoostError(
                f"{path}: Cannot read this as a model, which comes before the table. {error}"
            ) from None
        self.estimator.set_params(n_jobs=threads)
        booster = self.estimator.get_booster()
        self.provenance = Provenance.of(booster)
        is_auto = isinstance(self.estimator, AutoEstimator)
        self.schema = self.estimator._fitted.features.columns if is_auto else booster._model.schema
        has_classes = hasattr(self.estimator, "classes_") and booster._model.num_target == 1
        self.classes: np.ndarray | None = self.estimator.classes_ if has_classes else None
        self.n_outputs = booster._model.n_outputs
        if booster._model.trained_with_base_margin:
            say("The model was trained with a base margin, which is taken as zero here.")

    def columns(self, names: Sequence[str]) -> list[Column]:
        columns, stored = [], self.provenance
        for feature, name in enumerate(names):
            if (categories := self.schema.categories.get(feature)) is not None:
                columns.append(Column(name, Kind.CATEGORY, Levels(categories.values)))
            elif self.schema.kinds[feature] == TIME:
                columns.append(Column(name, Kind.DATE, date_order=stored.date_orders.get(name)))
            else:
                columns.append(Column(name, Kind.NUMBER, ignores_text=name in stored.numeric))
        return columns


class Rows:
    """`others` are the columns that the command needs besides the model's. `other_names` are the file's."""

    def __init__(self, model: SavedModel, file: Path, options: FileOptions, others: Sequence[str]) -> None:
        self._model, stored = model, model.provenance
        names = model.schema.names
        options = replace(options, na=(*stored.na, *options.na))
        self.source = source = open_table(file, options, [*(names or ()), *others])
        if (
            options.decimal is None
            and source.separator
            and source.separator == stored.separator_with_decimal_comma
        ):
            source.options = replace(options, decimal=DecimalMark.COMMA)
        self.other_names = source.require(others, "in the file")
        own_names = source.require(names, "which the model needs") if names else self._by_position()
        self._reader = ColumnReader(source, model.columns(names or own_names), own_names)
        self.feature_names = list(names or own_names)

    def _by_position(self) -> list[str]:
        names = [name for name in self.source.names if name and name not in self.other_names]
        if numbers.read_numbers(pa.array(names, pa.string()), None).null_count == 0 and names != list(
            map(str, range(len(names)))
        ):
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

    def labelled_batches(self) -> Iterator[tuple[pa.Table, np.ndarray, np.ndarray | None]]:
        """Features, labels and weights, from the rows that have a target. `others` name those two columns."""
        target, *weight = self.other_names
        classes = self._model.classes
        columns = [Column(target, Kind.NUMBER, ignores_text=target in self._model.provenance.numeric)]
        if classes is not None:
            values = classes.astype(int if classes.dtype == bool else classes.dtype).tolist()
            columns = [Column(target, Kind.CATEGORY, Levels(values))]
        reader = ColumnReader(
            self.source, columns + [Column(name, Kind.NUMBER) for name in weight], self.other_names
        )
        n_lacking = n_rows = 0
        for batch, features in self.batches():
            truth = reader.convert(batch)
            if reader.first_unseen:
                raise self.source.error(
                    f"The target {show(target)} has {show(reader.first_unseen[target])}, which is none of "
                    f"the model's classes: {show_all(map(str, values))}."
                )
            is_labelled = has_value(truth[target])
            truth = truth.filter(is_labelled)
            n_rows, n_lacking = n_rows + len(truth), n_lacking + batch.n_rows - len(truth)
            if len(truth):
                labels = as_labels(truth[target], None if classes is None else classes.dtype)
                yield features.filter(is_labelled), labels, truth[weight[0]].to_numpy() if weight else None
        if not n_rows:
            raise self.source.error(f"No row has a value for the target {show(target)}.")
        if n_lacking:
            self.source.notes["no target"] = f"Left out {count(n_lacking, 'row')} with no target."

    def say_notes(self) -> None:
        say_all(self.source.notes.values())
        for name, n_cells in self._reader.n_unseen.items():
            say(
                f"Column {show(name)} has {count(n_cells, 'value')} that training never saw, such as "
                f"{show(self._reader.first_unseen[name])}. They count as missing."
            )
