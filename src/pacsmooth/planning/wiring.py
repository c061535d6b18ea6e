"""What the Snakemake rules ask of the plan."""

import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pacsmooth.bundle import BUNDLE, PACKAGE
from pacsmooth.planning.guard import refuse_days_on_cpu
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import Study, read_yaml
from pacsmooth.runtime.errors import InputError
from pacsmooth.store import outputs
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import DONE, Store

# Rewritten whenever the workflow starts, so that it is newer than any output.
NOW = Path(".snakemake/pacsmooth/now")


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


class Wiring:
    """A job on a cluster node parses the workflow again. It has no plan, only the stored settings."""

    def __init__(self, workflow: Any, config: Mapping[str, Any], ancient: Callable[[str], str]) -> None:
        self.workflow, self.ancient = workflow, ancient
        self.store = Store(outputs.STORE)
        self._planned: dict[str, Stage] = {}
        self._to_run: list[Stage] = []
        self._plan: Plan | None = None
        _refuse_moved_paths(workflow)
        if not workflow.remote_exec:
            with _without_traceback():
                self._plan = Plan(Study(config))
            NOW.parent.mkdir(parents=True, exist_ok=True)
            NOW.write_text(str(time.time_ns()))

    def default_targets(self) -> list[str]:
        return self._plan.default_targets() if self._plan else []

    def stage(self, kind: str, name: str) -> Stage:
        """A stored stage by its folder's name, or a run, figure or report by its own."""
        with _without_traceback():
            if self._plan and kind in outputs.PATTERNS:
                stage: Stage = getattr(self._plan, kind)(name)
                if stage.id not in self._planned:
                    self._register(stage)
                return stage
            return self._planned.get(f"{kind}/{name}") or self.store.stage(f"{kind}/{name}")

    def inputs(self, kind: str, name: str) -> list[str]:
        """A stage's hash covers all that it is made from, so no timestamp can outdate it.

        Only a named output can be out of date. Its receipt tells, and `NOW` then forces the rerun.
        """
        stage = self.stage(kind, name)
        stored = [each for each in stage.line()[:-1] if each.kind not in outputs.PATTERNS]
        named = [each for each in stage.line()[:-1] if each.kind in outputs.PATTERNS]
        needed = [self.store.folder(each) / DONE for each in stored] + [
            outputs.paths(each)[0] for each in named
        ]
        if kind not in outputs.PATTERNS:
            return [self.ancient(str(path)) for path in needed]
        if outputs.is_current(self.store, stage):
            finished = all(self.store.is_done(each) for each in stored)
            return [self.ancient(str(path)) if finished else str(path) for path in (*needed, NOW)]
        return [str(path) for path in (*needed, NOW)]

    def before_start(self) -> None:
        folders = (Path(path).parent for job in self.workflow.dag.needrun_jobs() for path in job.output)
        ids = ("/".join(folder.parts[-2:]) for folder in folders)
        self._to_run = [self._planned[each] for each in ids if each in self._planned]
        if self._plan and self.workflow.local_exec and not self._plan.study.config.allow_slow:
            with _without_traceback():
                refuse_days_on_cpu(self.store, self._to_run, self.workflow.cores)

    def after_success(self) -> None:
        """A cluster job's own warning is in a log that nobody may open, so repeat it on the login node."""
        if self.workflow.local_exec or os.environ.get("PACSMOOTH_DEVICE") == "cpu":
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

    def command(self, script: str, conda: bool) -> str:
        """Runs a script with this very copy of pacsmooth, in Snakemake's own Python or in the rule's conda's.

        `exec` lets a SIGTERM reach the script, which then saves a checkpoint.
        """
        search_path = os.pathsep.join(filter(None, [str(_only_pacsmooth()), os.environ.get("PYTHONPATH")]))
        python = "python" if conda else sys.executable
        program = shlex.join([python, str(BUNDLE / "workflow" / "scripts" / f"{script}.py")])
        # Threads that spin as they wait make training many times slower when the cores are busy.
        return (
            f"GOMP_SPINCOUNT=${{GOMP_SPINCOUNT:-3000}} PYTHONPATH={shlex.quote(search_path)} exec {program}"
        )

    def _register(self, stage: Stage) -> None:
        will_run = self.workflow.execution_settings is not None and not self.workflow.dryrun
        for each in stage.line():
            if each.id not in self._planned:
                self._planned[each.id] = each
                if will_run:
                    self.store.write_settings(each)


def _refuse_moved_paths(workflow: Any) -> None:
    """A module's `prefix` would move the rules' outputs, but not what the scripts write."""
    paths = [str(outputs.STORE / DONE), *(patterns[0] for patterns in outputs.PATTERNS.values())]
    if any(workflow.modifier.path_modifier.replace_prefix(path) != path for path in paths):
        sys.exit(
            "Error: the pacsmooth module cannot take `prefix` or `replace_prefix`. It writes to results/ and "
            "figures/; to keep them elsewhere, make them symbolic links."
        )


def _only_pacsmooth() -> Path:
    """A folder from which pacsmooth can be imported, and nothing else that would shadow conda's packages."""
    if PACKAGE.parent.name == "src":
        return PACKAGE.parent
    folder = NOW.parent.resolve() / "-".join(PACKAGE.parts[-5:-1])
    link = folder / PACKAGE.name
    if link.resolve() != PACKAGE:
        folder.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(PACKAGE)
    return folder
