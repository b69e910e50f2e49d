"""Finding a Ray cluster, and what it can give."""

import atexit
import concurrent.futures
import importlib.util
import itertools
import os
import threading
import time
from collections import Counter
from typing import Any

from headrace import _core
from headrace._flow import lifetimes
from headrace._flow.workers.protocol import POLL_SECONDS
from headrace.errors import Error, ModelError

Resources = dict[str, float]

_ALIASES = {"num_cpus": "CPU", "num_gpus": "GPU"}
_SECONDS_FOR_RESOURCES_TO_FREE = 5
_SECONDS_BETWEEN_LOOKS = 1

_placements = itertools.count()
_lock = threading.Lock()
_connecting: concurrent.futures.Future[None] | None = None
_connection_thread: threading.Thread | None = None
"""The thread that made the latest connection."""
_claimed: Counter[str] = Counter()
"""By this process's workers, which may not have started yet."""


def check_installed() -> None:
    if importlib.util.find_spec("ray") is None:
        raise ModelError("place=\"ray\" needs Ray; run: pip install 'headrace[ray]'")


def normalised(resources: Resources) -> Resources:
    return {_ALIASES.get(name, name): amount for name, amount in resources.items() if amount > 0}


def _stay_while_connected(ray: Any) -> None:
    """Ray's processes end with the thread that started them."""
    global _connection_thread
    _connection_thread = threading.current_thread()
    while _connection_thread is threading.current_thread() and ray.is_initialized():
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _connect(outcome: concurrent.futures.Future[None]) -> None:
    is_started_here = False
    try:
        import ray

        is_started_here = not ray.is_initialized()
        if is_started_here:
            os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
            ray.init(os.environ.get("RAY_ADDRESS") or "local", include_dashboard=False)
        # Handlers run backwards, and flows must stop before Ray does.
        atexit.unregister(lifetimes.stop_all)
        atexit.register(lifetimes.stop_all)
        outcome.set_result(None)
    except Exception as error:
        outcome.set_exception(error)
        return
    if is_started_here:
        _stay_while_connected(ray)


def connected_ray() -> Any:
    """The `ray` module, with the program's cluster or else a local one."""
    global _connecting
    with _lock:
        if _connecting is None or _connecting.done():
            _connecting = concurrent.futures.Future()
            threading.Thread(target=_connect, args=[_connecting], daemon=True).start()
        outcome = _connecting
    while not concurrent.futures.wait([outcome], POLL_SECONDS).done:
        _core.check_cancelled()
    outcome.result()
    return importlib.import_module("ray")


def _listed(resources: Resources) -> str:
    return ", ".join(f"{amount:g} {name}" for name, amount in resources.items())


def _fits(wanted: Resources, given: Resources) -> bool:
    return all(given.get(name, 0) >= amount - 1e-6 for name, amount in wanted.items())


def check_room(ray: Any, wanted: Resources, replicas: int) -> None:
    """Ray itself would wait for ever."""
    machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    room = sum(
        int(min(machine.get(name, 0) / amount for name, amount in wanted.items()) + 1e-6)
        for machine in machines
    )
    if room < replicas:
        found = "; ".join(_listed({name: m.get(name, 0) for name in wanted}) for m in machines[:8])
        each = f" for each of {replicas} replicas" if replicas > 1 else ""
        raise Error(
            f"it asks for {_listed(wanted)}{each}, "
            f"but the Ray cluster has room for {room} (its nodes have {found}); "
            "ask for less in resources or replicas, or add a node that has them"
        )


def claim(ray: Any, wanted: Resources) -> None:
    """Raises `Error` unless they are free, or become so soon."""
    deadline = time.monotonic() + _SECONDS_FOR_RESOURCES_TO_FREE
    while True:
        whole = ray.cluster_resources()
        free = ray.available_resources()
        with _lock:
            free = {n: min(free.get(n, 0), whole.get(n, 0) - _claimed[n]) for n in wanted}
            if _fits(wanted, free):
                _claimed.update(wanted)
                return
        if time.monotonic() > deadline:
            raise Error(
                f"it asks for {_listed(wanted)}, but only {_listed(free)} of the Ray cluster are "
                "free; ask for less in resources or replicas, or stop what holds the rest"
            )
        time.sleep(POLL_SECONDS)
        _core.check_cancelled()


def release(claimed: Resources) -> None:
    with _lock:
        _claimed.subtract(claimed)


def spreading(ray: Any, wanted: Resources) -> Any:
    """Unless it is given a node, Ray places an actor that asks for nothing at random."""
    nodes = [n["NodeID"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU", 0) > 0]
    if wanted or not nodes:
        return "SPREAD"
    node = sorted(nodes)[next(_placements) % len(nodes)]
    return ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
