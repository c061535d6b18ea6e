import numpy as np
import pytest
import studies
import torch
from torch import nn

from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.sections import Train
from pacsmooth.steps.networks import read_prior
from pacsmooth.training.batch_norm import regather

IMAGES = np.random.default_rng(0).integers(256, size=(4000, 1, 1, 2), dtype=np.uint8)
TRAIN = Train(sigma=0.5, batch_size=200)


def test_the_statistics_are_those_of_noisy_images_without_dropout():
    network = nn.Sequential(nn.Flatten(), nn.Dropout(0.5), nn.BatchNorm1d(2))
    network[2].running_mean.fill_(100)
    regather(network.train(), IMAGES, TRAIN, Stream((0,)))
    # A uniform pixel has the mean 1/2 and the variance 1/12.
    assert network[2].running_mean.tolist() == pytest.approx([1 / 2] * 2, abs=0.03)
    assert network[2].running_var.tolist() == pytest.approx([1 / 12 + 0.5**2] * 2, abs=0.03)
    assert not any(layer.training for layer in network.modules())


def test_a_frozen_part_keeps_its_statistics():
    frozen = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(2)).requires_grad_(False)
    network = nn.Sequential(frozen, nn.BatchNorm1d(2))
    regather(network, IMAGES, TRAIN, Stream((0,)))
    assert torch.equal(frozen[1].running_mean, torch.zeros(2))
    assert network[1].running_mean.min() > 0.4


def test_the_setting_reaches_the_stored_prior(tmp_path):
    def variance(regather):
        prior = {"dropout": 0.5, "epochs": 8, "regather": regather}
        store, run = studies.build(studies.new_study(tmp_path, prior=prior), "cifar10_plain")
        network = read_prior(store, studies.first_of(run, "prior"))
        return next(each for each in network.modules() if isinstance(each, nn.BatchNorm2d)).running_var.mean()

    # Dropping half of the values and doubling the rest doubles their mean square.
    assert variance(True) < 0.6 * variance(False)
