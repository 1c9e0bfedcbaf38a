"""Loading, describing and pickling sessions."""

import pickle
import queue
from pathlib import Path
from typing import Any

import models
import numpy as np
import onnx
import pytest
import saltus
from models import FLOAT, node, tensor
from numpy.testing import assert_allclose, assert_array_equal
from saltus import errors

FEED = {"x": models.rows(3)}


def test_description(layer_file: Path) -> None:
    proto = models.layer()
    onnx.helper.set_model_props(proto, {"names": "{0: 'é'}"})
    onnx.save(proto, layer_file)
    session = saltus.InferenceSession(layer_file)
    assert session.get_inputs() == [saltus.NodeArg("x", "tensor(float)", ["batch size + 1", 64])]
    assert [output.shape for output in session.get_outputs()] == [["batch size + 1", 64], [None, 64]]
    metadata = session.get_modelmeta()
    assert (metadata.producer_name, metadata.graph_name) == ("tests", "test")
    assert metadata.custom_metadata_map == {"names": "{0: 'é'}"}
    assert session._model_path == str(layer_file)


def test_an_input_with_a_default_is_optional() -> None:
    ports = [tensor(name, FLOAT, []) for name in "xby"]
    proto = models.model([node("Add", ["x", "b"], ["y"])], ports[:2], ports[2:], b=np.float32(1))
    session = saltus.InferenceSession(proto.SerializeToString())
    assert [port.name for port in session.get_inputs() + session.get_overridable_initializers()] == ["x", "b"]
    assert session.run(None, {"x": 2}) + session.run(None, {"x": 2, "b": 5}) == [3, 7]


def test_providers(layer_file: Path) -> None:
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider is not available"):
        session = saltus.InferenceSession(
            layer_file, providers=["CoreMLExecutionProvider", ("CPUExecutionProvider", {"arena": 1})]
        )
    assert session.get_provider_options() == {"CPUExecutionProvider": {"arena": "1"}}
    session.set_providers(["CPUExecutionProvider"], [{}])
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert "CPUExecutionProvider" in saltus.get_available_providers()


@pytest.mark.parametrize(
    ("field", "value", "tolerance"),
    [
        ("intra_op_num_threads", 3, 0),
        ("execution_mode", saltus.ExecutionMode.ORT_PARALLEL, 0),
        ("graph_optimization_level", saltus.GraphOptimizationLevel.ORT_DISABLE_ALL, 1e-5),
        ("precision", "fast", 1e-2),
    ],
)
def test_options_keep_the_answer(layer_file: Path, field: str, value: Any, tolerance: float) -> None:
    options = saltus.SessionOptions()
    setattr(options, field, value)
    got = saltus.InferenceSession(layer_file, options).run(None, FEED)
    assert_allclose(got, saltus.InferenceSession(layer_file).run(None, FEED), rtol=0, atol=tolerance)


def test_bad_options(layer_file: Path) -> None:
    options: Any = saltus.SessionOptions()
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1
    options.precision = "half"
    with pytest.raises(errors.InvalidArgument, match="precision"):
        saltus.InferenceSession(layer_file, options)
    limited = saltus.InferenceSession(layer_file, saltus.SessionOptions(memory_limit=100_000))
    with pytest.raises(MemoryError, match="100000"):
        limited.run(None, {"x": models.rows(1000)})


def test_bad_models(tmp_path: Path) -> None:
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        saltus.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(saltus.capi.onnxruntime_pybind11_state.InvalidProtobuf):
        saltus.InferenceSession(b"<html>Not found</html>")
    nodes = [node("Frobnicate", ["x"], ["a"]), node("Twiddle", ["a"], ["y"])]
    strange = models.model(nodes, [tensor("x", FLOAT, [1])], [tensor("y", FLOAT, [1])])
    with pytest.raises(errors.NotImplemented, match=r"Frobnicate.*Twiddle"):
        saltus.InferenceSession(strange.SerializeToString())
    with pytest.raises(TypeError, match="ModelProto"):
        saltus.InferenceSession(strange)  # type: ignore[arg-type]


@pytest.mark.skipif(saltus.get_device() == "GPU", reason="needs a machine without a GPU")
def test_asking_for_a_missing_gpu_never_falls_back(layer_file: Path) -> None:
    assert saltus.get_available_providers() == ["CPUExecutionProvider"]
    with pytest.raises(errors.EPFail, match=r"(?i)cuda|driver"):
        saltus.InferenceSession(layer_file, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    with pytest.raises(errors.EPFail):
        saltus.OrtValue.ortvalue_from_numpy(FEED["x"], "cuda", 0)


def test_profile(session: saltus.InferenceSession) -> None:
    product = next(step for step in session.profile(FEED) if step.operator == "MatMul")
    assert (product.action, product.device, product.flops) == ("compute", "cpu", 2 * 3 * 64 * 64)
    assert product.seconds > 0


def test_run_async(session: saltus.InferenceSession) -> None:
    answers: queue.Queue[Any] = queue.Queue()
    session.run_async(None, FEED, lambda *answer: answers.put(answer), "first")
    outputs, *rest = answers.get(timeout=30)
    assert_array_equal(outputs, session.run(None, FEED))
    assert rest == ["first", ""]
    session.run_async(None, {}, lambda *answer: answers.put(answer), "second")
    assert "missing" in answers.get(timeout=30)[2]


def test_a_session_of_bytes_pickles_whole(session: saltus.InferenceSession) -> None:
    assert_array_equal(pickle.loads(pickle.dumps(session)).run(None, FEED), session.run(None, FEED))


def test_a_session_of_a_file_pickles_as_its_path(layer_file: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(layer_file.parent)
    session = saltus.InferenceSession(layer_file.name, saltus.SessionOptions(intra_op_num_threads=1, precision="fast"))
    monkeypatch.chdir("/")
    pickled = pickle.dumps(session)
    assert len(pickled) < 2000
    twin = pickle.loads(pickled)
    assert twin.get_session_options() == session.get_session_options()
    assert_array_equal(twin.run(None, FEED), session.run(None, FEED))


def test_pickling_notices_other_external_weights(tmp_path: Path) -> None:
    for seed in (0, 1):
        (tmp_path / str(seed)).mkdir()
        path = tmp_path / str(seed) / "layer.onnx"
        onnx.save(models.layer(seed=seed), path, save_as_external_data=True, location="weights", size_threshold=0)
    session = saltus.InferenceSession(tmp_path / "0/layer.onnx")
    pickled = pickle.dumps(session)
    assert_array_equal(pickle.loads(pickled).run(None, FEED), session.run(None, FEED))
    (tmp_path / "1/weights").replace(tmp_path / "0/weights")
    with pytest.raises(errors.Fail, match="hash differs"):
        pickle.loads(pickled)
    with pytest.raises(errors.Fail, match="weights has changed"):
        pickle.dumps(session)


def test_pickling_notices_another_model_at_the_path(layer_file: Path) -> None:
    session = saltus.InferenceSession(layer_file)
    pickled = pickle.dumps(session)
    onnx.save(models.layer(seed=1), layer_file.with_name("new"))
    layer_file.with_name("new").replace(layer_file)
    with pytest.raises(errors.Fail, match="hash differs"):
        pickle.loads(pickled)
    with pytest.raises(errors.Fail, match="has changed"):
        pickle.dumps(session)
