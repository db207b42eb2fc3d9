import shutil

import numpy as np
import pytest

from hornbeam import plotting
from hornbeam.errors import XGBoostError
from hornbeam.model import dumps, summaries
from hornbeam.model.formats import from_bytes
from tests.model.support import CASES, trained

pd = pytest.importorskip("pandas")


def both(case):
    booster = trained(case)[0]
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
    fmap.write_text("0\ta\tint\n1\tb\tq\n2\tc\ti\n3\td\tfloat\n4\te\ti\n")
    ours = dumps.get_dump(model, fmap, True, dump_format)
    assert ours == booster.get_dump(fmap, True, dump_format)
    assert summaries.get_score(model, fmap) == booster.get_score(fmap)
    (tmp_path / "notepad").write_text(fmap.read_text(), "utf-8-sig", newline="\r\n")
    assert dumps.get_dump(model, tmp_path / "notepad", True, dump_format) == ours
    booster.dump_model(tmp_path / "dump", fmap, True, dump_format)
    assert dumps.join_dumps(ours, dump_format) == (tmp_path / "dump").read_text()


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
