"""`pacsmooth certify`, and the weights files that it reads."""

import argparse
import hashlib
import html
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import studies
import torch
from safetensors.torch import save_file, save_model
from torch import nn

import pacsmooth
from pacsmooth.certifying.voting.voter import Voter
from pacsmooth.data.dataset import Dataset, Examples, Preprocessing
from pacsmooth.data.labels import image_folder_note, reorder_classes
from pacsmooth.nets.loading.weights import load_weights
from pacsmooth.nets.modules import hash_state
from pacsmooth.runtime.console import Progress
from pacsmooth.steps.networks import read_prior
from pacsmooth.store import artifacts

NET = """
from torch import nn

def build(num_classes, in_channels, image_size):
    return nn.Sequential(nn.Flatten(), nn.Linear(in_channels * image_size[0] * image_size[1], num_classes))
"""
GIVEN = {"model": "net:build", "weights": "weights.pt", "data": "bars.npz", "sigma": "0.25"}


def flags(**changes):
    """Return the words of a `certify` command with `GIVEN` and these changes. None drops a flag."""
    given = {f"--{key.replace('_', '-')}": value for key, value in (GIVEN | changes).items() if value}
    return ["certify", *(word for flag, value in given.items() for word in (flag, *value.split()))]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, reader):
    """Work in a new folder that holds net.py, weights.pt and bars.npz."""
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(NET)
    studies.write_bars("bars.npz")
    torch.save(reader.state_dict(), "weights.pt")


def test_certify_uses_the_test_part_and_writes_every_form(command, reader):
    printed = command(*flags())
    for phrase in ("the test part of bars.npz (30 images)", "in order: 0 0, 1 1, 2 2", "never saw"):
        assert phrase in printed
    certificate = pacsmooth.Certificate.read("results/holdout/certificate.json")
    claim = {"sigma": 0.25, "radii": certificate.radii, "confidence": 0.985}  # A first try gets half of δ.
    direct = pacsmooth.certify(reader, *studies.bars(30, seed=1), **claim)
    assert certificate.bound == pytest.approx(direct.bound)
    assert certificate.radii[-1] == 0.5
    assert pd.read_csv("results/holdout/certificate.csv")["bound"].tolist() == pytest.approx(direct.bound)
    assert Path("results/holdout/certificate.pdf").read_bytes().startswith(b"%PDF")
    assert Path("results/holdout/certificate.png").read_bytes().startswith(b"\x89PNG")
    assert "never saw" in command("show", "results/holdout")


def test_data_without_parts_are_all_used_and_brought_to_shape(command):
    images, labels = studies.bars(40, channels=3, side=24)
    np.savez("all.npz", images=images, labels=labels)
    printed = command(*flags(data="all.npz", resize="12 12", channels="1", radii="0 2", out="a/b.json"))
    assert "all of all.npz (40 images)" in printed
    assert "Warning: The bound is 1 from radius 2" in printed
    record = json.loads(Path("a/b.json").read_text())
    assert (record["n"], record["bound"][1]) == (40, 1)
    assert record["bound"][0] < 0.2


def test_a_named_set_gives_its_test_part_in_the_shape_asked_for(command, monkeypatch):
    def fetch(name, data_dir, scratch):
        assert (name, data_dir) == ("fashion_mnist", Path("sets"))
        parts = (Examples(*studies.bars(count, channels=3, side=24)) for count in (50, 20))
        return Dataset(*parts, ("a", "b", "c"), Preprocessing(3, 24, 24, False))

    monkeypatch.setattr("pacsmooth.data.official.fetching.fetch", fetch)
    printed = command(*flags(data="fashion_mnist", data_dir="sets", resize="12 12", channels="1", radii="0"))
    assert "the test part of Fashion-MNIST (20 images)" in printed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"out": "net.py/below"}, "Cannot write"),
        ({"weights": None}, "needs its trained weights"),
        ({"weights": "absent.pt"}, "no file absent.pt"),
        ({"model": "weights.pt"}, "--weights goes with"),
        ({"model": "weights.pt", "weights": None}, "A state dict goes to --weights"),
        ({"model": "absent:build"}, "needs absent.py"),
        ({"model": "net:built"}, "Did you mean 'build'"),
        ({"weights": "net.py"}, "neither safetensors nor"),
        ({"data": "few.npz"}, "Too few examples"),
        ({"trials": "31"}, "at most 30 trials"),
        ({"sigma": "-1"}, "'sigma'"),
        ({"resize": "8 8"}, "size mismatch for 1.weight"),
    ],
)
def test_mistakes_are_refused_and_leave_nothing(command, changes, message):
    np.savez("few.npz", **dict(zip("xy", studies.bars(9), strict=True)))
    assert message in command(*flags(**changes), fails=True)
    assert not Path("results").exists()


@pytest.mark.parametrize(
    "save",
    [
        lambda state: save_file(state, "file"),
        lambda state: torch.save(state, "file", _use_new_zipfile_serialization=False),
        lambda state: torch.save({"epoch": 3, "state_dict": state}, "file"),
        lambda state: torch.save({"model": {f"module._orig_mod.{k}": v for k, v in state.items()}}, "file"),
    ],
)
def test_the_usual_weights_files_load(reader, save):
    save(reader.state_dict())
    network = nn.Sequential(nn.Flatten(), nn.Linear(144, 3))
    load_weights(network, Path("file"))
    assert hash_state(network) == hash_state(reader)


def test_tied_weights_load_from_safetensors():
    saved, network = (nn.Sequential(*[nn.Linear(2, 2)] * 2) for _ in range(2))
    save_model(saved, "tied.safetensors")
    load_weights(network, Path("tied.safetensors"))
    assert hash_state(network) == hash_state(saved)


class Marker:
    """An object whose unpickling would create the file "marker"."""

    def __reduce__(self):
        return open, ("marker", "w")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda net: torch.save({"x": Marker()}, "file"), "pickled .*open"),
        (lambda net: torch.save({"args": argparse.Namespace()}, "file"), "pickled argparse.Namespace"),
        (lambda net: torch.save(net, "file"), r"pickled torch.*Sequential.*state_dict\(\)"),
        (lambda net: torch.jit.script(net).save("file"), r"TorchScript.*state_dict\(\)"),
        (lambda net: torch.save({"epoch": 3}, "file"), "no state dict"),
        (lambda net: torch.save({"1.bias": net[1].bias, "x": net[1].bias}, "file"), "lacks '1.weight'.*'x'"),
        (lambda net: Path("file").write_bytes(b"\xff" * 8 + b"{"), "damaged"),
        (lambda net: Path("file").touch(), "damaged"),
    ],
)
def test_other_weights_files_are_refused_and_run_nothing(command, reader, save, message):
    save(reader)
    with pytest.raises(ValueError, match=message):
        load_weights(reader, Path("file"))
    command(*flags(model="file", weights=None), fails=True)
    assert not Path("marker").exists()


def test_votes_reach_the_certificate(command):
    assert "commonest of 15 votes" in command(*flags(votes="15", radii="0"))
    assert pacsmooth.Certificate.read("results/holdout/certificate.json").votes == 15
    assert "odd" in command(*flags(votes="4"), fails=True)


def written(path="results/holdout/certificate.json"):
    """Return the JSON of a certificate that the command wrote."""
    return json.loads(Path(path).read_text())


def test_the_results_folder_verifies_predicts_and_exports(command):
    printed = command(*flags(radii="0 0.25", trials="20", max_bound="0.01"), fails=True)
    assert "20 trials will take about" in printed
    assert "Trials tested 20 of the 30 examples" in printed
    assert "above --max-bound 0.01" in printed
    assert "run again" in command("verify", "results/holdout", "--replay", "--data", "bars.npz")
    images, labels = studies.bars(3)
    found = pacsmooth.load("results/holdout").predict(images, votes=100)
    assert [each.label for each in found] == labels.tolist()
    page = Path("results/holdout/report.html").read_text()
    assert all(html.escape(note) in page for note in written()["notes"])
    assert hashlib.sha256(Path("weights.pt").read_bytes()).hexdigest() in page
    assert not list(Path("results").rglob("*.npy"))
    command("export", "results/holdout", "--data", "bars.npz", "--out", "shipped")
    assert written("shipped/certificate.json")["bound"][0] < 0.3


def test_certify_resumes_after_an_interrupt(command, monkeypatch):
    monkeypatch.setattr("pacsmooth.runs.trained_model.log_estimated_cost", lambda *_: None)
    monkeypatch.setattr("pacsmooth.reports.companions._picture_companions", lambda *_: {})
    arguments, finished, advance = flags(radii="0", sigma="4"), [], Progress.advance

    def interrupt(progress, n=1):
        if progress.label.startswith("trials"):
            finished.append(advance(progress, n))
            if len(finished) == 10:
                os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(Progress, "advance", interrupt)
    assert "Stopped" in command(*arguments, fails=True)
    assert "Resuming" in command(*arguments)
    assert len(finished) == 30
    command(*arguments, "--out", "whole.json")
    assert written()["forward_passes"] == written("whole.json")["forward_passes"]
    assert "Verified" in command("verify", "whole.json")
    with pytest.raises(ValueError, match="or name it with --trust"):
        pacsmooth.load("whole.json")
    assert pacsmooth.load("whole.json", trust="net:build").sigma == 4
    Path("whole.evidence").rename("moved")
    Path("whole.evidence").symlink_to("moved")
    assert "is a link" in command("verify", "whole.json", fails=True)


@pytest.mark.parametrize(
    ("mine", "changes"),
    [
        ("x.pdf", {}),
        ("x.csv", {"data": "~/x.csv"}),
        ("x.evidence/weights.pt", {"weights": "x.evidence/weights.pt"}),
    ],
)
def test_none_of_the_users_files_is_replaced(command, monkeypatch, tmp_path, mine, changes):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path(mine).parent.mkdir(exist_ok=True)
    Path(mine).write_text("mine")
    assert "would overwrite" in command(*flags(out="x.json", **changes), fails=True)


def test_sigma_is_searched_on_examples_that_are_then_left_out(command, monkeypatch):
    seen, open_ballots = {"sigma search": set(), "other": set()}, Voter.open

    def spy(voter, ballots):
        if (first := ballots[0].noise.path[0]) != "probe":
            seen.get(first, seen["other"]).add(voter.images[ballots[0].example].tobytes())
        open_ballots(voter, ballots)

    monkeypatch.setattr(Voter, "open", spy)
    arguments = flags(sigma="0.01 0.25 30", radii="0 0.25")
    assert "σ=0.25 was the best" in command(*arguments, "--dry-run")
    assert not Path("results").exists()
    command(*arguments)
    assert (written()["sigma"], written()["n"], len(seen["sigma search"])) == (0.25, 24, 6)
    assert seen["sigma search"].isdisjoint(seen["other"])


def test_the_order_of_classes_can_be_given(command, reader):
    reader[1].weight.data = reader[1].weight.data[[2, 0, 1]]
    torch.save(reader.state_dict(), "weights.pt")
    assert "in order: 0 2, 1 0, 2 1" in command(*flags(classes="2 0 1", radii="0"))
    assert written()["bound"][0] < 0.2
    assert "do not name '1' exactly once" in command(*flags(classes="2 0 x"), fails=True)


def test_the_order_of_imagefolder():
    numbered = [str(number) for number in range(12)]
    classes, indices = reorder_classes(numbered, ["imagefolder"], np.arange(12))
    assert (classes[:4], indices[[2, 10]].tolist()) == (("0", "1", "10", "11"), [4, 2])
    assert "--classes imagefolder" in image_folder_note(numbered)
    assert image_folder_note(numbered[:10]) is None


def tiny_timm(folder):
    """Save a small timm model in the hub's layout, and return the network."""
    import timm

    network = timm.create_model("test_convnext", num_classes=4)
    config = {"architecture": "test_convnext", "num_classes": 4, "label_names": ["2", "x", "1", "0"]}
    config["pretrained_cfg"] = {"input_size": [3, 32, 32], "mean": [0.1, 0.2, 0.3], "std": [0.5] * 3}
    (folder / "config.json").write_text(json.dumps(config))
    save_model(network, folder / "model.safetensors")
    return network


def tiny_transformer(folder):
    """Save a small Hugging Face model with remote code that must not run, and return its forward pass."""
    from transformers import ResNetConfig, ResNetForImageClassification

    sizes = {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]}
    network = ResNetForImageClassification(ResNetConfig(id2label=dict(enumerate("2x10")), **sizes))
    network.config.auto_map = {"AutoModelForImageClassification": "remote.Model"}
    network.save_pretrained(folder)
    (folder / "remote.py").write_text("open('marker', 'w')")
    preprocessor = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5] * 3, "size": {"shortest_edge": 32}}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return lambda images: network.eval()(images).logits


@pytest.mark.parametrize("save", [tiny_timm, tiny_transformer])
def test_a_hubs_model_brings_its_size_normalisation_and_classes(command, save):
    (folder := Path("hub")).mkdir()
    network, images = save(folder), torch.rand(2, 1, 12, 12)
    command(*flags(model="hub", weights=None, radii="0", trials="2"))
    shutil.rmtree(folder)
    classifier = pacsmooth.load("results/holdout")
    assert (classifier.classes, classifier.preprocessing.shape) == (list("2x10"), (1, 12, 12))
    enlarged = nn.functional.interpolate(images, 32, mode="bilinear")
    expected = network((enlarged - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / 0.5)
    torch.testing.assert_close(classifier._model(images), expected)
    assert not Path("marker").exists()


def test_a_run_starts_from_a_checkpoint_and_certifies_on_the_unseen_part_alone(tmp_path, reader):
    run = {"model": "net:build", "checkpoint": "weights.pt", "data": "bars"}
    run |= {"prior": {"epochs": 1, "learning_rate": 1e-4}, "certify": {"radii": [0], "max_votes": 32}}

    def configure(**more):
        config = {"sources": {"bars": "bars.npz", "flat": "flat.npz"}, "runs": {"tuned": run | more}}
        Path("config.yaml").write_text(json.dumps(config))

    configure()
    with pytest.raises(ValueError, match="Say which data the trained weights never saw"):
        studies.plan_of(tmp_path)
    np.savez("flat.npz", **dict(zip("xy", studies.bars(40), strict=True)))
    configure(unseen="test", data="flat", prior={"epochs": 0})
    with pytest.raises(ValueError, match="a test part of its own"):
        studies.build(tmp_path, "tuned")
    configure(unseen="test", spared_examples=5)
    assert studies.plan_of(tmp_path).default_targets() == ["results/runs/tuned/certificate.json"]
    store, stage = studies.build(tmp_path, "tuned")
    split, found = artifacts.read_split(store, stage), studies.certificate(tmp_path, "tuned")
    assert (split["share"].tolist(), split["sample"].min() >= 200) == (list(range(200)), True)
    assert (found["n"], found["test"], found["bound"][0] < 0.25) == (25, None, True)
    moved = (read_prior(store, stage.prior).network[1].weight - reader[1].weight).abs().max()
    assert 0 < moved < 1e-3
