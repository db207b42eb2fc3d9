import json
import re
import shutil

import numpy as np
import pytest

import hornbeam as hb
from hornbeam import plotting
from hornbeam.errors import XGBoostError
from hornbeam.model import dumps, summaries
from hornbeam.model.formats import from_bytes
from tests.model.support import CASES, trained

pd = pytest.importorskip("pandas")


def both(case):
    """XGBoost's booster and its model, with booleans as integers: their "yes" differs on purpose."""
    booster = trained(case)[0].copy()
    if booster.feature_types:
        booster.feature_types = ["int" if each == "i" else each for each in booster.feature_types]
    return booster, from_bytes(booster.save_raw())


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("dump_format", ["text", "json", "dot"])
def test_dumps_equal_xgboosts(case, dump_format):
    booster, model = both(case)
    for with_stats in (False, True):
        if (case, dump_format) == ("linear", "dot"):
            with pytest.raises(XGBoostError, match="not supported"):
                dumps.get_dump(model, "", with_stats, dump_format)
            continue
        ours = dumps.get_dump(model, "", with_stats, dump_format)
        assert ours == booster.get_dump("", with_stats, dump_format)


@pytest.mark.parametrize("dump_format", ["text", "json", "dot"])
def test_feature_maps_name_and_type_features(tmp_path, dump_format):
    booster, model = both("plain")
    fmap = tmp_path / "fmap"
    fmap.write_text("0\ta\tint\n1\tb\tq\n2\tc\tint\n3\td\tfloat\n4\te\tq\n")
    ours = dumps.get_dump(model, fmap, True, dump_format)
    assert ours == booster.get_dump(fmap, True, dump_format)
    assert summaries.get_score(model, fmap) == booster.get_score(fmap)
    (tmp_path / "notepad").write_text(fmap.read_text(), "utf-8-sig", newline="\r\n")
    assert dumps.get_dump(model, tmp_path / "notepad", True, dump_format) == ours
    booster.dump_model(tmp_path / "dump", fmap, True, dump_format)
    assert dumps.join_dumps(ours, dump_format) == (tmp_path / "dump").read_text()


def yes_children(booster, fmap=""):
    """Of the first root, as each format gives it."""
    text, tree, dot = (booster.get_dump(fmap, dump_format=each)[0] for each in ("text", "json", "dot"))
    return {
        int(re.search(r"yes=(\d+)", text)[1]),
        json.loads(tree)["yes"],
        int(re.search(r'0 -> (\d+) \[label="yes', dot)[1]),
        int(booster.trees_to_dataframe(fmap)["Yes"][0].partition("-")[2]),
    }


@pytest.mark.parametrize("kind", ["bool", "map", "sparse", "gaps like true", "gaps like false"])
def test_yes_is_true_at_a_boolean_split(tmp_path, kind):
    from scipy.sparse import csr_matrix

    flags, fmap = np.arange(60) % 2 == 0, ""
    rows, labels = pd.DataFrame({"flag": flags}), flags.copy()
    if kind.startswith("gaps"):
        rows, labels[50:] = rows.astype("boolean").head(50).reindex(range(60)), kind.endswith("true")
    elif kind != "bool":
        rows, fmap = (csr_matrix if kind == "sparse" else np.array)(rows.to_numpy(float)), tmp_path / "fmap"
        fmap.write_text("0\tflag\ti\n")
    matrix = hb.DMatrix(rows, labels)
    booster = hb.train({"max_depth": 1}, matrix, 1)
    leaves, root = (
        booster.predict(matrix, pred_leaf=True).astype(int),
        booster.get_dump(fmap)[0].split("\n")[0],
    )
    assert yes_children(booster, fmap) == {leaves[0]}
    missing = f",missing={leaves[-1]}" if kind.startswith("gaps") else ""
    assert root == f"0:[flag] yes={leaves[0]},no={leaves[1]}{missing}"


def test_a_boolean_split_that_only_parts_off_missing_values_shows_its_threshold():
    rows = pd.DataFrame({"flag": pd.array([True, False, None] * 9, "boolean")})
    booster = hb.train({"max_depth": 1}, hb.DMatrix(rows, rows.flag.isna()), 1)
    assert re.match(r"0:\[flag<.*\] yes=1,no=2,missing=\d", booster.get_dump()[0])


def test_importances_end_at_the_best_round():
    rows = np.random.default_rng(0).normal(size=(100, 3))
    evals = [(hb.DMatrix(rows, rows[:, 0] / 2), "half")]
    booster = hb.train(
        {}, hb.DMatrix(rows, rows[:, 0]), 20, evals=evals, early_stopping_rounds=3, verbose_eval=0
    )
    assert booster.get_score() == booster[: booster.best_iteration + 1].get_score() != booster[:].get_score()
    assert booster.get_score(iteration_range=(0, 0)) == booster[:].get_score()


@pytest.mark.parametrize("text", ["0\ta\tq\n", "1\ta\tq\n", "0\ta\tx\n", "0\ta\n"])
def test_bad_feature_maps_are_refused(tmp_path, text):
    (tmp_path / "fmap").write_text(text)
    with pytest.raises(XGBoostError, match="fmap"):
        dumps.get_dump(both("plain")[1], tmp_path / "fmap")


@pytest.mark.parametrize("case", CASES)
def test_importances_equal_xgboosts(case):
    booster, model = both(case)
    for kind in ["weight"] if model.linear else ["weight", "gain", "cover", "total_gain", "total_cover"]:
        ours, theirs = summaries.get_score(model, "", kind), booster.get_score(importance_type=kind)
        assert list(ours) == list(theirs)
        np.testing.assert_allclose(list(ours.values()), list(theirs.values()), rtol=1e-6)


@pytest.mark.parametrize("case", [case for case in CASES if case != "linear"])
def test_node_tables_equal_xgboosts(case):
    booster, model = both(case)
    expected = booster.trees_to_dataframe().astype({"Category": object})
    pd.testing.assert_frame_equal(summaries.trees_to_dataframe(model), expected)


def test_split_value_histograms_equal_xgboosts():
    for case, feature in [("plain", "f0"), ("frame", "count"), ("frame", "flag"), ("plain", "absent")]:
        booster, model = both(case)
        for bins in (None, 0, 2, 99):
            pd.testing.assert_frame_equal(
                summaries.get_split_value_histogram(model, feature, bins=bins),
                booster.get_split_value_histogram(feature, bins=bins),
            )
    with pytest.raises(ValueError, match="categorical"):
        summaries.get_split_value_histogram(both("frame")[1], "word")


class Described:
    """The two methods that plotting calls."""

    def __init__(self, case):
        self.model = both(case)[1]

    def get_dump(self, fmap, **options):
        return dumps.get_dump(self.model, fmap, **options)

    def get_score(self, **options):
        return summaries.get_score(self.model, **options)


def test_importance_chart_ranks_features():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    booster = Described("frame")
    axes = plotting.plot_importance(booster, ax=figure.subplots(), max_num_features=2, title=None, color="r")
    assert [bar.get_width() for bar in axes.patches] == sorted(booster.get_score().values())[-2:]
    assert (axes.get_title(), axes.get_xlabel()) == ("", "Importance score")
    with pytest.raises(ValueError, match="empty"):
        plotting.plot_importance(Described("stump"))


def test_graphs_take_styles():
    pytest.importorskip("graphviz")
    booster = Described("frame")
    source = plotting.to_graphviz(
        booster, tree_idx=1, rankdir="LR", yes_color="#123456", leaf_node_params={"shape": "box"}, size="5,5"
    ).source
    assert all(part in source for part in ("rankdir=LR", 'color="#123456"', 'shape="box"', 'size="5,5"'))
    with pytest.warns(FutureWarning), pytest.raises(ValueError, match="num_trees"):
        plotting.to_graphviz(booster, tree_idx=1, num_trees=2)


def test_trees_are_drawn_on_axes():
    pytest.importorskip("graphviz")
    figure = pytest.importorskip("matplotlib.figure").Figure()
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    assert plotting.plot_tree(Described("frame"), ax=figure.subplots(), with_stats=True).images


@pytest.mark.parametrize("dump_format", ["text", "json"])
def test_loading_a_dump_says_what_it_is(dump_format):
    content = dumps.join_dumps(dumps.get_dump(both("plain")[1], dump_format=dump_format), dump_format)
    with pytest.raises(XGBoostError, match="output of dump_model"):
        from_bytes(content.encode())
