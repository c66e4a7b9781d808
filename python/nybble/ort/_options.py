"""SessionOptions and RunOptions. What only tunes ONNX Runtime is kept, and has no effect."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from .. import _native
from ._errors import refusal


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


# The configuration keys that change what is read, computed or written, by the start of their
# names, each with the value that leaves all that alone.
_NEUTRAL_VALUES = {
    "ep.context_enable": "0",
    "optimization.enable_cast_chain_elimination": "0",
    "optimization.enable_gelu_approximation": "0",
    "session.compile_only": "0",
    "session.enable_quant_qdq_cleanup": "0",
    "session.gqa_value_layout": "BNSH",
    "session.load_model_format": "ONNX",
    "session.model_external_initializers_file_folder_path": "",
    "session.moe.offload.min_expert_weight": "0",
    "session.moe.offload.skip_tail": "0",
    "session.moe.offload.tail_substitution": "0",
    "session.optimized_model_": "",
    "session.save_model_format": "ONNX",
    "session.set_denormal_as_zero": "0",
}


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no configuration entry with the key {key!r}")
    return entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions:
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError("a configuration entry's key and value must be strings")
        for start, neutral in _NEUTRAL_VALUES.items():
            if key.startswith(start) and value not in ("", neutral):
                raise refusal(f"the configuration entry {key}={value}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._sizes[name] = int(size)

    def has_providers(self) -> bool:
        return False

    def add_free_dimension_override_by_denotation(self, *arguments: Any) -> NoReturn:
        raise refusal("add_free_dimension_override_by_denotation", "give the size by its name")

    def add_initializer(self, *arguments: Any) -> NoReturn:
        raise refusal("add_initializer", "sessions of one model share its weights unasked")

    def add_external_initializers(self, *arguments: Any) -> NoReturn:
        raise refusal("add_external_initializers", "open the model by its path")

    def add_external_initializers_from_files_in_memory(self, *arguments: Any) -> NoReturn:
        raise refusal("add_external_initializers_from_files_in_memory", "open the model by path")

    def register_custom_ops_library(self, *arguments: Any) -> NoReturn:
        raise refusal("register_custom_ops_library", "use ONNX Runtime with nybble.ort_plugin")


class RunOptions:
    """Setting `terminate`, from any thread, ends the runs that were given this object."""

    __slots__ = (
        "_entries",
        "_stop",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "only_execute_path_to_fetches",
    )

    def __init__(self) -> None:
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._entries: dict[str, str] = {}
        self._stop = _native.StopFlag()

    @property
    def terminate(self) -> bool:
        return self._stop.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.is_set = bool(value)

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, *arguments: Any) -> NoReturn:
        raise refusal("add_active_adapter", "feed the adapter's weights as inputs")
