"""Motifs of convolutional networks, on [batch, channels, spatial…] values."""

import numpy as np

from . import common
from .builder import Value

CHANNELS = (1, 3, 4, 8, 16, 17, 24, 32, 48, 64)


def start(b):
    shape = ("batch", b.pick(*CHANNELS), *b.pick(*[("height", "width")] * 5, ("width",), ("height", "width", 3)))
    return Value(b.input(shape), shape)


def strided(x, channels, stride):
    return (x.shape[0], channels, *(size if stride == 1 else f"{size}/{stride}" for size in x.shape[2:]))


def conv(b, x, channels=None, kernel=None, stride=None, groups=None):
    rank, before = len(x.shape) - 2, x.shape[1]
    groups = groups or b.pick(1, 1, 1, before, 2 - before % 2)
    channels = channels or (b.pick(before, *CHANNELS) if groups == 1 else before * b.pick(1, 1, 2))
    kernel, stride, dilation = kernel or b.pick(1, 1, 3, 3, 3, 5, 7), stride or b.pick(1, 1, 1, 2), b.usually(1, 2, 3)
    kernel = min(kernel, 3) if rank == 3 else kernel
    pads = [kernel // 2 * dilation] * 2 * rank
    source = x
    if b.chance(0.15):
        amounts = b.ints(0, 0, *pads[:rank], 0, 0, *pads[rank:])
        source, pads = b.op("Pad", x, amounts, b.constant(b.usually(0.0, 1.0))), [0] * 2 * rank
    weights = b.weights(channels, before // groups, *[kernel] * rank, fan_in=before // groups * kernel**rank)
    bias = [b.weights(channels)] if b.chance(0.7) else []
    name = b.op(
        "Conv", source, weights, *bias, group=groups, pads=pads, strides=[stride] * rank, dilations=[dilation] * rank
    )
    return Value(name, strided(x, channels, stride))


def batch_norm(b, x):
    statistics = [b.constant(b.numbers.uniform(low, 1.5, x.shape[1])) for low in (-1, -1, -1, 0.5)]
    return Value(b.op("BatchNormalization", x, *statistics), x.shape)


def block(b, x, **settings):
    y = conv(b, x, **settings)
    for _ in range(b.pick(0, 1, 2, 3)):
        y = b.pick(batch_norm, common.activation, common.activation, common.combine, common.by_constant)(b, y)
    return y


def inverted_residual(b, x):
    wide = block(b, x, channels=b.pick(16, 48, 72), kernel=1, stride=1, groups=1)
    filtered = block(b, wide, channels=wide.shape[1], kernel=b.pick(3, 5), groups=wide.shape[1])
    y = conv(b, filtered, channels=x.shape[1], kernel=1, stride=1, groups=1)
    return Value(b.either_way("Add", x, y), x.shape) if y.shape == x.shape else y


def squeeze_excite(b, x):
    pooled = Value(b.op("GlobalAveragePool", x), (*x.shape[:2], *[1] * (len(x.shape) - 2)))
    gate = b.op("HardSigmoid", conv(b, pooled, channels=b.usually(x.shape[1], 1), kernel=1, stride=1, groups=1))
    return conv(b, Value(b.either_way("Mul", x, gate), x.shape), kernel=b.usually(1, 3))


def siblings(b, x):
    kernel, stride = b.pick(1, 3), b.pick(1, 2)
    return joined(b, [block(b, x, kernel=b.usually(kernel, 5), stride=stride, groups=1) for _ in range(b.pick(2, 3))])


def joined(b, parts):
    y = Value(
        b.op("Concat", *parts, axis=1), (parts[0].shape[0], sum(part.shape[1] for part in parts), *parts[0].shape[2:])
    )
    return y if y.shape[1] <= 96 else conv(b, y, channels=32, kernel=1, stride=1, groups=1)


def forked_stem(b, x):
    """A convolution, two branches from it, and a convolution of their join."""
    stem = block(b, x, channels=b.pick(16, 24), kernel=1, stride=1, groups=1)
    stride, filtered = b.pick(1, 1, 2), stem
    if b.chance(0.7):
        filtered = conv(b, stem, channels=8, kernel=1, stride=1, groups=1)
    parts = [conv(b, filtered, channels=b.pick(5, 24), kernel=3, stride=stride, groups=1), pool(b, stem, stride)]
    b.pool += b.usually([], [stem], parts[:1])
    return block(b, joined(b, b.pick(parts, parts[::-1])), kernel=b.pick(1, 3), groups=1)


def concat(b, x):
    fitting = [value for value in b.pool if value.shape[2:] == x.shape[2:]]
    return joined(b, b.random.sample([x, *b.random.choices(fitting, k=2)], b.pick(1, 2, 3)))


def split_and_rejoin(b, x):
    whole = block(b, x, channels=b.pick(8, 32, 34), groups=1)
    shape = (whole.shape[0], whole.shape[1] // 2, *whole.shape[2:])
    parts = [Value(name, shape) for name in b.op("Split", whole, axis=1, num_outputs=2, outputs=2)]
    b.pool += parts
    extra = block(b, parts[1], channels=shape[1], stride=1, groups=1)
    return joined(b, [*b.usually(parts, parts[::-1], parts[:1]), extra])


def pool(b, x, stride=None):
    rank, kernel, stride = len(x.shape) - 2, b.pick(3, 5), stride or b.pick(1, 2)
    operator, extra = b.pick(("MaxPool", {}), ("AveragePool", {"count_include_pad": b.pick(0, 1)}))
    name = b.op(
        operator, x, kernel_shape=[kernel] * rank, pads=[kernel // 2] * 2 * rank, strides=[stride] * rank, **extra
    )
    return Value(name, strided(x, x.shape[1], stride))


def enlarged(b, x):
    rank = len(x.shape) - 2
    if rank == 3 or any("*" in str(size) for size in x.shape):
        return x
    spatial = [f"{size}*2" for size in x.shape[2:]]
    if b.chance(0.5):
        mode = b.pick("nearest", "linear") if rank == 2 else "nearest"
        return Value(b.op("Resize", x, "", b.constant([1, 1, *[2] * rank]), mode=mode), (*x.shape[:2], *spatial))
    channels, kernel = b.pick(*CHANNELS), b.pick(2, 4)
    weights = b.weights(x.shape[1], channels, *[kernel] * rank, fan_in=x.shape[1] * kernel)
    name = b.op("ConvTranspose", x, weights, b.weights(channels), strides=[2] * rank, pads=[kernel // 2 - 1] * 2 * rank)
    return Value(name, (x.shape[0], channels, *spatial))


def spread(b, x):
    """A transposed convolution whose windows lie side by side."""
    channels, stride = b.pick(1, 8, 24), b.pick(2, 3)
    weights = b.weights(x.shape[1], channels, stride, stride, fan_in=x.shape[1])
    name = b.op("ConvTranspose", x, weights, b.weights(channels), strides=[stride] * 2)
    return common.activation(b, Value(name, (x.shape[0], channels, *(f"{size}*{stride}" for size in x.shape[2:]))))


def quantised(b, x):
    """A convolution, and perhaps more, between QuantizeLinear and DequantizeLinear pairs."""
    b.tolerance = 0.05
    rank, channels, kernel = len(x.shape) - 2, b.pick(x.shape[1], *CHANNELS), b.pick(1, 3)
    groups = b.pick(1, channels) if channels == x.shape[1] else 1
    dtype, middle = b.pick((np.uint8, 128), (np.int8, 0))

    def rounded(value, scale):
        parameters = b.constant(scale), b.constant(middle + b.pick(0, -9), dtype)
        return b.op("DequantizeLinear", b.op("QuantizeLinear", value, *parameters), *parameters)

    fan_in = x.shape[1] // groups * kernel**rank
    scales = b.numbers.uniform(0.5, 1.5, b.pick((), (channels,))) / 64 / np.sqrt(fan_in)
    integers = b.numbers.integers(-128, 128, (channels, x.shape[1] // groups, *[kernel] * rank))
    zeros = b.constant(np.full(scales.shape, b.usually(0, 3)), np.int8)
    weights = b.op("DequantizeLinear", b.constant(integers, np.int8), b.constant(scales), zeros, axis=0)
    source = rounded(x, 0.03)
    y = b.op("Conv", source, weights, b.weights(channels), group=groups, pads=[kernel // 2] * 2 * rank)
    y = rounded(b.op("Relu", y) if b.chance(0.5) else y, 0.04)
    if channels == x.shape[1] and b.chance(0.7):
        y = rounded(b.op("Add", y, source), 0.05)
    return Value(y, strided(x, channels, 1))


MOTIFS = [block] * 8 + [inverted_residual, squeeze_excite, siblings, concat, split_and_rejoin, pool, enlarged] * 2
MOTIFS += [batch_norm, forked_stem, quantised]
