"""Answer the Snakemake rules' questions from the plan: each job's inputs, resources and command."""

import html
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.io import ancient

from pacsmooth.jobs.preflight import request
from pacsmooth.jobs.preflight.request import PASSED_MARKER, REQUEST_FILE, PreflightRequest
from pacsmooth.jobs.snakemake import folders, internals
from pacsmooth.jobs.snakemake.launch import PREFLIGHT, Launch
from pacsmooth.jobs.snakemake.planned import PlannedStages, main_output
from pacsmooth.jobs.snakemake.supervisor import Supervisor
from pacsmooth.planning.cost import estimates
from pacsmooth.planning.cost.summary import has_gpu_driver
from pacsmooth.planning.cost.work import gpu_count
from pacsmooth.planning.invocations import check_not_empty
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings import stages
from pacsmooth.settings.config import NAME_PATTERN
from pacsmooth.settings.layers import merge_settings
from pacsmooth.store import outputs
from pacsmooth.store.kinds import KINDS
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store

# A rule names each of its inputs by a role. A parent has the role if its settings are of such a class.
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

InputFunction = Callable[[Any], list[str]]


class Bridge:
    """The bridge gives Snakemake's rules their inputs, resources and commands, from the study's plan.

    It is the only name that the rules need, since an including Snakefile shares theirs. A job on a cluster
    node parses the workflow again. Its bridge has no plan, only the stored settings.
    """

    patterns, name_pattern, all_runs = outputs.PATTERNS, NAME_PATTERN, outputs.ALL_RUNS
    preflight_marker, environment = str(PASSED_MARKER), "../../envs/environment.yaml"

    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        """Merge the config files into `config`, and arrange to plan once all Snakefiles have been read."""
        self._workflow, self._config, self._store = workflow, config, Store(outputs.STORE)
        self._launch = Launch(workflow)
        self.is_module = self._launch.is_module
        # Each of our rules is known by its command's function, which leads here to the rule's kind of stage.
        self._kinds: dict[object, str] = {self.preflight_command: PREFLIGHT}
        with self._launch.exiting_on_input_error():
            self._launch.refuse_unfit_paths()
            self._read_config()
        is_writable = self._launch.is_job or folders.snakemake_can_write(Path())
        self._read_only_folder = None if is_writable else folders.enter_writable_mirror()
        internals.around_graph(workflow, self._planning)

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
        """Return an input function that lists the user's files, such as a source, that another rule makes."""

        def files(wildcards: Any) -> list[str]:
            """Return any made file that the job's stage reads, or else the files that its plan waits for."""
            if self._launch.is_job:
                return []
            stage = self._stage(kind, wildcards.name)
            return self._planned.made_inputs(stage) if stage else self._planned.wait(kind, wildcards.name)

        return files

    def preflight_passed(self, kind: str) -> InputFunction:
        """Return an input function that lists the preflight's marker, if a heavy job must wait for that."""

        def files(wildcards: Any) -> list[str]:
            """Return the marker if the job is to run, and its device has yet to be checked and timed."""
            stage = None if self._launch.is_job else self._stage(kind, wildcards.name)
            waits = stage and self._planned.is_to_run(stage) and self._waits_for_preflight
            return [str(PASSED_MARKER)] if waits else []

        return files

    def threads(self, kind: str) -> Callable[[Any], object]:
        """Return a function of a job's wildcards that gives its number of threads."""
        return self._from_stage(kind, estimates.threads)

    def gpus(self, kind: str) -> Callable[[Any], object]:
        """Return a function of a job's wildcards that gives its number of GPUs."""
        return self._from_stage(kind, gpu_count)

    def megabytes(self, kind: str) -> Callable[[Any], object]:
        """Return a function of a job's wildcards that gives its memory."""
        return self._from_stage(kind, estimates.megabytes)

    def minutes(self, kind: str) -> Callable[[Any, int], object]:
        """Return a function of a job's wildcards and attempt that gives its time limit in minutes."""

        def limit(wildcards: Any, attempt: int) -> object:
            """Return the time limit at the latest rates, since a preflight may just have measured them."""
            costs = self._launch.costs(self._store)
            return self._from_stage(kind, lambda stage: costs.minutes(stage, attempt))(wildcards)

        return limit

    def caption(self, kind: str) -> Callable[[Any], object]:
        """Return a function of a job's wildcards that gives its caption as one line of HTML."""
        return self._from_stage(kind, lambda stage: html.escape(" ".join(stage.settings.caption.split())))

    def command(self, kind: str) -> Callable[[Any], object]:
        """Return a function of a job's wildcards that gives its shell command. Without a stage it fails."""
        script = KINDS[kind].script
        function = self._from_stage(
            kind, lambda stage: self._launch.shell_command(script, self._store.folder(stage)), "false"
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
        with self._launch.exiting_on_input_error():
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
        return self._launch.shell_command(PREFLIGHT, REQUEST_FILE)

    def default_targets(self, wildcards: Any = None) -> list[str]:
        """Return the paths to build if no target is named. A cluster job has none."""
        return [] if self._launch.is_job else self._planned.plan.default_targets()

    # The next methods read the config, plan, and find a job's stage.

    def _read_config(self) -> None:
        """Merge the config files and `--config` into the workflow's `config`, unless this is a module.

        This replaces the directive `configfile`, which reads only UTF-8 and lets a repeated key pass. A job
        reads them only for the user's rules, so a config that has been broken meanwhile stops none of ours.
        """
        if self.is_module:
            return
        invocation = self._launch.invocation
        with suppress(*(InputError, OSError) if self._launch.is_job else ()):
            check_not_empty(invocation.files)
            self._config.update(merge_settings(self._config, invocation.config()))
            internals.list_config_files(self._workflow, invocation.files)

    @contextmanager
    def _planning(self) -> Iterator[None]:
        """Let the store decide which of our jobs run, while Snakemake builds its graph within the block."""
        workflow, launch = self._workflow, self._launch
        commands = {rule: step for rule in workflow.rules if callable(step := rule.params.get("step"))}
        launch.rules = {rule: self._kinds[step] for rule, step in commands.items() if step in self._kinds}
        final_rules = [rule for rule, kind in launch.rules.items() if kind in outputs.PATTERNS]
        internals.ignore_rerun_triggers(workflow, launch.rules)
        if launch.is_job:  # A job has no plan, and takes the final outputs as the files that they are.
            internals.narrow_outputs(workflow, final_rules, lambda *_: False)
            yield
            return
        with launch.exiting_on_input_error():
            self._planned = planned = PlannedStages(launch, self._config, self._read_only_folder)
            launch.refuse_unfit_submissions()
            supervisor = Supervisor(launch, planned)
            internals.narrow_outputs(workflow, final_rules, planned.claims)
            internals.add_hooks(workflow, supervisor.start, supervisor.close)
            internals.plan_once_targets_are_known(workflow, planned.waiting, planned.begin)
            release = launch.exiting_on_input_error()(planned.release)
            internals.replan_waiting_jobs(workflow, planned.waiting, release, supervisor.after_planning)
            if any(rule.name in workflow.dag.untilrules for rule in launch.rules):
                internals.keep_under_until(workflow, planned.waiting)
            with planned.explaining_failures():
                yield

    def _stage(self, kind: str, name: str) -> AnyStage | None:
        """Return the stage of this `kind` for a job's `name` wildcard, or None if it is not planned yet."""
        if not self._launch.is_job and (stage := self._planned.known.get(f"{kind}/{name}")):
            return stage
        with self._launch.exiting_on_input_error():
            return (
                self._store.stage(f"{kind}/{name}")
                if self._launch.is_job
                else self._planned.stage(kind, name)
            )

    def _from_stage(
        self, kind: str, compute: Callable[[AnyStage], object], unknown: str = "<TBD>"
    ) -> Callable[[Any], object]:
        """Return a function of a job's wildcards that gives `compute(its stage)`, or else `unknown`."""
        return lambda wildcards: compute(stage) if (stage := self._stage(kind, wildcards.name)) else unknown

    # The last methods decide on the preflight.

    @cached_property
    def _preflight_request(self) -> PreflightRequest:
        """What the short job that checks and times the device should try, and whether that job is needed.

        It covers the stages that train, certify or attack for the requested outputs and are to run, or all
        such stages if none is to run.
        """
        dag, known = self._workflow.dag, dict(self._planned.known)
        wants_default = any(self._launch.rules.get(rule) == PREFLIGHT for rule in dag.targetrules)
        for target in [*dag.targetfiles, *(self.default_targets() if wants_default else ())]:
            output = outputs.output_at(os.path.relpath(target))
            with suppress(InputError):  # Snakemake reports a bad target itself.
                # Asked for by name, the preflight goes by the files as they are.
                if output and (wants_default or not self._planned.awaited(*output)):
                    known |= {stage.id: stage for stage in self._planned.plan.named(*output).with_ancestors()}
        heavy = [stage for stage in known.values() if stage.kind_info.is_heavy]
        to_run = list(filter(self._planned.is_to_run, heavy))
        return PreflightRequest(self._launch.costs(self._store), to_run or heavy, self._launch.on_cluster)

    def _preflight_stages(self) -> list[AnyStage]:
        """Return the stages that the preflight tries: from the plan, or in a cluster job from its request."""
        with self._launch.exiting_on_input_error():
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
            and PREFLIGHT in self._launch.rules.values()
        )
        return wanted and (self._launch.on_cluster or has_gpu_driver()) and self._preflight_request.is_due
