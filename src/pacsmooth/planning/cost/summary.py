"""What is about to run and what it costs, in words."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pacsmooth.planning.cost.estimates import Costs
from pacsmooth.planning.cost.work import runs_on_gpu
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.state import Completion
from pacsmooth.planning.study import Study
from pacsmooth.runtime.console import format_duration
from pacsmooth.runtime.errors import InputError
from pacsmooth.store import outputs
from pacsmooth.store.stage import AnyStage

# Stopping work that would take days on this machine's CPU, before it starts.

LONGEST_SECONDS = 24 * 3600


def cpu_cores(count: int) -> str:
    return "1 CPU core" if count == 1 else f"{count} CPU cores"


def refuse_days_on_cpu(costs: Costs, stages: list[AnyStage], cores: int) -> None:
    cores = min(cores, os.cpu_count() or 1)
    in_onnx = [stage for stage in stages if stage.kind_info.is_heavy and not runs_on_gpu(stage)]
    if (seconds := costs.cpu_seconds(in_onnx, cores)) > LONGEST_SECONDS:
        raise InputError(
            f"This would take an estimated {format_duration(seconds)} on {cpu_cores(cores)}, and an ONNX "
            "file never runs on a GPU. Give the model as a .pt2 file, set a budget with certify.minutes, "
            "submit it with "
            "--profile slurm, or start it here anyway with --config allow_slow=true."
        )
    seconds = costs.cpu_seconds(stages, cores)
    if seconds > LONGEST_SECONDS and not _has_gpu():
        raise InputError(
            f"This would take an estimated {format_duration(seconds)} on {cpu_cores(cores)}, "
            "and no GPU is usable here. Choose one:\n"
            "  --config preset=demo        a first run, in minutes\n"
            "  --config preset=laptop      small networks on all the data, on a CPU\n"
            "  --config preset=paper-fast  the paper's networks with the fast certifier, on one GPU\n"
            "  --profile slurm             submit it to a cluster\n"
            "  --config allow_slow=true    start it here anyway\n"
            "Put `--` between the settings and the targets. `pacsmooth plan` shows where the time goes."
        )


def has_gpu_driver() -> bool:
    devices = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
    return os.environ.get("PACSMOOTH_DEVICE") != "cpu" and any(Path(each).exists() for each in devices)


def _has_gpu() -> bool:
    """Only where there is a driver is torch asked, since that takes seconds."""
    question = "import torch; (torch.ones(1, device='cuda') + 1).item()"
    return (
        has_gpu_driver()
        and not subprocess.run([sys.executable, "-c", question], capture_output=True).returncode
    )


SLOW_PRESETS = ("paper", "paper-text")


def summary(
    config: Mapping[str, Any], status: Completion, costs: Costs, stages: list[AnyStage], cores: int | None
) -> str:
    """`stages` are those still to run. `cores` is None on a cluster."""

    def work(stages: list[AnyStage]) -> str:
        total, heavy = costs.total(stages), sum(map(runs_on_gpu, stages))
        on_cpu = (
            f"{format_duration(costs.cpu_seconds(stages, cores))} on {cpu_cores(cores)}, or " if cores else ""
        )
        return (
            f"{len(stages):,} jobs, {heavy:,} of them for a GPU, and {total.passes:.2g} forward passes; "
            f"about {on_cpu}{_gpu_time(total.gpu_seconds)}."
        )

    lines = [f"In all: {work(stages)}"]
    if config.get("preset", "paper") in SLOW_PRESETS:
        plan, named = Plan(Study({**config, "preset": "paper-fast"})), filter(outputs.is_named, stages)
        fast = status.still_to_run([plan.named(stage.kind, outputs.name_of(stage)) for stage in named])
        if fast and costs.total(fast).passes < costs.total(stages).passes:
            lines.append(f"With preset=paper-fast: {work(fast)}")
    if heavy := list(filter(runs_on_gpu, stages)):
        timed = costs.measured.covers(heavy, "gpu")
        lines.append(
            f"These are estimates, from {'rates that a preflight measured' if timed else 'an assumed GPU'}."
        )
    return "\n".join(lines)


def _gpu_time(seconds: float) -> str:
    hours = seconds / 3600
    return f"{hours:,.1f} GPU-hours" if hours >= 0.1 else f"{format_duration(seconds)} on a GPU"
