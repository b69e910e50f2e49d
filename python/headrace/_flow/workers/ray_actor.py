"""A worker as a Ray actor."""

import contextlib
import functools
import os
import pickle
import socket
import sys
import time
from typing import Any

import numpy as np

from headrace import _core
from headrace._flow.workers import ray_cluster
from headrace._flow.workers.pickling import Frame, from_frame
from headrace._flow.workers.protocol import POLL_SECONDS, Reply, Setup, Work, WorkerDiedError
from headrace._flow.workers.server import Server, adjust_environment
from headrace.errors import Error

_SECONDS_TO_START = 120


def _for_ray(message: Any) -> Frame:
    """Ray moves large arrays through its object store."""
    buffers: list[pickle.PickleBuffer] = []
    data = pickle.dumps(message, 5, buffer_callback=buffers.append)
    return data, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]


def _from_ray(frame: Frame) -> Any:
    """A view that is kept would pin its whole transfer in the store."""
    return from_frame((frame[0], [buffer.copy() for buffer in frame[1]]))


class HeadraceWorker:
    def __init__(self, threads: int, paths: list[str]) -> None:
        adjust_environment(os.environ, threads)
        sys.path += [path for path in paths if path not in sys.path]
        self._server = Server(f"on {socket.gethostname()}, process {os.getpid()}")

    def greet(self) -> None:
        pass

    def reply(self, frame: Frame) -> Frame:
        return _for_ray(self._server.reply(_from_ray(frame)))

    def stop(self) -> None:
        self._server.stop()


@functools.cache
def _actor_class(ray: Any) -> Any:
    return ray.remote(HeadraceWorker)


class RayConnection:
    def __init__(self, resources: ray_cluster.Resources, replicas: int) -> None:
        """The cluster must have room for so many `replicas`."""
        ray = ray_cluster.connected_ray()
        self._ray = ray
        self._actor: Any = None
        self._resources = resources
        if resources:
            ray_cluster.check_room(ray, resources, replicas)
            ray_cluster.claim(ray, resources)
        self._is_open = True
        custom = dict(resources)
        cpus, gpus, memory = (custom.pop(name, 0) for name in ("CPU", "GPU", "memory"))
        try:
            chosen = _actor_class(ray).options(
                num_cpus=cpus,
                num_gpus=gpus,
                memory=int(memory) or None,
                resources=custom,
                scheduling_strategy=ray_cluster.spreading(ray, resources),
            )
            paths = [os.path.abspath(path) for path in sys.path]  # noqa: PTH100
            self._actor = chosen.remote(max(int(cpus), 1), paths)
            self._call("greet", deadline=time.monotonic() + _SECONDS_TO_START)
        except BaseException:
            self.close(0)
            raise

    def _call(self, method: str, *arguments: Any, deadline: float = float("inf")) -> Any:
        ray = self._ray
        # Any call would start a new cluster.
        if not ray.is_initialized():
            raise Error("Ray was shut down while the flow was running")
        try:
            pending = getattr(self._actor, method).remote(*arguments)
            while time.monotonic() < deadline and ray.is_initialized():
                with contextlib.suppress(ray.exceptions.GetTimeoutError):
                    return ray.get(pending, timeout=POLL_SECONDS)
                _core.check_cancelled()
        except ray.exceptions.RayError as error:
            lines = [line for line in str(error).splitlines() if line.strip()]
            reason = lines[-1].strip().partition(". ")[0]
            raise WorkerDiedError(f"(a Ray actor) was lost: {reason}") from None
        raise Error(
            f"Ray did not start its worker within {_SECONDS_TO_START} s, or was shut down; "
            "see `ray status` for what it is waiting for"
        )

    def ask(self, question: Setup | Work) -> Reply:
        reply: Reply = _from_ray(self._call("reply", _for_ray(question)))
        return reply

    def has_died(self) -> bool:
        return not self._is_open

    def close(self, grace: float) -> None:
        if not self._is_open:
            return
        self._is_open = False
        ray_cluster.release(self._resources)
        if self._actor is None or not self._ray.is_initialized():
            return
        # The cluster may have gone, and then so has the actor.
        with contextlib.suppress(Exception):
            if grace > 0:
                self._ray.wait([self._actor.stop.remote()], timeout=grace)
            self._ray.kill(self._actor)
