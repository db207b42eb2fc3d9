"""Write the model files and their libraries' predictions: python -m tests.importers.make_fixtures"""

import json

import catboost
import lightgbm
import pandas as pd

from tests.importers.support import FIXTURES, classes_from, fixture_rows, make_rows

if __name__ == "__main__":
    X, signal = make_rows(0)
    frame = pd.DataFrame(X).astype({4: "category"}).rename(columns=lambda at: f"x{at}")
    params = {"objective": "binary", "num_leaves": 6, "min_data_per_group": 5, "verbose": -1}
    booster = lightgbm.train(params, lightgbm.Dataset(frame, classes_from(signal, 2)), 3)
    booster.save_model(FIXTURES / "lightgbm.txt")
    expected = {"lightgbm.txt": booster.predict(fixture_rows()).tolist()}
    for policy in ("SymmetricTree", "Lossguide"):
        model = catboost.CatBoostClassifier(
            2, depth=3, grow_policy=policy, verbose=0, allow_writing_files=False, thread_count=1
        ).fit(X, classes_from(signal, 3))
        for key in set(model.get_metadata()) - {"params", "class_params"}:
            del model.get_metadata()[key]
        model.get_metadata()["params"] = json.dumps({"loss_function": {"type": "MultiClass", "params": {}}})
        for kind in ("cbm", "json"):
            model.save_model(str(FIXTURES / (name := f"catboost-{policy.lower()}.{kind}")), format=kind)
            expected[name] = model.predict_proba(fixture_rows()).tolist()
    (FIXTURES / "expected.json").write_text(json.dumps(expected) + "\n")
