"""Say what is about to run and what it costs, and refuse work that would take days on a CPU."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pacsmooth.planning.cost.estimates import CostEstimator
from pacsmooth.planning.cost.work import runs_on_gpu
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.state import Completion
from pacsmooth.planning.study import Study
from pacsmooth.runtime.console import format_duration
from pacsmooth.runtime.errors import InputError
from pacsmooth.store import outputs
from pacsmooth.store.stage import AnyStage

_SLOW_PRESETS = ("paper", "paper-text")
_LONGEST_LOCAL_SECONDS = 24 * 3600


def describe_cost(
    config: Mapping[str, Any],
    plan: Plan,
    completion: Completion,
    costs: CostEstimator,
    stages: list[AnyStage],
    cores: int | None,
) -> str:
    """Return a few lines on the jobs, forward passes and time that the unfinished `stages` will take.

    `cores` is the number of CPU cores, or None on a cluster. If `config` has a slow preset, one line says
    what the targets of `plan` would take under paper-fast, less the stages that `completion` finds finished.
    """
    lines = [f"In all: {_describe_work(costs, stages, cores)}"]
    if config.get("preset", "paper") in _SLOW_PRESETS:
        plan = plan.with_study(Study({**config, "preset": "paper-fast"}))
        named = filter(outputs.is_named_output, stages)
        fast = completion.still_to_run([plan.named(stage.kind, outputs.name_of(stage)) for stage in named])
        if fast and costs.total(fast).passes < costs.total(stages).passes:
            lines.append(f"With preset=paper-fast: {_describe_work(costs, fast, cores)}")
    if on_gpu := list(filter(runs_on_gpu, stages)):
        timed = costs.measured.covers(on_gpu, "gpu")
        lines.append(
            f"These are estimates, from {'rates that a preflight measured' if timed else 'an assumed GPU'}."
        )
    return "\n".join(lines)


def refuse_days_on_cpu(costs: CostEstimator, stages: list[AnyStage], cores: int) -> None:
    """Raise InputError if the stages would take over a day on this machine's CPU, and no GPU can help."""
    cores = min(cores, os.cpu_count() or 1)
    in_onnx = [stage for stage in stages if stage.kind_info.is_heavy and not runs_on_gpu(stage)]
    if (seconds := costs.cpu_wall_seconds(in_onnx, cores)) > _LONGEST_LOCAL_SECONDS:
        raise InputError(
            f"This would take an estimated {_format_cpu_time(seconds, cores)}, and an ONNX file never runs "
            "on a GPU. Give the model as a .pt2 file, set a budget with certify.minutes, submit it with "
            "--profile slurm, or start it here anyway with --config allow_slow=true."
        )
    seconds = costs.cpu_wall_seconds(stages, cores)
    if seconds > _LONGEST_LOCAL_SECONDS and not _has_usable_gpu():
        raise InputError(
            f"This would take an estimated {_format_cpu_time(seconds, cores)}, "
            "and no GPU is usable here. Choose one:\n"
            "  --config preset=demo        a first run, in minutes\n"
            "  --config preset=laptop      small networks on all the data, on a CPU\n"
            "  --config preset=paper-fast  the paper's networks with the fast certifier, on one GPU\n"
            "  --profile slurm             submit it to a cluster\n"
            "  --config allow_slow=true    start it here anyway\n"
            "Put `--` between the settings and the targets. `pacsmooth plan` shows where the time goes."
        )


def has_gpu_driver() -> bool:
    """Return whether this machine has a GPU driver's device file, unless PACSMOOTH_DEVICE is `cpu`."""
    devices = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
    return os.environ.get("PACSMOOTH_DEVICE") != "cpu" and any(Path(each).exists() for each in devices)


def jobs_get_gpu(on_cluster: bool = False) -> bool:
    """Return whether heavy jobs can be expected to run on a GPU, here or on a cluster."""
    device = os.environ.get("PACSMOOTH_DEVICE")
    return device == "cuda" or (device != "cpu" and on_cluster) or has_gpu_driver()


def _has_usable_gpu() -> bool:
    """Return whether torch can compute on a GPU here. That takes seconds, so a driver is sought first."""
    command = [sys.executable, "-c", "import torch; (torch.ones(1, device='cuda') + 1).item()"]
    return has_gpu_driver() and not subprocess.run(command, capture_output=True).returncode


def _describe_work(costs: CostEstimator, stages: list[AnyStage], cores: int | None) -> str:
    """Return one sentence with the stages' jobs, forward passes, and time on any `cores` and on a GPU."""
    total = costs.total(stages)
    on_cpu = f"{_format_cpu_time(costs.cpu_wall_seconds(stages, cores), cores)}, or " if cores else ""
    hours = total.gpu_seconds / 3600
    on_gpu = f"{hours:,.1f} GPU-hours" if hours >= 0.1 else f"{format_duration(total.gpu_seconds)} on a GPU"
    return (
        f"{len(stages):,} jobs, {sum(map(runs_on_gpu, stages)):,} of them for a GPU, "
        f"and {total.passes:.2g} forward passes; about {on_cpu}{on_gpu}."
    )


def _format_cpu_time(seconds: float, cores: int) -> str:
    """Return a phrase such as "3.5 h on 2 CPU cores"."""
    return f"{format_duration(seconds)} on {cores} CPU {'core' if cores == 1 else 'cores'}"
