"""Choose a schedule. Nothing here affects soundness: `Schedule.audit` checks whatever comes out."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr

from pacsmooth.stats.ranges import check_count, check_per_radius, check_radii, check_sigma
from pacsmooth.stats.schedule import Schedule
from pacsmooth.stats.thresholds import MOST_VOTES, check_alpha, largest_radius, pass_thresholds

# 16, 32, 48, 64, 96, 128, …: multiples of 16 that grow by about √2.
_LADDER = (16, *(step << power for power in range(4, 22) for step in (2, 3)))
# Beyond this many sigmas, fewer than one vote in 2,000 may be wrong, and a trial costs too much.
FARTHEST_Z = 3.3
# A trial's most votes grow as this power of the number of trials.
CAP_GROWTH = 0.85


def design(
    sigma: float,
    radii: Sequence[float],
    trials: int | Sequence[int],
    alpha: float | Sequence[float] | None = None,
    max_votes: int | Sequence[int] | None = None,
    vote_scale: float = 1,
) -> Schedule:
    """A schedule for these radii. `trials`, `alpha` and `max_votes` are one number, or one per radius.

    Given only one number of trials, the design is tuned: the smallest radius gets them all, and radii whose
    trials cost more get fewer. In every other case the trials are as given, and an `alpha` or `max_votes` of
    None follows from them. `vote_scale` multiplies the vote caps that follow so.
    """
    check_sigma(sigma)
    check_radii(radii)
    zs = [float(radius) / float(sigma) for radius in radii]
    counts = _per_radius("trials", trials, radii)
    for count in counts:
        check_count("trials", count, 1)
    if np.ndim(trials) == 0 and alpha is None and max_votes is None:
        counts = trials_by_radius(zs, counts[0])

    alphas = list(map(_alpha, counts)) if alpha is None else _per_radius("alpha", alpha, radii)
    for level in alphas:
        check_alpha(level)

    if max_votes is None:
        caps = [_vote_cap(*each, vote_scale) for each in zip(zs, counts, alphas, strict=True)]
    else:
        caps = _per_radius("max_votes", max_votes, radii)
        for cap in caps:
            check_count("max_votes", cap, 1, MOST_VOTES)

    return _schedule(sigma, radii, counts, alphas, caps)


def design_levels(
    levels: Sequence[float], trials: int, alpha: float | None, max_votes: int | None, vote_scale: float
) -> Schedule:
    """A test for each level, in units of σ. A radius may meet any of them, so they share one alpha."""
    alpha = alpha or _alpha(trials)
    # A level below 0 is easy to pass, and far from most trials, so it gets no more votes than 0 does.
    caps = [max_votes or _vote_cap(max(z, 0), _trials(z, 0, trials), alpha, vote_scale) for z in levels]
    return _schedule(1.0, levels, [trials] * len(levels), [alpha] * len(levels), caps)


def holdout_vote_scale(trials: int) -> float:
    """With few examples, more trials cannot be had, and only more votes can tighten the bound."""
    return min(5.0, max(1.0, math.pow(4000 / trials, CAP_GROWTH)))


def trials_by_radius(zs: Sequence[float], most: int) -> list[int]:
    return [_trials(z, min(zs), most) for z in zs]


def _schedule(
    sigma: float, radii: Sequence[float], counts: list[int], alphas: list[float], caps: list[int]
) -> Schedule:
    tests = list(map(_test, [float(radius) / float(sigma) for radius in radii], alphas, caps))
    looks = sorted({look for test in tests for look in test}) or [_LADDER[0]]
    # Between its own looks a radius neither passes nor gives up; after the last it gives up at once.
    rows = [[test.get(n, (n + 1, 0 if n < max(test, default=0) else n + 1)) for n in looks] for test in tests]
    return Schedule(
        sigma=float(sigma),
        radii=tuple(map(float, radii)),
        looks=tuple(looks),
        trials=tuple(counts),
        alpha=tuple(alphas),
        pass_at=tuple(tuple(pass_at for pass_at, _ in row) for row in rows),
        give_up_below=tuple(tuple(give_up for _, give_up in row) for row in rows),
    )


def give_up_thresholds(looks: Sequence[int], final_pass_at: int) -> list[int]:
    """For each look, the count below which passing at the last look has become too unlikely to pay for."""
    cap, most_wrong = looks[-1], looks[-1] - final_pass_at
    # After n votes, arcsin √(share of wrong votes) has a variance of about 1/4n, whatever that share is.
    final_angle = math.asin(math.sqrt(max(0.0, most_wrong + 0.5) / cap))
    thresholds = []
    for look in looks:
        # Early votes are cheap, so early looks are more patient.
        deviations = 1.5 + 0.2 * math.log(cap / look)
        angle = min(math.pi / 2, final_angle + deviations * math.sqrt(1 / look - 1 / cap) / 2)
        thresholds.append(look - min(most_wrong, int(look * math.sin(angle) ** 2)))
    return thresholds


def _trials(z: float, smallest_z: float, most: int) -> int:
    """All the trials up to z = 2. Beyond, votes are dear and slack is wide anyway, so fewer serve."""
    excess = min(z, FARTHEST_Z) - max(2.0, smallest_z)
    return math.ceil(most * math.pow(min(1.0, 200 / most), max(0.0, excess) / 2))


def _alpha(trials: int) -> float:
    """Dividing by 1 − alpha then costs a fraction of what sampling the trials does."""
    return min(0.1, 1 / (3 * math.sqrt(trials)))


def _vote_cap(z: float, trials: int, alpha: float, scale: float) -> int:
    """Enough votes that near misses cost about as much as sampling the trials does. 0 if out of reach."""
    if round(z, 9) > FARTHEST_Z:
        return 0
    # τ(1−τ)/φ(z)²: the variance of one vote, in units of z.
    variance = ndtr(z) * ndtr(-z) * 2 * math.pi * math.exp(z * z)
    balanced = 2.2 * (variance * trials) ** CAP_GROWTH * scale
    usable = [look for look in _LADDER if look <= MOST_VOTES and z < largest_radius(1.0, look, alpha)]
    return min(usable, key=lambda look: abs(math.log(look / balanced)))


def _test(z: float, alpha: float, cap: int) -> dict[int, tuple[int, int]]:
    """One radius's looks, each with the counts to pass at and to give up below. Empty if out of reach."""
    if cap == 0:
        return {}
    looks = [look for look in _LADDER if look < cap] + [cap]
    # Spending alpha as the root of the votes lets clear cases pass early and keeps most of it for late looks.
    pass_at = pass_thresholds(z, looks, [alpha * math.sqrt(look / cap) for look in looks])
    if all(threshold > look for threshold, look in zip(pass_at, looks, strict=True)):
        return {}
    return dict(zip(looks, zip(pass_at, give_up_thresholds(looks, pass_at[-1]), strict=True), strict=True))


def _per_radius(name: str, value: object, radii: Sequence[float]) -> list[Any]:
    """Plain Python numbers, one per radius."""
    values = np.asarray(value).tolist()
    if not isinstance(values, list):
        return [values] * len(radii)
    check_per_radius(radii, **{name: values})
    return values
