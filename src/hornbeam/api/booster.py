"""`Booster`: XGBoost's interface to a `Learner`. It checks arguments and delegates."""

import copy
import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hornbeam.api.custom_objective import CustomObjective, Objective, TreeObjective
from hornbeam.api.inspection import Inspection
from hornbeam.api.interop import bytes_for_xgboost, import_xgboost, model_for_caller, real_xgboost_hint
from hornbeam.api.matrix import DMatrix
from hornbeam.api.signatures import keywords_by_position
from hornbeam.boosting import outputs, settings
from hornbeam.boosting.configuration import read_config, write_config
from hornbeam.boosting.custom import CustomMetric, Gradients, Score, read_pairs
from hornbeam.boosting.learner import Learner
from hornbeam.boosting.record import TrainingRecord
from hornbeam.data.ingest import read_for
from hornbeam.data.meta_info import index_of, warn_if_misaligned
from hornbeam.data.schema import FeatureCategories, Schema
from hornbeam.errors import XGBoostError
from hornbeam.model import formats, ubjson_reading
from hornbeam.model.forest import rounds_of
from hornbeam.model.model import Model
from hornbeam.params import RawParams, make_params
from hornbeam.runtime import membership
from hornbeam.runtime.files import PathLike
from hornbeam.runtime.spans import F32

if TYPE_CHECKING:
    import onnx
    import xgboost

ModelSource = PathLike | bytes | bytearray | memoryview
Evals = Sequence[tuple[DMatrix, str]]

_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


def require_matrix(data: object, role: str) -> None:
    if not isinstance(data, DMatrix):
        raise TypeError(
            f"Invalid {role}: expecting data to be a DMatrix object, got {type(data).__name__}."
            + real_xgboost_hint(data)
        )


def evaluate(learner: Learner, evals: Evals, metric: CustomMetric | None, output_margin: bool) -> list[Score]:
    """`Learner.evaluate`, which in a job scores the rows of all workers."""
    if (member := membership.among_others()) is None:
        return learner.evaluate(evals, metric, output_margin)
    return member.evaluate(learner, evals, metric, output_margin)


def _read_model(source: ModelSource) -> Model:
    if isinstance(source, str | os.PathLike):
        return formats.load(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return formats.from_bytes(source)
    raise TypeError(
        f"Unknown file type: a model is a path or a bytearray, not {type(source).__name__}."
        + real_xgboost_hint(source)
    )


class BestRound:
    """The attributes that early stopping sets, as properties. `cv`'s model has them too."""

    attr: Callable[..., str | None]
    set_attr: Callable[..., None]

    def _early_stopping_result(self, key: str) -> str:
        if (value := self.attr(key)) is None:
            raise AttributeError(f"`{key}` is only defined when early stopping is used.")
        return value

    @property
    def best_iteration(self) -> int:
        """The round with the best validation score, counted from 0. Only early stopping defines it."""
        return int(self._early_stopping_result("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        """The validation score of `best_iteration`. Only early stopping defines it."""
        return float(self._early_stopping_result("best_score"))

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)


class Booster(Inspection, BestRound):
    """A trained model, and the means to train it further.

    Most boosters come from `train`, or from a file. Any number of threads may score with one, also while
    another trains it: each call sees one whole model. `booster[start:stop]` is a booster of those rounds.

    Parameters
    ----------
    params : dict or list of (name, value) pairs, optional
        Training parameters, as in `train`. With `model_file`, those left unset are the model's, and one that
        contradicts the model, such as another objective, raises.
    cache : sequence of DMatrix, optional
        The training matrix and then the evaluation sets, for a loop over `update`. Their margins are updated
        as each tree is grown. The booster does not keep them alive.
    model_file : path-like, bytes or Booster, optional
        A model to load: a file, the result of `save_raw`, or a booster to copy.

    Examples
    --------
    >>> import hornbeam as xgb
    >>> dtrain = xgb.DMatrix([[0], [1], [2], [3]], [0, 0, 10, 10])
    >>> booster = xgb.Booster({"learning_rate": 0.5}, [dtrain])
    >>> for iteration in range(20):
    ...     booster.update(dtrain, iteration)
    >>> loaded = xgb.Booster(model_file=booster.save_raw())
    >>> loaded.inplace_predict([[0.5], [2.5]]).round().tolist()
    [0.0, 10.0]
    """

    __module__ = "hornbeam.core"  # the name that pickles hold

    def __init__(
        self,
        params: RawParams | None = None,
        cache: Sequence[DMatrix] | None = None,
        model_file: "Booster | ModelSource | None" = None,
    ) -> None:
        cache = list(cache or ())
        for matrix in cache:
            require_matrix(matrix, "cache item")
        if isinstance(model_file, Booster):
            self.learner = Learner.create(params, cache, model_file.learner)
        else:
            self.learner = Learner.create(
                params, cache, None if model_file is None else _read_model(model_file)
            )

    @classmethod
    def from_learner(cls, learner: Learner) -> Self:
        """Wrap a learner, which is hornbeam's internal interface to a model.

        Parameters
        ----------
        learner : Learner
            It becomes the booster's `learner`, and is not copied.

        Returns
        -------
        Booster
            A booster that trains and scores with it.
        """
        booster = object.__new__(cls)
        booster.learner = learner
        return booster

    # Parameters

    def set_param(self, params: RawParams | str, value: Any = None) -> None:
        """Change parameters for the rounds and predictions that follow.

        `eval_metric` adds to the metrics. A trained model refuses another kind of booster, another number of
        classes, and an objective with another link function.

        Parameters
        ----------
        params : dict, list of (name, value) pairs, or str
            The parameters to change, as in `train`, or the name of one.
        value : object, optional
            The new value, if `params` is a name.
        """
        self.learner.set_params([(params, value)] if isinstance(params, str) else params)

    def save_config(self) -> str:
        """Give all parameters, in the layout of XGBoost's configuration.

        Returns
        -------
        str
            A JSON document. It holds no trees.
        """
        return write_config(self.learner.snapshot)

    def load_config(self, config: str) -> None:
        """Take the parameters from a configuration.

        Parameters
        ----------
        config : str
            The result of `save_config`, here or in XGBoost.
        """
        with self.learner.lock:
            self.learner.set_params(read_config(self.learner.snapshot, config))

    # Attributes and features

    def attr(self, key: str) -> str | None:
        """Look up an attribute that `set_attr` stored.

        Parameters
        ----------
        key : str
            The attribute's name.

        Returns
        -------
        str or None
            Its value, or None if it is not set.
        """
        return self.learner.attributes.get(key)

    def attributes(self) -> dict[str, str]:
        """Give all attributes that `set_attr` stored.

        Returns
        -------
        dict
            Their values by name.
        """
        return dict(sorted(self.learner.attributes.items()))

    def set_attr(self, **kwargs: Any) -> None:
        """Store attributes, which are saved with the model.

        Parameters
        ----------
        **kwargs
            Values by name. Each is converted to text, and None deletes the attribute.
        """
        self.learner.set_attributes(kwargs)

    def _schema_for(self, per_feature: Sequence[str] | None) -> Schema:
        """A booster that has seen no data takes its number of features from the list."""
        schema = self.learner.model.schema
        return schema if schema.n_features or per_feature is None else Schema.from_xgboost(len(per_feature))

    @property
    def feature_names(self) -> list[str] | None:
        """The features' names, by which named columns are matched, or None. It can be set."""
        return list(self.learner.model.schema.names or ()) or None

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self.learner.change_model(schema=self._schema_for(names).with_names(names))

    @property
    def feature_types(self) -> list[str] | None:
        """The features' types, such as "float", or "c" for categorical, or None. It can be set."""
        return list(self.learner.model.schema.feature_types or ()) or None

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        self.learner.change_model(schema=self._schema_for(types).with_feature_types(types))

    def get_categories(self, export_to_arrow: bool = False) -> FeatureCategories:
        """Give the categories that training saw.

        Parameters
        ----------
        export_to_arrow : bool, default=False
            Whether the result's `to_arrow` may be called.

        Returns
        -------
        FeatureCategories
            Pass it as a matrix's `feature_types` to encode that matrix's categories in the same way.
        """
        return FeatureCategories(self.learner.model.schema, export_to_arrow)

    # Training

    def update(self, dtrain: DMatrix, iteration: int, fobj: CustomObjective | None = None) -> None:
        """Add one round. If the call is interrupted, the booster is left as it was.

        Parameters
        ----------
        dtrain : DMatrix
            The training data.
        iteration : int
            The round's number, for a custom `Objective`. Random draws go by the model's own count of rounds.
        fobj : callable or Objective, optional
            A custom objective, as `obj` in `train`.
        """
        if fobj is not None:
            self.boost(dtrain, iteration, fobj=fobj)
            return
        require_matrix(dtrain, "training matrix")
        if (member := membership.among_others()) is None:
            self.learner.boost(dtrain)
            return
        with member.boosting(self.learner, dtrain, False) as rows:
            self.learner.boost(rows)

    def boost(
        self,
        dtrain: DMatrix,
        iteration: int,
        *,
        grad: ArrayLike | None = None,
        hess: ArrayLike | None = None,
        fobj: CustomObjective | None = None,
    ) -> None:
        """Add one round from gradients of your own. Give either `grad` and `hess`, or `fobj`.

        Parameters
        ----------
        dtrain : DMatrix
            The training data.
        iteration : int
            The round's number, for a custom `Objective`.
        grad : array-like of shape (n_rows,) or (n_rows, n_outputs), optional
            The first derivative of the loss with respect to each margin.
        hess : array-like of the same shape, optional
            The second derivative.
        fobj : callable or Objective, optional
            A custom objective, as `obj` in `train`, that returns the two.
        """
        require_matrix(dtrain, "training matrix")
        if fobj is not None and (grad is not None or hess is not None):
            raise XGBoostError("Provide either the objective, or the gradient and hessian, not both.")
        if fobj is not None and not callable(fobj):
            raise TypeError(f"A custom objective must be a function. Give {fobj!r} as `objective` in params.")
        if fobj is None and (grad is None or hess is None):
            raise XGBoostError("Invalid input for the boost function: it needs grad and hess, or fobj.")
        learner, member = self.learner, membership.among_others()
        with (
            learner.lock,
            nullcontext(dtrain) if member is None else member.boosting(learner, dtrain, True) as rows,
        ):
            if fobj is None:
                learner.prepare(rows, is_custom=True)
            elif not rows.num_row() and rows.get_dataset().total_rows and not isinstance(fobj, TreeObjective):
                grad = hess = learner.objective_input(rows)  # it need not cope with a worker that has no rows
            elif isinstance(fobj, Objective):
                grad, hess = fobj(iteration, learner.objective_input(rows), dtrain)
            elif hint := real_xgboost_hint(fobj):
                raise TypeError(f"{type(fobj).__name__} is not one of hornbeam's objectives.{hint}")
            else:
                grad, hess = fobj(learner.objective_input(rows), dtrain)
            n_rows = dtrain.num_row()
            pairs = read_pairs(grad, hess, n_rows, learner.model.n_outputs)
            reduced = fobj.split_grad(iteration, grad, hess) if isinstance(fobj, TreeObjective) else None
            learner.boost(
                rows, Gradients(pairs, None if reduced is None else read_pairs(*reduced, n_rows, None))
            )

    def eval_set(
        self, evals: Evals, iteration: int = 0, feval: CustomMetric | None = None, output_margin: bool = True
    ) -> str:
        """Score several matrices with the booster's metrics.

        Parameters
        ----------
        evals : sequence of (DMatrix, str)
            The matrices and their names. They need a `base_margin` if and only if training had one.
        iteration : int, default=0
            The number that starts the line.
        feval : callable, optional
            A custom metric, as `custom_metric` in `train`.
        output_margin : bool, default=True
            Whether `feval` is given margins rather than predictions.

        Returns
        -------
        str
            `[iteration]`, and then a tab and `name-metric:value` for each score.
        """
        for matrix, name in evals:
            require_matrix(matrix, "evaluation matrix")
            if not isinstance(name, str):
                raise TypeError(f"Name in evals: expected string, got {type(name).__name__}.")
        with self.learner.lock:
            scores = evaluate(self.learner, evals, feval, output_margin)
            n_built_in = len(evals) * len(self.learner.metrics)
        return f"[{iteration}]" + "".join(
            f"\t{data}-{name}:{value:.{17 if position < n_built_in else 6}f}"
            for position, (data, name, value) in enumerate(scores)
        )

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        """Score one matrix with the booster's metrics.

        Parameters
        ----------
        data : DMatrix
            The rows and their labels.
        name : str, default="eval"
            What the result calls them.
        iteration : int, default=0
            The number that starts the line.

        Returns
        -------
        str
            A line as from `eval_set`.
        """
        return self.eval_set([(data, name)], iteration)

    def reset(self) -> Self:
        """Free the memory and threads that only training needs. The model is unchanged.

        Returns
        -------
        Booster
            This booster.
        """
        self.learner.reset()
        return self

    @property
    def stage_seconds(self) -> dict[str, float]:
        """The seconds that each stage of training took, such as "histograms". `train` and `reset` set it."""
        return self.learner.stage_seconds

    # Scoring

    @keywords_by_position
    def predict(
        self,
        data: DMatrix,
        *,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
    ) -> F32:
        """Predict for a matrix, or give its margins, leaves or SHAP values.

        Parameters
        ----------
        data : DMatrix
            The rows. For an array or a frame, `inplace_predict` is quicker. A `QuantileDMatrix` must be the
            training matrix, or have that as its `ref`.
        output_margin : bool, default=False
            Give the margins, before the objective's link function.
        pred_leaf : bool, default=False
            Give the node id of each row's leaf in each tree.
        pred_contribs : bool, default=False
            Give SHAP values (TreeSHAP): one for each column of `data`, in its order, and then the bias. They
            add up to the margin.
        approx_contribs : bool, default=False
            With `pred_contribs` or `pred_interactions`, credit each split on a row's path with the change in
            the mean output (Saabas's method) instead.
        pred_interactions : bool, default=False
            Give SHAP interaction values: for each row, a square matrix over the columns and the bias.
        validate_features : bool, default=True
            Whether to refuse data whose feature names are not the model's.
        training : bool, default=False
            Under dropout, leave out the trees that the next round would.
        iteration_range : tuple of (int, int), default=(0, 0)
            The first round to use and the one after the last. (0, 0) is all, even after early stopping.
        strict_shape : bool, default=False
            Keep the axis of outputs when there is only one output.

        Returns
        -------
        numpy.ndarray of float32
            Rows by outputs, followed for SHAP values by one or two axes of `n_features + 1`. Leaves are rows
            by trees.

        Examples
        --------
        >>> import hornbeam as xgb
        >>> dtrain = xgb.DMatrix([[0, 5], [1, 5], [2, 5], [3, 5]], [0, 0, 10, 10])
        >>> booster = xgb.train({}, dtrain, 50)
        >>> booster.predict(dtrain).round().tolist()
        [0.0, 0.0, 10.0, 10.0]
        >>> booster.predict(dtrain, pred_contribs=True)[0].round().tolist()
        [-5.0, 0.0, 5.0]
        """
        require_matrix(data, "data to predict (`inplace_predict` takes arrays and frames)")
        if sum(map(bool, (output_margin, pred_leaf, pred_contribs, pred_interactions))) > 1:
            raise XGBoostError("One type of prediction at a time.")
        if not (pred_leaf or pred_contribs or pred_interactions):
            return self.learner.predict(
                data, iteration_range, validate_features, output_margin, training, strict_shape
            )
        arguments = self.learner.snapshot, data.get_dataset(), iteration_range, validate_features
        if pred_leaf:
            return outputs.leaves(*arguments, strict_shape)
        return outputs.explanations(*arguments, pred_interactions, approx_contribs, strict_shape)

    @keywords_by_position
    def inplace_predict(
        self,
        data: Any,
        *,
        iteration_range: tuple[int, int] = (0, 0),
        predict_type: str = "value",
        missing: float = math.nan,
        validate_features: bool = True,
        base_margin: ArrayLike | None = None,
        strict_shape: bool = False,
    ) -> F32:
        """Predict straight from an array or a frame, without building a matrix.

        Parameters
        ----------
        data : array-like, sparse matrix, data frame, or records
            The rows. A record is a dict, a Series or a named tuple: give one, or a list of them. Named
            columns and the fields of records are matched by name.
        iteration_range : tuple of (int, int), default=(0, 0)
            The first round to use and the one after the last. (0, 0) is all, even after early stopping.
        predict_type : {"value", "margin"}, default="value"
            Whether to give predictions, or the margins before the objective's link function.
        missing : float, default=nan
            The value that stands for a missing one. With NaN, the marker used in training applies.
        validate_features : bool, default=True
            Whether to refuse data whose feature names are not the model's.
        base_margin : array-like of shape (n_rows,) or (n_rows, n_outputs), optional
            Each row's starting margin, in place of the model's intercept.
        strict_shape : bool, default=False
            Keep the axis of outputs when there is only one output.

        Returns
        -------
        numpy.ndarray of float32
            One value for each row, or rows by outputs. For data on a GPU, the result is on the GPU too.

        Examples
        --------
        >>> import hornbeam as xgb
        >>> dtrain = xgb.DMatrix([[20], [30], [60], [70]], [0, 0, 10, 10], feature_names=["age"])
        >>> xgb.train({}, dtrain, 50).inplace_predict({"age": 65}).round().tolist()
        [10.0]
        """
        if predict_type != "value" and predict_type != "margin":
            raise XGBoostError(f"predict_type must be 'value' or 'margin', not {predict_type!r}.")
        if base_margin is not None:
            warn_if_misaligned(index_of(data), {"base_margin": base_margin})
        snapshot = self.learner.snapshot
        predictor = snapshot.predictor(iteration_range)
        if (  # the quick path for one plain row
            type(data) is np.ndarray
            and data.shape == snapshot.plain_row_shape
            and data.dtype in _FLOATS
            and missing != missing
            and base_margin is None
            and not strict_shape
        ):
            return snapshot.score_row(predictor, data, predict_type == "margin")
        table = read_for(snapshot.model.schema, data, missing, validate_features, snapshot.params.nthread)
        return outputs.scores(snapshot, predictor, table, base_margin, predict_type == "margin", strict_shape)

    # Saving, copying and slicing

    def save_model(self, fname: PathLike) -> None:
        """Write the model, its attributes and its training parameters in XGBoost's format.

        If writing fails, any earlier file of that name is left intact.

        Parameters
        ----------
        fname : str or path-like
            The file. A name that ends in `.json` gets JSON, and any other gets UBJSON.
        """
        if not isinstance(fname, str | os.PathLike):
            raise TypeError(f"fname must be a string or os PathLike, not {type(fname).__name__}.")
        formats.save(self.learner.model_to_save(), fname)

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        """Give the bytes that `save_model` would write.

        Parameters
        ----------
        raw_format : {"ubj", "json"}, default="ubj"
            UBJSON or JSON.

        Returns
        -------
        bytearray
            What `load_model` and `model_file` take.
        """
        return formats.to_bytes(model_for_caller(self.learner.model_to_save()), raw_format)

    def load_model(self, fname: ModelSource) -> None:
        """Replace this booster's model with a saved one, from hornbeam or from XGBoost.

        Parameters that were set on this booster are kept, except those that define a model, such as the
        objective.

        Parameters
        ----------
        fname : path-like or bytes
            A file, or the result of `save_raw`.
        """
        self.learner.load(_read_model(fname))

    def to_xgboost(self, *, allow_lossy: bool = False) -> "xgboost.Booster":
        """Convert to the real XGBoost's booster, for libraries that accept no other class.

        It warns where XGBoost needs to be given its input differently: for a model with a `missing` marker,
        or one that was trained on sparse data.

        Parameters
        ----------
        allow_lossy : bool, default=False
            Whether to convert a model that XGBoost would score differently, rather than raise. That is one
            which splits between values that are equal in float32, or reads features that Auto derived.

        Returns
        -------
        xgboost.Booster
            A booster with the same trees.
        """
        return import_xgboost().Booster(
            model_file=bytes_for_xgboost(self.learner.model_to_save(), allow_lossy)
        )

    def to_onnx(
        self,
        fname: PathLike | None = None,
        *,
        iteration_range: tuple[int, int] = (0, 0),
        output_margin: bool = False,
        base_margin: bool | None = None,
        example: Any = None,
    ) -> "onnx.ModelProto":
        """Convert to an ONNX graph that gives what `predict` gives. This needs the `onnx` extra.

        Parameters
        ----------
        fname : str or path-like, optional
            A file to write the graph to as well.
        iteration_range : tuple of (int, int), default=(0, 0)
            The first round to use and the one after the last. (0, 0) is all, even after early stopping.
        output_margin : bool, default=False
            Give the margins, before the objective's link function.
        base_margin : bool, optional
            Whether the graph has an input for each row's offset, which takes the place of the intercept. By
            default it has if training had one.
        example : data frame, optional
            A few rows with the types of training. Only some models imported from LightGBM need them, and
            raise without.

        Returns
        -------
        onnx.ModelProto
            A graph with an input for each named column, or one for an array, and the output `prediction`.
            `hornbeam.onnx.make_inputs` turns rows into its inputs.

        Raises
        ------
        XGBoostError
            If ONNX cannot express the model. The message names the cause.
        """
        from hornbeam.onnx.pipeline import Pipeline

        return Pipeline.of(
            self.learner.snapshot, iteration_range, output_margin, base_margin, example
        ).export(fname)

    def _callers_fields(self) -> dict[str, Any]:
        """The fields that the caller or a subclass has added, which copies and pickles keep."""
        return {name: value for name, value in vars(self).items() if name != "learner"}

    def __getstate__(self) -> dict[str, Any]:
        snapshot = self.learner.snapshot
        content = formats.to_bytes(settings.for_saving(snapshot, self.learner.attributes), warn=False)
        config = json.dumps(snapshot.params.as_given())
        record = (
            {"_training_record": json.dumps(self.learner.record.to_json())} if self.learner.record else {}
        )
        return self._callers_fields() | {"handle": content, "config": config} | record

    def __setstate__(self, state: dict[str, Any]) -> None:
        others = dict(state)
        content, config = others.pop("handle"), others.pop("config", None)
        model, record = formats.from_bytes(content), json.loads(others.pop("_training_record", "null"))
        vars(self).update(others)
        if config is not None:
            self.learner = Learner(
                settings.restored(model, make_params(json.loads(config))), model.attributes
            )
            self.learner.record = TrainingRecord.from_json(record)
            return
        # XGBoost's own pickle, which comes here after `install_as_xgboost`, has both in one document.
        self.learner = Learner.create(None, start=model)
        self.load_config(json.dumps(ubjson_reading.decode(content)["Config"], default=np.ndarray.tolist))

    def _like(self, learner: Learner) -> Self:
        other = self.from_learner(learner)
        vars(other).update(self._callers_fields())
        return other

    def copy(self) -> Self:
        """Copy the booster. It costs little, since trees never change and so are shared.

        Returns
        -------
        Booster
            A booster that can be trained or changed without affecting this one.
        """
        return self._like(self.learner.copy())

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        other = memo[id(self)] = self.copy()
        vars(other).update(copy.deepcopy(self._callers_fields(), memo))
        return other

    def __getitem__(self, val: int | slice) -> Self:
        """Take some of the rounds.

        Parameters
        ----------
        val : int or slice
            One round, or a range of them. Negative numbers are refused.

        Returns
        -------
        Booster
            A booster with those rounds and the same intercept, but no `best_iteration`.
        """
        return self._like(self.learner.sliced(*rounds_of(val, self.learner.model.n_rounds)))

    def __iter__(self) -> Iterator[Self]:
        """Yield a booster for each round."""
        whole = self.copy()
        return (whole[index] for index in range(whole.num_boosted_rounds()))
