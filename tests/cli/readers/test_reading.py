"""A file as people save it gives the table of a clean one, or a message that names the cause."""

import csv
import datetime
import gzip
import io
import json
import unicodedata
import uuid

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hornbeam.cli.readers.column_stats import Role
from hornbeam.cli.readers.levels import Levels
from hornbeam.cli.readers.opening import open_table
from hornbeam.cli.readers.options import DecimalMark, FileOptions
from hornbeam.data.dates import DateOrder
from hornbeam.errors import XGBoostError

pytestmark = pytest.mark.usefixtures("any_batch_size")

CITIES = ["Zürich", "Paris, TX", "Oslo", None]
EXPECTED = {
    "day": [datetime.datetime(2024, 1 + at % 12, 1 + at // 2) for at in range(40)],
    "city": [CITIES[at % 4] for at in range(40)],
    "code": ["100" if at < 30 else "007" for at in range(40)],
    "amount": [None if at % 7 == 3 else at * 250.25 - 2000 for at in range(40)],
    "y": [at % 2 for at in range(40)],
}


def text_of(separator=",", quoting=csv.QUOTE_MINIMAL, missing="", **spellings):
    spellings = {"day": lambda day: f"{day:%Y-%m-%d}"} | spellings
    columns = [
        [name, *(missing if each is None else spellings.get(name, str)(each) for each in values)]
        for name, values in EXPECTED.items()
    ]
    out = io.StringIO()
    csv.writer(out, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(
        zip(*columns, strict=True)
    )
    return out.getvalue()


CLEAN = text_of()
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)


def with_commas(amount):
    return f"{amount:,}".translate(str.maketrans(",.", ".,"))


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons": text_of(";"),
    "tabs": text_of("\t"),
    "bars": text_of("|"),
    "all quoted": text_of(quoting=csv.QUOTE_ALL),
    "spaces before quotes": text_of(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "byte-order mark": "\ufeff" + text_of(quoting=csv.QUOTE_ALL),
    "Windows": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r", 5).replace("\n", "\r\n", 5),
    "no last line end": CLEAN.rstrip(),
    "title": "Sales, 2024\n\n" + CLEAN,
    "padded title": "Sales;;;;\n;;;;\n" + text_of(";"),
    "title that names the target": "Target,y\nExported,2024-01-01\n" + CLEAN,
    "separator line": "sep=;\n" + text_of(";"),
    "blank rows": HEADER + "\n   \n,,,,\n".join(LINES) + ",,,,\n,,\n\n",
    "dashes under the header": HEADER + ",,,-,\n" + BODY,
    "joined files": HEADER + "".join(LINES[:9]) + "\ufeff" + HEADER + "".join(LINES[9:]),
    "last separator": CLEAN.replace("\n", ",\n"),
    "last separator in the header only": HEADER.replace("\n", ",\n") + BODY,
    "last separator in the rows only": HEADER + BODY.replace("\n", ",\n"),
    "row numbers": "," + HEADER + "".join(f"{at},{line}" for at, line in enumerate(LINES)),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "one value in capitals": CLEAN.replace("Oslo", " OSLO ", 1),
    "a code with a point": CLEAN.replace(",100,", ",100.0,", 2),
    **{f"missing as {each}": text_of(missing=each) for each in ("NA", "n/a", "NULL", "#N/A", " ")},
    "codes that a spreadsheet keeps as text": text_of(code=lambda each: f'="{each}"'),
    "currency": text_of(amount=lambda each: f"${each:,.2f}"),
    "accounting": text_of(amount=lambda each: f"({-each})" if each < 0 else f"+{each}"),
    "minus signs": text_of(amount=lambda each: str(each).replace("-", "\u2212")),
    "decimal commas": text_of(";", amount=with_commas),
    "quoted decimal commas": text_of(amount=with_commas),
    "percent": text_of(amount=lambda each: f"{each:.0%}"),
    **{
        spelling: text_of(day=lambda day, spelling=spelling: day.strftime(spelling))
        for spelling in (
            *(
                "%d/%m/%Y",
                "%m/%d/%Y",
                "%m/%d/%y",
                "%d.%m.%Y",
                "%Y/%m/%d",
                "%d %b %Y",
                "%d-%b-%y",
                "%B %d, %Y",
            ),
            "%m/%d/%Y 12:00 AM",
            *("%Y%m%d", "%Y%m%dT000000", "%a %b %d 00:00:00 %Y", "%d. %m. %Y", "%d %m %Y", "%d.%m.%y"),
            *("%d/%b/%Y:00:00:00", "%dth of %B %Y at 12:00 a.m.", "%d-%b-%y 12.00.00.000000 AM"),
        )
    },
}


@pytest.mark.parametrize("variant", SAME_AS_CLEAN)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, variant):
    assert read(SAME_AS_CLEAN[variant]) == EXPECTED


@pytest.mark.parametrize(
    "spelling",
    [
        "%a, %d %b %Y 00:00:00 GMT",
        "%Y-%m-%dT01:30:00+01:30",
        "%a %b %d 00:00:00 UTC %Y",
        "%d/%b/%Y:00:00:00 +0000",
    ],
)
def test_a_time_with_an_offset_is_an_instant(read, spelling):
    found = read(text_of(day=lambda day: day.strftime(spelling)))["day"]
    assert found == [day.replace(tzinfo=datetime.UTC) for day in EXPECTED["day"]]


def test_every_format_reads_alike(read, tmp_path):
    records = [dict(zip(EXPECTED, row, strict=True)) for row in zip(*EXPECTED.values(), strict=True)]
    lines = [
        json.dumps({key: each for key, each in row.items() if each is not None}, default=str)
        for row in records
    ]
    lines[33] = lines[33].replace("amount", "Amount")
    lines[3] = lines[3].replace("{", '{"amount": "n/a", ').replace('"100"', "100")
    assert read("\n".join(lines), "table.JSONL") == EXPECTED
    pyarrow.parquet.write_table(pa.table(EXPECTED), tmp_path / "table.parquet", row_group_size=9)
    assert read(None, "table.parquet") == EXPECTED
    assert read((tmp_path / "table.parquet").read_bytes(), "part-0") == EXPECTED
    assert read(gzip.compress(CLEAN.encode()), "it's [a] *.csv.gz") == EXPECTED


@pytest.mark.parametrize(
    ("content", "message", "options"),
    ids=lambda value: value[:12] if isinstance(value, str) else "",
    argvalues=[
        (CLEAN.encode("cp1252"), "--encoding cp1252", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding utf-16", {"encoding": "utf-16"}),
        (CLEAN + "Total,,,1000,20\n", "--drop-total", {"drop_total": True}),
    ],
)
def test_the_flag_that_the_message_names_settles_it(read, content, message, options):
    with pytest.raises(XGBoostError, match=message):
        read(content)
    assert read(content, **options) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    ids=lambda value: value[:12] if isinstance(value, str) else "",
    argvalues=[
        ("", "empty"),
        (HEADER, "no rows"),
        (CLEAN + "2024-01-01,Oslo\n" + BODY, "Line 42 .* 5 cells, but has 2"),
        (CLEAN + "2024-01-01,Oslo,100,1,1,1\n", "Line 42 .* 5 cells, but has 6"),
        ("x,y\n" + "1,a\n" * 90 + '2,"b\n' + "1,a\n" * 90, "Line 92 opens a quote"),
        ('x\ty\n"Great\t1\nfine\t0\nit is 5" long\t1\n', "Line 2 opens a quote.*--no-quotes"),
        (text_of(amount=lambda each: f"{each:.0f} sq ft"), "with a unit"),
        (text_of(amount=lambda each: f"[{each}]"), "with a unit or marks"),
        (text_of(amount=lambda each: f"${abs(each) + (each > 0):.0f}K"), "with a unit"),
        (text_of(day=lambda day: f"{day:%y/%m/%d}"), "year-first"),
        (text_of(day=lambda day: f"{day:12:00 on %B %d, %Y}"), "unknown spelling"),
        (CLEAN.replace("code", "city"), "Several columns are called 'city'"),
        (CLEAN + "soon,Oslo,100,1,1\n", "'day' holds dates, but data row 41 has 'soon'"),
        (
            text_of(day=lambda day: f"{day:%d/%m/%Y}") + "01/31/2024,Oslo,100,1,1\n",
            "'01/31/2024' in data row 41",
        ),
        (text_of(amount=lambda each: f"{each} kg"), "with a unit"),
        (text_of(amount=lambda each: f"EUR {each:.0f}"), "with a unit"),
        (text_of(day=lambda day: f"{day.day}. März {2000 + day.month}"), "unknown spelling"),
        (text_of(amount=lambda each: f"{'$€'[each > 0]}{each}"), r"mixes \$ and €"),
        ("x,y\n".encode("utf-16-le") * 9, "--encoding"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(read, content, message):
    with pytest.raises(XGBoostError, match=message):
        read(content)


@pytest.mark.parametrize("stray", ["unknown", "12..5", "2024-01-01", "<5"])
def test_a_stray_far_down_never_makes_numbers_a_category(read_column, stray):
    cells = [*range(300), stray]
    with pytest.raises(
        XGBoostError, match=f"'x' holds numbers, but data row 301 has '{stray}'.*--categorical x"
    ):
        read_column(cells)
    assert read_column(cells, na=(stray,)) == read_column(cells, Role(is_numeric=True)) == [*range(300), None]
    assert read_column(cells, Role(is_categorical=True)) == list(map(str, cells))


def test_a_word_that_outnumbers_the_numbers_is_still_a_stray(read_column):
    with pytest.raises(XGBoostError, match="'refused'"):
        read_column(["refused"] * 200 + list(range(50)))


def test_one_leading_zero_among_numbers_is_a_question(read_column):
    cells = [*range(150), *range(150), "045"]
    with pytest.raises(XGBoostError, match="--numeric x or --categorical x"):
        read_column(cells)
    assert read_column(cells, Role(is_numeric=True))[-1] == 45


@pytest.mark.parametrize(
    "cells",
    [
        ["7"] * 99 + ["007", "07"],
        [str(10000 + at % 50) for at in range(300)] + ["00501"],
        [f"{chr(65 + at % 26)} {at % 50}" if at % 3 == 1 else str(at % 50) for at in range(300)],
    ],
)
def test_codes_keep_their_text_and_the_user_is_told(infer, cells):
    inference = infer("x,y\n" + "".join(f"{cell},1\n" for cell in cells))
    assert inference.whole_table()["x"].to_pylist() == cells
    assert "so it is categorical" in " ".join(inference.source.notes)


def test_thousands_are_read_only_where_they_cannot_be_decimals(read_column):
    assert read_column(["1,234.5", "1,234,567", "1 234", "12,34,567"]) == [1234.5, 1234567, 1234, 1234567]
    for role in (Role(), Role(is_numeric=True)):
        with pytest.raises(XGBoostError, match="--decimal"):
            read_column(["1,234", "5"], role)
    assert read_column(["1,234", "5"], decimal=DecimalMark.POINT) == [1234, 5]
    assert read_column(["983,727", "2,192,098", "5"]) == [983727, 2192098, 5]
    assert read_column(["983.727", "2.192.098", "5"]) == [983727, 2192098, 5]
    with pytest.raises(XGBoostError, match="--decimal"):
        read_column(["1,234", "0.5", "12.25"])
    assert read_column(["1,234", "1.234"], decimal=DecimalMark.COMMA) == [1.234, 1234]
    with pytest.raises(XGBoostError, match="no number with --decimal ,"):
        read_column(["1,5", "12.5"], decimal=DecimalMark.COMMA)


def test_the_order_of_day_and_month_is_proven_or_asked_for(read_column):
    cells = ["01/02/2024"] * 99
    with pytest.raises(XGBoostError, match="--dates day-first"):
        read_column(cells)
    assert read_column(cells, dates=DateOrder.MONTH_FIRST)[0].month == 1
    assert read_column([*cells, "13/02/2024"])[0].month == 2
    assert read_column([*cells, "02/13/2024"])[0].month == 1
    with pytest.raises(XGBoostError, match="year-first"):
        read_column(["24-01-31", "24-01-15"])


def test_a_short_year_may_come_first(read):
    assert read(text_of(day=lambda day: f"{day:%y/%m/%d}"), dates=DateOrder.YEAR_FIRST) == EXPECTED


@pytest.mark.parametrize("cell", ["2024-03", "03/2024", "Mar 2024", "2024年3月1日"])
def test_a_month_is_its_first_day(read_column, cell):
    assert read_column([cell]) == [datetime.datetime(2024, 3, 1)]


def test_eight_digits_are_a_date_only_if_all_are(read_column):
    assert read_column([20240131] * 99 + [20240132]) == [20240131] * 99 + [20240132]
    assert read_column([20240131], Role(is_numeric=True)) == [20240131]


def test_quotes_can_be_plain_characters(read):
    cells = ['"Great', "fine", 'it is 5" long']
    assert read("x\ty\n" + "".join(f"{cell}\t1\n" for cell in cells), quotes=False)["x"] == cells


def test_a_stray_quote_does_not_hide_a_line_break_in_a_cell(read_column):
    assert read_column(['5" disk', '"a\nb"'] * 50) == ['5" disk', "a b"] * 50


def test_missing_values_among_numbers_have_any_letter_case(read_column):
    assert read_column(["1", "#n/a", "n/A", "nUll"]) == [1, None, None, None]


def test_a_few_numbers_with_a_unit_are_categories_with_a_note(infer):
    assert "'36 months', so it is categorical" in infer("x,y\n36 months,1\n60 months,1\n").source.notes[0]


@pytest.mark.parametrize(
    ("name", "values", "is_id"),
    [
        ("id", [*range(99), 0], True),
        ("CustomerId", range(0, 7000, 70), True),
        ("passengerid", range(100), True),
        ("user id", [f"u{at % 99}" for at in range(100)], True),
        ("store_id", [at % 30 for at in range(100)], False),
        ("amount_paid", range(0, 7000, 70), False),
        ("year", range(1900, 2000), False),
    ],
)
def test_an_id_is_no_feature_unless_the_user_says_so(infer, name, values, is_id):
    content = f"{name},y\n" + "".join(f"{each},1\n" for each in values)
    assert (name not in infer(content).reader.columns) == is_id
    assert name in infer(content, roles={name: Role(is_numeric=True)}).reader.columns


def test_a_value_spelt_like_the_targets_name_is_no_header(read):
    assert read(",x,y\n0,5,n\n1,6,y\n2,7,n\n") == {"x": [5, 6, 7], "y": ["n", "y", "n"]}


def test_uuids_are_text_and_other_bytes_are_refused_by_name(read, tmp_path):
    path, key = tmp_path / "t.parquet", uuid.UUID(int=255)
    pyarrow.parquet.write_table(pa.table({"x": pa.array([key.bytes], pa.uuid())}), path)
    assert read(None, path.name) == {"x": [str(key)]}
    (batch,) = open_table(path, FileOptions()).batches()
    assert Levels([str(key)]).encode(batch["x"], ())[0].to_pylist() == [str(key)]
    pyarrow.parquet.write_table(pa.table({"x": [key.bytes]}), path)
    with pytest.raises(XGBoostError, match="--ignore x"):
        read(None, path.name)


def test_letter_case_can_be_kept(read_column):
    assert read_column(["a", "a", "A"]) == ["a", "a", "a"]
    assert read_column(["a", "a", "A"], Role(keeps_case=True)) == ["a", "a", "A"]


def test_na_can_be_a_place(read_column):
    assert read_column(["EU", "NA", "APAC"], Role(is_target=True)) == ["EU", "NA", "APAC"]
    assert read_column(["DE", "NA", ""]) == ["DE", "NA", None]
    assert read_column(["DE", "NA", ""], na=("NA",)) == ["DE", None, None]
    assert read_column(["yes", "NA", "None"]) == ["yes", None, "None"]


def test_a_marker_that_is_a_number_matches_by_value(read_column):
    assert read_column(["-999.0", "1", "-999"], na=("-999",)) == [None, 1, None]


def test_columns_that_teach_nothing_are_left_out(infer):
    inference = infer("id,blank,y\n" + "".join(f"user{at},,1\n" for at in range(50)))
    assert inference.left_out == {"an id; see --categorical": ["id"], "empty": ["blank"]}


def test_a_long_run_of_missing_values_says_nothing_about_the_kind(read, read_column):
    assert read_column(["NaN"] * 99 + ["a", "b"]) == [None] * 99 + ["a", "b"]
    lines = (
        '{"y": 1, "x": NaN}\n' * 50 + '{"y": 1, "x": null}\n' * 50 + '{"y": 1, "x": "007"}\n{"y": 1, "x": 7}'
    )
    assert read(lines, "t.jsonl")["x"] == [None] * 100 + ["007", "7"]


def test_a_json_key_may_first_appear_late(read):
    assert read('{"y": 1}\n' * 99 + '{"y": 1, "x": NaN}\n{"y": 1, "x": 2}\n', "t.jsonl")["x"][::50] == [
        None,
        None,
        2,
    ]


@pytest.mark.parametrize(
    ("content", "cell"), [("y, x\n1, 007\n", "007"), ('"y, kg",x\n1," a, ""b"""\n', ' a, "b"')]
)
def test_a_space_belongs_to_the_separator_only_if_the_header_shows_that(tmp_path, content, cell):
    (tmp_path / "table.csv").write_text(content)
    (batch,) = open_table(tmp_path / "table.csv", FileOptions()).batches()
    assert batch["x"].to_pylist() == [cell]


CELL = st.text('ab ,;"\n\t', max_size=6)


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(rows=st.lists(st.tuples(CELL, CELL), min_size=1, max_size=60), separator=st.sampled_from(",;\t"))
def test_cells_come_back_as_written(tmp_path, rows, separator):
    with open(tmp_path / "table.csv", "w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("x", "y", "z"), *((x, "1", z) for x, z in rows)])
    batches = list(open_table(tmp_path / "table.csv", FileOptions(), ["y"]).batches())
    found = [
        row for batch in batches for row in zip(batch["x"].to_pylist(), batch["z"].to_pylist(), strict=True)
    ]
    assert found == [(x or None, z or None) for x, z in rows]


def test_a_batch_to_score_carries_only_its_own_levels():
    levels = Levels([f"u{at}" for at in range(1000)], lists_all=False)
    encoded, unseen = levels.encode(pa.array(["u7", "U7", None, "new", "u3"]), ())
    assert encoded.to_pylist() == ["u7", "u7", None, None, "u3"]
    assert (encoded.dictionary.to_pylist(), unseen.to_pylist()) == (["u7", "u3"], ["new"])
