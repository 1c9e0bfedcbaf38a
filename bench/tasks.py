#!/usr/bin/env python3
"""Compares the task results of precision "fast" with those of the default, on the zoo's own inputs."""

from collections.abc import Iterator

import numpy as np
from compare import ZOO, loader, tensors
from models import Array, Inputs


def both_precisions(name: str) -> Iterator[tuple[Inputs, list[Array]]]:
    """For each workload of a model: its inputs, and the first output by default and when fast."""
    for folder in sorted((ZOO / name).glob("test_data_set_*")):
        inputs, path = tensors(folder, "input"), str(folder.parent / "model.onnx")
        outputs = [loader(engine, 2)(path, inputs)(inputs)[0] for engine in ("saltus", "saltus-fast")]
        yield inputs, [output.astype(np.float64) for output in outputs]


def perplexity(logits: Array, tokens: Array) -> float:
    surprises = np.logaddexp.reduce(logits[:-1], axis=-1) - logits[np.arange(len(tokens) - 1), tokens[1:]]
    return float(np.exp(surprises.mean()))


def main() -> None:
    classifiers = [outputs for name in ("resnet50", "mobilenetv3", "vit_base") for _, outputs in both_precisions(name)]
    same = np.concatenate([full.argmax(-1) == fast.argmax(-1) for full, fast in classifiers])
    print(f"top-1 class: the same for {same.sum()} of {len(same)} pictures")

    cosines: list[float] = []
    for inputs, outputs in both_precisions("minilm"):
        full, fast = ((states * inputs["attention_mask"][..., None]).sum(1) for states in outputs)
        cosines += list((full * fast).sum(-1) / np.linalg.norm(full, axis=-1) / np.linalg.norm(fast, axis=-1))
    print(f"sentence embeddings: cosine similarity of at least {min(cosines):.7f} for {len(cosines)} sentences")

    for inputs, outputs in both_precisions("smollm2"):
        if inputs["input_ids"].size > 1:
            before, after = (perplexity(logits[0], inputs["input_ids"][0]) for logits in outputs)
            print(f"perplexity: {after:.2f} against {before:.2f}, a difference of {abs(after / before - 1):.3%}")


if __name__ == "__main__":
    main()
