"""`OrtValue` and `IOBinding`."""

import models
import numpy as np
import pytest
import saltus
from models import FLOAT, node, tensor
from numpy.testing import assert_array_equal
from saltus import OrtValue
from saltus.errors import InvalidArgument


def test_a_value_describes_itself(session: saltus.InferenceSession) -> None:
    x = models.rows(3)
    wrapped = OrtValue.ortvalue_from_numpy(x)
    assert wrapped.data_ptr() == x.ctypes.data
    for value in (wrapped, session.run_with_ort_values(["y"], {"x": wrapped})[0]):
        assert (value.shape(), value.data_type(), value.element_type()) == ([3, 64], "tensor(float)", FLOAT)
        assert (value.device_name(), value.is_tensor(), value.tensor_size_in_bytes()) == ("cpu", True, x.nbytes)
        assert_array_equal(np.from_dlpack(value), value.numpy())


def test_dlpack_shares_memory_both_ways_and_results_stay_apart() -> None:
    x, session = models.rows(3), saltus.InferenceSession(models.identity())
    shared = OrtValue.from_dlpack(x)
    (result,) = session.run_with_ort_values(None, {"x": shared})
    shared.update_inplace(np.ones_like(x))
    assert (x == 1).all() and np.shares_memory(np.from_dlpack(shared), x)
    assert_array_equal(result.numpy(), models.rows(3))


def test_a_binding_sees_its_input_change(session: saltus.InferenceSession) -> None:
    x, binding = OrtValue.ortvalue_from_shape_and_type([3, 64], np.float32), session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_output("product")
    binding.bind_output("y", "cpu")
    session.run_with_iobinding(binding)
    earlier = binding.get_outputs()
    x.update_inplace(models.rows(3))
    session.run_with_iobinding(binding)
    assert_array_equal(binding.copy_outputs_to_cpu(), session.run(["product", "y"], {"x": models.rows(3)}))
    assert not earlier[0].numpy().any()


def test_outputs_go_into_bound_memory_even_if_it_is_the_input(session: saltus.InferenceSession) -> None:
    x, product = models.rows(3), np.zeros((3, 64), np.float32)
    expected, binding = session.run(None, {"x": x}), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_numpy(x))
    binding.bind_output("product", "cpu", 0, FLOAT, product.shape, product.ctypes.data)
    session.run_with_iobinding(binding)
    assert_array_equal([x, product], expected)


def test_a_wrong_buffer_is_refused(session: saltus.InferenceSession) -> None:
    binding = session.io_binding()
    binding.bind_cpu_input("x", models.rows(3))
    with pytest.raises(InvalidArgument, match="no output is bound"):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_shape_and_type([2, 64], np.float32))
    with pytest.raises(InvalidArgument, match=r"'y'.*\[2, 64\].*\[3, 64\]"):
        session.run_with_iobinding(binding)


def test_a_held_cache_never_changes_when_two_runs_continue_from_it() -> None:
    ports = [tensor(name, FLOAT, [1, 2, None, 64]) for name in ("past", "new", "present")]
    proto = models.model([node("Concat", ["past", "new"], ["present"], axis=2)], ports[:2], ports[2:])
    session = saltus.InferenceSession(proto.SerializeToString())

    def extend(past: OrtValue, token: float) -> OrtValue:
        return session.run_with_ort_values(None, {"past": past, "new": np.full((1, 2, 1, 64), token, np.float32)})[0]

    trunk = OrtValue.ortvalue_from_shape_and_type([1, 2, 0, 64], np.float32)
    for token in range(3):
        trunk = extend(trunk, token)
    left, right = extend(trunk, 10), extend(trunk, 20)
    left.numpy()[...] = -1
    tokens = [cache.numpy()[0, 1, :, 63].tolist() for cache in (trunk, left, right)]
    assert tokens == [[0, 1, 2], [0, 1, 2, 10], [0, 1, 2, 20]]
    left.update_inplace(np.zeros((1, 2, 4, 64), np.float32))
    assert trunk.numpy()[0, 1, :, 63].tolist() == [0, 1, 2]
