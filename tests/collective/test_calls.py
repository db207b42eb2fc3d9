"""The collective's own calls, the tracker's arguments, and XGBoost's names for them."""

import inspect
import socket

import numpy as np
import pytest

import hornbeam as xgb
from hornbeam import collective
from hornbeam.collective import Op
from hornbeam.core import XGBoostError
from hornbeam.distributed.allreduce import neighbours
from tests.collective.jobs import errors, outcomes, results, running_tracker
from tests.processes import run

TWINS = [np.maximum, np.minimum, np.add, np.bitwise_and, np.bitwise_or, np.bitwise_xor]


@pytest.mark.parametrize("size", [1, 2, 3, 6, 11])
def test_allreduce_and_broadcast(size):
    parts = np.random.default_rng(size).integers(-(2**40), 2**40, (size, 2, 300))

    def work(rank):
        assert (collective.get_rank(), collective.get_world_size()) == (rank, size)
        assert collective.is_distributed()
        for op in Op:
            np.testing.assert_array_equal(collective.allreduce(parts[rank].T, op), TWINS[op].reduce(parts).T)
        assert [collective.broadcast({"from": rank}, root)["from"] for root in range(size)] == [*range(size)]
        assert collective.broadcast(None, 0) is None
        return collective.allreduce(parts[rank].astype(np.float32), Op.SUM).tobytes()

    assert len(set(results(size, work))) == 1


def test_neighbours_are_mutual_and_few():
    for size in range(1, 70):
        for rank in range(size):
            assert len(neighbours(rank, size)) <= 2 * size.bit_length()
            assert all(rank in neighbours(other, size) - {other} for other in neighbours(rank, size))


def test_large_messages_that_cross_do_not_block():
    sums = results(3, lambda rank: collective.allreduce(np.full(3 << 20, float(rank)), Op.SUM).mean())
    assert sums == [3, 3, 3]


def test_outside_a_job(capsys):
    collective.init()
    assert (collective.get_rank(), collective.get_world_size(), collective.is_distributed()) == (0, 1, False)
    assert collective.broadcast("text", 0) == "text"
    assert collective.allreduce(np.arange(3), Op.SUM).tolist() == [0, 1, 2]
    assert collective.get_processor_name() == socket.gethostname()
    collective.communicator_print(" line\n")
    collective.finalize()
    assert capsys.readouterr().out == "line\n"


@pytest.mark.parametrize(
    "work",
    [
        lambda rank: collective.allreduce(np.zeros(1 + rank), Op.SUM),
        lambda rank: collective.allreduce(np.zeros(1), Op(rank)),
        lambda rank: collective.broadcast(rank, rank),
    ],
)
def test_calls_that_differ_raise(work):
    for text in errors(2, work):
        assert "out of step" in text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xgb.RabitTracker(0, None), "n_workers"),
        (lambda: xgb.RabitTracker(1, None, 2**16), "port"),
        (lambda: xgb.RabitTracker(1, None, sortby="rank"), "sortby"),
        (lambda: xgb.RabitTracker(1, None, timeout=-1), "timeout"),
        (lambda: xgb.RabitTracker(1, "0.0.0.0"), "every address"),
        (lambda: xgb.RabitTracker(1, None).wait_for(), "call `start`"),
        (lambda: collective.init(dmlc_tracker_uri="127.0.0.1", dmlc_tracker_port=1), "dmlc_secret"),
        (lambda: collective.init(dmlc_communicator="federated"), "rabit"),
        (lambda: collective.CommunicatorContext().__enter__(), "names no tracker"),
        (lambda: collective.broadcast(1, 1), "root"),
        (lambda: collective.allreduce([1], Op.SUM), "ndarray"),
        (lambda: collective.allreduce(np.ones(1), Op.BITWISE_OR), "not supported"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((XGBoostError, TypeError), match=message):
        call()


def test_settings_come_from_a_config_and_the_environment(monkeypatch):
    config = collective.Config(retry=1, timeout=9, worker_port=lambda: 0)
    args = config.update_worker_args(config.get_comm_config({}))
    assert args == {"dmlc_retry": 1, "dmlc_timeout": 9, "dmlc_worker_port": 0}
    with running_tracker(1) as tracker:
        for name, value in tracker.worker_args().items():
            monkeypatch.setenv(name.upper(), str(value))
        with collective.CommunicatorContext(**args, n_workers=1):
            assert collective.is_distributed()
            with pytest.raises(XGBoostError, match="already in a job"):
                collective.init()
        tracker.wait_for(60)


def test_ranks_follow_the_task_ids():
    with running_tracker(3) as tracker:
        assert outcomes(tracker, lambda task: collective.get_rank(), ["c", "a", "b"]) == [2, 0, 1]


def test_the_interface_is_xgboosts():
    real = pytest.importorskip("xgboost")
    for name in set(collective.__all__) - {"WorkerFailed", "Op"}:
        own, theirs = (inspect.signature(getattr(each, name)) for each in (collective, real.collective))
        assert list(own.parameters) == list(theirs.parameters)
    assert {each.name: each.value for each in Op} == {each.name: each.value for each in real.collective.Op}
    own, theirs = (inspect.signature(each.RabitTracker).parameters.values() for each in (xgb, real))
    assert [(each.name, each.default) for each in own] == [(each.name, each.default) for each in theirs]


def test_the_alias_has_the_collective_and_can_be_sent_to_another_process():
    code = """
        import pickle, sys, hornbeam
        hornbeam.install_as_xgboost()
        import xgboost, xgboost.tracker
        from xgboost.collective import CommunicatorContext
        assert xgboost.RabitTracker is xgboost.tracker.RabitTracker is hornbeam.RabitTracker
        sent = pickle.dumps(xgboost)
        del sys.modules["xgboost"]
        assert pickle.loads(sent).collective.CommunicatorContext is CommunicatorContext
    """
    run(code, prelude="")


def test_a_process_of_ray_gets_the_alias_when_it_imports_xgboost():
    code = """
        import sys, hornbeam
        from hornbeam.api import ray_hooks
        assert ray_hooks.add_setup_hook(None) is None
        ray_hooks.install_on_import()
        assert "sklearn" not in sys.modules
        from xgboost.collective import CommunicatorContext
        import xgboost.sklearn
        assert xgboost.sklearn.XGBRegressor is hornbeam.XGBRegressor and xgboost.__version__ == "3.4.1"
        own = {"worker_process_setup_hook": "mine"}
        assert ray_hooks.add_setup_hook(own) == own
    """
    run(code, prelude="")


def test_training_inside_the_real_xgboosts_context_is_refused(monkeypatch):
    real = pytest.importorskip("xgboost")
    monkeypatch.setattr(real.collective, "get_world_size", lambda: 2)
    with pytest.raises(XGBoostError, match="real XGBoost's CommunicatorContext"):
        xgb.train({}, xgb.DMatrix([[0], [1]], [0, 1]))
