"""L∞ radii. The ball of radius ε on d values lies within the L2 ball of radius ε√d, and in no smaller one."""

import math
from collections.abc import Sequence


def l2_radii(radii: Sequence[float], norm: str, dimension: int) -> tuple[float, ...]:
    if norm == "l2":
        return tuple(radii)
    return tuple(radius * math.sqrt(dimension) * (1 + 1e-15) for radius in radii)


def as_linf(radius: float, dimension: int) -> str:
    """The L∞ radius that an L2 radius covers, rounded down."""
    return f"{math.floor(round(25500 * radius / math.sqrt(dimension), 6)) / 100:g}/255"
