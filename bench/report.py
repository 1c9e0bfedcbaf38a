#!/usr/bin/env python3
"""Prints the table of docs/performance.md from the results of `compare.py --json`, and draws its chart.

    report.py RESULTS.json --chart docs/performance.svg

It needs the `saltus` command, for each workload's operation count, and `rustc`, to measure the machine's limits.
"""

import argparse
import json
import os
import subprocess
import tempfile
from html import escape
from pathlib import Path

from compare import ZOO, Result, geometric_mean, speed_up, workload

TITLES = {"saltus": "Saltus", "ort": "ONNX Runtime", "openvino": "OpenVINO", "rten": "rten"}
# Weights up to this size may stay in the processor's cache from run to run.
CACHED_BYTES = 64e6
INT8_SPEED = 4


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def limits(threads: int) -> tuple[float, float]:
    """Float32 operations, and bytes of memory, a second."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--edition=2024", "-O", "-Ctarget-cpu=native", "--out-dir", folder]
        output("rustc", *flags, Path(__file__).with_name("peak.rs"))
        operations, memory = output(Path(folder, "peak"), str(threads)).split()
    return float(operations) * 1e9, float(memory) * 1e9


def floor_ms(label: str, operations: float, memory: float) -> float:
    """The time of the model's multiply-adds at the peak rate, or of reading its file from memory if that is longer."""
    name, variant = label.split()
    data = next(data for data in (ZOO / name).glob("test_data_set_*") if workload(data)["label"] == variant)
    profile = output("saltus", "bench", "--profile", "--json", "--seconds", "0.05", ZOO / name / "model.onnx", data)
    steps = json.loads(profile)["profile"]["steps"]
    is_quantised = workload(data)["tolerance"] == workload(data)["fast_tolerance"]
    computing = (
        sum((step["gflops"] or 0) * step["ms"] * 1e6 for step in steps)
        / operations
        / (INT8_SPEED if is_quantised else 1)
    )
    weights = sum(file.stat().st_size for file in (ZOO / name).glob("model.onnx*"))
    return float(max(computing, weights / memory if weights > CACHED_BYTES and "token" in variant else 0) * 1e3)


def table(rows: dict[str, dict[str, Result]], engines: list[str], floors: dict[str, float]) -> str:
    def time(result: Result) -> str:
        return "fails" if "failed" in result else f"{result['ms']:.3g}{'' if result['right'] else ' !'}"

    fields = ("ms", "first_result_ms", "peak_mb")
    header = ["workload", *(TITLES[engine] for engine in engines), "speed-up", "first result", "memory", "of peak"]
    lines = [header, ["---"] + ["---:"] * (len(header) - 1)]
    for label, row in rows.items():
        ratios = [f"{speed_up(row, engines, field):.2f}x" for field in fields]
        # Work inside a nested graph is not counted, so a model that is all in one has no floor.
        share = f"{floors[label] / row[engines[0]]['ms']:.0%}" if floors[label] else ""
        lines.append([label, *(time(row[engine]) for engine in engines), *ratios, share])
    means = [geometric_mean([speed_up(row, engines, field) for row in rows.values()]) for field in fields]
    lines.append(["geometric mean", *[""] * len(engines), *(f"**{mean:.2f}x**" for mean in means), ""])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(ratios: dict[str, float]) -> str:
    left, unit, pitch, top = 190, 440 / max(2, *ratios.values()), 22, 44
    bottom = top + pitch * len(ratios)
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="24" font-size="15" font-weight="bold">Speed-up of Saltus over the fastest peer</text>',
    ]
    for index, (label, ratio) in enumerate(sorted(ratios.items(), key=lambda item: -item[1])):
        y = top + index * pitch
        parts += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{left}" y="{y}" width="{ratio * unit:.0f}" height="17" fill="#3b74b8"/>',
            f'<text x="{left + ratio * unit + 6:.0f}" y="{y + 13}">{ratio:.2f}x</text>',
        ]
    parts += [
        f'<path d="M{left + unit:.0f} {top - 4}V{bottom}" stroke="black" stroke-dasharray="3 3"/>',
        f'<text x="{left + unit:.0f}" y="{bottom + 15}" text-anchor="middle">the peer</text>',
    ]
    root = f'xmlns="http://www.w3.org/2000/svg" width="690" height="{bottom + 26}"'
    return "\n".join([f'<svg {root} font-family="sans-serif" font-size="12">', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--threads", default=len(os.sched_getaffinity(0)), type=int)
    args = parser.parse_args()
    rows = json.loads(args.results.read_text())
    engines = [engine for engine in TITLES if engine in next(iter(rows.values()))]
    operations, memory = limits(args.threads)
    print(f"Peak: {operations / 1e9:.0f} GFLOP/s of float32, and {memory / 1e9:.0f} GB/s from memory.\n")
    print(table(rows, engines, {label: floor_ms(label, operations, memory) for label in rows}))
    if args.chart:
        args.chart.write_text(chart({label: speed_up(row, engines) for label, row in rows.items()}))


if __name__ == "__main__":
    main()
