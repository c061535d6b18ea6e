"""The pass thresholds and their chance of a false pass, against enumeration and the binomial test."""

from itertools import accumulate, product

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom, norm

from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.thresholds import false_pass_chance, largest_radius, pass_thresholds

repeatable = settings(derandomize=True, database=None, deadline=None, max_examples=60)
short_looks = st.sets(st.integers(1, 9), min_size=1).map(sorted)


def enumerated_chance(p, looks, thresholds):
    """Return the chance of passing at some look, as a sum over every possible sequence of votes."""
    chance = 0.0
    for votes in product((0, 1), repeat=looks[-1]):
        counts = list(accumulate(votes))
        if any(counts[look - 1] >= threshold for look, threshold in zip(looks, thresholds, strict=True)):
            chance += p ** counts[-1] * (1 - p) ** (len(votes) - counts[-1])
    return chance


@repeatable
@given(st.floats(0, 3), short_looks, st.data())
def test_false_pass_chance_matches_enumeration(z, looks, data):
    thresholds = [data.draw(st.integers(0, look + 1)) for look in looks]
    expected = enumerated_chance(norm.cdf(z), looks, thresholds)
    assert false_pass_chance(z, looks, thresholds) == pytest.approx(expected, rel=1e-10)


@repeatable
@given(st.floats(0, 1), short_looks, st.floats(0.01, 0.5))
def test_each_threshold_is_the_lowest_that_its_budget_allows(z, looks, alpha):
    spent = [alpha * look / looks[-1] for look in looks]
    thresholds, p = pass_thresholds(z, looks, spent), norm.cdf(z)
    for j, allowed in enumerate(spent):
        assert enumerated_chance(p, looks[: j + 1], thresholds[: j + 1]) <= allowed
        lowered = [*thresholds[:j], thresholds[j] - 1]
        assert enumerated_chance(p, looks[: j + 1], lowered) > allowed * (1 - 1e-5)


@pytest.mark.parametrize("alpha", [1e-12, 0.001, 0.3])
@pytest.mark.parametrize("votes", [100, 10_000, 10_000_000])
@pytest.mark.parametrize("z", [0, 1, 3.2, 50])
def test_one_look_is_the_binomial_test(z, votes, alpha):
    (threshold,) = pass_thresholds(z, [votes], [alpha])
    wrong = binom(votes, norm.sf(z))
    assert wrong.cdf(votes - threshold) <= alpha < wrong.cdf(votes - threshold + 1)
    assert false_pass_chance(z, [votes], [threshold]) == pytest.approx(wrong.cdf(votes - threshold), rel=2e-7)


@pytest.mark.parametrize("z", [0, 2.5])
def test_long_looks_match_a_direct_sum(z):
    looks, p = [30_000, 100_000], norm.cdf(z)
    first, second = pass_thresholds(z, looks, [0.004, 0.01])
    counts = np.arange(first)
    later = binom.pmf(counts, 30_000, p) @ binom.sf(second - counts - 1, 70_000, p)
    expected = binom.sf(first - 1, 30_000, p) + later
    assert 0.009 < expected <= 0.01
    assert false_pass_chance(z, looks, [first, second]) == pytest.approx(expected, rel=1e-8)


def test_largest_radius_is_where_unanimity_stops_passing():
    radius = largest_radius(0.5, 10_000, 0.001)
    assert float(mpmath.ncdf(2 * radius) ** 10_000) == pytest.approx(0.001, rel=1e-9)
    assert pass_thresholds(2 * radius - 1e-4, [10_000], [0.001]) == [10_000]
    assert pass_thresholds(2 * radius + 1e-4, [10_000], [0.001]) == [10_001]


@pytest.mark.parametrize("arguments", [(0, 100, 0.01), (0.5, 0, 0.01), (0.5, 100, 1)])
def test_largest_radius_refuses(arguments):
    with pytest.raises(InputError):
        largest_radius(*arguments)
