"""Answer the Snakemake rules' questions from the plan. No other file touches Snakemake's `workflow`."""

import atexit
import logging
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.io import ancient
from snakemake.logging import logger
from snakemake.settings.types import DeploymentMethod, RerunTrigger

from pacsmooth.bundle import BUNDLE
from pacsmooth.jobs.preflight import request
from pacsmooth.jobs.preflight.request import PASSED_MARKER, REQUEST_FILE, PreflightRequest
from pacsmooth.jobs.slurm import site_rules
from pacsmooth.jobs.snakemake import folders
from pacsmooth.jobs.snakemake.configs import WITHHELD_CONFIG_FILES
from pacsmooth.planning.code import load_fingerprints, save_fingerprints
from pacsmooth.planning.cost.estimates import CostEstimator
from pacsmooth.planning.cost.rates import MeasuredRates, environment_key
from pacsmooth.planning.cost.summary import describe_cost, has_gpu_driver, refuse_days_on_cpu
from pacsmooth.planning.cost.work import runs_on_gpu
from pacsmooth.planning.invocations import Invocation, record_invocation
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.state import Completion
from pacsmooth.planning.study import Study
from pacsmooth.runtime.console import OUT_OF_MEMORY_MESSAGE, raising_on_signals
from pacsmooth.runtime.errors import InputError, is_out_of_memory, no_retry_marker
from pacsmooth.settings.config import NAME_PATTERN
from pacsmooth.settings.layers import merge_settings
from pacsmooth.store import outputs
from pacsmooth.store.kinds import KINDS
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import DONE, Store
from pacsmooth.store.studies import CONFIG, register_study

_BENCHMARKS = Path("results/benchmarks")
# These resources decide on which node a job runs.
_PLACING_RESOURCES = ("slurm_partition", "gpu_model", "gres", "constraint", "clusters")
_GPU_TYPE_RESOURCES = {"gpu_model", "gres"}


@contextmanager
def _exiting_on_input_error() -> Iterator[None]:
    """End the process with a short message, and no traceback, if the block raises InputError."""
    try:
        with raising_on_signals():  # Planning may convert the images into a temporary folder.
            yield
    except InputError as error:
        sys.exit(f"Error: {OUT_OF_MEMORY_MESSAGE if is_out_of_memory(error) else error}")


class Bridge:
    """The bridge gives Snakemake's rules their inputs, resources and commands, from the study's plan.

    A job on a cluster node parses the workflow again. Its bridge has no plan, only the stored settings.
    """

    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        """Prepare to give the rules of Snakemake's `workflow` their inputs, resources and commands.

        Unless this process is a job on a cluster node, merge the config files into `config`, and validate it.
        """
        self._workflow, self._is_module = workflow, bool(workflow.modifier.skip_configfile)
        self._config, self.store = config, Store(outputs.STORE)
        self._plan: Plan | None = None
        self._planned: dict[str, AnyStage] = {}
        self._to_run: list[AnyStage] = []
        self._read_only_folder: Path | None = None
        _refuse_moved_paths(workflow)
        if not workflow.remote_exec:
            if self._in_conda:
                with _exiting_on_input_error():
                    site_rules.check_conda_folder(
                        Path(workflow.deployment_settings.conda_prefix or "").resolve()
                    )
            with _exiting_on_input_error():
                self._read_config()
            if not folders.snakemake_can_write(Path()):
                self._read_only_folder = folders.enter_writable_mirror()
            load_fingerprints()
            with _exiting_on_input_error():
                self._plan, self._completion = Plan(Study(config)), Completion()
            atexit.register(self._completion.digests.save)

    # The rules' directives take the next methods, or the functions of a job's wildcards that they return.

    def parents(self, kind: str) -> Callable[[Any], list[str]]:
        """Return the input function of the rule for a `kind` of stage, which lists a file of each parent."""
        return lambda wildcards: self._job_inputs(self._stage(kind, wildcards.name))

    def from_stage(self, kind: str, compute: Callable[[AnyStage], object]) -> Callable[[Any], object]:
        """Return a function of a job's wildcards that gives `compute(stage)` for the job's stage."""
        return lambda wildcards: compute(self._stage(kind, wildcards.name))

    def minutes(self, kind: str) -> Callable[[Any, int], int]:
        """Return a function of a job's wildcards and attempt that gives its time limit in minutes."""
        return lambda wildcards, attempt: self._costs().minutes(self._stage(kind, wildcards.name), attempt)

    def command(self, kind: str) -> Callable[[Any, Any], str]:
        """Return a rule's param function, which gives the shell command of a job for this `kind` of stage.

        The function takes `output` besides the wildcards, since Snakemake does not track such a param. So
        moving the folder, which changes the command, reruns nothing.
        """
        script = KINDS[kind].script
        return lambda wildcards, output: self._shell_command(
            script, self.store.folder(self._stage(kind, wildcards.name))
        )

    def preflight_inputs(self, wildcards: Any) -> list[str]:
        """Return the input files of the preflight, a short job that checks and times a device.

        They are the outputs of the data stages, whose image shape the networks need. This also writes the
        file of stages to try, and forces the preflight to run again if a timing is missing.
        """
        if not self._plan:
            return []
        with _exiting_on_input_error():
            if (
                not self._preflight_request.stages
            ):  # No other rule would say why the targets cannot be planned.
                for target in self.default_targets():
                    self._register(self._plan.target(target))
            for stage in self._preflight_request.stages:
                self._register(stage)
        if self._will_run:
            self._preflight_request.write()
        if self._preflight_request.is_due and PASSED_MARKER.exists():
            self._force_job(str(PASSED_MARKER))
        data = {stage.data.id: stage.data for stage in self._preflight_request.stages}.values()
        paths = {self._main_output(each): self._is_to_run(each) for each in data}
        return [path if is_to_run else ancient(path) for path, is_to_run in paths.items()]

    def preflight_resource(self, resource: str) -> Callable[[Any, int], int]:
        """Return a function of wildcards and attempt that gives a resource of the job that tests the device.

        `resource` is "gpu", "mem_mb" or "runtime".
        """
        return lambda wildcards, attempt: request.resources(self._preflight_stages(), attempt)[resource]

    def preflight_command(self, wildcards: Any, output: Any) -> str:
        """Return the shell command that runs the preflight on its request file."""
        return self._shell_command("preflight", REQUEST_FILE)

    def default_targets(self) -> list[str]:
        """Return the paths to build if no target is named. A cluster job has none."""
        return self._plan.default_targets() if self._plan else []

    def table_name_pattern(self) -> str:
        """Return the regular expression for the names of the tables that our rule may write.

        In a module it matches only the study's tables, since the importing workflow may have its own.
        """
        if not (self._plan and self._is_module):
            return NAME_PATTERN
        return "|".join(map(re.escape, self._plan.study.tables)) or "(?!)"

    def before_start(self) -> None:
        """Print the estimated cost, exit if the work would take days on this CPU, and prepare the jobs.

        Preparing turns off retries after errors that no retry can cure. Under SLURM it also wraps SLURM's
        commands, and keeps jobs that need no GPU from asking for one.
        """
        with _exiting_on_input_error():
            self._refuse_unfit_submissions()
        jobs = list(self._workflow.dag.needrun_jobs())
        stages = {self._main_output(stage): stage for stage in self._planned.values()}
        self._to_run = [stages[path] for job in jobs for path in job.output if path in stages]
        if self._plan and any(stage.kind_info.is_heavy for stage in self._to_run):
            cores = None if self._on_cluster else self._workflow.cores
            costs = replace(
                self._costs(), may_inspect=bool(cores)
            )  # A login node does not run a user's network.
            print(describe_cost(self._config, self._completion, costs, self._to_run, cores), file=sys.stderr)
            if cores and not self._plan.study.config.allow_slow:
                with _exiting_on_input_error():
                    refuse_days_on_cpu(costs, self._to_run, cores)
        if self._plan:
            save_fingerprints()
        logger.addHandler(_NoRetryIfHopeless(jobs))
        if self._workflow.executor_plugin.name == "slurm":
            self._install_slurm_front_ends()
            own = {*stages, str(PASSED_MARKER)}
            _request_gpus_only_where_needed([job for job in jobs if own & set(job.output)])

    def after_success(self) -> None:
        """Print a warning if cluster jobs that should have had a GPU ran on a CPU.

        Each such job warns too, but in a log that nobody may open.
        """
        if self._workflow.local_exec or os.environ.get("PACSMOOTH_DEVICE") == "cpu":
            return
        on_cpu = []
        for stage in filter(runs_on_gpu, self._to_run):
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
        """Return the stage of this `kind` for a job's `name` wildcard, and remember it and its ancestors.

        `name` is that of a final output, such as a figure, or else that of the stage's folder in the store.
        """
        with _exiting_on_input_error():
            if self._plan and kind in outputs.PATTERNS:
                self._register(stage := self._plan.named(kind, name))
                return stage
            if f"{kind}/{name}" not in self._planned:
                self._planned |= {
                    each.id: each for each in self.store.stage(f"{kind}/{name}").with_ancestors()
                }
            return self._planned[f"{kind}/{name}"]

    def _register(self, stage: AnyStage) -> None:
        """Note the stage and its ancestors as planned and, in a real run, write their settings to the store.

        The first call of a real run also records the workflow's invocation.
        """
        if self._will_run and self._read_only_folder:
            raise InputError(
                f"{self._read_only_folder} is read-only, so only a dry run works here. Add --dry-run."
            )
        if self._will_run and not self._planned:
            self._refuse_unfit_submissions()  # `onstart` is skipped under --no-hooks, and in a module.
            register_study()
            record_invocation(self._invocation_to_record())
        # Snakemake's own records would rerun intact stages. An importing workflow needs them for its rules.
        if not self._is_module:
            self._workflow.dag_settings.rerun_triggers = frozenset({RerunTrigger.MTIME})
        for each in stage.with_ancestors():
            if each.id not in self._planned:
                self._planned[each.id] = each
                if self._will_run:
                    self.store.write_settings(each)
        if self._will_run:
            outputs.check_replaceable(self.store, stage)

    def _refuse_unfit_submissions(self) -> None:
        """On a cluster, raise InputError for job arrays, or for a job's command that a shell would alter."""
        if not self._on_cluster:
            return
        workflow = self._workflow
        if getattr(workflow.executor_settings, "array_jobs", None):
            raise InputError(
                "With --slurm-array-jobs, the SLURM plugin can wait for ever, and its tasks get no warning "
                "of the time limit. Leave it out: each shard is then a job of its own, which waits its turn "
                "under a limit on submitted jobs."
            )
        paths = [Path.cwd(), workflow.workdir_init, workflow.main_snakefile]
        paths += [getattr(workflow.executor_settings, "logdir", "")]
        arguments = workflow.spawned_job_args_factory.general_args(workflow.executor_plugin.common_settings)
        site_rules.check_job_command(sys.executable, paths, arguments)

    def _read_config(self) -> None:
        """Merge the config files and `--config` into the workflow's `config`, unless this is a module.

        This replaces the directive `configfile`, which reads only UTF-8 and lets a repeated key pass.
        """
        if not self._is_module:
            self._config.update(merge_settings(self._config, self._given_invocation.config()))
            self._workflow.configfiles[:] = dict.fromkeys(
                [*self._workflow.configfiles, *self._given_invocation.files]
            )

    @cached_property
    def _given_invocation(self) -> Invocation:
        """The config files and values that Snakemake was given: config.yaml, under the command line's."""
        given, here = self._workflow.config_settings, Path.cwd()
        own = [CONFIG] if CONFIG.exists() and not given.replace_workflow_config else []
        paths = [*own, *given.configfiles, *WITHHELD_CONFIG_FILES]
        files = [path.relative_to(here) if path.is_relative_to(here) else path for path in paths]
        return Invocation(list(dict.fromkeys(map(str, files))), dict(given.config))

    def _invocation_to_record(self) -> Invocation:
        """Return the config files and `--config` values that Snakemake got, if they yield the config in use.

        Otherwise return an invocation with no files and all the config's values. A Snakefile that includes
        this one may have changed the config in code.
        """
        is_as_given = not self._is_module and self._given_invocation.config() == self._config
        return self._given_invocation if is_as_given else Invocation([], dict(self._config))

    def _job_inputs(self, stage: AnyStage) -> list[str]:
        """Return the input files of a stage's job, and force that job if the stage is out of date.

        The store alone says what is out of date. An input is `ancient` only where its timestamp would rerun a
        finished stage, since Snakemake forgets every job below an ancient input whose own job runs.
        """
        inputs = [self._main_output(parent) for parent in stage.parents]
        if not self._plan:
            return inputs
        written = [path.stat().st_mtime for path in self._timestamped_outputs(stage) if path.exists()]
        if self._is_to_run(stage):
            if written:
                self._force_job(self._main_output(stage))
            if self._will_run and not outputs.is_named_output(stage):
                self.store.mark_for_redoing(stage, self._is_forced(stage))
            return (
                [*inputs, str(PASSED_MARKER)]
                if stage.kind_info.is_heavy and self._waits_for_preflight
                else inputs
            )
        return [ancient(path) if Path(path).stat().st_mtime >= min(written) else path for path in inputs]

    def _timestamped_outputs(self, stage: AnyStage) -> list[Path]:
        """Return the files of a stage's job whose timestamps Snakemake compares with those of its inputs."""
        if outputs.is_named_output(stage):
            return outputs.paths(stage)
        return [
            self.store.folder(stage) / DONE,
            _BENCHMARKS / stage.kind_info.script / f"{Path(stage.id).name}.tsv",
        ]

    def _force_job(self, output: str) -> None:
        """Make Snakemake run the job that writes this file, even though the file exists."""
        if output not in self._user_forced_files:
            self._workflow.dag.forcefiles.add(output)

    @cached_property
    def _user_forced_files(self) -> set[str]:
        """The files that the user forced on the command line, without those that the bridge forces."""
        return set(self._workflow.dag.forcefiles)

    def _is_to_run(self, stage: AnyStage) -> bool:
        """Return whether the stage is unfinished, or the user has forced it."""
        return self._is_forced(stage) or not self._completion.is_finished(stage)

    def _is_forced(self, stage: AnyStage) -> bool:
        """Return whether the user forced the stage or one of its ancestors, with -R, -F or -f."""
        rules, files = self._workflow.dag.forcerules, self._user_forced_files
        return bool(rules or files) and any(
            output in files or any(rule.is_producer(output) for rule in rules)
            for output in map(self._main_output, stage.with_ancestors())
        )

    @property
    def _will_run(self) -> bool:
        """Whether Snakemake will really run jobs, unlike in a dry run or when it only draws a graph."""
        return self._workflow.execution_settings is not None and not self._workflow.dryrun

    @property
    def _on_cluster(self) -> bool:
        """Whether Snakemake will really run jobs, and submit them to a cluster."""
        return self._will_run and not self._workflow.local_exec

    @cached_property
    def _environment_key(self) -> str:
        """A hash of what decides a heavy job's node and libraries. Measured rates are stored under it."""
        resources: Mapping[str, Any] = next(
            (rule.resources for rule in self._workflow.rules if rule.name.endswith("preflight")), {}
        )
        where = {name: str(resources[name].raw) for name in _PLACING_RESOURCES if name in resources}
        host = None if self._on_cluster else os.uname().nodename
        return environment_key(where | {"host": host, "python": self._python})

    @cached_property
    def _python(self) -> str:
        """The interpreter that runs the jobs: that of the rule's conda environment, or Snakemake's own."""
        return "python" if self._in_conda else sys.executable

    @property
    def _in_conda(self) -> bool:
        """Whether Snakemake runs the jobs in conda environments."""
        return DeploymentMethod.CONDA in self._workflow.deployment_settings.deployment_method

    def _costs(self) -> CostEstimator:
        """Return an estimator of costs, with the rates read afresh, since a preflight may just have run."""
        return CostEstimator(self.store, MeasuredRates(self._environment_key))

    @cached_property
    def _heavy_stages(self) -> list[AnyStage]:
        """The stages that train, certify or attack for all requested outputs, even ones not yet planned."""
        assert self._plan
        dag, stages = self._workflow.dag, dict(self._planned)
        for target in [*dag.targetfiles, *(self.default_targets() if dag.targetrules else ())]:
            with suppress(InputError):  # Snakemake reports a bad target itself.
                stages |= {stage.id: stage for stage in self._plan.target(target).with_ancestors()}
        return [stage for stage in stages.values() if stage.kind_info.is_heavy]

    @cached_property
    def _preflight_request(self) -> PreflightRequest:
        """What the short job that checks and times the device should try, and whether that job is needed.

        It covers the stages that train, certify or attack and are to run, or all such stages if none is to
        run.
        """
        to_run = list(filter(self._is_to_run, self._heavy_stages))
        return PreflightRequest(self._costs(), to_run or self._heavy_stages, self._on_cluster)

    def _preflight_stages(self) -> list[AnyStage]:
        """Return the stages that the preflight tries: from the plan, or in a cluster job from its request."""
        with _exiting_on_input_error():
            return self._preflight_request.stages if self._plan else request.requested_stages(self.store)

    @cached_property
    def _waits_for_preflight(self) -> bool:
        """Whether long jobs must wait for the preflight, a short job that checks and times the device.

        They wait if the config allows it and a timing is missing, on a cluster or on a machine with a GPU.
        They never wait in a Snakemake module, where an input that comes and goes would rerun jobs.
        """
        assert self._plan
        wanted = self._plan.study.config.preflight and self._will_run and not self._is_module
        return wanted and (self._on_cluster or has_gpu_driver()) and self._preflight_request.is_due

    def _install_slurm_front_ends(self) -> None:
        """Put our wrappers in front of SLURM's commands, and escape the hyphens in the rules' GPU types."""
        if site_rules.install_front_ends(self._workflow.execution_settings.latency_wait, logger.warning):
            for rule in self._workflow.rules:
                for name in _GPU_TYPE_RESOURCES & set(rule.resources):
                    if escaped := site_rules.escape_hyphens(rule.resources[name].raw):
                        rule.resources[name] = escaped

    def _main_output(self, stage: AnyStage) -> str:
        """Return the path that stands for a stage in Snakemake: its `done` file, or its first output."""
        return str(
            outputs.paths(stage)[0] if outputs.is_named_output(stage) else self.store.folder(stage) / DONE
        )

    def _shell_command(self, name: str, argument: Path) -> str:
        """Return the shell command that runs the script `name` on `argument`, with this copy of pacsmooth.

        `exec` lets a SIGTERM reach the script, which then saves a checkpoint.
        """
        search_path = os.pathsep.join(
            filter(None, [str(folders.isolated_import_folder()), os.environ.get("PYTHONPATH")])
        )
        script = BUNDLE / "workflow" / "scripts" / f"{name}.py"
        program = shlex.join([self._python, str(script), str(argument)])
        # Threads that spin as they wait make training many times slower when the cores are busy.
        return (
            f"GOMP_SPINCOUNT=${{GOMP_SPINCOUNT:-3000}} PYTHONPATH={shlex.quote(search_path)} exec {program}"
        )


class _NoRetryIfHopeless(logging.Handler):
    """A log handler that cancels the retries of a job whose error no retry can cure.

    Snakemake logs a job's failure just before it decides whether attempts are left.
    """

    def __init__(self, jobs: list[Any]) -> None:
        """Watch these jobs, and remove the no-retry markers that earlier runs left beside their logs."""
        super().__init__(logging.ERROR)
        self._jobs = {job.jobid: job for job in jobs if job.log}
        for job in self._jobs.values():
            no_retry_marker(Path(job.log[0])).unlink(missing_ok=True)

    def emit(self, record: logging.LogRecord) -> None:
        """Use up the attempts of the failed job in this record, if the job has left a no-retry marker."""
        job = self._jobs.get(getattr(record, "jobid", None))
        if job and job.attempt <= job.restart_times and no_retry_marker(Path(job.log[0])).exists():
            job.attempt = job.restart_times + 1
            print(f"No retry can cure the error in {job.log[0]}, so there is none.", file=sys.stderr)


def _request_gpus_only_where_needed(jobs: list[Any]) -> None:
    """Change the rules so that a job whose `gpu` is 0 drops the profile's `gpu_model` and `gres`.

    Either of those resources would get the job a GPU.
    """
    for rule in {job.rule for job in jobs if job.resources.get("gpu") == 0}:
        for name in _GPU_TYPE_RESOURCES & set(rule.resources):
            rule.resources[name] = _unless_no_gpu(rule.resources["gpu"], rule.resources[name])


def _unless_no_gpu(gpu_count: Any, gpu_type: Any) -> Callable[..., object]:
    """Return a resource function that gives a job's `gpu_type`, or None if its `gpu_count` is 0."""

    def gpu_type_or_none(wildcards: Any, **job: Any) -> object:
        """Return the job's value of the resource `gpu_type`, or None if the job asks for no GPU."""
        needs_gpu = gpu_count.evaluate(wildcards, **job).value
        return gpu_type.evaluate(wildcards, **job).value if needs_gpu else None

    return gpu_type_or_none


def _refuse_moved_paths(workflow: Any) -> None:
    """Exit with an error if the workflow is imported as a module with `prefix` or `replace_prefix`.

    A prefix would move the rules' outputs, but not the files that the scripts write.
    """
    paths = [str(outputs.STORE / DONE), *(patterns[0] for patterns in outputs.PATTERNS.values())]
    if any(workflow.modifier.path_modifier.replace_prefix(path) != path for path in paths):
        sys.exit(
            "Error: the pacsmooth module cannot take `prefix` or `replace_prefix`. It writes to results/ and "
            "figures/; to keep them elsewhere, make them symbolic links."
        )
