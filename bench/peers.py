"""OpenVINO, at its best settings for one request at a time."""

import sys
from typing import Any

# Its model converter reports usage over the network when it is imported, and is not needed.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

import openvino as openvino  # noqa: E402


def openvino_model(
    path: str,
    threads: int,
    cache: str | None = None,
    shapes: dict[str, Any] | None = None,
    precision: str = "f32",
) -> Any:
    """Held to `precision`, since it picks bfloat16 by itself where the processor has it.

    It is faster if it is told the shapes, which it takes from the arrays in `shapes`.
    """
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
        "ENABLE_HYPER_THREADING": True,
    }
    core = openvino.Core()
    model: Any = core.read_model(path) if shapes else path
    if shapes:
        model.reshape({name: list(array.shape) for name, array in shapes.items()})
    return core.compile_model(model, "CPU", settings | ({"CACHE_DIR": cache} if cache else {}))
