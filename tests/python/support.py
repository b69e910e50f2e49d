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
    if isinstance(expected, list) and expected and isinstance(expected[0], dict):
        assert [list(row) for row in actual] == [list(row) for row in expected]
        tables = [np.array([[*row.values()] for row in rows]) for rows in (actual, expected)]
        assert_close(*tables, tolerance)
        return
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, tolerance)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype == object:
        assert actual.tolist() == expected.tolist()
        return
    if expected.dtype.kind != "f":
        # A tolerance of 1 allows quantised values to round the other way.
        difference = actual.astype(np.int64) - expected.astype(np.int64)
        assert np.abs(difference).max(initial=0) <= int(tolerance), (actual, expected)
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


def operator_model(op, inputs, *, outputs=1, opset=21, constant=(), ml_opset=4, **attributes):
    """One node, and its feed. The inputs at the positions in `constant` are weights."""
    domain, _, op = op.rpartition(".")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    arrays = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    weights = {names[i]: arrays.pop(names[i]) for i in constant if i < len(names) and names[i]}
    results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    opsets = {"": opset, "com.microsoft": 1} | (
        {domain: ml_opset} if domain == "ai.onnx.ml" else {}
    )
    model = make_model(
        [node(op, names, results, domain=domain, **attributes)],
        [spec(name, x.shape, x.dtype) for name, x in arrays.items()],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        weights,
        opset_imports=[helper.make_opsetid(*each) for each in opsets.items()],
    )
    return model, arrays


def run_operator(op, *inputs, **options):
    model, feed = operator_model(op, inputs, **options)
    return load(model).run(feed)


def check_operator(op, *inputs, tolerance=1e-4, **options):
    assert_matches_onnxruntime(*operator_model(op, inputs, **options), tolerance=tolerance)


def integers(low, high, *shape, dtype=np.int64, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def strings(*texts):
    return np.array(texts, object)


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
