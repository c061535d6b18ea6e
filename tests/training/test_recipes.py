"""The defaults for a user's own data: flips, epochs, and the parts of a pretrained network that are kept."""

import gzip

import numpy as np
import pictures
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from pacsmooth.nets.fine_tuning import drop_last_stage
from pacsmooth.nets.loading.weights import load_weights
from pacsmooth.planning.study import Study
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.sections import Prior
from pacsmooth.training.augment import automatic_warp, classes_survive_mirroring


def settings_of(**run):
    return Study({"sources": {"own": "own"}, "runs": {"own": run}, "figures": {}}).runs["own"]


def test_photos_are_flipped_unless_one_class_has_a_direction():
    images, labels = pictures.photos(500), np.arange(500) % 10
    assert classes_survive_mirroring(images, labels)
    images[labels == 3, :, :, :12] //= 4
    assert not classes_survive_mirroring(images, labels)
    assert not classes_survive_mirroring(images[:10], labels[:10])


@pytest.mark.parametrize("count", [60, 3000])
def test_digits_are_not_flipped(shared_data, count):
    images, labels = (
        np.frombuffer(gzip.decompress((shared_data / "mnist" / name).read_bytes()), np.uint8, offset=header)
        for name, header in {"t10k-images-idx3-ubyte.gz": 16, "t10k-labels-idx1-ubyte.gz": 8}.items()
    )
    assert not classes_survive_mirroring(images.reshape(-1, 1, 28, 28)[:count], labels[:count])


def test_warps_fade_out_as_the_images_become_many():
    assert [automatic_warp(count) for count in (100, 10_000, 40_000, 10**6)] == pytest.approx(
        [0.15, 0.1, 0, 0]
    )


def test_fewer_examples_get_more_epochs_unless_the_user_names_them():
    prior = settings_of().prior
    assert [prior.epochs_on(count) for count in (10**6, 40_000, 2500, 400, 10)] == [10, 10, 40, 100, 100]
    assert settings_of(prior={"epochs": 3}).prior.epochs_on(100) == 3
    assert Prior().epochs_on(100) == 100


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ({}, ("auto", False, "auto")),
        ({"recipe": "tuned"}, (None, False, False)),
        ({"model": "net:build"}, (None, False, "auto")),
        ({"model": "timm/resnet18", "unseen": "train"}, (64, True, "auto")),
        ({"model": "timm/resnet18", "unseen": "train", "recipe": "tuned"}, (None, False, False)),
        ({"model": "timm/resnet18", "unseen": "all", "prior": {"epochs": 0}}, (None, False, False)),
        (
            {"model": "torchvision.models:resnet18", "checkpoint": "w.pt", "unseen": "train"},
            (64, True, "auto"),
        ),
        ({"model": "net:build", "checkpoint": "w.pt", "unseen": "train"}, (None, False, "auto")),
    ],
)
def test_only_a_network_that_allows_it_gets_another_size_or_loses_a_stage(run, expected):
    settings = settings_of(**run)
    assert (settings.input_size, settings.drop_stage, settings.prior.flip) == expected


@pytest.mark.parametrize(
    ("make", "dropped"),
    [
        (lambda: torchvision.models.resnet18(num_classes=3), "layer4."),
        (lambda: timm.create_model("regnetx_002", num_classes=3), "s4."),
        (lambda: timm.create_model("test_convnext", num_classes=3), None),
        (lambda: timm.create_model("test_efficientnet", num_classes=3), None),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(3 * 64 * 64, 3)), None),
    ],
)
def test_the_last_stage_is_dropped_only_where_the_network_still_runs(make, dropped):
    network = make()
    names = list(network.state_dict())
    drop_last_stage(network, (3, 64, 64))
    assert list(network.state_dict()) == [
        name for name in names if not (dropped and name.startswith(dropped))
    ]
    assert network(torch.zeros(2, 3, 64, 64)).shape == (2, 3)


def test_fine_tuning_takes_a_checkpoint_with_another_head_but_no_other_difference(tmp_path):
    def make(hidden, classes):
        return nn.Sequential(nn.Linear(4, hidden), nn.Linear(hidden, classes))

    saved, network, file = make(5, 1000), make(5, 3), tmp_path / "weights.safetensors"
    save_file(saved.state_dict(), file)
    load_weights(network, file, may_lack=True, is_fine_tuned=True)
    assert torch.equal(network[0].weight, saved[0].weight)
    for other, is_fine_tuned in ((make(6, 3), True), (make(5, 3), False)):
        with pytest.raises(InputError, match="does not fit"):
            load_weights(other, file, may_lack=True, is_fine_tuned=is_fine_tuned)
