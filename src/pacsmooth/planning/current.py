"""Which of a study's stored results its config still gives. The study is the working folder."""

import logging
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

from pacsmooth.planning.calls import PLAIN, Call, calls
from pacsmooth.planning.code import Code
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.status import Status
from pacsmooth.planning.study import Study, has_own_certifier, shown
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.layers import flat, varying
from pacsmooth.settings.stages import RunSettings
from pacsmooth.store import outputs
from pacsmooth.store.stage import AnyStage, Stage

log = logging.getLogger(__name__)


class Current:
    """A run is current if the config gives its stages, alone or under a `--config` that the workflow got."""

    def __init__(self, made: list[Call] | None = None) -> None:
        self.calls, self.status, code = calls() if made is None else made, Status(), Code()
        self.store = self.status.store
        self.plans = [(call, Plan(study, code)) for call, study in _studies(self.calls)]
        self.run = cache(self._run)

    @cached_property
    def folders(self) -> list[str]:
        """The names of the runs that have one."""
        return sorted(path.parent.name for path in outputs.RUNS.glob(f"*/{outputs.CERTIFICATE}"))

    def finished_runs(self) -> list[Stage[RunSettings]]:
        """Each seed once: a run's bare name stands for its first seed."""
        runs = {name: run for name in self.folders if (run := self.run(name))}
        return [run for name, run in runs.items() if f"{name}-seed-{run.prior.settings.seed}" not in runs]

    def outdated_runs(self) -> list[str]:
        return [name for name in self.folders if not self.run(name)]

    @cached_property
    def plans_in_use(self) -> list[tuple[Call, Plan]]:
        """The latest, config.yaml alone, and those that a run's folder stems from."""
        owners = [self._owner(name) for name in self.folders]
        return [
            (call, plan)
            for index, (call, plan) in enumerate(self.plans)
            if index == 0 or plan in owners or call == PLAIN
        ]

    def output(self, kind: str, name: str) -> AnyStage | None:
        """The stage behind another named output, if its files are what the config gives."""
        stages = (plan.named(kind, name) for _, plan in self.plans if plan.study.has_output(kind, name))
        return next((stage for stage in stages if outputs.is_current(self.store, stage)), None)

    def targets(self, plan: Plan) -> Iterator[AnyStage]:
        """Each run, figure and table that it can make, and each export that has been asked for."""
        study = plan.study
        yield from map(plan.run, study.runs)
        yield from map(plan.figure, study.config.figures)
        yield from (plan.named("table", name) for name in study.tables)
        if any((self.store.root / "network").glob("*")):
            for name in study.runs:
                try:
                    yield plan.named("export", name)
                except InputError:  # Not every run can be exported.
                    continue

    def _run(self, name: str) -> Stage[RunSettings] | None:
        return plan.run(name) if (plan := self._owner(name)) else None

    def _owner(self, name: str) -> Plan | None:
        """The bound decides, since the labels around it can change with an upgrade."""
        for _, plan in self.plans:
            if name in plan.study.runs and (outputs.RUNS / name / plan.run(name).parents[0].id).is_dir():
                return plan
        return None


def standing(name: str, settings: Json) -> str | None:
    """Why the config no longer gives a stored run, by its settings alone. No code of the study is run."""
    usable = [call for call in calls() if all(Path(file).exists() for file in call.files)]
    if not usable or any(has_own_certifier(call.config()) for call in usable):
        return None
    now = [flat(shown(study.runs[name])) for _, study in _studies(usable) if name in study.runs]
    if not now:
        return f"The config no longer has the run '{name}'."
    changed = min((varying([each, flat(settings)]) for each in now), key=len)
    return f"The config now gives '{name}' other settings: {', '.join(changed)}." if changed else None


def _studies(made: list[Call]) -> list[tuple[Call, Study]]:
    """The latest call that has its files must still work. An earlier one may have lost its sense."""
    if not made:
        raise InputError(
            "There is no config.yaml here. Go to the study's folder, the one that holds results/."
        )
    found: list[tuple[Call, Study]] = []
    for call in made:
        try:
            found.append((call, Study(call.config())))
        except (InputError, OSError) as error:
            if not found and (isinstance(error, InputError) or call is made[-1]):
                raise
            log.warning(f"Warning: passing over {call}. {error}")
    return found
