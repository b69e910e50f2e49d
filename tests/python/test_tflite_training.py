"""Training TFLite and circle files, and what LiteRT makes of the exports."""

import json

import flatbuffers
import numpy as np
import pytest
from support import integers, normal
from tflite_files import (
    RELU,
    TANH,
    VALID,
    File,
    LiteRT,
    Table,
    Tensor,
    fed,
    i32,
    made,
    one_operator,
    schema,
    state,
    window,
)
from trainers import changed, log_softmax

import headrace as hr

X, LABELS = normal(12, 6, 6, 2), integers(0, 3, 12)


def test_the_check_value_of_onert():
    x = np.float32([1, 2, 7, 8, 3, 4, 9, 1, 5, 6, 11, 2]).reshape(1, 3, 2, 2)
    weights = np.zeros((1, 2, 2, 4), np.float32), np.zeros(4, np.float32)
    file = one_operator("DEPTHWISE_CONV_2D", fed(x), *weights, depth_multiplier=2, **window(VALID))
    trainer = hr.Trainer(file.bytes(), loss="mse", optimizer=hr.SGD(0.01))
    target = np.float32([1, -4, 1, -3, 2, -2, 2, -4]).reshape(1, 2, 1, 4)
    losses = [trainer.step(x, target) for _ in range(4)]
    assert losses == pytest.approx([6.8750, 2.5275, 1.6320, 1.1701], abs=1e-4)


def network():
    """Converters let equal tensors share a buffer, as the two biases do."""
    file, zeros = File(), np.zeros(3, np.float32)
    first = Tensor(normal(3, 3, 3, 2) / 4, name="first"), Tensor(zeros, name="first_bias")
    y = file.op(
        "CONV_2D",
        fed(X[:1]),
        *first,
        out=made(shape=(1, 4, 4, 3)),
        fused_activation_function=RELU,
        **window(VALID),
    )
    y = file.op("RESHAPE", y, i32(1, 48), out=made(shape=(1, 48)))
    shared = {"buffer": file.table.tensors[2].buffer}
    last = Tensor(normal(3, 48) / 7, name="last"), Tensor(zeros, name="last_bias", fields=shared)
    y = file.op("FULLY_CONNECTED", y, *last, out=made(shape=(1, 3)))
    y = file.op("RESHAPE", y, i32(1, 3))
    return file.outputs(file.op("SOFTMAX", y, beta=1.0))


def litert_loss(content, x=X):
    outputs = [LiteRT(content).run([sample[None]])[0] for sample in x]
    return -log_softmax(np.log(np.concatenate(outputs)))[range(12), LABELS].mean()


@pytest.mark.parametrize(
    "options", [{}, {"trainable": 1}, {"classes": 5}, {"lora": hr.LoRA("last")}]
)
def test_litert_runs_the_export(tmp_path, options):
    (path := tmp_path / "model.tflite").write_bytes(network().bytes())
    trainer = hr.Trainer(path, optimizer=hr.Adam(0.02), **options)
    history = trainer.fit(X, LABELS, epochs=8)
    trainer.export(path), trainer.export(tmp_path / "model.onnx")
    loss = trainer.evaluate(X, LABELS)["loss"]
    assert (
        litert_loss(path.read_bytes()) == pytest.approx(loss, rel=1e-4)
        and loss < history["loss"][0]
    )
    assert hr.Model(path).outputs[0].shape == [1, options.get("classes", 3)]
    assert hr.Trainer(tmp_path / "model.onnx").evaluate(X, LABELS)["loss"] == pytest.approx(
        loss, rel=1e-4
    )
    with pytest.raises(hr.InputError, match=r"end the name in \.tflite"):
        trainer.export(tmp_path / "model.circle")


def test_an_export_keeps_the_names_of_its_classes(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(network().bytes())
    loss = litert_loss(path.read_bytes())
    for names in (["a", "b", "c"], ["one", "two", "three"]):
        hr.Trainer(path).export(path, class_names=names)
        assert hr.Trainer(path).class_names == names
        assert litert_loss(path.read_bytes()) == loss
        stored = schema.ModelT.InitFromPackedBuf(path.read_bytes())
        [entry] = stored.metadata
        assert entry.name == b"headrace.data"
        assert json.loads(bytes(stored.buffers[entry.buffer].data))["classes"] == names


def test_a_sequence_starts_from_the_initial_state(tmp_path):
    file, x = File(), normal(12, 4, 2)
    weights = normal(3, 2), normal(3, 3, seed=1), normal(3)
    y = file.op(
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        fed(x[:1]),
        *weights,
        state(1, 3),
        out=made(shape=(1, 4, 3)),
        fused_activation_function=TANH,
    )
    y = file.op("MEAN", y, i32(1), out=made(shape=(1, 3)))
    trainer = hr.Trainer(
        file.outputs(file.op("SOFTMAX", y, beta=1.0)).bytes(), optimizer=hr.Adam(0.05)
    )
    before = trainer.weights()
    trainer.fit(x, LABELS, epochs=3), trainer.export(path := tmp_path / "model.tflite")
    assert len(changed(before, trainer.weights())) == 3
    assert litert_loss(path.read_bytes(), x) == pytest.approx(
        trainer.evaluate(x, LABELS)["loss"], rel=1e-4
    )


def test_a_package_brings_its_training_metadata(tmp_path):
    sgd, loss = (np.int8(0), np.int8(1), Table(np.float32(0.25))), (np.int8(2), np.int8(3), Table())
    training = Table(np.int32(1), *sgd, *loss, np.int32(2), np.int32(12), np.int8(1), i32(2, 4))
    builder, file = flatbuffers.Builder(0), network()
    builder.Finish(training.Pack(builder), b"CTR0")
    file.model.metadata = [schema.MetadataT("CIRCLE_TRAINING", len(file.model.buffers))]
    file.model.buffers.append(schema.BufferT(np.frombuffer(builder.Output(), np.uint8)))
    (tmp_path / "metadata").mkdir(), (tmp_path / "m.circle").write_bytes(file.bytes(b"CIR0"))
    manifest = {
        "major-version": "1",
        "minor-version": "0",
        "patch-version": "0",
        "models": ["m.circle"],
        "model-types": ["circle"],
    }
    (tmp_path / "metadata/MANIFEST").write_text(json.dumps(manifest))

    # Its sum is over the 12 samples' means.
    trainer, targets = hr.Trainer(tmp_path), np.eye(3)[LABELS]
    plain = hr.Trainer(network().bytes(), loss="mse", optimizer=hr.SGD(0.25 * 12), trainable=1)
    expected = [12 * plain.step(X, targets) for _ in range(2)]
    assert trainer.batch_size == 12 and trainer.fit(X, targets)["loss"] == pytest.approx(
        expected, rel=1e-5
    )
    trainer.export(tmp_path / "tuned.circle")
    again = hr.Trainer(tmp_path / "tuned.circle", batch_size=5)
    assert not changed(trainer.weights(), again.weights()) and again.batch_size == 5
    assert again.gradients(X, targets).keys() == {"last", "last_bias"}
