"""The command line, beside the pandas and XGBoost scripts that would otherwise be written."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.datasets import load
from benchmarks.report import Report, format_ratio, format_seconds, geometric_mean
from benchmarks.settings import Settings
from benchmarks.timing import race

# By workload: a table, and the format that it is saved in.
FILES = {
    "adult.csv": "adult",
    "flights.csv": "flights",
    "flights.jsonl": "flights",
    "flights.parquet": "flights",
    "santander.csv": "santander",
    "tall.csv": "synthetic-800000x28",
}
_WRITERS = {
    ".csv": lambda frame, path: frame.to_csv(path, index=False),
    ".jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    ".parquet": lambda frame, path: frame.to_parquet(path),
}

_READ = """
import sys
import pandas as pd
import xgboost as xgb

path, threads, rounds = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
if path.endswith(".jsonl"):
    X = pd.read_json(path, lines=True)
else:
    X = pd.read_csv(path) if path.endswith(".csv") else pd.read_parquet(path)
ids, y = X.pop("id"), X.pop("target")
X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
model = xgb.XGBClassifier(n_estimators=rounds, learning_rate=0.1, n_jobs=threads, enable_categorical=True)
"""
_SCRIPTS = {
    "train": _READ + 'model.fit(X, y).save_model("xgboost.json")',
    "predict": _READ
    + """
model.load_model("xgboost.json")
p = model.predict_proba(X)
columns = {"id": ids, "prediction": p.argmax(axis=1), "probability_0": p[:, 0], "probability_1": p[:, 1]}
pd.DataFrame(columns).to_csv("xgboost.csv", index=False)
""",
}


def _save(table: str, path: Path, settings: Settings) -> None:
    import pandas

    rows = load(table, settings)
    frame = pandas.DataFrame(rows.features).rename(columns=str).copy()
    frame = frame.assign(id=range(len(frame)), target=rows.label.astype(int))
    frame = frame.sample(settings.scaled(len(frame), 500), random_state=0, ignore_index=True)
    _WRITERS[path.suffix](frame, path)


def _commands(step: str, file: str, settings: Settings) -> dict[str, list[str]]:
    threads, rounds = str(settings.threads), str(settings.scaled(100, 2))
    own = {
        "train": f"train {file} --target target -p n_estimators={rounds} -p learning_rate=0.1",
        "predict": f"predict model.json {file} --output hornbeam.csv",
    }
    return {
        "hornbeam": [sys.executable, "-m", "hornbeam", *own[step].split(), "--id=id", f"--threads={threads}"],
        "xgboost": [sys.executable, "-c", _SCRIPTS[step], file, threads, rounds],
    }


def run(settings: Settings) -> None:
    libraries = settings.select_libraries(("hornbeam", "xgboost"))
    title = "From file to file in a new process: 100 rounds at depth 6, and then a CSV of predictions"
    report, ratios = Report(title, ["file", "command", *libraries, "speed-up"]), []
    for file in filter(settings.wants, FILES):
        with tempfile.TemporaryDirectory() as folder:
            _save(FILES[file], Path(folder, file), settings)
            for step in _SCRIPTS:
                commands = _commands(step, file, settings)
                runs = {
                    each: functools.partial(
                        subprocess.run, commands[each], cwd=folder, check=True, capture_output=True
                    )
                    for each in libraries
                }
                if "hornbeam" in runs:
                    runs["hornbeam"]()  # compiles its kernels
                timings = race(runs, settings)
                seconds = [timings[each].seconds for each in libraries]
                ratios.append(seconds[1] / seconds[0] if len(seconds) == 2 else None)
                report.add(file, step, *map(format_seconds, seconds), format_ratio(ratios[-1]))
    report.add("geometric mean", "", *[""] * len(libraries), format_ratio(geometric_mean(ratios)))
