"""The stages behind Snakemake's jobs: which are planned, which wait for a file, and which are to run."""

import atexit
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from snakemake.io import ancient

from pacsmooth.jobs.snakemake import folders, internals
from pacsmooth.jobs.snakemake.launch import Launch
from pacsmooth.planning.code import load_fingerprints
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

    Stages are named by the content of the user's files. So a final output that rests on a file which another
    rule makes is not planned until that file is up to date.
    """

    def __init__(self, launch: Launch, config: Json) -> None:
        """Validate the raw `config`. In a read-only folder, first move into a mirror of that folder."""
        self._launch, self._workflow, self._config = launch, launch.workflow, config
        self._read_only_folder = (
            None if folders.snakemake_can_write(Path()) else folders.enter_writable_mirror()
        )
        load_fingerprints()
        self.plan, self.completion, self.store = Plan(Study(config)), Completion(), Store(outputs.STORE)
        atexit.register(self.completion.digests.save)
        # Each stage is listed under its id, and a final output also under "<kind>/<name>".
        self.known: dict[str, AnyStage] = {}
        self._made_files, self._forced_files, self._forced_kinds = set[str](), set[str](), set[str]()
        self.parent_files, self.rule_output_for = cache(self._parent_files), cache(self._rule_output_for)

    def note_forced(self, files: Iterable[str], kinds: Iterable[str]) -> None:
        """Note the files and the kinds of stage that the user has forced, with -R, -F or -f."""
        self._forced_files, self._forced_kinds = set(files), set(kinds)

    def stage(self, kind: str, name: str) -> AnyStage | None:
        """Return the stage of this `kind` for a job's `name` wildcard, or None while its plan must wait.

        `name` is that of a final output, such as a figure, or else that of the stage's folder in the store.
        """
        if (key := f"{kind}/{name}") not in self.known and not self.awaited(kind, name):
            stage = self.plan.named(kind, name) if kind in outputs.PATTERNS else self.store.stage(key)
            self.register(stage)
            self.known[key] = stage
        return self.known.get(key)

    def awaited(self, kind: str, name: str) -> list[str]:
        """Return the files that a final output's plan needs, and that other rules may have yet to make."""
        files = self.plan.study.files_behind(kind, name) if kind in outputs.PATTERNS else []
        made_by_rules = dict.fromkeys(filter(None, map(self.rule_output_for, files)))
        return [path for path in made_by_rules if path not in self._made_files]

    def release(self, files: list[str], were_remade: bool) -> None:
        """Note that the files which some plans waited for are up to date."""
        self._made_files.update(files)
        if were_remade:  # A checkpoint may name its network, which is then one of its run's settings.
            self.plan = Plan(Study(self._config), self.plan.code)

    def claims(self, path: str, has_other_rule: bool) -> bool:
        """Return whether a file that fits the pattern of a final output is for our rule to make.

        Beside the config's own names, that is a name which no other rule makes and which is no file of the
        user's. Our rule then says what was probably meant.
        """
        output = outputs.output_at(path)
        if not output or self.plan.study.has_output(*output):
            return True
        is_users_file = Path(path).exists() and not outputs.last_written(self.store, *output)
        return not (has_other_rule or is_users_file)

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
        given = self._launch.invocation
        is_as_given = not self._launch.is_module and given.config() | {"user": None} == self._config | {
            "user": None
        }
        return given if is_as_given else Invocation([], dict(self._config))

    def _parent_files(self, stage: AnyStage) -> dict[AnyStage, str]:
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

    def _rule_output_for(self, file: str) -> str | None:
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
