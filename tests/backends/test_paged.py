"""`ExtMemQuantileDMatrix`: the same model as in memory, from files that are cleared away."""

import errno
import multiprocessing
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import hornbeam as xgb
from hornbeam.backends.cpu import backend as cpu_backend
from hornbeam.backends.paged import backend as paged_backend
from hornbeam.core import XGBoostError
from tests.backends.cases import FITS, N_ROWS, SIGNAL, TABLES, WEIGHTS, X, fit, parts_of, saved


class Listed(xgb.DataIter):
    def __init__(self, folder, *passes):
        """The last list of batches serves every later pass."""
        super().__init__(cache_prefix=folder and str(folder / "cache"))
        self.passes, self.position = list(passes), 0

    def reset(self):
        if self.position and len(self.passes) > 1:
            del self.passes[0]
        self.position = 0

    def next(self, input_data):
        if self.position == len(self.passes[0]):
            return False
        input_data(**self.passes[0][self.position])
        self.position += 1
        return True


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(paged_backend, "PAGE_BYTES", 40_000)
    monkeypatch.setattr(cpu_backend, "_most_shard_rows", lambda *_: 2304)
    monkeypatch.setattr("hornbeam.dataset.dataset._CELLS_PER_BLOCK", 10_000)


def paged(folder, rows, **options):
    return xgb.ExtMemQuantileDMatrix(Listed(folder, parts_of(rows)), **options)


def test_outputs_divided_among_threads_equal_one_thread_in_memory(tmp_path):
    rows = {"data": X, "label": np.sin(np.outer(SIGNAL, np.linspace(0.1, 2, 19)))}
    params = {"multi_strategy": "multi_output_tree", "max_depth": 3}
    on_disk = xgb.train(params | {"nthread": 3}, paged(tmp_path, rows), 2)
    in_memory = xgb.train(params | {"nthread": 1}, xgb.DMatrix(**rows), 2)
    assert_array_equal(on_disk.inplace_predict(X), in_memory.inplace_predict(X))


@pytest.mark.parametrize("name", FITS)
def test_every_kind_of_fit_equals_one_in_memory(name, tmp_path):
    params, rows = FITS[name][0], {"data": X, **FITS[name][1]}
    pages = paged(tmp_path, rows, max_bin=params.get("max_bin"))
    assert fit(params, pages) == fit(params, xgb.DMatrix(**rows))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("table", TABLES)
def test_every_kind_of_table_equals_one_in_memory(table, threads, tmp_path):
    rows = {"data": TABLES[table], "label": SIGNAL, "weight": WEIGHTS}
    valid, params = parts_of(rows, [5000, N_ROWS])[0], {"subsample": 0.8, "nthread": threads}
    pages, whole = paged(tmp_path, rows), xgb.DMatrix(**rows)
    valid_pages = xgb.ExtMemQuantileDMatrix(Listed(tmp_path, parts_of(valid, [0, 9, 4000])), ref=pages)
    expected = fit(params, whole, xgb.DMatrix(**valid))
    assert fit(params, pages, valid_pages) == expected
    booster = xgb.Booster(model_file=expected[0])
    assert_array_equal(booster.predict(pages), booster.predict(whole))
    assert_array_equal(booster.predict(valid_pages), booster.inplace_predict(valid["data"]))
    assert fit(params, pages, xgb_model=booster) == fit(params, whole, xgb_model=booster)


def test_batches_may_differ_in_container_and_column_order(tmp_path):
    frame = TABLES["frame"]
    batches = [{"data": frame[:4000]}, {"data": frame[4000:][[*frame.columns[2:], *frame.columns[:2]]]}]
    found, expected = xgb.ExtMemQuantileDMatrix(Listed(tmp_path, batches)), xgb.QuantileDMatrix(frame)
    assert (found.get_data() != expected.get_data()).nnz == 0
    found = xgb.ExtMemQuantileDMatrix(Listed(tmp_path, [{"data": X[:50]}, {"data": sp.csr_matrix(X[50:99])}]))
    assert_array_equal(found.get_data().toarray(), X[:99])


def test_a_long_column_gets_the_same_offset(tmp_path, monkeypatch):
    monkeypatch.setattr("hornbeam.data.offsets._DECIDING_VALUES", 100)
    rows = {"data": TABLES["frame"], "label": SIGNAL}
    assert len(xgb.DMatrix(**rows).get_dataset().schema.offsets) == 3
    assert fit({}, paged(tmp_path, rows)) == fit({}, xgb.DMatrix(**rows))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(0, 60), max_size=6), st.integers(0, 99), st.booleans(), st.sampled_from([2, 7, 256])
)
def test_any_division_of_a_small_table(cuts, seed, is_sparse, max_bin):
    random = np.random.default_rng(seed)
    values = [0, 0, 0, 1, 2.5, -3, np.nan, np.inf, 1e9 + 1, 1e9 + 2, 51.500001, 51.500002]
    data = np.column_stack([random.choice(random.choice(values, 3), 60) for _ in range(5)])
    rows = {"data": sp.csr_matrix(data) if is_sparse else data, "label": SIGNAL[:60]}
    rows["qid"] = random.choice(list("abc"), 60)
    pages = xgb.ExtMemQuantileDMatrix(Listed(None, parts_of(rows, [0, *sorted(cuts), 60])), max_bin=max_bin)
    assert fit({"max_bin": max_bin}, pages) == fit({"max_bin": max_bin}, xgb.DMatrix(**rows))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_the_parents_pages_alone(tmp_path):
    rows = {"data": X, "label": SIGNAL}
    pages = paged(tmp_path, rows)
    booster = xgb.Booster({}, [pages])
    booster.update(pages, 0)
    child = multiprocessing.get_context("fork").Process(target=booster.update, args=(pages, 1))
    child.start()
    child.join()
    booster.update(pages, 1)
    assert child.exitcode == 0
    assert saved(booster) == fit({}, xgb.DMatrix(**rows), rounds=2)[0]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_memory_holds_little_but_labels_and_a_batch(is_sparse, tmp_path, monkeypatch):
    monkeypatch.undo()
    batch = np.random.default_rng(0).random((20_000, 50), np.float32)
    data = sp.csr_matrix(batch * (batch > np.linspace(0.5, 1, 50))) if is_sparse else batch
    iterator = Listed(tmp_path, [{"data": data, "label": batch[:, 0]}] * 50)
    xgb.train({}, xgb.ExtMemQuantileDMatrix(Listed(tmp_path, iterator.passes[0][:1])), 1)
    tracemalloc.start()
    xgb.train({"max_depth": 2}, xgb.ExtMemQuantileDMatrix(iterator), 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # of 200 MB, or 100 MB if sparse


def test_pages_last_as_long_as_their_matrix(tmp_path):
    pages = paged(tmp_path, {"data": X, "label": SIGNAL})
    assert [each.stat().st_size // N_ROWS for each in tmp_path.glob("cache-*.page")] == [X.shape[1]]
    booster = xgb.train({}, pages, 2)
    del pages
    assert list(tmp_path.iterdir()) == []
    assert booster.num_boosted_rounds() == 2


def test_a_quantile_matrix_only_gathers_on_disk(tmp_path):
    data = np.random.default_rng(0).random((200_000, 50), np.float32)
    iterator = Listed(tmp_path, parts_of({"data": data}, range(0, 200_001, 10_000)))
    xgb.QuantileDMatrix(iterator)
    tracemalloc.start()
    matrix = xgb.QuantileDMatrix(iterator, nthread=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.4 * data.nbytes
    assert list(tmp_path.iterdir()) == []
    assert_array_equal(matrix.get_quantile_cut()[1], xgb.QuantileDMatrix(data).get_quantile_cut()[1])


FIRST = parts_of({"data": X, "label": SIGNAL})


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ([], "has 0 batches"),
        (FIRST[:-1], "has 5 batches"),
        (FIRST + FIRST[:1], "more than the 6"),
        (FIRST[::-1], "batch 0"),
        ([*FIRST[:-1], FIRST[-1] | {"data": FIRST[-1]["data"][::-1]}], "batch 5"),
        ([*FIRST[:-1], FIRST[-1] | {"label": -FIRST[-1]["label"]}], "batch 5"),
    ],
)
def test_a_second_pass_must_repeat_the_first(second, words, tmp_path):
    with pytest.raises(XGBoostError, match=f"different data on its second pass.*{words}") as caught:
        xgb.ExtMemQuantileDMatrix(Listed(tmp_path, FIRST, second))
    assert caught.tb is not None
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="the disk is filled through this call")
def test_a_disk_that_fills_at_any_point(tmp_path, monkeypatch):
    allocate, rows = os.posix_fallocate, {"data": X, "label": SIGNAL}
    expected, outcomes = fit({}, xgb.DMatrix(**rows)), []
    for room in range(11):
        left = iter(range(room))

        def allocate_while_there_is_room(*arguments, left=left):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            allocate(*arguments)

        monkeypatch.setattr(os, "posix_fallocate", allocate_while_there_is_room)
        try:
            outcomes.append(fit({}, paged(tmp_path, rows)) == expected)
        except XGBoostError as error:
            outcomes.append("the disk is full" in str(error) and "refused")
        assert list(tmp_path.iterdir()) == []
    assert outcomes == ["refused"] * 9 + [True] * 2


def test_a_folder_that_does_not_exist(tmp_path):
    with pytest.raises(XGBoostError, match=r"absent.*cache_prefix"):
        xgb.ExtMemQuantileDMatrix(Listed(tmp_path / "absent", FIRST))


_CAPPED = """
import resource, sys
import numpy as np
import hornbeam as xgb

class Made(xgb.DataIter):
    def reset(self):
        self.position = 0

    def next(self, input_data):
        if self.position == self.count:
            return False
        data = np.roll(BATCH, self.position, axis=1)
        input_data(data=data, label=data[:, 0] > 0.5)
        self.position += 1
        return True

def train(count):
    Made.count = count
    pages = xgb.ExtMemQuantileDMatrix(Made(sys.argv[1]), nthread=1)
    return xgb.train({"nthread": 1, "max_depth": 2}, pages, 2)

BATCH = np.random.default_rng(0).random((20_000, 20), np.float32)
train(1)
used = int(open("/proc/self/status").read().partition("VmData:")[2].split()[0]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + 25 * BATCH.nbytes,) * 2)
kept = train(100)
print(np.mean((kept.inplace_predict(BATCH) > 0.5) == (BATCH[:, 0] > 0.5)) > 0.99)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_data_four_times_the_memory_that_is_left(tmp_path):
    done = subprocess.run([sys.executable, "-c", _CAPPED, tmp_path / "cache"], capture_output=True, text=True)
    assert done.stdout == "True\n", done.stderr
    assert list(tmp_path.iterdir()) == []
