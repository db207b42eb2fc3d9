"""What holds for every tree method."""

import numpy as np
import pytest
from scipy import sparse

import hornbeam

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
