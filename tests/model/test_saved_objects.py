import json
import pickle

import numpy as np
import pytest

import hornbeam as hb
from tests.model.saved_objects import FIXTURES, MISSING, ROWS, answers, frame

SAVED = sorted(path for path in FIXTURES.glob("saved-*/*") if path.stem != "expected")


def test_this_version_has_left_its_fixtures():
    assert (FIXTURES / f"saved-{hb.__version__}" / "expected.json").exists()


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_what_any_version_saved_opens_predicts_and_trains_on(path):
    if path.suffix == ".pkl":
        model = pickle.loads(path.read_bytes())
    else:
        model = getattr(hb, path.stem)()
        model.load_model(path)
    found = answers(model)
    for method, expected in json.loads(path.with_name("expected.json").read_text())[path.stem].items():
        if isinstance(expected[0], str):
            assert found[method] == expected
        else:
            np.testing.assert_allclose(found[method], expected, rtol=1e-6)

    booster = model if isinstance(model, hb.Booster) else model.get_booster()
    longer = hb.train({}, hb.DMatrix(frame(), ROWS % 3, missing=MISSING), 1, xgb_model=booster)
    assert longer.num_boosted_rounds() == booster.num_boosted_rounds() + 1
