"""Batch inference on a Ray cluster of this machine alone."""

import subprocess
import sys


def test_the_example_reads_every_picture_once(root):
    example = [sys.executable, root / "examples/python/ray_batch.py"]
    printed = subprocess.run(example, stdout=subprocess.PIPE, text=True, timeout=600, check=True).stdout
    assert [line for line in printed.splitlines() if "read as" in line] == ["1000 pictures read as 7"]
