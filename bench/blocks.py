"""MatMulNBits at a language model's sizes, beside ONNX Runtime: its speed and its memory."""

import functools
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from inference import THREADS, TOLERANCE, error_of, median_seconds, onnxruntime_session
from onnx import helper, numpy_helper
from report import interleaved, print_table

import headrace as hr

SIZES = [(960, 960), (960, 2560), (2560, 960), (2048, 8192), (960, 49152)]
# The MiB of weights for each number of rows. Few rows are bound by memory, as in a decoder, so
# their weights must be far larger than the caches.
WEIGHTS_MIB = {1: 256, 8: 256, 512: 24}
# Run from a fresh interpreter. It prints the MiB that a model adds, after a run and at the peak.
MEMORY_OF_MODEL = """import sys, numpy, headrace, onnxruntime, memory
path, engine, depth, threads = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
feed, before = {"x": numpy.ones((1, depth), "f")}, memory.resident_mib()
if engine == "Headrace":
    model = headrace.Model(path, threads=threads)
    model.run(feed)
else:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = onnxruntime.InferenceSession(path, options)
    model.run(None, feed)
print(memory.resident_mib() - before, memory.peak_mib() - before)"""


@dataclass(frozen=True)
class Layers:
    """Distinct layers that read one input. Their results are summed."""

    depth: int
    columns: int
    bits: int = 4
    block_size: int = 32
    accuracy_level: int = 4
    has_zero_points: bool = False
    #: A DequantizeLinear of int4 and a MatMul, instead of MatMulNBits.
    is_standard: bool = False

    def __str__(self) -> str:
        if self.is_standard:
            return f"{self.depth}x{self.columns}, int4 behind DequantizeLinear"
        zero_points = ", zero points" if self.has_zero_points else ""
        form = f"{self.bits} bits in {self.block_size}s{zero_points}, level {self.accuracy_level}"
        return f"{self.depth}x{self.columns}, {form}"

    def weights(self, random: np.random.Generator) -> list[Any]:
        blocks = -(-self.depth // self.block_size)
        if self.is_standard:
            codes = random.integers(-8, 8, (self.depth, self.columns), np.int8)
            scales = random.uniform(-0.01, 0.01, (blocks, self.columns))
            return [codes.astype(ml_dtypes.int4), scales.astype(np.float32)]
        shape = (self.columns, blocks, self.block_size * self.bits // 8)
        arrays: list[Any] = [random.integers(0, 256, shape, np.uint8)]
        arrays.append(random.uniform(-0.01, 0.01, shape[:2]).astype(np.float32))
        if self.has_zero_points:
            zeros = (self.columns, -(-blocks * self.bits // 8))
            arrays.append(random.integers(0, 256, zeros, np.uint8))
        return arrays

    def nodes(self, weights: list[str], output: str) -> list[onnx.NodeProto]:
        if self.is_standard:
            matrix = f"{output}.matrix"
            blocks: dict[str, Any] = {"axis": 0, "block_size": self.block_size}
            dequantise = helper.make_node("DequantizeLinear", weights, [matrix], **blocks)
            return [dequantise, helper.make_node("MatMul", ["x", matrix], [output])]
        attributes: dict[str, Any] = {
            "domain": "com.microsoft",
            "K": self.depth,
            "N": self.columns,
            "bits": self.bits,
            "block_size": self.block_size,
            "accuracy_level": self.accuracy_level,
        }
        return [helper.make_node("MatMulNBits", ["x", *weights], [output], **attributes)]

    def save(self, path: Path, mib: int) -> None:
        random = np.random.default_rng(0)
        nodes: list[onnx.NodeProto] = []
        weights: list[onnx.TensorProto] = []
        total, size = "", 0
        while size < mib << 20:
            layer = f"layer{len(weights)}"
            arrays = {f"{layer}.{i}": array for i, array in enumerate(self.weights(random))}
            tensors = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
            weights += tensors
            size += sum(len(tensor.raw_data) for tensor in tensors)
            nodes += self.nodes(list(arrays), layer)
            if total:
                nodes.append(helper.make_node("Add", [total, layer], [f"{layer}.sum"]))
            total = nodes[-1].output[0]
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["rows", self.depth])
        y = helper.make_tensor_value_info(total, onnx.TensorProto.FLOAT, ["rows", self.columns])
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(nodes, "layers", [x], [y], weights)
        onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), path)


OTHER_FORMS = [
    Layers(2048, 2048, block_size=128, has_zero_points=True),
    Layers(2048, 2048, bits=8),
    Layers(2048, 2048, accuracy_level=0),
]


def compare(layers: Layers, rows: int, path: Path) -> tuple[list[str], float, bool]:
    """A row of the table, the speed ratio, and whether the output matched."""
    feed = {"x": np.random.default_rng(1).standard_normal((rows, layers.depth), np.float32)}
    runs: dict[str, Callable[[], Any]] = {
        "Headrace": functools.partial(hr.Model(path, threads=THREADS).run, feed),
        "ONNX Runtime": functools.partial(onnxruntime_session(path).run, None, feed),
    }
    error = error_of(runs["Headrace"]()[0], runs["ONNX Runtime"]()[0])
    # ONNX Runtime rounds the input in blocks of the weights' size, and Headrace in those of 32.
    rounds_otherwise = layers.accuracy_level == 4 and layers.block_size > 32
    timers = {name: functools.partial(median_seconds, run) for name, run in runs.items()}
    own, other = interleaved(str(layers), timers, rounds=5).values()
    size = path.stat().st_size
    count = sum(node.op_type == "MatMulNBits" for node in onnx.load(path).graph.node)
    operations = 2 * rows * layers.depth * layers.columns * count
    figures = [f"{1e3 * own:.3g}", f"{1e3 * other:.3g}", f"{other / own:.2f}"]
    rates = [f"{size / own / 1e9:.1f}", f"{operations / own / 1e9:.0f}"]
    row = [str(layers), str(rows), str(count), *figures, *rates, f"{error:.0e}"]
    return row, other / own, error <= (0.02 if rounds_otherwise else TOLERANCE)


def memory_row(layers: Layers, path: Path) -> list[str]:
    size = path.stat().st_size / 2**20
    row = [str(layers), f"{size:.0f} MiB"]
    for engine in ["Headrace", "ONNX Runtime"]:
        arguments = [str(path), engine, str(layers.depth), str(THREADS)]
        command = [sys.executable, "-c", MEMORY_OF_MODEL, *arguments]
        printed = subprocess.check_output(command, cwd=Path(__file__).parent)
        row += [f"{float(mib) / size:.2f}x" for mib in printed.split()]
    return row


def measure_group(title: str, group: list[Layers], memory: list[list[str]]) -> bool:
    """Prints the speeds, adds rows to `memory`, and says whether every output matched."""
    head = ["Weights", "Rows", "Layers", "Headrace ms", "ONNX Runtime ms", "Ratio"]
    table, ratios, matches = [[*head, "GB/s", "GOP/s", "Error"]], [], True
    for layers in group:
        with tempfile.TemporaryDirectory() as folder:
            for rows, mib in WEIGHTS_MIB.items():
                path = Path(folder, f"{mib}.onnx")
                if not path.exists():
                    layers.save(path, mib)
                row, ratio, is_right = compare(layers, rows, path)
                table.append(row)
                ratios.append(ratio)
                matches &= is_right
                if rows == 1:
                    memory.append(memory_row(layers, path))
    mean = f"{statistics.geometric_mean(ratios):.2f}"
    print_table(title, [*table, ["Geometric mean", "", "", "", "", mean, "", "", ""]])
    return matches


def measure() -> bool:
    """Whether every output matched."""
    memory = [["Weights", "File", "Headrace", "Its peak", "ONNX Runtime", "Its peak"]]
    usual = [Layers(depth, columns) for depth, columns in SIZES]
    matches = measure_group(f"MatMulNBits on {THREADS} of the cores.", usual, memory)
    matches &= measure_group("Its other forms.", OTHER_FORMS, memory)
    with tempfile.TemporaryDirectory() as folder:
        standard, path = Layers(2048, 2048, is_standard=True), Path(folder, "standard.onnx")
        standard.save(path, WEIGHTS_MIB[1])
        memory.append(memory_row(standard, path))
    print_table("The memory that those models add to a process, beside their files.", memory)
    return matches
