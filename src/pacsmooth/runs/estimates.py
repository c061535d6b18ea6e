"""Bounds with their sampling error, so that two runs can be compared."""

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


@dataclass(frozen=True)
class Estimate:
    """A value, and how far its 95% interval reaches below and above it."""

    value: float
    below: float
    above: float

    @property
    def low(self) -> float:
        return self.value - self.below

    @property
    def high(self) -> float:
        return self.value + self.above

    def minus(self, other: "Estimate", correlation: float = 0) -> "Estimate":
        """The difference. The errors combine as variances do, each on its own side (Newcombe's method)."""

        def combined(first: float, second: float) -> float:
            return math.sqrt((first - second) ** 2 + 2 * (1 - correlation) * first * second)

        return Estimate(
            self.value - other.value, combined(self.below, other.above), combined(self.above, other.below)
        )

    def __str__(self) -> str:
        return f"{self.value:z.3f} ({self.low:z.3f} to {self.high:z.3f})"


def proportion(share: float, trials: int) -> Estimate:
    """Clopper and Pearson's interval, rounded outward where the share is no whole number of trials."""
    count = round(share * trials, 6)
    low = clopper_pearson_lower(math.floor(count), trials, TAIL)
    return Estimate(share, share - low, clopper_pearson_upper(math.ceil(count), trials, TAIL) - share)


def bound_at(certificate: Certificate, index: int) -> Estimate:
    """The bound at one radius, and where other trials on the same weights might have put it."""
    bound = certificate.bound[index]
    diverged = certificate.kind == PAC_BAYES and certificate.kl is None
    if diverged or certificate.withheld:
        return Estimate(bound, 0, 0)
    ends = _on_sample(certificate, index)
    cost = certificate.training_cost
    if cost is not None:
        share = certificate.delta_share or 1 / (len(certificate.radii) if certificate.simultaneous else 1)
        delta = certificate.deltas["delta"] * share
        ends = [_built_in_like(certificate)(each, cost, certificate.n, delta) for each in ends]
    low, middle, high = ends
    return Estimate(bound, min(bound, middle - low), min(1 - bound, high - middle))


def gap_at(certificate: Certificate, index: int) -> Estimate:
    """What the PAC-Bayes step adds to the bound on S. Other trials would move the two together."""
    bound, (low, middle, high) = bound_at(certificate, index), _on_sample(certificate, index)
    gap = bound.value - middle
    gaps = (bound.low - low, gap, bound.high - high)
    return Estimate(gap, gap - min(gaps), max(gaps) - gap)


def _on_sample(certificate: Certificate, index: int) -> list[float]:
    """The bound on S, between the ends of its interval."""
    counts, sampled = certificate.counts, certificate.sample_bound[index]
    loss = proportion(counts["losses"][index] / counts["trials"][index], independent_trials(counts)[index])
    return [max(0, sampled - loss.below), sampled, min(1, sampled + loss.above)]


def _built_in_like(certificate: Certificate) -> Inequality:
    """The certificate's inequality. A user's own is not run, and is taken to grow as `kl` does."""
    stated = certificate.inequality
    if not (stated and stated.constants):
        return KL_INEQUALITY
    return built_in_inequality(stated.name, stated.constants[0] if len(stated.constants) == 1 else None)


def mean_over_radii(estimates: Sequence[Estimate]) -> Estimate:
    """Radii share their trials, so their errors are taken to move together."""
    return Estimate(
        fmean(each.value for each in estimates),
        fmean(each.below for each in estimates),
        fmean(each.above for each in estimates),
    )


def mean_over_seeds(estimates: Sequence[Estimate], share_examples: bool = False) -> Estimate:
    """The wider of the pooled sampling error and Student's interval, which also sees the luck of training.

    Where the seeds share their examples, as hold-out trials do, that error does not shrink with more of them.
    """
    values, count = [each.value for each in estimates], len(estimates)
    spread = float(stdtrit(count - 1, 1 - TAIL)) * stdev(values) / math.sqrt(count) if count > 1 else 0

    def pooled(errors: list[float]) -> float:
        return max(spread, fmean(errors) if share_examples else math.hypot(*errors) / count)

    below, above = pooled([each.below for each in estimates]), pooled([each.above for each in estimates])
    return Estimate(fmean(values), below, above)


# The difference between two runs, with a 95% interval that gains from the trials that they share.

# Two runs that never disagreed may still do so at times. Counting this many more keeps the coverage.
UNSEEN_DISAGREEMENTS = 3

# A run's certificates, one for each seed.
Seeds = Sequence[Certificate]


@dataclass(frozen=True)
class _Point:
    """A curve at one radius: its estimate, the trials behind it, and the outcomes of the first of them."""

    estimate: Estimate
    trials: int = 0
    lost: np.ndarray | None = None


def level(seeds: Seeds, radii: Sequence[float], curve: str = "bound") -> Estimate:
    """A run's curve, as the mean over these radii and its seeds."""
    means = [mean_over_radii([_point(each, radius, curve).estimate for radius in radii]) for each in seeds]
    return mean_over_seeds(means, _share_examples(seeds, curve))


def difference(run: Seeds, baseline: Seeds, radii: Sequence[float], curve: str = "bound") -> Estimate:
    """The run's curve less the baseline's, as the mean over these radii and their seeds."""
    pairs = _pairs(run, baseline, curve)
    if not pairs:
        return level(run, radii, curve).minus(level(baseline, radii, curve))

    def at(radius: float, pair: Sequence[Certificate]) -> Estimate:
        first, second = (_point(each, radius, curve) for each in pair)
        return first.estimate.minus(second.estimate, _correlation(first, second))

    means = [mean_over_radii([at(radius, pair) for radius in radii]) for pair in pairs]
    return mean_over_seeds(means, _share_examples(run, curve))


def are_paired(run: Seeds, baseline: Seeds, curve: str = "bound") -> bool:
    return bool(_pairs(run, baseline, curve))


def _share_examples(seeds: Seeds, curve: str) -> bool:
    return all(are_paired([seeds[0]], [each], curve) for each in seeds)


def _pairs(run: Seeds, baseline: Seeds, curve: str) -> list[tuple[Certificate, Certificate]]:
    """Each seed of the run with the baseline's that shares its trials. Empty unless all pair up."""
    if len(run) != len(baseline):
        return []
    in_order = (sorted(seeds, key=lambda each: each.settings.get("seed", 0)) for seeds in (run, baseline))
    pairs = list(zip(*in_order, strict=True))
    for pair in pairs:
        first, second = (_outcomes(each, curve) for each in pair)
        if not (first and second and first.pairing == second.pairing):
            return []
    return pairs


def _correlation(first: _Point, second: _Point) -> float:
    """Between the two shares of losses. Trials that only one of them has dilute it."""
    assert first.lost is not None
    assert second.lost is not None
    size = min(len(first.lost), len(second.lost))
    a, b = first.lost[:size], second.lost[:size]
    covariance = np.mean(a & b) - a.mean() * b.mean() - UNSEEN_DISAGREEMENTS / (2 * size)
    if covariance <= 0:
        return 0
    shared = min(first.trials, second.trials) / math.sqrt(first.trials * second.trials)
    return float(shared * covariance / (a.std() * b.std()))


def _outcomes(certificate: Certificate, curve: str) -> Outcomes | None:
    parts = {"bound": certificate, "empirical": certificate, "test": certificate.test}
    part = certificate.holdout if curve == "holdout" else parts.get(curve)
    return part.outcomes if part else None


def _point(certificate: Certificate, radius: float, curve: str) -> _Point:
    if curve == "holdout" and certificate.holdout:
        return _point(certificate.holdout, radius, "bound")
    index, plain = certificate.radii.index(radius), certificate.to_json()
    values, samples = CURVES[curve].read(plain), CURVES[curve].samples
    if values and samples:
        estimate = proportion(values[index], samples(plain)[index])
    elif curve == "bound":
        estimate = bound_at(certificate, index)
    else:
        raise InputError(f"The run {certificate.run} has no curve '{curve}' to take a difference of.")
    outcomes = _outcomes(certificate, curve)
    if not outcomes:
        return _Point(estimate)
    trials = (plain["test"] if curve == "test" else plain)["counts"]["trials"][index]
    return _Point(estimate, trials, losses_at(outcomes, index, trials))
