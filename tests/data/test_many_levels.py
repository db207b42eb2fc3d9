"""Long lists of levels are read straight from Arrow's buffers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hornbeam as xgb


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("container", ["pandas", "arrow"])
def test_very_many_levels_read_from_arrow_equal_those_read_from_objects(container, is_sorted):
    rng = np.random.default_rng(0)
    levels = ["", *(f"é{each}" if each % 7 else str(each) for each in rng.permutation(12_000))]
    levels, codes = sorted(levels) if is_sorted else levels, rng.integers(50, size=500)
    labels = np.sin(codes)

    def frame(index):
        return pd.DataFrame({"user": pd.Categorical.from_codes(codes, index)})

    plain = frame(pd.Index(levels, dtype=object))
    if container == "pandas":
        packed = frame(pd.Index(["sliced off", *levels], dtype="string[pyarrow]")[1:])
    else:
        packed = pa.table({"user": pa.DictionaryArray.from_arrays(codes, pa.array(["off", *levels])[1:])})
    expected, found = (xgb.train({}, xgb.DMatrix(each, labels), 3) for each in (plain, packed))
    assert found.save_raw() == expected.save_raw()
    reordered = plain.assign(
        user=plain.user.cat.set_categories(pd.Index(levels[::-1], dtype="string[pyarrow]"))
    )
    for data in (packed, reordered, plain):
        for booster in (found, xgb.Booster(model_file=found.save_raw())):
            np.testing.assert_array_equal(booster.inplace_predict(data), expected.inplace_predict(plain))


def test_a_long_arrow_dictionary_may_repeat_a_level():
    levels = pa.array([str(each) for each in range(12_000)] + ["3"])
    table = pa.table({"user": pa.DictionaryArray.from_arrays([3, 12_000, 4], levels)})
    first, second, third = xgb.DMatrix(table).get_data().toarray().ravel()
    assert first == second != third
