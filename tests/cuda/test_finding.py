"""Finding GPUs, against a stand-in for the driver's functions."""

import ctypes

import numpy as np
import pytest

import hornbeam
from hornbeam.runtime.cuda import finding

cuda = pytest.importorskip("cuda.bindings.driver")
SUCCESS = cuda.CUresult.CUDA_SUCCESS


@pytest.fixture
def opened(monkeypatch):
    """Two GPUs, whose memory is the host's. The list has the ordinals of those that have been opened."""
    ordinals, buffers = [], []

    def allocate(size, flags):
        buffers.append(np.zeros(size, np.uint8))
        return SUCCESS, buffers[-1].ctypes.data

    functions = {
        "cuInit": lambda flags: (SUCCESS,),
        "cuDeviceGetCount": lambda: (SUCCESS, 2),
        "cuDeviceGet": lambda ordinal: (SUCCESS, ordinal),
        "cuDeviceGetAttribute": lambda key, handle: (SUCCESS, 9),
        "cuDeviceGetName": lambda size, handle: (SUCCESS, b"Mock\0"),
        "cuDevicePrimaryCtxRetain": lambda handle: (SUCCESS, ordinals.append(handle)),
        "cuPointerGetAttribute": lambda key, address: (SUCCESS, 1),
        "cuCtxGetDevice": lambda: (SUCCESS, 1),
        "cuCtxPushCurrent": lambda context: (SUCCESS,),
        "cuCtxPopCurrent": lambda: (SUCCESS,),
        "cuStreamSynchronize": lambda stream: (SUCCESS,),
        "cuMemHostAlloc": allocate,
        "cuMemcpyAsync": lambda target, source, size, stream: (SUCCESS, ctypes.memmove(target, source, size)),
    }
    for name, function in functions.items():
        monkeypatch.setattr(cuda, name, function)
    monkeypatch.setattr("hornbeam.runtime.cuda.driver.Gpu._free_with", lambda *_: None)
    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)
    monkeypatch.setattr(finding, "_open", finding._open.__wrapped__)
    return ordinals


@pytest.mark.parametrize("address", [4096, 0])
def test_an_array_opens_only_its_own_gpu(opened, address):
    assert finding.device_holding(address).ordinal == 1
    assert opened == [1]


def test_a_name_opens_only_its_own_gpu(opened):
    assert finding.open_device("cuda:1").ordinal == 1
    with pytest.raises(finding.NoDevice, match="the last visible GPU is cuda:1"):
        finding.open_device("cuda:2")
    assert opened == [1]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("NO_DEVICE", "no GPU is visible"),
        ("SYSTEM_DRIVER_MISMATCH", "SYSTEM_DRIVER_MISMATCH.*restart"),
        ("NOT_INITIALIZED", "NOT_INITIALIZED.*spawn"),
        ("UNKNOWN", "driver reports CUDA_ERROR_UNKNOWN"),
        (None, "driver could not be loaded.*libcuda"),
    ],
)
def test_a_driver_that_does_not_start_is_reported_by_its_cause(opened, monkeypatch, result, message):
    def initialise(flags):
        if result is None:
            raise RuntimeError("no libcuda.so.1")
        return (getattr(cuda.CUresult, f"CUDA_ERROR_{result}"),)

    monkeypatch.setattr(cuda, "cuInit", initialise)
    matrix = hornbeam.DMatrix(np.eye(3), [0, 1, 2])
    with pytest.warns(UserWarning, match=message):
        hornbeam.train({"device": "cuda"}, matrix, 1)
    with pytest.raises(ValueError, match=message):
        hornbeam.train({"device": "cuda", "fail_on_invalid_gpu_id": True}, matrix, 1)
    with pytest.raises(finding.NoDevice, match=message):
        finding.device_holding(4096)


def test_a_transfer_can_start_in_the_middle_of_another(opened, monkeypatch):
    monkeypatch.setattr("hornbeam.runtime.cuda.driver._STAGE_BYTES", 100)
    gpu, sources = (
        finding.open_device("cuda"),
        np.random.default_rng(0).integers(256, size=(2, 950), dtype=np.uint8),
    )
    there, back = np.zeros_like(sources), np.zeros_like(sources)

    def round_trip(index):
        gpu.write(there[index].ctypes.data, sources[index])
        gpu.read(there[index].ctypes.data, back[index])

    def interrupted():
        monkeypatch.delattr(gpu, "wait")
        round_trip(1)

    monkeypatch.setattr(gpu, "wait", interrupted)
    round_trip(0)
    np.testing.assert_array_equal(back, sources)
