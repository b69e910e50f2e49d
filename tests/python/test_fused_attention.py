"""The caches and masks of ONNX Runtime's attention operators."""

import numpy as np
import pytest
from support import (
    assert_close,
    assert_matches_onnxruntime,
    check_operator,
    integers,
    normal,
    operator_model,
    run_operator,
)

import headrace as hr

GROUP_QUERY, MULTI_HEAD = "com.microsoft.GroupQueryAttention", "com.microsoft.MultiHeadAttention"
HEADS = {"num_heads": 4, "kv_num_heads": 2}
NAMES = ["q", "k", "v", "past_k", "past_v", "last", "total", "cos", "sin", "positions", "bias"]
NAMES += ["sink", "k_scale", "v_scale", "q_norm", "k_norm", "counts"]
TABLES = {"cos": np.cos(normal(16, 8)), "sin": np.sin(normal(16, 8))}


def step(length, ends, *, capacity=8, fresh=None, **given):
    """The inputs for `length` queries, after which each row has `ends` keys. All that is not in
    use is NaN."""
    batch, fresh = len(ends), length if fresh is None else fresh
    k, v = normal(2, batch, fresh, 32, seed=1)
    past = normal(2, batch, 2, capacity, 16, seed=2)
    for row, end in enumerate(ends):
        past[:, row, :, max(end - given.get("counts", [fresh] * batch)[row], 0) :] = np.nan
        k[row, end:] = v[row, end:] = np.nan
    inputs = {"q": normal(batch, length, 64), "k": k, "v": v, "past_k": past[0], "past_v": past[1]}
    inputs |= {"last": np.int32(ends) - 1, "total": np.int32(max(ends))} | given
    return [inputs.get(name) for name in NAMES[: max(map(NAMES.index, inputs)) + 1]]


STEPS = {
    "a ragged prompt": {"length": 5, "ends": [5, 2]},
    "a ragged token": {"length": 1, "ends": [6, 3]},
    "a chunk": {"length": 3, "ends": [7]},
    "a cache that grows": {"length": 1, "ends": [6, 3], "capacity": 5},
    "a shared cache and a token": {"length": 1, "ends": [6, 3], "fresh": 0},
    "a shared cache and a chunk": {"length": 3, "ends": [7], "fresh": 0},
    "a shared cache and a prompt": {"length": 5, "ends": [5, 2], "fresh": 0},
}
FORMS = {
    "plain": ({}, {}),
    "both ways": ({}, {"causal": 0}),
    "window": ({}, {"local_window_size": 2}),
    "window and sink": ({"sink": np.float32([-2, 0, 1, 3])}, {"local_window_size": 2}),
    "window and cap": ({}, {"local_window_size": 2, "softcap": 2.0}),
    "smooth": ({}, {"smooth_softmax": 1}),
    "sink": ({"sink": np.float32([-2, 0, 1, 200])}, {"softcap": 2.0}),
    "rotary": (TABLES, {"do_rotary": 1}),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", STEPS)
def test_group_query_attention(name, form):
    inputs, attributes = FORMS[form]
    given = step(**STEPS[name], **inputs)
    check_operator(GROUP_QUERY, *given, outputs=3, **HEADS, **attributes)
    assert np.isfinite(run_operator(GROUP_QUERY, *given, **HEADS, **attributes)[0]).all()


@pytest.mark.parametrize("shown", [1, 2])
@pytest.mark.parametrize("smooth", [0, 1])
def test_scores_as_an_output(shown, smooth):
    given = step(2, [6], bias=normal(1, 4, 2, 6))
    check_operator(GROUP_QUERY, *given, outputs=4, qk_output=shown, smooth_softmax=smooth, **HEADS)


def test_the_window_of_a_padded_query_with_scores_and_in_float16():
    given, options = step(5, [5, 2]), {"local_window_size": 2} | HEADS
    given[1:3] = np.nan_to_num(given[1:3])
    check_operator(GROUP_QUERY, *given, outputs=4, qk_output=2, **options)
    halves = [x.astype(np.float16) for x in given[:5]]
    check_operator(GROUP_QUERY, *halves, *given[5:], outputs=3, tolerance=1e-2, **options)


def test_a_query_that_sees_no_key_gives_zeros():
    bias = normal(1, 1, 2, 6)
    bias[:, :, 0] = -np.inf
    check_operator(GROUP_QUERY, *step(2, [6], bias=bias), outputs=3, **HEADS)


@pytest.mark.parametrize(("length", "ends"), [(3, [3, 3]), (1, [4, 2]), (3, [6])])
def test_given_positions(length, ends):
    given = step(length, ends, positions=integers(0, 9, len(ends), length), **TABLES)
    check_operator(GROUP_QUERY, *given, outputs=3, do_rotary=1, **HEADS)


def test_padded_chunks_equal_unpadded_ones():
    counts, ends, options = np.int32([3, 1, 0]), [5, 4, 2], {"outputs": 3, "do_rotary": 1} | HEADS
    given = step(3, ends, counts=counts, total=np.int32(8), **TABLES)
    y, *caches = run_operator(GROUP_QUERY, *given, **options)
    assert_close(caches[0][2], np.nan_to_num(given[3][2]), 0)
    for row, count in enumerate(counts[:2]):
        alone = [x[row : row + 1, :count] for x in given[:3]]
        alone += [x[row : row + 1] for x in given[3:6]] + [np.int32(ends[row]), *given[7:9]]
        check_operator(GROUP_QUERY, *alone, **options)
        expected = [x[0] for x in run_operator(GROUP_QUERY, *alone, **options)]
        assert_close([y[row, :count], caches[0][row], caches[1][row]], expected)


@pytest.mark.parametrize(
    ("attributes", "epsilons"),
    [
        ({}, (1e-6, 1e-6)),
        ({"qk_norm_epsilon": 0.5, "k_norm_epsilon": 2.0}, (0.5, 2.0)),
        ({"q_norm_epsilon": 3.0}, (3.0, 1e-6)),
    ],
)
def test_queries_and_keys_are_normalised_before_they_turn(attributes, epsilons):
    weights, options = normal(2, 16), {"outputs": 3, "do_rotary": 1} | HEADS
    fused = step(2, [6], q_norm=weights[0], k_norm=weights[1], **TABLES)
    plain = step(2, [6], **TABLES)
    for i, epsilon in enumerate(epsilons):
        heads = plain[i].reshape(-1, 16)
        heads = heads / np.sqrt((heads**2).mean(1, keepdims=True) + epsilon) * weights[i]
        plain[i] = heads.reshape(plain[i].shape)
    expected = run_operator(GROUP_QUERY, *plain, **options)
    assert_close(run_operator(GROUP_QUERY, *fused, **options, **attributes), expected)


@pytest.mark.parametrize("last", [-1, 1, 7])
def test_a_length_that_does_not_fit_is_an_error(last):
    with pytest.raises(hr.InputError, match=r"GroupQueryAttention.*out of range"):
        run_operator(GROUP_QUERY, *step(3, [7], last=np.int32([last])), **HEADS)


def test_multi_head_attention_reads_only_the_used_part_of_a_buffer():
    x, past = normal(3, 2, 2, 32), normal(2, 2, 4, 7, 8, seed=1)
    past[:, :, :, 3:] = np.nan
    options = {"outputs": 3, "num_heads": 4, "unidirectional": 1}
    y, *caches = run_operator(MULTI_HEAD, *x, None, None, None, *past, np.int32([3]), **options)
    plain = [*x, None, None, None, *past[:, :, :, :3]]
    check_operator(MULTI_HEAD, *plain, **options)
    assert caches[0].shape == past[0].shape
    assert_close([y] + [c[:, :, :5] for c in caches], run_operator(MULTI_HEAD, *plain, **options))


def test_multi_head_attention_with_more_keys_than_queries():
    q, (k, v) = normal(2, 3, 32), normal(2, 2, 5, 32, seed=1)
    check_operator(MULTI_HEAD, q, k, v, num_heads=4, unidirectional=1)
    check_operator(MULTI_HEAD, q, k, v, None, np.int32([5, 2, 0, 3, 6, 0, 5, 10]), num_heads=4)


def test_the_scores_of_multi_head_attention():
    inputs = [*normal(3, 2, 3, 32), None, np.int32([3, 2]), normal(1, 4, 3, 3)]
    model, feed = operator_model(MULTI_HEAD, inputs, outputs=4, num_heads=4)
    model.graph.output[3].type.tensor_type.elem_type = 1
    assert_matches_onnxruntime(model, feed, tolerance=1e-6)
