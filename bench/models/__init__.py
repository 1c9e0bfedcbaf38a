"""The registry of benchmark models."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Inputs = dict[str, Array]
Workloads = dict[str, Inputs]
Builder = Callable[[Path], Workloads]

MODELS: dict[str, tuple[Builder, Callable[[str], dict[str, Any]]]] = {}


def model(
    sensitivity: float = 1, quantised: dict[str, float] | None = None, split: list[int] | None = None
) -> Callable[[Builder], Builder]:
    """Registers `build(path) -> {label: inputs}`, which writes the model to `path`.

    The relative error may be 1e-4, or 3e-3 in fast precision, times `sensitivity`: some networks
    amplify rounding more than others. In a quantised one a single tie that rounds the other way
    spreads, so `quantised` gives each workload's own bound. `split` names channels of the first
    output at which to cut it, so that large values (boxes) cannot hide errors in small ones (scores).
    """

    def limits(label: str) -> dict[str, Any]:
        exact, fast = (quantised[label],) * 2 if quantised else (1e-4 * sensitivity, 3e-3 * sensitivity)
        return {"label": label, "tolerance": exact, "fast_tolerance": fast, "split": split}

    def register(build: Builder) -> Builder:
        MODELS[build.__name__] = build, limits
        return build

    return register
