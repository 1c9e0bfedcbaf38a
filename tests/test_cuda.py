"""The CUDA back end against recorded results and against the CPU. Without a GPU, all of it is skipped."""

import random
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
import saltus
from judging import assert_same, tensors
from test_cases import TRAPS
from test_differential import SIZES, assert_agree, random_graph
from test_onnx_suite import as_numpy, marked_cases

CUDA = "CUDAExecutionProvider"
if saltus.get_device() != "GPU":
    pytest.skip("there is no GPU", allow_module_level=True)

Feed = dict[str, Any]

RUNS = 3
"""One run launches kernels one by one, the next records them, and the last replays the recording."""


def on_cpu(model: bytes) -> saltus.InferenceSession:
    return saltus.InferenceSession(model, saltus.SessionOptions(intra_op_num_threads=1))


def on_gpu(model: bytes | Path, **options: Any) -> saltus.InferenceSession:
    return saltus.InferenceSession(model, saltus.SessionOptions(intra_op_num_threads=1, **options), providers=[CUDA])


def one_node(operator: str, feed: Feed, constants: Sequence[str] = (), outputs: int = 1, **attributes: Any) -> bytes:
    """A model of one node whose inputs are those of `feed`, in order. The `constants` are taken out of it."""
    names = [f"y{index}" for index in range(outputs)]
    node = onnx.helper.make_node(operator, list(feed), names, **attributes)
    initializers = [onnx.numpy_helper.from_array(feed.pop(name), name) for name in constants]
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
        for name, x in feed.items()
    ]
    graph = onnx.helper.make_graph([node], "one", inputs, [onnx.ValueInfoProto(name=n) for n in names], initializers)
    return bytes(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 23)]).SerializeToString())


def normal(seed: int, **shapes: Sequence[int]) -> Feed:
    generator = np.random.default_rng(seed)
    return {name: generator.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def assert_like_cpu(model: bytes, feed: Feed, is_fast: bool = False) -> None:
    expected = on_cpu(model).run(None, feed)
    session = on_gpu(model, precision="fast" if is_fast else "full")
    for _ in range(RUNS):
        assert_agree(session.run(None, feed), expected, 2e-3 if is_fast else 1e-5)


@pytest.mark.parametrize("case", list(marked_cases()))
def test_operator(case: Any) -> None:
    def check(session: saltus.InferenceSession) -> None:
        names = [value.name for value in case.model.graph.input]
        for inputs, outputs in case.data_sets:
            got = session.run(None, dict(zip(names, as_numpy(list(inputs)), strict=False)))
            assert_same(got, as_numpy(list(outputs)), case.rtol, max(case.atol, 1e-6))

    model = case.model.SerializeToString()
    try:
        check(on_cpu(model))
    except AssertionError:
        # test_onnx_suite.py holds the CPU to the version of onnx that the project tests with.
        pytest.xfail(f"the CPU too differs from what onnx {onnx.__version__} expects")
    check(on_gpu(model))


@pytest.mark.parametrize("folder", TRAPS, ids=lambda folder: folder.name)
def test_trap(folder: Path) -> None:
    session = on_gpu(folder / "model.onnx")
    for data in sorted(folder.glob("test_data_set_*")):
        expected = tensors(data, "output")
        for _ in range(RUNS):
            assert_same(session.run(list(expected), tensors(data, "input")), list(expected.values()), 1e-3, 1e-5)


@pytest.mark.parametrize("seed", range(200))
def test_random_graph(seed: int) -> None:
    builder = random_graph(seed)
    first, second = ({name: builder.pick(*sizes) for name, sizes in SIZES.items()} for _ in range(2))
    feeds = [builder.feed(sizes) for sizes in [first] * RUNS + [second]]
    model = builder.model({}).SerializeToString()
    reference, session = on_cpu(model), on_gpu(model)
    for feed in feeds:
        assert_agree(session.run(None, feed), reference.run(None, feed), builder.tolerance)


@pytest.mark.parametrize("seed", range(24))
def test_product(seed: int) -> None:
    pick = random.Random(seed).choice
    rows, depth, columns = pick((1, 3, 8, 45, 260)), pick((7, 64, 388, 1500)), pick((1, 30, 128, 516))
    left, right = pick((((), ()), ((3,), ()), ((2, 3), (2, 3)), ((2, 1), (3,))))
    feed = normal(seed, a=(*left, rows, depth), b=(*right, depth, columns))
    assert_like_cpu(one_node("MatMul", feed, pick(((), ("b",)))), feed, is_fast=seed % 3 == 0)


@pytest.mark.parametrize("seed", range(24))
def test_convolution(seed: int) -> None:
    pick = random.Random(seed).choice
    groups, inputs, outputs = pick(((1, 3, 32), (1, 64, 72), (1, 30, 5), (4, 8, 16), (24, 1, 1), (7, 1, 1), (3, 1, 2)))
    kernel, image = (pick((1, 3, 5)), pick((1, 3))), (pick((1, 4)), groups * inputs, pick((9, 28)), pick((7, 30)))
    feed = normal(seed, x=image, w=(groups * outputs, inputs, *kernel), b=(groups * outputs,))
    strides, dilations = ([pick((1, 1, 2)) for _ in range(2)] for _ in range(2))
    pads = pick(([0, 0, 0, 0], [1, 1, 1, 1], [2, 0, 1, 3]))
    model = one_node("Conv", feed, pick(((), "wb")), group=groups, strides=strides, dilations=dilations, pads=pads)
    assert_like_cpu(model, feed, is_fast=seed % 3 == 0)


@pytest.mark.parametrize("seed", range(24))
def test_attention(seed: int) -> None:
    pick = random.Random(seed).choice
    batch, (heads, groups), depth = pick((1, 9)), pick(((4, 4), (9, 3))), pick((6, 32, 64, 64, 128))
    queries, past = pick((1, 20, 197)), pick((0, 70, 700))
    new, old = (batch, groups, queries, depth), (batch, groups, past, depth)
    feed = normal(seed, q=(batch, heads, queries, depth), k=new, v=new, mask=(queries, past + queries), pk=old, pv=old)
    assert_like_cpu(one_node("Attention", feed, outputs=3, is_causal=pick((0, 1))), feed, is_fast=seed % 3 == 0)


@pytest.mark.parametrize("shape", [(3, 5000), (70, 300, 6), (2, 40, 900)])
@pytest.mark.parametrize("operator", ["Softmax", "ArgMax", "LpNormalization"])
def test_long_rows(operator: str, shape: tuple[int, ...]) -> None:
    feed = normal(0, x=shape)
    assert_like_cpu(one_node(operator, feed, axis=1), feed)


@pytest.fixture
def product() -> Iterator[tuple[saltus.InferenceSession, Feed]]:
    feed = normal(0, a=(4, 8), b=(8, 5))
    session = on_gpu(one_node("MatMul", feed))
    yield session, feed
    # Whatever a test did to it, the session still works.
    np.testing.assert_allclose(session.run(None, feed)[0], feed["a"] @ feed["b"], atol=1e-5)


def test_tensors_pass_to_and_from_pytorch(product: tuple[saltus.InferenceSession, Feed]) -> None:
    torch = pytest.importorskip("torch")
    a, b = torch.randn(8, 6, device="cuda").T, torch.randn(8, 5, device="cuda")
    feed = {"a": saltus.OrtValue.from_dlpack(a), "b": saltus.OrtValue.from_dlpack(b)}
    (value,) = product[0].run_with_ort_values(None, feed)
    address, shared = value.data_ptr(), torch.from_dlpack(value)
    assert (value.device_name(), address) == ("cuda", shared.data_ptr())
    torch.testing.assert_close(shared, a @ b)
    np.testing.assert_array_equal(value.numpy(), shared.cpu().numpy())


def test_values_on_the_gpu_are_bound_and_overwritten(product: tuple[saltus.InferenceSession, Feed]) -> None:
    session, feed = product
    a, b = (saltus.OrtValue.ortvalue_from_numpy(feed[name], "cuda", 0) for name in "ab")
    binding = session.io_binding()
    binding.bind_ortvalue_input("a", a)
    binding.bind_input("b", "cuda", 0, np.float32, b.shape(), b.data_ptr())
    binding.bind_output("y0", "cuda")
    a.update_inplace(2 * feed["a"])
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].device_name() == "cuda"
    np.testing.assert_allclose(binding.copy_outputs_to_cpu()[0], 2 * feed["a"] @ feed["b"], atol=1e-5)

    buffer = saltus.OrtValue.ortvalue_from_numpy(np.zeros((4, 5), np.float32), "cuda", 0)
    binding.bind_output("y0", "cuda", 0, np.float32, buffer.shape(), buffer.data_ptr())
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(buffer.numpy(), 2 * feed["a"] @ feed["b"], atol=1e-5)


def test_threads_take_turns(product: tuple[saltus.InferenceSession, Feed]) -> None:
    feeds = [normal(seed, a=(1 + seed % 3, 8), b=(8, 5)) for seed in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for feed, (got,) in zip(feeds, pool.map(lambda feed: product[0].run(None, feed), feeds), strict=True):
            np.testing.assert_allclose(got, feed["a"] @ feed["b"], atol=1e-5)


def test_running_out_of_memory_leaves_the_session_usable(product: tuple[saltus.InferenceSession, Feed]) -> None:
    torch = pytest.importorskip("torch")
    side = int((torch.cuda.mem_get_info()[1] / 4) ** 0.5) + 1000
    with pytest.raises(saltus.errors.OutOfMemory):
        product[0].run(None, normal(0, a=(side, 1), b=(1, side)))


def test_an_index_out_of_range_is_an_error() -> None:
    feed = {"data": np.eye(3, dtype=np.float32), "indices": np.array([0, -1])}
    session = on_gpu(one_node("Gather", feed))
    for _ in range(RUNS):
        with pytest.raises(saltus.errors.InvalidArgument, match="index 3 is out of range"):
            session.run(None, feed | {"indices": np.array([0, 3])})
        np.testing.assert_array_equal(session.run(None, feed)[0], feed["data"][[0, 2]])
