"""The threads on which `map` reads sources that may wait."""

from __future__ import annotations

import contextlib
import contextvars
import logging
import os
import queue
import sys
import threading
import time
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from headrace._flow.pipes import ReadAbandonedError, abandonable_reads, pipe_behind
from headrace._flow.sources import used_by

# How long a dropped map lets a call of its source go on, so that the source can be used again.
_SECONDS_TO_LEAVE_SOURCE = 0.5
_CALLING_ITERATOR = type(iter(int, 0))
_NOTE = (
    "map read this source on a thread of its own. If it must run on the calling thread, "
    "give map a list of its items, or use feed and fetch."
)

_log = logging.getLogger("headrace")

Job = Callable[[], None]
Key = tuple[int, str]


def _serve(jobs: queue.SimpleQueue[Job | None]) -> None:
    while (job := jobs.get()) is not None:
        job()
        del job


class _Reader:
    """A thread that outlasts a map, so that what a source has made there stays usable."""

    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self.user: Reading | None = None
        threading.Thread(
            target=_serve, args=[self.jobs], name="headrace-source", daemon=True
        ).start()
        weakref.finalize(self, self.jobs.put, None).atexit = False


class _State:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        # Each calling thread has readers of its own, which end with it.
        self.local = threading.local()
        # Dropped maps that still wait for an item, or hold one.
        self.dropped: dict[Key, Reading] = {}


_state = _State()
os.register_at_fork(after_in_child=lambda: _State.__init__(_state))


def _identify(source: Iterator[Any]) -> tuple[Any, Key]:
    """The object that the items come from. Every `iter(queue.get, None)` is the same source."""
    origin: Any = source
    if type(source) is _CALLING_ITERATOR:
        origin = source.__reduce__()[1][0]
        if isinstance(origin, types.MethodType | types.BuiltinMethodType):
            return origin.__self__, (id(origin.__self__), getattr(origin, "__name__", ""))
    return origin, (id(origin), "")


def _torch_modes() -> Callable[[], list[Any]]:
    """What makes the context managers that give another thread this one's modes."""
    torch = sys.modules.get("torch")
    if torch is None:
        return list
    is_inference = torch.is_inference_mode_enabled()
    has_grad = torch.is_grad_enabled()
    devices = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
    casts = [(device, torch.get_autocast_dtype(device)) for device in devices]
    return lambda: [
        torch.inference_mode(is_inference),
        torch.enable_grad() if has_grad else torch.no_grad(),
        *(torch.autocast(*cast) for cast in casts),
    ]


def _forget_unreachable() -> None:
    for key, reading in _state.dropped.copy().items():
        # The attribute and the argument are two references.
        if reading.origin is not None and sys.getrefcount(reading.origin) <= 2:
            _state.dropped.pop(key, None)


def _find_blocking(generators: list[Any]) -> Reading | None:
    """The dropped map, if any, whose reader is still inside one of these."""
    running = {id(generator) for generator in generators if generator.gi_running}
    for reading in _state.dropped.copy().values():
        if reading.has_reader() and running & reading.generator_ids:
            return reading
    return None


class Reading:
    """One map's use of a reader. It holds the source only once the map is dropped, since the
    collector would take whatever a thread holds to be in use."""

    def __init__(self, source: Iterator[Any]) -> None:
        self._key = _identify(source)[1]
        # The dropped map of this same source, whose read this one takes over.
        self._earlier = _state.dropped.pop(self._key, None)
        generators = [each for each in used_by(source) if type(each) is types.GeneratorType]
        self.generator_ids = {id(generator) for generator in generators}
        # One of another source, which shares a generator with this one.
        self._blocking = None if self._earlier else _find_blocking(generators)
        self._pipe = pipe_behind(source)
        # What a read gave after its map was dropped: an item, or else an error.
        self._late: deque[tuple[Any, Exception | None]] = (
            self._earlier._late if self._earlier else deque()
        )
        self._reader: _Reader | None = None
        self._is_dropped = False
        self._asked_at: float | None = None
        self._ended = threading.Event()
        self._items: Iterator[Any] | None = None
        self._weak_origin: weakref.ref[Any] | None = None
        # The object that the items come from, if it takes no weak reference.
        self.origin: Any = None
        _forget_unreachable()

    def items(self, source: Iterator[Any], pack: Callable[[Any], Any] | None) -> Iterator[Any]:
        while not self._is_dropped:
            self._asked_at = time.monotonic()
            try:
                item, error = self._late.popleft() if self._late else (next(source), None)
            except ReadAbandonedError:
                return
            except Exception as raised:
                item, error = None, raised
            self._asked_at = None
            if self._is_dropped:
                # A traceback would keep the source alive.
                self._late.append((item, error and error.with_traceback(None)))
            elif error is None:
                yield pack(item) if pack else (item,)
            elif isinstance(error, StopIteration):
                return
            else:
                if _NOTE not in getattr(error, "__notes__", ()):
                    error.add_note(_NOTE)
                raise error

    def launch(self, read: Job) -> None:
        context = contextvars.copy_context()
        modes = _torch_modes()
        with _state.lock:
            self._reader = self._choose_reader()
            self._reader.user = self
        self._earlier = None
        self._reader.jobs.put(lambda: context.run(self._run, read, modes))

    def _choose_reader(self) -> _Reader:
        # Behind the read that is under way, so that a generator is not entered twice.
        ahead = self._earlier or self._blocking
        if ahead is not None and ahead._reader is not None and ahead.has_reader():
            return ahead._reader
        readers: list[_Reader] = vars(_state.local).setdefault("readers", [])
        for reader in readers:
            if reader.user is None:
                return reader
        readers.append(_Reader())
        return readers[-1]

    def has_reader(self) -> bool:
        """Whether its read is the last that a reader has been given."""
        reader = self._reader
        return reader is not None and reader.user is self

    def _discard_blocking_item(self) -> None:
        """It came by way of another source, and cannot be put back into the generator."""
        blocking = self._blocking
        self._blocking = None
        if blocking is None or not blocking._late:
            return
        _, error = blocking._late.popleft()
        if not isinstance(error, StopIteration):
            _log.warning(
                "headrace: a dropped map was still reading this map's generator, so one item is "
                "skipped; give both maps the same iterator to keep it"
            )

    def _run(self, read: Job, modes: Callable[[], list[Any]]) -> None:
        # Python aborts if it closes standard input at exit while this thread is reading its buffer.
        _kept_open = sys.stdin, sys.__stdin__
        try:
            self._discard_blocking_item()
            with contextlib.ExitStack() as stack:
                for mode in modes():
                    stack.enter_context(mode)
                if self._pipe is not None:
                    stack.enter_context(abandonable_reads(self._pipe, lambda: self._is_dropped))
                read()
        finally:
            with _state.lock:
                items = self._items
                self._items = None
                self._pipe = None
                if self._reader is not None and self.has_reader():
                    self._reader.user = None
                self._reader = None
                if not self._late and _state.dropped.get(self._key) is self:
                    del _state.dropped[self._key]
                    self.origin = None
            del items  # So that a generator is closed on the thread that ran it.
            self._ended.set()

    def drop(self, source: Iterator[Any], items: Iterator[Any]) -> None:
        """Leaves a read that is under way to the next map of this source."""
        if sys.is_finalizing():
            return
        with _state.lock:
            self._is_dropped = True
            if self._reader is not None:
                self._items = items
            if self._earlier is not None:
                _state.dropped[self._key] = self._earlier
            elif self._reader is not None or self._late:
                self._remember(_identify(source)[0])

    def _remember(self, origin: Any) -> None:
        key = self._key
        _state.dropped[key] = self
        try:
            self._weak_origin = weakref.ref(origin, lambda _: _state.dropped.pop(key, None))
        except TypeError:
            self.origin = origin

    def await_end(self) -> None:
        if self._reader is not None and not sys.is_finalizing():
            waited = time.monotonic() - (self._asked_at or time.monotonic())
            self._ended.wait(max(_SECONDS_TO_LEAVE_SOURCE - waited, 0))
