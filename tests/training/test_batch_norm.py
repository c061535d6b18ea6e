import numpy as np
import pytest
import studies
import torch
from torch import nn

from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.sections import Prior, Training
from pacsmooth.steps.networks import read_prior
from pacsmooth.training.batch_norm import recompute_statistics
from pacsmooth.training.learners import PriorLearner
from pacsmooth.training.losses import cross_entropy
from pacsmooth.training.trainer import Trainer

IMAGES = np.random.default_rng(0).integers(256, size=(4000, 1, 1, 2), dtype=np.uint8)
TRAIN = Training(sigma=0.5, batch_size=200)


def test_the_statistics_are_those_of_noisy_images_without_dropout():
    network = nn.Sequential(nn.Flatten(), nn.Dropout(0.5), nn.BatchNorm1d(2))
    network[2].running_mean.fill_(100)
    recompute_statistics(network.train(), IMAGES, TRAIN, Stream((0,)))
    # A uniform pixel has the mean 1/2 and the variance 1/12.
    assert network[2].running_mean.tolist() == pytest.approx([1 / 2] * 2, abs=0.03)
    assert network[2].running_var.tolist() == pytest.approx([1 / 12 + 0.5**2] * 2, abs=0.03)
    assert not any(layer.training for layer in network.modules())


def test_a_frozen_part_keeps_its_statistics():
    frozen = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(2)).requires_grad_(False)
    network = nn.Sequential(frozen, nn.BatchNorm1d(2))
    recompute_statistics(network, IMAGES, TRAIN, Stream((0,)))
    assert torch.equal(frozen[1].running_mean, torch.zeros(2))
    assert network[1].running_mean.min() > 0.4


@pytest.mark.parametrize(("regather", "expected"), [(True, 1), (False, 4 / 11)])
def test_the_attack_in_training_meets_the_statistics_that_the_prior_will_have(regather, expected):
    """A noisy pixel has the variance 1/3. Dropout doubles its mean square, 7/12, and so makes that 11/12."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Dropout(0.5), nn.BatchNorm1d(2, affine=False), nn.Linear(2, 2))
    attacked = []
    network[2].register_forward_hook(
        lambda layer, given, output: None if layer.training else attacked.append(output.detach())
    )
    descent = Prior(epochs=4, regather=regather)
    train = Training(sigma=0.5, batch_size=200, radius=0.1, steps=1, noise_draws=1)
    learner, labels = PriorLearner(network, descent, cross_entropy), torch.arange(len(IMAGES)) % 2
    Trainer(learner, IMAGES, labels, train, descent, Stream((0,))).run("test", Checkpoint())
    assert torch.cat(attacked)[-len(IMAGES) :].var(0).tolist() == pytest.approx([expected] * 2, rel=0.1)


def test_the_setting_reaches_the_stored_prior(tmp_path):
    def variance(regather):
        prior = {"dropout": 0.5, "epochs": 8, "regather": regather}
        store, run = studies.build(studies.new_study(tmp_path, prior=prior), "cifar10_plain")
        network = read_prior(store, studies.first_of(run, "prior"))
        return next(each for each in network.modules() if isinstance(each, nn.BatchNorm2d)).running_var.mean()

    # Dropping half of the values and doubling the rest doubles their mean square.
    assert variance(True) < 0.6 * variance(False)
