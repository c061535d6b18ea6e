"""The PAC-Bayes step: from an upper limit on the loss over S to one on the risk."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.bounds import pac_bayes_bound

# Catoni's PAC-Bayes inequality. docs/certificate.md states it.

# Fixed before any data. Neighbours differ by √2, and the ends suit gaps from a few thousandths to near 1.
GRID = tuple(2 ** (step / 2) for step in range(-11, 7))
# Outweighs the rounding in a few float operations.
_OUTWARD = 1 + 1e-14


def catoni_bound(loss: float, kl: float, n: int, delta: float, constants: Sequence[float] = GRID) -> float:
    """An upper bound on the risk, under the best of these constants. Each gets an equal part of δ."""
    complexity = (kl + math.log(len(constants) / delta)) / n
    lowest = min(math.expm1(-c * loss - complexity) / math.expm1(-c) for c in constants)
    return min(1.0, lowest * _OUTWARD)


# From the loss, the KL, the number of examples and δ, to the bound.
Formula = Callable[[float, float, int, float], float]


@dataclass(frozen=True)
class Inequality:
    name: str
    formula: Formula
    # Those that the formula picks from, at an equal part of δ each.
    constants: tuple[float, ...] = ()

    def __call__(self, loss: float, kl: float, n: int, delta: float) -> float:
        if loss >= 1 or kl == math.inf:
            return 1.0
        found = self.formula(loss, kl, n, delta)
        try:
            bound = float(found)
        except (TypeError, ValueError):
            bound = math.nan
        if not bound >= loss:
            raise InputError(
                f"The inequality {self.name} gives {found!r} for a loss of {loss:g}. It must return a number "
                "that is at least the loss."
            )
        return min(1.0, bound)


KL = Inequality("kl", pac_bayes_bound)


def built_in(name: str, constant: float | None = None) -> Inequality:
    """`kl`, or `catoni` with this constant or else the grid."""
    if name == KL.name:
        return KL
    constants = (constant,) if constant else GRID
    return Inequality(name, partial(catoni_bound, constants=constants), constants)
