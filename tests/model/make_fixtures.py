"""Save tiny models, with their margins, from whichever XGBoost is first on the path.

PYTHONPATH=folder/with/an/old/xgboost python tests/model/make_fixtures.py
"""

import json
from pathlib import Path

import numpy as np
import xgboost

CASES = {
    "categories": {"tree_method": "hist", "max_cat_to_onehot": 1},
    "dart": {"booster": "dart", "one_drop": 1},
    "forest": {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2, "max_depth": 1},
    "linear": {"booster": "gblinear", "objective": "multi:softprob", "num_class": 3},
    "pruned": {"tree_method": "exact", "gamma": 4, "max_depth": 3},
    "vector": {"tree_method": "hist", "multi_strategy": "multi_output_tree"},
}


def main():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(size=(60, 2)).round(2), rng.integers(0, 5, 60)])
    signal = rows[:, 0] + 2 * (rows[:, 2] % 2)
    rows[::7, 1] = np.nan
    folder = Path(__file__).parent / "fixtures" / f"xgboost-{xgboost.__version__}"
    folder.mkdir(exist_ok=True)
    margins = {}
    for name, params in CASES.items():
        if name == "vector" and xgboost.__version__ < "2":
            continue
        labels = rows[:, 2] % 3 if "num_class" in params else signal
        matrix = xgboost.DMatrix(
            rows,
            np.column_stack([signal, rows[:, 0]]) if name == "vector" else labels,
            feature_types=["q", "q", "c"] if name == "categories" else None,
            enable_categorical=True,
        )
        booster = xgboost.train({"max_depth": 2, "nthread": 1, "base_score": 0.25, **params}, matrix, 2)
        for suffix in ("json", "ubj"):
            booster.save_model(folder / f"{name}.{suffix}")
        margins[name] = booster.predict(matrix, output_margin=True)[:8].tolist()
    (folder / "expected.json").write_text(json.dumps({"rows": rows[:8].tolist(), "margins": margins}))


if __name__ == "__main__":
    main()
