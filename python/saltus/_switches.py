"""ONNX Runtime's process-wide switches. Saltus keeps no log and has no telemetry, so they have no effect."""

from . import _native


def set_default_logger_severity(level: int) -> None:
    """Has no effect."""


def set_default_logger_verbosity(level: int) -> None:
    """Has no effect."""


def enable_telemetry_events() -> None:
    """Has no effect."""


def disable_telemetry_events() -> None:
    """Has no effect."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Has no effect: libraries are found when a device is first asked for."""


def get_version_string() -> str:
    return _native.VERSION


def get_build_info() -> str:
    return f"Saltus {_native.VERSION}"
