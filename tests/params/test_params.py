import inspect
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hornbeam as hb
from hornbeam.errors import XGBoostError
from hornbeam.params import PARAMETERS, describe_parameters, make_params, resolve_constraints, updated
from hornbeam.params.reference import reference_page


def test_the_reference_page_is_current():
    assert (Path(__file__).parents[2] / "docs/reference/parameters.md").read_text() == reference_page()


@pytest.mark.parametrize(
    "name", [name for name, each in PARAMETERS.items() if each.default not in (None, ())]
)
def test_a_default_survives_being_written_as_text(name):
    kind, default = PARAMETERS[name].kind, PARAMETERS[name].default
    assert kind.parse(kind.format(default)) == pytest.approx(default)


def test_values_come_under_any_name_and_in_any_form():
    params = make_params(
        [("eta", "0.1"), ("lambda", np.float32(2)), ("max_depth", 3.0), ("n_jobs", -1), ("gamma", None)],
        quantile_alpha=np.array([0.25, 0.5]),
        base_score="[5E-1]",
        one_drop="true",
        single_precision_histogram=True,
        num_class=3,
    )
    assert (params.learning_rate, params.reg_lambda, params.max_depth, params.gamma) == (0.1, 2, 3, 0)
    assert (params.quantile_alpha, params.base_score, params.one_drop) == ((0.25, 0.5), (0.5,), True)
    assert (params.histogram_precision, params.objective) == ("single", "multi:softmax")
    assert params.min_child_weight is None
    assert vars(make_params(params.as_given())) == vars(params)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("eta", -1),
        ("eta", np.nan),
        ("lambda", np.inf),
        ("subsample", 1.5),
        ("max_depth", 2.5),
        ("max_depth", [3]),
        ("max_bin", 1),
        ("tree_method", "gpu_hist"),
        ("device", "tpu"),
        ("one_drop", 2),
        ("eval_metric", len),
        ("updater", "grow"),
        ("quantile_alpha", [0.5, 2]),
        ("monotone_constraints", "(2,"),
        ("monotone_constraints", (0, 2)),
        ("interaction_constraints", [0, 1]),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(XGBoostError, match=f"parameter {name}: expected"):
        make_params({name: value})


@pytest.mark.parametrize(
    "slip", ["max_dept", "max_deepth", "max_dapth", "max_detph", "max-depth", "MAX_DEPTH"]
)
def test_a_slip_is_refused_with_a_suggestion(slip):
    with pytest.raises(XGBoostError, match='Did you mean "max_depth"'):
        make_params({slip: 3, "verbosity": 0})


def test_other_unknown_or_unread_names_warn():
    dtrain = hb.DMatrix(np.eye(3), np.arange(3))
    with pytest.warns(UserWarning, match=r'Parameters: \{ "num_leaves", "verbose" \} are not used'):
        make_params(verbose=1, num_leaves=31, verbosity=0)
    with pytest.warns(UserWarning, match='"huber_slope", "top_k"'):
        hb.train({"huber_slope": 2, "top_k": 1}, dtrain, 1)
    with warnings.catch_warnings(action="error"):
        hb.train({"verbose": 1, "top_k": 1, "validate_parameters": False}, dtrain, 1)


def test_aliases_must_agree_within_one_call():
    for pair in (
        {"eta": 0.1, "learning_rate": 0.2},
        {"histogram_precision": "auto", "single_precision_histogram": 1},
    ):
        with pytest.raises(XGBoostError, match=" and ".join(pair)):
            make_params(pair)
    assert updated(make_params(eta=0.1, learning_rate=0.1), {"eta": 0.2}).learning_rate == 0.2


@pytest.mark.parametrize(
    ("name", "value", "limits"),
    [
        ("max_depth", 2**31, "[0, 2147483647]"),
        ("max_bin", 2**40, "[2, 2147483647]"),
        ("nthread", 2**31, ", 2147483647]"),
        ("seed", 2**64, ", 18446744073709551615]"),
        ("lambda", 1e39, "[0, 3.40282e+38]"),
        ("huber_slope", 0, "(0, 3.40282e+38]"),
        ("base_score", [1e39], "[-3.40282e+38, 3.40282e+38]"),
    ],
)
def test_a_range_error_gives_both_limits(name, value, limits):
    with pytest.raises(XGBoostError) as error:
        make_params({name: value})
    assert limits in str(error.value)


def test_parameters_are_described_in_numpy_style():
    heading, *text = describe_parameters(["eta"], indent=4).splitlines()
    assert heading == "    eta : float, default=0.3"
    assert all(line.startswith(8 * " ") for line in text)
    assert " ".join(map(str.strip, text)).startswith(PARAMETERS["learning_rate"].help)
    lines = describe_parameters(PARAMETERS).splitlines()
    assert [line.split()[0] for line in lines if line[0] != " "] == list(PARAMETERS)


def test_metrics_accumulate():
    params = make_params([("eval_metric", "mae"), ("eval_metric", ["rmse", "mae"])])
    assert updated(params, {"eval_metric": "mape"}).eval_metric == ("mae", "rmse", "mape")


def test_constraints_resolve_to_numbers():
    params = make_params(monotone_constraints={"b": -1}, interaction_constraints=[["a", 2], [1]])
    resolved = resolve_constraints(params, ["a", "b", "c"], 3)
    assert (resolved.monotone_constraints, resolved.interaction_constraints) == ((0, -1, 0), ((0, 2), (1,)))
    with pytest.raises(XGBoostError, match="Constrained features"):
        resolve_constraints(params, None, 3)
    with pytest.raises(XGBoostError, match="number of features"):
        resolve_constraints(make_params(monotone_constraints="(1,0,0)"), None, 2)


def test_global_settings_nest_and_belong_to_a_thread():
    with hb.config_context(verbosity=3), hb.config_context(verbosity=None, nthread=2):
        assert hb.get_config() == {
            "verbosity": 3,
            "nthread": 2,
            "use_rmm": False,
            "use_cuda_async_pool": False,
        }
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(hb.get_config).result()["verbosity"] == 1
    assert hb.get_config()["verbosity"] == 1
    for bad in ({"verbose": 1}, {"verbosity": 4}, {"nthread": 1.5}):
        with pytest.raises(XGBoostError, match=next(iter(bad))):
            hb.set_config(**bad)


def test_signatures_are_xgboosts():
    xgboost = pytest.importorskip("xgboost", minversion="3.4")

    def outline(function):
        parameters = inspect.signature(function).parameters.values()
        # The default logger is a function in XGBoost, and None stands for one here.
        return [
            (p.name, p.kind, p.name == "logger" or callable(p.default) or repr(p.default)) for p in parameters
        ]

    *shared, added = outline(hb.cv)
    assert (shared, added[0]) == (outline(xgboost.cv), "return_models")
    pairs = [(hb.train, xgboost.train), (hb.training.mknfold, xgboost.training.mknfold)]
    callbacks = set(hb.callback.__all__) - {"ProgressBar", "TimeLimit"}
    classes = [(getattr(hb.callback, name), getattr(xgboost.callback, name)) for name in callbacks]
    for ours, theirs in [(hb.Booster, xgboost.Booster), *classes]:
        names = [name for name, each in vars(theirs).items() if inspect.isfunction(each) and name[0] != "_"]
        pairs += [(getattr(ours, name), getattr(theirs, name)) for name in ["__init__", *names]]
    for ours, theirs in pairs:
        expected = outline(theirs)
        extra = [each for each in outline(ours) if each not in expected]
        assert [each for each in outline(ours) if each not in extra] == expected, ours
        # What hornbeam adds must leave XGBoost's calls as they are.
        for name, kind, _ in extra:
            assert kind is inspect.Parameter.KEYWORD_ONLY, ours
            assert inspect.signature(ours).parameters[name].default is not inspect.Parameter.empty, ours
