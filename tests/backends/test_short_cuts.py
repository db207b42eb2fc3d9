"""Tags, sweeps, joint outputs and rebinning must each give the trees and margins of the plain way."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hornbeam
from hornbeam.backends.cpu import backend, sweep
from hornbeam.boosting import methods
from tests.backends import tables


def fit(params, X, y, objective=None):
    """The trees. The margins that training kept, for its own rows and for others, must follow from them."""
    matrices, seen = [hornbeam.DMatrix(X, y), hornbeam.DMatrix(X[::-3] * 1.5, y[::-3])], []

    def note(margins, matrix):
        seen.append(margins.copy())
        return "nothing", 0

    evals = list(zip(matrices, "ab", strict=True))
    booster = hornbeam.train(
        params, matrices[0], 2, evals=evals, obj=objective, custom_metric=note, verbose_eval=False
    )
    for matrix, rows, margins in zip(matrices, (X, X[::-3] * 1.5), seen[-2:], strict=True):
        assert matrix.num_row() == len(margins)
        np.testing.assert_array_equal(margins, booster.inplace_predict(rows, predict_type="margin"))
    return tables.trees_of(booster)


def awkward_objective(margins, matrix):
    """Squared error with a few huge gradients and negative Hessians, which narrow sums cannot take."""
    gradients = margins - matrix.get_label().reshape(margins.shape)
    hessians = np.ones_like(gradients)
    gradients[::997] *= 150
    hessians[5::3001] = -0.25
    return gradients, hessians


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    n_rows=st.sampled_from([5, 65, 2048, 2111, 4099, 6145, 20_000]),
    table=st.sampled_from([tables.continuous, tables.few_valued, tables.mostly_constant]),
    params=st.fixed_dictionaries(
        {
            "max_depth": st.integers(1, 7),
            "subsample": st.sampled_from([1, 0.7, 0.05]),
            "min_child_weight": st.sampled_from([0, 30]),
            "nthread": st.sampled_from([1, 3]),
        },
        optional={"symmetric_trees": st.just(True)},
    ),
)
def test_tags_change_nothing(n_rows, table, params):
    X = table(n_rows)
    trees = fit(params, X, tables.signal(X))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "tag_bytes", lambda *arguments: 0)
        assert trees == fit(params, X, tables.signal(X))


@pytest.mark.parametrize(
    ("n_columns", "params", "objective"),
    [
        (4, {"nthread": 1}, None),
        (8, {"nthread": 2, "subsample": 0.8, "max_depth": 8}, None),
        (11, {"nthread": 2, "colsample_bytree": 0.9}, awkward_objective),
    ],
)
def test_sweeps_change_nothing(n_columns, params, objective, monkeypatch):
    X = tables.continuous(300_000, n_columns=n_columns)
    X[:, 1].sort()  # so that some nodes have no rows in some slabs
    trees = fit(params, X, tables.signal(X), objective)
    monkeypatch.setattr(sweep, "may_sweep", lambda *arguments: False)
    assert trees == fit(params, X, tables.signal(X), objective)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    n_rows=st.sampled_from([3, 700, 9000]),
    n_outputs=st.sampled_from([3, 4, 6, 9, 35]),
    table=st.sampled_from([tables.continuous, tables.few_valued, tables.mostly_constant]),
    objective=st.sampled_from([None, awkward_objective]),
    params=st.fixed_dictionaries(
        {"nthread": st.sampled_from([1, 2, 11]), "histogram_precision": st.sampled_from(["auto", "single"])},
        optional={
            "colsample_bytree": st.just(0.4),
            "alpha": st.just(1),
            "min_child_samples": st.just(5),
            "max_bin": st.just(20),
        },
    ),
)
def test_joint_outputs_change_nothing(n_rows, n_outputs, table, objective, params):
    X, params = table(n_rows), params | {"multi_strategy": "multi_output_tree", "max_depth": 3}
    y = np.sin(np.outer(tables.signal(X), np.linspace(0.1, 2, n_outputs)))
    trees = fit(params, X, y, objective)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "LEAST_OUTPUTS", 1 << 30)
        assert trees == fit(params | {"nthread": 1}, X, y, objective)


def test_an_eval_set_may_have_fewer_codes_than_a_split_sends_left():
    reference = hornbeam.QuantileDMatrix(np.arange(256.0)[:, None], np.zeros(256))
    X = np.concatenate([np.arange(256.0), [1e6], np.full(50, np.nan)])[:, None]
    matrix = hornbeam.QuantileDMatrix(X, np.isnan(X[:, 0]), ref=reference)
    evals, result = [(hornbeam.QuantileDMatrix(X[:256], np.zeros(256), ref=matrix), "rows")], {}
    booster = hornbeam.train(
        {"max_depth": 1}, matrix, 1, evals=evals, evals_result=result, verbose_eval=False
    )
    assert result["rows"]["rmse"][0] == pytest.approx(booster.inplace_predict(X[:1])[0])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    n_rows=st.sampled_from([2, 40, 256, 300, 3000]),
    table=st.sampled_from([tables.continuous, tables.few_valued, tables.categorical]),
    max_bin=st.sampled_from([2, 16, 256, 1000]),
    nthread=st.sampled_from([1, 3]),
)
def test_rebinning_in_place_changes_nothing(n_rows, table, max_bin, nthread):
    X, params = table(n_rows), {"tree_method": "approx", "objective": "binary:logistic", "eta": 0.8}
    types = [*"cqcqcq"] if table is tables.categorical else None

    def trees_and_cuts():
        matrix = hornbeam.DMatrix(X, tables.signal(X) > 0, weight=np.arange(n_rows) % 5, feature_types=types)
        booster = hornbeam.train(params | {"max_bin": max_bin, "nthread": nthread}, matrix, 6)
        return tables.trees_of(booster), [each.tolist() for each in matrix.get_quantile_cut()]

    quick = trees_and_cuts()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(methods, "is_small", lambda dataset: False)
        assert quick == trees_and_cuts()
