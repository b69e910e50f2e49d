"""Every error that Headrace raises is an `Error`."""

import errno
from typing import Any


class Error(Exception):
    """The base of Headrace's errors."""


class ModelError(Error):
    """The model file or the graph is at fault."""


class InputError(Error, ValueError):
    """An argument, or the data given to a model, is at fault."""


class NodeError(Error):
    """A pipeline node failed on message `id`, or while it was set up (then `id` is 0)."""

    def __init__(self, message: str, node: str, id: int, cause: BaseException) -> None:
        super().__init__(message)
        self.node = node
        self.id = id
        self.cause = cause
        self.__cause__ = cause

    def __reduce__(self) -> tuple[Any, ...]:
        return NodeError, (str(self), self.node, self.id, self.cause)


class WaitTimeoutError(Error, TimeoutError):
    """A wait reached its deadline. Nothing was fed or taken."""


class FileError(Error, OSError):
    """The system refused to read or write a file."""


class MissingFileError(FileError, FileNotFoundError):
    """There is no such file."""


def file_error(code: int, message: str) -> FileError:
    """For the extension: the error that goes with an `errno`."""
    kind = MissingFileError if code == errno.ENOENT else FileError
    error = kind(message)
    error.errno = code
    return error
