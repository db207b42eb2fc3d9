"""`DMatrix`: a table with its labels, weights and so on."""

import copy
import numbers
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from hornbeam.api import old_pickles
from hornbeam.api.iterator import DataIter, read_batches
from hornbeam.api.signatures import keywords_by_position
from hornbeam.data import ingest
from hornbeam.data.meta_info import FLOAT_FIELDS, MetaInfo, as_array, index_of, warn_if_misaligned
from hornbeam.data.reading import Request
from hornbeam.data.schema import FeatureCategories
from hornbeam.data.space import MEMORY, Space
from hornbeam.data.table import to_scipy
from hornbeam.data.translation import labelled
from hornbeam.dataset import Dataset, binary, make_dataset, meta_info_of, with_meta_info, with_own_stats
from hornbeam.errors import XGBoostError
from hornbeam.runtime import membership
from hornbeam.runtime.communicator import ALONE
from hornbeam.runtime.files import PathLike
from hornbeam.runtime.spans import F32, U32

if TYPE_CHECKING:
    from hornbeam.distributed.member import Member


def _read_dataset(
    data: Any,
    request: Request,
    names: Any,
    types: Any,
    enable_categorical: bool,
    meta_info: MetaInfo,
    space: Space,
    member: "Member | None",
) -> Dataset:
    """With `member`, the schema is that of all the workers' rows."""
    if isinstance(data, str | os.PathLike):
        path = os.fspath(data)
        if "?" in path and not os.path.exists(path):
            from hornbeam.dataset.text import read_text

            dataset = read_text(path, request)
        else:
            dataset = binary.load(path)
        dataset = with_meta_info(dataset.relabelled(names, types), meta_info)
        return dataset if member is None else member.reread(dataset, request.nthread)
    if isinstance(data, DataIter):
        if any(value is not None for value in meta_info.values()):
            raise XGBoostError(
                "With a data iterator, label and the like must be specified as batch arguments of input_data."
            )
        communicator = ALONE if member is None else member.communicator
        reading, meta_info = read_batches(data, request, enable_categorical, space, communicator)
    else:
        reading = ingest.read(data, request)
    reading = labelled(reading, names, types, enable_categorical)
    if member is None:
        dataset = make_dataset(reading, request.nthread)
    else:
        dataset = member.dataset_of(reading, request.nthread, is_joined=isinstance(data, DataIter))
    return with_meta_info(dataset if space is dataset.space else replace(dataset, space=space), meta_info)


def _check_split_mode(data_split_mode: int) -> None:
    if data_split_mode != 0:
        raise XGBoostError("Column-wise data split has been removed: data_split_mode must be 0, by rows.")


class DMatrix:
    """A table of features with its labels, weights and other meta info: the input of `train`.

    The matrix holds a float32 copy of the data, so later changes to the input do not affect it.

    Parameters
    ----------
    data : array-like, data frame, sparse matrix, DataIter or path
        A NumPy array, a list of rows or dicts, a SciPy sparse matrix, a pandas, Polars or Arrow table, a
        `DataIter`, a file from `save_binary`, or text as `path?format=libsvm` or `path?format=csv`.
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
    data_split_mode : int, default 0
        Accepted for compatibility. It must be 0.

    See Also
    --------
    QuantileDMatrix : Keeps only bins, in about a quarter of the memory.

    Examples
    --------
    >>> import hornbeam as xgb
    >>> X = [[1.0, 20.0], [2.0, None], [3.0, 60.0]]
    >>> dtrain = xgb.DMatrix(X, label=[0, 1, 1], feature_names=["rooms", "area"])
    >>> dtrain.num_row(), dtrain.num_col(), dtrain.num_nonmissing()
    (3, 2, 5)
    >>> booster = xgb.train({"objective": "binary:logistic"}, dtrain, num_boost_round=2)
    >>> booster.predict(dtrain).shape
    (3,)
    """

    __module__ = "hornbeam.core"  # the name that pickles hold
    _keeps_values = True
    _space = MEMORY  # where an iterator's batches are gathered
    _index: Any = None  # of a pandas frame, to check the order of labels that are set later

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
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        data_split_mode: int = 0,
    ) -> None:
        _check_split_mode(data_split_mode)
        self._keep_settings(missing, nthread, silent)
        meta_info = {
            "label": label,
            "weight": weight,
            "base_margin": base_margin,
            "group": group,
            "qid": qid,
            "label_lower_bound": label_lower_bound,
            "label_upper_bound": label_upper_bound,
            "feature_weights": feature_weights,
        }
        request = Request(self.missing, nthread, must_copy=self._keeps_values)
        member = None if self._keeps_values else membership.among_others()  # bins cannot be shared later
        self._contents = _read_dataset(
            data, request, feature_names, feature_types, enable_categorical, meta_info, self._space, member
        )
        self._contents.targets.check_row_count()
        self._index = index_of(data)
        warn_if_misaligned(self._index, meta_info)

    @staticmethod
    def from_dataset(
        dataset: Dataset, missing: float, nthread: int | None = None, silent: bool = False
    ) -> "DMatrix":
        """Wrap a dataset without copying it. This is for hornbeam's own packages.

        :meta private:

        Parameters
        ----------
        dataset : Dataset
            The contents.
        missing : float
            The marker that the values were read with.
        nthread : int, optional
            The most threads to use while the matrix is built. By default every core may be used.
        silent : bool, default False
            Accepted for compatibility. It has no effect.

        Returns
        -------
        DMatrix
            A matrix of the dataset.
        """
        matrix = DMatrix.__new__(DMatrix)
        matrix._keep_settings(missing, nthread, silent)
        matrix._contents = dataset
        return matrix

    def _keep_settings(self, missing: float | None, nthread: int | None, silent: bool) -> None:
        if not (nthread is None or isinstance(nthread, numbers.Integral)):
            raise XGBoostError(f"nthread must be an integer, not {nthread!r}.")
        self.missing, self.nthread, self.silent = ingest.as_marker(missing), nthread or -1, silent

    def get_dataset(self) -> Dataset:
        """Get the matrix's contents, checked for use. This is for hornbeam's own packages.

        :meta private:

        Returns
        -------
        Dataset
            An immutable object. Every change to the matrix replaces it.
        """
        self._contents.targets.check_sizes()
        return self._contents

    @keywords_by_position
    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        feature_weights: Any = None,
    ) -> None:
        """Set several fields at once.

        None leaves a field as it is, and an empty sequence clears it. After an error, no field has changed.

        Parameters
        ----------
        label : array-like, optional
            The target of each row, with a column for each target if there are several. It must be finite.
        weight : array-like, optional
            The weight of each row, or of each query if `group` or `qid` is given. None may be negative.
        base_margin : array-like, optional
            Each row's starting margin, in place of the model's intercept, with a column for each output.
        group : array-like, optional
            For ranking, the number of rows in each query, where the queries are consecutive.
        qid : array-like, optional
            For ranking, each row's query id, in any order. Give this or `group`.
        label_lower_bound, label_upper_bound : array-like, optional
            For `survival:aft`, the interval that holds each row's survival time.
        feature_names : sequence of str, optional
            A unique name for each column.
        feature_types : sequence of str, optional
            For each column, "c" if it holds category codes, and otherwise "q", "float", "int" or "i".
        feature_weights : array-like or dict, optional
            Each feature's relative chance of being drawn in column sampling. A dict, or a series indexed by
            the features' names, is matched by name.
        """
        meta_info = {
            "label": label,
            "weight": weight,
            "base_margin": base_margin,
            "group": group,
            "qid": qid,
            "label_lower_bound": label_lower_bound,
            "label_upper_bound": label_upper_bound,
            "feature_weights": feature_weights,
        }
        warn_if_misaligned(self._index, meta_info)
        self._contents = with_meta_info(self._contents.relabelled(feature_names, feature_types), meta_info)

    def get_float_info(self, field: str) -> F32:
        """Get a field of floats by name.

        Parameters
        ----------
        field : str
            "label", "weight", "base_margin", "label_lower_bound", "label_upper_bound" or "feature_weights".

        Returns
        -------
        numpy.ndarray
            A float32 copy, which is empty if the field is not set. It has two dimensions only if each row has
            several values.
        """
        found = meta_info_of(self._contents)[_known(field, FLOAT_FIELDS)]
        if found is None:
            return np.empty(0, np.float32)
        return found.flatten() if found.shape[1:] == (1,) else found.copy()

    def get_uint_info(self, field: str) -> U32:
        """Get a field of integers by name.

        Parameters
        ----------
        field : str
            "group_ptr", the only such field.

        Returns
        -------
        numpy.ndarray
            The position at which each query starts, followed by the number of rows. It is empty if there are
            no queries.
        """
        if field == "qid":
            raise XGBoostError("Retrieving `qid` is not supported; use `group_ptr` instead.")
        _known(field, ("group_ptr",))
        starts = self._contents.targets.query_starts
        return np.array([] if starts is None else starts, np.uint32)

    def set_float_info(self, field: str, data: Any) -> None:
        """Set a field of floats by name.

        Parameters
        ----------
        field : str
            "label", "weight", "base_margin", "label_lower_bound", "label_upper_bound" or "feature_weights".
        data : array-like
            The new values. An empty sequence clears the field.
        """
        self.set_info(**{_known(field, FLOAT_FIELDS): data})

    def set_float_info_npy2d(self, field: str, data: Any) -> None:
        """Set a field of floats by name. This is another name for `set_float_info`.

        Parameters
        ----------
        field : str
            "label", "weight", "base_margin", "label_lower_bound", "label_upper_bound" or "feature_weights".
        data : array-like
            The new values. An empty sequence clears the field.
        """
        self.set_float_info(field, data)

    def set_uint_info(self, field: str, data: Any) -> None:
        """Set the queries.

        Parameters
        ----------
        field : str
            "group" for their sizes, "qid" for each row's id, or "group_ptr" for where each starts.
        data : array-like
            The new values. An empty sequence clears the field.
        """
        if _known(field, ("group", "qid", "group_ptr")) == "group_ptr":
            field, data = "group", np.diff(as_array(data, field))
        self.set_info(**{field: data})

    def set_label(self, label: Any) -> None:
        """Set the labels.

        Parameters
        ----------
        label : array-like
            The target of each row, with a column for each target if there are several. It must be finite.
        """
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        """Set the weights.

        Parameters
        ----------
        weight : array-like
            The weight of each row, or of each query if `group` or `qid` is given. None may be negative.
        """
        self.set_info(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        """Set the margins from which training and prediction start.

        Parameters
        ----------
        margin : array-like
            Each row's starting margin, in place of the model's intercept, with a column for each output.
        """
        self.set_info(base_margin=margin)

    def set_group(self, group: Any) -> None:
        """Set the sizes of the queries.

        Parameters
        ----------
        group : array-like
            For ranking, the number of rows in each query, where the queries are consecutive.
        """
        self.set_info(group=group)

    def get_label(self) -> F32:
        """Get the labels.

        Returns
        -------
        numpy.ndarray
            A float32 copy, with a column for each target if there are several; empty if not set.
        """
        return self.get_float_info("label")

    def get_weight(self) -> F32:
        """Get the weights.

        Returns
        -------
        numpy.ndarray
            A float32 copy, with an entry for each row or for each query; empty if not set.
        """
        return self.get_float_info("weight")

    def get_base_margin(self) -> F32:
        """Get the base margins.

        Returns
        -------
        numpy.ndarray
            A float32 copy, with a column for each output if there are several; empty if not set.
        """
        return self.get_float_info("base_margin")

    def get_group(self) -> U32:
        """Get the sizes of the queries.

        Returns
        -------
        numpy.ndarray
            The number of rows in each query, in order of first appearance; empty if there are no queries.
        """
        return np.diff(self.get_uint_info("group_ptr"))

    def get_data(self) -> Any:
        """Get the feature values.

        Returns
        -------
        scipy.sparse.csr_matrix
            A float32 copy that stores every value that is not missing. Categories appear as codes and times
            as seconds. A quantile matrix gives the lowest value of each bin.
        """
        dataset = self._contents
        if dataset.schema.offsets:
            dataset = dataset.conformed(replace(dataset.schema, offsets={}, seen=None))
        return to_scipy(dataset.whole_table())

    def get_quantile_cut(self) -> tuple[NDArray[np.uint64], F32]:
        """Get the boundaries of the bins. A plain `DMatrix` has them once it has been trained on.

        Returns
        -------
        indptr : numpy.ndarray
            Feature `f` has the cuts `data[indptr[f]:indptr[f + 1]]`.
        data : numpy.ndarray
            For a numeric feature, minus infinity and then each bin's upper bound. For a categorical one, its
            codes.
        """
        latest = self._contents.latest_cuts
        if latest is None:
            raise XGBoostError(
                "The quantile cut hasn't been generated yet: train on this matrix, or use a QuantileDMatrix."
            )
        starts, cuts = latest.to_xgboost()
        for feature, offset in self._contents.schema.offsets.items():
            cuts[starts[feature] : starts[feature + 1]] += np.float64(offset)
        return starts, cuts

    def get_categories(self, export_to_arrow: bool = False) -> FeatureCategories:
        """Get the categories that each feature's codes stand for.

        Parameters
        ----------
        export_to_arrow : bool, default False
            Whether the result's `to_arrow` may be called.

        Returns
        -------
        FeatureCategories
            Pass it as `feature_types` to give another matrix the same codes.
        """
        return FeatureCategories(self._contents.schema, export_to_arrow)

    def num_row(self) -> int:
        """Count the rows.

        Returns
        -------
        int
            The number of rows.
        """
        return self._contents.n_rows

    def num_col(self) -> int:
        """Count the columns.

        Returns
        -------
        int
            The number of features.
        """
        return self._contents.schema.n_features

    def num_nonmissing(self) -> int:
        """Count the values that are present.

        Returns
        -------
        int
            The number of cells that are neither missing nor left out of a sparse matrix.
        """
        return self._contents.count_present()

    @property
    def feature_names(self) -> list[str] | None:
        """list of str or None: The name of each feature. It can be assigned to."""
        names = self._contents.schema.names
        return None if names is None else list(names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._contents = self._contents.with_schema(self._contents.schema.with_names(names))

    @property
    def feature_types(self) -> list[str] | None:
        """list of str or None: The type of each feature, with "c" for categories. It can be assigned to."""
        types = self._contents.schema.feature_types
        return None if types is None else list(types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | str | None) -> None:
        self._contents = self._contents.with_schema(self._contents.schema.with_feature_types(types))

    def slice(self, rindex: Any, allow_groups: bool = False) -> "DMatrix":
        """Make a matrix of some of the rows. A quantile matrix cannot be sliced.

        Parameters
        ----------
        rindex : array-like of int
            The positions of the rows, in the order wanted. They may repeat.
        allow_groups : bool, default False
            Whether a matrix with queries may be sliced. The result has no queries, and each row takes its
            query's weight.

        Returns
        -------
        DMatrix
            The rows, with their labels, weights and so on.

        Examples
        --------
        >>> import hornbeam as xgb
        >>> matrix = xgb.DMatrix([[1], [2], [3]], label=[10, 20, 30])
        >>> matrix.slice([2, 0]).get_label().tolist()
        [30.0, 10.0]
        """
        dataset = self.get_dataset()
        if dataset.table is None:
            raise XGBoostError(
                f"Slicing DMatrix is not supported for a {type(self).__name__}, which keeps only bins."
            )
        if dataset.targets.query_starts is not None and not allow_groups:
            raise XGBoostError("slice does not support group structure; allow_groups=True drops the groups.")
        rows = as_array(rindex, "rindex")
        kind = rows.dtype.kind
        if rows.ndim != 1 or kind == "b" or (kind == "f" and (rows != np.floor(rows)).any()):
            raise XGBoostError("rindex must be a sequence of row numbers.")
        if len(rows) and (rows.min() < 0 or rows.max() >= dataset.n_rows):
            raise XGBoostError(f"rindex must be from 0 to {dataset.n_rows - 1}.")
        part = with_own_stats(dataset.take(rows.astype(np.int64)), self.nthread)
        return DMatrix.from_dataset(part, self.missing, self.nthread, self.silent)

    def save_binary(self, fname: PathLike, silent: bool = True) -> None:
        """Write the matrix to a file that `DMatrix(fname)` reads.

        The format is hornbeam's own. A quantile matrix cannot be saved.

        Parameters
        ----------
        fname : str or os.PathLike
            The file to write.
        silent : bool, default True
            Accepted for compatibility. It has no effect.
        """
        if self._contents.table is None:
            raise XGBoostError(
                f"Binary saving is only supported by a plain DMatrix, not a {type(self).__name__}."
            )
        binary.save(self._contents, fname)

    def _attributes(self) -> dict[str, Any]:
        """What a copy needs besides the dataset: the settings, and any attributes that the caller added."""
        if self._contents.table is None:
            raise XGBoostError(f"A {type(self).__name__} cannot be pickled or copied.")
        return {name: value for name, value in vars(self).items() if name not in ("_contents", "_index")}

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the bytes that `save_binary` writes, so it names no internal class."""
        return self._attributes() | {"handle": binary.to_bytes(self._contents)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_contents" in state:
            self._contents = old_pickles.dataset_from(state["_contents"])
        else:
            self._contents = binary.from_bytes(vars(self).pop("handle"))

    def __copy__(self) -> Self:
        """Datasets never change, so a copy shares the values. It makes its own bins."""
        other = object.__new__(type(self))
        vars(other).update(self._attributes(), _contents=self._contents.without_bins())
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        other = memo[id(self)] = self.__copy__()
        vars(other).update(copy.deepcopy(self._attributes(), memo))
        return other


def _known(field: str, fields: Sequence[str]) -> str:
    if field not in fields:
        raise XGBoostError(f"Unknown key: {field}. The field must be one of {', '.join(fields)}.")
    return field
