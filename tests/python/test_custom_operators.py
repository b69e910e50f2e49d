import numpy as np
import pytest
from support import assert_close, normal

import headrace as hr


def model_with(name, **attributes):
    graph = hr.Graph()
    x = graph.input("x", np.float32, ["n"])
    graph.output(graph.op(f"com.example.{name}", x * 2, name="mine", **attributes) + 1)
    return hr.Model(graph)


def test_it_gets_attributes_and_chooses_its_shape():
    hr.register_operator("com.example", "Above", lambda x, limit, order: x[x > limit][:: order[0]])
    model, x = model_with("Above", limit=0.5, order=[-1]), normal(20)
    for given in (x, x[:0], -x):
        assert_close(model.run([given])[0], (2 * given)[2 * given > 0.5][::-1] + 1)


def test_several_outputs_and_a_skipped_input():
    hr.register_operator(
        "com.example", "Both", lambda x, skipped, y: (x + y, x * (skipped is None))
    )
    graph = hr.Graph()
    x = graph.input("x", np.float32, [1])
    for value in graph.multi_op("com.example.Both", x, None, [5.0], outputs=2):
        graph.output(value)
    assert [y.tolist() for y in hr.Model(graph).run([[2]])] == [[7], [2]]


def test_a_model_keeps_the_function_that_it_was_opened_with():
    hr.register_operator("com.example", "Changing", np.negative)
    first = model_with("Changing")
    hr.register_operator("com.example", "Changing", np.square)
    assert (first.run([[3]])[0], model_with("Changing").run([[3]])[0]) == (-5, 37)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: 1 / 0, "division by zero"),
        (lambda x: x.fill(0), "read-only"),
        (lambda x: {1, 2}, "a result is a set"),
        (lambda x: (), "gave 0 values"),
    ],
)
def test_a_failure_names_the_node(function, message):
    hr.register_operator("com.example", "Failing", function)
    with pytest.raises(hr.Error, match=f'"mine".*{message}'):
        model_with("Failing").run([[1]])


def test_built_in_operators_cannot_be_replaced_and_unknown_ones_are_refused():
    with pytest.raises(hr.InputError, match="built in"):
        hr.register_operator("", "Relu", np.abs)
    with pytest.raises(hr.ModelError, match=r"com\.example\.Unknown"):
        model_with("Unknown")
