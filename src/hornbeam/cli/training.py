"""`hornbeam train`."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

import hornbeam
from hornbeam.cli import memory
from hornbeam.cli.external_memory import fit_on_disk
from hornbeam.cli.messages import count, printable, show, show_all
from hornbeam.cli.output import check_output, check_suffix
from hornbeam.cli.provenance import Provenance, checksum_of
from hornbeam.cli.readers.column_stats import Role
from hornbeam.cli.readers.columns import ColumnReader, Kind
from hornbeam.cli.readers.opening import open_table
from hornbeam.cli.readers.options import FileOptions
from hornbeam.cli.readers.schema_inference import SchemaInference
from hornbeam.cli.readers.source import Source
from hornbeam.cli.readers.spool import Spool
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
_AUTO_PARAMS = {"n_jobs", "random_state", "time_limit"}
# The Auto estimators need their rows in memory. These settings suit most tables that are too large for that.
_LARGE_TABLE_PARAMS = {"n_estimators": 1000, "learning_rate": 0.1, "max_depth": 8}
_VALIDATION_FRACTION, _MOST_HELD_OUT_ROWS = 0.1, 500_000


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
    check_output(output, file)
    check_suffix(output, ".json", ".ubj")
    task = task or _task_of(params.get("objective"))
    source = open_table(file, options, [choices.target])
    (target_name,) = source.require([choices.target], "for --target")
    (weight_name,) = source.require([choices.weight], "for --weight") if choices.weight else (None,)
    roles, ignored = _resolve(source, choices, target_name, weight_name)
    most_cells, folder = (
        memory.most_cells(memory_limit, params.keys() <= _AUTO_PARAMS),
        output.resolve().parent,
    )
    with contextlib.closing(Spool(most_cells, folder, source.n_bytes)) as spool:
        inference = SchemaInference(source, roles, ignored, spool, thread_count(params["n_jobs"]))
        reader = inference.reader
        _check_columns(reader, target_name, weight_name)
        table = inference.whole_table() if spool.fits_in_memory else None

        def target_parts() -> Iterator[pa.ChunkedArray]:
            return (part[target_name] for part in ([table] if table else inference.tables([target_name])))

        holds_booleans = inference.stats[target_name].holds_booleans
        target = infer_target(reader.columns[target_name], weight_name, holds_booleans, target_parts(), task)
        checksum = checksum_of(map(target.labels, target_parts()), target.classes)
        _describe(inference, target)
        estimator = _fit(target, params, inference, table, folder)
    for metric, score in _held_out_scores(estimator).items():
        print(f"Held-out {metric}: {score:.6g}")
    Provenance.from_training(reader, target_name, checksum).store_in(estimator.get_booster())
    estimator.save_model(output)
    print(printable(f"Saved {output}"))


def _fit(
    target: Target, params: dict[str, Any], inference: SchemaInference, table: pa.Table | None, folder: Path
) -> Any:
    """Fit the `table` in memory or, without one, the rows that `inference` keeps on disk."""
    is_automatic = params.keys() <= _AUTO_PARAMS
    kind = "Regressor" if target.classes is None else "Classifier"
    if table is None:
        if is_automatic:
            fraction = min(_VALIDATION_FRACTION, _MOST_HELD_OUT_ROWS / target.n_rows)
            params = params | _LARGE_TABLE_PARAMS | {"validation_fraction": fraction}
        print(f"Model: XGB{kind}, from disk, as the table is too large for --memory", flush=True)
        return fit_on_disk(target, params, inference, folder)
    estimator = getattr(hornbeam, ("Auto" if is_automatic else "XGB") + kind)(**params)
    print(f"Model: {type(estimator).__name__}", flush=True)
    features, labels, weights = target.split(table)
    return estimator.fit(features, labels, sample_weight=weights)


def _held_out_scores(estimator: Any) -> dict[str, float]:
    """The score by metric, if the fit held rows out."""
    if hasattr(estimator, "validation_score_"):
        return {estimator.validation_metric_: estimator.validation_score_}
    histories = getattr(estimator, "evals_result_", {}).values()
    return {metric: scores[estimator.best_iteration] for each in histories for metric, scores in each.items()}


def _task_of(name: object) -> Task | None:
    if name is None:
        return None
    if (objective := objective_class(str(name))).needs_more_than_labels:
        raise XGBoostError(f"{name} needs more than one target column. Train it in Python.")
    return "classification" if objective.task in ("binary", "multiclass") else "regression"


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
        raise source.error(
            "No column is left to learn from: the others are ignored, empty or ids. See --numeric."
        )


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
