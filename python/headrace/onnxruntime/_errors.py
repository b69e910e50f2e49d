"""From Headrace's errors to ONNX Runtime's."""

from headrace.errors import Error, InputError, MissingFileError, ModelError
from headrace.onnxruntime.capi import onnxruntime_pybind11_state as state

# Programs search for these words in a message.
_CODES: dict[type[Error], str] = {
    state.Fail: "1 : FAIL",
    state.InvalidArgument: "2 : INVALID_ARGUMENT",
    state.NoSuchFile: "3 : NO_SUCHFILE",
    state.InvalidProtobuf: "7 : INVALID_PROTOBUF",
    state.NotImplemented: "9 : NOT_IMPLEMENTED",
    state.InvalidGraph: "10 : INVALID_GRAPH",
}
_SIGNS_OF_DAMAGE = ("not an ONNX", "the ONNX model is", "it holds no graph")


def make_error(kind: type[Error], message: object) -> Error:
    return kind(f"[ONNXRuntimeError] : {_CODES[kind]} : {message}")


def invalid_argument(message: str) -> Error:
    return make_error(state.InvalidArgument, message)


def cannot_obey(option: str, advice: str) -> Error:
    return make_error(state.NotImplemented, f"Headrace cannot obey {option}; {advice}")


def translated(error: Error) -> Error:
    message = str(error)
    if isinstance(error, MissingFileError):
        return make_error(state.NoSuchFile, message)
    if isinstance(error, InputError):
        return invalid_argument(message)
    if isinstance(error, ModelError) and "Headrace does not support" in message:
        return make_error(state.InvalidGraph, message)
    if isinstance(error, ModelError) and any(sign in message for sign in _SIGNS_OF_DAMAGE):
        return make_error(state.InvalidProtobuf, message)
    return make_error(state.Fail, message)
