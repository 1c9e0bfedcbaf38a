"""Reading and judging cases in ONNX's backend-test layout."""

import numpy as np
import onnx


def tensors(folder, kind):
    files = sorted(folder.glob(f"{kind}_*.pb"), key=lambda file: int(file.stem.split("_")[1]))
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in map(onnx.load_tensor, files)}


def assert_same(got, expected, rtol, atol):
    """Types, shapes, integers and strings must match exactly. 16-bit floats get the tolerance of their precision."""
    if expected is None:
        assert got is None
    elif isinstance(expected, list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, rtol, atol)
    elif expected.dtype.kind in "OUS":
        assert got.tolist() == expected.tolist()
    else:
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if "float" not in expected.dtype.name:
            np.testing.assert_array_equal(got, expected)
            return
        if expected.dtype.itemsize == 2:
            rtol, atol = max(rtol, 2e-2 if expected.dtype.name == "bfloat16" else 1e-2), max(atol, 1e-2)
        np.testing.assert_allclose(got.astype(np.float64), expected.astype(np.float64), rtol, atol)
