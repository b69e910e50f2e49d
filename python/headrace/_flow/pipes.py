"""Leaving a read of a pipe, so that the pipe can be closed.

A buffered file holds its lock while it waits for data, and `close` needs that lock.
"""

import contextlib
import io
import select
from collections.abc import Callable, Iterator
from typing import Any

_MILLISECONDS_BETWEEN_CHECKS = 20


class ReadAbandonedError(Exception):
    """The read took nothing from the file."""


def pipe_behind(source: object) -> io.FileIO | None:
    """The raw pipe or terminal, if `source` gives its lines."""
    if type(source) is io.TextIOWrapper:
        source = source.buffer
    if type(source) is not io.BufferedReader or type(source.raw) is not io.FileIO:
        return None
    return None if source.closed or source.seekable() else source.raw


@contextlib.contextmanager
def abandonable_reads(pipe: io.FileIO, is_unwanted: Callable[[], bool]) -> Iterator[None]:
    """Within it, a wait for the next line raises `ReadAbandonedError` once `is_unwanted`.

    A wait for the rest of a line goes on, because the line's start would be lost.
    """
    is_between_lines = False

    def readinto(buffer: Any) -> int | None:
        nonlocal is_between_lines
        if is_between_lines:
            readable = select.poll()
            readable.register(pipe, select.POLLIN)
            while not readable.poll(_MILLISECONDS_BETWEEN_CHECKS):
                if is_unwanted():
                    raise ReadAbandonedError
        count = io.FileIO.readinto(pipe, buffer)
        is_between_lines = bool(count) and buffer[count - 1] == ord("\n")
        return count

    # The buffer looks this method up for each read.
    vars(pipe)["readinto"] = readinto
    try:
        yield
    finally:
        vars(pipe).pop("readinto", None)
