"""The codes again, row by row, in tiles of 32 bytes: a byte for each bank of shared memory.

A feature with up to 256 codes takes one *lane* of a tile. One with more is spread over several, each with 255
of its codes and one for the rows that belong to the others.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.binning.binned import Codes, code_at
from hornbeam.data.table import ragged_positions
from hornbeam.runtime.cuda.device import Device
from hornbeam.runtime.cuda.language import first_item, item_stride
from hornbeam.runtime.cuda.tasks import device_task
from hornbeam.runtime.spans import I64
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import where
from hornbeam.tree.layout import HistogramLayout

TILE_LANES, LANE_CODES = 32, 256
WORD_LANES = 8
TILE_WORDS = TILE_LANES // WORD_LANES
MOST_CODES = 64 * (LANE_CODES - 1)  # of a feature; each lane costs as much as a whole feature does

LANE = np.dtype(
    [
        ("first_cell", np.int64),
        ("step", np.int32),
        ("n_codes", np.int32),  # that have cells; 0 for a lane that only fills up the last tile
        ("feature", np.int32),
        ("first_code", np.int32),
    ]
)


class Tiles(Struct):
    n_rows: int
    n_tiles: int
    lanes: Annotated[Any, LANE]
    words: I64 = EMPTY  # rows by tiles by `TILE_WORDS`


def plan_lanes(layout: HistogramLayout) -> np.ndarray:
    """In the order of the cells, so that neighbouring lanes add to neighbouring memory."""
    placed = layout.lane_features[layout.lane_features >= 0]
    n_codes = layout.features["n_codes"][placed]
    sizes = np.where(n_codes > LANE_CODES, LANE_CODES - 1, LANE_CODES)
    counts = -(-n_codes // sizes)
    features, sizes = np.repeat(placed, counts), np.repeat(sizes, counts)
    firsts, chosen = sizes * ragged_positions(np.zeros_like(counts), counts), layout.features[features]
    lanes = np.zeros(-(-len(features) // TILE_LANES) * TILE_LANES, LANE)
    used = lanes[: len(features)]
    used["feature"], used["first_code"], used["step"] = features, firsts, chosen["step"]
    used["first_cell"] = chosen["first_cell"] + firsts * chosen["step"]
    used["n_codes"] = np.minimum(chosen["n_codes"] - firsts, sizes)
    return lanes


class _Tiling(Struct):
    codes: Codes
    tiles: Tiles


@device_task()
def _fill_tiles(job: _Tiling, block: int, thread: int) -> None:
    codes, lanes = job.codes, job.tiles.lanes
    words, row_words = job.tiles.words, job.tiles.n_tiles * TILE_WORDS
    for row in range(first_item(block, thread), codes.n_rows, item_stride()):
        for position in range(row_words):
            word = 0
            for byte in range(WORD_LANES):
                lane = lanes[position * WORD_LANES + byte]
                column = codes.columns[lane.feature]
                code = code_at(codes.data[column.offset :], column.width, row) - lane.first_code
                word |= where((code >= 0) & (code < lane.n_codes), code, LANE_CODES - 1) << 8 * byte
            words[row * row_words + position] = word


def make_tiles(device: Device, codes: Codes, lanes: np.ndarray) -> Tiles:
    words = device.empty(codes.n_rows * len(lanes) // WORD_LANES, np.int64)
    tiles = Tiles(
        n_rows=codes.n_rows, n_tiles=len(lanes) // TILE_LANES, lanes=device.upload(lanes), words=words
    )
    device.run(_fill_tiles, _Tiling(codes=codes, tiles=tiles), device.blocks_for(_fill_tiles, codes.n_rows))
    return tiles
