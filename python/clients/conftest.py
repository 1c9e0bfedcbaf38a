"""The slow tests: real clients on both engines, and a local Ray cluster. They download two small models.

pip install . --group clients
pytest python/clients
"""

import os
import pickle
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from workloads import ZOO

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false")

HERE = Path(__file__).parent
ENGINES = {"onnxruntime": [], "saltus": ["-m", "saltus"]}
TIMES = {}


@pytest.fixture(scope="session")
def root():
    return HERE.parents[1]


@pytest.fixture(scope="session")
def detector(root):
    subprocess.run([sys.executable, root / "bench/zoo.py", "yolov8n"], check=True)
    return ZOO / "yolov8n/model.onnx"


@pytest.fixture(scope="session")
def answers(tmp_path_factory):
    """Gives a client's answer on ONNX Runtime, and its answer on Saltus."""
    folder = tmp_path_factory.mktemp("answers")

    def run(client, engine):
        file = folder / f"{client}.{engine}"
        command = [sys.executable, *ENGINES[engine], HERE / "workloads.py", client, file]
        subprocess.run(command, env=os.environ | {"SPEECH": str(folder / "piper.onnxruntime")}, check=True)
        result = TIMES.setdefault(client, {})[engine] = pickle.loads(file.read_bytes())
        assert result["engine"] == engine
        return result["answer"]

    return cache(lambda client: [run(client, engine) for engine in ENGINES])


def pytest_terminal_summary(terminalreporter):
    if not TIMES:
        return
    write = terminalreporter.write_line
    write(f"{'milliseconds':12} {'load and first answer':>32} {'each later answer':>32}")
    write(f"{'':12}" + f" {'onnxruntime':>14} {'saltus':>9} {'ratio':>7}" * 2)
    for client, results in TIMES.items():
        if len(results) == len(ENGINES):
            pairs = [[results[engine][measure] * 1e3 for engine in ENGINES] for measure in ("first", "warm")]
            write(f"{client:12}" + "".join(f" {peer:14.1f} {own:9.1f} {peer / own:6.2f}x" for peer, own in pairs))
