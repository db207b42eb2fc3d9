"""`partial_dependence` against predicting on changed copies, and `shap_interaction_values`."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import hornbeam
from hornbeam.interpret import partial_dependence, shap_interaction_values, shap_values

N = 400


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2021-03-01") + pd.to_timedelta(rng.integers(0, 900, N), "D")
    X = pd.DataFrame(
        {
            "x": np.where(rng.random(N) < 0.1, np.nan, rng.normal(size=N)),
            "town": rng.choice([f"t{each}" for each in range(20)], N),
            "size": pd.Categorical(rng.choice([30, 10, 20], N)),
            "day": days,
            "zoned": days[::-1].tz_localize("Asia/Tokyo"),
            "wait": pd.to_timedelta(rng.integers(0, 50, N), "h"),
            "serial": 10**12 + rng.integers(0, 40, N),
        }
    )
    y = (
        X.x.fillna(2) * (X["size"] == 10)
        + X.town.str.len()
        + (X.day.dt.day_of_week > 4)
        + X.serial % 10**12 / 30
    )
    return X, (y + X.wait.dt.days + (X.zoned.dt.year == 2022)).to_numpy()


def brute_force(predict, X, names, axes):
    changed = (X.assign(**dict(zip(names, point, strict=True))) for point in itertools.product(*axes))
    typed = (each.astype({"size": X["size"].dtype}) for each in changed)
    means = np.array([predict(each).mean(axis=0, dtype=float) for each in typed])
    return means.reshape(*map(len, axes), *means.shape[1:])


MODELS = {
    "regressor": lambda X, y: hornbeam.XGBRegressor(n_estimators=20).fit(X, y),
    "poisson": lambda X, y: hornbeam.XGBRegressor(n_estimators=9, objective="count:poisson").fit(X, abs(y)),
    "dart": lambda X, y: hornbeam.XGBRegressor(n_estimators=9, booster="dart", rate_drop=0.4).fit(X, y),
    "stopped": lambda X, y: hornbeam.XGBRegressor(early_stopping_rounds=3).fit(
        X, y, eval_set=[(X, y[::-1])], verbose=False
    ),
    "quantiles": lambda X, y: hornbeam.XGBRegressor(
        n_estimators=5, objective="reg:quantileerror", quantile_alpha=[0.4, 0.5]
    ).fit(X, y),
    "binary": lambda X, y: hornbeam.XGBClassifier(n_estimators=9, objective="binary:logitraw").fit(X, y > 4),
    "classes": lambda X, y: hornbeam.XGBClassifier(n_estimators=5, objective="multi:softmax").fit(
        X, y // 1 % 3
    ),
    "auto": lambda X, y: hornbeam.AutoRegressor(validation_fraction=0.3).fit(X, y),
    "auto counts": lambda X, y: hornbeam.AutoRegressor(
        validation_fraction=0.3, objective="count:poisson"
    ).fit(X, abs(y)),
    "auto quantiles": lambda X, y: hornbeam.AutoRegressor(
        validation_fraction=0.3, objective="reg:quantileerror", quantile_alpha=[0.4, 0.5]
    ).fit(X, y),
    "auto classes": lambda X, y: hornbeam.AutoClassifier(validation_fraction=0.3).fit(X, y > 4),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request, frame):
    return MODELS[request.param](*frame)


def test_partial_dependence_is_the_mean_of_what_the_model_predicts(model, frame):
    X = frame[0].iloc[:150, ::-1]
    is_classifier = hasattr(model, "predict_proba")

    def predict(rows):
        if not is_classifier:
            return model.predict(rows)
        return model.predict_proba(rows)[:, 1] if len(model.classes_) == 2 else model.predict_proba(rows)

    for names in (["x", "size"], ["town", "day"], ["zoned"], ["wait"], ["serial"]):
        found = partial_dependence(model, X, names, grid_resolution=3)
        assert found.scale == ("probability" if is_classifier else "prediction")
        np.testing.assert_allclose(found.average, brute_force(predict, X, names, found.grid), atol=1e-5)
        again = partial_dependence(model, X, list(map(X.columns.get_loc, names)), grid=found.grid)
        np.testing.assert_array_equal(again.average, found.average)
    found = partial_dependence(model, X, "x", grid=[1, np.nan, -1], output_margin=True)
    expected = brute_force(lambda rows: model.predict(rows, output_margin=True), X, ["x"], [found.grid])
    np.testing.assert_allclose(found.average, expected, atol=1e-5)
    assert found.scale == "margin"

    counts = np.arange(len(X)) % 3  # a weight counts as so many copies
    weighted = partial_dependence(model, X, "x", grid=[1, -1], sample_weight=counts)
    repeated = partial_dependence(model, X.iloc[np.arange(len(X)).repeat(counts)], "x", grid=[1, -1])
    np.testing.assert_allclose(weighted.average, repeated.average, atol=1e-5)


@pytest.mark.parametrize("n_background", [0, 3, 200])
def test_interaction_values_divide_the_shap_values(model, frame, n_background):
    X, background = frame[0].iloc[:5, ::-1], frame[0][:n_background] if n_background else None
    pairs, bias = shap_interaction_values(model, X, X_background=background)
    values, same_bias = shap_values(model, X, X_background=background)
    np.testing.assert_allclose(pairs.sum(axis=-1), values, atol=1e-4)
    np.testing.assert_allclose(pairs, pairs.swapaxes(-1, -2), atol=1e-6)
    np.testing.assert_array_equal(bias, same_bias)
    np.testing.assert_allclose(values.sum(axis=-1) + bias, model.predict(X, output_margin=True), atol=1e-4)


def test_a_feature_derived_from_two_columns_follows_both():
    rng = np.random.default_rng(1)
    a, b = rng.integers(0, 18, (2, 2500))
    X = pd.DataFrame({"a": a.astype(str), "b": b.astype(str), "size": pd.Categorical(a % 2)})
    model = hornbeam.AutoRegressor(validation_fraction=0.3).fit(X, rng.normal(size=(18, 18))[a, b])
    assert any(len(each.columns) == 2 for each in model.fitted_model.features.encodings)
    for names in (["a"], ["a", "b"]):
        found = partial_dependence(model, X[:99], names, grid_resolution=3)
        np.testing.assert_allclose(
            found.average, brute_force(model.predict, X[:99], names, found.grid), atol=1e-5
        )


@pytest.mark.parametrize("params", [{}, {"booster": "gblinear"}])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_boosters_read_arrays_sparse_matrices_and_base_margins(params, container):
    rng = np.random.default_rng(2)
    X, offset = rng.integers(0, 4, (N, 3)).astype(float), rng.normal(size=N)
    matrix = hornbeam.DMatrix(container(X), X[:, 0] * X[:, 1], base_margin=offset)
    booster = hornbeam.train(params | {"objective": "count:poisson"}, matrix, 6)
    found = partial_dependence(booster, matrix, 1, iteration_range=None if params else (2, 5))
    assert found.grid.tolist() == ([0, 1, 2, 3] if container is np.asarray else [1, 2, 3])
    for value, average in zip(found.grid, found.average, strict=True):
        changed = hornbeam.DMatrix(container(np.where([0, 1, 0], value, X)), base_margin=offset)
        expected = booster.predict(changed, iteration_range=(0, 0) if params else (2, 5)).mean()
        assert average == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "estimator", [hornbeam.XGBRegressor(n_estimators=5), hornbeam.AutoRegressor(validation_fraction=0.3)]
)
def test_a_model_trained_with_offsets_needs_them(estimator, frame):
    X, offsets = frame[0][["x", "size"]], np.linspace(-1, 2, N)
    model = estimator.set_params(objective="count:poisson").fit(X, abs(frame[1]), base_margin=offsets)
    found = partial_dependence(model, X, "size", base_margin=offsets)
    expected = brute_force(lambda rows: model.predict(rows, base_margin=offsets), X, ["size"], [found.grid])
    np.testing.assert_allclose(found.average, expected, rtol=1e-5)
    with pytest.raises(ValueError, match="trained with a base_margin"):
        partial_dependence(model, X, "size")


def test_a_model_without_splits_is_flat():
    X = np.arange(12.0).reshape(6, 2)
    for rounds, objective in itertools.product((0, 2), ("reg:squarederror", "count:poisson")):
        booster = hornbeam.train({"gamma": 1e9, "objective": objective}, hornbeam.DMatrix(X, X[:, 0]), rounds)
        np.testing.assert_allclose(
            partial_dependence(booster, X, 0).average, booster.inplace_predict(X), 1e-6
        )


def test_default_grids_and_refusals(frame):
    X, y = frame
    model = MODELS["regressor"](X, y)
    assert partial_dependence(model, X, "size").grid.tolist() == [10, 20, 30]
    assert set(partial_dependence(model, X, "day").grid) <= set(X.day.to_numpy())
    towns = partial_dependence(model, X, "town", grid_resolution=4).grid
    assert sorted(X.town.value_counts()[towns]) == sorted(X.town.value_counts()[:4])
    quantiles = partial_dependence(model, X, "x", grid_resolution=3).grid
    np.testing.assert_allclose(quantiles, X.x.quantile([0, 0.5, 1]), atol=0.02)
    for rows, features, options, message in [
        (X, "nope", {}, "no column 'nope'"),
        (X, 7, {}, "no column 7"),
        (X, 1.0, {}, "name or position"),
        (X, ["x", 0], {}, "two different"),
        (X, [0, 1, 2], {}, "two different"),
        (X, ["x"], {"grid": [1, 2]}, "values for each"),
        (X, "x", {"grid": []}, "list of values"),
        (X, "x", {"grid": ["a"]}, "x"),
        (X, "town", {"grid": ["t1", "Oz"]}, "no category 'Oz'"),
        (X, "x", {"grid_resolution": 1}, "at least 2"),
        (X, "x", {"sample_weight": y[:5] ** 2}, "number of rows"),
        (X, "x", {"sample_weight": 0 * y}, "positive weight"),
        (X, "x", {"sample_weight": -(y**2)}, "negative"),
        (X[:0], "x", {}, "at least one row"),
        (X.assign(x=np.nan), "x", {}, "needs a `grid`"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            partial_dependence(model, rows, features, **options)
