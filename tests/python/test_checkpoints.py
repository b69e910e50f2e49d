import json
import re
import struct

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
from support import assert_close, make_model, node, spec
from trainers import LABELS, ROWS, TARGETS, X, changed, linear, network, normalising

import headrace as hr


def make(**options):
    schedule = hr.Schedule("cosine", 20, warmup=3)
    return hr.Trainer(network(), **{"batch_size": 4, "schedule": schedule, "seed": 7} | options)


@pytest.mark.parametrize(
    "options", [{}, {"accumulate": 4}, {"optimizer": hr.SGD(0.1, 0.9)}, {"lora": hr.LoRA()}]
)
@pytest.mark.parametrize("steps", [5, 7])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, options, steps):
    whole, first, losses = make(**options), make(**options), []
    history = whole.fit(X, LABELS, epochs=3, validation=0.1)
    first.fit(
        X,
        LABELS,
        epochs=3,
        validation=0.1,
        on_step=lambda loss: losses.append(loss) or len(losses) == steps,
    )
    first.save(tmp_path / "state")
    second = make(**options, seed=99)
    second.restore(tmp_path / "state")
    rest = second.fit(X, LABELS, epochs=3 - second.epochs_done, validation=0.1)
    assert not changed(whole.weights(), second.weights())
    assert rest["loss"][-2:] == history["loss"][-2:]


def test_it_is_a_safetensors_file(tmp_path):
    trainer = make()
    trainer.step(X, LABELS), trainer.save(path := tmp_path / "state")
    stored = safetensors.numpy.load_file(path)
    assert not changed(trainer.weights(), {k: v for k, v in stored.items() if "/" not in k})
    assert safetensors.safe_open(path, "np").metadata()["version"] == "1"


def test_version_1_still_opens(root):
    trainer, whole = (hr.Trainer(linear(), optimizer=hr.Adam(0.1)) for _ in range(2))
    trainer.restore(root / "tests/stored/checkpoint-1.safetensors")
    trainer.fit(ROWS, TARGETS, epochs=1), whole.fit(ROWS, TARGETS, epochs=3)
    np.testing.assert_allclose(trainer.weights()["w"], whole.weights()["w"], atol=1e-5)


FLAGS = np.float32(TARGETS > 0)


def scores(weights):
    """Of `normalising`, and its features."""
    x = (ROWS - weights["mean"]) / weights["std"]
    return 1 / (1 + np.exp(-(x @ weights["w"] + weights["b"]) * weights["output_std"])), x


def test_version_1_with_trained_constants_and_the_squared_error(root, tmp_path):
    """Its trainer took Sigmoid's loss to be mse, and stopped between the batches of an update."""
    path = root / "tests/stored/checkpoint-1-constants.safetensors"
    stored = safetensors.numpy.load_file(path)
    assert not np.allclose(stored["mean"], [1, 0, -1, 2], atol=1e-2)
    y, x = scores(stored)
    slopes = 2 * (y - FLAGS) * y * (1 - y) * stored["output_std"] / FLAGS.size
    gradient = (stored["optimizer/sum/w"] + 10 * x.T @ slopes) / 15
    expected = stored["w"] - 0.5 * (0.9 * stored["optimizer/first/w"] + gradient)

    def resumed(path):
        trainer = hr.Trainer(normalising(), optimizer=hr.SGD(0.5, 0.9), accumulate=2)
        trainer.evaluate(ROWS, FLAGS)
        trainer.restore(path)
        return trainer

    resumed(path).save(tmp_path / "again")
    for trainer in [resumed(path), resumed(tmp_path / "again")]:
        assert trainer.step(ROWS, FLAGS) == pytest.approx(np.mean((y - FLAGS) ** 2), rel=1e-5)
        weights = trainer.weights()
        assert_close(weights["w"], expected)
        assert changed({name: stored[name] for name in weights}, weights) == {"w", "b"}
        trainer.export(tmp_path / "tuned.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "tuned.onnx")
        assert_close(session.run(None, {"x": ROWS})[0], scores(weights)[0])

    fresh = hr.Trainer(normalising(), optimizer=hr.SGD(0.5, 0.9))
    fresh.save(tmp_path / "fresh")
    trainer.restore(tmp_path / "fresh")
    assert not changed(fresh.weights(), trainer.weights())
    assert trainer.evaluate(ROWS, FLAGS) == fresh.evaluate(ROWS, FLAGS)


def test_version_1_goes_back_to_the_constants_of_its_best_epoch(root):
    path = root / "tests/stored/checkpoint-1-constants.safetensors"
    trainer = hr.Trainer(normalising(), optimizer=hr.SGD(0.5, 0.9), accumulate=2, batch_size=5)
    trainer.restore(path)
    trainer.fit(ROWS, FLAGS, validation=(ROWS, 1 - FLAGS), patience=1)
    stored, weights = safetensors.numpy.load_file(path), trainer.weights()
    assert not changed({name: stored[f"optimizer/best/{name}"] for name in weights}, weights)


def test_version_1_whose_last_layer_was_a_constant(root):
    path = root / "tests/stored/checkpoint-1-last-layer.safetensors"
    trainer = hr.Trainer(normalising(), trainable=1)
    expected = trainer.weights() | {"output_std": safetensors.numpy.load_file(path)["output_std"]}
    trainer.restore(path)
    loss = np.mean((scores(expected)[0] - FLAGS) ** 2)
    assert trainer.step(ROWS, FLAGS) == pytest.approx(loss, rel=1e-5)
    assert changed(expected, trainer.weights()) == {"w", "b"}


def test_a_crash_while_saving_leaves_the_last_checkpoint(tmp_path, python, root):
    script = """
        import resource, signal
        from trainers import *
        trainer = hr.Trainer(network())
        trainer.save("state")
        if (child := os.fork()) == 0:
            trainer.step(X, LABELS)
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
            trainer.save("state")
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGXFSZ)
    """
    assert python(script, PYTHONPATH=str(root / "tests/python")) == "True"
    trainer = make()
    trainer.step(X, LABELS), trainer.restore(tmp_path / "state")
    assert not changed(make().weights(), trainer.weights())


def with_version(data, version):
    (length,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + length])
    header["__metadata__"]["version"] = version
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data[8 + length :]


@pytest.mark.parametrize(
    ("maker", "spoil", "message"),
    [
        (lambda: hr.Trainer(linear()), bytes, "checkpoint of another model"),
        (lambda: make(classes=4), bytes, r'"head.b" is float32 \[4\] and not float32 \[3\]'),
        (lambda: make(trainable=1), bytes, "other trainable weights"),
        (lambda: make(optimizer=hr.SGD()), bytes, "made with SGD, but this trainer has Adam"),
        (make, lambda data: data[:-9], "cut off"),
        (make, lambda data: data[:-9] + b"x" + data[-8:], "damaged"),
        (make, lambda data: re.sub(rb'"shape":\[\d,\d', b'"shape":[1.5', data), "a whole number"),
        (make, lambda data: data.replace(b'"head.b"', b'"head.c"'), "it is damaged"),
        (make, lambda data: data.replace(b'"shape":[3,64]', b'"shape":[64,3]'), "it is damaged"),
        (make, lambda data: data.replace(b"header_checksum", b"header_checksun"), "it is damaged"),
        (make, lambda data: b"", "not a safetensors file"),
        (make, lambda data: with_version(data, "2"), 'version "2".*upgrade'),
        (make, lambda data: safetensors.numpy.save({"w": ROWS}), "not a Headrace checkpoint"),
    ],
)
def test_a_wrong_checkpoint_changes_nothing(tmp_path, maker, spoil, message):
    maker().save(path := tmp_path / "state")
    path.write_bytes(spoil(path.read_bytes()))
    trainer = make()
    trainer.step(X, LABELS)
    before = trainer.weights()
    with pytest.raises(hr.InputError, match=message):
        trainer.restore(path)
    assert not changed(before, trainer.weights())


def test_batches_that_wait_need_their_sums(tmp_path):
    waiting = hr.Trainer(linear(), optimizer=hr.SGD(), accumulate=2)
    waiting.step(ROWS, TARGETS), waiting.save(path := tmp_path / "state")
    stored = {k.replace("/sum/", "/best/"): v for k, v in safetensors.numpy.load_file(path).items()}
    metadata = safetensors.safe_open(path, "np").metadata()
    safetensors.numpy.save_file(stored, tmp_path / "renamed", metadata)
    with pytest.raises(hr.InputError, match="its position is damaged"):
        hr.Trainer(linear(), optimizer=hr.SGD()).restore(tmp_path / "renamed")


def test_other_frozen_weights_are_another_model(tmp_path):
    trained = make()
    trained.step(X, LABELS), trained.export(tmp_path / "other.onnx")
    make(trainable=1).save(tmp_path / "state")
    with pytest.raises(hr.InputError, match="frozen weights differ"):
        hr.Trainer(tmp_path / "other.onnx", trainable=1).restore(tmp_path / "state")


@pytest.mark.parametrize(("code", "scale"), [(2, 1), (1, 2)])
def test_other_quantised_weights_are_another_model(tmp_path, code, scale):
    def trainer(code, scale):
        nodes = [node("DequantizeLinear", ["codes", "scale"], ["w"])]
        nodes += [node("MatMul", ["x", "w"], ["t"]), node("MatMul", ["t", "head"], ["y"])]
        weights = {"codes": np.full((4, 4), code, np.int8), "scale": np.float32(scale)}
        weights["head"] = np.ones((4, 2), np.float32)
        model = make_model(nodes, [spec("x", ["n", 4])], [spec("y", ["n", 2])], weights)
        return hr.Trainer(model.SerializeToString(), loss="mse")

    trainer(1, 1).save(path := tmp_path / "state")
    trainer(1, 1).restore(path)
    with pytest.raises(hr.InputError, match="quantised weights differ"):
        trainer(code, scale).restore(path)
