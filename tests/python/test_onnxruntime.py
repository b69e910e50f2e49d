"""headrace.onnxruntime, with the real package as the judge wherever both can run the same code."""

import importlib.metadata
import json
import pickle
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as real
import pytest
from onnx import TensorProto, helper
from support import assert_close, dense_model, make_model, node, normal, spec

import headrace as hr
import headrace.onnxruntime as ours

CPU = ["CPUExecutionProvider"]
ML = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
X = normal(3, 4)
W = normal(4, 2, seed=1)
both = pytest.mark.parametrize("ort", [real, ours], ids=["real", "ours"])


def two_outputs():
    """total = x @ w + bias and positive = relu(total). The bias can be overridden."""
    model = make_model(
        [
            node("MatMul", ["x", "w"], ["product"]),
            node("Add", ["product", "bias"], ["total"]),
            node("Relu", ["total"], ["positive"]),
        ],
        [spec("x", ["batch", 4]), spec("bias", [2])],
        [spec("total", ["batch", 2]), spec("positive", ["batch", 2])],
        {"w": W, "bias": np.float32([1, -1])},
        producer_name="maker",
        domain="org.example",
        model_version=7,
        doc_string="Of the model",
    )
    model.graph.doc_string = "Of the graph"
    helper.set_model_props(model, {"character": "a\nä\n語", "empty": ""})
    return model.SerializeToString()


def many_types():
    probabilities = helper.make_sequence_type_proto(
        helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(1, []))
    )
    counts = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(1, []))
    in_ml = {"domain": "ai.onnx.ml"}
    return make_model(
        [
            node("ZipMap", ["scores"], ["named"], classlabels_strings=["no", "yes"], **in_ml),
            node("DictVectorizer", ["counts"], ["dense"], int64_vocabulary=[5, 9], **in_ml),
            node("Identity", ["words"], ["same_words"]),
            node("SequenceConstruct", ["rate", "rate"], ["rates"]),
            node("Cast", ["flags"], ["doubles"], to=TensorProto.DOUBLE),
        ],
        [
            spec("scores", [None, 2]),
            helper.make_value_info("counts", counts),
            spec("words", ["n"], object),
            spec("rate", [], np.int64),
            spec("flags", [1, "n"], bool),
        ],
        [
            helper.make_value_info("named", probabilities),
            spec("dense", [1, 2]),
            spec("same_words", ["n"], object),
            helper.make_tensor_sequence_value_info("rates", TensorProto.INT64, []),
            spec("doubles", [1, "n"], np.float64),
        ],
        opset_imports=ML,
        model_version=1,
    ).SerializeToString()


def endless():
    body = helper.make_graph(
        [node("Identity", ["go"], ["go_on"]), node("Sin", ["value"], ["next"])],
        "body",
        [spec("i", [], np.int64), spec("go", [], bool), spec("value", [1])],
        [spec("go_on", [], bool), spec("next", [1])],
    )
    return make_model(
        [node("Loop", ["count", "", "x"], ["y"], body=body)],
        [spec("count", [], np.int64), spec("x", [1])],
        [spec("y", [1])],
    ).SerializeToString()


def errors_of(ort):
    return ort.capi.onnxruntime_pybind11_state


def described(session):
    groups = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [[(arg.name, arg.type, arg.shape) for arg in group] for group in groups]


@pytest.mark.parametrize("make", [two_outputs, many_types])
def test_a_session_describes_itself_alike(make):
    sessions = [ort.InferenceSession(make(), providers=CPU) for ort in (real, ours)]
    assert described(sessions[1]) == described(sessions[0])
    for name in ours.ModelMetadata.__annotations__:
        assert getattr(sessions[1].get_modelmeta(), name) == getattr(
            sessions[0].get_modelmeta(), name
        )
    assert sessions[1].get_providers() == sessions[0].get_providers()
    assert sessions[1].get_provider_options() == sessions[0].get_provider_options()


@pytest.mark.parametrize("names", [None, [], ["positive"], ["positive", "total"], ("total",)])
@pytest.mark.parametrize(
    "feed",
    [
        {"x": X},
        {"x": X.tolist()},
        {"x": [[1, 2, 3, 4]]},
        {"x": np.asfortranarray(X)},
        {"x": X[:0]},
        {"x": X, "bias": np.float32([10, 20])},
    ],
)
def test_runs_give_the_same(names, feed):
    expected, actual = (
        ort.InferenceSession(two_outputs()).run(names, feed) for ort in (real, ours)
    )
    assert type(actual) is list
    assert_close(actual, expected)
    assert all(x.flags.writeable for x in actual)


@pytest.mark.parametrize("words", [np.array(["a", "ü"]), np.array(["a", "ü"], object), ["a", "ü"]])
def test_strings_maps_and_sequences_go_in_and_out(words):
    feed = {
        "scores": np.float32([[0.25, 0.75]]),
        "counts": {9: 2.0},
        "words": words,
        "rate": np.array(16000),
        "flags": [[True, False]],
    }
    expected, actual = (ort.InferenceSession(many_types()).run(None, feed) for ort in (real, ours))
    assert_close(actual, expected)
    assert actual[0] == [{"no": 0.25, "yes": 0.75}]


@both
def test_an_override_holds_for_its_own_run_only(ort):
    session = ort.InferenceSession(two_outputs())
    for bias in ([5, 6], None, [7, 8], None):
        feed = {"x": X} | ({} if bias is None else {"bias": np.float32(bias)})
        assert_close(session.run(["total"], feed), [X @ W + np.float32(bias or [1, -1])])


@both
@pytest.mark.parametrize(
    ("names", "feed"),
    [
        (["absent"], {"x": X}),
        (None, {"x": X, "other": X}),
        (None, {"x": X.astype(np.float64)}),
        (None, {"x": X[0]}),
        (None, {"x": X[:, :3]}),
        (None, {"x": X, "bias": np.float32([1, 2, 3])}),
    ],
)
def test_a_bad_run_is_an_invalid_argument(ort, names, feed):
    with pytest.raises(errors_of(ort).InvalidArgument, match="2 : INVALID_ARGUMENT"):
        ort.InferenceSession(two_outputs()).run(names, feed)


@both
def test_other_errors_have_the_same_classes(ort, tmp_path):
    with pytest.raises(ValueError, match=r"Required inputs \(\['x'\]\) are missing"):
        ort.InferenceSession(two_outputs()).run(None, {})
    with pytest.raises(errors_of(ort).NoSuchFile):
        ort.InferenceSession(tmp_path / "absent.onnx")
    (tmp_path / "text.onnx").write_text("This is no model.")
    for source in (tmp_path / "text.onnx", two_outputs()[:-30]):
        with pytest.raises(errors_of(ort).InvalidProtobuf):
            ort.InferenceSession(source)
    unknown = make_model([node("Unheard", ["x"], ["y"])], [spec("x", [1])], [spec("y", [1])])
    with pytest.raises(errors_of(ort).InvalidGraph, match="Unheard"):
        ort.InferenceSession(unknown.SerializeToString())
    with pytest.raises(TypeError):
        ort.InferenceSession(5)


@both
def test_providers_come_in_each_form_and_a_missing_one_warns(ort):
    for arguments in (
        [CPU],
        [[(CPU[0], {"arena_extend_strategy": "kSameAsRequested"})]],
        [CPU, [{}]],
    ):
        assert ort.InferenceSession(two_outputs(), None, *arguments).get_providers() == CPU
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider"):
        session = ort.InferenceSession(two_outputs(), providers=["CoreMLExecutionProvider", *CPU])
    session.set_providers(CPU)
    assert session.get_providers() == session._providers == CPU
    assert_close(session.run(["total"], {"x": X}), [X @ W + np.float32([1, -1])])


def test_options_start_with_the_same_values():
    for kind in ("SessionOptions", "RunOptions"):
        expected, actual = getattr(real, kind)(), getattr(ours, kind)()
        for name in [name for name in actual.__slots__ if not name.startswith("_")]:
            value, wanted = getattr(actual, name), getattr(expected, name)
            assert value == getattr(wanted, "value", wanted), name
        with pytest.raises(AttributeError):
            actual.intra_op_threads = 1


@both
def test_sizes_can_be_fixed_and_weights_replaced(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 3)
    bias = ort.OrtValue.ortvalue_from_numpy(np.float32([3, 4]))
    options.add_initializer("bias", bias)
    session = ort.InferenceSession(two_outputs(), sess_options=options)
    assert session.get_inputs()[0].shape == [3, 4]
    assert_close(session.run(["total"], {"x": X}), [X @ W + np.float32([3, 4])])
    with pytest.raises(errors_of(ort).InvalidArgument):
        session.run(None, {"x": X[:2]})


@both
@pytest.mark.parametrize("as_file", [False, True])
def test_the_optimised_file_runs(ort, as_file, tmp_path):
    (tmp_path / "a.onnx").write_bytes(two_outputs())
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "b.onnx")
    source = tmp_path / "a.onnx" if as_file else two_outputs()
    expected = ort.InferenceSession(source, options).run(None, {"x": X})
    saved = real.InferenceSession(tmp_path / "b.onnx")
    assert_close(saved.run(None, {"x": X}), expected)
    assert saved.get_modelmeta().custom_metadata_map["character"] == "a\nä\n語"


def test_profiling_leaves_a_timeline(tmp_path):
    options = ours.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path / "run")
    session = ours.InferenceSession(dense_model(W).SerializeToString(), options)
    session.run(None, {"x": X})
    timeline = Path(session.end_profiling())
    assert timeline.is_relative_to(tmp_path)
    assert "dense" in json.dumps(json.loads(timeline.read_text()))


@pytest.mark.parametrize(
    "ask",
    [
        lambda options: options.add_session_config_entry("session.load_model_format", "ORT"),
        lambda options: options.add_session_config_entry("unheard.of", "1"),
        lambda options: options.register_custom_ops_library("libextensions.so"),
        lambda options: options.add_external_initializers([], []),
        lambda options: options.add_free_dimension_override_by_denotation("DATA_BATCH", 1),
        lambda options: ours.InferenceSession(two_outputs(), options, [(CPU[0], {"unheard": 1})]),
        lambda options: ours.OrtValue.ortvalue_from_numpy(X, "dml"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(ask):
    with pytest.raises(errors_of(ours).NotImplemented, match="Headrace cannot obey"):
        ask(ours.SessionOptions())


@both
def test_run_async_reports_results_and_errors(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(two_outputs(), options)
    reports = queue.Queue()
    for feed in ({"x": X}, {"x": X[0]}):
        session.run_async(["total"], feed, lambda *report: reports.put(report), "mine")
        results, user_data, error = reports.get(timeout=20)
        assert user_data == "mine"
        if feed["x"] is X:
            assert not error
            assert_close(results, [X @ W + np.float32([1, -1])])
        else:
            assert error


@both
def test_terminate_ends_a_run_from_another_thread(ort):
    session, options = ort.InferenceSession(endless()), ort.RunOptions()
    feed = {"count": np.array(1 << 60), "x": np.float32([1])}
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    for _ in range(2):
        with pytest.raises(errors_of(ort).Fail, match="terminate"):
            session.run(None, feed, options)
    options.terminate = False
    assert_close(session.run(None, feed | {"count": np.array(1)}, options), [np.sin(feed["x"])])


def test_threads_share_a_session():
    session = ours.InferenceSession(dense_model(W).SerializeToString())
    inputs = [normal(1 + i % 5, 4, seed=i) for i in range(200)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: session.run(None, {"x": x})[0], inputs))
    assert_close(results, [x @ W for x in inputs])


@both
def test_ort_values_share_memory_and_describe_themselves(ort):
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([3, 4], "tensor(float)", 1)
    assert (value.device_name(), value.data_ptr(), value.is_tensor()) == (
        "cpu",
        x.ctypes.data,
        True,
    )
    value.update_inplace(2 * X)
    assert_close(x, 2 * X)
    session = ort.InferenceSession(dense_model(W).SerializeToString())
    assert_close(session.run_with_ort_values(["y"], {"x": value})[0].numpy(), x @ W)
    assert_close(session.run(None, {"x": value}), [x @ W])


@both
@pytest.mark.parametrize("other", ["unbound", "on the device", "in a value"])
def test_io_binding_fills_the_callers_buffers(ort, other):
    session = ort.InferenceSession(two_outputs())
    x, total = X.copy(), np.zeros((3, 2), np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    if other == "on the device":
        binding.bind_output("positive")
    elif other == "in a value":
        value = ort.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32)
        binding.bind_ortvalue_output("positive", value)
    binding.bind_output("total", "cpu", 0, np.float32, total.shape, total.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        expected = x @ W + np.float32([1, -1])
        assert_close(total, expected)
        others = [] if other == "unbound" else [np.maximum(expected, 0)]
        assert_close(binding.copy_outputs_to_cpu(), [*others, expected])
        assert binding.get_outputs()[-1].data_ptr() == total.ctypes.data


@pytest.mark.parametrize("make", [two_outputs, lambda: dense_model(W).SerializeToString()])
def test_a_buffer_of_the_wrong_shape_is_left_alone(make):
    session = ours.InferenceSession(make())
    small = np.zeros((1, 2), np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output(
        session.get_outputs()[0].name, ours.OrtValue.ortvalue_from_numpy(small)
    )
    with pytest.raises(errors_of(ours).InvalidArgument, match="buffer"):
        session.run_with_iobinding(binding)
    assert not small.any()


class PicklableSession(ours.InferenceSession):
    def __getstate__(self):
        return {"path": self._model_path}

    def __setstate__(self, state):
        self.__init__(state["path"])


def test_a_subclass_can_open_its_file_again(tmp_path):
    onnx.save(dense_model(W), tmp_path / "dense.onnx")
    session = pickle.loads(pickle.dumps(PicklableSession(tmp_path / "dense.onnx")))
    assert_close(session.run(None, {"x": X}), [X @ W])


PROGRAM = """
import importlib.metadata, multiprocessing, subprocess, sys
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile

def origin():
    import onnxruntime
    return onnxruntime.InferenceSession.__module__.split(".")[0]

if __name__ == "__main__":
    try:
        onnxruntime.InferenceSession("absent.onnx")
    except NoSuchFile:
        print(sys.argv[1:], importlib.metadata.version("onnxruntime"))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(origin(), pool.apply(origin), flush=True)
    subprocess.run([sys.executable, "-c", "import onnxruntime as o; print(o.__name__)"])
    sys.exit(3)
"""


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


@pytest.mark.parametrize("way", [["program.py"], ["-m", "program"]])
def test_a_program_and_its_children_run_unchanged(way, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    result = python("-m", "headrace.onnxruntime", *way, "--flag", "a b", cwd=tmp_path)
    assert result.stdout.splitlines() == [
        f"['--flag', 'a b'] {importlib.metadata.version('onnxruntime')}",
        "headrace headrace",
        "headrace.onnxruntime",
    ], result.stderr
    assert result.returncode == 3


def test_it_works_where_the_real_package_is_not_installed(tmp_path):
    for path in Path(hr.__file__).parents[1].iterdir():
        if not path.name.startswith("onnx"):
            (tmp_path / path.name).symlink_to(path)
    (tmp_path / "program.py").write_text(PROGRAM)
    assert "No module named 'onnxruntime'" in python("-S", "program.py", cwd=tmp_path).stderr
    result = python("-S", "-m", "headrace.onnxruntime", "program.py", cwd=tmp_path)
    assert result.stdout.splitlines()[:2] == [f"[] {ours.__version__}", "headrace headrace"]


def test_the_real_packages_tools_run_on_headrace(tmp_path):
    onnx.save(dense_model(normal(64, 64)), tmp_path / "dense.onnx")
    code = """
from onnxruntime.quantization import quantize_dynamic
import numpy, onnxruntime
quantize_dynamic("dense.onnx", "small.onnx")
session = onnxruntime.InferenceSession("small.onnx")
print(type(session).__module__, session.run(None, {"x": numpy.ones((1, 64), "f")})[0].shape)
"""
    result = python("-m", "headrace.onnxruntime", "-c", code, cwd=tmp_path)
    assert result.stdout == "headrace.onnxruntime._session (1, 64)\n", result.stderr


@pytest.mark.parametrize("way", ["script", "-m", "-c"])
def test_the_program_stays_the_main_module(way, tmp_path):
    code = """
import os, pickle, threading
class Own: ...
report = lambda: print(len(pickle.dumps(Own())) > 0, os.path.isabs(globals().get("__file__", "/")))
threading.Timer(0.1, report).start()
"""
    (tmp_path / "own.py").write_text(code)
    arguments = {"script": ["own.py"], "-m": ["-m", "own"], "-c": ["-c", code]}[way]
    result = python("-m", "headrace.onnxruntime", *arguments, cwd=tmp_path)
    assert result.stdout == "True True\n", result.stderr


def test_run_async_in_a_forked_child(tmp_path):
    onnx.save(dense_model(W), tmp_path / "dense.onnx")
    code = """
import os, queue, onnxruntime
session, shapes = onnxruntime.InferenceSession("dense.onnx"), queue.Queue()
def ask():
    session.run_async(None, {"x": [[1, 2, 3, 4]]}, lambda y, *_: shapes.put(y[0].shape), None)
    print(shapes.get(timeout=20), flush=True)
ask()
os.wait() if os.fork() else ask()
"""
    result = python("-m", "headrace.onnxruntime", "-c", code, cwd=tmp_path)
    assert result.stdout == "(1, 2)\n" * 2, result.stderr


@both
@pytest.mark.parametrize("factor", [np.float32([2]), [2.0], np.array(2, np.float32)])
def test_a_scalar_input_takes_one_element(ort, factor):
    inputs = [spec("x", [3, 4]), spec("k", [])]
    model = make_model([node("Mul", ["x", "k"], ["y"])], inputs, [spec("y", [3, 4])])
    session = ort.InferenceSession(model.SerializeToString())
    assert_close(session.run(None, {"x": X, "k": factor}), [2 * X])


def test_wrong_usage_is_explained(tmp_path):
    for arguments, words in (([], "usage:"), (["-m"], "usage:"), (["absent.py"], "no file")):
        result = python("-m", "headrace.onnxruntime", *arguments, cwd=tmp_path)
        assert (result.returncode, words in result.stderr) == (2, True)
