import json
import warnings

import numpy as np
import pytest
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hornbeam as hb
from hornbeam.backends.cuda.backend import CudaBackend

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TYPES = ["q"] * 7 + ["c"] * 2


def trees(booster):
    return json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]


def assert_same_on_both(params, make_matrix, rounds=2, **options):
    grown = []
    with pytest.MonkeyPatch.context() as patch:
        grow = CudaBackend.grow
        patch.setattr(CudaBackend, "grow", lambda *args: grown.append(1) or grow(*args))
        on_gpu = hb.train({"max_depth": 3, **params, "device": "cuda"}, make_matrix(), rounds, **options)
    on_cpu = hb.train({"max_depth": 3, **params}, make_matrix(), rounds, **options)
    assert len(grown) == len(on_cpu.get_dump())
    assert trees(on_gpu) == trees(on_cpu)
    return on_gpu


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"max_depth": 1},
        {"histogram_precision": "single", "max_depth": 4},
        {"grow_policy": "lossguide", "max_leaves": 11, "max_depth": 0},
        {"subsample": 0.6, "colsample_bytree": 0.8, "colsample_bynode": 0.7, "num_parallel_tree": 2},
        {"alpha": 0.5, "lambda": 0, "max_delta_step": 0.8, "gamma": 1, "min_child_weight": 20},
        {"monotone_constraints": (1, 0, -1), "interaction_constraints": [[0, 1, 2], [3, 8]]},
        {"max_bin": 500},
        {"max_bin": 7},
        {"rate_drop": 0.5, "one_drop": True},
    ],
    ids=str,
)
def test_the_trees_are_the_cpus(table, params):
    X, y = table
    assert_same_on_both(
        params, lambda: hb.DMatrix(X, y, feature_types=TYPES), 3 if "one_drop" in params else 2
    )


@pytest.mark.parametrize(
    ("params", "label"),
    [
        ({"objective": "binary:logistic", "scale_pos_weight": 2}, lambda y: y > 0),
        ({"objective": "binary:hinge"}, lambda y: y > 0),
        ({"objective": "count:poisson"}, lambda y: np.abs(y).round()),
        ({"objective": "reg:gamma"}, np.exp),
        ({"objective": "reg:tweedie"}, lambda y: y.clip(0)),
        ({"objective": "reg:squaredlogerror"}, np.exp),
        ({"objective": "reg:pseudohubererror"}, lambda y: 10 * y),
        ({"objective": "reg:absoluteerror"}, lambda y: y),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.7]}, lambda y: y),
        ({"objective": "multi:softprob", "num_class": 3}, lambda y: np.digitize(y, [0, 1])),
        ({"multi_strategy": "multi_output_tree"}, lambda y: np.stack([y, y * y], axis=1)),
        ({"multi_strategy": "multi_output_tree", "split_outputs": 2}, lambda y: np.stack([y, y * y, -y], 1)),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_each_objective_gives_the_cpus_trees_and_predictions(table, device, params, label):
    X, y = table
    weight = np.random.default_rng(1).integers(4, size=len(y))
    booster = assert_same_on_both(params | {"max_depth": 2}, lambda: hb.DMatrix(X, label(y), weight=weight))
    found = booster.inplace_predict(device.upload(X))
    booster.set_param("device", "cpu")
    np.testing.assert_array_equal(found.get() if device.is_real else found, booster.inplace_predict(X))


def test_sums_that_wrap_in_shared_memory_are_carried(table):
    X, y = table
    for precision in ("single", "double"):
        labels = np.where(X[:, 1] > 1, 3000 * np.sign(X[:, 0]), y)
        assert_same_on_both({"histogram_precision": precision}, lambda: hb.DMatrix(X[:, :2], labels))  # noqa: B023


@pytest.mark.parametrize("n_levels", [300, 6000])
def test_many_levels_and_several_tiles(rows, n_levels):
    random = np.random.default_rng(2)
    X = random.standard_normal((3 * rows, 35)).astype(np.float32)
    X[:, 0] = random.integers(100, size=len(X)) * (n_levels // 100)
    y = X[:, 0] % 7 + X[:, 34]
    booster = assert_same_on_both({}, lambda: hb.DMatrix(X, y, feature_types=["c"] + ["q"] * 34))
    assert {"f0", "f34"} <= set(booster.get_score())


def test_a_tree_may_outgrow_its_arrays_and_its_pool(table, device, monkeypatch):
    X, y = table
    monkeypatch.setattr("hornbeam.tree.grower._FIRST_NODES", 1)
    monkeypatch.setattr("hornbeam.backends.cuda.backend._POOL_BYTES", 4 * 16 * 8 * 256)
    params = {"max_depth": 12 if device.is_real else 5, "grow_policy": "lossguide", "max_leaves": 20}
    assert_same_on_both(params, lambda: hb.DMatrix(X[:, :3], y), 1)


def test_constant_features_give_stumps():
    assert_same_on_both({}, lambda: hb.DMatrix(np.ones((50, 2)), np.arange(50)))


@pytest.mark.parametrize("matrix_class", [hb.DMatrix, hb.QuantileDMatrix])
def test_validation_scores_and_continuation_match(table, matrix_class):
    X, y = table
    histories = []
    for device in ("cpu", "cuda"):
        train = matrix_class(X[::2], y[::2], feature_types=TYPES)
        shared = {"ref": train} if matrix_class is hb.QuantileDMatrix else {}
        valid = matrix_class(
            X[1::2] * np.float32([3] + [1] * 7 + [2]), y[1::2], feature_types=TYPES, **shared
        )
        booster, history = None, {}
        for _ in range(2):
            booster = hb.train(
                {"device": device, "max_depth": 3},
                train,
                2,
                evals=[(train, "train"), (valid, "valid")],
                evals_result=history,
                verbose_eval=False,
                xgb_model=booster,
            )
        histories.append((history, trees(booster)))
    assert histories[0] == histories[1]


def test_a_booster_may_change_devices_between_rounds(table):
    train = hb.DMatrix(*table)
    booster = hb.Booster({"max_depth": 2}, [train])
    for index, device in enumerate(["cuda", "cpu", "cuda", "cuda"]):
        booster.set_param("device", device)
        booster.update(train, index)
    expected = hb.train({"max_depth": 2}, train, 4)
    assert trees(booster) == trees(expected)
    np.testing.assert_array_equal(booster.predict(train), expected.predict(train))


def test_a_custom_objective_grows_its_trees_on_the_device(table):
    def squared(margins, matrix):
        return margins - matrix.get_label(), np.ones_like(margins)

    assert_same_on_both({}, lambda: hb.DMatrix(*table), obj=squared)


def test_reduced_gradients_grow_their_trees_on_the_device(table):
    class Reduced(hb.objective.TreeObjective):
        def __call__(self, iteration, margins, matrix):
            return margins - matrix.get_label(), np.ones_like(margins)

        def split_grad(self, iteration, grad, hess):
            return grad[:, :2] + grad[:, 2:], hess[:, :2]

    X, y = table
    labels = np.stack([y, y * y, -y], axis=1)
    assert_same_on_both({"multi_strategy": "multi_output_tree"}, lambda: hb.DMatrix(X, labels), obj=Reduced())


@pytest.mark.parametrize(
    "params",
    [{"objective": "rank:pairwise"}, {"sampling_method": "gradient_based", "subsample": 0.5}],
    ids=str,
)
def test_gradients_from_the_host_are_announced(table, params):
    X, y = table
    with pytest.warns(UserWarning, match="gradients on the CPU") as caught:
        assert_same_on_both(params, lambda: hb.DMatrix(X, y > 0, qid=np.arange(len(y)) // 20))
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("params", "container", "cause"),
    [
        ({"tree_method": "approx"}, np.asarray, "approx"),
        ({"symmetric_trees": True}, np.asarray, "symmetric"),
        ({"min_data_in_leaf": 9}, np.asarray, "min_child_samples"),
        ({"path_smooth": 9}, np.asarray, "path_smooth"),
        ({"extra_trees": True}, np.asarray, "extra_trees"),
        ({"booster": "gblinear"}, np.asarray, "gblinear"),
        ({}, scipy.sparse.csr_array, "sparse input"),
    ],
)
def test_other_settings_train_on_the_cpu_and_say_so_once(table, params, container, cause):
    matrix = hb.DMatrix(container(table[0][:, :2]), table[1])
    with pytest.warns(UserWarning, match=f"GPU to CPU.*{cause}") as caught:
        booster = hb.train(params | {"device": "cuda"}, matrix, 3)
    assert len(caught) == 1
    assert trees(booster) == trees(hb.train(params, matrix, 3))


def test_too_little_memory_names_the_amount_needed(table, device, monkeypatch):
    matrix = hb.QuantileDMatrix(*table)
    monkeypatch.setattr(device, "free_bytes", lambda: 20_000)
    with pytest.raises(MemoryError, match=r"training needs [\d.,]+ MiB, and .* has 0\.0 MiB free"):
        hb.train({"device": "cuda"}, matrix, 1)


def test_an_infinite_gradient_is_an_error(table):
    with pytest.raises(ValueError, match="NaN or too large"), warnings.catch_warnings(action="ignore"):
        hb.train(
            {"device": "cuda", "eta": 1e30, "objective": "reg:gamma"},
            hb.DMatrix(table[0], np.exp(table[1])),
            3,
        )


@settings(max_examples=12, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    shape=st.tuples(st.integers(1, 300), st.integers(1, 10)),
    levels=st.sampled_from([2, 9, 1000]),
    gaps=st.sampled_from([0, 0.2, 0.9]),
    seed=st.integers(0, 99),
)
def test_small_tables_full_of_ties(shape, levels, gaps, seed):
    random = np.random.default_rng(seed)
    X = np.where(random.random(shape) < gaps, np.nan, random.integers(levels, size=shape))
    X[:, -1] = X[:, 0]
    y = random.integers(2, size=len(X))
    assert_same_on_both({"min_child_weight": 0, "base_score": 0.5}, lambda: hb.DMatrix(X, y), 1)
