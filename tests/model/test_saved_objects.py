import importlib
import inspect
import io
import json
import pickle
import warnings

import joblib
import numpy as np
import pytest

import hornbeam as hb
from hornbeam.api.old_pickles import _OLD_MODULES
from tests import processes
from tests.model import saved_objects
from tests.model.saved_objects import FIXTURES, MISSING, ROWS, answers, are_alike, dated_frame, frame, target

pytestmark = pytest.mark.filterwarnings("ignore:.*is deprecated:FutureWarning")

SAVED = sorted(path for path in FIXTURES.glob("saved-*/*") if path.stem != "expected")
PICKLES = [path for path in SAVED if path.suffix in (".pkl", ".pkl0", ".joblib")]
PUBLIC_MODULES = {"hornbeam"} | {
    f"hornbeam.{name}"
    for name in "auto callback collective core dask errors objective report sklearn tracker training".split()  # noqa: SIM905
}


def each_of(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.name}")


def load(path):
    if path.stem.startswith("Dask"):
        pytest.importorskip("distributed")
    if path in PICKLES:
        return joblib.load(path) if path.suffix == ".joblib" else pickle.loads(path.read_bytes())
    if path.suffix == ".buffer":
        return hb.DMatrix(path)
    model = getattr(hb, path.stem.partition("-")[0])()
    model.load_model(path)
    return model


def expected_of(path):
    return json.loads(path.with_name("expected.json").read_text())[path.stem]


def private_names_in(content):
    """The names inside hornbeam that a pickle holds, and that a later version would be free to move."""
    found = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            if module.partition(".")[0] == "hornbeam" and (module not in PUBLIC_MODULES or name[0] == "_"):
                found.add(f"{module}.{name}")
            return super().find_class(module, name)

    Watcher(io.BytesIO(content)).load()
    return found


@pytest.fixture(scope="module")
def fresh_matrices():
    return saved_objects.matrices()


def test_this_version_has_left_its_fixtures():
    assert (FIXTURES / f"saved-{hb.__version__}" / "expected.json").exists()


@each_of(SAVED)
def test_what_any_version_saved_opens_and_answers_alike(path):
    saved = load(path)
    assert are_alike(answers(saved), expected_of(path))
    assert are_alike(answers(pickle.loads(pickle.dumps(saved))), expected_of(path))


@each_of([path for path in SAVED if path.stem.startswith(("Booster", "XGB"))])
def test_a_saved_model_trains_on(path):
    model = load(path)
    booster = model if isinstance(model, hb.Booster) else model.get_booster()
    rows = hb.DMatrix(dated_frame()[booster.feature_names], ROWS % 2)
    assert hb.train({}, rows, 1, xgb_model=booster).num_boosted_rounds() == booster.num_boosted_rounds() + 1


@each_of([path for path in SAVED if path.stem.startswith("DMatrix")])
def test_a_saved_matrix_gives_the_trees_of_a_new_one(path, fresh_matrices):
    old, new = load(path), fresh_matrices[path.stem]
    params = {"objective": "rank:pairwise"} if len(new.get_group()) else {"colsample_bynode": 0.7}
    from_old, from_new = (hb.train(params, each, 2) for each in (old, new))
    assert from_old.get_dump(with_stats=True) == from_new.get_dump(with_stats=True)
    np.testing.assert_array_equal(from_new.predict(old), from_new.predict(new))


def test_a_pickled_matrix_keeps_its_class_settings_and_attributes():
    folder = FIXTURES / "saved-0.1.0"
    assert type(load(folder / "DMatrix-subclass.pkl")) is saved_objects.Tagged
    old = load(folder / "DMatrix-trained-on.pkl")
    for matrix in (old, pickle.loads(pickle.dumps(old))):
        assert type(matrix) is hb.DMatrix
        assert (matrix.missing, matrix.nthread, matrix.silent) == (MISSING, 1, True)
        assert matrix.note == "the caller's own"


def test_pickled_categories_still_code_a_matrix():
    rows = dated_frame().query("shop == 'shop 3'")
    matrix = hb.DMatrix(rows, feature_types=load(FIXTURES / "saved-0.1.0/categories.pkl"))
    assert set(matrix.get_data().toarray()[:, 3]) == {3}


def test_pickled_callbacks_work_in_another_fit(capsys):
    model = load(FIXTURES / "saved-0.1.0/callbacks.pkl")
    before = model.predict(frame())
    model.fit(frame(), target(), eval_set=[(frame(), target())], verbose=False)
    np.testing.assert_array_equal(model.predict(frame()), before)
    assert "[2]\tvalidation_0-rmse" in capsys.readouterr().out


@pytest.mark.parametrize(
    "name",
    "Booster.pkl DMatrix-dates.joblib DMatrix-sparse.pkl0 callbacks.joblib AutoClassifier.pkl "  # noqa: SIM905
    "cv-checkpoint.pkl categories.pkl Evaluation.pkl".split(),
)
def test_a_pickle_opens_in_a_process_that_has_not_imported_hornbeam(name):
    path = FIXTURES / "saved-0.1.0" / name
    code = """
        import pickle, sys
        assert "hornbeam" not in sys.modules
        load = __import__("joblib").load if sys.argv[1].endswith("joblib") else pickle.load
        print(type(load(open(sys.argv[1], "rb"))).__name__)
    """
    assert processes.run(code, path, prelude="")[0].strip() == type(load(path)).__name__


@pytest.mark.parametrize("module", _OLD_MODULES)
def test_every_old_name_leads_somewhere(module):
    if module.startswith("dask"):
        pytest.importorskip("distributed")
    old = importlib.import_module(f"hornbeam.{module}")
    assert [name for name in _OLD_MODULES[module] if not hasattr(old, name)] == []


def test_only_the_old_names_are_served():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("hornbeam.boosters")
    assert not hasattr(importlib.import_module("hornbeam.booster"), "DMatrix")


def test_no_new_pickle_names_a_private_module(fresh_matrices):
    with warnings.catch_warnings(action="ignore"):
        fresh = saved_objects.models() | fresh_matrices | saved_objects.others()
    del fresh["functions"]  # not instances of any class
    found = {name: private_names_in(pickle.dumps(each)) for name, each in fresh.items()}
    assert {name: each for name, each in found.items() if each} == {}


@pytest.mark.parametrize("module", sorted(PUBLIC_MODULES))
def test_every_public_class_is_pickled_under_a_public_name(module):
    if module.endswith("dask"):
        pytest.importorskip("distributed")
    public = importlib.import_module(module)
    members = [getattr(public, name) for name in getattr(public, "__all__", vars(public))]
    assert private_names_in(pickle.dumps(list(filter(inspect.isclass, members)))) == set()
