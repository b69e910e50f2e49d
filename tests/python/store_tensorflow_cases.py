"""Freezes small graphs, and stores them with TensorFlow's results for test_tensorflow.py.

Run it with .venv/models/bin/python, which has TensorFlow.
"""

import os
from pathlib import Path

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

STORED = Path(__file__).parents[1] / "stored/tensorflow_cases.npz"
RANDOM = np.random.default_rng(0)
layers = tf.keras.layers
raw = tf.raw_ops


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def whole(*shape, low=-6, high=7):
    return RANDOM.integers(low, high, shape).astype(np.int32)


MATRIX, CUBE, IMAGE, VOLUME = (
    normal(3, 4),
    normal(2, 3, 4),
    normal(2, 7, 6, 4),
    normal(1, 4, 5, 4, 2),
)
AWKWARD = np.float32(
    [-np.inf, -30, -2.5, -1, -0.5, -1e-6, 0, 1e-6, 0.5, 1, 1.5, 7, 60, np.inf, np.nan]
)
DIVISORS = np.int32([[2, -3, 5, -1]])
FILTER = normal(3, 2, 4, 2)
CHANNELS = [normal(4), normal(4), normal(4), np.abs(normal(4))]
UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Inv IsFinite
IsInf IsNan Log Log1p Neg Reciprocal Rint Round Rsqrt Sigmoid Sin Sinh Sqrt Square Tan Tanh"""
BINARY = """Add AddV2 Sub Mul Div FloorDiv FloorMod Maximum Minimum SquaredDifference Equal NotEqual
Less LessEqual Greater GreaterEqual"""
ACTIVATIONS = "Relu Relu6 Elu Selu Softplus Softsign LeakyRelu"


def each(names, **arguments):
    return [getattr(raw, name)(**arguments) for name in names.split()]


def convolutions(x):
    return [
        tf.nn.conv2d(x, FILTER, 1, "VALID"),
        tf.nn.conv2d(x, FILTER, [2, 3], "SAME"),
        tf.nn.conv2d(x, FILTER, 1, "SAME", dilations=[2, 3]),
        tf.nn.conv2d(x, FILTER, 2, [[0, 0], [1, 2], [0, 3], [0, 0]]),
        tf.nn.conv2d(x, FILTER[:, :, :2], 1, "SAME"),
        tf.nn.conv2d(tf.concat([x, -x], -1), FILTER, 1, "SAME"),
        tf.nn.atrous_conv2d(tf.image.resize(x, [5, 5]), FILTER[:, :, :2], 2, "SAME"),
        tf.nn.depthwise_conv2d(x, FILTER, [1, 2, 2, 1], "SAME"),
        tf.nn.atrous_conv2d(x, FILTER, 2, "SAME"),
        tf.nn.conv2d_transpose(x, FILTER.swapaxes(2, 3), [2, 13, 12, 2], 2, "SAME"),
        tf.nn.conv2d_transpose(x, FILTER.swapaxes(2, 3), [2, 16, 12, 2], 2, "VALID"),
    ]


def planar(x):
    options = {"data_format": "NCHW"}
    return [
        tf.nn.conv2d(x, FILTER, [2, 1], "SAME", **options),
        tf.nn.bias_add(x, CHANNELS[0], **options),
        tf.nn.max_pool2d(x, 2, 2, "SAME", **options),
        tf.compat.v1.nn.fused_batch_norm(x, *CHANNELS, is_training=False, **options)[0],
        tf.compat.v1.nn.fused_batch_norm(x, *CHANNELS[:2], **options)[0],
    ]


def images(x):
    pools = [
        pool(x, [3, 2], 2, padding)
        for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d)
        for padding in ("SAME", "VALID")
    ]
    resizes = [
        resize(images=x, size=[4, 11], align_corners=corners, half_pixel_centers=centres)
        for resize in (raw.ResizeBilinear, raw.ResizeNearestNeighbor)
        for corners, centres in ((False, False), (True, False), (False, True))
    ]
    norms = [
        tf.compat.v1.nn.fused_batch_norm(x, *CHANNELS, is_training=False)[0],
        tf.compat.v1.nn.fused_batch_norm(x, *CHANNELS[:2])[0],
        tf.nn.local_response_normalization(x, 1, 2.0, 0.3, 0.75),
    ]
    return [*pools, *resizes, *norms, tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x[:, 1:], 2)]


def slices(x):
    return [
        x[1],
        x[:, ::-1, 1:3],
        x[..., None, -1],
        x[None, :, tf.shape(x)[1] - 2 :],
        tf.slice(x, [0, 1, 1], [-1, 2, 2]),
        tf.reverse(x, [0, -1]),
        *tf.split(x, 2, -1),
        *tf.split(x, [1, -1], 1),
        *tf.unstack(x, axis=1),
    ]


def shapes(x):
    return [
        tf.reshape(x, [tf.shape(x)[0], -1]),
        tf.transpose(x, [2, 0, 1]),
        tf.squeeze(tf.expand_dims(x, -2), -2),
        tf.squeeze(x[:1]),
        tf.concat([x, x * 2], -2),
        tf.stack([x, -x], -1),
        tf.tile(x, [1, 2, 1]),
        tf.broadcast_to(x, [2, 2, 3, 4]),
        *(
            tf.pad(x, [[0, 0], [1, 2], [2, 0]], mode)
            for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")
        ),
        tf.pad(x, [[1, 0], [0, 0], [0, 1]], constant_values=2.5),
        *each("Shape Size Rank", input=x),
        *each("ZerosLike OnesLike", x=x),
        *tf.shape_n([x, x[0]], tf.int64),
        tf.fill(tf.shape(x), 7),
        tf.range(1, tf.size(x), 3),
        tf.linalg.band_part(x, 1, 0),
        tf.linalg.band_part(x, -1, 1),
        tf.stop_gradient(tf.debugging.check_numerics(x, "finite")),
    ]


def indexing(x, places):
    return [
        tf.gather(x, places, axis=-1),
        tf.gather(x, places, batch_dims=1),
        tf.gather_nd(x, places % 2),
        tf.one_hot(places - 1, 3, 5.0, -1.0, axis=1),
        tf.where(x > 0),
        tf.where(x > 0, x, 9.0),
        raw.Select(condition=x[:, 0, 0] > 0, x=x, y=-x),
        tf.tensor_scatter_nd_update(x, [[1, 2]], [[1.0, 2, 3, 4]]),
        *tf.math.top_k(x, 2),
    ]


def reductions(x):
    return [
        *each("Sum Mean Max Min Prod", input=x, axis=[0, -1]),
        tf.reduce_mean(x, 1, keepdims=True),
        tf.reduce_sum(x, []),
        tf.reduce_max(x),
        tf.reduce_mean(tf.cast(x * 9, tf.int32), 2),
        *each("All Any", input=x > 0, axis=1),
        tf.argmax(x, -1),
        tf.argmin(x, 1, tf.int32),
        tf.cumsum(x, 1, exclusive=True, reverse=True),
        tf.nn.softmax(x),
        tf.nn.log_softmax(x, 1),
    ]


def products(a, b):
    return [
        tf.matmul(b, b, transpose_a=True),
        tf.matmul(b, b, transpose_b=True),
        tf.matmul(a, b, transpose_b=True),
        tf.matmul(a, b, adjoint_a=True),
        tf.einsum("bij,kj->bki", a, b),
        tf.tensordot(a, b, [[1], [0]]),
        tf.nn.bias_add(a, CHANNELS[0]),
    ]


def stored_constants(x):
    """TensorFlow lists only the first of equal values, and has a field for each type."""
    types = [tf.float16, tf.bfloat16, tf.float64, tf.int8, tf.uint16, tf.int64, tf.uint64, tf.bool]
    return [
        x + tf.cast(tf.constant(values, dtype, [4]), tf.float32)
        for dtype in types
        for values in ([True] if dtype == tf.bool else [3, [1, 0, 2, 100]])
    ]


@tf.function(jit_compile=True)
def kept_as_a_call(x, y):
    values, indices = tf.math.top_k(x * y, 2)
    return indices, values


def network(*steps):
    model = tf.keras.Sequential(steps)

    def run(x):
        if not model.built:
            with tf.init_scope():
                model.build((None, *x.shape[1:]))
                model.set_weights([np.abs(w) if w.ndim == 1 else w for w in shaken(model)])
        return [model(x, training=False)]

    return run


def shaken(model):
    return [weight + 0.3 * normal(*weight.shape) for weight in model.get_weights()]


class Attend(layers.Layer):
    def build(self, shape):
        self.attention = layers.MultiHeadAttention(2, 3)
        self.attention.build(shape, shape)

    def call(self, x):
        return x + self.attention(x, x, use_causal_mask=True)


CASES = {
    "unary": (lambda x: each(UNARY, x=x), AWKWARD),
    "activations": (
        lambda x: [*each(ACTIVATIONS, features=x), tf.sign(x), tf.nn.gelu(x)],
        4 * CUBE,
    ),
    "binary floats": (lambda x, y: each(f"{BINARY} RealDiv DivNoNan", x=x, y=y), CUBE, MATRIX),
    "binary integers": (
        lambda x, y: each(f"{BINARY} TruncateDiv", x=x, y=y),
        whole(5, 4),
        DIVISORS,
    ),
    "more arithmetic": (
        lambda x: [
            tf.abs(x) ** x,
            tf.add_n([x, x * x, x]),
            raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.25),
            tf.math.divide_no_nan(x, tf.nn.relu(x)),
            (x > 0) & ~(x > 1) | (x < -1),
            tf.cast(x * 3, tf.int64),
        ],
        CUBE,
    ),
    "convolutions": (convolutions, IMAGE),
    "planar": (planar, normal(2, 4, 5, 6)),
    "images": (images, IMAGE),
    "volumes": (
        lambda x: [
            tf.nn.conv3d(x, normal(2, 3, 2, 2, 3), [1, 1, 2, 1, 1], "SAME"),
            *(pool(x, 2, 2, "SAME") for pool in (tf.nn.max_pool3d, tf.nn.avg_pool3d)),
        ],
        VOLUME,
    ),
    "slices": (slices, CUBE),
    "shapes": (shapes, CUBE),
    "indexing": (indexing, CUBE, whole(2, 2, low=0, high=3)),
    "reductions": (reductions, CUBE),
    "products": (products, CUBE, MATRIX),
    "constants": (stored_constants, MATRIX),
    "calls": (lambda x: [*kept_as_a_call(x, x[0]), kept_as_a_call(x, -x)[1]], MATRIX),
    "keras images": (
        network(
            layers.Rescaling(0.5, -1),
            layers.ZeroPadding2D(1),
            layers.Conv2D(6, 3, 2),
            layers.BatchNormalization(),
            layers.ReLU(6),
            layers.Conv2D(6, 3, padding="same", groups=3, activation="swish"),
            layers.DepthwiseConv2D(3, padding="same", dilation_rate=2, activation="hard_silu"),
            layers.UpSampling2D(),
            layers.SeparableConv2D(4, 2),
            layers.Conv2DTranspose(4, 3, 2, "same"),
            layers.GroupNormalization(2),
            layers.Conv2D(4, 1, groups=2),
            layers.Cropping2D(1),
            layers.GlobalAveragePooling2D(),
            layers.Dropout(0.5),
            layers.Dense(3, "softmax"),
        ),
        IMAGE,
    ),
    "keras text": (
        network(
            layers.Embedding(9, 6),
            Attend(),
            layers.LayerNormalization(),
            layers.Dense(8, "gelu"),
            layers.Conv1D(4, 2, padding="causal"),
            layers.MaxPooling1D(),
            layers.Flatten(),
            layers.Dense(2, "tanh"),
        ),
        whole(2, 5, low=0, high=9),
    ),
}


def freeze(function, inputs):
    """The first axis is left open."""
    specs = [tf.TensorSpec((None, *x.shape[1:]), x.dtype, f"x{i}") for i, x in enumerate(inputs)]
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    return convert_variables_to_constants_v2(traced)


def unsupported(x):
    return [
        tf.linalg.inv(x) + tf.linalg.cholesky(x),
        tf.transpose(x, tf.argsort(x[0, :2])),
        tf.nn.relu(x),
    ]


def main():
    tf.keras.utils.set_random_seed(0)
    stored = {}
    for name, (function, *inputs) in CASES.items():
        frozen = freeze(function, inputs)
        stored[f"{name}/graph"] = frozen.graph.as_graph_def()
        stored |= {f"{name}/in/x{i}": x for i, x in enumerate(inputs)}
        for output, value in zip(frozen.outputs, frozen(*map(tf.constant, inputs)), strict=True):
            stored[f"{name}/out/{output.op.name}"] = value.numpy()
    stored["unsupported"] = freeze(unsupported, [normal(2, 2)]).graph.as_graph_def()
    variable = tf.Variable(1.0)
    unfrozen = tf.function(lambda x: x * variable).get_concrete_function(tf.TensorSpec([1]))
    stored["unfrozen"] = unfrozen.graph.as_graph_def()
    for name, value in stored.items():
        if isinstance(value, tf.compat.v1.GraphDef):
            value.ClearField("debug_info")
            stored[name] = np.frombuffer(value.SerializeToString(deterministic=True), np.uint8)
    np.savez_compressed(STORED, **stored)


if __name__ == "__main__":
    main()
