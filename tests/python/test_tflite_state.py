"""TFLite's recurrent operators, control flow, variables and signatures, beside LiteRT."""

from itertools import count

import numpy as np
import onnxruntime
import pytest
from support import assert_close, integers, normal
from tflite_files import (
    RELU,
    TANH,
    File,
    LiteRT,
    Tensor,
    assert_matches_litert,
    check,
    fed,
    i32,
    made,
    state,
)

import headrace as hr

each = pytest.mark.parametrize
BATCH, DEPTH, CELLS = 2, 5, 6


class Weights:
    """Makes other ones at each call, as floats or as int8."""

    def __init__(self, are_int8=False):
        self.seeds, self.are_int8 = count(1), are_int8

    def floats(self, *shape):
        return normal(*shape, seed=next(self.seeds)) / 2

    def __call__(self, *shape):
        if not self.are_int8:
            return self.floats(*shape)
        return Tensor(
            integers(-127, 128, *shape, dtype=np.int8, seed=next(self.seeds)), scale=0.005
        )


def lstm_weights(make, features):
    """The 17 of one direction."""
    width, first = (4 if "projection" in features else CELLS), int("coupled" in features)

    def gates(part, *shape, number=4, wanted=True):
        return [part(*shape) if wanted and i >= first else None for i in range(number)]

    projection = [make(width, CELLS), make.floats(width)] if width != CELLS else [None, None]
    peepholes = gates(make, CELLS, number=3, wanted="peepholes" in features)
    return [
        *gates(make, CELLS, DEPTH),
        *gates(make, CELLS, width),
        *peepholes,
        *gates(make.floats, CELLS),
        *projection,
    ]


def lstm_state(features):
    return [state(BATCH, 4 if "projection" in features else CELLS), state(BATCH, CELLS)]


def sequence(time_major):
    return fed(normal(3, BATCH, DEPTH) if time_major else normal(BATCH, 3, DEPTH))


@each(
    "features",
    ["", "coupled", "peepholes", "projection", "norms", "coupled peepholes projection norms"],
)
@each("are_int8", [False, True])
def test_lstms_keep_their_state(features, are_int8):
    make = Weights(are_int8)
    norms = [make.floats(CELLS) if "norms" in features else None for _ in range(4)]
    norms[0] = None if "coupled" in features else norms[0]
    operands = [*lstm_weights(make, features), *lstm_state(features), *norms]
    options = {"fused_activation_function": TANH, "runs": 3, "tolerance": 1e-4}
    check("LSTM", fed(normal(BATCH, DEPTH)), *operands, **options)
    for time_major in [False, True]:
        options |= {"time_major": time_major, "asymmetric_quantize_inputs": time_major}
        check("UNIDIRECTIONAL_SEQUENCE_LSTM", sequence(time_major), *operands, **options)
        options |= {"cell_clip": 0.4, "proj_clip": 0.3, "fused_activation_function": RELU}


# Merged and batch first, LiteRT contradicts its own separate outputs.
@each("time_major, merges", [(False, False), (True, False), (True, True)])
def test_both_directions(time_major, merges):
    make, x = Weights(), sequence(time_major)
    options = {"time_major": time_major, "merge_outputs": merges, "fused_activation_function": TANH}
    options |= {"out": [made()] if merges else [made(), made()], "runs": 2}
    weights = [*lstm_weights(make, "peepholes"), *lstm_weights(make, "peepholes")]
    states = [*lstm_state(""), *lstm_state("")]
    extra = [fed(-x.data), *(make(CELLS, DEPTH) for _ in range(8))]
    for tail in [[None] * 9, extra]:
        check("BIDIRECTIONAL_SEQUENCE_LSTM", x, *weights, *states, *tail, **options)
    cells = [*rnn_operands(make), *rnn_operands(make)]
    for tail in [[None] * 3, extra[:3]]:
        check("BIDIRECTIONAL_SEQUENCE_RNN", x, *cells, *tail, **options)


def rnn_operands(make):
    return [make(CELLS, DEPTH), make(CELLS, CELLS), make.floats(CELLS), state(BATCH, CELLS)]


@each("are_int8", [False, True])
def test_simple_cells(are_int8):
    make, x = Weights(are_int8), fed(normal(BATCH, DEPTH))
    options = {"fused_activation_function": RELU, "runs": 4, "tolerance": 1e-4}
    check("RNN", x, *rnn_operands(make), **options)
    for major in [False, True]:
        check(
            "UNIDIRECTIONAL_SEQUENCE_RNN",
            sequence(major),
            *rnn_operands(make),
            time_major=major,
            **options,
        )
    check(
        "SVDF", x, make(6, DEPTH), make(6, 3), make.floats(3), state(BATCH, 18), rank=2, **options
    )


@each("features", ["", "coupled", "projection"])
def test_an_integer_lstm_gives_the_same_codes(features):
    make = Weights(True)
    make.floats = lambda *shape: Tensor(integers(-900, 900, *shape, dtype=np.int32), scale=1e-4)
    x = fed(integers(-128, 128, BATCH, 7, DEPTH, dtype=np.int8), 0.02, 3)
    width, grid = 4 if "projection" in features else CELLS, {"scale": 1 / 120, "zero": -2}
    states = (
        state(BATCH, width, dtype=np.int8, **grid),
        state(BATCH, CELLS, dtype=np.int16, scale=2**-12),
    )
    inner = [*(made(np.int16, 2**-12) for _ in range(4)), made(np.int8, **grid)]
    check(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        x,
        *lstm_weights(make, features),
        *states,
        *[None] * 4,
        intermediates=inner,
        out=made(np.int8, **grid),
        fused_activation_function=TANH,
        cell_clip=3.0,
        runs=2,
    )


def test_an_integer_svdf_gives_the_same_codes():
    x = fed(integers(-128, 128, BATCH, DEPTH, dtype=np.int8), 0.02, 3)
    times = Tensor(integers(-9000, 9000, 6, 3, dtype=np.int16), scale=1e-4)
    bias, memory = (
        Tensor(i32(9000, -70000, 0), scale=1e-7),
        state(BATCH, 18, dtype=np.int16, scale=1e-3),
    )
    check(
        "SVDF",
        x,
        Weights(True)(6, DEPTH),
        times,
        bias,
        memory,
        out=made(np.int8, 0.05, 1),
        rank=2,
        fused_activation_function=RELU,
        runs=4,
    )


def handle(graph, name="total"):
    return graph.op("VAR_HANDLE", out=made("resource"), shared_name=name)


def add_to_variable(graph, x):
    total = handle(graph)
    after = graph.op("ADD", graph.op("READ_VARIABLE", total, out=made(shape=(3,))), x)
    graph.op("ASSIGN_VARIABLE", total, after, out=[])
    return after


def start_variable(file, *graphs, is_computed=False):
    start, first = file.subgraph(), np.float32([1, 2, 3])
    start.op(
        "ASSIGN_VARIABLE", handle(start), start.op("NEG", first) if is_computed else first, out=[]
    )
    for graph in graphs:
        graph.op("CALL_ONCE", out=[], init_subgraph_index=start.index)


@each("is_computed", [False, True])
def test_variables_start_once_and_last(is_computed):
    file = File()
    start_variable(file, file, is_computed=is_computed)
    file.outputs(add_to_variable(file, add_to_variable(file, fed(normal(3)))))
    assert "total" in assert_matches_litert(file, runs=3).variables


def test_a_branch_runs_only_if_it_is_taken():
    file = File()
    yes, no = file.subgraph(), file.subgraph()
    start_variable(file, file)
    yes.outputs(add_to_variable(yes, *yes.inputs(made(shape=(3,)))))
    no.outputs(no.op("NEG", *no.inputs(made(shape=(3,)))))
    chosen = file.op(
        "IF",
        fed(np.array([True])),
        fed(normal(3)),
        out=made(shape=(3,)),
        then_subgraph_index=1,
        else_subgraph_index=2,
    )
    feeds = [[np.array([flag]), normal(3)] for flag in (True, False, True, True)]
    assert_matches_litert(file.outputs(chosen), *feeds)


def test_a_loop_saved_as_onnx_runs_in_onnx_runtime(tmp_path):
    file = File()
    test, body = file.subgraph(), file.subgraph()
    (x,) = test.inputs(made(shape=(1,)))
    test.outputs(test.op("LESS", x, np.float32(100), out=made(bool)))
    (x,) = body.inputs(made(shape=(1,)))
    body.outputs(body.op("MUL", x, np.float32(2)))
    start, places = np.float32([3]), {"cond_subgraph_index": 1, "body_subgraph_index": 2}
    file.outputs(file.op("WHILE", fed(start), out=made(shape=(1,)), **places))
    (tmp_path / "loop.tflite").write_bytes(file.bytes())
    hr.Graph.load(tmp_path / "loop.tflite").save(tmp_path / "loop.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "loop.onnx")
    assert session.run(None, {session.get_inputs()[0].name: start})[0].tolist() == [192]


def test_a_loop_carries_values_that_grow_and_variables():
    file = File()
    test, body = file.subgraph(), file.subgraph()
    start_variable(file, file)
    left, _ = test.inputs(made(np.int32), made(shape=(3,)))
    test.outputs(test.op("GREATER", left, np.int32(0), out=made(bool)))
    left, rows = body.inputs(made(np.int32), made(shape=(3,)))
    longer = body.op("CONCATENATION", rows, add_to_variable(body, normal(3)))
    body.outputs(body.op("SUB", left, np.int32(1)), longer)
    results = file.op(
        "WHILE",
        fed(np.int32(0)),
        fed(normal(3)),
        out=[made(np.int32), made()],
        cond_subgraph_index=1,
        body_subgraph_index=2,
    )
    assert_matches_litert(
        file.outputs(*results), *([np.array(n, np.int32), normal(3)] for n in (3, 0, 1))
    )


def test_signatures_have_their_own_names_and_can_share_variables(tmp_path, command):
    file = File()
    other = file.subgraph()
    start_variable(file, file, other)
    file.outputs(add_to_variable(file, fed(normal(3)))).sign("add", ["amount"], ["sum"])
    total = other.op("READ_VARIABLE", handle(other), out=made(shape=(3,)))
    other.outputs(other.op("MUL", total, fed(normal(3)))).sign("scale", ["factor"], ["scaled"])
    (tmp_path / "model").write_bytes(file.bytes())
    add = hr.Model(file.bytes(), signature="add")
    scale = hr.Model(tmp_path / "model", signature="scale", variables=add.variables)
    assert [spec.name for spec in scale.inputs + scale.outputs] == ["factor", "scaled"]
    oracle = LiteRT(file.bytes()).interpreter
    for key, model, name in [("add", add, "amount"), ("scale", scale, "factor")] * 2:
        expected = oracle.get_signature_runner(key)(**{name: normal(3)})
        assert_close(model.run({name: normal(3)}), list(expected.values()))

    assert "factor: float32 [3]" in command("inspect", "model", "--signature", "scale").stdout
    with pytest.raises(hr.InputError, match='no signature "scael"; did you mean "scale"'):
        hr.Graph.load(tmp_path / "model", signature="scael")
    with pytest.raises(hr.InputError, match="a Graph has no signatures"):
        hr.Model(hr.Graph.load(tmp_path / "model"), signature="add")
