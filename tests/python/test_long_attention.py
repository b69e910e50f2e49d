"""Attention over several tiles of keys: its results, and its memory by length."""

import numpy as np
import pytest
from support import assert_close, assert_matches_onnxruntime, check_operator, normal, run_operator

import headrace as hr

F = np.float32
LOWEST = np.finfo(F).min
HEADS, GROUPS, SIZE = 4, 2, 8


def standard(*, lengths=False, **attributes):
    g = hr.Graph(25)
    q = g.input("q", F, [2, "n", HEADS * SIZE])
    k, v = (g.input(name, F, [2, "n", GROUPS * SIZE]) for name in "kv")
    others = [None, None, None, g.input("lengths", np.int64, [2])] if lengths else []
    g.output(
        g.op("Attention", q, k, v, *others, q_num_heads=HEADS, kv_num_heads=GROUPS, **attributes)
    )
    return g


def group_query(**attributes):
    g = hr.Graph()
    q = g.input("q", F, [2, "n", HEADS * SIZE])
    k, v = (g.input(name, F, [2, "n", GROUPS * SIZE]) for name in "kv")
    last = g.input("last", np.int32, [2])
    total = g.op("Cast", g.op("Shape", q, start=1, end=2), to=6)
    heads = {"num_heads": HEADS, "kv_num_heads": GROUPS}
    inputs = [q, k, v, None, None, last, total]
    g.output(g.op("com.microsoft.GroupQueryAttention", *inputs, **heads, **attributes))
    return g


def microsoft(op):
    g = hr.Graph()
    x, mask = g.input("q", F, [2, "n", 32]), g.input("padding", np.int32, [2, "n"])
    inputs = [x, normal(32, 96) / 6, normal(96)] if op == "Attention" else [x, x, x, None]
    g.output(g.op(f"com.microsoft.{op}", *inputs, mask, num_heads=HEADS, unidirectional=1))
    return g


class Exported:
    """A decoder's attention in plain operators, with repeat_kv."""

    def __init__(self, masking, cap=None):
        g = self.graph = hr.Graph()
        q = g.input("q", F, [2, "n", HEADS * SIZE])
        k, v = (self.repeated(g.input(name, F, [2, "n", GROUPS * SIZE])) for name in "kv")
        self.padding = g.input("padding", np.int32, [2, "n"])
        self.length = g.op("Squeeze", g.op("Shape", q, start=1, end=2))
        self.key = g.op("Range", np.int64(0), self.length, np.int64(1))
        self.query = g.op("Unsqueeze", self.key, np.int64([1]))

        product = g.op("MatMul", self.heads(q, HEADS), g.op("Transpose", k, perm=[0, 1, 3, 2]))
        scores = g.op("Mul", product, F(SIZE**-0.5))
        if cap:
            scores = g.op("Mul", g.op("Tanh", g.op("Div", scores, F(cap))), F(cap))
        weights = g.op("Softmax", masking(self, scores))
        g.output(g.op("Transpose", g.op("MatMul", weights, v), perm=[0, 2, 1, 3]))

    def heads(self, x, count):
        split = self.graph.op("Reshape", x, np.int64([0, 0, count, SIZE]))
        return self.graph.op("Transpose", split, perm=[0, 2, 1, 3])

    def repeated(self, x):
        op = self.graph.op
        spread = op("Unsqueeze", self.heads(x, GROUPS), np.int64([2]))
        copies = op("Expand", spread, np.int64([1, 1, HEADS // GROUPS, 1, 1]))
        return op("Reshape", copies, np.int64([2, HEADS, -1, SIZE]))

    def triangle(self, scores):
        """As PyTorch exports `is_causal`."""
        op = self.graph.op
        square = op("Expand", self.length, np.int64([2]))
        allowed = op("Trilu", op("Expand", np.bool_(True), square), upper=0)
        return op("Add", scores, op("Where", allowed, F(0), F(-np.inf)))

    def window_and_padding(self, scores):
        op = self.graph.op
        is_recent = op("Greater", self.key, op("Sub", self.query, np.int64(70)))
        in_window = op("And", op("LessOrEqual", self.key, self.query), is_recent)
        is_real = op("Unsqueeze", op("Cast", self.padding, to=9), np.int64([1, 2]))
        return op("Add", scores, op("Where", op("And", in_window, is_real), F(0), LOWEST))

    def product_of_masks(self, scores):
        """It is made for one more key, and from two comparisons that say the same."""
        op = self.graph.op
        keys = op("Add", self.length, np.int64(1))
        sizes = op("Add", self.length, np.int64([0, 1]))
        upper = op("Trilu", op("Expand", LOWEST, sizes), np.int64(1))
        is_later = op("Greater", op("Range", np.int64(0), keys, np.int64(1)), self.query)
        mask = op("Unsqueeze", op("Mul", upper, op("Cast", is_later, to=1)), np.int64([0, 1]))
        return op("Add", scores, op("Slice", mask, *np.int64([[0], [-1], [3]])))

    def offset_from_the_data(self, scores):
        op = self.graph.op
        offset = op("ReduceSum", op("Cast", self.padding, to=7), np.int64([1]))
        offset = op("Unsqueeze", op("Div", offset, np.int64(16)), np.int64([2]))
        is_later = op("Less", op("Add", self.query, offset), self.key)
        return op("Where", op("Unsqueeze", is_later, np.int64([1])), F(-1e4), scores)

    def both_ways(self, scores):
        """An encoder's mask, of which only the shape depends on the query."""
        op = self.graph.op
        is_real = op("Unsqueeze", op("Cast", self.padding, to=9), np.int64([1, 2]))
        allowed = op("And", op("GreaterOrEqual", self.query, np.int64(0)), is_real)
        return op("Add", scores, op("Where", allowed, F(0), LOWEST))

    def penalty(self, scores, amount=-2):
        """It is too mild for any key to be skipped, unless `amount` is given."""
        op = self.graph.op
        return op("Add", scores, op("Where", op("Less", self.query, self.key), F(amount), F(0)))


EXPORTED = {
    "a triangle": lambda: Exported(Exported.triangle).graph,
    "a window, padding and a cap": lambda: Exported(Exported.window_and_padding, cap=2).graph,
    "a product of masks": lambda: Exported(Exported.product_of_masks).graph,
    "an offset from the data": lambda: Exported(Exported.offset_from_the_data).graph,
    "both ways": lambda: Exported(Exported.both_ways).graph,
    "a mild penalty": lambda: Exported(Exported.penalty).graph,
}
OPERATORS = {
    "causal": lambda: standard(is_causal=1),
    "lengths and a cap": lambda: standard(lengths=True, is_causal=1, softcap=2.0),
    "a window": lambda: standard(left_window_size=70, right_window_size=3),
    "a huge cap": lambda: standard(is_causal=1, softcap=1e37),
    "group query": lambda: group_query(local_window_size=70, softcap=2.0),
    "group query with a sink": lambda: group_query(smooth_softmax=1),
    "multi-head": lambda: microsoft("MultiHeadAttention"),
    "projected": lambda: microsoft("Attention"),
}
FORMS = OPERATORS | EXPORTED


def feed_for(model, length):
    padding = np.ones((2, length), np.int32)
    padding[1, :5] = 0
    feed = {"q": normal(2, length, HEADS * SIZE), "padding": padding}
    feed["k"], feed["v"] = normal(2, 2, length, GROUPS * SIZE, seed=1)
    feed |= {"lengths": np.int64([length, length - 9]), "last": np.int32([length - 1, 99])}
    return {spec.name: feed[spec.name] for spec in model.inputs}


def serialised(graph, folder):
    graph.save(folder / "model.onnx")
    return (folder / "model.onnx").read_bytes()


@pytest.mark.parametrize("form", FORMS)
def test_memory_is_linear_in_the_length(form):
    model = hr.Model(FORMS[form]())

    def arena_bytes(length):
        shapes = {name: x.shape for name, x in feed_for(model, length).items()}
        return model.compile(shapes).arena_bytes

    assert arena_bytes(20_000) < 11 * arena_bytes(2_000)


@pytest.mark.parametrize("form", FORMS)
def test_long_sequences_match_onnxruntime(tmp_path, form):
    source = serialised(FORMS[form](), tmp_path)
    assert_matches_onnxruntime(source, feed_for(hr.Model(source), 300))


@pytest.mark.parametrize("spoiled", ["k", "v"])
@pytest.mark.parametrize("form", EXPORTED)
def test_a_skipped_nan_spreads_as_the_graph_says(tmp_path, form, spoiled):
    source = serialised(EXPORTED[form](), tmp_path)
    feed = feed_for(hr.Model(source), 300)
    feed[spoiled][0, 290, 3] = np.nan
    assert_matches_onnxruntime(source, feed)


def test_a_score_that_outweighs_its_mask_is_not_skipped(tmp_path):
    source = serialised(Exported(lambda self, x: self.penalty(x, -1e4)).graph, tmp_path)
    feed = feed_for(hr.Model(source), 300)
    feed["q"][0, 0, :SIZE] = feed["k"][0, 290, :SIZE] = 100
    assert_matches_onnxruntime(source, feed, tolerance=1e-3)
    assert_close(hr.Model(source).run(feed)[0][0, 0, 0], feed["v"][0, 290, :SIZE])


@pytest.mark.parametrize("make", [OPERATORS["causal"], EXPORTED["a triangle"]])
def test_shared_heads_are_not_copied(make):
    model = hr.Model(make(), threads=1)
    feed = feed_for(model, 20_000)
    plan = model.compile({name: x.shape for name, x in feed.items()})
    assert plan.arena_bytes < feed["k"].nbytes


@pytest.mark.parametrize("queries", [1, 2, 16])
def test_a_query_gives_the_same_bits_alone_and_in_a_prompt(queries):
    q, (k, v) = normal(1, 6, 600, 24), normal(2, 1, 2, 700, 24, seed=1)
    k[:, :, 600:] = v[:, :, 600:] = np.nan
    others, options = [None, None, None, np.int64([600])], {"opset": 24, "is_causal": 1}
    (prompt,) = run_operator("Attention", q, k, v, *others, **options)
    (last,) = run_operator("Attention", q[:, :, -queries:], k, v, *others, **options)
    assert np.isfinite(last).all()
    np.testing.assert_array_equal(last, prompt[:, :, -queries:])


def test_float16():
    q, k, v = normal(3, 1, 2, 270, 8).astype(np.float16)
    check_operator("Attention", q, k, v, opset=24, is_causal=1, tolerance=3e-3)
