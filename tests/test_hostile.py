"""A model is untrusted input: limits hold, files stay inside its folder, and large graphs load in linear time."""

import time

import numpy as np
import onnx
import pytest
import saltus
from onnx import TensorProto, helper, parser

HEADER = '<ir_version: 10, opset_import: ["" : 20, "local" : 1]>'


def load(text):
    return saltus.InferenceSession(parser.parse_model(HEADER + text).SerializeToString())


def function(name, body):
    return f'<domain: "local", opset_import: ["" : 20, "local" : 1]> {name} (a) => (b) {{ {body} }}'


def external_model(location, count=2, offset=0):
    model = parser.parse_model(HEADER + "g (int64[1] x) => (float[1] y) { y = Gather(w, x) }")
    weights = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[count], data_location=TensorProto.EXTERNAL)
    weights.external_data.add(key="location", value=str(location))
    weights.external_data.add(key="offset", value=str(offset))
    model.graph.initializer.append(weights)
    return model.SerializeToString()


def test_a_recursive_function_is_refused():
    with pytest.raises(Exception, match="recursive"):
        load("g (float[2] x) => (float[2] y) { y = local.f(x) }" + function("f", "b = local.f(a)"))


def test_functions_that_expand_without_bound_are_refused_quickly():
    levels = [function(f"f{i}", f"t = local.f{i + 1}(a) b = local.f{i + 1}(t)") for i in range(40)]
    start = time.monotonic()
    with pytest.raises(Exception, match="limit of 1000000 nodes"):
        load("g (float[2] x) => (float[2] y) { y = local.f0(x) }" + "".join(levels) + function("f40", "b = Neg(a)"))
    assert time.monotonic() - start < 20


def test_all_unsupported_operators_are_listed():
    with pytest.raises(Exception, match=r"Bend, local\.Twist"):
        load("g (float[2] x) => (float[2] y) { t = local.Twist(x) y = Bend(t) }")


def test_an_unknown_attribute_is_not_ignored():
    with pytest.raises(Exception, match="slope"):
        load("g (float[2] x) => (float[2] y) { y = Relu<slope = 2.0>(x) }")


@pytest.mark.parametrize("sizes", [[2**62, 2**62], [2**40, 2**20], [-3, 2]])
def test_impossible_sizes_are_errors(sizes):
    session = load("g (int64[2] s) => (float[a, b] y) { t = ConstantOfShape(s) y = Neg(t) }")
    with pytest.raises(Exception, match=r"too large|negative"):
        session.run(None, {"s": np.array(sizes)})


def test_external_data_stays_inside_the_models_folder(tmp_path):
    secret, folder = tmp_path / "secret", tmp_path / "model"
    secret.write_bytes(bytes(8))
    folder.mkdir()
    (folder / "link").symlink_to(secret)
    for location in (secret, "../secret", "link"):
        (folder / "model.onnx").write_bytes(external_model(location))
        with pytest.raises(Exception, match="outside"):
            saltus.InferenceSession(folder / "model.onnx")


def test_a_hugging_face_cache_of_links_loads(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main/onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    (blobs / "1").write_bytes(external_model("model.onnx_data"))
    (blobs / "2").write_bytes(np.array([3, 4], np.float32).tobytes())
    (snapshot / "model.onnx").symlink_to("../../../blobs/1")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/2")
    assert saltus.InferenceSession(snapshot / "model.onnx").run(None, {"x": np.array([1])})[0].tolist() == [4]


def test_weights_over_two_gigabytes_load(tmp_path):
    count = 2**29 + 5
    with (tmp_path / "weights").open("wb") as sparse:
        sparse.seek(2**32 + 4 * (count - 1))
        sparse.write(np.float32(0.1).tobytes())
    (tmp_path / "model.onnx").write_bytes(external_model("weights", count, offset=2**32))
    assert saltus.InferenceSession(tmp_path / "model.onnx").run(None, {"x": np.array([-1])})[0][0] == np.float32(0.1)


def chain(links):
    """Every other node reads one shared constant, and the input."""
    nodes = []
    for i in range(0, links, 4):
        nodes.append(helper.make_node("Add", [f"v{i}", "one"], [f"v{i + 1}"]))
        nodes.append(helper.make_node("Max", [f"v{i + 1}", "v0"], [f"v{i + 2}"]))
        nodes.append(helper.make_node("MatMul", [f"v{i + 2}", "eye"], [f"v{i + 3}"]))
        nodes.append(helper.make_node("Relu", [f"v{i + 3}"], [f"v{i + 4}"]))
    ports = [[helper.make_tensor_value_info(f"v{i}", TensorProto.FLOAT, ["n", 2])] for i in (0, links)]
    constants = [onnx.numpy_helper.from_array(np.float32(v), n) for n, v in (("one", np.ones(2)), ("eye", np.eye(2)))]
    graph = helper.make_graph(nodes, "chain", *ports, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]).SerializeToString()


def test_load_time_grows_linearly():
    def seconds(links):
        model = chain(links)
        start = time.process_time()
        (result,) = saltus.InferenceSession(model).run(None, {"v0": np.zeros((1, 2), np.float32)})
        assert result.tolist() == [[links / 4] * 2]
        return time.process_time() - start

    assert seconds(100_000) < 40 * seconds(10_000)
