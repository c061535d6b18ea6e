"""Conversions that keep a certificate true: from risk to accuracy, and between L∞ and L2 radii.

A lower limit, such as an accuracy, is always rounded down.
"""

import math
from collections.abc import Sequence
from decimal import ROUND_FLOOR, Decimal
from itertools import pairwise

# This factor lowers a result by more than the rounding error of a few float operations.
_INWARD = 1 - 1e-14


def certified_accuracy(bound: float) -> float:
    """Return 1 − `bound`, rounded down: the lower limit on accuracy that a bound on the risk gives."""
    return (1 - bound) * _INWARD


def average_radius(radii: Sequence[float], bounds: Sequence[float]) -> float:
    """Return a lower limit on the average certified radius (ACR): the area under the certified accuracy.

    `bounds` are bounds on the risk that hold together, one for each of the increasing `radii`. Between two
    radii only the larger one's bound holds.
    """
    widths = (larger - smaller for smaller, larger in pairwise([0, *radii]))
    return math.fsum(width * certified_accuracy(bound) for width, bound in zip(widths, bounds, strict=True))


def round_down(value: float, digits: int) -> float:
    """Return the greatest number with `digits` decimals that is at most `value`, to print a lower limit."""
    return float(Decimal(str(float(value))).scaleb(digits).to_integral_value(ROUND_FLOOR).scaleb(-digits))


def l2_radii(radii: Sequence[float], norm: str, dimension: int) -> tuple[float, ...]:
    """Return the L2 radii that cover `radii`, which are given in the `norm` "l2" or "linf".

    On images of d = `dimension` values, the L∞ ball of radius ε lies within the L2 ball of radius ε√d, and
    in no smaller one. That radius is rounded up.
    """
    if norm == "l2":
        return tuple(radii)
    return tuple(radius * math.sqrt(dimension) * (1 + 1e-15) for radius in radii)


def format_linf_radius(radius: float, dimension: int) -> str:
    """Return the L∞ radius that an L2 `radius` covers, rounded down, as text such as "2.3/255".

    That is radius/√d, for images of d = `dimension` values.
    """
    return f"{math.floor(round(25500 * radius / math.sqrt(dimension), 6)) / 100:g}/255"
