"""Judge a claim: compare the mean of a curve, or its excess over another curve, with a threshold."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from pacsmooth.certifying.certificate import HOLD_OUT, Certificate
from pacsmooth.runs.estimates import (
    Estimate,
    are_paired,
    curve_difference,
    curve_mean,
    estimate_pac_bayes_gap,
    estimate_share,
    mean_over_radii,
    mean_over_seeds,
)
from pacsmooth.runtime.files import Json, hash_json
from pacsmooth.settings.fields import format_setting

HOLDS, FAILS, INCONCLUSIVE = "holds", "fails", "inconclusive"
CurveName = Literal["bound", "empirical", "test", "gap", "pgd"]


@dataclass(frozen=True)
class AttackResult:
    """The PGD error of a run's unsmoothed network at each radius, on `n` examples. It is no certificate."""

    run: str
    settings: Json
    diverged: bool
    radii: Sequence[float]
    error: Sequence[float]
    n: int


Result = Certificate | AttackResult
# This maps a figure's name to the results of its runs under all their seeds.
ResultsByFigure = Mapping[str, Sequence[Result]]


class NoEvidence(Exception):
    """An error that means that the results cannot answer a check. Its message says why."""


@dataclass(frozen=True)
class RadiusRange:
    """The radii from `low` to `high`, with both ends included."""

    low: float = 0
    high: float = math.inf

    def __str__(self) -> str:
        """Return the range as a rule states it, such as "R ≥ 0.5" or "all radii"."""
        if self.low == self.high:
            return f"R = {self.low:g}"
        if self.high == math.inf:
            return f"R ≥ {self.low:g}" if self.low else "all radii"
        return f"{self.low:g} ≤ R ≤ {self.high:g}"


@dataclass(frozen=True)
class Condition:
    """A test of a setting's value, such as "above 0", for a check that asks for no single value."""

    description: str
    accepts: Callable[[float], bool]

    def __str__(self) -> str:
        """Return the condition in words, such as "above 0"."""
        return self.description


@dataclass(frozen=True)
class RunCurve:
    """One curve of a run in a figure. The run is found by its settings, so that its name does not matter."""

    figure: str
    settings: Json
    curve: CurveName = "bound"

    def with_curve(self, curve: CurveName) -> "RunCurve":
        """Return a copy that refers to the named curve, such as "test", of the same run."""
        return replace(self, curve=curve)

    def __str__(self) -> str:
        """Return the wanted settings as text, such as "sigma 0.5, train.radius 1"."""
        return ", ".join(f"{key} {format_setting(value)}" for key, value in self.settings.items())

    def find_results(self, figures: ResultsByFigure) -> list[Result]:
        """Return each seed's result of the one run in `figures[self.figure]` that has `self.settings`.

        A result is a certificate, or for the curve "pgd" an attack's errors. Raise NoEvidence if the figure
        or the run is missing, if several different runs match, or if the run diverged, had its bound
        withheld, or lacks a PAC-Bayes bound or the curve.
        """
        if self.figure not in figures:
            raise NoEvidence(f"there is no figure {self.figure}")
        kind = AttackResult if self.curve == "pgd" else Certificate
        of_kind = [each for each in figures[self.figure] if isinstance(each, kind)]
        found = [each for each in of_kind if self._matches(each.settings)]
        if not found:
            raise NoEvidence(f"{self.figure} has no run with {self}")
        if len({hash_json(each.settings | {"seed": 0}) for each in found}) > 1:
            raise NoEvidence(f"{self.figure} has several different runs with {self}")
        for each in _certificates(found):
            if each.kind == HOLD_OUT:
                raise NoEvidence(f"{each.run} has no PAC-Bayes bound")
            if each.withheld:
                raise NoEvidence(f"the bound of {each.run} is withheld")
            if self.curve == "test" and not each.test:
                raise NoEvidence(f"{each.run} has no test curve")
        if diverged := [each.run for each in found if _has_diverged(each)]:
            raise NoEvidence(f"training diverged in {', '.join(diverged)}")
        return list({each.settings["seed"]: each for each in found}.values())

    def _matches(self, settings: Json) -> bool:
        """Return whether a run's nested `settings` match all of `self.settings`, whose keys are dotted paths.

        A wanted value must be equal, or be a Condition that accepts the run's value.
        """
        for key, wanted in self.settings.items():
            value: Any = settings
            for part in key.split("."):
                value = value.get(part, {})
            if not (wanted.accepts(value) if isinstance(wanted, Condition) else value == wanted):
                return False
        return True


@dataclass(frozen=True)
class Check:
    """A test of whether an estimate is above the limit `above` and below the limit `below`.

    `numbers` is the estimate as text. Without an estimate, `numbers` says what is missing.
    """

    description: str
    above: float
    below: float
    estimate: Estimate | None
    numbers: str

    @property
    def verdict(self) -> str:
        """The verdict: "holds" if the 95% interval is between the limits, and "fails" if wholly outside.

        Otherwise, or without an estimate, it is "inconclusive".
        """
        if self.estimate is None:
            return INCONCLUSIVE
        if self.above < self.estimate.low and self.estimate.high < self.below:
            return HOLDS
        return FAILS if self.estimate.high < self.above or self.below < self.estimate.low else INCONCLUSIVE

    @property
    def requirement(self) -> str:
        """The finite limits in words, such as "above -0.05 and below 0.05"."""
        limits = {"above": self.above, "below": self.below}
        return " and ".join(f"{side} {limit:g}" for side, limit in limits.items() if math.isfinite(limit))

    def __str__(self) -> str:
        """Return one line with the check, its numbers and its limits, or with what evidence is missing."""
        if self.estimate is None:
            return f"No evidence: {self.numbers}"
        return f"{self.description}: {self.numbers}; must be {self.requirement}"


def check_mean(
    figures: ResultsByFigure,
    description: str,
    radii: RadiusRange,
    run: RunCurve,
    minus: RunCurve | None = None,
    *,
    above: float = 0,
    below: float = math.inf,
) -> Check:
    """Return the check that the mean of the curve `run`, less that of any `minus`, is in (`above`, `below`).

    The mean is over the seeds and `radii`, and has a 95% interval. The curves are looked up in `figures`,
    which has each figure's results by its name. If they are missing, the check has no estimate. `description`
    labels the check in the report.
    """
    description, curves = f"{description}, {radii}", [each for each in (run, minus) if each]
    try:
        runs = [each.find_results(figures) for each in curves]
        shared = set.intersection(*({*each.radii} for seeds in runs for each in seeds))
        if not (chosen := sorted(radius for radius in shared if radii.low <= radius <= radii.high)):
            raise NoEvidence(f"{run.figure} has no bound at {radii}")
    except NoEvidence as reason:
        return Check(description, above, below, None, str(reason))
    means = [_mean_of_curve(seeds, chosen, each.curve) for seeds, each in zip(runs, curves, strict=True)]
    estimate, numbers = means[0], str(means[0])
    if minus:
        first, second = map(_certificates, runs)
        is_paired = run.curve == minus.curve != "pgd" and are_paired(first, second, run.curve)
        estimate = (
            curve_difference(first, second, chosen, run.curve) if is_paired else means[0].minus(means[1])
        )
        numbers = f"{means[0].value:.3f} − {means[1].value:.3f} = {estimate}" + ", paired" * is_paired
    counts = [len(seeds) for seeds in runs]
    if max(counts) > 1:
        numbers += f" over {' and '.join(map(str, dict.fromkeys(counts)))} seeds"
    return Check(description, above, below, estimate, numbers)


def deciding_check(checks: Sequence[Check]) -> Check:
    """Return the check that decides a claim: one with no evidence, or else the one that fares worst."""

    def rank(each: Check) -> tuple[int, float]:
        """Return (the verdict's rank, the margin to the nearer limit), which is least for the worst check."""
        if each.estimate is None:
            return -1, 0
        margin = min(each.estimate.value - each.above, each.below - each.estimate.value)
        return [FAILS, INCONCLUSIVE, HOLDS].index(each.verdict), margin

    return min(checks, key=rank)


def _certificates(results: Sequence[Result]) -> list[Certificate]:
    """Return the certificates among the results, without the attacks."""
    return [each for each in results if isinstance(each, Certificate)]


def _has_diverged(result: Result) -> bool:
    """Return whether the training behind an attack's result or a PAC-Bayes certificate diverged."""
    return result.diverged if isinstance(result, AttackResult) else result.kl is None


def _mean_of_curve(seeds: Sequence[Result], radii: Sequence[float], curve: CurveName) -> Estimate:
    """Return the mean of the named curve over these radii and over `seeds`, with a 95% interval.

    `seeds` has one run's certificate, or its attack's result, under each seed.
    """
    if curve not in ("gap", "pgd"):
        return curve_mean(_certificates(seeds), radii, curve)

    def estimate_at(radius: float, result: Result) -> Estimate:
        """Return at one radius an attack's PGD error, or a certificate's gap, with a 95% interval.

        The gap is what the PAC-Bayes bound adds, for the KL, to the loss on the examples that it is computed
        on.
        """
        index = result.radii.index(radius)
        if isinstance(result, AttackResult):
            return estimate_share(result.error[index], result.n)
        return estimate_pac_bayes_gap(result, index)

    means = [mean_over_radii([estimate_at(radius, each) for radius in radii]) for each in seeds]
    return mean_over_seeds(means)
