import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hornbeam.data.splitters import forward_folds, hold_out, stratified_folds


@given(st.lists(st.integers(0, 4), min_size=6, max_size=60), st.floats(0.01, 0.99), st.integers(0, 2**64 - 1))
def test_every_class_gives_its_share_and_keeps_a_row(labels, fraction, seed):
    classes = np.array(labels)
    kept, held = hold_out(len(classes), fraction, seed, classes)
    assert sorted([*kept, *held]) == list(range(len(classes)))
    for label, size in enumerate(np.bincount(classes)):
        n_held = (classes[held] == label).sum()
        assert n_held == 0 if size < 2 else 0 < n_held < size and abs(n_held - fraction * size) <= 1


def test_stratified_folds_are_disjoint_and_share_each_class():
    random, labels = np.random.default_rng(0), np.repeat([0.0, 1.0], [90, 10])
    folds = stratified_folds(random.permutation(100), labels, 10, 4, random)
    assert [(len(fold), labels[fold].sum()) for fold in folds] == [(10, 1)] * 4
    assert len(np.unique(folds)) == 40


def test_forward_folds_keep_equal_times_together_and_never_hold_out_the_first():
    times = np.array([3, 1, np.nan, 2, 3, 1, np.inf])
    assert [fold.tolist() for fold in forward_folds(times, [0.1, 0.4, 0.9])] == [[0, 3, 4], [0, 4]]
    assert forward_folds(np.array([5, 5, np.nan]), [0.5]) == []
