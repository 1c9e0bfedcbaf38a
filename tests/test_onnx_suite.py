"""The operator tests that the `onnx` package generates."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
import saltus
import tomllib
from judging import assert_same
from onnx.backend.test.case.node import collect_testcases

KNOWN_FAILURES = tomllib.loads(Path(__file__).with_name("known_failures.toml").read_text())["failure"]

with warnings.catch_warnings(action="ignore"):
    CASES = collect_testcases(None)


def marked_cases():
    for case in CASES:
        listed = [known for known in KNOWN_FAILURES if re.fullmatch(known["tests"], case.name)]
        marks = [pytest.mark.xfail(reason=known["reason"], strict=not known.get("may_pass")) for known in listed]
        yield pytest.param(case, id=case.name, marks=marks)


def as_numpy(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [as_numpy(item) for item in value]
    return value if value is None else np.asarray(value)


@pytest.mark.parametrize("case", list(marked_cases()))
def test_operator(case):
    session = saltus.InferenceSession(case.model.SerializeToString())
    names = [value.name for value in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        got = session.run(None, dict(zip(names, as_numpy(list(inputs)), strict=False)))
        assert_same(got, as_numpy(list(outputs)), case.rtol, max(case.atol, 1e-6))
