"""One way to score a saved binary classifier with each library, each by its quickest public route."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

Call = Callable[[Any], Any]


class Scorer:
    """Each method gives a function of raw rows, or None if the library has no such call."""

    def supports(self, data: str) -> bool:
        return True

    def predict(self) -> Call | None:
        return None

    predict_frame = predict_proba = contributions = interactions = load_and_predict = predict


class _XGBoostInterface(Scorer):
    def __init__(self, module: str, path: Path, threads: int) -> None:
        self._library, self._path, self._threads = importlib.import_module(module), path, threads
        self._booster = self._load()

    def _load(self) -> Any:
        return self._library.Booster({"nthread": self._threads}, model_file=self._path)

    def _explain(self, rows: Any, **options: bool) -> Any:
        matrix = self._library.DMatrix(rows, feature_types=self._booster.feature_types, nthread=self._threads)
        return self._booster.predict(matrix, **options)

    def predict(self) -> Call:
        return self._booster.inplace_predict

    predict_frame = predict

    def predict_proba(self) -> Call:
        classifier = self._library.XGBClassifier()
        classifier.load_model(self._path)
        return classifier.set_params(n_jobs=self._threads).predict_proba

    def contributions(self) -> Call:
        return functools.partial(self._explain, pred_contribs=True)

    def interactions(self) -> Call:
        return functools.partial(self._explain, pred_interactions=True)

    def load_and_predict(self) -> Call:
        return lambda rows: self._load().inplace_predict(rows)


class _Hessboost(Scorer):
    """It has no thread setting for prediction: set `RAYON_NUM_THREADS` to use fewer than all cores."""

    def __init__(self, path: Path, threads: int) -> None:
        self._load = functools.partial(importlib.import_module("hessboost").Booster, path)
        self._booster = self._load()

    def predict(self) -> Call:
        booster = self._booster
        return lambda rows: booster.predict_row(rows[0]) if len(rows) == 1 else booster.predict(rows)

    def predict_frame(self) -> Call:
        return self._booster.predict

    def contributions(self) -> Call:
        return functools.partial(self._booster.predict, pred_contribs=True)

    def interactions(self) -> Call:
        return functools.partial(self._booster.predict, pred_interactions=True)

    def load_and_predict(self) -> Call:
        return lambda rows: self._load().predict_row(rows[0])


class _OneDal(Scorer):
    def __init__(self, path: Path, threads: int) -> None:
        importlib.import_module("daal4py").daalinit(threads)
        self._path = path

    def supports(self, data: str) -> bool:
        """It converts only XGBoost's own objects, and no categorical splits."""
        return data != "categories" and importlib.util.find_spec("xgboost") is not None

    @functools.cached_property
    def _model(self) -> Any:
        booster = importlib.import_module("xgboost").Booster(model_file=self._path)
        return importlib.import_module("daal4py.mb").convert_model(booster)

    def predict(self) -> Call:
        model = self._model
        return lambda rows: model.predict_proba(rows)[:, 1]

    predict_frame = predict

    def contributions(self) -> Call:
        return functools.partial(self._model.predict, pred_contribs=True)

    def interactions(self) -> Call:
        return functools.partial(self._model.predict, pred_interactions=True)


SCORERS: dict[str, Callable[[Path, int], Scorer]] = {
    "hornbeam": functools.partial(_XGBoostInterface, "hornbeam"),
    "xgboost": functools.partial(_XGBoostInterface, "xgboost"),
    "hessboost": _Hessboost,
    "daal4py": _OneDal,
}
