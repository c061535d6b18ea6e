"""Stopping work that would take days on this machine's CPU, before it starts."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from pacsmooth.planning import cost
from pacsmooth.planning.work import HEAVY, Size
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.progress import duration
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store

LONGEST_SECONDS = 24 * 3600


def costs(store: Store, stages: Iterable[AnyStage]) -> dict[str, cost.Cost]:
    """By stage id, with the data's real size where it is known."""

    def size(stage: AnyStage) -> Size | None:
        if stage.kind not in HEAVY or not store.is_recorded(stage.data):
            return None
        record = store.record(stage.data)
        return Size(record["train"], record["test"], tuple(record["shape"]))

    return {stage.id: cost.estimate(stage, size(stage)) for stage in stages}


def cpu_seconds(store: Store, stages: list[AnyStage], cores: int) -> float:
    """Wall time: the work shared among the cores, or the longest chain of stages if that is longer."""
    each, finish = costs(store, stages), dict[str, float]()
    parents_first = {step.id: step for last in stages for step in last.line()}
    for stage in parents_first.values():
        own = each[stage.id].core_seconds / min(cores, cost.threads(stage)) if stage.id in each else 0
        finish[stage.id] = own + max((finish[parent.id] for parent in stage.parents), default=0)
    return max(sum(one.core_seconds for one in each.values()) / cores, *finish.values(), 0)


def cpu_cores(count: int) -> str:
    return "1 CPU core" if count == 1 else f"{count} CPU cores"


def refuse_days_on_cpu(store: Store, stages: list[AnyStage], cores: int) -> None:
    cores = min(cores, os.cpu_count() or 1)
    seconds = cpu_seconds(store, stages, cores)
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


def _has_gpu() -> bool:
    """Only where there is a driver is torch asked, since that takes seconds."""
    if not any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")):
        return False
    question = "import torch; raise SystemExit(not torch.cuda.is_available())"
    return (
        os.environ.get("PACSMOOTH_DEVICE") != "cpu"
        and not subprocess.run([sys.executable, "-c", question]).returncode
    )
