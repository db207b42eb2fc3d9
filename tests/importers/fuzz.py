"""Feed damaged files to `import_model`. Each must be refused clearly, or give a model that scores.

A long run under a memory cap: (ulimit -v 2000000; python -m tests.importers.fuzz 100000)
"""

import json
import random
import re
import sys
import warnings

import numpy as np

import hornbeam
from hornbeam.errors import XGBoostError
from hornbeam.interpret import shap_values
from tests.importers.support import FIXTURES
from tests.model.fuzz import INTEGERS, damage_bytes, damage_structure

NAMES = sorted(path.name for path in FIXTURES.iterdir() if path.name != "expected.json")
WORDS = [*map(str, INTEGERS), "", "nan", "inf", "-inf", "1e300", "0.5", "x", "1 1", "9" * 400]


def damaged(name, rng):
    content = (FIXTURES / name).read_bytes()
    if name.endswith(".json") and rng.random() < 0.8:
        damage_structure(document := json.loads(content), rng)
        return json.dumps(document).encode()
    if name.endswith(".txt") and rng.random() < 0.8:
        word = rng.choice(
            list(re.finditer(rb"(?<=[= :])[^= :\n]+", content[: content.index(b"end of trees")]))
        )
        return content[: word.start()] + rng.choice(WORDS).encode() + content[word.end() :]
    return damage_bytes(content, rng)


def run(name, count, seed=0):
    """Return how many damaged copies were refused."""
    n_refused = 0
    for trial in range(count):
        content = damaged(name, random.Random(f"{name} {seed} {trial}"))
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                model = hornbeam.import_model(content)
            except XGBoostError:
                n_refused += 1
                continue
        booster = model if isinstance(model, hornbeam.Booster) else model.get_booster()
        rows = np.random.default_rng(0).normal(size=(3, booster.num_features()))
        assert len(booster.inplace_predict(rows)) == 3
        assert len(booster.get_dump()) == booster.learner.model.forest.n_trees
        assert len(shap_values(booster, rows, X_background=rows)[0]) == 3
    return n_refused


if __name__ == "__main__":
    for each in NAMES:
        print(each, run(each, int(sys.argv[1]) // len(NAMES), seed=1), "refused")
