"""The host's part between launches: the grower's steps, and writing out what the device is to do next."""

from typing import Annotated, Any

from hornbeam.backends.cpu.partition import left_codes
from hornbeam.backends.cuda.histograms import CHUNK, Accumulator
from hornbeam.backends.cuda.rounding import Rounding
from hornbeam.backends.cuda.routing import STEP, Routing
from hornbeam.binning.binned import CODE_ALIGNMENT, COLUMN
from hornbeam.runtime.intrinsics import bit_length
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import I32, I64, clear, copy, part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import call_task
from hornbeam.runtime.vectors import maximum, minimum
from hornbeam.tree.features import FeatureChoice
from hornbeam.tree.fixed_point import choose_gradient_scale, set_noise
from hornbeam.tree.state import GrowerState, searched_node, sums_of
from hornbeam.tree.steps import begin_tree, choose_batch, request_histograms

_LIMB_BITS = 30
_LEAST_CHUNK_ROWS = 2048  # emptying a block's sums costs about as much as this many rows


class Steering(Struct):
    """Its arrays, and those of `outgoing`, are the host's side of what the device reads and writes."""

    state: GrowerState
    choice: FeatureChoice
    outgoing: GrowerState  # see `search.py`
    # The device's jobs. Only their integer fields are used here.
    accumulator: Accumulator
    rounding: Rounding
    routing: Routing
    precision: int
    resident_blocks: int
    stats: I64
    totals: I64
    counts: I32
    list_starts: I32
    node_counters: I32
    chunks: Annotated[Any, CHUNK]
    tree_features_address: int
    search_features_address: int
    is_finite: bool = True
    n_blocks: int = 0  # that sum the requests


class Stepping(Struct):
    state: GrowerState
    routing: Routing
    columns: Annotated[Any, COLUMN]
    steps: Annotated[Any, STEP] = EMPTY


@task
def choose_scale(job: Steering, index: int, worker: int) -> None:
    state, rounding, bits = job.state, job.rounding, 0
    job.is_finite = choose_gradient_scale(state, job.stats, rounding.routing.n_rows, job.precision)
    if not job.is_finite:
        return
    for output in range(state.n_outputs):
        scale = state.gradient_scale[output]
        largest = maximum(scale.largest_g * scale.per_g, scale.largest_h * scale.per_h)
        bits = maximum(bits, bit_length(int(largest)) - 1)
    rounding.limb_bits = (bits + 1) // 2 if bits > _LIMB_BITS else 0
    copy(state.gradient_scale, job.outgoing.gradient_scale)
    clear(job.totals)


@task
def estimate_noise(job: Steering, index: int, worker: int) -> None:
    for output in range(job.state.n_outputs):
        set_noise(job.state.gradient_scale[output], part(job.totals, output, 2))
    copy(job.state.gradient_scale, job.outgoing.gradient_scale)
    clear(job.totals)


@inline
def _send_node(state: GrowerState, node: int, outgoing: GrowerState, index: int) -> int:
    if node < 0:
        return -1
    copy(part(state.nodes, node, 1), outgoing.nodes[index:])
    copy(sums_of(state, node), sums_of(outgoing, index))
    if len(state.bounds):
        width = 2 * state.n_outputs
        copy(part(state.bounds, node, width), outgoing.bounds[index * width :])
    return index


@kernel
def _count_chunks(state: GrowerState, chunk_rows: int) -> int:
    count = 0
    for request in range(state.n_requests):
        count += (state.nodes[state.requests[request].built].n_rows + chunk_rows - 1) // chunk_rows
    return count


@kernel
def _chunk_rows(job: Steering, blocks_per_chunk: int) -> int:
    """The chunk size that fills the device a whole number of times, often enough to even out the nodes."""
    state = job.state
    least_blocks = maximum(2 * state.n_requests, 8) * blocks_per_chunk
    n_fillings = (least_blocks + job.resident_blocks - 1) // job.resident_blocks
    wanted = minimum(n_fillings * job.resident_blocks // blocks_per_chunk, len(job.chunks))
    chunk_rows = maximum(_count_chunks(state, 1) // wanted + 1, _LEAST_CHUNK_ROWS)
    while _count_chunks(state, chunk_rows) > wanted:
        chunk_rows += chunk_rows // 32
    return chunk_rows


@kernel
def _send_requests(job: Steering) -> None:
    """`node_counters` holds `-2 - counter` for each new node. Those to be built get their counter."""
    state, outgoing, routing = job.state, job.outgoing, job.routing
    job.accumulator.state.n_requests = state.n_requests
    if job.search_features_address:
        for search in range(2 * state.n_requests):
            call_task(job.search_features_address, job.choice, search, 0)
    copy(state.tree_lanes, outgoing.tree_lanes)
    copy(state.search_lanes, outgoing.search_lanes)
    _send_node(state, 0, outgoing, 0)

    n_planes = state.n_outputs * (2 if job.rounding.limb_bits else 1)
    blocks_per_chunk = maximum(n_planes * job.accumulator.tiles.n_tiles, 1)
    chunk_rows, n_chunks, start = _chunk_rows(job, blocks_per_chunk), 0, 0
    for counter in range(routing.n_counters):
        job.list_starts[counter] = -1
    for number in range(state.n_requests):
        request, built = outgoing.requests[number], state.requests[number].built
        request.built = _send_node(state, built, outgoing, 2 * number + 1)
        request.derived = _send_node(state, searched_node(state, 2 * number + 1), outgoing, 2 * number + 2)
        node, counter = state.nodes[built], -2 - job.node_counters[built - routing.first_node]
        job.node_counters[built - routing.first_node], job.list_starts[counter] = counter, start
        n_turns = (node.n_rows + chunk_rows - 1) // chunk_rows
        for turn in range(n_turns):
            chunk = job.chunks[n_chunks + turn]
            chunk.histogram, chunk.start, chunk.stop = node.histogram, start, start + node.n_rows
            chunk.turn, chunk.n_turns = turn, n_turns
        n_chunks, start = n_chunks + n_turns, start + node.n_rows
    job.n_blocks = n_chunks * n_planes * job.accumulator.tiles.n_tiles
    job.accumulator.is_listed = state.n_nodes > 1 or start < routing.n_rows


@task
def request_root(job: Steering, index: int, worker: int) -> None:
    state, routing = job.state, job.routing
    if job.tree_features_address:
        call_task(job.tree_features_address, job.choice, 0, 0)
    begin_tree(state, job.totals[2 * state.n_outputs])
    copy(job.totals[: 2 * state.n_outputs], state.sums)
    routing.first_node, routing.n_nodes, routing.n_counters = 0, 1, 1
    job.node_counters[0], job.node_counters[1] = -2, -1
    _send_requests(job)


@task
def request_children(job: Steering, index: int, worker: int) -> None:
    state, routing = job.state, job.routing
    routing.first_node = state.nodes[state.batch[0]].left
    routing.n_nodes = state.n_nodes - routing.first_node
    for position in range(routing.n_nodes + 1):
        job.node_counters[position] = -1
    for counter in range(routing.n_counters):
        child = state.nodes[state.batch[counter >> 1]].left + (counter & 1)
        state.nodes[child].n_rows = job.counts[counter]
        job.node_counters[child - routing.first_node] = -2 - counter
    request_histograms(state)
    _send_requests(job)


@inline
def _write_split(job: Stepping, node: Any, step: Any) -> None:
    column = job.columns[node.feature]
    step.start, step.is_wide, step.left = column.offset // CODE_ALIGNMENT, column.width > 1, node.left
    step.low, step.count = left_codes(node, column)
    if node.set_start >= 0:
        step.low, step.count = 64 * node.set_start + 1 - column.has_missing, -1


@task
def choose_steps(job: Stepping, index: int, worker: int) -> None:
    """Take in the searches, and write the next batch's splits."""
    state, routing = job.state, job.routing
    choose_batch(state)
    lowest, highest = state.n_nodes, 0
    for position in range(state.n_batch):
        lowest, highest = minimum(lowest, state.batch[position]), maximum(highest, state.batch[position])
    routing.first_node, routing.n_nodes = lowest, maximum(highest + 1 - lowest, 0)
    routing.n_counters = 2 * state.n_batch
    clear(job.steps[: routing.n_nodes + 1])
    for position in range(state.n_batch):
        step = job.steps[state.batch[position] - lowest]
        _write_split(job, state.nodes[state.batch[position]], step)
        step.position = position


@task
def write_tree(job: Stepping, index: int, worker: int) -> None:
    """Write the finished tree. Nodes that were expanded but not kept lead to the leaf above them."""
    state = job.state
    clear(job.steps[: state.n_nodes])
    for position in range(state.n_nodes):
        node, step = state.nodes[position], job.steps[position]
        if node.is_committed:
            _write_split(job, node, step)
        else:
            step.low = node.number if node.number >= 0 else job.steps[node.parent].low
