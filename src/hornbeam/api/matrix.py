"""`DMatrix`: a table with its labels, weights and so on."""

import copy
import numbers
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hornbeam.api import old_pickles
from hornbeam.api.iterator import DataIter, read_batches
from hornbeam.api.signatures import keywords_by_position
from hornbeam.data import binary, cells, ingest
from hornbeam.data.dataset import Dataset
from hornbeam.data.labelling import FeatureCategories, labelled
from hornbeam.data.meta_info import FLOAT_FIELDS, as_array, information_of, with_information
from hornbeam.data.reading import Request
from hornbeam.data.space import MEMORY, Space
from hornbeam.errors import XGBoostError
from hornbeam.runtime.files import PathLike
from hornbeam.runtime.spans import F32, U32

old_pickles.install()


def _read_dataset(
    data: Any,
    request: Request,
    names: Any,
    types: Any,
    enable_categorical: bool,
    information: dict[str, Any],
    space: Space,
) -> Dataset:
    if isinstance(data, str | os.PathLike):
        path = os.fspath(data)
        if "?" in path and not os.path.exists(path):
            from hornbeam.data.text import read_text

            dataset = read_text(path, request)
        else:
            dataset = binary.load(path)
        return with_information(dataset.relabelled(names, types), information)
    if isinstance(data, DataIter):
        if any(value is not None for value in information.values()):
            raise XGBoostError(
                "With a data iterator, label and the like must be specified as batch arguments of input_data."
            )
        reading, information = read_batches(data, request, enable_categorical, space)
    else:
        reading = ingest.read(data, request)
    dataset = ingest.to_dataset(labelled(reading, names, types, enable_categorical), request.nthread)
    return with_information(replace(dataset, space=space), information)


def _check_split_mode(data_split_mode: int) -> None:
    if data_split_mode != 0:
        raise XGBoostError("Column-wise data split has been removed: data_split_mode must be 0, by rows.")


class DMatrix:
    """A copy of a table of features, with its labels, weights and so on.

    `data` is a NumPy array, a list of rows, a SciPy sparse matrix, a pandas, Polars or Arrow table, a
    `DataIter`, a file from `save_binary`, or text as `path?format=libsvm` or `path?format=csv`. NaN and the
    number `missing` mark missing values. `group` holds the sizes of consecutive queries, or `qid` a query id
    for each row, in any order; with either, `weight` has one entry for each query.
    """

    __module__ = "hornbeam.core"  # the name that pickles hold
    _keeps_values = True
    _space = MEMORY  # where an iterator's batches are gathered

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
        information = {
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
        self._contents = _read_dataset(
            data, request, feature_names, feature_types, enable_categorical, information, self._space
        )
        self._contents.targets.check_row_count()

    @staticmethod
    def from_dataset(
        dataset: Dataset, missing: float, nthread: int | None = None, silent: bool = False
    ) -> "DMatrix":
        matrix = DMatrix.__new__(DMatrix)
        matrix._keep_settings(missing, nthread, silent)
        matrix._contents = dataset
        return matrix

    _holding = from_dataset  # until its last user has gone

    def _keep_settings(self, missing: float | None, nthread: int | None, silent: bool) -> None:
        if not (nthread is None or isinstance(nthread, numbers.Integral)):
            raise XGBoostError(f"nthread must be an integer, not {nthread!r}.")
        self.missing, self.nthread, self.silent = ingest.as_marker(missing), nthread or -1, silent

    def get_dataset(self) -> Dataset:
        """The contents, ready for use. Every change to the matrix makes a new one."""
        self._contents.targets.check_sizes()
        return self._contents

    _dataset = property(get_dataset)  # until its last user has gone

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
        """Set the fields that are given; an empty sequence clears one. After an error, none has changed."""
        self._contents = with_information(
            self._contents.relabelled(feature_names, feature_types),
            {
                "label": label,
                "weight": weight,
                "base_margin": base_margin,
                "group": group,
                "qid": qid,
                "label_lower_bound": label_lower_bound,
                "label_upper_bound": label_upper_bound,
                "feature_weights": feature_weights,
            },
        )

    def get_float_info(self, field: str) -> F32:
        """A copy of a field such as "label", with a row for each row if it has several columns."""
        found = information_of(self._contents)[_known(field, FLOAT_FIELDS)]
        if found is None:
            return np.empty(0, np.float32)
        return found.flatten() if found.shape[1:] == (1,) else found.copy()

    def get_uint_info(self, field: str) -> U32:
        """For "group_ptr", where each query starts, and then the row count."""
        if field == "qid":
            raise XGBoostError("Retrieving `qid` is not supported; use `group_ptr` instead.")
        _known(field, ("group_ptr",))
        starts = self._contents.targets.query_starts
        return np.array([] if starts is None else starts, np.uint32)

    def set_float_info(self, field: str, data: Any) -> None:
        self.set_info(**{_known(field, FLOAT_FIELDS): data})

    def set_float_info_npy2d(self, field: str, data: Any) -> None:
        self.set_float_info(field, data)

    def set_uint_info(self, field: str, data: Any) -> None:
        if _known(field, ("group", "qid", "group_ptr")) == "group_ptr":
            field, data = "group", np.diff(as_array(data, field))
        self.set_info(**{field: data})

    def set_label(self, label: Any) -> None:
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        self.set_info(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        self.set_info(base_margin=margin)

    def set_group(self, group: Any) -> None:
        self.set_info(group=group)

    def get_label(self) -> F32:
        return self.get_float_info("label")

    def get_weight(self) -> F32:
        return self.get_float_info("weight")

    def get_base_margin(self) -> F32:
        return self.get_float_info("base_margin")

    def get_group(self) -> U32:
        """The size of each query, in order of first appearance."""
        return np.diff(self.get_uint_info("group_ptr"))

    def get_data(self) -> Any:
        """The values that are present, as a float32 CSR matrix. Bins give their lowest value."""
        dataset = self._contents
        if dataset.schema.offsets:
            dataset = dataset.conformed(replace(dataset.schema, offsets={}, seen=None))
        return cells.to_scipy(dataset.whole_table())

    def get_quantile_cut(self) -> tuple[NDArray[np.uint64], F32]:
        """Where each feature's cuts start, and the cuts."""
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
        return FeatureCategories(self._contents.schema, export_to_arrow)

    def num_row(self) -> int:
        return self._contents.n_rows

    def num_col(self) -> int:
        return self._contents.schema.n_features

    def num_nonmissing(self) -> int:
        return self._contents.count_present()

    @property
    def feature_names(self) -> list[str] | None:
        names = self._contents.schema.names
        return None if names is None else list(names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._contents = self._contents.with_schema(self._contents.schema.with_names(names))

    @property
    def feature_types(self) -> list[str] | None:
        types = self._contents.schema.feature_types
        return None if types is None else list(types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | str | None) -> None:
        self._contents = self._contents.with_schema(self._contents.schema.with_feature_types(types))

    def slice(self, rindex: Any, allow_groups: bool = False) -> "DMatrix":
        """A new matrix of the given rows. It has no queries, and its rows keep their queries' weights."""
        dataset = self.get_dataset()
        if dataset.table is None:
            raise XGBoostError(
                f"Slicing DMatrix is not supported for a {type(self).__name__}, which keeps only bins."
            )
        if dataset.targets.query_starts is not None and not allow_groups:
            raise XGBoostError("slice does not support group structure; allow_groups=True drops the groups.")
        rows = as_array(rindex, "rindex")
        if rows.ndim != 1 or rows.dtype.kind == "b" or (rows != np.floor(rows)).any():
            raise XGBoostError("rindex must be a sequence of row numbers.")
        if ((rows < 0) | (rows >= dataset.n_rows)).any():
            raise XGBoostError(f"rindex must be from 0 to {dataset.n_rows - 1}.")
        part = ingest.resurveyed(dataset.take(rows.astype(np.int64)), self.nthread)
        return DMatrix.from_dataset(part, self.missing, self.nthread, self.silent)

    def save_binary(self, fname: PathLike, silent: bool = True) -> None:
        """Write a file that `DMatrix(fname)` reads. The format is hornbeam's own."""
        if self._contents.table is None:
            raise XGBoostError(
                f"Binary saving is only supported by a plain DMatrix, not a {type(self).__name__}."
            )
        binary.save(self._contents, fname)

    def _attributes(self) -> dict[str, Any]:
        """What a copy needs besides the dataset: the settings, and any attributes that the caller added."""
        if self._contents.table is None:
            raise XGBoostError(f"A {type(self).__name__} cannot be pickled or copied.")
        return {name: value for name, value in vars(self).items() if name != "_contents"}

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
