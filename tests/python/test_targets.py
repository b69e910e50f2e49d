"""The loss that targets imply, and labels that are left out."""

import numpy as np
import pytest
from support import assert_close, integers, normal
from trainers import ROWS, TARGETS, B, W, changed, linear, log_softmax

import headrace as hr

each = pytest.mark.parametrize
Z, FLAGS = ROWS.astype(float) @ W + B, TARGETS > 0
SHARES = 1 / (1 + np.exp(-Z))


def binary_entropy(z, y):
    return np.mean(np.logaddexp(0, z) - z * y)


@each("dtype", [bool, np.int64, np.float32])
@each(
    ("ending", "same"),
    [
        (lambda g, y: y, lambda z: z),
        (lambda g, y: g.op("Unsqueeze", y, np.array([1])), lambda z: z),
        (lambda g, y: g.op("Gather", y, np.int64(1), axis=1), lambda z: z[:, 1]),
        (lambda g, y: g.op("Concat", y, y, axis=1), lambda z: np.hstack([z, z])),
        (lambda g, y: g.op("Cast", y, to=11), lambda z: z),
    ],
)
def test_a_sigmoid_with_labels_gets_binary_cross_entropy(ending, same, dtype):
    graph = hr.Graph()
    graph.output(ending(graph, graph.op("Sigmoid", graph.input("x", "f", [1, 4]) @ W + B)))
    trainer, y = hr.Trainer(graph), same(FLAGS).astype(dtype)
    loss = binary_entropy(same(Z), y)
    expected = {"loss": loss, "accuracy": np.mean((same(Z) > 0) == y)}
    assert trainer.evaluate(ROWS, y) == pytest.approx(expected, rel=1e-5)
    assert trainer.step(ROWS, y) == pytest.approx(loss, rel=1e-5)


def test_the_first_targets_decide_the_loss_for_good(tmp_path):
    soft = np.vstack([FLAGS[:5], np.full((5, 3), 0.25)])
    squares, binary, restored = (
        hr.Trainer(linear("Sigmoid"), optimizer=hr.SGD(0), batch_size=5) for _ in range(3)
    )
    history = squares.fit(ROWS, soft, shuffle=False)
    assert history["loss"] == pytest.approx([np.mean((SHARES - soft) ** 2)], rel=1e-5)
    squares.save(tmp_path / "state")
    restored.restore(tmp_path / "state")
    for trainer in [squares, restored]:
        assert trainer.step(ROWS, FLAGS) == pytest.approx(np.mean((SHARES - FLAGS) ** 2), rel=1e-5)
    binary.step(ROWS, FLAGS)
    assert binary.step(ROWS, soft) == pytest.approx(binary_entropy(Z, soft), rel=1e-5)


TOKENS, LABELS = normal(6, 5, 4), integers(0, 3, 6, 5)
LABELS[0, 1:] = LABELS[2:4] = LABELS[5, 3] = -100


def tagger(**options):
    graph = hr.Graph()
    graph.output(graph.input("x", np.float32, ["n", "t", 4]) @ graph.constant(W, "w"))
    return hr.Trainer(graph, **options)


def by_hand(reduction="mean"):
    """The loss, its gradient and the accuracy, over the tokens that count."""
    x, y = TOKENS[LABELS >= 0], LABELS[LABELS >= 0]
    logs, count = log_softmax(x @ W), len(y) if reduction == "mean" else 1
    gradient = np.float32(x.T @ (np.exp(logs) - np.eye(3)[y]) / count)
    return -logs[range(len(y)), y].sum() / count, gradient, np.mean(logs.argmax(1) == y)


@each("device", ["cpu", "cuda"])
@each("reduction", ["mean", "sum"])
def test_ignored_labels_count_for_nothing_however_they_fall_into_batches(reduction, device):
    loss, gradient, accuracy = by_hand(reduction)
    options = {"reduction": reduction, "device": device, "batch_size": 2, "accumulate": 3}
    trainer = tagger(optimizer=hr.SGD(0.1), **options)
    expected = {"loss": loss, "accuracy": accuracy}
    assert trainer.evaluate(TOKENS, LABELS) == pytest.approx(expected, rel=1e-5)
    assert_close(trainer.gradients(TOKENS, LABELS)["w"], gradient)
    assert trainer.fit(TOKENS, LABELS, shuffle=False)["loss"] == pytest.approx([loss], rel=1e-5)
    assert_close(trainer.weights()["w"], W - 0.1 * gradient)


def test_batches_of_other_lengths_accumulate_by_their_labels():
    trainer = tagger(optimizer=hr.SGD(0.1), accumulate=2)
    trainer.step(TOKENS[:1, :2], LABELS[:1, :2])
    trainer.step(TOKENS[1:], LABELS[1:])
    assert_close(trainer.weights()["w"], W - 0.1 * by_hand()[1])


@each("accumulate", [1, 2])
def test_a_batch_with_no_label_teaches_nothing(accumulate):
    trainer, x, y = tagger(accumulate=accumulate), TOKENS[2:4], LABELS[2:4]
    before = trainer.weights()
    assert [trainer.step(x, y), trainer.step(x, y)] == [0, 0]
    assert not changed(before, trainer.weights())
    with pytest.raises(hr.InputError, match="all labels to train on are -100"):
        trainer.fit(x, y)
    with pytest.raises(hr.InputError, match="all labels to validate on are -100"):
        trainer.fit(TOKENS, LABELS, validation=(x, y))


def test_a_target_must_fit_the_outputs_type():
    with pytest.raises(hr.InputError, match="within the range of float32"):
        hr.Trainer(linear()).evaluate(ROWS, np.full((10, 3), 1e300))
