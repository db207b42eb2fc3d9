"""The matrix classes, their fields and their files."""

import contextlib
import copy
import inspect
import pickle
import struct
import tracemalloc
import weakref
import zlib

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from hornbeam import core as fronts
from hornbeam.api.iterator import DataIter
from hornbeam.api.matrix import DMatrix
from hornbeam.api.quantile_matrix import ExtMemQuantileDMatrix, QuantileDMatrix
from hornbeam.dataset import binary
from hornbeam.errors import XGBoostError
from hornbeam.runtime.threads import ThreadPool

X = np.array([[1, 0, 3], [4, 5, 0], [0, 7, 8], [9, 1, 2]], np.float32)
Y = np.arange(4.0)
FRAME = pd.DataFrame(
    {
        "c": pd.Categorical(["z", "b", "z", None], ["z", "q", "b"]),
        "i": [1, 2, 3, 4],
        "b": [True, False] * 2,
        "n": pd.array([1, None, 2, 3], "Int8"),
        "k": pd.Categorical([5, 3, 3, 3]),
    }
)
STAMPS = (1_760_000_000 + np.arange(100))[:, None]


class Listed(DataIter):
    def __init__(self, *batches):
        super().__init__()
        self.batches, self.position = batches, 0

    def reset(self):
        self.position = 0

    def next(self, input_data):
        if self.position == len(self.batches):
            return False
        input_data(**self.batches[self.position])
        self.position += 1
        return True


def dense(matrix):
    return matrix.get_data().toarray()


@pytest.mark.parametrize("name", ["DMatrix", "DataIter", "ExtMemQuantileDMatrix", "QuantileDMatrix"])
def test_signatures_are_those_of_xgboost(name):
    theirs, ours = getattr(pytest.importorskip("xgboost", minversion="3.4"), name), getattr(fronts, name)
    for member in ("__init__", *(each for each in dir(theirs) if not each.startswith("_"))):
        found = getattr(ours, member)
        if inspect.isfunction(found):
            both = (inspect.signature(each).parameters.values() for each in (found, getattr(theirs, member)))
            first, second = ([(p.name, p.kind, p.default) for p in each] for each in both)
            assert first == second


@pytest.mark.parametrize("data", [X, sp.csc_matrix(X), FRAME, pa.Table.from_pandas(FRAME[["i", "b", "n"]])])
def test_contents_are_those_of_xgboost(data):
    xgboost = pytest.importorskip("xgboost", minversion="3.4")
    fields = {
        "label": X[:, :2],
        "weight": [1, 2],
        "qid": [3, 3, 3, 8],
        "base_margin": np.arange(8),
        "missing": 9,
    }
    ours, theirs = DMatrix(data, **fields), xgboost.DMatrix(data, **fields)
    for name in ("get_label", "get_weight", "get_group", "get_base_margin", "num_nonmissing", "num_col"):
        assert_array_equal(getattr(ours, name)(), getattr(theirs, name)(), strict=True)
    assert (ours.feature_names, ours.feature_types) == (theirs.feature_names, theirs.feature_types)
    assert ours.get_categories(True).to_arrow() == theirs.get_categories(True).to_arrow()
    assert_array_equal(dense(ours), dense(theirs))
    cuts = (each.QuantileDMatrix(data).get_quantile_cut() for each in (fronts, xgboost))
    for first, second in zip(*cuts, strict=True):
        assert_array_equal(first, second, strict=True)


@pytest.mark.parametrize(
    "make", [np.copy, sp.csr_matrix, lambda array: pd.DataFrame(array.copy(), copy=False)]
)
def test_later_changes_to_the_input_do_not_reach_it(make):
    data, label = make(X), Y.astype(np.float32)
    matrix = DMatrix(data, label, weight=label)
    label[:] = 9
    if sp.issparse(data):
        data.data[:], data.indices[:] = 9, 0
    else:
        getattr(data, "iloc", data)[:] = 9
    matrix.get_label()[:] = matrix.get_data().data[:] = 9
    assert_array_equal(dense(matrix), X)
    assert_array_equal([matrix.get_label(), matrix.get_weight()], [Y, Y])


def test_a_quantile_matrix_neither_copies_nor_keeps_its_input():
    data = np.random.default_rng(0).random((200_000, 50), np.float32)
    QuantileDMatrix(data[:20_000], nthread=2)
    tracemalloc.start()
    matrix = QuantileDMatrix(data, nthread=2)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 0.3 * data.nbytes
    assert peak < data.nbytes
    alive = weakref.ref(data)
    del data
    assert alive() is None
    assert sum(table.n_rows for _, table in matrix.get_dataset().blocks()) == 200_000


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"label": [1, 2]}, "size for `label`"),
        ({"label": [1, 2, 3, np.nan]}, "Label contains NaN"),
        ({"label": [1, 2, 3, 1e300]}, "Label contains NaN"),
        ({"label": pd.array([1, 2, 3, None], "Int8")}, "NaN"),
        ({"label": pd.array([True, True, True, None])}, "NaN"),
        ({"label": np.ma.masked_equal(Y, 1)}, "NaN"),
        ({"label": list("abcd")}, "label must"),
        ({"label": Y + 1e9}, "float32"),
        ({"weight": -Y}, "Weights must be positive"),
        ({"weight": X}, "Invalid shape"),
        ({"weight": [1, 2]}, "number of rows"),
        ({"weight": Y, "group": [2, 2]}, "query groups"),
        ({"base_margin": X.T}, "base_margin"),
        ({"group": [1, 2]}, "Invalid group"),
        ({"group": [4], "qid": Y}, "Either"),
        ({"qid": [1, 2, np.nan, 1]}, "qid"),
        ({"qid": ["a", "a", np.nan, "b"]}, "qid"),
        ({"label": ["1", "2", np.nan, "1"]}, "Label contains NaN"),
        ({"feature_weights": [1, 2]}, "feature_weights"),
        ({"feature_names": list("aab")}, "unique"),
        ({"feature_types": list("qzq")}, "feature_types"),
        ({"data_split_mode": 1}, "Column-wise"),
    ],
)
def test_refusals(fields, words):
    with pytest.raises(XGBoostError, match=words):
        DMatrix(X, **fields).get_dataset()


def test_labels_from_any_container():
    for label in (
        list(Y),
        pd.Series(Y),
        pd.DataFrame(Y),
        pl.Series(Y),
        pl.DataFrame(Y),
        pa.array(Y),
        pa.table({"y": Y}),
    ):
        assert_array_equal(DMatrix(X, label).get_label(), Y)
    DMatrix(X, [0.1 + 0.2, 0.3, 0.3, 0.3])
    with pytest.warns(FutureWarning, match="weight"):
        assert_array_equal(DMatrix(X, Y, Y).get_weight(), Y)


def test_unsorted_queries_leave_rows_in_place():
    matrix = DMatrix(X, Y, weight=[1, 2])
    matrix.set_info(qid=["b", "a", "b", "a"])
    targets = matrix.get_dataset().targets
    assert_array_equal(matrix.get_label(), Y)
    assert_array_equal(matrix.get_group(), [2, 2])
    assert_array_equal(targets.query_rows, [0, 2, 1, 3])
    assert_array_equal(targets.row_weights(), [1, 2, 1, 2])


def test_bins_outlive_labels_but_not_weights():
    matrix = DMatrix(X)
    with pytest.raises(XGBoostError, match="quantile cut"):
        matrix.get_quantile_cut()
    bins = matrix.get_dataset().binned(16, ThreadPool(1))
    matrix.set_label(Y)
    assert matrix.get_dataset().binned(16, ThreadPool(1)) is bins
    assert_array_equal(dense(pickle.loads(pickle.dumps(matrix))), X)
    matrix.set_weight(Y)
    assert matrix.get_dataset().binned(16, ThreadPool(1)) is not bins


@pytest.mark.parametrize("code", [-1, 0.5, 2**24, np.inf])
@pytest.mark.parametrize("make", [np.array, sp.csr_matrix])
def test_training_checks_codes(code, make):
    with pytest.raises(XGBoostError, match="Invalid categorical"):
        QuantileDMatrix(make([[code]]), feature_types=["c"])
    conformed = (
        DMatrix(make([[code]])).get_dataset().conformed(DMatrix(FRAME[["c"]]).get_dataset().schema, False)
    )
    assert conformed.with_valid_codes == frozenset()


@pytest.mark.parametrize("make", [np.array, sp.csr_matrix])
def test_slice(make):
    matrix = DMatrix(make(X), Y, base_margin=X, weight=[5, 6], group=[1, 3], feature_names=list("abc"))
    with pytest.raises(XGBoostError, match="group"):
        matrix.slice([0])
    with pytest.raises(XGBoostError, match="rindex"):
        matrix.slice([4], True)
    part = matrix.slice([3, 0, 3], allow_groups=True)
    assert_array_equal([dense(part), part.get_base_margin()], [X[[3, 0, 3]]] * 2)
    assert_array_equal(part.get_weight(), [6, 5, 6])
    assert part.feature_names == list("abc")
    assert matrix.slice([], True).num_row() == 0


def test_conforming_recovers_what_float32_lost():
    train = DMatrix(STAMPS).get_dataset()
    assert train.conformed(DMatrix(STAMPS).get_dataset().schema) is train
    for later in (DMatrix(STAMPS[51:52]), DMatrix(STAMPS[51:]), DMatrix(STAMPS[40:]).slice([11])):
        assert later.get_dataset().conformed(train.schema).table.values[0] == train.table.values[51]
    assert_array_equal(dense(DMatrix(STAMPS)), STAMPS.astype(np.float32))


def test_reference_matrices():
    train = QuantileDMatrix(FRAME, max_bin=16)
    shuffled = FRAME.assign(c=FRAME["c"].astype(object)).iloc[:, ::-1]
    assert_array_equal(dense(QuantileDMatrix(shuffled, ref=train)), dense(train))
    assert_array_equal(dense(DMatrix(shuffled, feature_types=train.get_categories())), dense(train))
    with pytest.raises(XGBoostError, match="Inconsistent `max_bin`"):
        QuantileDMatrix(FRAME, ref=train, max_bin=32)
    with pytest.raises(XGBoostError, match="number of features"):
        QuantileDMatrix(X, ref=train)
    with pytest.raises(XGBoostError, match="enable_categorical"):
        DMatrix(FRAME, enable_categorical=False)


@pytest.mark.parametrize("kind", [DMatrix, QuantileDMatrix, ExtMemQuantileDMatrix])
@pytest.mark.parametrize("data", [X, sp.csr_matrix(X), FRAME, FRAME.astype({"c": object}), STAMPS[:4]])
def test_batches_equal_the_whole(kind, data):
    iterator = Listed(
        *({"data": data[a:b], "label": Y[a:b], "qid": Y[a:b] % 2} for a, b in [(0, 1), (1, 3), (3, 4)])
    )
    joined, whole = kind(iterator), DMatrix(data)
    assert iterator.position == 0
    assert_array_equal(dense(joined), dense(whole))
    assert_array_equal(joined.get_label(), Y)
    assert_array_equal(joined.get_group(), [2, 2])
    assert joined.get_dataset().schema.to_json() == whole.get_dataset().schema.to_json()


@pytest.mark.parametrize(
    ("batches", "words"),
    [
        ([], "at least 1 batch"),
        ([{"data": X}, {"data": X[:, :2]}], "number of columns"),
        ([{"data": X}, {"data": X, "feature_types": "c"}], "feature types"),
        ([{"data": X, "label": Y}, {"data": X}], "every batch"),
        ([{"data": X, "label": Y[:3]}, {"data": X, "label": np.arange(5)}], "label"),
    ],
)
def test_bad_batches(batches, words):
    with pytest.raises(XGBoostError, match=words):
        QuantileDMatrix(Listed(*batches))


@pytest.mark.parametrize("data", [X, np.asfortranarray(X), sp.csr_matrix(X), FRAME, STAMPS[:4]])
def test_binary_round_trip(data, tmp_path):
    saved = DMatrix(data, X, weight=[1, 2], qid=[1, 0, 1, 0], label_upper_bound=[np.inf] * 4, missing=7)
    saved.save_binary(tmp_path / "a")
    loaded = DMatrix(tmp_path / "a")
    loaded.save_binary(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert_array_equal(dense(loaded), dense(saved))
    assert_array_equal(loaded.get_label(), X)


@pytest.mark.parametrize("data", [sp.csr_matrix(X), FRAME.assign(t=STAMPS[:4])])
def test_mutated_files_load_or_raise(data, tmp_path):
    DMatrix(data, Y, group=[1, 3]).save_binary(tmp_path / "a")
    content, rng = (tmp_path / "a").read_bytes(), np.random.default_rng(0)
    for length in range(0, len(content), 7):
        with pytest.raises(XGBoostError):
            binary.from_bytes(content[:length])
    for _ in range(3000):
        body = bytearray(content[:-4])
        body[rng.integers(len(body))] = rng.choice([rng.integers(256), rng.integers(48, 58)])
        with contextlib.suppress(XGBoostError):
            dataset = binary.from_bytes(bytes(body) + struct.pack("<I", zlib.crc32(body)))
            assert dataset.take(np.arange(4)).count_present() <= 4 * dataset.schema.n_features


def test_codes_and_values_that_cannot_be_matched_warn():
    by_code = DMatrix([[0], [1]], feature_types=["c"], feature_names=["c"]).get_dataset()
    with pytest.warns(UserWarning, match="trained on codes"):
        DMatrix(FRAME[["c"]]).get_dataset().conformed(by_code.schema)
    with pytest.warns(UserWarning, match="no category order"):
        by_code.conformed(DMatrix(pd.DataFrame({"c": ["z", "a"]})).get_dataset().schema)


def test_a_label_column_named_collect_is_no_lazy_frame():
    assert DMatrix(np.eye(2), pd.DataFrame({"collect": [1, 2]})).get_label().tolist() == [1, 2]


def joined(*tables):
    return DMatrix(Listed(*({"data": table} for table in tables)))


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "columns",
    [
        ([1, 2], [1.5, None]),
        ([True, False], [3, 4]),
        (pl.Series([None, None], dtype=pl.String), [1.5, 2.5]),
        (pl.Series([None], dtype=pl.String), np.array(["2020-01-01", "2021-01-01"], "M8[D]")),
        ([np.nan], ["b", "a"]),
    ],
)
def test_a_columns_type_suits_every_batch(columns, step):
    frames = [pl.DataFrame({"a": column}) for column in columns]
    last = DMatrix(frames[-1])
    found = joined(*frames[::step])
    assert found.feature_types == last.feature_types
    assert found.get_dataset().schema.kinds == last.get_dataset().schema.kinds
    rows = slice(-last.num_row(), None) if step == 1 else slice(last.num_row())
    assert_array_equal(dense(found)[rows], dense(last))


def test_numbers_in_one_batch_are_no_codes_for_text_in_another():
    text = np.array([["x"], ["1"], ["a"]])
    with pytest.raises(XGBoostError, match="feature 0 holds text in one"):
        joined(np.array([["0"], ["1"]]), text)
    assert joined(np.array([[""]]), text).num_nonmissing() == 3


def test_feature_names_need_an_order():
    with pytest.raises(TypeError, match="feature_names must be a sequence"):
        DMatrix(X, feature_names={"a", "b", "c"})


def test_copies_are_independent_and_keep_the_callers_attributes():
    matrix = DMatrix(FRAME, Y)
    matrix.notes = ["first"]
    shallow, deep = copy.copy(matrix), copy.deepcopy(matrix)
    matrix.set_label(-Y)
    matrix.notes.append("second")
    assert_array_equal([shallow.get_label(), deep.get_label()], [Y, Y])
    assert (shallow.notes, deep.notes) == (["first", "second"], ["first"])
    for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
        with pytest.raises(XGBoostError, match="cannot be pickled or copied"):
            duplicate(QuantileDMatrix(X))
