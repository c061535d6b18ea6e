"""`pacsmooth certify --model model.onnx`."""

import hashlib
import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import pacsmooth
from pacsmooth.data.dataset import Preprocessing
from pacsmooth.nets.onnx.files import read_onnx
from pacsmooth.nets.onnx.network import OnnxNetwork
from pacsmooth.nets.onnx.voting_graph import VotingSpec, add_voting, strip_voting

WEIGHT = (np.eye(3).repeat(48, axis=1).T / 48).astype(np.float32)


def linear(shape=("n", 1, 12, 12), *extra_nodes, kind=TensorProto.FLOAT):
    """Return the `reader` fixture's network as an ONNX model with an input of this shape."""
    nodes = [
        helper.make_node("Cast", ["noisy"], ["x"], to=TensorProto.FLOAT),
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weight"], ["logits"]),
        *extra_nodes,
    ]
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("noisy", kind, shape)],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [shape[0], 3])],
        [numpy_helper.from_array(WEIGHT, "weight")],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])


@pytest.fixture
def certify(bars, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("bars.npz", images=bars[0], labels=bars[1])
    (tmp_path / "model").mkdir()
    monkeypatch.setattr("pacsmooth.reports.companions._picture_companions", lambda *_: {})
    monkeypatch.setattr("pacsmooth.runs.trained_model.log_estimated_cost", lambda *_: None)

    def run(model, *options, fails=False):
        """Certify the model or its bytes, and return the certificate, or else the refusal that is printed."""
        (tmp_path / "model/model.onnx").write_bytes(
            model if isinstance(model, bytes) else model.SerializeToString()
        )
        fixed = "certify --model model/model.onnx --data bars.npz --sigma 0.5 --radii 0 0.5 --out out"
        printed = command(*fixed.split(), *options, fails=fails)
        return printed if fails else json.loads((tmp_path / "out/certificate.json").read_text())

    return run


@pytest.mark.parametrize(
    "shape",
    [("n", 1, 12, 12), (1, 1, 12, 12), (7, 1, 12, 12), (None, 12, 12, 1), ("n", 144), ("n", 1, "h", "w")],
)
def test_it_gives_the_certificate_of_the_same_network_in_torch(certify, reader, bars, shape):
    result, expected = (
        certify(model := linear(shape)),
        pacsmooth.certify(reader, *bars, sigma=0.5, radii=[0, 0.5], confidence=0.985),
    )
    assert result["bound"] == pytest.approx(expected.bound)
    assert result["weights_sha256"] == hashlib.sha256(model.SerializeToString()).hexdigest()


def with_weights_in(location):
    """Return the linear model, with its weights declared to lie in the file at `location`."""
    model = linear()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    return model


def test_weights_beside_it_are_read_and_hashed(certify, tmp_path):
    hashes = set()
    for scale in (1, 2):
        (tmp_path / "model/weights").write_bytes((scale * WEIGHT).tobytes())
        result = certify(with_weights_in("weights"))
        assert result["bound"][0] < 0.2
        hashes.add(result["weights_sha256"])
    assert len(hashes) == 2


def test_weights_that_are_cut_short_are_refused(certify, tmp_path):
    (tmp_path / "model/weights").write_bytes(WEIGHT.tobytes()[:-4])
    model = with_weights_in("weights")
    model.graph.initializer[0].external_data.add(key="length", value=str(WEIGHT.nbytes))
    assert "cut short" in certify(model, fails=True)


def test_weights_beside_it_become_the_bytes_of_the_whole_model(tmp_path):
    """The stages of earlier releases are named by the hash of those bytes."""
    (tmp_path / "weights").write_bytes(WEIGHT.tobytes())
    (tmp_path / "model.onnx").write_bytes(with_weights_in("weights").SerializeToString())
    assert read_onnx(tmp_path / "model.onnx").SerializeToString() == linear().SerializeToString()


@pytest.mark.parametrize("where", ["parent", "absolute", "link", "attribute"])
def test_nothing_outside_its_folder_is_read(certify, tmp_path, where):
    (tmp_path / "weights").write_bytes(WEIGHT.tobytes())
    (tmp_path / "model/link").symlink_to(tmp_path / "weights")
    model = with_weights_in({"absolute": str(tmp_path / "weights"), "link": "link"}.get(where, "../weights"))
    if where == "attribute":
        model.graph.node.insert(
            0, helper.make_node("Constant", [], ["weight"], value=model.graph.initializer.pop())
        )
    assert "outside its own folder" in certify(model, fails=True)


def with_extra_node(operator, outputs=1, **options):
    return linear(("n", 1, 12, 12), helper.make_node(operator, ["x"], list("abc"[:outputs]), **options))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (b"not a model", "not an ONNX model"),
        (linear().SerializeToString()[:900], "damaged"),
        (with_weights_in("absent"), "which is missing"),
        (with_extra_node("PyOp", domain="ai.onnx.contrib"), "custom operator ai.onnx.contrib.PyOp"),
        (with_extra_node("EPContext", domain="com.microsoft"), "custom operator"),
        (with_extra_node("RandomNormalLike"), "draws random numbers"),
        (with_extra_node("DynamicQuantizeLinear", 3), "Quantise it statically"),
        (linear(kind=TensorProto.STRING), "one input, the pixels"),
        (linear(("n", 3, 6, 8)), "any × 3 × 6 × 8, but the images are 1 × 12 × 12"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(certify, model, cause):
    assert cause in certify(model, fails=True)


VOTING = VotingSpec(0.5, 5, ["a", "b", "c"], Preprocessing(1, 12, 12, False))


def test_an_exported_file_is_certified_on_new_data(certify):
    result = certify(add_voting(linear(), VOTING), "--votes", "5", "--unseen", "test")
    assert (result["votes"], result["bound"][0] < 0.2) == (5, True)
    assert any("--sigma 0.5 --votes 5" in note for note in result["notes"])


def test_a_file_that_votes_in_another_way_is_refused():
    model = add_voting(linear(), VOTING)
    assert strip_voting(model, "it")[1] == VOTING
    next(node for node in model.graph.node if node.op_type == "Mul").op_type = "Div"
    with pytest.raises(ValueError, match="was edited"):
        strip_voting(model, "it")


def test_the_file_gives_votes_with_a_nan_to_no_class():
    noise, image = np.zeros((1, 5, 1, 12, 12), np.float32), np.zeros((1, 1, 12, 12), np.uint8)
    noise[0, :3], image[..., 8:, :] = np.nan, 255
    session = onnxruntime.InferenceSession(add_voting(linear(), VOTING).SerializeToString())
    assert [each.tolist() for each in session.run(None, {"image": image, "noise": noise})] == [
        [2],
        [[0, 0, 2]],
    ]


def test_dependence_on_the_batch_is_found_however_large_the_images():
    model = linear(("n", 3, 128, 128))
    model.graph.node[-1].CopyFrom(helper.make_node("Softmax", ["flat"], ["across"], axis=0))
    model.graph.node.append(helper.make_node("Slice", ["across", "0", "3", "1"], ["logits"]))
    model.graph.initializer.extend(numpy_helper.from_array(np.array([int(i)]), i) for i in "031")
    images = np.random.default_rng(0).integers(256, size=(2, 3, 128, 128), dtype=np.uint8)
    with pytest.raises(ValueError, match="rest of the batch"):
        pacsmooth.certify(OnnxNetwork(model), images, [0, 1], sigma=0.5, radii=[0])


def test_no_input_is_overwritten(certify, tmp_path):
    (tmp_path / "x.csv").write_text("path,label")
    assert "which is an input" in certify(linear(), "--data", "x.csv", "--out", "x.json", fails=True)
    assert (tmp_path / "x.csv").read_text() == "path,label"
