"""Bounds with their sampling error, so that two runs can be compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy.special import stdtrit

from pacsmooth.certifying.certificate import PAC_BAYES, Certificate, training_cost
from pacsmooth.settings.curves import independent_trials
from pacsmooth.stats.bounds import pac_bayes_bound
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

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Independent errors add in quadrature, each on its own side (Newcombe's method)."""
        return Estimate(
            self.value - other.value, math.hypot(self.below, other.above), math.hypot(self.above, other.below)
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
    counts, bound, sampled = certificate.counts, certificate.bound[index], certificate.sample_bound[index]
    if certificate.kind == PAC_BAYES and certificate.kl is None:  # It diverged.
        return Estimate(bound, 0, 0)
    loss = proportion(counts["losses"][index] / counts["trials"][index], independent_trials(counts)[index])
    low, high = max(0, sampled - loss.below), min(1, sampled + loss.above)
    if (cost := training_cost(certificate)) is not None:
        delta = certificate.deltas["delta"] / (len(certificate.radii) if certificate.simultaneous else 1)
        low, high = (pac_bayes_bound(each, cost, certificate.n, delta) for each in (low, high))
    return Estimate(bound, max(0, bound - low), max(0, high - bound))


def mean_over_radii(estimates: Sequence[Estimate]) -> Estimate:
    """Radii share their trials, so their errors are taken to move together."""
    return Estimate(
        fmean(each.value for each in estimates),
        fmean(each.below for each in estimates),
        fmean(each.above for each in estimates),
    )


def mean_over_seeds(estimates: Sequence[Estimate]) -> Estimate:
    """The wider of the pooled sampling error and Student's interval, which also sees the luck of training."""
    values, count = [each.value for each in estimates], len(estimates)
    spread = float(stdtrit(count - 1, 1 - TAIL)) * stdev(values) / math.sqrt(count) if count > 1 else 0
    return Estimate(
        fmean(values),
        max(spread, math.hypot(*(each.below for each in estimates)) / count),
        max(spread, math.hypot(*(each.above for each in estimates)) / count),
    )
