"""`saltus detect` finds the boxes that Ultralytics does."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image


@pytest.fixture(scope="module", params=["fixed", "dynamic"])
def export(request, detector, root, tmp_path_factory):
    if request.param == "fixed":
        return detector
    path = tmp_path_factory.mktemp("dynamic") / "model.onnx"
    script = "import sys; from models.sources import yolo; yolo('yolov8n.yaml', sys.argv[1], dynamic=True)"
    subprocess.run([sys.executable, "-c", script, path], cwd=root / "bench", check=True)
    return path


@pytest.mark.parametrize("size", [(810, 1080), (1280, 720), (333, 201)])
def test_boxes_match(size, export, root, tmp_path):
    from ultralytics import ASSETS, YOLO

    # PNG, since JPEG decoders differ in their last bits. The weights are seeded, so some confidences are low.
    picture = tmp_path / "picture.png"
    Image.open(ASSETS / "bus.jpg").resize(size).save(picture)
    expected = YOLO(export, task="detect")(picture, conf=0.05, max_det=20, verbose=False)[0].boxes.data.numpy()
    saltus = ["saltus"] if shutil.which("saltus") else ["cargo", "run", "--release", "-p", "saltus-cli", "--"]
    command = [*saltus, "detect", export, picture, "--conf", "0.05", "--max-det", "20"]
    found = json.loads(subprocess.run(command, cwd=root, stdout=subprocess.PIPE, check=True).stdout)["detections"]
    got = np.array([[*box["box"], box["confidence"], box["class"]] for box in found])
    assert len(got) == 20
    assert_allclose(got[:, :4], expected[:, :4], atol=0.1)
    assert_allclose(got[:, 4:], expected[:, 4:], atol=1e-4)
