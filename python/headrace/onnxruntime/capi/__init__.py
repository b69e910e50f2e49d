"""The inner modules of `onnxruntime` that programs import from."""

from headrace.onnxruntime.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
