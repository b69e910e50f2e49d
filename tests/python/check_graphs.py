"""Compares Headrace with ONNX Runtime, its optimiser off, on random graphs.

    check_graphs.py COUNT [FIRST_SEED]

Two right answers can be far apart, where a value is rounded to a code or large terms cancel. So a
value that is not close is a fault only if ONNX Runtime does not move as far when its own arithmetic
is shaken by a few roundings.
"""

import sys

import numpy as np
import onnxruntime
from onnx import helper
from random_graphs import RandomGraph
from support import load, make_model, node
from tqdm import tqdm

TOLERANCE = 1e-4
MOST_SHAKES = 400
ROUNDING = 1e-6
SUMS = {"MatMul", "Conv", "ConvTranspose", "ReduceSum", "ReduceMean", "AveragePool"}
SUMS |= {"Gemm", "BatchNormalization"}
SUMMED_AXES = {"MatMul": (-1, -2), "Conv": (1, 1), "ConvTranspose": (1, 0)}
# ONNX Runtime's error in these does not shrink with the result.
APPROXIMATIONS = {"Sigmoid", "Tanh", "Erf", "Gelu", "Elu", "Softplus", "HardSwish", "LogSoftmax"}
ROUNDED = SUMS | APPROXIMATIONS | {"Add", "Mul", "Div", "Pow", "Exp", "Log", "Softmax"}


def run_onnxruntime(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


class ShakenGraph:
    """A graph's model, with a small random error wherever it rounds."""

    def __init__(self, graph, seed):
        self.random = np.random.default_rng(seed)
        self.shapes = graph.shapes
        self.nodes = []
        self.weights = dict(graph.weights)
        self.dequantised = {n.output[0] for n in graph.nodes if n.op_type == "DequantizeLinear"}
        for original in graph.nodes:
            self.add_shaken(original)
        ends = graph.model.graph
        self.model = make_model(self.nodes, ends.input, ends.output, self.weights, opset=21)

    def add(self, kind, *operands, **attributes):
        name = f"shaken{len(self.nodes)}"
        names = [x if isinstance(x, str) else f"{name}/{i}" for i, x in enumerate(operands)]
        for operand_name, x in zip(names, operands, strict=True):
            if not isinstance(x, str):
                self.weights[operand_name] = x if kind == "Gather" else np.float32(x)
        self.nodes.append(node(kind, names, [name], **attributes))
        return name

    def shake(self, name, shape, absolute_error=0):
        factor, term = self.random.uniform(-1, 1, (2, *shape))
        moved = self.add("Add", self.add("Mul", name, 1 + ROUNDING * factor), absolute_error * term)
        # Equal fills of a mask must stay equal.
        is_fill = self.add("Less", name, -1e38)
        return self.add("Where", is_fill, name, moved)

    def zero_below(self, name, limit):
        return self.add("Where", self.add("Less", self.add("Abs", name), limit), 0, name)

    def add_shaken(self, original):
        kind, operands, result = original.op_type, list(original.input), original.output[0]
        if kind in SUMS:
            operands[0] = self.shake(operands[0], self.shapes[operands[0]])
        if kind == "MatMul" and self.random.random() < 0.5:
            operands = [self.zero_below(x, np.finfo(np.float32).smallest_normal) for x in operands]
        if kind == "Conv" and operands[1] in self.weights:
            weights = self.weights[operands[1]]
            operands[1] = self.shake(operands[1], weights.shape, ROUNDING * np.abs(weights).max())
        attributes = {a.name: helper.get_attribute_value(a) for a in original.attribute}
        if kind in SUMMED_AXES and attributes.get("group", 1) == 1:
            # Where terms overflow, their order decides which infinity a sum is.
            axes = SUMMED_AXES[kind]
            order = self.random.permutation(self.shapes[original.input[0]][axes[0]])
            operands[:2] = [self.add("Gather", operands[i], order, axis=axes[i]) for i in (0, 1)]
        made = self.add(kind, *operands, **attributes)
        if kind in ROUNDED:
            made = self.shake(made, self.shapes[result], ROUNDING if kind in APPROXIMATIONS else 0)
        is_exact = kind in SUMMED_AXES and set(original.input) <= self.dequantised
        if is_exact and self.random.random() < 0.5:
            # Integer products can cancel exactly, where those of floats leave a remainder.
            made = self.zero_below(made, ROUNDING)
        self.nodes.append(node("Identity", [made], [result]))


def differs(ours, theirs):
    """Relative to the value and to a typical one, so that an outlier hides nothing."""
    sizes = np.abs(theirs[np.isfinite(theirs) & (theirs != 0)].astype(float))
    typical = min(np.median(sizes), 1e3) if sizes.size else 1
    return ~np.isclose(ours, theirs, TOLERANCE, TOLERANCE * typical + 1e-30, equal_nan=True)


def is_within_reach(ours, theirs, shaken):
    """For each value, whether errors like those of `shaken` could have made ours of theirs."""
    with np.errstate(invalid="ignore"):
        reach = np.nan_to_num(np.abs(shaken.astype(float) - theirs), posinf=0)
        is_near = np.abs(ours.astype(float) - theirs) <= 3 * reach
    is_between = (np.minimum(theirs, shaken) <= ours) & (ours <= np.maximum(theirs, shaken))
    return is_near | is_between | ~differs(ours, shaken)


def verdict(seed):
    """Gives "close" or "within rounding", or raises AssertionError."""
    graph = RandomGraph(seed)
    expected = run_onnxruntime(graph.model, graph.feed)
    found = load(graph.model).run(graph.feed)
    assert [y.shape for y in found] == [y.shape for y in expected], f"seed {seed}"
    wrong = [differs(*pair) for pair in zip(found, expected, strict=True)]
    for shakes in range(MOST_SHAKES):
        if not any(each.any() for each in wrong):
            return "close" if shakes == 0 else "within rounding"
        shaken = run_onnxruntime(ShakenGraph(graph, shakes).model, graph.feed)
        for i, values in enumerate(zip(found, expected, shaken, strict=True)):
            wrong[i] &= ~is_within_reach(*values)
    pairs = [(y[at][:3], z[at][:3]) for y, z, at in zip(found, expected, wrong, strict=True)]
    raise AssertionError(f"seed {seed}: ours and theirs include {pairs}")


def main(count, first=0):
    counts = {"close": 0, "within rounding": 0, "wrong": 0}
    for seed in tqdm(range(first, first + count), unit="graph", mininterval=2):
        try:
            counts[verdict(seed)] += 1
        except Exception as error:
            counts["wrong"] += 1
            tqdm.write(f"{seed}: {type(error).__name__}: {error}")
    print(", ".join(f"{number} {name}" for name, number in counts.items()))
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
