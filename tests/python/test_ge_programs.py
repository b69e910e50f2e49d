import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from graph_engine import build, run
from profiles import table, trace
from support import make_model, node, spec

import headrace as hr

LAYER = "11 0 12 0 \n"
TASKS = {"api_statistic", "task_time", "communication_statistic", "op_summary", "op_statistic"}
ITERATIONS = {"step_trace", "fusion_op"}
SYSTEM = {"cpu_usage", "process_cpu_usage", "sys_mem", "process_mem"}
COMMUNICATION = {"communication_statistic", "api_statistic"}
LISTED = TASKS | ITERATIONS | SYSTEM | {"aicpu", "l2_cache"}


@pytest.fixture(scope="module")
def program(root, tmp_path_factory):
    """With the older ABI of std::string, which programs for Ascend's toolkit choose."""
    source, target = (
        root / "tests/compat/programs/samples.cc",
        tmp_path_factory.mktemp("ge") / "samples",
    )
    return build(source, target, "ge_runner_v2", "-D_GLIBCXX_USE_CXX11_ABI=0")


@pytest.fixture
def sample(program, tmp_path):
    return lambda *arguments, **options: run(program, *arguments, cwd=tmp_path, **options)


def tables_in(folder):
    assert trace(folder)["traceEvents"]
    return {re.sub(r"_\d+$", "", path.stem) for path in folder.glob("*.csv")} & LISTED


def test_the_headers_need_no_newer_language_than_they_promise():
    include = hr.get_include()
    headers = [
        path for path in sorted(Path(include).rglob("*.h")) if path.parent.name != "headrace"
    ]
    check = ["g++", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", f"-I{include}"]
    everything = "".join(f'#include "{path}"\n' for path in reversed(headers))
    for standard in ("-std=c++11", "-std=c++17"):
        command = [*check, standard, "-Wpedantic", "-xc++", "-"]
        subprocess.run(command, input=everything, text=True, check=True)
    subprocess.run([*check, "-xc", "-"], input="#include <acl/acl.h>", text=True, check=True)
    assert {"ge_api_v2.h", "data_flow.h", "all_ops.h", "meta_multi_func.h"} <= {
        path.name for path in headers
    }


@pytest.mark.parametrize("mode", ["options", "unfinished"])
def test_profiling_by_options(sample, tmp_path, mode):
    done = sample(mode, '{"output":"out","training_trace":"on","fp_point":"","bp_point":""}')
    assert (done.stdout, done.stderr) == (LAYER, "")
    assert tables_in(tmp_path / "out") == TASKS | ITERATIONS
    assert len(table(tmp_path / "out", "step_trace")) == 1
    assert any(
        {"product", "relu"} <= set(row["Original Ops"].split(";"))
        for row in table(tmp_path / "out", "fusion_op")
    )


@pytest.mark.parametrize(
    ("switches", "expected"),
    [
        ({}, ITERATIONS),
        ({"training_trace": "off"}, {"fusion_op"}),
        ({"task_time": "l0"}, ITERATIONS | TASKS),
        ({"runtime_api": "on"}, ITERATIONS | {"api_statistic"}),
        ({"hccl": "on"}, ITERATIONS | COMMUNICATION),
        ({"aicpu": "on"}, ITERATIONS | {"aicpu"}),
        ({"l2": "on", "task_time": "on"}, ITERATIONS | TASKS | {"l2_cache"}),
        ({"host_sys_usage": "cpu,mem"}, ITERATIONS | SYSTEM),
        ({"dvpp_freq": "50", "aic_metrics": "MemoryUB"}, ITERATIONS),
    ],
)
def test_each_profiling_option_gives_its_files(sample, tmp_path, switches, expected):
    sample("options", json.dumps({"output": "out", "task_time": "off", **switches}))
    assert tables_in(tmp_path / "out") == expected
    if "runtime_api" in switches:
        calls = {
            (row["Level"], row["API Name"]) for row in table(tmp_path / "out", "api_statistic")
        }
        assert ("Runtime", "aclrtSynchronizeStream") in calls


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", '"output"'),
        ("{", "not valid JSON"),
        ("[]", "object"),
        ('{"output":"o","hccl":"maybe"}', "hccl"),
    ],
)
def test_bad_profiling_options_fail_initialisation(sample, options, cause):
    assert cause in sample("options", options, status=1).stderr


@pytest.mark.parametrize(
    ("switches", "expected"),
    [
        (0x2 | 0x4 | 0x8 | 0x40, TASKS | ITERATIONS | {"aicpu"}),
        (0x2, TASKS | ITERATIONS),
        (0x20, COMMUNICATION),
        (0x8, {"aicpu"}),
        (0x40, {"step_trace"}),
        (0x2 | 0x10, TASKS | ITERATIONS | {"l2_cache"}),
        (0, set()),
    ],
)
def test_profiling_by_calls(sample, tmp_path, switches, expected):
    done = sample("calls", "out", str(switches))
    assert done.stdout == LAYER * 2
    assert re.findall(r'option "(\w+)" is unknown', done.stderr) == ["a", "c"]
    assert tables_in(tmp_path / "out") == expected | SYSTEM
    if switches & 0x4:
        assert len(table(tmp_path / "out", "step_trace")) == 1
        assert sum(int(row["cube_fops"]) for row in table(tmp_path / "out", "op_summary")) == 16


@pytest.mark.parametrize("mode", ["true", "True"])
def test_profiling_by_the_environment(sample, tmp_path, mode):
    options = '{"output":"out","llc_profiling":"read"}'
    assert sample("run", PROFILING_MODE=mode, PROFILING_OPTIONS=options).stdout == LAYER
    assert tables_in(tmp_path / "out") == TASKS | ITERATIONS
    failed = sample("run", status=1, PROFILING_MODE=mode, PROFILING_OPTIONS="{")
    assert failed.stderr.startswith("GEInitialize: PROFILING_OPTIONS")


def test_loading_with_frozen_and_host_inputs(sample):
    assert sample("load").stdout == LAYER + "13 1 16 5 \n"


def test_the_cache_needs_a_folder_that_exists_and_a_good_key(sample, tmp_path):
    folder, key = "ge.graph_compiler_cache_dir=cache", "ge.graph_key=layer_0"
    assert "does not exist" in sample("run", folder, key, status=1).stderr
    (tmp_path / "cache").mkdir()
    for bad in ["a b", "../up", "k" * 129]:
        assert "ge.graph_key" in sample("run", folder, f"ge.graph_key={bad}", status=1).stderr
    assert sample("run", folder).stdout == sample("run", key).stdout == LAYER
    assert not any((tmp_path / "cache").iterdir())

    sample("run", folder, key)
    (entry,) = json.loads((tmp_path / "cache/layer_0.idx").read_text())["cache_file_list"]
    assert re.fullmatch(r"layer_0_\d{14}\.om", entry["cache_file_name"])
    assert not (tmp_path / "cache/weight").exists()
    sample("run", folder, key, "ge.externalWeight=1")
    assert any((tmp_path / "cache/weight").iterdir())
    for external in "012":
        again = sample("run", folder, key, f"ge.externalWeight={external}", HEADRACE_LOG="info")
        assert again.stdout == LAYER and "cache hit" in again.stderr and "miss" not in again.stderr
        assert ("no combined file" in again.stderr) == (external == "2")


def test_a_saved_graph_is_onnx(sample, tmp_path):
    sample("run", "save=layer.onnx")
    feed = {"x": np.float32([[1, 0], [-1, 1]]), "b": np.float32([10, -3])}
    (result,) = onnxruntime.InferenceSession(tmp_path / "layer.onnx").run(None, feed)
    assert result.ravel().tolist() == [11, 0, 12, 0]
    assert sample("run", "read=layer.onnx").stdout == LAYER


def test_the_parsers_options(sample, tmp_path):
    nodes = [
        node("Sub", ["p", "q"], ["difference"], name="sub"),
        node("Neg", ["difference"], ["y"]),
    ]
    onnx.save(
        make_model(nodes, [spec("p", [2]), spec("q", [1, 2])], [spec("y", [1, 2])]),
        tmp_path / "m.onnx",
    )
    options = ["run", "read=m.onnx", "input_data_names=q,p", "input_shape=q:2,2"]
    assert sample(*options).stdout == "-9 3 -11 4 \n"
    for chosen in ["sub:0", "difference"]:
        assert sample(*options, f"out_nodes={chosen}").stdout == "9 -3 11 -4 \n"
    assert '"sub:1"' in sample(*options, "out_nodes=sub:1", status=1).stderr
    assert "cannot have the shape" in sample(*options, "input_shape=q:4", status=1).stderr
    assert 'no input "r"' in sample(*options, "input_shape=r:1", status=1).stderr


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_only_the_edited_part_of_a_data_flow_is_rebuilt(root, tmp_path):
    folder = shutil.copytree(root / "examples/graph_engine", tmp_path / "a folder")
    (folder / "cache").mkdir()

    def results_and_rebuilt():
        done = run("./example", "cache", cwd=folder, HEADRACE_LOG="info")
        rebuilt = re.findall(
            r'(?:building the functions of|cache miss for "example", node) "(\w+)"', done.stderr
        )
        return re.findall(r"(\d) messages: (\S+)", done.stdout), set(rebuilt)

    def expected(shift, scale):
        batches = [np.array([[n, 0] for n in batch]) for batch in ([0, 1, 2], [3, 4, 5], [6])]
        return [(str(len(batch)), f"{scale * ((batch + shift) ** 2).sum():g}") for batch in batches]

    build(folder / "data_flow.cc", folder / "example", "ge_runner")
    assert results_and_rebuilt() == (expected(1, 0.5), {"shift", "square", "energy"})
    assert {path.name for path in (folder / "cache/example").iterdir()} == {
        "shift",
        "square",
        "energy",
    }
    (folder / "functions/energy.cc").touch()
    assert results_and_rebuilt() == (expected(1, 0.5), set())
    edit(folder / "functions/energy.cc", "scale_ * ", "4 * scale_ * ")
    assert results_and_rebuilt() == (expected(1, 2), {"energy"})
    edit(folder / "data_flow.cc", "plus(1)", "plus(3)")
    build(folder / "data_flow.cc", folder / "example", "ge_runner")
    assert results_and_rebuilt() == (expected(3, 2), {"shift"})
