"""The workers of one node, and what becomes of messages when one dies."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import headrace
from headrace import _core
from headrace._workers import ray_cluster
from headrace._workers.blueprint import Point
from headrace._workers.pickling import Frame, pack, size_of, to_frame, unpack
from headrace._workers.process import ProcessConnection
from headrace._workers.protocol import POLL_SECONDS, Connection, Setup, Work, WorkerDiedError
from headrace._workers.ray_actor import RayConnection
from headrace.errors import Error, ModelError
from headrace.nodes import PLACES

Request: TypeAlias = tuple[int, Frame]
Answer: TypeAlias = tuple[bool, str, Any]
"""Whether it is a part, the node that failed if any, and its contents or an exception."""

_DEFAULT_RETRIES = 2
_TRIES_TO_PLACE_AN_ACTOR = 3
_MOST_BYTES_PER_TRANSFER = 8 << 20
_SECONDS_TO_FINISH_A_CALL = 1
_SECONDS_TO_TEAR_DOWN = 30
_SECONDS_BETWEEN_FAILED_STARTS = 10

_log = logging.getLogger("headrace")


class Team:
    """Made when the flow is built. Each replica's thread then joins it."""

    def __init__(
        self,
        point: Point,
        options: dict[str, Any],
        inputs: int,
        threads: int,
        cache_dir: Path | None,
        key: str,
        link: _core.Link,
    ) -> None:
        self.name: str = options["name"]
        self.retries: int = _DEFAULT_RETRIES if options["retries"] is None else options["retries"]
        self.size: int = options["replicas"]
        self.link = link
        self.replicas: list[Replica] = []
        self._threads = threads
        self._resources = ray_cluster.normalised(options["resources"])
        self._is_on_ray = PLACES[options["place"]] == "ray"
        if self._is_on_ray:
            ray_cluster.check_installed()
        # Windows, batches, replicas and the queue stay on this side.
        own = options | {"batch": None, "gather": False, "replicas": 1, "queue_depth": None}
        own |= {"drops": False, "place": 0, "retries": None, "resources": {}}
        try:
            data, buffers = to_frame((point, own), shares_files=not self._is_on_ray)
        except Error:
            raise
        except Exception as error:
            raise ModelError(
                f"it cannot be pickled ({error}); make what cannot be sent, such as a lock, a file "
                "or a connection, in the constructor of a class, and place that"
            ) from None
        # Arrays are copied, so that a worker that starts later gets the same.
        node = data, [bytearray(buffer.raw()) for buffer in buffers]
        where = inputs, options["queue_depth"], str(cache_dir or ""), key
        patience = 0.1 if self._is_on_ray else 0.02
        self.setup = Setup(headrace.__version__, node, *where, patience, (0, 0, 0))

    def connect(self, replicas: int) -> Connection:
        if not self._is_on_ray:
            return ProcessConnection(self._threads)
        # Ray may choose a machine whose death it has not noticed yet, which is no message's fault.
        for _ in range(_TRIES_TO_PLACE_AN_ACTOR - 1):
            with contextlib.suppress(WorkerDiedError):
                return RayConnection(self._resources, replicas)
        return RayConnection(self._resources, replicas)

    def join(self) -> Replica:
        replica = Replica(self)
        replica.start(self.size)
        self.replicas.append(replica)
        return replica


class Replica:
    """Only its own thread starts its worker. Others borrow that while theirs cannot start."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._link = team.link
        self._is_busy = False
        self._refusal: tuple[float, BaseException] | None = None

    def _start_once(self, replicas: int) -> None:
        connection = self._team.connect(replicas)
        try:
            asked = time.monotonic_ns()
            reply = connection.ask(self._team.setup._replace(watch=_core.Link.watch()))
            for _, _, failure in reply.answers:
                raise unpack(failure, "error")
        except BaseException:
            connection.close(_SECONDS_TO_FINISH_A_CALL)
            raise
        self._link = self._team.link.another()
        times = asked, reply.arrived, reply.answered, time.monotonic_ns()
        self._link.note([*times, 0, 0, 0, 0, 0], reply.report)
        self._connection, self._is_busy = connection, False

    def start(self, replicas: int) -> None:
        for _ in range(self._team.retries):
            try:
                return self._start_once(replicas)
            except WorkerDiedError as death:
                _log.warning(
                    "headrace: the worker of node %r %s as it started", self._team.name, death
                )
                _core.check_cancelled()
        try:
            self._start_once(replicas)
        except WorkerDiedError as death:
            raise Error(f"its worker {death} as it started") from None

    def close(self) -> None:
        self._team.replicas.remove(self)
        with self._lock:
            self._drop(_SECONDS_TO_FINISH_A_CALL if self._is_busy else _SECONDS_TO_TEAR_DOWN)

    def _drop(self, grace: float) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close(grace)

    def run(self, rows: list[tuple[int, Any]]) -> Iterator[Answer]:
        requests: list[Request] = []
        started, size = time.monotonic_ns(), 0
        for count, (id, contents) in enumerate(rows, 1):
            requests.append((id, pack(contents, "input")))
            size += size_of(requests[-1][1])
            # Without retries, a death must not take messages with it that have not run.
            if size >= _MOST_BYTES_PER_TRANSFER or count == len(rows) or self._team.retries == 0:
                yield from self._deliver(requests, started)
                requests, started, size = [], time.monotonic_ns(), 0

    def _deliver(
        self, requests: list[Request], started: int, deaths: int = 0, given: int = 0
    ) -> Iterator[Answer]:
        """`given` is how many parts of the first have been passed on by earlier tries."""
        while True:
            done = parts = 0
            try:
                with self._some_worker() as replica:
                    for answer in replica._transfer(requests, started):
                        parts = parts + 1 if answer[0] else 0
                        if not answer[0]:
                            done, given = done + 1, 0
                        elif parts <= given:
                            continue
                        yield answer
                return
            except WorkerDiedError as death:
                deaths, given, requests = deaths + 1, max(given, parts), requests[done:]
                _log.warning("headrace: the worker of node %r %s", self._team.name, death)
                times = "once" if deaths == 1 else f"{deaths} times"
                failure: BaseException = Error(f"it was tried {times}, and its worker {death}")
                is_over = deaths > self._team.retries
            except _NoWorkerError as refusal:
                failure, is_over = refusal.args[0], True
            started = time.monotonic_ns()
            if is_over:
                yield from [(False, "", failure)] * len(requests)
                return
            if len(requests) != 1:
                # Alone, a message that kills its worker takes no other with it.
                for request in requests:
                    yield from self._deliver([request], time.monotonic_ns(), deaths, given)
                    given = 0
                return

    @contextlib.contextmanager
    def _some_worker(self) -> Iterator[Replica]:
        while True:
            _core.check_cancelled()
            replica = self._choose()
            if not replica._lock.acquire(timeout=POLL_SECONDS):
                continue
            try:
                if replica._connection is None or replica._connection.has_died():
                    replica._drop(0)
                    continue
                yield replica
                return
            except WorkerDiedError:
                replica._drop(0)
                raise
            finally:
                replica._lock.release()

    def _choose(self) -> Replica:
        if self._connection is not None:
            return self
        living = [each for each in self._team.replicas if each._connection is not None]
        if self._refusal is None or time.monotonic() > self._refusal[0]:
            try:
                self.start(len(living) + 1)
            except Exception as error:
                _core.check_cancelled()
                _log.warning(
                    "headrace: node %r cannot replace a worker: %s", self._team.name, error
                )
                self._refusal = time.monotonic() + _SECONDS_BETWEEN_FAILED_STARTS, error
            else:
                return self
        if not living:
            raise _NoWorkerError(
                Error(f"its worker died, and no other can start: {self._refusal[1]}")
            )
        return min(living, key=lambda each: each._lock.locked())

    def _transfer(self, requests: list[Request], asked: int) -> Iterator[Answer]:
        assert self._connection is not None
        first_id, left = requests[0][0], len(requests)
        self._is_busy = True
        while left > 0:
            watch = _core.Link.watch()
            reply = self._connection.ask(Work(requests, watch))
            answers = [
                (is_part, node, unpack(frame, "result")) for is_part, node, frame in reply.answers
            ]
            sent = sum(size_of(frame) for _, frame in requests) if watch[0] else 0
            received = sum(size_of(frame) for _, _, frame in reply.answers) if watch[0] else 0
            times = asked, reply.arrived, reply.answered, time.monotonic_ns()
            self._link.note(
                [*times, first_id, len(requests), sent, len(answers), received], reply.report
            )
            left -= sum(not is_part for is_part, _, _ in answers)
            self._is_busy = left > 0
            yield from answers
            _core.check_cancelled()
            requests, asked = [], time.monotonic_ns()


class _NoWorkerError(Exception):
    pass
