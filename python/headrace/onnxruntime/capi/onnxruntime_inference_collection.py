"""Where ONNX Runtime defines these classes."""

from headrace.onnxruntime._binding import IOBinding
from headrace.onnxruntime._session import InferenceSession
from headrace.onnxruntime._values import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
