"""Execution providers: ONNX Runtime's names for devices."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from .errors import InvalidArgument

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Sequence[Mapping[str, Any]]


def get_available_providers() -> list[str]:
    """The providers that a client may pick unasked. CUDA must be named until its present code has run on a GPU."""
    return [CPU]


def get_all_providers() -> list[str]:
    """The providers that Saltus has."""
    return [CUDA, CPU]


def get_device() -> str:
    return "GPU" if _native.has_cuda() else "CPU"


def choose(providers: Providers | None, options: ProviderOptions | None) -> dict[str, dict[str, str]]:
    """The options of each provider to use, in order of preference. The CPU runs whatever a GPU has no kernel for."""
    providers = [providers] if isinstance(providers, str) else providers or []
    if options and len(options) != len(providers):
        raise InvalidArgument("providers and provider_options must have the same length")
    chosen = {}
    for index, provider in enumerate(providers):
        name, settings = (provider, options[index] if options else {}) if isinstance(provider, str) else provider
        if name in get_all_providers():
            chosen[name] = {key: str(value) for key, value in (settings or {}).items()}
        else:
            warnings.warn(f"{name} is not available; Saltus has {' and '.join(get_all_providers())}", stacklevel=4)
    return chosen | {CPU: chosen.get(CPU, {})}


def gpu_of(chosen: Mapping[str, Mapping[str, str]]) -> int | None:
    """The GPU to run on, if CUDA is the first choice."""
    if next(iter(chosen)) != CUDA:
        return None
    ordinal = chosen[CUDA].get("device_id", "0").replace("None", "0")
    if not ordinal.isdecimal():
        raise InvalidArgument(f"device_id must be the number of a GPU, not {ordinal!r}")
    return int(ordinal)
