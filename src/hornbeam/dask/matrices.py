"""The client's handles on rows that lie on the workers."""

import warnings
from collections.abc import Callable, Generator, Sequence
from typing import Any, Self

from distributed import Client

from hornbeam.api.signatures import keywords_by_position
from hornbeam.dask.clients import as_client, run_blocking
from hornbeam.dask.partitions import Pieces, by_rows, compute_now, compute_partitions, with_whole_queries
from hornbeam.data.ingest import as_marker
from hornbeam.data.reading import check_shape
from hornbeam.distributed.matrices import Recipe, RowChoice, Selection
from hornbeam.errors import XGBoostError
from hornbeam.params import make_params


class DaskDMatrix:
    """A Dask array or frame with its labels and so on, computed and held on the cluster.

    With an asynchronous client, await the matrix before using it.

    Parameters
    ----------
    client : distributed.Client or None
        The cluster's client. None means the current one.
    data : dask.array.Array or dask.dataframe.DataFrame
        The features, as rows by columns.
    label, weight, base_margin, label_lower_bound, label_upper_bound : Dask collection, optional
        As for `DMatrix`. Each needs the rows of `data` in the same order, but not the same partitions.
    missing : float, optional
        A value that means missing, besides NaN.
    silent : bool, default=False
        Has no effect.
    feature_names, feature_types : sequence of str, optional
        As for `DMatrix`.
    group : None
        Not supported: use `qid`.
    qid : Dask collection, optional
        Each row's query, for ranking. All rows of a query must then have the same `weight`.
    feature_weights : array-like, optional
        Each feature's weight in column sampling.
    enable_categorical : bool, default=True
        Whether categorical columns are accepted.
    """

    __module__ = "hornbeam.dask"

    ref: "DaskDMatrix | None" = None
    max_bin: int | None = None  # if the workers are to keep only bins
    # A classifier sets these two: see `Recipe`.
    encode_labels: Callable[..., Any] | None = None
    weigh_rows: Callable[..., Any] | None = None
    pieces: Pieces  # the partitions that have rows, cut into whole queries
    _computed: Pieces | None = None

    @keywords_by_position
    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
    ) -> None:
        client = as_client(client)
        if group is not None:
            raise NotImplementedError(
                "`group` does not say which partition holds a query: use `qid` instead."
            )
        given = {
            "label": label,
            "weight": weight,
            "base_margin": base_margin,
            "qid": qid,
            "label_lower_bound": label_lower_bound,
            "label_upper_bound": label_upper_bound,
        }
        collections = {"data": by_rows(data, "data")}
        collections |= {name: by_rows(each, name) for name, each in given.items() if each is not None}
        if data.ndim != 2:
            raise XGBoostError(f"Expecting 2 dimensional input, but data has {data.ndim} dimensions.")
        self.missing, self.enable_categorical = as_marker(missing), enable_categorical
        self.feature_names, self.feature_types = feature_names, feature_types
        self.collection = collections["data"]
        self._ready = run_blocking(client, lambda: self._compute(client, collections, feature_weights))

    def _compute(self, client: Client, collections: dict[str, Any], feature_weights: Any) -> None:
        self.feature_weights = compute_now(client, feature_weights)
        partitions = compute_partitions(client, collections)
        check_shape(sum(piece.n_rows for piece, _ in partitions), self.num_col())
        # An empty partition's types are often made up, so one counts only if there is no other.
        filled = [each for each in partitions if each[0].n_rows] or partitions[:1]
        self.pieces = with_whole_queries(client, filled) if "qid" in collections else filled
        self._computed = partitions

    @property
    def partitions(self) -> Pieces:
        """The computed partitions: where each starts, and futures of its features, labels and so on."""
        if self._computed is None:
            raise XGBoostError(
                f"With an asynchronous client, await the {type(self).__name__} before its use."
            )
        return self._computed

    def __await__(self) -> Generator[Any, None, Self]:
        if self._ready is not None:
            yield from self._ready.__await__()
        return self

    def num_row(self) -> int:
        """Count the rows.

        Returns
        -------
        int
            The number of rows in all partitions.
        """
        return sum(piece.n_rows for piece, _ in self.partitions)

    def num_col(self) -> int:
        """Count the features.

        Returns
        -------
        int
            The number of columns.
        """
        return self.collection.shape[1]

    @property
    def reading_options(self) -> dict[str, Any]:
        """The arguments with which a `DMatrix` reads one partition."""
        names = ("missing", "feature_names", "feature_types", "enable_categorical")
        return {name: getattr(self, name) for name in names}

    def make_recipe(self, matrices: list["DaskDMatrix"]) -> Recipe | Selection:
        """Describe the matrix to the workers. `train` calls this.

        Parameters
        ----------
        matrices : list of DaskDMatrix
            All the matrices of the fit, `ref` included.

        Returns
        -------
        Recipe or Selection
            How each worker builds its part.
        """
        return Recipe(
            **self.reading_options,
            total_rows=self.num_row(),
            feature_weights=self.feature_weights,
            max_bin=self.max_bin,
            reference=None if self.ref is None else matrices.index(self.ref),
            encode_labels=self.encode_labels,
            weigh_rows=self.weigh_rows,
        )


class DaskQuantileDMatrix(DaskDMatrix):
    """A `DaskDMatrix` of which training keeps bins and no copy of the values, as `QuantileDMatrix` does.

    Parameters
    ----------
    client : distributed.Client or None
        The cluster's client. None means the current one.
    data : dask.array.Array or dask.dataframe.DataFrame
        The features, as rows by columns.
    label, weight, base_margin, label_lower_bound, label_upper_bound : Dask collection, optional
        As for `DMatrix`. Each needs the rows of `data` in the same order, but not the same partitions.
    missing : float, optional
        A value that means missing, besides NaN.
    silent : bool, default=False
        Has no effect.
    feature_names, feature_types : sequence of str, optional
        As for `DMatrix`.
    group : None
        Not supported: use `qid`.
    qid : Dask collection, optional
        Each row's query, for ranking. All rows of a query must then have the same `weight`.
    feature_weights : array-like, optional
        Each feature's weight in column sampling.
    enable_categorical : bool, default=True
        Whether categorical columns are accepted.
    max_bin : int, optional
        The most bins of a feature, which must be the booster's. By default that of `ref`, or else 256.
    ref : DaskDMatrix, optional
        The training matrix, whose bins this one takes. An evaluation set needs it.
    max_quantile_batches : int, optional
        Deprecated, and has no effect.
    """

    __module__ = "hornbeam.dask"

    @keywords_by_position
    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        max_bin: int | None = None,
        ref: DaskDMatrix | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
    ) -> None:
        if not (ref is None or isinstance(ref, DaskDMatrix)):
            raise TypeError(f"ref must be a DaskDMatrix, not {type(ref).__name__}.")
        if max_quantile_batches is not None:
            warnings.warn("`max_quantile_batches` is deprecated and has no effect.", stacklevel=3)
        self.ref = ref
        self.max_bin = make_params(max_bin=ref.max_bin if ref and max_bin is None else max_bin).max_bin
        super().__init__(
            client,
            data,
            label,
            weight=weight,
            base_margin=base_margin,
            missing=missing,
            silent=silent,
            feature_names=feature_names,
            feature_types=feature_types,
            group=group,
            qid=qid,
            label_lower_bound=label_lower_bound,
            label_upper_bound=label_upper_bound,
            feature_weights=feature_weights,
            enable_categorical=enable_categorical,
        )


class Subset(DaskDMatrix):
    """Some rows of `ref`, which the workers choose when a fit starts."""

    ref: DaskDMatrix

    def __init__(self, source: DaskDMatrix, choose: RowChoice) -> None:
        self.ref, self._choose, self.pieces = source, choose, []

    def make_recipe(self, matrices: list[DaskDMatrix]) -> Selection:
        return Selection(matrices.index(self.ref), self._choose)


def with_references(matrices: Sequence[DaskDMatrix]) -> list[DaskDMatrix]:
    """The matrices and their `ref`s, each once and after the matrix whose bins or rows it takes."""
    ordered: dict[DaskDMatrix, None] = {}
    for matrix in matrices:
        ordered |= dict.fromkeys([*with_references([matrix.ref] if matrix.ref else []), matrix])
    return list(ordered)
