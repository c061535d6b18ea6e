"""What happens around our jobs: stating and limiting their cost, preparing them, and the closing checks."""

import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from snakemake.logging import logger

from pacsmooth.jobs.slurm import site_rules
from pacsmooth.jobs.snakemake import internals
from pacsmooth.jobs.snakemake.command_line import CommandLineConfig
from pacsmooth.jobs.snakemake.launch import PREFLIGHT, Launch
from pacsmooth.jobs.snakemake.planned import PlannedStages
from pacsmooth.planning.code import save_fingerprints
from pacsmooth.planning.cost.summary import describe_cost, refuse_days_on_cpu
from pacsmooth.planning.cost.work import runs_on_gpu
from pacsmooth.planning.invocations import Invocation
from pacsmooth.runtime.errors import InputError, no_retry_marker
from pacsmooth.settings.stages import RunSettings
from pacsmooth.store.stage import AnyStage


class Supervisor:
    """A supervisor takes on our jobs as they become known: at the start, and after a rule has made data."""

    def __init__(self, launch: Launch, planned: PlannedStages) -> None:
        """Prepare to look after the jobs of the `planned` stages."""
        self._launch, self._workflow, self._planned = launch, launch.workflow, planned
        # A module's config is not the command line's.
        self._command_line = CommandLineConfig(
            Invocation([], {}) if launch.is_module else launch.invocation, planned.store
        )
        self._jobs: dict[Any, AnyStage | None] = {}
        self._has_started, self._said = False, set[str]()

    def after_planning(self) -> None:
        """Take on the jobs that have just become known, or in a dry run say what is not known yet."""
        save_fingerprints()
        if not self._workflow.execution_settings:
            return
        planned, jobs = self._planned, self._our_jobs()
        self._command_line.note_runs(
            stage for stage in jobs.values() if stage and stage.kind == RunSettings.kind
        )
        if not planned.waiting:
            names = [stage.settings.run for stage in planned.known.values() if stage.kind == RunSettings.kind]
            self._say_once(self._command_line.overruled(planned.plan.study, names))
        if self._has_started:
            self._take_on(jobs)
        elif self._workflow.dryrun:
            self._say_once(self._command_line.replacements(planned.plan.study, is_dry_run=True))
            if awaited := sorted({path for job in jobs for path in planned.waiting.get(job.output[0], ())}):
                _say(
                    f"The jobs that rest on {', '.join(awaited)} cannot be listed yet. They follow from that "
                    "content, and are planned as soon as it is made."
                )

    def start(self) -> None:
        """Under SLURM put our wrappers in front of its commands, and take on the jobs that are known."""
        workflow, self._has_started = self._workflow, True
        is_slurm = workflow.executor_plugin.name == "slurm"
        if is_slurm and site_rules.install_front_ends(
            workflow.execution_settings.latency_wait, logger.warning
        ):
            internals.escape_gpu_types(workflow, site_rules.escape_hyphens)
        self._take_on(self._our_jobs())

    def close(self) -> None:
        """Give the closing messages, and exit with an error if a user's rule has changed a file too late."""
        self._say_once(self._command_line.replacements(self._planned.plan.study, is_dry_run=False))
        if self._launch.on_cluster and os.environ.get("PACSMOOTH_DEVICE") != "cpu":
            self._warn_of_jobs_on_cpu()
        has_others = any(
            job.output and job.rule not in self._launch.rules for job in self._workflow.dag.finished_jobs
        )
        if has_others and (outdated := self._planned.outdated_outputs()):
            sys.exit(
                f"Error: {outdated[0]} is out of date already, since a file behind it changed while the "
                "workflow ran. Run it again. If a rule makes a part of a source, list its output under the "
                "source's `needs`."
            )

    def _our_jobs(self) -> dict[Any, AnyStage | None]:
        """Return our jobs that are to run, each with its stage. The preflight and a waiting job have none."""
        kinds = {job: self._launch.rules.get(job.rule) for job in self._workflow.dag.needrun_jobs()}
        return {
            job: None if kind == PREFLIGHT else self._planned.stage(kind, job.wildcards.name)
            for job, kind in kinds.items()
            if kind
        }

    def _take_on(self, jobs: dict[Any, AnyStage | None]) -> None:
        """Print the cost of the new `jobs`, and prepare them. Exit if they would take days on this CPU."""
        planned, new = self._planned, {job: stage for job, stage in jobs.items() if job not in self._jobs}
        self._jobs |= new
        stages = list(filter(None, new.values()))
        if any(stage.kind_info.is_heavy for stage in stages):
            cores = None if self._launch.on_cluster else self._workflow.cores
            # A login node does not run a user's network.
            costs = replace(self._launch.costs(planned.store), may_inspect=bool(cores))
            with self._launch.exiting_on_input_error():
                _say(describe_cost(planned.config, planned.plan, planned.completion, costs, stages, cores))
                if cores and not planned.plan.study.config.allow_slow:
                    refuse_days_on_cpu(costs, stages, cores)
        for job in new:
            no_retry_marker(Path(job.log[0])).unlink(missing_ok=True)
        internals.stop_retries_if(list(new), _is_hopeless)
        if self._workflow.executor_plugin.name == "slurm":
            internals.request_gpus_only_where_needed(list(new))

    def _warn_of_jobs_on_cpu(self) -> None:
        """Warn if jobs that should have had a GPU ran on a CPU. Each warns too, in a log that few open."""
        on_cpu = []
        for stage in filter(runs_on_gpu, filter(None, self._jobs.values())):
            with suppress(InputError):
                if "CPU (" in self._planned.store.record(stage).get("device", ""):
                    on_cpu.append(stage)
        if on_cpu:
            _say(
                f"WARNING: {len(on_cpu)} OF THE CLUSTER'S JOBS RAN ON A CPU, such as {on_cpu[0].id}. "
                "The results are valid, but a GPU is far faster. See their logs in results/logs."
            )

    def _say_once(self, text: str | None) -> None:
        """Print a message, unless there is none or it has been printed."""
        if text and text not in self._said:
            self._said.add(text)
            _say(text)


def _is_hopeless(log: Path) -> bool:
    """Return whether the failed job with this log found that no retry can help, and tell the user if so."""
    if is_hopeless := no_retry_marker(log).exists():
        _say(f"No retry can cure the error in {log}, so there is none.")
    return is_hopeless


def _say(text: str) -> None:
    """Print a message for the user, beside Snakemake's own."""
    print(text, file=sys.stderr)
