"""Does one job with one real client of ONNX Runtime, and pickles its answer and its times.

    python workloads.py CLIENT RESULT              on ONNX Runtime
    python -m saltus workloads.py CLIENT RESULT    on Saltus

Nothing here knows of Saltus. Each job imports its client, and returns a function that loads the model, which in turn
returns a function that does the work.
"""

import json
import os
import pickle
import statistics
import sys
import time
from pathlib import Path

import numpy as np

ZOO = Path(os.environ.get("ZOO", Path.home() / ".cache/onnx-zoo"))
LINES = [
    "The ferry leaves the harbour at nine",
    "Tickets cost 12 euros for adults",
    "Dogs travel free on the lower deck",
]
RUNS = 5


def ultralytics():
    from ultralytics import ASSETS, YOLO

    def load():
        model = YOLO(ZOO / "yolov8n/model.onnx", task="detect")
        return lambda: model(ASSETS / "bus.jpg", max_det=20, verbose=False)[0].boxes.data.numpy()

    return load


def rapidocr():
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    page = Image.new("RGB", (800, 260), "white")
    ImageDraw.Draw(page).multiline_text((30, 30), "\n".join(LINES), "black", ImageFont.load_default(40), spacing=30)

    def load():
        reader = RapidOCR()

        def read():
            result = reader(np.asarray(page))
            return list(result.txts), result.boxes, result.scores

        return read

    return load


def magika():
    from magika import Magika

    files = [
        Path(json.__file__).read_bytes(),
        json.dumps({"lines": LINES * 20}, indent=2).encode(),
        Path(sys.executable).read_bytes(),
    ]

    def load():
        identifier = Magika()

        def identify():
            results = [identifier.identify_bytes(contents) for contents in files * 10]
            return [str(result.output.label) for result in results], [result.score for result in results]

        return identify

    return load


def piper():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    files = [hf_hub_download("rhasspy/piper-voices", name) for name in (voice, f"{voice}.json")]
    noiseless = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)

    def load():
        speaker = PiperVoice.load(*files)
        return lambda: np.concatenate(
            [part.audio_float_array for part in speaker.synthesize(". ".join(LINES), noiseless)]
        )

    return load


def silero_vad():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    # Piper's speech, at 16 kHz, twice between silences.
    speech = pickle.loads(Path(os.environ["SPEECH"]).read_bytes())["answer"]
    speech = np.interp(np.arange(0, len(speech), 22050 / 16000), np.arange(len(speech)), speech)
    audio = torch.from_numpy(np.concatenate([np.zeros(16000), speech] * 2)).float()

    def load():
        model = load_silero_vad(onnx=True)
        return lambda: [(span["start"], span["end"]) for span in get_speech_timestamps(audio, model)]

    return load


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import hf_hub_download

    name = "Xenova/all-MiniLM-L6-v2"
    for file in (
        "onnx/model.onnx",
        "config.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "tokenizer.json",
    ):
        folder = Path(hf_hub_download(name, file)).parent
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=name), dim=384)
    texts = [" ".join((LINES * 3)[: 1 + number % 8]) for number in range(32)]

    def load():
        embedder = TextEmbedding(name, specific_model_path=str(folder))
        return lambda: np.stack(list(embedder.embed(texts)))

    return load


def timed(action):
    started = time.perf_counter()
    return action(), time.perf_counter() - started


def main():
    client, result = sys.argv[1:]
    load = globals()[client]()
    import onnxruntime

    work, loading = timed(load)
    answer, first = timed(work)
    warm = statistics.median(timed(work)[1] for _ in range(RUNS))
    engine = onnxruntime.InferenceSession.__module__.partition(".")[0]
    Path(result).write_bytes(pickle.dumps({"engine": engine, "answer": answer, "first": loading + first, "warm": warm}))


if __name__ == "__main__":
    main()
