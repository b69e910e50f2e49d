import json
import queue
import threading
from typing import Optional

import numpy as np
import onnx
import pytest
from graph_engine import WAIT, answers, engine  # noqa: F401
from profiles import table
from support import dense_model, make_model, node, spec

import headrace as hr
import headrace.dataflow as df
import headrace.dataflow.flow_func as ff

EOS = df.FlowInfo(flow_flags=df.FlowFlag.DATA_FLOW_FLAG_EOS)


def dense_point(weights=((1, 2), (3, 4)), **options):
    onnx.save(dense_model(np.float32(weights)), "dense.onnx")
    return df.GraphProcessPoint(df.Framework.ONNX, "dense.onnx", **options)


@df.pyflow
def same(value):
    return value


def test_the_documented_cache_sample(tmp_path):
    def run(offset):
        df.finalize()
        options = {
            "ge.exec.deviceId": "0",
            "ge.exec.logicalDeviceClusterDeployMode": "SINGLE",
            "ge.exec.logicalDeviceId": "[0:0]",
            "ge.graph_compiler_cache_dir": "./build_cache_dir",
        }
        df.init(options)
        assert len(options) == 4
        nodes = [node("Add", ["x", "offset"], ["sum"]), node("Neg", ["x"], ["negative"])]
        outputs = [spec("sum", [2]), spec("negative", [2])]
        onnx.save(
            make_model(nodes, [spec("x", [2])], outputs, {"offset": np.float32(offset)}), "two.onnx"
        )
        data0 = df.FlowData()
        flow_node0 = df.FlowNode(input_num=1, output_num=2)
        flow_node0.add_process_point(df.GraphProcessPoint(df.Framework.ONNX, "two.onnx"))
        dag = df.FlowGraph(list(flow_node0(data0)), {"ge.graph_key": "test_graph_00"})
        assert dag.feed_data({data0: np.float32([1, 2])}) == 0
        tensors, info, code = dag.fetch_data()
        assert ([t.numpy().tolist() for t in tensors], info.transaction_id, code) == (
            [[1 + offset, 2 + offset], [-1, -2]],
            1,
            0,
        )
        return {
            path: path.stat().st_mtime_ns
            for path in tmp_path.glob("build_cache_dir/test_graph_00/two/*.om")
        }

    with pytest.raises(df.DfException, match="does not exist"):
        run(1)
    (tmp_path / "build_cache_dir").mkdir()
    first = run(1)
    assert len(first) == 1 and (tmp_path / "build_cache_dir/test_graph_00.idx").exists()
    assert run(1) == first
    assert len(run(5)) == 2


def test_outputs_are_chosen_and_fetched_apart(tmp_path):
    @df.pyflow(num_returns=2, choice_output=lambda value: value is not None)
    def by_sign(n):
        return (n, None) if n >= 0 else (None, n)

    x = df.FlowData()
    graph = df.FlowGraph(list(by_sign.fnode()(x)))
    for n in (-3, -4, 5):
        graph.feed({x: n})
    assert graph.fetch([1], timeout=WAIT) == ([-3], 0)
    assert graph.fetch(timeout=WAIT) == ([5, -4], 0)
    assert [graph.fetch([0], timeout) for timeout in (0, 5)] == [([], 207013), ([], 545601)]
    assert not any(tmp_path.iterdir())


def test_only_a_tuple_annotation_counts_as_several_outputs():
    def pair(x) -> tuple[int, str]: ...
    def quoted(x) -> "tuple[int, int, int]": ...
    def maybe(x) -> Optional[int]: ...  # noqa: UP045
    def mapping(x) -> dict[str, int]: ...
    def many(x) -> tuple[int, ...]: ...

    made = [df.pyflow(f).fnode()(df.FlowData()) for f in (pair, quoted, maybe, mapping, many)]
    assert [len(each) if isinstance(each, tuple) else 1 for each in made] == [2, 3, 1, 1, 1]


def test_values_arrive_as_they_were_fed():
    x = df.FlowData()
    graph = df.FlowGraph([same.fnode()(x)])
    record, array = {"items": [1]}, np.arange(6, dtype=">i4").reshape(2, 3).T
    for value in (record, array, None, df.Tensor(["a", "bc"]), df.Tensor(2.5), lambda: 7):
        graph.feed({x: value})
    record["items"].append(2)
    array[:] = 0
    got = [graph.fetch(timeout=WAIT)[0][0] for _ in range(6)]
    assert (got[0], got[1].tolist(), got[2]) == ({"items": [1]}, [[0, 3], [1, 4], [2, 5]], None)
    assert (got[3].numpy().tolist(), got[4].numpy().shape, got[5]()) == (["a", "bc"], (), 7)
    with pytest.raises(df.DfException, match="lock cannot be made into a message"):
        graph.feed({x: threading.Lock()})


def test_feeding_an_object_leaves_its_class_alone():
    lock, done = threading.Lock(), []

    class Job:
        count = 0

        def run(self):
            with lock:
                Job.count += 1
                done.append(self)

    x = df.FlowData()
    answers(df.FlowGraph([df.pyflow(lambda job: job.run()).fnode()(x)]), x, Job(), Job(), Job())
    assert Job.count == len(done) == 3


def test_fetch_data_takes_what_functions_return_and_its_info_can_be_fed_again():
    x, info = df.FlowData(), None
    graph = df.FlowGraph(df.pyflow(num_returns=2)(lambda t: (t.numpy().sum(), {})).fnode()(x))
    for number in (1, 2):
        graph.feed_data({x: [number, 3]}, info)
        (total, other), info, _ = graph.fetch_data(timeout=WAIT)
        assert (total.numpy().tolist(), other, info.transaction_id) == (number + 3, {}, number)


def test_lists_of_tensors_and_several_outputs():
    class Scatter:
        @ff.proc_wrapper("i0,o0")
        def run(self, context, inputs):
            pair = context.alloc_tensor_list_msg([[1], [2]], [df.DT_INT8, df.DT_BOOL])
            pair.get_tensor_list()[0].numpy()[:] = 5
            config = ff.BalanceConfig(1, 2)
            config.set_data_pos([(0, 0), (0, 1)])
            assert context.set_output(0, pair, config) == ff.FLOW_FUNC_ERR_PARAM_INVALID
            return context.set_multi_outputs(0, [pair, [7]], config)

    x = df.FlowData()
    graph = df.FlowGraph([df.FuncProcessPoint(py_func=Scatter).fnode(1, 1)(x)])
    graph.feed_data({x: 0})
    got = [[t.numpy().tolist() for t in graph.fetch_data(timeout=WAIT)[0]] for _ in range(2)]
    assert got == [[[5], [False, False]], [[7]]]


def test_a_registered_class_travels_as_its_own_bytes():
    class Point:
        def __init__(self, x):
            self.x = x

    class Reader:
        @ff.proc_wrapper("i0,o0")
        def read(self, context, inputs):
            return context.set_output(0, [inputs[0].get_msg_type(), *inputs[0].get_raw_data()])

    df.msg_type_register.register(1030, Point, lambda p: bytes([p.x]), lambda data: Point(data[0]))
    x = df.FlowData()
    graph = df.FlowGraph([same.fnode()(x), df.FuncProcessPoint(py_func=Reader).fnode(1, 1)(x)])
    [((point, seen), _)] = answers(graph, x, Point(9))
    assert (point.x, seen.numpy().tolist()) == (9, [1030, 9])


def test_an_exception_fails_one_message(capfd):
    @df.pyflow
    def invert(n):
        if n is None:
            raise df.DfAbortException
        return 1 / n

    x = df.FlowData()
    graph = df.FlowGraph([same.fnode()(invert.fnode()(x))])
    graph.feed({x: None})
    assert answers(graph, x, 0, 4) == [([], 564000), ([0.25], 0)]
    assert (
        '"invert_fnode" failed on message 2' in (log := capfd.readouterr().err)
        and "ZeroDivisionError at " in log
    )


def test_a_class_can_read_what_comes_of_its_own_output():
    hooks = []

    @df.pyflow(env_hook_func=lambda: hooks.append(1), resources={"num_cpus": 1})
    class Words:
        def __init__(self, separator):
            self.separator, self.seen = separator, 0

        @df.method()
        def split(self, text):
            yield from text.split(self.separator)

        @df.method(num_returns=2)
        def count(self, word):
            self.seen += 1
            return word, self.seen

    x, words = df.FlowData(), Words.fnode(separator=",")
    graph = df.FlowGraph(words.count(same.fnode()(words.split(x))))
    graph.feed({x: "a,b"})
    assert [graph.fetch(timeout=WAIT)[0] for _ in range(2)] == [["a", 1], ["b", 2]]
    assert hooks == [1]


def test_stream_input():
    @df.pyflow(stream_input="Queue")
    def weigh(weights, values):
        weight = weights.get()
        with pytest.raises(queue.Empty):
            weights.get(timeout=0.001)
        while True:
            yield weight * (values.get() + values.get())

    w, v = df.FlowData(name="w"), df.FlowData(name="v")
    graph = df.FlowGraph([weigh.fnode()(w, v)])
    for n in range(4):
        graph.feed({v: n}, partial_inputs=True)
    graph.feed({w: 10}, partial_inputs=True)
    assert [graph.fetch(timeout=WAIT) for _ in range(2)] == [([10], 0), ([50], 0)]


def test_batches_feed_a_model_and_the_end_of_the_stream_passes_functions():
    x, point = df.FlowData(schema=df.TensorDesc(df.DT_FLOAT, [2])), dense_point()
    dense = point.fnode(1, 1).map_input(0, point, 0, [df.CountBatch(2, padding=True)])
    graph = df.FlowGraph([df.pyflow(lambda y: df.Tensor(-y.numpy())).fnode()(dense(x))])
    info = df.FlowInfo(start_time=5, end_time=6)
    info.set_user_data(bytearray(b"id"), 3)
    for row in ([1, 0], [0, 1], [1, 1]):
        graph.feed_data({x: row}, info)
    graph.feed_data({}, EOS)
    (full, first, _), (short, second, _), (empty, end, code) = (
        graph.fetch_data(timeout=WAIT) for _ in range(3)
    )
    assert (
        full[0].numpy().tolist(),
        first.batch_ids,
        first.get_user_data(2, 3),
        first.end_time,
    ) == ([[-1, -2], [-3, -4]], [1, 2], b"id", 6)
    assert (short[0].numpy().tolist(), second.padding_count) == ([[-4, -6], [0, 0]], 1)
    assert (empty, end.flow_flags, code) == ([], 1, 0)


def test_a_low_level_function_with_parameters_and_closures():
    class Scale:
        @ff.init_wrapper()
        def start(self, params):
            assert params.get_attr_str("factors")[0] == ff.FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH
            code, self.factors = params.get_attr_float_list("factors")
            return code

        @ff.proc_wrapper("i0,o0")
        def run(self, context, inputs):
            _, outputs = context.run_flow_model("dense", inputs, WAIT)
            _, outputs = context.run_flow_model("nested", outputs, WAIT)
            message = context.alloc_tensor_msg([1, 2], df.DT_FLOAT)
            message.get_tensor().numpy()[:] = outputs[0].get_tensor().numpy() * self.factors
            return context.set_output(0, message)

    inner = df.FlowGraph([dense_point().fnode(1, 1)(df.FlowData())])
    point = df.FuncProcessPoint(py_func=Scale)
    point.set_init_param("factors", [1, 0.5])
    point.add_invoked_closure("dense", dense_point())
    point.add_invoked_closure("nested", df.FlowGraphProcessPoint(inner))
    x = df.FlowData()
    graph = df.FlowGraph([df.FlowGraphProcessPoint(inner).fnode(1, 1)(point.fnode(1, 1)(x))])
    weights = np.float32([[1, 2], [3, 4]])
    [([result], _)] = answers(graph, x, np.float32([[1, 0]]))
    assert result.numpy().tolist() == (([[1, 0]] @ weights @ weights * [1, 0.5]) @ weights).tolist()


def test_a_graphs_compile_config(tmp_path, capfd):
    config = {
        "build_option": {"ge.graphRunMode": "0"},
        "inputs_tensor_desc": [{"data_type": "DT_FLOAT", "shape": [1, 2.0], "fromat": "ND"}],
    }
    (tmp_path / "graph.json").write_text(json.dumps(config))
    x = df.FlowData()
    graph = df.FlowGraph([dense_point(compile_config_path="graph.json").fnode(1, 1)(x)])
    assert [
        code for _, code in answers(graph, x, np.ones((2, 2), np.float32), "text", np.ones((1, 2)))
    ] == [145000, 145000, 0]
    assert 'did you mean "format"' in capfd.readouterr().err


def test_described_inputs_must_match_a_graph_and_do_nothing_for_a_flow(tmp_path, capfd):
    (tmp_path / "graph.json").write_text(json.dumps({"inputs_tensor_desc": [{}, {}]}))
    x = df.FlowData()
    graph = df.FlowGraph([dense_point(compile_config_path="graph.json").fnode(1, 1)(x)])
    with pytest.raises(
        df.DfException, match=r"graph\.json.*describes 2 inputs, but the graph has 1"
    ):
        graph.feed({x: 1})
    inner = df.FlowGraph([same.fnode()(df.FlowData())])
    graph = df.FlowGraph([df.FlowGraphProcessPoint(inner, "graph.json").fnode(1, 1)(x)])
    assert answers(graph, x, 7) == [([7], 0)]
    assert "has no effect on a FlowGraphPp" in capfd.readouterr().err


def test_a_profile_has_functions_and_queues(tmp_path):
    x = df.FlowData()
    graph = df.FlowGraph([dense_point().fnode(1, 1)(same.fnode()(x))])
    with hr.profile(tmp_path / "out"):
        answers(graph, x, *np.ones((3, 1, 2), np.float32))
        df.finalize()
    assert [row["Node"] for row in table(tmp_path / "out", "aicpu")] == ["same_fnode"] * 3
    assert [row["Count"] for row in table(tmp_path / "out", "communication_statistic")] == ["3"] * 3


def test_mistakes_raise_with_their_code():
    def refused(cause, action, code=145000):
        with pytest.raises(df.DfException, match=cause) as caught:
            action()
        assert caught.value.error_code == code

    x, y = df.FlowData(schema=df.TensorDesc(df.DT_INT32, [2])), df.FlowData()
    graph = df.FlowGraph([same.fnode()(x), same.fnode()(y)])
    refused("FlowData_1 is missing", lambda: graph.feed({x: 1}))
    refused("not a FlowData that", lambda: graph.feed({"x": 1}))
    refused("must have", lambda: graph.feed_data({x: [1], y: 1}), 145021)
    refused("cannot hold", lambda: graph.feed_data({x: [1, 2], y: object()}), 145022)
    refused("timeout is -2", lambda: graph.fetch(timeout=-2))
    refused("must be a list", lambda: graph.fetch(0))
    refused("given twice", lambda: graph.fetch([0, 0]))
    refused("before the first feed", lambda: graph.set_exception_catch(True))
    refused("has 1 inputs, but got 2", lambda: same.fnode()(x, y))
    refused("no process point", lambda: df.FlowGraph([df.FlowNode(1, 1)(y)]).feed({y: 1}))
    refused(
        "ge.graph_key",
        lambda: df.FlowGraph([same.fnode()(y)], {"ge.graph_key": "a b"}).feed({y: 1}),
    )
    refused(
        "export the model as ONNX", lambda: df.GraphProcessPoint(df.Framework.MINDSPORE, "a.air")
    )
    refused(
        "absent.onnx",
        lambda: df.FlowGraph(
            [df.GraphProcessPoint(df.Framework.ONNX, "absent.onnx").fnode(1, 1)(y)]
        ).fetch(),
        545000,
    )
    with pytest.warns(UserWarning, match="cast to DT_INT32"):
        graph.feed_data({x: [0.5, 1], y: 1})
    with pytest.warns(UserWarning, match="already"):
        df.init({})
    df.finalize()
    refused("has ended", graph.fetch, 145001)
    refused("call df.init", lambda: df.FlowGraph([y]), 145001)
    refused("ge.exec.deviceId", lambda: df.init({"ge.exec.deviceId": "x"}))


def test_ctrl_c_and_exit_with_a_busy_function(python):
    assert (
        python(
            """
        import headrace.dataflow as df

        df.init({})
        x = df.FlowData()
        graph = df.FlowGraph([df.pyflow(lambda n: time.sleep(n)).fnode()(x)])
        graph.feed({x: 1000})
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            graph.fetch()
        except KeyboardInterrupt:
            print("interrupted")
    """,
            warning="work unfinished",
        )
        == "interrupted"
    )
