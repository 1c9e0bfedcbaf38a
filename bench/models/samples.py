"""Inputs: pictures, sound and text."""

import numpy as np

from . import Array, Inputs

TEXT = (
    "The harbour master logged every ship that passed the lighthouse, noting its flag, its cargo "
    "and the state of the sea. In winter the entries grew short, because few captains risked the "
    "northern passage, and he spent the long evenings mending nets or reading about distant ports. "
    "One morning a small boat arrived with no crew aboard, its sails neatly folded and a kettle "
    "still warm on the stove. Nobody in the village could explain it, though everyone had a theory, "
    "and the story was told so often that by spring the boat had become a three-masted schooner."
)


def photos(height: int, width: int, count: int = 1, normalise: bool = False) -> Array:
    """The two photographs that ship with Ultralytics, as NCHW floats."""
    from PIL import Image
    from ultralytics.utils import ASSETS

    files = [ASSETS / "bus.jpg", ASSETS / "zidane.jpg"]
    images = [np.asarray(Image.open(files[i % 2]).convert("RGB").resize((width, height))) for i in range(count)]
    batch = np.stack(images) / 255
    if normalise:
        batch = (batch - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(batch.transpose(0, 3, 1, 2), np.float32)


def voice(samples: int) -> Array:
    """A vowel-like signal at 16 kHz."""
    t = np.arange(samples) / 16000
    wave = sum(np.sin(2 * np.pi * 140 * k * t) / k for k in range(1, 12)) * (0.6 + 0.4 * np.sin(2 * np.pi * 3 * t))
    return (0.2 * wave + 0.01 * np.random.default_rng(0).standard_normal(samples)).astype(np.float32)


def sentences(repo: str, lengths: list[int]) -> Inputs:
    """One tokenised row per length, padded to the longest."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repo, "tokenizer.json"))
    tokenizer.no_padding()
    ids = np.zeros((len(lengths), max(lengths)), np.int64)
    mask = np.zeros_like(ids)
    for row, length in enumerate(lengths):
        tokenizer.enable_truncation(length)
        ids[row, :length] = tokenizer.encode(" ".join((TEXT.split() * 8)[row:])).ids
        mask[row, :length] = 1
    return {"input_ids": ids, "attention_mask": mask}
