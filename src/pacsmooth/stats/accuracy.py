"""What bounds on the risk say about accuracy. Every result is rounded down."""

import math
from collections.abc import Sequence
from decimal import ROUND_FLOOR, Decimal
from itertools import pairwise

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
