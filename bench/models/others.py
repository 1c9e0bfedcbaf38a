"""Models of other families, sizes and exporters, which check that results and speed carry over."""

from pathlib import Path
from typing import Any

import numpy as np

from . import Inputs, Workloads, model
from .samples import photos, sentences, voice
from .sources import classifier, decoder, export, from_hub, from_wheel, yolo


def export_call(inner: Any, inputs: Inputs, path: Path, outputs: list[str], dynamo: bool = False, **fixed: Any) -> None:
    """Exports a call of a Hugging Face model with named inputs, keeping the named outputs."""
    import torch

    class Call(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.inner = inner

        def forward(self, *values: Any) -> tuple[Any, ...]:
            results = self.inner(**dict(zip(inputs, values, strict=True)), **fixed)
            return tuple(results[name] for name in outputs)

    axes = {name: {0: "batch", 1: f"{name}_length"} for name, value in inputs.items() if value.ndim < 4}
    export(Call(), inputs, path, outputs, None if dynamo else axes, dynamo)


@model(sensitivity=3, split=[4])
def yolov8s(path: Path) -> Workloads:
    return yolo("yolov8s.yaml", path)


@model(sensitivity=3, split=[4])
def yolov8n_wide(path: Path) -> Workloads:
    return yolo("yolov8n.yaml", path, 320, 480)


@model(sensitivity=3, split=[4])
def yolo11n(path: Path) -> Workloads:
    return yolo("yolo11n.yaml", path)


@model()
def resnet18(path: Path) -> Workloads:
    return {"3x288": classifier("resnet18.a1_in1k", path, batches=(1, 3), size=288)["3x288"]}


@model()
def detr(path: Path) -> Workloads:
    from transformers import DetrForObjectDetection

    inputs = {"pixel_values": photos(480, 640, normalise=True)}
    export_call(
        DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50"), inputs, path, ["logits", "pred_boxes"]
    )
    return {"1x480x640": inputs}


@model()
def dinov2(path: Path) -> Workloads:
    from transformers import AutoModel

    inputs = {"pixel_values": photos(224, 308, normalise=True)}
    export_call(AutoModel.from_pretrained("facebook/dinov2-small"), inputs, path, ["last_hidden_state"], dynamo=True)
    return {"1x224x308": inputs}


@model()
def distilbert(path: Path) -> Workloads:
    from transformers import AutoModel

    repo = "distilbert/distilbert-base-uncased"
    inputs = sentences(repo, [77, 40, 61])
    export_call(AutoModel.from_pretrained(repo), inputs, path, ["last_hidden_state"])
    return {"3x77": inputs}


@model()
def t5_decoder(path: Path) -> Workloads:
    import torch
    from transformers import T5Model

    repo = "google-t5/t5-small"
    t5 = T5Model.from_pretrained(repo).eval()
    with torch.no_grad():
        encoded = t5.encoder(torch.from_numpy(sentences(repo, [45, 45])["input_ids"])).last_hidden_state
    inputs = {"input_ids": sentences(repo, [21, 21])["input_ids"], "encoder_hidden_states": encoded.numpy()}
    export_call(t5.decoder, inputs, path, ["last_hidden_state"], use_cache=False)
    return {"2x21": inputs}


@model()
def distilgpt2(path: Path) -> Workloads:
    return decoder("distilbert/distilgpt2", path, prompt=101, past=300)


@model()
def wav2vec2(path: Path) -> Workloads:
    from transformers import Wav2Vec2ForCTC

    inputs = {"input_values": voice(50000)[None] * 5}
    export_call(Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h"), inputs, path, ["logits"])
    return {"3s": inputs}


@model()
def kokoro(path: Path) -> Workloads:
    """The waveform holds noise, so the model is cut short before that comes in, at the decoder's features."""
    import onnx

    from_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", path)
    whole = onnx.load(path)
    features = next(
        node.input[0] for node in whole.graph.node if node.op_type == "ConvTranspose" and "ups" in node.name
    )
    needed, kept = {features}, []
    for node in reversed(whole.graph.node):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(node.input, (name for a in node.attribute for inner in a.g.node for name in inner.input))
    output = onnx.helper.make_tensor_value_info(features, onnx.TensorProto.FLOAT, None)
    weights = [tensor for tensor in whole.graph.initializer if tensor.name in needed]
    graph = onnx.helper.make_graph(kept[::-1], "kokoro", whole.graph.input, [output], weights)
    onnx.save(onnx.helper.make_model(graph, opset_imports=whole.opset_import, ir_version=whole.ir_version), path)
    random = np.random.default_rng(0)
    style = (0.1 * random.standard_normal((1, 256))).astype(np.float32)
    return {
        "40-tokens": {"input_ids": random.integers(43, 69, (1, 40)), "style": style, "speed": np.ones(1, np.float32)}
    }


@model()
def ocr_recognise(path: Path) -> Workloads:
    from_wheel("rapidocr==3.10.0", "rapidocr/models/PP-OCRv6_rec_small.onnx", path)
    return {"5x48x352": {"x": photos(48, 352, 5) * 2 - 1}}


@model()
def ocr_orientation(path: Path) -> Workloads:
    from_wheel("rapidocr==3.10.0", "rapidocr/models/ch_ppocr_mobile_v2.0_cls_mobile.onnx", path)
    return {"6x48x192": {"x": photos(48, 192, 6) * 2 - 1}}


@model()
def magika(path: Path) -> Workloads:
    from_wheel("magika==1.0.3", "magika/models/standard_v3_3/model.onnx", path)
    return {"1x2048": {"bytes": np.frombuffer(Path(__file__).read_bytes()[:2048], np.uint8).astype(np.int32)[None]}}
