"""A batch never changes an answer, and ordinary networks are still batched."""

import numpy as np
import onnxruntime
import pytest
from support import assert_close, integers, normal

import headrace as hr

FOR_EVER = 600_000  # ms
ROWS = 4


def build(body, *inputs):
    graph = hr.Graph()
    values = [graph.input(f"x{i}", *each) for i, each in enumerate(inputs)]
    graph.output(body(graph, *values), "y")
    return graph


def through_a_batch(model, requests, **options):
    node = hr.FlowNode(model, batch=hr.Batch(len(requests), timeout_ms=FOR_EVER, **options))
    with hr.FlowGraph([node(*(hr.FlowData() for _ in requests[0]))]) as flow:
        items = requests if len(requests[0]) > 1 else [request[0] for request in requests]
        return [result.values[0] for result in flow.map(items)]


def has_run_at(model, shapes):
    before = model.stats()["compiles"]
    model.compile({f"x{i}": shape for i, shape in enumerate(shapes)})
    return model.stats()["compiles"] == before


def check(graph, requests, tmp_path, **options):
    """Against ONNX Runtime's answer to each request alone. Says whether all ran as one."""
    graph.save(path := tmp_path / "model.onnx")
    model, settings = hr.Model(path), onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, settings)
    for request, found in zip(requests, through_a_batch(model, requests, **options), strict=True):
        assert_close(found, session.run(None, {f"x{i}": x for i, x in enumerate(request)})[0])
    joined = [
        [sum(len(x) for x in column), *np.max([x.shape for x in column], axis=0)[1:]]
        for column in zip(*requests, strict=True)
    ]
    return has_run_at(model, joined)


def size(g, x, axis):
    return g.op("Shape", x, start=axis, end=axis + 1)


def as_float(g, x):
    return g.op("Cast", x, to=1)


def count_to(g, limit):
    return g.op("Range", 0, g.op("Squeeze", limit), 1)


def branch(g, condition, first, second):
    arms = {"then_branch": g.subgraph(), "else_branch": g.subgraph()}
    for arm, make in zip(arms.values(), (first, second), strict=True):
        arm.output(make(arm))
    return g.op("If", condition, **arms)


def dynamically_quantised(g, x):
    quantised, scale, zero = g.multi_op("DynamicQuantizeLinear", x, outputs=3)
    return g.op("DequantizeLinear", quantised, scale, zero)


def recurrent(g, steps):
    return g.op("RNN", steps, normal(1, 4, 4), normal(1, 4, 4, seed=1), hidden_size=4)


# The rows are as wide as the batch is large, so that the shapes alone tell nothing.
COUPLED = {
    "dynamic quantisation": dynamically_quantised,
    "mean": lambda g, x: x - g.op("ReduceMean", x, [0]),
    "maximum of all": lambda g, x: x / g.op("ReduceMax", x),
    "softmax": lambda g, x: g.op("Softmax", x, axis=0),
    "normalisation": lambda g, x: g.op("LpNormalization", x, axis=0),
    "gram matrix": lambda g, x: x @ g.op("Transpose", x),
    "contraction": lambda g, x: x @ (g.op("Transpose", x) @ x),
    "running sum": lambda g, x: g.op("CumSum", x, 0),
    "transpose": lambda g, x: g.op("Reshape", g.op("Transpose", x), [-1, 4]),
    "reversal": lambda g, x: g.op("Slice", x, [-1], [-99], [0], [-1]),
    "first row": lambda g, x: x + g.op("Gather", x, [0]),
    "gathered rows": lambda g, x: g.op("Gather", x, count_to(g, size(g, x, 0)) * 0),
    "shift": lambda g, x: g.op("Pad", x, [1, 0, -1, 0]),
    "sorted rows": lambda g, x: g.multi_op("TopK", x, size(g, x, 0), axis=0, outputs=2)[0],
    "triangle": lambda g, x: g.op("Trilu", x),
    "size as a factor": lambda g, x: x / as_float(g, size(g, x, 0)),
    "row numbers": lambda g, x: x + g.op("Unsqueeze", as_float(g, count_to(g, size(g, x, 0))), [1]),
    "size as an offset": lambda g, x: g.op("Slice", x, size(g, x, 0) - 1, size(g, x, 0), [1]),
    "size as the answer": lambda g, x: g.op("Expand", size(g, x, 0), g.op("Shape", x)),
    "branch on the size": lambda g, x: branch(
        g, g.op("Less", size(g, x, 0), [3]), lambda a: a.op("Neg", x), lambda a: a.op("Abs", x)
    ),
    "branch on the data": lambda g, x: branch(
        g,
        g.op("Less", g.op("ReduceMax", x), 5.0),
        lambda a: a.op("Neg", x),
        lambda a: a.op("Abs", x),
    ),
    "rows that the data counts": lambda g, x: g.op("Transpose", g.op("NonZero", g.op("Relu", x))),
    "rows as steps": lambda g, x: g.op("Reshape", recurrent(g, g.op("Unsqueeze", x, [1])), [-1, 4]),
    "rows as pixels": lambda g, x: g.op(
        "Squeeze",
        g.op("Conv", g.op("Unsqueeze", x, [0, 1]), normal(1, 1, 3, 3), pads=[1] * 4),
        [0, 1],
    ),
}


@pytest.mark.parametrize("name", COUPLED)
def test_rows_that_depend_on_each_other_run_apart(name, tmp_path, capfd):
    requests = [[normal(1, 4, seed=n) * np.float32(10**n)] for n in range(ROWS)]
    check(build(COUPLED[name], (np.float32, [None, 4])), requests, tmp_path)
    assert capfd.readouterr().err.count("runs messages apart") == 1


def convolutional(g, x):
    image = g.op("Conv", g.op("Reshape", x, [0, 1, 6, 4]), normal(8, 1, 3, 3), pads=[1] * 4)
    image = g.op("BatchNormalization", image, *(np.abs(normal(8, seed=n)) for n in range(4)))
    image = g.op("MaxPool", g.op("Relu", image), kernel_shape=[2, 2], strides=[2, 2])
    image = g.op("Resize", image, None, np.float32([1, 1, 2, 2]), mode="linear")
    image = g.op("ConvTranspose", image, normal(8, 8, 2, 2), strides=[2, 2])
    return g.op(
        "Softmax", g.op("Gemm", g.op("Flatten", g.op("GlobalAveragePool", image)), normal(8, 3))
    )


def with_class_token(g, x):
    shape = g.op("Concat", size(g, x, 0), [1, 4], axis=0)
    return g.op("Concat", g.op("Expand", normal(1, 1, 4), shape), x, axis=1) + normal(1, 7, 4)


def heads_in_the_batch(g, x):
    heads = g.op("Reshape", g.op("Transpose", x, perm=[1, 0, 2]), [6, -1, 2])
    heads = g.op("Transpose", heads, perm=[1, 0, 2])
    mixed = g.op("Softmax", heads @ g.op("Transpose", heads, perm=[0, 2, 1])) @ heads
    return g.op("Reshape", mixed, [-1, 24])


def rows_by_their_numbers(g, x):
    starts = g.op("Unsqueeze", count_to(g, size(g, x, 0)) * 24, [1])
    return g.op("Gather", g.op("Reshape", x, [-1]), starts + np.array([[3, 1, 20]]))


INDEPENDENT = {
    "convolutional": convolutional,
    "class token": with_class_token,
    "heads in the batch": heads_in_the_batch,
    "rows by their numbers": rows_by_their_numbers,
    "recurrent": lambda g, x: g.op(
        "Transpose", recurrent(g, g.op("Transpose", x, perm=[1, 0, 2])), perm=[2, 0, 1, 3]
    ),
    "merged rows": lambda g, x: g.op(
        "Reshape", g.op("Reshape", x, [-1, 4]) @ normal(4, 5), [-1, 6, 5]
    ),
    "within rows": lambda g, x: g.multi_op(
        "TopK", g.op("CumSum", x, 1) - g.op("ReduceMean", x, [1]), [2], outputs=2
    )[0],
    "static quantisation": lambda g, x: g.op(
        "DequantizeLinear", g.op("QuantizeLinear", x, 0.1), 0.1
    ),
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_batched(name, tmp_path):
    requests = [[normal(rows, 6, 4, seed=n)] for n, rows in enumerate([1, 2, 1, 20])]
    assert check(build(INDEPENDENT[name], (np.float32, ["n", 6, 4])), requests, tmp_path)


def test_an_attention_operator_is_batched(tmp_path):
    graph = hr.Graph(23)
    x = graph.input("x0", np.float32, ["n", 6, 4])
    graph.output(graph.op("Attention", x, x, x, q_num_heads=2, kv_num_heads=2, is_causal=1), "y")
    assert check(graph, [[normal(rows, 6, 4, seed=rows)] for rows in (1, 2, 4)], tmp_path)


def encoder(g, ids, mask, *, is_masked):
    batch, length = size(g, ids, 0), size(g, ids, 1)
    types = g.op(
        "Expand", g.op("Slice", np.zeros((1, 99), np.int64), [0], length, [1]), g.op("Shape", ids)
    )
    x = g.op("Gather", normal(50, 8), ids) + g.op("Gather", normal(2, 8), types)
    x = x + g.op("Gather", normal(99, 8, seed=1), count_to(g, length))
    x = g.op("LayerNormalization", x, normal(8), normal(8))
    heads = g.op("Reshape", x @ normal(8, 8), g.op("Concat", batch, length, [2, 4], axis=0))
    queries = g.op("Transpose", heads, perm=[0, 2, 1, 3])
    scores = queries @ g.op("Transpose", heads, perm=[0, 2, 3, 1]) / 8.0
    square = g.op("Concat", batch, [1], length, length, axis=0)
    bias = (1.0 - as_float(g, g.op("Expand", g.op("Unsqueeze", mask, [1, 2]), square))) * -1e9
    mixed = g.op("Softmax", scores + bias if is_masked else scores) @ queries
    return g.op("Reshape", g.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, 8])


@pytest.mark.parametrize("is_masked", [True, False])
def test_an_encoder_is_padded_only_if_it_heeds_its_mask(is_masked, tmp_path):
    tokens = (np.int64, ["n", "length"])
    graph = build(lambda *values: encoder(*values, is_masked=is_masked), tokens, tokens)
    requests = [[integers(1, 50, 1, n, seed=n), np.ones((1, n), np.int64)] for n in (9, 7, 9, 8)]
    assert check(graph, requests, tmp_path, pad=0) == is_masked


@pytest.mark.parametrize(
    ("op", "is_padded"), [("ReduceSum", True), ("ReduceMean", False), ("ReduceMax", False)]
)
def test_padding_that_the_first_message_hides_is_found(op, is_padded, tmp_path):
    graph = build(lambda g, x: g.op(op, x, [1]), (np.float32, ["n", "length"]))
    requests = [[np.full((1, length), 2 - length, np.float32)] for length in (2, 3, 4)]
    assert check(graph, requests, tmp_path, pad=0) == is_padded


def pooled(g, x):
    return g.op("ReduceMean", x, [1], keepdims=0)


def label(g, x):
    return g.op("ArgMax", pooled(g, x) + np.float32([0.5, 0]), axis=1, keepdims=0)


HIDES_PADDING = {
    "masked score": lambda g, x: pooled(g, x) + np.float32([0, -1e9]),
    "label": label,
    "table by label": lambda g, x: g.op("Gather", np.float32([0.25, 0.75]), label(g, x)),
    "threshold": lambda g, x: as_float(g, g.op("Less", pooled(g, x), 0.6)) + 0.5,
    "clipped": lambda g, x: g.op("Clip", pooled(g, x) * 100.0 - 60.0, 0.0, 1.0),
}


@pytest.mark.parametrize("name", HIDES_PADDING)
def test_an_output_that_hides_padding_from_a_trial_is_not_padded(name, tmp_path):
    graph = build(HIDES_PADDING[name], (np.float32, ["n", "length", 2]))
    rows = [(6, [9, 9]), (6, [0, 0.7]), (9, [0, 0.7]), (9, [1, 1])]
    requests = [[np.tile(np.float32(row), (1, length, 1))] for length, row in rows]
    assert not check(graph, requests, tmp_path, pad=0)


def test_an_activation_does_not_keep_a_model_from_being_padded(tmp_path):
    def body(g, x):
        total = g.op("ReduceSum", x, [1])
        return g.op("Where", g.op("Less", total, 0.0), total * 0.1, total)

    requests = [[normal(1, length, seed=length)] for length in (2, 3, 4)]
    assert check(build(body, (np.float32, ["n", "length"])), requests, tmp_path, pad=0)


@pytest.mark.parametrize(("lengths", "pad"), [([2, 2, 2, 2], None), ([2, 3, 4, 3], 0)])
def test_a_model_of_a_fixed_batch_size_gets_full_batches(lengths, pad):
    model = hr.Model(build(lambda g, x: g.op("ReduceSum", x, [1]), (np.float32, [4, "length"])))
    requests = [[np.full((1, length), n, np.float32)] for n, length in enumerate(lengths)]
    found = [y.item() for y in through_a_batch(model, requests, pad=pad)]
    assert found == [n * length for n, length in enumerate(lengths)]


def test_state_random_numbers_and_custom_operators_see_each_request():
    def counting(g, x):
        runs = g.variable("runs", 0.0)
        g.assign(runs, runs + 1)
        return x + runs

    hr.register_operator("com.example", "Centre", lambda x: x - x.mean())
    requests = [[np.float32([[n]])] for n in (10, 20, 30)]
    for body, expected in [
        (counting, [10, 21, 32]),
        (lambda g, x: g.op("com.example.Centre", x), [0, 0, 0]),
    ]:
        model = hr.Model(build(body, (np.float32, ["n", 1])))
        assert [y.item() for y in through_a_batch(model, requests)] == expected
    noisy = build(lambda g, x: g.op("RandomUniformLike", x, seed=1.0), (np.float32, ["n", 1]))
    alone = hr.Model(noisy)
    assert through_a_batch(hr.Model(noisy), requests) == [alone.run(each)[0] for each in requests]


def test_a_frozen_input_is_shared_by_the_rows():
    model = hr.Model(build(lambda _, x, w: x @ w, (np.float32, ["n", 4]), (np.float32, [4, 4])))
    model.load(frozen_inputs={"x1": (weights := normal(4, 4))})
    requests = [[normal(1, 4, seed=n)] for n in range(ROWS)]
    for (x,), y in zip(requests, through_a_batch(model, requests), strict=True):
        assert_close(y, x @ weights)
    assert has_run_at(model, [[ROWS, 4]])
