"""Ray Train's `XGBoostTrainer` on a local Ray, which is kept on 127.0.0.1."""

import importlib.util
import os
import re
import sys
import tempfile
from pathlib import Path

import pytest

from tests.docs.test_pages import run_and_clear_up

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("ray") or os.name != "posix", reason="needs Ray and process groups"
)

SCENARIO = """
import os, signal, sys
import numpy as np
import hornbeam

hornbeam.install_as_xgboost()

import ray
import xgboost
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.xgboost import RayTrainReportCallback, XGBoostTrainer

rng = np.random.default_rng(0)
X = rng.normal(size=(2000, 5))
y = X[:, 0] + rng.normal(size=2000)
PARAMS, ROUNDS = {"subsample": 0.7, "nthread": 1}, 4


class Die(xgboost.callback.TrainingCallback):
    def before_iteration(self, model, epoch, evals_log):
        if epoch == 2 and xgboost.collective.get_rank() == 1:
            ray.train.get_all_reported_checkpoints()  # waits until Ray has the checkpoint
            os.kill(os.getpid(), signal.SIGKILL)


def work():
    rank, checkpoint = ray.train.get_context().get_world_rank(), ray.train.get_checkpoint()
    assert (xgboost.collective.get_rank(), xgboost.collective.get_world_size()) == (rank, 2)
    start = checkpoint and RayTrainReportCallback.get_model(checkpoint)
    rows = slice(700, None) if rank else slice(700)
    dtrain = xgboost.QuantileDMatrix(X[rows], y[rows])
    report = RayTrainReportCallback(
        frequency=2, results_postprocessing_fn=lambda scores: {**scores, "resumed": bool(start)}
    )
    xgboost.train(
        PARAMS,
        dtrain,
        ROUNDS - (start.num_boosted_rounds() if start else 0),
        evals=[(dtrain, "all")],
        xgb_model=start,
        callbacks=[report] if start else [report, Die()],
    )


dtrain, history = hornbeam.QuantileDMatrix(X, y), {}
expected = hornbeam.train(PARAMS, dtrain, ROUNDS, evals=[(dtrain, "all")], evals_result=history)
ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8)
try:
    assert ray.util.get_node_ip_address() == "127.0.0.1"
    run = RunConfig(storage_path=os.path.abspath("runs"), failure_config=FailureConfig(max_failures=1))
    result = XGBoostTrainer(work, scaling_config=ScalingConfig(num_workers=2), run_config=run).fit()
finally:
    ray.shutdown()
assert result.metrics == {"all-rmse": history["all"]["rmse"][-1], "resumed": True}, result.metrics
assert RayTrainReportCallback.get_model(result.checkpoint).save_raw() == expected.save_raw()
"""


def test_a_run_that_loses_a_worker_resumes_to_the_model_of_one_process(tmp_path):
    # Without this file, Ray asks cloud metadata addresses even when it reports no usage.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:  # for the paths of Ray's sockets
        environment = os.environ | {
            "HOME": str(tmp_path),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache")),  # kernels
            "RAY_TMPDIR": short,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this selects the loopback address
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",
            "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
        }
        status, output = run_and_clear_up([sys.executable, "-c", SCENARIO], tmp_path, environment)
        assert status == 0, output
        logs = "".join(path.read_text() for path in Path(short).glob("ray/session_latest/logs/train/*.log"))
    assert set(re.findall(r"dmlc_secret\W+(\w+)", logs)) <= {"hidden"}
