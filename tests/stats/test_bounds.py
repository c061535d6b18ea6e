"""The three certificates' formulas, against independent computations with SciPy."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import rel_entr
from scipy.stats import beta, norm

from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.bounds import algorithm1_bounds, algorithm1_losses, holdout_bounds, sequential_bounds

CURVE = {"radii": [0, 0.5], "simultaneous": False, "delta": 0.01}
HOLDOUT = CURVE | {"losses": [30, 100], "trials": [1000, 400], "alpha": [0.01, 0.05]}
SEQUENTIAL = HOLDOUT | {"kl": 10.0, "n": 30_000, "delta_sampling": 0.02}
ALGORITHM1 = CURVE | {"losses": [900, 9000], "draws": 30, "n": 1000, "alpha": 0.001, "kl": 10.0}
ALGORITHM1 |= {"delta_sampling": 0.015, "delta_votes": 0.005}
CERTIFIERS = [(sequential_bounds, SEQUENTIAL), (holdout_bounds, HOLDOUT), (algorithm1_bounds, ALGORITHM1)]


def scipy_kl_inverse(qs, c):
    """Return kl⁻¹(q, c) for each q, found by SciPy's root finder."""
    return [brentq(lambda p, q: rel_entr(q, p) + rel_entr(1 - q, 1 - p) - c, q, 1 - 1e-15, (q,)) for q in qs]


def trial_limits(delta):
    """Return SciPy's values of CP(k, T, δ)/(1 − α) for the two radii of HOLDOUT."""
    return [beta.isf(delta, 31, 970) / 0.99, beta.isf(delta, 101, 300) / 0.95]


def test_sequential_formula():
    bounds = sequential_bounds(**SEQUENTIAL)
    assert bounds.empirical == pytest.approx([0.03 / 0.99, 0.25 / 0.95])
    assert bounds.sample == pytest.approx(trial_limits(0.02))
    assert bounds.bound == pytest.approx(
        scipy_kl_inverse(trial_limits(0.02), (10 + math.log(200 * 30_000**0.5)) / 30_000)
    )
    assert str(bounds.confidence) == "0.97"


def test_holdout_formula():
    bounds = holdout_bounds(**HOLDOUT)
    assert bounds.bound == bounds.sample == pytest.approx(trial_limits(0.01))
    assert bounds.confidence == 0.99


def test_algorithm1_formula():
    bounds = algorithm1_bounds(**ALGORITHM1)
    extra = 0.001 + math.sqrt(2 * 0.001 * 0.999 * math.log(200) / 30_000) + math.log(200) / 90_000
    sample = scipy_kl_inverse([0.03 + extra, 0.3 + extra], math.log(2 / 0.015) / 30)
    assert bounds.empirical == pytest.approx([0.03 + extra, 0.3 + extra])
    assert bounds.sample == pytest.approx(sample)
    assert bounds.bound == pytest.approx(scipy_kl_inverse(sample, (10 + math.log(200 * 1000**0.5)) / 1000))
    assert str(bounds.confidence) == "0.97"


@pytest.mark.parametrize(("bounds", "settings"), CERTIFIERS)
def test_simultaneous_divides_every_delta(bounds, settings):
    halved = {name: value / 2 for name, value in settings.items() if name.startswith("delta")}
    together = bounds(**settings | {"simultaneous": True})
    assert together.bound == pytest.approx(bounds(**settings | halved).bound, rel=1e-12)
    assert together.confidence == bounds(**settings).confidence


@pytest.mark.parametrize(("bounds", "settings"), CERTIFIERS)
def test_only_simultaneous_bounds_borrow_from_a_larger_radius(bounds, settings):
    descending = settings | {"radii": [0.5, 0]}
    alone, together = bounds(**descending).bound, bounds(**descending | {"simultaneous": True}).bound
    assert alone[0] < alone[1]
    assert alone[0] < together[0] == together[1]


def test_nothing_known_gives_one():
    assert sequential_bounds(**SEQUENTIAL | {"kl": math.inf}).bound == (1, 1)
    assert algorithm1_bounds(**ALGORITHM1 | {"kl": math.inf}).bound == (1, 1)
    assert algorithm1_bounds(**ALGORITHM1 | {"losses": [30_000] * 2}).bound == (1, 1)
    lost = sequential_bounds(**SEQUENTIAL | {"losses": np.array([1000, 400])})
    assert lost.empirical == lost.sample == lost.bound == (1, 1)


@pytest.mark.parametrize(("bounds", "settings"), CERTIFIERS)
def test_bad_input_is_refused(bounds, settings):
    changes = [
        ("losses", [1]),
        ("losses", [-1, 0]),
        ("losses", [0, 10**6]),
        ("losses", [0.5, 1]),
        ("radii", []),
    ]
    changes += [("delta", 0), ("delta", math.nan), ("delta_sampling", 0.995), ("delta_votes", 0), ("n", 0)]
    changes += [("kl", -1.0), ("kl", math.nan), ("draws", 0), ("alpha", np.multiply(settings["alpha"], 0))]
    for name, value in changes:
        if name in settings:
            with pytest.raises(InputError):
                bounds(**settings | {name: value})


def test_algorithm1_losses_match_certify_for_every_count():
    votes, radii = 500, [0, 0.3, 1.0, 1.5]
    for right in range(-1, votes + 1):
        lower = beta.ppf(0.001, right, votes - right + 1) if right > 0 else 0
        expected = [int(lower <= 0.5 or 0.5 * norm.ppf(lower) < radius) for radius in radii]
        assert algorithm1_losses([right], votes, 0.5, radii, 0.001).tolist() == expected
    assert algorithm1_losses([[-1, 500], [400, 500]], votes, 0.5, radii, 0.001).tolist() == [1, 1, 2, 4]


@pytest.mark.parametrize("right", [[-2], [101], [50.0]])
def test_algorithm1_losses_refuse_impossible_counts(right):
    with pytest.raises(InputError):
        algorithm1_losses(right, 100, 0.5, [0], 0.001)
