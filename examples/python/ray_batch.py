"""Reads a thousand digits on Ray Data, with one session in each worker.

pip install '.[ray]' pillow
python examples/python/ray_batch.py                  # on a cluster of this machine alone
python examples/python/ray_batch.py --address auto   # on the cluster that this machine belongs to
"""

import argparse
import os
import site
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

DIGITS = Path(__file__).parents[1] / "digits"


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Joins a cluster, or starts one that listens on loopback only and calls no other host."""
    with tempfile.TemporaryDirectory() as home:
        if address is None:
            # Ray reads these as it is imported. Even without statistics it asks each cloud's metadata service where
            # it is running, unless a launch configuration in the home folder already says.
            Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
            os.environ.update(HOME=home, PYTHONUSERBASE=site.getuserbase())
            os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
        import ray

        # Ray's CPUs are only accounts: these leave room for two workers and the tasks around them.
        with ray.init(address) if address else ray.init("local", num_cpus=4, include_dashboard=False):
            yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--address", help="the cluster to join")
    with cluster(parser.parse_args().address):
        import ray.data
        import saltus.ray

        seven = np.asarray(Image.open(DIGITS / "seven.png").resize((28, 28)), np.float32)[None] / 255
        noise = np.random.default_rng(0).normal(0, 0.03, (1000, *seven.shape)).astype(np.float32)
        pictures = ray.data.from_items([{"id": number, "image": seven + grain} for number, grain in enumerate(noise)])
        results = saltus.ray.predict(pictures, (DIGITS / "digits.onnx").read_bytes(), batch_size=100, workers=2)
        digits = {row["id"]: int(row["probabilities"].argmax()) for row in results.iter_rows()}
    for digit, count in Counter(digits.values()).most_common():
        print(f"{count} pictures read as {digit}")


if __name__ == "__main__":
    main()
