"""The rates that preflight jobs have measured, in a report for each environment."""

import os
from collections.abc import Iterable
from contextlib import suppress

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, read_json, write_json
from pacsmooth.runtime.provenance import versions
from pacsmooth.settings.stages import AttackSettings, PilotSettings, PosteriorSettings, TrialSettings
from pacsmooth.store import outputs
from pacsmooth.store.stage import AnyStage, Stage

FORMAT = 2
REPORTS = outputs.STORE / "preflight"


def environment(where: Json) -> str:
    """A name for the installed libraries, together with `where` the jobs run."""
    return hash_json([versions(), os.environ.get("PACSMOOTH_DEVICE", "auto"), where])[:12]


def network_of(stage: AnyStage) -> str:
    """Stages that share this name run the same network on images of the same shape."""
    prior = stage.prior
    model, start = prior.settings.model, prior.settings.start
    version = [prior.code.get(f"model {model}"), start.content[-12:] if start else None]
    return " ".join(filter(None, [model, *version, "on", stage.data.id]))


def trials_of(stage: AnyStage) -> TrialSettings | None:
    """The settings that a stage votes under, if it votes."""
    settings = stage.settings.trials if stage.is_a(PilotSettings) else stage.settings
    return settings if isinstance(settings, TrialSettings) else None


def posterior_used_by(stage: AnyStage) -> Stage[PosteriorSettings] | None:
    """Return the posterior that a heavy stage trains or runs, or None if it works with the prior's mean."""
    return next((each for each in (stage, stage.weights) if each.is_a(PosteriorSettings)), None)


def activity_of(stage: AnyStage) -> str:
    """Stages of one network that share this name take about as long for a pass."""
    weights = "posterior" if posterior_used_by(stage) else "prior"
    if trials := trials_of(stage):
        # The certifier decides how long the looks are, and which trials share a draw of the weights.
        return f"{trials.method} with the {weights} in {trials.precision}"
    if stage.is_a(AttackSettings):
        return f"attacking the {'smoothed ' if stage.settings.sigma else ''}{weights}"
    return f"training the {weights}"


def entry(stage: AnyStage, device: str) -> str:
    """The name of a stage's rate in a report."""
    return f"{network_of(stage)}, {activity_of(stage)}, {device}"


class Measured:
    """The reports of one environment. If none is named, those of all, of which the latest wins."""

    def __init__(self, environment: str = "*") -> None:
        self.environment = environment
        self.seconds: dict[str, float] = {}
        for path in sorted(REPORTS.glob(f"{environment}.json"), key=lambda path: path.stat().st_mtime):
            with suppress(InputError):  # A damaged or older report is measured again.
                if (report := read_json(path)).get("format") == FORMAT:
                    self.seconds |= report["seconds"]

    def seconds_a_pass(self, stage: AnyStage, device: str) -> float | None:
        """The rate of this stage's own work. `device` is `cpu`, for one core, or `gpu`."""
        return self.seconds.get(entry(stage, device))

    def covers(self, stages: Iterable[AnyStage], device: str = "cpu") -> bool:
        return all(entry(stage, device) in self.seconds for stage in stages)

    def add(self, seconds: dict[str, float]) -> None:
        report = {"format": FORMAT, "versions": versions(), "seconds": self.seconds | seconds}
        write_json(REPORTS / f"{self.environment}.json", report)
