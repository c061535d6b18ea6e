"""Choosing a schedule's trials, looks and thresholds, by "The design rule" in docs/certificate.md.

Nothing here affects soundness: `Schedule.audit` checks whatever comes out. A radius's vote cap is the most
votes that one trial casts for it, and z is the radius divided by σ.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr

from pacsmooth.stats.ranges import check_count, check_per_radius, check_radii, check_sigma
from pacsmooth.stats.schedule import Schedule
from pacsmooth.stats.thresholds import MAX_VOTES, check_alpha, largest_radius, pass_thresholds

# The looks are 16, 32, 48, 64, 96, 128, …: multiples of 16 that grow by about √2.
_LOOKS = (16, *(step << power for power in range(4, 22) for step in (2, 3)))
# At a radius beyond this many σ, fewer than one vote in 2,000 may be wrong, and a trial costs too much.
FARTHEST_Z = 3.3
# The vote cap grows as this power of the number of trials.
CAP_GROWTH = 0.85


def design(
    sigma: float,
    radii: Sequence[float],
    trials: int | Sequence[int],
    alpha: float | Sequence[float] | None = None,
    max_votes: int | Sequence[int] | None = None,
    vote_scale: float = 1,
) -> Schedule:
    """Return the sequential tests that certify these radii, under noise of standard deviation `sigma`.

    A trial tests one example by classifying noisy copies of it (votes). `trials`, `alpha` (the limit on a
    trial's chance of a false pass) and `max_votes` (its most votes) are each one number, or one for each
    radius. `vote_scale` multiplies an automatic `max_votes`.

    Given only one number of trials, the design is tuned: the smallest radius gets them all, and radii whose
    trials cost more get fewer. In every other case the trials are as given, and an `alpha` or `max_votes` of
    None is chosen to suit them.
    """
    check_sigma(sigma)
    check_radii(radii)
    zs = [float(radius) / float(sigma) for radius in radii]
    trial_counts = _per_radius("trials", trials, radii)
    for count in trial_counts:
        check_count("trials", count, 1)
    if np.ndim(trials) == 0 and alpha is None and max_votes is None:
        trial_counts = trials_by_radius(zs, trial_counts[0])

    alphas = (
        list(map(_automatic_alpha, trial_counts)) if alpha is None else _per_radius("alpha", alpha, radii)
    )
    for chance in alphas:
        check_alpha(chance)

    if max_votes is None:
        caps = [_vote_cap(*of_radius, vote_scale) for of_radius in zip(zs, trial_counts, alphas, strict=True)]
    else:
        caps = _per_radius("max_votes", max_votes, radii)
        for cap in caps:
            check_count("max_votes", cap, 1, MAX_VOTES)

    return _build_schedule(sigma, radii, trial_counts, alphas, caps)


def design_levels(
    levels: Sequence[float], trials: int, alpha: float | None, max_votes: int | None, vote_scale: float
) -> Schedule:
    """Return sequential tests of "a vote is right with chance above Φ(z)", one for each z in `levels`.

    They form a schedule with σ = 1 and the levels as radii, for a classifier that takes finitely many votes.
    A trial may meet any level at any radius, so all get the same number of `trials` and the same false-pass
    limit `alpha`. An `alpha` or `max_votes` (a trial's most votes) of None is chosen automatically, and
    `vote_scale` multiplies an automatic `max_votes`.
    """
    alpha = alpha or _automatic_alpha(trials)
    # A level below 0 is easy to pass, and far from most trials, so it gets no more votes than 0 does.
    caps = [max_votes or _vote_cap(max(z, 0), _trials_at(z, 0, trials), alpha, vote_scale) for z in levels]
    return _build_schedule(1.0, levels, [trials] * len(levels), [alpha] * len(levels), caps)


def holdout_vote_scale(trials: int) -> float:
    """Return the factor, from 1 to 5, that raises the vote caps of a hold-out certificate with few `trials`.

    With few examples, more trials cannot be had, and only more votes can tighten the bound.
    """
    return min(5.0, max(1.0, math.pow(4000 / trials, CAP_GROWTH)))


def trials_by_radius(zs: Sequence[float], max_trials: int) -> list[int]:
    """Return the number of trials for each z = R/σ: `max_trials` for small radii, and fewer beyond 2σ."""
    return [_trials_at(z, min(zs), max_trials) for z in zs]


def thinned_trials(zs: Sequence[float], trials: Sequence[int]) -> list[int]:
    """Return how many of each radius's `trials` also serve the bound for 1,000 attempts. z is R/σ.

    That bound tests levels that are about 1 higher, and a pass at the level z takes votes in proportion to
    1/Φ(−z). So each radius keeps the share of its trials that costs what the main bound's largest radius
    does, but at least an eighth, and at least 100.
    """
    shares = np.clip(ndtr(-np.add(zs, 1)) / ndtr(-np.clip(max(zs), 1, FARTHEST_Z)), 1 / 8, 1)
    return [
        min(each, max(100, round(each * share))) for each, share in zip(trials, shares.tolist(), strict=True)
    ]


def give_up_thresholds(looks: Sequence[int], final_pass_at: int) -> list[int]:
    """Return, for each check of a sequential test, the count of right votes below which it stops as failed.

    `looks` are cumulative numbers of votes, and `final_pass_at` is the count that passes at the last look.
    Below a threshold, reaching that count has become too unlikely to be worth more votes.
    """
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


def _build_schedule(
    sigma: float, radii: Sequence[float], trial_counts: list[int], alphas: list[float], caps: list[int]
) -> Schedule:
    """Return the sequential tests for the radii, from each one's trials, false-pass limit α and most votes.

    A trial checks its running count wherever any of the radii's tests does.
    """
    tests = list(map(_thresholds_by_look, [float(radius) / float(sigma) for radius in radii], alphas, caps))
    looks = sorted({look for test in tests for look in test}) or [_LOOKS[0]]
    # Between its own looks a radius neither passes nor gives up; after the last it gives up at once.
    rows = [[test.get(n, (n + 1, 0 if n < max(test, default=0) else n + 1)) for n in looks] for test in tests]
    return Schedule(
        sigma=float(sigma),
        radii=tuple(map(float, radii)),
        looks=tuple(looks),
        trials=tuple(trial_counts),
        alpha=tuple(alphas),
        pass_at=tuple(tuple(pass_at for pass_at, _ in row) for row in rows),
        give_up_below=tuple(tuple(give_up for _, give_up in row) for row in rows),
    )


def _trials_at(z: float, smallest_z: float, max_trials: int) -> int:
    """Return the number of trials for the radius z·σ: all `max_trials` up to z = 2, and fewer beyond.

    At large radii votes cost much and the bound is loose anyway. If the smallest radius, `smallest_z`, lies
    beyond 2, it takes the place of the 2, so that some radius gets all the trials.
    """
    excess = min(z, FARTHEST_Z) - max(2.0, smallest_z)
    return math.ceil(max_trials * math.pow(min(1.0, 200 / max_trials), max(0.0, excess) / 2))


def _automatic_alpha(trials: int) -> float:
    """Return the automatic limit α on a trial's chance of a false pass: min(0.1, 1/(3√trials)).

    The bound's division by 1 − α then adds only a fraction of the trials' sampling error.
    """
    return min(0.1, 1 / (3 * math.sqrt(trials)))


def _vote_cap(z: float, trials: int, alpha: float, scale: float) -> int:
    """Return the most votes that one trial casts for the radius z·σ, or 0 if that radius is out of reach.

    At this cap, robust examples that run out of votes loosen the bound about as much as the sampling error of
    the `trials` does. `scale` multiplies that target. The cap is the nearest of the standard vote totals that
    can pass with a false-pass chance of `alpha`.
    """
    if round(z, 9) > FARTHEST_Z:
        return 0
    # τ(1−τ)/φ(z)² is the variance of one vote, in units of z.
    variance = ndtr(z) * ndtr(-z) * 2 * math.pi * math.exp(z * z)
    balanced = 2.2 * (variance * trials) ** CAP_GROWTH * scale
    usable = [look for look in _LOOKS if look <= MAX_VOTES and z < largest_radius(1.0, look, alpha)]
    return min(usable, key=lambda look: abs(math.log(look / balanced)))


def _thresholds_by_look(z: float, alpha: float, cap: int) -> dict[int, tuple[int, int]]:
    """Map each vote total at which a test checks, up to `cap`, to (right votes to pass, to give up below).

    The test is for the radius z·σ, and its chance of a false pass is at most `alpha`. The result is empty if
    no count can pass.
    """
    if cap == 0:
        return {}
    looks = [look for look in _LOOKS if look < cap] + [cap]
    # Spending α as the square root of the votes lets clear cases pass early, and keeps most for late looks.
    pass_at = pass_thresholds(z, looks, [alpha * math.sqrt(look / cap) for look in looks])
    if all(threshold > look for threshold, look in zip(pass_at, looks, strict=True)):
        return {}
    return dict(zip(looks, zip(pass_at, give_up_thresholds(looks, pass_at[-1]), strict=True), strict=True))


def _per_radius(name: str, value: object, radii: Sequence[float]) -> list[Any]:
    """Return `value` as a list of plain Python numbers, one for each radius. A single number is repeated.

    Raise InputError, naming the argument `name`, if a sequence has another length.
    """
    values = np.asarray(value).tolist()
    if not isinstance(values, list):
        return [values] * len(radii)
    check_per_radius(radii, **{name: values})
    return values
