import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest

import hornbeam as hb
from hornbeam.data.categories import INTEGER_TYPES, Categories
from hornbeam.data.schema import Schema
from hornbeam.errors import XGBoostError
from hornbeam.model import jsontext, ubjson, ubjson_reading
from hornbeam.model.dumps import get_dump
from hornbeam.model.formats import from_bytes, load, save, to_bytes
from hornbeam.model.tree_fields import ID, TreeFields
from tests.model.support import CASES, FIXTURES, OLD_FILES, document, margins, oracle, trained

each_format = pytest.mark.parametrize("raw_format", ["json", "ubj"])
EPOCH = 1_760_000_000.0


def old(name):
    return load(FIXTURES / "xgboost-3.1.2" / f"{name}.ubj")


def in_xgboost(model, raw_format):
    return oracle().Booster({"nthread": 1}, model_file=bytearray(to_bytes(model, raw_format, warn=False)))


def test_files_of_older_xgboosts_score_as_they_did():
    for path in OLD_FILES:
        expected = json.loads(path.with_name("expected.json").read_text())
        model = load(path)
        assert model.n_rounds == 2
        for each in (model, from_bytes(to_bytes(model, path.suffix[1:]))):
            scores = (margins(each, expected["rows"]) + each.base_score).squeeze()
            np.testing.assert_allclose(scores, expected["margins"][path.stem], atol=1e-6, err_msg=str(path))


@each_format
@pytest.mark.parametrize("case", CASES)
def test_models_pass_to_and_from_xgboost(case, raw_format):
    booster, matrix, rows = trained(case)
    expected = booster.predict(matrix, output_margin=True)
    model = from_bytes(booster.save_raw(raw_format))
    intercept = np.log(model.base_score / (1 - model.base_score)) if case == "binary" else model.base_score
    np.testing.assert_allclose((margins(model, rows) + intercept).squeeze(), expected, atol=1e-5)

    returned = in_xgboost(model, raw_format)
    np.testing.assert_array_equal(returned.predict(matrix, output_margin=True), expected)
    returned.set_attr(hornbeam=None)
    if case == "pruned":  # what pruned nodes held is not kept
        assert returned.get_dump(with_stats=True) == booster.get_dump(with_stats=True)
    elif case != "linear":  # nor are the intercepts that a linear model never uses
        assert json.loads(returned.save_raw("json")) == json.loads(booster.save_raw("json"))
    assert to_bytes(from_bytes(to_bytes(model, raw_format))) == to_bytes(model)


@each_format
@pytest.mark.parametrize(
    "case", ["plain", "frame", "binary", "forest", "dropout", "pruned", "vector", "targets"]
)
def test_treelite_predicts_the_same(tmp_path, case, raw_format):
    treelite = pytest.importorskip("treelite")
    booster, matrix, rows = trained(case)
    model = from_bytes(booster.save_raw())
    # Treelite takes categories as codes only, from XGBoost too.
    path = tmp_path / f"model.{raw_format}"
    save(replace(model, schema=replace(model.schema, categories={})), path)
    loaded = treelite.frontend.load_xgboost_model(path)
    scores = treelite.gtil.predict(loaded, rows, nthread=1).squeeze()
    np.testing.assert_allclose(scores, booster.predict(matrix), atol=1e-5)


def test_xgboosts_trees_are_read_in_bulk():
    forest = old("categories").forest
    many = forest.of(forest.trees * 150, [0] * 300, range(301))  # ids of two widths
    for content in (trained("vector")[0].save_raw(), to_bytes(replace(old("categories"), forest=many))):
        trees = ubjson_reading.decode(bytes(content))["learner"]["gradient_booster"]["model"]["trees"]
        assert isinstance(trees, TreeFields)
        assert trees.cells["number"][:, ID].tolist() == list(range(len(trees.cells)))


def test_a_model_of_many_nodes_is_the_same_in_both_formats():
    model = old("categories")
    many = replace(model, forest=model.forest.of(model.forest.trees * 1500, [0] * 3000, range(3001)))
    assert len(many.forest.flat.nodes) > 10_000
    for raw_format in ("ubj", "json", "ubj"):
        assert_same(from_bytes(to_bytes(many, raw_format)), many)


def test_ubjson_with_untyped_arrays_is_read():
    model = old("categories")
    assert to_bytes(from_bytes(ubjson.encode(json.loads(to_bytes(model, "json"))))) == to_bytes(model)


def test_every_kind_of_float_survives_json():
    values = np.random.default_rng(0).integers(0, 2**32, 30_000, np.uint32).view(np.float32)
    values[np.isnan(values)] = np.nan
    values[:5] = -0.0, np.inf, -np.inf, 1e-45, np.finfo(np.float32).max
    model = old("linear")
    linear = replace(model.linear, coefficients=values.reshape(-1, 3))
    model = replace(model, linear=linear, schema=Schema.from_xgboost(10_000))
    for content in (to_bytes(model, "json"), in_xgboost(model, "json").save_raw()):
        np.testing.assert_array_equal(from_bytes(content).linear.coefficients.ravel(), values)
    assert jsontext.encode(np.float32([0.1, 200, 1.5e-7])) == b"[0.1,200.0,1.5e-7]"


def test_numbers_are_printed_as_msgspec_prints_their_shortest_decimals():
    rng = np.random.default_rng(0)
    digits = rng.integers(-(10**6), 10**6, 3000) // 10 ** rng.integers(6, size=3000)
    decimals = [float(f"{each}e{rng.integers(-35, 30)}") for each in [*digits, *[1] * 200]]
    pairs = zip(jsontext.encode(np.float32(decimals))[1:-1].split(b","), decimals, strict=True)
    differing = [(text, each) for text, each in pairs if text != msgspec.json.encode(each)]
    # A decimal halfway between two floats gets more digits.
    assert len(differing) < 30
    assert all(each > 2**24 or each < -(2**24) for _, each in differing)
    assert all(np.float32(float(text)) == np.float32(each) for text, each in differing)
    integers = np.int64([0, 9, 10, -1, -100, 2**63 - 1, -(2**63)])
    assert jsontext.encode(integers) == msgspec.json.encode(integers.tolist())


def with_large_schema(seen):
    words = [f"{'long prefix of a name ' * (each % 2)}{each * 7919 % 10_007}é" for each in range(10_000)]
    categories = {
        0: Categories(("b", "", "a")),
        1: Categories(tuple(range(10_000, 0, -1)), "uint16"),
        2: Categories(tuple(words), "other", declared=False),
    }
    schema = Schema.from_xgboost(len(seen), categories=categories)
    return replace(old("categories"), schema=replace(schema, seen=np.uint8(seen)))


@each_format
@pytest.mark.parametrize("seen", [[6] * 10_000, [6] * 5000 + [1] + [0] * 5000, [1, 2, 6]], ids=len)
def test_a_large_schema_is_written_briefly_and_read_whole(seen, raw_format):
    model = with_large_schema(seen)
    assert len(json.loads(to_bytes(model, "json"))["learner"]["attributes"]["hornbeam"]) < 500
    content = to_bytes(model, raw_format)
    assert to_bytes(from_bytes(content), raw_format) == content
    assert_same(from_bytes(content), model)
    assert_same(from_bytes(in_xgboost(model, raw_format).save_raw()), model)


def test_the_search_index_of_categories_is_not_trusted():
    model = with_large_schema([1, 2, 6])
    content = json.loads(to_bytes(model, "json"))
    cats = content["learner"]["gradient_booster"]["model"]["cats"]
    for order in (cats["sorted_idx"][::-1], [], [-1] * 20_003, [0] * 20_003):
        cats["sorted_idx"] = order
        assert_same(from_bytes(json.dumps(content).encode()), model)
    cats["sorted_idx"], cats["enc"][0]["values"] = [1, 2, 0], [ord("a")] * 2
    with pytest.raises(XGBoostError, match="distinct"):
        from_bytes(json.dumps(content).encode())
    cats["enc"] = []
    with pytest.raises(XGBoostError, match="no longer holds"):
        from_bytes(json.dumps(content).encode())


@each_format
@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_integer_categories_keep_their_type(dtype, raw_format):
    categories = {2: Categories((5, np.iinfo(dtype).max, np.iinfo(dtype).min), dtype)}
    model = replace(old("categories"), schema=Schema.from_xgboost(3, None, list("qqc"), categories))
    assert from_bytes(to_bytes(model, raw_format)).schema.categories == categories
    returned = in_xgboost(model, raw_format)
    returned.set_attr(hornbeam=None)
    if dtype != "uint64":  # XGBoost loads values beyond int64, but does not save them
        assert from_bytes(returned.save_raw(raw_format)).schema.categories == categories


def with_everything(name):
    """A model that uses all of the private entry."""
    model = old(name)
    categories = {2: Categories(("é", "b", "c", "d", "e"), declared=False)} if name == "categories" else {}
    schema = Schema.from_xgboost(
        3, ["time", 'C:\\users "x"', "温度\t"], model.schema.feature_types, categories
    )
    return replace(
        model,
        schema=replace(schema, offsets={0: EPOCH}, missing=-999.0, seen=np.uint8([1, 2, 3])),
        attributes={"best_iteration": "1"},
        parameters={"subsample": 0.5, "missing": float("inf"), "eval_metric": ["rmse", "mae"]},
        classes=["no", "yes"],
        trained_with_base_margin=True,
    )


def assert_same(found, model):
    assert found.schema.to_json() == model.schema.to_json()
    for name in ("attributes", "parameters", "classes", "trained_with_base_margin"):
        assert getattr(found, name) == getattr(model, name)
    assert found.forest.flat.nodes.tobytes() == model.forest.flat.nodes.tobytes()
    assert not model.linear or found.linear.bias.tobytes() == model.linear.bias.tobytes()


@each_format
@pytest.mark.parametrize("name", ["categories", "linear"])
def test_the_private_entry_round_trips_exactly(name, raw_format):
    model = with_everything(name)
    with pytest.warns(UserWarning, match="offsets.*time.*float32"):
        assert_same(from_bytes(to_bytes(model, raw_format)), model)
    assert_same(load(FIXTURES / "hornbeam-1" / f"{name}.{raw_format}"), model)
    assert_same(from_bytes(in_xgboost(model, raw_format).save_raw()), model)


def test_version_2_keeps_derived_features_and_infinite_thresholds():
    model = load(FIXTURES / "hornbeam-2" / "derived.json")
    assert (model.n_derived_features, model.schema.offsets) == (1, {0: EPOCH})
    assert model.forest.flat.nodes["value"][0] == -np.inf
    assert_same(from_bytes(to_bytes(model)), model)


def test_xgboost_scores_offsets_at_float32_resolution():
    model = old("dart")
    model = replace(model, schema=replace(model.schema, offsets={0: EPOCH}))
    rows = np.array([[-1024.0, 0, 1], [1024, 0, 1]])
    booster = in_xgboost(model, "ubj")
    scores = booster.inplace_predict(rows + np.array([EPOCH, 0, 0]))
    np.testing.assert_allclose(scores, margins(model, rows)[:, 0] + model.base_score, atol=1e-6)
    assert "f0<1760000000.33" in get_dump(model)[0]
    with pytest.warns(UserWarning, match="changed after hornbeam saved it"):
        assert not from_bytes(booster[:1].save_raw()).schema.offsets


@each_format
def test_awkward_text_survives(raw_format):
    model = replace(old("dart"), attributes={"note": 'a\b\f\x01\n\\b"é\\u00e9'})
    assert from_bytes(to_bytes(model, raw_format)).attributes == model.attributes
    booster = in_xgboost(model, raw_format)
    booster.set_attr(note="C:\\users")
    booster.feature_names = ["x", "y", "z"]
    returned = from_bytes(booster.save_raw(raw_format))
    assert (returned.attributes["note"], returned.schema.names) == ("C:\\users", ("x", "y", "z"))


def test_the_file_name_chooses_the_format(tmp_path):
    model = old("dart")
    save(model, tmp_path / "model.JSON")
    assert json.loads((tmp_path / "model.JSON").read_text())["version"] == [3, 4, 1]
    with pytest.warns(UserWarning, match="UBJSON"):
        save(model, tmp_path / "model.bin")
    with pytest.warns(UserWarning, match="Unknown file format: `bin`. Using UBJSON"):
        assert load(tmp_path / "model.bin").n_rounds == 2
    with pytest.raises(XGBoostError, match="Unknown model format"):
        to_bytes(model, "deprecated")
    with pytest.raises(XGBoostError, match="No such file"):
        load(tmp_path / "absent.json")
    with pytest.raises(OSError, match="No such file"):
        save(model, tmp_path / "absent" / "model.json")


def test_categories_that_xgboost_garbled_are_dropped_with_a_warning():
    root, numeric = document(), {"offsets": [], "values": []}
    garbled = {"offsets": [0, 1, 2, 4], "values": [112, -61, -87, 98]}  # what 3.3 writes for p, é and bb
    root["learner"]["gradient_booster"]["model"]["cats"]["enc"] = [numeric, numeric, garbled]
    with pytest.warns(UserWarning, match="feature 2.*codes"):
        schema = from_bytes(json.dumps(root).encode()).schema
    assert schema.categorical[2]
    assert not schema.categories


def test_statistics_that_an_old_file_lacks_are_not_made_up():
    booster = hb.Booster(model_file=FIXTURES / "xgboost-3.1.2" / "vector.ubj")
    rows = np.random.default_rng(0).normal(size=(50, 3))
    matrix = hb.DMatrix(rows, rows[:, :2])
    for call in (
        lambda: booster.predict(matrix, pred_contribs=True),
        lambda: booster.predict(matrix, pred_contribs=True, approx_contribs=True),
        lambda: booster.predict(matrix, pred_interactions=True),
        lambda: booster.get_score(importance_type="gain"),
    ):
        with pytest.raises(ValueError, match="no cover or gain"):
            call()
    values, bias = hb.interpret.shap_values(booster, rows, X_background=rows[:5])
    np.testing.assert_allclose(values.sum(axis=-1) + bias, booster.predict(matrix), atol=1e-5)
    params = {"process_type": "update", "updater": "refresh", "refresh_leaf": False, "verbosity": 0}
    contributions = hb.train(params, matrix, 2, xgb_model=booster).predict(matrix, pred_contribs=True)
    np.testing.assert_allclose(contributions.sum(axis=-1), booster.predict(matrix), atol=1e-5)


def test_runs_of_integers_end_with_their_list():
    lists = [[1, 105, -3, 300, 301, 7, 70_000, 2**40, "i", 5], [1, 2], 3, 4, 5, 6, []]
    assert ubjson_reading.decode(ubjson.encode(lists)) == lists


def test_a_pruned_model_is_saved_again_as_it_was():
    rows = np.random.default_rng(0).normal(size=(200, 3))
    booster = hb.train({"tree_method": "exact", "gamma": 5}, hb.DMatrix(rows, rows[:, 0]), 3)
    assert not booster.learner.model.forest.flat.is_reachable.all()
    assert to_bytes(from_bytes(booster.save_raw())) == booster.save_raw()
