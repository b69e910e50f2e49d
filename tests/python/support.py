"""Models made with the `onnx` package, and short ways to run flows."""

import time

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import headrace as hr

node = helper.make_node


def spec(name, shape=None, dtype=np.float32):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def make_model(nodes, inputs, outputs, weights=None, opset=17, **options):
    initializers = [numpy_helper.from_array(np.asarray(v), k) for k, v in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    options.setdefault("opset_imports", [helper.make_opsetid("", opset)])
    return helper.make_model(graph, ir_version=10, **options)


def load(model, **options):
    return hr.Model(model.SerializeToString(), **options)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def dense_model(weights):
    """y = x @ weights"""
    inputs, outputs = (
        [spec("x", ["batch", weights.shape[0]])],
        [spec("y", ["batch", weights.shape[1]])],
    )
    return make_model(
        [node("MatMul", ["x", "w"], ["y"], name="dense")], inputs, outputs, {"w": weights}
    )


def assert_close(actual, expected, tolerance=1e-4):
    """Relative to the largest expected value."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-6)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * float(scale))


def assert_matches_onnxruntime(source, *feeds, tolerance=1e-4):
    source = source.SerializeToString() if hasattr(source, "SerializeToString") else source
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    model, session = hr.Model(source), onnxruntime.InferenceSession(source, options)
    for feed in feeds:
        for actual, expected in zip(model.run(feed), session.run(None, feed), strict=True):
            assert_close(actual, expected, tolerance)


def same(value):
    return value


def single(function, *, flow_depth=128, **options):
    return hr.FlowGraph(
        [hr.FlowNode(function, **options)(hr.FlowData("x"))], queue_depth=flow_depth
    )


def outcome(result):
    """The one value as plain Python, "skipped", or the name of the node that failed."""
    if result.error or result.skipped:
        return f"failed in {result.error.node}" if result.error else "skipped"
    values = [value.tolist() if isinstance(value, np.ndarray) else value for value in result.values]
    return values[0] if len(values) == 1 else tuple(values)


def outcomes(flow, items):
    with flow:
        return [outcome(result) for result in flow.map(items)]


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)
