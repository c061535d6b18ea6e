"""What claims are judged by: the mean of a curve, or its excess over another, against a threshold."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from pacsmooth.certifying.certificate import HOLD_OUT, Certificate
from pacsmooth.runs.estimates import (
    Estimate,
    are_paired,
    difference,
    gap_at,
    level,
    mean_over_radii,
    mean_over_seeds,
    proportion,
)
from pacsmooth.runtime.files import Json, hash_json
from pacsmooth.settings.fields import format_setting

HOLDS, FAILS, INCONCLUSIVE = "holds", "fails", "inconclusive"
Curve = Literal["bound", "empirical", "test", "gap", "pgd"]


@dataclass(frozen=True)
class Attacked:
    """A run that a figure shows under PGD, without smoothing. It has no certificate."""

    run: str
    settings: Json
    diverged: bool
    radii: Sequence[float]
    error: Sequence[float]
    n: int


Result = Certificate | Attacked
# A figure's name, and the results of its runs under all their seeds.
Figures = Mapping[str, Sequence[Result]]


class NoEvidence(Exception):
    """The results cannot answer a check. The message says why."""


@dataclass(frozen=True)
class RadiusRange:
    least: float = 0
    most: float = math.inf

    def __str__(self) -> str:
        if self.least == self.most:
            return f"R = {self.least:g}"
        if self.most == math.inf:
            return f"R ≥ {self.least:g}" if self.least else "all radii"
        return f"{self.least:g} ≤ R ≤ {self.most:g}"


@dataclass(frozen=True)
class Condition:
    """Stands for a setting's value where no single one is asked for."""

    words: str
    accepts: Callable[[float], bool]

    def __str__(self) -> str:
        return self.words


@dataclass(frozen=True)
class FigureRun:
    """A curve of a figure's run, which is found by its settings so that its name does not matter."""

    figure: str
    settings: Json
    curve: Curve = "bound"

    def on(self, curve: Curve) -> "FigureRun":
        return replace(self, curve=curve)

    def __str__(self) -> str:
        return ", ".join(f"{key} {format_setting(value)}" for key, value in self.settings.items())

    def seeds(self, figures: Figures) -> list[Result]:
        if self.figure not in figures:
            raise NoEvidence(f"there is no figure {self.figure}")
        kind = Attacked if self.curve == "pgd" else Certificate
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
        if diverged := [each.run for each in found if _diverged(each)]:
            raise NoEvidence(f"training diverged in {', '.join(diverged)}")
        return list({each.settings["seed"]: each for each in found}.values())

    def _matches(self, settings: Json) -> bool:
        for key, wanted in self.settings.items():
            value: Any = settings
            for part in key.split("."):
                value = value.get(part, {})
            if not (wanted.accepts(value) if isinstance(wanted, Condition) else value == wanted):
                return False
        return True


@dataclass(frozen=True)
class Check:
    """That `estimate` lies between the two limits. Without an estimate, `numbers` says what is missing."""

    what: str
    above: float
    below: float
    estimate: Estimate | None
    numbers: str

    @property
    def verdict(self) -> str:
        if self.estimate is None:
            return INCONCLUSIVE
        if self.above < self.estimate.low and self.estimate.high < self.below:
            return HOLDS
        return FAILS if self.estimate.high < self.above or self.below < self.estimate.low else INCONCLUSIVE

    @property
    def wanted(self) -> str:
        limits = {"above": self.above, "below": self.below}
        return " and ".join(f"{side} {limit:g}" for side, limit in limits.items() if math.isfinite(limit))

    def __str__(self) -> str:
        if self.estimate is None:
            return f"No evidence: {self.numbers}"
        return f"{self.what}: {self.numbers}; must be {self.wanted}"


def check(
    figures: Figures,
    what: str,
    radii: RadiusRange,
    run: FigureRun,
    minus: FigureRun | None = None,
    *,
    above: float = 0,
    below: float = math.inf,
) -> Check:
    """Does the mean of `run` over `radii`, less that of `minus`, lie between the limits?"""
    what, curves = f"{what}, {radii}", [each for each in (run, minus) if each]
    try:
        runs = [each.seeds(figures) for each in curves]
        shared = set.intersection(*({*each.radii} for seeds in runs for each in seeds))
        if not (chosen := sorted(radius for radius in shared if radii.least <= radius <= radii.most)):
            raise NoEvidence(f"{run.figure} has no bound at {radii}")
    except NoEvidence as reason:
        return Check(what, above, below, None, str(reason))
    means = [_level(seeds, chosen, each.curve) for seeds, each in zip(runs, curves, strict=True)]
    estimate, numbers = means[0], str(means[0])
    if minus:
        first, second = map(_certificates, runs)
        is_paired = run.curve == minus.curve != "pgd" and are_paired(first, second, run.curve)
        estimate = difference(first, second, chosen, run.curve) if is_paired else means[0].minus(means[1])
        numbers = f"{means[0].value:.3f} − {means[1].value:.3f} = {estimate}" + ", paired" * is_paired
    counts = [len(seeds) for seeds in runs]
    if max(counts) > 1:
        numbers += f" over {' and '.join(map(str, dict.fromkeys(counts)))} seeds"
    return Check(what, above, below, estimate, numbers)


def deciding(checks: Sequence[Check]) -> Check:
    """The check whose verdict is the claim's: one with no evidence, or else the one that fares worst."""

    def rank(each: Check) -> tuple[int, float]:
        if each.estimate is None:
            return -1, 0
        margin = min(each.estimate.value - each.above, each.below - each.estimate.value)
        return [FAILS, INCONCLUSIVE, HOLDS].index(each.verdict), margin

    return min(checks, key=rank)


def _certificates(results: Sequence[Result]) -> list[Certificate]:
    return [each for each in results if isinstance(each, Certificate)]


def _diverged(result: Result) -> bool:
    return result.diverged if isinstance(result, Attacked) else result.kl is None


def _level(seeds: Sequence[Result], radii: Sequence[float], curve: Curve) -> Estimate:
    if curve not in ("gap", "pgd"):
        return level(_certificates(seeds), radii, curve)

    def at(radius: float, result: Result) -> Estimate:
        index = result.radii.index(radius)
        if isinstance(result, Attacked):
            return proportion(result.error[index], result.n)
        return gap_at(result, index)

    return mean_over_seeds([mean_over_radii([at(radius, each) for radius in radii]) for each in seeds])
