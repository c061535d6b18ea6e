"""One-sided confidence limits. Every result is rounded outward, so float error can only loosen a bound."""

import math
import sys
from collections.abc import Callable
from decimal import ROUND_CEILING, Decimal

from scipy.special import betainc, betaincc

from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.ranges import check_count, check_level

# A binomial tail must clear delta by this factor, which is far more than SciPy's error in computing it.
_TAIL_MARGIN = 1 - 1e-9


def kl_inverse(q: float, c: float) -> float:
    """The largest p with kl(q‖p) ≤ c, for Bernoulli means q and p. Never below the true value."""
    if not 0 <= q <= 1:
        raise InputError(f"q is {q!r}. Give a probability from 0 to 1.")
    if not c >= 0:
        raise InputError(f"c is {c!r}. Give a divergence of at least 0.")
    if c == 0:
        return float(q)
    # The result grows with q, so lifting it is safe, and nothing below divides by zero or underflows.
    q, c = max(float(q), 1e-200), float(c)

    def excluded(p: float) -> bool:
        # Near p = q the two terms cancel, so their rounding error is taken off the difference.
        gain = (1 - q) * math.log1p((p - q) / (1 - p))
        loss = q * math.log1p((p - q) / q)
        return gain - loss - 8 * sys.float_info.epsilon * (gain + loss) > c

    return _tighten(excluded, inside=q, outside=1.0)


def clopper_pearson_upper(k: int, n: int, delta: float) -> float:
    """An upper limit on p that holds with chance 1 − delta, given k ~ Binomial(n, p)."""
    _check_binomial(k, n, delta)
    if k == n:
        return 1.0
    return _tighten(lambda p: betaincc(k + 1, n - k, p) < delta * _TAIL_MARGIN, inside=0.0, outside=1.0)


def clopper_pearson_lower(k: int, n: int, delta: float) -> float:
    """A lower limit on p that holds with chance 1 − delta, given k ~ Binomial(n, p)."""
    _check_binomial(k, n, delta)
    if k == 0:
        return 0.0
    return _tighten(lambda p: betainc(k, n - k + 1, p) < delta * _TAIL_MARGIN, inside=1.0, outside=0.0)


def round_up(value: float, digits: int) -> float:
    """The least number with `digits` decimals that is at least `value`, for printing a bound."""
    if not math.isfinite(value):
        raise InputError(f"Cannot round {value!r}. Give a finite number.")
    # Going through the shortest decimal form keeps 0.07 at 0.07, where ceil(0.07 * 100) is 8.
    return float(Decimal(str(float(value))).scaleb(digits).to_integral_value(ROUND_CEILING).scaleb(-digits))


def _tighten(excluded: Callable[[float], object], inside: float, outside: float) -> float:
    """Bisect down to neighbouring floats. The end returned only ever moves to a point shown to be outside."""
    while (middle := (inside + outside) / 2) not in (inside, outside):
        if excluded(middle):
            outside = middle
        else:
            inside = middle
    return outside


def _check_binomial(k: int, n: int, delta: float) -> None:
    check_count("The number of trials", n, 1)
    check_count("The count", k, 0, n)
    check_level("delta", delta)
