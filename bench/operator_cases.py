"""The one-node models that `operators.py` times."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.random import Generator

# A function draws an input of the model. Anything else becomes one of its constants.
Draw = Callable[[Generator], np.ndarray]
Operand = Draw | np.ndarray | list[int] | list[float] | int | float | None


@dataclass(frozen=True)
class Weights:
    """A constant that is too large to make before it is needed."""

    draw: Draw


class Case:
    """An operator, then a note if it has several cases; its inputs; its attributes."""

    def __init__(self, name: str, *inputs: Operand | Weights, outputs: int = 1, **attributes: Any) -> None:
        self.name, self.inputs, self.outputs, self.attributes = name, inputs, outputs, attributes
        self.operator = name.split()[0]
        self.is_random = self.operator.startswith(("Random", "Bernoulli", "Multinomial"))
        self.rounds = self.operator.startswith(("QLinear", "Quantize", "DynamicQuantize", "Resize"))

    def build(self) -> tuple[bytes, dict[str, np.ndarray]]:
        """The model, and its inputs by name."""
        generator = np.random.default_rng(0)
        names = ["" if operand is None else f"x{slot}" for slot, operand in enumerate(self.inputs)]
        feeds, constants = {}, []
        for name, operand in zip(names, self.inputs, strict=True):
            if callable(operand):
                feeds[name] = operand(generator)
            elif operand is not None:
                value = operand.draw(generator) if isinstance(operand, Weights) else np.asarray(operand)
                value = value.astype(np.float32) if value.dtype == np.float64 else value
                constants.append(onnx.numpy_helper.from_array(value, name))
        helper, outputs = onnx.helper, [f"y{slot}" for slot in range(self.outputs)]
        graph = helper.make_graph(
            [helper.make_node(self.operator, names, outputs, **self.attributes)],
            self.operator,
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for n, x in feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            constants,
        )
        opsets = [helper.make_opsetid("", OPSETS.get(self.operator, 21)), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feeds


def floats(*shape: int, low: float = -1, high: float = 1, dtype: type = np.float32) -> Draw:
    return lambda generator: generator.uniform(low, high, shape).astype(dtype)


def ints(*shape: int, below: int, dtype: type = np.int64) -> Draw:
    return lambda generator: generator.integers(0, below, shape).astype(dtype)


def truths(*shape: int) -> Draw:
    return ints(*shape, below=2, dtype=np.bool_)


def octets(*shape: int) -> Draw:
    return ints(*shape, below=128, dtype=np.uint8)


def weights(*shape: int) -> Weights:
    return Weights(floats(*shape, low=-0.05, high=0.05))


def signed_weights(*shape: int) -> Weights:
    return Weights(lambda generator: generator.integers(-63, 64, shape, np.int8))


def given(value: Any) -> Draw:
    """An input that is not a constant, so that the node cannot be folded."""
    return lambda _: np.asarray(value)


def shuffled(*shape: int) -> Draw:
    """Indices that do not repeat along the last axis."""
    return lambda generator: generator.random(shape).argsort()


def distinct_rows(count: int, below: int) -> Draw:
    return lambda generator: generator.permutation(below)[:count, None]


def boxes(*shape: int, extent: float) -> Draw:
    def draw(generator: Generator) -> np.ndarray:
        corners, sides = (
            generator.uniform(0, extent * 0.7, (*shape, 2)),
            generator.uniform(1, extent * 0.3, (*shape, 2)),
        )
        return np.concatenate([corners, corners + sides], axis=-1).astype(np.float32)

    return draw


def sentences(count: int) -> Draw:
    words = ["The", "quick", "brown", "fox", "jumps", "over", "lazy", "dogs"]
    return lambda generator: np.array([" ".join(row) for row in generator.choice(words, (count, 4))], dtype=object)


OPSETS = {"Attention": 23, "RotaryEmbedding": 23, "RMSNormalization": 23, "TensorScatter": 24}
MATRIX, POSITIVE = floats(1024, 1024), floats(1024, 1024, low=0.1, high=4)
IMAGE, SMALL_IMAGE, PHOTO = floats(1, 64, 128, 128), floats(1, 64, 64, 64), floats(1, 3, 720, 1280)
INTEGERS, HEADS, STEPS = ints(1024, 1024, below=1000), floats(1, 8, 256, 64), floats(64, 8, 256)
CHANNELS, ROW = Weights(floats(64, low=0.5)), Weights(floats(1024, low=0.5))
GRID, DOUBLED = floats(1, 128, 128, 2, low=-1.1, high=1.1), [1.0, 1.0, 2.0, 2.0]
ZERO_U8, ZERO_I8, SAME = np.array(3, np.uint8), np.array(0, np.int8), [1, 1, 1, 1]
UNARY = "Relu Sigmoid Tanh Erf Exp Gelu Softplus Mish Elu HardSwish Sin Tan Asin Atan Sinh Round Sign IsNaN"

CASES: dict[str, list[Case]] = {
    "elementwise": [
        *(Case(name, MATRIX) for name in UNARY.split()),
        *(Case(name, POSITIVE) for name in ["Log", "Sqrt", "Reciprocal"]),
        *(Case(name, MATRIX, POSITIVE) for name in ["Add", "Div", "Max", "Less", "PRelu"]),
        Case("Mul by channel", IMAGE, floats(64, 1, 1)),
        Case("Add float16", floats(1024, 1024, dtype=np.float16), floats(1024, 1024, dtype=np.float16)),
        Case("Add int64", INTEGERS, INTEGERS),
        Case("Div int64", INTEGERS, 7),
        Case("Mod int64", INTEGERS, 7),
        Case("Pow", POSITIVE, MATRIX),
        Case("Clip", MATRIX, -0.5, 0.5),
        Case("And", truths(2048, 2048), truths(2048, 2048)),
        Case("Where", truths(1024, 1024), MATRIX, MATRIX),
        Case("Cast to float16", MATRIX, to=onnx.TensorProto.FLOAT16),
        Case("Cast to int32", POSITIVE, to=onnx.TensorProto.INT32),
        Case("Cast from int64", INTEGERS, to=onnx.TensorProto.FLOAT),
    ],
    "reduction": [
        *(
            Case(f"{name} axis {axis}", MATRIX, [axis])
            for name in ["ReduceSum", "ReduceMax", "ReduceL2", "ReduceLogSumExp"]
            for axis in (0, 1)
        ),
        Case("ReduceMean of all", MATRIX),
        Case("ReduceSum short rows", floats(1 << 18, 4), [1]),
        *(
            Case(f"{name} axis {axis}", MATRIX, axis=axis)
            for name in ["ArgMax", "Softmax", "LogSoftmax"]
            for axis in (0, 1)
        ),
        *(Case(f"CumSum axis {axis}", MATRIX, axis) for axis in (0, 1)),
        Case("Hardmax", MATRIX),
        Case("GlobalAveragePool", IMAGE),
    ],
    "normalisation": [
        Case("LayerNormalization", MATRIX, ROW, ROW),
        Case("RMSNormalization", MATRIX, ROW),
        Case("BatchNormalization", IMAGE, CHANNELS, CHANNELS, CHANNELS, CHANNELS),
        Case("InstanceNormalization", IMAGE, CHANNELS, CHANNELS),
        Case("GroupNormalization", IMAGE, CHANNELS, CHANNELS, num_groups=8),
        Case("LpNormalization", MATRIX),
        Case("LRN", SMALL_IMAGE, size=5),
    ],
    "shape": [
        Case("Transpose matrix", MATRIX),
        Case("Transpose to channels-last", IMAGE, perm=[0, 2, 3, 1]),
        Case("Transpose 3 channels", PHOTO, perm=[0, 2, 3, 1]),
        Case("Concat", MATRIX, MATRIX, axis=1),
        Case("Split", MATRIX, outputs=2, axis=1, num_outputs=2),
        Case("Slice every other", MATRIX, [0], [1024], [1], [2]),
        Case("Slice backwards", MATRIX, [-1], [-2000], [1], [-1]),
        Case("Expand", floats(1024, 1), [1024, 1024]),
        Case("ConstantOfShape", given([1024, 1024])),
    ],
    "linalg": [
        Case("MatMul by weights", floats(256, 1024), weights(1024, 1024)),
        Case("MatMul one row", floats(1, 1024), weights(1024, 1024)),
        Case("MatMul small batches", floats(4096, 8, 8), floats(4096, 8, 8)),
        Case("MatMul float64", floats(256, 256, dtype=np.float64), floats(256, 256, dtype=np.float64)),
        Case("MatMul int32", ints(256, 256, below=99, dtype=np.int32), ints(256, 256, below=99, dtype=np.int32)),
        Case("Gemm", floats(256, 1024), MATRIX, ROW, transB=1),
        Case("Einsum", HEADS, HEADS, equation="bhid,bhjd->bhij"),
        Case("Det", floats(1024, 16, 16)),
    ],
    "convolution": [
        Case("Conv 3x3", SMALL_IMAGE, weights(64, 64, 3, 3), CHANNELS, pads=SAME),
        Case("Conv 1x1", IMAGE, weights(64, 64, 1, 1)),
        Case("Conv depthwise", IMAGE, weights(64, 1, 3, 3), group=64, pads=SAME),
        Case("Conv grouped", SMALL_IMAGE, weights(64, 4, 3, 3), group=16, pads=SAME),
        Case("Conv 1-D", floats(1, 128, 2048), weights(128, 128, 7), dilations=[3]),
        Case("Conv 3-D", floats(1, 16, 16, 32, 32), weights(32, 16, 3, 3, 3)),
        Case("ConvTranspose", SMALL_IMAGE, weights(64, 32, 4, 4), strides=[2, 2], pads=SAME),
        Case("ConvTranspose 1-D", floats(1, 128, 512), weights(128, 64, 16), strides=[8]),
        *(Case(name, IMAGE, kernel_shape=[3, 3], strides=[2, 2]) for name in ["MaxPool", "AveragePool", "LpPool"]),
        Case("MaxPool with indices", IMAGE, outputs=2, kernel_shape=[2, 2], strides=[2, 2]),
        Case("Col2Im", floats(1, 288, 4096), [64, 64], [3, 3], pads=SAME),
    ],
    "attention": [
        Case("Attention", HEADS, HEADS, HEADS, is_causal=1),
        Case("RotaryEmbedding", floats(1, 32, 256, 128), floats(1, 256, 64), floats(1, 256, 64)),
        *(
            Case(name, STEPS, weights(1, gates * 256, 256), weights(1, gates * 256, 256), hidden_size=256)
            for name, gates in [("LSTM", 4), ("GRU", 3), ("RNN", 1)]
        ),
    ],
    "quantised": [
        Case("QuantizeLinear", MATRIX, 0.01, ZERO_U8),
        Case("DequantizeLinear", octets(1024, 1024), 0.01, ZERO_U8),
        Case("DynamicQuantizeLinear", MATRIX, outputs=3),
        Case("MatMulInteger", octets(256, 1024), signed_weights(1024, 1024), ZERO_U8),
        Case(
            "QLinearMatMul", octets(256, 1024), 0.01, ZERO_U8, signed_weights(1024, 1024), 0.01, ZERO_I8, 0.1, ZERO_U8
        ),
        Case("ConvInteger", octets(1, 64, 64, 64), Weights(octets(64, 64, 3, 3)), ZERO_U8),
        Case(
            "QLinearConv",
            octets(1, 64, 64, 64),
            0.01,
            ZERO_U8,
            signed_weights(64, 64, 3, 3),
            0.01,
            ZERO_I8,
            0.1,
            ZERO_U8,
        ),
        Case(
            "MatMulNBits",
            floats(16, 1024),
            Weights(octets(1024, 32, 16)),
            weights(1024 * 32),
            domain="com.microsoft",
            K=1024,
            N=1024,
            bits=4,
            block_size=32,
        ),
    ],
    "index": [
        Case("Gather rows", weights(8192, 512), ints(8, 256, below=8192)),
        Case("Gather columns", MATRIX, ints(1024, below=1024), axis=1),
        Case("Gather elements", floats(4096), ints(1 << 20, below=4096)),
        *(Case(f"GatherElements axis {axis}", MATRIX, ints(1024, 1024, below=1024), axis=axis) for axis in (0, 1)),
        Case("GatherND elements", MATRIX, ints(1 << 18, 2, below=1024)),
        Case("GatherND rows", MATRIX, ints(1024, 1, below=1024)),
        Case("ScatterElements", MATRIX, shuffled(1024, 1024), MATRIX, axis=1),
        Case("ScatterElements add", MATRIX, ints(1024, 1024, below=1024), MATRIX, reduction="add"),
        Case("ScatterND", MATRIX, distinct_rows(512, below=1024), floats(512, 1024)),
        Case("TensorScatter", floats(2, 8, 1024, 64), floats(2, 8, 16, 64), given([100, 500])),
        *(Case(f"Pad {mode}", IMAGE, [0, 0, 2, 2] * 2, mode=mode) for mode in ["constant", "reflect"]),
        Case("Tile", floats(256, 256), [4, 4]),
        Case("Trilu", MATRIX),
        Case("OneHot", ints(1024, below=1024), 1024, [0.0, 1.0]),
        Case("EyeLike", MATRIX),
        Case("Range", given(0), 1 << 20, 1),
        Case("NonZero", truths(1024, 1024)),
        Case("Compress rows", MATRIX, truths(1024), axis=0),
        Case("Compress elements", MATRIX, truths(1 << 20)),
        Case("Unique", ints(1 << 17, below=1000), outputs=4),
        *(Case(f"TopK {count} of rows", MATRIX, [count], outputs=2) for count in (1, 10, 1024)),
        Case("TopK of columns", MATRIX, [10], outputs=2, axis=0),
        Case("TopK of one list", floats(1 << 20), [300], outputs=2),
        Case("ReverseSequence", floats(256, 16, 256), ints(16, below=257)),
    ],
    "image": [
        *(Case(f"Resize {mode}", SMALL_IMAGE, None, DOUBLED, mode=mode) for mode in ["nearest", "linear", "cubic"]),
        Case("Resize down", PHOTO, None, None, [1, 3, 224, 224], mode="linear"),
        Case("Resize antialiased", PHOTO, None, None, [1, 3, 224, 224], mode="cubic", antialias=1),
        Case("Resize uint8", octets(1, 720, 1280, 3), None, None, [1, 640, 640, 3], mode="linear"),
        Case("Resize 1-D", floats(1, 8, 512), None, [1.0, 1.0, 256.0], mode="linear"),
        Case("Resize 3-D", floats(1, 4, 32, 32, 32), None, [*DOUBLED, 2.0], mode="linear"),
        *(Case(name, IMAGE, blocksize=2) for name in ["DepthToSpace", "SpaceToDepth"]),
        Case("CenterCropPad", PHOTO, [1, 3, 800, 800]),
        *(Case(f"GridSample {mode}", SMALL_IMAGE, GRID, mode=mode) for mode in ["nearest", "linear", "cubic"]),
        Case("GridSample 3 channels", floats(1, 3, 256, 256), floats(1, 256, 256, 2)),
        Case("AffineGrid", floats(2, 2, 3), [2, 3, 512, 512]),
        Case("RoiAlign", IMAGE, boxes(200, extent=128), ints(200, below=1), output_height=7, output_width=7),
        Case("MaxRoiPool", IMAGE, given(np.array([[0, 5, 9, 60, 80]] * 50, np.float32)), pooled_shape=[7, 7]),
        Case("NonMaxSuppression", boxes(1, 8400, extent=640), floats(1, 20, 8400), [100], [0.5], [0.5]),
    ],
    "signal": [
        Case("DFT", floats(128, 1024, 2)),
        Case("DFT prime length", floats(32, 1021, 1), onesided=1),
        Case("STFT", floats(1, 48000, 1), 160, floats(400)),
        Case("HannWindow", given(1 << 16)),
        Case("MelWeightMatrix", given(128), 4096, 16000, 0.0, 8000.0),
    ],
    "text": [
        Case("Identity", sentences(10000)),
        Case("StringConcat", sentences(10000), sentences(10000)),
        Case("StringSplit", sentences(10000), outputs=2),
        Case("StringNormalizer", sentences(10000), case_change_action="UPPER", locale="C"),
        Case("RegexFullMatch", sentences(10000), pattern=r"(\w+ )*fox( \w+)*"),
        Case(
            "TfIdfVectorizer",
            ints(256, 256, below=600),
            mode="TF",
            min_gram_length=1,
            max_gram_length=2,
            max_skip_count=1,
            ngram_counts=[0, 500],
            ngram_indexes=range(750),
            pool_int64s=[*range(500)] * 2,
        ),
    ],
    "random": [
        Case("RandomNormalLike", MATRIX),
        Case("RandomUniformLike", MATRIX),
        Case("Bernoulli", floats(1024, 1024, low=0)),
        Case("Multinomial", MATRIX, sample_size=4),
    ],
    "loss": [
        Case("NegativeLogLikelihoodLoss", IMAGE, ints(1, 128, 128, below=64)),
        Case("SoftmaxCrossEntropyLoss", MATRIX, ints(1024, below=1024)),
    ],
}
