"""Stages in worker processes and on Ray, and training on MPI ranks.

Ray and MPI are measured by running this file again, with no network but loopback.
"""

import functools
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from report import interleaved, print_table, seconds_of

import headrace as hr

LOOPBACK_ONLY = Path(__file__).parents[1] / "tools/loopback_only.sh"
MIB = np.ones(1 << 18, np.float32)
MIB.flags.writeable = False
Way = Callable[[list[Any]], object]


def count_primes(limit: int) -> int:
    return sum(all(n % d for d in range(2, int(n**0.5) + 1)) for n in range(2, limit))


def same(value: Any) -> Any:
    return value


def last(value: NDArray[np.float32]) -> float:
    return float(value[-1])


@contextmanager
def flow_of(function: Callable[[Any], Any], **options: Any) -> Iterator[Way]:
    with hr.FlowGraph([hr.FlowNode(function, **options)(hr.FlowData())]) as flow:
        yield lambda items: deque((result.values for result in flow.map(items)), 0)


def serve(function: Callable[[Any], Any], inputs: Any, outputs: Any) -> None:
    while (item := inputs.get()) is not None:
        outputs.put(function(item))


@contextmanager
def queues_of(function: Callable[[Any], Any], workers: int = 1) -> Iterator[Way]:
    context = multiprocessing.get_context("spawn")
    inputs, outputs = context.Queue(128), context.Queue(128)
    processes = [
        context.Process(target=serve, args=(function, inputs, outputs)) for _ in range(workers)
    ]

    def feed(items: list[Any]) -> None:
        for item in items:
            inputs.put(item)

    def run(items: list[Any]) -> None:
        threading.Thread(target=feed, args=(items,)).start()
        for _ in items:
            outputs.get()

    for process in processes:
        process.start()
    yield run
    for _ in processes:
        inputs.put(None)
    for process in processes:
        process.join()


@contextmanager
def actor_of(function: Callable[[Any], Any], in_flight: int) -> Iterator[Way]:
    import ray

    actor = ray.remote(type("Plain", (), {"call": lambda _, item: function(item)})).remote()

    def run(items: list[Any]) -> None:
        pending: deque[Any] = deque()
        for item in items:
            pending.append(actor.call.remote(item))
            if len(pending) >= in_flight:
                ray.get(pending.popleft())
        ray.get(list(pending))

    yield run
    ray.kill(actor)


def microseconds_each(items: list[Any], ways: dict[str, Any], rounds: int = 5) -> dict[str, float]:
    with ExitStack() as stack:
        runs = {name: functools.partial(stack.enter_context(w), items) for name, w in ways.items()}
        for run in runs.values():
            run()
        timed = {name: functools.partial(seconds_of, run) for name, run in runs.items()}
        seconds = interleaved("scaling", timed, rounds)
    return {name: 1e6 * took / len(items) for name, took in seconds.items()}


def measure_processes() -> None:
    ways = {
        "One thread": flow_of(count_primes),
        "Two threads": flow_of(count_primes, replicas=2),
        "Two processes": flow_of(count_primes, replicas=2, place="process"),
        "Two processes of multiprocessing, with queues": queues_of(count_primes, 2),
    }
    times = microseconds_each([3000] * 400, ways, 7)
    rows = [[name, f"{us:.0f}", f"{times['One thread'] / us:.2f}"] for name, us in times.items()]
    print_table("A Python stage that counts primes.", [["Replicas", "us each", "Speed-up"], *rows])

    rows = [["To a worker", "Headrace, us", "multiprocessing.Queue, us", "Ratio"]]
    cases: list[tuple[str, Callable[[Any], Any], list[Any]]] = [
        ("A number, and back", same, list(range(20_000))),
        ("1 MiB, and a number back", last, [MIB] * 500),
        ("1 MiB, and back", same, [MIB] * 500),
    ]
    for label, function, items in cases:
        ways = {"own": flow_of(function, place="process"), "peer": queues_of(function)}
        own, peer = microseconds_each(items, ways).values()
        rows.append([label, f"{own:.1f}", f"{peer:.1f}", f"{peer / own:.1f}"])
    print_table("The cost of a message that crosses processes.", rows)


def measure_ray() -> None:
    import ray

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init("local", include_dashboard=False, logging_level="error")
    rows = [
        ["To an actor and back", "Headrace, us", "128 calls in flight, us", "Ratio", "One call"]
    ]
    cases: dict[str, list[Any]] = {"A number": list(range(2000)), "1 MiB": [MIB] * 300}
    for label, items in cases.items():
        ways = {
            "own": flow_of(same, place="ray"),
            "many": actor_of(same, 128),
            "one": actor_of(same, 1),
        }
        own, many, one = microseconds_each(items, ways).values()
        rows.append(
            [label, f"{own:.0f}", f"{many:.0f}", f"{min(many, one) / own:.1f}", f"{one:.0f}"]
        )
    print_table("The cost of a message on Ray, beside plain calls of an actor.", rows)


def measure_ranks() -> None:
    """Each rank has one thread and the same batch, alone and then together."""
    random, graph = np.random.default_rng(0), hr.Graph()
    value = graph.input("x", np.float32, ["n", 1024])
    for layer in range(8):
        weight = random.standard_normal((1024, 1024), np.float32) / 32
        value = graph.op("Relu", value @ graph.constant(weight, f"w{layer}"))
    graph.output(value)
    make = functools.partial(hr.Trainer, graph, loss="mse", threads=1)
    alone, together = make(distributed=False), make()
    rows = [["Batch of each", "Alone, ms", "Together, ms", "Speed-up of two ranks"]]
    for batch in (32, 256):
        x = random.standard_normal((batch, 1024), np.float32)
        times: dict[hr.Trainer, list[float]] = {alone: [], together: []}
        for _ in range(10):
            for trainer, taken in times.items():
                trainer.step(x, x)
                started = time.perf_counter()
                trainer.step(x, x)
                taken.append(1e3 * (time.perf_counter() - started))
        one, two = (np.median(taken) for taken in times.values())
        rows.append([str(batch), f"{one:.1f}", f"{two:.1f}", f"{2 * one / two:.2f}"])
    if together.rank == 0:
        print_table("A step of Adam on eight layers with 32 MiB of weights.", rows)


def measure() -> None:
    measure_processes()
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    for launcher, part in [([], "ray"), (mpirun, "ranks")]:
        subprocess.run([LOOPBACK_ONLY, *launcher, sys.executable, __file__, part], check=True)


if __name__ == "__main__":
    {"ray": measure_ray, "ranks": measure_ranks}[sys.argv[1]]()
