"""Measures Headrace beside its peers. Run it with nothing else running."""

import argparse
import os
import sys
from importlib.metadata import version
from pathlib import Path

from report import describe_machine

PARTS = [
    "models",
    "tflite",
    "attention",
    "blocks",
    "language",
    "training",
    "starts",
    "shapes",
    "growth",
    "tables",
    "profiling",
    "executors",
    "flows",
    "scaling",
    "graph-engine",
    "texts",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the CMake build folder")
    parser.add_argument("only", nargs="?", choices=PARTS)
    arguments = parser.parse_args()
    # Before NumPy loads: its BLAS threads spin, and would take a core from whatever is timed.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import attention
    import blocks
    import executors
    import flows
    import graph_engine
    import growth
    import inference
    import language
    import litert
    import profiling
    import scaling
    import shapes
    import starts
    import tables
    import texts
    import training

    print(describe_machine())
    print(
        ", ".join(
            f"{name} {version(name)}"
            for name in ["headrace", "onnxruntime", "openvino", "ai-edge-litert", "torch", "ray"]
        ),
        flush=True,
    )

    parts = [arguments.only] if arguments.only else PARTS
    models = arguments.build.parent / "models"
    models.mkdir(exist_ok=True)
    matches = "models" not in parts or inference.measure(models)
    if "tflite" in parts:
        matches = litert.measure(models) and matches
    if "attention" in parts:
        matches = attention.measure() and matches
    if "blocks" in parts:
        matches = blocks.measure() and matches
    if "language" in parts:
        matches = language.measure(models) and matches
    if "training" in parts:
        matches = training.measure(models) and matches
    if "starts" in parts:
        starts.measure(models)
    if "shapes" in parts:
        shapes.measure(models)
    if "growth" in parts:
        growth.measure()
    if "tables" in parts:
        tables.measure()
    if "profiling" in parts:
        profiling.measure(models)
    if "executors" in parts:
        matches = executors.measure(models) and matches
    if "flows" in parts:
        flows.measure(arguments.build / "tests" / "flow_bench")
    if "scaling" in parts:
        scaling.measure()
    if "graph-engine" in parts:
        graph_engine.measure(arguments.build / "tests" / "graph_engine_bench")
    if "texts" in parts:
        matches = texts.measure() and matches
    if not matches:
        sys.exit("Headrace's outputs differ from the peer's")


if __name__ == "__main__":
    main()
