"""The whole chain, from votes to a bound, in the worst case: vote probabilities exactly on a threshold."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom, norm

from pacsmooth.stats.bounds import algorithm1_bounds, algorithm1_losses, holdout_bounds, sequential_bounds
from pacsmooth.stats.design import design
from pacsmooth.stats.thresholds import false_pass_chance

RADII = [0, 0.25, 0.5]
TAUS = norm.cdf(np.array(RADII) / 0.5)
# A fifth of the pairs sit on each threshold, and the rest are always right.
POPULATION, TRUE_LOSS = [*TAUS, 1, 1], np.array([0.2, 0.4, 0.6])
DELTA, REPEATS = 0.1, 300


def simulate_losses(schedule, probabilities, rng):
    """Simulate the schedule's trials with these vote probabilities, and return the losses at each radius."""
    ids = np.arange(schedule.total_trials)
    counts = schedule.run(ids, lambda positions, votes: rng.binomial(votes, probabilities[positions]))
    return schedule.losses(ids, counts)


def assert_covers(misses):
    """Assert that in each column the bounds miss the truth no more often than DELTA plausibly allows."""
    assert np.max(np.sum(misses, axis=0)) <= binom.isf(1e-3, len(misses), DELTA)


@pytest.mark.parametrize("r", range(3))
def test_false_passes_happen_at_the_computed_rate(r):
    trials = 40_000
    schedule = design(0.5, RADII, trials, alpha=0.1, max_votes=128)
    patient = replace(schedule, give_up_below=((0,) * len(schedule.looks),) * 3)
    chance = false_pass_chance(RADII[r] / 0.5, schedule.looks, schedule.pass_at[r])
    low, high = binom.interval(0.9999, trials, chance)
    passes = [
        trials - simulate_losses(s, np.full(trials, TAUS[r]), np.random.default_rng(r))[r]
        for s in (patient, schedule)
    ]
    assert 0.07 < chance <= 0.1
    assert low <= passes[0] <= high
    assert passes[1] <= high


@pytest.mark.parametrize("simultaneous", [False, True])
def test_nested_trials_cover_the_true_loss(simultaneous):
    # Large alphas, so that a bound without the division by 1 − alpha misses most of the time.
    schedule = design(0.5, RADII, [1500, 700, 400], alpha=[0.3, 0.2, 0.25], max_votes=[48, 100, 256])
    settings = {
        "trials": schedule.trials,
        "alpha": schedule.alpha,
        "radii": RADII,
        "simultaneous": simultaneous,
    }
    rng, samples = np.random.default_rng(1), []
    for _ in range(REPEATS):
        losses = simulate_losses(schedule, rng.choice(POPULATION, schedule.total_trials), rng)
        bounds = sequential_bounds(losses=losses, kl=0, n=1000, delta=0.01, delta_sampling=DELTA, **settings)
        assert bounds.sample == holdout_bounds(losses=losses, delta=DELTA, **settings).bound
        samples.append(bounds.sample)
    misses = np.array(samples) < TRUE_LOSS
    assert_covers(misses.any(axis=1) if simultaneous else misses)
    assert (np.mean(samples, axis=0) < 1.4 * TRUE_LOSS).all()


def test_algorithm1_covers_the_true_loss():
    draws, n, votes, alpha = 400, 5, 200, 0.3
    settings = {"draws": draws, "n": n, "alpha": alpha, "kl": 0, "delta": 0.01, "radii": RADII}
    settings |= {"delta_sampling": DELTA / 2, "delta_votes": DELTA / 2, "simultaneous": False}
    rng, misses = np.random.default_rng(2), []
    for _ in range(100):
        # One weight draw decides all its examples alike: the case that the division by `draws` pays for.
        right = rng.binomial(votes, rng.choice(POPULATION, (draws, 1)), (draws, n))
        losses = algorithm1_losses(right, votes, 0.5, RADII, alpha)
        misses.append(np.array(algorithm1_bounds(losses=losses, **settings).sample) < TRUE_LOSS)
    assert_covers(misses)
