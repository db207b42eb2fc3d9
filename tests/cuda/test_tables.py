"""Binning on the device, and arrays that other libraries keep there."""

import pickle

import numpy as np
import pytest

import hornbeam as hb
from hornbeam.binning.binner import bin_like, bin_table
from hornbeam.binning.cuda.binner import bin_like_on_device, bin_on_device
from hornbeam.data.cuda.table import DeviceTable
from hornbeam.data.reading import on_host
from hornbeam.data.table import DenseTable
from hornbeam.runtime.threads import ThreadPool

CATEGORICAL = np.arange(9) >= 7


class Foreign:
    """Another library's view of an array on the device."""

    def __init__(self, device, whole, view=lambda array: array):
        self._memory, part = device.upload(whole), view(whole)
        start = self._memory.address + part.ctypes.data - whole.ctypes.data
        self.__cuda_array_interface__ = part.__array_interface__ | {"data": (start, False)}


@pytest.fixture
def no_downloads(monkeypatch):
    monkeypatch.setattr(DeviceTable, "values", property(lambda self: pytest.fail("a trip through the host")))


def assert_same_bins(found, expected):
    for name in ("starts", "values", "minima"):
        np.testing.assert_array_equal(getattr(found.cuts, name), getattr(expected.cuts, name))
    np.testing.assert_array_equal(found.columns, expected.columns)
    np.testing.assert_array_equal(found.codes.data, expected.codes.data[: len(found.codes.data)])


@pytest.mark.parametrize(
    ("max_bin", "order", "is_weighted"), [(256, "C", False), (16, "F", True), (400, "C", True)]
)
def test_cuts_and_codes_are_the_cpus(table, device, max_bin, order, is_weighted, monkeypatch):
    if order == "F":
        monkeypatch.setattr("hornbeam.binning.cuda.binner._SKETCH_BYTES", 3 << 20)  # several blocks
    own, other = DenseTable(np.asarray(table[0], order=order)), DenseTable(table[0] * 3 - 1)
    weights = np.abs(table[1].round()) if is_weighted else None
    expected = bin_table(own, CATEGORICAL, weights, max_bin, ThreadPool(1))
    assert_same_bins(bin_on_device(own, device, CATEGORICAL, weights, max_bin), expected)
    assert_same_bins(
        bin_like_on_device(other, device, expected.cuts), bin_like(other, expected.cuts, ThreadPool(1))
    )


@pytest.mark.parametrize(
    ("dtype", "view"),
    [
        (np.float32, lambda array: array),
        (np.float32, lambda array: array[1::2, 1:]),
        (np.float64, lambda array: array),
        (np.int16, lambda array: array),
    ],
)
@pytest.mark.parametrize("matrix_class", [hb.DMatrix, hb.QuantileDMatrix])
@pytest.mark.usefixtures("no_downloads")
def test_arrays_on_the_device_stay_there(table, device, dtype, view, matrix_class):
    whole = np.nan_to_num(table[0], nan=-99, posinf=50).astype(dtype)
    X, y = view(whole), np.ascontiguousarray(view(np.tile(table[1], (2, 1)).T)[:, 0])
    options = {"missing": -99, "feature_types": ["q"] * (X.shape[1] - 1) + ["c"]}
    given = matrix_class(Foreign(device, whole, view), Foreign(device, y), **options)
    found = hb.train({"device": "cuda", "max_depth": 2}, given, 1)
    expected = hb.train({"max_depth": 2}, matrix_class(X, y, **options), 1)
    assert found.get_dump(with_stats=True) == expected.get_dump(with_stats=True)
    predictions = found.inplace_predict(Foreign(device, whole, view), missing=-99)
    np.testing.assert_array_equal(on_host(predictions), expected.inplace_predict(X))


@pytest.mark.parametrize(
    "view", [lambda array: array[::-1], lambda array: array.T[:, :40], lambda array: array[:0]]
)
def test_the_host_can_read_any_view(table, device, view):
    matrix, expected = hb.DMatrix(Foreign(device, table[0], view)), hb.DMatrix(view(table[0]))
    for each in (matrix, pickle.loads(pickle.dumps(matrix))):
        np.testing.assert_array_equal(each.get_data().toarray(), expected.get_data().toarray())


def test_close_values_stay_apart(device):
    X, y = 1_760_000_000 + np.arange(100.0)[:, None], np.arange(100) >= 50
    model = hb.XGBClassifier(n_estimators=1, device="cuda").fit(Foreign(device, X), Foreign(device, y))
    np.testing.assert_array_equal(model.predict(Foreign(device, X)), y)


def test_bad_codes_are_refused(device):
    matrix = hb.DMatrix(Foreign(device, np.float32([[0], [1.5]])), [0, 1], feature_types=["c"])
    with pytest.raises(ValueError, match="Invalid categorical value"):
        hb.train({"device": "cuda"}, matrix, 1)


def test_the_cpu_can_train_on_bins_from_the_device(table, device):
    X, y = table
    found = hb.train({}, hb.QuantileDMatrix(Foreign(device, X), y), 2)
    assert found.get_dump() == hb.train({}, hb.DMatrix(X, y), 2).get_dump()


@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.usefixtures("no_downloads")
def test_cupy_and_pytorch(table, device, library):
    module = pytest.importorskip(library) if device.is_real else pytest.skip("needs a GPU")
    move = module.asarray if library == "cupy" else lambda array: module.as_tensor(array, device="cuda")
    X, y = table[0], table[1] > 0
    model = hb.XGBClassifier(n_estimators=5, device="cuda").fit(
        move(X), move(y), eval_set=[(move(X), move(y))]
    )
    expected = hb.XGBClassifier(n_estimators=5).fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(model.predict_proba(move(X)), expected)
    kept = model.get_booster().inplace_predict(move(X))
    assert hasattr(kept, "__cuda_array_interface__")
    np.testing.assert_array_equal(on_host(kept), expected[:, 1])


def test_batches_folds_and_explanations_take_arrays_on_the_device(table, device):
    X, y = table[0][:300, :3].copy(), table[1][:300]

    class Halves(hb.DataIter):
        def reset(self):
            self.starts = [0, 150]

        def next(self, input_data):
            if self.starts:
                rows = slice(self.starts[0], self.starts.pop(0) + 150)
                input_data(data=Foreign(device, X[rows]), label=Foreign(device, y[rows]))
                return True
            return False

    expected, halves = hb.train({}, hb.DMatrix(X, y), 2), Halves()
    halves.reset()
    assert hb.train({}, hb.QuantileDMatrix(halves), 2).get_dump() == expected.get_dump()
    given = hb.DMatrix(Foreign(device, X), y)
    assert hb.cv({}, given, 2, as_pandas=False) == hb.cv({}, hb.DMatrix(X, y), 2, as_pandas=False)
    for kind in ("pred_leaf", "pred_contribs", "pred_interactions"):
        found = expected.predict(given, **{kind: True})
        np.testing.assert_allclose(found, expected.predict(hb.DMatrix(X), **{kind: True}), atol=1e-5)
    options = {"n_estimators": 2, "validation_fraction": 0.2, "class_weight": "balanced"}
    weight = np.abs(y)
    found = hb.XGBClassifier(**options).fit(
        Foreign(device, X), Foreign(device, y > 0), sample_weight=Foreign(device, weight)
    )
    expected = hb.XGBClassifier(**options).fit(X, y > 0, sample_weight=weight)
    np.testing.assert_array_equal(found.predict_proba(X), expected.predict_proba(X))


def test_an_estimator_bins_host_data_on_the_device(table, monkeypatch):
    X, y = table
    expected = hb.XGBRegressor(n_estimators=1, max_depth=2).fit(X, y, eval_set=[(X[::3], y[::3])])
    for name in ("bin_table", "bin_like"):
        monkeypatch.setattr(f"hornbeam.binning.binner.{name}", None)
    found = hb.XGBRegressor(n_estimators=1, max_depth=2, device="cuda").fit(X, y, eval_set=[(X[::3], y[::3])])
    assert found.evals_result() == expected.evals_result()
