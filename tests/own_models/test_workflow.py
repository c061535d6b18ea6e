"""A user's own network, trained and certified by the workflow."""

import shutil
from contextlib import chdir

import pytest
import studies
import torch

import pacsmooth
from pacsmooth.jobs.job import build_as_planned, step_function_of
from pacsmooth.steps.networks import read_model, read_prior
from pacsmooth.store.run import Run
from pacsmooth.store.store import Store

AWKWARD = """
import torch
from torch import nn
from widths import WIDTH

class Net(nn.Module):
    def __init__(self, num_classes, in_channels):
        super().__init__()
        self.frozen = nn.Conv2d(in_channels, 4, 3, 3).requires_grad_(False)
        self.norm = nn.BatchNorm2d(4)
        self.first, self.tied, self.unused = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.tied.weight = self.first.weight
        self.head = nn.Linear(WIDTH, num_classes)

    def forward(self, x):
        x = self.norm(self.frozen(x)).view(len(x), -1)
        return self.head(self.tied(self.first(x).relu()))
"""
WRAPPED = """
from torch import nn
from torchvision.models import resnet18

def build(num_classes, in_channels):
    return nn.Sequential(nn.Conv2d(in_channels, 3, 1), resnet18(num_classes=num_classes))
"""
LEARNING = """
import torch
from torch import nn

class Stubborn(nn.BatchNorm2d):
    def train(self, mode=True):
        return self

class Averaging(nn.Module):
    mean = 0

    def forward(self, x):
        self.mean = 0.9 * self.mean + 0.1 * x.mean().item()
        return x - self.mean

class Hidden(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Conv2d(1, 1, 1)]

    def forward(self, x):
        return self.layers[0](x)

def build():
    return nn.Sequential({layer}, nn.Flatten(), nn.Linear(144, 3))
"""


def own_study(folder, files, **run):
    """Write a study with these source files and one run named "own", and return its folder."""
    studies.new_study(folder, runs={"own": {"data": "mnist", **run}})
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Return (folder, store, run) of a built study whose network has tied, frozen and unused weights."""
    files = {"net.py": AWKWARD, "widths.py": "WIDTH = 64"}
    run = {"data": "cifar10", "model": "net:Net", "sigma": 0.25, "prior": {"epochs": 12}}
    folder = own_study(tmp_path_factory.mktemp("awkward"), files, **run)
    studies.write_bars(folder / "colour-bars.npz", channels=3)
    return folder, *studies.build(folder, "own")


def test_tied_frozen_and_unused_weights_and_a_view_train_and_certify(awkward):
    assert studies.certificate(awkward[0], "own")["bound"][0] < 0.5


def test_only_the_gaussian_learns_from_the_sample(awkward):
    folder, store, run = awkward
    prior, posterior = (
        read_prior(store, run.prior, folder),
        read_model(store, Run.of(run).posterior, folder),
    )
    assert 0 < posterior.exact_kl() == pytest.approx(studies.certificate(folder, "own")["kl"])
    assert {"frozen.weight", "tied.weight"}.isdisjoint(posterior.shapes)
    # 12 epochs of 5 batches, and none of the posterior's.
    assert prior.network.norm.num_batches_tracked == 60
    torch.testing.assert_close(posterior.network.state_dict(), prior.network.state_dict(), rtol=0, atol=0)

    images, weights = torch.rand(2, 3, 12, 12), posterior.sample()
    prior.network.load_state_dict(posterior.split_by_name(weights), strict=False)
    torch.testing.assert_close(posterior(images, weights), prior(images))


@pytest.mark.parametrize("file", ["net.py", "widths.py"])
def test_an_edit_changes_the_stage_and_a_move_does_not(awkward, tmp_path, file):
    folder, _, run = awkward
    with chdir(moved := shutil.copytree(folder, tmp_path / "moved")):
        assert studies.plan_of(moved).run("own").id == run.id
        original = (moved / file).read_text()
        (moved / file).write_text(f"# A comment.\n{original}")
        assert studies.plan_of(moved).run("own").id == run.id
        (moved / file).write_text(original.replace("64", "32").replace("relu", "tanh"))
        assert studies.plan_of(moved).run("own").prior.id != run.prior.id
        with pytest.raises(ValueError, match="model net:Net has changed"):
            build_as_planned(
                Store(moved / "results/store"), Run.of(run).posterior, step_function_of(Run.of(run).posterior)
            )


@pytest.mark.parametrize(
    ("model", "data"), [("torchvision.models:resnet18", "cifar10"), ("net:build", "mnist")]
)
def test_a_resnet_works(tmp_path, model, data):
    few = {"radii": [0], "trials": 2, "test_trials": 0, "holdout_trials": 0, "max_votes": 16}
    run = {"train": {"radius": 0.5, "noise_draws": 1}, "prior": {"epochs": 1, "share": 0.5}, "certify": few}
    folder = own_study(tmp_path, {"net.py": WRAPPED}, model=model, data=data, **run)
    studies.write_bars(folder / "bars.npz", 24)
    studies.write_bars(folder / "colour-bars.npz", 24, channels=3)
    studies.build(folder, "own")
    classifier = pacsmooth.load(folder / "results/runs/own")
    assert classifier.certificate.kl > 0
    assert classifier.certificate.forward_passes > 0


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("Stubborn(1)", "changes its own state"),
        ("nn.BatchNorm2d(1, track_running_stats=False)", "rest of the batch"),
        ("Averaging()", "different outputs"),
        ("Hidden()", "not among its submodules"),
    ],
)
def test_what_would_escape_the_kl_is_refused_before_training(tmp_path, layer, message):
    folder = own_study(tmp_path, {"net.py": LEARNING.format(layer=layer)}, model="net:build")
    with pytest.raises(ValueError, match=message):
        studies.build(folder, "own")
    assert not list(folder.glob("results/store/prior/*/history.csv"))
