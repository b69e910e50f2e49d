"""Branches, loops, sequences, functions, and shapes that depend on data."""

import numpy as np
import onnx
import onnx.parser
import pytest
from support import assert_close, assert_matches_onnxruntime, load, normal

import headrace as hr


def parse(text, opset=18):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>\n{text}'
    )


def xs(*arrays):
    return [{"x": np.array(array, np.float32)} for array in arrays]


BRANCHES = """
    g (float[n] x) => (float[m] y) <float[2] w = {10, 20}, int64[1] pair = {2}> {
        sum = ReduceSum <keepdims = 0> (x)
        zero = Constant <value_float = 0.0> ()
        is_positive = Greater(sum, zero)
        chosen = If (is_positive) <
            then_branch = a () => (float[2] t) { r = Reshape(x, pair) t = Mul(r, w) },
            else_branch = b () => (float[m] e) { n = Neg(x) e = Concat <axis = 0> (n, w) }>
        y = Add(chosen, sum)
    }
"""


def test_branches_differ_in_shape_and_only_the_one_taken_must_fit():
    assert_matches_onnxruntime(parse(BRANCHES), *xs([1, 2], [-1, -2, -3], [3, 4], [-1, 0]))


def test_nodes_out_of_order_inside_a_subgraph():
    proto = parse(BRANCHES)
    for graph in [*(branch.g for branch in proto.graph.node[3].attribute), proto.graph]:
        graph.node.reverse()
    assert load(proto).run([[1, 2]])[0].tolist() == [13, 43]


def test_a_cycle_inside_a_subgraph_is_named():
    proto = parse(BRANCHES)
    first = proto.graph.node[3].attribute[0].g.node[0]
    first.input[0], first.name = "t", "culprit"
    with pytest.raises(hr.ModelError, match='cycle through node "culprit"'):
        load(proto)


GROWING = """
    g (float[n] x) => (float[m] grown, float[k] sums) <int64 most = {50}, float limit = {100}> {
        go = Constant <value = bool {1}> ()
        grown, sums = Loop (most, go, x) <
            body = b (int64 i, bool c, float[m] so_far) => (bool again, float[m] next, float sum) {
                turn = Cast <to = 1> (i)
                scaled = Mul(x, turn)
                next = Concat <axis = 0> (so_far, scaled)
                sum = ReduceSum <keepdims = 0> (next)
                again = Less(sum, limit)
            }>
    }
"""


def test_a_loop_whose_state_grows_and_whose_body_reads_outer_values():
    assert_matches_onnxruntime(parse(GROWING), *xs([1, 2], [500], [0, 0, 0], [1, 2]))


def test_a_loop_of_steady_shape_is_planned_once_and_may_take_no_turn():
    graph = hr.Graph()
    count, x = graph.input("count", np.int64, []), graph.input("x", np.float32, [1, 70])
    weights = graph.constant(np.roll(np.eye(70, dtype=np.float32), 1, axis=1))
    body = graph.subgraph()
    body.input("i", np.int64, [])
    body.output(body.input("go", bool, []), "again")
    body.output(body.input("state", np.float32, [1, 70]) @ weights)
    graph.output(graph.op("Loop", count, None, x, body=body))
    model, row = hr.Model(graph), normal(1, 70)
    for turns in (3, 0, 500):
        assert_close(model.run([turns, row])[0], np.roll(row, turns, axis=1))
        assert model.stats()["compiles"] == 3


def test_a_built_graph_with_branches_is_valid_onnx(tmp_path):
    graph = hr.Graph()
    flag, x = graph.input("flag", bool, []), graph.input("x", np.float32, [2])
    yes, no = graph.subgraph(), graph.subgraph()
    yes.output(yes.op("Relu", x))
    no.output(x)
    graph.output(graph.op("If", flag, then_branch=yes, else_branch=no))
    graph.save(path := tmp_path / "if.onnx")
    feeds = [{"flag": np.array(flag), "x": np.array([-1, 1], np.float32)} for flag in (True, False)]
    assert_matches_onnxruntime(path, *feeds)


def test_a_branch_inside_a_scan_inside_a_loop():
    text = """
    g (float[n, 2] x) => (float[2] total, float[3, n, 2] all) <int64 three = {3}, float z = {0}> {
        start = Constant <value = float[2] {1, -1}> ()
        total, all = Loop (three, , start) <
            body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t, float[n, 2] rows) {
                d = Identity(c)
                t, rows = Scan (s, x) <num_scan_inputs = 1, scan_input_directions = [1],
                    body = sb (float[2] acc, float[2] row) => (float[2] new, float[2] seen) {
                        top = ReduceMax <keepdims = 0> (row)
                        up = Greater(top, z)
                        new = If (up) <
                            then_branch = p () => (float[2] u) { u = Add(acc, row) },
                            else_branch = q () => (float[2] v) { v = Mul(acc, start) }>
                        seen = Identity(acc)
                    }>
            }>
    }"""
    assert_matches_onnxruntime(parse(text), *xs(normal(9, 2), normal(1, 2)))


def test_an_endless_loop_yields_to_ctrl_c(python, tmp_path):
    onnx.save(parse(GROWING.replace("Loop (most,", "Loop (,")), tmp_path / "endless.onnx")
    script = """
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        model = hr.Model("endless.onnx")
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            model.run([[]])
        except KeyboardInterrupt:
            print(model.run([[500]])[1])
    """
    assert python(script) == "[500.]"


DETECTOR = """
    g (float[n, 5] x) => (float[k, 4] kept, int64[k] steps) <float least = {1}, int64 four = {4},
            int64[1] first = {0}, int64[1] end = {4}, int64[1] one = {1},
            int64 z = {0}, int64 o = {1}> {
        scores = Gather <axis = 1> (x, four)
        is_good = Greater(scores, least)
        found = NonZero(is_good)
        rows = Squeeze(found, first)
        boxes = Slice(x, first, end, one)
        good = Gather(boxes, rows)
        good_scores = Gather(scores, rows)
        count = Shape(rows)
        best, order = TopK(good_scores, count)
        kept = Gather(good, order)
        size = Size(order)
        steps = Range(z, size, o)
    }"""


def test_shapes_that_depend_on_data_down_to_no_detections():
    inputs = normal(200, 5), normal(3, 5) - 9, normal(0, 5), normal(200, 5, seed=1), normal(200, 5)
    assert_matches_onnxruntime(parse(DETECTOR), *xs(*inputs))


def test_no_detections_pass_through_a_flow():
    rows = hr.FlowNode(load(parse(DETECTOR)))(hr.FlowData("x"))[0]
    negated = hr.Graph()
    negated.output(-negated.input("x", np.float32, ["n", 4]))
    with hr.FlowGraph([hr.FlowNode(hr.Model(negated), batch=hr.Batch(4))(rows)]) as flow:
        results = flow.map([np.full((3, 5), value, np.float32) for value in (0, 2, 0)])
        assert [result.values[0].shape for result in results] == [(0, 4), (3, 4), (0, 4)]


def test_memory_levels_off_over_endless_shapes(python, tmp_path):
    onnx.save(parse(DETECTOR), tmp_path / "detector.onnx")
    script = """
        model = hr.Model("detector.onnx")
        def resident_after(sizes):
            for size in sizes:
                model.run([np.full((size, 5), 2, np.float32)])
            return int(open("/proc/self/statm").read().split()[1]) * 4096, model.stats()
        before, early = resident_after(range(2500, 2000, -1))
        after, late = resident_after(range(2000, 0, -1))
        print(after - before < 2**20, late["weight_bytes"] <= early["weight_bytes"])
        print(late["compiles"] - early["compiles"])
    """
    assert python(script).split() == ["True", "True", "4000"]


def test_sequences_go_in_and_out_as_lists():
    text = """
    g (seq(float[n]) parts, float[n] x) => (seq(float[n]) longer, float[m] joined) {
        longer = SequenceInsert(parts, x)
        joined = ConcatFromSequence <axis = 0> (longer)
    }"""
    model, parts = load(parse(text)), [normal(2), normal(3)]
    assert [each.is_sequence for each in model.inputs] == [True, False]
    longer, joined = model.run([parts, x := normal(1)])
    assert_close([*longer, joined], [*parts, x, np.concatenate([*parts, x])], 0)
    assert len(parts) == 2 and not np.shares_memory(longer[0], parts[0])
    assert_close(model.run([[], x])[1], x, 0)


def test_an_optional_input_may_be_left_out():
    text = """
    g (float[2] x, optional(float[2]) bias) => (float[2] y) {
        given = OptionalHasElement(bias)
        y = If (given) <
            then_branch = a () => (float[2] t) { b = OptionalGetElement(bias) t = Add(x, b) },
            else_branch = b () => (float[2] e) { e = Identity(x) }>
    }"""
    model = load(parse(text))
    assert model.run({"x": [1, 2], "bias": [5, 5]})[0].tolist() == [6, 7]
    assert model.run({"x": [1, 2]})[0].tolist() == model.run([[1, 2], None])[0].tolist() == [1, 2]


FUNCTIONS = """
    g (float[n] x) => (float[n] y, float[n] z) {
        y = local.Outer <slope = 0.5> (x)
        z = local.Outer (y)
    }
    <domain: "local", opset_import: ["" : 18, "local" : 1]>
    Outer <slope: float = 0.25> (x) => (y) {
        t = local.Inner <alpha: float = @slope> (x)
        u = local.Inner (t)
        y = Sub(u, t)
    }
    <domain: "local", opset_import: ["" : 18]>
    Inner <alpha> (x) => (y) {
        t = LeakyRelu <alpha: float = @alpha> (x)
        y = Add(t, x)
    }"""


def test_nested_functions_with_forwarded_attributes():
    def outer(x, slope):
        t = np.where(x < 0, slope * x, x) + x
        return np.where(t < 0, 0.01 * t, t)

    x = normal(20)
    assert_close(load(parse(FUNCTIONS)).run([x]), [outer(x, 0.5), outer(outer(x, 0.5), 0.25)])


def test_a_function_that_calls_itself():
    with pytest.raises(hr.ModelError, match="must not call itself"):
        load(parse(FUNCTIONS.replace("Add(t, x)", "local.Outer(t)")))


def test_a_newer_ir_version_works_and_a_newer_opset_is_named():
    proto = parse(BRANCHES)
    proto.ir_version = 99
    assert load(proto).run([[1, 2]])[0].tolist() == [13, 43]
    proto.graph.input[0].type.tensor_type.elem_type, proto.opset_import[0].version = 77, 99
    with pytest.raises(hr.ModelError, match=r'(?s)opset 99.*"x" of type number 77'):
        load(proto)
