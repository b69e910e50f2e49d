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
from headrace._flow.nodes import PLACES
from headrace._flow.workers import ray_cluster
from headrace._flow.workers.blueprint import Point
from headrace._flow.workers.pickling import Frame, pack, size_of, to_frame, unpack
from headrace._flow.workers.process import ProcessConnection
from headrace._flow.workers.protocol import POLL_SECONDS, Connection, Setup, Work, WorkerDiedError
from headrace._flow.workers.ray_actor import RayConnection
from headrace.errors import Error, ModelError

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


class WorkerPool:
    """Made when the flow is built. Each replica's thread then joins it."""

    def __init__(
        self,
        point: Point,
        options: dict[str, Any],
        inputs: int,
        threads: int,
        cache_dir: Path | None,
        key: str,
        link: _core.WorkerLink,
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
        worker_options = options | {
            "batch": None,
            "gather": False,
            "replicas": 1,
            "queue_depth": None,
        }
        worker_options |= {"drops": False, "place": 0, "retries": None, "resources": {}}
        try:
            data, buffers = to_frame((point, worker_options), shares_files=not self._is_on_ray)
        except Error:
            raise
        except Exception as error:
            raise ModelError(
                f"it cannot be pickled ({error}); make what cannot be sent, such as a lock, a file "
                "or a connection, in the constructor of a class, and place that"
            ) from None
        # Arrays are copied, so that a worker that starts later gets the same.
        node = data, [bytearray(buffer.raw()) for buffer in buffers]
        self.setup = Setup(
            version=headrace.__version__,
            node=node,
            inputs=inputs,
            queue_depth=options["queue_depth"],
            cache_dir=str(cache_dir or ""),
            key=key,
            linger=0.1 if self._is_on_ray else 0.02,
            recording=(0, 0, 0),
        )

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

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._link = pool.link
        self._is_busy = False
        self._is_abandoned = False
        # When to try again, and why the last start failed.
        self._failed_start: tuple[float, BaseException] | None = None

    def _start_once(self, replicas: int) -> None:
        connection = self._pool.connect(replicas)
        try:
            asked = time.monotonic_ns()
            reply = connection.ask(
                self._pool.setup._replace(recording=_core.WorkerLink.current_recording())
            )
            for _, _, failure in reply.answers:
                raise unpack(failure, "error")
        except BaseException:
            connection.close(_SECONDS_TO_FINISH_A_CALL)
            raise
        self._link = self._pool.link.another()
        times = asked, reply.arrived, reply.answered, time.monotonic_ns()
        self._link.note([*times, 0, 0, 0, 0, 0], reply.report)
        self._connection = connection
        self._is_busy = False

    def start(self, replicas: int) -> None:
        for _ in range(self._pool.retries):
            try:
                self._start_once(replicas)
                return
            except WorkerDiedError as death:
                _log.warning(
                    "headrace: the worker of node %r %s as it started", self._pool.name, death
                )
                _core.check_cancelled()
        try:
            self._start_once(replicas)
        except WorkerDiedError as death:
            raise Error(f"its worker {death} as it started") from None

    def close(self) -> None:
        self._pool.replicas.remove(self)
        with self._lock:
            self._drop(_SECONDS_TO_FINISH_A_CALL if self._is_busy else _SECONDS_TO_TEAR_DOWN)

    def _drop(self, grace: float) -> None:
        connection = self._connection
        self._connection = None
        if connection is not None:
            connection.close(grace)

    def abandon(self) -> None:
        """Stops the generator of the current `run`."""
        self._is_abandoned = True

    def run(self, rows: list[tuple[int, Any]]) -> Iterator[Answer]:
        self._is_abandoned = False
        requests: list[Request] = []
        started = time.monotonic_ns()
        size = 0
        for count, (id, contents) in enumerate(rows, 1):
            requests.append((id, pack(contents, "input")))
            size += size_of(requests[-1][1])
            # Without retries, a death must not take messages with it that have not run.
            if size >= _MOST_BYTES_PER_TRANSFER or count == len(rows) or self._pool.retries == 0:
                yield from self._deliver(requests, started)
                requests = []
                started = time.monotonic_ns()
                size = 0

    def _deliver(
        self, requests: list[Request], started: int, deaths: int = 0, given: int = 0
    ) -> Iterator[Answer]:
        """`given` is how many parts of the first have been passed on by earlier tries."""
        while True:
            done = 0
            parts = 0
            try:
                with self._some_worker() as replica:
                    for answer in replica._transfer(requests, started, sender=self):
                        is_part = answer[0]
                        if is_part:
                            parts += 1
                        else:
                            done += 1
                            parts = 0
                            given = 0
                        if not is_part or parts > given:
                            yield answer
                return
            except WorkerDiedError as death:
                deaths += 1
                given = max(given, parts)
                requests = requests[done:]
                _log.warning("headrace: the worker of node %r %s", self._pool.name, death)
                times = "once" if deaths == 1 else f"{deaths} times"
                failure: BaseException = Error(f"it was tried {times}, and its worker {death}")
                is_over = deaths > self._pool.retries
            except _NoWorkerError as refusal:
                failure = refusal.args[0]
                is_over = True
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
        living = [each for each in self._pool.replicas if each._connection is not None]
        if self._failed_start is None or time.monotonic() > self._failed_start[0]:
            try:
                self.start(len(living) + 1)
            except Exception as error:
                _core.check_cancelled()
                _log.warning(
                    "headrace: node %r cannot replace a worker: %s", self._pool.name, error
                )
                self._failed_start = time.monotonic() + _SECONDS_BETWEEN_FAILED_STARTS, error
            else:
                return self
        if not living:
            raise _NoWorkerError(
                Error(f"its worker died, and no other can start: {self._failed_start[1]}")
            )
        return min(living, key=lambda each: each._lock.locked())

    def _transfer(self, requests: list[Request], asked: int, sender: Replica) -> Iterator[Answer]:
        assert self._connection is not None
        first_id = requests[0][0]
        left = len(requests)
        self._is_busy = True
        while left > 0:
            recording = _core.WorkerLink.current_recording()
            reply = self._connection.ask(Work(requests, recording, sender._is_abandoned))
            answers = [
                (is_part, node, unpack(frame, "result")) for is_part, node, frame in reply.answers
            ]
            is_recording = recording[0] != 0
            sent = sum(size_of(frame) for _, frame in requests) if is_recording else 0
            received = sum(size_of(frame) for _, _, frame in reply.answers) if is_recording else 0
            times = asked, reply.arrived, reply.answered, time.monotonic_ns()
            self._link.note(
                [*times, first_id, len(requests), sent, len(answers), received], reply.report
            )
            left -= sum(not is_part for is_part, _, _ in answers)
            self._is_busy = left > 0
            yield from answers
            _core.check_cancelled()
            requests = []
            asked = time.monotonic_ns()


class _NoWorkerError(Exception):
    """Its argument is the error that the messages fail with."""
