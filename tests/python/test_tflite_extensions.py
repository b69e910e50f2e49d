"""What LiteRT runs beyond the plain operators: other batches, quant_spec and MediaPipe's."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from support import assert_close, integers, normal
from tflite_files import (
    RELU,
    File,
    LiteRT,
    Table,
    Tensor,
    assert_matches_litert,
    check,
    fed,
    i32,
    made,
    one_operator,
    schema,
    state,
    window,
)

import headrace as hr

each = pytest.mark.parametrize


def test_a_file_for_one_image_runs_on_any_number():
    file = File()
    x = file.op("CONV_2D", fed(normal(1, 5, 5, 3)), normal(4, 3, 3, 3), normal(4), **window())
    x = file.op("FULLY_CONNECTED", x, normal(6, 100) / 9, normal(6), out=made(shape=(1, 6)))
    file.outputs(file.op("SOFTMAX", x, beta=1.0))
    model = assert_matches_litert(file, *[[normal(n, 5, 5, 3)] for n in (3, 1, 2)])
    assert list(model.inputs[0].shape) == [1, 5, 5, 3]
    model.compile({"t0": [7, 5, 5, 3]})
    with pytest.raises(hr.InputError, match="axis 1 must have size 5"):
        model.run([normal(3, 4, 5, 3)])


def test_rules_do_not_trust_declared_sizes_and_ranks():
    x = fed(normal(1, 4))
    file = one_operator("DYNAMIC_UPDATE_SLICE", x, normal(1, 4, seed=1), i32(1, 0))
    assert_matches_litert(file, [normal(3, 4)])
    file = File()
    squeezed = file.op("SQUEEZE", x, out=made(shape=(4,)))
    assert_matches_litert(file.outputs(file.op("SUM", squeezed, i32(-1))), [normal(3, 4)])


def test_a_graph_that_cannot_take_another_batch_says_so():
    x, weights = fed(normal(1, 4)), [normal(4, 4), normal(4, 4), normal(4)]
    for file in [
        one_operator("RESHAPE", x, i32(1, 2, 2)),
        one_operator("RNN", x, *weights, state(1, 4)),
        one_operator("CONCATENATION", x, normal(1, 4), axis=1),
    ]:
        with pytest.raises(hr.InputError, match=r'cannot run on inputs "t0" \[2, 4\]'):
            hr.Model(file.bytes()).run([normal(2, 4)])


def test_a_variable_keeps_its_shape_at_another_batch():
    file, x = File(), fed(normal(1, 4))
    handle = file.op("VAR_HANDLE", out=made("resource"), shared_name="last")
    file.op("ASSIGN_VARIABLE", handle, x, out=[])
    model = hr.Model(file.outputs(file.op("RELU", x)).bytes())
    with pytest.raises(hr.Error, match=r"last.*\[2, 4\]"):
        model.run([normal(2, 4)])


def test_a_shape_signature_is_enforced():
    file = one_operator("RELU", fed(normal(1, 4), fields={"shapeSignature": [1, -1]}))
    with pytest.raises(hr.InputError, match="axis 0 must have size 1"):
        hr.Model(file.bytes()).run([normal(2, 4)])


def with_quant_spec(x, spec, **options):
    fields = integers(0, 4, 5 * 64 // 4, 4, dtype=np.uint8) << np.uint8([0, 2, 4, 6])
    weights = Tensor(fields.sum(1, dtype=np.uint8), shape=(5, 64), scale=abs(normal(5)))
    weights.dtype = "int2"
    options["quant_spec"] = list(flexbuffers.Dumps(spec))
    return one_operator("FULLY_CONNECTED", fed(x), weights, normal(5), **options)


@each("dilation", [0, 0.5, 1.5])
@each("options", [{}, {"keep_num_dims": True, "fused_activation_function": RELU}])
def test_inputs_of_four_bits_and_weights_of_two(dilation, options):
    x = normal(2, 3, 64) * np.exp(normal(2, 3, 1, seed=1))
    x[0, 0, :32] = 0
    # Ties, in a block whose scale is exactly a power of two.
    x[0, 1, :32] = np.r_[np.arange(-7, 7.1, 0.5), 0, 0, -7 - dilation] / 4
    spec = {"spec": "cint2_fp32_int4_e8m0_drq", "act_dilation": dilation}
    assert_matches_litert(with_quant_spec(x, spec, **options))


@each(
    ("spec", "message"),
    [
        ({"spec": "int3"}, 'quant_spec "int3"'),
        ([1, 2], "quant_spec"),
        ({"spec": "cint2_fp32_int4_e8m0_drq"}, "act_dilation"),
    ],
)
def test_any_other_quant_spec_is_refused(spec, message):
    with pytest.raises(hr.ModelError, match=message):
        hr.Model(with_quant_spec(normal(1, 64), spec).bytes())


class FieldCounter:
    def StartObject(self, count):
        self.count = count


def test_each_option_in_the_schema_is_known_and_a_newer_one_is_refused():
    unsupported = "Call ConcatEmbeddings EmbeddingLookupSparse Hashtable LSHProjection SkipGram"
    for name, tag in vars(schema.BuiltinOptions).items():
        if not name.endswith("Options") or name.removesuffix("Options") in unsupported.split():
            continue
        fields, file = FieldCounter(), one_operator("RELU", fed(normal(2)))
        getattr(schema, name + "Start")(fields)
        operator = file.table.operators[0]
        operator.builtinOptionsType = tag
        operator.builtinOptions = Table(*[np.int8(1)] * fields.count)
        hr.Model(file.bytes())
        operator.builtinOptions = Table(*[np.int8(1)] * (fields.count + 1))
        with pytest.raises(
            hr.ModelError, match=f"newer than this release, in field {fields.count}"
        ):
            hr.Model(file.bytes())


@each("op", ["ADD", "SUB"])
@each("by_shifts", [False, True])
def test_int16_sums_whose_scales_are_powers_of_two(op, by_shifts):
    a, b = integers(-20000, 20000, 2, 99, dtype=np.int16)
    inputs, out = (fed(a, 2**-12), fed(b, 2**-15)), made(np.int16, 2**-12)
    check(op, *inputs, out=out, pot_scale_int16=by_shifts, tolerance=1)


@each("sizes", [(14, 46), (26, 22), (20, 6), (2, 82)])
@each("options", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_nearest_pixels_are_those_that_litert_picks(sizes, options):
    check("RESIZE_NEAREST_NEIGHBOR", fed(normal(1, 1, sizes[0], 2)), i32(1, sizes[1]), **options)


SAME_SIZE, NO_PADDING = 1, 2


def mediapipe(file, op, options, *inputs, out):
    result = file.op(op, *inputs, out=out)
    file.table.operators[-1].customOptions = np.int32(options).view(np.uint8)
    return result


def assert_matches_xnnpack(file):
    content = file.bytes()
    assert_close(hr.Model(content).run(file.feed), LiteRT(content, "AUTO").run(file.feed))


@each(
    ("padding", "taps", "strides", "size"),
    [
        (SAME_SIZE, (2, 2), (2, 2), (8, 10)),
        (SAME_SIZE, (3, 4), (2, 3), (8, 15)),
        (SAME_SIZE, (3, 4), (2, 3), (7, 13)),
        (NO_PADDING, (3, 2), (2, 1), (9, 6)),
        (NO_PADDING, (3, 3), (2, 3), (10, 17)),
    ],
)
def test_transposed_convolution_with_a_bias(padding, taps, strides, size):
    file, inputs = File(), (fed(normal(2, 4, 5, 3)), normal(6, *taps, 3), normal(6))
    options, out = [padding, *strides[::-1]], made(shape=(2, *size, 6))
    file.outputs(mediapipe(file, "Convolution2DTransposeBias", options, *inputs, out=out))
    assert_matches_xnnpack(file)


@each(("padding", "pooled"), [(SAME_SIZE, (3, 3)), (NO_PADDING, (2, 2))])
def test_maxima_go_back_to_their_places(padding, pooled):
    file, x = File(), fed(normal(2, 5, 7, 3).round())
    outputs = [made(shape=(2, *pooled, 3)), made(shape=(2, *pooled, 3))]
    mediapipe(file, "MaxPoolingWithArgmax2D", [padding, 3, 2, 3, 2, 0], x, out=outputs)
    spread = made(shape=(2, 2 * pooled[0], 3 * pooled[1], 3))
    mediapipe(file, "MaxUnpooling2D", [NO_PADDING, 3, 2, 3, 2, 0], *outputs, out=spread)
    assert_matches_xnnpack(file.outputs(outputs[0], spread))


@each(
    ("options", "message"),
    [([], "padding 0"), ([1, 2, 2, 3, 3], "strides differ"), ([1, 2, 2, 2, 2, 1], "activation")],
)
def test_pools_that_litert_would_refuse_or_misread(options, message):
    file, outputs = File(), [made(), made()]
    mediapipe(file, "MaxPoolingWithArgmax2D", options, fed(normal(1, 4, 4, 1)), out=outputs)
    with pytest.raises(hr.ModelError, match=message):
        hr.Model(file.outputs(*outputs).bytes())
