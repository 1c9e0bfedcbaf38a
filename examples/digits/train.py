"""Trains the digit reader beside this script, and draws its sample picture.

    pip install torch onnx pillow
    python examples/digits/train.py

The script draws all of its own data: pen strokes through the points below, bent, tilted and shifted at random.
"""

import math
import random
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image, ImageDraw
from torch import nn

HERE = Path(__file__).parent
SIZE = 28
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]

# Ways to write each digit. A point is two figures, across and down, on a 10 x 10 grid. `|` ends a stroke.
WRITINGS = [
    ["50 21 14 18 49 78 85 71 50", "50 22 25 28 59 78 75 72 40"],
    ["50 59", "22 50|50 59", "32 50|50 59|29 89"],
    ["12 20 60 82 74 46 19|19 89", "21 50 71 73 28 19 27 59 89"],
    ["11 40 71 73 44|44 75 87 69 39 18", "10 80|80 44|44 75 87 59 18"],
    ["60 06|06 96|60 69", "20 15|15 85|71 79"],
    ["80 20|20 24|24 53 85 88 49 18", "80 30|30 14|14 64 86 78 49 19"],
    ["70 41 24 17 39 69 87 75 45 17", "60 33 17 39 69 77 65 35 26"],
    ["10 80|80 39", "10 80|80 54 49", "10 80|80 39|35 85", "12 10|10 80|80 49"],
    ["50 21 23 54 86 88 59 18 16 54 73 71 50", "71 40 21 33 66 78 49 28 36 63 71"],
    ["81 50 21 13 35 65 82|81 85 68 29", "71 40 11 14 45 73|70 79"],
]

Point = tuple[float, float]


def rounded(points: list[Point]) -> list[Point]:
    """Cuts the corners of a path until it is a curve."""
    for _ in range(2):
        pairs = pairwise(points)
        cuts = [(a[0] + t * (b[0] - a[0]), a[1] + t * (b[1] - a[1])) for a, b in pairs for t in (0.25, 0.75)]
        points = [points[0], *cuts, points[-1]]
    return points


def write(writing: str, size: int, rng: random.Random, wildness: float = 1.0) -> Image.Image:
    """Dark ink on light paper, drawn at three times the size so that the edges come out smooth."""

    def vary(amount: float) -> float:
        return rng.uniform(-amount, amount) * wildness

    side = 3 * size
    width, height = side * (0.055 + vary(0.02)), side * (0.072 + vary(0.02))
    angle, slant, centre = vary(0.2), vary(0.25), (side * (0.5 + vary(0.1)), side * (0.5 + vary(0.07)))
    pen, ink = side * (0.075 + vary(0.045)), round(45 + vary(45))

    def place(point: str) -> Point:
        y = (int(point[1]) - 4.5 + vary(0.6)) * height
        x = (int(point[0]) - 4.5 + vary(0.6)) * width + slant * y
        return centre[0] + x * math.cos(angle) - y * math.sin(angle), centre[1] + x * math.sin(angle) + y * math.cos(
            angle
        )

    places = {point: place(point) for point in writing.replace("|", " ").split()}
    paper = Image.new("L", (side, side), round(220 + vary(35)))
    draw = ImageDraw.Draw(paper)
    for stroke in writing.split("|"):
        path = rounded([places[point] for point in stroke.split()])
        draw.line(path, ink, round(pen))
        for point in path:
            draw.circle(point, pen / 2 - 0.5, ink)
    return paper.resize((size, size), Image.Resampling.BILINEAR)


def samples(count: int, rng: random.Random) -> tuple[torch.Tensor, torch.Tensor]:
    """Pictures with their digits. Half are light on dark, and all have some noise."""
    digits = [rng.randrange(10) for _ in range(count)]
    pixels = torch.from_numpy(np.stack([write(rng.choice(WRITINGS[d]), SIZE, rng) for d in digits]))[:, None] / 255
    pixels[::2] = 1 - pixels[::2]
    return pixels + 0.05 * torch.rand(count, 1, 1, 1) * torch.randn_like(pixels), torch.tensor(digits)


def stage(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def train(pixels: torch.Tensor, digits: torch.Tensor, epochs: int = 4, batch: int = 64) -> nn.Module:
    model = nn.Sequential(stage(1, 12), stage(12, 24), stage(24, 48), nn.Flatten(), nn.Linear(48 * 3 * 3, 10))
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(digits)).split(batch)]
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=len(batches))
    for rows in batches:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(pixels[rows]), digits[rows]))
        optimizer.step()
        schedule.step()
    return nn.Sequential(model, nn.Softmax(1)).eval()


def export(model: nn.Module, path: Path) -> None:
    torch.onnx.export(
        model,
        (torch.zeros(1, 1, SIZE, SIZE),),
        path,
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    proto = onnx.load(path)
    proto.doc_string = "Reads one digit from a grey picture whose brightness runs from 0 to 1."
    onnx.helper.set_model_props(proto, {"names": str(dict(enumerate(NAMES)))})
    onnx.save(proto, path)


def main() -> None:
    torch.manual_seed(0)
    rng = random.Random(0)
    model = train(*samples(16_000, rng))
    pixels, digits = samples(2_000, rng)
    print(f"{(model(pixels).argmax(1) == digits).float().mean():.1%} right on {len(digits)} new drawings")
    export(model, HERE / "digits.onnx")
    write("11 40 81|81 64 45 39", 140, rng, wildness=0.2).save(HERE / "seven.png", optimize=True)


if __name__ == "__main__":
    main()
