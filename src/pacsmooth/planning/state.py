"""Find a study's state: what lies on disk, what is finished or current, and what is left over."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from pacsmooth.fingerprints.digests import CACHE_FOLDER, FileHashCache
from pacsmooth.planning.code import Code
from pacsmooth.planning.invocations import CONFIG_YAML_ALONE, Invocation, known_invocations
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import Study, certificate_settings, has_own_certifier
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, read_json
from pacsmooth.settings.layers import flatten_settings, varying_keys
from pacsmooth.settings.stages import BoundSettings, ExportSettings, RunSettings
from pacsmooth.store import outputs
from pacsmooth.store.formats import TODAYS_RULES
from pacsmooth.store.kinds import KINDS
from pacsmooth.store.locks import looks_held
from pacsmooth.store.run import Run
from pacsmooth.store.stage import AnyStage, is_stage_id
from pacsmooth.store.store import LOCK, Store

log = logging.getLogger(__name__)

_LOG_AND_BENCHMARK_FOLDERS = (Path("results/logs"), Path("results/benchmarks"))


# 1. What lies on disk.


def stored_stage_ids(store: Store) -> list[str]:
    """Return the ids of the stages in the store, less those behind a symbolic link, which others may use."""
    folders = (folder for kind in KINDS for folder in sorted(store.root.glob(f"{kind}/*/")))
    own = (each for each in folders if not (each.is_symlink() or each.parent.is_symlink()))
    return [name for each in own if is_stage_id(name := f"{each.parent.name}/{each.name}")]


def running_stage_ids(store: Store) -> list[str]:
    """Return the ids of the stages that a job is working on, as their locks show."""
    return [stage_id for stage_id in stored_stage_ids(store) if looks_held(store.root / stage_id / LOCK)]


def files_of_stage(store: Store, stage_id: str) -> Iterator[Path]:
    """Yield the files in a stage's folder, and its logs and benchmarks unless it is a final output.

    The final outputs are those with a name of the user's, such as a run, a figure or a table.
    """
    yield from files_in(store.root / stage_id)
    if _kind_of(stage_id) not in outputs.PATTERNS:
        for folder in _LOG_AND_BENCHMARK_FOLDERS:
            yield from folder.glob(f"*/{Path(stage_id).name}.*")


def files_in(folder: Path) -> list[Path]:
    """Return all the files in a folder and in its subfolders."""
    return [path for path in folder.rglob("*") if not path.is_dir()]


def disk_bytes(files: Iterable[Path], *, only_freed: bool = False) -> int:
    """Return the files' total size in bytes, counting hard links to one file once.

    With `only_freed`, leave out files that have a further link elsewhere, since deleting them frees nothing.
    """
    by_inode = dict[tuple[int, int], tuple[int, int]]()
    for path in set(files):
        with suppress(FileNotFoundError):
            stat = path.lstat()
            _, other_links = by_inode.get((stat.st_dev, stat.st_ino), (0, stat.st_nlink))
            by_inode[stat.st_dev, stat.st_ino] = stat.st_size, other_links - 1
    return sum(size for size, other_links in by_inode.values() if not (only_freed and other_links))


def format_size(byte_count: int) -> str:
    """Return a number of bytes as text, in MB or GB."""
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.1f} MB"


def _kind_of(stage_id: str) -> str:
    """Return the kind of stage that an id names, such as "prior"."""
    return stage_id.partition("/")[0]


# 2. What is finished, and what is current.


class Completion:
    """A check of which stages in the working folder are finished. Content decides, and never a timestamp."""

    def __init__(self) -> None:
        """Open results/store and the cache of its files' hashes, to check which stages are finished."""
        self.digests = FileHashCache(CACHE_FOLDER / "digests.json")
        self.store = Store(outputs.STORE, self.digests)
        self._finished: dict[str, bool] = {}

    def is_finished(self, stage: AnyStage) -> bool:
        """Return whether the stage and all its ancestors are stored and intact.

        The ancestors count, since one that is rebuilt may come out differently.
        """
        if stage.id not in self._finished:
            self._finished[stage.id] = all(map(self.is_finished, stage.parents)) and (
                outputs.is_current(self.store, stage)
                if outputs.is_named_output(stage)
                else self.store.is_done(stage) and self.store.is_intact(stage)
            )
        return self._finished[stage.id]

    def still_to_run(self, targets: list[AnyStage]) -> list[AnyStage]:
        """Return the unfinished stages among the targets and their ancestors, parents before children."""
        stages = {stage.id: stage for target in targets for stage in target.with_ancestors()}.values()
        unfinished = [stage for stage in stages if not self.is_finished(stage)]
        self.digests.save()
        return unfinished


class CurrentResults:
    """A view of which results in the working folder are current.

    A result is current if the config gives its stages, alone or under a `--config` that the workflow got.
    `plans` holds (invocation, its plan) for each invocation that can be read, with the latest first.
    """

    def __init__(self, invocations: list[Invocation] | None = None) -> None:
        """Plan the stages under each config, to tell which results in the working folder are up to date.

        Each of `invocations` is a set of config files and `--config` values, the latest first. The default is
        those that the workflow has run with here, and config.yaml alone.
        """
        self.invocations = known_invocations() if invocations is None else invocations
        self.store, code = Completion().store, Code()
        # With no targets, a run is planned with those trials on the side that its folder has.
        studies = _readable_studies(self.invocations)
        self.plans = [(each, Plan(study, code, targets=())) for each, study in studies]
        self.run = cache(self._current_run)

    @cached_property
    def run_folder_names(self) -> list[str]:
        """The sorted names of the runs that have a folder with a certificate in results/runs."""
        return sorted(path.parent.name for path in outputs.RUNS.glob(f"*/{outputs.CERTIFICATE}"))

    def finished_runs(self) -> list[Run]:
        """Return the runs in results/runs that are up to date with the config.

        A run NAME is left out if the same run is also there as NAME-seed-N.
        """
        runs = {name: run for name in self.run_folder_names if (run := self.run(name))}
        return [run for name, run in runs.items() if f"{name}-seed-{run.prior.settings.seed}" not in runs]

    def outdated_runs(self) -> list[str]:
        """Return the names of the runs in results/runs that the config lacks or would now compute anew."""
        return [name for name in self.run_folder_names if not self.run(name)]

    @cached_property
    def plans_in_use(self) -> list[tuple[Invocation, Plan]]:
        """The (config files and values, their plan) pairs that are still needed, the latest first.

        Those are the latest pair, that of config.yaml alone, and the latest that yields each run in
        results/runs.
        """
        behind_runs = [self._plan_behind(name) for name in self.run_folder_names]
        return [
            (invocation, plan)
            for index, (invocation, plan) in enumerate(self.plans)
            if index == 0 or plan in behind_runs or invocation == CONFIG_YAML_ALONE
        ]

    def output(self, kind: str, name: str) -> AnyStage | None:
        """Return the stage of the output with this kind, such as "figure", and name, if it is up to date.

        Return None if they are missing or outdated, or if no config defines that output.
        """
        stages = (plan.named(kind, name) for _, plan in self.plans if plan.study.has_output(kind, name))
        return next((stage for stage in stages if outputs.is_current(self.store, stage)), None)

    def _current_run(self, name: str) -> Run | None:
        """Return the named run as planned, or None if its folder does not hold what the config gives."""
        return Run.of(plan.run(name)) if (plan := self._plan_behind(name)) else None

    def _plan_behind(self, name: str) -> Plan | None:
        """Return the plan of the latest config that yields the bound stored in results/runs/`name`, or None.

        Only the bound's id is compared, since the run's titles and listed settings can change with an
        upgrade.
        """
        for _, plan in self.plans:
            if name in plan.study.runs and (outputs.RUNS / name / Run.of(plan.run(name)).bound.id).is_dir():
                return plan
        return None


def why_outdated(name: str, settings: Json) -> str | None:
    """Return a sentence on how the config has changed since the run `name` was stored with these `settings`.

    Return None if it has not, or if this cannot tell. Only settings are compared, and no user's code is run.
    """
    usable = [each for each in known_invocations() if all(Path(file).exists() for file in each.files)]
    if not usable or any(has_own_certifier(each.config()) for each in usable):
        return None
    studies = [study for _, study in _readable_studies(usable) if name in study.runs]
    if not studies:
        return f"The config no longer has the run '{name}'."
    now = [flatten_settings(certificate_settings(study.runs[name])) for study in studies]
    changed = min((varying_keys([each, flatten_settings(settings)]) for each in now), key=len)
    return f"The config now gives '{name}' other settings: {', '.join(changed)}." if changed else None


def count_other_runs_on_same_data(name: str, own_study: Study | None = None) -> int:
    """Return how many other runs, asked for or already computed, the config has on the named run's data.

    Runs with equal settings count once. Runs with `tuning_examples` do not count, since they never see the
    examples that the bound is computed on. `own_study` holds the named run, if a command made that.
    """
    found: set[str] = set()
    for _, study in _readable_studies(invocations) if (invocations := known_invocations()) else ():
        home = own_study or study
        if name not in home.runs:
            continue
        data = home.data_location(home.runs[name])
        built = [each for each in study.runs if (outputs.RUNS / each).is_dir()]
        runs = (study.runs[each] for each in [*study.wanted_runs(), *built])
        found.add(hash_json(certificate_settings(home.runs[name])))
        found |= {
            hash_json(certificate_settings(run))
            for run in runs
            if study.data_location(run) == data and not run.tuning_examples
        }
    return max(0, len(found) - 1)


def _readable_studies(invocations: list[Invocation]) -> list[tuple[Invocation, Study]]:
    """Return (invocation, its validated config) for each one whose config can be read, and warn of the rest.

    An invocation is a set of config files and `--config` values, and the latest comes first. The latest that
    still has its files must work, or its error is raised.
    """
    if not invocations:
        raise InputError(
            "There is no config.yaml here. Go to the study's folder, the one that holds results/."
        )
    found: list[tuple[Invocation, Study]] = []
    for invocation in invocations:
        try:
            found.append((invocation, Study(invocation.config())))
        except (InputError, OSError) as error:
            if not found and (isinstance(error, InputError) or invocation is invocations[-1]):
                raise
            log.warning(f"Warning: passing over {invocation}. {error}")
    return found


# 3. What is left over.


@dataclass(frozen=True)
class Leftovers:
    """What the config no longer reaches: the receipts of named outputs, and the ids of stored stages."""

    receipts: list[outputs.Receipt]
    stages: list[str]


def find_leftovers(current: CurrentResults) -> Leftovers:
    """Return the outputs, such as figures, and the stored stages that no config in `current` needs any more.

    Stages that a running job needs are not among them. Nothing is deleted.
    """
    store, plans = current.store, [plan for _, plan in current.plans]
    targets = (target for plan in plans for target in _all_targets(plan, store))
    reached = {stage.id for target in targets for stage in target.with_ancestors()}
    for stage_id in running_stage_ids(store):
        reached |= {stage_id, *_ids_with_ancestors(store, stage_id)}
    reached |= _kept_from_earlier_releases(store, plans)
    left = []
    for receipt in outputs.read_receipts(store):
        behind = _ids_with_ancestors(store, receipt.stage)
        # A figure's own joint bounds change as soon as one of its runs gains a test curve.
        is_run = receipt.kind in (RunSettings.kind, ExportSettings.kind)
        remade_at_once = {*outputs.PATTERNS, *(() if is_run else [BoundSettings.kind])}
        computed = {stage_id for stage_id in behind if _kind_of(stage_id) not in remade_at_once}
        if computed <= reached and any(plan.study.has_output(receipt.kind, receipt.name) for plan in plans):
            reached |= behind
        else:
            left.append(receipt)
    return Leftovers(left, [stage_id for stage_id in stored_stage_ids(store) if stage_id not in reached])


def _all_targets(plan: Plan, store: Store) -> Iterator[AnyStage]:
    """Yield the stage of each run, figure and table of a plan, and of each export if any was asked for."""
    study = plan.study
    yield from (version for name in study.runs for version in plan.versions_of_run(name))
    yield from map(plan.figure, study.config.figures)
    yield from (plan.named("table", name) for name in study.tables)
    if any((store.root / "network").glob("*")):
        for name in study.runs:
            with suppress(InputError):  # Not every run can be exported.
                yield plan.named("export", name)


def _ids_with_ancestors(store: Store, stage_id: str) -> set[str]:
    """Return the ids of a stored stage and of its ancestors, or none if the stage cannot be read."""
    try:
        return {each.id for each in store.stage(stage_id).with_ancestors()}
    except InputError:
        return set()


def _kept_from_earlier_releases(store: Store, plans: list[Plan]) -> set[str]:
    """Return the ids of the stages of runs that an earlier release finished, and that must be kept for now.

    Such a run is kept while its certificate is the published one, or while a run of `plans` on the same
    weights has no bound yet. An upgrade may change a default, so that the config stops reaching wanted
    stages.
    """
    runs = [Run.of(plan.run(name)) for plan in plans for name in plan.study.runs]
    awaiting_bounds = {run.weights.id for run in runs if not store.is_recorded(run.bound)}
    kinds, published = (RunSettings.kind, ExportSettings.kind), set()
    for kind in kinds:
        for name in {run.labels.run for run in runs}:
            with suppress(InputError, KeyError):
                certificate = read_json(Path(outputs.PATTERNS[kind][0].format(name=name)))
                published.add(certificate["provenance"]["stage"])
    kept: set[str] = set()
    for stage_id in stored_stage_ids(store):
        if _kind_of(stage_id) in kinds:
            with suppress(InputError):
                run = Run.of(store.stage(stage_id))
                if run.rules != TODAYS_RULES and (stage_id in published or run.weights.id in awaiting_bounds):
                    kept |= _ids_with_ancestors(store, stage_id)
    return kept
