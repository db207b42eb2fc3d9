"""Where each feature's bins lie in a node's histogram.

A *cell* is a pair of integer sums, gradient and Hessian, for one bin of one feature. A *group* holds up to
eight features side by side, each in its own SIMD *lane*, so that one vector scan tries a split on all of
them:

             lane 0   lane 1   ...   lane 7
    bin 0    (g, h)   (g, h)         (g, h)
    bin 1    (g, h)   (g, h)         (g, h)

A categorical feature with many levels has a group to itself, with its cells end to end. A *block* is a run of
groups that is built and searched as one task.

A *code* is what the binned matrix stores for a value, and it says which of the feature's cells the row goes
to. In a feature with missing values they have code 0, and the other codes are one more than their
bin's number.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.runtime.spans import F32, I32, I64
from hornbeam.runtime.structs import EMPTY, Struct

LANES = 8
BIN_WORDS = 2 * LANES  # the integers in one bin of a group

FEATURE = np.dtype(
    [
        ("first_cell", np.int64),
        ("group", np.int32),  # -1 for a constant feature, which has no cells
        ("lane", np.int32),
        ("step", np.int32),  # from one code's cell to the next
        ("n_codes", np.int32),
        ("n_bins", np.int32),  # that have cuts; rows binned by another table's cuts can have one more
        ("has_missing", np.int32),
        ("omitted_code", np.int32),  # the back end leaves this cell to be found by subtraction; or -1
    ]
)
GROUP = np.dtype(
    [
        ("first_cell", np.int64),
        ("n_bins", np.int32),  # that its features reach; a back end may use more
        ("numeric_lanes", np.uint8),  # a bit for each lane
        ("categorical_lanes", np.uint8),
        ("missing_lanes", np.uint8),  # whose first bin holds the missing values
        ("omitting_lanes", np.uint8),  # that have an omitted cell
    ]
)


class HistogramLayout(Struct):
    """The shape of one output's histogram, and the cuts that turn bins back into thresholds."""

    n_cells: int
    features: Annotated[Any, FEATURE]
    groups: Annotated[Any, GROUP]
    lane_features: I32  # groups by lanes; -1 where a lane holds no feature
    omitted_bins: I32  # the same shape: the bin of each lane's omitted cell, or -1
    block_starts: I64  # in groups
    most_categories: int = 0
    cut_starts: I64 = EMPTY
    cuts: F32 = EMPTY
