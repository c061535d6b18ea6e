"""The formulas that turn counts of lost trials into bounds on the risk. docs/certificate.md proves each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.intervals import clopper_pearson_upper, kl_inverse
from pacsmooth.stats.ranges import check_count, check_level, check_per_radius, check_radii, check_sigma
from pacsmooth.stats.thresholds import MAX_VOTES, check_alpha, pass_thresholds

Counts = Sequence[int] | NDArray[np.integer]

# This factor raises a result by more than the rounding error of a few float operations.
_OUTWARD = 1 + 1e-14


@dataclass(frozen=True)
class Bounds:
    """A certifier's result: three values for each radius, and the confidence at which the bounds hold.

    `empirical` estimates the robust loss on the sample S, and `sample` is an upper bound on that loss.
    `bound` is the upper bound on the risk for new examples.
    """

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
    """Return the PAC-Bayes bounds from trials that each drew their own example, weights and noise.

    This is the theorem of "The certifier `sequential`", followed by "The PAC-Bayes step".

    - `losses`, `trials`, `alpha`: for each of the `radii`, the trials that did not pass, all the trials that
      count for the radius, and the limit on a trial's chance of a false pass.
    - `kl`, `n`: the posterior's KL divergence from the prior, and the number of examples that trials draw
      from.
    - `delta`, `delta_sampling`: the chances that the PAC-Bayes step fails (δ), and that the bound on the loss
      over those examples fails (δ′).
    - `simultaneous`: divide each δ among the radii, so that all the bounds hold together.
    """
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
    """Return the bounds on a fixed network's risk, from trials on distinct examples that it never saw.

    This is "The hold-out certificate": at each of the `radii`, the Clopper–Pearson upper limit for `losses`
    failures in `trials`, divided by 1 − `alpha`, the limit on a trial's chance of a false pass. `delta` is
    the chance that a bound fails. If `simultaneous`, it is divided among the radii, so that all hold
    together.
    """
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
    """Return the paper's PAC-Bayes bounds, from CERTIFY's failures on pairs of a weight draw and an example.

    This is Theorem 2 of Mustafa et al. (2024), as "The certifier `algorithm1`" states it.

    - `losses`: for each of the `radii`, the number of pairs that failed.
    - `draws`, `n`: the numbers of weight draws (m) and of examples, whose pairs form the grid.
    - `alpha`: the limit on a pair's chance of a false pass.
    - `kl`: the posterior's KL divergence from the prior.
    - `delta`, `delta_sampling`, `delta_votes`: the chances that the PAC-Bayes step fails (δ), that the step
      from m draws to the whole posterior fails (δ′), and that the bound on the grid's loss fails (δ″).
    - `simultaneous`: divide each δ among the radii, so that all the bounds hold together.
    - `sampled_pairs`: the number of pairs that were drawn uniformly and with replacement, as in "A sample of
      the grid". None means that every pair was certified once.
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
    """Count, for each radius, the pairs of a weight draw and an example on which Cohen's CERTIFY fails.

    `right_votes` holds each pair's right votes out of `votes`, or −1 if the pair selected a wrong class.
    `sigma` is the noise's standard deviation, and `alpha` is the level of CERTIFY's Clopper–Pearson limit.
    """
    right = np.asarray(right_votes)
    thresholds = algorithm1_thresholds(votes, sigma, radii, alpha)
    if right.dtype.kind not in "iu" or ((right < -1) | (right > votes)).any():
        raise InputError(f"right_votes must hold whole numbers from −1 to {votes}. Certify again.")
    return np.array([np.count_nonzero(right < threshold) for threshold in thresholds], dtype=np.int64)


def algorithm1_thresholds(votes: int, sigma: float, radii: Sequence[float], alpha: float) -> list[int]:
    """Return, for each radius, the fewest right votes out of `votes` with which Cohen's CERTIFY passes it.

    CERTIFY passes if its Clopper–Pearson lower limit at level `alpha` reaches Φ(radius/`sigma`), which is a
    test with one look. A radius that no count can pass gets `votes` + 1.
    """
    check_count("votes", votes, 1, MAX_VOTES)
    check_sigma(sigma)
    check_radii(radii)
    check_alpha(alpha)
    return [pass_thresholds(radius / sigma, [votes], [alpha])[0] for radius in radii]


def pac_bayes_bound(loss: float, kl: float, n: int, delta: float) -> float:
    """Return the PAC-Bayes-kl theorem's upper bound on the risk: kl⁻¹(loss, (kl + ln(2√n/δ)) / n).

    `loss` is an upper bound on the posterior's mean loss over the `n` examples that it may be trained on, and
    `kl` is its KL divergence from the prior. The bound fails with a chance of at most `delta`.
    """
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
    """Return (estimates, upper limits) of the robust loss at each radius, from independent trials.

    With k failures (`losses`) in T `trials`, the estimate is k/T/(1 − α), and the limit is Clopper–Pearson's
    divided by 1 − α, by the theorem of "The certifier `sequential`". The division makes up for false passes,
    whose chance is at most `alpha`. Each limit fails with a chance of at most `delta`.
    """
    check_per_radius(radii, losses=losses, trials=trials, alpha=alpha)
    estimates, limits = [], []
    for count, total, false_pass in zip(losses, trials, alpha, strict=True):
        check_alpha(false_pass)
        shown = 1 - float(false_pass)
        limits.append(_capped(clopper_pearson_upper(count, total, delta) / shown))
        estimates.append(min(1.0, int(count) / int(total) / shown))
    return tuple(estimates), tuple(limits)


def _from_whole_grid(losses: Counts, pairs: int, alpha: float, delta: float) -> tuple[float, ...]:
    """Return, for each radius, an upper limit on the robust loss over all (weight draw, example) pairs.

    This is A⁺ of Mustafa et al. (2024): the share of failures (`losses`) among the `pairs`, plus Bernstein's
    bound on the share of false passes, each of which has a chance of at most `alpha`. Each limit fails with a
    chance of at most `delta` (δ″).
    """
    for count in losses:
        check_count("A count of losses", count, 0, pairs)
    rate = math.log(1 / delta) / pairs
    false_passes = alpha + math.sqrt(2 * alpha * (1 - alpha) * rate) + rate / 3
    return tuple(_capped(int(count) / pairs + false_passes) for count in losses)


def _split(radii: Sequence[float], simultaneous: bool) -> int:
    """Check the radii, and return what each δ is divided by: their number if `simultaneous`, otherwise 1."""
    check_radii(radii)
    return len(radii) if simultaneous else 1


def borrow(bounds: Sequence[float], radii: Sequence[float]) -> tuple[float, ...]:
    """Return the bounds, with each lowered to the least bound at its own radius or at any larger one.

    The risk grows with the radius, so this is valid as long as all the bounds hold together.
    """
    return tuple(min(b for b, other in zip(bounds, radii, strict=True) if other >= r) for r in radii)


def confidence_of(**deltas: float) -> float:
    """Return 1 minus the sum of the δs, by the union bound. Raise InputError if that is not positive."""
    for name, delta in deltas.items():
        check_level(name, delta)
    # The sum is taken in decimal, so that 0.01 and 0.02 leave exactly 0.97.
    confidence = 1 - sum(Decimal(str(float(delta))) for delta in deltas.values())
    if confidence <= 0:
        raise InputError(f"{' + '.join(deltas)} is 1 or more, which leaves no confidence. Lower them.")
    return float(confidence)


def _capped(value: float) -> float:
    """Return the value raised slightly to cover rounding error, and capped at 1."""
    return min(1.0, float(value) * _OUTWARD)
