"""What programs take from ONNX Runtime's own extension."""

from headrace.onnxruntime import *  # noqa: F403
from headrace.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403
