"""One-sided confidence limits. Every result is rounded outward, so float error can only loosen a bound."""

import math
import sys
from collections.abc import Callable
from decimal import ROUND_CEILING, Decimal

from scipy.special import betainc, betaincc

from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.ranges import check_count, check_level

# A binomial tail must lie below δ by this factor, which is far more than SciPy's error in computing it.
_TAIL_MARGIN = 1 - 1e-9


def kl_inverse(q: float, c: float) -> float:
    """Return the largest p with kl(q‖p) ≤ c, where kl is the divergence between two Bernoulli means.

    In the PAC-Bayes-kl theorem, `q` is the loss on the sample, `c` is the complexity term, and the result
    bounds the risk. The result is rounded up, so it is never below the true value.
    """
    if not 0 <= q <= 1:
        raise InputError(f"q is {q!r}. Give a probability from 0 to 1.")
    if not c >= 0:
        raise InputError(f"c is {c!r}. Give a divergence of at least 0.")
    if c == 0:
        return float(q)
    # The result grows with q, so raising q is safe. Then nothing below divides by zero or underflows.
    q, c = max(float(q), 1e-200), float(c)

    def excluded(p: float) -> bool:
        """Return whether kl(q‖p) exceeds c by more than the rounding error."""
        # Near p = q the two terms cancel, so their rounding error is taken off the difference.
        gain = (1 - q) * math.log1p((p - q) / (1 - p))
        loss = q * math.log1p((p - q) / q)
        return gain - loss - 8 * sys.float_info.epsilon * (gain + loss) > c

    return _tighten(excluded, inside=q, outside=1.0)


def clopper_pearson_upper(k: int, n: int, delta: float) -> float:
    """Return the Clopper–Pearson upper limit on a probability, from `k` successes in `n` independent trials.

    The limit is rounded up, and fails with a chance of at most `delta`.
    """
    _check_binomial(k, n, delta)
    if k == n:
        return 1.0
    return _tighten(lambda p: betaincc(k + 1, n - k, p) < delta * _TAIL_MARGIN, inside=0.0, outside=1.0)


def clopper_pearson_lower(k: int, n: int, delta: float) -> float:
    """Return the Clopper–Pearson lower limit on a probability, from `k` successes in `n` independent trials.

    The limit is rounded down, and fails with a chance of at most `delta`.
    """
    _check_binomial(k, n, delta)
    if k == 0:
        return 0.0
    return _tighten(lambda p: betainc(k, n - k + 1, p) < delta * _TAIL_MARGIN, inside=1.0, outside=0.0)


def round_up(value: float, digits: int) -> float:
    """Return the least number with `digits` decimals that is at least `value`, for printing a bound."""
    if not math.isfinite(value):
        raise InputError(f"Cannot round {value!r}. Give a finite number.")
    # Going through the shortest decimal form keeps 0.07 at 0.07, where ceil(0.07 * 100) is 8.
    return float(Decimal(str(float(value))).scaleb(digits).to_integral_value(ROUND_CEILING).scaleb(-digits))


def _tighten(excluded: Callable[[float], object], inside: float, outside: float) -> float:
    """Find a confidence interval's edge by bisection, and return the outer of the two floats around it.

    `inside` lies in the interval, `outside` lies at or beyond its edge, and `excluded` says whether a point
    is beyond the edge. The end that is returned only ever moves to an excluded point.
    """
    while (middle := (inside + outside) / 2) not in (inside, outside):
        if excluded(middle):
            outside = middle
        else:
            inside = middle
    return outside


def _check_binomial(k: int, n: int, delta: float) -> None:
    """Raise InputError unless k and n are whole numbers with 0 ≤ k ≤ n and n ≥ 1, and 0 < delta < 1."""
    check_count("The number of trials", n, 1)
    check_count("The count", k, 0, n)
    check_level("delta", delta)
