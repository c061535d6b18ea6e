"""Catoni's PAC-Bayes inequality. docs/certificate.md states it."""

import math
from collections.abc import Sequence

# Fixed before any data. Neighbours differ by √2, and the ends suit gaps from a few thousandths to near 1.
GRID = tuple(2 ** (step / 2) for step in range(-11, 7))
# Outweighs the rounding in a few float operations.
_OUTWARD = 1 + 1e-14


def catoni_bound(loss: float, kl: float, n: int, delta: float, constants: Sequence[float] = GRID) -> float:
    """An upper bound on the risk, under the best of these constants. Each gets an equal part of δ."""
    complexity = (kl + math.log(len(constants) / delta)) / n
    lowest = min(math.expm1(-c * loss - complexity) / math.expm1(-c) for c in constants)
    return min(1.0, lowest * _OUTWARD)
