"""C++ functions that are built from their compile config."""

import json
import os
import subprocess

import numpy as np
import pytest
from graph_engine import WAIT, engine  # noqa: F401

import headrace.dataflow as df

# In the manner of workspaces for Ascend's toolkit.
CMAKE = """
cmake_minimum_required(VERSION 3.14)
project(offset CXX)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${RELEASE_DIR})
set(CMAKE_CXX_COMPILER ${TOOLCHAIN})
add_definitions(-D_GLIBCXX_USE_CXX11_ABI=0)
file(GLOB sources *.cpp)
add_library(${UDF_TARGET_LIB} SHARED ${sources})
target_include_directories(${UDF_TARGET_LIB} PRIVATE $ENV{ASCEND_HOME_PATH}/include/flow_func)
target_compile_options(${UDF_TARGET_LIB} PRIVATE -std=c++11 -fvisibility=hidden -O2 -Wall -Werror)
target_link_libraries(${UDF_TARGET_LIB} PRIVATE
  $ENV{ASCEND_HOME_PATH}/devlib/linux/x86_64/libflow_func.so)
"""
SOURCE = """
#include "../common/offset.h"
#include "meta_multi_func.h"
namespace FlowFunc {
class Offset : public MetaMultiFunc {
 public:
  int32_t Init(const std::shared_ptr<MetaParams>& params) override {
    AscendString text;
    const int32_t code = params->GetAttr("text", text);
    length_ = text.GetLength();
    FLOW_FUNC_LOG_INFO("%s starts", params->GetName());
    return code | params->GetAttr("type", type_);
  }
  int32_t Add(const std::shared_ptr<MetaRunContext>& context,
              const std::vector<std::shared_ptr<FlowMsg>>& in) {
    auto out = context->AllocTensorMsg({}, type_);
    *static_cast<int64_t*>(out->GetTensor()->GetData()) =
        *static_cast<int64_t*>(in[0]->GetTensor()->GetData()) + kOffset + length_;
    return context->SetOutput(0, out);
  }
 private:
  TensorDataType type_;
  int64_t length_;
};
FLOW_FUNC_REGISTRAR(Offset).RegProcFunc("add", &Offset::Add);
}
"""
CONFIG = {
    "input_num": 1,
    "output_num": 1,
    "func_list": [{"func_name": "add", "inputs_index": [0], "outputs_index": [0]}],
    "workspace": "work space",
    "target_bin": "liboffset.so",
    "running_resources_info": [{"type": "cpu", "num": 1}],
}


@pytest.fixture
def answer(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    for name, text in {
        "work space/CMakeLists.txt": CMAKE,
        "work space/offset.cpp": SOURCE,
        "common/offset.h": "const int kOffset = 10;",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def run(text=None, **changes):
        (tmp_path / "config.json").write_bytes(text or json.dumps(CONFIG | changes).encode())
        x, point = df.FlowData(), df.FuncProcessPoint("config.json")
        point.set_init_param("text", "abc")
        point.set_init_param("type", df.DT_INT64)
        graph = df.FlowGraph([point.fnode(1, 1)(x)])
        graph.feed_data({x: np.int64(100)})
        return graph.fetch_data(timeout=WAIT)[0][0].numpy().item()

    return run


def test_it_is_rebuilt_when_what_it_read_has_changed(answer, tmp_path):
    def libraries():
        return list(tmp_path.glob("user/headrace/functions/*/release-*/liboffset.so"))

    assert answer() == 113
    (tmp_path / "work space/notes.txt").write_text("not a source")
    as_saved_on_windows = (
        b"\xef\xbb\xbf" + json.dumps(CONFIG, indent=1).replace("\n", "\r\n").encode()
    )
    assert (answer(as_saved_on_windows), len(libraries())) == (113, 1)
    assert sorted(path.name for path in (tmp_path / "work space").iterdir()) == [
        "CMakeLists.txt",
        "notes.txt",
        "offset.cpp",
    ]

    # Outside the workspace, and with its old size and date.
    header = tmp_path / "common/offset.h"
    before = header.stat()
    header.write_text("const int kOffset = 20;")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (answer(), len(libraries())) == (123, 2)
    with pytest.raises(
        df.DfException, match='no function is registered as "ad"; did you mean "add"'
    ):
        answer(func_list=[{"func_name": "ad"}])
    with pytest.raises(df.DfException, match='"stream_input" must be false'):
        answer(func_list=[{"func_name": "add", "stream_input": True}])
    for library in libraries():
        library.unlink()
    assert answer() == 123

    (tmp_path / "work space/new.cpp").write_text("this is not C++")
    with pytest.raises(df.DfException, match=r"(?s)does not build.*new\.cpp:1"):
        answer()


def test_helpers_and_static_data_are_not_stale(answer, tmp_path):
    """The offset is the sum of a file that CMake reads, a static library and a shared one."""
    (tmp_path / "common/offset.h").write_text(
        "int prebuilt(); int helper();\n"
        "inline int offset() { static volatile int read = READ; return read; }\n"
        "#define kOffset (offset() + prebuilt() + helper())"
    )
    (tmp_path / "work space/CMakeLists.txt").write_text(
        CMAKE.replace("-fvisibility=hidden", "")
        + """
        file(STRINGS number.txt read)
        add_library(helper SHARED helper.cc)
        target_compile_definitions(${UDF_TARGET_LIB} PRIVATE READ=${read})
        target_link_libraries(${UDF_TARGET_LIB} PRIVATE
          helper -L${OUTSIDE}/common -lprebuilt)
        """.replace("${OUTSIDE}", str(tmp_path))
    )

    def prebuild(value):
        source = f"int prebuilt() {{ return {value}; }}"
        subprocess.run(["g++", "-c", "-xc++", "-", "-op.o"], input=source, text=True, check=True)
        subprocess.run(["ar", "rc", "common/libprebuilt.a", "p.o"], check=True)

    (tmp_path / "work space/helper.cc").write_text("int helper() { return 3000; }")
    (tmp_path / "work space/number.txt").write_text("10")
    prebuild(200)
    assert answer() == 3313
    (tmp_path / "work space/number.txt").write_text("20")
    assert answer() == 3323
    prebuild(400)
    assert answer() == 3523
    (tmp_path / "work space/helper.cc").write_text("int helper() { return 4000; }")
    with pytest.raises(df.DfException, match=r'has loaded another "libhelper\.so"'):
        answer()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"text": b"{"}, "not valid JSON"),
        ({"text": b"[]"}, "expected an object"),
        ({"input_num": None}, '"input_num" is missing'),
        ({"input_num": 2}, "its process point has 2"),
        ({"output_num": "1"}, "whole number"),
        ({"func_list": []}, "must name a function"),
        ({"func_list": [{"func_name": "add", "inputs_index": [0.5]}]}, '"inputs_index" has 0.5'),
        ({"func_list": [{"func_name": "add", "outputs_index": [1]}]}, '"outputs_index" has 1'),
        ({"func_list": [{"func_name": "a"}, {"func_name": "b"}]}, "read by 2 functions"),
        ({"workspace": "elsewhere"}, "no CMakeLists.txt"),
        ({"target_bin": "offset; ls"}, "must be like"),
        ({"compiler": "absent.json"}, "absent.json"),
        ({"built_in_flow_func": True}, "no built-in functions"),
    ],
)
def test_a_bad_config_is_named(answer, changes, cause):
    with pytest.raises(df.DfException, match=cause):
        answer(**changes)
