"""Element types, as NumPy and ONNX name them."""

from typing import Any

import numpy as np
import numpy.typing as npt

from .errors import InvalidArgument

Array = npt.NDArray[Any]

# Saltus's name, which is NumPy's or ml_dtypes', to the number and the name in ONNX.
ONNX_TYPES = {
    "float32": (1, "float"),
    "uint8": (2, "uint8"),
    "int8": (3, "int8"),
    "uint16": (4, "uint16"),
    "int16": (5, "int16"),
    "int32": (6, "int32"),
    "int64": (7, "int64"),
    "string": (8, "string"),
    "bool": (9, "bool"),
    "float16": (10, "float16"),
    "float64": (11, "double"),
    "uint32": (12, "uint32"),
    "uint64": (13, "uint64"),
    "bfloat16": (16, "bfloat16"),
    "float8_e4m3fn": (17, "float8e4m3fn"),
    "float8_e4m3fnuz": (18, "float8e4m3fnuz"),
    "float8_e5m2": (19, "float8e5m2"),
    "float8_e5m2fnuz": (20, "float8e5m2fnuz"),
    "uint4": (21, "uint4"),
    "int4": (22, "int4"),
    "float4_e2m1fn": (23, "float4e2m1"),
    "float8_e8m0fnu": (24, "float8e8m0"),
    "uint2": (25, "uint2"),
    "int2": (26, "int2"),
    "float6_e2m3fn": (27, "float6e2m3"),
    "float6_e3m2fn": (28, "float6e3m2"),
}


def numpy_type(name: str) -> np.dtype[Any]:
    """NumPy's type of this name. Strings are objects."""
    if name == "string":
        return np.dtype(object)
    if hasattr(np, name) or name == "bool":
        return np.dtype(name)
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def any_numpy_type(element_type: npt.DTypeLike | int) -> np.dtype[Any]:
    """NumPy's type, given one or given its number in ONNX."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    for name, (code, _) in ONNX_TYPES.items():
        if code == element_type:
            return numpy_type(name)
    raise InvalidArgument(f"{element_type} is not an ONNX element type that Saltus has")


def type_name(array: Array) -> str:
    """Saltus's name for the type of an array's elements."""
    return "string" if array.dtype.kind in "OUST" else array.dtype.name


def onnx_type(dtype: str, sequence: bool = False, optional: bool = False) -> str:
    """A type as ONNX writes it, such as `seq(tensor(float))`."""
    text = f"tensor({ONNX_TYPES[dtype][1]})"
    text = f"seq({text})" if sequence else text
    return f"optional({text})" if optional else text
