"""Every attribute and optional input in the schemas of ONNX and ONNX Runtime is accepted at its
default. Otherwise it is obeyed or refused by name."""

import json
import subprocess
import sys
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as state
from support import (
    assert_close,
    integers,
    load,
    make_model,
    node,
    normal,
    operator_model,
    spec,
    strings,
)

import headrace as hr

ROWS = json.loads(subprocess.check_output([sys.executable, "-m", "headrace", "ops", "--json"]))
MICROSOFT = sorted(row["name"] for row in ROWS if row["domain"] == "com.microsoft")
STANDARD = {row["name"] for row in ROWS if row["domain"] == ""}
SCHEMAS = {s.name: s for s in state.get_all_operator_schema() if s.domain == "com.microsoft"}


@dataclass
class Use:
    """A node that ONNX Runtime runs, with all the inputs that Headrace takes."""

    inputs: list
    attributes: dict = field(default_factory=dict)
    # For each attribute, a value that changes the answer.
    other: dict = field(default_factory=dict)
    outputs: int = 1
    tolerance: float = 1e-4


def quantised(*shape, seed=0):
    return integers(0, 256, *shape, dtype=np.uint8, seed=seed)


def small(*shape):
    """Weights of 7 bits, with which ONNX Runtime's sums cannot saturate."""
    return integers(-64, 64, *shape, dtype=np.int8)


X, ROW, SQUARE = normal(2, 3, 32), normal(32, seed=1), normal(4, 4, seed=2)
GRID, WEIGHT_GRID = [np.float32(0.05), np.uint8(120)], [np.float32(0.01), np.int8(3)]
IMAGE, IDS = quantised(1, 4, 5, 6), integers(0, 5, 2, 3, dtype=np.int32)
MASK = np.int32([[1, 1, 1], [1, 1, 0]])
PAST, PAST_MASK = normal(2, 2, 2, 1, 16), np.int32([[1, 1, 1, 1], [1, 1, 1, 0]])
TABLES = [np.cos(normal(9, 8)), np.sin(normal(9, 8))]
WINDOW = {"auto_pad": "SAME_UPPER", "pads": [1, 0, 1, 1], "strides": [1, 2]}
TRANSPOSES = {"alpha": 0.5, "transA": 1, "transB": 1}
ATTENTION = {"num_heads": 2, "scale": 0.2}
OTHER_ATTENTION = {"mask_filter_value": -1.0, "scale": 0.1, "unidirectional": 1}
SHARING = {"do_rotary": 1, "past_present_share_buffer": 1}

USES = {
    "Attention": Use(
        [X, normal(32, 96) / 4, normal(96), MASK, None, normal(1, 1, 3, 3)],
        ATTENTION,
        OTHER_ATTENTION | SHARING | {"qkv_hidden_sizes": [16, 16, 64], "num_heads": 1},
    ),
    "BiasGelu": Use([X, ROW]),
    "CDist": Use([SQUARE, normal(3, 4)], other={"metric": "euclidean"}),
    "MurmurHash3": Use([strings("a", "hash me", "")], other={"positive": 0, "seed": 7}),
    "Tokenizer": Use(
        [strings("a cat, two dogs", "one")],
        {"mark": 0, "mincharnum": 1, "pad_value": "#", "tokenexp": "[a-z]+"},
        {"mark": 1, "mincharnum": 2, "pad_value": "", "separators": [","], "tokenexp": "[a-z]"},
    ),
    "DequantizeLinear": Use([quantised(4, 4), SQUARE[0], quantised(4)], other={"axis": 0}),
    "DynamicQuantizeLSTM": Use(
        [X, small(1, 32, 16), small(1, 4, 16), normal(1, 32), np.int32([2, 1, 0])]
        + [normal(1, 3, 4), normal(1, 3, 4, seed=1), normal(1, 12)]
        + [np.float32([0.004]), np.int8([1])] * 2,
        {"hidden_size": 4, "activations": ["HardSigmoid", "Tanh", "Tanh"]}
        | {"activation_alpha": [0.2], "activation_beta": [0.5]},
        {"activation_alpha": [0.6], "activation_beta": [0.1], "clip": 0.3, "input_forget": 1}
        | {"activations": ["HardSigmoid", "Relu", "Tanh"], "direction": "reverse"},
        outputs=3,
        tolerance=0.02,
    ),
    "DynamicQuantizeMatMul": Use([X, small(32, 32), *WEIGHT_GRID, ROW]),
    "EmbedLayerNormalization": Use(
        [IDS, MASK, *normal(3, 5, 32), ROW, -ROW, MASK, IDS[::-1].copy()],
        other={"epsilon": 2.0},
        outputs=3,
    ),
    "FastGelu": Use([X, ROW]),
    "FusedConv": Use(
        [normal(1, 2, 5, 6), normal(2, 2, 2, 2), ROW[:2]],
        {"activation": "LeakyRelu", "activation_params": [0.5]},
        WINDOW | {"activation": "HardSwish", "activation_params": [0.1], "dilations": [2, 1]},
    ),
    "FusedGemm": Use(
        [SQUARE, normal(4, 4), ROW[:4]],
        {"activation": "Selu", "activation_alpha": 0.5, "activation_gamma": 2.0},
        TRANSPOSES
        | {"activation": "Elu", "activation_alpha": 1.5, "activation_gamma": 3.0, "beta": 2.0},
    ),
    "FusedMatMul": Use(
        list(normal(2, 3, 3, 3)), {}, TRANSPOSES | {"transBatchA": 1, "transBatchB": 1}
    ),
    "GatherBlockQuantized": Use(
        [quantised(6, 64), IDS, normal(6, 1), quantised(6, 1)], other={"bits": 8}
    ),
    "Gelu": Use([X]),
    "GroupQueryAttention": Use(
        [
            X[:1],
            *normal(2, 1, 3, 16),
            *normal(2, 1, 1, 2, 16, seed=1),
            np.int32([4]),
            np.int32(5),
            *TABLES,
            np.int64([[7, 1, 4]]),
            normal(1, 2, 3, 5),
        ],
        {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1},
        {"causal": 0, "do_rotary": 0, "local_window_size": 2, "rotary_interleaved": 1}
        | {"scale": 0.1, "smooth_softmax": 1, "softcap": 0.5, "sliding_window_cache": 1}
        | {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_CHANNEL", "kv_cache_bit_width": 8},
        outputs=3,
    ),
    "MatMulIntegerToFloat": Use(
        [quantised(3, 32), small(32, 32), GRID[0], WEIGHT_GRID[0], GRID[1], WEIGHT_GRID[1], ROW]
    ),
    "MatMulNBits": Use(
        [X, quantised(4, 2, 8), SQUARE[:, :2].copy(), quantised(4, 1), None, ROW[:4]],
        {"K": 32, "N": 4, "block_size": 16},
        {"weight_prepacked": 1},
    ),
    "MultiHeadAttention": Use(
        [X, -X, X * X, normal(96), PAST_MASK, normal(1, 2, 3, 4), *PAST],
        ATTENTION,
        OTHER_ATTENTION,
        outputs=3,
    ),
    "QAttention": Use(
        [
            quantised(2, 3, 32),
            small(32, 96),
            normal(96),
            np.float32(0.01),
            np.float32(0.01),
            PAST_MASK,
            GRID[1],
            WEIGHT_GRID[1],
            PAST,
        ],
        ATTENTION,
        OTHER_ATTENTION | SHARING,
        outputs=2,
    ),
    "QEmbedLayerNormalization": Use(
        [IDS, MASK, *quantised(3, 5, 32), *quantised(2, 32), MASK] + [GRID[0]] * 5 + [GRID[1]] * 5,
        other={"epsilon": 9.0},
        outputs=2,
    ),
    "QGemm": Use(
        [
            quantised(4, 4),
            *GRID,
            small(4, 4),
            *WEIGHT_GRID,
            integers(-999, 999, 4, dtype=np.int32),
            *GRID,
        ],
        other=TRANSPOSES,
    ),
    "QLinearAdd": Use([IMAGE, *GRID, quantised(6), *GRID, *GRID]),
    "QLinearAveragePool": Use(
        [IMAGE, *GRID, *GRID],
        {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 0, 0]},
        {"ceil_mode": 1, "channels_last": 1, "count_include_pad": 1, "kernel_shape": [2, 2]}
        | WINDOW,
    ),
    "QLinearConcat": Use([*GRID, IMAGE, *GRID, ~IMAGE, *GRID], {"axis": 1}, {"axis": 2}),
    "QLinearGlobalAveragePool": Use([IMAGE, *GRID, *GRID], other={"channels_last": 1}),
    "QLinearLeakyRelu": Use([IMAGE, *GRID, *GRID], other={"alpha": 0.5}),
    "QLinearMul": Use([IMAGE, *GRID, quantised(6), *GRID, *GRID]),
    "QLinearSigmoid": Use([IMAGE, *GRID, *GRID]),
    "QLinearSoftmax": Use(
        [IMAGE, *GRID, np.float32(1 / 256), np.uint8(0)], {"opset": 11}, {"axis": 1}
    ),
    "QLinearWhere": Use([IMAGE > 99, IMAGE, *GRID, ~IMAGE, *GRID, *GRID]),
    "QuantizeLinear": Use([SQUARE, abs(ROW[:4]) / 9, quantised(4)], other={"axis": 0}),
    "QuickGelu": Use([X], other={"alpha": 0.5}),
    "RotaryEmbedding": Use(
        [X, IDS.astype(np.int64), *TABLES],
        {"num_heads": 2, "rotary_embedding_dim": 16},
        {"interleaved": 1, "is_packed_batching": 1, "num_heads": 1, "scale": 2.0},
    ),
    "SkipLayerNormalization": Use([X, X * X, ROW, -ROW, ROW], other={"epsilon": 2.0}, outputs=4),
    "SkipSimplifiedLayerNormalization": Use(
        [X, X * X, ROW, -ROW], other={"epsilon": 2.0}, outputs=4
    ),
}

# Attributes whose other values need other inputs or outputs. Their own tests give them those.
TIED_TO_INPUTS = {
    "DynamicQuantizeLSTM": "hidden_size",
    "FusedConv": "group kernel_shape",
    "FusedGemm": "activation_beta",
    "GatherBlockQuantized": "block_size gather_axis quantize_axis",
    "GroupQueryAttention": "num_heads kv_num_heads qk_output qk_norm_epsilon q_norm_epsilon "
    "k_norm_epsilon",
    "MatMulNBits": "K N bits block_size",
    "MultiHeadAttention": "num_heads",
    "QAttention": "num_heads",
    "QLinearSoftmax": "opset",
    "RotaryEmbedding": "rotary_embedding_dim",
}
# Those that leave a runtime free, or serve only one that is refused.
WITHOUT_EFFECT = {
    "Attention": "rotary_embedding_dim",
    "EmbedLayerNormalization": "mask_index_type",
    "MatMulNBits": "accuracy_level",
}
# Inputs that change the meaning of others, and have tests of their own.
INPUTS_TESTED_APART = {
    "Attention": "past",
    "FusedConv": "Z",
    "GroupQueryAttention": "head_sink q_norm_weight k_norm_weight query_seqlens",
    "MatMulNBits": "g_idx",
    "MultiHeadAttention": "past_sequence_length",
}


def model_of(op, inputs=None, **attributes):
    use = USES[op]
    attributes = use.attributes | attributes
    if attributes.get("auto_pad", "NOTSET") not in ("NOTSET", b"NOTSET"):
        attributes.pop("pads", None)
    inputs = use.inputs if inputs is None else inputs
    model, feed = operator_model(f"com.microsoft.{op}", inputs, outputs=use.outputs)
    model.graph.node[0].attribute.extend(helper.make_attribute(*a) for a in attributes.items())
    return model, feed


def by_onnxruntime(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def checked(op, model, feed):
    expected = by_onnxruntime(model, feed)
    for ours, theirs in zip(load(model).run(feed), expected, strict=True):
        assert_close(ours, theirs, 1 if theirs.itemsize == 1 else USES[op].tolerance)
    return expected[0]


@pytest.mark.parametrize("op", MICROSOFT)
def test_defaults_left_out_and_written_out(op):
    stored = [
        onnx.AttributeProto.FromString(a._default_value) for a in SCHEMAS[op].attributes.values()
    ]
    defaults = {a.name: helper.get_attribute_value(a) for a in stored if a.type}
    checked(op, *model_of(op))
    checked(op, *model_of(op, **defaults | USES[op].attributes))


@pytest.mark.parametrize(
    ("op", "name"), [(op, name) for op in MICROSOFT for name in sorted(SCHEMAS[op].attributes)]
)
def test_other_values_are_obeyed_or_refused_by_name(op, name):
    if name in f"{TIED_TO_INPUTS.get(op, '')} {WITHOUT_EFFECT.get(op, '')}".split():
        assert name in next(r for r in ROWS if r["name"] == op and r["domain"])["attributes"]
        return
    model, feed = model_of(op, **{name: USES[op].other[name]})
    try:
        load(model)
    except hr.ModelError as error:
        assert f"({name} is " in str(error) or f"(its {name} must" in str(error)
        return
    changed, usual = checked(op, model, feed), by_onnxruntime(*model_of(op))[0]
    if changed.shape == usual.shape and changed.dtype == object:
        assert changed.tolist() != usual.tolist()
    else:
        assert changed.shape != usual.shape or not np.allclose(changed, usual, 0.01, 0.01)


OPTIONAL_INPUTS = [
    pytest.param(op, i, id=f"{op}-{given.name}")
    for op in MICROSOFT
    for i, given in enumerate(SCHEMAS[op].inputs)
    if given.option.name == "Optional" and given.name not in INPUTS_TESTED_APART.get(op, "").split()
]
# Those that only make sense together.
GROUPS = {
    "EmbedLayerNormalization": [{1, 4}],
    "GroupQueryAttention": [{1, 2}, {3, 4}, {7, 8}],
    "MultiHeadAttention": [{1, 2}, {4, 5, 6, 7}],
    "QAttention": [{5, 8}],
    "QEmbedLayerNormalization": [{1, 4, 10, 15}],
    "QGemm": [{7, 8}],
}


@pytest.mark.parametrize(("op", "index"), OPTIONAL_INPUTS)
def test_optional_inputs_are_obeyed_or_refused_by_name(op, index):
    inputs = list(USES[op].inputs)
    if index >= len(inputs):
        model, _ = model_of(op, inputs + [None] * (index - len(inputs)) + [np.int32(0)])
        with pytest.raises(hr.ModelError, match=f"input {SCHEMAS[op].inputs[index].name} is not"):
            load(model)
        return
    left_out = next((group for group in GROUPS.get(op, []) if index in group), {index})
    model, feed = model_of(op, [None if i in left_out else x for i, x in enumerate(inputs)])
    if op.startswith("QLinear"):
        # ONNX Runtime fails on most zero points that its schemas call optional.
        inputs[index] = np.uint8(0)
        assert_close(load(model).run(feed), by_onnxruntime(*model_of(op, inputs)), 1)
        return
    try:
        by_onnxruntime(model, feed)
    except (state.Fail, state.InvalidArgument, state.RuntimeException):
        # The other inputs need it.
        with pytest.raises((hr.ModelError, hr.InputError)):
            load(model).run(feed)
        return
    checked(op, model, feed)


def versions_in_use():
    for schema in onnx.defs.get_all_schemas_with_history():
        opset = max(schema.since_version, 7)
        if schema.domain != "" or schema.name not in STANDARD or schema.deprecated:
            continue
        has_graph = any(a.type.name == "GRAPH" for a in schema.attributes.values())
        is_current = onnx.defs.get_schema(schema.name, opset).since_version == schema.since_version
        if is_current and not has_graph:
            yield schema, opset


def test_the_standard_s_attributes_and_inputs_are_known_at_each_opset():
    samples = {"INT": 1, "FLOAT": 1.0, "STRING": "a", "INTS": [1], "FLOATS": [1.0]}
    samples |= {"STRINGS": ["a"], "TENSOR": onnx.numpy_helper.from_array(np.float32([1]))}
    refused = set()
    for schema, opset in versions_in_use():
        names = [f"x{i}" for i in range(min(schema.max_input, 20))]
        for name, attribute in [("", None), *schema.attributes.items()]:
            if attribute and attribute.type.name not in samples:
                continue
            attributes = {name: samples[attribute.type.name]} if attribute else {}
            if attribute and attribute.default_value.type:
                attributes[name] = helper.get_attribute_value(attribute.default_value)
            nodes = [node(schema.name, names, ["y"], **attributes)]
            try:
                load(make_model(nodes, [spec(x) for x in names], [spec("y", [1])], opset=opset))
            except hr.ModelError as error:
                if "is required" not in str(error):
                    refused.add(f"{schema.name} {name}: {error}")
    assert not refused
