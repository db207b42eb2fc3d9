"""Random forests of every shape, tables to score with them, and slow twins of the kernels."""

import itertools
import math

import numpy as np

from hornbeam.data.table import DenseTable, SparseTable
from hornbeam.model.forest import Forest
from hornbeam.model.tree import NODE, Tree

EXTREMES = np.array([np.inf, -np.inf, 0.0, -0.0, 3e38, -3e38, 1e-45], np.float32)


def random_tree(rng, n_features, n_splits, levels=(), width=0, lopsided=False, grid=0.25):
    """Feature `f` is categorical with `levels[f]` codes; thresholds are multiples of `grid`."""
    nodes, categories, leaves = np.zeros(2 * n_splits + 1, NODE), [], [0]
    nodes["left"] = nodes["right"] = nodes["parent"] = -1
    nodes["value"], nodes["cover"][0] = rng.normal(size=len(nodes)), 1000
    for child in range(1, len(nodes), 2):
        parent = leaves.pop(-1 - rng.integers(min(len(leaves), 2)) if lopsided else rng.integers(len(leaves)))
        leaves += [child, child + 1]
        node, feature, share = nodes[parent], rng.integers(n_features), rng.uniform(0.05, 0.95)
        node["left"], node["right"], node["feature"] = child, child + 1, feature
        node["default_left"] = rng.integers(2)
        node["value"] = rng.choice(EXTREMES) if rng.random() < 0.03 else round(rng.normal() / grid) * grid
        nodes["parent"][child : child + 2] = parent
        nodes["cover"][child : child + 2] = node["cover"] * share, node["cover"] * (1 - share)
        if feature < len(levels):
            codes = np.unique(rng.choice(codes_of(levels[feature]), rng.integers(1, 40)))
            node["category_start"], node["category_count"] = len(categories), len(codes)
            categories += codes.tolist()
    vectors = rng.normal(size=(len(nodes), width)).astype(np.float32) if width else None
    return Tree(nodes, np.array(categories, np.int32), vectors)


def symmetric_tree(rng, n_features, depth, levels=(), width=0, skipping=0.0):
    """Each level has one condition. A node waits for the next level with the probability `skipping`."""
    nodes, categories, leaves, count = np.zeros(2 ** (depth + 1), NODE), [], [0], 1
    nodes["left"] = nodes["right"] = nodes["parent"] = -1
    nodes["value"], nodes["cover"] = rng.normal(size=len(nodes)), 1
    for _ in range(depth):
        stump = random_tree(rng, n_features, 1, levels)
        for parent in [each for each in leaves if rng.random() >= skipping]:
            above, nodes[parent] = nodes["parent"][parent], stump.nodes[0]
            node = nodes[parent]
            node["left"], node["right"], node["parent"] = count, count + 1, above
            node["category_start"], nodes["parent"][count : count + 2] = len(categories), parent
            categories += stump.categories.tolist()
            leaves.remove(parent)
            leaves, count = [*leaves, count, count + 1], count + 2
    vectors = rng.normal(size=(count, width)).astype(np.float32) if width else None
    return Tree(nodes[:count], np.array(categories, np.int32), vectors)


def codes_of(levels):
    return np.linspace(0, levels - 1, min(levels, 60)).astype(int)


def random_forest(seed, n_features, sizes, n_outputs=1, weighted=False, **shape):
    rng = np.random.default_rng(seed)
    trees = [random_tree(rng, n_features, size, **shape) for size in sizes]
    weights = rng.uniform(0.1, 1, len(trees)) if weighted else None
    return Forest.of(trees, np.arange(len(trees)) % n_outputs, np.arange(len(trees) + 1), weights)


def random_values(seed, n_rows, n_features, levels=()):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n_rows, n_features)).astype(np.float32)
    values[::2] = np.round(values[::2] * 4) / 4  # on the thresholds
    for feature, count in enumerate(levels):
        values[:, feature] = rng.choice([*codes_of(count), -1, -0.5, 1.5, count, 2**24, 1e12], n_rows)
    odd = rng.random(values.shape) < 0.15
    values[odd] = rng.choice([*EXTREMES, *[np.nan] * 10], odd.sum())
    return values


def sparse_table(values):
    """Even columns leave out their missing cells, and odd ones their zeros."""
    absent = np.where(np.arange(values.shape[1]) % 2, 0, np.nan).astype(np.float32)
    stored = np.where(np.isnan(absent), ~np.isnan(values), values != 0)
    starts = np.concatenate([[0], np.cumsum(stored.sum(axis=1))]).astype(np.int64)
    return SparseTable(starts, np.nonzero(stored)[1].astype(np.int32), values[stored], absent)


def tables_of(values):
    return [DenseTable(values), DenseTable(np.asfortranarray(values)), sparse_table(values)]


def goes_right(tree, node, values):
    column = values[..., node["feature"]]
    if node["category_count"]:
        codes = tree.categories[node["category_start"] :][: node["category_count"]]
        present = np.isin(np.floor(column), codes)
    else:
        present = ~(column < node["value"])
    return np.where(np.isnan(column), not node["default_left"], present)


def naive_leaves(tree, values):
    at = np.zeros(len(values), int)
    for index in np.flatnonzero(tree.nodes["left"] >= 0):  # parents come before their children
        node, here = tree.nodes[index], np.flatnonzero(at == index)
        at[here] = np.where(goes_right(tree, node, values[here]), node["right"], node["left"])
    return at


def node_outputs(forest, index, n_outputs):
    """Nodes by outputs."""
    tree = forest.trees[index]
    if tree.vectors is not None:
        return tree.vectors * forest.weights[index]
    return (
        np.outer(tree.nodes["value"], np.arange(n_outputs) == forest.outputs[index]) * forest.weights[index]
    )


def naive_margins(forest, values, start):
    margins = start.copy()
    for index, tree in enumerate(forest.trees):
        with np.errstate(all="ignore"):
            margins += node_outputs(forest, index, start.shape[1])[naive_leaves(tree, values)]
    return margins


def expected_margin(forest, n_outputs, row, known):
    """The mean margin when the features outside `known` follow the cover."""

    def below(tree, outputs, index):
        node = tree.nodes[index]
        if node["left"] < 0:
            return outputs[index].astype(float)
        if node["feature"] in known:
            return below(tree, outputs, node["right"] if goes_right(tree, node, row) else node["left"])
        children = node["left"], node["right"]
        return sum(
            tree.nodes["cover"][child] / node["cover"] * below(tree, outputs, child) for child in children
        )

    with np.errstate(all="ignore"):
        return sum(below(tree, node_outputs(forest, t, n_outputs), 0) for t, tree in enumerate(forest.trees))


def subsets(items):
    return [frozenset(part) for size in range(len(items) + 1) for part in itertools.combinations(items, size)]


def shapley_values(worth, players, given=frozenset()):
    """From the definition, as players by outputs. `worth` maps each coalition to its value."""
    return {
        player: sum(
            (worth[given | others | {player}] - worth[given | others])
            / (len(players) * math.comb(len(players) - 1, len(others)))
            for others in subsets([each for each in players if each != player])
        )
        for player in players
    }
