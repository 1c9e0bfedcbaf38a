"""LSTM, GRU and RNN give what ONNX Runtime gives, in the modes that ONNX's own tests leave out."""

from typing import Any

import numpy as np
import onnx
import onnx.parser
import pytest
import saltus
from judging import assert_same
from one_node import Inputs, assert_engines_agree, model_of, normal, run
from onnx.reference import ReferenceEvaluator

STEPS, BATCH, CHANNELS, SIZE = 6, 3, 5, 20
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def inputs_for(operator: str, directions: int, lengths: list[int] | None) -> Inputs:
    columns, state = GATES[operator] * SIZE, (directions, BATCH, SIZE)
    weights = [normal(directions, *shape) / 4 for shape in [(columns, CHANNELS), (columns, SIZE), (2 * columns,)]]
    inputs = [normal(STEPS, BATCH, CHANNELS), *weights, None if lengths is None else np.array(lengths, np.int32)]
    return [*inputs, normal(*state), *([normal(*state), normal(directions, 3 * SIZE)] if operator == "LSTM" else [])]


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("lengths", "constants"), [(None, (1, 2, 3)), ([6, 1, 4], ())])
@pytest.mark.parametrize(
    ("operator", "options"),
    [
        ("RNN", {"clip": 0.7}),
        ("GRU", {"clip": 0.7}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"clip": 0.7}),
        ("LSTM", {"input_forget": 1}),
    ],
)
def test_cells(
    operator: str, options: dict[str, Any], direction: str, lengths: list[int] | None, constants: tuple[int, ...]
) -> None:
    inputs = inputs_for(operator, 2 if direction == "bidirectional" else 1, lengths)
    outputs = 3 if operator == "LSTM" else 2
    assert_engines_agree(operator, inputs, outputs, constants, hidden_size=SIZE, direction=direction, **options)


@pytest.mark.parametrize(
    ("activations", "alphas", "betas"),
    [
        (["HardSigmoid", "Softsign", "ScaledTanh"], [0.3, 0.8], [0.4, 1.5]),
        (["Sigmoid", "LeakyRelu", "Affine"], [0.1, 0.5], [0.2]),
        (["Sigmoid", "Elu", "Softplus"], [0.7], [0.0]),
    ],
)
def test_activations(activations: list[str], alphas: list[float], betas: list[float]) -> None:
    attributes = {"activations": activations, "activation_alpha": alphas, "activation_beta": betas}
    assert_engines_agree("LSTM", inputs_for("LSTM", 1, None), 3, (), hidden_size=SIZE, **attributes)


def test_a_length_past_the_sequence_is_refused() -> None:
    inputs = inputs_for("GRU", 1, [6, 7, 1])
    with pytest.raises(Exception, match="sequence length of 7"):
        run(saltus, model_of("GRU", inputs, 2, (), hidden_size=SIZE), inputs)


@pytest.mark.parametrize("operator", GATES)
def test_float64_is_not_narrowed(operator: str) -> None:
    inputs = [None if value is None else value.astype(np.float64) for value in inputs_for(operator, 1, None)]
    model = onnx.load_from_string(model_of(operator, inputs, 2, (1, 2), hidden_size=SIZE))
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    expected = ReferenceEvaluator(model).run(
        None, {port.name: inputs[int(port.name[-1])] for port in model.graph.input}
    )
    assert_same(run(saltus, model.SerializeToString(), inputs), expected, rtol=1e-12, atol=1e-13)


def test_scan_8_pads_short_sequences() -> None:
    model = onnx.parser.parse_model("""
        <ir_version: 4, opset_import: ["" : 8]>
        sums (int64[3] lengths, float[3, 1] first, float[3, 3, 1] terms) => (float[3, 1] last, float[3, 3, 1] all) {
            last, all = Scan <num_scan_inputs = 1, directions = [1], body = step (float[1] sum, float[1] term)
                => (float[1] next, float[1] shown) { next = Add(sum, term) shown = Identity(next) }
            > (lengths, first, terms)
        }""")
    session = saltus.InferenceSession(model.SerializeToString())
    feed = {"first": np.ones((3, 1), np.float32), "terms": np.arange(9, dtype=np.float32).reshape(3, 3, 1)}
    last, every = session.run(None, feed | {"lengths": np.array([0, 3, 2])})
    assert (last[..., 0].tolist(), every[..., 0].tolist()) == ([1, 13, 14], [[0, 0, 0], [6, 10, 13], [8, 14, 0]])
    with pytest.raises(Exception, match="sequence_lens is"):
        session.run(None, feed | {"lengths": np.array([1, 4, 2])})
