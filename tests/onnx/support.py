"""Running a graph in ONNX Runtime, and comparing it with its model."""

import numpy as np
import pandas as pd
import pytest

import hornbeam
from hornbeam.onnx import make_inputs

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def session_of(graph):
    onnx.checker.check_model(graph, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])


def run(graph, X, **keywords):
    session = session_of(graph)
    return session.run(None, make_inputs(session, X, **keywords))


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=4e-6, atol=1e-6 * np.abs(expected).max(initial=0))


def assert_agrees(model, X, inputs=None, **keywords):
    """The graph gives what the model does, from `make_inputs` and from any `inputs` made by hand."""
    session = session_of(graph := model.to_onnx())
    predict = model.inplace_predict if isinstance(model, hornbeam.Booster) else model.predict
    expected = predict(X, **keywords)
    for feed in filter(None, [make_inputs(session, X, **keywords), inputs]):
        found = session.run(None, feed)
        if not hasattr(model, "predict_proba"):
            (predictions,) = found
            assert_close(predictions, expected)
            continue
        assert_close(found[1], probabilities := model.predict_proba(X, **keywords))
        assert found[1].dtype == probabilities.dtype
        assert found[0].tolist() == expected.tolist()
    return graph


def mixed_frame(seed, n_rows=500, is_new=False):
    """Every kind of column, with gaps, and a target that depends on each. New rows have unseen levels."""
    random = np.random.default_rng(seed)

    def draw(count):
        return random.integers(count + is_new, size=n_rows)

    seconds = pd.to_timedelta(random.integers(0, 400 * 86400, n_rows), "s")
    frame = pd.DataFrame(
        {
            "size": random.normal(size=n_rows),
            "count": pd.array(draw(9), "Int64"),
            "flag": pd.array(draw(2) == 1, "boolean"),
            "city": np.array(["", "Zürich", "None", "nan", "東京", "new"], object)[draw(5)],
            "shop": pd.Categorical([f"shop {each}" for each in draw(40)]),
            "zip": pd.Categorical(draw(6) * 1000 - 2000),
            "member": pd.Categorical(draw(2) == 1),
            "dose": pd.Categorical(draw(7) / 10),
            "hash": pd.Categorical(draw(4) + 2**62),
            "long hash": pd.Categorical(draw(4).astype(np.uint64) + np.uint64(2**63)),
            "band": pd.cut(draw(4), [-0.5, 0.5, 1.5, 2.5, 9.5]),
            "stamp": 1.7e9 + draw(60),
            "id": pd.array(2**60 + draw(50), "Int64"),
            "long id": pd.array(np.uint64(2**63 + 2**40) + draw(50).astype(np.uint64), "UInt64"),
            "day": pd.Timestamp("2023-06-01") + seconds,
            "local": (pd.Timestamp("2023-06-01", tz="UTC") + seconds[::-1]).tz_convert("America/New_York"),
            "wait": pd.to_timedelta(draw(5000), "s"),
        }
    )
    frame = frame.mask(random.random(frame.shape) < 0.05)
    target = sum(
        np.sin(2.0 * column.rank(method="dense").fillna(0).to_numpy(float) / max(column.nunique() / 6, 1))
        for _, column in frame.astype({"band": str}).astype(object).items()
    )
    return frame, target
