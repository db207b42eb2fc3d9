"""The commands that read tables, from file to file."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hornbeam
from hornbeam.data.delimited import CsvReader
from hornbeam.report import evaluate

pytestmark = pytest.mark.filterwarnings("ignore:This model has float64 offsets")

FEATURES = ["day", "city", "code", "size"]
TRAIN_PRICE = "train table.csv -t price --ignore sold -p n_estimators=10"
TRAIN_SOLD = "train table.csv -t sold --ignore price -p n_estimators=10"


@pytest.fixture
def run(hornbeam_command):
    return hornbeam_command


def table_of(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype={"id": str}, keep_default_na=False)


def save(frame, name):
    if name.endswith(".jsonl"):
        frame.to_json(name, orient="records", lines=True, date_format="iso")
    elif name.endswith(".parquet"):
        frame.to_parquet(name)
    else:
        frame.to_csv(name, index=False, sep="\t" if name.endswith(".tsv") else ",")


@pytest.mark.parametrize("names", [["size", "price"], ["1.50", "2.50"]])
@pytest.mark.parametrize("intruder", ["", ",,\n", "HEADER", "\n"])
def test_columns_of_numbers_are_scored_alike_whatever_comes_late_in_the_file(run, frame, names, intruder):
    X = frame[["size", "price"]].set_axis(names, axis=1)
    model = hornbeam.XGBRegressor(n_estimators=5).fit(X, frame["price"])
    model.save_model("model.json")
    header, *lines = X.assign(id=frame["id"]).to_csv(index=False).splitlines(keepends=True)
    lines.insert(280, intruder.replace("HEADER", header))
    Path("new.csv").write_text(header + "".join(lines))
    predicted = table_of(run("predict model.json new.csv --id id"))
    assert predicted["id"].tolist() == frame["id"].tolist()
    np.testing.assert_allclose(predicted["prediction"], model.predict(X), rtol=1e-6)


def test_ids_may_be_listed_with_commas(run):
    run(TRAIN_PRICE)
    assert list(table_of(run("predict model.json table.csv --id id,size"))) == ["id", "size", "prediction"]


def test_regression_on_text_shows_the_values_as_they_are_written(run):
    run("train table.csv -t sold --task regression", fails_with="has 'no', 'yes'.")


def test_without_parameters_it_says_what_it_inferred_and_fits_an_auto_estimator(run, frame):
    said = run("train table.csv --target sold --ignore price").stdout
    for part in (
        "classification into 'no', 'yes'",
        "Categories: 'city', 'code'",
        "Dates: 'day'",
        "'id'",
        "Held-out",
    ):
        assert part in said
    loaded = hornbeam.load_estimator("model.json")
    assert isinstance(loaded, hornbeam.AutoClassifier)
    predicted = table_of(run("predict model.json table.csv --id id"))
    assert list(predicted) == ["id", "prediction", "probability_no", "probability_yes"]
    assert predicted["id"].tolist() == frame["id"].tolist()
    assert predicted["prediction"].tolist() == loaded.predict(frame[FEATURES]).tolist()
    np.testing.assert_allclose(predicted.iloc[:, 2:], loaded.predict_proba(frame[FEATURES]), rtol=1e-7)


def test_intervals_come_from_an_auto_regressor(run, frame):
    run("train table.csv --target price --ignore sold")
    expected = hornbeam.load_estimator("model.json").predict_interval(frame[FEATURES], 0.8)
    np.testing.assert_allclose(
        table_of(run("predict model.json table.csv --interval 0.8"))[["lower", "upper"]], expected
    )


def test_with_parameters_it_is_the_model_that_python_fits(run, frame):
    frame["weight"] = np.arange(len(frame)) % 3
    save(frame, "table.csv")
    run(f"{TRAIN_PRICE} -p max_depth=3 --weight weight")
    fitted = hornbeam.XGBRegressor(n_estimators=10, max_depth=3)
    fitted.fit(frame[FEATURES], frame["price"], sample_weight=frame["weight"])
    np.testing.assert_array_equal(
        hornbeam.load_estimator("model.json").predict(frame[FEATURES]), fitted.predict(frame[FEATURES])
    )


@pytest.mark.parametrize(
    ("values", "flags", "task"),
    [
        ([0, 1], "", "classification into '0', '1'"),
        (["TRUE", "false"], "", "classification into 'False', 'True'"),
        ([3, 1, 2.0], "", "classification into '1', '2', '3'"),
        ([3, 1, 2], "--task regression", "regression"),
        ([3, 1, 2], "-p objective=count:poisson", "regression"),
        ([0.5, 1.5], "", "regression"),
        (range(50), "", "regression"),
        (["Yes", "yes", "no", "NA", "yes"], "", "240, leaving out 60 rows with no target"),
    ],
)
def test_the_task_is_inferred(run, frame, values, flags, task):
    save(frame.assign(sold=np.resize(list(values), len(frame))), "table.csv")
    assert task in run(f"{TRAIN_SOLD} {flags}").stdout


@pytest.mark.parametrize("name", ["other.tsv", "other.jsonl", "other.parquet"])
def test_every_format_gives_the_same_model_file(run, frame, name):
    save(frame, name)
    run(TRAIN_SOLD)
    run(TRAIN_SOLD.replace("table.csv", name) + " -o other.json")
    assert Path("other.json").read_bytes() == Path("model.json").read_bytes()


def test_letter_case_changes_no_prediction(run, frame):
    run(TRAIN_SOLD)
    expected = table_of(run("predict model.json table.csv")).iloc[:, 1:].to_numpy()
    Path("table.csv").write_text(Path("table.csv").read_text("utf-8").upper(), "utf-8")
    np.testing.assert_array_equal(table_of(run("predict model.json table.csv")).iloc[:, 1:], expected)
    run(TRAIN_SOLD)
    np.testing.assert_array_equal(table_of(run("predict model.json table.csv")).iloc[:, 1:], expected)


@pytest.mark.parametrize("name", ["new.csv", "new.jsonl", "new.parquet"])
def test_a_code_means_the_same_whatever_the_other_rows_hold(run, frame, name):
    run(TRAIN_PRICE)
    expected = table_of(run("predict model.json table.csv"))["prediction"]
    for code, written in (("007", "007"), ("7", "7"), ("7", 7), ("100", 100.0), ("042", 42)):
        chosen = frame["code"] == code
        save(frame[chosen].assign(code=written).iloc[:, ::-1], name)
        assert table_of(run(f"predict model.json {name}"))["prediction"].tolist() == expected[chosen].tolist()
    save(frame.assign(code="999"), name)
    assert "300 values that training never saw, such as '999'" in run(f"predict model.json {name}").stderr


def test_scoring_reads_like_training(run, frame):
    european = frame.assign(day=frame["day"].dt.strftime("%d/%m/%Y"))
    european.to_csv("eu.csv", sep=";", decimal=",", index=False)
    run(TRAIN_PRICE.replace("table.csv", "eu.csv") + " --decimal , --na unknown")
    expected = table_of(run("predict model.json table.csv"))["prediction"]
    unclear = frame["day"].dt.day <= 12
    european[unclear].to_csv("eu.csv", sep=";", decimal=",", index=False)
    assert table_of(run("predict model.json eu.csv"))["prediction"].tolist() == expected[unclear].tolist()
    save(frame.assign(size="unknown"), "unknown.csv")
    save(frame.assign(size=None), "blanks.csv")
    assert run("predict model.json unknown.csv").stdout == run("predict model.json blanks.csv").stdout


def test_models_from_python_are_scored(run, frame):
    frame["rooms"] = pd.Categorical(np.arange(len(frame)) % 4 + 1, [4, 3, 2, 1])
    columns, grades = [*FEATURES, "rooms"], frame["price"].clip(0, 2).round()
    save(frame, "table.csv")
    classifier = hornbeam.XGBClassifier(n_estimators=5).fit(frame[columns], grades + frame["rooms"].cat.codes)
    classifier.save_model("classifier.ubj")
    assert (
        table_of(run("predict classifier.ubj table.csv"))["prediction"].tolist()
        == classifier.predict(frame[columns]).tolist()
    )

    array = frame[["size", "price"]].to_numpy()
    booster = hornbeam.train({}, hornbeam.DMatrix(array, array), 3)
    booster.save_model("nameless.json")
    run("predict nameless.json table.csv", fails_with="2 columns by position")
    save(frame[["id", "size", "price"]], "two.csv")
    predicted = table_of(run("predict nameless.json two.csv --id id"))
    np.testing.assert_array_equal(
        predicted[["prediction_0", "prediction_1"]].astype("float32"), booster.inplace_predict(array)
    )
    np.savetxt("bare.csv", array, delimiter=",")
    run("predict nameless.json bare.csv", fails_with="column names")


IDS = ["007", "1e5", " a ", "NA", "12345678901234567890123", 'x,"y"\nz', "-5", "2024-01-01"]
FORMULAS = ["=1+1", "+cmd|x", "@SUM(A1)", "-2+3", " =1"]


@pytest.mark.parametrize("name", ["new.csv", "new.jsonl", "new.parquet"])
def test_ids_are_carried_unchanged_but_never_become_formulas(run, frame, name):
    frame["sold"] = frame["sold"].replace("yes", "=YES()")
    save(frame, "table.csv")
    run(TRAIN_SOLD)
    ids = IDS + FORMULAS
    save(frame[: len(ids)].assign(id=ids), name)
    result = run(f"predict model.json {name} --id ID")
    assert table_of(result)["id"].tolist() == IDS + [f"'{each}" for each in FORMULAS]
    assert set(table_of(result)["prediction"]) == {"no", "'=YES()"}
    assert "formula" in result.stderr
    run(f"predict model.json {name} --id id -o out.parquet")
    assert pd.read_parquet("out.parquet")["id"].tolist() == ids
    run(f"predict model.json {name} --id id -o out.jsonl")
    assert [json.loads(line)["id"] for line in Path("out.jsonl").read_text().splitlines()] == ids


def test_a_file_without_rows_gives_a_header(run, frame):
    run(TRAIN_SOLD)
    save(frame[:0], "none.csv")
    assert (
        run("predict model.json none.csv --id id").stdout == "id,prediction,probability_no,probability_yes\n"
    )


def test_a_failed_run_leaves_everything_as_it_was(run, frame):
    run(TRAIN_PRICE)
    run("predict model.json table.csv -o out.csv")
    save(frame.assign(size=[*frame["size"][:-1], "big"]), "stray.csv")
    save(frame.drop(columns="city"), "narrow.csv")
    save(frame, "table.jsonl")
    os.rename("table.jsonl", "table.json")
    os.symlink("table.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for line, cause in {
        "predict model.json stray.csv -o out.csv": "data row 300 has 'big'",
        "predict model.json narrow.csv -o out.csv": "no column 'city'",
        "predict model.json absent.csv -o out.csv": "absent.csv: No such file",
        "predict table.csv model.json -o out.csv": "as a model",
        "predict model.json table.csv -o link.csv": "destroy the input",
        "predict model.json table.csv -o model.json": "destroy the input",
        "predict model.json table.csv -o absent/out.csv": "folder",
        "predict model.json table.csv --interval 0.9": "--interval",
        "explain model.json table.csv -o ./table.csv": "destroy the input",
        "train table.json -t price -o table.json": "destroy the input",
        "train table.csv -t price -o stray.csv": "must end in .json",
        "train stray.csv -t price": "data row 300 has 'big'",
        "train table.csv -t prise": "Is it 'price'?",
        "train table.csv -t sold --task regression": "needs numbers",
        "train table.csv -t price -p max_dept=3": "max_depth",
        "train table.csv -t price --encoding klingon": "no encoding",
        "train table.csv -t price --encoding hex": "no encoding",
        "train table.csv -t price --separator ;": "see --separator",
    }.items():
        run(line, fails_with=cause)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_slip_in_the_arguments_is_one_line(tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "hornbeam", "train", "a.csv"], capture_output=True, text=True
    )
    assert result.returncode == 2
    assert result.stderr == "Error: Missing option '--target' / '-t'. See --help.\n"


@pytest.mark.parametrize("target", ["price", "city"])
def test_explanations_are_the_librarys(run, frame, target):
    run(f"train table.csv -t {target} --ignore sold -p n_estimators=5")
    loaded = hornbeam.load_estimator("model.json")
    names = list(loaded.feature_names_in_)
    values, bias = hornbeam.interpret.shap_values(loaded, frame[names])
    run("explain model.json table.csv --id id -o shap.parquet")
    ranking = run("explain model.json table.csv").stdout.splitlines()[1:]
    written, values = pd.read_parquet("shap.parquet"), values.reshape(-1, len(names))
    np.testing.assert_array_equal(written[[f"shap_{name}" for name in names]], values)
    np.testing.assert_array_equal(written["bias"], bias.ravel())
    assert written["id"].tolist() == frame["id"].repeat(len(values) // len(frame)).tolist()
    assert [line.split()[1] for line in ranking] == [
        names[at] for at in np.argsort(-abs(values).mean(axis=0)) if values[:, at].any()
    ]
    assert (
        run("explain model.json").stdout.splitlines()[1].split()[1]
        == names[loaded.feature_importances_.argmax()]
    )


@pytest.mark.parametrize(
    "flags",
    [
        "-t price",
        "-t city",
        '-t city -p class_weight={"Lima":9}',
        "-t city -p class_weight=balanced",
        "-t price -p colsample_bynode=0.5 -p feature_weights=[9,1,1,1]",
    ],
)
def test_a_table_too_large_for_memory_gives_the_same_model_from_disk(run, flags):
    line = f"train table.csv {flags} --ignore sold -p n_estimators=5 -p subsample=0.7"
    assert "from disk" not in run(line).stdout
    assert "from disk" in run(f"{line} --memory 100KB -o disk.json").stdout
    assert run("predict disk.json table.csv").stdout == run("predict model.json table.csv").stdout
    assert "flatter" in run("evaluate disk.json table.csv").stderr
    assert sorted(os.listdir()) == ["disk.json", "model.json", "table.csv"]


def test_from_disk_the_text_is_parsed_once(run, monkeypatch):
    first_lines, parse = [], CsvReader.parse_text

    def counted(reader, block, first_line, width):
        first_lines.append(first_line)
        return parse(reader, block, first_line, width)

    monkeypatch.setattr(CsvReader, "parse_text", counted)
    assert "from disk" in run(f"{TRAIN_SOLD} --memory 100KB -p validation_fraction=0.2 -p seed=-1").stdout
    assert first_lines[1:] == sorted(set(first_lines))  # after a look at the first block


def test_a_large_file_with_few_cells_is_still_fitted_in_memory(run, frame):
    run(TRAIN_PRICE)
    save(frame.assign(essay="word " * 400), "long.csv")
    line = TRAIN_PRICE.replace("table.csv", "long.csv")
    assert "from disk" not in run(f"{line} --ignore essay --memory 2MB -o long.json").stdout
    assert Path("long.json").read_bytes() == Path("model.json").read_bytes()


def test_options_as_people_type_them(run):
    said = run(
        "train table.csv -t price --ignore sold,day -p early_stopping_rounds=2 -p max_depth=None"
    ).stdout
    assert "Held-out rmse" in said
    assert "Dates" not in said
    assert run("predict model.json table.csv -o -").stdout == run("predict model.json table.csv").stdout


@pytest.mark.parametrize(("values", "cause"), [([1.5, np.inf], "infinite"), ([1e19, 2e19], "very long")])
def test_a_target_beyond_reach_is_refused(run, frame, values, cause):
    save(frame.assign(price=np.resize(values, len(frame))), "table.csv")
    run(TRAIN_PRICE, fails_with=cause)


def test_predicting_imports_nothing_that_only_reports_need():
    script = (
        "import sys, sklearn.base; "  # which before 1.10 imports scipy.stats itself
        "heavy = {'sklearn.metrics', 'scipy.stats'} - {*sys.modules}; "
        "import hornbeam.cli.predicting; print(heavy & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_from_disk_and_without_parameters_it_stops_early(run, frame):
    assert "Held-out logloss" in run("train table.csv -t sold --memory 100KB").stdout
    assert (table_of(run("predict model.json table.csv"))["prediction"] == frame["sold"]).mean() > 0.9


@pytest.mark.parametrize("name", ["sold", "price", "is_large"])
def test_scores_are_the_librarys(run, frame, name):
    frame = frame.assign(is_large=frame["size"] > 0, weight=np.arange(len(frame)) % 3)
    save(frame[[*FEATURES, name]][:200], "first.csv")
    run(f"train first.csv -t {name} -p n_estimators=3")
    rest = frame[200:]
    save(pd.concat([rest, rest[:2].assign(**{name: None})]).astype({name: "string"}), "rest.csv")
    result = run("evaluate model.json rest.csv --weight weight --json")
    loaded = hornbeam.load_estimator("model.json")
    expected = evaluate(loaded, rest[FEATURES], rest[name], sample_weight=rest["weight"])
    assert json.loads(result.stdout) == {"rows": 100} | expected.metrics
    assert result.stderr == "Left out 2 rows with no target.\n"
    assert "flatter" in run("evaluate model.json first.csv").stderr


def test_evaluating_needs_the_models_own_classes(run, frame):
    run(TRAIN_SOLD)
    expected = run("evaluate model.json table.csv").stdout
    save(frame.assign(sold=frame["sold"].str.upper()), "loud.csv")
    assert run("evaluate model.json loud.csv").stdout == expected
    run("evaluate model.json table.csv --target city", fails_with="none of the model's classes")


def test_a_ranker_from_python_is_evaluated_by_query(run, frame):
    grades, queries = (frame["price"] > 1).astype(int), frame["day"].dt.month
    ranker = hornbeam.XGBRanker(n_estimators=2, max_depth=1).fit(frame[FEATURES], grades, qid=queries)
    ranker.save_model("ranker.json")
    save(frame.assign(grade=grades, month=frame["day"].dt.strftime("%B")), "table.csv")
    run("evaluate ranker.json table.csv", fails_with="--target")
    found = json.loads(run("evaluate ranker.json table.csv -t grade --qid month --json").stdout)
    assert found == {"rows": 300} | evaluate(ranker, frame[FEATURES], grades, qid=queries).metrics


def test_the_report_keeps_names_as_text(run, frame):
    save(frame.rename(columns={"size": "<script>size"}), "table.csv")
    run("train table.csv -t sold --ignore price")
    run("report model.json table.csv")
    page = Path("report.html").read_text("utf-8")
    assert "&lt;script&gt;size" in page
    assert "<script>" not in page
    assert "Held-out metrics" not in page
    assert "Its held-out logloss in training was" in page
    for fact in ("<bdi>sold</bdi>", f"<bdi>{len(frame):,}", "<bdi>model.json, last changed 2"):
        assert fact in page
    run("report model.json table.csv --threshold 0.125")
    assert "At a threshold of 0.125" in Path("report.html").read_text("utf-8")
    save(pd.read_csv("table.csv", dtype=str)[::-1], "other.csv")
    assert not run("report model.json other.csv").stderr
    assert "Held-out metrics" in Path("report.html").read_text("utf-8")
    run("report model.json table.csv -o table.csv", fails_with="destroy the input")
