"""What holds for every tree method."""

import numpy as np
import pytest
from scipy import sparse

import hornbeam
from hornbeam.backends.exact import columns
from hornbeam.data.table import DenseTable
from hornbeam.runtime.threads import ThreadPool

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 4))
Y = 2 * X[:, 0] + X[:, 1] + 0.1 * RANDOM.normal(size=300)


@pytest.mark.parametrize("file_format", ["json", "ubj"])
@pytest.mark.parametrize(
    "params",
    [
        {"tree_method": "exact"},
        {"tree_method": "exact", "subsample": 0.7, "num_parallel_tree": 2},
        {"tree_method": "approx"},
        {"updater": "grow_quantile_histmaker,refresh,prune"},
    ],
    ids=str,
)
def test_resuming_after_pruning_gives_the_bytes_of_one_run(params, file_format):
    params, matrix = params | {"gamma": 5, "verbosity": 0}, hornbeam.DMatrix(X, Y)
    saved = hornbeam.train(params, matrix, 5).save_raw(file_format)
    resumed = hornbeam.train(params, matrix, 5, xgb_model=saved)
    assert resumed.save_raw() == hornbeam.train(params, matrix, 10).save_raw()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("constraints", ["(1,0)", (0, -1), {"b": 1}], ids=str)
def test_a_monotone_constraint_with_several_classes_warns_that_it_binds_margins(constraints):
    matrix = hornbeam.DMatrix(X, np.digitize(Y, [-1, 1]), feature_names=list("abcd"))
    params = {"objective": "multi:softprob", "num_class": 3}
    with pytest.warns(UserWarning, match="binds each class's margin") as caught:
        hornbeam.train(params | {"monotone_constraints": constraints}, matrix, 2)
    assert len(caught) == 1
    hornbeam.train(params | {"monotone_constraints": (0, 0)}, matrix, 1)
    hornbeam.train({"monotone_constraints": constraints}, matrix, 1)


@pytest.mark.parametrize("absent", [np.nan, 0])
@pytest.mark.parametrize(
    "params", [{}, {"min_child_weight": 3}, {"colsample_bylevel": 0.5, "subsample": 0.8}]
)
def test_exact_trees_on_rare_columns_are_those_on_their_dense_form(params, absent):
    random = np.random.default_rng(0)
    values = random.normal(size=(600, 150)).round(1).astype(np.float32)
    values[random.random(values.shape) > np.geomspace(0.002, 0.9, 150)] = 0
    labels, params = values @ random.normal(size=150), params | {"tree_method": "exact", "max_depth": 7}
    matrices = [
        hornbeam.DMatrix(each, labels)
        for each in (sparse.csr_matrix(values), np.where(values, values, absent))
    ]
    start = hornbeam.train(params, matrices[1], 1)  # which settles what an absent cell means
    dumps = [hornbeam.train(params, each, 3, xgb_model=start).get_dump(with_stats=True) for each in matrices]
    assert dumps[0] == dumps[1]


@pytest.mark.parametrize(("n_rows", "largest"), [(90, 5), (700, 5), (700, np.inf)])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"max_bin": 16},
        {"max_bin": 500},
        {"symmetric_trees": True},
        {"extra_trees": True},
        {"eta": 3, "lambda": 0},
    ],
)
def test_approx_bins_a_small_table_again_as_it_would_from_scratch(params, n_rows, largest):
    random = np.random.default_rng(0)
    values = random.normal(size=(n_rows, 6))
    values[:, 0] = random.integers(7, size=n_rows)
    values[:, 1], values[:, 2] = values[:, 1].round(), np.maximum(values[:, 2], 0)
    labels = values[:, 0] % 2 + values[:, 1:].sum(axis=1) + random.normal(size=n_rows) > 1
    values[:, 3:5][random.random((n_rows, 2)) < 0.2 + 0.4 * labels[:, None]] = np.nan
    values[::11, 4] = largest
    options = {"weight": random.integers(3, size=n_rows), "feature_types": ["c"] + ["q"] * 5}
    kept, fresh = (hornbeam.DMatrix(values, labels, **options) for _ in range(2))
    params = params | {"tree_method": "approx", "objective": "binary:logistic", "min_child_weight": 0}
    anew = None
    for _ in range(12):
        anew = hornbeam.train(params, fresh, 1, xgb_model=anew)
    assert hornbeam.train(params, kept, 12).get_dump(with_stats=True) == anew.get_dump(with_stats=True)
    for first, second in zip(kept.get_quantile_cut(), fresh.get_quantile_cut(), strict=True):
        np.testing.assert_array_equal(first, second)


def test_short_dense_columns_are_sorted_as_long_ones_are(monkeypatch):
    random = np.random.default_rng(0)
    values = (random.normal(size=(70, 40)) * np.geomspace(0.1, 100, 40)).round().astype(np.float32)
    values[:, ::3][random.random((70, 14)) < np.linspace(0, 1, 14)] = np.nan
    together = columns.sort_columns(DenseTable(values), ThreadPool(1))
    monkeypatch.setattr(columns, "_SHORT_COLUMN", 0)
    singly = columns.sort_columns(DenseTable(values), ThreadPool(1))
    np.testing.assert_array_equal(together.entries, singly.entries)
    for name in columns.SORTED_COLUMN.names:
        np.testing.assert_array_equal(together.columns[name], singly.columns[name])
