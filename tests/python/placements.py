"""The promises that hold wherever a node is placed. Each module that takes them names a `place`.

Functions are local, so that workers get them by value and need not import the tests.
"""

import contextlib
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from profiles import network, table, trace
from support import assert_close, dense_model, eventually, load, normal, outcome, outcomes, single

import headrace as hr


def shared_blocks():
    """That this process has mapped or open, and that anyone has left by name."""
    held = Path("/proc/self/maps").read_text().splitlines()
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            held.append(str(link.readlink()))
    named = [path.name for path in Path("/dev/shm").iterdir() if "headrace" in path.name]
    return [line for line in held if "memfd:headrace" in line] + named


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Promises:
    def test_a_closure_runs_in_several_other_processes_in_order(self, place):
        offset = 1000

        def add(n):
            time.sleep(0.002 * (n % 3))
            if n == 7:
                raise KeyError("seven")
            return None if n == 9 else (n + offset, os.getpid())

        with single(add, place=place, replicas=2, outputs=2) as flow:
            results = list(flow.map(range(300)))
            counts = flow.stats()["nodes"]["add"]
        assert [result.id for result in results] == list(range(1, 301))
        failed, skipped = results.pop(7), results.pop(8)
        assert skipped.skipped and (failed.error.node, failed.error.id) == ("add", 8)
        assert type(failed.error.cause) is KeyError and "in add" in failed.error.cause.__notes__[0]
        assert [r.values[0] for r in results] == [n + 1000 for n in range(300) if n not in (7, 9)]
        workers = {result.values[1] for result in results}
        assert len(workers) == 2 and os.getpid() not in workers
        assert (counts["processed"], counts["failed"]) == (299, 1)
        eventually(lambda: not any(map(is_running, workers)))

    def test_values_of_every_kind_arrive_and_never_change(self, place):
        class Point:
            def __init__(self, x):
                self.x = x

        large = [normal(size, seed=size) for size in (0, 5, 1024, 300_000, 3_000_000, 2000)]
        arrays = [*large, large[3][::-2], normal(70, 90).T, np.array(["a", "bc"]), np.bool_([[1]])]
        kept = []

        def echo(value):
            kept.append(value)
            return value, kept[max(len(kept) - 3, 0)]

        with single(echo, place=place, outputs=2) as flow:
            results = [result.values for array in arrays * 2 for result in flow.map([array])]
            others = [{"a": large[3], "f": lambda: 4}, Point(3), "text", b"\0", 2**70]
            mapping, point, *plain = [result.values[0] for result in flow.map(others)]
        for i, (array, (echoed, earlier)) in enumerate(zip(arrays * 2, results, strict=True)):
            np.testing.assert_array_equal(echoed, array, strict=True)
            np.testing.assert_array_equal(earlier, (arrays * 2)[max(i - 2, 0)], strict=True)
            assert not echoed.flags.writeable
        assert np.array_equal(mapping["a"], large[3]) and mapping["f"]() == 4
        assert (type(point), point.x, plain) == (Point, 3, others[2:])
        assert shared_blocks() == []

    def test_a_value_that_cannot_cross_fails_alone(self, place):
        def work(value):
            return threading.Lock() if value == "lock" else value

        with single(work, place=place) as flow:
            one, sent, returned, four = flow.map([1, threading.Lock(), "lock", 4])
        assert (one.values, four.values) == ([1], [4])
        assert "its input cannot leave its process" in str(sent.error)
        assert "its result cannot leave its process" in str(returned.error)

    def test_an_error_comes_back_with_its_causes(self, place):
        def work(value):
            try:
                return {}[threading.Lock() if value == "lock" else value]
            except KeyError as missing:
                raise ValueError("not listed") from missing

        with single(work, place=place) as flow:
            plain, locked = (result.error.cause for result in flow.map(["key", "lock"]))
        assert type(plain) is type(locked) is ValueError
        assert repr(plain.__cause__) == "KeyError('key')"
        assert "in work" in plain.__cause__.__notes__[0]
        assert str(locked.__cause__).startswith("KeyError: <unlocked")

    def test_ids_headers_and_parts_cross(self, place):
        def words(text):
            hr.set_header(user_data=(hr.header().user_data, hr.message_id()))
            for word in text.split():
                yield 1 / len(word.strip("."))

        with single(words, place=place) as flow:
            for text in ("a bb", "", "cccc . d"):
                flow.feed(text, user_data=text, start_time=5)
            flow.close()
            results = list(flow)
        assert [(r.id, tuple(r.path), outcome(r)) for r in results] == [
            (1, (0,), 1),
            (1, (1,), 0.5),
            (2, (), "skipped"),
            (3, (0,), 0.25),
            (3, (), "failed in words"),
        ]
        for result in results[3:]:
            assert (result.header.user_data, result.header.start_time) == (("cccc . d", 3), 5)

    def test_an_endless_generator_is_held_back_and_can_be_cancelled(self, place, tmp_path):
        def endless(_):
            for n in range(10**9):
                (tmp_path / "count").write_text(str(n))
                yield n

        with single(endless, place=place, flow_depth=4) as flow:
            flow.feed(0)
            assert [flow.fetch().values[0] for _ in range(50)] == list(range(50))
            time.sleep(0.5)
            assert int((tmp_path / "count").read_text()) < 100
            assert flow.cancel() == 1

    def test_a_full_flow_pushes_back_and_then_drains(self, place):
        with single(lambda n: -n, place=place, replicas=2, flow_depth=8) as flow:
            fed = 0
            with pytest.raises(TimeoutError):
                while fed < 100:
                    flow.feed(fed, timeout=1)
                    fed += 1
            flow.close()
            assert [result.values[0] for result in flow] == [-n for n in range(fed)]

    def test_cancel_ends_a_worker_that_never_returns(self, place, tmp_path):
        def stuck(_):
            (tmp_path / "part").write_text(str(os.getpid()))
            (tmp_path / "part").rename(tmp_path / "pid")
            time.sleep(1000)

        with single(stuck, place=place) as flow:
            flow.feed(1), flow.feed(2)
            eventually((tmp_path / "pid").exists)
            assert (flow.cancel(), flow.fetch()) == (2, None)
        eventually(lambda: not is_running(int((tmp_path / "pid").read_text())))

    def test_an_object_is_built_and_closed_in_its_worker(self, place, tmp_path):
        class Sum:
            def __init__(self, start):
                self.total, self.lock = start, threading.Lock()

            def __call__(self, window):
                self.total += int(np.sum(window))
                return self.total

            def close(self):
                (tmp_path / "closed").write_text(str(self.total))

        flow = single(hr.FunctionPp(Sum, 100), place=place, window=hr.CountBatch(2))
        assert outcomes(flow, [1, 2, 3, 4, 5]) == [103, 110, 115]
        assert (tmp_path / "closed").read_text() == "115"

    def test_a_model_runs_in_batches(self, place):
        weights, rows = normal(4, 3), normal(50, 1, 4, seed=1)
        model = load(dense_model(weights))
        with single(model, place=place, batch=hr.Batch(8), name="dense") as flow:
            *good, bad = flow.map([*rows, np.zeros((1, 5), np.float32)])
        assert_close(np.stack([result.values[0] for result in good]), rows @ weights)
        assert bad.error.node == "dense" and '"x"' in str(bad.error)

    def test_a_nested_flow_runs_whole_in_each_worker(self, place):
        words = hr.FlowNode(lambda text: (yield from text.split()), name="words")(hr.FlowData())
        sizes = hr.FlowNode(lambda word: (int(word), os.getpid()), name="number")(words)
        total = hr.FlowNode(
            lambda pairs: (sum(n for n, _ in pairs), all(p == os.getpid() for _, p in pairs)),
            gather=True,
            outputs=2,
        )(sizes)
        with single(hr.FlowGraph(list(total)), place=place, replicas=2, name="inner") as flow:
            found = [outcome(result) for result in flow.map(["1 2", "x", ""] * 20)]
            nodes = flow.stats()["nodes"]
        assert found == [(3, True), "failed in inner/number", (0, True)] * 20
        assert (nodes["inner/number"]["processed"], nodes["inner/number"]["failed"]) == (40, 20)

    def test_a_nested_flow_with_a_window_sees_the_whole_stream(self, place):
        doubled = hr.FlowNode(lambda n: 2 * n)(hr.FlowData())
        inner = hr.FlowGraph([hr.FlowNode(np.sum, window=hr.CountBatch(3))(doubled)])
        assert outcomes(single(inner, place=place), range(7)) == [6, 24, 12]

    def test_a_worker_is_killed_amid_ten_thousand_messages(self, place):
        def work(values):
            return values[:1] * 2, os.getpid()

        seen, workers = [], set()
        with single(work, place=place, replicas=2, outputs=2) as flow:
            for result in flow.map(np.full(2048, n, np.int32) for n in range(10_000)):
                seen.append((result.id, int(result.values[0][0])))
                workers.add(result.values[1])
                if result.id == 3000:
                    os.kill(result.values[1], signal.SIGKILL)
            # Its successor may have started too late for those.
            eventually(lambda: len(workers | {r.values[1] for r in flow.map([[1]] * 500)}) == 3)
        assert seen == [(n + 1, 2 * n) for n in range(10_000)]
        eventually(lambda: not any(map(is_running, workers)))
        assert shared_blocks() == []

    def test_a_message_that_kills_its_workers_fails_alone(self, place, tmp_path):
        def fragile(n):
            if n == 40:
                with (tmp_path / "tries").open("a") as file:
                    file.write("x")
                os.kill(os.getpid(), signal.SIGKILL)
            return n

        with single(fragile, place=place, retries=1) as flow:
            results = list(flow.map(range(80)))
        assert list(map(outcome, results)) == [*range(40), "failed in fragile", *range(41, 80)]
        assert "it was tried 2 times, and its worker" in str(results[40].error)
        assert (tmp_path / "tries").read_text() == "xx"

    def test_without_retries_a_death_fails_only_its_message(self, place):
        flow = single(
            lambda n: os._exit(1) if n == 150 else n, place=place, retries=0, name="frail"
        )
        assert outcomes(flow, range(200)) == [*range(150), "failed in frail", *range(151, 200)]

    def test_a_generator_that_is_run_again_repeats_no_part(self, place, tmp_path):
        def count(limit):
            for n in range(limit):
                if n == 30 and not (tmp_path / "died").exists():
                    (tmp_path / "died").touch()
                    os._exit(1)
                yield n

        assert outcomes(single(count, place=place, flow_depth=4), [40, 2]) == [*range(40), 0, 1]

    def test_what_cannot_be_pickled_is_refused_when_the_flow_is_built(self, place):
        lock = threading.Lock()
        with pytest.raises(hr.ModelError, match=r'"guarded".*cannot be pickled.*constructor'):
            single(lambda n: lock, place=place, name="guarded")

    def test_a_constructor_that_fails_stops_the_start(self, place):
        class Broken:
            def __init__(self):
                raise OSError("no such camera")

            def __call__(self, value):
                return value

        with pytest.raises(hr.Error, match=r'"Broken".*no such camera'):
            outcomes(single(hr.FunctionPp(Broken), place=place), [1])

    def test_one_profile_holds_the_workers_on_its_clock(self, place, tmp_path):
        def wait(value):
            with hr.profile_range("inside"):
                time.sleep(0.003)
            return value

        value = hr.FlowNode(wait, place=place, replicas=2)(hr.FlowData())
        with hr.FlowGraph([hr.FlowNode(network(), name="net", place=place)(value)]) as flow:
            list(flow.map([normal(1, 8, 16, 16)]))
            with hr.profile(tmp_path), hr.profile_range("all"):
                list(flow.map([normal(1, 8, 16, 16)] * 20))
        events = trace(tmp_path)["traceEvents"]
        spans = [event for event in events if event["ph"] == "X"]
        (whole,) = [span for span in spans if span["name"] == "all"]
        inside = [span for span in spans if span["name"] == "inside"]
        assert len(inside) == 20 and whole["tid"] not in {span["tid"] for span in inside}
        assert all(whole["ts"] < span["ts"] < whole["ts"] + whole["dur"] for span in inside)
        (layer,) = [e["pid"] for e in events if e.get("args", {}).get("name") == "Communication"]
        sent = [s["args"] for s in spans if s["pid"] == layer and s["name"] == "send to wait"]
        assert sum(each["messages"] for each in sent) == 20
        assert sum(each["bytes"] for each in sent) >= 20 * 8 * 16 * 16 * 4
        assert sum("conv" in row["Op Name"] for row in table(tmp_path, "op_summary")) >= 20
        assert [row["Node"] for row in table(tmp_path, "aicpu")].count("wait") == 20
        transfers = {row["OP Type"] for row in table(tmp_path, "communication_statistic")}
        assert {"send to wait", "receive from wait", "send to net"} <= transfers
