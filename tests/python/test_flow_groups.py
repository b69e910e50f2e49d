"""Parts, batches and windows."""

import itertools
import time

import numpy as np
import pytest
from support import load, make_model, node, outcome, outcomes, same, single, spec

import headrace as hr

FOR_EVER = 600_000  # ms


def count_to(n):
    yield from range(n)
    if n == 3:
        raise ValueError("after the last part")


def test_parts_have_paths_and_every_id_is_answered():
    with single(count_to) as flow:
        results = [(r.id, r.path, outcome(r)) for r in flow.map([2, 0, 3])]
    assert results == [
        (1, [0], 0), (1, [1], 1), (2, [], "skipped"),
        (3, [0], 0), (3, [1], 1), (3, [2], 2), (3, [], "failed in count_to"),
    ]  # fmt: skip


def test_an_outer_value_pairs_with_each_part_and_gather_closes_one_level():
    def split(text, separator):
        yield from filter(None, text.split(separator))

    text = hr.FlowData()
    line = hr.FlowNode(hr.FunctionPp(split, "\n"))(text)
    word = hr.FlowNode(hr.FunctionPp(split, " "))(line)
    place = hr.FlowNode(lambda t, w: t.index(w) if w != "skip" else None)(text, word)
    per_line = hr.FlowNode(lambda places, own: (own[0], places), gather=True)(place, line)
    flow = hr.FlowGraph([hr.FlowNode(same, gather=True)(per_line)], queue_depth=1)
    assert outcomes(flow, ["a b\nc skip d", "", " "]) == [
        [("a", [0, 2]), ("c", [4, 11])],
        [],
        [(" ", [])],
    ]


def test_a_generator_is_held_back_while_its_queue_is_full():
    made = itertools.count()

    def endless(_):
        yield from made

    with single(endless, flow_depth=5) as flow:
        flow.feed(0)
        assert [outcome(flow.fetch()) for _ in range(100)] == list(range(100))
        time.sleep(0.1)
        flow.cancel()
    assert next(made) <= 100 + 5 + 1


class Recorder:
    def __init__(self):
        self.shapes = []

    def __call__(self, x):
        self.shapes.append(x.shape)
        if (x == 13).any():
            raise ValueError("unlucky")
        return x * 2


def test_a_batch_is_invisible():
    items = [np.full((rows, 2), n) for n, rows in enumerate([1, 3, 0, 1, 2])]
    flow = single(recorder := Recorder(), batch=hr.Batch(4, timeout_ms=FOR_EVER))
    assert outcomes(flow, items) == [(item * 2).tolist() for item in items]
    assert recorder.shapes == [(5, 2), (2, 2)]


def test_only_the_guilty_members_of_a_batch_fail():
    items = [np.array([n]) for n in range(10, 17)] + ["text", np.array(1)]
    failed = "failed in Recorder"
    flow = single(Recorder(), batch=hr.Batch(16, timeout_ms=FOR_EVER))
    assert outcomes(flow, items) == [[20], [22], [24], failed, [28], [30], [32], failed, failed]


def test_a_batch_that_is_not_on_axis_0_of_the_output_is_not_mixed():
    # Half of this batch would give as many rows as it has members.
    items = [np.array([[n, -n]]) for n in range(4)]
    flow = single(np.transpose, name="turn", batch=hr.Batch(4, timeout_ms=FOR_EVER))
    assert outcomes(flow, items) == ["failed in turn"] * 4
    nodes = [node("Transpose", ["x"], ["y"])]
    model = load(make_model(nodes, [spec("x", ["n", 2])], [spec("y", [2, "n"])]))
    with pytest.raises(hr.ModelError, match='output "y" has "n" on axis 1'):
        single(model, batch=hr.Batch(2))


def test_unequal_shapes_run_apart_or_are_grouped_by_size_and_padded():
    items = [np.ones((1, length)) for length in (500, 3, 490, 3, 5)]
    outcomes(single(apart := Recorder(), batch=hr.Batch(8, timeout_ms=FOR_EVER)), items)
    assert sorted(apart.shapes) == [(1, 5), (1, 490), (1, 500), (2, 3)]
    results = outcomes(
        single(padded := Recorder(), batch=hr.Batch(8, timeout_ms=FOR_EVER, pad=-1)), items
    )
    assert sorted(padded.shapes) == [(2, 500), (3, 5)]
    assert results[1] == [[2, 2, 2, -2, -2]]


def test_a_models_padded_axes_are_cut_back_by_name():
    nodes = [node("Neg", ["x"], ["y"]), node("ReduceMax", ["x"], ["top"], axes=[1])]
    model = load(
        make_model(
            nodes, [spec("x", ["n", "length"])], [spec("y", ["n", "length"]), spec("top", ["n", 1])]
        )
    )
    flow = single(model, batch=hr.Batch(3, timeout_ms=FOR_EVER, pad=-1e9))
    assert outcomes(flow, [[[1, 2, 3]], [[4]], [[5, 6]]]) == [
        ([[-1, -2, -3]], [[3]]),
        ([[-4]], [[4]]),
        ([[-5, -6]], [[6]]),
    ]
    compiles = model.stats()["compiles"]
    model.compile({"x": [3, 3]})
    assert model.stats()["compiles"] == compiles


@pytest.mark.parametrize(
    "options",
    [
        {"batch": hr.Batch(8)},
        {"batch": hr.Batch(8, timeout_ms=20)},
        {"window": hr.CountBatch(8, timeout_ms=20)},
    ],
)
def test_a_part_filled_group_leaves_on_time(options):
    with single(np.ravel, **options) as flow:
        for n in range(3):
            flow.feed(np.array([n]))
            assert outcome(flow.fetch(timeout=20)) == [n]


def test_close_finishes_a_part_filled_batch():
    with single(same, batch=hr.Batch(8, timeout_ms=FOR_EVER)) as flow:
        flow.feed(np.array([1]))
        with pytest.raises(TimeoutError):
            flow.fetch(timeout=0.05)
        flow.close()
        assert [outcome(result) for result in flow] == [[1]]


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        (hr.CountBatch(2), [[1, 2], [3, 4], [5]]),
        (hr.CountBatch(3, stride=1), [[1, 2, 3], [2, 3, 4], [3, 4, 5]]),
        (hr.CountBatch(4, stride=2), [[1, 2, 3, 4], [3, 4, 5]]),
        (hr.CountBatch(3, pad=True), [[1, 2, 3], [4, 5, 0]]),
        (hr.CountBatch(2, stride=3), [[1, 2], "skipped", [4, 5]]),
    ],
)
def test_count_windows(window, expected):
    with single(same, window=window, flow_depth=1) as flow:
        results = list(flow.map(range(1, 6)))
    assert [outcome(result) for result in results] == expected
    for result in filter(lambda result: not result.skipped, results):
        assert result.ids + [0] * result.header.padding == outcome(result)
        assert result.id == result.ids[-1]


def test_a_misfit_costs_a_window_only_itself():
    flow = single(same, window=hr.CountBatch(3))
    assert outcomes(flow, [[1], [2, 2], None, [3], [4]]) == [
        "failed in same",
        "skipped",
        [[1], [3], [4]],
    ]
    assert flow.stats()["nodes"]["same"]["failed"] == 1
    changed = outcomes(single(same, window=hr.CountBatch(2)), [[1], [2, 2], [3, 3], [4, 4]])
    assert changed == [[[1]], "failed in same", [[3, 3], [4, 4]]]


def test_windows_of_other_values_are_lists_and_keep_to_one_messages_parts():
    def each(text):
        yield from text

    pairs = hr.FlowNode("".join, window=hr.CountBatch(2))(hr.FlowNode(each)(hr.FlowData()))
    flow = hr.FlowGraph([hr.FlowNode(same, gather=True)(pairs)])
    assert outcomes(flow, ["abc", "de"]) == [["ab", "c"], ["de"]]


def test_time_windows_follow_stamps_and_marks():
    with single(same, window=hr.TimeBatch(20, axis=0)) as flow:
        flow.feed([1, 1], start_time=0, end_time=10)
        flow.feed([2], start_time=10, end_time=25)
        flow.feed([3], start_time=25, end_time=30, end_of_segment=True)
        flow.feed([4])
        flow.feed([5], start_time=100)
        flow.close()
        results = [(outcome(r), r.header.start_time, r.header.end_time) for r in flow]
    assert results == [
        ([1, 1, 2], 0, 25),
        ([3], 25, 30),
        ("failed in same", None, None),
        ([5], 100, 100),
    ]


def test_a_window_on_one_input():
    samples, gains = hr.FlowData(), hr.FlowData()
    scaled = hr.FlowNode(np.multiply, window=[hr.CountBatch(2), None])(samples, gains)
    with hr.FlowGraph([scaled]) as flow:
        with pytest.raises(hr.ModelError, match="different rates"):
            flow.feed(1, 1)
        for sample in (1, None, 2, 3, 4):
            flow.input(0).feed(sample)
        for gain in (10, 100):
            flow.input(1).feed(gain)
        flow.close()
        assert [(r.ids, outcome(r)) for r in flow.output(0)] == [
            ([2], "skipped"),
            ([1, 3], [10, 20]),
            ([4, 5], [300, 400]),
        ]
