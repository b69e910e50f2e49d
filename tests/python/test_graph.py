import numpy as np
import onnx
import pytest
from support import assert_close, assert_matches_onnxruntime, dense_model, normal

import headrace as hr


def test_arithmetic_reads_like_numpy():
    def formula(x, w):
        return -((2 - x) ** 2) / 3 + 1 / (x * x + 1) @ w + w[0] * x - (w @ w)[0]

    graph, w = hr.Graph(), normal(3, 3)
    graph.output(formula(graph.input("x", "float32", [2, 3]), w), "y")
    model = hr.Model(graph)
    assert model.outputs == [hr.TensorSpec("y", np.dtype(np.float32), [2, 3])]
    assert_close(model.run([x := normal(2, 3)])[0], formula(x, w))


@pytest.mark.parametrize("external_data", [False, True])
def test_what_is_saved_is_valid_onnx_and_loads_again(tmp_path, external_data):
    graph = hr.Graph(18)
    x = graph.input("x", np.float32, ["n", None, 40])
    left, right = graph.multi_op("Split", x @ normal(40, 30), outputs=2, axis=-1, num_outputs=2)
    graph.output(graph.op("LeakyRelu", left, alpha=2), "leaky")
    graph.output(
        graph.op("Where", graph.op("Less", left, right), graph.op("Clip", left, None, 0.5), right)
    )
    graph.output(graph.op("ArgMax", right, axis=1, keepdims=False))
    graph.output(graph.op("ConstantOfShape", graph.op("Shape", x), value=np.array([7], np.int8)))
    graph.output(graph.op("ReduceMax", x, keepdims=0), "scalar")
    graph.save(path := tmp_path / "graph.onnx", external_data=external_data)
    assert (tmp_path / "graph.onnx.data").exists() == external_data
    hr.Graph.load(path).save(again := tmp_path / "again.onnx")
    for each in (path, again):
        onnx.checker.check_model(each, full_check=True)
        assert_matches_onnxruntime(each, {"x": normal(2, 3, 40)})


@pytest.mark.parametrize("opset", [12, 13, 17, 18])
def test_what_is_saved_follows_its_opset(tmp_path, opset):
    graph = hr.Graph(opset)
    x = graph.input("x", np.float32, [3, 4])
    graph.output(graph.op("ReduceSum", x, axes=[1]))
    graph.output(graph.op("ReduceMean", x, axes=[0]))
    graph.output(graph.op("TopK", x, [2]))
    graph.save(path := tmp_path / "graph.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert_matches_onnxruntime(path, {"x": normal(3, 4)})


def test_metadata_is_saved_again(tmp_path):
    model = dense_model(normal(2, 2))
    onnx.helper.set_model_props(model, {"labels": "cat,dog", "empty": ""})
    onnx.save(model, path := tmp_path / "model.onnx")
    hr.Graph.load(path).save(saved := tmp_path / "saved.onnx")
    hr.Trainer(path).export(trained := tmp_path / "trained.onnx")
    assert onnx.load(saved).metadata_props == model.metadata_props
    assert onnx.load(trained).metadata_props == model.metadata_props


def test_a_model_keeps_the_graph_as_it_was():
    graph, weights = hr.Graph(), np.ones(100, np.float32)
    x = graph.input("x", np.float32, [])
    graph.output(x * graph.constant(weights))
    weights[:] = 0
    model = hr.Model(graph)
    graph.output(x + 1)
    assert [output.sum() for output in model.run([2.0])] == [200]


def test_mistakes(tmp_path):
    graph = hr.Graph()
    count = graph.input("count", np.int32, [2])
    with pytest.raises(hr.InputError, match=r"cannot hold 0\.5"):
        count * 0.5
    with pytest.raises(hr.ModelError, match="already has a value named"):
        graph.input("count", np.int32, [])
    with pytest.raises(hr.ModelError, match="not part of this graph"):
        hr.Graph().op("Abs", count)
    with pytest.raises(hr.InputError, match="not a tensor element type"):
        graph.input("wave", complex, [])
    with pytest.raises(hr.ModelError, match="no outputs"):
        hr.Model(graph)
    graph.output(graph.op("Add", count, [1, 2, 3], name="sum"))
    (path := tmp_path / "kept.onnx").write_text("before")
    with pytest.raises(hr.ModelError, match=r'node "sum".*int32 and int64'):
        graph.save(path)
    with pytest.raises(hr.InputError, match=r"end the name in \.onnx"):
        graph.save(tmp_path / "other.TFLITE")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["before"]
