import pickle

import numpy as np
import pytest

from hornbeam.model.forest import Forest
from hornbeam.model.tree import NODE, Tree


def leaf(value, vectors=None):
    nodes = np.zeros(1, NODE)
    nodes["left"] = nodes["right"] = nodes["parent"] = -1
    nodes["value"] = value
    return Tree(nodes, np.empty(0, np.int32), vectors)


def leaves(forest):
    return forest.flat.nodes["value"].tolist()


def test_appending_changes_no_other_forest():
    trunk = Forest().appended([(leaf(1), 0)])
    first = trunk.appended([(leaf(2), 0)])
    second = trunk.appended([(leaf(3), 0)], weight=0.5)
    longer = first.appended([(leaf(4), 0)])
    assert [leaves(each) for each in (trunk, first, second, longer)] == [[1], [1, 2], [1, 3], [1, 2, 4]]
    assert second.weights.tolist() == [1, 0.5]
    assert not first.is_weighted


def test_slices_take_whole_rounds_and_can_be_pickled():
    forest = Forest()
    for index in range(5):
        forest = forest.appended([(leaf(index), 0), (leaf(-index), 1)], weight=index)
    part = pickle.loads(pickle.dumps(forest.sliced(1, 5, 2)))
    assert leaves(part) == [1, -1, 3, -3]
    assert part.outputs.tolist() == [0, 1, 0, 1]
    assert part.weights.tolist() == [1, 1, 3, 3]
    assert part.round_starts.tolist() == [0, 2, 4]
    with pytest.raises(IndexError, match="out of range"):
        forest.sliced(0, 6)


def test_each_tree_keeps_its_leaf_shape_when_flattened():
    forest = Forest().appended([(leaf(1), 0)]).appended([(leaf(0, np.ones((1, 2), np.float32)), 0)])
    scalar, vector = forest.flat.split()
    assert forest.has_vector_leaves
    assert scalar.vectors is None
    assert vector.vectors.tolist() == [[1, 1]]
