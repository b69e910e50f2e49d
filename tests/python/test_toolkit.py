"""The package in the place of Ascend's toolkit, and the calls that programs for it make."""

import json
import queue
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from graph_engine import WAIT, answers, engine, run  # noqa: F401
from tensorflow_files import node, placeholder

import headrace as hr
import headrace.dataflow as df
import headrace.dataflow.flow_func as ff

SET_ENV = Path(hr.__path__[0]) / "set_env.sh"
PROJECT = """
cmake_minimum_required(VERSION 3.14)
project(user CXX)
set(home $ENV{ASCEND_HOME_PATH})
add_executable(user ${SOURCE})
target_compile_options(user PRIVATE -std=c++11 -Wall -Werror -D_GLIBCXX_USE_CXX11_ABI=0)
target_include_directories(user PRIVATE ${home}/include)
find_library(compiler ge_compiler PATHS ${home}/lib64 REQUIRED)
target_link_directories(user PRIVATE ${home}/devlib)
target_link_libraries(user PRIVATE acl_rt ${compiler}
  -Wl,--whole-archive ${home}/lib64/libdflow_runner.so ${home}/lib64/libfmk_parser.so
  -Wl,--no-whole-archive)
"""


def write_adder(dtype):
    inputs = placeholder("a", [-1], dtype) + placeholder("b", [-1], dtype)
    Path("add.pb").write_bytes(
        inputs + node("sum", "AddV2", "a", "b") + node("less", "Sub", "a", "sum")
    )


def in_toolkit(folder, script, *arguments):
    return run("bash", "-ec", f'source "$0"; {script}', SET_ENV, *arguments, cwd=folder).stdout


def test_a_project_builds_and_runs(root, tmp_path):
    write_adder("int32")
    Path("CMakeLists.txt").write_text(PROJECT)
    script = 'cmake -B build -DSOURCE="$1" -DCMAKE_SKIP_RPATH=ON >&2; make -C build >&2; build/user'
    assert (
        in_toolkit(tmp_path, script, root / "tests/compat/programs/toolkit_user.cc") == "31 42 bc\n"
    )


def test_only_set_env_gives_python_the_name_dataflow(tmp_path):
    code = """
import dataflow as df, dataflow.data_type as dt, dataflow.flow_func as ff, headrace.dataflow as own
from dataflow.flow_func.flow_func import FlowMsg
print(df is own, dt.DT_INT32 is own.DT_INT32, FlowMsg is ff.FlowMsg is own.flow_func.FlowMsg)
"""
    assert in_toolkit(tmp_path, '"$1" -c "$2"', sys.executable, code) == "True True True\n"
    without = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "No module named 'dataflow'" in without.stderr


def test_a_frozen_graph_takes_the_types_of_its_compile_config():
    write_adder("float32")
    inputs = [{"data_type": "DT_INT32", "shape": [2]}] * 2
    Path("add.json").write_text(json.dumps({"inputs_tensor_desc": inputs}))
    options = {"input_data_names": "b,a", "out_nodes": "less:0"}
    point = df.GraphProcessPoint(df.Framework.TENSORFLOW, "add.pb", options, "add.json")
    b, a = df.FlowData(), df.FlowData()
    graph = df.FlowGraph([point.fnode(2, 1)(b, a)])
    graph.feed_data({a: np.int32([1, 2]), b: np.int32([2**30 + 1, 5])})
    (result,), _, code = graph.fetch_data(timeout=WAIT)
    assert (code, result.get_data_type(), result.numpy().tolist()) == (
        0,
        np.int32,
        [-(2**30) - 1, -5],
    )


@df.npu_model()
def halve(value):
    return value / 2


@df.npu_model(optimize_level=2, input_descs=[df.TensorDesc(df.DT_FLOAT, [])])
class Shift:
    @df.method()
    def forward(self, value):
        return value + 1


def test_nodes_have_the_names_that_deploy_files_use():
    data = df.FlowData()
    last = halve.fnode().set_alias("last")
    assert (last.input_num, last.output_num) == (1, 1)
    graph = df.FlowGraph([last(Shift.fnode().forward(halve.fnode()(data)))])
    df.utils.generate_deploy_template(graph, "deploy.json")
    entries = json.loads(Path("deploy.json").read_text())["batch_deploy_info"]
    names = sorted(entry["flow_node_list"][0] for entry in entries)
    assert names == ["Shift_fnode", "halve_fnode_1", "last"]
    deployed = df.FlowGraph(
        graph._outputs, {"ge.experiment.data_flow_deploy_info_path": "deploy.json"}
    )
    assert answers(deployed, data, 6) == [([2], 0)]


class Describe:
    seen = queue.Queue()

    @ff.init_wrapper()
    def start(self, params):
        attributes = [params.get_attr_int("size"), params.get_attr_int("absent")]
        attributes.append(params.get_attr_tensor_dtype("type"))
        self.seen.put((params.get_work_path(), attributes))

    @ff.proc_wrapper("i0,o0")
    def describe(self, context, messages):
        given = messages[0].get_tensor()
        facts = (
            given.get_shape(),
            given.get_data_type(),
            given.get_data_size(),
            given.get_element_cnt(),
        )
        self.seen.put((facts, context.get_user_data(2, offset=1)))
        ff.logger.run_info("%d", 1)
        result = context.alloc_tensor_msg(shape=[6], dtype=given.get_data_type())
        result.get_tensor().numpy()[:] = given.numpy().ravel()
        assert result.get_tensor().reshape([3, 2]) == ff.FLOW_FUNC_SUCCESS
        return context.set_output(0, result)


def test_what_a_function_sees():
    point = df.FuncProcessPoint(py_func=Describe)
    point.set_init_param(attr_name="size", attr_value=5)
    point.set_init_param("type", df.DT_INT8)
    data, info = df.FlowData(), df.FlowInfo()
    info.set_user_data(b"abcd")
    graph = df.FlowGraph([point.fnode(1, 1)(data)])
    graph.feed_data({data: np.arange(6, dtype=np.int16).reshape(2, 3)}, info)
    assert graph.fetch_data(timeout=WAIT)[0][0].numpy().tolist() == [[0, 1], [2, 3], [4, 5]]
    attributes = [(ff.FLOW_FUNC_SUCCESS, 5), (ff.FLOW_FUNC_ERR_ATTR_NOT_EXITS, 0), (0, np.int8)]
    assert Describe.seen.get() == (str(Path(__file__).parent), attributes)
    assert Describe.seen.get() == (([2, 3], np.int16, 12, 6), b"bc" + bytes(62))
    with pytest.raises(df.DfException, match="cannot have"):
        df.Tensor([1, 2]).reshape([3])


def test_a_queue_waits_for_milliseconds():
    @df.pyflow(stream_input="Queue")
    def first_then_nothing(values):
        values.get()
        try:
            values.get(timeout=100)
        except queue.Empty:
            return "timed out"

    data = df.FlowData()
    assert answers(df.FlowGraph([first_then_nothing.fnode()(data)]), data, 1) == [
        (["timed out"], 0)
    ]
