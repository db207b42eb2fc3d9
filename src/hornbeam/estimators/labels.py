"""Class labels of any type, and the codes 0 to K - 1 that the trees are trained on."""

import contextlib
import functools
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hornbeam.data.reading import on_host
from hornbeam.data.sparse import checked_csr, is_scipy_sparse
from hornbeam.errors import XGBoostError
from hornbeam.model.model import Model
from hornbeam.objectives import objective_class
from hornbeam.runtime.communicator import ALONE, Communicator

_MISSING_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")
_PLAIN = (str, int, float)
_STORED_DTYPES = {"b": "?", "f": "f8", "O": "O", "S": "S", "T": "U", "U": "U"}  # by kind


def read_labels(y: Any, may_be_empty: bool = False) -> np.ndarray:
    """One label per row, or for a multi-label task a row of them. Whole numbers become int64."""
    if np.ma.is_masked(y):
        raise XGBoostError("Label contains NaN or a missing value: `y` has masked entries.")
    if hasattr(y, "collect"):  # a lazy frame
        y = y.collect()
    labels = np.asarray(checked_csr(y, "y").toarray() if is_scipy_sparse(y) else on_host(y))
    if labels.dtype.kind in "SU" and not isinstance(y, np.ndarray):
        # NumPy turns whatever stands among strings into one, so that NaN would become the class "nan".
        objects = np.array(y, object)
        labels = labels if _are_all(objects, str) or _are_all(objects, bytes) else objects
    elif hasattr(labels.dtype, "na_object"):  # NumPy's strings with missing values
        labels = labels.astype(object)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if may_be_empty and labels.shape[:1] == (0,):
        return labels
    if labels.ndim not in (1, 2) or not labels.size:
        raise XGBoostError(
            f"`y` should be a 1d array of labels, or 2d for multi-label. Got shape {labels.shape}."
        )
    if labels.dtype == object:
        labels = _narrow_objects(labels)
    if labels.dtype.kind in "fmM" and not np.isfinite(labels).all():
        raise XGBoostError("Label contains NaN, infinity or a missing value. Every row of `y` needs a class.")
    if labels.dtype.kind == "c" or (labels.dtype.kind == "f" and (labels != np.rint(labels)).any()):
        raise XGBoostError(
            "Invalid classes in `y`. Unknown label type: continuous. XGBRegressor fits such targets."
        )
    fits_int64 = labels.dtype.kind in "fiu" and max(labels.max().item(), -labels.min().item()) < 2**63
    return labels.astype(np.int64, copy=False) if fits_int64 else labels


def _are_all(objects: np.ndarray, kind: Any) -> bool:
    return all(issubclass(each, kind) for each in set(map(type, objects.flat)))


def _narrow_objects(labels: np.ndarray) -> np.ndarray:
    """Numbers get a numeric dtype. Other labels are checked for missing values."""
    if _are_all(labels, str):
        return labels
    kinds = set(map(type, labels.flat))
    if all(kind in (bool, int, float) or issubclass(kind, np.number | np.bool) for kind in kinds):
        return np.array(labels.tolist())
    if any(kind.__name__ in _MISSING_TYPES for kind in kinds) or (labels != labels).any():
        raise XGBoostError("Label contains NaN or a missing value. Every row of `y` needs a class.")
    return labels


def _are_below(labels: np.ndarray, limit: int) -> bool:
    """Whether they are small codes, which need no sorting or searching."""
    return labels.dtype == np.int64 and bool(labels.view(np.uint64).max() < limit)


def distinct(labels: np.ndarray) -> np.ndarray:
    if _are_below(labels, labels.size):
        return np.flatnonzero(np.bincount(labels.ravel()))
    try:
        # Sorting every row's string would take longer than many a fit.
        return np.unique(np.fromiter(set(labels.flat), object) if labels.dtype == object else labels)
    except TypeError:
        raise XGBoostError("The labels in `y` must be of one type that can be sorted.") from None


def distinct_in_part(labels: np.ndarray) -> list[np.ndarray]:
    """A list of one array, or of none if there are no rows. A multi-label target keeps two dimensions."""
    return [distinct(labels).reshape(-1, *[1] * (labels.ndim - 1))] if len(labels) else []


def join_distinct(parts: list[np.ndarray]) -> np.ndarray:
    if not parts:
        raise XGBoostError("Empty dataset: y has 0 samples, but fitting needs at least one.")
    if len({(part.dtype.kind in "biuf", part.ndim) for part in parts}) > 1:
        raise XGBoostError("The labels in `y` must be of one type and shape on all workers.")
    return np.concatenate(parts)


def seen_by_all(labels: np.ndarray, communicator: Communicator) -> np.ndarray:
    """Labels among which is each that any worker has."""
    return join_distinct(communicator.sum(distinct_in_part(labels))) if communicator else labels


def find_classes(labels: np.ndarray, num_class: int | None) -> np.ndarray:
    """The sorted distinct labels. Codes below `num_class`, or below 2, count even if no row has them."""
    classes = distinct(labels)
    n_codes = max(num_class or 0, 2)
    if classes.dtype.kind == "b":
        classes = np.array([False, True])
    elif _are_below(classes, n_codes):
        classes = np.arange(n_codes)
    if labels.ndim == 2 and classes.tolist() != [0, 1]:
        raise XGBoostError("Invalid classes in `y`: a multi-label target must hold only 0 and 1.")
    if num_class and num_class > 1 and num_class != len(classes):
        raise XGBoostError(f"`num_class` is {num_class}, but `y` has {len(classes)} classes.")
    return classes


@functools.cache
def gives_classes(objective: str) -> bool:
    """Whether a classifier can read this objective's outputs as probabilities."""
    return objective_class(objective).task in ("binary", "multiclass") or objective == "reg:logistic"


def fit_objective(params: dict[str, Any], n_classes: int) -> None:
    """Give `params` an objective and a `num_class` that suit this many classes."""
    params.pop("num_class", None)
    if objective_class(params["objective"]).task == "multiclass":
        params["num_class"] = max(n_classes, 2)
    elif n_classes > 2:
        params |= {"objective": "multi:softprob", "num_class": n_classes}
    elif not gives_classes(params["objective"]):
        raise XGBoostError(
            f"The objective {params['objective']} gives no class probabilities. Choose binary:logistic, or "
            "use XGBRegressor or XGBRanker."
        )


def encode(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's position in `classes`."""
    if not len(labels):
        return np.empty(labels.shape, np.float32)
    if (
        _are_below(classes, len(classes))
        and _are_below(labels, len(classes))
        and (np.diff(classes) > 0).all()
    ):
        return labels.astype(np.float32)
    try:
        order = np.argsort(classes)  # those of an imported model may be in any order
        codes = order.take(np.searchsorted(classes, labels, sorter=order), mode="clip")
        unknown = labels[classes[codes] != labels]
    except TypeError:
        unknown = labels.ravel()
    if len(unknown):
        raise XGBoostError(
            f"Invalid classes in `y`: {unknown[:1].tolist()[0]!r} is not among the model's, "
            f"{classes[:20].tolist()}."
        )
    return codes.astype(np.float32)


def weigh_classes(
    class_weight: str | Mapping[Any, float],
    classes: np.ndarray,
    codes: np.ndarray,
    sample_weight: Any,
    communicator: Communicator = ALONE,
) -> np.ndarray:
    """Each row's weight times its class's. `"balanced"` gives every class the same total."""
    if codes.ndim != 1:
        raise XGBoostError("`class_weight` does not apply to a multi-label target. Use `sample_weight`.")
    weights = (
        np.ones(len(codes))
        if sample_weight is None
        else np.asarray(on_host(sample_weight), np.float64).ravel()
    )
    if len(weights) != len(codes):
        raise XGBoostError(f"`sample_weight` has {len(weights)} values for {len(codes)} rows.")
    indices = codes.astype(np.intp)
    factors = class_factors(
        class_weight, classes, lambda: communicator.sum(np.bincount(indices, weights, len(classes)))
    )
    return weights * factors[indices]


def class_factors(
    class_weight: Any, classes: np.ndarray, total_weights: Callable[[], np.ndarray]
) -> np.ndarray:
    """Each class's factor. `total_weights`, called only if needed, sums the rows' own weights by class."""
    if isinstance(class_weight, Mapping):
        known = classes.tolist()
        strangers = [label for label in class_weight if label not in known]
        # A fold of a search may lack a class, so an unknown name is an error only if a class is not named.
        if strangers and any(label not in class_weight for label in known):
            raise XGBoostError(f"`class_weight` names {strangers}, which `y` does not hold.")
        factors = np.array([class_weight.get(label, 1) for label in known], np.float64)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise XGBoostError(f"`class_weight` must be finite and not negative: {class_weight}.")
    elif isinstance(class_weight, str) and class_weight == "balanced":
        totals = total_weights()
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)
    else:
        raise XGBoostError(f"`class_weight` must be 'balanced' or a dict by class, not {class_weight!r}.")
    return factors


def classes_to_json(classes: np.ndarray) -> dict[str, Any] | None:
    """The classes as a model file stores them, or None if it cannot hold labels of their type."""
    kind = classes.dtype.kind
    try:
        values = (classes.astype(str) if kind in "SM" else classes).tolist()
    except UnicodeDecodeError:
        return None
    if kind == "m" or not all(isinstance(value, _PLAIN) for value in values):
        return None
    return {"dtype": _STORED_DTYPES.get(kind, classes.dtype.str[1:]), "values": values}


def warn_of_unsaved() -> None:
    message = "A file cannot hold these labels, so it will predict their positions in `classes_`."
    warnings.warn(message, UserWarning, stacklevel=3)


def classes_of(model: Model) -> np.ndarray:
    """The stored labels, or else the codes themselves."""
    n_classes = max(model.num_class, 2)
    if model.classes is None:
        return np.arange(n_classes)
    with contextlib.suppress(KeyError, OverflowError, TypeError, ValueError):
        dtype, values = model.classes["dtype"], model.classes["values"]
        if re.fullmatch(r"[OSU?]|[iuf]8|M8\[\w+\]", dtype) and all(
            isinstance(each, _PLAIN) for each in values
        ):
            classes = np.array(values, dtype)
            if classes.shape in ((1,), (n_classes,)) and len(np.unique(classes)) == len(classes):
                return classes
    raise XGBoostError("The model's class labels are damaged, or do not match its outputs.")
