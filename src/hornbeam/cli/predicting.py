"""`hornbeam predict` and `hornbeam explain`: a result for each row, streamed."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hornbeam.api.interpret import shap_values
from hornbeam.cli.messages import count, print_ranking, say, show
from hornbeam.cli.output import check_output, write_tables
from hornbeam.cli.readers.options import FileOptions
from hornbeam.cli.scoring import Rows, SavedModel
from hornbeam.errors import XGBoostError
from hornbeam.report import explain

_MOST_RESULTS_AT_ONCE = 2**21
_ROWS_RANKED_BY = 2000


def run_predict(
    model_file: Path,
    file: Path,
    output: Path | None,
    options: FileOptions,
    ids: Sequence[str],
    offset: str | None,
    interval: float | None,
    threads: int | None,
) -> None:
    check_output(output, model_file, file)
    model = SavedModel(model_file, threads)
    if interval is not None and not hasattr(model.estimator, "predict_interval"):
        raise XGBoostError("--interval needs a regression model that was trained without parameters.")
    rows = Rows(model, file, options, ids=ids, offset=offset or model.provenance.offset)
    _write(_results(rows, functools.partial(_predictions, model, interval), model.n_outputs), output)
    rows.say_notes()


def _predictions(
    model: SavedModel, interval: float | None, features: pa.Table, base_margin: Any
) -> dict[str, Any]:
    if model.classes is not None:
        probabilities = model.estimator.predict_proba(features, base_margin=base_margin)
        results = {"prediction": pa.array(model.classes).take(probabilities.argmax(axis=1))}
        return results | {
            f"probability_{name}": probabilities[:, at] for at, name in enumerate(model.classes)
        }
    values = model.estimator.predict(features, base_margin=base_margin)
    results = {"prediction": values}
    if values.ndim == 2:
        results = {f"prediction_{at}": each for at, each in enumerate(values.T)}
    if interval is None:
        return results
    lower, upper = model.estimator.predict_interval(features, interval, base_margin=base_margin).T
    return results | {"lower": lower, "upper": upper}


def run_explain(
    model_file: Path,
    file: Path | None,
    output: Path | None,
    options: FileOptions,
    ids: Sequence[str],
    threads: int | None,
) -> None:
    check_output(output, model_file, file)
    model = SavedModel(model_file, threads)
    if file is None:
        if output:
            raise XGBoostError("--output needs a FILE whose rows to explain.")
        names = model.schema.names or [f"f{at}" for at in range(model.schema.n_features)]
        importances = dict(zip(names, model.estimator.feature_importances_, strict=True))
        print_ranking("Importance in training, as a share of all columns'", importances)
        return
    rows = Rows(model, file, options, ids=ids)
    if output:
        per_row = model.n_outputs * model.schema.n_features
        _write(_results(rows, lambda features, _: _contributions(model, features), per_row), output)
    else:
        explanation = explain(model.estimator, _sample(rows))
        title = f"Mean absolute SHAP value on {count(len(explanation.rows), 'row')}"
        print_ranking(title, explanation.importances)
    rows.say_notes()


def _sample(rows: Rows) -> pa.Table:
    """The rows with the lowest seeded draws, so that a file of any length takes little memory."""
    random, kept, draws = np.random.default_rng(0), list[pa.Table](), np.empty(0)
    for _, features in rows.batches():
        draws = np.concatenate([draws, random.random(len(features))])
        lowest = np.sort(np.argsort(draws)[:_ROWS_RANKED_BY])
        joined = pa.concat_tables([*kept, features], promote_options="permissive")
        kept, draws = [joined.take(lowest)], draws[lowest]
    return kept[0]


def _contributions(model: SavedModel, features: pa.Table) -> dict[str, Any]:
    """SHAP values by output column. A model with several outputs gives a row for each."""
    values, bias = shap_values(model.estimator, features)
    by_column = values.reshape(-1, features.num_columns).T
    results = {f"shap_{name}": each for name, each in zip(features.column_names, by_column, strict=True)}
    if bias.ndim == 1:
        return results | {"bias": bias}
    outputs = np.arange(bias.shape[1]) if model.classes is None else model.classes
    return {"output": np.tile(outputs, len(bias))} | results | {"bias": bias.ravel()}


def _results(
    rows: Rows, score: Callable[[pa.Table, Any], dict[str, Any]], per_row: int
) -> Iterator[pa.Table]:
    """The ids, followed by what `score` gives. If it gives several rows for each, the ids are repeated."""
    step = max(_MOST_RESULTS_AT_ONCE // per_row, 1)
    for batch, features in rows.batches():
        base_margin = rows.base_margin(rows.offsets(batch))
        for start in range(0, max(batch.n_rows, 1), step):
            margins = None if base_margin is None else base_margin[start : start + step]
            results = pa.table(score(part := features.slice(start, step), margins))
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
