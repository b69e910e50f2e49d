"""Recording what runs, and leaving a timeline, tables and a report."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from headrace import _core
from headrace._base.checks import file_path


class Profile:
    """Records all threads of the process. After it stops, `report` and `findings` are set."""

    def __init__(self, folder: str | os.PathLike[str], options: dict[str, Any]) -> None:
        self._arguments = (
            file_path("the profile's folder", folder),
            json.dumps(options, default=str),
        )
        self._core: _core.Profile | None = None
        self.report: Path | None = None
        self.findings: list[str] = []

    def start(self) -> Self:
        self._core = _core.Profile(*self._arguments)
        return self

    def stop(self) -> None:
        """The files are there when it returns."""
        if self._core:
            self.report, self.findings = self._core.stop()

    __enter__ = start

    def __exit__(self, *exception: object) -> None:
        self.stop()


def profile(folder: str | os.PathLike[str], **options: Any) -> Profile:
    """For a `with` block, or `start` and `stop`. docs/reference/profiles.md lists the options."""
    return Profile(folder, options)


@contextlib.contextmanager
def profile_range(name: str) -> Iterator[None]:
    """Puts a block, or each call of a function that it decorates, on the timeline."""
    span = _core.ProfileRange(str(name))
    try:
        yield
    finally:
        del span
