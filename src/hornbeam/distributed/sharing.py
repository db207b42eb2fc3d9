"""Making one table of the matrices that a job's workers each built from their own rows, in rank order."""

from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.data.reading import Reading
from hornbeam.data.table import DenseTable, OnDevice, with_own_values
from hornbeam.dataset import Dataset, make_dataset
from hornbeam.dataset.batches import Batch, join
from hornbeam.distributed.allreduce import Channel
from hornbeam.errors import XGBoostError
from hornbeam.runtime.communicator import Communicator

_FIELDS = {
    "labels": "label",
    "weights": "weight",
    "base_margin": "base_margin",
    "label_lower_bound": "label_lower_bound",
    "label_upper_bound": "label_upper_bound",
    "query_starts": "group or qid",
}


def require_same(facts: list[dict[str, Any] | None]) -> dict[str, Any]:
    """What the workers agree on, given each one's facts by rank. One that has None has no say."""
    (first, agreed), *others = [each for each in enumerate(facts) if each[1] is not None] or [(0, {})]
    assert agreed is not None
    for rank, own in others:
        for name in {**agreed, **own} if own is not None and own != agreed else ():
            assert own is not None
            if own.get(name) != agreed.get(name):
                raise XGBoostError(
                    f"The workers disagree on {name}: worker {first} has {agreed.get(name)!s:.200}, and "
                    f"worker {rank} has {own.get(name)!s:.200}. It must be the same on all of them."
                )
    return agreed


def in_rank_order(channel: Channel, n_rows: int) -> Communicator:
    counts = Communicator(channel.allreduce).gather(n_rows)
    first = sum(counts[: channel.rank])
    return Communicator(channel.allreduce, np.arange(first, first + n_rows, dtype=np.uint32), sum(counts))


def joined_reading(reading: Reading, nthread: int | None, channel: Channel) -> Reading:
    """This worker's rows under the schema of all. A worker without rows need not know the columns."""
    communicator, schema = Communicator(channel.allreduce), reading.schema
    facts = {"the number of features": schema.n_features, "`missing`": repr(schema.missing)}
    facts["the feature names"] = schema.names and sorted(schema.names)  # their order is free
    require_same(communicator.gather(facts if reading.table.n_rows else None))
    if isinstance(reading.table, OnDevice):
        reading = replace(reading, table=DenseTable(reading.table.values))
    return join([Batch(reading, {})], nthread, communicator)[0]


def reading_of(dataset: Dataset, channel: Channel) -> Reading:
    """The rows as they were read, before anything was decided from this worker's alone."""
    width = Communicator(channel.allreduce).max(dataset.schema.n_features)
    if dataset.may_be_narrow and dataset.schema.n_features < width:
        dataset = dataset.widened(int(width))
    schema, exact = replace(dataset.schema, offsets={}, seen=None), dataset.exact
    table = (dataset.conformed(schema) if dataset.schema.offsets else dataset).whole_table()
    table = with_own_values(table) if schema.categories else table  # its codes may be overwritten
    return Reading(
        table, schema, True, lambda wanted: {each: exact[each] for each in wanted if each in exact}
    )


def shared_features(dataset: Dataset, nthread: int | None, channel: Channel) -> Dataset:
    """This worker's part of the table of all workers' rows, without meta info."""
    reading = joined_reading(reading_of(dataset, channel), nthread, channel)
    shared = make_dataset(reading, nthread, in_rank_order(channel, dataset.n_rows))
    return replace(shared, space=dataset.space, may_be_narrow=dataset.may_be_narrow)


def with_shared_targets(shared: Dataset, own: Dataset) -> Dataset:
    """Give the part its worker's meta info. A worker without rows gets the fields that the others have."""
    communicator, targets = shared.targets.communicator, own.targets
    arrays = {field: getattr(targets, field) for field in _FIELDS}
    facts: dict[str, Any] = {
        f"the columns of {_FIELDS[field]}": None if array is None else len(array) if array.ndim == 2 else 1
        for field, array in arrays.items()
    }
    weights = own.feature_weights
    if weights is not None and own.schema.names and shared.schema.names and targets.n_rows:
        weights = weights[[own.schema.positions[name] for name in shared.schema.names]]
    facts["feature_weights"] = None if weights is None else weights.tolist()
    all_facts = communicator.gather(facts if targets.n_rows or not communicator.total_rows else None)
    agreed = require_same(all_facts)
    if not targets.n_rows:
        targets = _without_rows({field: agreed[f"the columns of {name}"] for field, name in _FIELDS.items()})
    if targets.query_starts is not None:
        _require_whole_queries(communicator.gather(targets.query_ids))
    weights = None if agreed["feature_weights"] is None else np.array(agreed["feature_weights"], np.float32)
    return replace(shared, targets=replace(targets, communicator=communicator), feature_weights=weights)


def _without_rows(widths: dict[str, int | None]) -> Targets:
    arrays: dict[str, Any] = {
        field: np.empty((width, 0) if field in ("labels", "base_margin") else 0, np.float32)
        for field, width in widths.items()
        if width is not None
    }
    if "query_starts" in arrays:
        arrays["query_starts"] = np.zeros(1, np.int64)
    return Targets(0, **arrays)


def _require_whole_queries(ids_by_rank: list[Any]) -> None:
    given = [ids for ids in ids_by_rank if ids is not None and len(ids)]
    if len(given) > 1:
        ids, counts = np.unique(np.concatenate(given), return_counts=True)
        if len(split := ids[counts > 1]):
            raise XGBoostError(
                f"The qid {split[:1].tolist()[0]!r} is on several workers, but a query's rows must all be on "
                "one. Divide the rows by query. If the workers number their own queries, give `group`."
            )
