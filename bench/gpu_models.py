"""The models of `gpu.py`: real architectures with seeded weights, so that nothing is downloaded."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

Feed = dict[str, Tensor]

SEQUENCE = 128
"""The tokens that the encoder reads, and that the decoder has in its cache."""


@dataclass
class Workload:
    """A module whose `forward` takes the tensors of a feed, in order, and returns a tuple."""

    module: nn.Module
    feed: Callable[[int], Feed]
    """The inputs for a batch size."""
    outputs: list[str]
    free_axes: dict[str, dict[int, str]]
    reshaped: Callable[[Feed], Feed] | None = None
    """A like feed of other shapes, for a model whose shapes change from call to call in real use."""

    def export(self, path: Path) -> None:
        feed = self.feed(2)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                self.module,
                tuple(feed.values()),
                str(path),
                input_names=list(feed),
                output_names=self.outputs,
                dynamic_axes=self.free_axes,
                opset_version=17,
                dynamo=False,
            )


class Adapter(nn.Module):  # type: ignore[misc]  # PyTorch's types are not installed for the check
    """Gives a model the plain signature that the exporter needs."""

    def __init__(self, model: nn.Module, call: Callable[..., tuple[Tensor, ...]]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.call(self.model, *inputs)


def adapted(model: nn.Module, call: Callable[..., tuple[Tensor, ...]]) -> nn.Module:
    """Also disturbs the biases and scales, whose initial zeros and ones would hide faults."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.1 * torch.randn_like(parameter)
    return Adapter(model, call).eval()


def additive(mask: Tensor) -> Tensor:
    return (1.0 - mask[:, None, None, :].float()) * torch.finfo(torch.float32).min


def classifier(name: str) -> Workload:
    import timm

    return Workload(
        adapted(timm.create_model(name), lambda model, image: (model(image),)),
        lambda batch: {"image": torch.randn(batch, 3, 224, 224)},
        ["logits"],
        {"image": {0: "batch"}},
    )


def encoder() -> Workload:
    """BERT-base."""
    from transformers import BertConfig, BertModel

    config = BertConfig()

    def feed(batch: int) -> Feed:
        mask = torch.ones(batch, SEQUENCE, dtype=torch.int64)
        mask[1::2, -9:] = 0
        return {"input_ids": torch.randint(config.vocab_size, (batch, SEQUENCE)), "attention_mask": mask}

    def encode(model: Any, ids: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        return (model(ids, attention_mask=additive(mask)).last_hidden_state,)

    axes = {name: {0: "batch", 1: "sequence"} for name in feed(1)}
    return Workload(adapted(BertModel(config, add_pooling_layer=False), encode), feed, ["hidden"], axes)


def decoder() -> Workload:
    """One token of a Llama with the sizes of SmolLM2-135M. Its cache is among the inputs and the outputs."""
    from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

    layers, cache_heads, depth, vocabulary = 30, 3, 64, 49152
    config = LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=9 * depth,
        intermediate_size=1536,
        num_hidden_layers=layers,
        num_attention_heads=9,
        num_key_value_heads=cache_heads,
        tie_word_embeddings=True,
    )
    slots = [f"{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]

    def feed(batch: int) -> Feed:
        return {
            "input_ids": torch.randint(vocabulary, (batch, 1)),
            "attention_mask": torch.ones(batch, SEQUENCE + 1, dtype=torch.int64),
            "position_ids": torch.full((batch, 1), SEQUENCE),
            **{f"past.{slot}": torch.randn(batch, cache_heads, SEQUENCE, depth) for slot in slots},
        }

    def step(model: Any, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = DynamicCache()
        for index, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            # An empty update makes the layer. Filling it by an update too would copy the whole cache once more.
            cache.update(keys[:, :, :0], values[:, :, :0], index)
            cache.layers[index].keys, cache.layers[index].values = keys, values
        logits = model(ids, attention_mask=additive(mask), position_ids=positions, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    def without_first_token(feed: Feed) -> Feed:
        past = {name: x[:, :, 1:].contiguous() for name, x in feed.items() if name.startswith("past.")}
        return feed | past | {"attention_mask": feed["attention_mask"][:, 1:].contiguous()}

    axes = {"input_ids": {0: "batch"}, "position_ids": {0: "batch"}, "attention_mask": {0: "batch", 1: "total"}}
    axes |= {f"past.{slot}": {0: "batch", 2: "past"} for slot in slots}
    outputs = ["logits", *(f"present.{slot}" for slot in slots)]
    return Workload(adapted(LlamaForCausalLM(config), step), feed, outputs, axes, without_first_token)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "resnet50": lambda: classifier("resnet50"),
    "vit_base": lambda: classifier("vit_base_patch16_224"),
    "bert_base": encoder,
    "decoder": decoder,
}


def build(name: str) -> Workload:
    """The same weights in every process."""
    torch.manual_seed(0)
    return WORKLOADS[name]()
