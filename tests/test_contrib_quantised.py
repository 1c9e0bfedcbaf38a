"""The quantised operators, and models from ONNX Runtime's quantiser, beside ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import saltus
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

Array = NDArray[Any]
MICROSOFT = "com.microsoft"
random = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _reseed() -> None:
    random.bit_generator.state = np.random.default_rng(0).bit_generator.state


def floats(*shape: int) -> Array:
    return np.asarray(random.uniform(-1, 1, shape), np.float32)


def scales(*shape: int) -> Array:
    return np.asarray(random.uniform(0.01, 0.02, shape), np.float32)


def codes(dtype: DTypeLike, *shape: int) -> Array:
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(random.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def weights(dtype: DTypeLike, *shape: int) -> Array:
    """Codes within 64 of the middle, whose products ONNX Runtime does not saturate on any processor."""
    return (random.integers(-64, 64, shape) + (128 if dtype == np.uint8 else 0)).astype(dtype)


def coded(dtype: DTypeLike, *shape: int) -> list[Array]:
    return [codes(dtype, *shape), scales(), codes(dtype)]


def model_of(nodes: Sequence[onnx.NodeProto], feeds: dict[str, Array], constants: dict[str, Array]) -> onnx.ModelProto:
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in nodes[-1].output]
    tensors = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(
        helper.make_graph(nodes, "case", inputs, outputs, tensors), opset_imports=opsets, ir_version=10
    )


def check(
    name: str,
    inputs: Sequence[Array | None],
    *,
    domain: str = MICROSOFT,
    fed: Sequence[int] = (0,),
    tolerance: float = 1e-5,
    steps: int = 1,
    **attributes: Any,
) -> None:
    """Floats agree to `tolerance` of the largest, and integers to `steps`. Inputs not in `fed` are constants."""
    names = ["" if value is None else f"input{slot}" for slot, value in enumerate(inputs)]
    values = {key: value for key, value in zip(names, inputs, strict=True) if value is not None}
    feeds = {names[slot]: values.pop(names[slot]) for slot in fed}
    model = model_of(
        [helper.make_node(name, names, ["y"], domain=domain, **attributes)], feeds, values
    ).SerializeToString()
    (expected,) = onnxruntime.InferenceSession(model).run(None, feeds)
    (got,) = saltus.InferenceSession(model).run(None, feeds)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    allowed = tolerance * np.abs(expected).max() if expected.dtype.kind == "f" else steps
    np.testing.assert_allclose(got.astype(np.float64), expected.astype(np.float64), rtol=0, atol=allowed)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(("rows", "depth", "block", "level"), [(1, 96, 32, 0), (7, 100, 16, 0), (11, 256, 128, 4)])
def test_matmul_nbits(bits: int, zeros: bool, rows: int, depth: int, block: int, level: int) -> None:
    blocks = -(-depth // block)
    matrix = [codes(np.uint8, 37, blocks, block * bits // 8), scales(37, blocks)]
    zero_points = codes(np.uint8, 37, -(-blocks * bits // 8)) if zeros else None
    inputs = [floats(2, rows, depth), *matrix, zero_points, None, floats(37)]
    sizes: dict[str, Any] = {"K": depth, "N": 37, "bits": bits, "block_size": block}
    check("MatMulNBits", inputs, tolerance=2e-2 if level else 1e-5, accuracy_level=level, **sizes)


@pytest.mark.parametrize("variant", ["float zeros", "g_idx", "float16", "fed weights"])
def test_matmul_nbits_variants(variant: str) -> None:
    dtype = np.float16 if variant == "float16" else np.float32
    # With g_idx, ONNX Runtime misreads packed zero points, even where the list changes nothing.
    zeros = floats(8, 4) + 7 if variant in ("float zeros", "g_idx") else codes(np.uint8, 8, 2)
    blocks = random.permutation(np.arange(64, dtype=np.int32) // 16) if variant == "g_idx" else None
    inputs = [floats(3, 64).astype(dtype), codes(np.uint8, 8, 4, 8), scales(8, 4).astype(dtype), zeros, blocks]
    fed = [0, 1, 2] if variant == "fed weights" else [0]
    check(
        "MatMulNBits",
        inputs,
        fed=fed,
        tolerance=2e-3 if variant == "float16" else 1e-5,
        K=64,
        N=8,
        bits=4,
        block_size=16,
    )


@pytest.mark.parametrize(("bits", "zeros"), [(2, False), (4, False), (4, True), (8, True)])
@pytest.mark.parametrize("leading", [(40,), (40, 2)])
def test_gather_packed_bytes(bits: int, zeros: bool, leading: tuple[int, ...]) -> None:
    zero_points = codes(np.uint8, *leading, -(-3 * bits // 8)) if zeros else None
    inputs = [codes(np.uint8, *leading, 6 * bits), np.array([[39, 0], [-1, 17]]), scales(*leading, 3), zero_points]
    check("GatherBlockQuantized", inputs, fed=[1], bits=bits, block_size=16, quantize_axis=len(leading))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("gathered", "quantised"), [(0, 1), (1, 0), (1, 1)])
def test_gather_nibbles(dtype: DTypeLike, gathered: int, quantised: int) -> None:
    blocks = (40, 3) if quantised else (3, 40)
    inputs = [codes(dtype, 40, 40), np.array([[39, 0], [-1, 17]]), scales(*blocks), codes(dtype, *blocks)]
    check("GatherBlockQuantized", inputs, fed=[1], block_size=16, gather_axis=gathered, quantize_axis=quantised)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("columns", [(), (21,)])
def test_products(dtype: DTypeLike, columns: tuple[int, ...]) -> None:
    a, a_scale, a_zero = coded(np.uint8, 5, 30)
    b, b_scale, b_zero = weights(dtype, 30, 21), scales(*columns), weights(dtype, *columns)
    result = [30 * scales(), np.array(121, np.uint8)]
    check("MatMulInteger", [a, b, a_zero, b_zero], domain="", steps=0)
    check("QLinearMatMul", [a, a_scale, a_zero, b, b_scale, b_zero, *result], domain="")
    check("DynamicQuantizeMatMul", [floats(2, 5, 30), b, b_scale, b_zero, floats(21)])
    check("MatMulIntegerToFloat", [a, b, a_scale, b_scale, a_zero, b_zero, floats(21)], fed=[0, 2, 4])
    gemm = [a.T.copy(), a_scale, a_zero, b.T.copy(), b_scale, b_zero, codes(np.int8, 21).astype(np.int32)]
    check("QGemm", gemm, transA=1, transB=1, alpha=0.5)
    check("QGemm", gemm + result, transA=1, transB=1)


def test_batched_products() -> None:
    a, b = coded(np.uint8, 2, 3, 5, 30), coded(np.uint8, 3, 30, 7)
    check("MatMulInteger", [a[0], b[0], a[2], b[2]], domain="", fed=[0, 1], steps=0)
    check("QLinearMatMul", [*a, *b, 90 * scales(), np.array(99, np.uint8)], domain="", fed=[0, 3])


@pytest.mark.parametrize(("inputs", "outputs", "group"), [(3, 20, 1), (16, 70, 1), (12, 9, 3), (24, 24, 24)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_convolutions(inputs: int, outputs: int, group: int, dtype: DTypeLike) -> None:
    x, w = coded(dtype, 2, inputs, 9, 8), weights(dtype, outputs, inputs // group, 3, 3)
    window: dict[str, Any] = {"group": group, "pads": [1, 0, 1, 2], "strides": [2, 1]}
    check("ConvInteger", [x[0], w, x[2], weights(dtype)], domain="", steps=0, **window)
    rest = [
        *x[1:],
        w,
        scales(outputs),
        weights(dtype),
        30 * scales(),
        weights(dtype),
        codes(np.int16, outputs).astype(np.int32),
    ]
    check("QLinearConv", [x[0], *rest], domain="", steps=0, **window)
    check("QLinearConv", [x[0].transpose(0, 2, 3, 1).copy(), *rest], steps=0, channels_last=1, **window)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_qlinear_family(dtype: DTypeLike) -> None:
    x, other, result = coded(dtype, 2, 5, 6, 7), coded(dtype, 2, 5, 6, 7), [2 * scales(), weights(dtype)]
    for name in ("QLinearAdd", "QLinearMul"):
        check(name, [*x, *other, *result], fed=[0, 3])
        check(name, [*x, *coded(dtype, 5, 1, 1), *result])
    check("QLinearSigmoid", [*x, *result])
    check("QLinearLeakyRelu", [*x, *result], alpha=0.2)
    check("QLinearConcat", [*result, *x, *other], fed=[2, 5], axis=1)
    check("QLinearWhere", [floats(6, 7) > 0, *x, *other, *result], fed=[0, 1, 4])
    for last in (0, 1):
        check("QLinearGlobalAveragePool", [*x, *result], channels_last=last)
        check("QLinearAveragePool", [*x, *result], channels_last=last, kernel_shape=[3, 2], pads=[1, 0, 1, 0])
    for opset in (11, 13):
        lowest = np.array(np.iinfo(np.dtype(dtype).name).min, dtype)
        check("QLinearSoftmax", [*x, np.array(1 / 256, np.float32), lowest], axis=2, opset=opset)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize("channels", [(), (5,)])
def test_linear_quantisation(dtype: DTypeLike, channels: tuple[int, ...]) -> None:
    check("QuantizeLinear", [floats(2, 5, 7), scales(*channels), codes(dtype, *channels)], steps=0)
    check("DequantizeLinear", [codes(dtype, 2, 5, 7), scales(*channels), codes(dtype, *channels)])


@pytest.mark.parametrize("channels", [(2,), (2, 24)])
def test_dynamic_lstm(channels: tuple[int, ...]) -> None:
    matrices: list[Array | None] = [weights(np.int8, 2, 10, 24), weights(np.int8, 2, 6, 24), floats(2, 48), *[None] * 4]
    parameters = [scales(*channels) / 2, np.zeros(channels, np.int8)] * 2
    # ONNX Runtime also rounds the activations to bytes.
    check(
        "DynamicQuantizeLSTM",
        [floats(4, 3, 10), *matrices, *parameters],
        tolerance=2e-2,
        hidden_size=6,
        direction="bidirectional",
    )


def test_quantised_attention() -> None:
    x, w = coded(np.uint8, 2, 5, 16), weights(np.int8, 16, 48)
    inputs = [x[0], w, floats(48), x[1], scales(48) / 4, np.array([5, 3], np.int32), x[2], np.zeros(48, np.int8)]
    check("QAttention", inputs, num_heads=2)


@pytest.mark.parametrize(
    ("name", "elements", "size"),
    [
        *[("q1_0", 128, 18), ("q2_0", 64, 18), ("q4_0", 32, 18), ("q4_1", 32, 20), ("q5_0", 32, 22)],
        *[("q5_1", 32, 24), ("q8_0", 32, 34), ("q8_1", 32, 36), ("q2_k", 256, 84), ("q3_k", 256, 110)],
        *[("q4_k", 256, 144), ("q5_k", 256, 176), ("q6_k", 256, 210), ("q8_k", 256, 292), ("iq4_nl", 32, 18)],
        *[("iq4_xs", 256, 136), ("tq1_0", 256, 54), ("tq2_0", 256, 66), ("mxfp4", 32, 17), ("nvfp4", 64, 36)],
    ],
)
def test_packed_formats_match_the_reference(name: str, elements: int, size: int) -> None:
    feeds = {"x": codes(np.uint8, 8 * size)}
    node = helper.make_node("DequantizePacked", ["x"], ["y"], format=f"gguf:{name}", shape=[2, 4 * elements])
    model = model_of([node], feeds, {})
    model.opset_import[0].version = 29
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_array_equal(saltus.InferenceSession(model.SerializeToString()).run(None, feeds), expected)


def small_network() -> onnx.ModelProto:
    """A stem, an inverted residual block, a gate, an upsampled concatenation and a classifier."""
    nodes: list[onnx.NodeProto] = []
    constants = {"twice": np.array([1, 1, 2, 2], np.float32)}

    def add(name: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else f"w{len(nodes)}_{slot}" for slot, value in enumerate(inputs)]
        constants.update((key, value) for key, value in zip(names, inputs, strict=True) if not isinstance(value, str))
        nodes.append(helper.make_node(name, names, [f"v{len(nodes)}"], f"n{len(nodes)}", **attributes))
        return str(nodes[-1].output[0])

    def conv(x: str, inputs: int, outputs: int, size: int = 1, group: int = 1) -> str:
        w = floats(outputs, inputs // group, size, size) / np.float32(size * (inputs // group) ** 0.5 / 2)
        return add("Conv", x, w, floats(outputs) / 4, group=group, pads=[size // 2] * 4)

    stem = add("Relu", conv("x", 3, 16, 3))
    x = conv(stem, 16, 40)
    x = add("HardSwish", conv(add("Mul", x, add("Sigmoid", x)), 40, 40, 3, 40))
    x = add("Mul", x, add("Sigmoid", conv(add("GlobalAveragePool", x), 40, 40)))
    x = add("Relu", add("Add", conv(x, 40, 16), stem))
    small = conv(add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), 16, 8, 3)
    x = add("Concat", add("Resize", small, "", "twice"), x, axis=1)
    x = add("Flatten", add("GlobalAveragePool", conv(x, 24, 32, 3)))
    x = add("Relu", add("Add", add("MatMul", x, floats(32, 24)), floats(24)))
    add("Gemm", x, floats(50, 24), floats(50), transB=1)
    return onnx.shape_inference.infer_shapes(model_of(nodes, {"x": floats(2, 3, 12, 12)}, constants))


class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: dict[str, Array]) -> None:
        self.rest = iter([feeds])

    def get_next(self) -> dict[str, Array] | None:
        return next(self.rest, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize(("kind", "per_channel"), [("QUInt8", False), ("QInt8", True)])
def test_quantised_models(form: str, kind: str, per_channel: bool, tmp_path: Path) -> None:
    path, feeds, dtype = tmp_path / "model.onnx", {"x": floats(2, 3, 12, 12)}, quantization.QuantType[kind]
    options = {"weight_type": dtype, "per_channel": per_channel, "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(small_network(), path, **options)
    else:
        layout = quantization.QuantFormat[form]
        quantization.quantize_static(small_network(), path, Samples(feeds), layout, activation_type=dtype, **options)
    (expected,) = onnxruntime.InferenceSession(path).run(None, feeds)
    (got,) = saltus.InferenceSession(path).run(None, feeds)
    # Where float rounding moves one code by a step, later layers differ by a few.
    assert np.linalg.norm(got - expected) < 2e-2 * np.linalg.norm(expected)
