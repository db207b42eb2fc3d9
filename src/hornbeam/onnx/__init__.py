"""Models as ONNX graphs. `to_onnx` builds one, and `make_inputs` turns rows into its inputs."""

from hornbeam.onnx.feeding import make_inputs

__all__ = ["make_inputs"]
