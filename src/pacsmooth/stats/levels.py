"""The level that a trial must pass for a classifier that takes N votes. docs/certificate.md has the proof.

That classifier errs under attack with chance at most P[p < Φ(z + Φ⁻¹(B))], where B is the median of N uniform
numbers. So each trial draws its own B, and tests p at z + Φ⁻¹(B), rounded up to a grid.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, ndtri

STEP = 0.05
# In steps. A lower level is rounded up to the first, and any higher one is a loss.
LOWEST, HIGHEST = -60, 100
# Outweighs the rounding in the two inverse functions.
_MARGIN = 1e-9


def level_steps(zs: ArrayLike, votes: int, uniforms: ArrayLike) -> NDArray[np.int64]:
    """For each trial's uniform number (row) and each z (column), its level in steps, up to HIGHEST + 1."""
    half = (votes + 1) / 2
    offsets = ndtri(betaincinv(half, half, np.asarray(uniforms, np.float64)))
    steps = np.ceil((offsets[:, None] + np.asarray(zs, np.float64)) / STEP + _MARGIN)
    return np.asarray(np.clip(steps, LOWEST, HIGHEST + 1), np.int64)
