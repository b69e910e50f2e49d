"""TFLite and circle files as such: their storage, their metadata, and what is wrong with them."""

import json
import struct

import flatbuffers
import numpy as np
import onnx
import onnxruntime
import pytest
from flatbuffers import flexbuffers
from support import assert_close, normal
from tflite_files import (
    RELU,
    SAME,
    File,
    Table,
    Tensor,
    assert_matches_litert,
    fed,
    filled,
    i32,
    made,
    one_operator,
    schema,
    window,
)

import headrace as hr

each = pytest.mark.parametrize


def network():
    """Its batch and its image's size are open."""
    file, x = (
        File(),
        fed(normal(1, 9, 9, 3), name="image", fields={"shapeSignature": [-1, -1, -1, 3]}),
    )
    like = {"shape": (1, 5, 5, 40), "fields": {"shapeSignature": [-1, -1, -1, 40]}}
    x = file.op(
        "CONV_2D", x, normal(40, 3, 3, 3), normal(40), out=made(**like), **window(SAME, (2, 2))
    )
    y = file.op(
        "DEPTHWISE_CONV_2D",
        x,
        normal(1, 3, 3, 40),
        normal(40),
        out=made(**like),
        **window(SAME, (1, 1), (2, 2)),
        fused_activation_function=RELU,
    )
    y = file.op(
        "MAX_POOL_2D",
        file.op("ADD", x, y),
        **window(dilations=None),
        filter_height=2,
        filter_width=2,
    )
    y = file.op("RESIZE_BILINEAR", y, i32(4, 4), half_pixel_centers=True)
    y = file.op("FULLY_CONNECTED", file.op("MEAN", y, i32(1, 2)), normal(7, 40) / 99, normal(7))
    return file.outputs(file.op("SOFTMAX", y, out=made(name="scores"), beta=1.0))


def test_open_sizes_no_transposes_and_a_copy_in_onnx(tmp_path, command):
    feeds = [normal(1, 9, 9, 3)], [normal(3, 12, 7, 3)]
    model = assert_matches_litert(network(), *feeds)
    assert model.inputs == [hr.TensorSpec("image", np.float32, [None, None, None, 3])]
    (tmp_path / "misnamed.onnx").write_bytes(network().bytes())
    plan = command("inspect", "misnamed.onnx", "--plan", "--shape", "image=2x9x9x3").stdout
    assert "format       tflite" in plan
    assert "DEPTHWISE_CONV_2D 1" in plan
    assert "transpose" not in plan

    hr.Graph.load(tmp_path / "misnamed.onnx").save(tmp_path / "saved.onnx")
    onnx.checker.check_model(tmp_path / "saved.onnx", full_check=True)
    for feed in feeds:
        session = onnxruntime.InferenceSession(tmp_path / "saved.onnx")
        assert_close(session.run(["scores"], {"image": feed[0]}), model.run(feed))


def test_names_that_repeat_and_outputs_that_are_inputs_or_constants():
    file, x = File(), fed(normal(2), name="x")
    y = file.op("ADD", x, fed(normal(2, seed=1), name="x"), out=made(name=""))
    model = assert_matches_litert(file.outputs(y, x, y, Tensor(normal(3), name="x")))
    assert len({spec.name for spec in model.inputs + model.outputs}) == 6


def with_data_at_the_end(file, skew):
    buffers = [buffer for buffer in file.model.buffers if buffer.data is not None]
    tail = bytes(skew)
    for buffer in buffers:
        data, buffer.data = buffer.data.tobytes(), None
        buffer.offset, buffer.size, tail = 4096 + len(tail), len(data), tail + data
    return file.bytes().ljust(4096, b"\0") + tail


@each("skew, columns", [(0, 5), (1, 5), (0, 2000), (3, 2000)])
def test_buffers_past_the_flatbuffer(tmp_path, skew, columns):
    x, w = normal(2, 600), normal(columns, 600)
    content = with_data_at_the_end(one_operator("FULLY_CONNECTED", fed(x), w), skew)
    (tmp_path / "model").write_bytes(content)
    assert_close(hr.Model(tmp_path / "model").run([x]), [x @ w.T])
    with pytest.raises(hr.ModelError, match="cut off after"):
        hr.Model(content[:-1])


def test_sparse_weights():
    def level(size=0, starts=None, indices=None):
        if starts is None:
            return schema.DimensionMetadataT(denseSize=size)
        return schema.DimensionMetadataT(
            1, 0, 1, schema.Int32VectorT(starts), 3, schema.Uint8VectorT(indices)
        )

    levels = [level(2), level(0, [0, 1, 3], [1, 0, 1]), level(2)]
    sparsity = schema.SparsityParametersT([0, 1, 2], [1], levels)
    values = Tensor(np.float32([1, 2, 3, 4, 5, 6]), shape=(2, 4), fields={"sparsity": sparsity})
    file = one_operator("DENSIFY", values)
    assert assert_matches_litert(file).run([])[0].tolist() == [[0, 0, 1, 2], [3, 4, 5, 6]]
    levels[1].arrayIndices.values[0] = 2
    with pytest.raises(hr.ModelError, match="sparse layout does not fit"):
        hr.Model(file.bytes())


def run_circle(code, tag, options, *inputs, **out):
    file = one_operator("ADD", *inputs, out=made(**out))
    filled(file.model.operatorCodes[0], deprecated_builtin_code=code, builtin_code=0)
    filled(file.table.operators[0], builtin_options_type=tag, builtin_options=Table(*options))
    file.model.version = 0
    return hr.Model(file.bytes(b"CIR0")).run(file.feed)[0]


def test_circles_normalisations():
    x, scale, shift = normal(2, 3, 4, 5), normal(5), normal(5, seed=1)
    normed = (x - x.mean((1, 2), keepdims=True)) / np.sqrt(x.var((1, 2), keepdims=True) + 0.5)
    actual = run_circle(-2, 254, [np.float32(0.5), np.int8(RELU)], fed(x), scale, shift)
    assert_close(actual, np.maximum(normed * scale + shift, 0))
    expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * scale
    assert_close(run_circle(-6, 250, [np.float32(0.5)], fed(x), scale), expected)


def test_circles_rotation():
    x, angles = normal(1, 2, 3, 8), normal(3, 4, seed=1)
    halves = (x[..., :4] + 1j * x[..., 4:]) * np.exp(1j * angles)
    wide = np.tile(angles, 2)
    actual = run_circle(-7, 249, [np.int32(0)], fed(x), np.sin(wide), np.cos(wide))
    assert_close(actual, np.concatenate([halves.real, halves.imag], -1))
    wide = angles.repeat(2, -1)
    actual = run_circle(-7, 249, [np.int32(1)], fed(x), np.sin(wide), np.cos(wide))
    assert_close(actual, (x.view(np.complex64) * np.exp(1j * angles)).view(np.float32))


@each("time_major", [False, True])
def test_circles_gru(time_major):
    x, start = normal(4, 2, 3), normal(2, 5, seed=1)
    w, b, u, c = normal(15, 3), normal(15), normal(15, 5, seed=2), normal(15, seed=3)
    states = [start]
    for row in x:
        given, kept = np.split(row @ w.T + b, 3, 1), np.split(states[-1] @ u.T + c, 3, 1)
        update, reset = (1 / (1 + np.exp(-given[i] - kept[i])) for i in (0, 1))
        states.append(update * states[-1] + (1 - update) * np.tanh(given[2] + reset * kept[2]))
    order = (0, 1, 2) if time_major else (1, 0, 2)
    for all_steps, expected in [(True, np.stack(states[1:]).transpose(order)), (False, states[-1])]:
        options = np.int8(0), np.int8(all_steps), np.int8(time_major)
        assert_close(
            run_circle(-5, 251, options, fed(x.transpose(order)), w, b, u, c, start), expected
        )


def test_inspect_shows_training_metadata(tmp_path, command):
    adam = Table(*np.float32([0.01, 0.9, 0.999, 1e-7]))
    training = Table(
        np.int32(1),
        np.int8(1),
        np.int8(2),
        adam,
        np.int8(1),
        np.int8(2),
        Table(np.int8(1)),
        np.int32(5),
        np.int32(32),
        np.int8(1),
        i32(4, 6),
    )
    builder, file = flatbuffers.Builder(0), network()
    builder.Finish(training.Pack(builder), b"CTR0")
    file.model.metadata = [schema.MetadataT("CIRCLE_TRAINING", len(file.model.buffers))]
    file.model.buffers.append(schema.BufferT(np.frombuffer(builder.Output(), np.uint8)))
    (tmp_path / "model").write_bytes(file.bytes(b"CIR0"))
    shown = json.loads(command("inspect", "model", "--json").stdout)
    assert shown["format"] == "circle"
    assert shown["training"] == {
        "optimizer": "adam",
        "learning_rate": 0.01,
        "beta_1": 0.9,
        "beta_2": 0.999,
        "epsilon": 1e-7,
        "loss": "categorical_crossentropy",
        "from_logits": True,
        "loss_reduction": "sum",
        "epochs": 5,
        "batch_size": 32,
        "trainable_ops": [4, 6],
    }
    assert "training     optimizer adam, learning_rate 0.01" in command("inspect", "model").stdout


def test_a_registered_operator_gets_its_options():
    file = one_operator("my.Scale", fed(normal(3)))
    options = flexbuffers.Dumps({"by": 2.5, "axes": [1, 2], "mode": "fast"})
    file.table.operators[0].customOptions = list(options)
    seen = []
    hr.register_operator(
        "tflite", "my.Scale", lambda x, **given: seen.append(given) or x * given["by"]
    )
    assert_close(hr.Model(file.bytes()).run(file.feed), [normal(3) * 2.5])
    assert seen == [{"by": 2.5, "axes": [1, 2], "mode": "fast"}]


def test_all_that_is_lacking_is_listed_together():
    file, x = File(), fed(normal(3))
    for op in ["Unheard\x1bOf", "LSH_PROJECTION", "TANH", "SKIP_GRAM", "SKIP_GRAM"]:
        x = file.op(op, x)
    file.outputs(x, file.op("RESHAPE", file.op("CAST", x, out=made("string")), i32(3), out=made()))
    with pytest.raises(hr.ModelError) as caught:
        hr.Model(file.bytes())
    for part in [
        r"Unheard\x1bOf",
        "LSH_PROJECTION",
        '"SKIP_GRAM:3" and 1 more',
        "CAST with strings",
    ]:
        assert part.lower() in str(caught.value).lower()


@each(
    "place, fields, message",
    [
        ("operator", {"inputs": [0, 99]}, "operator 0: it refers to tensor 99, but there are 3"),
        ("operator", {"inputs": [-2, 1]}, "tensor -2"),
        ("operator", {"inputs": [0]}, '"ADD:0": it lacks input 1'),
        ("operator", {"inputs": [0, 2]}, "nothing before it makes"),
        ("operator", {"outputs": [3]}, "tensor 3"),
        ("operator", {"opcode_index": 1}, "operator code 1"),
        ("tensor", {"buffer": 7}, "tensor 1: it refers to buffer 7"),
        ("tensor", {"shape": [4]}, "12 bytes of data, but needs 16"),
        ("tensor", {"shape": [2**31 - 1] * 4}, "tensor 1"),
        ("tensor", {"shape": [-3]}, "tensor 1"),
        ("graph", {"outputs": [5]}, "tensor 5"),
        ("model", {"subgraphs": []}, "holds no graph"),
        ("model", {"version": 4}, "version 4"),
    ],
)
def test_every_index_is_checked(place, fields, message):
    file = one_operator("ADD", fed(normal(3)), normal(3))
    tables = {
        "operator": file.table.operators[0],
        "tensor": file.table.tensors[1],
        "graph": file.table,
        "model": file.model,
    }
    filled(tables[place], **fields)
    with pytest.raises(hr.ModelError, match=message):
        hr.Model(file.bytes())


def test_subgraphs_that_call_themselves_are_refused():
    file = one_operator(
        "IF", fed(np.array([True])), out=made(bool), then_subgraph_index=0, else_subgraph_index=0
    )
    file.table.operators[0].inputs = [0, 0]
    with pytest.raises(hr.ModelError, match="more than 32 deep"):
        hr.Model(file.bytes())


def test_damage_anywhere_gives_an_error_or_a_model():
    file, random = network(), np.random.default_rng(0)
    content, refused = file.bytes(), 0
    for size in range(8, len(content), 97):
        with pytest.raises(hr.ModelError):
            hr.Model(content[:size])
    for _ in range(1500):
        damaged = bytearray(content)
        word = random.choice([0, 1, 3, 40, -1, 2**31 - 1, random.integers(2**16)])
        struct.pack_into("<i", damaged, 4 * random.integers(len(content) // 4), word)
        try:
            hr.Model(damaged).run(file.feed)
        except hr.Error:
            refused += 1
    assert refused > 100


def test_an_output_of_strings_that_no_operator_makes():
    file = one_operator("NEG", fed(np.float32([1])))
    table = file.model.subgraphs[0]
    table.operators.clear()
    table.tensors[table.outputs[0]].type = 5
    with pytest.raises(hr.ModelError, match="does not support a graph with strings"):
        hr.Model(file.bytes())
