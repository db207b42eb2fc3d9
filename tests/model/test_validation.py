import json

import pytest

from hornbeam.errors import XGBoostError
from hornbeam.model.dumps import get_dump
from hornbeam.model.formats import from_bytes
from hornbeam.model.limits import MAX_DEPTH
from tests.model.fuzz import fuzz
from tests.model.support import FIXTURES, document

BODY = "gradient_booster/model"
TREE = f"{BODY}/trees/0"


def edited(name, path, value):
    root = document(name)
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("/"))
    parent = root["learner"]
    for step in steps:
        parent = parent[step]
    parent[last] = value
    return json.dumps(root).encode()


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (f"{TREE}/left_children/1", 99, "node 1 of tree 0, a child index is out of range"),
        (f"{TREE}/left_children/1", -2, "out of range"),
        (f"{TREE}/left_children/1", 2**32 + 3, "out of range"),
        (f"{TREE}/left_children/1", 0, "cycle"),
        (f"{TREE}/left_children/1", 3.0, "integers"),
        (f"{TREE}/right_children/1", 0, "right child"),
        (f"{TREE}/right_children/3", 5, "right child"),
        (f"{TREE}/parents/3", 2, "parents"),
        (f"{TREE}/split_indices/0", 3, "feature"),
        (f"{TREE}/split_indices/0", -1, "feature"),
        (f"{TREE}/split_conditions", [1.0], "split_conditions"),
        (f"{TREE}/split_type/0", 0, "split_type"),
        (f"{TREE}/categories/0", -1, "category is out of range"),
        (f"{TREE}/categories/0", 2**24, "category is out of range"),
        (f"{TREE}/categories_sizes/0", 2**30, "categories_sizes"),
        (f"{TREE}/categories_segments/0", 1, "categories_segments"),
        (f"{TREE}/categories_nodes/0", 7, "categories_nodes"),
        (f"{TREE}/tree_param/num_nodes", "2000000000", "num_nodes"),
        (f"{TREE}/tree_param/num_deleted", "2", "num_deleted"),
        (f"{TREE}/id", 1, "id"),
        (f"{BODY}/tree_info/0", 1, "tree_info"),
        (f"{BODY}/iteration_indptr", [0, 3, 2], "rounds"),
        (f"{BODY}/weight_drop", [1.0], "weight_drop"),
        (f"{BODY}/gbtree_model_param/num_trees", "3", "num_trees"),
        ("learner_model_param/num_feature", "4000000000", "num_feature"),
        ("learner_model_param/num_class", "4000000000", "num_class"),
        ("learner_model_param/base_score", "[1,2]", "base_score"),
        ("feature_names", ["a"], "feature_names"),
        ("attributes", {"hornbeam": '{"version": 99}'}, "newer"),
        ("attributes", {"hornbeam": "{"}, "private entry"),
    ],
)
def test_malformed_models_are_refused_by_name(path, value, words):
    with pytest.raises(XGBoostError, match=words):
        from_bytes(edited("categories", path, value))


def test_sets_of_categories_are_sorted_and_cannot_repeat():
    def first_set(codes):
        tree = document()["learner"]["gradient_booster"]["model"]["trees"][0]
        tree["categories"][: tree["categories_sizes"][0]] = codes
        tree["categories_segments"][1:] = [
            start + len(codes) - tree["categories_sizes"][0] for start in tree["categories_segments"][1:]
        ]
        tree["categories_sizes"][0] = len(codes)
        return from_bytes(edited("categories", TREE, tree)).forest.trees[0].categories[: len(codes)].tolist()

    assert first_set([2, 0, 1]) == [0, 1, 2]
    with pytest.raises(XGBoostError, match="repeated"):
        first_set([0, 1, 1])
    with pytest.raises(XGBoostError, match="out of range"):
        first_set([0, 2**24, 1])


def test_shared_children_are_refused():
    root = document()
    tree = root["learner"]["gradient_booster"]["model"]["trees"][0]
    tree["left_children"][2], tree["right_children"][2] = 3, 4
    with pytest.raises(XGBoostError, match="shared"):
        from_bytes(json.dumps(root).encode())


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_truncated_files_are_refused(suffix):
    content = (FIXTURES / "xgboost-3.1.2" / f"categories.{suffix}").read_bytes()
    for size in [*range(0, len(content), 7), len(content) - 1]:
        with pytest.raises(XGBoostError, match="Invalid model"):
            from_bytes(content[:size])


@pytest.mark.parametrize(
    "content",
    [
        b'{"a":' + b"[" * 10**5,
        b"{i\1a" + b"[" * 10**5,
        b"{i\1a[#L\x7f" + b"\xff" * 7,
        b"{i\1a[$Z#i\1}",
        b"binf",
    ],
    ids=["deep json", "deep ubjson", "long array", "empty items", "old binary"],
)
def test_nonsense_is_refused(content):
    with pytest.raises(XGBoostError, match="Invalid model"):
        from_bytes(content)


def chain(depth):
    """A model whose first tree splits only its right children."""
    size = 2 * depth + 1
    left = [index + 1 if index % 2 == 0 and index < size - 1 else -1 for index in range(size)]
    tree = document("pruned")["learner"]["gradient_booster"]["model"]["trees"][0]
    tree = {key: [0] * size if isinstance(value, list) and value else value for key, value in tree.items()}
    tree["tree_param"] |= {"num_nodes": str(size), "num_deleted": "0"}
    tree["left_children"], tree["right_children"] = left, [child + (child > 0) for child in left]
    tree["parents"] = [(index - 1) // 2 * 2 for index in range(size)]
    return edited("pruned", TREE, tree)


def test_depth_is_limited_but_not_by_recursion():
    assert from_bytes(chain(MAX_DEPTH)).n_rounds == 2
    assert get_dump(from_bytes(chain(1500)))[0].count("leaf") == 1501
    with pytest.raises(XGBoostError, match="depth"):
        from_bytes(chain(MAX_DEPTH + 1))


def test_damaged_models_are_refused_or_sound():
    assert 100 < fuzz(2000) < 1500
