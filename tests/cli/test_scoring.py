"""A file to score is read as the training file was, or else refused."""

import ctypes
import io
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import hornbeam
from hornbeam.cli import memory

pytestmark = pytest.mark.filterwarnings("ignore:This model has float64 offsets")

TRAIN = "train past.csv -t y -p n_estimators=10"
RELEASED = Path(__file__).parent / "fixtures" / "saved-0.1.0"


@pytest.fixture
def run(hornbeam_command):
    return hornbeam_command


def write(name, x, **options):
    """A table whose target rises with the row."""
    pd.DataFrame({"x": x, "y": np.arange(len(x)) + 0.5}).to_csv(name, index=False, **options)


def predictions(result):
    return pd.read_csv(io.StringIO(result.stdout))["prediction"].tolist()


BIRTHS = pd.date_range("1940-01-20", "1999-12-20", 200).normalize()


@pytest.mark.parametrize("trainer", ["%Y-%m-%d", "%m/%d/%y", "XGBRegressor", "AutoRegressor"])
def test_a_two_digit_year_is_in_the_century_of_training(run, trainer):
    if "%" in trainer:
        write("past.csv", BIRTHS.strftime(trainer))
        run(TRAIN)
    else:
        getattr(hornbeam, trainer)().fit(pd.DataFrame({"x": BIRTHS}), np.arange(200)).save_model("model.json")
    write("short.csv", ["6/20/55", "6/20/85"])
    write("long.csv", ["1955-06-20", "1985-06-20"])
    early, late = predictions(run("predict model.json short.csv"))
    assert [early, late] == predictions(run("predict model.json long.csv"))
    assert (early, late) == pytest.approx((51, 151), abs=15)


def test_a_two_digit_year_that_fits_two_centuries_is_refused(run):
    write("past.csv", pd.date_range("1900-01-01", "2020-01-01", 200).date)
    run(TRAIN)
    write("new.csv", ["6/20/15"])
    run("predict model.json new.csv", fails_with="could be in 1915 or in 2015")


SHARES = np.arange(100) // 2 + 10


@pytest.mark.parametrize(
    ("then", "now", "cause"),
    [
        ("{}%", "{}", "is written as plain numbers, but was written in %"),
        ("{}", "{}%", "is written in %, but was written as plain numbers"),
        ("${}", "{} €", "is written in €, but was written in $"),
        ("{}%", "0.{}", None),
        ("0.{}", "{}%", None),
        ("${}", "{}", None),
    ],
)
def test_another_unit_is_refused_and_another_spelling_is_not(run, then, now, cause):
    write("past.csv", [then.format(each) for each in SHARES])
    write("new.csv", [now.format(each) for each in SHARES])
    run(TRAIN)
    result = run("predict model.json new.csv", fails_with=cause)
    if cause is None:
        assert (result.stdout, result.stderr) == (run("predict model.json past.csv").stdout, "")


@pytest.mark.parametrize("factor", [1000, 0.01, 1.1])
def test_numbers_of_another_size_get_a_note(run, factor):
    write("past.csv", SHARES)
    run(TRAIN)
    write("new.csv", SHARES * factor)
    assert ("'x' may be in another unit" in run("predict model.json new.csv").stderr) == (factor != 1.1)
    pd.read_csv("past.csv").eval(f"y = y * {factor}").to_csv("new.csv", index=False)
    assert ("'y' may be in another unit" in run("evaluate model.json new.csv").stderr) == (factor != 1.1)


def test_levels_in_another_form_are_refused(run):
    write("past.csv", ["no"] * 20 + ["yes"] * 20)
    run(TRAIN)
    write("new.csv", ["N", "Y"])
    run("predict model.json new.csv", fails_with="has 'N', 'Y', but in training it had 'no', 'yes'")
    write("new.csv", ["no", "maybe", "never"])
    assert "2 values that training never saw" in run("predict model.json new.csv").stderr


HOURS = pd.date_range("2024-03-01", periods=200, freq="5h", tz="America/New_York")


@pytest.mark.parametrize("name", ["new.csv", "new.parquet"])
def test_times_with_and_without_a_zone_are_not_mixed(run, name):
    def save(times):
        frame = pd.DataFrame({"x": times, "y": 1})
        frame.to_csv(name, index=False) if name.endswith(".csv") else frame.to_parquet(name)

    write("past.csv", HOURS)
    run(TRAIN)
    save(HOURS.tz_convert("Asia/Tokyo"))
    assert run(f"predict model.json {name}").stdout == run("predict model.json past.csv").stdout
    save(HOURS.tz_localize(None))
    run(f"predict model.json {name}", fails_with="without a time zone")
    write("past.csv", HOURS.tz_localize(None))
    run(TRAIN)
    save(HOURS)
    run(f"predict model.json {name}", fails_with="without a time zone")
    write("blank.csv", [None, None])
    assert len(predictions(run("predict model.json blank.csv"))) == 2


def test_autos_fixed_offset_is_not_carried_past_a_clock_change(run):
    times = pd.date_range("2024-03-01", periods=400, freq="h", tz="America/New_York")
    write("past.csv", times[:100])
    write("new.csv", times[200:])
    run("train past.csv -t y")
    assert len(predictions(run("predict model.json past.csv"))) == 100
    run("predict model.json new.csv", fails_with="clock change")
    run(TRAIN)
    assert len(predictions(run("predict model.json new.csv"))) == 200


def test_a_model_that_python_fitted_to_periods_is_scored(run):
    frame = pd.DataFrame({"x": pd.period_range("2001-01", periods=50, freq="M")})
    model = hornbeam.XGBRegressor(n_estimators=5).fit(frame, np.arange(50))
    model.save_model("model.json")
    frame.to_parquet("new.parquet")
    frame.to_csv("new.csv", index=False)
    for name in ("new.parquet", "new.csv"):
        np.testing.assert_allclose(predictions(run(f"predict model.json {name}")), model.predict(frame))


@pytest.mark.parametrize(
    ("cells", "options", "flags"),
    [
        ([f"{each},500" for each in SHARES], {}, "--decimal ."),
        ([f"{each},500" for each in SHARES], {}, "--decimal ,"),
        ([f"{each},500" for each in SHARES], {"sep": ":"}, "--separator : --decimal ."),
        (["Zürich"] * 50 + ["Málaga"] * 50, {"encoding": "cp1252"}, "--encoding cp1252"),
        (["Zürich"] * 50 + ["東京"] * 50, {"encoding": "utf-16"}, "--encoding utf-16"),
        (['"big'] * 50 + ["small"] * 50, {"sep": "\t", "quoting": 3}, "--no-quotes"),
    ],
)
def test_the_flags_of_training_are_not_needed_again(run, cells, options, flags):
    pd.DataFrame({"x": cells, "y": range(100)}).to_csv("past.csv", index=False, **options)
    run(f"{TRAIN} {flags}")
    found = predictions(run("predict model.json past.csv"))
    assert found == predictions(run(f"predict model.json past.csv {flags}"))
    assert found[0] + 30 < found[-1]
    run("evaluate model.json past.csv")


def test_one_row_is_read_with_the_mark_that_training_found(run):
    write("past.csv", [f"{each * 30011:,}" for each in SHARES])
    run(TRAIN)
    write("new.csv", ["300,110"])
    assert (
        predictions(run("predict model.json new.csv")) == predictions(run("predict model.json past.csv"))[:1]
    )


def test_utf8_is_not_misread_in_the_encoding_of_training(run):
    cells = ["Zürich"] * 20 + ["Oslo"] * 20
    write("past.csv", cells, encoding="cp1252")
    write("new.csv", cells)
    run(f"{TRAIN} --encoding cp1252")
    run("predict model.json new.csv", fails_with="Pass --encoding utf-8")
    assert (
        run("predict model.json new.csv --encoding utf-8").stdout == run("predict model.json past.csv").stdout
    )


def test_a_model_with_offsets_is_not_evaluated_without_them(run):
    write("past.csv", SHARES)
    model = hornbeam.XGBRegressor(n_estimators=2).fit(pd.DataFrame({"x": SHARES}), SHARES, base_margin=SHARES)
    model.save_model("model.json")
    assert "taken as zero" in run("predict model.json past.csv").stderr
    run("evaluate model.json past.csv -t y", fails_with="base margin")


def test_totals_are_not_scored(run):
    write("past.csv", SHARES)
    run(TRAIN)
    Path("new.csv").write_text(Path("past.csv").read_text() + f"{SHARES.sum()},5000\n")
    run("evaluate model.json new.csv", fails_with="--drop-total")
    assert (
        run("evaluate model.json new.csv --drop-total").stdout == run("evaluate model.json past.csv").stdout
    )
    run(TRAIN.replace("past", "new") + " --drop-total")
    assert len(predictions(run("predict model.json new.csv"))) == 100


def test_a_folder_is_trained_on_and_scored_but_not_written_into(run, frame):
    frame.to_parquet("parts", partition_cols=["sold"])
    run("train parts -t sold -p n_estimators=3")
    assert len(predictions(run("predict model.json parts"))) == len(frame)
    run("predict model.json parts -o parts/out.parquet", fails_with="a part of the input")


@pytest.mark.parametrize("table", sorted(RELEASED.glob("*.table.*")), ids=lambda path: path.name)
def test_a_released_model_scores_its_file_as_before(run, table):
    """hornbeam 0.1.0 wrote each model and its predictions, from a table that `train` now reads otherwise."""
    name = table.name.partition(".")[0]
    Path(table.name).write_bytes(table.read_bytes())
    Path("model.ubj").write_bytes((RELEASED / f"{name}.ubj").read_bytes())
    assert run(f"predict model.ubj {table.name}").stdout == (RELEASED / f"{name}.predictions.csv").read_text()


@pytest.mark.parametrize("cell", ["=\n1+1", "\u00a0=1+1", "\uff1d1+1"])
def test_text_that_a_spreadsheet_might_run_stays_text(run, cell):
    write("past.csv", SHARES)
    run(TRAIN)
    pd.DataFrame({"x": [1], "=name": [cell]}).to_parquet("new.parquet")
    written = pd.read_csv(io.StringIO(run("predict model.json new.parquet --id =name").stdout))
    assert written["'=name"].tolist() == [f"'{cell}"]


def test_windows_reports_its_memory(monkeypatch):
    def fill(status):
        assert status[0] == ctypes.sizeof(status) == 64
        status[1] = 8 * 2**30
        return 1

    monkeypatch.setattr(memory, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(
        ctypes, "windll", SimpleNamespace(kernel32=SimpleNamespace(GlobalMemoryStatusEx=fill)), False
    )
    assert memory.most_cells(None, False) == memory.most_cells("8GB", False)


@pytest.mark.parametrize("package", ["typer", "rich", "pyarrow"])
def test_without_a_package_the_command_says_what_to_install(package):
    script = f"import sys; sys.modules['{package}'] = None; from hornbeam.cli import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", script, "train", "a.csv", "-t", "y"], capture_output=True, text=True
    )
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.startswith("Error: ")
    assert "pip install" in line
    assert package in line
