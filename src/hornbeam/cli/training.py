"""`hornbeam train`."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from hornbeam.cli import memory, paths
from hornbeam.cli.disk import fit_on_disk
from hornbeam.cli.fitting import Fit, fit_in_memory, held_out_scores, is_automatic
from hornbeam.cli.messages import count, printable
from hornbeam.cli.options import Task
from hornbeam.cli.provenance import Provenance, checksum_of
from hornbeam.cli.readers.column_stats import Role
from hornbeam.cli.readers.columns import ColumnReader, Kind
from hornbeam.cli.readers.opening import open_table
from hornbeam.cli.readers.options import DecimalMark, FileOptions
from hornbeam.cli.readers.schema_inference import SchemaInference
from hornbeam.cli.readers.source import Source
from hornbeam.cli.readers.spelling import show, show_all
from hornbeam.cli.readers.spool import Spool
from hornbeam.cli.task import infer_target
from hornbeam.errors import XGBoostError
from hornbeam.runtime.threads import thread_count

_ESTIMATOR_NAMES = {
    "seed": "random_state",
    "nthread": "n_jobs",
    "num_boost_round": "n_estimators",
    "num_round": "n_estimators",
}
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_VALIDATION_FRACTION = 0.1


@dataclass(frozen=True)
class ColumnChoices:
    """The columns that the user named, as they typed them."""

    target: str
    weight: str | None
    ignored: Sequence[str]
    categorical: Sequence[str]
    numeric: Sequence[str]
    keep_case: Sequence[str]


def parse_params(settings: Iterable[str]) -> dict[str, Any]:
    """From `name=value`. A value is JSON, or else text."""
    params = {}
    for setting in settings:
        name, _, value = map(str.strip, setting.partition("="))
        if not (name and value):
            raise XGBoostError(f"--param takes name=value, such as max_depth=4, not {setting!r}.")
        name = _ESTIMATOR_NAMES.get(name, name)
        try:
            params[name] = json.loads(_PYTHON_WORDS.get(value, value))
        except ValueError:
            params[name] = value
    if params.get("early_stopping_rounds"):  # there are no other rows to stop on
        params.setdefault("validation_fraction", _VALIDATION_FRACTION)
    return params


def run_train(
    file: Path,
    output: Path,
    options: FileOptions,
    choices: ColumnChoices,
    task: Task | None,
    params: dict[str, Any],
    memory_limit: str | None,
) -> None:
    paths.check_output(output, file)
    paths.check_suffix(output, ".json", ".ubj")
    task = task or _task_of(params.get("objective"))
    source = open_table(file, options, [choices.target])
    (target_name,) = source.require([choices.target], "for --target")
    (weight_name,) = source.require([choices.weight], "for --weight") if choices.weight else (None,)
    roles, ignored = _resolve(source, choices, target_name, weight_name)
    most_cells, folder = memory.most_cells(memory_limit, is_automatic(params)), output.resolve().parent
    with contextlib.closing(Spool(most_cells, folder, file.stat().st_size)) as spool:
        examination = SchemaInference(source, roles, ignored, spool, thread_count(params["n_jobs"]))
        reader = examination.reader
        _check_columns(reader, target_name, weight_name)
        table = examination.whole_table() if spool.fits_in_memory else None

        def target_parts() -> Iterator[pa.ChunkedArray]:
            return (part[target_name] for part in ([table] if table else examination.tables([target_name])))

        holds_truths = examination.surveys[target_name].holds_truths
        column = reader.columns[target_name]
        target = infer_target(column, holds_truths, target_parts(), task)
        checksum = checksum_of(map(target.labels, target_parts()), target.classes)
        fit = Fit(target, target_name, weight_name, params)
        _describe(examination, fit)
        estimator = fit_on_disk(fit, examination, folder) if table is None else fit_in_memory(fit, table)
    for metric, score in held_out_scores(estimator).items():
        print(f"Held-out {metric}: {score:.6g}")
    has_decimal_commas = options.decimal is DecimalMark.COMMA and source.separator != ","
    Provenance(
        target_name,
        checksum,
        options.na,
        tuple(name for name, role in roles.items() if role.is_numeric),
        reader.date_orders,
        source.separator if has_decimal_commas else None,
    ).store_in(estimator.get_booster())
    estimator.save_model(output)
    print(printable(f"Saved {output}"))


def _task_of(objective: Any) -> Task | None:
    if objective is None:
        return None
    family = str(objective).partition(":")[0]
    if family == "rank" or objective == "survival:aft":
        raise XGBoostError(f"{objective} needs more than one target column. Train it in Python.")
    return Task.CLASSIFICATION if family in ("binary", "multi") else Task.REGRESSION


def _resolve(
    source: Source, choices: ColumnChoices, target: str, weight: str | None
) -> tuple[dict[str, Role], list[str]]:
    """Each named column's role, and the ignored ones, by the file's own names."""
    ignored = source.require_listed(choices.ignored, "to ignore")
    categorical = source.require_listed(choices.categorical, "for --categorical")
    numeric = source.require_listed(choices.numeric, "for --numeric")
    keep_case = source.require_listed(choices.keep_case, "for --keep-case")
    used = [target, weight] if weight else [target]
    both = {*used} & {*ignored} | {*categorical} & {*numeric} | {target} & {weight}
    if both:
        raise XGBoostError(f"The options contradict each other about column {show_all(sorted(both))}.")
    roles = {
        name: Role(name == target, name in categorical, name in numeric, name in keep_case)
        for name in (target, *categorical, *numeric, *keep_case)
    }
    return roles, ignored


def _check_columns(reader: ColumnReader, target: str, weight: str | None) -> None:
    columns, source = reader.columns, reader.source
    if target not in columns:
        raise source.error(f"The target {show(target)} has no values.")
    if weight and (weight not in columns or columns[weight].kind is not Kind.NUMBER):
        raise source.error(f"The weights in {show(weight)} must be numbers.")
    if not columns.keys() - {target, weight}:
        raise source.error("No column is left to learn from: the others are ignored, empty or ids.")


def _describe(examination: SchemaInference, fit: Fit) -> None:
    by_kind = defaultdict(list)
    for name, column in examination.reader.columns.items():
        if name not in fit.other_names:
            by_kind[column.kind].append(name)
    n_lacking = examination.n_rows - fit.target.n_rows
    lines = [
        f"Rows: {fit.target.n_rows:,}"
        + f", leaving out {count(n_lacking, 'row')} with no target" * (n_lacking > 0),
        f"Task: {fit.target.describe()}",
        *(f"{kind.value.title()}: {show_all(by_kind[kind])}" for kind in Kind if kind in by_kind),
        *(f"Left out ({reason}): {show_all(names)}" for reason, names in examination.left_out.items()),
        *map(printable, examination.source.notes),
    ]
    print("\n".join(lines), flush=True)
