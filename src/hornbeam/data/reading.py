"""What all readers of input share: their argument, their result, and rounding to float32."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.schema import MAX_FEATURES, Schema
from hornbeam.data.table import Table
from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import parallel_map, thread_count

MAX_ROWS = 2**31 - 1
_CELLS_PER_STEP = 2**18
_CELLS_PER_THREAD = 2**20


@dataclass(slots=True)
class Request:
    """How to read an input."""

    missing: float = math.nan
    nthread: int | None = None
    model: Schema | None = None  # when scoring, the schema of the model
    must_copy: bool = False


@dataclass(slots=True)
class Reading:
    """An input as a table, with the schema that the input itself implies."""

    table: Table
    schema: Schema
    is_copy: bool  # the table shares no memory with the input
    # Given columns, it returns unrounded copies of those that came in a type finer than float32.
    exact: Callable[[Sequence[int]], dict[int, NDArray[Any]]]
    may_be_rounded: bool = True  # if not, `exact` has nothing to give


def is_on_gpu(data: Any) -> bool:
    # The class is asked first, since a frame's own search for an attribute is slow.
    may_be = hasattr(type(data), "__cuda_array_interface__") or "__cuda_array_interface__" in getattr(
        data, "__dict__", ()
    )
    return may_be and getattr(data, "is_cuda", True)


def on_host(values: Any) -> Any:
    """Copy an array from the GPU. Any other value is returned as it is."""
    if not is_on_gpu(values):
        return values
    from hornbeam.data.cuda.arrays import to_host

    return to_host(values)


def check_shape(n_rows: int, n_columns: int) -> None:
    if n_rows > MAX_ROWS or n_columns > MAX_FEATURES:
        raise XGBoostError(
            f"data may have at most {MAX_ROWS} rows and {MAX_FEATURES} columns, not {n_rows} by {n_columns}."
        )


def is_finer_than_float32(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize >= (8 if dtype.kind == "f" else 4)


def round_into(target: F32, source: NDArray[Any], missing: float) -> None:
    target[...] = source
    if missing == missing:
        np.copyto(target, np.float32(np.nan), where=target == np.float32(missing))


def rounding_steps(target: F32, source: NDArray[Any], missing: float) -> list[Callable[[], None]]:
    """`round_into`, cut along the first axis into steps that stay in the cache."""
    length = max(1, _CELLS_PER_STEP * len(source) // max(source.size, 1))
    return [
        partial(round_into, target[start : start + length], source[start : start + length], missing)
        for start in range(0, len(source), length)
    ]


@np.errstate(over="ignore")  # values beyond float32 become infinite, an extreme value like any other
def _run_in_turn(steps: Sequence[Callable[[], None]]) -> None:
    for step in steps:
        step()


def run_steps(steps: Sequence[Callable[[], None]], n_cells: int, nthread: int | None) -> None:
    """Run steps that convert `n_cells` in all, on threads if they are many. NumPy's casts release the GIL."""
    wanted = min(n_cells // _CELLS_PER_THREAD, len(steps))
    if wanted < 2 or (workers := min(wanted, thread_count(nthread))) < 2:
        _run_in_turn(steps)
        return
    shares = [
        steps[len(steps) * each // workers : len(steps) * (each + 1) // workers] for each in range(workers)
    ]
    parallel_map(_run_in_turn, shares, workers)


def rounded(source: NDArray[Any], request: Request) -> F32:
    """`source` as contiguous float32 with NaN for the marker. It is copied only if it must be."""
    flags = source.flags
    is_ready = source.dtype == np.float32 and flags.aligned and flags.forc
    if is_ready and math.isnan(request.missing) and not request.must_copy:
        return source
    by_column = (
        source.ndim == 2 and not flags.c_contiguous and abs(source.strides[0]) < abs(source.strides[1])
    )
    if is_ready and math.isnan(request.missing) and source.size <= _CELLS_PER_STEP:
        return source.copy("F" if by_column else "C")
    target = np.empty(source.shape, np.float32, order="F" if by_column else "C")
    pair = (target.T, source.T) if by_column else (target, source)
    run_steps(rounding_steps(*pair, request.missing), source.size, request.nthread)
    return target
