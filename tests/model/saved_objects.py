"""Objects that every later version must open, and what each of them answered when it was saved.

Run this once for each release, with that release's code. It adds the fixtures that the release's folder
lacks, and never replaces one.

python -m tests.model.saved_objects
"""

import functools
import json
import math
import pickle
import tempfile
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import scipy.sparse

import hornbeam as hb

FIXTURES = Path(__file__).parent / "fixtures"
MISSING = -999.0
ROWS = np.arange(60)
FIELDS = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound", "feature_weights")
OPTIONS = {"n_estimators": 3, "max_depth": 3, "missing": MISSING}


class Tagged(hb.DMatrix):
    """A user's subclass."""


def frame():
    """Categories, a column that needs an offset, and a missing marker."""
    return pd.DataFrame(
        {
            "size": np.where(ROWS % 7, ROWS * 37 % 11, MISSING),
            "time": 1_760_000_000 + ROWS,
            "colour": pd.Categorical(np.array(["red", "grün", "blue", "grey"])[ROWS * 3 % 4]),
        }
    )


def dated_frame():
    """With text, and times of three kinds."""
    hours = pd.Timestamp("2025-03-01") + pd.to_timedelta(ROWS * 7, "h")
    return frame().assign(
        shop=[f"shop {row % 5}" for row in ROWS],
        day=hours,
        local=hours.tz_localize("UTC").tz_convert("America/New_York"),
        wait=pd.to_timedelta(ROWS % 9, "min"),
    )


def target():
    X = frame()
    return 3.0 * (ROWS >= 30) + 2 * (X["colour"] == "grün") + (X["size"] == MISSING) + (X["size"] > 5) / 2


def grades():
    return np.digitize(target(), [1, 4])


def with_generated_features():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.uniform(0, 10, 300), "time": 1_760_000_000 + rng.uniform(0, 60, 300)})
    side = X["size"] - (X["time"] - 1_760_000_000) / 6 > 0
    model = hb.AutoRegressor(objective="count:poisson", validation_fraction=0.5, progress_bar=False)
    assert model.fit(X, rng.poisson(1 + 8 * side)).transform(X).shape[1] > 2
    return model


def models():
    """They are saved as model files too."""
    X, y, dated = frame(), target(), dated_frame()
    params = {"max_depth": 3, "one_drop": 1, "objective": "count:poisson"}
    names = np.array(["low", "mid", "high"])[grades()]
    auto = {"validation_fraction": 0.3, "time_limit": 0.06, "progress_bar": False}
    noisy = 2.0 * (ROWS * 7 % 24 > 11) + (X["colour"] == "grün") + 2 * np.sin(ROWS**2)
    return {
        "Booster": hb.train(params, hb.DMatrix(X, y, missing=MISSING), 3),
        "Booster-dates": hb.train({"max_depth": 2}, hb.DMatrix(dated.iloc[:, 3:], y), 3),
        "XGBRegressor": hb.XGBRegressor(**OPTIONS, early_stopping_rounds=1).fit(
            X, y, eval_set=[(X, -y)], verbose=False
        ),
        "XGBClassifier": hb.XGBClassifier(**OPTIONS).fit(X, names),
        "XGBRanker": hb.XGBRanker(**OPTIONS).fit(X, grades(), qid=ROWS % 2),
        "XGBRFRegressor": hb.XGBRFRegressor(**OPTIONS).fit(X, y),
        "XGBRFClassifier": hb.XGBRFClassifier(**OPTIONS).fit(X, y > 2),
        "AutoRegressor": hb.AutoRegressor(**auto).fit(dated, noisy),
        "AutoClassifier": hb.AutoClassifier(**auto).fit(dated, np.where(noisy > 1, "pm", "am")),
        "AutoRegressor-generated": with_generated_features(),
    }


def matrices():
    """They are saved by `save_binary` too. Quantile matrices can be neither saved nor pickled."""
    y = target()
    numbers = np.column_stack([ROWS % 5, ROWS * 7 % 3, (1_760_000_000 + ROWS) * (ROWS % 10 > 0)])
    trained_on = hb.DMatrix(frame(), y, missing=MISSING, nthread=1, silent=True)
    hb.train({}, trained_on, 1).predict(hb.DMatrix(frame().astype({"colour": str})))
    trained_on.note = "the caller's own"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rows").write_text("".join(f"{row % 3} {row % 2}:{row}\n" for row in ROWS))
        from_text = hb.DMatrix(f"{folder}/rows?format=libsvm")
    return {
        "DMatrix-dense": hb.DMatrix(
            numbers, y, weight=1 + ROWS % 3, base_margin=ROWS / 8, feature_weights=[1, 2, 3]
        ),
        "DMatrix-sparse": hb.DMatrix(scipy.sparse.csr_matrix(numbers), y, group=[20, 40], weight=[1, 2]),
        "DMatrix-dates": hb.DMatrix(dated_frame(), grades(), qid=ROWS % 2, missing=MISSING),
        "DMatrix-bounds": hb.DMatrix(
            numbers[:, :2],
            np.column_stack([y, -y]),
            label_lower_bound=1 + ROWS,
            label_upper_bound=np.where(ROWS % 4, 2 + ROWS, np.inf),
            feature_names=["a", "b"],
            feature_types=["c", "q"],
        ),
        "DMatrix-trained-on": trained_on,
        "DMatrix-text": from_text,
        "DMatrix-subclass": Tagged(numbers, y),
    }


def callbacks(folder):
    return [
        hb.callback.ProgressBar(3, training=hb.DMatrix(frame(), target(), missing=MISSING)),
        hb.callback.EvaluationMonitor(period=2),
        hb.callback.EarlyStopping(rounds=2, min_delta=0.01),
        hb.callback.LearningRateScheduler([0.5, 0.25, 0.125]),
        hb.callback.TimeLimit(1e6),
        hb.callback.TrainingCheckPoint(folder, interval=1000),
        hb.callback.TrainingCallback(),
    ]


def others():
    X, y = frame(), target()
    matrix = hb.DMatrix(X, y, missing=MISSING)
    plain = hb.XGBRegressor(**OPTIONS).fit(X, y)
    ranker = hb.XGBRanker(**OPTIONS).fit(X, grades(), qid=ROWS % 2)
    with tempfile.TemporaryDirectory() as folder:
        saving = hb.callback.TrainingCheckPoint(folder, as_pickle=True, interval=1)
        scores = hb.cv(
            {"max_depth": 1}, matrix, 2, nfold=2, callbacks=[saving], return_models=True, as_pandas=False
        )
        checkpoint = pickle.loads(Path(folder, "model_1.pkl").read_bytes())
    return {
        "unfitted": hb.XGBClassifier(
            max_depth=2, time_limit=5, validation_fraction=0.2, class_weight="balanced"
        ),
        "callbacks": hb.XGBRegressor(**OPTIONS, callbacks=callbacks(".")).fit(
            X, y, eval_set=[(X, y)], verbose=False
        ),
        "container": hb.callback.CallbackContainer([hb.callback.EarlyStopping(rounds=2)]),
        "categories": hb.DMatrix(dated_frame()).get_categories(export_to_arrow=True),
        "cv-result": scores,
        "cv-checkpoint": checkpoint,
        "Evaluation": hb.evaluate(ranker, X, grades(), qid=ROWS % 2),
        "Explanation": hb.explain(plain, X, max_rows=5),
        "Report": hb.report.Report(hb.evaluate(plain, X, y), hb.explain(plain, X, max_rows=5), "<p>A page"),
        "error": hb.core.XGBoostError("From a worker."),
        "functions": [hb.train, hb.cv, hb.load_estimator, hb.config_context, hb.evaluate, hb.build_info],
        "classes": [hb.DataIter, hb.QuantileDMatrix, hb.ExtMemQuantileDMatrix, hb.objective.Objective],
    }


def dask_estimators():
    import dask.dataframe as dd
    from distributed import Client

    import hornbeam.dask

    X, y = (dd.from_pandas(each, 2) for each in (frame(), pd.Series(grades())))
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None):
        return {
            name: getattr(hornbeam.dask, name)(**OPTIONS).fit(X, y)
            for name in ("DaskXGBRegressor", "DaskXGBClassifier", "DaskXGBRFRegressor")
        }


@functools.singledispatch
def answers(saved):
    """What `saved` holds, as JSON. It is asked through its public interface alone."""
    name = type(saved).__name__
    if name.startswith("Dask"):
        return answers(saved.get_booster())
    if name == "Evaluation":
        arrays = {"truth": saved.truth.tolist(), "predictions": saved.predictions.tolist()}
        return {
            "text": str(saved),
            "rows": saved.n_rows,
            "queries": saved.targets.query_of_rows().tolist(),
        } | arrays
    if name == "Explanation":
        return {"text": str(saved), "values": saved.values.tolist()}
    if name == "Report":
        return [saved.html, answers(saved.evaluation), answers(saved.explanation)]
    if name == "CVResult":
        return [saved.scores, saved.predictions.tolist(), answers(saved.models)]
    if hasattr(saved, "cvfolds"):
        return [answers([fold.bst, fold.dtest]) for fold in saved.cvfolds]
    if name == "FeatureCategories":
        return {feature: each and each.to_pylist() for feature, each in saved.to_arrow()}
    if name == "CallbackContainer":
        return [each.rounds for each in saved.callbacks]
    if isinstance(saved, Exception):
        return str(saved)
    if not hasattr(saved, "get_params"):
        return saved.__name__
    if not saved.__sklearn_is_fitted__():
        params = saved.get_params()
        return [params[each] for each in ("max_depth", "time_limit", "validation_fraction", "class_weight")]
    X = dated_frame()[list(saved.feature_names_in_)]
    methods = [each for each in ("predict", "predict_proba") if hasattr(saved, each)]
    return {each: getattr(saved, each)(X).tolist() for each in methods}


@answers.register
def _(saved: list):
    return [answers(each) for each in saved]


@answers.register
def _(saved: hb.Booster):
    return {"inplace_predict": saved.inplace_predict(dated_frame()[saved.feature_names]).tolist()}


@answers.register
def _(saved: hb.DMatrix):
    values = saved.get_data()
    return {
        "features": [saved.feature_names, saved.feature_types, answers(saved.get_categories(True))],
        "values": [each.tolist() for each in (values.indptr, values.indices, values.data)],
        "fields": {name: np.minimum(saved.get_float_info(name), 1e9).tolist() for name in FIELDS},
        "group": saved.get_group().tolist(),
    }


def are_alike(found, expected):
    if isinstance(expected, dict):
        return list(found) == list(expected) and are_alike([*found.values()], [*expected.values()])
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(are_alike, found, expected))
    return math.isclose(found, expected, rel_tol=1e-6) if isinstance(expected, float) else found == expected


def _writers(name, saved, has_files):
    yield ".pkl", lambda path: path.write_bytes(pickle.dumps(saved, protocol=4))
    if name in ("XGBClassifier", "DMatrix-dates", "callbacks", "Evaluation"):
        yield ".joblib", lambda path: joblib.dump(saved, path, compress=3)
    if name == "DMatrix-sparse":
        yield ".pkl0", lambda path: path.write_bytes(pickle.dumps(saved, protocol=0))
    if isinstance(saved, hb.DMatrix):
        yield ".buffer", saved.save_binary
    elif has_files:
        yield from ((suffix, saved.save_model) for suffix in (".ubj", ".json")[: 1 if "Auto" in name else 2])


def main():
    folder = FIXTURES / f"saved-{hb.__version__}"
    folder.mkdir(exist_ok=True)
    record = folder / "expected.json"
    expected = json.loads(record.read_text()) if record.exists() else {}
    for make in (models, matrices, others, dask_estimators):
        for name, saved in make().items():
            expected.setdefault(name, answers(saved))
            for suffix, write in _writers(name, saved, make is models):
                if not (path := folder / f"{name}{suffix}").exists():
                    with warnings.catch_warnings(action="ignore"):  # of the offsets
                        write(path)
    record.write_text(json.dumps(expected))


if __name__ == "__main__":
    from tests.model import saved_objects  # so that pickles do not name `__main__`

    saved_objects.main()
