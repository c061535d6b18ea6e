"""kl⁻¹, the Clopper–Pearson limits and rounding lie just outside mpmath's exact values."""

import math

import mpmath
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.stats import binom

from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.intervals import clopper_pearson_lower, clopper_pearson_upper, kl_inverse, round_up

repeatable = settings(derandomize=True, database=None, deadline=None)


def exact_kl(q, p):
    """Return the Bernoulli divergence kl(q‖p), computed with mpmath."""
    # These are enough digits to hold 1 − p for the smallest float.
    with mpmath.workdps(700):
        q, p = mpmath.mpf(q), mpmath.mpf(p)
        return sum(a * mpmath.log(a / b) for a, b in ((q, p), (1 - q, 1 - p)) if a)


def exact_binomial(counts, n, p):
    """Return the chance that Binomial(n, p) takes one of these `counts`, computed with mpmath."""
    with mpmath.workdps(60):
        p = mpmath.mpf(p)
        return sum(mpmath.binomial(n, k) * p**k * (1 - p) ** (n - k) for k in counts)


@settings(repeatable, max_examples=300)
@given(st.floats(0, 1), st.floats(-40, 2).map(lambda power: 10**power))
@example(0.0, 1e-3)
@example(0.5, 1e-33)
@example(5e-324, 5e-324)
@example(1 - 1e-16, 1e-20)
def test_kl_inverse_is_just_above_the_true_value(q, c):
    p = kl_inverse(q, c)
    assert q <= p <= 1
    assert p == 1 or exact_kl(q, p) >= c
    below = p * (1 - 1e-13) - 1e-190
    assert below <= q or exact_kl(q, below) < c


@pytest.mark.parametrize(
    ("q", "c", "expected"), [(0.3, 0, 0.3), (0, 0, 0), (1, 0.1, 1), (0, math.inf, 1), (0.2, 1e6, 1)]
)
def test_kl_inverse_at_the_edges(q, c, expected):
    assert kl_inverse(q, c) == expected


@pytest.mark.parametrize(("q", "c"), [(-0.1, 1), (1.1, 1), (math.nan, 1), (0.5, -1e-9), (0.5, math.nan)])
def test_kl_inverse_refuses(q, c):
    with pytest.raises(InputError):
        kl_inverse(q, c)


@pytest.mark.parametrize("delta", [1e-9, 0.02, 0.5])
@pytest.mark.parametrize(
    ("k", "n"), [(0, 1), (0, 500), (3, 8), (7, 8), (120, 300), (40, 200_000), (2, 10**9)]
)
def test_clopper_pearson_is_just_outside_the_true_limit(k, n, delta):
    upper = clopper_pearson_upper(k, n, delta)
    assert (
        exact_binomial(range(k + 1), n, upper) <= delta < exact_binomial(range(k + 1), n, upper * (1 - 1e-8))
    )
    lower = clopper_pearson_lower(k + 1, n, delta)
    above = [1 - exact_binomial(range(k + 1), n, p) for p in (lower, lower * (1 + 1e-8))]
    assert above[0] <= delta < above[1]


def test_clopper_pearson_at_the_edges():
    assert clopper_pearson_upper(5, 5, 0.02) == 1
    assert clopper_pearson_lower(0, 5, 0.02) == 0


def test_clopper_pearson_covers_at_its_worst_points():
    n, delta = 40, 0.05
    for k in range(n):
        assert binom.cdf(k, n, clopper_pearson_upper(k, n, delta)) <= delta


@pytest.mark.parametrize("limit", [clopper_pearson_upper, clopper_pearson_lower])
@pytest.mark.parametrize(
    "arguments",
    [(-1, 5, 0.1), (6, 5, 0.1), (0, 0, 0.1), (1.5, 5, 0.1), (1, 5, 0), (1, 5, 1), (1, 5, math.nan)],
)
def test_clopper_pearson_refuses(limit, arguments):
    with pytest.raises(InputError):
        limit(*arguments)


@repeatable
@given(st.floats(0, 1), st.integers(0, 8))
def test_round_up_never_rounds_down(value, digits):
    rounded = round_up(value, digits)
    assert value <= rounded <= value + 10**-digits + 1e-15
    assert float(f"{rounded:.{digits}f}") == rounded


def test_round_up_leaves_round_numbers_alone():
    assert [round_up(value, 2) for value in (0.07, math.nextafter(0.07, 1), 1.0, 1e-300)] == [
        0.07,
        0.08,
        1,
        0.01,
    ]
    with pytest.raises(InputError):
        round_up(math.nan, 2)
