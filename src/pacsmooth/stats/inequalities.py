"""The PAC-Bayes step: from an upper limit on the loss over S to one on the risk."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.bounds import pac_bayes_bound
from pacsmooth.stats.catoni import GRID, catoni_bound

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
