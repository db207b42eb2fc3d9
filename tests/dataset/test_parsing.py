"""The compiled parsers against Python's `float`. They may give up on a text, but never misread it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hornbeam.dataset.parsing import PADDING, parse_csv, parse_libsvm
from hornbeam.dataset.text import _parse_unusual_libsvm


def bits(values):
    return np.asarray(values, np.float64).reshape(-1).view(np.int64)


@pytest.mark.parametrize("form", ["%r", "%.18e", "%.7g", "%.16g", "%+.3f", "%.22f", "%.0f", "%.25E"])
def test_numbers_are_correctly_rounded(form):
    random = np.random.default_rng(0)
    exponents = random.integers(-5, 6, 4000) if "f" in form else random.integers(-150, 14, 4000)
    words = [form % each for each in (random.normal(size=4000) * 10.0**exponents).tolist()]
    parsed = parse_csv("\n".join(words).encode() + PADDING, ",", 1)
    assert_array_equal(bits(parsed), bits([float(word) for word in words]))


@pytest.mark.parametrize(
    "word",
    [
        "9007199254740993",
        "1e23",
        "4.9e-324",
        "1e999",
        "1" * 31,
        "1" * 33,
        "0." + "0" * 40 + "1",
        "1e123456789",
    ],
)
def test_hard_numbers_are_right_or_left_alone(word):
    parsed = parse_csv(word.encode() + PADDING, ",", 1)
    assert parsed is None or parsed.tolist() == [[float(word)]]


def test_random_words_are_right_or_left_alone():
    random, n_parsed = np.random.default_rng(1), 0
    pieces = [*"0159+-..eE", "00000000", "12345678", "nan", "Inf", "x", "\u00e9"]
    for _ in range(4000):
        word = "".join(random.choice(pieces, random.integers(1, 7)))
        if (parsed := parse_csv(word.encode() + PADDING, ",", 1)) is not None:
            assert_array_equal(parsed, [[float(word)]], err_msg=word)
            n_parsed += 1
    assert n_parsed > 500


def test_random_libsvm_is_read_as_by_the_plain_parser():
    random, n_parsed = np.random.default_rng(2), 0
    pieces = [*"1   \n\r\t:#", "27", " 3:4.5", " 12345678:-1e2", " qid:6", "\n0:2", "\n-1", "inf", "\0"]
    for _ in range(3000):
        block = "".join(random.choice(pieces, random.integers(12))).encode() + PADDING
        if (parsed := parse_libsvm(block)) is not None:
            for found, expected in zip(parsed, _parse_unusual_libsvm(block, 1), strict=True):
                assert_array_equal(found, expected, err_msg=repr(block))
            n_parsed += 1
    assert n_parsed > 500
