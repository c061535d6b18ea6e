"""The points of a run's curve, of its difference from a baseline, and of a published row."""

import logging
import math
from collections.abc import Iterable
from functools import cache

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.runs.estimates import Estimate, are_paired, difference, proportion
from pacsmooth.runs.folder import labelled, run_certificate
from pacsmooth.runtime.files import Json
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.fields import format_setting
from pacsmooth.settings.stages import DisplaySettings, Line, PublishedRow, Repeat, RunSettings
from pacsmooth.stats.bounds import confidence_of
from pacsmooth.stats.conversions import l2_radii
from pacsmooth.steps.bound import joint_bounds
from pacsmooth.steps.counts import attack_errors
from pacsmooth.store import artifacts
from pacsmooth.store.run import Run, runs_of
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

# What figures and tables call their settings, curves and lines.

SEPARATOR = "  ·  "
SYMBOLS = {
    "radius": "R",
    "sigma": "σ",
    "train.sigma": "training σ",
    "train.radius": "training radius",
    "prior.dropout": "dropout",
    "prior.std": "s₀",
    "posterior.kl_weight": "KL weight",
}


def word_for(name: str, labels: dict[str, str]) -> str:
    """What a setting or a curve is called in print."""
    return labels.get(name) or (CURVES[name].label if name in CURVES else SYMBOLS.get(name, name))


def described(run: str | None, settings: Json, labels: dict[str, str]) -> str:
    """A run's name, if it needs one, and these of its settings."""
    parts = [f"{word_for(key, labels)} = {format_setting(value)}" for key, value in settings.items()]
    return ", ".join([labels.get(run, run), *parts] if run else parts)


def citation(row: PublishedRow) -> str:
    """As Pandoc's Markdown writes it."""
    return f"[@{row.cite}]"


log = logging.getLogger(__name__)

# Before the name of a curve whose values come from a user's file.
PUBLISHED = "published "


class Curves:
    """Reads the curves of a figure or a table. `radii` are some of the config's, or empty for all."""

    def __init__(self, store: Store, display: Stage[DisplaySettings]) -> None:
        self.store, self.display = store, display
        self.joint = joint_bounds(display.settings, runs_of(display))
        self.certificate = cache(self._certificate)

    def joint_claim(self) -> tuple[int, float]:
        """Where the best is picked: the number of runs, and the confidence that all their bounds hold."""
        bounds = {bound.id: bound.settings.deltas for bound in self.joint.values()}
        return len(bounds), confidence_of(delta=math.fsum(sum(each.values()) for each in bounds.values()))

    def of_run(self, repeat: Repeat, curve: str, radii: tuple[float, ...]) -> list[Json]:
        """Empty where a run lacks the curve, as without a test set."""
        stages = [self.store.stage(each) for each in repeat.stages]
        if curve == "pgd":
            errors = attack_errors(self.store, stages) or {"radii": [], "error": [], "n": 0}
            points = _with_intervals(errors["radii"], errors["error"], [errors["n"]] * len(errors["radii"]))
        else:
            points = curve_points(self.certificate(stages[0].id).to_json(), curve)
        if not points:
            log.warning(f"Warning: the run {repeat.run} has no curve '{curve}'. See `certify` and `attack`.")
        about = {"curve": curve, "run": repeat.run, "seed": repeat.seed}
        about["diverged"] = artifacts.diverged(self.store, stages[0])
        chosen = (None, *self._in_l2(repeat, radii))
        return [about | point for point in points if not radii or point["radius"] in chosen]

    def of_difference(self, line: Line, radii: tuple[float, ...]) -> list[Json]:
        """The line less its baseline at each radius that both have, with a 95% interval over all seeds."""
        own, others = (self.of_run(seeds[0], line.curve, radii) for seeds in (line.seeds, line.baseline))
        run, baseline = (
            [self.certificate(repeat.stages[0]) for repeat in seeds] for seeds in (line.seeds, line.baseline)
        )
        is_itself = self._bounds(line.seeds) == self._bounds(line.baseline)
        curve = "bound" if line.curve == "accuracy" else line.curve
        # What the bound gains, the accuracy loses.
        first, second = (baseline, run) if line.curve == "accuracy" else (run, baseline)
        about = {
            "curve": line.curve,
            "run": " ".join(each.run for each in run),
            "diverged": any(each.diverged for each in (*run, *baseline)),
            "baseline": " ".join(each.run for each in baseline),
            "paired": None if is_itself else are_paired(run, baseline, curve),
        }
        points = []
        for radius in sorted({point["radius"] for point in own} & {point["radius"] for point in others}):
            found = Estimate(0, 0, 0) if is_itself else difference(first, second, [radius], curve)
            points.append(
                about | {"radius": radius, "value": found.value, "low": found.low, "high": found.high}
            )
        return points

    def of_published(self, row: PublishedRow) -> list[Json]:
        """With each value also as it was `given`. The file's radii are in the norm of the first run's."""
        radii = self._in_l2(self.display.settings.repeats[0], tuple(radius for radius, _ in row.accuracy))
        values: list[tuple[str, float | None, str]] = [("acr", None, row.acr)] if row.acr else []
        values += [("accuracy", radius, text) for radius, (_, text) in zip(radii, row.accuracy, strict=True)]
        about = {"series": row.name, "cite": row.cite, "diverged": False}
        return [
            about | {"curve": PUBLISHED + curve, "radius": radius, "value": float(text), "given": text}
            for curve, radius, text in values
        ]

    def _certificate(self, run_id: str) -> Certificate:
        """A withheld one stays so, even if the test part does not contradict the higher joint bounds."""
        run = Run.of(self.store.stage(run_id))
        own = run_certificate(self.store, run)
        if run_id not in self.joint:
            return own
        if own.withheld:
            return own.but(simultaneous=True)
        return labelled(
            self.store, run, Certificate.read(self.store.file(self.joint[run_id], artifacts.BOUNDS))
        )

    def _bounds(self, seeds: Iterable[Repeat]) -> set[str]:
        return {Run.of(self.store.stage(repeat.stages[0])).bound.id for repeat in seeds}

    def _in_l2(self, repeat: Repeat, radii: tuple[float, ...]) -> tuple[float, ...]:
        stage = self.store.stage(repeat.stages[0])
        dimension = math.prod(artifacts.description(self.store, stage).preprocessing.shape)
        settings = Run.of(stage).trial_settings if stage.is_a(RunSettings) else stage.settings
        return l2_radii(radii, settings.norm, dimension)


def curve_points(certificate: Json, curve: str) -> list[Json]:
    """`low` and `high` are an estimate's 95% interval. A proof has none, so they equal its value."""
    values, samples = CURVES[curve].read(certificate), CURVES[curve].samples
    if not values:
        return []
    radii = [None] if CURVES[curve].quantity == "radius" else certificate["radii"]
    return _with_intervals(radii, values, samples(certificate) if samples else None)


def _with_intervals(
    radii: Iterable[float | None], values: Iterable[float], samples: list[int] | None
) -> list[Json]:
    points = []
    for index, (radius, value) in enumerate(zip(radii, values, strict=True)):
        interval = proportion(value, samples[index]) if samples else None
        low, high = (interval.low, interval.high) if interval else (value, value)
        points.append({"radius": radius, "value": value, "low": low, "high": high})
    return points
