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
    """An array of the caller's, or the result of a run.

    A result stays in Saltus's own memory and layout. Given to the next run as it is, a key/value cache grows in
    place, and still no `OrtValue` that the caller holds ever changes.
    """

    __slots__ = ("_data",)

    def __init__(self, data: Array | _native.Value) -> None:
        self._data = data

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        """Wraps an array without copying it."""
        require_cpu(device_type)
        return cls(np.asarray(numpy_obj))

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
        return cls(np.from_dlpack(data))

    def numpy(self) -> Any:
        """The wrapped array, or an independent copy of a result. A sequence is a list, an empty optional `None`."""
        return self._data if isinstance(self._data, np.ndarray) else self._data.copy()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        """Overwrites the elements with others of the same shape and type."""
        source, target = np.asarray(data), self._array()
        if (source.dtype, source.shape) != (target.dtype, target.shape):
            raise InvalidArgument(
                f"expected {target.dtype}{list(target.shape)}, got {source.dtype}{list(source.shape)}"
            )
        target[...] = source

    def data_ptr(self) -> int:
        """The address of the elements, which are then row-major and this value's alone."""
        self._data = np.require(self._array(), requirements="C")
        return int(self._data.ctypes.data)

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
        return "cpu"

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
        return self._array().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array().__dlpack_device__()

    def __repr__(self) -> str:
        return f"OrtValue({self._type_name()}{self.shape()})" if self.is_tensor() else "OrtValue()"

    def _type_name(self) -> str:
        name = type_name(self._data) if isinstance(self._data, np.ndarray) else self._data.dtype
        if name is None:
            raise InvalidArgument("an empty optional has no elements")
        return name

    def _array(self) -> Array:
        """The elements, to write. A result may share its memory, so it becomes an array of its own first."""
        if not self.is_tensor():
            raise InvalidArgument("the value is not a tensor")
        array: Array = self.numpy()
        self._data = array
        return array


def require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise InvalidArgument(f'values are in main memory: the device type must be "cpu", not {device_type!r}')


def plain_input(given: object, dtype: str) -> Array | _native.Value:
    """What the native module takes in place of `given`. Python's own numbers and lists get the input's type."""
    if isinstance(given, OrtValue):
        return given._data
    if hasattr(given, "__array__"):
        return np.asarray(given)
    return np.asarray(given, numpy_type(dtype))
