"""Cross-validation: one booster for each fold, trained in step."""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hornbeam.api.booster import Booster, require_matrix
from hornbeam.api.callbacks import CallbackContainer, TrainingCallback
from hornbeam.api.custom_objective import CustomObjective
from hornbeam.api.folds import split_folds
from hornbeam.api.history import CustomMetric, Score
from hornbeam.api.loop import run_rounds, with_standard_callbacks
from hornbeam.api.matrix import DMatrix
from hornbeam.api.metadata import BestRound
from hornbeam.api.quantile_matrix import QuantileDMatrix
from hornbeam.api.signatures import keywords_by_position
from hornbeam.boosting import outputs
from hornbeam.errors import XGBoostError
from hornbeam.params import RawParams, make_params, pairs_of
from hornbeam.runtime.config import config_context
from hornbeam.runtime.spans import F32

Preprocessor = Callable[[DMatrix, DMatrix, Any], tuple[DMatrix, DMatrix, Any]]


class CVResult(NamedTuple):
    """What `cv` returns with `return_models`."""

    scores: Any
    models: list[Booster]
    predictions: F32  # for each row, from the model that did not train on it


class CVPack:
    """One fold: its two matrices and its booster, `bst`, whose methods it passes on."""

    test_rows: Any  # where `mknfold` found the rows of `dtest`

    def __init__(self, dtrain: DMatrix, dtest: DMatrix, param: RawParams | None) -> None:
        self.dtrain, self.dtest = dtrain, dtest
        self.watchlist = [(dtrain, "train"), (dtest, "test")]
        self.bst = Booster(param, [dtrain, dtest])

    def __getattr__(self, name: str) -> Any:
        if name == "bst":  # not yet unpickled
            raise AttributeError(name)
        return getattr(self.bst, name)

    def update(self, iteration: int, fobj: CustomObjective | None) -> None:
        self.bst.update(self.dtrain, iteration, fobj)

    def eval(self, iteration: int, feval: CustomMetric | None, output_margin: bool) -> str:
        return self.bst.eval_set(self.watchlist, iteration, feval, output_margin)


class _PackedBooster(BestRound):
    """What callbacks get as their model in `cv`."""

    def __init__(self, cvfolds: list[CVPack]) -> None:
        self.cvfolds = cvfolds
        self.score_names: list[tuple[str, str]] = []  # of data and metric, in the order of an evaluation line
        # The folds take turns, and would wait for each other's idle threads if each had its own.
        for fold in cvfolds[1:]:
            fold.bst._session.share_threads(cvfolds[0].bst._session, fold.bst._params)

    def update(self, dtrain: None, iteration: int, obj: CustomObjective | None) -> None:
        for fold in self.cvfolds:
            fold.update(iteration, obj)

    def eval(self, iteration: int, feval: CustomMetric | None, output_margin: bool) -> list[str]:
        return [fold.eval(iteration, feval, output_margin) for fold in self.cvfolds]

    def _scores(self, evals: None, metric: CustomMetric | None, output_margin: bool) -> list[Score]:
        by_fold = [fold.bst._scores(fold.watchlist, metric, output_margin) for fold in self.cvfolds]
        self.score_names = [(data, name) for data, name, _ in by_fold[0]]
        values = np.array([[value for *_, value in scores] for scores in by_fold])
        # Spelt out, as `mean` and `std` would take a third as long as a small fold's round.
        means = np.add.reduce(values) / len(values)
        deviations = np.sqrt(np.add.reduce(np.square(values - means)) / len(values))
        summaries = zip(self.score_names, means, deviations, strict=True)
        return [(data, name, (mean, deviation)) for (data, name), mean, deviation in summaries]

    def set_attr(self, **kwargs: Any) -> None:
        for fold in self.cvfolds:
            fold.bst.set_attr(**kwargs)

    def attr(self, key: str) -> str | None:
        return self.cvfolds[0].bst.attr(key)

    def set_param(self, params: RawParams | str, value: Any = None) -> None:
        for fold in self.cvfolds:
            fold.bst.set_param(params, value)

    def num_boosted_rounds(self) -> int:
        return self.cvfolds[0].bst.num_boosted_rounds()


def mknfold(
    *,
    dall: DMatrix,
    nfold: int,
    param: RawParams,
    seed: int,
    evals: Sequence[str] = (),
    fpreproc: Preprocessor | None = None,
    stratified: bool | None = False,
    folds: Any = None,
    shuffle: bool = True,
) -> list[CVPack]:
    """A `CVPack` for each fold. `evals` are metric names to add to `param`."""
    packs = []
    for dtrain, dtest, test_rows in split_folds(dall, nfold, seed, bool(stratified), folds, shuffle):
        own: Any = dict(param)
        if fpreproc is not None:
            dtrain, dtest, own = fpreproc(dtrain, dtest, own)
        packs.append(CVPack(dtrain, dtest, [*own.items(), ("eval_metric", tuple(evals))]))
        packs[-1].test_rows = np.asarray(test_rows, np.int64)
    return packs


def _out_of_fold(packs: list[CVPack], models: list[Booster], n_rows: int) -> F32:
    """A row in several test folds gets the mean of its margins, and a row in none gets NaN."""
    snapshot = models[0]._snapshot
    totals, counts = np.zeros((n_rows, snapshot.model.n_outputs)), np.zeros((n_rows, 1))
    for pack, model in zip(packs, models, strict=True):
        np.add.at(totals, pack.test_rows, model.predict(pack.dtest, output_margin=True, strict_shape=True))
        np.add.at(counts, pack.test_rows, 1)
    predictions = outputs.values(snapshot, (totals / counts.clip(1)).astype(np.float32), False, False)
    predictions[counts[:, 0] == 0] = np.nan
    return predictions


@keywords_by_position
def cv(
    params: RawParams,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    *,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    metrics: Sequence[str] = (),
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Preprocessor | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: CustomMetric | None = None,
    return_models: bool = False,
) -> Any:
    """The mean and deviation over folds of each metric, by round, under names such as `test-rmse-mean`.

    The result is a pandas frame if `as_pandas` is set and pandas is installed, and otherwise a dict of lists.
    Early stopping cuts it after the best round. `folds` is a scikit-learn splitter or a list of (training
    rows, test rows); without it, queries are kept whole. `metrics` replaces `eval_metric`.
    `fpreproc(dtrain, dtest, params)` returns the same three, changed for one fold. The rest is as in `train`.

    With `return_models` the result is (scores, models, predictions): the table, each fold's booster as of the
    table's last round, and the out-of-fold predictions in the order of `dtrain`.
    """
    require_matrix(dtrain, "dtrain")
    if isinstance(dtrain, QuantileDMatrix):
        raise ValueError(
            "`QuantileDMatrix` is not yet supported by `cv`, which needs the rows: use a DMatrix."
        )
    pairs = pairs_of(params)
    named = make_params(eval_metric=metrics).eval_metric
    named = named or make_params(pair for pair in pairs if pair[0] == "eval_metric").eval_metric
    packs = mknfold(
        dall=dtrain,
        nfold=nfold,
        param={name: value for name, value in pairs if name != "eval_metric"},
        seed=seed,
        evals=named,
        fpreproc=fpreproc,
        stratified=stratified,
        folds=folds,
        shuffle=shuffle,
    )
    if return_models and any(pack.dtest.num_row() != len(pack.test_rows) for pack in packs):
        raise XGBoostError("Out-of-fold predictions need an `fpreproc` that keeps every test row.")
    model = _PackedBooster(packs)
    container = CallbackContainer(
        with_standard_callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize, show_stdv),
        metric=custom_metric,
        output_margin=callable(obj),
        is_cv=True,
    )
    try:
        with config_context(verbosity=packs[0].bst._params.verbosity):
            run_rounds(model, container, num_boost_round, None, None, obj)
    finally:
        for pack in packs:
            pack.bst.reset()

    has_stopped = container.has_stopped and model.attr("best_iteration") is not None
    kept = slice(model.best_iteration + 1 if has_stopped else None)
    results: Any = {
        f"{data}-{name}-{statistic}": [pair[position] for pair in container.history[data][name][kept]]
        for data, name in model.score_names
        for position, statistic in enumerate(("mean", "std"))
    }
    if as_pandas and importlib.util.find_spec("pandas"):
        import pandas as pd

        results = pd.DataFrame(results)
    if not return_models:
        return results
    models = [pack.bst[kept] if has_stopped and not pack.bst._model.linear else pack.bst for pack in packs]
    return CVResult(results, models, _out_of_fold(packs, models, dtrain.num_row()))
