"""Opens a model with one engine, runs it once, and prints the seconds  and the peak MiB."""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from memory import peak_mib

THREADS = 2
Start = Callable[[str, str | None, dict[str, Any]], Any]


def starter(engine: str) -> Start:
    """Imports the engine, which is not timed."""
    if engine == "Headrace":
        import headrace

        return lambda path, cache, x: headrace.Model(path, threads=THREADS, cache_dir=cache).run(x)[
            0
        ]
    if engine == "ONNX Runtime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        return lambda path, _, x: onnxruntime.InferenceSession(path, options).run(None, x)[0]
    from peers import openvino_model

    return lambda path, cache, x: openvino_model(path, THREADS, cache)(x)[0]


def main(engine: str, path: str, arrays: str, cache: str | None = None) -> None:
    start, inputs = starter(engine), dict(np.load(arrays))
    expected = inputs.pop("expected")
    started = time.perf_counter()
    output = start(path, cache, inputs)
    seconds = time.perf_counter() - started
    peak = peak_mib()
    if not np.abs(output - expected).max() <= 1e-3 * np.abs(expected).max():
        sys.exit(f"{engine} gave a wrong answer")
    print(seconds, peak)


if __name__ == "__main__":
    main(*sys.argv[1:])
