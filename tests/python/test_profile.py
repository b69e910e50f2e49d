import json
import re
import shutil
import threading
import time

import numpy as np
import pytest
from profiles import network, pause, pipeline, record_as_stored, table, trace
from support import dense_model, normal

import headrace as hr

X = normal(1, 8, 16, 16)
COLUMNS = {
    "op_statistic": "OP Type,Core Type,Count,Total Time(us),Min Time(us),Avg Time(us),Max Time(us)",
    "op_summary": "Model ID,Task ID,Stream ID,Op Name,OP Type,OP State,Task Type,Task Start Time",
    "task_time": "kernel_name,kernel_type,stream_id,task_id,task_time(us),task_start(us)",
    "api_statistic": "Level,API Name,Time(us),Count,Avg(us),Min(us),Max(us),Variance",
    "step_trace": "Iteration ID,FP Start(us),BP End(us),Iteration End(us),Iteration Time(us)",
    "fusion_op": "Model Name,Model ID,Fusion Op,Original Ops,Memory Input(KB),Memory Output(KB)",
    "aicpu": "Timestamp(us),Node,Compute_time(us),Memcpy_time(us),Task_time(us),Dispatch_time(us)",
    "communication_statistic": "OP Type,Count,Total Time(us),Min Time(us),Avg Time(us)",
    "l2_cache": "Stream Id,Task Id,Hit Rate,Victim Rate,Op Name",
    "cpu_usage": "Cpu Type,User(%),Sys(%),IoWait(%),Irq(%),Soft(%),Idle(%)",
    "process_cpu_usage": "PID,Name,CPU(%)",
    "sys_mem": "Memory Total(kB),Memory Free(kB),Buffers(kB),Cached(kB),Share Memory(kB)",
    "process_mem": "PID,Name,Size(pages),Resident(pages),Shared(pages)",
    "host_cpu_usage": "Total Cpu Numbers,Occupied Cpu Numbers,Recommend Cpu Numbers",
    "host_mem_usage": "Total Memory(KB),Peak Used Memory(KB),Recommend Memory(KB)",
    "flow_node": "Flow ID,Node,Task,Replicas,Calls,Messages,Load(%)",
    "flow_queue": "Flow ID,Queue,From,To,Capacity,High Water,Messages",
}


def profile_runs(folder, model, count=3, **options):
    with hr.profile(folder, **options) as recording:
        for _ in range(count):
            model.run([X])
    return recording


def bars(folder, **wanted):
    events = trace(folder)["traceEvents"]
    return [e for e in events if all(e.get(key) == value for key, value in wanted.items())]


def is_inside(inner, outer):
    start, end = inner["ts"], inner["ts"] + inner.get("dur", 0)
    return outer["ts"] - 0.002 <= start and end <= outer["ts"] + outer["dur"] + 0.002


def test_every_table_has_rows_and_adds_up(tmp_path):
    with hr.profile(tmp_path), pipeline(network(), 0.002) as flow:
        list(flow.map([X] * 10))
    for name, columns in COLUMNS.items():
        assert ",".join(table(tmp_path, name)[0]).startswith(f"Device_id,{columns}")
    kernels = [float(row["Task Duration(us)"]) for row in table(tmp_path, "op_summary")]
    types = table(tmp_path, "op_statistic")
    assert sum(int(row["Count"]) for row in types) == len(kernels)
    assert sum(float(row["Total Time(us)"]) for row in types) == pytest.approx(sum(kernels))
    assert sum(float(row["Ratio(%)"]) for row in types) == pytest.approx(100, abs=0.01)
    steps = table(tmp_path, "step_trace")
    assert [int(row["Iteration ID"]) for row in steps] == list(range(1, 11))
    assert {row["BP End(us)"] for row in steps} == {"N/A"}

    calls = [row for row in table(tmp_path, "aicpu") if row["Node"] == "prepare"]
    times = sorted(float(row["Task_time(us)"]) for row in calls)
    node = table(tmp_path, "flow_node")[0]
    assert [float(node[f"P{p}(us)"]) for p in (50, 90, 99)] == [times[4], times[8], times[9]]
    assert times[0] >= 2000 and all(float(row["Dispatch_time(us)"]) >= 0 for row in calls)
    (api,) = (row for row in table(tmp_path, "api_statistic") if row["API Name"] == "prepare")
    assert float(api["Variance"]) == pytest.approx(np.var(times), rel=1e-3, abs=0.01)
    assert {row["Hit Rate"] for row in table(tmp_path, "l2_cache")} == {"N/A"}
    assert "hit rates are N/A, because" in (tmp_path / "report.html").read_text()


def test_kernels_follow_each_other_without_a_gap_inside_their_run(tmp_path):
    profile_runs(tmp_path, network())
    kernels = [e for e in bars(tmp_path, ph="X") if "Task Type" in e["args"]]
    for run in bars(tmp_path, name="Model.run"):
        own = [kernel for kernel in kernels if is_inside(kernel, run)]
        assert len(own) == len(kernels) / 3
        whole = own[-1]["ts"] + own[-1]["dur"] - own[0]["ts"]
        assert sum(kernel["dur"] for kernel in own) == pytest.approx(whole, abs=0.01)


def test_fused_kernels_have_all_their_names_and_unnamed_nodes_stable_ones(tmp_path):
    names = []
    for folder in (tmp_path / "first", tmp_path / "second"):
        profile_runs(folder, network(), 1)
        names.append([row["Op Name"] for row in table(folder, "op_summary")])
    assert names[0] == names[1]
    assert {"GlobalMaxPool#3", "Softmax#4"} <= set(names[0])
    (row,) = (row for row in table(folder, "op_summary") if row["Task Type"] == "product")
    assert (row["Op Name"], row["OP Type"]) == ("conv;bias;relu", "Conv")
    assert (row["Output Shapes"], row["Output Formats"]) == ("1,14,14,32", "NHWC")
    assert int(row["cube_fops"]) == 2 * 14 * 14 * 32 * 8 * 3 * 3
    (fusion,) = table(folder, "fusion_op")
    assert fusion["Original Ops"] == "conv;bias;relu"
    assert float(fusion["Memory Output(KB)"]) == 14 * 14 * 32 * 4 / 1024


def test_names_survive_recognised_patterns_host_operators_and_the_cache(tmp_path):
    graph = hr.Graph()
    x = graph.op("MatMul", graph.input("x", np.float32, X.shape), normal(16, 16), name="dense")
    x = graph.op("Mul", x, graph.op("Sigmoid", x, name="gate"), name="swish")
    x = graph.op("Abs", graph.op("Floor", graph.op("Softmax", x, name="soft"), name="a"), name="b")
    graph.output(graph.op("NonZero", x, name="find"))
    for folder in (tmp_path / "miss", tmp_path / "hit"):
        profile_runs(folder, hr.Model(graph, cache_dir=tmp_path / "cache"), 1)
        names = [row["Op Name"] for row in table(folder, "op_summary")]
        assert names[:4] == ["dense;gate;swish", "soft", "a;b", "find"]
        assert bars(folder, name="cache look-up")[0]["args"]["cache"] == folder.name


def test_one_message_can_be_followed_from_queue_to_kernel(tmp_path):
    with hr.profile(tmp_path) as recording, pipeline(network(), batch=hr.Batch(4)) as flow:
        for _ in range(2):
            flow.feed(X), flow.fetch()
    waits = [e["name"] for e in bars(tmp_path, ph="b") if e["args"]["message"] == 2]
    assert sorted(waits) == [f"wait for {name}" for name in ["net", "output:0", "pick", "prepare"]]
    spans = bars(tmp_path, ph="X", pid=2)
    stops = [
        next(s["name"] for s in spans if s["tid"] == arrow["tid"] and is_inside(arrow, s))
        for arrow in bars(tmp_path, name="message 2")
    ]
    assert stops == ["FlowGraph.feed", "prepare", "net", "pick", "FlowGraph.fetch"]
    first, second = sorted(bars(tmp_path, name="net"), key=lambda call: call["ts"])
    for category, call in [("compile", first), ("warm-up", first)]:
        assert (found := bars(tmp_path, cat=category)) and all(is_inside(e, call) for e in found)
    assert any(is_inside(kernel, second) for kernel in bars(tmp_path, cat="kernel"))
    assert {e["name"] for e in bars(tmp_path, ph="C")} >= {"process CPU", "resident memory"}
    assert re.search(r"The slowest, number \d, took", recording.findings[1])


def test_streams_and_ranges_are_on_the_timeline(tmp_path):
    model, stream = network(), hr.Stream()
    with hr.profile(tmp_path), hr.profile_range("request"):
        model.run_async([X], stream=stream)
        stream.synchronize()
    (request,), (task,) = bars(tmp_path, name="request"), bars(tmp_path, name="stream task")
    assert is_inside(task, request) and is_inside(bars(tmp_path, name="Model.run")[0], task)
    assert [e["tid"] for e in bars(tmp_path, cat="stream")] == [request["tid"], task["tid"]]


@pytest.mark.parametrize("way", ["map", "threads"])
@pytest.mark.parametrize(
    ("slow", "sentence"),
    [
        ("function", 'The function "prepare"'),
        ("model", 'The model "net"'),
        ("reader", "The reader of the results"),
        ("source", "The source of the inputs"),
    ],
)
def test_the_report_names_a_planted_bottleneck(tmp_path, way, slow, sentence):
    size = 256 if slow == "model" else 16
    x, model = normal(8 if slow == "model" else 1, 8, size, size), network(size=size)
    x.setflags(write=False)
    delay = {part: 0.02 * (part == slow) for part in ["function", "reader", "source"]}
    inputs = map(pause(delay["source"]), [x] * 20)
    with hr.profile(tmp_path) as recording, pipeline(model, delay["function"]) as flow:
        if way == "threads":
            threading.Thread(target=lambda: (list(map(flow.feed, inputs)), flow.close())).start()
        for _ in flow.map(inputs) if way == "map" else iter(flow.fetch, None):
            time.sleep(delay["reader"])
    assert recording.findings[0].startswith(f"{sentence} limits throughput")
    assert f"<li>{recording.findings[0]}" in recording.report.read_text()


def test_a_generator_that_waits_for_room_is_not_the_bottleneck(tmp_path):
    def split(count):
        yield from range(count)

    parts = hr.FlowNode(split)(hr.FlowData("count"))
    slow = hr.FlowNode(pause(0.01), name="slow")(parts)
    with hr.profile(tmp_path) as recording, hr.FlowGraph(slow, queue_depth=1) as flow:
        list(flow.map([20]))
    assert '"slow" limits' in recording.findings[0]


def test_the_report_names_shapes_that_recompile_and_kernels_far_from_the_peak(tmp_path):
    graph = hr.Graph()
    x = graph.input("x", np.float64, ["n", 200])
    graph.output(graph.op("MatMul", x, np.eye(200), name="wide"))
    model = hr.Model(graph)
    with hr.profile(tmp_path) as recording:
        for rows in range(20, 26):
            model.run([np.ones((rows, 200))])
    text = " ".join(recording.findings)
    assert re.search(r'recompile: 6 plans.*"x" \[20, 200\]', text)
    assert re.search(r'"wide".*far from the machine.s peak.*no fast kernel', text)


def test_a_long_run_is_bounded_and_counts_what_it_lost(tmp_path):
    model = network()
    profile_runs(tmp_path / "short", model, 1)
    events_per_run = len(table(tmp_path / "short", "op_summary")) + 1
    recording = profile_runs(folder := tmp_path / "long", model, 5000, storage_limit="1MB")
    assert sum(path.stat().st_size for path in folder.iterdir()) < 2**20
    lost, kept = trace(folder)["otherData"]["lost_events"], len(bars(folder, ph="X"))
    assert kept <= 1024 and kept + lost >= 5000 * events_per_run
    assert f"{lost} later events were lost" in recording.findings[-1]


def test_switches_choose_what_is_collected(tmp_path):
    def tables(folder):
        return {path.name.rpartition("_")[0] for path in folder.glob("*.csv")}

    off = dict.fromkeys(["task_time", "ge_api", "runtime_api", "hccl", "aicpu", "msproftx"], False)
    recording = hr.profile(folder := tmp_path / "few", **off, host_sys="mem", host_sys_usage="off")
    with recording, hr.profile_range("unseen"), pipeline(network()) as flow:
        list(flow.map([X]))
    assert tables(folder) == {"step_trace", "host_mem_usage"}
    assert {event["name"] for event in bars(folder, ph="X")} == {"Model.run"}

    options = {"task_time": "l0", "aic_metrics": "Memory", "l2": "on", "bp_point": "relu"}
    profile_runs(folder := tmp_path / "some", network(), **options)
    row = table(folder, "op_summary")[0]
    assert row["Input Shapes"] == "N/A" and "cube_fops" not in row and "ub_read_bw(GB/s)" in row
    assert float(table(folder, "step_trace")[0]["FP to BP Time(us)"]) > 0
    refused = "hit rates are N/A" in (folder / "report.html").read_text()
    assert refused == all(row["Hit Rate"] == "N/A" for row in table(folder, "l2_cache"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task_tim": "on"}, 'unknown key "task_tim"; did you mean "task_time"'),
        ({"task_time": "l9"}, '"task_time" is "l9"'),
        ({"storage_limit": "much"}, '"storage_limit" is "much"'),
        ({"storage_limit": 200}, "at least 1MB"),
        ({"host_sys_usage_freq": 99}, "from 1 to 50"),
        ({"dvpp_freq": 5}, "hardware that a CPU lacks"),
        ({"output": "elsewhere"}, "another as"),
    ],
)
def test_bad_options_are_named(tmp_path, options, message):
    with pytest.raises(hr.InputError, match=message):
        hr.profile(tmp_path, **options).start()


def test_an_unwritable_folder_fails_at_the_start(tmp_path):
    (tmp_path / "file").touch()
    for folder in (tmp_path / "file/inner", "/proc/self"):
        with pytest.raises(OSError, match=str(folder)):
            hr.profile(folder).start()


def test_one_runs_at_a_time_and_none_is_lost(tmp_path):
    with pytest.raises(ZeroDivisionError), hr.profile(tmp_path):
        with pytest.raises(hr.Error, match="already running"):
            hr.profile(tmp_path).start()
        _ = 1 / 0
    profile_runs(tmp_path, network())
    assert len(list(tmp_path.glob("msprof_*"))) == len(list(tmp_path.glob("report*"))) == 2


def test_profiles_come_and_go_while_a_flow_runs(tmp_path):
    going = threading.Event()
    with pipeline(network()) as flow:
        inputs = (X for _ in iter(going.is_set, True))
        worker = threading.Thread(target=lambda: sum(1 for _ in flow.map(inputs)))
        worker.start()
        for index in range(5):
            with hr.profile(tmp_path / str(index)):
                time.sleep(0.002 * index)
            assert min(event["ts"] for event in bars(tmp_path / str(index))) >= 0
        going.set(), worker.join()


def test_names_stay_text_in_tables_and_the_trace(tmp_path):
    names = "=1+1", '"a", b', "</script>\n<b>é"
    with hr.profile(tmp_path), pipeline(network(names), name="@x,y") as flow:
        list(flow.map([X]))
    assert table(tmp_path, "fusion_op")[0]["Original Ops"] == "'" + r'=1+1;"a", b;</script>\x0a<b>é'
    assert table(tmp_path, "aicpu")[0]["Node"] == "'@x,y"
    assert bars(tmp_path, name=";".join(names))
    assert "<b>" not in (tmp_path / "report.html").read_text()


PROGRAM = """
    graph = hr.Graph()
    graph.output(graph.op("Relu", graph.input("x", np.float32, [1]), name="seen"))
    try:
        model = hr.Model(graph)
    except hr.Error as error:
        sys.exit(print(error))
    model.run([[1]])
    if os.fork() == 0:
        sys.exit(model.run([[1]]) and 0)
    os.wait()
"""


@pytest.mark.parametrize(
    "environment",
    [
        {"HEADRACE_PROFILE": "out"},
        {"HEADRACE_PROFILE": '{"output": "out", "task_time": "l0"}'},
        {"PROFILING_MODE": "true", "PROFILING_OPTIONS": '{"output": "out"}'},
    ],
)
def test_a_program_that_cannot_be_changed(tmp_path, python, environment):
    python(PROGRAM, **environment)
    assert [row["Op Name"] for row in table(tmp_path / "out", "op_summary")] == ["seen"]


def test_the_environment_can_be_wrong_or_stand_aside(tmp_path, python):
    assert "HEADRACE_PROFILE: the profiler's options" in python(PROGRAM, HEADRACE_PROFILE="{oops")
    python(PROGRAM + '    with hr.profile("own"): model.run([[1]])', HEADRACE_PROFILE="out")
    assert (
        len(table(tmp_path / "own", "op_summary")) == 1 and (tmp_path / "out/report.html").exists()
    )


def test_the_environments_profile_goes_on_after_another_could_not_be_written(tmp_path, python):
    script = """
    try:
        with hr.profile("own"):
            os.rmdir("own"), open("own", "w").close()
    except OSError:
        with hr.profile_range("afterwards"):
            pass
    """
    python(PROGRAM + script, HEADRACE_PROFILE="out")
    assert any("afterwards" in path.read_text() for path in tmp_path.glob("out/msprof_*.json"))


def test_the_command_profiles_and_compares(tmp_path, command):
    (tmp_path / "model.onnx").write_bytes(dense_model(normal(64, 64)).SerializeToString())
    for rows in (1, 4000):
        done = command(
            "profile", "model.onnx", "--dim", f"batch={rows}", "-o", str(rows), "--runs", "5"
        )
        assert (
            "the median of 5 after warm-up" in done.stdout and f"{rows}/report.html" in done.stdout
        )
    changes = json.loads(command("profile", "--compare", "1", "4000", "--json").stdout)
    (row,) = changes["operators"]
    times = [float(r["task_time(us)"]) for r in table(tmp_path / "4000", "task_time")][1:]
    assert row["name"] == "dense [product]" and row["after_us"] == pytest.approx(np.mean(times))
    assert re.search(r"x slower  dense", command("profile", "--compare", "1", "4000").stdout)

    nodes = [{"name": "upper", "python": "builtins:len", "inputs": ["x"]}]
    flow = {"version": 1, "inputs": ["x"], "nodes": nodes, "outputs": ["upper"]}
    (tmp_path / "flow.json").write_text(json.dumps(flow))
    command("profile", "flow.json", stdin="a\nb\n")
    assert len(table(tmp_path / "profile", "aicpu")) == 2
    assert (
        "unknown key" in command("profile", "model.onnx", "--options", '{"a":1}', status=2).stderr
    )
    assert "no summary" in command("profile", "--compare", "1", ".", status=1).stderr


def test_a_comparison_leads_with_throughput(root, tmp_path, command):
    """Batches of 10 take 5 ms, where single messages took 2 ms."""
    summary = json.loads((root / "tests/stored/summary_v1.json").read_text())
    for name, calls, each_us, latency_us in [("a", 100, 2000, 3000), ("b", 10, 5000, 18000)]:
        latencies = [
            {"name": "message, from feed to fetch", "count": 100, "p50_us": latency_us},
            {"name": "call of net", "count": calls, "p50_us": each_us, "total_us": calls * each_us},
        ]
        flows = [{"duration_us": calls * each_us}]
        # Half of the kernel's time is in its first calls at new shapes.
        times = {"total_us": calls * each_us / 4, "with_warm_up_us": calls * each_us / 2}
        step = {"name": "conv;bn" if name == "a" else "DequantizeLinear#1;conv", "kernel": name}
        operators = [summary["operators"][0] | times | step]
        changed = {"latencies": latencies, "flows": flows, "operators": operators}
        (tmp_path / name).write_text(json.dumps(summary | changed))
    lines = [
        " ".join(line.split())
        for line in command("profile", "--compare", "a", "b").stdout.splitlines()
    ]
    assert lines[1] == "500 2000 4.00x faster messages a second"
    assert "2.00 ms 500 µs 4.00x faster net" in lines
    assert "1.00 ms 250 µs 4.00x faster conv" in lines
    assert "3.00 ms 18.0 ms 6.00x longer message, from feed to fetch" in lines


def test_a_finding_names_one_of_many_inputs_that_change(tmp_path):
    graph = hr.Graph()
    same = graph.input("same", np.float32, [1])
    inputs = [graph.input(f"past{i}", np.float32, ["n"]) for i in range(62)]
    graph.output(graph.op("Sum", same, *inputs))
    model = hr.Model(graph)
    with hr.profile(tmp_path) as done:
        for size in range(1, 6):
            model.run([normal(1)] + [normal(size)] * 62)
    [finding] = [text for text in done.findings if "recompile" in text]
    assert '"past0" [1] and "past0" [5], with 61 more inputs changing' in finding
    assert "past1" not in finding


def test_a_summary_of_the_first_format_still_opens(root, command):
    stored = str(root / "tests/stored/summary_v1.json")
    changes = json.loads(command("profile", "--compare", stored, stored, "--json").stdout)
    assert [row["name"] for row in changes["latencies"]] == ["run"]
    assert "conv;bias;relu [product]" in [row["name"] for row in changes["operators"]]


def fields_in(timeline):
    """What a program that reads it may rely on: each kind of event's fields, and their types."""
    fields = {("top", key) for key in [*timeline, *timeline["otherData"]]}
    for event in timeline["traceEvents"]:
        values = {**event, **{f"args.{key}": value for key, value in event["args"].items()}}
        kind = event["ph"], event.get("cat")
        fields |= {(kind, key, isinstance(value, str)) for key, value in values.items()}
        if event["name"] == "process_name":
            fields.add((event["pid"], event["args"]["name"]))
    return fields


def test_a_trace_still_has_all_that_one_of_the_first_format_has(root, tmp_path, command):
    stored = json.loads((root / "tests/stored/trace_v1.json").read_text())
    record_as_stored(tmp_path / "new")
    assert trace(tmp_path / "new")["otherData"]["format_version"] == 1
    assert fields_in(stored) <= fields_in(trace(tmp_path / "new"))

    (tmp_path / "old").mkdir()
    shutil.copy(root / "tests/stored/trace_v1.json", tmp_path / "old/msprof_1.json")
    shutil.copy(root / "tests/stored/summary_v1.json", tmp_path / "old/summary_1.json")
    assert "conv;bias;relu" in command("profile", "--compare", "old", "new").stdout
