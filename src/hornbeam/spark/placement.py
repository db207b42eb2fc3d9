"""On the driver: giving each worker its rows, in an order that is the same in every run.

Ranking and sampling depend on the order of the rows, and so does the rounding of gradients. A DataFrame that
has an order keeps it. After a shuffle Spark promises none, so the rows are then ordered by their values.
"""

from collections.abc import Iterator
from typing import Any

from pyspark.sql import Column, DataFrame, functions, types

from hornbeam.spark.parts import INDICATOR, POSITION, QUERY

_BLOCK_BITS = 8  # consecutive rows go to a worker in blocks of 256
_PARTITION_SHIFT = 33  # of `monotonically_increasing_id`
_HASH = "hash"
_RARE = -1_234_567_891

# The steps of Spark's logical plans that neither shuffle nor reorder.
_IN_PLACE = frozenset(
    {
        "ArrowEvalPython",
        "BatchEvalPython",
        "CollectMetrics",
        "Filter",
        "Generate",
        "MapInArrow",
        "MapInPandas",
    }
    | {"Project", "ResolvedHint", "Sample", "SubqueryAlias", "Union", "View"}
)
_LIMITS = ("GlobalLimit", "LocalLimit", "Offset")


def _steps(plan: Any, last: str = "") -> Iterator[str]:
    """The steps of a plan that may move rows, down to its sources or to steps named `last`."""
    waiting = [plan]
    while waiting:
        step = waiting.pop()
        if (name := step.nodeName()) == last:
            continue
        children = step.children()
        waiting += [children.apply(index) for index in range(children.size())]
        if name == "LogicalRDD" and step.rdd().outputDeterministicLevel().toString() != "DETERMINATE":
            yield name
        elif name == "Repartition" and not step.shuffle():
            yield "Coalesce"
        elif children.size() and name not in _IN_PLACE:
            yield name


def has_order(frame: DataFrame) -> bool:
    """Whether the rows come straight from a source or from a sort. Spark Connect does not say."""
    if not hasattr(frame, "_jdf"):
        return False
    return set(_steps(frame._jdf.queryExecution().analyzed(), last="Sort")) <= {"Coalesce", *_LIMITS}


def has_partitions(frame: DataFrame, count: int) -> bool:
    """Whether it is known to have so many. To count an uncached shuffle's, Spark would run it twice."""
    is_known = not any(_steps(frame._jdf.queryExecution().optimizedPlan()))
    return is_known and frame.rdd.getNumPartitions() == count


def by_position(frame: DataFrame, n_workers: int) -> DataFrame:
    """Spread the rows evenly, each with its position in the frame."""
    frame, position = (
        frame.withColumn(POSITION, functions.monotonically_increasing_id()),
        functions.col(POSITION),
    )
    if QUERY in frame.columns:
        turn = functions.xxhash64(QUERY)
    else:
        turn = functions.shiftright(position, _PARTITION_SHIFT) + functions.shiftright(position, _BLOCK_BITS)
    worker = functions.pmod(turn, n_workers).cast("int")
    return frame.repartitionById(n_workers, worker).sortWithinPartitions(POSITION)


def _hash_of_rows(frame: DataFrame) -> Column:
    """Spark's hash skips nulls, so it is also told where they are."""
    parts = []
    for field in (each for each in frame.schema if each.name != INDICATOR):
        column, kind = functions.col(field.name), field.dataType
        parts += [column, column.isNull()] if field.nullable else [column]
        if isinstance(kind, types.ArrayType) and kind.containsNull:
            # A search that fails gives null if the array has one, and is far quicker than `exists`.
            has_null = functions.array_contains(column, functions.lit(_RARE).cast(kind.elementType)).isNull()
            parts.append(functions.when(has_null, column.cast("string")))
    return functions.xxhash64(*parts)


def by_value(frame: DataFrame, n_workers: int) -> DataFrame:
    """Sort all rows by hashes of their query, if any, and their values. Each worker gets an equal range."""
    frame = frame.withColumn(_HASH, _hash_of_rows(frame))
    keys = [functions.col(_HASH)]
    if QUERY in frame.columns:
        keys = [functions.xxhash64(QUERY), functions.col(QUERY), *keys]
    worker = functions.shiftright((functions.shiftright(keys[0], 32) + 2**31) * n_workers, 32).cast("int")
    return frame.repartitionById(n_workers, worker).sortWithinPartitions(*keys).drop(_HASH)
