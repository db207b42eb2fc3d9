"""Efforts, generated features and refits."""

import functools
import json
import operator
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.base import clone

import hornbeam as xgb
from hornbeam.auto import fold_ensembles, solution
from hornbeam.auto.generated import GRID, LIMIT, Generated, Operation, join
from tests.auto.tables import plane, sales

_NAIVE = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_OPERATIONS = Operation("+", 0, 2, 4.0), Operation("-", 3, 0), Operation("*", 2, 3), Operation("/", 0, 3)
_WEIGHTS = np.array([[40001, 1], [-9, 65536], [777, 0]]) / 2**16
_GENERATED = Generated(
    np.array([0, 2, 3]), np.array([0.1, 2, -3]), np.array([0.7, 3, 1e-3]), _OPERATIONS, _WEIGHTS
)
_TABLES = arrays(np.float32, (3, 4), elements=st.floats(width=32))


def slanted(n_rows, seed=0):
    """A wave along a slanted direction, and a product. `e` and `f` say nothing."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n_rows, 6)), columns=list("abcdef"))
    return X, (2 * np.sin(X.a - X.b) + X.c * X.d).to_numpy() + 0.1 * random.normal(size=n_rows)


@functools.cache
def fitted_to_slanted():
    return xgb.AutoRegressor(n_jobs=1).fit(*slanted(800))


def rmse(model, X, y, **options):
    return np.sqrt(np.mean((model.predict(X, **options) - y) ** 2))


@settings(derandomize=True, deadline=None)
@given(_TABLES)
@np.errstate(all="ignore")
def test_features_are_exact_whatever_the_values(values):
    for row, found in zip(values, _GENERATED.compute(values), strict=True):
        results = [
            _NAIVE[name](row[left], np.float32(by) * row[right]) for name, left, right, by in _OPERATIONS
        ]
        scaled = np.nan_to_num((row[[0, 2, 3]] - _GENERATED.centres) * _GENERATED.scales).clip(-LIMIT, LIMIT)
        steps = [Fraction(round(each * GRID), int(GRID)) for each in scaled]
        results += [float(sum(map(operator.mul, steps, map(Fraction, each)))) for each in _WEIGHTS.T]
        np.testing.assert_array_equal(found, np.where(np.isfinite(results), np.float32(results), np.nan))


@settings(derandomize=True, deadline=None)
@given(_TABLES, st.none() | _TABLES)
def test_a_features_shares_are_bounded_and_add_up(values, background):
    shares = _GENERATED.credit(np.tile(np.eye(6), (3, 1, 1)), values, background)
    np.testing.assert_allclose(shares.sum(axis=-1), 1)
    assert np.abs(shares).max() < 4


def test_joined_features_are_distinct_and_keep_their_values():
    parts = [_GENERATED.take(np.array(each)) for each in ([1, 3, 5], [0, 1, 4, 5], [2])]
    (joined, places), values = join(parts), plane(9)[0].astype(np.float32)
    assert len(joined) == 6
    for part, own in zip(parts, places, strict=True):
        np.testing.assert_array_equal(joined.compute(values)[:, own], part.compute(values))


def test_more_effort_fits_a_slanted_target_better(hurried):
    X, y = slanted(600)
    models = [xgb.AutoRegressor(effort=each).fit(X, y) for each in ("fast", "default", "best")]
    fast, default, best = (rmse(model, *slanted(2000, 1)) for model in models)
    assert best < default < fast
    assert models[0].transform(X).shape == X.shape
    with pytest.raises(ValueError, match="'fast', 'default' or 'best', not 'high'"):
        xgb.AutoRegressor(effort="high").fit(X, y)


def test_generated_features_earn_their_place():
    model, (X, y) = fitted_to_slanted(), slanted(2000, 1)
    plain = xgb.AutoRegressor(generate_features=False).fit(*slanted(800))
    assert rmse(model, X, y) < 0.85 * rmse(plain, X, y)
    assert rmse(model, X, y) < 1.1 * model.validation_score_
    assert plain.get_feature_names_out().tolist() == list(X)


def test_chosen_features_do_not_flatter_the_score_of_noise():
    X, y = np.split(np.random.default_rng(0).normal(size=(150, 81)), [80], axis=1)
    model = xgb.AutoRegressor().fit(X, y[:, 0])
    assert model.validation_score_ > 0.97 * model.baseline_score_


def test_transform_gives_what_the_booster_reads(regression):
    model, X = fitted_to_slanted(), slanted(50, 1)[0].set_axis(range(50, 100))
    found = model.transform(X.iloc[:, ::-1])
    pd.testing.assert_frame_equal(found.iloc[:, :6], X)
    np.testing.assert_allclose(found["a - b"], X.a - X.b, atol=1e-6)
    with pytest.raises(ValueError, match="must name the 6 training columns"):
        model.get_feature_names_out(list("ABCDEF"))
    for each, rows in ((model, X), regression[:2]):
        found = each.transform(rows)
        assert list(found) == each.get_feature_names_out().tolist() == each.get_booster().feature_names
        np.testing.assert_allclose(each.get_booster().inplace_predict(found), each.predict(rows), atol=1e-3)


def test_any_container_and_size_of_batch_gives_the_same_predictions(monkeypatch):
    model, X = fitted_to_slanted(), slanted(300, 1)[0]
    X.iloc[:3, 0] = np.nan, np.inf, 1e30
    expected = model.predict(X)
    monkeypatch.setattr(solution, "_CELLS_AT_ONCE", 1000)
    for rows in (X, X.to_numpy(), scipy.sparse.csr_array(X.to_numpy())):
        np.testing.assert_array_equal(model.predict(rows), expected)
    assert model.predict(X.iloc[7].to_dict()) == expected[7]


def test_shap_values_go_to_the_columns_that_moved_a_feature():
    model, X = fitted_to_slanted(), slanted(60, 1)[0]
    values, bias = model.shap_values(X)
    np.testing.assert_allclose(values.sum(axis=1) + bias, model.predict(X), atol=1e-3)
    assert np.abs(values[:, 4:]).mean() < 0.1 * np.abs(values[:, :4]).mean()
    assert np.corrcoef(values[:, 0], X.a)[0, 1] > 0.5 > -0.5 > np.corrcoef(values[:, 1], X.b)[0, 1]
    pairs, _ = xgb.interpret.shap_interaction_values(model, X[:3])
    np.testing.assert_allclose(pairs.sum(axis=2), values[:3], atol=1e-3)
    moved = X[:1].assign(b=3.0)
    values = model.shap_values(moved, X_background=X[:1])[0]
    np.testing.assert_allclose(
        values[0], np.eye(6)[1] * (model.predict(moved) - model.predict(X[:1])), atol=1e-3
    )


def test_partial_dependence_recomputes_generated_features():
    model, X = fitted_to_slanted(), slanted(40, 1)[0]
    found = xgb.interpret.partial_dependence(model, X, "a", grid_resolution=4)
    np.testing.assert_allclose(
        found[1], [model.predict(X.assign(a=each)).mean() for each in found[0]], atol=1e-4
    )


def test_generated_features_are_the_same_on_any_threads_and_after_saving(monkeypatch, tmp_path):
    model, (X, y) = fitted_to_slanted(), slanted(800)
    monkeypatch.setattr(fold_ensembles, "_CELLS_SIDE_BY_SIDE", range(2**30))
    model.save_model(path := tmp_path / "model.json")
    threaded = clone(model).set_params(n_jobs=3).fit(X, y)
    for other in (threaded, xgb.load_estimator(path), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(other.transform(X), model.transform(X), check_exact=True)
        np.testing.assert_array_equal(other.predict_interval(X), model.predict_interval(X))


@pytest.mark.parametrize(
    "change",
    [{"columns": [0, 1, 2, 3, 4, 9]}, {"scales": []}, {"operations": [["^", 0, 1, 1]]}, {"weights": ""}],
)
def test_damaged_generated_features_are_refused(change):
    booster = solution.pack(fitted_to_slanted().fitted_model)
    stored = json.loads(booster.attr("hornbeam_auto"))
    booster.set_attr(hornbeam_auto=json.dumps(stored | {"generated": stored["generated"] | change}))
    with pytest.raises(ValueError, match="cannot be read"):
        solution.unpack(booster)


def test_a_constrained_column_enters_no_generated_feature(hurried):
    X, y = slanted(600)
    model = xgb.AutoRegressor(effort="best", monotone_constraints={"a": 1}).fit(X, y)
    assert "c * d" in model.get_feature_names_out()
    assert (
        np.diff([model.predict(X[:99].assign(a=each)) for each in np.linspace(-3, 3, 25)], axis=0) >= 0
    ).all()


@pytest.mark.parametrize("effort", ["fast", "best"])
@pytest.mark.parametrize("way", ["groups", "time"])
def test_groups_times_and_offsets_work_at_every_effort(effort, way, hurried):
    (X, y), (new, truth) = sales(700), sales(700, 1)
    offsets = np.arange(700.0)
    model = xgb.AutoRegressor(effort=effort, time_column="day" if way == "time" else None)
    model.fit(X, y + offsets, groups=X.shop if way == "groups" else None, base_margin=offsets)
    new = new.assign(shop="new") if way == "groups" else new
    assert rmse(model, new, truth + offsets, base_margin=offsets) < 1.1 * model.validation_score_
    assert model.validation_score_ < 0.8 * model.baseline_score_


def test_a_levels_mean_of_a_column_separates_their_effects():
    random = np.random.default_rng(0)
    firm, (effects, sizes) = random.integers(300, size=3000), random.normal(size=(2, 300))
    X = pd.DataFrame({"firm": pd.Categorical(firm), "size": sizes[firm] + random.normal(size=3000)})
    y = effects[firm] + 3 * X["size"] + 0.1 * random.normal(size=3000)
    model = xgb.AutoRegressor(effort="fast").fit(X[:2000], y[:2000])
    assert "firm (mean size)" in model.get_feature_names_out()
    assert rmse(model, X[2000:], y[2000:]) < 0.6  # without that mean, the firms' effects of 1 stay hidden


def test_held_out_rows_are_learnt_from_unless_the_user_set_them_aside():
    X, y = np.arange(600.0)[:, None], np.random.default_rng(0).normal(size=300).repeat(2)
    for options, is_learnt in (({}, True), ({"validation_fraction": 0.2}, False)):
        model = xgb.AutoRegressor(effort="fast", **options).fit(X, y)
        rows = model.held_out_rows_
        assert (rmse(model, X[rows], y[rows]) < 0.95 * model.validation_score_) == is_learnt


def test_the_bounds_of_costs_miss_equally_often():
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 2))
    y = np.exp(X[:, 0] + random.normal(size=6000))
    lower, upper = (
        xgb.AutoRegressor(objective="reg:gamma").fit(X[:2000], y[:2000]).predict_interval(X[2000:]).T
    )
    assert [(y[2000:] < lower).mean(), (y[2000:] > upper).mean()] == pytest.approx([0.05, 0.05], abs=0.02)
