"""Converting the models of LightGBM, scikit-learn and CatBoost. None of those libraries is imported."""

import os
from collections.abc import Callable
from typing import Any

from hornbeam.api.booster import Booster
from hornbeam.errors import XGBoostError
from hornbeam.estimators.base import XGBModel
from hornbeam.importers import catboost, lightgbm, scikit_learn
from hornbeam.model import formats

__all__ = ["import_model"]

_OBJECT_READERS = {
    "lightgbm": lightgbm.from_object,
    "catboost": catboost.from_object,
    "sklearn": scikit_learn.from_object,
}
_FILE_READERS: dict[str, Callable[[bytes], XGBModel | Booster]] = {
    "LightGBM": lightgbm.from_bytes,
    "CatBoost": catboost.from_bytes,
}


def import_model(model: Any) -> XGBModel | Booster:
    """Convert a model of LightGBM, scikit-learn or CatBoost, without training it again.

    The result predicts as the original does, to float32 rounding, and can be explained, saved and reported on
    like any other. Reading a file needs no other library, and runs no code from the file.

    Parameters
    ----------
    model : fitted model, path or bytes
        A LightGBM booster, estimator or text file; a CatBoost model on numeric features, or its `.cbm` or
        JSON file; or scikit-learn's histogram boosting, gradient boosting, random forest, extra trees or
        decision tree.

    Returns
    -------
    XGBClassifier, XGBRegressor, XGBRanker or Booster
        An estimator for the same task, with the same classes. A LightGBM booster or file has no classes, and
        gives a `Booster`, whose `inplace_predict` is LightGBM's `predict`.

    Raises
    ------
    XGBoostError
        If a file is damaged, or the model has a part that hornbeam cannot reproduce, such as linear leaves or
        CatBoost's categorical features. The message names it.
    TypeError
        If `model` is none of the above.

    Examples
    --------
    >>> import hornbeam
    >>> from sklearn.ensemble import HistGradientBoostingClassifier
    >>> original = HistGradientBoostingClassifier(max_iter=10).fit([[0], [1]] * 20, ["no", "yes"] * 20)
    >>> hornbeam.import_model(original).predict([[1], [0]]).tolist()
    ['yes', 'no']
    """
    if isinstance(model, bytes | bytearray | memoryview):
        return _from_bytes(bytes(model))
    if isinstance(model, str | os.PathLike):
        if isinstance(model, str) and model.startswith(("tree\n", "tree\r\n")):  # from `model_to_string`
            return _from_bytes(model.encode())
        content = formats.read_file(model)
        try:
            return _from_bytes(content)
        except XGBoostError as error:
            raise XGBoostError(f"{os.fspath(model)}: {error}") from None
    packages = {each.__module__.partition(".")[0] for each in type(model).__mro__}
    if packages & {"hornbeam", "xgboost"}:
        raise TypeError(
            "Models of hornbeam and XGBoost need no importing. Save one with `save_model`, and open the file "
            "with `load_estimator` or `Booster(model_file=...)`."
        )
    for package, read in _OBJECT_READERS.items():
        if package in packages:
            return read(model)
    raise TypeError(
        "import_model takes a fitted model of LightGBM, scikit-learn or CatBoost, or a model file of "
        f"LightGBM or CatBoost, not a {type(model).__name__}."
    )


def _from_bytes(content: bytes) -> XGBModel | Booster:
    if library := formats.other_library_of(content):
        return _FILE_READERS[library](content)
    if content.startswith(b"\x80"):
        raise XGBoostError(
            "This looks like a pickle, which could run any code. If you trust it, load it with pickle or "
            "joblib, and import the fitted model."
        )
    raise XGBoostError(
        "This is not a model file of LightGBM or CatBoost. Files of hornbeam and XGBoost open with "
        "`load_estimator` or `Booster(model_file=...)`."
    )
