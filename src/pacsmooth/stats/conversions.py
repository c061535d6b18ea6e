"""L∞ radii. The ball of radius ε on d values lies within the L2 ball of radius ε√d, and in no smaller one."""

import math
from collections.abc import Sequence
from decimal import ROUND_FLOOR, Decimal
from itertools import pairwise

# What bounds on the risk say about accuracy. Every result is rounded down.

# Outweighs the rounding in a few float operations.
_INWARD = 1 - 1e-14


def certified_accuracy(bound: float) -> float:
    return (1 - bound) * _INWARD


def average_radius(radii: Sequence[float], bounds: Sequence[float]) -> float:
    """A lower limit on the average certified radius, from bounds that hold together at increasing radii.

    That average is the area under the accuracy. Between two radii only the larger one's bound holds.
    """
    widths = (larger - smaller for smaller, larger in pairwise([0, *radii]))
    return math.fsum(width * certified_accuracy(bound) for width, bound in zip(widths, bounds, strict=True))


def round_down(value: float, digits: int) -> float:
    """The greatest number with `digits` decimals that is at most `value`, for printing a lower limit."""
    return float(Decimal(str(float(value))).scaleb(digits).to_integral_value(ROUND_FLOOR).scaleb(-digits))


def l2_radii(radii: Sequence[float], norm: str, dimension: int) -> tuple[float, ...]:
    if norm == "l2":
        return tuple(radii)
    return tuple(radius * math.sqrt(dimension) * (1 + 1e-15) for radius in radii)


def as_linf(radius: float, dimension: int) -> str:
    """The L∞ radius that an L2 radius covers, rounded down."""
    return f"{math.floor(round(25500 * radius / math.sqrt(dimension), 6)) / 100:g}/255"
