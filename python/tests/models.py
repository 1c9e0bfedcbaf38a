"""Small models for the tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FLOAT = TensorProto.FLOAT
tensor = helper.make_tensor_value_info
node = helper.make_node


def model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[onnx.ValueInfoProto],
    **constants: Any,
) -> onnx.ModelProto:
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 25)], producer_name="tests")


def identity(element_type: int = FLOAT) -> bytes:
    ports = [tensor("x", element_type, None)], [tensor("y", element_type, None)]
    return model([node("Identity", ["x"], ["y"])], *ports).SerializeToString()


def weights(width: int, seed: int = 0) -> np.ndarray[Any, Any]:
    return np.random.default_rng(seed).normal(0, width**-0.5, (width, width)).astype(np.float32)


def layer(width: int = 64, seed: int = 0) -> onnx.ModelProto:
    """`product = x @ weights(width, seed)` and `y = tanh(product)`."""
    return model(
        [node("MatMul", ["x", "w"], ["product"]), node("Tanh", ["product"], ["y"])],
        [tensor("x", FLOAT, ["batch size + 1", width])],
        [tensor("y", FLOAT, ["batch size + 1", width]), tensor("product", FLOAT, [None, width])],
        w=weights(width, seed),
    )


def counter() -> bytes:
    """A loop that counts to its input `steps`."""
    flags = [tensor(name, TensorProto.BOOL, []) for name in ("going", "go_on")]
    body = helper.make_graph(
        [node("Identity", ["going"], ["go_on"]), node("Add", ["before", "one"], ["after"])],
        "body",
        [tensor("step", TensorProto.INT64, []), flags[0], tensor("before", FLOAT, [])],
        [flags[1], tensor("after", FLOAT, [])],
    )
    loop = node("Loop", ["steps", "yes", "zero"], ["count"], body=body)
    ports = [tensor("steps", TensorProto.INT64, [])], [tensor("count", FLOAT, [])]
    return model([loop], *ports, yes=True, zero=np.float32(0), one=np.float32(1)).SerializeToString()


def rows(count: int, width: int = 64) -> np.ndarray[Any, Any]:
    return np.random.default_rng(count).normal(size=(count, width)).astype(np.float32)
