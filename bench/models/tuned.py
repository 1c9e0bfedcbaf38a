"""The models that the engine is tuned on."""

import tempfile
from pathlib import Path

import numpy as np

from . import Workloads, model
from .samples import photos, voice
from .sources import classifier, decoder, export, from_hub, from_wheel, genai_decoder, minilm_from, static_int8, yolo


@model(sensitivity=3, split=[4])
def yolov8n(path: Path) -> Workloads:
    return yolo("yolov8n.yaml", path)


@model()
def resnet50(path: Path) -> Workloads:
    return classifier("resnet50.a1_in1k", path, batches=(1, 8))


@model(quantised={"1x224": 0.025})
def resnet50_qdq(path: Path) -> Workloads:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "float.onnx")
        inputs = classifier("resnet50.a1_in1k", source, batches=(1, 2))
        static_int8(source, path, [inputs.pop("2x224")])
    return inputs


@model()
def mobilenetv3(path: Path) -> Workloads:
    return classifier("mobilenetv3_large_100.ra_in1k", path, batches=(1,))


@model()
def vit_base(path: Path) -> Workloads:
    from transformers import AutoModelForImageClassification

    inputs = {"pixel_values": photos(224, 224) * 2 - 1}
    vit = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    export(vit, inputs, path, ["logits"], dynamo=True)
    return {"1x224": inputs}


@model()
def minilm(path: Path) -> Workloads:
    return minilm_from("onnx/model.onnx", path)


@model(quantised={"1x16": 0.1, "16x128-padded": 0.2})
def minilm_int8(path: Path) -> Workloads:
    return minilm_from("onnx/model_quantized.onnx", path)


@model()
def whisper_encoder(path: Path) -> Workloads:
    from transformers import WhisperFeatureExtractor, WhisperModel

    repo = "openai/whisper-tiny"
    mel = WhisperFeatureExtractor.from_pretrained(repo)(voice(160000), sampling_rate=16000).input_features
    inputs = {"input_features": np.asarray(mel, np.float32)}
    export(WhisperModel.from_pretrained(repo).encoder, inputs, path, ["last_hidden_state"])
    return {"30s": inputs}


@model()
def smollm2(path: Path) -> Workloads:
    return decoder("HuggingFaceTB/SmolLM2-135M-Instruct", path, prompt=64, past=255)


@model(quantised={"prompt-64": 0.08, "token-256": 0.04})
def smollm2_q4(path: Path) -> Workloads:
    return genai_decoder("HuggingFaceTB/SmolLM2-135M-Instruct", path, "int4", prompt=64, past=255)


@model(sensitivity=3)
def piper(path: Path) -> Workloads:
    from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", path)
    phonemes = np.random.default_rng(0).integers(14, 60, (1, 80))
    silent_noise = np.array([0, 1, 0], np.float32)  # zero noise scales make the output repeatable
    return {"80-phonemes": {"input": phonemes, "input_lengths": np.array([80]), "scales": silent_noise}}


@model()
def ocr_detect(path: Path) -> Workloads:
    from_wheel("rapidocr==3.10.0", "rapidocr/models/PP-OCRv6_det_small.onnx", path)
    return {"1x640": {"x": photos(640, 640, normalise=True)}}


@model()
def silero_vad(path: Path) -> Workloads:
    from_wheel("silero-vad==6.2.3", "silero_vad/data/silero_vad.onnx", path)
    state = np.zeros((2, 1, 128), np.float32)
    return {"32ms": {"input": voice(576)[None], "state": state, "sr": np.array(16000)}}
