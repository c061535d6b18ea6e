"""What the Snakemake rules ask of the plan. No other file touches Snakemake's `workflow` object."""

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
from pacsmooth.jobs.preflight.request import PASSED, REQUEST, Preflight
from pacsmooth.jobs.slurm import site_rules
from pacsmooth.jobs.snakemake import folders
from pacsmooth.jobs.snakemake.configs import WITHHELD_CONFIG_FILES
from pacsmooth.planning.code import load_fingerprints, save_fingerprints
from pacsmooth.planning.cost.estimates import Costs
from pacsmooth.planning.cost.rates import Measured, environment
from pacsmooth.planning.cost.summary import has_gpu_driver, refuse_days_on_cpu, summary
from pacsmooth.planning.cost.work import runs_on_gpu
from pacsmooth.planning.invocations import Invocation, remember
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
from pacsmooth.store.studies import CONFIG, sign_in

BENCHMARKS = Path("results/benchmarks")
PLACING_RESOURCES = ("slurm_partition", "gpu_model", "gres", "constraint", "clusters")
GPU_KINDS = {"gpu_model", "gres"}


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        with raising_on_signals():  # Planning may convert the images into a temporary folder.
            yield
    except InputError as error:
        sys.exit(f"Error: {OUT_OF_MEMORY_MESSAGE if is_out_of_memory(error) else error}")


class Bridge:
    """A job on a cluster node parses the workflow again. It has no plan, only the stored settings."""

    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        self._workflow, self._is_module = workflow, bool(workflow.modifier.skip_configfile)
        self._config, self.store = config, Store(outputs.STORE)
        self._plan: Plan | None = None
        self._planned: dict[str, AnyStage] = {}
        self._to_run: list[AnyStage] = []
        self._read_only: Path | None = None
        _refuse_moved_paths(workflow)
        if not workflow.remote_exec:
            if self._in_conda:
                with _without_traceback():
                    site_rules.check_conda_folder(
                        Path(workflow.deployment_settings.conda_prefix or "").resolve()
                    )
            with _without_traceback():
                self._read_config()
            if not folders.snakemake_can_write(Path()):
                self._read_only = folders.enter_writable_mirror()
            load_fingerprints()
            with _without_traceback():
                self._plan, self._status = Plan(Study(config)), Completion()
            atexit.register(self._status.digests.save)

    # What a rule's directives take. Each is a function of the job's wildcards.

    def parents(self, kind: str) -> Callable[[Any], list[str]]:
        return lambda wildcards: self._inputs(self._stage(kind, wildcards.name))

    def ask(self, kind: str, question: Callable[[AnyStage], object]) -> Callable[[Any], object]:
        return lambda wildcards: question(self._stage(kind, wildcards.name))

    def minutes(self, kind: str) -> Callable[[Any, int], int]:
        return lambda wildcards, attempt: self._costs().minutes(self._stage(kind, wildcards.name), attempt)

    def command(self, kind: str) -> Callable[[Any, Any], str]:
        """Snakemake does not track a param that takes `output`, so a moved folder reruns nothing."""
        script = KINDS[kind].script
        return lambda wildcards, output: self._command(
            script, self.store.folder(self._stage(kind, wildcards.name))
        )

    def preflight_inputs(self, wildcards: Any) -> list[str]:
        """The data, whose shape the networks need."""
        if not self._plan:
            return []
        with _without_traceback():
            if not self._preflight.stages:  # No other rule would say why the targets cannot be planned.
                for target in self.default_targets():
                    self._register(self._plan.target(target))
            for stage in self._preflight.stages:
                self._register(stage)
        if self._will_run:
            self._preflight.write_request()
        if self._preflight.is_due and PASSED.exists():
            self._force(str(PASSED))
        data = {stage.data.id: stage.data for stage in self._preflight.stages}.values()
        return [self._marker(each) if self._is_to_run(each) else ancient(self._marker(each)) for each in data]

    def preflight_needs(self, resource: str) -> Callable[[Any, int], int]:
        return lambda wildcards, attempt: request.resources(self._preflight_stages(), attempt)[resource]

    def preflight_command(self, wildcards: Any, output: Any) -> str:
        return self._command("preflight", REQUEST)

    def default_targets(self) -> list[str]:
        return self._plan.default_targets() if self._plan else []

    def table_names(self) -> str:
        """A workflow that imports this one may have tables of its own."""
        if not (self._plan and self._is_module):
            return NAME_PATTERN
        return "|".join(map(re.escape, self._plan.study.tables)) or "(?!)"

    def before_start(self) -> None:
        """State the cost, refuse work that would take days here, and prepare the jobs."""
        with _without_traceback():
            self._refuse_unfit_submissions()
        jobs, stages = (
            list(self._workflow.dag.needrun_jobs()),
            {self._marker(s): s for s in self._planned.values()},
        )
        self._to_run = [stages[path] for job in jobs for path in job.output if path in stages]
        if self._plan and any(stage.kind_info.is_heavy for stage in self._to_run):
            cores = None if self._on_cluster else self._workflow.cores
            costs = replace(self._costs(), look=bool(cores))  # A login node does not run a user's network.
            print(summary(self._config, self._status, costs, self._to_run, cores), file=sys.stderr)
            if cores and not self._plan.study.config.allow_slow:
                with _without_traceback():
                    refuse_days_on_cpu(costs, self._to_run, cores)
        if self._plan:
            save_fingerprints()
        logger.addHandler(_NoRetryIfHopeless(jobs))
        if self._workflow.executor_plugin.name == "slurm":
            self._follow_site_rules()
            own = {*stages, str(PASSED)}
            _spare_gpus([job for job in jobs if own & set(job.output)])

    def after_success(self) -> None:
        """A cluster job's own warning is in a log that nobody may open, so repeat it on the login node."""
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
        """A stored stage by its folder's name, or a run, figure or report by its own."""
        with _without_traceback():
            if self._plan and kind in outputs.PATTERNS:
                self._register(stage := self._plan.named(kind, name))
                return stage
            if f"{kind}/{name}" not in self._planned:
                self._planned |= {
                    each.id: each for each in self.store.stage(f"{kind}/{name}").with_ancestors()
                }
            return self._planned[f"{kind}/{name}"]

    def _register(self, stage: AnyStage) -> None:
        if self._will_run and self._read_only:
            raise InputError(f"{self._read_only} is read-only, so only a dry run works here. Add --dry-run.")
        if self._will_run and not self._planned:
            self._refuse_unfit_submissions()  # Also under --no-hooks, and in a module.
            sign_in()
            remember(self._call())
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
        """In place of the directive `configfile`, which reads only UTF-8 and lets a repeated key pass."""
        if not self._is_module:
            self._config.update(merge_settings(self._config, self._given.config()))
            self._workflow.configfiles[:] = dict.fromkeys([*self._workflow.configfiles, *self._given.files])

    @cached_property
    def _given(self) -> Invocation:
        """config.yaml, with what the command line lays over it."""
        given, here = self._workflow.config_settings, Path.cwd()
        own = [CONFIG] if CONFIG.exists() and not given.replace_workflow_config else []
        paths = [*own, *given.configfiles, *WITHHELD_CONFIG_FILES]
        files = [path.relative_to(here) if path.is_relative_to(here) else path for path in paths]
        return Invocation(list(dict.fromkeys(map(str, files))), dict(given.config))

    def _call(self) -> Invocation:
        # A Snakefile that includes this one may have changed the config in code.
        is_as_given = not self._is_module and self._given.config() == self._config
        return self._given if is_as_given else Invocation([], dict(self._config))

    def _inputs(self, stage: AnyStage) -> list[str]:
        """The store says what is out of date, and those jobs are forced. No timestamp outdates a stage.

        An input is `ancient` only where its time would do so, since Snakemake forgets every job below an
        ancient input whose own job runs.
        """
        inputs = [self._marker(parent) for parent in stage.parents]
        if not self._plan:
            return inputs
        written = [path.stat().st_mtime for path in self._products(stage) if path.exists()]
        if self._is_to_run(stage):
            if written:
                self._force(self._marker(stage))
            if self._will_run and not outputs.is_named(stage):
                self.store.ask_to_redo(stage, self._is_forced(stage))
            return (
                [*inputs, str(PASSED)] if stage.kind_info.is_heavy and self._waits_for_preflight else inputs
            )
        return [ancient(path) if Path(path).stat().st_mtime >= min(written) else path for path in inputs]

    def _products(self, stage: AnyStage) -> list[Path]:
        if outputs.is_named(stage):
            return outputs.paths(stage)
        return [
            self.store.folder(stage) / DONE,
            BENCHMARKS / stage.kind_info.script / f"{Path(stage.id).name}.tsv",
        ]

    def _force(self, marker: str) -> None:
        if marker not in self._user_forced_files:
            self._workflow.dag.forcefiles.add(marker)

    @cached_property
    def _user_forced_files(self) -> set[str]:
        """As they were before any was added here."""
        return set(self._workflow.dag.forcefiles)

    def _is_to_run(self, stage: AnyStage) -> bool:
        return self._is_forced(stage) or not self._status.is_finished(stage)

    def _is_forced(self, stage: AnyStage) -> bool:
        """By -R, -F or -f, itself or upstream."""
        rules, files = self._workflow.dag.forcerules, self._user_forced_files
        return bool(rules or files) and any(
            marker in files or any(rule.is_producer(marker) for rule in rules)
            for marker in map(self._marker, stage.with_ancestors())
        )

    @property
    def _will_run(self) -> bool:
        return self._workflow.execution_settings is not None and not self._workflow.dryrun

    @property
    def _on_cluster(self) -> bool:
        return self._will_run and not self._workflow.local_exec

    @cached_property
    def _environment(self) -> str:
        """What decides the node and the libraries that a heavy job gets."""
        resources: Mapping[str, Any] = next(
            (rule.resources for rule in self._workflow.rules if rule.name.endswith("preflight")), {}
        )
        where = {name: str(resources[name].raw) for name in PLACING_RESOURCES if name in resources}
        host = None if self._on_cluster else os.uname().nodename
        return environment(where | {"host": host, "python": self._python})

    @cached_property
    def _python(self) -> str:
        return "python" if self._in_conda else sys.executable

    @property
    def _in_conda(self) -> bool:
        return DeploymentMethod.CONDA in self._workflow.deployment_settings.deployment_method

    def _costs(self) -> Costs:
        """Read afresh, since the preflight may have run meanwhile."""
        return Costs(self.store, Measured(self._environment))

    @cached_property
    def _heavy_stages(self) -> list[AnyStage]:
        """Those of all the targets, of which Snakemake has so far asked for only the first."""
        assert self._plan
        dag, stages = self._workflow.dag, dict(self._planned)
        for target in [*dag.targetfiles, *(self.default_targets() if dag.targetrules else ())]:
            with suppress(InputError):  # Snakemake reports a bad target itself.
                stages |= {stage.id: stage for stage in self._plan.target(target).with_ancestors()}
        return [stage for stage in stages.values() if stage.kind_info.is_heavy]

    @cached_property
    def _preflight(self) -> Preflight:
        to_run = list(filter(self._is_to_run, self._heavy_stages))
        return Preflight(self._costs(), to_run or self._heavy_stages, self._on_cluster)

    def _preflight_stages(self) -> list[AnyStage]:
        with _without_traceback():
            return self._preflight.stages if self._plan else request.requested_stages(self.store)

    @cached_property
    def _waits_for_preflight(self) -> bool:
        """Not in a module, where an input that comes and goes would rerun jobs."""
        assert self._plan
        wanted = self._plan.study.config.preflight and self._will_run and not self._is_module
        return wanted and (self._on_cluster or has_gpu_driver()) and self._preflight.is_due

    def _follow_site_rules(self) -> None:
        if site_rules.install_front_ends(self._workflow.execution_settings.latency_wait, logger.warning):
            for rule in self._workflow.rules:
                for name in GPU_KINDS & set(rule.resources):
                    if hidden := site_rules.escape_hyphens(rule.resources[name].raw):
                        rule.resources[name] = hidden

    def _marker(self, stage: AnyStage) -> str:
        """The first of the outputs that Snakemake knows for a stage."""
        return str(outputs.paths(stage)[0] if outputs.is_named(stage) else self.store.folder(stage) / DONE)

    def _command(self, name: str, argument: Path) -> str:
        """Runs a script with this very copy of pacsmooth, in Snakemake's own Python or in the rule's conda's.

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
    """Snakemake logs a job's failure just before it decides whether attempts are left."""

    def __init__(self, jobs: list[Any]) -> None:
        super().__init__(logging.ERROR)
        self._jobs = {job.jobid: job for job in jobs if job.log}
        for job in self._jobs.values():
            no_retry_marker(Path(job.log[0])).unlink(missing_ok=True)

    def emit(self, record: logging.LogRecord) -> None:
        job = self._jobs.get(getattr(record, "jobid", None))
        if job and job.attempt <= job.restart_times and no_retry_marker(Path(job.log[0])).exists():
            job.attempt = job.restart_times + 1
            print(f"No retry can cure the error in {job.log[0]}, so there is none.", file=sys.stderr)


def _spare_gpus(jobs: list[Any]) -> None:
    """The profile's `gpu_model` or `gres` would get a GPU even for a job whose `gpu` is 0."""
    for rule in {job.rule for job in jobs if job.resources.get("gpu") == 0}:
        for name in GPU_KINDS & set(rule.resources):
            rule.resources[name] = _only_with(rule.resources["gpu"], rule.resources[name])


def _only_with(count: Any, kind: Any) -> Callable[..., object]:
    """The resource `kind`, for the jobs whose resource `count` is not 0."""

    def value(wildcards: Any, **job: Any) -> object:
        return kind.evaluate(wildcards, **job).value if count.evaluate(wildcards, **job).value else None

    return value


def _refuse_moved_paths(workflow: Any) -> None:
    """A module's `prefix` would move the rules' outputs, but not what the scripts write."""
    paths = [str(outputs.STORE / DONE), *(patterns[0] for patterns in outputs.PATTERNS.values())]
    if any(workflow.modifier.path_modifier.replace_prefix(path) != path for path in paths):
        sys.exit(
            "Error: the pacsmooth module cannot take `prefix` or `replace_prefix`. It writes to results/ and "
            "figures/; to keep them elsewhere, make them symbolic links."
        )
