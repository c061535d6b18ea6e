"""Read the points of a run's curve, of its difference from a baseline, and of a published row.

A point is a dict with a `radius` and a `value`. An estimate's `low` and `high` are its 95% interval.
"""

import logging
import math
from collections.abc import Iterable
from functools import cache

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.figures.labels import PUBLISHED_PREFIX
from pacsmooth.runs.estimates import Estimate, are_paired, curve_difference, estimate_share
from pacsmooth.runs.folder import read_run_certificate, with_run_details
from pacsmooth.runtime.files import Json
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.stages import DisplaySettings, Line, PublishedRow, Repeat, RunSettings
from pacsmooth.stats.bounds import confidence_of
from pacsmooth.stats.conversions import l2_radii
from pacsmooth.steps.bound import joint_bounds
from pacsmooth.steps.counts import attack_errors
from pacsmooth.store import artifacts
from pacsmooth.store.run import Run, runs_of
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

log = logging.getLogger(__name__)


class CurveReader:
    """A reader of the curves that one figure or table shows, as lists of points.

    The methods' `radii` select some of the config's radii, in the config's norm. An empty tuple selects all.
    """

    def __init__(self, store: Store, display: Stage[DisplaySettings]) -> None:
        """Prepare to read the curves of the figure or table `display`, from the finished results in `store`.

        If it picks the best of several runs, or shows an average radius, it reads looser bounds that all hold
        at once, in place of each run's own. `self.certificate(run_id)` reads a run's certificate and caches
        it.
        """
        self.store, self.display = store, display
        self._joint_bounds = joint_bounds(display.settings, runs_of(display))
        self.certificate = cache(self._read_certificate)

    def joint_claim(self) -> tuple[int, float]:
        """Return how many distinct bounds the best is picked from, and the confidence that all hold at once.

        The confidence is 1 minus the sum of their failure probabilities.
        """
        bounds = {bound.id: bound.settings.deltas for bound in self._joint_bounds.values()}
        return len(bounds), confidence_of(delta=math.fsum(sum(each.values()) for each in bounds.values()))

    def run_points(self, repeat: Repeat, curve: str, radii: tuple[float, ...]) -> list[Json]:
        """Return a dict for each radius of the named curve of `repeat`, which is one run under one seed.

        Each has `radius` (in L2), `value`, the interval `low` to `high`, `curve`, `run`, `seed` and
        `diverged`. `radii` selects radii in the config's norm, and () selects all. If the run lacks the
        curve, as without a test set, warn and return no points.
        """
        stages = [self.store.stage(each) for each in repeat.stages]
        if curve == "pgd":
            errors = attack_errors(self.store, stages) or {"radii": [], "error": [], "n": 0}
            points = _make_points(errors["radii"], errors["error"], [errors["n"]] * len(errors["radii"]))
        else:
            points = curve_points(self.certificate(stages[0].id).to_json(), curve)
        if not points:
            log.warning(f"Warning: the run {repeat.run} has no curve '{curve}'. See `certify` and `attack`.")
        shared = {"curve": curve, "run": repeat.run, "seed": repeat.seed}
        shared["diverged"] = artifacts.ancestor_diverged(self.store, stages[0])
        chosen = (None, *self._l2_radii(repeat, radii))
        return [shared | point for point in points if not radii or point["radius"] in chosen]

    def difference_points(self, line: Line, radii: tuple[float, ...]) -> list[Json]:
        """Return a dict for each radius with the line's curve minus that of the run in `line.baseline`.

        `value` is the mean over all seeds, and `low` to `high` its 95% interval. Only radii that both runs
        have count. `radii` selects among them in the config's norm, and () selects all.
        """
        run_radii, baseline_radii = (
            {point["radius"] for point in self.run_points(seeds[0], line.curve, radii)}
            for seeds in (line.seeds, line.baseline)
        )
        run, baseline = (
            [self.certificate(repeat.stages[0]) for repeat in seeds] for seeds in (line.seeds, line.baseline)
        )
        is_own_baseline = self._bound_ids(line.seeds) == self._bound_ids(line.baseline)
        curve = "bound" if line.curve == "accuracy" else line.curve
        # The accuracy is 1 minus the bound, so its difference has the opposite sign.
        first, second = (baseline, run) if line.curve == "accuracy" else (run, baseline)
        shared = {
            "curve": line.curve,
            "run": " ".join(each.run for each in run),
            "diverged": any(each.diverged for each in (*run, *baseline)),
            "baseline": " ".join(each.run for each in baseline),
            "paired": None if is_own_baseline else are_paired(run, baseline, curve),
        }
        points = []
        for radius in sorted(run_radii & baseline_radii):
            found = Estimate(0, 0, 0) if is_own_baseline else curve_difference(first, second, [radius], curve)
            points.append(dict(shared, radius=radius, value=found.value, low=found.low, high=found.high))
        return points

    def published_points(self, row: PublishedRow) -> list[Json]:
        """Return a dict for each number in `row`, a result from another paper that is shown for comparison.

        Each has `curve`, `radius` (in L2), `value`, and the value's original text under `given`. The row's
        radii are taken to be in the norm that the first shown run's config uses.
        """
        radii = self._l2_radii(self.display.settings.repeats[0], tuple(radius for radius, _ in row.accuracy))
        values: list[tuple[str, float | None, str]] = [("acr", None, row.acr)] if row.acr else []
        values += [("accuracy", radius, text) for radius, (_, text) in zip(radii, row.accuracy, strict=True)]
        shared = {"series": row.name, "cite": row.cite, "diverged": False}
        return [
            dict(shared, curve=PUBLISHED_PREFIX + curve, radius=radius, value=float(text), given=text)
            for curve, radius, text in values
        ]

    def _read_certificate(self, run_id: str) -> Certificate:
        """Return a run's certificate, with a looser bound if the figure needs several bounds to hold at once.

        If the run's own bound is withheld because the test set contradicts it, it stays withheld, even if the
        test set does not contradict the looser one.
        """
        run = Run.of(self.store.stage(run_id))
        own = read_run_certificate(self.store, run)
        if run_id not in self._joint_bounds:
            return own
        if own.withheld:
            return own.but(simultaneous=True)
        joint = Certificate.read(self.store.file(self._joint_bounds[run_id], artifacts.BOUNDS))
        return with_run_details(self.store, run, joint)

    def _bound_ids(self, seeds: Iterable[Repeat]) -> set[str]:
        """Return the ids of the stored steps that compute these runs' bounds. Equal ids mean one bound."""
        return {Run.of(self.store.stage(repeat.stages[0])).bound.id for repeat in seeds}

    def _l2_radii(self, repeat: Repeat, radii: tuple[float, ...]) -> tuple[float, ...]:
        """Convert radii from the norm of the run's config to L2."""
        stage = self.store.stage(repeat.stages[0])
        dimension = math.prod(artifacts.read_description(self.store, stage).preprocessing.shape)
        settings = Run.of(stage).trial_settings if stage.is_a(RunSettings) else stage.settings
        return l2_radii(radii, settings.norm, dimension)


def curve_points(certificate: Json, curve: str) -> list[Json]:
    """Return {radius, value, low, high} for each radius of a certificate's named curve, or [] if it lacks it.

    `low` and `high` are an estimate's 95% interval. For a proven bound they equal its value. A curve that is
    one average radius has one point, whose `radius` is None.
    """
    values, samples = CURVES[curve].read(certificate), CURVES[curve].samples
    if not values:
        return []
    radii = [None] if CURVES[curve].quantity == "radius" else certificate["radii"]
    return _make_points(radii, values, samples(certificate) if samples else None)


def _make_points(
    radii: Iterable[float | None], values: Iterable[float], sample_sizes: list[int] | None
) -> list[Json]:
    """Return {radius, value, low, high} for each radius, with a 95% Clopper-Pearson interval for the value.

    `values[i]` is a share among `sample_sizes[i]` observations. Without `sample_sizes`, `low` and `high`
    equal the value.
    """
    points = []
    for index, (radius, value) in enumerate(zip(radii, values, strict=True)):
        interval = estimate_share(value, sample_sizes[index]) if sample_sizes else None
        low, high = (interval.low, interval.high) if interval else (value, value)
        points.append({"radius": radius, "value": value, "low": low, "high": high})
    return points
