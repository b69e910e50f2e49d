"""A step happens whole or not at all."""

import numpy as np
import pytest
from trainers import ROWS, TARGETS, B, W, linear, saved

import headrace as hr

each = pytest.mark.parametrize
GOOD = [ROWS, np.ones((10, 3), np.float32)]


def fragile():
    """A second input of 0 makes one weight's gradient NaN, and a tiny one makes it huge."""
    graph = hr.Graph()
    y = graph.input("x", np.float32, ["n", 4]) @ graph.constant(W, "w")
    y = graph.op("BatchNormalization", y, B, 2 * B, 0 * B, 1 + 0 * B)
    root = graph.op("Sqrt", graph.input("z", "f", ["n", 3]) + graph.constant(0 * B, "offset") * 1e8)
    graph.output(y + root)
    return graph


@each("where", [{}, {"device": "cuda"}, {"executor": "parallel"}])
@each(
    ("z", "options"),
    [
        (0, {}),
        (0, {"clip_norm": 1}),
        (0, {"accumulate": 2}),
        (0, {"accumulate": 3}),
        (1e-35, {}),
        (1e-35, {"accumulate": 2}),
        (1e-35, {"accumulate": 3}),
    ],
)
def test_a_gradient_that_cannot_be_applied(z, options, where, tmp_path):
    def schedule(update):
        # The offset must still be 0 at the bad batch.
        return float(is_over)

    is_over = False
    hurt, whole = (hr.Trainer(fragile(), schedule=schedule, **options, **where) for _ in range(2))
    for trainer in [hurt, whole]:
        trainer.step(GOOD, TARGETS)
    is_over = True
    with pytest.raises(hr.Error, match=r"update of .* is not finite in batch 2"):
        hurt.step([2 * ROWS, GOOD[1] * z], TARGETS)
    assert saved(hurt, tmp_path) == saved(whole, tmp_path)
    for trainer in [hurt, whole]:
        for _ in range(options.get("accumulate", 2) - 1):
            trainer.step(GOOD, TARGETS)
    assert saved(hurt, tmp_path) == saved(whole, tmp_path)


@each("accumulate", [1, 2])
@each("optimizer", [hr.SGD(1), hr.SGD(1, 0.9), hr.Adam(1), hr.AdamW(1)])
@each(("factor", "message"), [(1e39, "is not finite"), (-1, "factor is -1")])
def test_a_rate_that_cannot_be_applied(optimizer, accumulate, factor, message, tmp_path):
    trainer = hr.Trainer(
        linear(), optimizer=optimizer, accumulate=accumulate, schedule=[0.1, factor].__getitem__
    )
    for _ in range(2 * accumulate - 1):
        trainer.step(ROWS, TARGETS)
    before = saved(trainer, tmp_path)
    with pytest.raises(hr.Error, match=message):
        trainer.step(ROWS, TARGETS)
    assert saved(trainer, tmp_path) == before


def test_weights_that_grow_until_some_overflow(tmp_path):
    graph = hr.Graph()
    w = graph.constant(np.float32([1, 1e-6, 1e-9]), "w")
    graph.output(graph.op("Tanh", graph.input("x", np.float32, ["n", 3]) * w))
    trainer = hr.Trainer(graph, optimizer=hr.SGD(1, weight_decay=1001))
    for _ in range(12):
        trainer.step(0 * TARGETS, TARGETS)
    np.testing.assert_allclose(trainer.weights()["w"], [1e36, 1e30, 1e27], rtol=1e-5)
    before = saved(trainer, tmp_path)
    with pytest.raises(hr.Error, match='update of "w" is not finite'):
        trainer.step(0 * TARGETS, TARGETS)
    assert saved(trainer, tmp_path) == before


@each("accumulate", [1, 2])
def test_a_huge_gradient_that_fits_is_applied_once(accumulate):
    trainer = hr.Trainer(linear(), optimizer=hr.SGD(1e-22), accumulate=accumulate)
    x = 1e10 * ROWS.astype(float)
    for _ in range(accumulate):
        trainer.step(x, TARGETS)
    expected = W - 1e-22 * x.T @ (2 * (x @ W + B - TARGETS)) / TARGETS.size
    np.testing.assert_allclose(trainer.weights()["w"], expected, atol=1e-6)


def test_ctrl_c_stops_a_step_and_leaves_no_trace(python):
    script = """
        def schedule(update):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            return 1
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        graph = hr.Graph()
        y = graph.input("x", np.float32, ["n", 1024])
        w = graph.constant(np.eye(1024, dtype="f"), "w")
        for _ in range(100):
            y = graph.op("Tanh", y @ w)
        graph.output(y)
        x = np.ones((512, 1024), "f")
        trainer = hr.Trainer(graph, batch_size=len(x), threads=1, schedule=schedule)
        trainer.compile()
        try:
            trainer.step(x, x)
        except KeyboardInterrupt:
            print(np.array_equal(trainer.weights()["w"], np.eye(1024)))
    """
    assert python(script) == "True"


def test_a_forked_child_does_not_wait_for_a_thread_that_it_lacks(python, root):
    script = """
        from trainers import *
        trainer = hr.Trainer(linear())
        def try_in_child():
            if os.fork() == 0:
                try:
                    print(len(trainer.weights()), flush=True)
                except hr.Error as error:
                    print(str(error)[:50], flush=True)
                os._exit(0)
            os.wait()
        def on_step(loss):
            try_in_child()
            (other := threading.Thread(target=try_in_child)).start()
            other.join()
        trainer.fit(ROWS, TARGETS, on_step=on_step)
    """
    printed = python(script, PYTHONPATH=str(root / "tests/python"), PYTHONWARNINGS="ignore")
    assert printed == "2\nthis process was forked while another thread was u"
