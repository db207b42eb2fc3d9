"""The kernels that parse and print models must agree with general parsers and with Python's formats."""

import json
import random
import warnings
from dataclasses import replace

import numpy as np
import pytest

from hornbeam.errors import XGBoostError
from hornbeam.model import jsontext, ubjson, ubjson_reading
from hornbeam.model.dumps import get_dump
from hornbeam.model.forest import Forest
from hornbeam.model.formats import from_bytes, to_bytes
from hornbeam.model.reading import read_model
from hornbeam.model.tree import Tree, make_nodes
from hornbeam.model.tree_fields import TreeFields
from tests.model.fuzz import damage_bytes
from tests.model.support import OLD_FILES
from tests.model.test_formats import old


def stumps(values):
    """A model with a tree of one leaf for each value."""
    nodes = make_nodes(**dict.fromkeys(("left", "right", "parent"), np.full(len(values), -1)), value=values)
    trees = [Tree(nodes[at : at + 1], np.empty(0, np.int32)) for at in range(len(nodes))]
    return replace(old("categories"), forest=Forest.of(trees, [0] * len(trees), range(len(trees) + 1)))


def test_dumps_print_nine_digits_as_python_does():
    any_bits = np.random.default_rng(0).integers(0, 2**32, 10_000, np.uint32).view(np.float32)
    powers, ties = np.float32(10.0 ** np.arange(-45, 39)), np.float32(np.arange(1, 2000) / 2**13)
    special = np.float32([0, -0.0, np.inf, -np.inf, np.nan])
    values = np.concatenate([any_bits, powers, np.nextafter(powers, 0), ties, special])
    assert get_dump(stumps(values)) == [f"0:leaf={each:.9g}\n" for each in values.tolist()]
    leaves = [json.loads(each)["leaf"] for each in get_dump(stumps(special), dump_format="json")]
    np.testing.assert_array_equal(leaves, [0, 0, 1e39, -1e39, np.nan])


def test_a_name_longer_than_the_buffer_is_dumped():
    model = old("pruned")
    names = [f"\x80{each}" * 50_000 for each in range(model.n_features)]
    named, short = (replace(model, schema=model.schema.with_names(each)) for each in (names, None))
    expected = get_dump(short)
    for feature, name in enumerate(names):
        expected = [each.replace(f"[f{feature}", f"[{name}") for each in expected]
    assert get_dump(named) == expected


def test_the_json_parser_reads_floats_exactly():
    values = np.random.default_rng(0).integers(0, 2**32, 3000, np.uint32).view(np.float32)
    values = np.append(values[(np.abs(values) < 1e13) | (np.abs(values) > 1e17)], np.float32([-0.0, 1e-45]))
    document = jsontext.decode_model(to_bytes(stumps(values), "json"))
    assert isinstance(document["learner"]["gradient_booster"]["model"]["trees"], TreeFields)
    assert read_model(document).forest.flat.nodes["value"].tobytes() == values.tobytes()


def outcome(decode, content):
    try:
        return read_model(decode(content)).forest.flat.nodes.tobytes()
    except XGBoostError:
        return None


def test_the_json_parser_agrees_with_a_general_one_on_damaged_files():
    rng = random.Random(0)
    contents = [path.read_bytes() for path in OLD_FILES if path.suffix == ".json"]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for _ in range(600):
            content = damage_bytes(rng.choice(contents), rng)
            if content.startswith(b'{"'):
                assert outcome(jsontext.decode_model, content) == outcome(jsontext.decode, content)


def test_ubjson_of_every_kind_is_read():
    document = {"": [None, True, False, 0.5, -1, "é" * 100_000], "a": {"trees": [{}] * 3}, "b": [[], {}]}
    assert ubjson_reading.decode(ubjson.encode(document)) == document
    other = b"{#U\3U\1zCxi\1a[U\xffD\x3f\xf0\0\0\0\0\0\0]I\0\1m{}"
    assert ubjson_reading.decode(other) == {"z": "x", "a": [255, 1.0], "m": {}}
    with pytest.raises(XGBoostError, match="repeats a key"):
        ubjson_reading.decode(b"{i\1bZi\1aZi\1bZ}")


@pytest.mark.parametrize("raw_format", ["ubj", "json"])
def test_a_loaded_model_does_not_depend_on_the_callers_buffer(raw_format):
    for name in ("categories", "linear"):
        content = to_bytes(old(name), raw_format)
        model, expected = from_bytes(content), bytes(content)
        content[:] = bytes(len(content) // 2)
        assert to_bytes(model, raw_format) == expected
