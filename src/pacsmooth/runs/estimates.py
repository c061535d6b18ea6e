"""A run's curves with their sampling error, and the differences between two runs.

Every interval is an approximate 95% interval. That of a difference gains from trials that the runs share.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np
from scipy.special import stdtrit

from pacsmooth.certifying.certificate import PAC_BAYES, Certificate
from pacsmooth.certifying.counts import losses_at
from pacsmooth.certifying.records import Outcomes
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.curves import CURVES, independent_trials
from pacsmooth.stats.inequalities import KL_INEQUALITY, Inequality, built_in_inequality
from pacsmooth.stats.intervals import clopper_pearson_lower, clopper_pearson_upper

# The chance left out at each end of a 95% interval.
TAIL = 0.025
# Two runs that never disagreed on a trial still might. Assuming this many more disagreements keeps the
# interval's coverage.
UNSEEN_DISAGREEMENTS = 3

# A run's certificates, one for each seed.
Seeds = Sequence[Certificate]


@dataclass(frozen=True)
class Estimate:
    """An estimate is a value, with the distances by which its 95% interval reaches below and above it."""

    value: float
    below: float
    above: float

    @property
    def low(self) -> float:
        """The lower end of the 95% interval."""
        return self.value - self.below

    @property
    def high(self) -> float:
        """The upper end of the 95% interval."""
        return self.value + self.above

    def minus(self, other: "Estimate", correlation: float = 0) -> "Estimate":
        """Return this estimate less `other`, with a 95% interval by Newcombe's method.

        The distances from the values to their intervals' ends combine as standard deviations do, given the
        `correlation` between the two estimates.
        """

        def combined(first: float, second: float) -> float:
            """Return √(first² + second² − 2·correlation·first·second), the margin of a difference."""
            return math.sqrt((first - second) ** 2 + 2 * (1 - correlation) * first * second)

        return Estimate(
            self.value - other.value, combined(self.below, other.above), combined(self.above, other.below)
        )

    def __str__(self) -> str:
        """Return the value and its interval, as in "0.120 (0.101 to 0.142)"."""
        return f"{self.value:z.3f} ({self.low:z.3f} to {self.high:z.3f})"


def estimate_share(share: float, trials: int) -> Estimate:
    """Return the proportion `share`, as observed in `trials` trials, with its 95% Clopper-Pearson interval.

    The interval is rounded outward where `share` × `trials` is no whole number.
    """
    count = round(share * trials, 6)
    low = clopper_pearson_lower(math.floor(count), trials, TAIL)
    return Estimate(share, share - low, clopper_pearson_upper(math.ceil(count), trials, TAIL) - share)


def estimate_bound(certificate: Certificate, index: int) -> Estimate:
    """Return the risk bound at `certificate.radii[index]`, with a 95% interval for its Monte Carlo error.

    The interval says where certifying the same weights with other random draws might have put the bound.
    """
    bound = certificate.bound[index]
    diverged = certificate.kind == PAC_BAYES and certificate.kl is None
    if diverged or certificate.withheld:
        return Estimate(bound, 0, 0)
    ends = _sample_bound_range(certificate, index)
    cost = certificate.training_cost
    if cost is not None:
        share = certificate.delta_share or 1 / (len(certificate.radii) if certificate.simultaneous else 1)
        delta = certificate.deltas["delta"] * share
        ends = [_inequality_of(certificate)(each, cost, certificate.n, delta) for each in ends]
    low, middle, high = ends
    return Estimate(bound, min(bound, middle - low), min(1 - bound, high - middle))


def estimate_pac_bayes_gap(certificate: Certificate, index: int) -> Estimate:
    """Return the bound on the true risk less the bound on the empirical risk, with a 95% interval.

    Both are at `certificate.radii[index]`. The interval is narrow, since other Monte Carlo draws would move
    the two bounds together.
    """
    bound, (low, middle, high) = estimate_bound(certificate, index), _sample_bound_range(certificate, index)
    gap = bound.value - middle
    gaps = (bound.low - low, gap, bound.high - high)
    return Estimate(gap, gap - min(gaps), max(gaps) - gap)


def curve_mean(seeds: Seeds, radii: Sequence[float], curve: str = "bound") -> Estimate:
    """Return the mean of a run's risk bound, or other `curve`, over radii and seeds, with a 95% interval.

    `seeds` holds the run's certificate for each random seed. `curve` is a key of `CURVES`, such as "test".
    """
    means = [
        mean_over_radii([_curve_point(each, radius, curve).estimate for radius in radii]) for each in seeds
    ]
    return mean_over_seeds(means, _seeds_share_trials(seeds, curve))


def curve_difference(run: Seeds, baseline: Seeds, radii: Sequence[float], curve: str = "bound") -> Estimate:
    """Return the run's `curve` less the baseline's, averaged over radii and seeds, with a 95% interval.

    `run` and `baseline` hold a certificate for each random seed. `curve` is a key of `CURVES`, by default the
    risk bound. Where the two used the same examples and random numbers, the interval allows for the
    correlation.
    """
    pairs = _paired_seeds(run, baseline, curve)
    if not pairs:
        return curve_mean(run, radii, curve).minus(curve_mean(baseline, radii, curve))

    def difference_at(radius: float, pair: Sequence[Certificate]) -> Estimate:
        """Return the first certificate's curve less the second's at one radius."""
        first, second = (_curve_point(each, radius, curve) for each in pair)
        return first.estimate.minus(second.estimate, _correlation(first, second))

    means = [mean_over_radii([difference_at(radius, pair) for radius in radii]) for pair in pairs]
    return mean_over_seeds(means, _seeds_share_trials(run, curve))


def are_paired(run: Seeds, baseline: Seeds, curve: str = "bound") -> bool:
    """Return whether two runs measured `curve` on the same examples and random numbers, seed for seed.

    `run` and `baseline` hold a certificate for each random seed. `curve` is a key of `CURVES`, such as
    "test".
    """
    return bool(_paired_seeds(run, baseline, curve))


def mean_over_radii(estimates: Sequence[Estimate]) -> Estimate:
    """Return the mean of estimates at several radii, with an interval whose ends are the means of theirs.

    The interval does not shrink, since all the radii are measured on the same random draws.
    """
    return Estimate(
        fmean(each.value for each in estimates),
        fmean(each.below for each in estimates),
        fmean(each.above for each in estimates),
    )


def mean_over_seeds(estimates: Sequence[Estimate], share_examples: bool = False) -> Estimate:
    """Return the mean of one estimate for each random seed, with a 95% interval.

    Each side is the wider of the seeds' own intervals, pooled, and Student's t interval of their values,
    which also sees the luck of training. `share_examples` says that all seeds were measured on the same
    examples, so that the pooled interval does not shrink with more seeds.
    """
    values, count = [each.value for each in estimates], len(estimates)
    spread = float(stdtrit(count - 1, 1 - TAIL)) * stdev(values) / math.sqrt(count) if count > 1 else 0

    def pooled(errors: list[float]) -> float:
        """Return how far the mean's interval reaches on one side, given how far each seed's does.

        The result is at least `spread`, the half-width of Student's t interval.
        """
        return max(spread, fmean(errors) if share_examples else math.hypot(*errors) / count)

    below, above = pooled([each.below for each in estimates]), pooled([each.above for each in estimates])
    return Estimate(fmean(values), below, above)


def _sample_bound_range(certificate: Certificate, index: int) -> list[float]:
    """Return [low, value, high]: the bound on the empirical risk, between the ends of its 95% interval.

    The bound is that at `certificate.radii[index]`, and the interval is for its Monte Carlo error.
    """
    counts, sampled = certificate.counts, certificate.sample_bound[index]
    loss = estimate_share(
        counts["losses"][index] / counts["trials"][index], independent_trials(counts)[index]
    )
    return [max(0, sampled - loss.below), sampled, min(1, sampled + loss.above)]


def _inequality_of(certificate: Certificate) -> Inequality:
    """Return the built-in PAC-Bayes inequality that a certificate used.

    A user's own inequality is not run. `kl` stands in for it, on the assumption that the two grow alike.
    """
    stated = certificate.inequality
    if not (stated and stated.constants):
        return KL_INEQUALITY
    return built_in_inequality(stated.name, stated.constants[0] if len(stated.constants) == 1 else None)


@dataclass(frozen=True)
class _CurvePoint:
    """A run's curve at one radius: its estimate, its number of trials, and which of the first were losses."""

    estimate: Estimate
    trials: int = 0
    lost: np.ndarray | None = None


def _curve_point(certificate: Certificate, radius: float, curve: str) -> _CurvePoint:
    """Return the value and 95% interval of `curve` at one radius, with which trials were losses, if known.

    `curve` is a key of `CURVES`, such as "bound" or "test". Raise InputError if it has no interval.
    """
    if curve == "holdout" and certificate.holdout:
        return _curve_point(certificate.holdout, radius, "bound")
    index, as_json = certificate.radii.index(radius), certificate.to_json()
    values, samples = CURVES[curve].read(as_json), CURVES[curve].samples
    if values and samples:
        estimate = estimate_share(values[index], samples(as_json)[index])
    elif curve == "bound":
        estimate = estimate_bound(certificate, index)
    else:
        raise InputError(f"The run {certificate.run} has no curve '{curve}' to take a difference of.")
    outcomes = _trial_outcomes(certificate, curve)
    if not outcomes:
        return _CurvePoint(estimate)
    trials = (as_json["test"] if curve == "test" else as_json)["counts"]["trials"][index]
    return _CurvePoint(estimate, trials, losses_at(outcomes, index, trials))


def _trial_outcomes(certificate: Certificate, curve: str) -> Outcomes | None:
    """Return the record of which Monte Carlo trials behind `curve` were losses, or None if there is none.

    `curve` is "bound", "empirical", "test" or "holdout". Any other gives None.
    """
    parts = {"bound": certificate, "empirical": certificate, "test": certificate.test}
    part = certificate.holdout if curve == "holdout" else parts.get(curve)
    return part.outcomes if part else None


def _seeds_share_trials(seeds: Seeds, curve: str) -> bool:
    """Return whether a run's certificates, one for each seed, all measured `curve` on the same examples."""
    return all(are_paired([seeds[0]], [each], curve) for each in seeds)


def _paired_seeds(run: Seeds, baseline: Seeds, curve: str) -> list[tuple[Certificate, Certificate]]:
    """Return two runs' certificates as (run's, baseline's) pairs in order of seed, or [] if they do not pair.

    They pair only if each pair measured `curve`, such as "bound", on the same examples and random numbers.
    """
    if len(run) != len(baseline):
        return []
    in_order = (sorted(seeds, key=lambda each: each.settings.get("seed", 0)) for seeds in (run, baseline))
    pairs = list(zip(*in_order, strict=True))
    for pair in pairs:
        first, second = (_trial_outcomes(each, curve) for each in pair)
        if not (first and second and first.pairing == second.pairing):
            return []
    return pairs


def _correlation(first: _CurvePoint, second: _CurvePoint) -> float:
    """Estimate the correlation of two paired runs' shares of losses, erring low and never below 0.

    Trials that only one of the runs has dilute the correlation.
    """
    assert first.lost is not None
    assert second.lost is not None
    size = min(len(first.lost), len(second.lost))
    a, b = first.lost[:size], second.lost[:size]
    covariance = np.mean(a & b) - a.mean() * b.mean() - UNSEEN_DISAGREEMENTS / (2 * size)
    if covariance <= 0:
        return 0
    shared = min(first.trials, second.trials) / math.sqrt(first.trials * second.trials)
    return float(shared * covariance / (a.std() * b.std()))
