"""Tests of "the vote probability exceeds τ = Φ(z)" that look at the running count of right votes.

A test passes at the first look whose count reaches that look's threshold. Its false-pass chance is the chance
of ever passing when the vote probability is exactly τ; any smaller probability passes less often. z is the
test's level: R/σ for the smoothed classifier, and what `level_steps` gives for one that takes N votes.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, gammaln, log_ndtr, ndtr, ndtri

from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.ranges import check_count, check_level, check_sigma

MAX_VOTES = 10_000_000
LEAST_ALPHA = 1e-12

# Within the two limits above, this share of α, left unspent, covers both rounding and the dropped tails.
_UNSPENT_SHARE = 1e-6
_NEGLIGIBLE_CHANCE = 1e-30

# The levels of a classifier that takes N votes are multiples of this.
LEVEL_STEP = 0.05
# A level below the lowest number of steps is rounded up to it. A level above the highest is a loss.
LOWEST_STEP, HIGHEST_STEP = -60, 100
# This margin, in steps, outweighs the rounding error of the inverse Beta and normal CDFs.
_LEVEL_MARGIN = 1e-9


def false_pass_chance(z: float, looks: Sequence[int], thresholds: Sequence[int]) -> float:
    """Return the chance that a test ever passes, if each vote is right with chance exactly Φ(z).

    `looks` are cumulative numbers of votes, and the test passes at look j with `thresholds[j]` right votes.
    The chance is computed by convolution. The theorem of "The certifier `sequential`" needs it to be ≤ α.
    """
    counts, chance = _CountDistribution(z), 0.0
    for look, threshold in zip(looks, thresholds, strict=True):
        if threshold <= look:
            counts.advance_to(look)
            chance += counts.remove_passed(threshold)
    return chance


def pass_thresholds(z: float, looks: Sequence[int], spent: Sequence[float]) -> list[int]:
    """Return the fewest right votes that pass the test "votes are right with chance above Φ(z)" at each look.

    `looks` are cumulative numbers of votes. This is α-spending: each threshold in turn is the lowest that
    keeps the chance of a false pass up to look j within `spent[j]`. Where no count suffices, the threshold is
    one more than the votes.
    """
    counts, chance, thresholds = _CountDistribution(z), 0.0, []
    for look, allowed in zip(looks, spent, strict=True):
        counts.advance_to(look)
        thresholds.append(counts.lowest_threshold(allowed * (1 - _UNSPENT_SHARE) - chance))
        chance += counts.remove_passed(thresholds[-1])
    return thresholds


def largest_radius(sigma: float, votes: int, alpha: float) -> float:
    """Return the largest radius that `votes` votes can certify, which takes all of them to be right.

    By Cohen's CERTIFY that is σ·Φ⁻¹(α^(1/votes)), for noise of standard deviation `sigma` and a false-pass
    chance of `alpha`. The result is negative if even the radius 0 is out of reach.
    """
    check_sigma(sigma)
    check_count("votes", votes, 1)
    check_level("alpha", alpha)
    return -sigma * float(ndtri(-math.expm1(math.log(alpha) / votes)))


def level_steps(zs: ArrayLike, votes: int, uniforms: ArrayLike, attempts: int = 1) -> NDArray[np.int64]:
    """Return the level that each trial (row) must pass for each radius (column), in units of LEVEL_STEP.

    At the level z, a trial tests whether p, the chance that a vote is right, is above Φ(z). This is the lemma
    of "A classifier that takes N votes". Under attack, that classifier errs with chance at most P[p ≤ Φ(z +
    Φ⁻¹(B))], where B is the median of N uniform numbers. So each trial draws its own B, and tests p at the
    level z + Φ⁻¹(B), rounded up. A result of HIGHEST_STEP + 1 is out of reach.

    - `zs`: each radius divided by σ.
    - `votes`: the odd number N of votes that the classifier takes.
    - `uniforms`: for each trial, the uniform number in (0, 1] that decides its B.
    - `attempts`: the attacker's K attempts, which meet the largest of K such medians.
    """
    half = (votes + 1) / 2
    # B = Beta⁻¹(u^(1/K)) is found through its upper tail, which keeps its digits when u^(1/K) is near 1.
    upper_tails = -np.expm1(np.log(np.asarray(uniforms, np.float64)) / attempts)
    offsets = -ndtri(betaincinv(half, half, upper_tails))
    steps = np.ceil((offsets[:, None] + np.asarray(zs, np.float64)) / LEVEL_STEP + _LEVEL_MARGIN)
    return np.asarray(np.clip(steps, LOWEST_STEP, HIGHEST_STEP + 1), np.int64)


def check_alpha(alpha: float) -> None:
    """Raise InputError unless the false-pass chance `alpha` lies between LEAST_ALPHA and 0.5."""
    check_level("alpha", alpha)
    if not LEAST_ALPHA <= alpha <= 0.5:
        raise InputError(f"alpha is {alpha!r}. Give a value from {LEAST_ALPHA} to 0.5, such as 0.01.")


class _CountDistribution:
    """The distribution of the running count of right votes at p = Φ(z), over the trials yet to pass."""

    def __init__(self, z: float) -> None:
        """Start before any vote, with a count of 0 right votes. Each will be right with chance Φ(z)."""
        # Beyond 30, τ is 1 to 197 digits; the cap keeps the logarithms finite.
        self.z = min(z, 30.0)
        self.votes = 0
        self.lowest = 0  # mass[i] is the chance that the count is lowest + i.
        self.mass = np.ones(1)

    def advance_to(self, look: int) -> None:
        """Move on to `look` votes in all, by convolving the distribution with the new votes' binomial."""
        new = look - self.votes
        # By Bernstein's inequality, counts farther than `reach` from the mean have a negligible chance.
        mean, reach = new * ndtr(self.z), 50 + 12 * math.sqrt(new * ndtr(self.z) * ndtr(-self.z))
        right = np.arange(max(0, int(mean - reach)), min(new, int(mean + reach)) + 1)
        log_ways = gammaln(new + 1) - gammaln(right + 1) - gammaln(new - right + 1)
        binomial = np.exp(log_ways + right * log_ndtr(self.z) + (new - right) * log_ndtr(-self.z))
        mass = np.convolve(self.mass, binomial)
        dropped = int(np.argmax(mass > _NEGLIGIBLE_CHANCE))
        self.votes, self.lowest, self.mass = look, self.lowest + int(right[0]) + dropped, mass[dropped:]

    def lowest_threshold(self, max_chance: float) -> int:
        """Return the lowest count c such that the chance of a count of c or more is at most `max_chance`."""
        too_likely = int(np.count_nonzero(np.cumsum(self.mass[::-1]) > max_chance))
        return self.lowest + too_likely

    def remove_passed(self, threshold: int) -> float:
        """Remove the counts of `threshold` or more from the distribution, and return their total chance."""
        kept = max(0, threshold - self.lowest)
        passed = float(self.mass[kept:].sum())
        self.mass = self.mass[:kept] if kept else np.zeros(1)
        return passed
