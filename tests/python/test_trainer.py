"""Losses, optimizers and the choice of weights, beside plain arithmetic."""

import numpy as np
import onnxruntime
import pytest
from profiles import table
from support import assert_close, integers, make_model, node, normal, spec
from trainers import LABELS, ROWS, TARGETS, B, W, X, changed, linear, log_softmax, network

import headrace as hr

each = pytest.mark.parametrize
CLASSES, Z = LABELS[:10], ROWS.astype(float) @ W + B
ONE_HOT = np.eye(3)[CLASSES]


def absolute_error():
    graph = hr.Graph()
    prediction, target = (graph.input(name, np.float32, ["n", 3]) for name in "pt")
    graph.output(graph.op("Abs", prediction - target))
    return graph


ENTROPY = -log_softmax(Z)[range(10), CLASSES], np.exp(log_softmax(Z)) - ONE_HOT
BINARY = np.logaddexp(0, Z) - Z * ONE_HOT, 1 / (1 + np.exp(-Z)) - ONE_HOT


@each("reduction", ["mean", "sum"])
@each(
    ("loss", "closing", "y", "expected"),
    [
        ("mse", None, TARGETS, ((Z - TARGETS) ** 2, 2 * (Z - TARGETS))),
        (None, None, TARGETS, ((Z - TARGETS) ** 2, 2 * (Z - TARGETS))),
        (None, None, CLASSES, ENTROPY),
        ("cross_entropy", None, ONE_HOT, ENTROPY),
        ("cross_entropy", "Softmax", CLASSES[:, None].astype(float), ENTROPY),
        (None, "LogSoftmax", ONE_HOT, ENTROPY),
        ("cross_entropy", "LogSoftmax", CLASSES.tolist(), ENTROPY),
        ("binary_cross_entropy", None, ONE_HOT, BINARY),
        ("binary_cross_entropy", "Sigmoid", ONE_HOT > 0, BINARY),
        (absolute_error(), None, TARGETS, (abs(Z - TARGETS), np.sign(Z - TARGETS))),
    ],
)
def test_losses(loss, closing, y, expected, reduction):
    terms, slopes = expected
    count = terms.size if reduction == "mean" else 1
    trainer = hr.Trainer(linear(closing), loss=loss, reduction=reduction, batch_size=4)
    assert trainer.evaluate(ROWS, y)["loss"] == pytest.approx(terms.sum() / count, rel=1e-5)
    assert_close(trainer.gradients(ROWS, y)["w"], np.float32(ROWS.T @ slopes / count))
    assert trainer.step(ROWS, y) == pytest.approx(terms.sum() / count, rel=1e-5)


def test_a_loss_with_a_batch_norm():
    graph = hr.Graph()
    prediction, target = (graph.input(name, np.float32, ["n", 3]) for name in "pt")
    error, rows = prediction - target, np.array([0])
    mean = graph.op("ReduceMean", error, rows, keepdims=0)
    variance = graph.op("ReduceMean", (error - mean) * (error - mean), rows, keepdims=0)
    y = graph.op("BatchNormalization", error, B, 2 * B, mean, variance)
    graph.output(y * y)
    loss = hr.Trainer(linear(), loss=graph).step(ROWS, TARGETS)
    assert loss == pytest.approx(np.mean(5 * B**2), rel=1e-4)


def test_new_classes_imply_cross_entropy():
    trainer = hr.Trainer(linear(), classes=3)
    scores = ROWS @ trainer.weights()["w"] + trainer.weights()["b"]
    expected = -log_softmax(scores)[range(10), CLASSES].mean()
    assert trainer.step(ROWS, ONE_HOT) == pytest.approx(expected, rel=1e-5)


def test_a_state_of_zeros_is_no_weight_but_a_carried_bias_is():
    graph = hr.Graph()
    x, body = graph.input("x", np.float32, [1, 4]), graph.subgraph()
    body.input("turn", np.int64, []), body.output(body.input("goes_on", bool, []), "still")
    state, bias = (body.input(name, np.float32, [1, 4]) for name in ["state", "carried"])
    body.output(body.op("Tanh", state + bias + x), "next"), body.output(bias, "same")
    zeros = [graph.constant(np.zeros((1, 4), "f"), name) for name in ["start", "bias"]]
    graph.output(graph.multi_op("Loop", np.int64(2), None, *zeros, outputs=2, body=body)[0])
    assert set(hr.Trainer(graph).gradients(ROWS, ROWS)) == {"bias"}


def test_a_saturated_softmax_still_learns():
    gradient = hr.Trainer(linear("Softmax")).gradients(1000 * ROWS, CLASSES)["b"]
    assert_close(gradient, np.float32(np.exp(log_softmax(1000 * ROWS @ W + B)) - ONE_HOT).mean(0))


def test_classes_for_each_pixel():
    graph, w = hr.Graph(), normal(6, 2, 1, 1)
    graph.output(graph.op("Conv", graph.input("x", np.float32, [1, 2, 6, 6]), w))
    labels, scores = integers(0, 6, 22, 6, 6), np.einsum("nchw,fc->nfhw", X, w[..., 0, 0])
    loss = -np.take_along_axis(log_softmax(scores, 1), labels[:, None], 1).mean()
    expected = {"loss": loss, "accuracy": np.mean(scores.argmax(1) == labels)}
    assert hr.Trainer(graph).evaluate(X, labels) == pytest.approx(expected, rel=1e-5)


def by_hand(optimizer, batches, factor=lambda step: 1, clip=np.inf):
    w, first, second = np.vstack([W, B]).astype(float), 0, 0
    for t, rows in enumerate(batches, 1):
        x, rate = np.c_[ROWS[rows], np.ones(len(ROWS[rows]))], optimizer.lr * factor(t - 1)
        g = x.T @ (2 * (x @ w - TARGETS[rows])) / TARGETS[rows].size
        g *= min(1, clip / np.linalg.norm(g))
        if isinstance(optimizer, hr.AdamW):
            w = w * (1 - rate * optimizer.weight_decay)
        else:
            g = g + optimizer.weight_decay * w
        if isinstance(optimizer, hr.SGD):
            first = step = optimizer.momentum * first + g
        else:
            a, b = optimizer.betas
            first, second = a * first + (1 - a) * g, b * second + (1 - b) * g * g
            step = first / (1 - a**t) / (np.sqrt(second / (1 - b**t)) + optimizer.eps)
        w = w - rate * step
    return w


def assert_weights(trainer, expected):
    np.testing.assert_allclose(np.vstack([trainer.weights()[n] for n in "wb"]), expected, atol=1e-5)


@each("dtype", [np.float32, np.float64])
@each(
    "optimizer",
    [
        hr.SGD(0.1),
        hr.SGD(0.1, 0.9, 0.1),
        hr.Adam(0.1),
        hr.Adam(0.1, (0.5, 0.9), 0.1, 0.2),
        hr.AdamW(0.1),
    ],
)
def test_optimizers_and_the_remainder_of_a_batch(optimizer, dtype):
    trainer = hr.Trainer(linear(dtype=dtype), optimizer=optimizer, batch_size=4)
    trainer.fit(ROWS, TARGETS, epochs=2, shuffle=False)
    assert_weights(trainer, by_hand(optimizer, [slice(0, 4), slice(4, 8), slice(8, 10)] * 2))


@each("accumulate", [1, 2])
def test_schedule_clipping_and_accumulation(accumulate):
    optimizer, schedule = hr.SGD(0.1, 0.5), hr.Schedule("linear", 4, warmup=2)
    options = {"batch_size": 6 // accumulate, "accumulate": accumulate, "clip_norm": 3}
    trainer = hr.Trainer(linear(), optimizer=optimizer, schedule=schedule, **options)
    trainer.fit(ROWS, TARGETS, epochs=2, shuffle=False)
    factors = [0.5, 1, 1, 0.5]
    assert_weights(
        trainer, by_hand(optimizer, [slice(0, 6), slice(6, 10)] * 2, factors.__getitem__, 3)
    )


def test_schedules():
    assert list(map(hr.Schedule("cosine", 2, final=0.2), range(4))) == pytest.approx(
        [1, 0.6, 0.2, 0.2]
    )
    assert list(map(hr.Schedule("step", 2, final=0.1), range(5))) == pytest.approx(
        [1, 1, 0.1, 0.1, 0.01]
    )


def test_dropping_the_remainder():
    trainer = hr.Trainer(linear(), optimizer=hr.SGD(0.1), batch_size=4)
    trainer.fit(ROWS, TARGETS, shuffle=False, drop_last=True)
    assert_weights(trainer, by_hand(hr.SGD(0.1), [slice(0, 4), slice(4, 8)]))


def test_each_epoch_sees_all_but_the_held_out_in_a_new_order():
    seen = []
    trainer = hr.Trainer(linear(), optimizer=hr.SGD(0), batch_size=3)
    history = trainer.fit(
        ROWS,
        TARGETS,
        epochs=2,
        validation=0.2,
        prepare=lambda x: seen.append(x[:, 0].tolist()) or x,
    )
    rows = [[ROWS[:, 0].tolist().index(value) for value in batch] for batch in seen[-8:]]
    first, second = ([row for batch in rows[at : at + 3] for row in batch] for at in (0, 4))
    assert first != second and sorted(first) == sorted(second) and rows[3] == rows[7]
    assert sorted(first + rows[3]) == list(range(10))
    errors = ((Z - TARGETS) ** 2).mean(1)
    assert history["loss"] == pytest.approx([errors[first].mean()] * 2, rel=1e-5)
    assert history["val_loss"] == pytest.approx([errors[rows[3]].mean()] * 2, rel=1e-5)


def test_early_stopping_keeps_the_best():
    trainer = hr.Trainer(linear(), optimizer=hr.SGD(0.1))
    history = trainer.fit(ROWS, TARGETS, epochs=50, validation=(ROWS, Z), patience=2)
    assert len(history["loss"]) == 3
    assert_weights(trainer, by_hand(hr.SGD(0.1), [slice(10)]))


def test_validation_that_is_not_finite_is_no_early_stop():
    with pytest.raises(hr.Error, match="validation loss is not finite after epoch 1"):
        hr.Trainer(linear()).fit(ROWS, TARGETS, validation=(ROWS * np.nan, Z), patience=2)


@each("batch", [1, 2, "n"])
def test_statistics_follow_the_batches(batch):
    trainer = hr.Trainer(network(batch), optimizer=hr.SGD(0))
    before = trainer.weights()
    trainer.gradients(X, LABELS), trainer.evaluate(X, LABELS)
    assert not changed(before, trainer.weights())
    trainer.step(X, LABELS)
    windows = np.lib.stride_tricks.sliding_window_view(X, (3, 3), (2, 3))
    z = np.einsum("nchwij,fcij->fnhw", windows, before["conv.w"]).reshape(4, -1)
    after = trainer.weights()
    assert changed(before, after) == {"norm.mean", "norm.variance"}
    assert_close(after["norm.mean"], 0.1 * z.mean(1))
    assert_close(after["norm.variance"], 0.9 + 0.1 * z.var(1, ddof=1))


def test_dropout_is_new_at_each_step_and_follows_the_seed():
    def masks(seed):
        graph, ones = hr.Graph(), np.ones((1, 20000), np.float32)
        x = graph.input("x", np.float32, [1, 20000]) * graph.constant(ones, "w")
        graph.output(graph.op("Dropout", x, np.float32(0.25)))
        trainer = hr.Trainer(graph, optimizer=hr.SGD(0), reduction="sum", seed=seed)
        assert trainer.evaluate(ones, ones)["loss"] == 0
        for _ in range(2):
            gradient = trainer.gradients(ones, 0 * ones)["w"]
            assert trainer.step(ones, 0 * ones) == pytest.approx(gradient.sum() / 2, rel=1e-4)
            np.testing.assert_allclose(np.unique(gradient), [0, 2 / 0.75**2], rtol=1e-6)
            yield gradient > 0

    first, second = masks(1)
    assert np.array_equal([first, second], list(masks(1)))
    assert first.mean() == pytest.approx(0.75, abs=0.01)
    for other in (second, next(masks(2)), np.roll(first, 1)):
        assert (first & other).mean() == pytest.approx(0.75**2, abs=0.015)


NORM = {"norm.scale", "norm.shift", "norm.mean", "norm.variance"}


@each(
    ("trainable", "expected"),
    [
        ("all", {"conv.w", "head.w", "head.b", *NORM}),
        (1, {"head.w", "head.b"}),
        (2, {"head.w", "head.b", *NORM}),
        (["conv", "*.b"], {"conv.w", "head.b"}),
        ("n*m", NORM),
    ],
)
def test_the_rest_stays_frozen(trainable, expected):
    trainer = hr.Trainer(network(), trainable=trainable)
    before = trainer.weights()
    trainer.fit(X, LABELS)
    assert changed(before, trainer.weights()) == expected


def test_aliases_are_weights_of_their_own_and_direct_uses_stay_tied():
    nodes = [node("Identity", ["a"], ["b"]), node("Sum", ["x", "a", "a", "b"], ["y"])]
    model = make_model(nodes, [spec("x", ["n", 3])], [spec("y", ["n", 3])], {"a": 0 * B})
    gradients = hr.Trainer(model.SerializeToString(), reduction="sum").gradients(
        B[None], 0 * B[None]
    )
    assert_close([gradients["a"], gradients["b"]], [4 * B, 2 * B])


def test_a_batch_of_one_value_leaves_the_statistics():
    graph = hr.Graph()
    x = graph.input("x", np.float32, ["n", 3])
    graph.output(graph.op("BatchNormalization", x, B, B, B, graph.constant(B * B, "variance")))
    trainer = hr.Trainer(graph)
    assert trainer.step(TARGETS[:1], TARGETS[:1]) == pytest.approx(
        np.mean((B - TARGETS[0]) ** 2), rel=1e-3
    )
    assert np.isfinite(list(trainer.weights().values())).all()
    assert_close(trainer.weights()["variance"], B * B)


@each(
    "options", [{}, {"classes": 5}, {"lora": hr.LoRA("head", 2, 4)}, {"classes": 4, "trainable": 0}]
)
def test_the_export_is_a_plain_model(tmp_path, options):
    trainer = hr.Trainer(network(), optimizer=hr.Adam(0.02), batch_size=8, **options)
    before = trainer.evaluate(X, LABELS)
    trainer.fit(X, LABELS, epochs=10)
    trainer.export(path := tmp_path / "tuned.onnx")
    session = onnxruntime.InferenceSession(path)
    assert session.get_inputs()[0].shape == [1, 2, 6, 6]
    assert session.get_outputs()[0].shape == [1, options.get("classes", 3)]
    scores = np.concatenate([session.run(None, {"x": x[None]})[0] for x in X])
    loss = -log_softmax(scores)[range(22), LABELS].mean()
    expected = {"loss": loss, "accuracy": np.mean(scores.argmax(1) == LABELS)}
    assert trainer.evaluate(X, LABELS) == pytest.approx(expected, rel=1e-4)
    assert loss < before["loss"] / 2


def test_lora_changes_a_weight_by_its_rank():
    trainer = hr.Trainer(linear(), lora=hr.LoRA(rank=1), optimizer=hr.Adam(0.1))
    trainer.fit(ROWS, TARGETS, epochs=5)
    assert np.linalg.matrix_rank(trainer.weights()["w"] - W, 1e-5) == 1
    assert np.array_equal(trainer.weights()["b"], B)


def test_a_weight_is_not_tied_to_a_node_of_its_name():
    product = node("MatMul", ["x", "dense"], ["y"], name="dense")
    ports = [spec("x", ["n", 4])], [spec("y", ["n", 3])]
    model = make_model([product], *ports, {"dense": W}).SerializeToString()
    assert hr.Trainer(model, classes=5).weights()["dense"].shape == (4, 5)
    adapted = hr.Trainer(model, lora=hr.LoRA("dense"))
    assert adapted.gradients(ROWS, TARGETS).keys() == {"dense.lora_a", "dense.lora_b"}


def test_an_encoder_gets_a_head_on_its_first_token():
    graph = hr.Graph()
    graph.output(
        graph.op("Gather", graph.constant(W, "table"), graph.input("ids", np.int64, ["n", "t"]))
    )
    trainer, ids = hr.Trainer(graph, classes=2, optimizer=hr.Adam(0.1)), integers(0, 4, 30, 5)
    trainer.fit(ids, ids[:, 0] % 2, epochs=30)
    assert trainer.evaluate(ids, ids[:, 0] % 2)["accuracy"] == 1


@each("options", [{"classes": 2}, {"lora": hr.LoRA()}])
@each(
    "product",
    [
        lambda graph, x: graph.op("Gemm", x, np.zeros((4, 0), np.float32), B),
        lambda graph, x: graph.op("Conv", x, np.float32(1), B),
        lambda graph, x: x @ graph.op("Transpose", W, perm=[0, 2, 1]),
    ],
)
def test_nothing_is_added_to_a_product_of_impossible_weights(product, options):
    graph = hr.Graph()
    graph.output(product(graph, graph.input("x", np.float32, ["n", 4])))
    with pytest.raises(hr.Error):
        hr.Trainer(graph, **options).step(ROWS, CLASSES % 2)


def test_half_precision_keeps_small_updates(tmp_path):
    trainer = hr.Trainer(linear(dtype=np.float16), optimizer=hr.SGD(1e-5))
    rows, before = ROWS.astype(np.float16), trainer.weights()["w"]
    trainer.fit(rows, TARGETS, epochs=300)
    trainer.export(tmp_path / "half.onnx")
    assert np.abs(trainer.weights()["w"] - before).max() > 2e-3
    (y,) = hr.Model(tmp_path / "half.onnx").run([rows])
    assert y.dtype == np.float16
    assert np.mean((y - TARGETS) ** 2) == pytest.approx(
        trainer.evaluate(rows, TARGETS)["loss"], rel=1e-3
    )


def test_a_constant_output_of_half_precision():
    graph, rows = linear(dtype=np.float16), ROWS.astype(np.float16)
    graph.output(graph.op("Neg", graph.constant(np.float16(2))), "fixed")
    loss = hr.Trainer(graph).step(rows, TARGETS)
    assert loss == pytest.approx(np.mean((Z - TARGETS) ** 2), rel=1e-2)


def test_several_inputs_and_outputs():
    graph = hr.Graph()
    z = (graph.input("a", np.float32, [1, 4]) - graph.input("b", np.float32, [1, 4])) @ W + B
    graph.output(z, "value"), graph.output(graph.op("Softmax", z), "kind")
    trainer = hr.Trainer(graph, loss=["mse", "cross_entropy"])
    squares, entropy = np.mean((Z - TARGETS) ** 2), ENTROPY[0].mean()
    only_kind = trainer.evaluate({"b": ROWS, "a": 2 * ROWS}, {"kind": CLASSES})
    assert only_kind["loss"] == pytest.approx(entropy, rel=1e-5)
    assert trainer.step([2 * ROWS, ROWS], [TARGETS, CLASSES]) == pytest.approx(
        squares + entropy, rel=1e-5
    )


def deep_network():
    graph = hr.Graph()
    x = graph.input("x", np.float32, ["n", 32])
    for i in range(24):
        x = x + graph.op(
            "Dropout", graph.op("Tanh", x @ (normal(32, 32, seed=i) / 9)), np.float32(0.1)
        )
    graph.output(x)
    return graph


def test_a_memory_budget_changes_no_bit():
    x, free = normal(1024, 32), hr.Trainer(deep_network(), batch_size=1024, threads=1)
    budget = free.compile().arena_bytes // 2
    tight = hr.Trainer(deep_network(), memory_budget=budget)
    assert [tight.step(x, x) for _ in range(2)] == [free.step(x, x) for _ in range(2)]
    assert not changed(free.weights(), tight.weights()) and tight.stats()["arena_bytes"] <= budget
    with pytest.raises(hr.InputError, match=r"at least \d+ bytes, but memory_budget is 1000"):
        hr.Trainer(deep_network(), memory_budget=1000).step(x, x)


def test_plans_are_cached_by_their_options(tmp_path):
    def train(**options):
        trainer = hr.Trainer(network(), cache_dir=tmp_path, **options)
        losses = [trainer.step(X, LABELS) for _ in range(3)]
        return trainer.stats()["cache_hits"], losses

    hits, losses = train()
    assert hits == 0 and train() == (1, losses)
    for other in [
        {"trainable": 1},
        {"reduction": "sum"},
        {"clip_norm": 0.1},
        {"optimizer": hr.SGD()},
    ]:
        assert train(**other)[0] == 0
    assert train(optimizer=hr.Adam(0.5))[1][1] != losses[1]


def test_a_trainer_is_a_node():
    trainer = hr.Trainer(linear(), optimizer=hr.SGD(0.1))
    batches = hr.FlowNode(lambda rows: (ROWS[rows], TARGETS[rows]), outputs=2)(hr.FlowData("rows"))
    with hr.FlowGraph([hr.FlowNode(trainer)(batches)]) as flow:
        results = list(flow.map([slice(0, 5), slice(0, 0), slice(5, 10)]))
    assert results[0].values[0] == pytest.approx(np.mean((Z - TARGETS)[:5] ** 2), rel=1e-5)
    assert "at least one sample" in str(results[1].error)
    assert_weights(trainer, by_hand(hr.SGD(0.1), [slice(0, 5), slice(5, 10)]))


def test_a_profile_shows_the_phases(tmp_path):
    def steps(folder, **options):
        with hr.profile(folder, **options):
            hr.Trainer(network(), batch_size=11).fit(X, LABELS)
        return [
            {k: float(v) for k, v in row.items() if v != "N/A" and "us" in k}
            for row in table(folder, "step_trace")
        ]

    _, step = steps(tmp_path / "whole")
    assert step["FP Start(us)"] < step["BP End(us)"] < step["Iteration End(us)"]
    parts = [step[f"{name}(us)"] for name in ("Forward", "Backward", "Update")]
    assert min(*parts, step["Data Aug Bound(us)"]) > 0 and sum(parts) <= step["Iteration Time(us)"]
    _, step = steps(folder := tmp_path / "head", fp_point="head", bp_point="head")
    starts = [
        float(row["Task Start Time(us)"])
        for row in table(folder, "op_summary")
        if row["Op Name"] == "conv"
    ]
    assert (
        max(start for start in starts if start < step["FP Start(us)"])
        and max(starts) >= step["BP End(us)"]
    )


def test_dumps(tmp_path):
    graph = linear()
    hr.Trainer(graph, dump_level=1, dump_dir=tmp_path / "train").step(ROWS, TARGETS)
    dumps = {
        path.name.removesuffix("-0.dot"): path.read_text()
        for path in (tmp_path / "train").iterdir()
    }
    stages = [
        "before_loss_insertion",
        "after_loss_insertion",
        "after_initializing_training_usedefs",
        "after_lower_subg",
    ]
    assert sorted(dumps) == sorted(stages)
    for stage, word in enumerate(["matmul", "reduce", "weight_gradient", "update"]):
        assert [word in dumps[name] for name in stages] == [i >= stage for i in range(4)]
    for level in (1, 2):
        hr.Model(graph, dump_level=level, dump_dir=tmp_path).run([ROWS])
        assert ("constant" in (tmp_path / "after_lower_subg-0.dot").read_text()) == (level == 2)


def spoiled(array, row, value):
    array = np.array(array, type(value))
    array[row] = value
    return array


@each(
    ("x", "y", "message"),
    [
        (X, LABELS[:21], 'target for "y" has 21 samples, but input "x" has 22'),
        (
            X,
            spoiled(LABELS, 19, 3),
            "label in row 19 .* is 3, but must be a whole number from 0 to 2",
        ),
        (X, spoiled(LABELS, 20, -1), "row 20"),
        (X, spoiled(LABELS, 21, 0.5), "row 21"),
        (X, np.ones((22, 2)), r"must be class numbers, or rows like"),
        (X[..., :5], LABELS, "axis 3 must have size 6"),
        (X[:0], LABELS[:0], "at least one sample"),
        ({"z": X}, LABELS, 'no input named "z"'),
        (X, "text", "must hold floats"),
    ],
)
def test_bad_data_changes_nothing(x, y, message):
    trainer = hr.Trainer(network(), loss="cross_entropy", batch_size=4)
    before = trainer.weights()
    for call in (trainer.fit, trainer.step, trainer.evaluate):
        with pytest.raises(hr.InputError, match=message):
            call(x, y)
    assert not changed(before, trainer.weights())


@each(
    ("options", "message"),
    [
        ({"trainable": ["haed"]}, 'did you mean "head"'),
        ({"trainable": ["norm.mean"]}, "names neither"),
        ({"trainable": 4}, "has 3 operators with weights"),
        ({"trainable": 0}, "no weight to train"),
        ({"loss": "msee"}, 'did you mean "mse"'),
        ({"reduction": "none"}, '"mean" or "sum"'),
        ({"optimizer": hr.Adam(-1)}, "lr is -1"),
        ({"optimizer": hr.Adam(betas=(0.9, 1))}, "below 1"),
        ({"optimizer": "adam"}, "use hr.SGD"),
        ({"lora": hr.LoRA("conv")}, "names no matrix product"),
        ({"clip_norm": float("nan")}, "clip_norm is nan"),
        ({"batch_size": 0}, "batch_size is 0"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(hr.InputError, match=message):
        hr.Trainer(network(), **options)


@each("op", ["Round", "NonZero", "test.Opaque"])
def test_an_operator_without_a_gradient_is_named(op):
    hr.register_operator("test", "Opaque", lambda x: x)
    graph = hr.Graph()
    y = graph.op(op, graph.input("x", np.float32, ["n", 4]) @ W, name="wall")
    graph.output(graph.op("Cast", y, to=1))
    with pytest.raises(hr.ModelError, match=r'"wall" .* has no gradient'):
        hr.Trainer(graph).step(ROWS, TARGETS)


@each("accumulate", [1, 3])
def test_a_loss_that_is_not_finite_leaves_the_last_good_weights(accumulate):
    hurt, whole = (hr.Trainer(network(), accumulate=accumulate) for _ in range(2))
    for i in range(3):
        assert hurt.step(X, LABELS) == whole.step(X, LABELS)
        with pytest.raises(hr.Error, match=f"not finite .* batch {i + 2}"):
            hurt.step(spoiled(X, 3, np.nan), LABELS)
    assert not changed(whole.weights(), hurt.weights())


def test_a_gradient_that_is_not_finite_is_not_applied():
    graph = hr.Graph()
    graph.output(
        graph.input("x", np.float32, ["n", 3]) + graph.op("Sqrt", graph.constant(0 * B, "w"))
    )
    trainer = hr.Trainer(graph)
    with pytest.raises(hr.Error, match='update of "w" is not finite'):
        trainer.step(TARGETS, 2 * TARGETS)
    assert not trainer.weights()["w"].any()


def test_a_step_that_also_applies_the_sums_is_one_iteration(tmp_path):
    trainer = hr.Trainer(linear(), accumulate=2)
    with hr.profile(tmp_path):
        for _ in range(6):
            trainer.step(ROWS, TARGETS)
    assert len(next(tmp_path.glob("step_trace*.csv")).read_text().splitlines()) == 1 + 6


def test_a_batch_norm_with_computed_statistics_keeps_them():
    graph = hr.Graph()
    x = graph.input("x", np.float32, ["n", 3])
    mean = graph.op("ReduceMax", x, np.array([0]), keepdims=0)
    ones = np.ones(3, np.float32)
    graph.output(graph.op("BatchNormalization", x, ones, 0 * ones, mean, ones, epsilon=0.0))
    loss = hr.Trainer(graph, loss="mse").step(TARGETS, 0 * TARGETS)
    assert loss == pytest.approx(np.mean((TARGETS - TARGETS.max(0)) ** 2))
