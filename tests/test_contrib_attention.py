"""Microsoft's attention operators give what ONNX Runtime gives."""

from typing import Any

import numpy as np
import pytest
import saltus
from one_node import Inputs, assert_engines_agree, model_of, normal, run

BATCH, HEADS, GROUPS, DEPTH = 2, 4, 2, 16
WIDTH = HEADS * DEPTH


def ints(values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def padding_mask(kind: str | None, queries: int, keys: int) -> np.ndarray | None:
    ends = [keys, keys - 2]
    kept = np.arange(keys) < ints(ends)[:, None]
    masks = {"ends": ends, "bounds": [*ends, 1, 0], "keys": kept, "pairs": kept[:, None].repeat(queries, 1)}
    return None if kind is None else ints(masks[kind])


@pytest.mark.parametrize("mask", [None, "ends", "bounds", "keys", "pairs"])
@pytest.mark.parametrize(("queries", "past", "causal"), [(11, 0, 0), (1, 6, 1), (5, 6, 1)])
def test_attention(mask: str | None, queries: int, past: int, causal: int) -> None:
    keys = past + queries
    inputs = [
        normal(BATCH, queries, 24),
        normal(24, 3 * WIDTH) / 5,
        normal(3 * WIDTH),
        padding_mask(mask, queries, keys),
    ]
    inputs += [normal(2, BATCH, HEADS, past, DEPTH)] if past else [None, normal(1, HEADS, queries, keys)]
    outputs = 2 if past else 1
    assert_engines_agree("com.microsoft.Attention", inputs, outputs, (1, 2), num_heads=HEADS, unidirectional=causal)


def test_attention_with_narrower_values() -> None:
    inputs: Inputs = [normal(BATCH, 7, 24), normal(24, 160) / 5, normal(160)]
    assert_engines_agree("com.microsoft.Attention", inputs, num_heads=HEADS, qkv_hidden_sizes=[64, 64, 32], scale=0.3)


@pytest.mark.parametrize("mask", [None, "ends", "keys", "pairs"])
@pytest.mark.parametrize(("queries", "past", "causal"), [(11, 0, 0), (11, 0, 1), (1, 6, 1), (5, 6, 1)])
def test_multi_head_attention(mask: str | None, queries: int, past: int, causal: int) -> None:
    keys = past + queries
    inputs: Inputs = [normal(BATCH, queries, WIDTH) for _ in range(3)]
    inputs += [normal(3 * WIDTH), padding_mask(mask, queries, keys), normal(BATCH, 1, queries, keys)]
    inputs += [normal(BATCH, HEADS, past, DEPTH) for _ in range(2 if past else 0)]
    assert_engines_agree("com.microsoft.MultiHeadAttention", inputs, 3, num_heads=HEADS, unidirectional=causal)


@pytest.mark.parametrize("memory", [(BATCH, 9, WIDTH), (BATCH, HEADS, 9, DEPTH)])
def test_multi_head_cross_attention(memory: tuple[int, ...]) -> None:
    inputs: Inputs = [normal(BATCH, 3, WIDTH), normal(*memory), normal(*memory), normal(3 * WIDTH)]
    assert_engines_agree("com.microsoft.MultiHeadAttention", inputs, num_heads=HEADS)


def test_multi_head_attention_shows_its_scores() -> None:
    inputs: Inputs = [normal(BATCH, 3, WIDTH), normal(BATCH, 9, WIDTH), normal(BATCH, 9, WIDTH)]
    assert_engines_agree("com.microsoft.MultiHeadAttention", inputs, 4, num_heads=HEADS)


def grouped_inputs(queries: int, past: int, lengths: list[int], is_packed: bool = False) -> Inputs:
    parts = [normal(len(lengths), queries, heads * DEPTH) for heads in (HEADS, GROUPS, GROUPS)]
    inputs: Inputs = [np.concatenate(parts, -1), None, None] if is_packed else [*parts]
    inputs += [normal(len(lengths), GROUPS, past, DEPTH) for _ in range(2)]
    return [*inputs, ints(lengths) - 1, ints(max(lengths))]


@pytest.mark.parametrize(
    ("queries", "past", "lengths"),
    [(12, 0, [12, 12]), (12, 0, [12, 7]), (1, 70, [71, 71]), (1, 9, [10, 6]), (1, 20, [10, 6]), (6, 9, [15])],
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"softcap": 2.0, "scale": 0.4},
        {"smooth_softmax": 1},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1},
    ],
)
def test_group_query_attention(queries: int, past: int, lengths: list[int], options: dict[str, float]) -> None:
    inputs = grouped_inputs(queries, past, lengths, is_packed="do_rotary" in options)
    inputs += [normal(80, DEPTH // 2) for _ in range(2 if "do_rotary" in options else 0)]
    assert_engines_agree(
        "com.microsoft.GroupQueryAttention", inputs, 3, num_heads=HEADS, kv_num_heads=GROUPS, **options
    )


@pytest.mark.parametrize(("queries", "past"), [(12, 0), (1, 11)])
def test_group_query_attention_with_a_window_a_bias_and_sinks(queries: int, past: int) -> None:
    inputs = [*grouped_inputs(queries, past, [12]), None, None, None, normal(1, HEADS, queries, 12), normal(HEADS)]
    attributes = {"num_heads": HEADS, "kv_num_heads": GROUPS, "local_window_size": 4}
    assert_engines_agree("com.microsoft.GroupQueryAttention", inputs, 3, (), **attributes)


@pytest.mark.parametrize("last_key", [-5, 40])
def test_group_query_attention_refuses_lengths_outside_the_cache(last_key: int) -> None:
    inputs = grouped_inputs(1, 9, [10])
    inputs[5] = ints([last_key])
    model = model_of("com.microsoft.GroupQueryAttention", inputs, 3, (), num_heads=HEADS, kv_num_heads=GROUPS)
    with pytest.raises(Exception, match="out of range"):
        run(saltus, model, inputs)


@pytest.mark.parametrize("shape", [(BATCH, 5, WIDTH), (BATCH, HEADS, 5, DEPTH)])
@pytest.mark.parametrize("positions", [[3], [[0, 1, 2, 3, 4], [9, 7, 5, 3, 1]]])
@pytest.mark.parametrize("options", [{}, {"interleaved": 1}, {"num_heads": HEADS, "rotary_embedding_dim": 8}])
def test_rotary_embedding(shape: tuple[int, ...], positions: list[Any], options: dict[str, Any]) -> None:
    pairs = options.get("rotary_embedding_dim", DEPTH) // 2
    inputs: Inputs = [normal(*shape), np.array(positions), normal(10, pairs), normal(10, pairs)]
    assert_engines_agree("com.microsoft.RotaryEmbedding", inputs, **options)
