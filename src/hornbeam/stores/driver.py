"""The steps of growing a tree on binned rows, and taking them all without returning to Python."""

from hornbeam.data.binned import first_at_least
from hornbeam.runtime.compiler import inline, kernel, task
from hornbeam.runtime.intrinsics import TENTH_OF_A_SECOND, atomic_add, read_clock
from hornbeam.runtime.spans import I64, U32, clear, part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.team import call_task, run_on_team
from hornbeam.runtime.timer import GRADIENTS, PARTITION, SPLIT_SEARCH
from hornbeam.stores.histograms import Building, share_out
from hornbeam.stores.routing import Routing, number_rows, run_of
from hornbeam.stores.sampling import RowSampling
from hornbeam.tree.features import FeatureChoice
from hornbeam.tree.fixed_point import (
    SURVEY_WORDS,
    choose_units,
    merge_survey,
    noise_scales,
    noise_terms,
    set_noise,
    survey_listed,
    survey_rows,
)
from hornbeam.tree.state import charge
from hornbeam.tree.steps import begin_tree, choose_batch, has_room_for_batch, request_histograms

# `Driver.state`. Python starts a tree from `NEW`, and resumes it from `PAUSED`, with larger arrays if
# it needs them. A long tree also pauses about every tenth of a second, so that Python can notice Ctrl-C.
NEW, PAUSED, FINISHED, NOT_FINITE = range(4)


class Driver(Struct):
    building: Building
    sampling: RowSampling
    choice: FeatureChoice
    precision: int
    surveys: I64  # workers by outputs by `SURVEY_WORDS`
    total_rows: int  # with those that peers hold
    surveyed: U32 = EMPTY  # the rows in the surveys' sample, if rows have numbers of their own
    state: int = NEW
    pause_ticks: int = TENTH_OF_A_SECOND
    # The tasks to run. Those that are 0 are not needed, and so were not compiled.
    prepare_address: int
    build_address: int
    divide_address: int
    export_address: int
    add_tree_address: int
    noise_address: int = 0
    sample_address: int = 0
    tree_features_address: int = 0
    search_features_address: int = 0
    search_level_address: int = 0
    choose_level_address: int = 0


@task
def prepare_shard(driver: Driver, shard: int, worker: int) -> None:
    """Survey a shard's gradients and list the root's rows."""
    summing, since = driver.building.summing, read_clock()
    routing, growth = summing.routing, summing.routing.growth
    start, stop = routing.shard_starts[shard], routing.shard_starts[shard + 1]
    for output in range(growth.n_outputs):
        pairs = part(summing.gradients, summing.gradient_start + output, 2 * routing.codes.n_rows)
        survey = part(driver.surveys, worker * growth.n_outputs + output, SURVEY_WORDS)
        if len(driver.sampling.sample.numbers):
            listed = driver.surveyed[first_at_least(driver.surveyed, start) :]
            survey_listed(pairs, start, stop, listed[: first_at_least(listed, stop)], survey)
        else:
            survey_rows(pairs[2 * start : 2 * stop], start, survey)
    since = charge(growth, worker, GRADIENTS, since)
    if driver.sample_address:
        call_task(driver.sample_address, driver.sampling, shard, worker)
    else:
        number_rows(routing, shard)
        run_of(routing, shard, 0)[1] = stop - start
    charge(growth, worker, PARTITION, since)


@task
def measure_noise(driver: Driver, shard: int, worker: int) -> None:
    """Add a shard's squared gradients and its Hessians, as integers, to the first words of the surveys."""
    summing, routing = driver.building.summing, driver.building.summing.routing
    for output in range(routing.growth.n_outputs):
        pairs = part(summing.gradients, summing.gradient_start + output, 2 * routing.codes.n_rows)
        scales, squares, cover = noise_scales(routing.growth.units[output], driver.total_rows), 0, 0
        for row in range(routing.shard_starts[shard], routing.shard_starts[shard + 1]):
            square, weight = noise_terms(pairs[2 * row], pairs[2 * row + 1], scales)
            squares, cover = squares + square, cover + weight
        atomic_add(driver.surveys, 2 * output, squares)
        atomic_add(driver.surveys, 2 * output + 1, cover)


@kernel
def count_rows(routing: Routing, node: int, first_shard: int, stop_shard: int) -> int:
    count = 0
    for shard in range(first_shard, stop_shard):
        count += run_of(routing, shard, node)[1] - run_of(routing, shard, node)[0]
    return count


@inline
def survey_gradients(driver: Driver) -> None:
    """List the root's rows, and leave the survey of all rows in the first worker's."""
    board, routing = driver.building.board, driver.building.summing.routing
    clear(driver.surveys)
    run_on_team(board, driver.prepare_address, driver, len(routing.shard_starts) - 1)
    for other in range(1, board.size):
        merge_survey(part(driver.surveys, other, routing.growth.n_outputs * SURVEY_WORDS), driver.surveys)


@inline
def settle_units(driver: Driver) -> None:
    """From the survey, which then gives way to the sums of `measure_noise` if they are needed."""
    board, routing = driver.building.board, driver.building.summing.routing
    if not choose_units(routing.growth, driver.surveys, driver.total_rows, driver.precision):
        driver.state = NOT_FINITE
    elif driver.noise_address:
        clear(driver.surveys[: 2 * routing.growth.n_outputs])
        run_on_team(board, driver.noise_address, driver, len(routing.shard_starts) - 1)


@inline
def plant_root(driver: Driver, n_rows: int) -> None:
    growth = driver.building.summing.routing.growth
    for output in range(growth.n_outputs if driver.noise_address else 0):
        set_noise(growth.units[output], part(driver.surveys, output, 2))
    if driver.tree_features_address:
        call_task(driver.tree_features_address, driver.choice, 0, 0)
    begin_tree(growth, n_rows)


@inline
def divide_batch(driver: Driver) -> None:
    """Once the requested blocks have been searched: pick the next nodes, and divide and count their rows."""
    routing, since = driver.building.summing.routing, read_clock()
    growth, n_shards = routing.growth, len(routing.shard_starts) - 1
    if driver.search_level_address:
        n_blocks = len(growth.layout.block_starts) - 1
        run_on_team(driver.building.board, driver.search_level_address, growth, n_blocks)
        call_task(driver.choose_level_address, growth, 0, 0)
    else:
        choose_batch(growth)
    charge(growth, 0, SPLIT_SEARCH, since)
    if growth.n_batch:
        run_on_team(driver.building.board, driver.divide_address, routing, n_shards)
    for position in range(growth.n_batch):
        parent = growth.nodes[growth.batch[position]]
        growth.nodes[parent.left].n_rows = count_rows(routing, parent.left, 0, n_shards)
        growth.nodes[parent.left + 1].n_rows = parent.n_rows - growth.nodes[parent.left].n_rows


@task
def grow_tree(driver: Driver, index: int, worker: int) -> None:
    building, routing = driver.building, driver.building.summing.routing
    board, growth, n_shards = building.board, routing.growth, len(routing.shard_starts) - 1
    started = read_clock()
    if driver.state == NEW:
        survey_gradients(driver)
        settle_units(driver)
        if driver.state == NOT_FINITE:
            return
        plant_root(driver, count_rows(routing, 0, 0, n_shards))

    while growth.n_requests:
        if not has_room_for_batch(growth) or read_clock() - started > driver.pause_ticks:
            driver.state = PAUSED
            return
        if driver.search_features_address:
            run_on_team(board, driver.search_features_address, driver.choice, 2 * growth.n_requests)
        for request in range(growth.n_requests):
            building.request_rows[request] = growth.nodes[growth.requests[request].built].n_rows
        run_on_team(board, driver.build_address, building, share_out(building))
        divide_batch(driver)
        request_histograms(growth)

    call_task(driver.export_address, growth, 0, 0)
    run_on_team(board, driver.add_tree_address, routing, n_shards)
    driver.state = FINISHED
