import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from hornbeam.cli.commands import app
from hornbeam.cli.readers import source


@pytest.fixture
def frame():
    random, n_rows = np.random.default_rng(0), 300
    frame = pd.DataFrame(
        {
            "id": [f"{at:05d}" for at in range(n_rows)],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 365, n_rows), "D"),
            "city": random.choice(["Lima", "Oslo", "Zürich"], n_rows),
            "code": random.choice(["007", "7", "042", "100"], n_rows),
            "size": random.normal(size=n_rows).round(3),
        }
    )
    frame["price"] = (frame["size"] + 3 * (frame["code"] == "007") + (frame["city"] == "Oslo")).round(3)
    frame["sold"] = np.where(frame["price"] + frame["day"].dt.month / 6 > 2, "yes", "no")
    return frame


@pytest.fixture
def hornbeam_command(frame, tmp_path, monkeypatch):
    """Runs a command beside `table.csv`, in small batches. It must succeed, or else say `fails_with`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(source, "BATCH_BYTES", 4000)
    frame.to_csv("table.csv", index=False)

    def run(line, fails_with=None):
        result = CliRunner().invoke(app, [*line.split(), "--threads=1"], catch_exceptions=False)
        assert result.exit_code == (fails_with is not None), result.stderr
        if fails_with is not None:
            (message,) = result.stderr.splitlines()
            assert fails_with in message
        return result

    return run
