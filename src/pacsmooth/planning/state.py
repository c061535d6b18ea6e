"""Which of a study's stages are finished, which results are current, and which are no longer reached."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from pacsmooth.fingerprints.digests import CACHE_FOLDER, FileHashCache
from pacsmooth.planning.code import Code
from pacsmooth.planning.invocations import PLAIN, Invocation, calls
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import Study, has_own_certifier, shown
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, read_json
from pacsmooth.settings.config import Settings
from pacsmooth.settings.layers import flatten_settings, varying_keys
from pacsmooth.settings.stages import ExportSettings, RunSettings
from pacsmooth.store import outputs
from pacsmooth.store.formats import TODAYS_RULES
from pacsmooth.store.kinds import KINDS
from pacsmooth.store.locks import looks_held
from pacsmooth.store.run import Run
from pacsmooth.store.stage import AnyStage, is_stage_id
from pacsmooth.store.store import LOCK, Store

# Which stages lie in a store, which are being worked on, and what their files take.

JOB_RECORDS = (Path("results/logs"), Path("results/benchmarks"))


def stored_ids(store: Store) -> list[str]:
    """The ids of the store's stages, less any that a link has put where others may use them."""
    folders = (folder for kind in KINDS for folder in sorted(store.root.glob(f"{kind}/*/")))
    own = (each for each in folders if not (each.is_symlink() or each.parent.is_symlink()))
    return [name for each in own if is_stage_id(name := f"{each.parent.name}/{each.name}")]


def running(store: Store) -> list[str]:
    return [stage for stage in stored_ids(store) if looks_held(store.root / stage / LOCK)]


def files_of_stage(store: Store, stage: str) -> Iterator[Path]:
    yield from files_in(store.root / stage)
    for folder in JOB_RECORDS:
        if stage.partition("/")[0] not in outputs.PATTERNS:
            yield from folder.glob(f"*/{Path(stage).name}.*")


def files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if not path.is_dir()]


def disk_bytes(files: Iterable[Path], *, only_freed: bool = False) -> int:
    """The files' size, with hard links once. `only_freed` leaves out those with a link elsewhere."""
    found = dict[tuple[int, int], tuple[int, int]]()
    for path in set(files):
        with suppress(FileNotFoundError):
            stat = path.lstat()
            _, others = found.get((stat.st_dev, stat.st_ino), (0, stat.st_nlink))
            found[stat.st_dev, stat.st_ino] = stat.st_size, others - 1
    return sum(size for size, others in found.values() if not (only_freed and others))


def as_size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


log = logging.getLogger(__name__)


class Completion:
    """Which stages are still to run. Content alone decides, and never a timestamp."""

    def __init__(self) -> None:
        self.digests = FileHashCache(CACHE_FOLDER / "digests.json")
        self.store = Store(outputs.STORE, self.digests)
        self._finished: dict[str, bool] = {}

    def is_finished(self, stage: AnyStage) -> bool:
        """Whether it and all its ancestors are intact. One that is rebuilt may come out differently."""
        if stage.id not in self._finished:
            self._finished[stage.id] = all(map(self.is_finished, stage.parents)) and (
                outputs.is_current(self.store, stage)
                if outputs.is_named(stage)
                else self.store.is_done(stage) and self.store.is_intact(stage)
            )
        return self._finished[stage.id]

    def still_to_run(self, targets: list[AnyStage]) -> list[AnyStage]:
        stages = {stage.id: stage for target in targets for stage in target.with_ancestors()}.values()
        unfinished = [stage for stage in stages if not self.is_finished(stage)]
        self.digests.save()
        return unfinished


class Current:
    """A run is current if the config gives its stages, alone or under a `--config` that the workflow got."""

    def __init__(self, made: list[Invocation] | None = None) -> None:
        self.calls, self.completion, code = calls() if made is None else made, Completion(), Code()
        self.store = self.completion.store
        self.plans = [(call, Plan(study, code)) for call, study in _studies(self.calls)]
        self.run = cache(self._run)

    @cached_property
    def folders(self) -> list[str]:
        """The names of the runs that have one."""
        return sorted(path.parent.name for path in outputs.RUNS.glob(f"*/{outputs.CERTIFICATE}"))

    def finished_runs(self) -> list[Run]:
        """The current runs, each seed once: a run's bare name stands for its first seed."""
        runs = {name: run for name in self.folders if (run := self.run(name))}
        return [run for name, run in runs.items() if f"{name}-seed-{run.prior.settings.seed}" not in runs]

    def outdated_runs(self) -> list[str]:
        return [name for name in self.folders if not self.run(name)]

    @cached_property
    def plans_in_use(self) -> list[tuple[Invocation, Plan]]:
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

    def _run(self, name: str) -> Run | None:
        return Run.of(plan.run(name)) if (plan := self._owner(name)) else None

    def _owner(self, name: str) -> Plan | None:
        """The bound decides, since the labels around it can change with an upgrade."""
        for _, plan in self.plans:
            if name in plan.study.runs and (outputs.RUNS / name / Run.of(plan.run(name)).bound.id).is_dir():
                return plan
        return None


@dataclass(frozen=True)
class Leftovers:
    """Named outputs, and the ids of stages."""

    receipts: list[outputs.Receipt]
    stages: list[str]


def leftovers(current: Current) -> Leftovers:
    store, plans = current.store, [plan for _, plan in current.plans]
    reached = {
        stage.id for plan in plans for target in current.targets(plan) for stage in target.with_ancestors()
    }
    for stage in running(store):
        reached |= {stage, *_line(store, stage)}
    reached |= _from_earlier_releases(store, plans)
    left = []
    for receipt in outputs.receipts(store):
        line = _line(store, receipt.stage)
        computed = {stage for stage in line if stage.partition("/")[0] not in outputs.PATTERNS}
        if computed <= reached and any(plan.study.has_output(receipt.kind, receipt.name) for plan in plans):
            reached |= line
        else:
            left.append(receipt)
    return Leftovers(left, [stage for stage in stored_ids(store) if stage not in reached])


def other_runs_on_its_data(name: str) -> int:
    """How many other runs the working folder's config has on a run's data. Tuning runs leave S unseen."""
    found: set[str] = set()
    for _, study in _studies(made) if (made := calls()) else ():
        if name not in study.runs:
            continue

        def data_of(settings: Settings, study: Study = study) -> object:
            source = study.source(settings)
            return Path(source.path).expanduser().resolve() if source else settings.data

        built = [each for each in study.runs if (outputs.RUNS / each).is_dir()]
        runs = (study.runs[each] for each in [name, *study.wanted_runs(), *built])
        found |= {
            hash_json(shown(run))
            for run in runs
            if data_of(run) == data_of(study.runs[name]) and not run.tuning_examples
        }
    return max(0, len(found) - 1)


def why_outdated(name: str, settings: Json) -> str | None:
    """Why the config no longer gives a stored run, by its settings alone. No code of the study is run."""
    usable = [call for call in calls() if all(Path(file).exists() for file in call.files)]
    if not usable or any(has_own_certifier(call.config()) for call in usable):
        return None
    now = [flatten_settings(shown(study.runs[name])) for _, study in _studies(usable) if name in study.runs]
    if not now:
        return f"The config no longer has the run '{name}'."
    changed = min((varying_keys([each, flatten_settings(settings)]) for each in now), key=len)
    return f"The config now gives '{name}' other settings: {', '.join(changed)}." if changed else None


def _studies(made: list[Invocation]) -> list[tuple[Invocation, Study]]:
    """The latest call that has its files must still work. An earlier one may have lost its sense."""
    if not made:
        raise InputError(
            "There is no config.yaml here. Go to the study's folder, the one that holds results/."
        )
    found: list[tuple[Invocation, Study]] = []
    for call in made:
        try:
            found.append((call, Study(call.config())))
        except (InputError, OSError) as error:
            if not found and (isinstance(error, InputError) or call is made[-1]):
                raise
            log.warning(f"Warning: passing over {call}. {error}")
    return found


def _line(store: Store, stage: str) -> set[str]:
    try:
        return {each.id for each in store.stage(stage).with_ancestors()}
    except InputError:
        return set()


def _from_earlier_releases(store: Store, plans: list[Plan]) -> set[str]:
    """What a release finished for a run that is not yet made anew. An upgrade may change a default."""
    runs = [Run.of(plan.run(name)) for plan in plans for name in plan.study.runs]
    awaiting_bounds = {run.weights.id for run in runs if not store.is_recorded(run.bound)}
    shown = set()
    for kind in (RunSettings.kind, ExportSettings.kind):
        for name in {run.labels.run for run in runs}:
            with suppress(InputError, KeyError):
                shown.add(read_json(Path(outputs.PATTERNS[kind][0].format(name=name)))["provenance"]["stage"])
    kept: set[str] = set()
    for name in stored_ids(store):
        if name.partition("/")[0] in (RunSettings.kind, ExportSettings.kind):
            with suppress(InputError):
                stored = Run.of(store.stage(name))
                if stored.rules != TODAYS_RULES and (name in shown or stored.weights.id in awaiting_bounds):
                    kept |= _line(store, name)
    return kept
