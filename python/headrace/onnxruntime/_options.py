"""The options of sessions and runs. Each means nothing here, is obeyed, or is refused."""

import enum
from dataclasses import dataclass, field
from typing import Any, NoReturn

from headrace import _core
from headrace.onnxruntime._errors import cannot_obey

# They tune ONNX Runtime's threads, memory and optimiser, and no answer depends on them.
_MEANINGLESS_ENTRIES = (
    "memory.enable_memory_arena_shrinkage",
    "mlas.",
    "optimization.",
    "session.disable_aot_function_inlining",
    "session.disable_double_qdq_remover",
    "session.disable_prepacking",
    "session.disable_quant_qdq",
    "session.dynamic_block_base",
    "session.enable_quant_qdq_cleanup",
    "session.force_spinning_stop",
    "session.inter_op.",
    "session.intra_op.",
    "session.qdqisint8allowed",
    "session.set_denormal_as_zero",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
    "session.x64quantprecision",
)


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Entries(dict[str, str]):
    def add(self, key: str, value: str) -> None:
        names_onnx = key.endswith("_model_format") and value == "ONNX"
        if not key.startswith(_MEANINGLESS_ENTRIES) and not names_onnx:
            raise cannot_obey(f"the configuration entry {key!r}", "leave it out")
        self[key] = value

    def __missing__(self, key: str) -> NoReturn:
        raise RuntimeError(f"there is no configuration entry {key!r}")


@dataclass(slots=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    # These mean nothing here.
    inter_op_num_threads: int = 0
    use_per_session_threads: bool = True
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: _Entries = field(default_factory=_Entries, repr=False)
    _fixed_sizes: dict[str, int] = field(default_factory=dict, repr=False)
    _initializers: dict[str, Any] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries.add(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._fixed_sizes[name] = size

    def add_initializer(self, name: str, value: Any) -> None:
        """The file must list that weight as an input too."""
        self._initializers[name] = value

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> NoReturn:
        raise cannot_obey("a size by its denotation", "leave it out, or give it by its name")

    def add_external_initializers(self, names: Any, values: Any) -> NoReturn:
        raise cannot_obey("add_external_initializers", "keep the weights' file beside the model")

    def add_external_initializers_from_files_in_memory(self, *files: Any) -> NoReturn:
        self.add_external_initializers(files, None)

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise cannot_obey("register_custom_ops_library", "use headrace.register_operator")


@dataclass(slots=True, eq=False)
class RunOptions:
    # These mean nothing here.
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: _Entries = field(default_factory=_Entries, repr=False)
    _stop: _core.StopFlag = field(default_factory=_core.StopFlag, repr=False)

    @property
    def terminate(self) -> bool:
        """While it is set, each run with these options ends with `Fail`. Any thread may set it."""
        return self._stop.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.is_set = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries.add(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        raise cannot_obey("add_active_adapter", "merge the adapter into the model")
