"""Workers that are killed or paused in the middle of a fit."""

import asyncio
import os
import signal

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from distributed.core import Status

import hornbeam as xgb
from hornbeam import dask as dxgb
from hornbeam.callback import TrainingCallback
from hornbeam.dask import worker_group
from tests.backends.cases import FITS, SIGNAL, X, fit, parts_of, saved
from tests.dask.clusters import LOOPBACK, fit_on, has_no_fits, matrix, running, spread

ROWS = {"data": X, "label": SIGNAL}
pytestmark = pytest.mark.filterwarnings("ignore:A worker was lost")


class Killer(TrainingCallback):
    def __init__(self, client, addresses, epoch=2):
        self.processes, self.epoch = client.run(os.getpid, workers=addresses).values(), epoch

    def before_iteration(self, model, epoch, evals_log):
        for process in self.processes if epoch == self.epoch else ():
            os.kill(process, signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
        return False


@pytest.fixture
def workers(client):
    """Their nannies replace those that were killed. Now and then one gives up, and a new one is needed."""
    try:
        client.wait_for_workers(3, timeout=30)
    except TimeoutError:
        client.cluster.scale(len(client.cluster.worker_spec) + 3 - len(client.nthreads()))
        client.wait_for_workers(3, timeout=120)
    return sorted(client.nthreads())


@pytest.mark.parametrize(("name", "victim"), [("sampled", 0), ("unbiased", 1), ("dropout", 2)])
def test_training_goes_on_to_the_same_model(client, workers, name, victim):
    params, rows = FITS[name][0], {"data": X, **FITS[name][1]}
    dtrain = matrix(client, rows, kind=dxgb.DaskQuantileDMatrix)
    with pytest.warns(UserWarning, match="Resuming after 2 rounds"):
        found = fit_on(client, params, dtrain, rounds=5, callbacks=[Killer(client, [workers[victim]])])
    assert found == fit(params, xgb.DMatrix(**rows), rounds=5)


def test_a_worker_dies_within_a_round(client, workers):
    class Fatal(xgb.objective.Objective):
        def __init__(self, victim):
            self.victim = victim

        def __call__(self, iteration, margins, dtrain):
            if iteration == 1 and os.getpid() == self.victim:
                os._exit(1)
            return margins - dtrain.get_label(), np.ones(len(margins))

    victim = client.run(os.getpid)[workers[2]]
    with pytest.warns(UserWarning, match="Resuming after 1 rounds"):
        found = fit_on(client, {}, matrix(client, ROWS), obj=Fatal(victim))
    assert found == fit({}, xgb.DMatrix(**ROWS), obj=Fatal(None))


def test_revising_goes_on_too(client, workers):
    start, params = (
        xgb.train({}, xgb.DMatrix(X, -SIGNAL), 4),
        {"process_type": "update", "updater": "refresh"},
    )
    options = {"params": params | {"verbosity": 0}, "rounds": 4, "xgb_model": start}
    found = fit_on(client, dtrain=matrix(client, ROWS), callbacks=[Killer(client, workers[:1])], **options)
    assert found == fit(dtrain=xgb.DMatrix(**ROWS), **options)


def test_scattered_rows_cannot_come_back(client, workers):
    blocks = [
        client.scatter(each["data"], workers=[at])
        for each, at in zip(parts_of(ROWS, [0, 10, 4000, 9000]), workers, strict=True)
    ]
    data = da.concatenate([da.from_delayed(each, (np.nan, 6), np.float32) for each in blocks])
    model = dxgb.DaskXGBRegressor(n_estimators=5, callbacks=[Killer(client, workers[1:2])])
    with pytest.raises(dxgb.TrainingAborted, match=r"cannot recompute.*The 2 finished rounds") as caught:
        model.fit(data, spread(client, SIGNAL))
    expected = saved(xgb.XGBRegressor(n_estimators=2).fit(X, SIGNAL).get_booster())
    assert saved(caught.value.booster) == saved(model.get_booster()) == expected


@pytest.mark.parametrize(
    ("later", "words"), [(X[::-1], "other rows"), (X[:8000], "has 8000 now"), (None, "FileNotFoundError")]
)
def test_a_source_that_has_changed_or_gone(client, workers, tmp_path, later, words):
    np.save(tmp_path / "rows.npy", X)
    loaded = client.submit(np.load, tmp_path / "rows.npy", workers=workers[:1], allow_other_workers=True)
    dtrain = dxgb.DaskDMatrix(client, da.from_delayed(loaded, X.shape, X.dtype), spread(client, SIGNAL))
    (tmp_path / "rows.npy").unlink()
    if later is not None:
        np.save(tmp_path / "rows.npy", later)
    with pytest.raises(dxgb.TrainingAborted, match=f"{words}.*The 2 finished") as caught:
        fit_on(client, {}, dtrain, rounds=5, callbacks=[Killer(client, workers[:1])])
    assert len(caught.value.history["train"]["rmse"]) == caught.value.booster.num_boosted_rounds() == 2


def test_workers_let_go_of_a_client_that_has_gone(client, workers):
    class Leaver(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            other.close()

    with Client(client.cluster, set_as_default=False) as other:
        dtrain = dxgb.DaskDMatrix(other, da.from_array(X, (3000, -1)), da.from_array(SIGNAL, 3000))
        with pytest.raises(dxgb.TrainingAborted, match=r"lost its scheduler.*The 1 finished"):
            fit_on(other, {}, dtrain, callbacks=[Leaver()])
    assert has_no_fits(client)


def test_a_worker_that_stays_paused(client, workers, monkeypatch):
    def set_status(status, dask_worker):
        dask_worker.status = status

    monkeypatch.setattr(worker_group, "IDLE_SECONDS", 0.5)
    dtrain = matrix(client, ROWS)
    client.run(set_status, Status.paused, workers=workers[1:2])
    try:
        with pytest.raises(dxgb.TrainingAborted, match=r"paused.*memory limit"):
            fit_on(client, {}, dtrain)
    finally:
        client.run(set_status, Status.running, workers=workers[1:2])
    assert has_no_fits(client)
    assert fit_on(client, {}, dtrain) == fit({}, xgb.DMatrix(**ROWS))


def test_no_worker_is_left(monkeypatch):
    class Closer(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            own.cluster.scale(0)
            own.sync(own.cluster._correct_state)

    monkeypatch.setattr(worker_group, "IDLE_SECONDS", 0.5)
    with (
        running(1, processes=False) as own,
        pytest.raises(dxgb.TrainingAborted, match=r"no worker.*The 1 finished"),
    ):
        fit_on(own, {}, matrix(own, ROWS), callbacks=[Closer()])


def test_an_asynchronous_client():
    async def work():
        async with (
            LocalCluster(n_workers=2, processes=False, asynchronous=True, **LOOPBACK) as cluster,
            Client(cluster, asynchronous=True) as own,
        ):
            data, label = da.from_array(X, (2000, -1)), da.from_array(SIGNAL, 2000)
            dtrain = dxgb.DaskDMatrix(own, data, label)
            with pytest.raises(xgb.core.XGBoostError, match="await the DaskDMatrix"):
                dtrain.num_row()
            result = await dxgb.train(own, {}, await dtrain, 2)
            model = await dxgb.DaskXGBRegressor(n_estimators=2).fit(data, label)
            return await own.gather(
                own.compute([await dxgb.predict(own, result, data), await model.predict(data)])
            )

    expected = xgb.train({}, xgb.DMatrix(**ROWS), 2).inplace_predict(X)
    np.testing.assert_array_equal(asyncio.run(work()), [expected, expected])
