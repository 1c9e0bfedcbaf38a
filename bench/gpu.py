#!/usr/bin/env python3
"""Everything that takes a GPU: the operator suite and the traps, and then models checked and timed beside PyTorch.

It needs CUDA, PyTorch, timm, transformers, onnx, pytest, pytest-xdist and an installed Saltus, but no Rust and no
network. Inputs and outputs stay on the GPU for both engines, and each call is timed until the GPU has finished.
The exit status is 1 if a test fails, a result is wrong or a bar is missed.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import saltus
import torch
from gpu_models import WORKLOADS, Feed, build

Precision = Literal["full", "fast"]

TESTS = Path(__file__).parent.parent / "tests/test_cuda.py"
BATCHES = (1, 32)
TOLERANCES: dict[Precision, float] = {"full": 1e-4, "fast": 1e-2}
"""Of the relative error against PyTorch in true float32."""


@dataclass
class Result:
    """Times are in milliseconds."""

    model: str
    precision: Precision
    batch: int
    error: float
    saltus: float
    eager: float
    compiled: float | None

    def faults(self) -> list[str]:
        checks = {
            "wrong": self.error <= TOLERANCES[self.precision],
            "behind eager": self.eager >= self.saltus * (2 if self.batch == 1 else 1),
            "behind compiled": self.compiled is None or self.compiled >= self.saltus,
        }
        return [fault for fault, holds in checks.items() if not holds]

    def row(self) -> str:
        peers = [f"{ms:.3f} ({ms / self.saltus:.2f}x)" if ms else "" for ms in (self.eager, self.compiled)]
        cells = [self.model, self.precision, self.batch, f"{self.error:.1e}", f"{self.saltus:.3f}", *peers]
        return f"| {' | '.join(map(str, cells))} | {', '.join(self.faults()) or 'met'} |"


HEADING = "| model | precision | batch | error | Saltus, ms | eager | reduce-overhead | bars |\n" + "| --- " * 8 + "|"


def milliseconds(call: Callable[[], object], seconds: float) -> float:
    """The median time of a warm call."""
    times: list[float] = []
    while len(times) < 10 or sum(times[3:]) < seconds:
        started = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times[3:])


def largest_error(got: Sequence[Any], expected: Sequence[torch.Tensor]) -> float:
    pairs = zip(map(torch.from_dlpack, got), expected, strict=True)
    return float(torch.stack([(a - b).norm() / b.norm() for a, b in pairs]).max())


def shared(feed: Feed) -> dict[str, saltus.OrtValue]:
    return {name: saltus.OrtValue.from_dlpack(x) for name, x in feed.items()}


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def print_kernels(call: Callable[[], object]) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
    for kernel in sorted(profile.key_averages(), key=lambda kernel: -kernel.device_time_total):
        if kernel.device_time_total:
            print(f"{kernel.device_time_total:9.1f} us {kernel.count:4} x {kernel.key[:90]}", flush=True)


class Contest:
    """One model at one precision. Each has a process of its own, so that all of them can compile at once."""

    current: "Contest"

    def __init__(self, model: str, precision: Precision, path: Path, compiles: bool) -> None:
        self.model, self.precision, self.path = model, precision, path
        workload = build(model)
        self.module, self.reshaped = workload.module.cuda(), workload.reshaped
        self.feeds = {batch: {name: x.cuda() for name, x in workload.feed(batch).items()} for batch in BATCHES}
        allow_tf32(False)
        self.expected = {batch: self.module(*feed.values()) for batch, feed in self.feeds.items()}
        allow_tf32(precision == "fast")
        self.compiled = torch.compile(self.module, mode="reduce-overhead") if compiles else None
        if self.compiled is not None:
            self.compiled(*self.feeds[1].values())

    def measure(self, seconds: float, profiles: bool) -> list[Result]:
        """The GPU must be otherwise idle: both engines choose their kernels by timing them."""
        torch.backends.cudnn.benchmark = True
        options = saltus.SessionOptions(precision=self.precision)
        session = saltus.InferenceSession(self.path, options, providers=["CUDAExecutionProvider"])
        return [self.measure_batch(session, batch, feed, seconds, profiles) for batch, feed in self.feeds.items()]

    def measure_batch(
        self, session: saltus.InferenceSession, batch: int, feed: Feed, seconds: float, profiles: bool
    ) -> Result:
        values = shared(feed)
        run = partial(session.run_with_ort_values, None, values)
        # The first run launches kernels one by one, and later ones launch a graph.
        errors = [largest_error(run(), self.expected[batch]) for _ in range(3)]
        compiled = partial(self.compiled, *feed.values()) if self.compiled is not None and batch == 1 else None
        result = Result(
            self.model,
            self.precision,
            batch,
            error=float(torch.tensor(errors).max()),
            saltus=milliseconds(run, seconds),
            eager=milliseconds(partial(self.module, *feed.values()), seconds),
            compiled=milliseconds(compiled, seconds) if compiled else None,
        )
        print(result.row(), flush=True)
        if profiles:
            steps = session.profile(values)
            on_cpu = [step.operator for step in steps if step.device == "cpu" and step.action in ("compute", "late")]
            print("steps that end on the CPU:", *on_cpu)
            print_kernels(run)
        if self.reshaped:
            feeds = itertools.cycle([shared(self.reshaped(feed)), values])
            changing = milliseconds(lambda: session.run_with_ort_values(None, next(feeds)), seconds)
            print(f"  {changing:.3f} ms when the shapes change on every call", flush=True)
        return result


def export(model: str, path: Path) -> None:
    torch.set_num_threads(2)
    build(model).export(path)


def enter(model: str, precision: Precision, path: Path, compiles: bool) -> None:
    torch.set_num_threads(2)
    torch.set_grad_enabled(False)
    Contest.current = Contest(model, precision, path, compiles)


def measure(seconds: float, profiles: bool) -> list[Result]:
    return Contest.current.measure(seconds, profiles)


def process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run_tests() -> bool:
    workers = min(6, os.cpu_count() or 1)
    return subprocess.run([sys.executable, "-m", "pytest", "-q", f"-n{workers}", str(TESTS)]).returncode == 0


def run_all(args: argparse.Namespace, folder: Path) -> bool:
    """Exports and compiles while the tests run, and then times one contest after another."""
    paths = {model: folder / f"{model}.onnx" for model in args.models}
    contests = {(model, precision): process() for model in paths for precision in args.precisions}
    exporters = {model: process() for model in paths}
    exports = {model: exporters[model].submit(export, model, path) for model, path in paths.items()}
    entries = {key: pool.submit(enter, *key, paths[key[0]], args.compile) for key, pool in contests.items()}
    is_good = not args.tests or run_tests()
    wait([*exports.values(), *entries.values()])

    results: list[Result] = []
    for (model, precision), pool in contests.items():
        try:
            exports[model].result()
            entries[model, precision].result()
            results += pool.submit(measure, args.seconds, args.profile).result()
        except Exception as error:
            print(f"{model} at {precision} precision failed: {error!r}\n{error.__cause__}", flush=True)
            is_good = False
        pool.shutdown(wait=False)
    print(f"\n{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n\n{HEADING}")
    print("\n".join(result.row() for result in results))
    return is_good and not any(result.faults() for result in results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    switch = argparse.BooleanOptionalAction
    parser.add_argument("--models", nargs="*", choices=WORKLOADS, default=list(WORKLOADS), help="none: tests only")
    parser.add_argument("--precisions", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--tests", action=switch, default=True, help="run the operator suite and the traps")
    parser.add_argument("--compile", action=switch, default=True, help="also time torch.compile, which takes minutes")
    parser.add_argument("--profile", action="store_true", help="list the kernels of each of Saltus's runs")
    parser.add_argument("--seconds", type=float, default=0.3, help="how long to time each engine on each input")
    args = parser.parse_args()
    if saltus.get_device() != "GPU":
        parser.exit(1, "Saltus finds no GPU: asking for CUDAExecutionProvider says what is missing\n")
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if run_all(args, Path(folder)) else 1)


if __name__ == "__main__":
    main()
