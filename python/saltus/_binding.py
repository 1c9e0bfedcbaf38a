"""`IOBinding`: inputs and outputs that are named once, for many runs."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from . import _native
from ._types import Array, any_numpy_type
from ._values import OrtValue, gpu_named
from .errors import InvalidArgument

if TYPE_CHECKING:
    from ._options import RunOptions
    from ._session import InferenceSession

# A value to write an output into, or else the device for a new one: a GPU's ordinal, or `None`.
Target = OrtValue | int | None


class IOBinding:
    """The inputs and outputs of `InferenceSession.run_with_iobinding`."""

    def __init__(self, session: "InferenceSession") -> None:
        self._inputs: dict[str, OrtValue] = {}
        self._targets: dict[str, Target] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: npt.DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds row-major memory, which the caller keeps alive."""
        self._inputs[name] = _at_address(gpu_named(device_type, device_id), element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Has each run write the output into `ortvalue`."""
        self._targets[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: npt.DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Asks for an output: written to memory that the caller keeps alive, or else as a new value from each run."""
        if buffer_ptr is None:
            self._targets[name] = gpu_named(device_type, device_id)
        elif element_type is None or shape is None:
            raise InvalidArgument(f"output {name!r}: a buffer needs its element_type and shape")
        else:
            self._targets[name] = _at_address(gpu_named(device_type, device_id), element_type, shape, buffer_ptr)

    def get_outputs(self) -> list[OrtValue]:
        """The last run's outputs, in the order in which they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        """The last run's outputs, as independent arrays."""
        return [result._data.copy() for result in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Has nothing to wait for: runs are synchronous."""

    def synchronize_outputs(self) -> None:
        """Has nothing to wait for: runs are synchronous."""

    def _run(self, session: "InferenceSession", run_options: "RunOptions | None") -> None:
        if not self._targets:
            raise InvalidArgument("no output is bound: call bind_output first")
        gpus = [target._gpu() if isinstance(target, OrtValue) else target for target in self._targets.values()]
        values = session._run_held(list(self._targets), self._inputs, run_options, any(gpu is not None for gpu in gpus))
        self._results = [_deliver(*bound, value) for bound, value in zip(self._targets.items(), values, strict=True)]


def _deliver(name: str, target: Target, value: _native.Value) -> OrtValue:
    if not isinstance(target, OrtValue):
        return OrtValue(value if value.gpu == target or value.shape is None else _native.Value.copy_of(value, target))
    try:
        target.update_inplace(OrtValue(value))
    except InvalidArgument as error:
        raise InvalidArgument(f"output {name!r}: {error}") from None
    return target


def _at_address(gpu: int | None, element_type: npt.DTypeLike | int, shape: Sequence[int], address: int) -> OrtValue:
    dtype = any_numpy_type(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise InvalidArgument("the buffer's address is null")
    if gpu is not None:
        return OrtValue(_native.Value.at_address(address, dtype.name, shape, gpu))
    memory = memoryview((ctypes.c_byte * size).from_address(address) if size else bytearray())
    return OrtValue(np.frombuffer(memory, dtype).reshape(tuple(shape)))
