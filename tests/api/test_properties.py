"""What must hold for any parameters on any table. HORNBEAM_TEST_EXAMPLES asks for a longer, random search."""

import os
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import hornbeam
from tests.backends.tables import trees_of

EXAMPLES = int(os.environ.get("HORNBEAM_TEST_EXAMPLES", "0"))
EXTREMES = [-np.inf, -3.4e38, -1e-45, -0.0, 1e-45, 1, 3.4e38, np.inf]
COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "constant": lambda rng, n: np.full(n, 3.0),
    "empty": lambda rng, n: np.full(n, np.nan),
    "binary": lambda rng, n: rng.integers(2, size=n),
    "few": lambda rng, n: rng.integers(-3, 9, n),
    "256": lambda rng, n: rng.integers(256, size=n),
    "rare": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.03),
    "extreme": lambda rng, n: rng.choice(EXTREMES, n),
    "c2": lambda rng, n: rng.integers(2, size=n),
    "c9": lambda rng, n: rng.integers(9, size=n),
    "c64": lambda rng, n: rng.integers(rng.choice([63, 64, 65, 127, 128, 256]), size=n),
    "c rare": lambda rng, n: rng.integers(300, size=n) * (rng.random(n) < 0.05),
    "c spread": lambda rng, n: rng.choice([0, 5, 255, 256, 9000], n),
    "c huge": lambda rng, n: rng.choice([*rng.integers(2**24, size=rng.choice([2, 90])), 0, 2**24 - 1], n),
}
CHOICES = {
    "max_depth": [0, 1, 3, 40],
    "max_leaves": [1, 2, 5, 70],
    "grow_policy": ["lossguide"],
    "max_bin": [2, 3, 255, 257, 9000, 2**31 - 1],
    "lambda": [0, 1e-30, 50],
    "alpha": [0.5],
    "gamma": [0.5],
    "min_child_weight": [0, 0.01, 20],
    "max_delta_step": [0.1],
    "subsample": [0, 1e-3, 0.5],
    "sampling_method": ["gradient_based"],
    "colsample_bytree": [0.01, 0.6],
    "colsample_bylevel": [0.6],
    "colsample_bynode": [0.6],
    "num_parallel_tree": [2],
    "max_cat_to_onehot": [1, 100],
    "max_cat_threshold": [1, 3, 1000],
    "histogram_precision": ["single", "double"],
}


@dataclass
class Problem:
    params: dict
    types: list
    container: object
    X: np.ndarray
    other_X: np.ndarray
    weights: np.ndarray | None
    g: np.ndarray
    h: np.ndarray
    borrows_cuts: bool

    def matrix(self, X, weights=None):
        labels = np.zeros((len(X), self.g.shape[1]))
        if X is self.X and self.borrows_cuts:
            common = {"feature_types": self.types, "max_bin": self.params.get("max_bin", 256)}
            ref = hornbeam.QuantileDMatrix(self.container(X[:5]), **common)
            return hornbeam.QuantileDMatrix(self.container(X), labels, weight=weights, ref=ref, **common)
        return hornbeam.DMatrix(self.container(X), labels, weight=weights, feature_types=self.types)


def zeros_absent(X):
    return scipy.sparse.csr_array(X)


def gaps_absent(X):
    rows, columns = np.nonzero(X == X)
    return scipy.sparse.csr_array((X[rows, columns], (rows, columns)), shape=X.shape)


@st.composite
def problems(draw):
    # Hypothesis favours few and small values, and it is their combinations that matter here.
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))

    def pick(*options):
        return options[rng.integers(len(options))]

    params = {name: pick(*values) for name, values in CHOICES.items() if rng.random() < 0.25}
    params["tree_method"] = method = pick("hist", "hist", "hist", "approx", "exact")
    n_rows, n_outputs = pick(1, 2, 17, 300, 300, 2500, 9000), pick(1, 1, 3)
    offered = [
        kind for kind in COLUMNS if method != "exact" or not kind.startswith("c") or kind == "constant"
    ]
    kinds = rng.choice(rng.choice(offered, pick(1, 3, 12)), pick(1, 2, 9, 9, 70)).tolist()
    if "c spread" in kinds:
        kinds, n_rows = kinds[:3], min(n_rows, 300)
    types = ["c" if kind.startswith("c") and kind != "constant" else "q" for kind in kinds]
    if method == "exact":
        params.pop("colsample_bynode", None)
        params["max_depth"] = params.get("max_depth", 6) or 500
    if method == "hist" and rng.random() < 0.6:
        params["multi_strategy"] = "multi_output_tree"
    if rng.random() < 0.25:
        params["monotone_constraints"] = tuple(pick(-1, 0, 1) if each == "q" else 0 for each in types)
    if rng.random() < 0.2:
        params["interaction_constraints"] = [list(range(start, len(kinds), 2)) for start in range(2)][
            : len(kinds)
        ]

    def table(n):
        X = np.column_stack([COLUMNS[kind](rng, n) for kind in kinds]).astype(np.float32)
        X[rng.random(X.shape) < rng.choice([0, 0, 0.1, 0.95], len(kinds))] = np.nan
        return X

    X, other_X = table(n_rows), table(pick(1, 40, 4100))
    other_X[::3] = rng.choice([-1e30, -1, 0, 2, 64, 300, 2**24 - 1, 1e30], other_X[::3].shape)
    effects = np.sin(np.nan_to_num(X, nan=2).clip(-99, 999) * 1.7)[:, :5].sum(axis=1, keepdims=True)
    g = (effects + rng.normal(size=(n_rows, n_outputs))) * pick(1, 1, 1, 1e-3, 1e9)
    h = rng.choice(pick([1], [0.1, 1, 3], [0.1, 1, 3], [0, 1], [-0.5, 1, 2], [0]), g.shape)
    weights = pick(None, None, rng.choice([0, 1, 7], n_rows) + np.eye(1, n_rows)[0])
    container = pick(np.asarray, np.asfortranarray, zeros_absent, gaps_absent)
    g, h, borrows_cuts = g.astype(np.float32), h.astype(np.float32), method == "hist" and rng.random() < 0.2
    return Problem(params, types, container, X, other_X, weights, g, h, borrows_cuts)


def fit(problem, nthread):
    """The booster, its matrices, and the margins that training kept for them."""
    margins = []

    def keep(values, matrix):
        margins.append(values.copy())
        return "none", 0.0

    matrices = [problem.matrix(problem.X, problem.weights), problem.matrix(problem.other_X)]
    booster = hornbeam.train(
        {**problem.params, "nthread": nthread, "disable_default_eval_metric": True},
        matrices[0],
        2,
        evals=list(zip(matrices, "ab", strict=True)),
        obj=lambda *_: (problem.g, problem.h),
        custom_metric=keep,
        verbose_eval=False,
    )
    return booster, matrices, margins[-2:]


def check_leaves(problem, trees, leaves):
    params, copies = problem.params, problem.params.get("num_parallel_tree", 1)
    for number, tree in enumerate(trees):
        is_vector = "leaf_weights" in tree
        outputs = range(problem.g.shape[1]) if is_vector else [number // copies % problem.g.shape[1]]
        rows, size = leaves[:, number].astype(int), len(tree["parents"])
        G, H = (
            np.array([np.bincount(rows, each[:, k], size) for k in outputs]).T
            for each in (problem.g, problem.h)
        )
        used = np.unique(rows)
        assert len(used) <= params.get("max_leaves", len(used))
        slack = 2e-5 * np.bincount(rows)[used]
        assert (abs(np.array(tree["sum_hessian"])[used] - H[used].sum(axis=1)) <= 3 * slack).all()
        if any(params.get("monotone_constraints", ())) or problem.h.min() < 0:
            continue
        step = np.maximum(abs(G) - params.get("alpha", 0), 0) / np.maximum(H + params.get("lambda", 1), 1e-9)
        expected = -np.sign(G) * np.minimum(step, params.get("max_delta_step", np.inf)) * (H > 0)
        values = np.reshape(tree["base_weights" if is_vector else "split_conditions"], G.shape)
        atol = 1e-3 * abs(problem.g).max()
        np.testing.assert_allclose(values[used], expected[used] * 0.3 / copies, rtol=1e-3, atol=atol)


def check_interactions(tree):
    """The groups are the even and the odd features."""
    splits = np.flatnonzero(np.array(tree["left_children"]) > 0)
    assert len(set(np.array(tree["split_indices"])[splits] % 2)) <= 1


def check_monotone(problem, booster):
    for feature, direction in enumerate(problem.params["monotone_constraints"][:4]):
        X = np.repeat(problem.X[:20], 9, axis=0)
        X[:, feature] = np.tile([-np.inf, -2, -0.5, 1e-45, 0.5, 1, 5, 200, np.inf], len(X) // 9)
        margins = booster.predict(problem.matrix(X), output_margin=True).reshape(len(X) // 9, 9, -1)
        assert (direction * np.diff(margins, axis=1) >= 0).all()


@settings(derandomize=not EXAMPLES, deadline=None, max_examples=EXAMPLES or 60, database=None)
@given(problems())
def test_the_invariants_of_training(problem):
    booster, matrices, cached = fit(problem, 1)
    trees, params = trees_of(booster), problem.params
    for nthread in (2, 7):
        assert trees_of(fit(problem, nthread)[0]) == trees
    reloaded = hornbeam.Booster(model_file=booster.save_raw())
    for matrix, margins in zip(matrices, cached, strict=True):
        np.testing.assert_array_equal(margins, reloaded.predict(matrix, output_margin=True))
    if "subsample" not in params:
        check_leaves(
            problem, trees, reloaded.predict(matrices[0], pred_leaf=True).reshape(len(problem.X), -1)
        )
    if "interaction_constraints" in params:
        for tree in trees:
            check_interactions(tree)
    if "monotone_constraints" in params:
        check_monotone(problem, reloaded)
