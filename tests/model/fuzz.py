"""Feed damaged models to the reader. Each must be refused clearly, or load as a sound model.

A long run under a memory cap: (ulimit -v 2000000; python -m tests.model.fuzz 100000)
"""

import json
import random
import sys
import warnings

import numpy as np

from hornbeam.errors import XGBoostError
from hornbeam.model import ubjson
from hornbeam.model.extensions import PRIVATE_ATTRIBUTE
from hornbeam.model.formats import from_bytes, to_bytes
from tests.model.support import FIXTURES, OLD_FILES

INTEGERS = [-(2**63), -(2**31), -2, -1, 0, 1, 2, 3, 5, 7, 127, 255, 2**24, 2**31 - 1, 2**32, 2**63 - 1]
VALUES = [*INTEGERS, *map(str, INTEGERS), 0.5, float("nan"), float("inf"), None, True, "", "[]", "c", [], {}]


def damage_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at, size = rng.randrange(len(content) + 1), rng.choice([1, 1, 4, 8, 60])
        source = rng.randrange(len(content) + 1)
        match rng.randrange(12):
            case 0:
                del content[at:]
            case 1:
                del content[at : at + size]
            case 2:
                content[at:at] = content[source : source + size]
            case 3 | 4:
                content[at : at + size] = content[source : source + size]
            case 5 | 6:
                content[at : at + 8] = rng.choice(INTEGERS).to_bytes(8, signed=True)
            case _:
                content[at : at + 1] = [rng.choice([rng.randrange(256), *b"\0\1\2\xff0129-[{LS"])]
    return bytes(content)


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damage_structure(document, rng):
    parent, key = rng.choice(list(places(document)))
    match rng.randrange(8):
        case 0:
            del parent[key]
        case 1:
            parent[key] = [parent[key]] * 2
        case 2 if isinstance(parent, list):
            parent.append(parent[key])
        case 3 | 4 | 5 if isinstance(parent[key], int):
            parent[key] += rng.choice([-2, -1, 1, 2])
        case _:
            parent[key] = rng.choice(VALUES)
    return document


def damage(content, rng):
    if not content.startswith(b'{"') or rng.random() < 0.2:
        return damage_bytes(content, rng)
    document = json.loads(content)
    attributes = document["learner"]["attributes"]
    if PRIVATE_ATTRIBUTE in attributes and rng.random() < 0.5:
        entry = damage_structure(json.loads(attributes[PRIVATE_ATTRIBUTE]), rng)
        attributes[PRIVATE_ATTRIBUTE] = json.dumps(entry)
    else:
        damage_structure(document, rng)
    return json.dumps(document).encode() if rng.random() < 0.7 else ubjson.encode(document)


def check_sound(model):
    """What kernels rely on, checked node by node."""
    forest = model.forest
    assert model.base_score.shape == (model.n_outputs,)
    assert model.schema.categorical.shape == (model.n_features,)
    assert len(forest.outputs) == len(forest.weights) == forest.n_trees == forest.round_starts[-1]
    if model.linear:
        assert model.linear.coefficients.shape == (model.n_features, model.n_outputs)
    for tree, output in zip(forest.trees, forest.outputs, strict=True):
        assert 0 <= output < model.n_outputs
        assert tree.vectors is None or tree.vectors.shape == (len(tree.nodes), model.n_outputs)
        reached = {0}
        for index, (left, right, _, feature, *_, start, count, _) in enumerate(tree.nodes.tolist()):
            if left == -1:
                assert (right, feature, count) == (-1, 0, 0)
                continue
            assert index in reached
            assert not reached & {left, right}
            reached |= {left, right}
            assert index < left == right - 1 < len(tree.nodes) - 1
            assert tree.nodes["parent"][left] == tree.nodes["parent"][right] == index
            assert 0 <= feature < model.n_features
            assert 0 <= start <= start + count <= len(tree.categories)
            assert (np.diff(tree.categories[start : start + count], prepend=-1, append=2**24) > 0).all()


def fuzz(count, seed=0):
    """Return how many damaged models still loaded."""
    rng = random.Random(seed)
    older = [path.read_bytes() for path in OLD_FILES]
    own = [path.read_bytes() for path in sorted(FIXTURES.glob("hornbeam-*/*"))]
    loaded = 0
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        warnings.simplefilter("ignore", UserWarning)
        for _ in range(count):
            try:
                model = from_bytes(damage(rng.choice(rng.choice([older, own])), rng))
            except XGBoostError:
                continue
            check_sound(model)
            if model.n_features < 1000:
                from_bytes(to_bytes(model, rng.choice(["json", "ubj"])))
            loaded += 1
    return loaded


if __name__ == "__main__":
    print(fuzz(*map(int, sys.argv[1:])), "loaded, and the rest were refused")
