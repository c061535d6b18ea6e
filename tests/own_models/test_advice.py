"""The cause of a useless bound is named, and the advice in a note or a refusal works when it is followed."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import studies
import torch
from onnx import TensorProto, numpy_helper
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from PIL import Image
from torch import nn

import pacsmooth
from pacsmooth.nets.interface import resizing_advice
from pacsmooth.nets.onnx.declarations import class_notes, pixel_notes
from pacsmooth.runs.folder import open_run
from pacsmooth.steps.networks import read_prior

NET = """
from torch import nn

def build(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(144, num_classes))

class Binary(nn.Linear):
    def __init__(self):
        super().__init__(144, 1)

    def forward(self, x):
        return super().forward(x).sigmoid()
"""


@pytest.fixture
def certify(command, bars, reader, tmp_path, monkeypatch):
    """Run the command, and return what it printed and the bound at radius 0."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pacsmooth.reports.companions._picture_companions", lambda *_: {})
    monkeypatch.setattr("pacsmooth.runs.trained_model.log_estimated_cost", lambda *_: None)
    Path("net.py").write_text(NET)
    torch.save(reader.state_dict(), "weights.pt")
    np.savez("bars.npz", images=bars[0], labels=bars[1])

    def run(options, fails=False):
        fixed = "certify --data bars.npz --sigma 0.1 --radii 0 --out out"
        printed = command(*f"{fixed} {options}".split(), fails=fails)
        if fails:
            return printed
        return printed, Path("out").exists() and pacsmooth.Certificate.read("out/certificate.json").bound[0]

    return run


def graph(*before, metadata=None, sizes=("n", 1, 12, 12), scale=1.0):
    """Return the `reader` fixture's network in ONNX, for pixels up to `scale`, after the nodes `before`.

    It gives dark images to class 0.
    """
    constants = {"w": np.eye(3).repeat(48, axis=1).T / 48 / scale, "b": [0.1, 0, 0], "white": 255}
    nodes = [
        *before,
        make_node("Flatten", ["pixels" if before else "x"], ["flat"]),
        make_node("Gemm", ["flat", "w", "b"], ["y"]),
    ]
    body = make_graph(
        nodes,
        "net",
        [make_tensor_value_info("x", TensorProto.FLOAT, sizes)],
        [make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.array(value, np.float32), name) for name, value in constants.items()],
    )
    model = make_model(body, opset_imports=[make_opsetid("", 18)], ir_version=8)
    onnx.helper.set_model_props(model, metadata or {})
    return model


def test_a_missing_class_is_named_for_a_file_and_for_a_checkpoint(certify, bars):
    for number, (image, label) in enumerate(zip(*bars, strict=True)):
        Path("held", "abc"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(f"held/{'abc'[label]}/{number}.png")
    shutil.rmtree("held/b")
    onnx.save(graph(), "net.onnx")
    file, factory = "--data held --model net.onnx", "--data held --model net:build --weights weights.pt"
    assert re.search("3 logits, but the data have only 2 classes.*--classes", certify(f"{file} --dry-run")[0])
    assert "name all 3 in order with --classes" in certify(factory, fails=True)
    for model in (file, factory):
        printed, bound = certify(f"{model} --classes a b c")
        assert (bound < 0.2, "only 2 classes" in printed) == (True, False)


def test_labels_from_one_are_named_as_classes(certify, bars):
    np.savez("bars.npz", images=bars[0], labels=bars[1] + 1)
    onnx.save(graph(), "net.onnx")
    assert "name its classes in order with --classes" in certify("--model net.onnx", fails=True)
    assert certify("--model net.onnx --classes 1 2 3")[1] < 0.2


def test_a_declared_range_of_pixels_is_named_with_its_option(certify):
    onnx.save(graph(metadata={"Image.NominalPixelRange": "NominalRange_0_255"}, scale=255), "net.onnx")
    printed, bound = certify("--model net.onnx")
    assert bound > 0.5
    assert re.search("NominalRange_0_255.*--std 1/255", printed)
    printed, bound = certify("--model net.onnx --std 1/255")
    assert (bound < 0.2, "declares" in printed) == (True, False)


@pytest.mark.parametrize(
    ("model", "note"),
    [
        (graph(make_node("Div", ["x", "white"], ["pixels"])), "divides its input by 255"),
        (graph(metadata={"Image.BitmapPixelFormat": "Bgr8"}), "Bgr8, but it gets red first"),
        (graph(metadata={"mean": "0.5", "author": "x"}), "declares mean = 0.5. It gets"),
        (graph(metadata={"names": "{0: 'b', 1: 'a', 2: 'c'}"}), "classes as 'b', 'a', 'c'"),
        (graph(metadata={"names": "a, b, c", "Image.NominalPixelRange": "Normalized_0_1"}), None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_file_declares_is_noted_where_it_differs(model, note):
    notes = [*pixel_notes(model, is_normalised=False), *class_notes(model, ["a", "b", "c"])]
    assert [note in each for each in notes] == ([True] if note else [])


class Around(nn.Module):
    """A module whose forward pass is `function(inner, x)`."""

    def __init__(self, inner, function):
        super().__init__()
        self.inner, self.function = inner, function

    def forward(self, x):
        return self.function(self.inner, x)


@pytest.mark.filterwarnings("ignore:The m")
@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda net, x: net(x.sqrt()), {}, "NaN or otherwise not finite on 100%"),
        (lambda net, x: (1000 * (net(x) + 1)).exp(), {}, "not finite"),
        (lambda net, x: (100 * (net(x) + 1)).sigmoid(), {}, "best scores tie on 100%"),
        (lambda net, x: net(x), {"mean": 127.5, "std": 127.5}, "as in 127.5/255"),
        (lambda net, x: net(x)[:, [0, 1, 1, 2]], {}, "4 logits, but the data have only 3 classes"),
        (lambda net, x: (1000 * net(x)).softmax(1).log(), {}, None),
    ],
)
def test_python_names_the_causes_too(reader, bars, function, options, cause):
    claim = {"sigma": 0.1, "radii": [0], "trials": 12, "max_votes": 64}
    notes = " ".join(pacsmooth.certify(Around(reader, function), *bars, **claim, **options).notes)
    assert cause in notes if cause else "The model" not in notes


@pytest.mark.parametrize(
    ("sizes", "advice"),
    [
        ((None, 3, 32, 48), "--resize 32 48 --channels 3"),
        ((8, 32, 48, 1), "--resize 32 48 --channels 1"),
        ((3, 32, 48), "--resize 32 48 --channels 3"),
        ((28, 28), "--resize 28 28 --channels 1"),
        ((1, 784, 1), "--resize 28 28 --channels 1"),
        ((None, None, None, 3), "with --channels 3"),
        ((None, 100, 4, 4, 4), "Export it"),
    ],
)
def test_the_advice_for_another_shape_has_the_numbers(sizes, advice):
    assert advice in resizing_advice(sizes)


def test_images_of_another_shape_are_certified_as_advised(certify):
    images, labels = studies.bars(60, channels=3, side=24)
    np.savez("bars.npz", images=images, labels=labels)
    onnx.save(graph(sizes=(1, 144, 1)), "net.onnx")
    advice = re.search(r"--resize \d+ \d+ --channels \d", certify("--model net.onnx", fails=True))
    assert certify(f"--model net.onnx {advice[0]}")[1] < 0.2


def test_arrays_beside_their_labels_are_certified_as_advised(certify, bars):
    Path("arrays").mkdir()
    for folder in ("arrays", "."):
        np.save(f"{folder}/images.npy", bars[0])
        np.save(f"{folder}/labels.npy", bars[1])
    model = "--model net:build --weights weights.pt"
    for data in ("arrays", "arrays/images.npy"):
        eval(re.search(r"np\.savez.*\)\)", certify(f"{model} --data {data}", fails=True))[0])
    assert certify(f"{model} --data data.npz")[1] < 0.2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("save", [torch.save, lambda net, file: torch.jit.script(net).save(file)])
def test_a_file_that_could_run_code_is_certified_as_advised(certify, reader, save):
    save(reader, "whole.pt")
    refusal = certify("--model whole.pt", fails=True)
    call, option = re.search(r"(torch\.(?:onnx|export)\.\w+\(.*?) for (--model model\.\w+)", refusal).groups()
    model = torch.jit.load("whole.pt") if "TorchScript" in refusal else reader
    eval(call, {"torch": torch, "model": model, "images": torch.rand(1, 1, 12, 12)})
    assert certify(option)[1] < 0.2


@pytest.mark.parametrize(
    ("file", "advice"), [("net.py", "net:build"), ("a.keras", "tf2onnx"), ("a.safetensors", "its folder, ./")]
)
def test_a_file_that_is_no_model_gets_advice_for_its_kind(certify, file, advice):
    Path(file).touch()
    Path("config.json").touch()
    assert advice in certify(f"--model {file}", fails=True)


def test_a_probability_is_split_alike_in_trials_predictions_and_the_shipped_file(certify, command, bars):
    images, labels = (each[bars[1] < 2] for each in bars)
    np.savez("bars.npz", images=images, labels=labels)
    weight = torch.tensor([[-1.0, 1, 0]]).repeat_interleave(48, dim=1) / 48
    torch.save({"weight": weight, "bias": torch.zeros(1)}, "binary.pt")
    printed, bound = certify("--model net:Binary --weights binary.pt")
    assert (bound < 0.2, "above one half" in printed, "It gets 144" in printed) == (True, True, True)
    command("export", "out", "--data", "bars.npz", "--votes", "3", "--out", "shipped")
    for folder in ("out", "shipped"):
        classifier = pacsmooth.load(folder)
        answers = classifier.predict(images[:8], votes=classifier.votes or 100, seed=0)
        assert [answer.label for answer in answers] == labels[:8].tolist()


def test_a_program_for_bytes_is_clipped_alike_unless_a_release_certified_it_unclipped(certify, reader):
    program = Around(reader, lambda net, x: net(x.float() / 255))
    torch.export.save(torch.export.export(program, (torch.zeros(2, 1, 12, 12).byte(),)), "net.pt2")
    printed, bound = certify("--model net.pt2")
    assert (bound < 0.2, "clipped to [0, 255]" in printed) == (True, True)
    images = torch.full((1, 1, 12, 12), 2.0)
    torch.testing.assert_close(pacsmooth.load("out")._model(images), reader(images / 2))

    store, run, _ = open_run(Path("out"))
    older = {key: value for key, value in store.record(run.prior).items() if key != "probability"}
    record = store.record
    store.record = lambda stage: older if stage.id == run.prior.id else record(stage)
    torch.testing.assert_close(read_prior(store, run.prior)(images), reader(images / 255))


@pytest.mark.usefixtures("certify")
def test_the_workflow_reads_a_model_as_the_command_does(tmp_path, bars):
    np.savez("bars.npz", images=bars[0][bars[1] < 2], labels=bars[1][bars[1] < 2])
    weight = torch.tensor([[-1.0, 1, 0]]).repeat_interleave(48, dim=1) / 48 / 255
    torch.save({"weight": weight, "bias": torch.zeros(1)}, "binary.pt")
    run = {"model": "net:Binary", "checkpoint": "binary.pt", "std": "1/255", "data": "bars", "unseen": "all"}
    run |= {"sigma": 0.1, "prior": {"epochs": 0}, "certify": {"radii": [0], "trials": 30, "shards": 1}}
    Path("config.yaml").write_text(json.dumps({"sources": {"bars": "bars.npz"}, "runs": {"own": run}}))
    studies.build(tmp_path, "own")
    found = studies.certificate(tmp_path, "own")
    assert found["bound"][0] < 0.2
    assert "above one half" in " ".join(found["notes"])
