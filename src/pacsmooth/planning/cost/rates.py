"""Store and look up the rates that preflight jobs have measured, in one report for each environment."""

import os
from collections.abc import Iterable
from contextlib import suppress

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, read_json, write_json
from pacsmooth.runtime.provenance import versions
from pacsmooth.settings.stages import AttackSettings, PilotSettings, PosteriorSettings, TrialSettings
from pacsmooth.store import outputs
from pacsmooth.store.stage import AnyStage, Stage

_FORMAT = 2
_REPORTS_FOLDER = outputs.STORE / "preflight"


def environment_key(where: Json) -> str:
    """Return a short hash of the libraries' versions, the chosen device, and `where` the jobs run."""
    return hash_json([versions(), os.environ.get("PACSMOOTH_DEVICE", "auto"), where])[:12]


def network_key(stage: AnyStage) -> str:
    """Return a name that stages share if they run the same network on the same data."""
    prior = stage.prior
    model, start = prior.settings.model, prior.settings.start
    version = [prior.code.get(f"model {model}"), start.content[-12:] if start and start.content else None]
    version += [f"{key}={value}" for key, value in sorted(prior.settings.model_settings.items())]
    version += [f"{key}={prior.stored[key]}" for key in ("input_size", "drop_stage") if key in prior.stored]
    return " ".join(filter(None, [model, *version, "on", stage.data.id]))


def trial_settings_of(stage: AnyStage) -> TrialSettings | None:
    """Return the settings of the Monte Carlo trials that a stage runs, or None if it runs none.

    A pilot stage, which chooses how many trials fit a budget, gives the settings of those trials.
    """
    settings = stage.settings.trials if stage.is_a(PilotSettings) else stage.settings
    return settings if isinstance(settings, TrialSettings) else None


def posterior_used_by(stage: AnyStage) -> Stage[PosteriorSettings] | None:
    """Return the posterior's stage that this stage is or evaluates, or None if it uses only the prior."""
    return next((each for each in (stage, stage.weights) if each.is_a(PosteriorSettings)), None)


def activity_of(stage: AnyStage) -> str:
    """Return a phrase for the stage's kind of training, trials or attack, such as "training the prior".

    Stages of one network that share this phrase take about as long for a forward pass.
    """
    weights = "posterior" if posterior_used_by(stage) else "prior"
    if trials := trial_settings_of(stage):
        # The certifier decides how long the looks are, and which trials share a draw of the weights.
        return f"{trials.method} with the {weights} in {trials.precision}"
    if stage.is_a(AttackSettings):
        return f"attacking the {'smoothed ' if stage.settings.sigma else ''}{weights}"
    precision = stage.settings.train.precision
    return f"training the {weights}" + (f" in {precision}" if precision else "")


def rate_key(stage: AnyStage, device: str) -> str:
    """Return the key under which a stage's measured seconds per forward pass on "cpu" or "gpu" are stored.

    The key names the network, the data, the kind of work and the device.
    """
    return f"{network_key(stage)}, {activity_of(stage)}, {device}"


class MeasuredRates:
    """The seconds for a forward pass that preflights have measured in one environment.

    If no environment is named, the reports of all environments are read, and the latest report wins.
    """

    def __init__(self, environment: str = "*") -> None:
        """Read from disk the seconds per forward pass that earlier timing jobs measured in one environment.

        `environment` is a hash of the libraries' versions and of where jobs run. With "*", all environments
        are read, and the latest file wins.
        """
        self.environment = environment
        self.seconds: dict[str, float] = {}
        for path in sorted(
            _REPORTS_FOLDER.glob(f"{environment}.json"), key=lambda path: path.stat().st_mtime
        ):
            with suppress(InputError):  # A damaged or older report is measured again.
                if (report := read_json(path)).get("format") == _FORMAT:
                    self.seconds |= report["seconds"]

    def seconds_a_pass(self, stage: AnyStage, device: str) -> float | None:
        """Return the measured seconds for one pass of the stage on "cpu" (one core) or "gpu", or None."""
        return self.seconds.get(rate_key(stage, device))

    def covers(self, stages: Iterable[AnyStage], device: str = "cpu") -> bool:
        """Return whether every stage's seconds per forward pass are measured on `device`, "cpu" or "gpu"."""
        return all(rate_key(stage, device) in self.seconds for stage in stages)

    def add(self, seconds: dict[str, float]) -> None:
        """Write this environment's file of timings, with `seconds` added to those that were read from disk.

        `seconds` maps each `rate_key` to the seconds per forward pass. This object is not changed.
        """
        report = {"format": _FORMAT, "versions": versions(), "seconds": self.seconds | seconds}
        write_json(_REPORTS_FOLDER / f"{self.environment}.json", report)
