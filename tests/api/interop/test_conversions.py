"""Models that other libraries could misread: each is scored alike, refused, or comes with a warning."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import hornbeam as hb
from hornbeam.model import formats

xgboost = pytest.importorskip("xgboost", minversion="3.4")

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((300, 4))
y = 2 * X[:, 0] + X[:, 1]


def fit(rows, labels=y, params=(), **options):
    return hb.train(dict(params), hb.DMatrix(rows, labels, **options), 8)


def with_first_column(values):
    return np.column_stack([values, X[:, 1:]])


def assert_converts_quietly(booster, rows):
    with warnings.catch_warnings(action="error"):
        converted = booster.to_xgboost()
    np.testing.assert_allclose(converted.inplace_predict(rows), booster.inplace_predict(rows), atol=1e-5)
    return converted


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"bare {name}"))


@pytest.mark.parametrize("booster", ["gbtree", "gblinear"])
def test_values_that_would_merge_raise_unless_accepted(booster):
    model = fit(with_first_column(1.7e9 + 100 * X[:, 0]), params={"booster": booster})
    with pytest.raises(ValueError, match=r"feature 0 that merge in float32.*allow_lossy=True"):
        model.to_xgboost()
    assert model.to_xgboost(allow_lossy=True).num_boosted_rounds() == 8


def test_an_offset_that_no_split_needs_converts():
    rows = with_first_column(1.7e9 + 100 * X[:, 0])
    booster = fit(rows, X[:, 1] > 0)
    assert booster.learner.model.schema.offsets
    assert_converts_quietly(booster, rows)


def test_a_split_far_from_the_offset_keeps_its_side():
    """In float32, -1 less the offset rounds to a value whose absolute position is above -1."""
    rows = with_first_column(np.where(X[:, 0] < -1, np.where(X[:, 1] < 0, -1000, -1), 1.7e9 + 40 * X[:, 2]))
    rows[:, 0] += np.where(rows[:, 0] > 0, 40, 0)
    booster = fit(rows, rows[:, 0] == -1000)
    assert booster.learner.model.schema.offsets
    assert_converts_quietly(booster, rows)


def test_sparse_training_warns_of_dense_zeros():
    rows = sparse.csr_matrix(np.where(X > 0, X, 0))
    booster = fit(rows, -y)
    with pytest.warns(UserWarning, match="sparse input.*dense 0"):
        converted = booster.to_xgboost()
    expected = booster.inplace_predict(rows.toarray())
    np.testing.assert_allclose(converted.inplace_predict(rows), expected, atol=1e-5)
    np.testing.assert_allclose(converted.inplace_predict(rows.toarray(), missing=0), expected, atol=1e-5)


def test_a_missing_marker_warns():
    with pytest.warns(UserWarning, match="missing=-999"):
        fit(np.where(X > 1, -999, X), missing=-999).to_xgboost()


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_dropout_weights_go_into_the_leaves(strategy):
    booster = fit(X, X[:, :2], {"rate_drop": 0.5, "multi_strategy": strategy})
    assert b"weight_drop" not in assert_converts_quietly(booster, X).save_raw()


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic", "count:poisson"])
def test_training_with_a_base_margin_converts(objective):
    assert_converts_quietly(fit(X, y > 0, {"objective": objective}, base_margin=X[:, 2]), X)


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_infinite_thresholds_are_finite_in_files_and_exact_when_loaded(raw_format):
    rows = with_first_column(X[:, 0])
    rows[::5, 0], rows[1::5, 0] = np.nan, np.inf
    rows[::9, 1] = np.finfo(np.float32).max
    booster = fit(rows, 5 * (rows[:, 1] > 9) + 20 * np.isnan(rows[:, 0]) + 3 * np.isinf(rows[:, 0]))
    values = booster.learner.model.forest.flat.nodes["value"]
    assert {np.inf, -np.inf, np.finfo(np.float32).max} <= set(values)

    assert b"Infinity" not in booster.save_raw("json")
    strict_json(booster.save_raw("json"))
    strict_json(booster.get_dump(dump_format="json")[0])
    content = booster.save_raw(raw_format)
    np.testing.assert_array_equal(formats.from_bytes(content).forest.flat.nodes["value"], values)
    theirs = xgboost.Booster(model_file=content)
    np.testing.assert_allclose(theirs.inplace_predict(rows), booster.inplace_predict(rows), atol=1e-5)
    for dump in theirs.get_dump(dump_format="json"):  # as ONNX's converter reads it
        strict_json(dump)


def test_a_feature_with_both_infinities_is_scored_alike_from_strict_json():
    rows = with_first_column(np.resize([np.nan, np.inf, -np.inf, 0.5], 300))
    booster = fit(rows, np.isnan(rows[:, 0]))
    content = booster.save_raw("json")
    strict_json(content)
    for reader in (xgboost.Booster(model_file=content), hb.Booster(model_file=content)):
        np.testing.assert_allclose(reader.inplace_predict(rows), booster.inplace_predict(rows), atol=1e-6)


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_only_hornbeam_loads_a_model_with_derived_features(tmp_path, raw_format):
    treelite = pytest.importorskip("treelite")
    path = tmp_path / f"model.{raw_format}"
    formats.save(replace(fit(X).learner.model_to_save(), n_derived_features=2), path)
    with pytest.raises(ValueError, match="only hornbeam"):
        xgboost.Booster(model_file=path)
    with pytest.raises(treelite.TreeliteError):
        treelite.frontend.load_xgboost_model(path)
    with pytest.raises(ValueError, match=r"last 2 .* derived"):
        hb.Booster(model_file=path)[:2].to_xgboost()
