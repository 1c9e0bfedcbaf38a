"""Motifs of transformers, on [batch, length, width] values."""

import numpy as np
from onnx import TensorProto

from . import common
from .builder import Value

WIDTHS = (1, 6, 8, 16, 24, 33, 64, 96)


def start(b):
    shape = ("batch", "length", b.pick(*WIDTHS))
    return Value(b.input(shape), shape)


def linear(b, x, width=None):
    before, width = x.shape[-1], width or b.pick(x.shape[-1], *WIDTHS)
    if b.chance(0.2):
        weights = b.op("Transpose", b.weights(width, before, fan_in=before), perm=[1, 0])
    else:
        weights = b.weights(before, width, fan_in=before)
    y = b.op("MatMul", x, weights)
    if b.chance(0.6):
        y = b.either_way("Add", y, b.weights(*b.usually((width,), (1,), (1, 1, width))))
    return Value(y, (*x.shape[:-1], width))


def block(b, x):
    y = linear(b, x)
    for _ in range(b.pick(0, 1, 2, 3)):
        y = b.pick(common.activation, common.combine, common.by_constant)(b, y)
    return y


def gated(b, x):
    width = b.pick(*WIDTHS)
    gate, up = common.activation(b, linear(b, x, width)), linear(b, b.usually(x, b.some(x)), width)
    return Value(b.either_way("Mul", gate, up), gate.shape)


def normalised(b, x):
    width, centred = x.shape[-1], b.chance(0.5)
    if b.chance(0.5):
        x = common.combine(b, x)
        b.pool.append(x)
    if b.chance(0.25):
        return Value(b.op("LayerNormalization", x, b.weights(width), b.weights(width), epsilon=0.01), x.shape)

    def mean(value):
        return b.op("ReduceMean", value, b.ints(*b.usually([b.pick(-1, 2)], [1], [1, 2])))

    y = b.op("Sub", x, mean(x)) if centred else x
    square = b.pick(lambda: b.op("Pow", y, b.constant(b.usually(2.0, 4.0))), lambda: b.op("Mul", y, y))()
    deviation = b.op("Sqrt", b.op("Add", mean(square), b.constant(0.01)))
    y = b.usually(y, x)
    y = b.op("Div", y, deviation) if b.chance(0.5) else b.either_way("Mul", y, b.op("Div", b.constant(1.0), deviation))
    y = b.either_way("Mul", y, b.weights(*b.usually((width,), (1,)))) if b.chance(0.8) else y
    return Value(b.either_way("Add", y, b.weights(width)) if b.chance(0.5) else y, x.shape)


def rotated(b, heads, size):
    low, high = (
        b.op("Slice", heads, b.ints(start), b.ints(end), b.ints(-1))
        for start, end in ((0, size // 2), (size // 2, size))
    )
    swapped = b.op("Concat", *b.usually((b.op("Neg", high), low), (high, low), (b.op("Neg", low), high)), axis=-1)
    angles = b.input([1, 1, "length", size // 2])
    angles = b.op("Concat", angles, b.usually(angles, b.op("Neg", angles)), axis=-1)
    return b.either_way("Add", b.op("Mul", heads, b.op("Cos", angles)), b.op("Mul", swapped, b.op("Sin", angles)))


def repeated(b, heads, count, times, size):
    """Each key or value head several times over, or (a near miss) all of them in turn."""
    axis = b.usually(2, 1)
    wide = b.op(
        "Expand", b.op("Unsqueeze", heads, b.ints(axis)), b.ints(*[times if i == axis else 1 for i in range(5)])
    )
    shape = b.op(
        "Concat",
        b.op("Shape", heads, end=1),
        b.ints(count * times),
        b.op("Shape", heads, start=2, end=3),
        b.ints(size),
        axis=0,
    )
    return b.op("Reshape", wide, shape, allowzero=1)


def masked(b, scores, has_past):
    if has_past or b.chance(0.3):
        return scores
    allowed = b.input(b.pick(["batch", 1, 1, "length"], ["length", "length"], [1, 1, "length", 1]), np.bool_)
    # Adding a large finite number would leave a fully masked row to the mercy of rounding.
    lowest = b.constant(b.pick(np.finfo(np.float32).min, -30.0))
    if b.chance(0.5):
        return b.op("Where", allowed, scores, lowest)
    return b.either_way("Add", scores, b.op("Where", allowed, b.constant(0.0), lowest))


def attention(b, x):
    count, times, size, has_past = b.pick(1, 2, 3), b.pick(1, 1, 2), b.pick(2, 8, 16, 20), b.chance(0.3)

    def split(source, heads):
        return b.op(
            "Transpose", b.op("Reshape", linear(b, source, heads * size), b.ints(0, 0, heads, size)), perm=[0, 2, 1, 3]
        )

    query, key, value = split(x, count * times), split(b.usually(x, b.some(x)), count), split(x, count)
    if b.chance(0.4):
        query, key = rotated(b, query, size), rotated(b, key, size)
    if has_past:
        key, value = (b.op("Concat", b.input(["batch", count, "past", size]), new, axis=2) for new in (key, value))
        b.op("Identity", key), b.op("Identity", value)
    if times > 1:
        key, value = repeated(b, key, count, times, size), repeated(b, value, count, times, size)
    key, scale, place = (
        b.op("Transpose", key, perm=[0, 1, 3, 2]),
        b.constant(b.pick(size**-0.5, -0.3)),
        b.pick(0, 1, 2, 3),
    )
    scores = b.op(
        "MatMul", b.op("Mul", query, scale) if place == 0 else query, b.op("Mul", key, scale) if place == 1 else key
    )
    scores = masked(b, b.op("Mul", scores, scale) if place == 2 else scores, has_past)
    weights = b.op("Softmax", scores, axis=b.usually(-1, 2, 1))
    if b.chance(0.2):
        weights = b.op("Where", b.op("IsNaN", weights), b.constant(b.usually(0.0, 1.0)), weights)
    merged = b.op("Transpose", b.op("MatMul", weights, value), perm=[0, 2, 1, 3])
    return Value(b.op("Reshape", merged, b.ints(0, 0, count * times * size)), (*x.shape[:2], count * times * size))


def dynamically_quantised(b, x):
    b.tolerance = 0.05
    integers, scale, zero = b.op("DynamicQuantizeLinear", x, outputs=3)
    for _ in range(b.pick(1, 2)):
        width, (dtype, middle) = b.pick(*WIDTHS), b.pick((np.int8, 0), (np.uint8, 128))
        per = b.pick((), (width,))
        weights = b.constant(b.numbers.integers(-128, 128, (x.shape[-1], width)) + middle, dtype)
        sums = b.op("MatMulInteger", integers, weights, zero, b.constant(np.full(per, middle + b.usually(0, 5)), dtype))
        scales = b.op("Mul", scale, b.constant(b.numbers.uniform(0.5, 1, per) / 64 / np.sqrt(x.shape[-1])))
        y = b.op("Add", b.op("Mul", b.op("Cast", sums, to=TensorProto.FLOAT), scales), b.weights(width))
    return Value(y, (*x.shape[:2], width))


def integer_product(b, x):
    """Full-range integers on the side, whose results must be exact."""
    (left, right), depth = b.random.choices([np.uint8, np.int8], k=2), b.pick(1, 7, 64, 130)
    weights = b.numbers.choice([np.iinfo(right).min, np.iinfo(right).max, 1], (depth, b.pick(*WIDTHS)))
    sums = b.op(
        "MatMulInteger", b.input(["length", depth], left), b.constant(weights, right), b.constant(b.pick(0, 3), left)
    )
    b.op(b.pick("Add", "Mul", "Div", "Mod", "Max"), sums, b.constant(b.pick(1, 4, -7), np.int32))
    return x


MOTIFS = [block] * 6 + [attention, normalised] * 4 + [gated] * 2 + [dynamically_quantised, integer_product]
