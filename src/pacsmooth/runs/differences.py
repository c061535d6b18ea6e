"""The difference between two runs, with a 95% interval that gains from the trials that they share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pacsmooth.certifying.certificate import Certificate, Outcomes
from pacsmooth.certifying.outcomes import losses_at
from pacsmooth.runs.estimates import Estimate, bound_at, mean_over_radii, mean_over_seeds, proportion
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.curves import CURVES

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
