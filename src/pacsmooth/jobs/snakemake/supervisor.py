"""What happens around our jobs: stating and limiting their cost, preparing them, and the closing warnings."""

import json
import os
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from snakemake.logging import logger

from pacsmooth.jobs.slurm import site_rules
from pacsmooth.jobs.snakemake import internals
from pacsmooth.jobs.snakemake.launch import Launch
from pacsmooth.planning.cost.summary import describe_cost, refuse_days_on_cpu
from pacsmooth.planning.cost.work import runs_on_gpu
from pacsmooth.planning.invocations import CONFIG_YAML_ALONE
from pacsmooth.planning.state import Completion
from pacsmooth.planning.study import Study
from pacsmooth.planning.sweeps import nest_dotted_keys
from pacsmooth.runtime.errors import InputError, no_retry_marker
from pacsmooth.runtime.files import Json
from pacsmooth.settings.fields import format_setting
from pacsmooth.settings.layers import flatten_settings, merge_settings, varying_keys
from pacsmooth.settings.stages import RunSettings
from pacsmooth.store import outputs
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store

_MOST_NAMED = 3


class Supervisor:
    """A supervisor takes on our jobs as they become known: at the start, and after a rule has made data."""

    def __init__(self, launch: Launch, config: Json, completion: Completion) -> None:
        """Prepare to look after the jobs of a workflow with this raw `config`."""
        self._launch, self._config, self._completion = launch, config, completion
        self._store = Store(outputs.STORE)
        self._jobs: dict[Any, AnyStage | None] = {}
        # For each run that the command line gives other settings, this holds those that it had before.
        self._replaced: dict[Stage[RunSettings], Json] = {}

    def prepare_cluster(self) -> None:
        """Under SLURM, put our wrappers in front of SLURM's commands."""
        workflow = self._launch.workflow
        if workflow.executor_plugin.name != "slurm":
            return
        if site_rules.install_front_ends(workflow.execution_settings.latency_wait, logger.warning):
            internals.escape_gpu_types(workflow, site_rules.escape_hyphens)

    def take_on(self, jobs: dict[Any, AnyStage | None], study: Study) -> None:
        """Print the cost of those `jobs` that are new, and prepare them. Each comes with any stage it builds.

        Raise InputError if they would take days on this CPU.
        """
        new = {job: stage for job, stage in jobs.items() if job not in self._jobs}
        self._jobs |= new
        stages = list(filter(None, new.values()))
        if any(stage.kind_info.is_heavy for stage in stages):
            cores = None if self._launch.on_cluster else self._launch.workflow.cores
            # A login node does not run a user's network.
            costs = replace(self._launch.costs(self._store), may_inspect=bool(cores))
            _say(describe_cost(self._config, self._completion, costs, stages, cores))
            if cores and not study.config.allow_slow:
                refuse_days_on_cpu(costs, stages, cores)
        self._note_replaced_runs(stages)
        for job in new:
            no_retry_marker(Path(job.log[0])).unlink(missing_ok=True)
        internals.stop_retries_if(list(new), _is_hopeless)
        if self._launch.workflow.executor_plugin.name == "slurm":
            internals.request_gpus_only_where_needed(list(new))

    def preview(self, stages: Sequence[AnyStage], awaited: Sequence[str], study: Study) -> None:
        """In a dry run, say which files must be made before the rest is known, and which runs would go."""
        if awaited:
            _say(
                f"The jobs that rest on {', '.join(awaited)} cannot be listed yet. They follow from that "
                "content, and are planned as soon as it is made."
            )
        self._note_replaced_runs(stages)
        self._report_replaced(list(self._replaced), "would replace", study)

    def close(self, study: Study) -> None:
        """Say which runs the command line has replaced, and warn if jobs for a GPU ran on a cluster's CPU."""
        written = [
            run
            for run in self._replaced
            if outputs.last_written(self._store, run.kind, run.settings.run) == run.id
        ]
        self._report_replaced(written, "replaced", study)
        if not self._launch.on_cluster or os.environ.get("PACSMOOTH_DEVICE") == "cpu":
            return
        on_cpu = []
        for stage in filter(runs_on_gpu, filter(None, self._jobs.values())):
            with suppress(InputError):
                if "CPU (" in self._store.record(stage).get("device", ""):
                    on_cpu.append(stage)
        if on_cpu:  # Each such job warns too, but in a log that nobody may open.
            _say(
                f"WARNING: {len(on_cpu)} OF THE CLUSTER'S JOBS RAN ON A CPU, such as {on_cpu[0].id}. "
                "The results are valid, but a GPU is far faster. See their logs in results/logs."
            )

    def _note_replaced_runs(self, stages: Sequence[AnyStage]) -> None:
        """Remember the earlier settings of each run among `stages` that the command line changes."""
        invocation = self._launch.invocation
        if not (invocation.values or set(invocation.files) - set(CONFIG_YAML_ALONE.files)):
            return
        for run in (stage for stage in stages if stage.kind == RunSettings.kind):
            with suppress(InputError):
                if written := outputs.last_written(self._store, run.kind, run.settings.run):
                    earlier = self._store.stage(written).settings.settings
                    if _changes(earlier, run.settings.settings):
                        self._replaced[run] = earlier

    def _report_replaced(self, runs: list[Stage[RunSettings]], verb: str, study: Study) -> None:
        """Say that the command line has replaced these runs, or would, and how to keep both versions."""
        if not runs:
            return
        run = min(runs, key=lambda each: each.settings.run not in study.config.runs)
        name, changes = run.settings.run, _changes(self._replaced[run], run.settings.settings)
        listed = [f"{key} from {_as_yaml(old)} to {_as_yaml(new)}" for key, (old, new) in changes.items()]
        listed[_MOST_NAMED:] = ["more"] if listed[_MOST_NAMED:] else []
        others = f" and {len(runs) - 1} more in that folder" if runs[1:] else ""
        cure = "sweep the setting in a figure."
        if name in study.config.runs:
            # Many settings may follow from one that was given, such as the preset.
            given = self._launch.invocation.config()
            given = flatten_settings(merge_settings(given, given.get("runs", {}).get(name) or {}))
            own = nest_dotted_keys({key: given[key] for key in changes if key in given})
            entry = shlex.quote(f"runs={_as_yaml({f'{name}_variant': {'base': name} | own})}")
            target = outputs.RUNS / f"{name}_variant" / outputs.CERTIFICATE
            cure = f"name the change, as in --config {entry} -- {target}"
        _say(
            f"The command line's config {verb} {outputs.RUNS / name}{others}: {', '.join(listed)}.\n"
            "The earlier results stay in the store, and the earlier command brings them back.\n"
            f"To keep both, {cure}"
        )


def _changes(earlier: Json, later: Json) -> dict[str, tuple[object, object]]:
    """Return (earlier value, later value) by dotted key, for each setting that differs between two runs."""
    old, new = flatten_settings(earlier), flatten_settings(later)
    return {key: (old.get(key), new.get(key)) for key in varying_keys([old, new])}


def _as_yaml(value: object) -> str:
    """Return a setting's value on one line, as `--config` takes it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_as_yaml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    text = "null" if value is None else format_setting(value)
    return text if re.fullmatch(r"[\w./+-]+", text) else json.dumps(text)


def _is_hopeless(log: Path) -> bool:
    """Return whether the failed job with this log found that no retry can help, and tell the user if so."""
    if is_hopeless := no_retry_marker(log).exists():
        _say(f"No retry can cure the error in {log}, so there is none.")
    return is_hopeless


def _say(text: str) -> None:
    """Print a message for the user, beside Snakemake's own."""
    print(text, file=sys.stderr)
