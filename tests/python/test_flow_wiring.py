"""What is refused when a flow is built."""

import pytest
from support import dense_model, load, normal, same

import headrace as hr
from headrace import FlowNode


def each(items):
    yield from items


def pair(a, b):
    return a, b


def cycle(x):
    first, second = FlowNode(pair, name="first"), FlowNode(same)
    return second(first(x, second))


def parts_with_their_gather(x):
    parts = FlowNode(each)(x)
    return FlowNode(pair)(parts, FlowNode(same)(FlowNode(len, gather=True)(parts)))


def gathers_that_wait_for_each_other(x):
    a, b = FlowNode(each)(x), FlowNode(each)(x)
    crossed = [FlowNode(pair)(p, FlowNode(len, gather=True)(q)) for p, q in ((a, b), (b, a))]
    return [FlowNode(len, gather=True)(parts) for parts in crossed]


MODEL = load(dense_model(normal(2, 2)))
WINDOW = hr.CountBatch(2)


@pytest.mark.parametrize(
    ("wire", "message"),
    [
        (cycle, "cycle through node"),
        (lambda x: FlowNode(pair)(x, FlowNode(same, name="loose")), '"loose" is not wired'),
        (lambda x: FlowNode(pair)(x), '"pair" is wired to 1 input, but takes 2'),
        (lambda x: FlowNode(MODEL)(x, x), '"model" is wired to 2 inputs, but takes 1'),
        (lambda x: FlowNode(MODEL, outputs=2)(x), '"model" is declared with 2 outputs, but has 1'),
        (lambda x: FlowNode(same, name="n")(FlowNode(same, name="n")(x)), 'are named "n"'),
        (lambda x: [(node := FlowNode(same))(x), node(x)], '"same" is already wired'),
        (
            lambda x: FlowNode(pair)(FlowNode(each)(x), FlowNode(each)(x)),
            '"pair".*"each.*unrelated',
        ),
        (lambda x: [FlowNode(each)(x), FlowNode(each)(x)], "result.*unrelated"),
        (parts_with_their_gather, '"pair" would pair the parts of "each" with a gather'),
        (gathers_that_wait_for_each_other, "stalls"),
        (lambda x: FlowNode(pair)(x, FlowNode(same, window=WINDOW)(x)), '"pair".*window of "same"'),
        (lambda x: [x, FlowNode(same, window=WINDOW)(x)], "result.*window"),
        (lambda x: FlowNode(pair, window=[WINDOW, None])(x, x), "separate inputs"),
        (lambda x: FlowNode(len, gather=True)(x), '"len" gathers, but there is no generator'),
        (lambda x: FlowNode(each, batch=hr.Batch(2))(x), '"each" is a generator'),
        (lambda x: FlowNode(hr.FlowGraph([x]), replicas=2)(x), "nested flow"),
        (lambda _: FlowNode(same)(3), "not this int"),
        (lambda _: [], "at least one output"),
    ],
)
def test_refused(wire, message):
    with pytest.raises(hr.ModelError, match=message):
        hr.FlowGraph(wire(hr.FlowData("x")))


def test_listed_inputs_must_be_the_used_ones():
    a, b = hr.FlowData("a"), hr.FlowData("b")
    with pytest.raises(hr.ModelError, match='"b", which is not among'):
        hr.FlowGraph([a, b], inputs=[a])
    with pytest.raises(hr.ModelError, match=r'"b".*no output depends'):
        hr.FlowGraph([a], inputs=[a, b])


def test_default_names_are_made_unique():
    value = FlowNode(same, name="same_2")(FlowNode(same)(FlowNode(same)(hr.FlowData())))
    assert set(hr.FlowGraph([value]).stats()["nodes"]) == {"same", "same_2", "same_3"}


@pytest.mark.parametrize(
    "make",
    [
        lambda: FlowNode(same, replicas=0),
        lambda: FlowNode(same, queue_depth=-1),
        lambda: FlowNode(same, outputs=1.5),
        lambda: FlowNode(same, overflow="drop"),
        lambda: FlowNode(same, batch=WINDOW),
        lambda: FlowNode(same, window=3),
        lambda: FlowNode(same, batch=hr.Batch(2, timeout_ms=-1)),
        lambda: FlowNode(same, window=hr.TimeBatch(0)),
        lambda: hr.Batch(0),
        lambda: hr.CountBatch(2, stride=0),
        lambda: FlowNode("model.onnx"),
    ],
)
def test_wrong_options(make):
    with pytest.raises(hr.InputError):
        make()
