"""ONNX Runtime's own extension, as far as programs use it for its error classes."""

from headrace.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403
