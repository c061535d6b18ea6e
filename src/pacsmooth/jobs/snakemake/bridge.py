"""Answer the Snakemake rules' questions from the plan: each job's inputs, resources and command."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from snakemake.io import ancient, checkpoint_target

from pacsmooth.jobs.preflight import request
from pacsmooth.jobs.preflight.request import PASSED_MARKER, REQUEST_FILE, PreflightRequest
from pacsmooth.jobs.snakemake import internals
from pacsmooth.jobs.snakemake.launch import Launch
from pacsmooth.jobs.snakemake.planned import PlannedStages, main_output
from pacsmooth.jobs.snakemake.supervisor import Supervisor
from pacsmooth.planning.code import save_fingerprints
from pacsmooth.planning.cost.summary import has_gpu_driver
from pacsmooth.planning.invocations import check_not_empty
from pacsmooth.runtime.console import OUT_OF_MEMORY_MESSAGE, raising_on_signals
from pacsmooth.runtime.errors import InputError, is_out_of_memory
from pacsmooth.settings import stages
from pacsmooth.settings.layers import merge_settings
from pacsmooth.store import outputs
from pacsmooth.store.kinds import KINDS
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store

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
_PREFLIGHT, _NOT_KNOWN_YET = "preflight", "<TBD>"

InputFunction = Callable[[Any], list[str]]


class Bridge:
    """The bridge gives Snakemake's rules their inputs, resources and commands, from the study's plan.

    A job on a cluster node parses the workflow again. Its bridge has no plan, only the stored settings.
    """

    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        """Merge the config files into `config`, and unless this process is a job, validate it and plan."""
        self._workflow, self._store = workflow, Store(outputs.STORE)
        # Each of our rules is known by its command's function, which leads here to the rule's kind of stage.
        self._kinds: dict[object, str] = {self.preflight_command: _PREFLIGHT}
        self._rules: dict[Any, str] = {}
        # These are the final outputs whose plans wait for another rule to make a file.
        self._waiting, self._has_started = set[str](), False
        with self._exiting_on_input_error():
            self._launch = Launch(workflow)
            self._read_config(config)
            if not self._launch.is_job:
                self._planned = PlannedStages(self._launch, config)
                self._supervisor = Supervisor(self._launch, config, self._planned.completion)
        internals.before_graph(workflow, self._adapt_snakemake)

    # The rules' directives take the next methods, or the functions of a job's wildcards that they return.

    def input(self, kind: str, role: str) -> InputFunction:
        """Return an input function for a `kind` of stage, which lists its parents that have this role."""

        def files(wildcards: Any) -> list[str]:
            """Return the files of the job's parents that have the role, or none while its plan must wait."""
            if not (stage := self._stage(kind, wildcards.name)):
                return []
            paths = {} if self._launch.is_job else self._planned.parent_files(stage)
            return [paths.get(each) or main_output(each) for each in stage.parents if each.is_a(ROLES[role])]

        return files

    def made_files(self, kind: str) -> InputFunction:
        """Return an input function that lists the user's files, such as a source, that another rule makes.

        A final output's job first takes just those files, and is asked again once they are up to date. A
        stage in the store takes the file that it reads.
        """

        def files(wildcards: Any) -> list[str]:
            """Return the files that the job's plan waits for, or else any made file that its stage reads."""
            if self._launch.is_job:
                return []
            if stage := self._stage(kind, wildcards.name):
                self._planned.parent_files(stage)  # This also forces an outdated job that has no parents.
                file = stage.context.get("path") or stage.context.get("start")
                return [ancient(made)] if file and (made := self._planned.rule_output_for(file)) else []
            self._waiting.add(outputs.PATTERNS[kind][0].format(name=wildcards.name))
            awaited = self._planned.awaited(kind, wildcards.name)
            for path in (path for path in awaited if not Path(path).exists()):
                internals.force(self._workflow, path)
            return list(map(checkpoint_target, awaited))

        return files

    def preflight_passed(self, kind: str) -> InputFunction:
        """Return an input function that lists the preflight's marker, if a heavy job must wait for that."""

        def files(wildcards: Any) -> list[str]:
            """Return the marker if the job is to run, and its device has yet to be checked and timed."""
            stage = None if self._launch.is_job else self._stage(kind, wildcards.name)
            waits = stage and self._planned.is_to_run(stage) and self._waits_for_preflight
            return [str(PASSED_MARKER)] if waits else []

        return files

    def from_stage(self, kind: str, compute: Callable[[AnyStage], object]) -> Callable[[Any], object]:
        """Return a function of a job's wildcards that gives `compute(stage)` for the job's stage."""
        return lambda wildcards: (
            compute(stage) if (stage := self._stage(kind, wildcards.name)) else _NOT_KNOWN_YET
        )

    def minutes(self, kind: str) -> Callable[[Any, int], object]:
        """Return a function of a job's wildcards and attempt that gives its time limit in minutes."""
        return lambda wildcards, attempt: self.from_stage(
            kind, partial(self._launch.costs(self._store).minutes, attempt=attempt)
        )(wildcards)

    def command(self, kind: str) -> Callable[[Any], object]:
        """Return a rule's param function, which gives the shell command of a job for this `kind` of stage."""
        script = KINDS[kind].script
        function = self.from_stage(
            kind, lambda stage: self._launch.shell_command(script, self._store.folder(stage))
        )
        self._kinds[function] = kind
        return function

    def preflight_data(self, wildcards: Any) -> list[str]:
        """Return the input files of the preflight, a short job that checks and times a device.

        They are the outputs of the data stages, whose image shape the networks need. This also writes the
        file of stages to try, and forces the preflight to run again if a timing is missing.
        """
        if self._launch.is_job:
            return []
        planned, wanted = self._planned, self._preflight_request
        with self._exiting_on_input_error():
            # If there is nothing to try, no other rule would say why the targets cannot be planned.
            for stage in wanted.stages or map(planned.plan.target, self.default_targets()):
                planned.register(stage)
        if self._launch.will_run:
            wanted.write()
        if wanted.is_due and PASSED_MARKER.exists():
            internals.force(self._workflow, str(PASSED_MARKER))
        paths = {main_output(stage.data): planned.is_to_run(stage.data) for stage in wanted.stages}
        return [path if is_to_run else ancient(path) for path, is_to_run in paths.items()]

    def preflight_resource(self, resource: str) -> Callable[[Any, int], int]:
        """Return a function of wildcards and attempt that gives this resource of the preflight."""
        return lambda wildcards, attempt: request.resources(self._preflight_stages(), attempt)[resource]

    def preflight_command(self, wildcards: Any) -> str:
        """Return the shell command that runs the preflight on its request file."""
        return self._launch.shell_command(_PREFLIGHT, REQUEST_FILE)

    def default_targets(self) -> list[str]:
        """Return the paths to build if no target is named. A cluster job has none."""
        return [] if self._launch.is_job else self._planned.plan.default_targets()

    def start(self) -> None:
        """Print the estimated cost, exit if the work would take days on this CPU, and prepare the jobs."""
        if not self._has_started:
            self._supervisor.prepare_cluster()
            self._hand_over_jobs()
            self._has_started = True

    # The next methods set Snakemake up, and answer what it asks between jobs.

    def _read_config(self, config: dict[str, Any]) -> None:
        """Merge the config files and `--config` into the workflow's `config`, unless this is a module.

        This replaces the directive `configfile`, which reads only UTF-8 and lets a repeated key pass. A job
        reads them only for the user's rules, so a config that has been broken meanwhile stops none of ours.
        """
        if self._launch.is_module:
            return
        invocation = self._launch.invocation
        with suppress(*(InputError, OSError) if self._launch.is_job else ()):
            check_not_empty(invocation.files)
            config.update(merge_settings(config, invocation.config()))
            internals.list_config_files(self._workflow, invocation.files)

    def _adapt_snakemake(self) -> None:
        """Make the store decide which of our jobs run, and leave all other rules and files to Snakemake."""
        workflow, dag = self._workflow, self._workflow.dag
        commands = {rule: rule.params.get("step") for rule in workflow.rules}
        self._rules = {
            rule: kind
            for rule, step in commands.items()
            if callable(step) and (kind := self._kinds.get(step))
        }
        internals.ignore_rerun_triggers(workflow, self._rules)
        for rule in (rule for rule, kind in self._rules.items() if kind in outputs.PATTERNS):
            # A job has no plan, and takes the final outputs as the files that they are.
            internals.narrow_outputs(
                workflow, rule, (lambda *_: False) if self._launch.is_job else self._planned.claims
            )
        if self._launch.is_job:
            return
        with self._exiting_on_input_error():
            self._launch.refuse_unfit_submissions()
        self._planned.note_forced(dag.forcefiles, filter(None, map(self._rules.get, dag.forcerules)))
        internals.add_hooks(workflow, self.start, lambda: self._supervisor.close(self._planned.plan.study))
        release = self._exiting_on_input_error()(self._planned.release)
        internals.replan_waiting_jobs(workflow, self._waiting, release, self._after_planning)

    def _after_planning(self) -> None:
        """Hand over the jobs that have just become known, or in a dry run say what is not known yet."""
        save_fingerprints()
        if self._has_started:
            self._hand_over_jobs()
        elif self._workflow.execution_settings and self._workflow.dryrun:
            jobs = self._our_jobs()
            awaited = {str(path) for job in jobs if job.output[0] in self._waiting for path in job.input}
            self._supervisor.preview(
                list(filter(None, jobs.values())), sorted(awaited), self._planned.plan.study
            )

    def _hand_over_jobs(self) -> None:
        """Give the supervisor our jobs that are to run. Exit if it refuses them."""
        with self._exiting_on_input_error():
            self._supervisor.take_on(self._our_jobs(), self._planned.plan.study)

    def _our_jobs(self) -> dict[Any, AnyStage | None]:
        """Return our jobs that are to run, each with its stage. The preflight and a waiting job have none."""
        jobs = {job: self._rules.get(job.rule) for job in self._workflow.dag.needrun_jobs()}
        return {
            job: None if kind == _PREFLIGHT else self._stage(kind, job.wildcards.name)
            for job, kind in jobs.items()
            if kind
        }

    def _stage(self, kind: str, name: str) -> AnyStage | None:
        """Return the stage of this `kind` for a job's `name` wildcard, or None while its plan must wait."""
        if not self._launch.is_job and (stage := self._planned.known.get(f"{kind}/{name}")):
            return stage
        with self._exiting_on_input_error():
            return (
                self._store.stage(f"{kind}/{name}")
                if self._launch.is_job
                else self._planned.stage(kind, name)
            )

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

    # The last methods decide on the preflight.

    @cached_property
    def _preflight_request(self) -> PreflightRequest:
        """What the short job that checks and times the device should try, and whether that job is needed.

        It covers the stages that train, certify or attack for the requested outputs and are to run, or all
        such stages if none is to run.
        """
        dag, known = self._workflow.dag, dict(self._planned.known)
        wants_default = any(self._rules.get(rule) == _PREFLIGHT for rule in dag.targetrules)
        for target in [*dag.targetfiles, *(self.default_targets() if wants_default else ())]:
            output = outputs.output_at(os.path.relpath(target))
            with suppress(InputError):  # Snakemake reports a bad target itself.
                if output and not self._planned.awaited(*output):
                    known |= {stage.id: stage for stage in self._planned.plan.named(*output).with_ancestors()}
        heavy = [stage for stage in known.values() if stage.kind_info.is_heavy]
        to_run = list(filter(self._planned.is_to_run, heavy))
        return PreflightRequest(self._launch.costs(self._store), to_run or heavy, self._launch.on_cluster)

    def _preflight_stages(self) -> list[AnyStage]:
        """Return the stages that the preflight tries: from the plan, or in a cluster job from its request."""
        with self._exiting_on_input_error():
            return (
                request.requested_stages(self._store)
                if self._launch.is_job
                else self._preflight_request.stages
            )

    @cached_property
    def _waits_for_preflight(self) -> bool:
        """Whether long jobs must wait for the preflight, a short job that checks and times the device.

        They wait if the config allows it and a timing is missing, on a cluster or on a machine with a GPU.
        """
        wanted = (
            self._planned.plan.study.config.preflight
            and self._launch.will_run
            and _PREFLIGHT in self._rules.values()
        )
        return wanted and (self._launch.on_cluster or has_gpu_driver()) and self._preflight_request.is_due
