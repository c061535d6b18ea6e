import copy
import math

import mpmath
import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence

from pacsmooth import Posterior
from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.divergence import gaussian_kl


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.Dropout(), nn.Flatten(), nn.Linear(12, 2))


@pytest.mark.parametrize("std", [1e-6, 0.01, 30])
def test_it_starts_at_its_prior_and_draws_from_it(model, std):
    posterior = Posterior(model, std)
    assert 0 <= posterior.exact_kl() < 1e-9
    draws = (torch.stack([posterior.sample() for _ in range(300)]) - posterior.prior_mean).detach() / std
    assert draws.mean() == pytest.approx(0, abs=0.03)
    assert draws.std() == pytest.approx(1, abs=0.03)


def test_the_kl_is_torchs(model):
    posterior = Posterior(model, 0.05)
    with torch.no_grad():
        for parameter in (posterior.mean, posterior.rho):
            parameter += 0.1 * torch.randn_like(parameter)
        prior = Normal(posterior.prior_mean.double(), 0.05)
        truth = kl_divergence(Normal(posterior.mean.double(), posterior.std.double()), prior).sum().item()
        assert posterior.exact_kl() == pytest.approx(truth, rel=1e-7)
        assert posterior.kl().item() == pytest.approx(truth, rel=1e-4)


def test_the_kl_of_millions_of_barely_moved_weights_is_exact():
    mean, std, n = np.float32(3e-6), np.float32(0.010003), 3_000_000
    with mpmath.workdps(40):
        shift, ratio = (mpmath.mpf(float(value)) / mpmath.mpf(0.01) for value in (mean, std))
        truth = float(n * ((shift**2 + ratio**2 - 1) / 2 - mpmath.log(ratio)))
    assert gaussian_kl(np.full(n, mean), np.full(n, std), np.zeros(n, np.float32), 0.01) == pytest.approx(
        truth, rel=1e-10
    )


@pytest.mark.parametrize(("mean", "std"), [(math.nan, 1), (math.inf, 1), (0, 0), (0, -1)])
def test_a_broken_posterior_has_an_infinite_kl(mean, std):
    assert gaussian_kl(np.array([mean]), np.array([std]), np.zeros(1), 1) == math.inf


def test_training_touches_neither_the_callers_model_nor_the_frozen_state(model):
    model[0].requires_grad_(False)
    before = copy.deepcopy(model.state_dict())
    posterior = Posterior(model, 0.1).train()
    optimizer = torch.optim.SGD(posterior.parameters(), 0.1)
    posterior(torch.rand(8, 1, 4, 4)).square().sum().backward()
    optimizer.step()
    assert list(posterior.shapes) == ["1.weight", "1.bias", "4.weight", "4.bias"]
    assert posterior.exact_kl() > 0
    assert model.training
    for network in (model, posterior.network):
        assert all(torch.equal(value, before[name]) for name, value in network.state_dict().items())


@pytest.mark.parametrize(
    "cheat",
    [
        lambda posterior: posterior.network.train()(torch.rand(8, 1, 4, 4)),
        lambda posterior: posterior.prior_mean.add_(1),
        lambda posterior: setattr(posterior, "prior_std", 0.2),
    ],
)
def test_learning_outside_the_kl_is_refused(model, cheat):
    posterior = Posterior(model, 0.1)
    cheat(posterior)
    with pytest.raises(ValueError, match="the KL does not pay"):
        posterior.exact_kl()


@pytest.mark.parametrize("std", [0, -1, math.nan, math.inf])
def test_a_bad_width_is_refused(model, std):
    with pytest.raises(ValueError, match="std"):
        Posterior(model, std)


def test_a_layer_used_twice_has_one_draw_and_keeps_its_prior():
    layer = nn.Linear(1, 1, bias=False)
    posterior = Posterior(nn.Sequential(layer, layer), 0.1)
    assert posterior(torch.ones(1, 1), torch.tensor([3.0])).tolist() == [[0, 9]]
    assert posterior.exact_kl() < 1e-9


@pytest.mark.parametrize("std", ["wide", {"head": 0.1}, [0.1], None, True, torch.ones(2)])
def test_a_width_of_the_wrong_type_is_named(model, std):
    with pytest.raises(InputError, match="'std'"):
        Posterior(model, std)


@pytest.mark.parametrize("std", [np.float32(0.5), torch.tensor(0.5), 1 / 2])
def test_any_kind_of_number_is_a_width(model, std):
    assert Posterior(model, std).prior_std == 0.5


def test_the_kl_over_some_layers_is_mpmaths(model):
    """The bias keeps the fan-in of its undrawn matrix, and a width for an undrawn layer is no fault."""
    posterior = Posterior(model, 0.3, layers=["1", "4.bias"], fan_in=True, layer_std={"0": 9, "1.bias": 0.02})
    widths = {"1.weight": 0.3 / mpmath.sqrt(3), "1.bias": mpmath.mpf(0.02), "4.bias": 0.3 / mpmath.sqrt(12)}
    with torch.no_grad():
        for parameter in (posterior.mean, posterior.rho):
            parameter += 0.1 * torch.randn_like(parameter)
    layers = posterior.layers()
    assert list(layers) == list(widths)
    with mpmath.workdps(40):
        truth = mpmath.fsum(
            mpmath.log(width / std)
            + (mpmath.mpf(std) ** 2 + (mpmath.mpf(mean) - centre) ** 2) / (2 * width**2)
            - 0.5
            for name, width in widths.items()
            for mean, std, centre in zip(
                layers[name].mean.tolist(),
                layers[name].std.tolist(),
                model.state_dict()[name].tolist(),
                strict=True,
            )
        )
    assert truth <= posterior.exact_kl() == pytest.approx(float(truth), rel=1e-10)
    assert posterior.kl().item() == pytest.approx(float(truth), rel=1e-4)


def test_the_other_layers_stay_as_the_prior_has_them(model):
    posterior, images = Posterior(model, 1, layers="4"), torch.rand(5, 1, 4, 4)
    draw = posterior.sample()
    drawn = copy.deepcopy(model).eval()
    drawn.load_state_dict(posterior.split_by_name(draw), strict=False)
    assert (len(draw), all(weight.requires_grad for weight in model.parameters())) == (26, True)
    assert torch.allclose(posterior(images, draw), drawn(images), atol=1e-5)
    with pytest.raises(InputError, match=r"In `layers`, 'head' matches no weight. The layers are: 0, 1, 4\."):
        Posterior(model, layers=["head"])
