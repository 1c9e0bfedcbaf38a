"""LSTM, GRU and RNN give what ONNX Runtime gives, in the modes that ONNX's own tests leave out."""

from typing import Any

import numpy as np
import pytest
import saltus
from one_node import Inputs, assert_engines_agree, model_of, normal, run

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
