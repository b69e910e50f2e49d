"""A model's chosen outputs, its metadata, and weights that a run replaces."""

import numpy as np
import onnx
import pytest
from onnx import helper
from support import assert_close, load, make_model, node, normal, spec

import headrace as hr

X, W, BIAS = normal(3, 4), normal(4, 2, seed=1), np.float32([1, -1])


def layered():
    nodes = [
        node("MatMul", ["x", "w"], ["product"]),
        node("Add", ["product", "bias"], ["total"]),
        node("Relu", ["total"], ["y"]),
        node("Gather", ["y", "index"], ["picked"]),
    ]
    inputs = [
        spec("x", ["n", 4]),
        spec("index", [], np.int64),
        spec("w", [4, 2]),
        spec("bias", [2]),
    ]
    outputs = [spec("y", ["n", 2]), spec("picked", [2])]
    return make_model(nodes, inputs, outputs, {"w": W, "bias": BIAS})


def test_inner_values_can_be_outputs_and_need_only_their_own_inputs():
    model = load(layered(), outputs=["y", "product"])
    assert [each.name for each in model.inputs] == ["x"]
    described = [(each.name, each.dtype, each.shape[1]) for each in model.outputs]
    assert described == [("y", np.float32, 2), ("product", np.float32, 2)]
    assert_close(model.run([X]), [np.maximum(X @ W + BIAS, 0), X @ W])


def test_a_part_that_is_not_chosen_may_be_unsupported():
    model = layered()
    model.graph.node.append(node("Unheard", ["y"], ["z"]))
    model.graph.output.append(spec("z"))
    assert_close(load(model, outputs=["product"]).run([X]), [X @ W])


@pytest.mark.parametrize(
    ("outputs", "message"), [(["absent"], "absent"), (["y", "y"], "twice"), ([], "outputs")]
)
def test_a_bad_choice_is_refused(outputs, message):
    with pytest.raises(hr.Error, match=message):
        load(layered(), outputs=outputs)


def test_the_cache_tells_choices_apart(tmp_path):
    onnx.save(layered(), tmp_path / "m.onnx")
    for name, expected in [("product", X @ W), ("total", X @ W + BIAS)] * 2:
        model = hr.Model(tmp_path / "m.onnx", outputs=[name], cache_dir=tmp_path / "cache")
        assert_close(model.run([X]), [expected])
    assert model.stats()["cache_hits"] == 1


def test_metadata(tmp_path):
    model = layered()
    assert load(model).metadata == {}
    helper.set_model_props(model, {"character": "a\n語", "empty": ""})
    onnx.save(model, tmp_path / "m.onnx")
    for source in (
        tmp_path / "m.onnx",
        model.SerializeToString(),
        hr.Graph.load(tmp_path / "m.onnx"),
    ):
        assert hr.Model(source).metadata == {"character": "a\n語", "empty": ""}


def test_each_run_has_the_weights_that_it_was_given():
    model = load(layered(), outputs=["total"])
    for given in [{}, {"w": 2 * W}, {"w": 3 * W}, {"bias": -BIAS}, {"w": -W, "bias": 0 * BIAS}, {}]:
        expected = [X @ given.get("w", W) + given.get("bias", BIAS)]
        assert_close(model.run({"x": X} | given), expected)
        assert_close(model.run_async({"x": X} | given).result(), expected)
    with pytest.raises(hr.InputError, match='"w"'):
        model.run({"x": X, "w": W.T})


def test_a_weight_that_could_be_replaced_costs_nothing():
    unlisted = layered()
    del unlisted.graph.input[2:]
    models = load(layered()), load(unlisted)
    for model in models:
        model.run([X, 0])
    assert models[0].stats() == models[1].stats()
    with pytest.raises(hr.InputError, match='"w"'):
        models[1].run({"x": X, "index": 0, "w": W})
