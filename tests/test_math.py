"""The maths operators in forms that ONNX's own tests lack, against ONNX Runtime, on open sizes and permuted memory."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
import saltus
from onnx import helper

RANDOM = np.random.default_rng(0)


def floats(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return RANDOM.standard_normal(shape).astype(dtype)


def ids(count: int, *shape: int) -> np.ndarray:
    return RANDOM.integers(0, count, shape).astype(np.int32)


@dataclass
class Case:
    """One node. Input 0 has open sizes; the others are constants in one test and inputs in another."""

    operator: str
    inputs: list[np.ndarray | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: tuple[str, ...] = ("y",)
    opset: int = 21


IMAGE, TOKENS, ROW = floats(2, 6, 5, 19), floats(2, 7, 24), floats(24)
WORDS = np.array([["a", "b"], ["b", ""]], dtype=object)
TABLES = [floats(50, 24), floats(9, 24), floats(2, 24), ROW, floats(24)]
WITH_SUM = ("y", "", "", "sum")
CASES = [
    Case("com.microsoft.Gelu", [TOKENS]),
    Case("com.microsoft.BiasGelu", [TOKENS, ROW]),
    Case("com.microsoft.FastGelu", [TOKENS]),
    Case("com.microsoft.FastGelu", [TOKENS, ROW]),
    Case("com.microsoft.QuickGelu", [TOKENS], {"alpha": 1.3}),
    Case("com.microsoft.SkipLayerNormalization", [TOKENS, floats(2, 7, 24), ROW, ROW * 2, ROW * 3], {}, WITH_SUM),
    Case("com.microsoft.SkipLayerNormalization", [TOKENS, floats(7, 24), ROW], {"epsilon": 0.1}),
    Case("com.microsoft.SkipSimplifiedLayerNormalization", [TOKENS, floats(2, 7, 24), ROW, ROW * 2], {}, WITH_SUM),
    Case(
        "com.microsoft.EmbedLayerNormalization",
        [ids(50, 2, 7), ids(2, 2, 7), *TABLES, (np.arange(7) < [[3], [7]]).astype(np.int32)],
        outputs=("y", "lengths", "sum"),
    ),
    Case(
        "com.microsoft.EmbedLayerNormalization",
        [ids(50, 2, 7), None, *TABLES[:2], None, *TABLES[3:], None, ids(9, 1, 7)],
        outputs=("y", "lengths"),
    ),
    Case("SimplifiedLayerNormalization", [TOKENS, ROW], {"epsilon": 0.1}, ("y", "inverse")),
    Case("LayerNormalization", [IMAGE, floats(5, 19), floats(5, 19)], {"axis": 2}),
    Case("LayerNormalization", [TOKENS.astype(np.float64), ROW.astype(np.float64)]),
    Case("GroupNormalization", [IMAGE, floats(6), floats(6)], {"num_groups": 3}),
    Case("InstanceNormalization", [IMAGE + 100, floats(6), floats(6)]),
    Case("BatchNormalization", [IMAGE, floats(6), floats(6), floats(6), floats(6) ** 2]),
    Case("LpNormalization", [IMAGE], {"axis": 1, "p": 1}),
    Case("LRN", [IMAGE], {"size": 3, "alpha": 0.5}),
    *(Case("GlobalLpPool", [IMAGE], {"p": p}) for p in (1, 2, 3)),
    Case("ReduceLogSumExp", [IMAGE * 100, np.array([1, -1])], {"keepdims": 0}),
    Case("ReduceMax", [IMAGE > 1, np.array([2])], {"keepdims": 0}),
    Case("ReduceMean", [ids(99, 4, 3, 5) - 50, np.array([0, 2])]),
    Case("ArgMin", [ids(3, 2, 40, 33)], {"axis": 1, "keepdims": 0, "select_last_index": 1}),
    Case("CumSum", [IMAGE, np.array(-2)], {"reverse": 1, "exclusive": 1}),
    *(Case(operator, [IMAGE], {"axis": 2}, opset=11) for operator in ("Softmax", "LogSoftmax", "Hardmax")),
    Case("Softmax", [IMAGE.astype(np.float64)], {"axis": 1}),
    Case("Clip", [IMAGE, np.array(1, np.float32), np.array(-1, np.float32)]),
    Case("Pow", [IMAGE, np.array([2, 3, -1, 0, 7])[:, None]]),
    Case("Pow", [ids(9, 4, 3).astype(np.int64), np.array([0.5, 2, 3], np.float32)]),
    Case("Equal", [WORDS, WORDS[0]]),
    Case("Where", [ids(2, 3, 1, 2) > 0, WORDS, WORDS[1]]),
]


def model_of(case: Case, constant: bool) -> tuple[bytes, dict[str, np.ndarray]]:
    """The case's node behind a Transpose that puts axis 1 innermost in memory, and what to feed it."""
    first, *others = case.inputs
    assert first is not None
    order = [0, *range(2, first.ndim), 1]
    feed = {"permuted": np.ascontiguousarray(first.transpose(order))}
    names = ["" if value is None else f"input{slot}" for slot, value in enumerate(others, 1)]
    rest = {name: value for name, value in zip(names, others, strict=True) if value is not None}
    feed |= {} if constant else rest
    domain, _, operator = case.operator.rpartition(".")
    nodes = [
        helper.make_node("Transpose", ["permuted"], ["x"], perm=np.argsort(order).tolist()),
        helper.make_node(operator, ["x", *names], case.outputs, domain=domain, **case.attributes),
    ]
    inputs = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(value.dtype),
            [None] * value.ndim if name == "permuted" else value.shape,
        )
        for name, value in feed.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in case.outputs if name]
    constants = [onnx.numpy_helper.from_array(value, name) for name, value in rest.items() if constant]
    opsets = [helper.make_opsetid("", case.opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "case", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feed


@pytest.mark.parametrize("constant", [True, False], ids=["constants", "inputs"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.operator)
def test_matches_onnx_runtime(case: Case, constant: bool) -> None:
    model, feed = model_of(case, constant)
    results = [engine.InferenceSession(model).run(None, feed) for engine in (saltus, onnxruntime)]
    for got, expected in zip(*results, strict=True):
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4, strict=True)
        else:
            np.testing.assert_array_equal(got, expected, strict=True)
