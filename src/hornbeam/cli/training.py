"""`hornbeam train`."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from hornbeam.auto.objectives import OWN_PARAMETERS
from hornbeam.cli import memory
from hornbeam.cli.fitting import Problem
from hornbeam.cli.messages import count, printable, show, show_all
from hornbeam.cli.output import check_output, check_suffix
from hornbeam.cli.provenance import Provenance, checksum_of
from hornbeam.cli.readers import cells, numbers
from hornbeam.cli.readers.column_stats import Role
from hornbeam.cli.readers.columns import ColumnReader, Kind
from hornbeam.cli.readers.opening import open_table
from hornbeam.cli.readers.options import FileOptions
from hornbeam.cli.readers.schema_inference import SchemaInference
from hornbeam.cli.readers.source import Source
from hornbeam.cli.readers.spool import Spool
from hornbeam.cli.readers.totals import without_totals
from hornbeam.cli.scoring import say_scales, say_unseen
from hornbeam.cli.target import Target, Task, infer_target
from hornbeam.errors import XGBoostError
from hornbeam.objectives import objective_class
from hornbeam.runtime.threads import thread_count

_ESTIMATOR_NAMES = {
    "seed": "random_state",
    "nthread": "n_jobs",
    "num_boost_round": "n_estimators",
    "num_round": "n_estimators",
}
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_ONLY_AUTO = {"effort", "generate_features"}
_AUTO_PARAMS = {"n_jobs", "random_state", "time_limit", *_ONLY_AUTO}
# The Auto estimators need their rows in memory. These settings suit most tables that are too large for that.
_LARGE_TABLE_PARAMS = {"n_estimators": 1000, "learning_rate": 0.1, "max_depth": 8}
_VALIDATION_FRACTION, _MOST_HELD_OUT_ROWS = 0.1, 500_000
_FLAGS = {"sample_weight": "--weight", "base_margin": "--offset", "groups": "--group", "qid": "--qid"}
_IDS = ("groups", "qid")


@dataclass(frozen=True)
class ColumnChoices:
    """The columns that the user named, as they typed them."""

    target: str
    extras: dict[str, str | None]  # by the keywords of `fit`
    time: str | None
    ignored: Sequence[str]
    categorical: Sequence[str]
    numeric: Sequence[str]
    keep_case: Sequence[str]


def parse_params(settings: Iterable[str]) -> dict[str, Any]:
    """Parse `name=value` settings. A value is JSON, or else text."""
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
    return params


def run_train(
    file: Path,
    valid: Path | None,
    output: Path,
    options: FileOptions,
    choices: ColumnChoices,
    task: Task | None,
    objective: str | None,
    params: dict[str, Any],
    memory_limit: str | None,
) -> None:
    check_output(output, file, valid)
    check_suffix(output, ".json", ".ubj")
    is_ranking = bool(choices.extras["qid"])
    is_automatic = not is_ranking and params.keys() <= _AUTO_PARAMS | {*(OWN_PARAMETERS if objective else ())}
    if not is_automatic and params.keys() & _ONLY_AUTO:
        raise XGBoostError(
            "--effort and generate_features are for the Auto estimators, which --qid and other uses of "
            "--param replace."
        )
    params = _settle_params(params, objective, valid is not None)
    task = _settle_task(task, params.get("objective"), choices)
    source = open_table(file, options, [choices.target])
    choices = _resolve(source, choices)
    extras = {keyword: name for keyword, name in choices.extras.items() if name}
    most_cells, folder = memory.most_cells(memory_limit, is_automatic), output.resolve().parent
    with contextlib.closing(Spool(most_cells, folder, source.n_bytes)) as spool:
        inference = SchemaInference(
            source, _roles(choices), choices.ignored, spool, thread_count(params["n_jobs"])
        )
        reader, name = inference.reader, choices.target
        _check_columns(reader, choices)
        table = inference.whole_table() if spool.fits_in_memory else None
        if table is None and (valid or choices.time or extras.keys() & _IDS):
            raise XGBoostError(
                "--time, --group, --qid and --valid need the table in memory, but it is too large for "
                "--memory. Raise that, or --ignore some columns."
            )

        def target_parts() -> Iterator[pa.ChunkedArray]:
            return (part[name] for part in ([table] if table else inference.tables([name])))

        target = infer_target(
            reader.columns[name], extras, inference.stats[name].holds_booleans, target_parts(), task
        )
        if "base_margin" in extras and target.classes is not None and len(target.classes) > 2:
            raise XGBoostError(
                f"One column of offsets cannot serve {len(target.classes)} classes. If {show(name)} holds "
                "counts, pass --objective count:poisson."
            )
        checksum = checksum_of(map(target.labels, target_parts()), target.classes)
        _describe(inference, target)
        validation = _read_validation(valid, options, reader, target) if valid else None
        problem = Problem(target, inference, table, validation, choices.time, folder)
        if table is None and is_automatic:
            fraction = min(_VALIDATION_FRACTION, _MOST_HELD_OUT_ROWS / target.n_rows)
            params = {name: value for name, value in params.items() if name not in _ONLY_AUTO}
            params, is_automatic = params | _LARGE_TABLE_PARAMS | {"validation_fraction": fraction}, False
        place = ", from disk, as the table is too large for --memory" * (table is None)
        print(f"Model: {'Auto' if is_automatic else 'XGB'}{problem.kind}{place}", flush=True)
        estimator, scores = (problem.fit_automatic if is_automatic else problem.fit_as_given)(params)
    for metric, score, baseline in scores:
        print(f"Held-out {metric}: {score:.6g} (baseline without features: {baseline:.6g})")
    Provenance.from_training(reader, target, checksum).store_in(estimator.get_booster())
    estimator.save_model(output)
    print(printable(f"Saved {output}"))


def _settle_params(params: dict[str, Any], objective: str | None, has_valid: bool) -> dict[str, Any]:
    if objective and (params := {"objective": objective} | params)["objective"] != objective:
        raise XGBoostError("--objective and --param name different objectives. Give one.")
    if has_valid and params.get("validation_fraction") is not None:
        raise XGBoostError("--valid and validation_fraction both say which rows to hold out. Give one.")
    if params.get("early_stopping_rounds") and not has_valid:  # there are no other rows to stop on
        return {"validation_fraction": _VALIDATION_FRACTION} | params
    return params


def _settle_task(task: Task | None, name: object, choices: ColumnChoices) -> Task | None:
    objective = None if name is None else objective_class(str(name))
    if choices.extras["qid"]:
        if task or choices.extras["sample_weight"] or (objective and objective.task != "ranking"):
            raise XGBoostError(
                "--qid trains a ranker, which takes no --task or --weight, and only rank: objectives."
            )
        return "regression"  # relevance is a number
    if task or objective is None:
        return task
    if objective.needs_more_than_labels:
        cure = "Pass --qid COLUMN" if objective.task == "ranking" else "Train it in Python"
        raise XGBoostError(f"{name} needs more than one target column. {cure}.")
    return "classification" if objective.task in ("binary", "multiclass") else "regression"


def _resolve(source: Source, choices: ColumnChoices) -> ColumnChoices:
    """The choices by the file's own names."""

    def find(name: str | None, flag: str) -> str | None:
        return source.require([name], f"for {flag}")[0] if name else None

    (target,) = source.require([choices.target], "for --target")
    extras = {keyword: find(name, _FLAGS[keyword]) for keyword, name in choices.extras.items()}
    ids, time = {extras[keyword] for keyword in _IDS} - {None}, find(choices.time, "--time")
    ignored = [name for name in source.require_listed(choices.ignored, "to ignore") if name not in ids]
    categorical = source.require_listed(choices.categorical, "for --categorical")
    numeric = source.require_listed(choices.numeric, "for --numeric")
    keep_case = source.require_listed(choices.keep_case, "for --keep-case")
    used = [name for name in (target, time, extras["sample_weight"], extras["base_margin"], *ids) if name]
    both = (
        {*used} & {*ignored} | {*categorical} & {*numeric} | {name for name in used if used.count(name) > 1}
    )
    if both:
        raise XGBoostError(f"The options contradict each other about column {show_all(sorted(both))}.")
    return ColumnChoices(target, extras, time, ignored, categorical, numeric, keep_case)


def _roles(choices: ColumnChoices) -> dict[str, Role]:
    ids = [name for keyword in _IDS if (name := choices.extras[keyword])]
    needed = [name for name in (choices.time, choices.extras["base_margin"]) if name]
    categorical, numeric, keep_case = (
        [*choices.categorical, *ids],
        choices.numeric,
        [*choices.keep_case, *ids],
    )
    return {
        name: Role(
            name == choices.target, name in categorical, name in numeric, name in keep_case, name in needed
        )
        for name in (choices.target, *categorical, *numeric, *keep_case, *needed)
    }


def _check_columns(reader: ColumnReader, choices: ColumnChoices) -> None:
    kinds, source = {name: column.kind for name, column in reader.columns.items()}, reader.source
    if choices.target not in kinds:
        raise source.error(f"The target {show(choices.target)} has no values.")
    for keyword, meaning in (("sample_weight", "weights"), ("base_margin", "offsets")):
        if (name := choices.extras[keyword]) and kinds.get(name) is not Kind.NUMBER:
            raise source.error(f"The {meaning} in {show(name)} must be numbers.")
    for keyword in _IDS:
        if (name := choices.extras[keyword]) and name not in kinds:
            raise source.error(f"Column {show(name)}, for {_FLAGS[keyword]}, has no values.")
    if choices.time and kinds.get(choices.time) not in (Kind.DATE, Kind.NUMBER):
        raise source.error(f"The times in {show(choices.time)} must be dates or numbers.")
    if not kinds.keys() - {choices.target, *choices.extras.values()}:
        raise source.error(
            "No column is left to learn from: the others are ignored, empty or ids. See --numeric."
        )


def _read_validation(file: Path, options: FileOptions, trained: ColumnReader, target: Target) -> pa.Table:
    """The rows of --valid, with each column read as in training. Its groups are not needed."""
    ids = {target.extras.get(keyword) for keyword in _IDS}
    columns = [
        replace(column, scale=trained.scales[name].scale()) if name in trained.scales else column
        for name, column in trained.columns.items()
        if name not in ids
    ]
    query = target.extras.get("qid")
    wanted = [column.name for column in columns] + ([query] if query else [])
    source = open_table(file, options, wanted)
    names = source.require(wanted, "which training has")
    reader = ColumnReader(source, columns, names[: len(columns)])
    numeric = [name for name, column in reader.columns.items() if column.kind is Kind.NUMBER]
    is_alike = source.separator == trained.source.separator
    numbers.settle_decimal_mark(source, numeric, trained.source.options.decimal if is_alike else None)
    source.numeric_names, parts = set(numeric), []
    for batch in without_totals(source, names):
        part = reader.convert(batch)
        parts.append(part.append_column(query, cells.as_text(batch[names[-1]])) if query else part)
    if unseen := reader.first_unseen.get(names[wanted.index(target.name)]):
        raise source.error(f"The target {show(target.name)} has {show(unseen[0])}, which training never saw.")
    if not (parts and len(table := target.labelled(pa.concat_tables(parts, promote_options="permissive")))):
        raise source.error(f"No row has a value for the target {show(target.name)}.")
    say_unseen(reader)
    say_scales(reader)
    return table


def _describe(inference: SchemaInference, target: Target) -> None:
    by_kind = defaultdict(list)
    for name, column in inference.reader.columns.items():
        if name not in target.column_names:
            by_kind[column.kind].append(name)
    n_lacking = inference.n_rows - target.n_rows
    lines = [
        f"Rows: {target.n_rows:,}"
        + f", leaving out {count(n_lacking, 'row')} with no target" * (n_lacking > 0),
        f"Task: {target.describe()}",
        *(f"{kind.value.title()}: {show_all(by_kind[kind])}" for kind in Kind if kind in by_kind),
        *(f"Left out ({reason}): {show_all(names)}" for reason, names in inference.left_out.items()),
        *map(printable, inference.source.notes),
    ]
    print("\n".join(lines), flush=True)
