"""What goes into and comes out of `run`."""

import gc
import tracemalloc
from collections import UserDict
from typing import Any

import models
import numpy as np
import pytest
import saltus
from models import FLOAT, node, tensor
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper
from saltus._types import ONNX_TYPES
from saltus.errors import InvalidArgument

NUMERIC = {name: code for name, (code, _) in ONNX_TYPES.items() if name != "string"}


@pytest.mark.parametrize("name", NUMERIC)
@pytest.mark.parametrize("repeats", [1, 2000])
def test_every_element_type_keeps_its_bits(name: str, repeats: int) -> None:
    dtype = helper.tensor_dtype_to_np_dtype(NUMERIC[name])
    values = [1, 2, 1] if name.startswith(("uint", "float8_e8m0")) else [1, -2, 0]
    given = np.tile(values, (repeats, 1)).astype(dtype)
    session = saltus.InferenceSession(models.identity(NUMERIC[name]))
    (got,) = session.run(None, {"x": given})
    assert (got.dtype, got.shape, got.tobytes()) == (dtype, given.shape, given.tobytes())
    assert session.get_inputs()[0].type == f"tensor({TensorProto.DataType.Name(NUMERIC[name]).lower()})"


def test_narrow_integers_keep_their_sign_inside() -> None:
    cast = models.model(
        [node("Cast", ["x"], ["y"], to=FLOAT)], [tensor("x", TensorProto.INT4, [3])], [tensor("y", FLOAT, [3])]
    )
    given = np.array([-8, -1, 7]).astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
    assert saltus.InferenceSession(cast.SerializeToString()).run(None, {"x": given})[0].tolist() == [-8, -1, 7]


@pytest.mark.parametrize("dtype", [object, str, None])
def test_strings(dtype: type | None) -> None:
    words = [["", "naïve"], ["日本語", "a\0b"]]
    given = words if dtype is None else np.array(words, dtype)
    (got,) = saltus.InferenceSession(models.identity(TensorProto.STRING)).run(None, {"x": given})
    assert (got.dtype, got.tolist()) == (object, words)


def test_sequences_are_lists_and_empty_optionals_are_none() -> None:
    sequence = helper.make_sequence_type_proto(helper.make_tensor_type_proto(FLOAT, None))
    ports = ([helper.make_value_info(name, helper.make_optional_type_proto(sequence))] for name in "xy")
    session = saltus.InferenceSession(models.model([node("Identity", ["x"], ["y"])], *ports).SerializeToString())
    assert session.get_inputs()[0].type == "optional(seq(tensor(float)))"
    (got,) = session.run(None, {"x": [models.rows(2), [1, 2]]})
    assert [item.tolist() for item in got] == [models.rows(2).tolist(), [1, 2]]
    assert session.run(None, {"x": []}) == [[]]
    assert session.run(None, {"x": None}) == session.run(None, {}) == [None]


def unusual_forms(x: np.ndarray[Any, Any]) -> dict[str, Any]:
    misaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    return {
        "fortran": np.asfortranarray(x),
        "gaps": np.repeat(x, 2, axis=1)[:, ::2],
        "backwards": x[::-1].copy()[::-1],
        "big-endian": x.astype(">f4"),
        "misaligned": misaligned,
        "lists": x.tolist(),
        "ortvalue": saltus.OrtValue.ortvalue_from_numpy(x),
    }


@pytest.mark.parametrize("form", unusual_forms(models.rows(1)))
def test_any_form_of_an_array_gives_the_same_bits(session: saltus.InferenceSession, form: str) -> None:
    x = models.rows(5)
    assert_array_equal(session.run(None, {"x": unusual_forms(x)[form]}), session.run(None, {"x": x}))


@pytest.mark.parametrize(
    "given", [np.float32(2), 2, np.zeros((0, 3), np.float32), np.broadcast_to(np.float32(1), (2, 3))]
)
def test_scalars_empty_and_broadcast_arrays(given: Any) -> None:
    (got,) = saltus.InferenceSession(models.identity()).run(None, UserDict(x=given))
    assert_array_equal(got, np.asarray(given, np.float32), strict=True)


def test_outputs_are_chosen_by_name(session: saltus.InferenceSession) -> None:
    x = models.rows(3)
    product, y = session.run(["product", "y"], {"x": x})
    assert_allclose(product, x @ models.weights(64), atol=1e-5)
    assert_allclose(y, np.tanh(product), atol=1e-6)
    assert len(session.run([], {"x": x})) == 2


@pytest.mark.parametrize("size", [4, 4096])
def test_outputs_share_memory_with_nothing(size: int) -> None:
    nodes = [node("Identity", ["x"], ["same"]), node("Neg", ["x"], ["a"]), node("Identity", ["a"], ["b"])]
    outputs = [tensor(name, FLOAT, [size]) for name in ("same", "a", "b", "constant")]
    proto = models.model(nodes, [tensor("x", FLOAT, [size])], outputs, constant=np.ones(size, np.float32))
    session, x = saltus.InferenceSession(proto.SerializeToString()), np.ones(size, np.float32)
    names = ["same", "a", "a", "b", "constant"]
    first, second = session.run(names, {"x": x}), session.run(names, {"x": x})
    for array in first:
        array += 10
    third = session.run(names, {"x": x})
    del session
    gc.collect()
    assert [array[0] for array in (x, *first)] == [1, 11, 9, 9, 9, 11]
    assert [array[0] for array in second] == [array[0] for array in third] == [1, -1, -1, -1, 1]


def test_numpy_allocates_nothing_for_large_inputs_and_outputs(session: saltus.InferenceSession) -> None:
    x = models.rows(4096)
    tracemalloc.start()
    outputs = session.run(None, {"x": x})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes // 10
    assert all(output.flags.writeable and output.flags.c_contiguous for output in outputs)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, 'input "x" is missing'),
        ({"x": models.rows(1), "z": models.rows(1)}, r'no input "z".*\["x"\]'),
        ({"x": np.zeros((1, 64))}, r"expected float32\[batch size \+ 1, 64\], got float64\[1, 64\]"),
        ({"x": models.rows(1, 63)}, r"got float32\[1, 63\]"),
        ({"x": np.zeros((1, 64), np.complex64)}, 'input "x".*complex64'),
        ({"x": np.array([object()])}, 'input "x".*must hold strings'),
        ({"x": [[1.0], [1.0, 2.0]]}, 'input "x"'),
        ({"x": object()}, 'input "x"'),
        (models.rows(1), "must be a dict"),
    ],
)
def test_bad_inputs_are_named(session: saltus.InferenceSession, feed: Any, message: str) -> None:
    with pytest.raises(InvalidArgument, match=message):
        session.run(None, feed)
    assert session.run(None, {"x": models.rows(1)})[0].shape == (1, 64)


@pytest.mark.parametrize(("names", "message"), [(["z"], 'no output "z"'), ("y", "must be a list")])
def test_bad_output_names(session: saltus.InferenceSession, names: Any, message: str) -> None:
    with pytest.raises(InvalidArgument, match=message):
        session.run(names, {"x": models.rows(1)})
