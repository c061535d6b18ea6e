"""Answer the Snakemake rules' questions from the plan: each job's inputs, resources and command."""

import atexit
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from snakemake.io import ancient, checkpoint_target

from pacsmooth.jobs.preflight import request
from pacsmooth.jobs.preflight.request import PASSED_MARKER, REQUEST_FILE, PreflightRequest
from pacsmooth.jobs.snakemake import folders, internals
from pacsmooth.jobs.snakemake.launch import Launch
from pacsmooth.jobs.snakemake.supervisor import Supervisor
from pacsmooth.planning.code import load_fingerprints
from pacsmooth.planning.cost.summary import has_gpu_driver
from pacsmooth.planning.invocations import Invocation, check_not_empty, record_invocation
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.state import Completion
from pacsmooth.planning.study import Study
from pacsmooth.runtime.console import OUT_OF_MEMORY_MESSAGE, raising_on_signals
from pacsmooth.runtime.errors import InputError, is_out_of_memory
from pacsmooth.settings import stages
from pacsmooth.settings.layers import merge_settings
from pacsmooth.store import outputs
from pacsmooth.store.kinds import KINDS
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import DONE, Store
from pacsmooth.store.studies import register_study

# A rule names each of its inputs by one of these roles, which has the parents with such settings.
ROLES: dict[str, tuple[type[stages.StageSettings], ...]] = {
    "data": (stages.DataSettings,),
    "prior": (stages.PriorSettings,),
    "weights": (stages.PriorSettings, stages.PosteriorSettings, stages.NetworkSettings),
    "sample": (stages.SampleSettings,),
    "pilot": (stages.PilotSettings,),
    "trials": (stages.TrialSettings,),
    "attacks": (stages.AttackSettings,),
    "bounds": (stages.BoundSettings,),
    "runs": (stages.RunSettings,),
    "figures": (stages.FigureSettings,),
}
_BENCHMARKS = Path("results/benchmarks")
_PREFLIGHT, _NOT_KNOWN_YET = "preflight", "<TBD>"

InputFunction = Callable[[Any], list[str]]


class Bridge:
    """The bridge gives Snakemake's rules their inputs, resources and commands, from the study's plan.

    A job on a cluster node parses the workflow again. Its bridge has no plan, only the stored settings.
    """

    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        """Merge the config files into `config`, and unless this process is a job, validate it and plan."""
        self._workflow, self._config, self.store = workflow, config, Store(outputs.STORE)
        self._plan: Plan | None = None
        self._planned: dict[str, AnyStage] = {}
        self._read_only_folder: Path | None = None
        # Each of our rules is known by its command's function, which leads here to the rule's kind of stage.
        self._kinds: dict[object, str] = {self.preflight_command: _PREFLIGHT}
        # The first are outputs whose plan waits for a rule to make a file. The second are such files, once
        # they are up to date.
        self._waiting, self._made = set[str](), set[str]()
        self._parent_files, self._made_by_rule = cache(self._settle_job), cache(self._output_for)
        self._has_started = False
        with self._exiting_on_input_error():
            self._launch = Launch(workflow)
            self._read_config()
            if not self._launch.is_job:
                if not folders.snakemake_can_write(Path()):
                    self._read_only_folder = folders.enter_writable_mirror()
                load_fingerprints()
                self._plan, self._completion = Plan(Study(config)), Completion()
                self._supervisor = Supervisor(self._launch, config, self._completion)
                atexit.register(self._completion.digests.save)
        internals.before_graph(workflow, self._adapt_snakemake)

    # The rules' directives take the next methods, or the functions of a job's wildcards that they return.

    def input(self, kind: str, role: str) -> InputFunction:
        """Return an input function for a `kind` of stage, which lists its parents that have this role."""

        def files(wildcards: Any) -> list[str]:
            """Return the files of the job's parents that have the role, or none while its plan must wait."""
            stage = self._stage(kind, wildcards.name)
            paths = self._parent_files(stage) if stage else {}
            return [path for parent, path in paths.items() if parent.is_a(ROLES[role])]

        return files

    def made_files(self, kind: str) -> InputFunction:
        """Return an input function that lists the user's files, such as a source, that another rule makes.

        Stages are named by such a file's content. So a final output's job first takes just those files, and
        is asked again once they are up to date. A stage in the store takes the file that it reads.
        """

        def files(wildcards: Any) -> list[str]:
            """Return the files that the job's plan waits for, or else any made file that its stage reads."""
            if awaited := self._awaited(kind, wildcards.name):
                self._waiting.add(outputs.PATTERNS[kind][0].format(name=wildcards.name))
                for path in (path for path in awaited if not Path(path).exists()):
                    internals.force(self._workflow, path)
                return list(map(checkpoint_target, awaited))
            stage = self._known_stage(kind, wildcards.name)
            self._parent_files(stage)  # This settles a job that has no parents to ask for.
            file = self._plan and (stage.context.get("path") or stage.context.get("start"))
            return [ancient(made)] if file and (made := self._made_by_rule(file)) else []

        return files

    def preflight_passed(self, kind: str) -> InputFunction:
        """Return an input function that lists the preflight's marker, if a heavy job must wait for that."""

        def files(wildcards: Any) -> list[str]:
            """Return the marker if the job is to run, and its device has yet to be checked and timed."""
            stage = self._known_stage(kind, wildcards.name)
            return (
                [str(PASSED_MARKER)]
                if self._plan and self._is_to_run(stage) and self._waits_for_preflight
                else []
            )

        return files

    def from_stage(self, kind: str, compute: Callable[[AnyStage], object]) -> Callable[[Any], object]:
        """Return a function of a job's wildcards that gives `compute(stage)` for the job's stage."""
        return lambda wildcards: (
            compute(stage) if (stage := self._stage(kind, wildcards.name)) else _NOT_KNOWN_YET
        )

    def minutes(self, kind: str) -> Callable[[Any, int], int]:
        """Return a function of a job's wildcards and attempt that gives its time limit in minutes."""
        costs = partial(self._launch.costs, self.store)
        return lambda wildcards, attempt: costs().minutes(self._known_stage(kind, wildcards.name), attempt)

    def command(self, kind: str) -> Callable[[Any], object]:
        """Return a rule's param function, which gives the shell command of a job for this `kind` of stage."""
        script = KINDS[kind].script
        function = self.from_stage(
            kind, lambda stage: self._launch.shell_command(script, self.store.folder(stage))
        )
        self._kinds[function] = kind
        return function

    def preflight_data(self, wildcards: Any) -> list[str]:
        """Return the input files of the preflight, a short job that checks and times a device.

        They are the outputs of the data stages, whose image shape the networks need. This also writes the
        file of stages to try, and forces the preflight to run again if a timing is missing.
        """
        if not self._plan:
            return []
        with self._exiting_on_input_error():
            if not self._preflight_request.stages:  # No other rule would say why planning fails.
                for target in self.default_targets():
                    self._register(self._plan.target(target))
            for stage in self._preflight_request.stages:
                self._register(stage)
        if self._launch.will_run:
            self._preflight_request.write()
        if self._preflight_request.is_due and PASSED_MARKER.exists():
            internals.force(self._workflow, str(PASSED_MARKER))
        data = {stage.data.id: stage.data for stage in self._preflight_request.stages}.values()
        paths = {self._main_output(each): self._is_to_run(each) for each in data}
        return [path if is_to_run else ancient(path) for path, is_to_run in paths.items()]

    def preflight_resource(self, resource: str) -> Callable[[Any, int], int]:
        """Return a function of wildcards and attempt that gives this resource of the preflight."""
        return lambda wildcards, attempt: request.resources(self._preflight_stages(), attempt)[resource]

    def preflight_command(self, wildcards: Any) -> str:
        """Return the shell command that runs the preflight on its request file."""
        return self._launch.shell_command(_PREFLIGHT, REQUEST_FILE)

    def default_targets(self) -> list[str]:
        """Return the paths to build if no target is named. A cluster job has none."""
        return self._plan.default_targets() if self._plan else []

    def start(self) -> None:
        """Print the estimated cost, exit if the work would take days on this CPU, and prepare the jobs."""
        if not self._has_started:
            self._supervisor.prepare_cluster()
            self._hand_over_jobs()
            self._has_started = True

    # The next methods set Snakemake up, and answer what it asks between jobs.

    def _read_config(self) -> None:
        """Merge the config files and `--config` into the workflow's `config`, unless this is a module.

        This replaces the directive `configfile`, which reads only UTF-8 and lets a repeated key pass. A job
        reads them only for the user's rules, so a config that has been broken meanwhile stops none of ours.
        """
        if self._launch.is_module:
            return
        invocation = self._launch.invocation
        with suppress(*(InputError, OSError) if self._launch.is_job else ()):
            check_not_empty(invocation.files)
            self._config.update(merge_settings(self._config, invocation.config()))
            internals.list_config_files(self._workflow, invocation.files)

    def _adapt_snakemake(self) -> None:
        """Make the store decide which of our jobs run, and leave all other rules and files to Snakemake."""
        workflow = self._workflow
        kinds = {
            rule: self._kinds.get(rule.params.get("step"))
            for rule in workflow.rules
            if callable(rule.params.get("step"))
        }
        self._rules = {rule: kind for rule, kind in kinds.items() if kind}
        self._user_forced_files = set(workflow.dag.forcefiles)
        internals.ignore_rerun_triggers(workflow, self._rules)
        for rule in (rule for rule, kind in self._rules.items() if kind in outputs.PATTERNS):
            internals.narrow_outputs(workflow, rule, self._claims)
        if self._plan:
            with self._exiting_on_input_error():
                self._launch.refuse_unfit_submissions()
            internals.add_hooks(workflow, self.start, lambda: self._supervisor.close(self._study))
            internals.replan_waiting_jobs(workflow, self._waiting, self._release, self._after_planning)

    def _claims(self, path: str, has_other_rule: bool) -> bool:
        """Return whether a file that fits the pattern of a final output is for our rule to make.

        Beside the config's own names, that is a name which no other rule makes and which is no file of the
        user's. Our rule then says what was probably meant.
        """
        if not (self._plan and (output := outputs.output_at(path))):
            return bool(self._plan)
        if self._study.has_output(*output):
            return True
        return not has_other_rule and (
            not Path(path).exists() or bool(outputs.last_written(self.store, *output))
        )

    def _release(self, files: list[str], were_remade: bool) -> None:
        """Note that the files which some plans waited for are up to date."""
        assert self._plan
        self._made.update(files)
        if were_remade:  # A checkpoint may name its network, which is then one of its run's settings.
            with self._exiting_on_input_error():
                self._plan = Plan(Study(self._config), self._plan.code)

    def _after_planning(self) -> None:
        """Hand over the jobs that have just become known, or in a dry run say what is not known yet."""
        if self._has_started:
            self._hand_over_jobs()
        elif self._workflow.execution_settings and self._workflow.dryrun:
            jobs = self._our_jobs()
            awaited = {str(path) for job in jobs if job.output[0] in self._waiting for path in job.input}
            self._supervisor.preview(list(filter(None, jobs.values())), sorted(awaited), self._study)

    def _hand_over_jobs(self) -> None:
        """Give the supervisor our jobs that are to run. Exit if it refuses them."""
        with self._exiting_on_input_error():
            self._supervisor.take_on(self._our_jobs(), self._study)

    def _our_jobs(self) -> dict[Any, AnyStage | None]:
        """Return our jobs that are to run, each with its stage. The preflight and a waiting job have none."""
        jobs = {job: self._rules.get(job.rule) for job in self._workflow.dag.needrun_jobs()}
        return {
            job: None if kind == _PREFLIGHT else self._stage(kind, job.wildcards.name)
            for job, kind in jobs.items()
            if kind
        }

    @contextmanager
    def _exiting_on_input_error(self) -> Iterator[None]:
        """End the process with a short message, and no traceback, if the block raises InputError."""
        try:
            with raising_on_signals():  # Planning may convert the images into a temporary folder.
                yield
        except InputError as error:
            message = f"Error: {OUT_OF_MEMORY_MESSAGE if is_out_of_memory(error) else error}"
            if self._workflow.scheduler:  # The scheduler would swallow the message of an exit.
                print(message, file=sys.stderr)
                sys.exit(1)
            sys.exit(message)

    # The next methods find a job's stage, and whether it is to run.

    @property
    def _study(self) -> Study:
        """The validated config."""
        assert self._plan
        return self._plan.study

    def _awaited(self, kind: str, name: str) -> list[str]:
        """Return the files that a final output's plan needs, and that other rules may have yet to make."""
        if not (self._plan and kind in outputs.PATTERNS):
            return []
        files = map(self._made_by_rule, self._study.files_behind(kind, name))
        return [path for path in dict.fromkeys(files) if path and path not in self._made]

    def _output_for(self, file: str) -> str | None:
        """Return the output of a rule that is this file or a folder around it, or else None."""
        given = Path(file).expanduser()
        for path in (given, *given.parents):
            for spelling in dict.fromkeys([str(path), os.path.relpath(path), str(path.absolute())]):
                if internals.has_producer(self._workflow, spelling, as_folder=path != given):
                    return spelling
        return None

    def _stage(self, kind: str, name: str) -> AnyStage | None:
        """Return the stage of this `kind` for a job's `name` wildcard, or None while its plan must wait."""
        return None if self._awaited(kind, name) else self._known_stage(kind, name)

    def _known_stage(self, kind: str, name: str) -> AnyStage:
        """Return the stage of this `kind` for a job's `name` wildcard, and remember it and its ancestors.

        `name` is that of a final output, such as a figure, or else that of the stage's folder in the store.
        """
        if stage := self._planned.get(f"{kind}/{name}"):
            return stage
        with self._exiting_on_input_error():
            if self._plan and kind in outputs.PATTERNS:
                self._register(stage := self._plan.named(kind, name))
                self._planned[f"{kind}/{name}"] = stage
                return stage
            stage = self.store.stage(f"{kind}/{name}")
            self._planned |= {each.id: each for each in stage.with_ancestors()}
            return stage

    def _register(self, stage: AnyStage) -> None:
        """Note the stage and its ancestors as planned and, in a real run, write their settings to the store.

        The first call of a real run also records the workflow's invocation.
        """
        will_run = self._launch.will_run
        if will_run and self._read_only_folder:
            raise InputError(
                f"{self._read_only_folder} is read-only, so only a dry run works here. Add --dry-run."
            )
        if will_run and not self._planned:
            register_study()
            record_invocation(self._invocation_to_record())
        for each in stage.with_ancestors():
            if each.id not in self._planned:
                self._planned[each.id] = each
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

    def _settle_job(self, stage: AnyStage) -> dict[AnyStage, str]:
        """Return the input file for each parent of a stage, and force the stage's job if it is out of date.

        The store alone says what is out of date. An input is `ancient` only where its timestamp would rerun a
        finished stage, since Snakemake forgets every job below an ancient input whose own job runs.
        """
        inputs = {parent: self._main_output(parent) for parent in stage.parents}
        if not self._plan:
            return inputs
        written = [path.stat().st_mtime for path in self._timestamped_outputs(stage) if path.exists()]
        if self._is_to_run(stage):
            if written:
                internals.force(self._workflow, self._main_output(stage))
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

    def _main_output(self, stage: AnyStage) -> str:
        """Return the path that stands for a stage in Snakemake: its `done` file, or its first output."""
        return str(
            outputs.paths(stage)[0] if outputs.is_named_output(stage) else self.store.folder(stage) / DONE
        )

    def _is_to_run(self, stage: AnyStage) -> bool:
        """Return whether the stage is unfinished, or the user has forced it."""
        return self._is_forced(stage) or not self._completion.is_finished(stage)

    def _is_forced(self, stage: AnyStage) -> bool:
        """Return whether the user forced the stage or one of its ancestors, with -R, -F or -f."""
        kinds = {self._rules.get(rule) for rule in self._workflow.dag.forcerules}
        return bool(kinds or self._user_forced_files) and any(
            each.kind in kinds or self._main_output(each) in self._user_forced_files
            for each in stage.with_ancestors()
        )

    # The last methods decide on the preflight.

    @cached_property
    def _preflight_request(self) -> PreflightRequest:
        """What the short job that checks and times the device should try, and whether that job is needed.

        It covers the stages that train, certify or attack for the requested outputs and are to run, or all
        such stages if none is to run.
        """
        assert self._plan
        dag, known = self._workflow.dag, dict(self._planned)
        wants_default = any(self._rules.get(rule) == _PREFLIGHT for rule in dag.targetrules)
        for target in [*dag.targetfiles, *(self.default_targets() if wants_default else ())]:
            output = outputs.output_at(os.path.relpath(target))
            with suppress(InputError):  # Snakemake reports a bad target itself.
                if output and not self._awaited(*output):
                    known |= {stage.id: stage for stage in self._plan.named(*output).with_ancestors()}
        heavy = [stage for stage in known.values() if stage.kind_info.is_heavy]
        to_run = list(filter(self._is_to_run, heavy))
        return PreflightRequest(self._launch.costs(self.store), to_run or heavy, self._launch.on_cluster)

    def _preflight_stages(self) -> list[AnyStage]:
        """Return the stages that the preflight tries: from the plan, or in a cluster job from its request."""
        with self._exiting_on_input_error():
            return self._preflight_request.stages if self._plan else request.requested_stages(self.store)

    @cached_property
    def _waits_for_preflight(self) -> bool:
        """Whether long jobs must wait for the preflight, a short job that checks and times the device.

        They wait if the config allows it and a timing is missing, on a cluster or on a machine with a GPU.
        """
        wanted = self._study.config.preflight and self._launch.will_run and _PREFLIGHT in self._rules.values()
        return wanted and (self._launch.on_cluster or has_gpu_driver()) and self._preflight_request.is_due
