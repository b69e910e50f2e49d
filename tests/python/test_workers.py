"""Nodes in worker processes."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnx
import pytest
from placements import Promises, is_running, shared_blocks
from support import assert_close, dense_model, eventually, normal, outcomes, same, single

import headrace as hr


@pytest.fixture
def place():
    return "process"


class TestInProcesses(Promises):
    pass


def test_blocks_are_shared_while_the_flow_runs():
    with single(lambda value: value, place="process") as flow:
        list(flow.map([normal(100_000)]))
        assert shared_blocks()
    assert shared_blocks() == []


def test_workers_end_with_a_parent_that_is_killed():
    script = """
import os, headrace as hr
def spin(_):
    print(os.getpid(), flush=True)
    sum(range(10**12))  # It holds the GIL.
flow = hr.FlowGraph([hr.FlowNode(spin, place="process")(hr.FlowData())])
flow.feed(1), flow.fetch()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker = int(parent.stdout.readline())
        assert is_running(worker)
        parent.send_signal(signal.SIGKILL)
    eventually(lambda: not is_running(worker))


def test_a_script_needs_no_main_guard_and_ends_without_closing(python):
    printed = python("""
        print("once")
        class Row:
            pass
        flow = hr.FlowGraph([hr.FlowNode(lambda row: row, place="process")(hr.FlowData())])
        flow.feed(Row())
        print(type(flow.fetch().values[0]) is Row)
    """)
    assert printed.split() == ["once", "True"]


def test_workers_share_the_thread_budget(python):
    script = """
        budget = lambda _: os.environ["HEADRACE_THREADS"]
        x = hr.FlowData()
        nodes = [hr.FlowNode(budget, place="process", replicas=n)(x) for n in (1, 2)]
        with hr.FlowGraph(nodes) as flow:
            print(*next(iter(flow.map([0]))).values)
    """
    assert python(script, HEADRACE_THREADS="7") == "2 2"


def test_workers_map_the_same_cached_weights(tmp_path):
    weights, rows = normal(2100, 2100), normal(40, 1, 2100, seed=1)
    onnx.save(dense_model(weights), tmp_path / "dense.onnx")

    def mapped(value):
        time.sleep(0.02)
        lines = Path("/proc/self/maps").read_text().splitlines()
        return value, os.getpid(), {line.split()[-1] for line in lines if "/cache/" in line}

    def run():
        product = hr.FlowNode(hr.GraphPp(tmp_path / "dense.onnx"), name="dense")(hr.FlowData())
        inner = hr.FlowGraph(list(hr.FlowNode(mapped, outputs=3)(product)))
        node = hr.FlowNode(inner, name="inner", place="process", replicas=2)(hr.FlowData())
        with hr.FlowGraph(list(node), cache_dir=tmp_path / "cache") as flow:
            results = [result.values for result in flow.map(rows)]
            cache = flow.stats()["nodes"]["inner/dense"]["cache"]
        assert_close([values[0] for values in results], list(rows @ weights))
        return cache, {pid: files for _, pid, files in results}

    for expected in ["miss", "hit"]:
        cache, files = run()
        first, second = files.values()
        assert cache == expected and first == second and first


def test_a_worker_that_cannot_be_replaced_fails_its_messages(tmp_path):
    class Once:
        def __init__(self):
            (tmp_path / "built").touch(exist_ok=False)

        def __call__(self, n):
            return os._exit(3) if n == 2 else n

    with single(hr.FunctionPp(Once), place="process") as flow:
        first, second, third = (next(iter(flow.map([n]))) for n in (1, 2, 3))
    assert first.values == [1]
    assert all("no other can start" in str(result.error) for result in (second, third))


@pytest.mark.parametrize(("deaths", "retries"), [(1, 0), (4, 4), (4, 3)])
def test_a_worker_that_is_killed_while_it_starts_obeys_retries(tmp_path, deaths, retries):
    class Fragile:
        def __init__(self):
            with (tmp_path / "starts").open("a") as starts:
                starts.write("x")
            if len((tmp_path / "starts").read_text()) <= deaths:
                os.kill(os.getpid(), 9)

        def __call__(self, n):
            return n

    flow = single(hr.FunctionPp(Fragile), place="process", retries=retries)
    if retries >= deaths:
        assert outcomes(flow, [1]) == [1]
    else:
        with pytest.raises(hr.NodeError, match="as it started"):
            outcomes(flow, [1])
    assert len((tmp_path / "starts").read_text()) == retries + 1


def test_a_custom_operator_goes_with_its_model():
    hr.register_operator("workers", "Twice", lambda x: 2 * x)
    graph = hr.Graph()
    graph.output(graph.op("workers.Twice", graph.input("x", "float32", [1])))
    assert outcomes(single(hr.Model(graph), place="process"), [[4.0]]) == [[8]]


def test_a_pipeline_file_places_its_nodes(tmp_path, command, cpp_examples):
    (tmp_path / "stages.py").write_text(
        "import os\ndef where(word):\n    print('noise')\n    return f'{word} {os.getppid()}'\n"
    )
    library = str(next(cpp_examples.glob("*text_functions*.so")))
    words = {"library": library, "function": "words", "inputs": ["text"], "place": "process"}
    where = {"python": "stages.py:where", "inputs": ["words"], "place": "process", "retries": 0}
    nodes = [{"name": "words", **words}, {"name": "where", "replicas": 2, **where}]
    file = {"version": 1, "inputs": ["text"], "nodes": nodes, "outputs": ["where"]}
    (tmp_path / "flow.json").write_text(json.dumps(file))
    expected = [f"{word} {os.getpid()}" for word in "abc"]
    assert outcomes(hr.FlowGraph.load(tmp_path / "flow.json"), ["a b", "c"]) == expected
    done = command("run", "flow.json", stdin="a b\n")
    assert len(done.stdout.splitlines()) == 2 and "noise" not in done.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"place": "proces"}, '"process"'),
        ({"retries": 1}, "retries"),
        ({"place": "process", "retries": -1}, "retries"),
        ({"place": "process", "resources": {"GPU": 1}}, 'resources.*"ray"'),
        ({"place": "ray", "resources": {"GPU": -1}}, "GPU"),
    ],
)
def test_options_that_would_do_nothing_are_refused(options, message):
    with pytest.raises(hr.Error, match=message):
        single(same, **options)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(hr.ModelError, match=r"\"same\".*pip install 'headrace\[ray\]'"):
        single(same, place="ray")


def test_a_shared_object_stays_in_one_process():
    class Store:
        def __init__(self):
            self.values = []

        def put(self, value):
            self.values.append(value)
            return value

        def count(self, _):
            return len(self.values)

    def nodes(**options):
        store = hr.Shared(Store)
        put = hr.FlowNode(store.method("put"), **options)(hr.FlowData())
        return hr.FlowGraph([hr.FlowNode(store.method("count"))(put)])

    with pytest.raises(hr.ModelError, match="shares its object with a node in another process"):
        nodes(place="process")
    with single(nodes(), place="process") as flow:
        assert [result.values for n in range(3) for result in flow.map([n])] == [[1], [2], [3]]
