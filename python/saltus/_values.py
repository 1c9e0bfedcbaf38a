"""`OrtValue`: a value that can pass from one run to the next without a copy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _native
from ._types import ONNX_TYPES, Array, any_numpy_type, numpy_type, onnx_type, type_name
from .errors import InvalidArgument


class OrtValue:
    """A tensor of the caller's, or the result of a run.

    A result stays in Saltus's own memory and layout. Given to the next run as it is, a key/value cache grows in
    place, and still no `OrtValue` that the caller holds ever changes.
    """

    __slots__ = ("_data",)

    def __init__(self, data: Array | _native.Value) -> None:
        self._data = data

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        """Wraps an array without copying it, or copies it to a GPU."""
        array, gpu = np.asarray(numpy_obj), gpu_named(device_type, device_id)
        return cls(array if gpu is None else _native.Value.copy_of(array, gpu))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> "OrtValue":
        """Wraps an array whose bits are elements of another type of the same width."""
        dtype = any_numpy_type(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise InvalidArgument(f"an array of {data.dtype} cannot hold elements of {dtype}")
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: npt.DTypeLike | int, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """A tensor of zeros."""
        return cls.ortvalue_from_numpy(np.zeros(shape, any_numpy_type(element_type)), device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """Wraps another library's tensor without copying it."""
        return cls(_native.Value.from_dlpack(data))

    def numpy(self) -> Any:
        """The wrapped array, or else an independent copy. A sequence is a list, an empty optional `None`."""
        return self._data if isinstance(self._data, np.ndarray) else self._data.copy()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        """Overwrites the elements with others of the same shape and type."""
        source, target = data._data if isinstance(data, OrtValue) else np.asarray(data), self._own()
        if not isinstance(target, np.ndarray):
            target.overwrite(source)
            return
        array = np.asarray(data)
        if (array.dtype, array.shape) != (target.dtype, target.shape):
            raise InvalidArgument(f"expected {target.dtype}{list(target.shape)}, got {array.dtype}{list(array.shape)}")
        target[...] = array

    def data_ptr(self) -> int:
        """The address of the first element. A result becomes row-major, and this value's alone."""
        own = self._own()
        return int(own.ctypes.data) if isinstance(own, np.ndarray) else own.address

    def shape(self) -> list[int]:
        if self._data.shape is None:
            raise InvalidArgument("only a tensor has a shape")
        return list(self._data.shape)

    def data_type(self) -> str:
        return onnx_type(self._type_name(), sequence=self.is_tensor_sequence())

    def element_type(self) -> int:
        return ONNX_TYPES[self._type_name()][0]

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.shape()) * numpy_type(self._type_name()).itemsize

    def device_name(self) -> str:
        return "cpu" if self._gpu() is None else "cuda"

    def has_value(self) -> bool:
        return self._data.dtype is not None

    def is_tensor(self) -> bool:
        return self._data.shape is not None

    def is_tensor_sequence(self) -> bool:
        return self.has_value() and not self.is_tensor()

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        """Shares the elements. They are complete when a run returns, so no stream needs to wait."""
        data = self._own() if self._gpu() is None else self._data
        return data.__dlpack__(**options) if isinstance(data, np.ndarray) else data.to_dlpack()

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__() if isinstance(self._data, np.ndarray) else self._data.dlpack_device()

    def __repr__(self) -> str:
        return f"OrtValue({self._type_name()}{self.shape()})" if self.is_tensor() else "OrtValue()"

    def _type_name(self) -> str:
        name = type_name(self._data) if isinstance(self._data, np.ndarray) else self._data.dtype
        if name is None:
            raise InvalidArgument("an empty optional has no elements")
        return name

    def _gpu(self) -> int | None:
        return None if isinstance(self._data, np.ndarray) else self._data.gpu

    def _own(self) -> Array | _native.Value:
        """The elements, to write. A result may share its memory, so it is copied first."""
        if isinstance(self._data, _native.Value) and self._data.is_result:
            self._data = _native.Value.copy_of(self._data, self._data.gpu)
        return self._data


def gpu_named(device_type: str, device_id: int | None) -> int | None:
    """The ordinal of a GPU, or `None` for the CPU."""
    if device_type not in ("cpu", "cuda", "gpu"):
        raise InvalidArgument(f'the device type must be "cpu" or "cuda", not {device_type!r}')
    return None if device_type == "cpu" else device_id or 0


def plain_input(given: object, dtype: str) -> Array | _native.Value:
    """What the native module takes in place of `given`. Python's own numbers and lists get the input's type."""
    if isinstance(given, OrtValue):
        return given._data
    if hasattr(given, "__array__"):
        return np.asarray(given)
    return np.asarray(given, numpy_type(dtype))
