"""Execution providers: ONNX Runtime's names for devices."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from .errors import InvalidArgument

CPU = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Sequence[Mapping[str, Any]]


def get_available_providers() -> list[str]:
    """The providers that work on this machine."""
    return [CPU]


def get_all_providers() -> list[str]:
    """The providers that Saltus has."""
    return [CPU]


def get_device() -> str:
    return "CPU"


def choose(providers: Providers | None, options: ProviderOptions | None) -> dict[str, dict[str, str]]:
    """The options of each provider to use, in order of preference. As in ONNX Runtime, the CPU is the last resort."""
    providers = [providers] if isinstance(providers, str) else providers or []
    if options and len(options) != len(providers):
        raise InvalidArgument("providers and provider_options must have the same length")
    chosen = {}
    for index, provider in enumerate(providers):
        name, settings = (provider, options[index] if options else {}) if isinstance(provider, str) else provider
        if name == CPU or name in get_available_providers():
            chosen[name] = {key: str(value) for key, value in (settings or {}).items()}
        else:
            warnings.warn(f"{name} is not available; Saltus has {', '.join(get_available_providers())}", stacklevel=4)
    return chosen | {CPU: chosen.get(CPU, {})}
