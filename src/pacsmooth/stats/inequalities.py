"""The inequalities that the PAC-Bayes step can use to turn a bound on the loss over S into one on the risk.

"Other inequalities" in docs/certificate.md states them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.bounds import pac_bayes_bound

# Catoni's constant is chosen from these values, which are fixed before any data. Neighbours differ by √2, and
# the ends suit gaps between the loss and the bound from a few thousandths to near 1.
CATONI_CONSTANTS = tuple(2 ** (step / 2) for step in range(-11, 7))
# This factor raises a result by more than the rounding error of a few float operations.
_OUTWARD = 1 + 1e-14

# A formula takes the loss over S, the KL, the number of examples and δ, and returns the bound on the risk.
Formula = Callable[[float, float, int, float], float]


@dataclass(frozen=True)
class Inequality:
    """A named PAC-Bayes inequality, built in or the user's own. Calling it gives the bound on the risk."""

    name: str
    formula: Formula
    # The formula takes the best of these constants, and spends an equal part of δ on each.
    constants: tuple[float, ...] = ()

    def __call__(self, loss: float, kl: float, n: int, delta: float) -> float:
        """Return the formula's bound on the risk, capped at 1. Raise InputError unless it is at least `loss`.

        `loss` is an upper bound on the loss over the `n` examples that the posterior may be trained on, `kl`
        is the posterior's KL divergence from the prior, and `delta` is the chance that the bound fails.
        """
        if loss >= 1 or kl == math.inf:
            return 1.0
        answer = self.formula(loss, kl, n, delta)
        try:
            bound = float(answer)
        except (TypeError, ValueError):
            bound = math.nan
        if not bound >= loss:
            raise InputError(
                f"The inequality {self.name} gives {answer!r} for a loss of {loss:g}. It must return a "
                "number that is at least the loss."
            )
        return min(1.0, bound)


KL_INEQUALITY = Inequality("kl", pac_bayes_bound)


def built_in_inequality(name: str, constant: float | None = None) -> Inequality:
    """Return the built-in inequality with this name, which is "kl" or "catoni".

    Catoni's takes the given `constant`, or without one the best of a fixed grid of constants.
    """
    if name == KL_INEQUALITY.name:
        return KL_INEQUALITY
    constants = (constant,) if constant else CATONI_CONSTANTS
    return Inequality(name, partial(catoni_bound, constants=constants), constants)


def catoni_bound(
    loss: float, kl: float, n: int, delta: float, constants: Sequence[float] = CATONI_CONSTANTS
) -> float:
    """Return the upper bound on the risk from Catoni's theorem (2007), under the best of the `constants`.

    `loss` is an upper bound on the loss over the `n` examples that the posterior may be trained on, and `kl`
    is the posterior's KL divergence from the prior. Each constant gets an equal part of `delta`, the chance
    that the bound fails.
    """
    complexity = (kl + math.log(len(constants) / delta)) / n
    lowest = min(math.expm1(-c * loss - complexity) / math.expm1(-c) for c in constants)
    return min(1.0, lowest * _OUTWARD)
