"""Rows and columns are judged by what they hold: totals, ids, second headers, marks and disguised values."""

import datetime
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hornbeam.cli.readers.column_stats import Role
from hornbeam.cli.readers.options import DecimalMark
from hornbeam.errors import XGBoostError

pytestmark = pytest.mark.usefixtures("any_batch_size")

_RANDOM = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "shop": _RANDOM.choice(["north", "south"], 60),
        "units": _RANDOM.integers(5, 50, 60),
        "price": _RANDOM.uniform(1, 9, 60).round(2),
        "y": _RANDOM.uniform(10, 99, 60).round(2),
    }
)
CLEAN = SALES.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)
UNITS, PRICE, Y = SALES[["units", "price", "y"]].sum()


@pytest.mark.parametrize("separator", [";", "\t"])
def test_points_that_may_separate_thousands_are_a_question(read, separator):
    amounts = [983] * 60 + [4211, 12050]
    content = f"x{separator}y\n" + "".join(f"3{separator}{each:,}\n" for each in amounts).replace(",", ".")
    with pytest.raises(XGBoostError, match=r"'y' has '4.211'.*--decimal ,"):
        read(content)
    assert read(content, decimal=DecimalMark.COMMA)["y"] == amounts
    assert read(content, decimal=DecimalMark.POINT)["y"][-2] == 4.211


@pytest.mark.parametrize(
    ("rows", "value"),
    [
        ("0,5;4.211\n1;983\n", 4211),
        ("1;4.211\n1;1.200.000\n", 4211),
        ("1;4.211\n1;0.983\n", 4.211),
        ("0.5;4.211\n1;3.125\n", 4.211),
        ("1\t4.211\n1\t3.125\n", 4.211),
        ("1,4.211\n1,983\n", 4.211),
        ('1,"4,211"\n"2,192,098",983\n', 4211),
    ],
)
def test_other_cells_may_show_what_a_mark_means(read, rows, value):
    separator = ";" if ";" in rows else "\t" if "\t" in rows else ","
    assert read(f"x{separator}y\n{rows}")["y"][0] == value


@pytest.mark.parametrize("rows", ["1;4.211\n2;3.125\n", "0.5;4.211\n1;983\n"])
def test_semicolons_need_proof_of_a_decimal_point(read, rows):
    with pytest.raises(XGBoostError, match="--decimal"):
        read(f"x;y\n{rows}")


@pytest.mark.parametrize(
    "content",
    ids=lambda content: "",
    argvalues=[
        f"{CLEAN}Summe,{UNITS},{PRICE},{Y}\n",
        f"{CLEAN},{UNITS},{PRICE},{Y}\n,,,\n",
        f"{CLEAN},,,{Y:.0f}\n",
        f'{CLEAN},合計,,"{Y:,.2f}"\n',
        f"{CLEAN}All,{UNITS},{PRICE / 60:.2f},{Y}\n",
        f"{CLEAN}Grand total,1,1,1\n",
        f"{HEADER}\nWorld,{UNITS},{PRICE},{Y}\n{BODY}",
    ],
)
def test_a_row_of_totals_is_found_by_its_numbers(read, content):
    with pytest.raises(XGBoostError, match=r"totals of the others. Pass --drop-total"):
        read(content)
    assert read(content, drop_total=True) == read(CLEAN, drop_total=True) == read(CLEAN)


def test_totals_can_be_kept_and_are_found_in_every_format(read, tmp_path):
    frame = pd.concat([SALES, pd.DataFrame({"units": [UNITS], "y": [Y]})], ignore_index=True)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.json", orient="records")
    for name in ("t.parquet", "t.json"):
        with pytest.raises(XGBoostError, match="Data row 61 seems to hold the totals"):
            read(None, name)
        assert len(read(None, name, drop_total=False)["y"]) == 61


def test_totals_of_signed_values_and_totals_above_an_average_are_found(read):
    for content in ("x,y\n1.1,2.3\n-0.7,-1.9\n0.3,0.2\n0.7,0.6\n", "x,y\n" + "2,5\n" * 9 + "18,45\n2,5\n"):
        with pytest.raises(XGBoostError, match="--drop-total"):
            read(content)


@pytest.mark.parametrize(
    "content",
    ids=lambda content: "",
    argvalues=[
        f"{CLEAN}north,9000,500,70000\n",
        f"{CLEAN}north,{UNITS},3.5,20\n",
        "x,y\n" + "".join(f"{2**at},{2**at}\n" for at in range(12)),
        "x,y\n1,1\n2,2\n3,3\n",
        "x,y\n1,5\n1,7\n1,4\n3,6\n",
        "x,y\n" + "0,0\n" * 30 + "1,1\n" * 2,
        "firm,land,y\nShell,NL,3\nBP,UK,4\nTotal,FR,2\n",
    ],
)
def test_a_real_last_row_is_no_total(read, content):
    assert len(read(content)["y"]) == content.count("\n") - 1


def columns_kept(infer, **columns):
    return list(infer(pd.DataFrame(columns).to_csv(index=False)).reader.columns)


NOISE, SORTED = _RANDOM.normal(size=100).round(2), ["no"] * 50 + ["yes"] * 50


@pytest.mark.parametrize("target", [SORTED, np.sort(NOISE), np.repeat([2, 0, 1, 3], 25)])
@pytest.mark.parametrize(
    "counter", [range(100), range(100, 0, -1), np.delete(np.arange(125), slice(0, None, 5))]
)
def test_a_row_counter_is_left_out_under_any_name(infer, counter, target):
    assert columns_kept(infer, Nr=counter, x=NOISE, y=target) == ["x", "y"]
    assert columns_kept(infer, x=NOISE, y=target, 番号=counter) == ["x", "y"]


def test_a_first_column_of_row_numbers_may_be_shuffled(infer):
    assert columns_kept(infer, rownames=_RANDOM.permutation(100), x=NOISE, y=NOISE) == ["x", "y"]


def test_a_count_that_starts_elsewhere_is_a_question_only_if_it_sorts_the_target(infer):
    with pytest.raises(XGBoostError, match="--ignore Nr if it does, or --numeric Nr"):
        columns_kept(infer, Nr=range(1001, 1101), x=NOISE, y=SORTED)
    assert "Nr" in columns_kept(infer, Nr=range(1001, 1101), x=NOISE, y=NOISE)


@pytest.mark.parametrize("target", [SORTED, np.sort(NOISE), NOISE])
@pytest.mark.parametrize(
    "feature",
    [range(1900, 2000), np.sort(NOISE), np.arange(100) ** 2 + 5, np.arange(100) // 2, range(0, 500, 5)],
)
def test_a_sorted_feature_is_no_row_counter(infer, feature, target):
    assert columns_kept(infer, first=feature, x=NOISE, y=target) == ["first", "x", "y"]


def test_a_count_stays_where_it_is_more_likely_a_feature(infer):
    assert columns_kept(infer, x=NOISE, day=range(100), y=NOISE) == ["x", "day", "y"]
    assert columns_kept(infer, age=range(100), x=NOISE, y=np.arange(100) / 10 + NOISE) == ["age", "x", "y"]
    assert columns_kept(infer, dose=range(100), y=SORTED) == ["dose", "y"]


@pytest.mark.parametrize(
    "rows",
    [
        "Response,Open-Ended Response,Open-Ended Response,Response",
        ",,,Response",
        "-,pieces,EUR/m2,%",
        'Which shop?,How many?,At what price?,And y?\n{"ImportId":"1"},{"ImportId":"2"},{"a":"3"},{"a":"4"}',
    ],
)
def test_a_second_header_row_is_skipped_with_a_note(infer, read, rows):
    content = f"{HEADER}\n{rows}\n{BODY}"
    assert read(content) == read(CLEAN)
    assert read(content + content)["y"] == read(CLEAN)["y"] * 2
    assert "Took line 2 as part of the header (see --header-rows)." in infer(content).source.notes


def test_a_survey_with_only_words_and_tick_boxes(read):
    content = "age,colour,y\nResponse,Red,Response\n" + "young,Red,yes\nold,,no\n" * 9
    assert set(read(content)["y"]) == {"yes", "no"}
    assert set(read(content, header_rows=1)["y"]) == {"Response", "yes", "no"}
    assert len(read(content, header_rows=3)["y"]) == 17


@pytest.mark.parametrize("row", ["east,7,NA,20", "east,NA,?,NA", "north,,,", "east,,2024,"])
def test_an_odd_first_row_is_still_data(read, row):
    assert len(read(f"{HEADER}\n{row}\n{BODY}")["y"]) == 61


@pytest.mark.parametrize(
    "spell",
    [
        lambda at: f"{at // 7}h {at * 7 % 60}m" if at % 5 else f"{at}m",
        lambda at: f"{at // 12} yrs {at % 12} mo",
        lambda at: f"{at // 12}'{at % 12}",
        lambda at: f"0 days 0{at // 60}:{at % 60:02}:00",
        lambda at: f"{at} {'kg' if at % 2 else 'lb'}",
    ],
)
def test_quantities_that_seldom_repeat_are_no_categories(read_column, spell):
    cells = [spell(at % 140) for at in range(150)]
    with pytest.raises(XGBoostError, match=r"numbers with a unit.*--categorical x"):
        read_column(cells)
    assert read_column(cells, Role(is_categorical=True)) == cells


@pytest.mark.parametrize(
    "spell", [lambda at: f"Okt-{at}", lambda at: f"{at}/80", lambda at: f"2024-W{at:02}"]
)
def test_other_text_that_seldom_repeats_gets_a_note(infer, spell):
    notes = infer("x,y\n" + "".join(f"{spell(at % 90)},1\n" for at in range(100))).source.notes
    assert len(notes) == 1
    assert notes[0].startswith("Column 'x' has")


@pytest.mark.parametrize("spell", [lambda at: f"{at // 6}{'ABCDEF'[at % 6]}", lambda at: f"Store {at}"])
def test_codes_that_repeat_are_categories_without_a_note(infer, spell):
    inference = infer("x,y\n" + "".join(f"{spell(at % 60)},1\n" for at in range(300)))
    assert (len(inference.reader.columns["x"].levels.values), inference.source.notes) == (60, [])


def test_quarters_and_months_are_dates(read_column):
    assert (
        read_column(["2024Q2", "Q2 2024", "2024-Q2", "Apr-24", "2024 Apr"])
        == [datetime.datetime(2024, 4, 1)] * 5
    )
    assert [each.year for each in read_column([f"Sep-{year}" for year in range(55, 99)])] == [
        *range(1955, 1999)
    ]


def test_a_column_holds_one_kind_of_time(read_column):
    for other in ("2024-01-31 14:30+01:00", "14:30"):
        with pytest.raises(XGBoostError, match=r"data row 51, but it is .* without a time zone is expected"):
            read_column(["2024-01-31 14:30"] * 50 + [other])
    assert read_column(["2:30 PM"]) == [datetime.timedelta(hours=14.5)]


def test_percentages_do_not_mix_with_larger_plain_numbers(read_column):
    assert read_column(["12%", "0", "0.5", "1"]) == [0.12, 0, 0.5, 1]
    with pytest.raises(XGBoostError, match="mixes percentages"):
        read_column(["12%"] * 60 + ["15"])


def test_sparks_timestamps_keep_their_year(read, tmp_path):
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1), datetime.datetime(2024, 1, 31)]
    pq.write_table(pa.table({"x": days}), tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert read(None, "t.parquet")["x"] == days


@pytest.mark.parametrize("frequency", ["M", "Q", "D"])
def test_a_period_is_its_first_day(read, tmp_path, frequency):
    pd.DataFrame({"x": pd.PeriodIndex(["2024-04-01", None], freq=frequency)}).to_parquet(
        tmp_path / "t.parquet"
    )
    assert read(None, "t.parquet")["x"] == [datetime.datetime(2024, 4, 1), None]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_a_table(read, indent):
    assert read("\ufeff" + json.dumps(SALES.to_dict("records"), indent=indent), "t.json") == read(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[]", "empty"),
        ("[[1, 2]]", "an object for each row"),
        ('[{"y": 1},', "line 1"),
        ('{"y": 1}\n\n2', "Line 3"),
    ],
)
def test_other_json_is_refused(read, content, message):
    with pytest.raises(XGBoostError, match=message):
        read(content, "t.json")


def test_a_folder_of_parquet_parts_is_a_table(read, tmp_path):
    (folder := tmp_path / "parts.parquet").mkdir()
    for at in range(12):
        SALES[5 * at : 5 * at + 5].to_parquet(folder / f"part.{at}.parquet", index=False)
    (folder / "_SUCCESS").touch()
    (folder / ".part.0.parquet.crc").touch()
    assert read(None, folder.name) == read(CLEAN)
    SALES.drop(columns="price").to_parquet(folder / "z.parquet", index=False)
    with pytest.raises(XGBoostError, match="only one has 'price'"):
        read(None, folder.name)
    (folder / "_delta_log").mkdir()
    with pytest.raises(XGBoostError, match="Delta"):
        read(None, folder.name)


def test_a_partition_is_a_column(read, tmp_path):
    frame = SALES.replace({"north": "far north/east"}).sort_values("shop", kind="stable", ignore_index=True)
    frame.to_parquet(tmp_path / "parts", partition_cols=["shop"], index=False)
    assert read(None, "parts") == read(frame.to_csv(index=False))
