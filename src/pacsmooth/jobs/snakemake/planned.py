"""The stages behind Snakemake's jobs: which are planned, which wait for a file, and which are to run."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from graphlib import CycleError
from pathlib import Path

from snakemake.io import ancient, checkpoint_target

from pacsmooth.jobs.snakemake import internals
from pacsmooth.jobs.snakemake.launch import Launch
from pacsmooth.planning.code import load_fingerprints
from pacsmooth.planning.cost.summary import jobs_get_gpu
from pacsmooth.planning.invocations import Invocation, record_invocation
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.state import Completion
from pacsmooth.planning.study import Study
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.store import outputs
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import DONE, Store
from pacsmooth.store.studies import register_study

_BENCHMARKS = Path("results/benchmarks")


class PlannedStages:
    """The stages that Snakemake has asked about, from the study's plan.

    A run's trials depend on which outputs use it, so no final output is planned until Snakemake has named
    them all. Stages are also named by the content of the user's files, so an output that rests on a file that
    another rule makes waits further, until that file is up to date.
    """

    def __init__(self, launch: Launch, config: Json, read_only_folder: Path | None) -> None:
        """Validate the raw `config`. Only a dry run is allowed if the study is in a `read_only_folder`."""
        self._launch, self._workflow, self._read_only_folder = launch, launch.workflow, read_only_folder
        load_fingerprints()
        self.config = config
        self.plan = Plan(Study(config), targets=(), has_gpu=jobs_get_gpu(launch.on_cluster))
        self._knows_targets = False
        self.completion, self.store = Completion(), Store(outputs.STORE)
        atexit.register(self.completion.digests.save)
        # Each stage is listed under its id, and a final output also under "<kind>/<name>".
        self.known: dict[str, AnyStage] = {}
        # By its first file, this has each final output whose plan waits, with the files that it waits for.
        self.waiting: dict[str, list[str]] = {}
        # These paths were asked for and look like ours, but the config lacks their names.
        self._unknown_paths: dict[str, tuple[str, str]] = {}
        self._made_files, self._failed = set[str](), set[str]()
        # The user has forced these, with -R, -F or -f.
        self._forced_files = set(self._workflow.dag.forcefiles)
        self._forced_kinds = set(filter(None, map(launch.rules.get, self._workflow.dag.forcerules)))
        self._schedule, self._rule_output_for = cache(self._schedule_job), cache(self._find_rule_output)

    def stage(self, kind: str, name: str) -> AnyStage | None:
        """Return the stage of this `kind` for a job's `name` wildcard, or None if it cannot be planned yet.

        `name` is that of a final output, such as a figure, or else that of the stage's folder in the store.
        While other jobs may be running, an error is only printed, and the job of that output then fails.
        """
        key = f"{kind}/{name}"
        waits = kind in outputs.PATTERNS and (not self._knows_targets or self.awaited(kind, name))
        if key not in self.known and key not in self._failed and not waits:
            try:
                stage = self.plan.named(kind, name) if kind in outputs.PATTERNS else self.store.stage(key)
            except InputError as error:
                if not self._workflow.scheduler:
                    raise
                print(f"Error: {error}", file=sys.stderr)
                self._failed.add(key)
                return None
            self.register(stage)
            self.known[key] = stage
        return self.known.get(key)

    def parent_files(self, stage: AnyStage) -> dict[AnyStage, str]:
        """Return the input file for each parent of a stage. The first call also decides if its job runs."""
        return self._schedule(stage)

    def made_inputs(self, stage: AnyStage) -> list[str]:
        """Return the source or the file of weights that a stage reads, if another rule has made that."""
        self._schedule(stage)  # A stage without parents is asked nothing else.
        file = stage.context.get("path") or stage.context.get("start")
        return [ancient(made)] if file and (made := self._rule_output_for(file)) else []

    def wait(self, kind: str, name: str) -> list[str]:
        """Return the inputs of a final output that has no stage yet, and note that its job waits for them."""
        output, awaited = outputs.PATTERNS[kind][0].format(name=name), self.awaited(kind, name)
        if awaited or not self._knows_targets:
            self.waiting[output] = awaited
        else:  # Planning has failed, so the job must run and fail.
            internals.force(self._workflow, output)
        for path in awaited:
            if not Path(path).exists():  # Snakemake would not make it while the output is there.
                internals.force(self._workflow, path)
        return list(map(checkpoint_target, awaited))

    def awaited(self, kind: str, name: str) -> list[str]:
        """Return the files that a final output's plan needs, and that other rules may have yet to make."""
        files = self.plan.study.files_behind(kind, name) if kind in outputs.PATTERNS else []
        made_by_rules = dict.fromkeys(filter(None, map(self._rule_output_for, files)))
        return [path for path in made_by_rules if path not in self._made_files]

    def begin(self, may_ask_for_more: bool) -> None:
        """Take the waiting outputs as the plan's targets, and release those that wait for no file.

        If the workflow `may_ask_for_more` outputs later, every run gets all its trials.
        """
        targets = None if may_ask_for_more else list(filter(None, map(outputs.output_at, self.waiting)))
        self.plan = self.plan.with_targets(targets)
        self._knows_targets = True
        for output in [output for output, awaited in self.waiting.items() if not awaited]:
            del self.waiting[output]

    def release(self, waiting: list[str], were_remade: bool) -> None:
        """Allow the `waiting` outputs to be planned, since the files that they waited for are up to date.

        `were_remade` says that a job of this run has just made one of those files.
        """
        for output in waiting:
            self._made_files.update(self.waiting.pop(output))
        if were_remade:  # A file of weights may name its network, which is then one of its run's settings.
            self.plan = self.plan.with_study(Study(self.config))

    def claims(self, path: str, has_other_rule: bool) -> bool:
        """Return whether a file that fits the pattern of a final output is for our rule to make.

        It is if the config has its name. It also is if we once made it and no other rule does now, so that
        planning fails and no rule takes the stale file.
        """
        output = outputs.output_at(path)
        if not output or self.plan.study.has_output(*output):
            return True
        if has_other_rule:
            return False
        self._unknown_paths[path] = output
        return Path(path).exists() and bool(outputs.last_written(self.store, *output))

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        """Explain a mistyped name, a circle or a missing file while the block builds Snakemake's graph."""
        dag = self._workflow.dag
        try:
            yield
        except CycleError:
            raise InputError(
                f"A rule makes {' or '.join(sorted(self._made_files)) or 'a file'} from a result that rests "
                "on it. Break the circle."
            ) from None
        except Exception as error:
            for output in (output for path, output in self._unknown_paths.items() if path in str(error)):
                self.plan.named(*output)  # This fails, and says what was probably meant.
            raise
        if self.waiting and not (dag.untilrules or dag.untilfiles or dag.omitrules or dag.omitfiles):
            # Snakemake drops a job whose input cannot be made, and would take its old output as it is.
            made = {path for job in dag.jobs for path in job.output}
            for path in (path for files in self.waiting.values() for path in files):
                if path not in made and not Path(path).exists():
                    raise InputError(
                        f"{path} is missing, and its rule cannot run. Name it as the target to see why."
                    )

    def outdated_outputs(self) -> list[str]:
        """Return the final outputs that would now be planned differently, as after a source changed."""
        plan, outdated = self.plan.with_study(Study(self.config)), []
        for stage in {stage for stage in self.known.values() if outputs.is_named_output(stage)}:
            with suppress(InputError):  # A temporary file is gone by now.
                if plan.named(stage.kind, outputs.name_of(stage)).id != stage.id:
                    outdated.append(main_output(stage))
        return sorted(outdated)

    def is_to_run(self, stage: AnyStage) -> bool:
        """Return whether the stage is unfinished, or the user has forced it."""
        return self._is_forced(stage) or not self.completion.is_finished(stage)

    def register(self, stage: AnyStage) -> None:
        """Note the stage and its ancestors as planned and, in a real run, write their settings to the store.

        The first call of a real run also records the workflow's invocation.
        """
        will_run = self._launch.will_run
        if will_run and self._read_only_folder:
            raise InputError(
                f"{self._read_only_folder} is read-only, so only a dry run works here. Add --dry-run."
            )
        if will_run and not self.known:
            register_study()
            record_invocation(self._invocation_to_record())
        for each in stage.with_ancestors():
            if each.id not in self.known:
                self.known[each.id] = each
                if will_run:
                    self.store.write_settings(each)
        if will_run:
            outputs.check_replaceable(self.store, stage)

    def _invocation_to_record(self) -> Invocation:
        """Return the config files and `--config` values that Snakemake got, if they yield the config in use.

        Otherwise return an invocation with no files and all the config's values. A Snakefile that includes
        this one may have changed the config in code.
        """
        given, free = self._launch.invocation, {"user": None}
        is_as_given = not self._launch.is_module and given.config() | free == self.config | free
        return given if is_as_given else Invocation([], dict(self.config))

    def _schedule_job(self, stage: AnyStage) -> dict[AnyStage, str]:
        """Return the input file for each parent of a stage, and force the stage's job if it is out of date.

        The store alone says what is out of date. An input is `ancient` only where its timestamp would rerun a
        finished stage, since Snakemake forgets every job below an ancient input whose own job runs.
        """
        inputs = {parent: main_output(parent) for parent in stage.parents}
        written = [path.stat().st_mtime for path in self._timestamped_outputs(stage) if path.exists()]
        if self.is_to_run(stage):
            if written:
                internals.force(self._workflow, main_output(stage))
            if self._launch.will_run and not outputs.is_named_output(stage):
                self.store.mark_for_redoing(stage, self._is_forced(stage))
            return inputs
        return {
            parent: ancient(path) if Path(path).stat().st_mtime >= min(written) else path
            for parent, path in inputs.items()
        }

    def _timestamped_outputs(self, stage: AnyStage) -> list[Path]:
        """Return the files of a stage's job whose timestamps Snakemake compares with those of its inputs."""
        if outputs.is_named_output(stage):
            return outputs.paths(stage)
        return [
            self.store.folder(stage) / DONE,
            _BENCHMARKS / stage.kind_info.script / f"{Path(stage.id).name}.tsv",
        ]

    def _find_rule_output(self, file: str) -> str | None:
        """Return the output of a rule that is this file or a folder around it, or else None."""
        given = Path(file).expanduser()
        for path in (given, *given.parents):
            for spelling in dict.fromkeys([str(path), os.path.relpath(path), str(path.absolute())]):
                if internals.has_producer(self._workflow, spelling, as_folder=path != given):
                    return spelling
        return None

    def _is_forced(self, stage: AnyStage) -> bool:
        """Return whether the user forced the stage or one of its ancestors."""
        return bool(self._forced_kinds or self._forced_files) and any(
            each.kind in self._forced_kinds or main_output(each) in self._forced_files
            for each in stage.with_ancestors()
        )


def main_output(stage: AnyStage) -> str:
    """Return the path that stands for a stage in Snakemake: its `done` file, or its first output."""
    return str(outputs.paths(stage)[0] if outputs.is_named_output(stage) else outputs.STORE / stage.id / DONE)
