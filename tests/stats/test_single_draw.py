"""The bound for one draw of the posterior."""

import numpy as np
import pytest
from scipy.stats import binom, kstest, norm

from pacsmooth.runtime.streams import Stream
from pacsmooth.stats.bounds import pac_bayes_bound
from pacsmooth.stats.divergence import draw_weights, gaussian_kl, log_density_ratio

MEAN, STD, PRIOR_MEAN = np.float32([0.3, -1, 2]), np.float32([0.1, 0.5, 1.5]), np.float32([0, -1, 1])


def test_draws_are_gaussian_and_follow_from_their_stream():
    mean, std = np.full((100, 100), 2, np.float32), np.full((100, 100), 3, np.float32)
    first, again, other = (draw_weights(mean, std, Stream((seed,))) for seed in (0, 0, 1))
    assert kstest(first.ravel(), norm(2, 3).cdf).pvalue > 0.001
    assert np.array_equal(first, again)
    assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.04


def test_the_ratio_is_that_of_the_densities_and_its_mean_is_the_kl():
    draws = [draw_weights(MEAN, STD, Stream((seed,))) for seed in range(2000)]
    ratios = np.array([log_density_ratio(draw, MEAN, STD, PRIOR_MEAN, 0.7) for draw in draws])
    truth = (norm.logpdf(draws, MEAN, STD.astype(float)) - norm.logpdf(draws, PRIOR_MEAN, 0.7)).sum(axis=1)
    assert np.all((truth <= ratios) & (ratios < truth + 1e-9))
    assert ratios.mean() == pytest.approx(gaussian_kl(MEAN, STD, PRIOR_MEAN, 0.7), abs=4 * ratios.std() / 44)


def test_the_bound_covers_a_draw_that_has_learned_its_sample_by_heart():
    """Labels are coin flips, so every network errs on half of new examples. Weight i's sign answers for i."""
    n, delta, repeats, rng = 200, 0.1, 200, np.random.default_rng(0)
    std, prior_mean, paid, unpaid = np.full(n, 0.6), np.zeros(n), [], []
    for repeat in range(repeats):
        labels = rng.choice([-1.0, 1.0], n)
        draw = draw_weights(0.8 * labels, std, Stream((repeat,)))
        loss = float(np.mean(np.sign(draw) != labels))
        cost = log_density_ratio(draw, 0.8 * labels, std, prior_mean, 1.0)
        paid.append(pac_bayes_bound(loss, max(cost, 0), n, delta))
        unpaid.append(pac_bayes_bound(loss, 0, n, delta))
    assert np.sum(np.array(paid) < 0.5) <= binom.isf(1e-3, repeats, delta)
    assert np.mean(paid) < 0.65
    assert max(unpaid) < 0.5
