"""Stopping work that would take days on this machine's CPU, before it starts."""

import os
import subprocess
import sys
from pathlib import Path

from pacsmooth.planning.cost.estimates import Costs
from pacsmooth.planning.cost.placement import runs_on_gpu
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.progress import duration
from pacsmooth.store.stage import AnyStage

LONGEST_SECONDS = 24 * 3600


def cpu_cores(count: int) -> str:
    return "1 CPU core" if count == 1 else f"{count} CPU cores"


def refuse_days_on_cpu(costs: Costs, stages: list[AnyStage], cores: int) -> None:
    cores = min(cores, os.cpu_count() or 1)
    in_onnx = [stage for stage in stages if stage.row.is_heavy and not runs_on_gpu(stage)]
    if (seconds := costs.cpu_seconds(in_onnx, cores)) > LONGEST_SECONDS:
        raise InputError(
            f"This would take an estimated {duration(seconds)} on {cpu_cores(cores)}, and an ONNX file never "
            "runs on a GPU. Give the model as a .pt2 file, set a budget with certify.minutes, submit it with "
            "--profile slurm, or start it here anyway with --config allow_slow=true."
        )
    seconds = costs.cpu_seconds(stages, cores)
    if seconds > LONGEST_SECONDS and not _has_gpu():
        raise InputError(
            f"This would take an estimated {duration(seconds)} on {cpu_cores(cores)}, "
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
