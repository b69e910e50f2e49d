"""A value is taken as it was when it was given, and one that does not fit its type is refused."""

import array
import collections
import ctypes
import dataclasses
import types

import ml_dtypes
import numpy as np
import pytest
from support import dense_model, load, outcomes, same, single

import headrace as hr
import headrace.dataflow as df

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    data: object


class Spread(tuple):
    def __new__(cls, *members):
        return super().__new__(cls, members)


class Frozen(dict):
    __getattr__ = dict.__getitem__

    def __setitem__(self, key, value):
        raise TypeError("frozen")


class OwnAttributes(dict):
    def __init__(self, data):
        super().__init__(data=data)
        self.__dict__ = self


class Labelled(list):
    __slots__ = ("label",)

    def __init__(self, label):
        super().__init__([1])
        self.label = label

    def append(self, item):
        raise TypeError("frozen")


def in_objects(member, dtype=object):
    holder = np.empty(1, dtype)
    (holder["a"] if holder.dtype.names else holder)[0] = member
    return holder


class Lent:
    """Lends its memory by DLPack alone, as a tensor of another library does."""

    def __init__(self, data):
        self.data = data

    def __dlpack__(self, **options):
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.data.__dlpack_device__()


class ArrayLike:
    def __init__(self, data):
        self.data = data

    def __array__(self, dtype=None, copy=None):
        return self.data


BUFFERS = {
    "array": lambda: np.zeros(1, np.uint8),
    "list": lambda: [0],
    "bytearray": lambda: bytearray(1),
    "memoryview": lambda: memoryview(bytearray(1)),
    "array.array": lambda: array.array("B", [0]),
    "ctypes": lambda: (ctypes.c_uint8 * 1)(),
}
# How a buffer is put into a message, and found in it again.
HOLDERS = {
    "bare": (same, same),
    "list": (lambda b: [1, b], lambda m: m[1]),
    "tuple": (lambda b: (b, "x"), lambda m: m[0]),
    "dict": (lambda b: {"a": [{"b": (b,)}]}, lambda m: m["a"][0]["b"][0]),
    "namedtuple": (lambda b: Pair(0, b), lambda m: m.second),
    "dataclass": (Record, lambda m: m.data),
    "namespace": (lambda b: types.SimpleNamespace(data=b), lambda m: m.data),
    "ordered": (lambda b: collections.OrderedDict(a=b), lambda m: m["a"]),
    "user dict": (lambda b: collections.UserDict(a=b), lambda m: m["a"]),
    "deque": (lambda b: collections.deque([b]), lambda m: m[0]),
    "tuple subclass": (lambda b: Spread(0, b), lambda m: m[1]),
    "frozen dict": (lambda b: Frozen(a=b), lambda m: m.a),
    "own attributes": (OwnAttributes, lambda m: m.data),
    "list subclass": (Labelled, lambda m: [m.label][m[0] - 1]),
    "default dict": (lambda b: collections.defaultdict(list, a=[b]), lambda m: (m[0] + m["a"])[0]),
    "proxy": (lambda b: types.MappingProxyType({"a": b}), lambda m: m["a"]),
    "chain": (lambda b: collections.ChainMap({}, {"a": b}), lambda m: m["a"]),
    "values": (lambda b: {"a": b}.values(), lambda m: next(iter(m))),
    "items": (lambda b: {"a": b}.items(), lambda m: dict(m)["a"]),
    "object array": (in_objects, lambda m: m[0]),
    "object field": (lambda b: in_objects(b, [("a", object)]), lambda m: m["a"][0]),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("kind", BUFFERS)
@pytest.mark.parametrize("reuser", ["feeder", "source", "function"])
def test_a_reused_buffer_does_not_change_in_flight(reuser, kind, holder):
    buffer, (wrap, unwrap) = BUFFERS[kind](), HOLDERS[holder]
    message = wrap(buffer)

    def refill(n):
        buffer[0] = n
        return message

    with single(refill if reuser == "function" else same) as flow:
        if reuser == "feeder":
            results = [flow.fetch() for _ in [flow.feed(refill(n)) for n in range(5)]]
        else:
            results = list(flow.map(map(refill, range(5)) if reuser == "source" else range(5)))
    values = [result.values[0] for result in results]
    assert [unwrap(value)[0] for value in values] == list(range(5))
    assert (type(values[0]), type(unwrap(values[0]))) == (type(message), type(buffer))
    refill(9)


@pytest.mark.parametrize("wrap", [Lent, ArrayLike, memoryview])
def test_a_tensor_of_another_library_reaches_a_model_as_it_was(wrap):
    model, data = load(dense_model(np.eye(1, dtype=np.float32))), np.zeros((1, 1), np.float32)
    tensor, runs = wrap(data), []
    with single(model, batch=hr.Batch(4, timeout_ms=600_000)) as flow:
        for n in range(4):
            data[:] = n
            flow.feed(tensor)
            runs.append(model.run_async([tensor]))
    assert [result.values[0].item() for result in flow] == [0, 1, 2, 3]
    assert [run.result()[0].item() for run in runs] == [0, 1, 2, 3]


def test_a_function_may_put_its_own_buffer_into_its_input():
    scratch = np.zeros(1)

    def annotate(message):
        scratch[0] = message["n"]
        message["out"] = scratch
        return message

    results = outcomes(single(annotate), [{"n": n} for n in range(5)])
    assert [result["out"][0] for result in results] == list(range(5))


def test_new_arrays_in_containers_pass_without_copies():
    def make(n):
        made = np.full(100, n)
        return {"items": [made], "address": made.ctypes.data}

    last = hr.FlowNode(same)(hr.FlowNode(lambda m: {**m})(hr.FlowNode(make)(hr.FlowData())))
    (result,) = outcomes(hr.FlowGraph([last]), [1])
    assert result["items"][0].ctypes.data == result["address"]


def test_cycles_are_kept_and_other_objects_are_shared():
    handle, parent = object(), types.SimpleNamespace()
    parent.children = [handle, {"parent": parent}]
    (result,) = outcomes(single(same), [parent])
    assert result is not parent and result.children[1]["parent"] is result
    assert result.children[0] is handle


def identity_model(dtype):
    graph = hr.Graph()
    graph.output(graph.op("Identity", graph.input("x", dtype, ["n"])))
    return hr.Model(graph)


@pytest.mark.parametrize(
    ("dtype", "largest", "too_large"),
    [
        (np.float16, 65504, 65520.0),
        (np.float32, 2.0**127, 1e39),
        (ml_dtypes.bfloat16, 2.0**127, 3.4e38),
        (ml_dtypes.float8_e4m3fn, 448, 1000.0),
        (ml_dtypes.float4_e2m1fn, 6, 8.0),
    ],
)
def test_a_float64_that_the_input_cannot_hold_is_refused(dtype, largest, too_large):
    model = identity_model(dtype)
    assert model.run([[0.0, -largest]])[0].tolist() == [0, -largest]
    for given in ([1.0, too_large], np.array([np.nan, -too_large])):
        for run in (model.run, model.run_async):
            with pytest.raises(hr.InputError, match=r'input "x" is float64.*cannot hold'):
                run([given])
        assert outcomes(single(model), [given]) == ["failed in model"]


def test_rounding_and_values_that_are_not_finite_still_pass():
    (y,) = identity_model(np.float16).run([[65519.0, 1e-30, -np.inf, np.nan]])
    np.testing.assert_array_equal(y, [65504, 0, -np.inf, np.nan])


def test_overflow_is_refused_on_the_other_ways_in():
    graph = hr.Graph()
    half = graph.input("x", np.float16, [1])
    for attempt in [
        lambda: hr.Variable(np.float16(0)).set(1e6),
        lambda: hr.Variable(1e300),
        lambda: graph.constant([1e300]),
        lambda: half * 1e6,
        lambda: half + 10**6,
    ]:
        with pytest.raises(hr.InputError, match="cannot hold"):
            attempt()
    with pytest.raises(df.DfException, match="cannot hold"):
        df.Tensor([1e6], tensor_desc=df.TensorDesc(df.DT_FLOAT16, [1]))
    with single(same, batch=hr.Batch(2, pad=-1e9)) as flow:
        assert "cannot hold" in str(next(flow.map([np.float16([1])])).error)
