"""`hornbeam evaluate` and `hornbeam report`: a model against the true values in a file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from hornbeam.cli.messages import count, printable, say, show, show_all
from hornbeam.cli.output import check_output, check_suffix
from hornbeam.cli.provenance import checksum_of
from hornbeam.cli.readers import cells
from hornbeam.cli.readers.columns import Column, ColumnReader, Kind
from hornbeam.cli.readers.levels import Levels
from hornbeam.cli.readers.options import FileOptions
from hornbeam.cli.scoring import Rows, SavedModel, say_scales
from hornbeam.cli.target import as_labels
from hornbeam.errors import XGBoostError
from hornbeam.report import evaluate, make_report
from hornbeam.report.description import format_time


@dataclass(frozen=True)
class TruthColumns:
    """The columns that are not features, as the user typed them."""

    target: str | None
    weight: str | None
    query: str | None
    offset: str | None


def run_evaluate(
    model_file: Path,
    file: Path,
    options: FileOptions,
    truth: TruthColumns,
    as_json: bool,
    threads: int | None,
) -> None:
    model = SavedModel(model_file, threads)
    rows = _read_labelled(model, file, options, truth)
    evaluation = evaluate(model.estimator, **rows)
    _warn_if_trained_on(model, rows["y"])
    if as_json:
        print(msgspec.json.encode({"rows": evaluation.n_rows} | evaluation.metrics).decode())
    else:
        print(f"Scores on {count(evaluation.n_rows, 'row')}\n{evaluation}")


def run_report(
    model_file: Path,
    file: Path,
    output: Path,
    options: FileOptions,
    truth: TruthColumns,
    threshold: float | None,
    threads: int | None,
) -> None:
    check_output(output, model_file, file)
    check_suffix(output, ".html", ".htm")
    model = SavedModel(model_file, threads)
    title = f"{model_file.name} on {file.name}"
    rows = _read_labelled(model, file, options, truth)
    held_out = not _warn_if_trained_on(model, rows["y"])
    stored = model.provenance
    facts = {
        "Model file": f"{model_file.name}, last changed {format_time(model_file.stat().st_mtime)}",
        "Scored file": file.name,
        "Scored against": truth.target if stored.target not in (None, truth.target) else None,
        "Weight column": truth.weight,
        "Offset column": truth.offset or stored.offset,
    }
    make_report(
        model.estimator,
        **rows,
        title=title,
        held_out=held_out,
        threshold=threshold,
        target=stored.target or truth.target,
        facts={label: text for label, text in facts.items() if text},
    ).save(output)
    print(printable(f"Saved {output}"))


def _warn_if_trained_on(model: SavedModel, labels: np.ndarray) -> bool:
    if is_same := model.provenance.label_checksum == checksum_of([labels], model.classes):
        say("The targets are those of the training file, row for row, so these scores flatter the model.")
    return is_same


def _read_labelled(
    model: SavedModel, file: Path, options: FileOptions, truth: TruthColumns
) -> dict[str, Any]:
    """The rows that have a target, as the arguments of `evaluate`."""
    stored = model.provenance
    truth = replace(truth, query=truth.query or stored.query, offset=truth.offset or stored.offset)
    if model.has_base_margin and not truth.offset:
        raise XGBoostError(
            "This model needs each row's base margin to be scored fairly. Pass --offset COLUMN."
        )
    target = truth.target or stored.target
    if target is None:
        raise XGBoostError("This model does not record its target's name. Pass --target COLUMN.")
    rows = Rows(
        model,
        file,
        options,
        truths=[name for name in (target, truth.weight, truth.query) if name],
        offset=truth.offset,
    )
    columns = [_target_column(model)] + [Column("weight", Kind.NUMBER)] * bool(truth.weight)
    reader = ColumnReader(rows.source, columns, rows.other_names[: len(columns)])
    features, truths = [], []
    for batch, table in rows.batches():
        found = reader.convert(batch)
        if truth.query:
            found = found.append_column("query", cells.as_text(batch[rows.other_names[-1]]))
        if truth.offset:
            found = found.append_column("offset", rows.offsets(batch))
        is_labelled = cells.has_value(found["target"]).combine_chunks()
        features.append(table.filter(is_labelled) if is_labelled.false_count else table)
        truths.append(found.filter(is_labelled))
    if reader.first_unseen and model.classes is not None:
        raise rows.source.error(
            f"The target {show(target)} has {show(reader.first_unseen[rows.other_names[0]][0])}, which is "
            f"none of the model's classes: {show_all(map(str, model.classes))}."
        )
    X, known = (pa.concat_tables(each, promote_options="permissive") for each in (features, truths))
    if not len(X):
        raise rows.source.error(f"No row has a value for the target {show(target)}.")
    rows.say_notes()
    say_scales(reader)
    if n_lacking := batch.start + batch.n_rows - len(X):
        say(f"Left out {count(n_lacking, 'row')} with no target.")
    return {
        "X": X,
        "y": as_labels(known["target"], None if model.classes is None else model.classes.dtype),
        "sample_weight": known["weight"].to_numpy() if truth.weight else None,
        "base_margin": rows.base_margin(known["offset"]) if truth.offset else None,
        "qid": known["query"].combine_chunks().dictionary_encode().indices if truth.query else None,
    }


def _target_column(model: SavedModel) -> Column:
    if model.classes is None:
        return model.number_column("target", model.provenance.target)
    classes = model.classes.astype(int) if model.classes.dtype == bool else model.classes
    return Column("target", Kind.CATEGORY, Levels(classes.tolist()))
