"""Model files, which need neither LightGBM nor CatBoost."""

import json
import subprocess
import sys

import pytest

import hornbeam
from hornbeam.core import XGBoostError
from tests.importers import fuzz
from tests.importers.support import FIXTURES, assert_close, fixture_rows

EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
LIGHTGBM = (FIXTURES / "lightgbm.txt").read_text()


def predictions(source):
    model = hornbeam.import_model(source)
    return (model.inplace_predict if isinstance(model, hornbeam.Booster) else model.predict_proba)(
        fixture_rows()
    )


@pytest.mark.parametrize("name", EXPECTED)
def test_files_predict_as_their_library_did(name):
    path = FIXTURES / name
    content = path.read_bytes()
    as_on_windows = [] if name.endswith(".cbm") else [b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n")]
    for source in (path, str(path), content, bytearray(content), *as_on_windows):
        assert_close(predictions(source), EXPECTED[name])


def test_the_text_of_a_lightgbm_model():
    assert_close(predictions(LIGHTGBM), EXPECTED["lightgbm.txt"])


def test_no_other_library_is_imported():
    code = (
        "import sys, hornbeam\n"
        "sys.modules.update(dict.fromkeys(['lightgbm', 'catboost', 'sklearn', 'scipy', 'pandas']))\n"
        "print(len([hornbeam.import_model(path) for path in sys.argv[1:]]))"
    )
    paths = [FIXTURES / name for name in EXPECTED]
    assert int(subprocess.check_output([sys.executable, "-c", code, *paths])) == len(paths)


@pytest.mark.parametrize("name", EXPECTED)
def test_other_loaders_name_import_model(name):
    for load in (hornbeam.load_estimator, lambda path: hornbeam.Booster(model_file=path)):
        with pytest.raises(XGBoostError, match=rf"(?i)is a {name[:8]} model. `hornbeam.import_model"):
            load(FIXTURES / name)


def test_the_command_line_names_import_model(tmp_path):
    (table := tmp_path / "rows.csv").write_text("a\n1\n")
    command = [sys.executable, "-m", "hornbeam", "predict", FIXTURES / "lightgbm.txt", table]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode
    assert "import_model" in result.stderr


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not a model file"),
        (b'{"learner": {}}', "load_estimator"),
        (b"\x80\x04", "pickle"),
        (b'{"name":"tree","version":"v4"}', "dump_model"),
        (LIGHTGBM[:900], "cut short"),
        (LIGHTGBM[:-300], "cut short"),
        (LIGHTGBM[: LIGHTGBM.index("categorical:[")], "cut short"),
        (LIGHTGBM[:-5], "cannot be parsed"),
        (LIGHTGBM.replace("version=v4", "version=v5"), "version 'v5'"),
        (LIGHTGBM.replace("left_child=", "left_child=0 ", 1), "In tree 0.*left_child has a wrong size"),
        (LIGHTGBM.replace("right_child=", "right_child=0 0 0 0 0\nunused="), "cycle"),
        (LIGHTGBM.replace("split_feature=", "split_feature=6 0 0 0 0\nunused="), "feature is out of range"),
        ((FIXTURES / "catboost-lossguide.cbm").read_bytes()[:-40], "cut short"),
    ],
    ids=lambda each: each if isinstance(each, str) and len(each) < 50 else "",
)
def test_wrong_files_are_refused(content, words):
    with pytest.raises(XGBoostError, match=words):
        hornbeam.import_model(content)


@pytest.mark.parametrize(
    "change",
    [
        {"thresholds": [[0, "2 1"]]},
        {"thresholds": [[6, "1"]]},
        {"thresholds": [[0, "nan"]]},
        {"by_value": [0]},
    ],
)
def test_saved_rules_are_checked(change):
    document = json.loads(hornbeam.import_model(LIGHTGBM).save_raw("json"))
    entry = json.loads(document["learner"]["attributes"]["hornbeam"])
    assert entry["version"] == 2  # which version 0.1.0 refuses, rather than ignore the rules
    entry["schema"]["rules"] |= change
    document["learner"]["attributes"]["hornbeam"] = json.dumps(entry)
    with pytest.raises(XGBoostError, match="stored schema is invalid"):
        hornbeam.Booster(model_file=json.dumps(document).encode())


@pytest.mark.parametrize("name", fuzz.NAMES)
def test_damaged_files(name):
    assert 0 < fuzz.run(name, 60) < 60
