"""ONNX Runtime's error classes. Each is a `headrace.Error` too."""

from headrace.errors import Error


class Fail(Error):
    """A model is malformed, a run has failed, or a run was told to terminate."""


class InvalidArgument(Error):
    """An input or an option is at fault."""


class NoSuchFile(Error):
    """The model's file does not exist."""


class InvalidProtobuf(Error):
    """The file is damaged, or is no model."""


class InvalidGraph(Error):
    """The model uses what Headrace does not support."""


class NotImplemented(Error):
    """An option that Headrace cannot obey."""


# Nothing here raises these, but programs name them in their `except` clauses.
class EngineError(Error): ...


class EPFail(Error): ...


class ModelLoaded(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...


class RuntimeException(Error): ...
