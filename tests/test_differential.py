"""Seeded random graphs must give the same results with and without rewrites, on every instruction set.

`SALTUS_TEST_SEEDS=0:20000` is the long mode. A new rewrite gets a motif, with near misses, under `differential/`.
"""

import os

import numpy as np
import pytest
import saltus
from differential import common, images, sequences
from differential.builder import Builder, Value

SEEDS = range(*map(int, os.environ.get("SALTUS_TEST_SEEDS", "0:400").split(":")))
SIZES = {
    "batch": (1, 1, 1, 2, 3, 0),
    "height": (1, 2, 7, 12, 21),
    "width": (1, 5, 8, 16, 30),
    "length": (1, 1, 2, 9, 16, 70, 0),
    "past": (0, 1, 37),
    "free": (0, 1, 5),
}


def random_graph(seed):
    builder = Builder(seed)
    family = (images, sequences)[seed % 2]
    builder.pool.append(family.start(builder))
    for _ in range(builder.random.randint(1, 7)):
        motif = builder.random.choice(family.MOTIFS if builder.chance(0.65) else common.MOTIFS)
        builder.pool.append(motif(builder, builder.some()))
    builder.op("Identity", builder.pool[-1])
    return builder


def session(model, rewrites=True, threads=2, precision="full"):
    options = saltus.SessionOptions()
    options.precision = precision
    options.intra_op_num_threads = threads
    if not rewrites:
        options.graph_optimization_level = saltus.GraphOptimizationLevel.ORT_DISABLE_ALL
    return saltus.InferenceSession(model, options)


def assert_agree(got, expected, tolerance):
    for index, (a, b) in enumerate(zip(got, expected, strict=True)):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), f"output {index}"
        if b.dtype.kind != "f" and b.dtype.itemsize > 1 and tolerance < 0.01:
            np.testing.assert_array_equal(a, b, f"output {index}")
            continue
        a, b = a.astype(np.float64), b.astype(np.float64)
        ordinary = np.abs(b) < 1e30
        np.testing.assert_allclose(a[~ordinary], b[~ordinary], 1e-6, err_msg=f"output {index}")
        error, size = np.linalg.norm(a[ordinary] - b[ordinary]), np.linalg.norm(b[ordinary])
        assert error <= tolerance * max(size, 0.1 * np.sqrt(b.size), 1), f"output {index} is off by {error} in {size}"


@pytest.mark.parametrize("seed", SEEDS)
def test_rewrites_and_instruction_sets_keep_results(seed, monkeypatch, instruction_sets):
    builder = random_graph(seed)
    runs = [{name: builder.pick(*sizes) for name, sizes in SIZES.items()} for _ in range(3)]
    fixed = {name: runs[0][name] for name in SIZES if builder.chance(0.4)}
    feeds = [builder.feed(sizes | fixed) for sizes in (*runs, runs[0], runs[0])]
    model = builder.model(fixed).SerializeToString()

    monkeypatch.setenv("SALTUS_ISA", "portable")
    expected = [session(model, rewrites=False).run(None, feed) for feed in feeds]
    for isa in instruction_sets:
        monkeypatch.setenv("SALTUS_ISA", isa)
        for rewrites in (False, True):
            reused = session(model, rewrites)
            for feed, outputs in zip(feeds, expected, strict=True):
                got = reused.run(None, feed)
                assert_agree(got, outputs, builder.tolerance)
    for threads in (1, 7):
        for alone, together in zip(session(model, threads=threads).run(None, feeds[-1]), got, strict=True):
            np.testing.assert_array_equal(alone, together, f"{threads} threads")


SEPARABLE = (images.inverted_residual, images.squeeze_excite, images.block)
IMAGE_CASES = {
    "large": ({"height": 90, "width": 131}, SEPARABLE),
    "wide": ({"height": 11, "width": 900}, SEPARABLE),
    "small": ({"height": 29, "width": 28}, SEPARABLE),
    "forked": ({"height": 75, "width": 500}, (images.forked_stem,)),
    "spread": ({"height": 47, "width": 61}, (images.spread, images.spread)),
    "sound": ({"width": 3001}, (images.block, images.block)),
}


@pytest.mark.parametrize("case", IMAGE_CASES)
@pytest.mark.parametrize("seed", SEEDS[::30])
def test_images_keep_results_in_strips_and_in_int16(seed, case):
    """The random graphs' images are too small for strips, and for most that is particular to int16."""
    builder, (sizes, motifs) = Builder(seed), IMAGE_CASES[case]
    shape = ("batch", builder.pick(8, 24, 48, 64), *sizes)
    builder.pool.append(Value(builder.input(shape), shape))
    for motif in motifs:
        builder.pool.append(motif(builder, builder.pool[-1]))
    feed = builder.feed({"batch": builder.pick(1, 2), **sizes})
    model = builder.model(sizes if case == "small" else {}).SerializeToString()
    expected = session(model, rewrites=False).run(None, feed)
    for precision, tolerance in (("full", builder.tolerance), ("fast", 3e-3)):
        got = session(model, precision=precision).run(None, feed)
        assert_agree(got, expected, tolerance)
        for alone, together in zip(session(model, threads=1, precision=precision).run(None, feed), got, strict=True):
            np.testing.assert_array_equal(alone, together)


@pytest.mark.parametrize("seed", SEEDS[::2] if len(SEEDS) > 1 else SEEDS)
def test_results_match_onnxruntime(seed):
    import onnxruntime

    builder = random_graph(seed + seed // 2 % 2)
    feed = builder.feed({name: builder.pick(*filter(None, sizes)) for name, sizes in SIZES.items()})
    model = builder.model({}).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.add_session_config_entry("session.x64quantprecision", "1")
    expected = onnxruntime.InferenceSession(model, options).run(None, feed)
    assert_agree(session(model).run(None, feed), expected, builder.tolerance)
