"""Motifs for a value of any rank. Each adds nodes that read `x`, and returns the result."""

import numpy as np
from onnx import TensorProto

from .builder import Value


def gelu(b, x):
    inner = b.pick(
        lambda: b.op("Div", x, b.constant(b.usually(2**0.5, 1.5))), lambda: b.either_way("Mul", x, b.constant(0.5**0.5))
    )
    gate = b.either_way("Add", b.op("Erf", inner()), b.constant(b.usually(1.0, 0.9)))
    factors = [b.usually(x, b.some(x)), gate, b.constant(b.usually(0.5, 0.4))]
    b.random.shuffle(factors)
    return b.either_way("Mul", b.op("Mul", *factors[:2]), factors[2])


def gelu_tanh(b, x):
    cubic = b.either_way("Mul", b.op("Pow", x, b.constant(b.usually(3.0, 2.0))), b.constant(b.usually(0.044715, 0.05)))
    inner = b.either_way("Mul", b.either_way("Add", x, cubic), b.constant(np.sqrt(2 / np.pi)))
    return b.either_way("Mul", b.op("Mul", x, b.constant(0.5)), b.op("Add", b.op("Tanh", inner), b.constant(1.0)))


def hard_swish(b, x):
    gate = b.op(
        "Clip", b.op("Add", x, b.constant(b.usually(3.0, 2.0))), b.constant(0.0), b.constant(b.usually(6.0, 5.0))
    )
    return b.op("Div", b.either_way("Mul", x, gate), b.constant(6.0))


def activation(b, x):
    other = b.usually(x, b.some(x))
    name = b.pick(
        lambda: b.op(b.pick("Relu", "Sigmoid", "Tanh", "HardSwish", "Gelu", "Softplus", "Neg", "Abs"), x),
        lambda: b.op("Relu", x),
        lambda: b.op("LeakyRelu", x, alpha=b.pick(0.1, -0.5, 2.0)),
        lambda: b.op("Clip", x, b.constant(b.pick(0.0, -1.0)), b.constant(b.pick(6.0, 0.5))),
        lambda: b.either_way("Mul", other, b.op("Sigmoid", x)),
        lambda: b.either_way("Mul", other, b.op("HardSigmoid", x, alpha=b.usually(1 / 6, 0.2), beta=0.5)),
        lambda: gelu(b, x),
        lambda: gelu_tanh(b, x),
        lambda: hard_swish(b, x),
    )()
    return Value(name, x.shape)


def combine(b, x):
    return Value(b.either_way(b.pick("Add", "Add", "Add", "Sub", "Mul", "Max"), x, b.some(x)), x.shape)


def by_constant(b, x):
    """Arithmetic with a constant that is neutral, single, or runs along some of the fixed axes."""
    shape = [size if isinstance(size, int) and b.chance(0.6) else 1 for size in x.shape][
        b.random.randint(0, len(x.shape)) :
    ]
    constant = b.constant(b.pick(np.zeros(shape), np.ones(shape), *[b.numbers.uniform(-1.5, 1.5, shape)] * 4))
    if b.chance(0.15):
        return Value(b.op("Div", x, b.constant(b.numbers.uniform(0.5, 2, shape))), x.shape)
    return Value(b.either_way(b.pick("Add", "Mul", "Sub"), x, constant), x.shape)


def transposed(b, x):
    """Some work between a transpose and its inverse."""
    order = b.random.sample(range(len(x.shape)), len(x.shape))
    inner = Value(b.op("Transpose", x, perm=order), tuple(x.shape[axis] for axis in order))
    if b.chance(0.8):
        inner = b.pick(activation, by_constant, reduced, flipped, flattened, softmax)(b, inner)
    return Value(b.op("Transpose", inner, perm=np.argsort(order).tolist()), x.shape)


def reduced(b, x):
    axes = b.random.sample(range(len(x.shape)), b.random.randint(1, len(x.shape)))
    summary = b.op(b.pick("ReduceMean", "ReduceMax", "ReduceMin"), x, b.ints(*axes))
    return Value(b.op("Add", x, b.op("Tanh", summary)), x.shape)


def softmax(b, x):
    return Value(b.op("Softmax", x, axis=b.random.randrange(len(x.shape))), x.shape)


def flipped(b, x):
    axis = b.random.randrange(len(x.shape))
    return Value(b.op("Slice", x, b.ints(-1), b.ints(-(2**63)), b.ints(axis), b.ints(-1)), x.shape)


def rolled(b, x):
    """Two slices, joined in either order."""
    axis, cut = b.random.randrange(len(x.shape)), b.pick(0, 1, 2, -1, -3)
    parts = [b.op("Slice", x, b.ints(start), b.ints(end), b.ints(axis)) for start, end in ((0, cut), (cut, 2**63 - 1))]
    if b.chance(0.5):
        parts[0] = b.op("Tanh", parts[0])
    return Value(b.op("Concat", *b.pick(parts, parts[::-1]), axis=axis), x.shape)


def flattened(b, x):
    """Some work on a flat form, whose shape is then restored by arithmetic on sizes."""
    flat = b.op("Tanh", b.op("Flatten", x, axis=b.random.randint(0, len(x.shape))))
    sizes = [
        b.op("Unsqueeze", b.op("Gather", b.op("Shape", x), b.constant(axis, np.int64)), b.ints(0))
        for axis in range(len(x.shape))
    ]
    return Value(b.op("Reshape", flat, b.op("Concat", *sizes, axis=0), allowzero=1), x.shape)


def positions(b, x):
    size = b.op("Gather", b.op("Shape", x), b.constant(-1, np.int64))
    steps = b.op("Range", b.constant(0, np.int64), size, b.constant(1, np.int64))
    return Value(b.op("Add", x, b.op("Sin", b.op("Cast", steps, to=TensorProto.FLOAT))), x.shape)


def selected(b, x):
    """A size that depends on data, and so splits the plan in two."""
    count = b.op("Shape", b.op("NonZero", b.input(["free"], np.bool_)), start=1)
    ones = b.op("Expand", b.constant(0.125), count)
    return Value(b.op("Add", x, b.op("ReduceSum", ones, keepdims=0)), x.shape)


def branched(b, x):
    def branch():
        return b.subgraph(
            [], lambda: [(b.pick(activation, combine, transposed, lambda _, x: x)(b, x), TensorProto.FLOAT)]
        )

    is_small = b.op("Less", b.op("Size", x), b.constant(200, np.int64))
    condition = b.pick(is_small, b.input([], np.bool_), b.constant(b.chance(0.5), np.bool_))
    return Value(b.op("If", condition, then_branch=branch(), else_branch=branch()), x.shape)


def looped(b, x):
    trip, going, carried = b.name(), b.name(), b.name()

    def body():
        return [(going, TensorProto.BOOL), (b.op("Tanh", combine(b, Value(carried, x.shape))), TensorProto.FLOAT)]

    inputs = [(trip, TensorProto.INT64, []), (going, TensorProto.BOOL, []), (carried, TensorProto.FLOAT, None)]
    return Value(b.op("Loop", b.constant(b.pick(0, 1, 3), np.int64), "", x, body=b.subgraph(inputs, body)), x.shape)


MOTIFS = [activation] * 3 + [combine, by_constant] * 2
MOTIFS += [transposed, reduced, softmax, flipped, rolled, flattened, positions, selected, branched, looped]
