"""Forks, threads, signals and exits."""

import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hornbeam
from hornbeam.backends.cpu import tiles
from hornbeam.binning import column_blocks
from hornbeam.runtime.library import LIBRARY
from hornbeam.runtime.threads import ThreadPool
from tests.backends import tables
from tests.processes import PRELUDE, finish, linux_only, needs_numba, run, start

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


@needs_numba
@pytest.mark.skipif(bool(LIBRARY.path), reason="the wheel has its kernels compiled")
def test_a_child_can_compile_after_a_fork_during_compilation(tmp_path):
    code = """
        from hornbeam.runtime import threads
        from hornbeam.compiler import machine_code

        is_compiling, assemble = threading.Event(), machine_code.assemble

        def slowly(*arguments):
            is_compiling.set()
            time.sleep(0.2)
            return assemble(*arguments)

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

        def start_some(*arguments, start=threads._native.start_new_thread):
            if threads._helpers.n_threads == int(sys.argv[1]):
                raise RuntimeError("can't start new thread")
            start(*arguments)

        threads._native.start_new_thread = start_some
        assert fit(nthread=8).get_dump() == fit(nthread=1).get_dump()
        assert threads.parallel_map(abs, threads.read_ahead(range(-9, 0)), 8) == list(range(9, 0, -1))
        assert threads._helpers.n_threads == int(sys.argv[1])
        assert not threads._helpers.requests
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


# `disturbed` calls `disturb` before one bytecode of `work`, as a signal handler might be, and says if it did.
AT_A_BYTECODE = """
    def disturbed(work, disturb, position):
        countdown = iter(range(position, -10**9, -1))

        def trace(frame, event, argument):
            frame.f_trace_opcodes = True
            if event == "opcode" and next(countdown) == 0:
                disturb()
            return trace

        sys._getframe().f_trace_opcodes = True
        sys.settrace(trace)
        try:
            work()
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        return next(countdown) < 0

    def assert_helpers_rest():
        for _ in range(100):
            before = time.process_time()
            time.sleep(0.1)
            if time.process_time() - before < 0.005:
                return
        raise AssertionError("a helper still spins")
"""


def test_ctrl_c_at_any_bytecode_leaves_no_helper_spinning_or_lost():
    code = """
    from hornbeam.runtime.threads import parallel_map, read_ahead

    def interrupt():
        raise KeyboardInterrupt

    booster = fit(30, nthread=3)
    for _ in range(20):  # until the batch engine has taken over, so that no compilation is traced
        expected = booster.inplace_predict(X)
    together = threading.Barrier(3, timeout=60)
    for work in (lambda: booster.inplace_predict(X), lambda: parallel_map(abs, read_ahead([1, 2, 3]), 3)):
        position = 0
        while disturbed(work, interrupt, position):
            position += 1
            if position % 50 == 0:
                assert_helpers_rest()
        assert position > 100
    assert_helpers_rest()
    assert (booster.inplace_predict(X) == expected).all()
    assert sorted(parallel_map(lambda _: together.wait(), range(3), 3)) == [0, 1, 2]
    """
    run(AT_A_BYTECODE + code)


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob"])
def test_a_prediction_at_any_bytecode_of_another_disturbs_neither(objective):
    code = """
    y = (y > 0) * 1.0 + (y > 1) * (sys.argv[1] == "multi:softprob")
    booster = fit(30, nthread=3, objective=sys.argv[1], num_class=3 if y.max() > 1 else 0)
    expected = booster.inplace_predict(X)

    def check(start, stop):
        assert (booster.inplace_predict(X[start:stop]) == expected[start:stop]).all()

    for n_rows in (1, 20, 400, 2000):
        position = 0
        while disturbed(lambda: check(0, n_rows), lambda: check(3000, 3000 + n_rows * 3 // 2), position):
            position += 1
        assert position > 50
    """
    run(AT_A_BYTECODE + code, objective)


def test_a_signal_handler_can_predict_and_fit_during_a_fit():
    run("""
        booster, model, answers = fit(20), fit(100).save_raw(), []
        expected, small = booster.inplace_predict(X), fit(1).save_raw()

        def answer(*_):
            answers.append((booster.inplace_predict(X) == expected).all() and fit(1).save_raw() == small)
            signal.setitimer(signal.ITIMER_REAL, 0.002)

        signal.signal(signal.SIGALRM, answer)
        answer()
        while len(answers) < 30:
            assert fit(100).save_raw() == model
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        assert all(answers)
    """)


# Large enough, and in a type, that converting it is shared among threads too.
WORK_OF_EVERY_KIND = """
    from hornbeam.runtime.threads import parallel_map, read_ahead

    def work(nthread):
        wide = np.tile(X, (40, 2)).astype(np.float64)
        matrix = hornbeam.DMatrix(wide, np.tile(y, 40), nthread=nthread)
        booster = hornbeam.train({"nthread": nthread}, matrix, 2)
        mapped = parallel_map(abs, read_ahead(range(-5, 0)), nthread)
        return booster.get_dump(), booster.inplace_predict(wide[:200]).tolist(), mapped
"""
PATCHES = {
    "gevent": "from gevent import monkey; monkey.patch_all()\n",
    "eventlet": "eventlet.monkey_patch()\n",
}


@pytest.mark.parametrize("moment", ["before the import", "after the import", "after a fit"])
@pytest.mark.parametrize("library", PATCHES)
def test_fits_and_predictions_run_among_greenlets(library, moment):
    pytest.importorskip(library)
    patch = f"import {library}\n{PATCHES[library]}"
    preludes = {
        "before the import": patch + PRELUDE,
        "after the import": PRELUDE + patch,
        "after a fit": PRELUDE + "fit()\n" + patch,
    }
    code = f"""
    greenlets = [{library}.spawn(work, 3) for _ in range(3)]
    assert [each.{"get" if library == "gevent" else "wait"}() for each in greenlets] == [work(1)] * 3
    assert status("Threads") >= 3
    """
    run(WORK_OF_EVERY_KIND + code, prelude=preludes[moment])


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_fit_runs_after_the_main_thread_has_ended(is_warm):
    code = """
    import atexit

    def late():
        print(work(None) == work(3) == work(1))

    if sys.argv[1] == "True":
        work(2)
    atexit.register(late)
    threading.Thread(target=lambda: (threading.main_thread().join(), late())).start()
    """
    output, errors = run(WORK_OF_EVERY_KIND + code, is_warm)
    assert output.split() == ["True", "True"], errors


@pytest.mark.parametrize(
    "estimator", ["XGBRegressor(n_estimators=2)", "AutoRegressor(time_limit=1, n_jobs=2)"]
)
def test_an_estimator_can_be_first_used_after_the_main_thread_has_ended(estimator):
    output, errors = run(f"""
        def late():
            threading.main_thread().join()
            print(hornbeam.{estimator}.fit(X, y).predict(X).shape)

        threading.Thread(target=late).start()
    """)
    assert output == "(6000,)\n", errors


def test_python_exits_while_a_helper_reads_ahead():
    run("""
        from hornbeam.runtime.threads import read_ahead

        started = threading.Event()
        reader = read_ahead(map(lambda wait: wait and (started.set(), time.sleep(1000)), [False, True]))
        next(reader)
        assert started.wait(60)
    """)


def test_a_thread_for_each_request_leaves_nothing_behind_while_the_helpers_are_busy():
    run("""
        import gc
        from hornbeam.runtime import threads

        booster, started, release = fit(30), threading.Event(), threading.Event()
        expected, answers = booster.inplace_predict(X), []
        threads.usable_cores = lambda: 2
        reader = threads.read_ahead(map(lambda wait: wait and (started.set(), release.wait()), [False, True]))
        next(reader)
        assert started.wait(60)
        for _ in range(200):
            request = threading.Thread(target=lambda: answers.append(booster.inplace_predict(X)))
            request.start()
            request.join()
        assert (np.array(answers) == expected).all() and len(answers) == 200
        assert sum(type(each) is threads.ThreadPool for each in gc.get_objects()) < 5
        assert len(threads._helpers.requests) == 1 and threads._helpers._wakings.qsize() <= 1
        release.set()
    """)


def test_a_child_gets_helpers_of_its_own_for_a_pool_that_the_parent_was_using():
    run("""
        booster, X = fit(30, nthread=3), np.tile(X, (10, 1))  # enough rows for three threads
        expected = booster.inplace_predict(X)
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(0 if (booster.inplace_predict(X) == expected).all() and status("Threads") == 3 else 1)
        assert os.wait()[1] == 0
    """)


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
