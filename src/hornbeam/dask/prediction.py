"""Predicting, partition by partition. The results are lazy collections."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
from distributed import Client, Future

from hornbeam.api.booster import Booster
from hornbeam.api.matrix import DMatrix
from hornbeam.api.signatures import keywords_by_position
from hornbeam.dask.clients import as_client, current_worker, run_blocking
from hornbeam.dask.matrices import DaskDMatrix
from hornbeam.dask.partitions import blocks_of, by_rows
from hornbeam.data import notices
from hornbeam.errors import XGBoostError
from hornbeam.runtime.config import config_context, get_config

Scorer = Callable[[Any, Any], np.ndarray]  # of one partition and its base margin, which may be None


def _score_block(block: Any, margin: Any, score: Scorer) -> np.ndarray:
    worker = current_worker()
    nthread = get_config()["nthread"] or (worker and worker.state.nthreads)
    with config_context(nthread=nthread), notices.collecting() as warned:
        scores = score(block, margin)
    for message in warned:
        distributed.warn(message, UserWarning)  # Dask shows it on the client too
    return scores


def _as_frame(scores: np.ndarray, index: Any) -> Any:
    return pd.Series(scores, index, name=0) if scores.ndim == 1 else pd.DataFrame(scores, index)


def _score_frame(block: Any, margin: Any, score: Scorer) -> Any:
    return _as_frame(_score_block(block, margin, score), block.index)


def _try_without_rows(score: Scorer, data: Any) -> np.ndarray:
    """Find the shape and type of the result, and raise at once if the data does not suit the model."""
    return score(
        data._meta if isinstance(data, dd.DataFrame) else np.empty((0, data.shape[1]), np.float32), None
    )


def _as_array(score: Scorer, sample: np.ndarray, blocks: Sequence[tuple[Any, Any, float]]) -> da.Array:
    """Each block comes with its base margin and its number of rows, which may be NaN."""
    shared, meta = dask.delayed(score, traverse=False), sample.reshape((0,) * sample.ndim)
    return da.concatenate(
        [
            da.from_delayed(
                dask.delayed(_score_block)(block, margin, shared), (n_rows, *sample.shape[1:]), meta=meta
            )
            for block, margin, n_rows in blocks
        ]
    )


def _partitioned_like(margin: Any, data: Any) -> Any:
    """Frames with as many partitions are taken to match. Otherwise rows are counted, where that is needed."""
    if (
        not isinstance(data, da.Array)
        and not isinstance(margin, da.Array)
        and margin.npartitions == data.npartitions
    ):
        return margin
    counts = _row_counts(data)
    margin = margin if isinstance(margin, da.Array) else margin.to_dask_array()
    if math.isnan(margin.shape[0]):
        margin = margin.copy().compute_chunk_sizes()
    if margin.shape[0] != sum(counts):
        raise XGBoostError(
            f"Invalid size for `base_margin`: it has {margin.shape[0]} rows, and data has {sum(counts)}."
        )
    return margin.rechunk({0: counts})


def _row_counts(data: Any) -> tuple[int, ...]:
    if not isinstance(data, da.Array):
        return tuple(data.map_partitions(len).compute().tolist())
    return (data.copy().compute_chunk_sizes() if math.isnan(data.shape[0]) else data).chunks[0]


def map_scores(score: Scorer, data: Any, base_margin: Any, most_frame_dimensions: int = 2) -> Any:
    """A frame gives a series or a frame with its index, where that fits. Anything else gives an array."""
    data = by_rows(data, "data")
    if data.ndim != 2:
        raise XGBoostError(f"Expecting 2 dimensional input, but data has {data.ndim} dimensions.")
    margin = None if base_margin is None else _partitioned_like(by_rows(base_margin, "base_margin"), data)
    sample = _try_without_rows(score, data)
    if isinstance(data, dd.DataFrame) and sample.ndim <= most_frame_dimensions:
        margin = dd.from_dask_array(margin, index=data.index) if isinstance(margin, da.Array) else margin
        shared, meta = dask.delayed(score, traverse=False), _as_frame(sample, data._meta.index)
        return dd.map_partitions(_score_frame, data, margin, shared, meta=meta, enforce_metadata=False)
    blocks = blocks_of(data, may_merge=margin is None)
    margins = [None] * len(blocks) if margin is None else blocks_of(margin, may_merge=False)
    counts = data.chunks[0] if isinstance(data, da.Array) else [math.nan] * len(blocks)
    return _as_array(score, sample, list(zip(blocks, margins, counts, strict=True)))


def _booster_of(model: Any) -> Booster:
    """A copy, so that the result does not change if the model is trained further before it is computed."""
    model = model.result() if isinstance(model, Future) else model
    model = model["booster"] if isinstance(model, Mapping) else model
    if not isinstance(model, Booster):
        raise TypeError(
            f"model must be a Booster, a result of `train` or a future of one, not {type(model).__name__}."
        )
    return model.copy()


def _predict(
    booster: Booster, reading: dict[str, Any], options: dict[str, Any], block: Any, margin: Any
) -> Any:
    return booster.predict(DMatrix(block, base_margin=margin, **reading), **options)


def _predict_inplace(booster: Booster, options: dict[str, Any], block: Any, margin: Any) -> Any:
    return booster.inplace_predict(block, base_margin=margin, **options)


@keywords_by_position
def predict(
    client: Client | None,
    model: Any,
    data: Any,
    *,
    output_margin: bool = False,
    missing: float = np.nan,
    pred_leaf: bool = False,
    pred_contribs: bool = False,
    approx_contribs: bool = False,
    pred_interactions: bool = False,
    validate_features: bool = True,
    iteration_range: tuple[int, int] = (0, 0),
    strict_shape: bool = False,
) -> Any:
    """`Booster.predict`, partition by partition.

    Parameters
    ----------
    client : distributed.Client or None
        The cluster's client. None means the current one.
    model : Booster, dict or Future
        A booster, the result of `train`, or a future of either.
    data : DaskDMatrix, dask.array.Array or dask.dataframe.DataFrame
        The rows to score.
    output_margin : bool, default=False
        Whether to return margins, before the objective's link.
    missing : float, default=NaN
        A value that means missing, besides NaN. A `DaskDMatrix` has its own.
    pred_leaf : bool, default=False
        Whether to return each row's leaf in each tree.
    pred_contribs, approx_contribs, pred_interactions : bool, default=False
        Whether to return SHAP values, their approximation, or SHAP interaction values.
    validate_features : bool, default=True
        Whether to check the features against the model's.
    iteration_range : (int, int), default=(0, 0)
        The first round to use and the one after the last. `(0, 0)` means all.
    strict_shape : bool, default=False
        Whether to keep axes of length 1.

    Returns
    -------
    Dask collection
        Lazy predictions. A frame gives a series or a frame with its index, unless the result has over two
        dimensions. Anything else gives an array. With an asynchronous client, an awaitable of that.
    """
    options = {
        "output_margin": output_margin,
        "pred_leaf": pred_leaf,
        "pred_contribs": pred_contribs,
        "approx_contribs": approx_contribs,
        "pred_interactions": pred_interactions,
        "validate_features": validate_features,
        "iteration_range": iteration_range,
        "strict_shape": strict_shape,
    }

    def work() -> Any:
        reading = data.reading_options if isinstance(data, DaskDMatrix) else {"missing": missing}
        score = functools.partial(_predict, _booster_of(model), reading, options)
        if not isinstance(data, DaskDMatrix):
            return map_scores(score, data, None)
        blocks = [(each["data"], each.get("base_margin"), piece.n_rows) for piece, each in data.partitions]
        return _as_array(score, _try_without_rows(score, data.collection), blocks)

    return run_blocking(as_client(client), work)


@keywords_by_position
def inplace_predict(
    client: Client | None,
    model: Any,
    data: Any,
    *,
    iteration_range: tuple[int, int] = (0, 0),
    predict_type: str = "value",
    missing: float = np.nan,
    validate_features: bool = True,
    base_margin: Any = None,
    strict_shape: bool = False,
) -> Any:
    """`Booster.inplace_predict`, partition by partition.

    Parameters
    ----------
    client : distributed.Client or None
        The cluster's client. None means the current one.
    model : Booster, dict or Future
        A booster, the result of `train`, or a future of either.
    data : dask.array.Array or dask.dataframe.DataFrame
        The rows to score.
    iteration_range : (int, int), default=(0, 0)
        The first round to use and the one after the last. `(0, 0)` means all.
    predict_type : {"value", "margin"}, default="value"
        Whether to return predictions, or margins before the objective's link.
    missing : float, default=NaN
        A value that means missing, besides NaN.
    validate_features : bool, default=True
        Whether to check the features against the model's.
    base_margin : Dask collection, optional
        Each row's starting margin, in place of the model's intercept.
    strict_shape : bool, default=False
        Whether to keep axes of length 1.

    Returns
    -------
    Dask collection
        Lazy predictions. A frame gives a series or a frame with its index, unless the result has over two
        dimensions. Anything else gives an array. With an asynchronous client, an awaitable of that.
    """
    options = {
        "iteration_range": iteration_range,
        "predict_type": predict_type,
        "missing": missing,
        "validate_features": validate_features,
        "strict_shape": strict_shape,
    }
    return run_blocking(
        as_client(client),
        lambda: map_scores(
            functools.partial(_predict_inplace, _booster_of(model), options), data, base_margin
        ),
    )
