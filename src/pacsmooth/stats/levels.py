"""The level that a trial must pass for a classifier that takes N votes. docs/certificate.md has the proof.

That classifier errs under attack with chance at most P[p < Φ(z + Φ⁻¹(B))], where B is the median of N uniform
numbers. So each trial draws its own B, and tests p at z + Φ⁻¹(B), rounded up to a grid. An attacker with
K attempts meets the largest of K such medians.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, ndtri

STEP = 0.05
# In steps. A lower level is rounded up to the first, and any higher one is a loss.
LOWEST, HIGHEST = -60, 100
# Outweighs the rounding in the two inverse functions.
_MARGIN = 1e-9


def level_steps(zs: ArrayLike, votes: int, uniforms: ArrayLike, attempts: int = 1) -> NDArray[np.int64]:
    """For each trial's uniform number (row) and each z (column), its level in steps, up to HIGHEST + 1."""
    half = (votes + 1) / 2
    # B = Beta⁻¹(u^(1/K)), through its upper tail, which keeps its digits when u^(1/K) is near 1.
    upper_tails = -np.expm1(np.log(np.asarray(uniforms, np.float64)) / attempts)
    offsets = -ndtri(betaincinv(half, half, upper_tails))
    steps = np.ceil((offsets[:, None] + np.asarray(zs, np.float64)) / STEP + _MARGIN)
    return np.asarray(np.clip(steps, LOWEST, HIGHEST + 1), np.int64)
