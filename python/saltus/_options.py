"""The settings of a session and of a run."""

import warnings
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from . import _native, errors
from .errors import InvalidArgument


class GraphOptimizationLevel(IntEnum):
    """`ORT_DISABLE_ALL` turns Saltus's rewrites off; every other level leaves them all on."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Accepted, without effect: steps run in order, each on all threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """Accepted, without effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, kw_only=True)
class SessionOptions:
    """How to load a model. The fields after the first four are ONNX Runtime's, and have no effect."""

    intra_op_num_threads: int = 0
    """The most threads that one run uses; 0 is the number of CPUs that the process may use."""
    precision: Literal["full", "fast"] = "full"
    """"fast" allows narrower products where they are faster, at a relative error near 1e-3."""
    memory_limit: int | None = None
    """The most bytes that one tensor, or the arena of a run, may take."""
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL

    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Stores an entry, without effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Has no effect: every run is planned for the sizes of its own inputs."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Has no effect: every run is planned for the sizes of its own inputs."""

    def register_custom_ops_library(self, path: str) -> None:
        """Raises: such libraries are written against ONNX Runtime's own C interface."""
        raise errors.NotImplemented(f"cannot load {path}: Saltus's custom operators are registered in Rust")

    def _load(self, model: str | bytes, gpu: int | None) -> _native.Session:
        if self.precision not in ("full", "fast"):
            raise InvalidArgument(f'precision must be "full" or "fast", not {self.precision!r}')
        if self.memory_limit is not None and self.memory_limit < 0:
            raise InvalidArgument(f"memory_limit must be a number of bytes or None, not {self.memory_limit}")
        if self.optimized_model_filepath:
            warnings.warn("Saltus does not write optimized_model_filepath: it compiles at each load", stacklevel=4)
        return _native.Session(
            model,
            threads=max(self.intra_op_num_threads, 0),
            fast=self.precision == "fast",
            rewrites=self.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
            memory_limit=self.memory_limit,
            gpu=gpu,
        )


class RunOptions:
    """Ways to end a run early. Each is looked at between steps, inside loops too, and leaves the session usable."""

    def __init__(self, *, timeout: float | None = None) -> None:
        self.timeout = timeout
        """The seconds that each run may take before it raises `DeadlineExceeded`."""
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._token = _native.CancelToken()
        self._entries: dict[str, str] = {}

    @property
    def terminate(self) -> bool:
        """While set, from any thread, every run with these options raises `Cancelled`."""
        return self._token.cancelled

    @terminate.setter
    def terminate(self, terminate: bool) -> None:
        self._token.cancelled = bool(terminate)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Stores an entry, without effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no configuration entry {key!r}")
    return entries[key]
