"""Tests of "the vote probability exceeds τ = Φ(z)" that look at the running count of right votes.

A test passes at the first look whose count reaches that look's threshold. Its false-pass chance is the chance
of ever passing when the vote probability is exactly τ; any smaller probability passes less often.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, gammaln, log_ndtr, ndtr, ndtri

from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.ranges import check_count, check_level, check_sigma

MOST_VOTES = 10_000_000
LEAST_ALPHA = 1e-12

# Within those limits, this share of alpha, left unspent, covers both rounding and the dropped tails.
_RESERVE = 1e-6
_NEGLIGIBLE = 1e-30


class _Walk:
    """The law of the count of right votes at p = Φ(z), over the paths that have not passed yet."""

    def __init__(self, z: float) -> None:
        # Beyond 30, τ is 1 to 197 digits; the cap keeps the logarithms finite.
        self.z = min(z, 30.0)
        self.votes = 0
        self.lowest = 0  # mass[i] is the chance of the count lowest + i
        self.mass = np.ones(1)

    def advance(self, look: int) -> None:
        new = look - self.votes
        # By Bernstein's inequality, counts farther than this from the mean have a negligible chance.
        mean, reach = new * ndtr(self.z), 50 + 12 * math.sqrt(new * ndtr(self.z) * ndtr(-self.z))
        right = np.arange(max(0, int(mean - reach)), min(new, int(mean + reach)) + 1)
        ways = gammaln(new + 1) - gammaln(right + 1) - gammaln(new - right + 1)
        step = np.exp(ways + right * log_ndtr(self.z) + (new - right) * log_ndtr(-self.z))
        mass = np.convolve(self.mass, step)
        dropped = int(np.argmax(mass > _NEGLIGIBLE))
        self.votes, self.lowest, self.mass = look, self.lowest + int(right[0]) + dropped, mass[dropped:]

    def lowest_threshold(self, budget: float) -> int:
        """The lowest count such that passing from there up has a chance of at most `budget`."""
        too_likely = int(np.count_nonzero(np.cumsum(self.mass[::-1]) > budget))
        return self.lowest + too_likely

    def absorb(self, threshold: int) -> float:
        """Remove the paths that pass, and return their chance."""
        kept = max(0, threshold - self.lowest)
        passed = float(self.mass[kept:].sum())
        self.mass = self.mass[:kept] if kept else np.zeros(1)
        return passed


def false_pass_chance(z: float, looks: Sequence[int], thresholds: Sequence[int]) -> float:
    """The chance that the count reaches its threshold at some look, when each vote is right with Φ(z)."""
    walk, chance = _Walk(z), 0.0
    for look, threshold in zip(looks, thresholds, strict=True):
        if threshold <= look:
            walk.advance(look)
            chance += walk.absorb(threshold)
    return chance


def pass_thresholds(z: float, looks: Sequence[int], spent: Sequence[float]) -> list[int]:
    """The lowest thresholds, look by look, whose false-pass chance up to look j is at most `spent[j]`.

    Where no count suffices, the threshold is one more than the votes.
    """
    walk, chance, thresholds = _Walk(z), 0.0, []
    for look, allowed in zip(looks, spent, strict=True):
        walk.advance(look)
        thresholds.append(walk.lowest_threshold(allowed * (1 - _RESERVE) - chance))
        chance += walk.absorb(thresholds[-1])
    return thresholds


def largest_radius(sigma: float, votes: int, alpha: float) -> float:
    """The radius that `votes` right votes out of `votes` just certify. Negative if even 0 is out of reach."""
    check_sigma(sigma)
    check_count("votes", votes, 1)
    check_level("alpha", alpha)
    return -sigma * float(ndtri(-math.expm1(math.log(alpha) / votes)))


def check_alpha(alpha: float) -> None:
    check_level("alpha", alpha)
    if not LEAST_ALPHA <= alpha <= 0.5:
        raise InputError(f"alpha is {alpha!r}. Give a value from {LEAST_ALPHA} to 0.5, such as 0.01.")


# The level that a trial must pass for a classifier that takes N votes. docs/certificate.md has the proof.
#
# That classifier errs under attack with chance at most P[p < Φ(z + Φ⁻¹(B))], where B is the median of N
# uniform
# numbers. So each trial draws its own B, and tests p at z + Φ⁻¹(B), rounded up to a grid. An attacker with
# K attempts meets the largest of K such medians.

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
