"""From counts of losses to the three certificates. docs/certificate.md proves each formula."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.intervals import clopper_pearson_upper, kl_inverse
from pacsmooth.stats.ranges import check_count, check_level, check_per_radius, check_radii, check_sigma
from pacsmooth.stats.thresholds import MOST_VOTES, check_alpha, pass_thresholds

Counts = Sequence[int] | NDArray[np.integer]

# Outweighs the rounding in a few float operations.
_OUTWARD = 1 + 1e-14


@dataclass(frozen=True)
class Bounds:
    """One value per radius: an estimate of the robust loss on the sample, a bound on it, the certificate."""

    empirical: tuple[float, ...]
    sample: tuple[float, ...]
    bound: tuple[float, ...]
    confidence: float


def sequential_bounds(
    *,
    losses: Counts,
    trials: Counts,
    alpha: Sequence[float],
    kl: float,
    n: int,
    delta: float,
    delta_sampling: float,
    radii: Sequence[float],
    simultaneous: bool,
) -> Bounds:
    """The PAC-Bayes certificate from trials that each drew their own example, weights and noise."""
    confidence, split = confidence_of(delta=delta, delta_sampling=delta_sampling), _split(radii, simultaneous)
    empirical, sample = _from_trials(losses, trials, alpha, delta_sampling / split, radii)
    sample = borrow(sample, radii) if simultaneous else sample
    bound = tuple(pac_bayes_bound(loss, kl, n, delta / split) for loss in sample)
    return Bounds(empirical, sample, bound, confidence)


def holdout_bounds(
    *,
    losses: Counts,
    trials: Counts,
    alpha: Sequence[float],
    delta: float,
    radii: Sequence[float],
    simultaneous: bool,
) -> Bounds:
    """The certificate of a fixed network from trials on distinct examples that it never saw."""
    confidence, split = confidence_of(delta=delta), _split(radii, simultaneous)
    empirical, bound = _from_trials(losses, trials, alpha, delta / split, radii)
    bound = borrow(bound, radii) if simultaneous else bound
    return Bounds(empirical, bound, bound, confidence)


def algorithm1_bounds(
    *,
    losses: Counts,
    draws: int,
    n: int,
    alpha: float,
    kl: float,
    delta: float,
    delta_sampling: float,
    delta_votes: float,
    radii: Sequence[float],
    simultaneous: bool,
    sampled_pairs: int | None = None,
) -> Bounds:
    """The paper's certificate, from the losses on the grid of `draws` weight draws and n examples.

    They are counted on every pair once, or on `sampled_pairs` that were drawn uniformly and with replacement.
    """
    confidence = confidence_of(delta=delta, delta_sampling=delta_sampling, delta_votes=delta_votes)
    split = _split(radii, simultaneous)
    check_per_radius(radii, losses=losses)
    check_count("draws", draws, 1)
    check_count("n", n, 1)
    check_alpha(alpha)
    if sampled_pairs is None:
        empirical = on_grid = _from_whole_grid(losses, int(draws) * int(n), alpha, delta_votes / split)
    else:
        trials, alphas = [sampled_pairs] * len(radii), [alpha] * len(radii)
        empirical, on_grid = _from_trials(losses, trials, alphas, delta_votes / split, radii)
    sampling = math.log(2 * split / delta_sampling) / draws * _OUTWARD
    sample = tuple(kl_inverse(loss, sampling) for loss in on_grid)
    sample = borrow(sample, radii) if simultaneous else sample
    bound = tuple(pac_bayes_bound(loss, kl, n, delta / split) for loss in sample)
    return Bounds(empirical, sample, bound, confidence)


def algorithm1_losses(
    right_votes: ArrayLike, votes: int, sigma: float, radii: Sequence[float], alpha: float
) -> NDArray[np.int64]:
    """For each radius, the (draw, example) pairs that CERTIFY fails. −1 marks a wrongly selected class."""
    right = np.asarray(right_votes)
    thresholds = algorithm1_thresholds(votes, sigma, radii, alpha)
    if right.dtype.kind not in "iu" or ((right < -1) | (right > votes)).any():
        raise InputError(f"right_votes must hold whole numbers from −1 to {votes}. Certify again.")
    return np.array([np.count_nonzero(right < threshold) for threshold in thresholds], dtype=np.int64)


def algorithm1_thresholds(votes: int, sigma: float, radii: Sequence[float], alpha: float) -> list[int]:
    """The right votes at which CERTIFY's Clopper–Pearson limit reaches each radius: a test with one look."""
    check_count("votes", votes, 1, MOST_VOTES)
    check_sigma(sigma)
    check_radii(radii)
    check_alpha(alpha)
    return [pass_thresholds(radius / sigma, [votes], [alpha])[0] for radius in radii]


def pac_bayes_bound(loss: float, kl: float, n: int, delta: float) -> float:
    """The PAC-Bayes-kl bound on the risk, given an upper bound on the mean loss over n examples."""
    check_count("n", n, 1)
    check_level("delta", delta)
    if not kl >= 0:
        raise InputError(
            f"The KL divergence is {kl!r}. It must be at least 0: check the posterior's weights."
        )
    return kl_inverse(loss, (float(kl) + math.log(2 * math.sqrt(n) / delta)) / n * _OUTWARD)


def _from_trials(
    losses: Counts, trials: Counts, alpha: Sequence[float], delta: float, radii: Sequence[float]
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """An estimate of the robust loss and an upper limit on it. A true loss shows with chance ≥ 1 − alpha."""
    check_per_radius(radii, losses=losses, trials=trials, alpha=alpha)
    estimates, limits = [], []
    for count, total, false_pass in zip(losses, trials, alpha, strict=True):
        check_alpha(false_pass)
        shown = 1 - float(false_pass)
        limits.append(_capped(clopper_pearson_upper(count, total, delta) / shown))
        estimates.append(min(1.0, int(count) / int(total) / shown))
    return tuple(estimates), tuple(limits)


def _from_whole_grid(losses: Counts, pairs: int, alpha: float, delta: float) -> tuple[float, ...]:
    """An upper limit on the grid's robust loss. Bernstein's inequality covers the pairs that pass by luck."""
    for count in losses:
        check_count("A count of losses", count, 0, pairs)
    rate = math.log(1 / delta) / pairs
    false_passes = alpha + math.sqrt(2 * alpha * (1 - alpha) * rate) + rate / 3
    return tuple(_capped(int(count) / pairs + false_passes) for count in losses)


def _split(radii: Sequence[float], simultaneous: bool) -> int:
    """The number of claims that share each delta."""
    check_radii(radii)
    return len(radii) if simultaneous else 1


def borrow(bounds: Sequence[float], radii: Sequence[float]) -> tuple[float, ...]:
    """Each radius's lowest bound, where all hold at once. A larger radius's serves, as losses grow."""
    return tuple(min(b for b, other in zip(bounds, radii, strict=True) if other >= r) for r in radii)


def confidence_of(**deltas: float) -> float:
    for name, delta in deltas.items():
        check_level(name, delta)
    # In decimal, so that 0.01 and 0.02 leave 0.97.
    confidence = 1 - sum(Decimal(str(float(delta))) for delta in deltas.values())
    if confidence <= 0:
        raise InputError(f"{' + '.join(deltas)} is 1 or more, which leaves no confidence. Lower them.")
    return float(confidence)


def _capped(value: float) -> float:
    return min(1.0, float(value) * _OUTWARD)
