"""Rows with everything known about them: what a `DMatrix` holds."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.categories import MAX_CATEGORIES
from hornbeam.data.meta_info import Targets
from hornbeam.data.notices import warn
from hornbeam.data.schema import Schema
from hornbeam.data.space import MEMORY, Space
from hornbeam.data.table import OnDevice, SparseTable, Table, locate_cells, select_rows, slice_rows
from hornbeam.data.translation import Translation
from hornbeam.errors import XGBoostError
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.records import replaced
from hornbeam.runtime.spans import F32, I64
from hornbeam.runtime.threads import ThreadPool

# Binning is imported at first use, so that a process that only scores never loads it.
if TYPE_CHECKING:
    from hornbeam.binning.binned import BinnedTable
    from hornbeam.binning.cuts import Cuts
    from hornbeam.runtime.cuda.device import Device

_CELLS_PER_BLOCK = 2**22


@dataclass(eq=False)
class _Bins:
    """The latest binning, shared by the datasets for which it is valid."""

    table: "BinnedTable | None" = None
    seconds: float = 0.0
    cuts: "Cuts | None" = None  # those last trained with, which under `approx` are not the table's


@dataclass(frozen=True, eq=False)
class Dataset:
    """An immutable table with its schema and meta info. Only the cache of its bins ever changes."""

    schema: Schema
    table: Table | None  # None once only bins are kept
    targets: Targets
    feature_weights: F32 | None = None
    # The unrounded values of columns that float32 may blur: a model may need them at another offset.
    exact: Mapping[int, NDArray[Any]] = field(default_factory=dict)
    is_sparse: bool = False
    with_valid_codes: frozenset[int] = frozenset()  # the features whose codes a reader made
    with_unseen_categories: tuple[int, ...] = ()  # the features in which conforming made some missing
    may_be_narrow: bool = False  # libsvm text does not say how many columns follow the last one used
    training_error: str = ""  # why the rows may be scored but not trained on, if so
    space: Space = MEMORY  # for its bins, and whatever else grows with its rows
    # Once only bins are kept: gives the dataset that was binned, or None if that can no longer be had.
    recover_values: "Callable[[], Dataset | None] | None" = None
    # If a job's workers chose the bins together: a name that their parts share, and the number of parts.
    binned_with: tuple[str, int] | None = None
    _bins: _Bins = field(default_factory=_Bins)

    @property
    def n_rows(self) -> int:
        return self.targets.n_rows

    @property
    def total_rows(self) -> int:
        """The rows in all the processes of a cluster."""
        return self.targets.total_rows

    @property
    def binning_seconds(self) -> float:
        return self._bins.seconds

    @property
    def latest_bins(self) -> "BinnedTable | None":
        return self._bins.table

    @property
    def latest_cuts(self) -> "Cuts | None":
        bins = self._bins
        return bins.cuts or (bins.table.cuts if bins.table else None)

    def note_cuts(self, cuts: "Cuts | None") -> None:
        """Record the cuts that `approx` trained with, for `get_quantile_cut`."""
        self._bins.cuts = cuts

    def binned(self, max_bin: int, thread_pool: ThreadPool, device: "Device | None" = None) -> "BinnedTable":
        """The rows binned by their own quantiles, or by those that a quantile matrix was built with."""
        from hornbeam.binning.binner import bin_table
        from hornbeam.binning.small_tables import bin_if_small

        self.note_cuts(None)
        bins = self._bins.table
        if bins is not None and bins.max_bin == max_bin:
            return bins
        if self.table is None:
            raise XGBoostError(
                f"Inconsistent `max_bin`: {max_bin} here, but the QuantileDMatrix was built with "
                f"{self._kept_bins().max_bin}. Give the same max_bin to the booster and to every matrix."
            )
        started = time.perf_counter()
        self.targets.check_sizes()
        self.check_trainable()
        weights, communicator = self.targets.row_weights(), self.targets.communicator
        bins, categorical = None, self.schema.categorical
        if device or isinstance(self.table, OnDevice):
            from hornbeam.binning.cuda.binner import bin_on_device

            bins = bin_on_device(self.table, device, categorical, weights, max_bin)
        if weights is None and not (bins or communicator or self.space.is_disk):
            bins = bin_if_small(self.table, categorical, max_bin)
        bins = bins or bin_table(
            self.table, categorical, weights, max_bin, thread_pool, self.space, communicator
        )
        self._bins.table, self._bins.seconds = bins, time.perf_counter() - started
        return bins

    def binned_like(
        self, cuts: "Cuts", thread_pool: ThreadPool, device: "Device | None" = None
    ) -> "BinnedTable":
        """The rows binned by another dataset's cuts."""
        from hornbeam.binning.binner import bin_like

        bins = self._bins.table
        if bins is not None and _same_cuts(bins.cuts, cuts):
            return bins
        if self.table is None:
            raise XGBoostError(
                "Training dataset should be used as a reference for a `QuantileDMatrix` that is evaluated: "
                "build it with ref=dtrain."
            )
        if device or isinstance(self.table, OnDevice):
            from hornbeam.binning.cuda.binner import bin_like_on_device

            if bins := bin_like_on_device(self.table, device, cuts):
                return bins
        return bin_like(self.table, cuts, thread_pool, self.space, self.targets.communicator)

    def quantised(
        self,
        max_bin: int,
        reference: "Dataset | None",
        thread_pool: ThreadPool,
        device: "Device | None" = None,
    ) -> "Dataset":
        """A dataset that keeps only bins: by its own cuts, or by those of a reference with its schema."""
        if reference is None:
            bins = self.binned(max_bin, thread_pool, device)
        else:
            bins = self.binned_like(reference.binned(max_bin, thread_pool).cuts, thread_pool, device)
        return replaced(self, table=None, exact={}, _bins=_Bins(bins, self._bins.seconds))

    def with_values(self) -> "Dataset":
        """These rows with the values that they were binned from. If those are gone, the result is `self`."""
        if self.recover_values is None or (found := self.recover_values()) is None:
            return self
        return replace(self, table=found.table, exact=found.exact, _bins=_Bins(self._kept_bins()))

    def has_same_bins(self, other: "Dataset") -> bool:
        """Whether two datasets that keep only bins have every value in the same one."""
        return (self.n_rows, self._count_stored()) == (other.n_rows, other._count_stored()) and all(
            np.array_equal(own.values, theirs.values, equal_nan=True)
            for (_, own), (_, theirs) in zip(self.blocks(), other.blocks(), strict=True)
        )

    def reads_as(self, schema: Schema) -> bool:
        """Whether a model with this schema takes these rows as they are."""
        return Translation(self.schema, schema, self.is_sparse, False).changes_nothing

    def without_bins(self) -> "Dataset":
        return replace(self, _bins=_Bins())

    def among(self, communicator: Communicator) -> "Dataset":
        """The same rows and bins, as one part of the communicator's table."""
        bins = self._bins.table and replace(self._bins.table, communicator=communicator, derived={})
        targets = replace(self.targets, communicator=communicator)
        return replace(self, targets=targets, _bins=_Bins(bins, self._bins.seconds))

    def conformed(self, schema: Schema, validate_features: bool = True) -> "Dataset":
        """These rows translated to a model's schema. If that changes nothing, the result is `self`."""
        if schema is self.schema:
            return self
        if self.may_be_narrow and self.schema.n_features < schema.n_features:
            return self.widened(schema.n_features).conformed(schema, validate_features)
        if validate_features and schema.names and not self.schema.names:
            raise XGBoostError(
                "The data did not contain feature names, but the following fields are expected: "
                f"{schema.describe(range(schema.n_features))}."
            )
        translation = Translation(self.schema, schema, self.is_sparse, validate_features)
        if translation.changes_nothing:
            translation.warn_if_unclear(self.table)
            return self
        table = self._translated(translation, schema)
        if (weights := self.feature_weights) is not None:
            weights = weights[[translation.source_of(feature) for feature in range(len(weights))]]
        return replace(
            self,
            schema=schema,
            table=table,
            feature_weights=weights,
            exact={translation.target_of(column): values for column, values in self.exact.items()},
            with_valid_codes=frozenset(map(translation.target_of, self.with_valid_codes)),
            with_unseen_categories=translation.with_unseen_categories,
            training_error="",
            _bins=_Bins(),
        )

    def _translated(self, translation: Translation, schema: Schema) -> Table:
        if not self.space.is_disk:
            return translation.apply(self.whole_table(), self.exact)
        from hornbeam.dataset.stacking import DenseStack, SparseStack, Stack

        most_cells = self._count_stored() + self.n_rows * len(schema.offsets)
        stack: Stack = (
            SparseStack(self.n_rows, most_cells, translation.absent(), self.space)
            if self.is_sparse
            else DenseStack(self.n_rows, schema.n_features, self.space)
        )
        for start, block in self.blocks():
            exact = {column: values[start : start + block.n_rows] for column, values in self.exact.items()}
            stack.add(translation.apply(block, exact), ThreadPool(1))
        return stack.finish()

    def like(self, reference: Schema) -> "Dataset":
        """These rows under a reference matrix's schema. If that has no names, they keep their own."""
        names, width = self.schema.names, self.schema.n_features
        if width != reference.n_features and not self.may_be_narrow:
            raise XGBoostError(
                f"Invalid ref DMatrix, different number of features: {reference.n_features}, not {width}."
            )
        schema = reference if reference.names or not names else reference.with_names(names)
        return replace(self.conformed(reference, validate_features=names is not None), schema=schema)

    def relabelled(self, names: Any, feature_types: Any) -> "Dataset":
        """Set the feature names and types. None leaves either as it is."""
        if names is None and feature_types is None:
            return self
        schema = self.schema if names is None else self.schema.with_names(names)
        return self.with_schema(schema if feature_types is None else schema.with_feature_types(feature_types))

    def blocks(self) -> Iterator[tuple[int, Table]]:
        """Yield (first row, table). Values in memory come at once; bins and files come in blocks of rows."""
        if self.table is not None and not self.space.is_disk:
            yield 0, self.table
            return
        step = max(1, _CELLS_PER_BLOCK * self.n_rows // max(self._count_stored(), 1))
        for start in range(0, max(self.n_rows, 1), step):
            stop = min(start + step, self.n_rows)
            if self.table is None:
                yield start, self._kept_bins().decode(start, stop)
            else:
                yield start, slice_rows(self.table, start, stop)

    def _count_stored(self) -> int:
        if self.table is None:
            return int(self._kept_bins().codes.columns["count"].sum())
        return self.table.values.size

    def whole_table(self) -> Table:
        """The values. If only bins are kept, each bin gives its lowest value."""
        return self._kept_bins().decode(0, self.n_rows) if self.table is None else self.table

    def count_present(self) -> int:
        if self.table is None:
            return self._kept_bins().count_present()
        return self.table.values.size - int(np.count_nonzero(np.isnan(self.table.values)))

    def take(self, rows: I64) -> "Dataset":
        """The given rows, which must exist, without queries."""
        return replaced(
            self,
            table=select_rows(self.whole_table(), rows),
            targets=self.targets.take(rows),
            exact={column: values[rows] for column, values in self.exact.items()},
            _bins=_Bins(),
        )

    def with_targets(self, targets: Targets) -> "Dataset":
        """Replace the meta info. The bins are kept unless the weights, which shape the cuts, change."""
        old = self.targets
        same_weights = targets.weights is old.weights and (
            old.weights is None or targets.query_starts is old.query_starts
        )
        return replaced(
            self, targets=targets, _bins=self._bins if same_weights or not self.table else _Bins()
        )

    def with_schema(self, schema: Schema) -> "Dataset":
        """The same values under other names or feature types."""
        if np.array_equal(schema.categorical, self.schema.categorical):
            return replace(self, schema=schema)
        if self.table is None:
            raise XGBoostError("feature_types cannot change which features are categorical after binning.")
        if shifted := [feature for feature in schema.offsets if schema.categorical[feature]]:
            raise _invalid_codes(schema, shifted[0])
        return replace(self, schema=schema, _bins=_Bins())

    def _kept_bins(self) -> "BinnedTable":
        if self._bins.table is None:
            raise XGBoostError("This matrix has labels and the like, but its features are on the workers.")
        return self._bins.table

    def widened(self, width: int) -> "Dataset":
        """With further columns that hold nothing, for a dataset that `may_be_narrow`."""
        table, own = self.whole_table(), self.schema
        assert isinstance(table, SparseTable)
        schema = replace(own, kinds=np.pad(own.kinds, (0, width - own.n_features)), seen=None, names=None)
        if self.feature_weights is not None:
            raise XGBoostError(
                f"feature_weights has {own.n_features} entries, and the model has {width} features."
            )
        return replace(self, schema=schema, table=replace(table, absent=schema.absent), _bins=_Bins())

    def check_trainable(self) -> None:
        """Raise if a feature is unfit to train on, such as one with invalid category codes."""
        if self.training_error:
            raise XGBoostError(self.training_error)
        if self.with_unseen_categories:
            warn(
                f"Feature {self.schema.describe(self.with_unseen_categories)} has categories that the model "
                "lacks, so training reads them as missing. Declare every category in the first fit."
            )
        given_as_codes = sorted(set(np.flatnonzero(self.schema.categorical).tolist()) - self.with_valid_codes)
        if isinstance(self.table, OnDevice) and not self.table.may_hold_other_than_codes(given_as_codes):
            return
        for _, table in self.blocks() if given_as_codes else ():
            for feature, (index, _) in locate_cells(table, given_as_codes).items():
                codes = np.ascontiguousarray(table.values[index])
                if ((codes < 0) | (codes >= MAX_CATEGORIES) | (codes > np.floor(codes))).any():
                    raise _invalid_codes(self.schema, feature)


def _invalid_codes(schema: Schema, feature: int) -> XGBoostError:
    return XGBoostError(
        f"Invalid categorical value in feature {schema.describe([feature])}: codes must be whole numbers "
        f"from 0 to {MAX_CATEGORIES - 1}."
    )


def _same_cuts(first: "Cuts", second: "Cuts") -> bool:
    return first is second or (
        np.array_equal(first.starts, second.starts) and np.array_equal(first.values, second.values)
    )
