"""A seeded ONNX graph under construction."""

import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper


@dataclass(frozen=True)
class Value:
    """A float32 tensor. A size is a number, or a string that equal sizes share."""

    name: str
    shape: tuple


class Builder:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.nodes, self.initializers, self.inputs, self.made = [], [], {}, []
        self.pool = []
        self.count = 0
        # The relative error that rounding may cause. A motif that rounds to integers raises it.
        self.tolerance = 2e-4

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def usually(self, usual, *near_misses):
        """What a rewrite's pattern expects, or now and then something that must stop it."""
        return self.pick(*near_misses) if self.chance(0.12) else usual

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def input(self, shape, dtype=np.float32):
        name = self.name()
        self.inputs[name] = (tuple(shape), np.dtype(dtype))
        return name

    def constant(self, value, dtype=np.float32):
        name = self.name()
        self.initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def ints(self, *values):
        return self.constant(values, np.int64)

    def weights(self, *shape, fan_in=1):
        """Some are exact in 16 bits, and a few come in at run time."""
        values = (self.numbers.standard_normal(shape) / np.sqrt(fan_in)).astype(np.float32)
        if self.chance(0.2):
            values = values.astype(np.float16).astype(np.float32)
        if self.chance(0.05):
            return self.op("Mul", self.input(shape), self.constant(1 / np.sqrt(fan_in)))
        return self.constant(values)

    def op(self, operator, *inputs, outputs=1, **attributes):
        names = [self.name() for _ in range(outputs)]
        inputs = [item.name if isinstance(item, Value) else item for item in inputs]
        self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
        self.made += names
        return names[0] if outputs == 1 else names

    def either_way(self, operator, a, b):
        return self.op(operator, *self.pick((a, b), (b, a)))

    def some(self, like=None):
        """A recent value, or any one of the given shape."""
        if like is not None:
            return self.random.choice([value for value in self.pool if value.shape == like.shape] or [like])
        return self.pool[-1] if self.chance(0.65) else self.random.choice(self.pool)

    def subgraph(self, inputs, build):
        """The graph of the nodes that `build` adds. It returns (name, element type) for each output."""
        outer, self.nodes, self.made = (self.nodes, self.made), [], []
        outputs = [helper.make_tensor_value_info(self.op("Identity", name), kind, None) for name, kind in build()]
        graph = helper.make_graph(self.nodes, self.name(), [helper.make_tensor_value_info(*i) for i in inputs], outputs)
        self.nodes, self.made = outer
        return graph

    def model(self, sizes):
        """The model, with `sizes` fixed. Some intermediate values are outputs too, and so must survive fusion."""
        read = {name for node in self.nodes for name in node.input}
        outputs = [name for name in self.made if name not in read or self.chance(0.04)]
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(dtype), [sizes.get(d, d) for d in shape]
            )
            for name, (shape, dtype) in self.inputs.items()
        ]
        untyped = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", inputs, untyped, self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)

    def feed(self, sizes):
        def values(shape, dtype):
            shape = [sizes.get(size, size) for size in shape]
            if dtype.kind == "f":
                return np.asarray(self.numbers.standard_normal(shape), dtype)
            if dtype.kind == "b":
                return np.asarray(self.numbers.random(shape) < 0.7)
            return self.numbers.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

        return {name: values(*description) for name, description in self.inputs.items()}
