"""The matrices that keep only bins, in memory or on disk."""

import warnings
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hornbeam.api.iterator import DataIter
from hornbeam.api.matrix import DMatrix
from hornbeam.api.signatures import keywords_by_position
from hornbeam.data.labelling import FeatureCategories
from hornbeam.data.space import MEMORY, Disk
from hornbeam.errors import XGBoostError
from hornbeam.params import make_params
from hornbeam.runtime.threads import ThreadPool


class QuantileDMatrix(DMatrix):
    """A matrix that keeps each value's bin and not the value, for `tree_method="hist"`.

    `max_bin` must equal the booster's. A matrix for validation takes the training matrix as `ref`, and so
    gets the same bins and category codes.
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
        self.max_bin = _choose_max_bin(max_bin, ref)
        self.ref = None if ref is None else weakref.ref(ref)
        if isinstance(data, DataIter) and (getattr(data, "cache_prefix", None) or self._keeps_pages):
            self._space = Disk(getattr(data, "cache_prefix", None))
        try:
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
            dataset = self._contents if ref is None else self._contents.like(ref._contents.schema)
            self._contents = dataset if self._keeps_pages else replace(dataset, space=MEMORY)
            with ThreadPool(nthread) as thread_pool:
                self._contents = self._contents.quantised(
                    self.max_bin, None if ref is None else ref._contents, thread_pool, self._device
                )
        except BaseException:
            self._space.discard()
            raise

    @classmethod
    def binned_on(cls, device: Any, **arguments: Any) -> "QuantileDMatrix":
        """For callers that know where it will be trained, which XGBoost's constructor cannot say."""
        matrix = cls.__new__(cls)
        matrix._device = device
        cls.__init__(matrix, **arguments)
        return matrix

    _binned_on = binned_on  # until its last user has gone


def _choose_max_bin(max_bin: int | None, ref: DMatrix | None) -> int:
    if max_bin is None and ref is not None and (bins := ref._contents.latest_bins):
        return bins.max_bin
    return make_params(max_bin=max_bin).max_bin


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """A `QuantileDMatrix` of a `DataIter`'s batches, for more rows than memory holds.

    Its bins, and what training keeps for each row, are in files under the iterator's `cache_prefix`. They are
    removed when the matrix is no longer referred to. The model is the one that a fit in memory gives.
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
