"""Running a model of one node in Saltus and in ONNX Runtime."""

from typing import Any

import numpy as np
import onnxruntime
import saltus
from judging import assert_same
from onnx import TensorProto, helper, numpy_helper

Inputs = list[np.ndarray | None]

RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape).astype(np.float32)


def model_of(operator: str, inputs: Inputs, outputs: int, constants: tuple[int, ...], **attributes: Any) -> bytes:
    """`operator` may start with its domain. The inputs in `constants` become initializers."""
    domain, _, name = operator.rpartition(".")
    names = ["" if value is None else f"input{slot}" for slot, value in enumerate(inputs)]
    present = [(slot, value) for slot, value in enumerate(inputs) if value is not None]
    results = [f"output{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(name, names, results, domain=domain, **attributes)],
        name,
        [
            helper.make_tensor_value_info(names[slot], helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for slot, value in present
            if slot not in constants
        ],
        [helper.make_tensor_value_info(result, TensorProto.FLOAT, None) for result in results],
        [numpy_helper.from_array(value, names[slot]) for slot, value in present if slot in constants],
    )
    opsets = [helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def run(engine: Any, model: bytes, inputs: Inputs) -> list[np.ndarray]:
    session = engine.InferenceSession(model)
    names = {port.name for port in session.get_inputs()}
    return session.run(None, {name: value for slot, value in enumerate(inputs) if (name := f"input{slot}") in names})


def assert_engines_agree(
    operator: str, inputs: Inputs, outputs: int = 1, constants: tuple[int, ...] = (), **attributes: Any
) -> None:
    model = model_of(operator, inputs, outputs, constants, **attributes)
    assert_same(run(saltus, model, inputs), run(onnxruntime, model, inputs), rtol=1e-4, atol=2e-5)
