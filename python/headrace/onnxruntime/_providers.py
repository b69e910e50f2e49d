"""Execution providers, as Headrace's devices."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from headrace import _core
from headrace.onnxruntime._errors import cannot_obey

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
# They tune ONNX Runtime's allocators and its choice of kernels.
_MEANINGLESS_OPTIONS = (
    "arena_extend_strategy",
    "cudnn_conv",
    "do_copy_in_default_stream",
    "enable_cpu_mem_arena",
    "enable_cuda_graph",
    "prefer_nhwc",
    "tunable_op_",
    "use_arena",
)

Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions = Sequence[Mapping[str, Any]] | None


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if len(_core.devices()) > 1 else [CPU]


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


def _with_options(providers: Providers, options: ProviderOptions) -> dict[str, dict[str, str]]:
    given = [providers] if isinstance(providers, str) else list(providers or [])
    if options and (len(options) != len(given) or not all(isinstance(p, str) for p in given)):
        raise ValueError("provider_options needs a dict for each name in providers")
    pairs = zip(given, options or [{}] * len(given), strict=True)
    named = [(each, extra) if isinstance(each, str) else each for each, extra in pairs]
    return {name: {str(k): str(v) for k, v in dict(extra).items()} for name, extra in named}


def choose_providers(providers: Providers, options: ProviderOptions) -> dict[str, dict[str, str]]:
    """Those that are available, with their options. The CPU is last unless it was asked for."""
    chosen = {}
    for name, settings in _with_options(providers, options).items():
        if name != CPU and name not in get_available_providers():
            available = ", ".join(get_available_providers())
            message = f"Specified provider {name!r} is not in available provider names: {available}"
            warnings.warn(message, stacklevel=3)
            continue
        for key, value in settings.items():
            is_default = key in ("device_id", "use_tf32") and value == "0"
            is_obeyed = is_default or (name, key) == (CUDA, "device_id")
            if not is_obeyed and not key.startswith(_MEANINGLESS_OPTIONS):
                raise cannot_obey(f"the option {key!r} of {name}", "leave it out")
        chosen[name] = settings
    chosen.setdefault(CPU, {})
    return chosen


def device_name(device_type: str, device_id: int | str) -> str:
    """Headrace's name for one of ONNX Runtime's devices."""
    if device_type not in ("cpu", "cuda"):
        raise cannot_obey(f"the device {device_type!r}", "use 'cpu' or 'cuda'")
    return device_type if device_type == "cpu" or int(device_id) == 0 else f"cuda:{device_id}"


def device_of(providers: dict[str, dict[str, str]]) -> str:
    if next(iter(providers)) == CPU:
        return "cpu"
    return device_name("cuda", providers[CUDA].get("device_id", 0))
