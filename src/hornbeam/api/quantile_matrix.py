"""The matrices that keep only bins, in memory or on disk."""

import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from hornbeam.api.iterator import DataIter
from hornbeam.api.matrix import DMatrix
from hornbeam.api.signatures import keywords_by_position
from hornbeam.data import notices
from hornbeam.data.ingest import as_marker
from hornbeam.data.schema import FeatureCategories
from hornbeam.data.space import MEMORY, Disk
from hornbeam.data.table import OnDevice, with_own_values
from hornbeam.dataset import Dataset
from hornbeam.errors import XGBoostError
from hornbeam.params import make_params
from hornbeam.runtime import membership
from hornbeam.runtime.threads import ThreadPool

_FEW_VALUES = 2**18


class QuantileDMatrix(DMatrix):
    """A matrix that keeps only each value's bin, usually one byte, for `tree_method="hist"`.

    It gives the same model as a `DMatrix`. It cannot be sliced, saved or pickled.

    Parameters
    ----------
    data : array-like, data frame, sparse matrix, DataIter or path
        Anything that `DMatrix` accepts. A contiguous float32 array is binned without a copy.
    label : array-like, optional
        The target of each row, with a column for each target if there are several. It must be finite.
    weight : array-like, optional
        The weight of each row, or of each query if `group` or `qid` is given. None may be negative.
    base_margin : array-like, optional
        Each row's starting margin, in place of the model's intercept, with a column for each output.
    missing : float, optional
        A number that marks a missing value. NaN is always missing.
    silent : bool, default False
        Accepted for compatibility. It has no effect.
    feature_names : sequence of str, optional
        A unique name for each column. By default a data frame's own names are used.
    feature_types : sequence of str or FeatureCategories, optional
        For each column, "c" if it holds category codes, and otherwise "q", "float", "int" or "i". Given the
        result of `get_categories`, the matrix takes those category codes.
    nthread : int, optional
        The most threads to use while the matrix is built. By default every core may be used.
    max_bin : int, optional
        The most bins for each feature. It must equal the booster's. The default is that of `ref`, or 256.
    ref : DMatrix, optional
        The training matrix, whose bins and category codes this one takes. Give it for any matrix that is
        evaluated or scored.
    group : array-like, optional
        For ranking, the number of rows in each query, where the queries are consecutive.
    qid : array-like, optional
        For ranking, each row's query id, in any order. Give this or `group`.
    label_lower_bound, label_upper_bound : array-like, optional
        For `survival:aft`, the interval that holds each row's survival time.
    feature_weights : array-like or dict, optional
        Each feature's relative chance of being drawn in column sampling. A dict, or a series indexed by the
        features' names, is matched by name.
    enable_categorical : bool, default True
        Whether to accept categorical and text columns.
    max_quantile_batches : int, optional
        Deprecated. It has no effect.
    data_split_mode : int, default 0
        Accepted for compatibility. It must be 0.

    Examples
    --------
    >>> import numpy as np
    >>> import hornbeam as xgb
    >>> X = np.random.default_rng(0).random((300, 4))
    >>> dtrain = xgb.QuantileDMatrix(X[:200], label=X[:200, 0])
    >>> dvalid = xgb.QuantileDMatrix(X[200:], label=X[200:, 0], ref=dtrain)
    >>> booster = xgb.train({}, dtrain, 5, evals=[(dvalid, "valid")], verbose_eval=False)
    >>> booster.predict(dvalid).shape
    (100,)
    """

    __module__ = "hornbeam.core"
    _keeps_values = False
    _keeps_pages = False
    _device: Any = None  # a GPU to bin on
    ref: "weakref.ref[DMatrix] | None" = None

    @keywords_by_position
    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | FeatureCategories | None = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        data_split_mode: int = 0,
    ) -> None:
        if not (ref is None or isinstance(ref, DMatrix)):
            raise TypeError(f"ref must be a DMatrix, not {type(ref).__name__}.")
        if max_quantile_batches is not None:
            warnings.warn("`max_quantile_batches` is deprecated and has no effect.", stacklevel=3)
        reference = None if ref is None else ref._contents
        self.max_bin = _choose_max_bin(max_bin, reference)
        self.ref = None if ref is None else weakref.ref(ref)
        if isinstance(data, DataIter) and (getattr(data, "cache_prefix", None) or self._keeps_pages):
            self._space = Disk(getattr(data, "cache_prefix", None))
        try:
            with membership.in_step() as member:
                if member is not None:
                    facts = {"max_bin": self.max_bin, "`missing`": repr(as_marker(missing))}
                    shared = member.shared([] if ref is None else [ref], "QuantileDMatrix", facts)
                    reference = shared[0].get_dataset() if shared else None
                super().__init__(
                    data,
                    label,
                    weight=weight,
                    base_margin=base_margin,
                    missing=missing,
                    silent=silent,
                    feature_names=feature_names,
                    feature_types=feature_types,
                    nthread=nthread,
                    group=group,
                    qid=qid,
                    label_lower_bound=label_lower_bound,
                    label_upper_bound=label_upper_bound,
                    feature_weights=feature_weights,
                    enable_categorical=enable_categorical,
                    data_split_mode=data_split_mode,
                )
                dataset = self._contents if reference is None else self._contents.like(reference.schema)
                self._contents = dataset if self._keeps_pages else replace(dataset, space=MEMORY)
                with ThreadPool(nthread) as thread_pool:
                    if member is None:
                        binned = self._contents.quantised(self.max_bin, reference, thread_pool, self._device)
                    else:
                        binned = member.quantised(self._contents, self.max_bin, reference, thread_pool)
                reading = {"missing": missing, "feature_names": feature_names, "feature_types": feature_types}
                recover = None if self._space.is_disk else _way_back(data, reading, dataset, binned, nthread)
                self._contents = replace(binned, recover_values=recover)
        except BaseException:
            self._space.discard()
            raise

    @classmethod
    def binned_on(cls, device: Any, **arguments: Any) -> "QuantileDMatrix":
        """Build the matrix on the GPU that will train on it. This is for hornbeam's own packages.

        :meta private:

        Parameters
        ----------
        device : Device or None
            The GPU, or None for the CPU.
        **arguments
            The arguments of `QuantileDMatrix`.

        Returns
        -------
        QuantileDMatrix
            The same bins as the CPU would make.
        """
        matrix = cls.__new__(cls)
        matrix._device = device
        cls.__init__(matrix, **arguments)
        return matrix


def _way_back(
    data: Any, reading: dict[str, Any], dataset: Dataset, binned: Dataset, nthread: int | None
) -> Callable[[], Dataset | None] | None:
    """How to get the values again, for a model that splits within the bins.

    A few values are simply kept. Many are read again, if the caller still holds them and they are unchanged.
    """
    table = dataset.table
    if table is not None and not isinstance(table, OnDevice) and table.values.size <= _FEW_VALUES:
        kept = replace(dataset, table=with_own_values(table))
        return lambda: kept
    try:
        source = weakref.ref(data)
    except TypeError:  # a list or a path
        return None

    def read_again() -> Dataset | None:
        if (held := source()) is None:
            return None
        with ThreadPool(nthread) as thread_pool, notices.collecting():  # the first reading gave its warnings
            found = DMatrix(held, nthread=nthread, **reading).get_dataset().like(binned.schema)
            again = found.quantised(_choose_max_bin(None, binned), binned, thread_pool)
        return found if again.has_same_bins(binned) else None

    return read_again


def _choose_max_bin(max_bin: int | None, reference: Dataset | None) -> int:
    if max_bin is None and reference is not None and (bins := reference.latest_bins):
        return bins.max_bin
    return make_params(max_bin=max_bin).max_bin


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """A `QuantileDMatrix` that is kept on disk, for more rows than memory holds.

    Its bins, and what training stores for each row, are in files under the iterator's `cache_prefix`. They
    are removed when nothing refers to the matrix any more. The model is the one that a fit in memory gives.

    Parameters
    ----------
    data : DataIter
        The batches, with their labels and other meta info. They are read twice.
    missing : float, optional
        A number that marks a missing value. NaN is always missing.
    nthread : int, optional
        The most threads to use while the matrix is built. By default every core may be used.
    max_bin : int, optional
        The most bins for each feature. It must equal the booster's. The default is that of `ref`, or 256.
    ref : DMatrix, optional
        The training matrix, whose bins and category codes this one takes. Give it for any matrix that is
        evaluated or scored.
    enable_categorical : bool, default True
        Whether to accept categorical and text columns.
    max_quantile_batches : int, optional
        Deprecated. It has no effect.
    cache_host_ratio : None
        Accepted for compatibility. It must be None.

    Examples
    --------
    >>> import numpy as np
    >>> import hornbeam as xgb
    >>> class Batches(xgb.DataIter):
    ...     position = 0
    ...
    ...     def reset(self):
    ...         self.position = 0
    ...
    ...     def next(self, input_data):
    ...         if self.position == 3:
    ...             return False
    ...         X = np.random.default_rng(self.position).random((100, 4))
    ...         input_data(data=X, label=X[:, 0])
    ...         self.position += 1
    ...         return True
    >>> dtrain = xgb.ExtMemQuantileDMatrix(Batches())
    >>> xgb.train({}, dtrain, 5).num_boosted_rounds()
    5
    """

    __module__ = "hornbeam.core"
    _keeps_pages = True

    @keywords_by_position
    def __init__(
        self,
        data: DataIter,
        *,
        missing: float | None = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        cache_host_ratio: float | None = None,
    ) -> None:
        if not isinstance(data, DataIter):
            raise TypeError(f"data must be a DataIter, not {type(data).__name__}.")
        if cache_host_ratio is not None:
            raise XGBoostError("cache_host_ratio is only used by the GPU, which does not train from pages.")
        super().__init__(
            data,
            missing=missing,
            nthread=nthread,
            max_bin=max_bin,
            ref=ref,
            enable_categorical=enable_categorical,
            max_quantile_batches=max_quantile_batches,
        )
