"""All the node cases of the ONNX standard, through the Backend API."""

import contextlib
import functools
import re
import runpy
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from support import make_model, node, spec

import headrace as hr
import headrace.backend

# The groups that are refused, by a part of the error's message.
REFUSALS = {
    "ImageDecoder": "it needs codecs: decode in a function in front of the model",
    r"ai\.onnx\.preview": "previews, whose meaning may change",
    "format is .*, but must be one of": "GGUF's block formats beyond the five plain ones",
    "runtimes disagree": "the standard's case differs from PyTorch and ONNX Runtime",
}
# The standard does not say which numbers are drawn. test_operators.py checks their distribution.
UNSPECIFIED = "test_bernoulli"


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases() if not case.name.startswith(UNSPECIFIED)]


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value if value is None else np.asarray(value)


def assert_same(got, wanted, case):
    if not isinstance(wanted, np.ndarray):
        assert (got is None) == (wanted is None)
        for pair in zip(got or [], wanted or [], strict=True):
            assert_same(*pair, case)
        return
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if "float" not in got.dtype.name:
        np.testing.assert_array_equal(got, wanted)
        return
    # ONNX's own runner allows bfloat16 two units in the last place.
    rtol = max(case.rtol, 2**-6) if got.dtype.name == "bfloat16" else case.rtol
    # This case expects 1.9e-7, its maker's rounding error, where the answer is 0.
    atol = 1e-6 if case.name.startswith("test_dft_inverse") else case.atol
    np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol, atol)


def expected_of(case, inputs, outputs):
    """The cases are made when they are collected, and those of floats that overflow 4 or 2 bits
    then depend on the version of ml_dtypes. They wrap, as in ONNX Runtime."""
    found = re.match(r"test_cast(?:like)?_FLOAT(?:16)?_to_(U?)INT([24])(_|$)", case.name)
    if not found:
        return outputs
    count = 2 ** int(found[2])
    least = 0 if found[1] else -count // 2
    return [((inputs[0].astype(np.int64) - least) % count + least).astype(outputs[0].dtype)]


def check(case, prepare):
    run = prepare(case.model)
    for inputs, outputs in case.data_sets:
        given = plain(list(inputs))
        assert_same(list(run(given)), expected_of(case, given, plain(list(outputs))), case)


def with_headrace(model, device="cpu"):
    return headrace.backend.prepare(model, device.upper()).run


def with_onnxruntime(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [each.name for each in model.graph.input]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


@pytest.mark.parametrize("case", cases(), ids=lambda case: case.name)
def test_case(case, request):
    try:
        check(case, functools.partial(with_headrace, device=request.config.getoption("--device")))
    except hr.ModelError as error:
        reasons = [why for pattern, why in REFUSALS.items() if re.search(pattern, str(error))]
        assert reasons, error
        pytest.skip(reasons[0])


def passing(prepare):
    names = set()
    for case in cases():
        with contextlib.suppress(Exception):
            check(case, prepare)
            names.add(case.name)
    return names


def test_every_case_that_onnxruntime_passes_is_passed():
    ours, theirs = passing(with_headrace), passing(with_onnxruntime)
    print(f"Of {len(cases())}, Headrace and ONNX Runtime get right:", len(ours), len(theirs))
    assert len(theirs) > len(cases()) / 2
    assert sorted(theirs - ours) == []


def test_the_rest_of_the_backend_api():
    backend, x = headrace.backend, np.array([-1, 2], np.float32)
    relu = node("Relu", ["x"], ["y"])
    model = make_model([relu], [spec("x")], [spec("y")])
    assert backend.run_node(relu, [x])[0].tolist() == [0, 2]
    assert backend.run_model(model, x, threads=1)["y"].tolist() == [0, 2]
    assert backend.supports_device("CPU") and backend.supports_device("CUDA:0")
    assert not backend.supports_device("CUDA:99")
    assert backend.is_compatible(model)
    model.graph.node[0].op_type = "Frobnicate"
    assert not backend.is_compatible(model)


def test_the_operator_page_is_current(root):
    tool = runpy.run_path(str(root / "tools/operator_page.py"))
    assert tool["PAGE"].read_text() == tool["current_page"](), "run tools/operator_page.py"
