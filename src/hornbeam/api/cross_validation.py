"""Cross-validation: one booster for each fold, trained in step."""

import importlib.util
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from hornbeam.api.booster import BestRound, Booster, require_matrix
from hornbeam.api.callbacks import TrainingCallback
from hornbeam.api.custom_objective import CustomObjective
from hornbeam.api.matrix import DMatrix
from hornbeam.api.quantile_matrix import QuantileDMatrix
from hornbeam.api.signatures import keywords_by_position
from hornbeam.api.training import BoostingLoop
from hornbeam.boosting import outputs
from hornbeam.boosting.custom import CustomMetric, Score
from hornbeam.data.splitters import k_fold, rows_of_queries
from hornbeam.errors import XGBoostError
from hornbeam.params import RawParams, make_params, pairs_of
from hornbeam.runtime import membership
from hornbeam.runtime.config import config_context
from hornbeam.runtime.optional import needs
from hornbeam.runtime.spans import F32, I64

Preprocessor = Callable[[DMatrix, DMatrix, Any], tuple[DMatrix, DMatrix, Any]]


class CVResult(NamedTuple):
    """What `cv` returns with `return_models`.

    Attributes
    ----------
    scores : pandas.DataFrame or dict
        The table that `cv` otherwise returns.
    models : list of Booster
        Each fold's booster, as of the table's last round.
    predictions : numpy.ndarray
        The out-of-fold predictions, in the order of the matrix. A row in several test folds gets the
        prediction for the mean of its margins, and a row in none gets NaN.
    """

    scores: Any
    models: list[Booster]
    predictions: F32


CVResult.__module__ = "hornbeam.training"  # the name that pickles hold


class CVPack:
    """One fold of `cv`: two matrices and a booster. It also has all of that booster's other methods.

    Parameters
    ----------
    dtrain : DMatrix
        The rows to train on.
    dtest : DMatrix
        The rows that are held out.
    param : dict or list of (name, value) pairs
        The training parameters.

    Attributes
    ----------
    bst : Booster
        The fold's model.
    """

    __module__ = "hornbeam.training"
    test_rows: I64  # where `mknfold` found the rows of `dtest`

    def __init__(self, dtrain: DMatrix, dtest: DMatrix, param: RawParams | None) -> None:
        self.dtrain, self.dtest = dtrain, dtest
        self.watchlist = [(dtrain, "train"), (dtest, "test")]
        self.bst = Booster(param, [dtrain, dtest])

    def __getattr__(self, name: str) -> Any:
        if name == "bst":  # not yet unpickled
            raise AttributeError(name)
        return getattr(self.bst, name)

    def update(self, iteration: int, fobj: CustomObjective | None) -> None:
        """Add one round to the fold's booster.

        Parameters
        ----------
        iteration : int
            The round's number.
        fobj : callable, Objective or None
            A custom objective, as `obj` in `train`.
        """
        self.bst.update(self.dtrain, iteration, fobj)

    def eval(self, iteration: int, feval: CustomMetric | None, output_margin: bool) -> str:
        """Score the fold's two matrices, under the names "train" and "test".

        Parameters
        ----------
        iteration : int
            The number that starts the line.
        feval : callable or None
            A custom metric, as `custom_metric` in `train`.
        output_margin : bool
            Whether `feval` is given margins rather than predictions.

        Returns
        -------
        str
            A line as from `Booster.eval_set`.
        """
        return self.bst.eval_set(self.watchlist, iteration, feval, output_margin)


class CVBooster(BestRound):
    """The model that callbacks get in `cv`. It acts on the boosters of all folds at once.

    Parameters
    ----------
    cvfolds : list of CVPack
        The folds, which stay available under this name.
    """

    __module__ = "hornbeam.training"

    def __init__(self, cvfolds: list[CVPack]) -> None:
        self.cvfolds = cvfolds
        self.score_names: list[tuple[str, str]] = []  # of data and metric, in the order of an evaluation line
        for fold in cvfolds[1:]:
            fold.bst.learner.share_threads(cvfolds[0].bst.learner)

    def update(self, dtrain: None, iteration: int, obj: CustomObjective | None) -> None:
        """Add one round to every fold.

        Parameters
        ----------
        dtrain : None
            Not used, since each fold has its own.
        iteration : int
            The round's number.
        obj : callable, Objective or None
            A custom objective, as in `train`.
        """
        for fold in self.cvfolds:
            fold.update(iteration, obj)

    def eval(self, iteration: int, feval: CustomMetric | None, output_margin: bool) -> list[str]:
        """Score every fold, as text.

        Parameters
        ----------
        iteration : int
            The number that starts each line.
        feval : callable or None
            A custom metric, as `custom_metric` in `train`.
        output_margin : bool
            Whether `feval` is given margins rather than predictions.

        Returns
        -------
        list of str
            A line for each fold.
        """
        return [fold.eval(iteration, feval, output_margin) for fold in self.cvfolds]

    def evaluate(self, metric: CustomMetric | None, output_margin: bool) -> list[Score]:
        """Score every fold, and summarise the scores.

        Parameters
        ----------
        metric : callable or None
            A custom metric, as `custom_metric` in `train`.
        output_margin : bool
            Whether `metric` is given margins rather than predictions.

        Returns
        -------
        list of tuple
            For each score, the data name, the metric name, and the mean and standard deviation as a pair.
        """
        by_fold = [fold.bst.learner.evaluate(fold.watchlist, metric, output_margin) for fold in self.cvfolds]
        self.score_names = [(data, name) for data, name, _ in by_fold[0]]
        values = np.array([[value for *_, value in scores] for scores in by_fold])
        # Spelt out, as `mean` and `std` would take a third as long as a small fold's round.
        means = np.add.reduce(values) / len(values)
        deviations = np.sqrt(np.add.reduce(np.square(values - means)) / len(values))
        summaries = zip(self.score_names, means, deviations, strict=True)
        return [(data, name, (mean, deviation)) for (data, name), mean, deviation in summaries]

    def set_attr(self, **kwargs: Any) -> None:
        """Store attributes in every fold's booster.

        Parameters
        ----------
        **kwargs
            As in `Booster.set_attr`.
        """
        for fold in self.cvfolds:
            fold.bst.set_attr(**kwargs)

    def attr(self, key: str) -> str | None:
        """Look up an attribute of the first fold's booster.

        Parameters
        ----------
        key : str
            The attribute's name.

        Returns
        -------
        str or None
            Its value, or None if it is not set.
        """
        return self.cvfolds[0].bst.attr(key)

    def set_param(self, params: RawParams | str, value: Any = None) -> None:
        """Change the parameters of every fold's booster.

        Parameters
        ----------
        params : dict, list of (name, value) pairs, or str
            The parameters to change, or the name of one.
        value : object, optional
            The new value, if `params` is a name.
        """
        for fold in self.cvfolds:
            fold.bst.set_param(params, value)

    def num_boosted_rounds(self) -> int:
        """Count the rounds so far.

        Returns
        -------
        int
            The number of rounds in each fold's booster.
        """
        return self.cvfolds[0].bst.num_boosted_rounds()


def take_queries(matrix: DMatrix, queries: I64) -> DMatrix:
    """A matrix of these whole queries, with their weights."""
    targets = matrix.get_dataset().targets
    part = matrix.slice(rows_of_queries(targets, queries), allow_groups=True)
    part.set_group(matrix.get_group()[queries])
    if targets.weights is not None:
        part.set_weight(targets.weights[queries])
    return part


def _given_folds(folds: Any, matrix: DMatrix) -> list[tuple[Any, Any]]:
    if hasattr(folds, "split"):
        labels = matrix.get_label()
        return list(folds.split(X=np.empty(matrix.num_row()), y=labels if labels.size else None))
    pairs = list(folds) if isinstance(folds, Iterable) else []
    if not pairs or not all(isinstance(pair, Sized) and len(pair) == 2 for pair in pairs):
        raise XGBoostError(
            "folds must be a scikit-learn splitter, or pairs of training and test row numbers."
        )
    return pairs


def _split_folds(
    matrix: DMatrix, nfold: int, seed: int, stratified: bool, folds: Any, shuffle: bool
) -> list[tuple[DMatrix, DMatrix, Any]]:
    """Each fold's training matrix, test matrix and test row numbers."""
    targets = matrix.get_dataset().targets
    if targets.query_starts is not None:
        if folds is not None or stratified:
            raise XGBoostError(
                "`folds` and `stratified` divide rows, which does not support group structure. "
                "Without them, cv keeps each query whole."
            )
        return [
            (take_queries(matrix, kept), take_queries(matrix, held), rows_of_queries(targets, held))
            for kept, held in k_fold(len(targets.query_starts) - 1, nfold, seed, shuffle)
        ]
    if folds is None and stratified:
        with needs("`stratified`"):
            from sklearn.model_selection import StratifiedKFold

        folds = StratifiedKFold(nfold, shuffle=shuffle, random_state=seed if shuffle else None)
    parts = k_fold(matrix.num_row(), nfold, seed, shuffle) if folds is None else _given_folds(folds, matrix)
    return [(matrix.slice(kept), matrix.slice(held), held) for kept, held in parts]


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
    """Divide a matrix into folds, each with a new booster, for a cross-validation loop of your own.

    Parameters
    ----------
    dall : DMatrix
        All of the rows.
    nfold : int
        The number of folds.
    param : dict
        The training parameters.
    seed : int
        The seed for shuffling.
    evals : sequence of str, optional
        The names of metrics to add to `param`.
    fpreproc : callable, optional
        As in `cv`.
    stratified : bool, default=False
        As in `cv`.
    folds : scikit-learn splitter or list of pairs, optional
        As in `cv`.
    shuffle : bool, default=True
        As in `cv`.

    Returns
    -------
    list of CVPack
        One for each fold.
    """
    packs = []
    for dtrain, dtest, test_rows in _split_folds(dall, nfold, seed, bool(stratified), folds, shuffle):
        own: Any = dict(param)
        if fpreproc is not None:
            dtrain, dtest, own = fpreproc(dtrain, dtest, own)
        packs.append(CVPack(dtrain, dtest, [*own.items(), ("eval_metric", tuple(evals))]))
        packs[-1].test_rows = np.asarray(test_rows, np.int64)
    return packs


def _out_of_fold(packs: list[CVPack], models: list[Booster], n_rows: int) -> F32:
    """A row in several test folds gets the mean of its margins, and a row in none gets NaN."""
    snapshot = models[0].learner.snapshot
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
    """Cross-validate: train one booster for each fold, in step, and summarise their scores by round.

    Parameters
    ----------
    params : dict or list of (name, value) pairs
        The training parameters, as in `train`.
    dtrain : DMatrix
        All of the rows. If it has queries, each is kept whole. A `QuantileDMatrix` is refused.
    num_boost_round : int, default=10
        The most rounds.
    nfold : int, default=3
        The number of folds.
    stratified : bool, default=False
        Whether each fold gets its share of every class. It needs scikit-learn.
    folds : scikit-learn splitter or list of pairs, optional
        Folds of your own, in place of `nfold`. A pair has the row numbers to train on and to test on. A
        splitter is given only the labels.
    metrics : str or sequence of str, optional
        The metrics, in place of `eval_metric` in `params`.
    obj : callable or Objective, optional
        A custom objective, as in `train`.
    maximize : bool, optional
        Whether a higher score is better, for early stopping. By default the metric decides.
    early_stopping_rounds : int, optional
        Stop once the mean test score of the last metric has not improved for this many rounds. The result
        then ends with the best round.
    fpreproc : callable, optional
        `fpreproc(dtrain, dtest, params)` is called for each fold, and returns the three to use.
    as_pandas : bool, default=True
        Whether to return a data frame, if pandas is installed.
    verbose_eval : bool or int, optional
        Whether to print the scores, or the number of rounds from one printed line to the next.
    show_stdv : bool, default=True
        Whether printed scores include the standard deviation.
    seed : int, default=0
        The seed for shuffling.
    callbacks : sequence of TrainingCallback, optional
        Code to run between rounds. Each gets a `CVBooster` as its model.
    shuffle : bool, default=True
        Whether to shuffle the rows, or the queries, before dividing them.
    custom_metric : callable, optional
        A custom metric, as in `train`.
    return_models : bool, default=False
        Whether to return the folds' boosters and the out-of-fold predictions too.

    Returns
    -------
    pandas.DataFrame, dict or CVResult
        A table with a row for each round, and columns such as `test-rmse-mean` and `test-rmse-std`. Without
        pandas it is a dict of lists. With `return_models`, the result is (table, models, predictions).

    Examples
    --------
    >>> import numpy as np
    >>> import hornbeam as xgb
    >>> X = np.random.default_rng(0).normal(size=(300, 3))
    >>> scores = xgb.cv({"max_depth": 3}, xgb.DMatrix(X, X[:, 0] + X[:, 1]), 20, nfold=5, as_pandas=False)
    >>> list(scores)
    ['train-rmse-mean', 'train-rmse-std', 'test-rmse-mean', 'test-rmse-std']
    >>> len(scores["test-rmse-mean"])
    20
    """
    require_matrix(dtrain, "dtrain")
    membership.require_alone("`cv`")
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
    model = CVBooster(packs)
    loop = BoostingLoop(
        callbacks, obj, custom_metric, verbose_eval, early_stopping_rounds, maximize, show_stdv, is_cv=True
    )
    try:
        with config_context(verbosity=packs[0].bst.learner.params.verbosity):
            loop.boost(model, num_boost_round)
    finally:
        for pack in packs:
            pack.bst.reset()

    has_stopped = loop.has_stopped and model.attr("best_iteration") is not None
    kept = slice(model.best_iteration + 1 if has_stopped else None)
    results: Any = {
        f"{data}-{name}-{statistic}": [pair[position] for pair in loop.history[data][name][kept]]
        for data, name in model.score_names
        for position, statistic in enumerate(("mean", "std"))
    }
    if as_pandas and importlib.util.find_spec("pandas"):
        import pandas as pd

        results = pd.DataFrame(results)
    if not return_models:
        return results
    if packs[0].bst.learner.has_rewritten_best:  # the table goes on to the last round, and so do the models
        model.set_attr(best_iteration=None, best_score=None)
    models = [
        pack.bst[kept] if has_stopped and not pack.bst.learner.model.linear else pack.bst for pack in packs
    ]
    return CVResult(results, models, _out_of_fold(packs, models, dtrain.num_row()))
