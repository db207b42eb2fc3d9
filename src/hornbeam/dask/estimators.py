"""The scikit-learn estimators, for Dask collections. Each gives the model of its plain counterpart."""

import functools
from collections.abc import Callable, Generator
from typing import Any, ClassVar, Self

import dask
import dask.dataframe as dd
import numpy as np
from distributed import Client

from hornbeam.api.booster import Booster
from hornbeam.api.signatures import keywords_by_position
from hornbeam.dask.clients import as_client, run_blocking
from hornbeam.dask.matrices import DaskDMatrix, DaskQuantileDMatrix, Subset, with_references
from hornbeam.dask.partitions import blocks_of, by_rows
from hornbeam.dask.prediction import map_scores
from hornbeam.dask.training import DaskRun
from hornbeam.estimators import labels, scoring
from hornbeam.estimators.base import Rounds
from hornbeam.estimators.classes import RandomForest, XGBClassifier, XGBModel, XGBRanker, XGBRegressor
from hornbeam.estimators.matrices import Rows, build_matrices, rows_of_part, take_query_column
from hornbeam.estimators.parameters import documented, with_shared_keywords

_PUBLIC_MODULE = "hornbeam.dask"  # which pickles name


def _call(plain: XGBModel, method: str, options: dict[str, Any], block: Any, margin: Any) -> Any:
    return getattr(plain, method)(block, **options, **({} if margin is None else {"base_margin": margin}))


def _encode_labels(classes: np.ndarray, X: Any, y: Any) -> np.ndarray:
    scoring.check_order(X, y=y)  # a matrix does this itself, but is given only the codes
    return labels.encode(labels.read_labels(y), classes)


@documented
class DaskScikitLearnBase(XGBModel):
    """The base class of the Dask estimators, which take Dask collections wherever the plain ones take data.

    `fit` runs on the cluster of `client`, and predictions are lazy collections. With an asynchronous client,
    await both.

    Parameters
    ----------
    coll_cfg : object, optional
        Has no effect. It configures a tracker, and training on Dask needs none.
    {parameters}
    """

    __module__ = _PUBLIC_MODULE
    _plain_class: ClassVar[type[XGBModel]] = XGBModel
    _scores_training_rows = False
    _client: Client | None = None

    def __init__(self, *, coll_cfg: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.coll_cfg = coll_cfg

    @property
    def client(self) -> Client:
        """The cluster's client: the one assigned here, or else the current one. It is not pickled."""
        return as_client(self._client)

    @client.setter
    def client(self, client: Client | None) -> None:
        self._client = client

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_client"}

    def __await__(self) -> Generator[Any, None, Self]:
        yield from ()
        return self

    def _wrapper_params(self) -> set[str]:
        return super()._wrapper_params() | {"coll_cfg"}

    def _fit(self, *arguments: Any) -> Any:
        return run_blocking(self.client, functools.partial(self._fit_here, *arguments))

    def _fit_here(self, *arguments: Any) -> Self:
        return super()._fit(*arguments)

    @staticmethod
    def _split_matrix(matrix: DaskDMatrix, **draw: Any) -> tuple[DaskDMatrix, ...]:
        return tuple(Subset(matrix, functools.partial(rows_of_part, part, **draw)) for part in range(2))

    def _build_matrices(self, classes: np.ndarray | None, training: Rows, *arguments: Any) -> Any:
        reading = {name: value for name, value in self._reading().items() if name != "nthread"}
        makers = [functools.partial(each, self.client) for each in (DaskDMatrix, DaskQuantileDMatrix)]
        matrix, evals = build_matrices(training, *arguments, makers=makers, **reading)
        for each in with_references([matrix, *(each for each, _ in evals)]):
            each.encode_labels = None if classes is None else functools.partial(_encode_labels, classes)
        return matrix, evals

    def _boost(self, *arguments: Any, **options: Any) -> Booster:
        (params, matrix, rounds), history = arguments, options.pop("evals_result")
        return DaskRun(self.client, params, matrix, **options).run(rounds, history)

    def _map(self, method: str, X: Any, base_margin: Any, **options: Any) -> Any:
        plain: Any = object.__new__(self._plain_class)
        # The workers need none of the caller's functions, which may not even pickle.
        unused: dict[str, Any] = {"callbacks": None, "eval_metric": None, "objective": None, "_inherited": {}}
        vars(plain).update(self.__getstate__() | unused, _Booster=self.get_booster().copy())
        score: Callable[..., Any] = functools.partial(_call, plain, method, options)
        return run_blocking(self.client, lambda: map_scores(score, X, base_margin, most_frame_dimensions=1))

    @keywords_by_position
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> Any:
        """Predict for each row, partition by partition.

        Parameters
        ----------
        X : dask.array.Array or dask.dataframe.DataFrame
            The rows.
        output_margin : bool, default=False
            Return the raw margins, before the objective's link function.
        validate_features : bool, default=True
            If False, columns are taken by position whatever their names.
        base_margin : Dask collection, optional
            An offset in place of the intercept.
        iteration_range : (int, int), optional
            The first round to use and the one after the last. The default is all rounds, or after early
            stopping those up to the best.

        Returns
        -------
        Dask collection
            A series with the index of a frame if there is one value a row, and otherwise an array.
        """
        options = {"validate_features": validate_features, "iteration_range": iteration_range}
        return self._map("predict", X, base_margin, output_margin=output_margin, **options)

    def apply(self, X: Any, iteration_range: Rounds = None) -> Any:
        """Find the leaf that each row reaches in each tree.

        Parameters
        ----------
        X : dask.array.Array or dask.dataframe.DataFrame
            The rows.
        iteration_range : (int, int), optional
            The first round to use and the one after the last. The default is all rounds, or after early
            stopping those up to the best.

        Returns
        -------
        Dask collection
            The leaves' node numbers, as rows by trees.
        """
        return self._map("apply", X, None, iteration_range=iteration_range)


@documented
class DaskXGBRegressor(DaskScikitLearnBase, XGBRegressor):
    """`XGBRegressor` on a Dask cluster. It gives the same model for the same rows.

    Parameters
    ----------
    coll_cfg : object, optional
        Has no effect. It configures a tracker, and training on Dask needs none.
    {parameters}

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from hornbeam.dask import DaskXGBRegressor
    >>> X = da.random.default_rng(0).standard_normal((1000, 3), chunks=(250, -1))
    >>> loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(processes=False, **loopback):
    ...     DaskXGBRegressor(n_estimators=5).fit(X, X[:, 0]).predict(X).compute().shape
    (1000,)
    """

    __module__ = _PUBLIC_MODULE
    _plain_class = XGBRegressor

    @with_shared_keywords
    def __init__(
        self, *, objective: Any = XGBRegressor._default_objective, coll_cfg: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(objective=objective, coll_cfg=coll_cfg, **kwargs)


def _distinct_labels(block: Any) -> list[np.ndarray]:
    return labels.distinct_in_part(labels.read_labels(block, may_be_empty=True))


@documented
class DaskXGBClassifier(DaskScikitLearnBase, XGBClassifier):
    """`XGBClassifier` on a Dask cluster. It gives the same model for the same rows.

    Parameters
    ----------
    coll_cfg : object, optional
        Has no effect. It configures a tracker, and training on Dask needs none.
    {parameters}
    """

    __module__ = _PUBLIC_MODULE
    _plain_class = XGBClassifier

    @with_shared_keywords
    def __init__(
        self,
        *,
        objective: Any = XGBClassifier._default_objective,
        class_weight: Any = None,
        coll_cfg: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(objective=objective, class_weight=class_weight, coll_cfg=coll_cfg, **kwargs)

    def _fit_here(
        self,
        training: Rows,
        validation: list[Rows],
        verbose: Any,
        start: Booster | None,
        feature_weights: Any,
    ) -> Self:
        blocks = blocks_of(by_rows(training["label"], "y"))
        found = self.client.gather(
            self.client.compute([dask.delayed(_distinct_labels)(each) for each in blocks])
        )
        observed = labels.join_distinct([each for own in found for each in own])
        params = self._booster_params()
        classes = self._settle_classes(observed, params, start)
        return self._train(params, training, validation, verbose, start, feature_weights, classes)

    def _build_matrices(self, classes: np.ndarray | None, training: Rows, *arguments: Any) -> Any:
        class_weight = self._setting("class_weight")
        if class_weight is not None:  # the training rows, if they are scored too, are scored without it
            training = training | {"data": training["data"].copy()}
        matrix, evals = super()._build_matrices(classes, training, *arguments)
        if class_weight is not None and classes is not None:
            (matrix.ref or matrix).weigh_rows = functools.partial(labels.weigh_classes, class_weight, classes)
        return matrix, evals

    def predict_proba(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: Rounds = None
    ) -> Any:
        """Predict the probability of each class, partition by partition.

        Parameters
        ----------
        X : dask.array.Array or dask.dataframe.DataFrame
            The rows.
        validate_features : bool, default=True
            If False, columns are taken by position whatever their names.
        base_margin : Dask collection, optional
            An offset in place of the intercept.
        iteration_range : (int, int), optional
            The first round to use and the one after the last. The default is all rounds, or after early
            stopping those up to the best.

        Returns
        -------
        dask.array.Array
            A column for each of `classes_`.
        """
        options = {"validate_features": validate_features, "iteration_range": iteration_range}
        return self._map("predict_proba", X, base_margin, **options)


@documented
class DaskXGBRanker(DaskScikitLearnBase, XGBRanker):
    """`XGBRanker` on a Dask cluster. It takes `qid` but not `group`, and a weight for each row.

    Parameters
    ----------
    allow_group_split : bool, default=False
        Has no effect: the rows of a query are always brought to one worker.
    coll_cfg : object, optional
        Has no effect. It configures a tracker, and training on Dask needs none.
    {parameters}
    """

    __module__ = _PUBLIC_MODULE
    _plain_class = XGBRanker

    @with_shared_keywords
    @keywords_by_position
    def __init__(
        self,
        *,
        objective: str = XGBRanker._default_objective,
        allow_group_split: bool = False,
        coll_cfg: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(objective=objective, coll_cfg=coll_cfg, **kwargs)
        self.allow_group_split = allow_group_split

    def _wrapper_params(self) -> set[str]:
        return super()._wrapper_params() | {"allow_group_split"}

    @staticmethod
    def _take_query_column(X: Any, qid: Any = None) -> tuple[Any, Any]:
        if isinstance(X, dd.DataFrame) and "qid" in X.columns and qid is None:
            return X.drop(columns="qid"), X["qid"]
        return take_query_column(X, qid)


@documented
class DaskXGBRFRegressor(RandomForest, DaskXGBRegressor):
    """`XGBRFRegressor` on a Dask cluster, with that class's defaults. As in XGBoost, it is deprecated.

    Parameters
    ----------
    coll_cfg : object, optional
        Has no effect. It configures a tracker, and training on Dask needs none.
    {parameters}
    """

    __module__ = _PUBLIC_MODULE


@documented
class DaskXGBRFClassifier(RandomForest, DaskXGBClassifier):
    """`XGBRFClassifier` on a Dask cluster, with that class's defaults. As in XGBoost, it is deprecated.

    Parameters
    ----------
    coll_cfg : object, optional
        Has no effect. It configures a tracker, and training on Dask needs none.
    {parameters}
    """

    __module__ = _PUBLIC_MODULE
