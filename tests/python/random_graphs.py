"""Seeded random ONNX graphs, made of the patterns that passes and fast kernels look for."""

import math

import numpy as np
from onnx import TensorProto
from support import make_model, node, spec

F = np.float32
LOWEST = np.finfo(F).min
SPECIAL_VALUES = [np.nan, np.inf, -np.inf, 1e30, -1e30, -9999999, 1e12, 0]
MASK_FILLS = [LOWEST, -np.inf, -1e9, -1e4]
ACTIVATIONS = ["Relu", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Gelu", "Elu", "Softplus"]
FUNCTIONS = ["Abs", "Neg", "Erf", "Exp", "Floor", "Round", "Sqrt", "Log", "Reciprocal", "Sign"]


class Value:
    def __init__(self, name, shape):
        self.name = name
        self.shape = tuple(int(size) for size in shape)
        self.rank = len(self.shape)


class RandomGraph:
    """`model` and `feed` follow from the seed. A step takes a float32 value and gives another."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes = []
        self.shapes = {}
        self.weights = {}
        self.feed = {}
        self.has_special_values = self.chance(0.35)
        self.has_empty_axes = self.chance(0.08)
        is_image = self.chance(0.45)
        self.values = [self.input(self.image_shape() if is_image else self.any_shape())]
        for _ in range(self.between(1, 6)):
            x = self.values[-1] if self.chance(0.85) else self.pick(self.values)
            self.values.append(self.pick(self.steps_for(x))(x))
        outputs = {self.values[-1].name} | {x.name for x in self.values[1:] if self.chance(0.1)}
        is_open = self.chance(0.3)
        inputs = [
            spec(name, [None] * x.ndim if is_open else x.shape, x.dtype)
            for name, x in self.feed.items()
        ]
        self.model = make_model(
            self.nodes, inputs, [spec(name) for name in sorted(outputs)], self.weights, opset=21
        )

    def steps_for(self, x):
        steps = [self.activation, self.function, self.arithmetic, self.scale_and_shift, self.select]
        steps += [self.composite, self.transpose, self.slice, self.concat, self.quantise]
        steps += [self.reduce, self.softmax, self.reshape, self.pad, self.gather, self.expand]
        steps += [self.cast, self.power]
        if x.rank >= 2:
            steps += [self.dense, self.dense, self.attention, self.attention, self.gram]
            steps += [self.quantised_dense, self.layer_norm]
        if x.rank == 2:
            steps += [self.gemm] * 2
        if x.rank in (3, 4) and 0 not in x.shape[1:]:
            steps += [self.conv] * 5 + [self.conv_transpose] * 2 + [self.pool, self.batch_norm]
            steps += [self.resize]
        if x.rank == 4 and 0 not in x.shape[1:]:
            steps += [self.residual_block] * 3 + [self.bottleneck] * 2 + [self.quantised_conv]
        return steps if math.prod(x.shape) < 200_000 else [self.reduce]

    # Draws.

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, least, most):
        return int(self.random.integers(least, most + 1))

    def pick(self, choices):
        return choices[self.between(0, len(choices) - 1)]

    def size(self):
        if self.has_empty_axes and self.chance(0.25):
            return 0
        return self.pick([1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 33])

    def any_shape(self):
        rank = self.between(1, 4)
        return [min(self.size(), 3) for _ in range(rank - 2)] + [
            self.size() for _ in range(min(rank, 2))
        ]

    def image_shape(self):
        batch = 0 if self.has_empty_axes else self.between(1, 2)
        channels = self.pick([1, 3, 8, 16, 20, 32])
        return [batch, channels, self.between(1, 18), self.pick([1, 5, 9, 14, 26])]

    def numbers(self, shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype(F)

    def broadcastable(self, shape):
        kept = shape[self.between(0, len(shape)) :]
        return [size if self.chance(0.6) else 1 for size in kept]

    # Building.

    def input(self, shape):
        array = self.numbers(shape)
        if self.has_special_values and array.size > 0 and self.chance(0.7):
            for _ in range(self.between(1, 2)):
                array.flat[self.between(0, array.size - 1)] = self.pick(SPECIAL_VALUES)
        return self.given(array)

    def given(self, array):
        name = f"x{len(self.feed)}"
        self.feed[name] = np.asarray(array)
        return Value(name, np.shape(array))

    def constant(self, array):
        name = f"w{len(self.weights)}"
        self.weights[name] = np.asarray(array)
        return Value(name, np.shape(array))

    def operand(self, shape):
        return self.input(shape) if self.chance(0.5) else self.constant(self.numbers(shape))

    def condition(self, shape):
        array = self.random.random(shape) < self.pick([0.2, 0.7, 0.95])
        return self.given(array) if self.chance(0.6) else self.constant(array)

    def op(self, kind, *operands, shape=None, **attributes):
        operands = [x if isinstance(x, Value) else self.constant(x) for x in operands]
        if shape is None:
            shape = np.broadcast_shapes(*(x.shape for x in operands))
        result = Value(f"v{len(self.nodes)}", shape)
        self.nodes.append(node(kind, [x.name for x in operands], [result.name], **attributes))
        self.shapes |= {x.name: x.shape for x in [*operands, result]}
        return result

    def matmul(self, a, b):
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return self.op("MatMul", a, b, shape=[*batch, a.shape[-2], b.shape[-1]])

    def permuted(self, x, order):
        return self.op("Transpose", x, perm=order, shape=[x.shape[axis] for axis in order])

    def turned(self, x):
        return self.permuted(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])

    def reshaped(self, x, shape):
        return self.op("Reshape", x, np.array(shape, np.int64), allowzero=1, shape=shape)

    # Element-wise steps.

    def activation(self, x):
        if self.chance(0.2):
            return self.op("Clip", x, F(self.pick([0, -1])), F(self.pick([1, 6])))
        return self.op(self.pick(ACTIVATIONS), x)

    def function(self, x):
        return self.op(self.pick(FUNCTIONS), x)

    def arithmetic(self, x):
        twins = [other for other in self.values if other.shape == x.shape]
        is_twin = twins and self.chance(0.4)
        other = self.pick(twins) if is_twin else self.operand(self.broadcastable(x.shape))
        operands = [x, other] if self.chance(0.6) else [other, x]
        return self.op(
            self.pick(["Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min"]), *operands
        )

    def scale_and_shift(self, x):
        shapes = [[], x.shape[-1:]] + ([[x.shape[1], 1, 1]] if x.rank == 4 else [])
        if self.has_special_values and self.chance(0.3):
            x = self.op("Mul", x, F(self.pick([LOWEST, 1e30, 1e-30, 0, np.inf])))
            # Whether a sum of values at the end of the range overflows depends on its order.
            return (
                self.op("Clip", x, F(-1e33), F(1e33))
                if self.chance(0.5)
                else self.op("Div", x, F(1e6))
            )
        x = self.op("Mul", x, self.numbers(self.pick(shapes), self.pick([0.1, 1, 30])))
        return self.op("Add", x, self.numbers(self.pick(shapes))) if self.chance(0.6) else x

    def select(self, x):
        if self.chance(0.3):
            return self.op("Where", self.op("IsNaN", x), F(0), x)
        condition = self.condition(self.broadcastable(x.shape))
        return self.op("Where", condition, x, self.operand(self.broadcastable(x.shape)))

    def composite(self, x):
        kind = self.pick(["silu", "gelu", "hard_swish"])
        if kind == "silu":
            return self.op("Mul", x, self.op("Sigmoid", x))
        if kind == "gelu":
            gate = self.op("Add", self.op("Erf", self.op("Div", x, F(math.sqrt(2)))), F(1))
            return self.op("Mul", self.op("Mul", x, F(0.5)), gate)
        gate = self.op("Clip", self.op("Add", x, F(3)), F(0), F(6))
        return self.op("Mul", x, self.op("Div", gate, F(6)))

    def power(self, x):
        return self.op("Pow", x, F(self.pick([2, 3, -1, 1, 0])))

    def cast(self, x):
        narrow = self.pick([TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BOOL])
        return self.op("Cast", self.op("Cast", x, to=narrow), to=TensorProto.FLOAT)

    def quantise(self, x):
        dtype = self.pick([np.uint8, np.int8])
        scale = F(self.random.uniform(0.02, 0.3))
        zero = dtype(self.between(0, 127) if self.chance(0.7) else 0)
        quantised = self.op("QuantizeLinear", x, scale, zero)
        return self.op("DequantizeLinear", quantised, scale, zero)

    # Steps that move data.

    def transpose(self, x):
        return self.permuted(x, self.random.permutation(x.rank).tolist())

    def reshape(self, x):
        if x.rank == 1:
            return self.reshaped(x, [1, *x.shape])
        axis = self.between(0, x.rank - 2)
        joined = x.shape[axis] * x.shape[axis + 1]
        return self.reshaped(x, [*x.shape[:axis], joined, *x.shape[axis + 2 :]])

    def slice(self, x):
        axis = self.between(0, x.rank - 1)
        size = x.shape[axis]
        start = self.between(0, size if self.has_empty_axes else max(size - 1, 0))
        step = self.pick([1, 1, 2, -1]) if start < size else 1
        end = size if step > 0 else -size - 1
        shape = list(x.shape)
        shape[axis] = len(range(size)[start:end:step])
        bounds = [np.array([number], np.int64) for number in (start, end, axis, step)]
        return self.op("Slice", x, *bounds, shape=shape)

    def concat(self, x):
        axis = self.between(0, x.rank - 1)
        shape = list(x.shape)
        shape[axis] = min(self.size(), 4)
        other = self.operand(shape)
        shape[axis] += x.shape[axis]
        return self.op("Concat", x, other, axis=axis, shape=shape)

    def gather(self, x):
        axis = self.between(0, x.rank - 1)
        size = x.shape[axis]
        indices = self.random.integers(-size, max(size, 1), min(self.size(), 2 * size))
        shape = [*x.shape[:axis], len(indices), *x.shape[axis + 1 :]]
        given = self.given(indices) if self.chance(0.5) else indices
        return self.op("Gather", x, given, axis=axis, shape=shape)

    def expand(self, x):
        shape = [self.between(1, 4) if size == 1 else size for size in x.shape]
        return self.op("Expand", x, np.array(shape, np.int64), shape=shape)

    def pad(self, x):
        margins = self.random.integers(0, 3, (2, x.rank))
        margins[:, : x.rank // 2] = 0
        shape = np.add(x.shape, margins.sum(0))
        return self.op("Pad", x, margins.ravel(), F(self.pick([0, 0, 1.5])), shape=shape)

    # Steps along an axis.

    def reduced(self, kind, x, axes):
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return self.op(kind, x, np.array(axes, np.int64), shape=shape)

    def without_nan(self, x):
        """Whether ONNX Runtime's maximum passes on a NaN depends on where the NaN lies."""
        x = self.op("Where", self.op("IsNaN", x), F(0), x)
        return self.op("Max", x, LOWEST)

    def reduce(self, x):
        axes = sorted({self.between(0, x.rank - 1) for _ in range(2)})
        kinds = ["ReduceSum"] if 0 in x.shape else ["ReduceSum", "ReduceMean", "ReduceMax"]
        kind = self.pick(kinds)
        return self.reduced(kind, self.without_nan(x) if kind == "ReduceMax" else x, axes)

    def softmax(self, x):
        axis = self.between(0, x.rank - 1)
        if self.chance(0.7) or 0 in x.shape:
            return self.op(self.pick(["Softmax", "LogSoftmax"]), x, axis=axis)
        power = self.op("Exp", self.op("Sub", x, self.reduced("ReduceMax", x, [axis])))
        return self.op("Div", power, self.reduced("ReduceSum", power, [axis]))

    def layer_norm(self, x):
        if x.shape[-1] == 0:
            return self.activation(x)
        last = [x.rank - 1]
        centred = self.op("Sub", x, self.reduced("ReduceMean", x, last))
        variance = self.reduced("ReduceMean", self.op("Mul", centred, centred), last)
        x = self.op("Div", centred, self.op("Sqrt", self.op("Add", variance, F(1e-5))))
        return self.scale_and_shift(x)

    # Products.

    def epilogue(self, x):
        if self.chance(0.4):
            x = self.scale_and_shift(x)
        if self.chance(0.3):
            x = self.op("Add", x, self.input(x.shape))
        return self.activation(x) if self.chance(0.4) else x

    def project(self, x, columns):
        depth = x.shape[-1]
        return self.matmul(x, self.constant(self.numbers([depth, columns], max(depth, 1) ** -0.5)))

    def dense(self, x):
        if self.chance(0.25):
            return self.epilogue(self.matmul(x, self.input([x.shape[-1], self.size()])))
        return self.epilogue(self.project(x, self.size()))

    def gemm(self, x):
        is_turned = self.between(0, 1)
        rows, depth = x.shape[::-1] if is_turned else x.shape
        shape = [rows, self.size()]
        weights = self.numbers([shape[1], depth], max(depth, 1) ** -0.5)
        bias = self.operand(self.broadcastable(shape))
        factors = {"alpha": self.pick([1.0, 0.5, -3.0]), "beta": self.pick([1.0, 2.0])}
        y = self.op("Gemm", x, weights, bias, transA=is_turned, transB=1, shape=shape, **factors)
        return self.epilogue(y)

    def gram(self, x):
        return self.matmul(self.turned(x), x) if x.shape[-1] < 100 else self.dense(x)

    def attention(self, x):
        if x.shape[-2] > 200:
            return self.dense(x)
        source = x if self.chance(0.6) else self.input([*x.shape[:-2], self.size(), self.size()])
        heads, depth = self.between(1, 3), self.pick([1, 4, 8, 11])
        has_heads = x.rank == 3

        def split(of):
            if not has_heads:
                return self.project(of, depth)
            packed = self.reshaped(self.project(of, heads * depth), [*of.shape[:2], heads, depth])
            return self.permuted(packed, [0, 2, 1, 3])

        q, k, v = split(x), split(source), split(source)
        if self.chance(0.3):
            q = self.op("Mul", q, F(depth**-0.5))
        if self.has_special_values and self.chance(0.5):
            k = self.op("Add", k, self.input(k.shape))
        scores = self.matmul(q, self.turned(k))
        if self.chance(0.5):
            scores = self.op("Div", scores, F(depth**0.5))
        for _ in range(self.between(0, 3)):
            scores = self.mask(scores)
        weights = self.op("Softmax", scores)
        if self.chance(0.3):
            weights = self.op("Where", self.op("IsNaN", weights), F(0), weights)
        y = self.matmul(weights, v)
        if not has_heads:
            return y
        return self.reshaped(self.permuted(y, [0, 2, 1, 3]), [*x.shape[:2], heads * depth])

    def mask(self, scores):
        shape = self.broadcastable(scores.shape)
        fill = F(self.pick(MASK_FILLS))
        kind = self.pick(["keep", "drop", "additive", "bias"])
        if kind == "keep":
            return self.op("Where", self.condition(shape), scores, fill)
        if kind == "drop":
            return self.op("Where", self.condition(shape), fill, scores)
        if kind == "additive":
            return self.op("Add", scores, self.op("Where", self.condition(shape), F(0), fill))
        return self.op("Add", scores, self.operand(shape))

    def dequantised_weights(self, shape, axis):
        limit = self.pick([63, 127])
        quantised = self.random.integers(-limit, limit + 1, shape).astype(np.int8)
        depth = max(math.prod(shape) // max(shape[axis], 1), 1)
        scales = self.random.uniform(0.5, 2, self.pick([[], [shape[axis]]])) / limit / depth**0.5
        return self.op("DequantizeLinear", quantised, scales.astype(F), axis=axis, shape=shape)

    def quantised_dense(self, x):
        weights = self.dequantised_weights([x.shape[-1], max(self.size(), 1)], 1)
        y = self.epilogue(self.matmul(self.quantise(x), weights))
        return self.quantise(y) if self.chance(0.7) else y

    # Windows.

    def convolve(self, x, filters, taps, groups=1):
        """It keeps the image's size."""
        shape = [filters, x.shape[1] // groups, taps, taps]
        weights = self.numbers(shape, math.prod(shape[1:]) ** -0.5)
        bias = [self.numbers([filters])] if self.chance(0.6) else []
        result = [x.shape[0], filters, *x.shape[2:]]
        return self.op("Conv", x, weights, *bias, group=groups, pads=[taps // 2] * 4, shape=result)

    def window(self, x, dilates):
        """Attributes for a window that fits, and the sizes that it gives."""
        axes = []
        for size in x.shape[2:]:
            taps = self.between(1, 5)
            stride, dilation = self.pick([1, 1, 2, 3]), self.pick([1, 1, 2]) if dilates else 1
            before, after = self.between(0, taps - 1), self.between(0, taps - 1)
            if size + before + after <= (taps - 1) * dilation:
                taps, before, after = 1, 0, 0
            made = (size + before + after - (taps - 1) * dilation - 1) // stride + 1
            axes.append((taps, stride, dilation, before, after, made))
        taps, strides, dilations, before, after, sizes = map(list, zip(*axes, strict=True))
        attributes = {"kernel_shape": taps, "strides": strides, "pads": before + after}
        return attributes | ({"dilations": dilations} if dilates else {}), sizes

    def groups_of(self, x):
        channels = x.shape[1]
        return self.pick([1, 1, channels, 2 if channels % 2 == 0 else 1])

    def conv(self, x):
        attributes, sizes = self.window(x, dilates=True)
        groups = self.groups_of(x)
        filters = groups * (self.pick([1, 1, 2]) if groups > 2 else self.pick([1, 6, 16, 19]))
        shape = [filters, x.shape[1] // groups, *attributes["kernel_shape"]]
        operands = [self.numbers(shape, math.prod(shape[1:]) ** -0.5)]
        operands += [self.numbers([filters])] if self.chance(0.5) else []
        result = [x.shape[0], filters, *sizes]
        return self.epilogue(
            self.op("Conv", x, *operands, group=groups, shape=result, **attributes)
        )

    def conv_transpose(self, x):
        axes = []
        for size in x.shape[2:]:
            taps, stride, dilation = self.between(1, 5), self.between(1, 4), self.pick([1, 1, 2, 3])
            extra = self.between(0, stride - 1)
            full = (size - 1) * stride + (taps - 1) * dilation + 1 + extra
            before, after = (self.between(0, min(3, (full - 1) // 2)) for _ in range(2))
            axes.append((taps, stride, dilation, extra, before, after, full - before - after))
        taps, strides, dilations, extra, before, after, sizes = map(list, zip(*axes, strict=True))
        groups, filters = self.groups_of(x), self.between(1, 3)
        operands = [self.numbers([x.shape[1], filters, *taps], x.shape[1] ** -0.5)]
        operands += [self.numbers([groups * filters])] if self.chance(0.5) else []
        attributes = {"strides": strides, "dilations": dilations, "pads": before + after}
        attributes |= {"output_padding": extra, "group": groups}
        result = [x.shape[0], groups * filters, *sizes]
        return self.epilogue(self.op("ConvTranspose", x, *operands, shape=result, **attributes))

    def pool(self, x):
        attributes, sizes = self.window(x, dilates=False)
        shape = [*x.shape[:2], *sizes]
        if self.chance(0.5):
            return self.op("MaxPool", self.without_nan(x), shape=shape, **attributes)
        counts_padding = self.between(0, 1)
        return self.op(
            "AveragePool", x, count_include_pad=counts_padding, shape=shape, **attributes
        )

    def resize(self, x):
        factors = [1, 1] + [self.between(1, 3) for _ in x.shape[2:]]
        attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        shape = np.multiply(x.shape, factors)
        return self.op("Resize", x, F([]), F(factors), shape=shape, **attributes)

    def batch_norm(self, x):
        scale, shift, mean = (self.numbers([x.shape[1]]) for _ in range(3))
        variance = self.random.uniform(0.01, 2, x.shape[1]).astype(F)
        return self.op("BatchNormalization", x, scale, shift, mean, variance, shape=x.shape)

    def residual_block(self, x):
        if x.shape[1] < 16:
            x = self.convolve(x, self.pick([16, 24, 40]), 1)
        y = self.convolve(x, x.shape[1], 3)
        if self.chance(0.5):
            y = self.batch_norm(y)
        return self.epilogue(self.op("Add", y, x) if self.chance(0.5) else y)

    def bottleneck(self, x):
        wide = self.pick([8, 20])
        y = self.activation(self.convolve(x, wide, 1))
        y = self.activation(self.convolve(y, wide, self.pick([3, 5]), groups=wide))
        return self.op("Add", self.convolve(y, x.shape[1], 1), x)

    def quantised_conv(self, x):
        x, taps = self.quantise(x), self.pick([1, 3])
        weights = self.dequantised_weights([x.shape[1], x.shape[1], taps, taps], 0)
        y = self.op("Conv", x, weights, pads=[taps // 2] * 4, shape=x.shape)
        y = self.quantise(self.op("Relu", y) if self.chance(0.5) else y)
        return self.quantise(self.op("Add", y, x)) if self.chance(0.5) else y
