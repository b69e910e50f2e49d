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
WIDTHS = (100, 1000)
QUICK_SECONDS = 0.004
SLOW_SECONDS = 2.0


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


def side_by_side_cpu(width: int) -> float:
    """CPU seconds to build, run and end a flow whose stages all read its input and are joined."""
    before = time.process_time()
    data = hr.FlowData()
    arms = [hr.FlowNode(same)(data) for _ in range(width)]
    with hr.FlowGraph([hr.FlowNode(max)(*arms)], queue_depth=DEPTH) as flow:
        assert [result.values[0] for result in flow.map(range(500))] == list(range(500))
    return time.process_time() - before


def nap(seconds: float) -> float:
    time.sleep(seconds)
    return seconds


def quick_behind_slow(*, submits: bool) -> float:
    """Seconds until a quick message is answered, just after a slow one, with eight replicas."""
    with hr.FlowGraph([hr.FlowNode(nap, replicas=8)(hr.FlowData())]) as flow:
        if submits:
            flow.submit(SLOW_SECONDS)
            return seconds_of(lambda: flow.submit(QUICK_SECONDS).result())
        flow.feed(SLOW_SECONDS)
        return seconds_of(lambda: list(flow.map([QUICK_SECONDS])))


def measure_sharing() -> None:
    rows = [["Asked with", "Answered after"]]
    for name, submits in (("submit", True), ("map, which keeps the order", False)):
        rows.append([name, f"{1e3 * quick_behind_slow(submits=submits):.1f} ms"])
    print_table("A 4 ms request behind one of 2 s, with seven replicas idle.", rows)


def measure_growth() -> None:
    runs = {str(width): functools.partial(side_by_side_cpu, width) for width in WIDTHS}
    narrow, wide = interleaved("widths", runs, 5).values()
    rows = [
        [*(f"{width:,} stages" for width in WIDTHS), "Growth"],
        [f"{1e3 * narrow:.0f} ms", f"{1e3 * wide:.0f} ms", f"{wide / narrow:.1f}x"],
    ]
    print_table("CPU time of a flow of side-by-side Python stages, for 500 messages.", rows)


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

    measure_sharing()
    measure_growth()

    early, late = memory_over_a_million()
    print(f"\nAn idle flow takes {idle_share():.3%} of a core.")
    print(f"Resident memory: {early:.1f} MiB after 10,000 arrays, {late:.1f} MiB after a million.")
