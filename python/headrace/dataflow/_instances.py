"""The instances that a deploy file gives a node."""

import functools
import inspect
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from headrace._flow.functions import FunctionPp
from headrace._flow.graph import FlowGraph
from headrace._flow.nodes import FlowData, FlowNode
from headrace.errors import NodeError

# What a node can call, by name.
Methods = Mapping[str, Callable[..., Any]]


class Instance(NamedTuple):
    device: int = 0
    id: int = 0
    total: int = 1


class _Current(threading.local):
    """The instance that this thread is running."""

    instance = Instance()


current = _Current()


def get_running_device_id() -> int:
    return current.instance.device


def get_running_instance_id() -> int:
    return current.instance.id


def get_running_instance_num() -> int:
    return current.instance.total


def results_of(returned: Any) -> Iterable[Any]:
    """A generator gives any number of results, and any other function one."""
    return returned if inspect.isgenerator(returned) else [returned]


class _WorkerSide:
    """Holds one instance's methods in its worker process."""

    def __init__(self, make: Callable[[], Methods], instance: Instance) -> None:
        current.instance = instance
        threads = int(os.environ["HEADRACE_THREADS"]) // instance.total
        os.environ["HEADRACE_THREADS"] = str(max(threads, 1))
        self._methods = make()

    def __call__(self, key: str, inputs: tuple[Any, ...]) -> Iterator[list[Any]]:
        for result in results_of(self._methods[key](*inputs)):
            yield [result]  # In a list, since `None` is a result too.


def in_worker_process(name: str, keys: list[str], make: Callable[[], Methods]) -> Methods:
    """Proxies for the methods that `make` gives, which are made and called in a worker process."""
    node = FlowNode(FunctionPp(_WorkerSide, make, current.instance), name=name, place="process")
    flow = FlowGraph([node(FlowData("key"), FlowData("inputs"))]).__enter__()
    lock = threading.Lock()

    def call(key: str, *inputs: Any) -> Iterator[Any]:
        with lock:
            for result in flow.map([(key, inputs)]):
                if isinstance(result.error, NodeError):
                    try:
                        raise result.error.cause
                    finally:
                        # A cycle through the traceback would keep the worker alive.
                        del result
                if not result.skipped:
                    yield result.values[0][0]

    return {key: functools.partial(call, key) for key in keys}
