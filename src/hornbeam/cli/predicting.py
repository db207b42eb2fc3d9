"""`hornbeam predict` and `hornbeam explain`: a result for each row, streamed."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hornbeam.cli import paths
from hornbeam.cli.messages import print_table, say
from hornbeam.cli.scoring import Rows, SavedModel
from hornbeam.errors import XGBoostError
from hornbeam.interpret import shap_values
from hornbeam.tables.options import FileOptions
from hornbeam.tables.spelling import show
from hornbeam.tables.writing import write_tables

_MOST_RESULTS_AT_ONCE = 2**21


def run_predict(
    model_file: Path,
    file: Path,
    output: Path | None,
    options: FileOptions,
    ids: Sequence[str],
    interval: float | None,
    threads: int | None,
) -> None:
    paths.check_output(output, model_file, file)
    model = SavedModel(model_file, threads)
    if interval is not None and not hasattr(model.estimator, "predict_interval"):
        raise XGBoostError("--interval needs a regression model that was trained without parameters.")
    rows = Rows(model, file, options, ids)
    _write(_results(rows, lambda features: _predictions(model, features, interval), model.n_outputs), output)
    rows.say_notes()


def _predictions(model: SavedModel, features: pa.Table, interval: float | None) -> dict[str, Any]:
    if model.classes is not None:
        probabilities = model.estimator.predict_proba(features)
        results = {"prediction": pa.array(model.classes).take(probabilities.argmax(axis=1))}
        return results | {
            f"probability_{name}": probabilities[:, at] for at, name in enumerate(model.classes)
        }
    values = model.estimator.predict(features)
    if values.ndim == 2:
        return {f"prediction_{at}": each for at, each in enumerate(values.T)}
    if interval is None:
        return {"prediction": values}
    lower, upper = model.estimator.predict_interval(features, interval).T
    return {"prediction": values, "lower": lower, "upper": upper}


def run_explain(
    model_file: Path,
    file: Path | None,
    output: Path | None,
    options: FileOptions,
    ids: Sequence[str],
    threads: int | None,
) -> None:
    paths.check_output(output, model_file, file)
    model = SavedModel(model_file, threads)
    if file is None:
        if output or ids:
            raise XGBoostError("--output and --id need a FILE whose rows to explain.")
        names = model.schema.names or [f"f{at}" for at in range(model.schema.n_features)]
        _print_ranked("Share of the model's gain", names, model.estimator.feature_importances_)
        return
    rows = Rows(model, file, options, ids)
    totals, n_explained = np.zeros(len(rows.feature_names)), 0

    def explain(features: pa.Table) -> dict[str, Any]:
        nonlocal n_explained
        values, bias = shap_values(model.estimator, features)
        values = values.reshape(-1, len(totals))
        totals[:] += np.abs(values).sum(axis=0, dtype=np.float64)
        n_explained += len(values)
        results = {f"shap_{name}": values[:, at] for at, name in enumerate(rows.feature_names)}
        results["bias"] = bias.ravel()
        if bias.ndim == 1:
            return results
        name, outputs = (
            ("output", np.arange(bias.shape[1])) if model.classes is None else ("class", model.classes)
        )
        return {name: np.tile(outputs, len(bias))} | results

    tables = _results(rows, explain, model.n_outputs * len(totals))
    if output:
        _write(tables, output)
    elif not sum(map(len, tables)):
        raise rows.source.error("There are no rows below the header.")
    rows.say_notes()
    if n_explained:
        _print_ranked("Mean absolute SHAP value", rows.feature_names, totals / n_explained)


def _print_ranked(title: str, names: Sequence[str], values: np.ndarray) -> None:
    print(title)
    print_table((names[at], values[at]) for at in np.argsort(-values, kind="stable"))


def _results(rows: Rows, score: Callable[[pa.Table], dict[str, Any]], per_row: int) -> Iterator[pa.Table]:
    """What `score` gives, behind the ids. If it gives several rows for each, the ids are repeated."""
    step = max(_MOST_RESULTS_AT_ONCE // per_row, 1)
    for batch, features in rows.batches():
        for start in range(0, max(batch.n_rows, 1), step):
            results = pa.table(score(part := features.slice(start, step)))
            for at, name in enumerate(rows.other_names):
                if name in results.column_names:
                    raise XGBoostError(f"The output would have two columns called {show(name)}.")
                if pa.types.is_nested(batch[name].type):
                    raise rows.source.error(f"Column {show(name)} holds lists or records, so it is no id.")
                ids = batch[name].slice(start, step)
                if len(results) > len(part):
                    ids = ids.take(np.arange(len(part)).repeat(len(results) // len(part)))
                results = results.add_column(at, name, ids)
            yield results


def _write(tables: Iterator[pa.Table], output: Path | None) -> None:
    if write_tables(tables, output):
        say("Put a ' before text that a spreadsheet would run as a formula. Parquet or JSON Lines would not.")
