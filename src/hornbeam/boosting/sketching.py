"""Random projections of many outputs' gradients, from which `split_outputs` has splits chosen.

The method is from Iosipoi and Vakhrushev (2022), "SketchBoost: Fast Gradient Boosted Decision Tree for
Multioutput Problems". A projection's expected square is the outputs' mean square, and its Hessian is their
mean Hessian. So the penalties and `min_child_weight` mean what they do for an average output.
"""

import math

import numpy as np

from hornbeam.objectives.blocks import LANES, load_rows, store_rows
from hornbeam.runtime.hashing import derive_key, random_fraction
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import F32, clear, part
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import convert, minimum, splat, zip_lanes

_PAIRS = LANES // 2  # in a vector
_BLOCK_ROWS = 512  # whose projections stay in the cache while the outputs pass


class _Projecting(Struct):
    """Both arrays are outputs by rows by (gradient, Hessian)."""

    pairs: F32
    projections: F32
    n_rows: int
    n_outputs: int
    n_projections: int
    key: int
    spread: float  # the width of the uniform distribution of the coefficients


@task
def _project_block(job: _Projecting, block: int, worker: int) -> None:
    """Every row adds its outputs in the same order, which a matrix product would not promise."""
    start, stop = 2 * block * _BLOCK_ROWS, 2 * minimum((block + 1) * _BLOCK_ROWS, job.n_rows)
    for_hessian = splat(1.0 / job.n_outputs, _PAIRS)
    for output in range(job.n_outputs):
        pairs, key = part(job.pairs, output, 2 * job.n_rows)[start:stop], derive_key(job.key, output)
        for projection in range(job.n_projections):
            sums = part(job.projections, projection, 2 * job.n_rows)[start:stop]
            if output == 0:
                clear(sums)
            for_gradient = splat((random_fraction(key, projection) - 0.5) * job.spread, _PAIRS)
            factors = convert(zip_lanes(for_gradient, for_hessian), np.float32)
            for word in range(0, len(pairs), LANES):
                store_rows(sums, word, load_rows(sums, word) + factors * load_rows(pairs, word))


def project(pairs: F32, projections: F32, key: int, thread_pool: ThreadPool) -> None:
    """Fill `projections` from `pairs`, with the coefficients that `key` draws."""
    n_outputs, n_rows, _ = pairs.shape
    job = _Projecting(
        pairs=pairs,
        projections=projections,
        n_rows=n_rows,
        n_outputs=n_outputs,
        n_projections=len(projections),
        key=key,
        spread=math.sqrt(12 / n_outputs),
    )
    thread_pool.run(_project_block, job, -(-n_rows // _BLOCK_ROWS))
