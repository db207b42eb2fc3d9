"""Every container gives the table that its values mean."""

import datetime as dt
import decimal
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hornbeam.data import frames, ingest
from hornbeam.data.ingest import read_for
from hornbeam.data.meta_info import as_array
from hornbeam.data.reading import Request
from hornbeam.data.schema import ABSENT, MISSING, NEGATIVE_INFINITY, TIME, ZEROS, Schema
from hornbeam.data.table import DenseTable
from hornbeam.dataset import make_dataset
from hornbeam.errors import XGBoostError
from tests import processes

NAN = np.nan
X = np.array([[1, 0, 3], [4, 5, 0], [0, 7, 8], [9, 1, 2]])


def values_of(table):
    if isinstance(table, DenseTable):
        assert table.values.dtype == np.float32
        assert table.values.flags.forc
        return table.values
    dense = np.tile(table.absent, (table.n_rows, 1))
    for row in range(table.n_rows):
        cells = slice(*table.row_starts[row : row + 2])
        assert (np.diff(table.columns[cells]) > 0).all()
        dense[row, table.columns[cells]] = table.values[cells]
    return dense


def read_training(data, missing=NAN, nthread=None):
    dataset = make_dataset(ingest.read(data, Request(missing, nthread)), nthread)
    return dataset.table, dataset.schema


def read(data, **options):
    return values_of(read_training(data, **options)[0])


def schema_of(data, **options):
    return Schema.from_json(read_training(data, **options)[1].to_json())


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "u8", "f2", "f4", ">f4", "f8", "g", "O", "U4", "T"])
def test_arrays_of_any_type_and_layout(dtype):
    typed = X.astype(dtype)
    strided = np.repeat(np.repeat(typed, 2, 0), 2, 1)[::2, ::2]
    for array in (typed, np.asfortranarray(typed), strided, typed[::-1].copy()[::-1]):
        assert_array_equal(read(array), X)
        assert_array_equal(values_of(read_for(schema_of(X), array)), X)


@pytest.mark.parametrize("order", "CF")
def test_float32_is_shared_and_never_written(order):
    array = np.array(X, np.float32, order=order)
    array.flags.writeable = False
    assert read(array) is array
    assert values_of(read_for(schema_of(X), array)) is array
    assert np.isnan(read(array, missing=0)).sum() == 3
    assert np.isnan(values_of(read_for(schema_of(X, missing=0), array))).sum() == 3
    assert np.shares_memory(read(pd.DataFrame(array, copy=False)), array)


def test_unaligned_array():
    raw = np.zeros(X.size * 4 + 1, np.uint8)
    array = raw[1:].view(np.float32).reshape(X.shape)
    array[...] = X
    assert read(array).flags.aligned
    assert read_for(schema_of(X), array).values.flags.aligned


def test_lists_masks_and_records():
    assert_array_equal(read([[1, None], [2.5, True]]), [[1, NAN], [2.5, 1]])
    assert_array_equal(read([[1.5, "b"], [2, "a"], [3, None]]), [[1.5, 1], [2, 0], [3, NAN]])
    assert_array_equal(read(np.ma.masked_equal(X, 0)), np.where(X == 0, NAN, X))
    assert_array_equal(read(np.ma.masked_equal(X.astype("f4"), 0)), np.where(X == 0, NAN, X))
    records = np.array([(1, "y"), (2, "x")], [("n", "i8"), ("s", "U1")])
    assert_array_equal(read(records), [[1, 1], [2, 0]])
    assert schema_of(records).names == ("n", "s")
    assert_array_equal(read(np.array([[np.inf, 1e300, -1e300]])), [[np.inf, np.inf, -np.inf]])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (np.zeros(3), "2-dimensional"),
        ([[1, 2], [3]], "equal length"),
        (np.zeros((2, 2), complex), "Complex"),
        (pd.DataFrame({"a": ["x", 1]}), "'a' mixes"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "unique"),
        (pl.DataFrame({"a": [[1]]}), "'a' has the type"),
        (pa.table({"a": [[1]]}), "'a' has the type"),
    ],
)
def test_refusals(data, words):
    with pytest.raises(XGBoostError, match=words):
        read(data)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 700), st.integers(1, 40), st.sampled_from("CF"), st.integers(0, 99))
def test_flags_match_numpy(n_rows, n_columns, order, seed):
    rng = np.random.default_rng(seed)
    array = rng.choice([0, -0.0, NAN, 1], (n_rows, n_columns), p=[0.001, 0.001, 0.002, 0.996])
    expected = (array == 0).any(0) * ZEROS + np.isnan(array).any(0) * MISSING
    assert_array_equal(schema_of(np.array(array, order=order)).seen, expected)


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, pd.DataFrame, pl.DataFrame])
def test_large_input_on_several_threads(container):
    array = np.random.default_rng(0).normal(size=(400_003, 7))
    array[-1, 2], array[300_000, 5], array[0, 6] = 0, -999, 0
    data = container(array)
    if container is pd.DataFrame:
        data[3] = data[3].astype("f4")
    table, schema = read_training(data, missing=-999, nthread=3)
    assert_array_equal(table.values, np.where(array == -999, NAN, array).astype("f4"))
    assert_array_equal(schema.seen, [0, 0, ZEROS, 0, 0, MISSING, ZEROS])


@pytest.mark.parametrize("name", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
@pytest.mark.parametrize("kind", ["matrix", "array"])
def test_sparse_formats(name, kind):
    matrix = getattr(sp, f"{name}_{kind}")(X)
    assert_array_equal(np.nan_to_num(read(matrix)), X)
    assert_array_equal(values_of(read_for(schema_of(X), matrix)), X)


def test_unsorted_and_repeated_entries_are_summed_in_a_copy():
    matrix = sp.csr_matrix(([1.0, 2.0, 4.0], [0, 1, 2], [0, 3, 3]), shape=(2, 3))
    assert matrix.has_canonical_format
    matrix.indices[:] = [2, 0, 2]
    assert_array_equal(read(matrix), [[2, NAN, 5], [NAN] * 3])
    assert_array_equal(matrix.indices, [2, 0, 2])


@pytest.mark.parametrize("name", ["csr", "csc", "bsr"])
@pytest.mark.parametrize(
    ("field", "at", "value"), [("indices", 0, 99), ("indices", 0, -1), ("indptr", -1, 99), ("indptr", 0, 1)]
)
def test_malformed_sparse(name, field, at, value):
    matrix = sp.csr_matrix(X).asformat(name)
    getattr(matrix, field)[at] = value
    with pytest.raises(XGBoostError, match="malformed"):
        read(matrix)


@pytest.mark.parametrize(
    ("name", "field", "change"),
    [
        ("dia", "offsets", lambda old: old[:-1]),
        ("dia", "offsets", lambda old: np.arange(10**5)),
        ("dia", "offsets", lambda old: old * 0),
        ("dia", "offsets", lambda old: old / 2),
        ("dia", "data", lambda old: old[:1]),
        ("dia", "data", lambda old: old[:, 0]),
        ("bsr", "data", lambda old: old[:, :0]),
        ("bsr", "data", lambda old: np.ones((len(old), 3, 2))),
        ("bsr", "data", np.ravel),
        ("csr", "data", lambda old: old[:-1]),
        ("csc", "indptr", lambda old: old[:-1]),
        ("csr", "indices", list),
        ("coo", "data", lambda old: old[:-1]),
        ("coo", "coords", lambda old: old[:1]),
        ("coo", "coords", lambda old: (old[0], old[1] + 9)),
        ("lil", "rows", lambda old: old[:-1]),
        ("lil", "rows", lambda old: np.fromiter(([column + 9 for column in row] for row in old), object)),
        ("lil", "rows", lambda old: np.fromiter(([2**70] * len(row) for row in old), object)),
        ("dok", "_dict", lambda old: {(99, 0): 1}),
    ],
)
def test_every_sparse_format_is_checked_before_scipy_converts_it(name, field, change):
    matrix = sp.csr_matrix(X).asformat(name)
    setattr(matrix, field, change(getattr(matrix, field)))
    with pytest.raises(XGBoostError, match="data is a malformed sparse matrix"):
        read(matrix)
    with pytest.raises(XGBoostError, match="label is a malformed sparse matrix"):
        as_array(matrix, "label")


def test_a_diagonal_outside_the_matrix_is_empty():
    matrix = sp.dia_matrix((np.ones((2, 3)), [0, 1]), shape=(3, 3))
    matrix.offsets = np.array([0, 2**32 + 1])
    assert_array_equal(np.nan_to_num(read(matrix)), np.eye(3))


def test_zeros_mean_the_same_in_either_container():
    for schema in (schema_of(X), schema_of(sp.csr_matrix(X))):
        assert_array_equal(values_of(read_for(schema, X)), values_of(read_for(schema, sp.csr_matrix(X))))
    assert_array_equal(schema.seen, [ABSENT] * 3)
    foreign = Schema.from_xgboost(3)
    assert_array_equal(values_of(read_for(foreign, X)), X)
    assert_array_equal(values_of(read_for(foreign, sp.csr_matrix(X))), np.where(X == 0, NAN, X))


def test_ambiguous_absence_warns():
    schema = schema_of(pd.DataFrame({"a": [0, NAN, 1], "b": [0, 1, 2]}))
    with pytest.warns(UserWarning, match="'a'"):
        assert_array_equal(values_of(read_for(schema, sp.csr_matrix((1, 2)))), [[NAN, 0]])
    with warnings.catch_warnings(action="error"):
        read_for(schema, sp.csr_matrix([[1, 0]]))


def test_the_marker_is_remembered_unless_another_is_named():
    schema = schema_of(X, missing=9)
    assert_array_equal(values_of(read_for(schema, [[9, 1, 2]])), [[NAN, 1, 2]])
    assert_array_equal(values_of(read_for(schema, [[9, 1, 2]], missing=1)), [[9, NAN, 2]])


MIXED = {
    "int": [1, None, 3],
    "float": [0.5, 1.5, None],
    "flag": [True, None, False],
    "text": ["é", None, "b"],
    "day": [dt.date(1970, 1, 2), None, dt.date(1970, 1, 1)],
    "moment": [
        dt.datetime(1970, 1, 1, 0, 0, 1, 500_000, dt.UTC),
        None,
        dt.datetime(1970, 1, 1, tzinfo=dt.UTC),
    ],
    "span": [dt.timedelta(seconds=-2.5), None, dt.timedelta(0)],
    "clock": [dt.time(0, 1), None, dt.time(0)],
    "price": [decimal.Decimal("1.25"), None, decimal.Decimal("2.00")],
    "void": [None] * 3,
}
MIXED_VALUES = [
    [1, 0.5, 1, 1, 86400, 1.5, -2.5, 60, 1.25, NAN],
    [NAN, 1.5, *[NAN] * 8],
    [3, NAN, 0, 0, 0, 0, 0, 0, 2, NAN],
]
FRAMES = {
    "pandas": pd.DataFrame,
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "arrow": pa.table,
    "batch": pa.record_batch,
}


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_frames_agree(make):
    assert_array_equal(read(make(MIXED)), MIXED_VALUES)
    schema = schema_of(pa.table(MIXED))
    assert_array_equal(schema_of(make(MIXED)).kinds, schema.kinds)
    assert_array_equal(values_of(read_for(schema, make(dict(reversed(MIXED.items()))))), MIXED_VALUES)
    for row, expected in enumerate(MIXED_VALUES):
        one = {name: values[row] for name, values in MIXED.items()}
        assert_array_equal(values_of(read_for(schema, one)), [expected])
        assert_array_equal(values_of(read_for(schema, make({k: [v] for k, v in one.items()}))), [expected])
    assert read_for(schema, make({name: [] for name in MIXED})).n_rows == 0


@pytest.mark.filterwarnings("ignore:Sparse arrays from pandas")
def test_pandas_specialities():
    frame = pd.DataFrame(
        {
            "sparse": pd.arrays.SparseArray([0, 2], fill_value=0),
            "sparse gaps": pd.arrays.SparseArray([NAN, 2]),
            "zoned": pd.to_datetime(["1970-01-01 01:00", None]).tz_localize("Etc/GMT-1"),
            "month": pd.PeriodIndex(["1970-02", "1970-01"], freq="M"),
            "cut": pd.cut([5, 1], [0, 2, 10]),
        }
    )
    assert_array_equal(read(frame), [[0, NAN, 0, 31 * 86400, 1], [2, 2, NAN, 0, 0]])
    assert schema_of(frame).kinds[2] == TIME
    assert schema_of(pd.DataFrame(X[:, :2], columns=[["a", "b"], [1, 2]])).names == ("a 1", "b 2")
    assert_array_equal(read(pd.DataFrame(X).iloc[:, ::-1]), X[:, ::-1])


@pytest.mark.parametrize("frequency", ["M", "Q-MAR", "W", "2h"])
def test_periods_are_seconds_in_every_container(frequency):
    frame = pd.DataFrame({"p": pd.PeriodIndex(["2026-02-03", None, "1960-01-01"], freq=frequency)})
    table = pa.table(frame)
    tags = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": f'{{"freq": "{frequency}"}}'}
    unregistered = pa.table(
        [table["p"].cast("int64")], schema=pa.schema([pa.field("p", "int64", True, tags)])
    )
    for data in (table, unregistered, pl.from_arrow(table), table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert schema_of(data).kinds[0] == TIME
        assert_array_equal(read(data), read(frame))


def test_time_objects_of_several_units():
    times = [pd.Timestamp(1_500_000_000), pd.NaT, np.datetime64("3000", "Y"), None, dt.date(1970, 1, 2)]
    exact = ingest.read(np.array(times, object)[:, None], Request()).exact([0])
    assert_array_equal(exact[0], [1.5, NAN, 32_503_680_000, NAN, 86400])


@pytest.mark.parametrize("n_rows", [100, 1100])
def test_chunks_and_gaps_keep_full_precision(n_rows):
    frame = pd.DataFrame({"a": 1_760_000_000.0 + np.arange(n_rows), "b": np.resize([1, NAN], n_rows)})
    table = pa.Table.from_batches(pa.table(frame).to_batches(30))
    whole = table.set_column(0, "a", table["a"].cast("int64"))
    for data in (table, whole, pl.from_arrow(table, rechunk=False)):
        assert schema_of(data).offsets == schema_of(frame).offsets != {}
        assert_array_equal(read(data), read(frame))


def test_categories_are_matched_by_value_and_codes_keep_their_meaning():
    frame = pd.DataFrame({"c": pd.Categorical(["z", "a", None], ["z", "unused", "a"])})
    schema = schema_of(frame)
    assert_array_equal(
        values_of(read_for(schema, frame["c"].cat.codes.to_numpy()[:2, None])), read(frame)[:2]
    )
    later = ["a", "new", None, "z"]
    chunks = pa.chunked_array(
        [pa.array(later[:2]).dictionary_encode(), pa.array(later[2:]).dictionary_encode()]
    )
    for data in (
        pd.DataFrame({"c": pd.Categorical(later)}),
        pl.DataFrame({"c": pl.Series(later, dtype=pl.Categorical)}),
        pl.DataFrame({"c": pl.Series(later, dtype=pl.Enum(["new", "z", "a"]))}),
        pa.table({"c": pa.array(later).dictionary_encode()}),
        pa.table({"c": pa.array(later).dictionary_encode(null_encoding="encode")}),
        pa.table({"c": chunks}),
        [[each] for each in later],
    ):
        assert_array_equal(values_of(read_for(schema, data)), [[2], [NAN], [NAN], [0]])


def test_codes_that_the_caller_never_chose_warn():
    schema = schema_of(pl.DataFrame({"c": pl.Series(["z", "a"], dtype=pl.Categorical)}))
    assert schema.categories[0].values == ("a", "z")
    with pytest.warns(UserWarning, match="'c'"):
        read_for(schema, np.zeros((1, 1), np.float32))


def test_integer_categories():
    frame = pd.DataFrame({"c": pd.Categorical([30, 10]), "s": ["x", "y"]})
    schema = schema_of(frame, missing=0)
    assert_array_equal(read(frame, missing=0), [[1, 0], [0, 1]])
    assert_array_equal(values_of(read_for(schema, {"s": "x", "c": 30})), [[1, 0]])
    assert_array_equal(values_of(read_for(schema, frame.to_numpy())), [[1, 0], [0, 1]])
    gappy = frame.assign(c=pd.Categorical([10.0, NAN]))
    assert_array_equal(values_of(read_for(schema, gappy)), [[0, 0], [NAN, 1]])


def test_mismatches_name_the_column():
    frame = pd.DataFrame({"n": [1.0], "c": pd.Categorical([7]), "t": pd.to_datetime(["2026-01-31"])})
    schema = schema_of(frame)
    for data, words in [
        (frame[["n", "c"]], "expected t in"),
        (frame.assign(extra=1), "fields: extra"),
        (frame.assign(n=pd.Categorical([1])), "'n'"),
        (frame.assign(c=7), "'c'"),
        (frame.assign(c="7"), "'c'"),
        (frame.assign(t=5), "'t'"),
        (np.zeros((1, 2)), "no column for feature 't'"),
    ]:
        with pytest.raises(XGBoostError, match=words):
            read_for(schema, data)
    read_for(schema, frame.set_axis(list("xyz"), axis=1), validate_features=False)


STEPS = np.arange(100)


@pytest.mark.parametrize(
    "data",
    [
        (1_760_000_000 + STEPS)[:, None],
        (1_760_000_000.0 + STEPS / 4)[:, None],
        (2**62 + STEPS)[:, None],
        sp.csr_matrix((20_260_101 + STEPS)[:, None]),
        pd.DataFrame({"t": pd.date_range("2026-01-31", periods=100, freq="ms")}),
        pd.DataFrame({"t": pd.array(2**60 + STEPS, "Int64")}),
    ],
)
def test_offsets_keep_neighbours_apart(data):
    values = read(data)
    assert (np.diff(values[:, 0]) > 0).all()
    assert_array_equal(values_of(read_for(schema_of(data), data[51:52])), values[51:52])


def test_offsets_are_used_only_where_needed():
    rng = np.random.default_rng(0)
    for column in (rng.integers(0, 2**40, 50_000), 1e9 + 1024 * STEPS, STEPS, np.full(9, 2**40 + 1)):
        assert not schema_of(column[:, None]).offsets


@pytest.mark.parametrize(
    "change",
    [
        {"kinds": "9"},
        {"seen": "00"},
        {"offsets": [[1, 0.5]]},
        {"missing": "x"},
        {"categories": [[0, ["a"], "int8", True]]},
    ],
)
def test_a_damaged_schema_is_refused(change):
    with pytest.raises(XGBoostError):
        Schema.from_json(schema_of([[1]]).to_json() | change)


def test_an_absent_zero_is_shifted_like_any_value():
    schema = schema_of(np.c_[STEPS, 1_760_000_000 + STEPS])
    later = np.array([[3, 0], [0, 1_760_000_051]])
    assert_array_equal(values_of(read_for(schema, sp.csr_matrix(later))), values_of(read_for(schema, later)))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([1_500_000_001, None], pa.time64("ns")), [1.5, NAN]),
        (
            pa.chunked_array([pa.array([1, None, 3])[1:], pa.array([], "int64"), pa.array([7, 8])[1:]]),
            [NAN, 3, 8],
        ),
        (pa.chunked_array([pa.array([each, None]).dictionary_encode() for each in "ba"]), [1, NAN, 0, NAN]),
        (pa.DictionaryArray.from_arrays([1, 0, 2], [5.0, NAN, 5.0]), [NAN, 0, 0]),
        (pa.chunked_array([], pa.dictionary(pa.int8(), pa.string())), []),
        (pd.Series([10**400, 1], dtype=object), [np.inf, 1]),
    ],
)
def test_unusual_columns(column, expected):
    assert_array_equal(read(column)[:, 0], np.float32(expected))


@pytest.mark.parametrize("make", [pa.array, pl.Series, pd.Series])
def test_decimal_identifiers_stay_apart(make):
    values = read(make([*(decimal.Decimal(10**17 + each) for each in range(3)), None]))[:, 0]
    assert_array_equal(np.diff(values), [1, 1, NAN])


def test_the_pandas_index_in_an_arrow_table_is_no_feature():
    frame = pd.DataFrame({"a": [1, 2, 3]}, index=[5, 2, 9])
    assert schema_of(pa.Table.from_pandas(frame)).names == ("a",)
    trained_on_it = Schema.from_xgboost(2, ["a", "__index_level_0__"])
    assert_array_equal(read_for(trained_on_it, pa.Table.from_pandas(frame)).values[:, 1], [5, 2, 9])


def test_pandas_is_read_alike_without_its_private_blocks(monkeypatch):
    frame = pd.DataFrame(X, columns=list("abc")).assign(
        real=[0.5, NAN, 1, 2],
        flag=[True, False, True, True],
        nullable=pd.array([1, None, 2**40, 3], "Int64"),
        arrow=pd.array([1, None, 2, 3], "int8[pyarrow]"),
        category=pd.Categorical(list("baba"), list("ba")),
        text=["x", None, "y", "x"],
        objects=pd.Series(["x", None, "y", "x"], dtype=object),
        time=pd.date_range("2026-01-01", periods=4, freq="s"),
        zoned=pd.date_range("2026-01-01", periods=4, freq="s", tz="UTC"),
        elapsed=pd.to_timedelta([1, None, 2, 3], unit="s"),
    )
    values, schema = read(frame), schema_of(frame).to_json()
    monkeypatch.setattr(frames, "_private_blocks", lambda frame: frame.no_such_attribute)
    assert_array_equal(read(frame), values)
    assert schema_of(frame).to_json() == schema


def test_columns_renamed_in_place():
    frame = pd.DataFrame(X, columns=pd.Index(list("abc"), dtype=object))
    schema_of(frame)
    names = np.asarray(frame.columns)
    (names if names.base is None else names.base)[0] = "z"
    assert schema_of(frame).names == ("z", "b", "c")


def test_dates_are_the_same_categories_in_every_form():
    days = pd.date_range("2026-01-01", periods=3)
    schema = schema_of(pd.Series(days, dtype="category"))
    for form in (days.date, days.tz_localize("UTC").tz_convert("Asia/Tokyo")):
        assert_array_equal(read_for(schema, pd.Series(form[::-1], dtype="category")).values[:, 0], [2, 1, 0])


def test_the_marker_spares_times_in_scoring_as_in_training():
    frame = pd.DataFrame({"elapsed": pd.to_timedelta([0, 1], unit="s"), "n": [0, 1]})
    assert_array_equal(read_for(schema_of(frame, missing=0), frame).values, [[0, NAN], [1, 1]])


def test_rounding_noise_and_ordinary_columns_get_no_offset():
    noise = np.random.default_rng(0).normal(size=20_000)
    columns = [1 + 1e-15 * noise, 1e5 + 1e3 * noise, 47 + noise / 100, noise > -2, np.exp(8 * noise)]
    assert not schema_of(np.column_stack(columns)).offsets


def test_values_that_merge_at_infinity():
    with pytest.raises(XGBoostError, match=r"Feature 0 .* float32"):
        make_dataset(ingest.read([[1e50], [2e50], [1]], Request()), 1).check_trainable()
    with pytest.warns(UserWarning, match="Feature 0 .* float32"):
        make_dataset(ingest.read([[1e50], [2e50], [1], [2]], Request()), 1).check_trainable()
    with warnings.catch_warnings(action="error"):
        read([[1e300], [np.inf], [1e300], [-1e300], [1.0]])


@pytest.mark.parametrize(
    "column",
    [
        np.array(["1.5", "", "2"]),
        np.array([b"1.5", b" ", b"2"]),
        np.array(["1.5", pd.NA, 2], object),
        np.array(["1.5", None, "2"], np.dtypes.StringDType(na_object=None)),
        np.ma.array(["1.5", "unknown", "2"], mask=[False, True, False]),
    ],
)
def test_a_gap_does_not_turn_numbers_in_text_into_categories(column):
    table, schema = read_training(column[:, None])
    assert not schema.categories
    assert_array_equal(values_of(table)[:, 0], [1.5, NAN, 2])


def test_a_list_of_masked_rows_keeps_its_masks():
    assert_array_equal(read(list(np.ma.masked_equal(X, 0))), np.where(X == 0, NAN, X))


@pytest.mark.parametrize("start", [10**9, 2**60])
def test_an_array_of_objects_keeps_large_integers_apart(start):
    rows = np.array([[start + row, row > 0, None if row else 0.5] for row in range(5)], object)
    values = read(rows)
    assert_array_equal(np.diff(values[:, 0]), 1)
    assert_array_equal(values[:2, 1:], [[0, 0.5], [1, NAN]])


def test_times_as_objects_are_exactly_those_of_a_typed_column():
    microseconds = np.random.default_rng(0).integers(-(10**16), 10**16, 200)
    for dtype in ("M8[us]", "m8[us]"):
        typed = microseconds.astype(dtype)[:, None]
        expected, found = (
            ingest.read(each, Request()).exact([0])[0] for each in (typed, typed.astype(object))
        )
        assert_array_equal(found, expected)


def test_times_of_day_agree_between_libraries():
    times = [dt.time(1, 2, 3), None, dt.time(23, 59)]
    for column in (pd.Series(times), pl.Series(times), pa.array(times), pa.array(times, pa.time32("s"))):
        table, schema = read_training(column)
        assert schema.kinds[0] == TIME
        assert_array_equal(values_of(table)[:, 0], [3723, NAN, 86340])


def test_categories_that_cannot_be_read_say_why():
    with pytest.raises(XGBoostError, match="two are written '1'"):
        read(pd.Series([1, "1"], dtype="category"))
    with pytest.raises(XGBoostError, match="Column 'band'"):
        read(pa.table(pd.DataFrame({"band": pd.cut([1, 2, 3], 2)})))


@pytest.mark.parametrize(("trained", "scored"), [(np.float32, np.float64), (np.float64, np.float32)])
def test_fractions_as_categories_match_in_either_precision(trained, scored):
    schema = schema_of(pd.DataFrame({"rate": pd.Categorical(np.array([0.1, 0.2, 3], trained))}))
    later = pd.DataFrame({"rate": pd.Categorical(np.array([0.2, 0.3, 3, 0.1], scored))})
    assert_array_equal(read_for(schema, later).values[:, 0], [1, NAN, 2, 0])
    assert read_for(schema, {"rate": scored(0.2)}).values[0, 0] == 1


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sp.csr_matrix])
def test_negative_infinity_is_recorded(container):
    seen = schema_of(container([[-np.inf, np.inf, 1], [1, 1, -3e38]])).seen
    assert_array_equal(seen & NEGATIVE_INFINITY, [NEGATIVE_INFINITY, 0, 0])


def test_a_wrong_width_is_reported_without_listing_every_feature():
    schema = Schema.from_xgboost(2**24)
    assert schema.takes_numbers_as_given
    tracemalloc.start()
    try:
        with pytest.raises(XGBoostError, match=f"feature 3, 4, .* and {2**24 - 13} more"):
            read_for(schema, X)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_arrays_lists_and_dicts_need_only_numpy():
    code = """
        import pickle, sys
        sys.modules.update(dict.fromkeys(["scipy", "pyarrow", "pandas", "polars", "sklearn"]))
        import datetime, numpy as np, hornbeam as xgb

        day = datetime.date(2026, 1, 1)
        rows = [{"n": 10**9 + n, "c": "ab"[n % 2], "t": day + datetime.timedelta(n)} for n in range(40)]
        for data in (rows, [list(row.values()) for row in rows], np.arange(120.0).reshape(40, 3)):
            matrix = pickle.loads(pickle.dumps(xgb.DMatrix(data, np.arange(40)))).slice(range(40))
            booster = xgb.train({}, xgb.QuantileDMatrix(data, np.arange(40)), 2)
            assert (booster.predict(matrix) == booster.inplace_predict(data)).all()
        try:
            matrix.get_data()
        except ImportError as error:
            print(error)
    """
    assert "pip install scipy" in processes.run(code, prelude="")[0]
