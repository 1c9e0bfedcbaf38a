#!/usr/bin/env python3
"""Times greedy decoding with a language model, in Saltus and in ONNX Runtime.

Both engines run the same loop through `IOBinding`, and hand each step's cache to the next as `OrtValue`s.
ONNX Runtime is fed the tokens that Saltus chose, so that both do the same work.
"""

import argparse
import os
import time
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import onnx
import onnxruntime
import saltus

ZOO = Path(os.environ.get("ZOO", Path.home() / ".cache/onnx-zoo"))


@dataclass
class Generation:
    """The tokens that an engine chose, and the time that the prompt and the rest took."""

    tokens: list[int]
    prompt_seconds: float
    decode_seconds: float


class Decoder:
    """One engine's session for a model whose outputs are its logits and then its caches."""

    def __init__(self, engine: ModuleType, folder: Path, threads: int) -> None:
        options = engine.SessionOptions()
        options.intra_op_num_threads = threads
        self.engine = engine
        self.session = engine.InferenceSession(str(folder / "model.onnx"), options)
        tensors = map(onnx.load_tensor, (folder / "test_data_set_0").glob("input_*.pb"))
        self.example = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}
        self.outputs = [port.name for port in self.session.get_outputs()]
        self.pasts = [name.replace("present", "past_key_values") for name in self.outputs[1:]]

    def step(self, tokens: np.ndarray, seen: int, cache: list[Any]) -> tuple[int, list[Any]]:
        """The likeliest token after `tokens`, which follow `seen` others, and the new cache."""
        total = seen + len(tokens)
        arrays = {
            "input_ids": tokens[None],
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(seen, total)[None],
        }
        binding = self.session.io_binding()
        for name in arrays.keys() & self.example.keys():
            binding.bind_cpu_input(name, arrays[name])
        for name, value in zip(self.pasts, cache, strict=True):
            binding.bind_ortvalue_input(name, value)
        for name in self.outputs:
            binding.bind_output(name, "cpu")
        self.session.run_with_iobinding(binding)
        logits, *present = binding.get_outputs()
        return int(logits.numpy()[0, -1].argmax()), present

    def generate(self, prompt_len: int, count: int, forced: list[int] | None = None) -> Generation:
        """Takes `count` steps after the prompt: on its own tokens, or on `forced` ones."""
        prompt = np.resize(self.example["input_ids"], prompt_len)
        empty = [self.example[name][:, :, :0].copy() for name in self.pasts]
        start = time.perf_counter()
        token, cache = self.step(prompt, 0, [self.engine.OrtValue.ortvalue_from_numpy(part) for part in empty])
        prompted, tokens = time.perf_counter(), [token]
        for index in range(count):
            token, cache = self.step(np.array([(forced or tokens)[index]]), prompt_len + index, cache)
            tokens.append(token)
        return Generation(tokens, prompted - start, time.perf_counter() - prompted)


def compare(name: str, threads: int, prompt_len: int, count: int, rounds: int) -> str:
    """A row of the table, from each engine's fastest round."""
    ours, theirs = (Decoder(engine, ZOO / name, threads) for engine in (saltus, onnxruntime))
    runs = []
    for _ in range(rounds):
        first = ours.generate(prompt_len, count)
        runs.append((first, theirs.generate(prompt_len, count, first.tokens)))
        time.sleep(0.1)  # lets ONNX Runtime's threads stop spinning
    prompt = [1e3 * min(run.prompt_seconds for run in side) for side in zip(*runs, strict=True)]
    token = [1e3 * min(run.decode_seconds for run in side) / count for side in zip(*runs, strict=True)]
    same = np.equal(runs[0][0].tokens, runs[0][1].tokens)
    cells = [f"{mine:9.2f} {peer:9.2f} {peer / mine:6.2f}x" for mine, peer in (prompt, token)]
    return f"{name:12} {cells[0]}   {cells[1]}   {same.sum()} of {same.size}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["smollm2", "smollm2_q4"], help=f"folders in {ZOO}")
    parser.add_argument("--prompt", type=int, default=64, help="tokens in the prompt")
    parser.add_argument("--tokens", type=int, default=64, help="tokens to decode")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    columns = f"{'Saltus':>9} {'ORT':>9} {'lead':>7}"
    print(f"{'':12} {'prompt, ms':>27}   {'each token, ms':>27}\n{'':12} {columns}   {columns}   same tokens")
    for name in arguments.models:
        print(compare(name, arguments.threads, arguments.prompt, arguments.tokens, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
