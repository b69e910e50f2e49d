import gc

import numpy as np
import pytest
from support import assert_close, dense_model, load, make_model, node, normal, spec

import headrace as hr

WEIGHTS = normal(4, 3)


@pytest.fixture
def model():
    return load(dense_model(WEIGHTS))


def identity(dtype):
    return load(
        make_model(
            [node("Identity", ["x"], ["y"])], [spec("x", None, dtype)], [spec("y", None, dtype)]
        )
    )


def test_specs(model):
    assert model.inputs == [hr.TensorSpec("x", np.dtype(np.float32), ["batch", 4])]
    assert model.outputs == [hr.TensorSpec("y", np.dtype(np.float32), ["batch", 3])]
    assert hr.devices()[0] == "cpu"


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float64),
        lambda x: x.tolist(),
        misaligned,
        OnlyDlpack,
    ],
)
def test_any_form_of_array(model, form):
    x = np.tile(normal(1, 4), (5, 1))
    assert_close(model.run({"x": form(x)})[0], x @ WEIGHTS)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"X": normal(1, 4)}, r'no input named "X".*"x" \(float32 \[batch, 4\]\)'),
        ({}, 'input "x" is missing'),
        ([], "takes 1 input, but got 0"),
        ([normal(1, 4)] * 2, "takes 1 input, but got 2"),
        ([normal(4)], r'"x" has shape \[4\] of rank 1.*\[batch, 4\] of rank 2'),
        ([normal(2, 5)], '"x".*axis 1 must have size 4, not 5'),
        ([np.full((1, 4), 2**24 + 1)], '"x" is int64, but the model takes float32.*16777217'),
        ([np.zeros((1, 4), complex)], '"x" is an array of complex128'),
        (["text"], '"x" is string, but'),
        ([None], '"x" is empty'),
        ([[[1], [2, 3]]], '"x" cannot be read as an array'),
        (normal(1, 4), "takes a dict such as {'x': ...} or a list"),
    ],
)
def test_wrong_inputs_are_named_and_do_no_harm(model, inputs, message):
    with pytest.raises(hr.InputError, match=message) as caught:
        model.run(inputs)
    assert isinstance(caught.value, ValueError)
    assert_close(model.run([x := normal(1, 4)])[0], x @ WEIGHTS)


def test_types_convert_only_where_no_value_changes():
    assert identity(np.int32).run([np.array([1.0, -2.0])])[0].tolist() == [1, -2]
    assert identity(np.bool_).run([[0, 1]])[0].tolist() == [False, True]
    for dtype, value in [
        (np.int32, 0.5),
        (np.int32, 2**31),
        (np.uint8, -1),
        (np.float16, np.float32(0.1)),
    ]:
        with pytest.raises(hr.InputError, match="cannot hold"):
            identity(dtype).run([value])


def test_inputs_are_never_written_and_outputs_are_the_callers_own():
    nodes = [
        node("Relu", ["x"], ["a"]),
        node("Identity", ["a"], ["b"]),
        node("Identity", ["x"], ["c"]),
    ]
    outputs = [spec(name) for name in "abcw"]
    model = load(make_model(nodes, [spec("x")], outputs, {"w": normal(100)}))
    x = normal(100, seed=1)
    for output in model.run([x]):
        output[:] = 0
    kept = model.run([x])
    kept[0] += 1
    del model
    gc.collect()
    relu = np.maximum(original := normal(100, seed=1), 0)
    for actual, expected in zip(
        [x, *kept], [original, relu + 1, relu, original, normal(100)], strict=True
    ):
        assert_close(actual, expected, 0)


def test_compiling_ahead(model):
    with pytest.raises(hr.InputError, match="its shape must be given"):
        model.compile()
    model.compile({"x": [7, 4]})
    model.run([normal(7, 4)])
    assert model.stats()["compiles"] == 1
    assert model.stats()["weight_bytes"] >= WEIGHTS.nbytes


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2"])
def test_a_wrong_thread_count(threads):
    with pytest.raises(hr.InputError, match="threads is"):
        load(dense_model(WEIGHTS), threads=threads)
