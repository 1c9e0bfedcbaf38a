"""ONNX's operator tests with their sizes, types, attributes and values changed at random must run or be refused.

Fuzzing bytes seldom gets past the parser; this reaches the shape rules. `SALTUS_TEST_SEEDS` sets how much is tried.
"""

import random
import re

import numpy as np
import onnx
import pytest
import saltus
from onnx import helper, numpy_helper
from test_differential import SEEDS
from test_onnx_suite import CASES, as_numpy

INTEGERS = (0, 0, 1, 1, 2, 3, 5, -1, -1, -2, -7, 64, 1000, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63))
FLOATS = (0.0, -1.0, 0.3, 2.5, 1e-30, 1e9, 3e38, -3e38, float("inf"), float("nan"))
DTYPES = (np.float32, np.float64, np.float16, np.int64, np.int32, np.int8, np.uint8, np.bool_)
MUTANTS_PER_SEED = 25


def changed_array(pick, array):
    shape = list(array.shape)
    match pick(range(6)):
        case 0 if array.dtype.kind in "fiub":
            return array.astype(pick(DTYPES))
        case 1 if shape:
            shape[pick(range(len(shape)))] = pick((0, 0, 1, 1, 2, 3, 7))
        case 2:
            shape = pick((shape[1:], shape[:-1], [1, *shape], [*shape, 2], shape[::-1], []))
        case _ if array.size and array.dtype.kind in "fiu":
            array = array.copy()
            array.flat[pick(range(array.size))] = np.array(
                pick(FLOATS if array.dtype.kind == "f" else INTEGERS)
            ).astype(array.dtype)
    return np.resize(array, shape) if array.size or array.dtype.kind != "O" else np.full(shape, "", object)


def change_node(pick, node):
    if not node.attribute or pick((True, False, False, False)):
        names = pick((node.input, node.input, node.output))
        changed = pick((names[:-1], names[::-1], [*names, *names[:1]], ["", *names[1:]], [*names[:1], "", *names[2:]]))
        names[:] = changed
        return
    attribute = pick(node.attribute)
    if attribute.type == attribute.INTS:
        values, place = list(attribute.ints), pick(range(len(attribute.ints) + 1))
        values[place : place + 1] = pick(([], [pick(INTEGERS)], [pick(INTEGERS)], [pick(INTEGERS)]))
        attribute.ints[:] = values
    elif attribute.type == attribute.INT:
        attribute.i = pick(INTEGERS)
    elif attribute.type == attribute.FLOAT:
        attribute.f = pick(FLOATS)
    else:
        node.attribute.remove(attribute)


def mutant(pick, case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    feed = dict(zip((port.name for port in model.graph.input), as_numpy(list(case.data_sets[0][0])), strict=False))
    arrays = [name for name, value in feed.items() if isinstance(value, np.ndarray)]
    for _ in range(pick((1, 1, 2, 3))):
        if arrays and pick((True, False)):
            name = pick(arrays)
            feed[name] = changed_array(pick, feed[name])
        elif model.graph.node:
            change_node(pick, pick(model.graph.node))
    for port in [port for port in model.graph.input if port.name in arrays]:
        array = feed[port.name]
        if pick((True, False, False)):
            model.graph.initializer.append(numpy_helper.from_array(feed.pop(port.name), port.name))
            model.graph.input.remove(port)
        else:
            shape = pick((array.shape, array.shape, [None] * array.ndim, None))
            port.CopyFrom(helper.make_tensor_value_info(port.name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
    return model, feed


def by_operator():
    groups = {}
    for case in CASES:
        if case.model.ByteSize() < 20_000 and not re.search("large|image_decoder", case.name):
            groups.setdefault(
                "several" if len(case.model.graph.node) != 1 else case.model.graph.node[0].op_type, []
            ).append(case)
    return [groups[operator] for operator in sorted(groups)]


GROUPS = by_operator()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_changed_model_runs_or_is_refused(seed):
    pick = random.Random(seed).choice
    options = saltus.SessionOptions()
    options.memory_limit = 1 << 24
    for _ in range(MUTANTS_PER_SEED):
        case = pick(GROUPS[seed % len(GROUPS)])
        model, feed = mutant(pick, case)
        try:
            saltus.InferenceSession(model.SerializeToString(), options).run(None, feed, saltus.RunOptions(timeout=0.2))
        except Exception as error:
            assert "internal error" not in str(error), f"{case.name}: {error}\n{onnx.printer.to_text(model)}\n{feed}"
