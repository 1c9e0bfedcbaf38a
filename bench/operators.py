#!/usr/bin/env python3
"""Times one operator of each family on a large input, in Saltus and in ONNX Runtime.

Both engines get the same one-node model and the same row-major inputs, and their results are compared
first. The exit status is 1 if results differ, or if Saltus is slower than the limit on any case.
"""

import argparse
import os
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import onnxruntime
import saltus
from operator_cases import CASES, Case

TOLERANCE = 1e-3


def load(engine: ModuleType, model: bytes, threads: int) -> Any:
    options = engine.SessionOptions()
    options.intra_op_num_threads = threads
    return engine.InferenceSession(model, options)


def fastest_run(run: Callable[[], object], seconds: float) -> float:
    """The least time of the runs that fit in `seconds`, of which there are three or more."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def agree(ours: np.ndarray, theirs: np.ndarray, case: Case) -> bool:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if case.is_random:
        return True
    if ours.dtype.kind == "f":
        scale = float(np.abs(theirs).max(initial=0))
        return np.allclose(ours, theirs, rtol=0, atol=TOLERANCE * scale)
    if case.rounds:
        return np.allclose(ours, theirs, rtol=0, atol=1)
    return np.array_equal(ours, theirs)


def measure(case: Case, threads: int, seconds: float) -> tuple[float, float, bool]:
    """Saltus's time, ONNX Runtime's time, and whether their results agree."""
    model, feeds = case.build()
    times, results = [], []
    for engine in (saltus, onnxruntime):
        run = partial(load(engine, model, threads).run, None, feeds)
        results.append(run())
        times.append(fastest_run(run, seconds))
        del run  # An idle session's threads would spin while the other engine is timed.
    return times[0], times[1], all(agree(a, b, case) for a, b in zip(*results, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that picks cases")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each engine on each case")
    parser.add_argument("--limit", type=float, default=1.5, help="the greatest ratio of times that passes")
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)

    print("| case | Saltus, ms | ONNX Runtime, ms | ratio | fault |\n| --- | --: | --: | --: | --- |")
    faults = 0
    for family, cases in CASES.items():
        for case in cases:
            name = f"{family}: {case.name}"
            if not re.search(args.pattern, name):
                continue
            try:
                ours, theirs, same = measure(case, args.threads, args.seconds)
            except Exception as error:  # The engines share no narrower type of error.
                row, fault = "| |", " ".join(str(error).split())
            else:
                row = f"{ours * 1e3:.3f} | {theirs * 1e3:.3f} | {ours / theirs:.2f}"
                fault = "results differ" if not same else "slow" if ours > args.limit * theirs else ""
            print(f"| {name} | {row} | {fault} |", flush=True)
            faults += bool(fault)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
