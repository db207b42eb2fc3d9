"""A `DMatrix` from CSV and libsvm text."""

from urllib.parse import unquote

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hornbeam import DMatrix
from hornbeam.errors import XGBoostError


def dense(matrix):
    return matrix.get_data().toarray()


@pytest.fixture(params=[1, 2**19], ids=["line by line", "whole"])
def read_text(request, tmp_path, monkeypatch):
    monkeypatch.setattr("hornbeam.dataset.text._BLOCK_BYTES", request.param)
    monkeypatch.setattr("hornbeam.dataset.irregular_csv._BLOCK_LENGTH", request.param)

    def read(text, options):
        (tmp_path / "file").write_bytes(text.encode())
        return DMatrix(f"{tmp_path / 'file'}?format={options}")

    return read


def test_libsvm(read_text):
    text = "\ufeff1:2 qid:1 4:2 1:3 # remark\r\n\r\n0:1 qid:2 2:1\r\n"
    matrix = read_text(text, "libsvm")
    assert_array_equal(dense(matrix), [[0, 3, 0, 0, 2], [0, 0, 1, 0, 0]])
    assert_array_equal(
        [matrix.get_label(), matrix.get_weight(), matrix.get_group()], [[1, 0], [2, 1], [1, 1]]
    )
    assert read_text(text, "libsvm&indexing_mode=1").num_col() == 4
    assert matrix.get_dataset().conformed(DMatrix(np.ones((1, 9))).get_dataset().schema).table.n_columns == 9


def test_libsvm_spellings(read_text):
    matrix = read_text(f"+1 qid:{2**62} +1:.5\t0\n# only\n-1: qid:{2**62 + 1}\r2. qid:1 1:-1E1", "libsvm")
    assert_array_equal(dense(matrix), [[1, 0.5], [0, 0], [0, -10]])
    assert_array_equal([matrix.get_label(), matrix.get_group()], [[1, -1, 2], [1, 1, 1]])
    assert read_text("", "libsvm").num_row() == 0


def test_csv_spellings(read_text):
    matrix = read_text('\ufeff\r\n"a,""b""", c\r\n+1, n/A \r\n \r\n,\r\n"2e1","Null"', "csv")
    assert (matrix.feature_names, matrix.num_nonmissing()) == (['a,"b"', "c"], 2)
    assert_array_equal(dense(matrix), [[1, 0], [0, 0], [20, 0]])


def test_csv(read_text):
    matrix = read_text('a;y;b\n1;2;"3"\n\nNA;5;\n;;\n', "csv&label_column=1&delimiter=;")
    assert (matrix.feature_names, matrix.num_nonmissing()) == (["a", "b"], 2)
    assert_array_equal(matrix.get_label(), [2, 5])


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("1,5;2\n", "csv", "line 1 holds '5;2'"),
        ('1,2\n\n4,"5,6"\n', "csv", "line 3 holds '5,6'"),
        ('1\n2"3"\n', "csv", "line 2 holds"),
        ("\na,,b\n", "csv", "column 1 has no name on line 2"),
        (" \n", "csv", "empty"),
        ("1 1:2\n#\n1 1.5:2\n", "libsvm", "line 3 holds '1.5:2'"),
        ("qid:1 1:2\n", "libsvm", "line 1 holds 'qid:1'"),
        ("1:2 1:2\n1 1:2\n", "libsvm", "only some lines have a weight"),
        ("1,2\n3\n", "csv", "Line 2 should have 2 cells, but has 1"),
        ("1,2\n", "csv&label_column=2", "label_column"),
        ("1,2\n", "csv&label=0", "`label` is unknown"),
        ("1 1:2\n1 a:b\n", "libsvm", "line 2"),
        ("1 -1:2\n", "libsvm", "index"),
        ("1 1:2 1:3\n", "libsvm", "twice"),
        ("", "excel", "format"),
    ],
)
def test_bad_text(read_text, text, options, words):
    with pytest.raises(XGBoostError, match=words):
        read_text(text, options)


def test_csv_has_the_command_lines_missing_values(read_text):
    matrix = read_text("1,\\N,#DIV/0!\n?,<NA>,2\n", "csv")
    assert (matrix.num_row(), matrix.num_nonmissing()) == (2, 2)


def test_any_character_can_be_the_delimiter(read_text):
    for delimiter in ("§", "%20", "%09", "^"):
        text = "1_2\n3_4\n".replace("_", unquote(delimiter))
        assert_array_equal(dense(read_text(text, f"csv&delimiter={delimiter}")), [[1, 2], [3, 4]])
