"""What a pipeline answers."""

from __future__ import annotations

from typing import Any

from headrace import _core
from headrace._flow.functions import Header
from headrace.errors import NodeError


class Result:
    """The answer to one fed message, or to one of its parts."""

    __slots__ = ("_header", "_values", "error", "id", "ids", "path", "skipped")

    id: int
    ids: list[int]
    """The members of the window that it came from, or else `id` alone."""
    path: list[int]
    """Its index among the parts of each generator above it, outermost first."""
    error: NodeError | None
    skipped: bool
    """It was filtered out or dropped on the way to every output."""

    def __init__(self, row: _core.Row) -> None:
        self.id, self._values, self.error, self.skipped, self.ids, self.path, self._header = row

    @property
    def values(self) -> list[Any]:
        """One per output, `None` where that output was skipped. Raises `error` if there is one."""
        if self.error is not None:
            raise self.error
        return self._values

    @property
    def header(self) -> Header:
        return Header(*self._header)

    def __repr__(self) -> str:
        if self.error:
            outcome = f"error={self.error!r}"
        elif self.skipped:
            outcome = "skipped"
        else:
            outcome = f"values={self._values!r}"
        path = f"path={self.path}, " if self.path else ""
        return f"Result(id={self.id}, {path}{outcome})"
