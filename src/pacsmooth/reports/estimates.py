"""Bounds with their sampling error, so that two runs can be compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy.special import stdtrit

from pacsmooth.certifying.certificate import Certificate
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
    """The bound at one radius, and where other trials on the same posterior might have put it."""
    assert certificate.kl is not None
    counts, bound = certificate.counts, certificate.bound[index]
    # Trials that share their weights are not independent, so only the draws count.
    independent = counts.get("weight_draws", counts["trials"][index])
    loss = proportion(counts["losses"][index] / counts["trials"][index], independent)
    delta = certificate.deltas["delta"] / (len(certificate.radii) if certificate.simultaneous else 1)
    low, high = (
        pac_bayes_bound(
            min(1, max(0, certificate.sample_bound[index] + shift)), certificate.kl, certificate.n, delta
        )
        for shift in (-loss.below, loss.above)
    )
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
