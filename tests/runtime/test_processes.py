"""Forks, threads, signals and exits."""

import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hornbeam
from hornbeam.backends.cpu import tiles
from hornbeam.binning import column_blocks
from hornbeam.runtime.threads import ThreadPool
from tests.backends import tables
from tests.processes import finish, linux_only, run, start

pytestmark = linux_only


def test_children_fit_while_another_thread_of_the_parent_is_fitting():
    run("""
        import multiprocessing

        def keep_fitting():
            while True:
                fit()

        def model(_):
            signal.alarm(100)
            return fit().save_raw()

        threading.Thread(target=keep_fitting, daemon=True).start()
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            models = pool.map_async(model, range(12), 1).get(200)
        assert models == [fit().save_raw()] * 12
    """)


def test_a_child_can_compile_after_a_fork_during_compilation(tmp_path):
    code = """
        from hornbeam.runtime import threads
        from hornbeam.runtime import machine_code

        is_compiling, assemble = threading.Event(), machine_code.assemble

        def slowly(module):
            is_compiling.set()
            time.sleep(0.2)
            return assemble(module)

        machine_code.assemble = slowly
        threading.Thread(target=lambda: threads._serve.address).start()
        is_compiling.wait()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(0 if threads._serve.address and threads._hand_out.address else 1)
        assert os.wait()[1] == 0
    """
    run(code, HORNBEAM_CACHE_DIR=tmp_path)


def test_concurrent_fits_on_one_matrix_equal_serial_ones():
    X = tables.few_valued(9000)
    matrix = hornbeam.DMatrix(X, tables.signal(X))

    def fit(seed):
        params = {"nthread": 1 + seed % 4, "seed": seed, "subsample": 0.7, "max_bin": 16 << seed % 3}
        return hornbeam.train(params, matrix, 4).save_raw()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(fit, range(18))) == [fit(seed) for seed in range(18)]


def test_the_interpreter_exits_cleanly_in_the_middle_of_work():
    _, errors = run("""
        import atexit

        hornbeam.set_config(verbosity=0)
        fit().inplace_predict(X)
        atexit.register(fit, nthread=9)  # when no more threads can start
        threading.Thread(target=fit, args=[10**6, 4], daemon=True).start()
        time.sleep(0.1)
    """)
    assert errors == ""


@pytest.mark.parametrize("allowed", [0, 2])
def test_a_fit_makes_do_with_the_threads_that_the_system_allows(allowed):
    code = """
        from hornbeam.runtime import threads

        def start_some(thread, start=threading.Thread.start):
            if threading.active_count() > int(sys.argv[1]):
                raise RuntimeError("can't start new thread")
            start(thread)

        threading.Thread.start = start_some
        assert fit(nthread=8).get_dump() == fit(nthread=1).get_dump()
        assert int(sys.argv[1]) or threads._pool._requests.empty()
    """
    run(code, allowed)


def test_ctrl_c_stops_a_fit_and_later_fits_are_unharmed():
    process = start("""
        expected = fit().save_raw()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            print(flush=True)
            fit(10**6, max_depth=0)
        except KeyboardInterrupt:
            assert fit().save_raw() == expected
    """)
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    finish(process)


def test_long_steps_return_to_python_often_and_that_changes_nothing(monkeypatch):
    """Python notices Ctrl-C only between calls into compiled code."""
    X = np.asfortranarray(tables.continuous(5000, n_columns=70))

    def fit():
        return hornbeam.train({}, hornbeam.DMatrix(X, tables.signal(X)), 2).save_raw()

    expected, calls = fit(), []

    def counting(method):
        return lambda thread_pool, work, *rest: (
            calls.append(work.function.__name__) or method(thread_pool, work, *rest)
        )

    def lead_one_step(thread_pool, work, job, *rest, lead=ThreadPool.lead):
        job.pause_ticks = 20_000
        lead(thread_pool, work, job, *rest)

    monkeypatch.setattr(ThreadPool, "run", counting(ThreadPool.run))
    monkeypatch.setattr(ThreadPool, "lead", counting(lead_one_step))
    monkeypatch.setattr(column_blocks, "_INTERRUPTIBLE_CELLS", 50_000)
    monkeypatch.setattr(tiles, "_INTERRUPTIBLE_ROWS", 1)
    assert fit() == expected
    assert calls.count("encode") == 7
    assert calls.count("_fill_slots") == 2
    assert calls.count("grow_tree") > 6


SAVING = """
    import resource

    folder, booster = sys.argv[1], fit(20)
    checkpoints = [hornbeam.callback.TrainingCheckPoint(folder, "model", pickled, 1) for pickled in (0, 1)]

    def save():
        booster.save_model(f"{folder}/model.json")
        hornbeam.train({}, hornbeam.DMatrix(X, y), 3, callbacks=checkpoints)

    save()
"""


def assert_every_file_opens(folder):
    paths = list(folder.glob("model*"))
    assert len(paths) == 5
    for path in paths:
        is_pickle = path.suffix == ".pkl"
        booster = pickle.loads(path.read_bytes()) if is_pickle else hornbeam.Booster(model_file=path)
        assert booster.num_boosted_rounds() > 1


def test_being_killed_during_any_save_leaves_good_files(tmp_path):
    """Each child dies of SIGXFSZ in the middle of a write."""
    code = """
    def die_during(work):
        if os.fork() == 0:
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
            work()
            os._exit(0)
        assert os.WTERMSIG(os.wait()[1]) == signal.SIGXFSZ

    die_during(save)
    for each in checkpoints:
        die_during(lambda: hornbeam.train({}, hornbeam.DMatrix(X, y), 3, callbacks=[each]))
    """
    run(SAVING + code, tmp_path)
    assert_every_file_opens(tmp_path)


def test_running_out_of_disk_raises_and_leaves_good_files(tmp_path):
    code = """
    resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
    for callbacks in ([], checkpoints[:1], checkpoints[1:]):
        try:
            booster = hornbeam.train({}, hornbeam.DMatrix(X, y), 3, callbacks=callbacks)
            booster.save_model(f"{folder}/model.json")
        except (OSError, ValueError) as error:
            print(error)
    """
    assert run(SAVING + code, tmp_path)[0].count("File too large") == 3
    assert len(list(tmp_path.iterdir())) == 5
    assert_every_file_opens(tmp_path)
