"""What holds for every tree method."""

import numpy as np
import pytest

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
