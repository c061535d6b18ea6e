"""Catoni's bound and the KL with widths by layer, against mpmath and simulation."""

import math

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import pacsmooth
from pacsmooth.stats.inequalities import CATONI_CONSTANTS, Inequality, catoni_bound
from pacsmooth.stats.widths import prior_widths


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.floats(0, 1),
    st.floats(0, 1e4),
    st.integers(1, 10**7),
    st.floats(1e-9, 0.4),
    st.sampled_from([CATONI_CONSTANTS, (0.3,)]),
)
def test_catonis_bound_is_never_below_mpmaths_and_barely_above(loss, kl, n, delta, constants):
    with mpmath.workdps(50):
        cost = (mpmath.mpf(kl) + mpmath.log(len(constants) / mpmath.mpf(delta))) / n
        truth = min(
            1,
            *((1 - mpmath.exp(-c * loss - cost)) / (1 - mpmath.exp(-c)) for c in map(mpmath.mpf, constants)),
        )
        assert truth <= catoni_bound(loss, kl, n, delta, constants) <= truth * (1 + 1e-12)


@pytest.mark.parametrize("constants", [CATONI_CONSTANTS, (0.4,)])
def test_catonis_bound_covers_a_posterior_that_picks_the_luckiest_of_many(constants):
    """The posterior is a point on one of 50 equally bad hypotheses, so its KL is ln 50."""
    risk, n, delta, worlds = 0.3, 200, 0.1, 2000
    losses = np.random.default_rng(0).binomial(n, risk, (worlds, 50)).min(1) / n

    def misses(kl):
        return np.mean([catoni_bound(loss, kl, n, delta, constants) < risk for loss in losses])

    assert misses(math.log(50)) <= delta
    assert misses(-math.log(len(constants))) > 2 * delta  # Without paying for either choice.


@pytest.mark.parametrize("answer", [math.nan, None, "low", 0.1, -1])
def test_an_inequality_that_gives_no_bound_is_refused(answer):
    with pytest.raises(ValueError, match="at least the loss"):
        Inequality("mine:own", lambda *_: answer)(0.2, 1, 100, 0.01)


def network():
    """Return a seeded network with a convolution, a BatchNorm and a dense layer."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 2))


# By hand: the convolution has 9 inputs, the norm has 4 channels, and the last layer is named.
WIDTHS = {"0.weight": 0.1, "0.bias": 0.1, "1.weight": 0.15, "1.bias": 0.15, "3.weight": 0.02, "3.bias": 0.5}


def test_the_kl_with_widths_by_layer_agrees_with_mpmath():
    posterior = pacsmooth.Posterior(network(), 0.3, layer_std={"3": 0.02, "3.b*": 0.5}, fan_in=True)
    assert posterior.exact_kl() < 1e-9
    with torch.no_grad():
        for each in (posterior.mean, posterior.rho):
            each += 0.1 * torch.randn_like(each)
    truths = {}
    with mpmath.workdps(40):
        for name, layer in posterior.layers().items():
            width = mpmath.mpf(WIDTHS[name])
            numbers = (
                map(mpmath.mpf, each.flatten().tolist()) for each in (layer.mean, layer.std, layer.prior_mean)
            )
            terms = (
                mpmath.log(width / std) + (std**2 + (mean - prior) ** 2) / (2 * width**2) - 0.5
                for mean, std, prior in zip(*numbers, strict=True)
            )
            truths[name] = float(mpmath.fsum(terms))
    assert {name: each.kl.item() for name, each in posterior.layers().items()} == pytest.approx(
        truths, rel=1e-4
    )
    total = math.fsum(truths.values())
    assert total <= posterior.exact_kl() <= total * (1 + 1e-10)
    assert posterior.kl().item() == pytest.approx(total, rel=1e-5)


def test_the_order_of_patterns_decides_nothing():
    shapes, patterns = {"ab": (2,)}, [("a*", 0.1), ("*b", 0.2)]
    assert prior_widths(shapes, 1, dict(patterns), False) == prior_widths(
        shapes, 1, dict(patterns[::-1]), False
    )


def test_a_pattern_that_matches_nothing_is_refused_with_the_layers():
    with pytest.raises(ValueError, match=r"'haed' matches no weight\. The layers are: 0, 1, 3\."):
        pacsmooth.Posterior(network(), layer_std={"haed": 0.1})


def test_a_width_that_is_changed_afterwards_voids_the_kl():
    posterior = pacsmooth.Posterior(network(), fan_in=True)
    posterior._widths["0.weight"] = 1
    with pytest.raises(ValueError, match="prior or its frozen network has changed"):
        posterior.exact_kl()


@pytest.mark.parametrize("wrap", [lambda inner: inner, nn.Sequential])
def test_a_posterior_over_a_posterior_is_refused(wrap):
    with pytest.raises(ValueError, match="is a Posterior, or holds one"):
        pacsmooth.Posterior(wrap(pacsmooth.Posterior(network())))
