"""Work that runs in order, beside the caller."""

from __future__ import annotations

import concurrent.futures
import contextlib
import os
import time
from collections.abc import Callable
from typing import Any

from headrace import _core
from headrace._base.checks import seconds
from headrace.errors import InputError

_SECONDS_FOR_LATE_RUNS = 5
_POLL_SECONDS = 0.005


class Event:
    """A point in a stream's work, from `Stream.record`."""

    def __init__(self, core: _core.Event) -> None:
        self._core = core

    def done(self) -> bool:
        """Whether the work before it has ended."""
        return self._core.is_done()

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits until all that came before it has ended, well or not."""
        self._core.synchronize(seconds(timeout))


class Stream:
    """Runs what it is given in order. A failure does not hold up the work behind it."""

    def __init__(self) -> None:
        self._core = _core.Stream()

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits for all work so far, and raises the first failure that no future has reported."""
        self._core.synchronize(seconds(timeout))

    def record(self) -> Event:
        """Marks the end of the work so far."""
        return Event(self._core.record())

    def wait(self, event: Event) -> None:
        """Later work on this stream waits for `event`. The caller does not."""
        if not isinstance(event, Event):
            raise InputError(f"a stream waits for an Event from record(), not for {event!r}")
        self._core.wait(event._core)


def core_of(stream: Stream | None) -> _core.Stream | None:
    if stream is not None and not isinstance(stream, Stream):
        raise InputError(f"stream is {stream!r}, but must be a Stream")
    return None if stream is None else stream._core


class Run(concurrent.futures.Future[list[Any]]):
    """The future of `Model.run_async`. It is running from the start, so cannot be cancelled."""

    def __init__(self, buffers: list[Any]) -> None:
        super().__init__()
        self._buffers = buffers
        self._core: _core.Future | None = None
        self.set_running_or_notify_cancel()

    def _launch(self, launch: Callable[[], _core.Future]) -> None:
        _in_flight.add(self)
        try:
            self._core = launch()
        except BaseException:
            _in_flight.discard(self)
            raise

    def _finish(self, outputs: list[Any] | None, error: BaseException | None) -> None:
        try:
            if outputs is None:
                self.set_exception(error)
            else:
                self.set_result(self._buffers or outputs)
        finally:
            _in_flight.discard(self)  # Only now, since its callbacks may launch more.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        if error and self._core:
            with contextlib.suppress(type(error)):
                self._core.get()  # So that the stream does not report it again.
        return error

    def result(self, timeout: float | None = None) -> list[Any]:
        self.exception(timeout)
        return super().result()


_in_flight: set[concurrent.futures.Future[list[Any]]] = set()
os.register_at_fork(after_in_child=_in_flight.clear)


def finish_runs(seconds_for_late_runs: float = _SECONDS_FOR_LATE_RUNS) -> None:
    """Waits for all runs so far, at the interpreter's exit.

    Callbacks and daemon threads may launch more for ever, so those get a limited time. The library
    warns of any that are left.
    """
    for run in _in_flight.copy():
        while run in _in_flight:
            time.sleep(_POLL_SECONDS)
    deadline = time.monotonic() + seconds_for_late_runs
    while _in_flight and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
