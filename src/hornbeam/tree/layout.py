"""Where each feature's bins lie in a node's histogram.

A cell is a pair of integer sums, gradient and Hessian. A *group* holds up to eight features side by side: row
r has the cells of code r for all eight, so one vector scan tries a split on each. A categorical feature with
many levels has a group to itself, with its cells end to end. A *block* is a run of groups that is built and
searched as one task.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.runtime.spans import F32, I32, I64
from hornbeam.runtime.structs import EMPTY, Struct

LANES = 8
ROW_WORDS = 2 * LANES

FEATURE = np.dtype(
    [
        ("first_cell", np.int64),
        ("group", np.int32),  # -1 for a constant feature, which has no cells
        ("lane", np.int32),
        ("step", np.int32),  # from one code's cell to the next
        ("n_codes", np.int32),
        ("n_bins", np.int32),  # with cuts; rows binned by another table's cuts can have one more
        ("has_missing", np.int32),
        ("omitted_code", np.int32),  # the store leaves this cell empty, to be found by subtraction; or -1
    ]
)
GROUP = np.dtype(
    [
        ("first_cell", np.int64),
        ("n_rows", np.int32),  # that its features reach; a store may use more
        ("numeric_lanes", np.uint8),  # a bit for each lane
        ("categorical_lanes", np.uint8),
        ("missing_lanes", np.uint8),  # where row 0 holds the missing values
        ("omitting_lanes", np.uint8),  # that have an omitted cell
    ]
)


class HistogramLayout(Struct):
    n_cells: int
    features: Annotated[Any, FEATURE]
    groups: Annotated[Any, GROUP]
    lane_features: I32  # groups by lanes; -1 where a lane holds no feature
    omitted_rows: I32  # the same shape: the row of each lane's omitted cell, or -1
    block_starts: I64  # in groups
    most_categories: int = 0
    cut_starts: I64 = EMPTY
    cuts: F32 = EMPTY
