"""`pacsmooth certify`, and the weights files that it reads."""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import studies
import torch
from safetensors.torch import save_file, save_model
from torch import nn

import pacsmooth
from pacsmooth.data.dataset import Dataset, Examples, Preprocessing
from pacsmooth.nets.modules import hash_state
from pacsmooth.nets.weights import load_weights

NET = """
from torch import nn

def build(num_classes, in_channels, image_size):
    return nn.Sequential(nn.Flatten(), nn.Linear(in_channels * image_size[0] * image_size[1], num_classes))
"""
GIVEN = {"model": "net:build", "weights": "weights.pt", "data": "bars.npz", "sigma": "0.25"}


def flags(**changes):
    given = {f"--{key.replace('_', '-')}": value for key, value in (GIVEN | changes).items() if value}
    return ["certify", *(word for flag, value in given.items() for word in (flag, *value.split()))]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, reader):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(NET)
    studies.write_bars("bars.npz")
    torch.save(reader.state_dict(), "weights.pt")


def test_it_certifies_the_test_part_and_writes_every_form(command, reader):
    printed = command(*flags())
    for phrase in ("the test part of bars.npz (30 images)", "in order: 0 0, 1 1, 2 2", "never saw"):
        assert phrase in printed
    certificate = pacsmooth.Certificate.read("results/holdout/certificate.json")
    direct = pacsmooth.certify(reader, *studies.bars(30, seed=1), sigma=0.25, radii=certificate.radii)
    assert certificate.bound == direct.bound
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

    monkeypatch.setattr("pacsmooth.data.prepare.fetch", fetch)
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
