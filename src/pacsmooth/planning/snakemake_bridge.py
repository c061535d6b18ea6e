"""What the Snakemake rules ask of the plan. No other file touches Snakemake's `workflow` object."""

import atexit
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from snakemake.io import ancient
from snakemake.settings.types import DeploymentMethod, RerunTrigger

from pacsmooth.bundle import BUNDLE, PACKAGE
from pacsmooth.planning import cost
from pacsmooth.planning.code import SCRIPTS
from pacsmooth.planning.guard import refuse_days_on_cpu
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.status import CACHE, Status
from pacsmooth.planning.study import Study, read_yaml
from pacsmooth.runtime.errors import InputError
from pacsmooth.store import outputs
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import DONE, Store


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        sys.exit(f"Error: {error}")


def reads_config(workflow: Any) -> bool:
    """Whether to load config.yaml. A queued job must not: it may have been edited since."""
    path = Path("config.yaml")
    if workflow.remote_exec or workflow.modifier.skip_configfile or not path.exists():
        return False
    with _without_traceback():
        return bool(read_yaml(path))


class Bridge:
    """A job on a cluster node parses the workflow again. It has no plan, only the stored settings."""

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self._workflow, self._is_module = workflow, bool(workflow.modifier.skip_configfile)
        self.store = Store(outputs.STORE)
        self._plan: Plan | None = None
        self._planned: dict[str, AnyStage] = {}
        # What the user asked to force, before this adds what is out of date.
        self._forced_files: set[str] | None = None
        self._to_run: list[AnyStage] = []
        self._read_only: Path | None = None
        _refuse_moved_paths(workflow)
        if not workflow.remote_exec:
            if not _is_writable(Path()):
                self._read_only = _enter_mirror()
            with _without_traceback():
                self._plan, self._status = Plan(Study(config)), Status()
            atexit.register(self._status.digests.save)

    # What a rule's directives take. Each is a function of the job's wildcards.

    def parents(self, kind: str) -> Callable[[Any], list[str]]:
        return lambda wildcards: self._inputs(self._stage(kind, wildcards.name))

    def ask(self, kind: str, question: Callable[[AnyStage], object]) -> Callable[[Any], object]:
        return lambda wildcards: question(self._stage(kind, wildcards.name))

    def minutes(self, kind: str) -> Callable[[Any, int], int]:
        return lambda wildcards, attempt: cost.minutes(self._stage(kind, wildcards.name), attempt)

    def command(self, kind: str) -> Callable[[Any, Any], str]:
        """Snakemake does not track a param that takes `output`, so a moved folder reruns nothing."""
        return lambda wildcards, output: self._command(self._stage(kind, wildcards.name))

    def default_targets(self) -> list[str]:
        return self._plan.default_targets() if self._plan else []

    def before_start(self) -> None:
        """Refuse work that would take days here, and have the jobs that the user forced really recompute."""
        stages = {self._marker(each): each for each in self._planned.values()}
        needed = (path for job in self._workflow.dag.needrun_jobs() for path in job.output)
        self._to_run = [stages[path] for path in needed if path in stages]
        if self._plan and self._workflow.local_exec and not self._plan.study.config.allow_slow:
            with _without_traceback():
                refuse_days_on_cpu(self.store, self._to_run, self._workflow.cores)
        for stage in self._to_run:
            if not outputs.is_named(stage):
                self.store.ask_to_redo(stage, self._is_forced(stage))

    def after_success(self) -> None:
        """A cluster job's own warning is in a log that nobody may open, so repeat it on the login node."""
        if self._workflow.local_exec or os.environ.get("PACSMOOTH_DEVICE") == "cpu":
            return
        on_cpu = []
        for stage in self._to_run:
            with suppress(InputError):
                if "CPU (" in self.store.record(stage).get("device", ""):
                    on_cpu.append(stage)
        if on_cpu:
            print(
                f"WARNING: {len(on_cpu)} OF THE CLUSTER'S JOBS RAN ON A CPU, such as {on_cpu[0].id}. "
                "The results are valid, but a GPU is far faster. See their logs in results/logs.",
                file=sys.stderr,
            )

    def _stage(self, kind: str, name: str) -> AnyStage:
        """A stored stage by its folder's name, or a run, figure or report by its own."""
        with _without_traceback():
            if self._plan and kind in outputs.PATTERNS:
                self._register(stage := self._plan.named(kind, name))
                return stage
            if f"{kind}/{name}" not in self._planned:
                self._planned |= {each.id: each for each in self.store.stage(f"{kind}/{name}").line()}
            return self._planned[f"{kind}/{name}"]

    def _register(self, stage: AnyStage) -> None:
        will_run = self._workflow.execution_settings is not None and not self._workflow.dryrun
        if will_run and self._read_only:
            raise InputError(f"{self._read_only} is read-only, so only a dry run works here. Add --dry-run.")
        for each in stage.line():
            if each.id not in self._planned:
                self._planned[each.id] = each
                if will_run:
                    self.store.write_settings(each)

    def _inputs(self, stage: AnyStage) -> list[str]:
        """A stage's hash covers all that it is made from, so no timestamp can outdate it.

        The store says what is out of date, and those jobs are forced.
        """
        if self._plan:
            dag = self._workflow.dag
            if self._forced_files is None:
                self._forced_files = set(dag.forcefiles)
                if not self._is_module:  # The importing workflow's own rules need the other triggers.
                    self._workflow.dag_settings.rerun_triggers = frozenset({RerunTrigger.MTIME})
            paths = outputs.paths(stage) if outputs.is_named(stage) else [self.store.folder(stage) / DONE]
            if self._is_forced(stage) or (
                any(map(Path.exists, paths)) and not self._status.is_finished(stage)
            ):
                dag.forcefiles.add(self._marker(stage))
        return [ancient(self._marker(parent)) for parent in stage.parents]

    def _is_forced(self, stage: AnyStage) -> bool:
        """By -R, -F or -f, itself or upstream. Snakemake would not carry that past an `ancient` input."""
        rules, files = self._workflow.dag.forcerules, self._forced_files or set()
        return bool(rules or files) and any(
            marker in files or any(rule.is_producer(marker) for rule in rules)
            for marker in map(self._marker, stage.line())
        )

    def _marker(self, stage: AnyStage) -> str:
        """The first of the outputs that Snakemake knows for a stage."""
        return str(outputs.paths(stage)[0] if outputs.is_named(stage) else self.store.folder(stage) / DONE)

    def _command(self, stage: AnyStage) -> str:
        """Runs a script with this very copy of pacsmooth, in Snakemake's own Python or in the rule's conda's.

        `exec` lets a SIGTERM reach the script, which then saves a checkpoint.
        """
        in_conda = DeploymentMethod.CONDA in self._workflow.deployment_settings.deployment_method
        search_path = os.pathsep.join(filter(None, [str(_only_pacsmooth()), os.environ.get("PYTHONPATH")]))
        script = BUNDLE / "workflow" / "scripts" / f"{SCRIPTS[stage.kind]}.py"
        program = shlex.join(
            ["python" if in_conda else sys.executable, str(script), str(self.store.folder(stage))]
        )
        # Threads that spin as they wait make training many times slower when the cores are busy.
        return (
            f"GOMP_SPINCOUNT=${{GOMP_SPINCOUNT:-3000}} PYTHONPATH={shlex.quote(search_path)} exec {program}"
        )


def _refuse_moved_paths(workflow: Any) -> None:
    """A module's `prefix` would move the rules' outputs, but not what the scripts write."""
    paths = [str(outputs.STORE / DONE), *(patterns[0] for patterns in outputs.PATTERNS.values())]
    if any(workflow.modifier.path_modifier.replace_prefix(path) != path for path in paths):
        sys.exit(
            "Error: the pacsmooth module cannot take `prefix` or `replace_prefix`. It writes to results/ and "
            "figures/; to keep them elsewhere, make them symbolic links."
        )


def _is_writable(folder: Path) -> bool:
    records = folder / ".snakemake"
    return os.access(records if records.exists() else folder, os.W_OK)


def _enter_mirror() -> Path:
    """Snakemake writes to .snakemake/ even in a dry run. So work among links to the folder's entries.

    The folders above are mirrored too, for relative paths that lead out of it. Returns the real folder.
    """
    real, mirror = Path.cwd(), Path(tempfile.mkdtemp(prefix="pacsmooth-"))
    atexit.register(shutil.rmtree, mirror, ignore_errors=True)
    for folder, left_out in zip(
        [*reversed(real.parents), real], [*real.parts[1:], ".snakemake"], strict=True
    ):
        (copy := mirror.joinpath(*folder.parts[1:])).mkdir(exist_ok=True)
        with suppress(PermissionError):
            for entry in folder.iterdir():
                if entry.name != left_out:
                    (copy / entry.name).symlink_to(entry)
    os.chdir(copy)
    return real


def _only_pacsmooth() -> Path:
    """A folder from which pacsmooth can be imported, and nothing else that would shadow conda's packages."""
    if PACKAGE.parent.name == "src":
        return PACKAGE.parent
    folder = CACHE.resolve() / "-".join(PACKAGE.parts[-5:-1])
    link = folder / PACKAGE.name
    if link.resolve() != PACKAGE:
        folder.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(PACKAGE)
    return folder
