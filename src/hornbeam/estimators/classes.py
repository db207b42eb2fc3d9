"""The estimators for each task: regression, classification and ranking, and the random forests."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.api.callbacks import EvalsLog
from hornbeam.api.signatures import keywords_by_position
from hornbeam.boosting.checks import check_scored_margin
from hornbeam.errors import XGBoostError
from hornbeam.estimators import adapters, labels, scoring
from hornbeam.estimators.base import PUBLIC_MODULE, ModelSource, Rounds, XGBModel
from hornbeam.estimators.matrices import Rows, take_query_column, validation_rows
from hornbeam.estimators.parameters import default_objective, documented, with_shared_keywords
from hornbeam.estimators.saving import WrongTaskError
from hornbeam.estimators.scikit_learn import ClassifierMixin, RegressorMixin
from hornbeam.objectives import OBJECTIVES
from hornbeam.params import make_params
from hornbeam.runtime import membership
from hornbeam.runtime.files import PathLike
from hornbeam.runtime.spans import F32

if TYPE_CHECKING:
    from hornbeam.onnx.pipeline import Pipeline

__all__ = ["XGBClassifier", "XGBModel", "XGBRFClassifier", "XGBRFRegressor", "XGBRanker", "XGBRegressor"]


def _margins_to_score(estimator: XGBModel, X: Any, base_margin: Any) -> F32:
    """Rows by outputs."""
    model = estimator.get_booster().learner.model
    check_scored_margin(model, base_margin)
    margins = estimator.predict(X, output_margin=True, base_margin=base_margin)
    return np.array(margins, np.float32).reshape(-1, model.n_outputs)


@documented
class XGBRegressor(RegressorMixin, XGBModel):
    """Gradient-boosted trees for one numeric target or several, as a scikit-learn estimator.

    The default objective is `reg:squarederror`. Others fit counts, quantiles or survival times. A parameter
    that is left at None takes the default given below.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    evals_result_ : dict
        What `evals_result` returns. It exists after a fit with validation rows.

    Examples
    --------
    >>> import numpy as np
    >>> from hornbeam import XGBRegressor
    >>> X = np.random.default_rng(0).normal(size=(1000, 3))
    >>> y = 2 * X[:, 0] + X[:, 1]
    >>> model = XGBRegressor(n_estimators=500, learning_rate=0.1, validation_fraction=0.2)
    >>> model.fit(X[:800], y[:800]).score(X[800:], y[800:]) > 0.95
    True
    """

    __module__ = PUBLIC_MODULE
    _estimator_type = "regressor"
    _default_objective = default_objective("reg:squarederror")

    @with_shared_keywords
    @keywords_by_position
    def __init__(
        self,
        *,
        objective: str | Callable[..., Any] | None = _default_objective,
        validation_fraction: float | None = None,
        time_limit: float | None = None,
        progress_bar: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            objective=objective,
            validation_fraction=validation_fraction,
            time_limit=time_limit,
            progress_bar=progress_bar,
            **kwargs,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _predict(self, X: Any, output_margin: bool, *arguments: Any) -> np.ndarray:
        predictions = super()._predict(X, output_margin, *arguments)
        # scikit-learn requires float64 of a regressor with several targets.
        has_targets = predictions.ndim == 2 and not self._Booster.learner.objective.has_one_label
        return predictions.astype(np.float64) if has_targets and not output_margin else predictions

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Score the predictions for `X` in a way that suits the objective. Higher is better, and 1 is best.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their labels. For `survival:aft`, the times, or two columns with their lower and upper bounds.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight.
        base_margin : array-like, optional
            The rows' offsets. Required if the model was trained with a `base_margin`.

        Returns
        -------
        float
            R² for most objectives. For quantiles and expectiles D², the share of the best constant's loss
            that the model removes. For `reg:normal` Cox and Snell's R², which also judges the variance.
            For survival Harrell's concordance, for `multi:` objectives the accuracy,
            and for `rank:` objectives their metric over all rows as one query.
        """
        scoring.check_order(X, y=y, sample_weight=sample_weight)
        margins = _margins_to_score(self, X, base_margin)
        return scoring.regression_score(self._Booster.learner.objective, y, margins, sample_weight)


@documented
class XGBClassifier(ClassifierMixin, XGBModel):
    """Gradient-boosted trees for classification, as a scikit-learn estimator.

    Labels may be strings, booleans, dates or whole numbers, or a table of 0 and 1 for several labels a row.
    The default objective is `binary:logistic`, or `multi:softprob` for more than two classes. A parameter
    that is left at None takes the default given below.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    evals_result_ : dict
        What `evals_result` returns. It exists after a fit with validation rows.
    n_classes_ : int
        The number of classes.

    Examples
    --------
    >>> import numpy as np
    >>> from hornbeam import XGBClassifier
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> y = np.where(X[:, 0] > 0, "yes", "no")
    >>> model = XGBClassifier(n_estimators=20).fit(X, y)
    >>> model.predict([[2, 0, 0], [-2, 0, 0]]).tolist()
    ['yes', 'no']
    >>> model.predict_proba(X).shape
    (500, 2)
    """

    __module__ = PUBLIC_MODULE
    _estimator_type = "classifier"
    _default_objective = default_objective("binary:logistic")

    @with_shared_keywords
    @keywords_by_position
    def __init__(
        self,
        *,
        objective: str | Callable[..., Any] | None = _default_objective,
        class_weight: str | Mapping[Any, float] | None = None,
        validation_fraction: float | None = None,
        time_limit: float | None = None,
        progress_bar: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            objective=objective,
            validation_fraction=validation_fraction,
            time_limit=time_limit,
            progress_bar=progress_bar,
            **kwargs,
        )
        self.class_weight = class_weight

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _wrapper_params(self) -> set[str]:
        return super()._wrapper_params() | {"class_weight"}

    def _fit(
        self,
        training: Rows,
        validation: list[Rows],
        verbose: Any,
        start: Booster | None,
        feature_weights: Any,
    ) -> Self:
        params = self._booster_params()
        for rows in (training, *validation):  # a matrix does this itself, but is given only the codes
            scoring.check_order(rows["data"], y=rows["label"])
        communicator = membership.communicator()
        observed = labels.read_labels(training["label"], may_be_empty=bool(communicator))
        classes = self._settle_classes(labels.seen_by_all(observed, communicator), params, start)
        codes = labels.encode(observed, classes)
        for rows in validation:
            is_training_label = rows["label"] is training["label"]
            rows["label"] = (
                codes
                if is_training_label
                else labels.encode(labels.read_labels(rows["label"], bool(communicator)), classes)
            )
        training["label"] = codes
        class_weight = self._setting("class_weight")
        if class_weight is not None:
            scoring.check_order(training["data"], sample_weight=training["weight"])
            training["weight"] = labels.weigh_classes(
                class_weight, classes, codes, training["weight"], communicator
            )
        return self._train(params, training, validation, verbose, start, feature_weights, classes)

    @staticmethod
    def _settle_classes(observed: np.ndarray, params: dict[str, Any], start: Booster | None) -> np.ndarray:
        """Find the classes, and give `params` an objective that suits them."""
        checked = make_params(objective=params["objective"], num_class=params.get("num_class"))
        if start is None:
            classes = labels.find_classes(observed, checked.num_class)
        else:
            classes = labels.classes_of(start.learner.model)
        labels.fit_objective(params, len(classes))
        return classes

    def _adopt(self, booster: Booster, history: EvalsLog, classes: np.ndarray | None = None) -> None:
        self._classes = labels.classes_of(booster.learner.model) if classes is None else classes
        self.n_classes_ = len(self._classes)
        super()._adopt(booster, history)

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of `predict_proba`'s columns. `fit` sorts them."""
        if hasattr(self, "_classes"):
            return self._classes
        return labels.classes_of(self.get_booster().learner.model)  # some callers assign `_Booster`

    @keywords_by_position
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> np.ndarray:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or dict
            The rows. Columns that have names are matched by them.
        output_margin : bool, default=False
            Return the raw margins, such as log-odds, in place of classes.
        validate_features : bool, default=True
            If False, columns are taken by position whatever their names.
        base_margin : array-like of shape (n_samples,) or (n_samples, n_classes), optional
            An offset in place of the intercept.
        iteration_range : (int, int), optional
            The first round to use and the one after the last. The default is all rounds, or after early
            stopping those up to the best.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`. A multi-label model gives a column of 0 and 1 for each label.
        """
        if output_margin:
            return self._predict(X, True, validate_features, base_margin, iteration_range)
        probabilities = self._probabilities(X, validate_features, base_margin, iteration_range)
        if self._Booster.learner.snapshot.model.num_class > 1:
            return self.classes_.take(probabilities.argmax(axis=1), mode="clip")
        return self.classes_.take((probabilities > 0.5).astype(np.intp), mode="clip")

    def predict_proba(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: Rounds = None
    ) -> np.ndarray:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or dict
            The rows. Columns that have names are matched by them.
        validate_features : bool, default=True
            If False, columns are taken by position whatever their names.
        base_margin : array-like of shape (n_samples,) or (n_samples, n_classes), optional
            An offset in place of the intercept.
        iteration_range : (int, int), optional
            As for `predict`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A column for each of `classes_`, or in a multi-label model for each label.
        """
        self._require_probabilities()
        probabilities = self._probabilities(X, validate_features, base_margin, iteration_range)
        if len(self.classes_) == 1:
            return np.ones((len(probabilities), 1), np.float32)
        if probabilities.ndim == 2:
            return probabilities
        both = np.empty((len(probabilities), 2), np.float32)
        both[:, 0] = 1 - probabilities
        both[:, 1] = probabilities
        return both

    def _require_probabilities(self) -> None:
        if not labels.gives_classes(objective := self.get_booster().learner.snapshot.model.objective):
            raise WrongTaskError(f"The model's objective, {objective}, gives no class probabilities.")

    def _probabilities(self, X: Any, validate_features: bool, base_margin: Any, rounds: Rounds) -> np.ndarray:
        objective = self.get_booster().learner.snapshot.objective
        # Only these two predict something other than probabilities. The rest need no second pass.
        if objective.name not in ("multi:softmax", "binary:logitraw"):
            return self._predict(X, False, validate_features, base_margin, rounds)
        margins = self._predict(X, True, validate_features, base_margin, rounds)
        by_output = margins if margins.ndim == 2 else margins[:, None]
        return objective.probabilities(by_output).reshape(margins.shape)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Compute the accuracy of the predictions for `X`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Their labels.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight.
        base_margin : array-like, optional
            The rows' offsets. Required if the model was trained with a `base_margin`.

        Returns
        -------
        float
            The share of rows that are predicted rightly, in all of their labels.
        """
        scoring.check_order(X, y=y, sample_weight=sample_weight)
        check_scored_margin(self.get_booster().learner.model, base_margin)
        return scoring.accuracy(y, self.predict(X, base_margin=base_margin), sample_weight)

    def save_model(self, fname: PathLike) -> None:
        if labels.classes_to_json(self.classes_) is None:
            labels.warn_of_unsaved()
        super().save_model(fname)

    def to_xgboost(self, *, allow_lossy: bool = False) -> Any:
        if self.classes_.tolist() != list(range(len(self.classes_))):
            message = "XGBoost has no class labels, so its model will predict their positions in `classes_`."
            warnings.warn(message, UserWarning, stacklevel=2)
        return super().to_xgboost(allow_lossy=allow_lossy)

    def onnx_pipeline(self, iteration_range: Rounds = None, *options: Any) -> "Pipeline":
        self._require_probabilities()
        return replace(super().onnx_pipeline(iteration_range, *options), classes=self.classes_)


@documented
class XGBRanker(XGBModel):
    """Gradient-boosted trees that order the documents of each query (LambdaMART).

    The default objective is `rank:ndcg`, and only `rank:` objectives are accepted. A parameter that is left
    at None takes the default given below.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    evals_result_ : dict
        What `evals_result` returns. It exists after a fit with validation rows.

    Examples
    --------
    >>> import numpy as np
    >>> from hornbeam import XGBRanker
    >>> X = np.random.default_rng(0).normal(size=(400, 3))
    >>> relevance, qid = np.digitize(X[:, 0], [0, 1]), np.arange(400) // 20
    >>> model = XGBRanker(n_estimators=10).fit(X, relevance, qid=qid)
    >>> model.score(X, relevance, qid=qid) > 0.95
    True
    """

    __module__ = PUBLIC_MODULE
    _estimator_type = "ranker"
    _default_objective = default_objective("rank:ndcg")
    _adapt_metric = staticmethod(adapters.adapt_ranking_metric)
    _take_query_column = staticmethod(take_query_column)

    @with_shared_keywords
    @keywords_by_position
    def __init__(
        self,
        *,
        objective: str = _default_objective,
        validation_fraction: float | None = None,
        time_limit: float | None = None,
        progress_bar: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            objective=objective,
            validation_fraction=validation_fraction,
            time_limit=time_limit,
            progress_bar=progress_bar,
            **kwargs,
        )
        self._check_objective()

    def _check_objective(self) -> None:
        if callable(self.objective):
            raise XGBoostError("A custom objective function not supported by XGBRanker can go to `train`.")
        choices = [name for name, each in OBJECTIVES.items() if each.task == "ranking"]
        if self.objective is not None and self.objective not in choices:
            raise XGBoostError(
                f"Use XGBRanker for ranking tasks only: {self.objective!r} is not a `rank:` objective. "
                f"Choose from {', '.join(choices)}."
            )

    @keywords_by_position
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        verbose: bool | int | None = True,
        xgb_model: "ModelSource | None" = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train a new model, or add rounds to a copy of an earlier one.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The documents' features. A frame's column named `qid` gives the queries, and is no feature.
        y : array-like of shape (n_samples,)
            Each document's relevance. Higher is better.
        group : array-like of shape (n_queries,), optional
            The size of each query, whose rows must then be adjacent.
        qid : array-like of shape (n_samples,), optional
            Each row's query, in any order.
        sample_weight : array-like of shape (n_queries,), optional
            Each query's weight.
        base_margin : array-like of shape (n_samples,), optional
            An offset that the trees add to.
        eval_set : list of (X, y) pairs, optional
            Validation sets, scored after every round. The last decides early stopping.
        eval_group : list of array-like, optional
            The `group` for each pair of `eval_set`.
        eval_qid : list of array-like, optional
            The `qid` for each pair of `eval_set`.
        verbose : bool or int, default=True
            Whether to print the validation scores, or the number of rounds between two lines.
        xgb_model : estimator, Booster, path or bytearray, optional
            A model to continue. Parameters that this estimator leaves unset are taken from it.
        sample_weight_eval_set : list of array-like, optional
            The queries' weights for each pair of `eval_set`.
        base_margin_eval_set : list of array-like, optional
            The offsets for each pair of `eval_set`. They are needed exactly when `base_margin` is given.
        feature_weights : array-like of shape (n_features,), optional
            Deprecated. Give it to the constructor.

        Returns
        -------
        self
            This estimator, fitted.
        """
        self._check_objective()
        training = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin}
        training |= {"group": group, "qid": qid}
        validation = validation_rows(
            eval_set,
            weight=("sample_weight_eval_set", sample_weight_eval_set),
            base_margin=("base_margin_eval_set", base_margin_eval_set),
            group=("eval_group", eval_group),
            qid=("eval_qid", eval_qid),
        )
        for rows in (training, *validation):
            rows["data"], rows["qid"] = self._take_query_column(rows["data"], rows["qid"])
            if rows["group"] is None and rows["qid"] is None:
                raise XGBoostError(
                    "Either `group` or `qid` is required for ranking task, "
                    "and `eval_group` or `eval_qid` for each pair in `eval_set`."
                )
        with membership.in_step():
            return self._fit(training, validation, verbose, self._continue_from(xgb_model), feature_weights)

    def _predict(self, X: Any, *arguments: Any) -> np.ndarray:
        return super()._predict(take_query_column(X)[0], *arguments)

    def apply(self, X: Any, iteration_range: Rounds = None) -> np.ndarray:
        return super().apply(take_query_column(X)[0], iteration_range)

    def score(self, X: Any, y: Any, *, qid: Any = None, base_margin: Any = None) -> float:
        """Compute the last metric of `eval_metric`, or else the objective's own, averaged over queries.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The documents. A frame's column named `qid` gives the queries.
        y : array-like of shape (n_samples,)
            Each document's relevance.
        qid : array-like of shape (n_samples,), optional
            Each row's query. Without this or the column, all rows count as one query, with a warning.
        base_margin : array-like of shape (n_samples,), optional
            The rows' offsets. Required if the model was trained with a `base_margin`.

        Returns
        -------
        float
            The metric's value.
        """
        scoring.check_order(X, y=y, qid=qid)
        X, qid = self._take_query_column(X, qid)
        margins = _margins_to_score(self, X, base_margin)
        if qid is None:
            message = "All rows are scored as one query. Pass `qid`, or a frame with a `qid` column."
            warnings.warn(message, UserWarning, stacklevel=2)
        targets = scoring.read_targets(len(margins), label=y, qid=qid)
        scores = scoring.ranking_metrics(self._Booster.learner.objective, self.eval_metric, targets, margins)
        return [*scores.values()][-1]


class RandomForest(XGBModel):
    """Makes an estimator grow one round of `n_estimators` trees, each on a sample of rows and columns."""

    @keywords_by_position
    def __init__(
        self,
        *,
        learning_rate: float = 1.0,
        subsample: float = 0.8,
        colsample_bynode: float = 0.8,
        reg_lambda: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate=learning_rate,
            subsample=subsample,
            colsample_bynode=colsample_bynode,
            reg_lambda=reg_lambda,
            **kwargs,
        )
        name = "XGBRFClassifier" if isinstance(self, ClassifierMixin) else "XGBRFRegressor"
        warnings.warn(
            f"`{name}` is deprecated. Use `{name.replace('RF', '')}` with `n_estimators=1` and "
            "`num_parallel_tree`.",
            FutureWarning,
            stacklevel=3,
        )
        self._refuse_callbacks()

    def _refuse_callbacks(self) -> None:
        if self.early_stopping_rounds is not None or self.callbacks is not None:
            raise NotImplementedError(
                "`early_stopping_rounds` and `callbacks` are not implemented for a random forest, "
                "which is grown in one round."
            )
        for name in ("time_limit", "validation_fraction"):
            if getattr(self, name) is not None:
                raise NotImplementedError(f"`{name}` cannot stop a random forest, which has only one round.")

    def get_xgb_params(self) -> dict[str, Any]:
        return super().get_xgb_params() | {"num_parallel_tree": super().get_num_boosting_rounds()}

    def get_num_boosting_rounds(self) -> int:
        return 1

    def _booster_params(self) -> dict[str, Any]:
        self._refuse_callbacks()
        return super()._booster_params()


@documented
class XGBRFRegressor(RandomForest, XGBRegressor):
    """A random forest for regression. As in XGBoost, it is deprecated.

    It grows one round of `n_estimators` trees. Its defaults differ from those below: `learning_rate=1`,
    `subsample=0.8`, `colsample_bynode=0.8` and `reg_lambda=1e-5`. With one round there is nothing to stop,
    so it refuses `early_stopping_rounds`, `callbacks`, `validation_fraction` and `time_limit`.

    Parameters
    ----------
    {parameters}
    """

    __module__ = PUBLIC_MODULE


@documented
class XGBRFClassifier(RandomForest, XGBClassifier):
    """A random forest for classification. As in XGBoost, it is deprecated.

    It grows one round of `n_estimators` trees. Its defaults differ from those below: `learning_rate=1`,
    `subsample=0.8`, `colsample_bynode=0.8` and `reg_lambda=1e-5`. With one round there is nothing to stop,
    so it refuses `early_stopping_rounds`, `callbacks`, `validation_fraction` and `time_limit`.

    Parameters
    ----------
    {parameters}
    """

    __module__ = PUBLIC_MODULE
