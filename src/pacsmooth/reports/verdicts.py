"""What claims are judged by: a run's mean bound, or its excess over another's, against a threshold."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pacsmooth.certifying.certificate import HOLD_OUT, Certificate
from pacsmooth.runs.estimates import Estimate, bound_at, mean_over_radii, mean_over_seeds
from pacsmooth.runtime.files import Json, hash_json
from pacsmooth.settings.fields import as_text

HOLDS, FAILS, INCONCLUSIVE = "holds", "fails", "inconclusive"
# A figure's name, and the certificates of its runs under all their seeds.
Figures = Mapping[str, Sequence[Certificate]]


class NoEvidence(Exception):
    """The results cannot answer a check. The message says why."""


@dataclass(frozen=True)
class Radii:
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
class Selection:
    """A figure's run, found by its settings so that its name does not matter."""

    figure: str
    settings: Json

    def __str__(self) -> str:
        return ", ".join(f"{key} {as_text(value)}" for key, value in self.settings.items())

    def seeds(self, figures: Figures) -> list[Certificate]:
        if self.figure not in figures:
            raise NoEvidence(f"there is no figure {self.figure}")
        found = [each for each in figures[self.figure] if self._matches(each.details["settings"])]
        if not found:
            raise NoEvidence(f"{self.figure} has no run with {self}")
        if len({hash_json(each.details["settings"] | {"seed": 0}) for each in found}) > 1:
            raise NoEvidence(f"{self.figure} has several different runs with {self}")
        if held_out := [each.details["run"] for each in found if each.kind == HOLD_OUT]:
            raise NoEvidence(f"{held_out[0]} has no PAC-Bayes bound")
        if diverged := [each.details["run"] for each in found if each.kl is None]:
            raise NoEvidence(f"training diverged in {', '.join(diverged)}")
        return list({each.details["settings"]["seed"]: each for each in found}.values())

    def _matches(self, settings: Json) -> bool:
        for key, wanted in self.settings.items():
            value: Any = settings
            for part in key.split("."):
                value = value[part]
            if not (wanted.accepts(value) if isinstance(wanted, Condition) else value == wanted):
                return False
        return True


@dataclass(frozen=True)
class Check:
    """That `estimate` is above `threshold`. Without an estimate, `numbers` says what is missing."""

    what: str
    threshold: float
    estimate: Estimate | None
    numbers: str

    @property
    def verdict(self) -> str:
        if self.estimate and self.estimate.low > self.threshold:
            return HOLDS
        return FAILS if self.estimate and self.estimate.high < self.threshold else INCONCLUSIVE

    def __str__(self) -> str:
        if self.estimate is None:
            return f"No evidence: {self.numbers}"
        return f"{self.what}: {self.numbers}; must exceed {self.threshold:g}"


def check(
    figures: Figures,
    what: str,
    radii: Radii,
    run: Selection,
    minus: Selection | None = None,
    *,
    above: float = 0,
) -> Check:
    """Is the mean bound of `run` over `radii`, less that of `minus`, above the threshold?"""
    what = f"{what}, {radii}"
    try:
        runs = [each.seeds(figures) for each in (run, minus) if each]
        shared = set.intersection(*({*each.radii} for seeds in runs for each in seeds))
        if not (chosen := sorted(radius for radius in shared if radii.least <= radius <= radii.most)):
            raise NoEvidence(f"{run.figure} has no bound at {radii}")
    except NoEvidence as reason:
        return Check(what, above, None, str(reason))
    means = [mean_over_seeds([_mean_bound(each, chosen) for each in seeds]) for seeds in runs]
    estimate = means[0] - means[1] if minus else means[0]
    numbers = f"{means[0].value:.3f} − {means[1].value:.3f} = {estimate}" if minus else str(estimate)
    if max(counts := [len(seeds) for seeds in runs]) > 1:
        numbers += f" over {' and '.join(map(str, dict.fromkeys(counts)))} seeds"
    return Check(what, above, estimate, numbers)


def deciding(checks: Sequence[Check]) -> Check:
    """The check whose verdict is the claim's: one with no evidence, or else the one that fares worst."""

    def rank(each: Check) -> tuple[int, float]:
        if each.estimate is None:
            return -1, 0
        return [FAILS, INCONCLUSIVE, HOLDS].index(each.verdict), each.estimate.value - each.threshold

    return min(checks, key=rank)


def _mean_bound(certificate: Certificate, radii: Sequence[float]) -> Estimate:
    return mean_over_radii([bound_at(certificate, certificate.radii.index(radius)) for radius in radii])
