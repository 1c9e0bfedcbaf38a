"""Models of kinds that trip up ONNX runtimes, and files that are broken as people really get them."""

import json
from pathlib import Path

import pytest
import saltus
from judging import assert_same, tensors

CASES = Path(__file__).parent / "cases"
TRAPS = sorted(model.parent for model in CASES.glob("traps/*/model.onnx"))
BAD = json.loads((CASES / "bad/cases.json").read_text())


@pytest.mark.parametrize("folder", TRAPS, ids=lambda folder: folder.name)
def test_trap(folder):
    session = saltus.InferenceSession(str(folder / "model.onnx"))
    data_sets = sorted(folder.glob("test_data_set_*"))
    assert data_sets
    for data in data_sets:
        expected = tensors(data, "output")
        assert_same(session.run(list(expected), tensors(data, "input")), list(expected.values()), 1e-3, 1e-5)


@pytest.mark.parametrize("case", BAD, ids=lambda case: case["name"])
def test_bad_file_is_refused_with_its_cause(case):
    folder = CASES / "bad" / case["name"]
    with pytest.raises(Exception) as refusal:
        saltus.InferenceSession(str(folder / "model.onnx")).run(None, tensors(folder / "test_data_set_0", "input"))
    message = str(refusal.value).replace(str(folder), "").lower()
    assert any(word in message for word in case["keywords"]), message
