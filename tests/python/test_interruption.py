"""Ctrl-C stops the inside of any long step. Left alone, each of these would outlast its test."""

import pytest

LONG_STEPS = {
    "attention": ([2_000_000, 8], "g.op('Softmax', x @ g.op('Transpose', x)) @ x"),
    "pool": ([1, 1, 2000, 2000], "g.op('MaxPool', x, kernel_shape=[700, 700])"),
    "depthwise": ([1, 2, 3_000_000], "g.op('Conv', x, np.ones((2, 1, 500_000), 'f'), group=2)"),
    "branches": (
        [1, 1, 2000, 2000],
        "g.op('Add', *[g.op('MaxPool', each, kernel_shape=[700, 700]) for each in (x, -x)])",
    ),
}


@pytest.mark.parametrize("step", LONG_STEPS)
def test_ctrl_c_stops(python, step):
    shape, expression = LONG_STEPS[step]
    python(f"""
        g = hr.Graph()
        x = g.input("x", np.float32, {shape})
        g.output({expression})
        model = hr.Model(g, executor="parallel")
        model.compile({{"x": {shape}}})
        data = np.ones({shape}, np.float32)
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            model.run([data])
            sys.exit("it was not interrupted")
        except KeyboardInterrupt:
            pass
    """)
