"""What a pipeline itself costs, with stages that do nothing."""

import functools
import json
import queue
import subprocess
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
from memory import resident_mib
from report import interleaved, print_table, seconds_of

import headrace as hr

STAGES = 10
DEPTH = 128
MESSAGES = 50_000


def same(value: Any) -> Any:
    return value


def chain() -> hr.FlowGraph:
    value = hr.FlowData()
    for _ in range(STAGES):
        value = hr.FlowNode(same)(value)
    return hr.FlowGraph([value], queue_depth=DEPTH)


def through_flow() -> None:
    with chain() as flow:
        assert sum(result.values[0] for result in flow.map(range(MESSAGES))) == sum(range(MESSAGES))


def through_threads() -> None:
    queues: list[queue.Queue[int]] = [queue.Queue(DEPTH) for _ in range(STAGES + 1)]

    def stage(index: int) -> None:
        for number in range(MESSAGES):
            queues[index].put(same(queues[index - 1].get()) if index > 0 else number)

    for index in range(STAGES + 1):
        threading.Thread(target=stage, args=(index,)).start()
    assert sum(queues[-1].get() for _ in range(MESSAGES)) == sum(range(MESSAGES))


def idle_share() -> float:
    with chain() as flow:
        list(flow.map(range(1000)))
        before = time.process_time()
        seconds = seconds_of(lambda: time.sleep(3))
        return (time.process_time() - before) / seconds


def memory_over_a_million() -> list[float]:
    with chain() as flow:
        results = flow.map(np.full(256, number, np.float32) for number in range(1_000_000))
        return [resident_mib() for result in results if result.id in (10_000, 1_000_000)]


def measure(program: Path) -> None:
    cpp = json.loads(subprocess.check_output([program]))
    rows = [["Ten C++ stages", "Messages a second", "Headrace's ratio", "Lone round trip, us"]]
    for name, figures in cpp.items():
        ratio = cpp["Headrace"]["rate"] / figures["rate"]
        rows.append(
            [name, f"{figures['rate']:,.0f}", f"{ratio:.2f}", f"{figures['round_trip_us']:.1f}"]
        )
    print_table(f"Pipelines whose stages do nothing, with at most {DEPTH} messages a queue.", rows)

    ways = {"Headrace": through_flow, "threading and queue.Queue": through_threads}
    seconds = interleaved(
        "flows", {n: functools.partial(seconds_of, w) for n, w in ways.items()}, 3
    )
    rows = [["Ten Python stages", "Messages a second", "Headrace's ratio"]]
    for name, took in seconds.items():
        rows.append([name, f"{MESSAGES / took:,.0f}", f"{took / seconds['Headrace']:.1f}"])
    print_table("The same in Python.", rows)

    early, late = memory_over_a_million()
    print(f"\nAn idle flow takes {idle_share():.3%} of a core.")
    print(f"Resident memory: {early:.1f} MiB after 10,000 arrays, {late:.1f} MiB after a million.")
