import numpy as np
import pytest

import hornbeam as hb

TYPES = ["q"] * 7 + ["c"] * 2
MODELS = {
    "regression": ({"max_depth": 5}, lambda y: y),
    "deep": ({"max_depth": 14, "min_child_weight": 0}, lambda y: y),
    "classes": ({"objective": "multi:softmax", "num_class": 3}, lambda y: np.digitize(y, [0, 1])),
    "vectors": ({"multi_strategy": "multi_output_tree"}, lambda y: np.stack([y, y * y], axis=1)),
    "stumps": ({"gamma": 1e9}, lambda y: y),
}


@pytest.fixture(params=MODELS)
def boosters(request, table):
    params, label = MODELS[request.param]
    on_cpu = hb.train(params, hb.DMatrix(table[0], label(table[1]), feature_types=TYPES), 4)
    on_gpu = on_cpu.copy()
    on_gpu.set_param("device", "cuda")
    return on_cpu, on_gpu


def test_predictions_are_the_cpus_to_the_last_bit(boosters, table, device, monkeypatch):
    monkeypatch.setattr("hornbeam.predict.cuda.forest._PART_BYTES", table[0].nbytes // 2)
    X, (on_cpu, on_gpu) = np.asfortranarray(table[0]), boosters
    n_outputs = on_cpu.inplace_predict(X[:2], predict_type="margin").size // 2
    for options in ({}, {"iteration_range": (1, 3), "base_margin": np.tile(table[1], (n_outputs, 1)).T}):
        expected = on_cpu.inplace_predict(X, **options)
        np.testing.assert_array_equal(on_gpu.inplace_predict(X, **options), expected)
        kept = on_gpu.inplace_predict(device.upload(table[0]), **options)
        np.testing.assert_array_equal(kept.get() if device.is_real else kept, expected)
    assert device in on_gpu.learner.snapshot.predictor()._on_devices


def test_shap_values_are_the_cpus(boosters, table, device):
    matrix, (on_cpu, on_gpu) = hb.DMatrix(table[0][:2000], feature_types=TYPES), boosters
    found = on_gpu.predict(matrix, pred_contribs=True)
    np.testing.assert_allclose(found, on_cpu.predict(matrix, pred_contribs=True), atol=2e-5)
    assert on_gpu.learner.snapshot.predictor()._on_devices[device]._explainer is not None
