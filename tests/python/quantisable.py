"""Small networks to quantise, and how far a quantised file is from its source in ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from support import make_model, node, normal, spec


class Network:
    """Collects nodes and seeded weights."""

    def __init__(self, opset=17, dtype=np.float32):
        self.nodes, self.weights, self.opset, self.dtype = [], {}, opset, dtype
        self.random = np.random.default_rng(1)

    def constant(self, value):
        value, name = np.asarray(value), f"w{len(self.weights)}"
        self.weights[name] = value.astype(self.dtype) if value.dtype.kind == "f" else value
        return name

    def draw(self, *shape, scale=1.0):
        return self.random.standard_normal(shape) * scale

    def op(self, kind, *inputs, name=None, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = name or f"{kind}{len(self.nodes)}"
        self.nodes.append(node(kind, names, [f"{name}_out"], name=name, **attributes))
        return f"{name}_out"

    def conv(self, x, inputs, outputs, taps=3, groups=1, factors=1.0, **attributes):
        depth = inputs // groups
        weights = self.draw(outputs, depth, taps, taps, scale=(2 / depth) ** 0.5 / taps)
        operands = (weights.T * factors).T, self.draw(outputs, scale=0.1) * factors
        return self.op("Conv", x, *operands, group=groups, pads=[taps // 2] * 4, **attributes)

    def dense(self, x, inputs, outputs, name=None):
        product = self.op("MatMul", x, self.draw(inputs, outputs, scale=inputs**-0.5), name=name)
        return self.op("Add", product, self.draw(outputs, scale=0.1))

    def gemm(self, x, inputs, outputs, **attributes):
        weights = self.draw(outputs, inputs, scale=inputs**-0.5)
        return self.op("Gemm", x, weights, self.draw(outputs, scale=0.1), transB=1, **attributes)

    def batch_norm(self, x, channels):
        scale, variance = self.random.uniform(0.5, 1.5, (2, channels))
        bias, mean = self.draw(2, channels, scale=0.1)
        return self.op("BatchNormalization", x, scale, bias, mean, variance)

    def model(self, inputs, result, shape):
        nodes = [*self.nodes, node("Identity", [result], ["y"])]
        return make_model(nodes, inputs, [spec("y", shape, self.dtype)], self.weights, self.opset)


def residual_network(opset=17, batch="batch"):
    n = Network(opset)
    x = n.op("Relu", n.batch_norm(n.conv("x", 3, 32), 32))
    x = n.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    for _ in range(2):
        inner = n.op("Relu", n.batch_norm(n.conv(x, 32, 64), 64))
        x = n.op("Relu", n.op("Add", x, n.conv(inner, 64, 32)))
    x = n.op("Flatten", n.op("GlobalAveragePool", x))
    return n.model([spec("x", [batch, 3, "h", "w"])], n.gemm(x, 32, 10), [batch, 10])


def mobile_network():
    """With ReLU6, SiLU, squeeze-and-excite and a concatenation."""
    n = Network()
    x = n.op("HardSwish", n.conv("x", 3, 32))
    wide = n.op("Clip", n.conv(x, 32, 192, taps=1, factors=2.0), 0.0, 6.0)
    wide = n.conv(wide, 192, 192, groups=192, factors=0.5)
    wide = n.op("Mul", wide, n.op("Sigmoid", wide))
    squeezed = n.op("Relu", n.conv(n.op("GlobalAveragePool", wide), 192, 48, taps=1))
    wide = n.op("Mul", wide, n.op("Sigmoid", n.conv(squeezed, 48, 192, taps=1)))
    x = n.op("Concat", n.op("Add", x, n.conv(wide, 192, 32, taps=1)), x, axis=1)
    x = n.op("Relu", n.conv(x, 64, 128))
    x = n.op("Flatten", n.op("GlobalAveragePool", x))
    return n.model([spec("x", ["batch", 3, "h", "w"])], n.gemm(x, 128, 10), ["batch", 10])


def transformer(width=128, vocabulary=200, predicts_tokens=False, outlier=1.0):
    """A few channels after each norm are `outlier` times as large, and their weights as small."""
    n = Network()
    table = n.constant(n.draw(vocabulary, width))
    x = n.op("Gather", table, "ids")
    gains = np.where(np.arange(width) % 37 == 5, outlier, 1.0)

    def normalised(x):
        return n.op("LayerNormalization", x, gains, n.draw(width, scale=0.1) * gains)

    def project(x, outputs):
        return n.op("MatMul", x, n.draw(width, outputs, scale=width**-0.5) / gains[:, None])

    for _ in range(2):
        inner = normalised(x)
        q, k, v = (project(inner, width) for _ in range(3))
        scores = n.op("MatMul", q, n.op("Transpose", k, perm=[0, 2, 1]))
        weights = n.op("Softmax", n.op("Mul", scores, width**-0.5), axis=-1)
        x = n.op("Add", x, n.dense(n.op("MatMul", weights, v), width, width))
        hidden = n.op("Relu", project(normalised(x), 2 * width))
        x = n.op("Add", x, n.dense(hidden, 2 * width, width))
    if predicts_tokens:
        x = n.op("MatMul", x, n.op("Transpose", table))
    inputs = [spec("ids", ["batch", "length"], np.int64)]
    return n.model(inputs, x, ["batch", "length", vocabulary if predicts_tokens else width])


def perceptron(sizes=(128, 256, 256, 10), opset=17, dtype=np.float32):
    n, x = Network(opset, dtype), "x"
    for inputs, outputs in itertools.pairwise(sizes[:-1]):
        x = n.op("Relu", n.gemm(x, inputs, outputs))
    x = n.gemm(x, *sizes[-2:])
    return n.model([spec("x", ["batch", sizes[0]], dtype)], x, ["batch", sizes[-1]])


def images(count, seed=0, size=(12, 12)):
    """Each has colours of its own, so that pooled features differ."""
    return normal(count, 3, *size, seed=seed) + normal(count, 3, 1, 1, seed=seed + 1)


def tokens(count, length=24, seed=0):
    return np.random.default_rng(seed).integers(0, 200, (count, length))


def in_onnxruntime(model, feed):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(source, options)
    named = feed if isinstance(feed, dict) else {session.get_inputs()[0].name: feed}
    return session.run(None, named)[0]


def distance(actual, expected):
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def error_of(path, source, feed):
    return distance(in_onnxruntime(path, feed), in_onnxruntime(source, feed))


def agreement_of(path, source, feed):
    chosen, right = (in_onnxruntime(model, feed).argmax(axis=-1) for model in (path, source))
    return np.mean(chosen == right)


def operators_in(path):
    return [each.op_type for each in onnx.load(path).graph.node]


def weights_in(path):
    return {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}


def subgraph(nodes, output, shape):
    return helper.make_graph(nodes, output, [], [spec(output, shape)])
