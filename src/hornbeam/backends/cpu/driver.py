"""The steps of growing a tree on binned rows, and the compiled loop that takes them all in one call."""

from hornbeam.backends.cpu.accumulate import Accumulator
from hornbeam.backends.cpu.histograms import HistogramBuilder, list_chunks
from hornbeam.backends.cpu.routing import (
    BY_RUNS,
    BY_TAGS,
    Routing,
    choose_mode,
    number_rows,
    run_of,
    tag_root,
)
from hornbeam.backends.cpu.sampling import RowSampling
from hornbeam.backends.cpu.sweep import Sweep
from hornbeam.binning.binned import first_at_least
from hornbeam.runtime.intrinsics import TENTH_OF_A_SECOND, atomic_add, read_clock
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import I64, U32, clear, part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import WorkQueue, call_task, run_parallel
from hornbeam.runtime.timer import GRADIENTS, PARTITION, SPLIT_SEARCH
from hornbeam.runtime.vectors import minimum
from hornbeam.tree.features import FeatureChoice
from hornbeam.tree.fixed_point import (
    STATS_WORDS,
    add_listed_stats,
    add_row_stats,
    choose_gradient_scale,
    merge_stats,
    noise_scales,
    noise_terms,
    set_noise,
)
from hornbeam.tree.state import GrowerState, charge
from hornbeam.tree.steps import begin_tree, choose_batch, has_room_for_batch, request_histograms

# `Driver.phase`. Python starts a tree from `NEW`, and resumes it from `PAUSED`, with larger arrays if
# it needs them. A long tree also pauses about every tenth of a second, so that Python can notice Ctrl-C.
NEW, PAUSED, FINISHED, NOT_FINITE = range(4)
_WORKERS_PER_TAKER = 10  # whose gradient statistics one thread merges
_COUNTED_NODES = 4  # in a task: their children's runs share a cache line in each shard
_LEAST_SHARED_RUNS = 512  # fewer are counted by one thread


class Driver(Struct):
    work_queue: WorkQueue
    state: GrowerState
    routing: Routing
    accumulator: Accumulator
    builder: HistogramBuilder
    sweep: Sweep
    sampling: RowSampling
    choice: FeatureChoice
    precision: int
    stats: I64  # of the gradients: workers by outputs by `STATS_WORDS`
    total_rows: int  # on all the workers of a cluster
    stats_rows: U32 = EMPTY  # on a cluster, this worker's part of the rows that `stats` samples
    phase: int = NEW
    pause_ticks: int = TENTH_OF_A_SECOND
    # The tasks to run. Those that are 0 are not needed, and so were not compiled.
    prepare_address: int
    collect_address: int
    build_address: int
    divide_address: int
    count_address: int
    export_address: int
    add_tree_address: int
    fill_address: int = 0
    sweep_address: int = 0
    noise_address: int = 0
    sample_address: int = 0
    tree_features_address: int = 0
    search_features_address: int = 0
    search_level_address: int = 0
    choose_level_address: int = 0


@task
def prepare_shard(driver: Driver, shard: int, worker: int) -> None:
    """Gather the statistics of a shard's gradients, and list the root's rows."""
    accumulator, since = driver.accumulator, read_clock()
    routing, state = driver.routing, driver.state
    start, stop = routing.shard_starts[shard], routing.shard_starts[shard + 1]
    for output in range(state.n_outputs):
        pairs = part(accumulator.gradients, accumulator.gradient_start + output, 2 * routing.codes.n_rows)
        stats = part(driver.stats, worker * state.n_outputs + output, STATS_WORDS)
        if len(driver.sampling.sample.numbers):
            listed = driver.stats_rows[first_at_least(driver.stats_rows, start) :]
            add_listed_stats(pairs, start, stop, listed[: first_at_least(listed, stop)], stats)
        else:
            add_row_stats(pairs[2 * start : 2 * stop], start, stats)
    since = charge(state, worker, GRADIENTS, since)
    tag_root(routing, shard)
    if driver.sample_address:
        call_task(driver.sample_address, driver.sampling, shard, worker)
    else:
        if len(routing.tags) == 0:
            number_rows(routing, shard)
        run_of(routing, shard, 0)[1] = stop - start
    charge(state, worker, PARTITION, since)


@task
def measure_noise(driver: Driver, shard: int, worker: int) -> None:
    """Add a shard's squared gradients and its Hessians, as integers, to the first words of `stats`."""
    accumulator, routing = driver.accumulator, driver.routing
    for output in range(driver.state.n_outputs):
        pairs = part(accumulator.gradients, accumulator.gradient_start + output, 2 * routing.codes.n_rows)
        scales, squares, cover = noise_scales(driver.state.gradient_scale[output], driver.total_rows), 0, 0
        for row in range(routing.shard_starts[shard], routing.shard_starts[shard + 1]):
            square, weight = noise_terms(pairs[2 * row], pairs[2 * row + 1], scales)
            squares, cover = squares + square, cover + weight
        atomic_add(driver.stats, 2 * output, squares)
        atomic_add(driver.stats, 2 * output + 1, cover)


@kernel
def count_rows(routing: Routing, node: int, first_shard: int, stop_shard: int) -> int:
    count = 0
    for shard in range(first_shard, stop_shard):
        count += run_of(routing, shard, node)[1] - run_of(routing, shard, node)[0]
    return count


@kernel
def _take_stats(driver: Driver, taker: int, step: int, stop: int) -> None:
    """Move to one worker's gradient statistics those of every `step`th worker after it."""
    words = driver.state.n_outputs * STATS_WORDS
    for other in range(taker + step, stop, step):
        merge_stats(part(driver.stats, other, words), part(driver.stats, taker, words))
        clear(part(driver.stats, other, words))


@inline
def _count_takers(driver: Driver) -> int:
    return driver.work_queue.size // _WORKERS_PER_TAKER + 1


@task
def collect_stats(driver: Driver, index: int, worker: int) -> None:
    _take_stats(driver, index, _count_takers(driver), driver.work_queue.size)


@inline
def gather_stats(driver: Driver) -> None:
    """List the root's rows, and move every worker's gradient statistics to the first's, in two steps."""
    work_queue, routing = driver.work_queue, driver.routing
    clear(driver.stats[: driver.state.n_outputs * STATS_WORDS])
    run_parallel(work_queue, driver.prepare_address, driver, len(routing.shard_starts) - 1)
    if _count_takers(driver) == 1:
        _take_stats(driver, 0, 1, work_queue.size)
    else:
        run_parallel(work_queue, driver.collect_address, driver, _count_takers(driver))
        _take_stats(driver, 0, 1, _count_takers(driver))


@inline
def choose_scale(driver: Driver) -> None:
    """Choose the gradients' fixed-point scale. `stats` is then reused for the sums of `measure_noise`."""
    work_queue, routing = driver.work_queue, driver.routing
    if not choose_gradient_scale(driver.state, driver.stats, driver.total_rows, driver.precision):
        driver.phase = NOT_FINITE
    elif driver.noise_address:
        clear(driver.stats[: 2 * driver.state.n_outputs])
        run_parallel(work_queue, driver.noise_address, driver, len(routing.shard_starts) - 1)


@inline
def start_root(driver: Driver, n_rows: int) -> None:
    state = driver.state
    if driver.noise_address:
        for output in range(state.n_outputs):
            set_noise(state.gradient_scale[output], part(driver.stats, output, 2))
    if driver.tree_features_address:
        call_task(driver.tree_features_address, driver.choice, 0, 0)
    begin_tree(state, n_rows)
    driver.routing.mode = BY_TAGS if len(driver.routing.tags) else BY_RUNS


@task
def count_children(driver: Driver, index: int, worker: int) -> None:
    """Set `n_rows` for the children of a few of the batch's nodes."""
    routing, nodes, start = driver.routing, driver.state.nodes, index * _COUNTED_NODES
    for position in range(start, minimum(start + _COUNTED_NODES, driver.state.n_batch)):
        parent = nodes[driver.state.batch[position]]
        nodes[parent.left].n_rows = count_rows(routing, parent.left, 0, len(routing.shard_starts) - 1)
        nodes[parent.left + 1].n_rows = parent.n_rows - nodes[parent.left].n_rows


@inline
def split_batch(driver: Driver) -> None:
    """After the split search: pick the next nodes, partition their rows and count them."""
    routing, since = driver.routing, read_clock()
    state, n_shards = driver.state, len(routing.shard_starts) - 1
    if driver.search_level_address:
        n_blocks = len(state.layout.block_starts) - 1
        run_parallel(driver.work_queue, driver.search_level_address, state, n_blocks)
        call_task(driver.choose_level_address, state, 0, 0)
    else:
        choose_batch(state)
    charge(state, 0, SPLIT_SEARCH, since)
    if state.n_batch:
        choose_mode(routing)
        run_parallel(driver.work_queue, driver.divide_address, routing, n_shards)
    n_turns = (state.n_batch + _COUNTED_NODES - 1) // _COUNTED_NODES
    if n_shards * state.n_batch > _LEAST_SHARED_RUNS:
        run_parallel(driver.work_queue, driver.count_address, driver, n_turns)
    else:
        for turn in range(n_turns):
            call_task(driver.count_address, driver, turn, 0)


@inline
def request_children(driver: Driver) -> None:
    """After `split_batch`: ask for the next histograms, and see that their nodes' rows are listed."""
    routing = driver.routing
    request_histograms(driver.state)
    if driver.state.n_requests and routing.mode == BY_TAGS:
        run_parallel(driver.work_queue, driver.fill_address, routing, len(routing.shard_starts) - 1)


@task
def grow_tree(driver: Driver, index: int, worker: int) -> None:
    builder, routing = driver.builder, driver.routing
    work_queue, state, n_shards = driver.work_queue, driver.state, len(routing.shard_starts) - 1
    started = read_clock()
    if driver.phase == NEW:
        gather_stats(driver)
        choose_scale(driver)
        if driver.phase == NOT_FINITE:
            return
        start_root(driver, count_rows(routing, 0, 0, n_shards))

    while state.n_requests:
        if not has_room_for_batch(state) or read_clock() - started > driver.pause_ticks:
            driver.phase = PAUSED
            return
        if driver.search_features_address:
            run_parallel(work_queue, driver.search_features_address, driver.choice, 2 * state.n_requests)
        for request in range(state.n_requests):
            builder.request_rows[request] = state.nodes[state.requests[request].built].n_rows
        if driver.sweep_address:
            call_task(driver.sweep_address, driver.sweep, 0, 0)
        run_parallel(work_queue, driver.build_address, builder, list_chunks(builder))
        split_batch(driver)
        request_children(driver)

    call_task(driver.export_address, state, 0, 0)
    run_parallel(work_queue, driver.add_tree_address, routing, n_shards)
    driver.phase = FINISHED
