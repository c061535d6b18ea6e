"""Estimates of a stage's time and memory, for `plan` and for a cluster job's request. No hash uses them."""

import math
from dataclasses import dataclass

from pacsmooth.planning.work import HEAVY, Size, forward_passes, network_flops
from pacsmooth.store.stage import AnyStage

CORE_FLOPS, CORE_SECONDS_A_PIXEL = 50e9, 5e-9
# Three quarters of an A100's float32 peak. No GPU has been timed.
GPU_FLOPS, GPU_SECONDS_A_PASS = 15e12, 1e-6
START_SECONDS = 4
LONGEST_JOB_MINUTES = 240


@dataclass(frozen=True)
class Cost:
    passes: float = 0
    core_seconds: float = 0
    gpu_seconds: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.passes + other.passes,
            self.core_seconds + other.core_seconds,
            self.gpu_seconds + other.gpu_seconds,
        )


def estimate(stage: AnyStage, size: Size | None = None) -> Cost:
    if stage.kind not in HEAVY:
        return Cost(core_seconds=1)
    size = size or Size.assumed(stage.data)
    passes, flops = forward_passes(stage, size), network_flops(stage, size.shape)
    core = passes * (flops / CORE_FLOPS + math.prod(size.shape) * CORE_SECONDS_A_PIXEL)
    return Cost(passes, START_SECONDS + core, passes * (flops / GPU_FLOPS + GPU_SECONDS_A_PASS))


def threads(stage: AnyStage) -> int:
    """One thread trains a small network nearly as fast as several, and shards are parallel already."""
    trains = stage.kind in ("prior", "posterior")
    return 4 if trains and network_flops(stage, Size.assumed(stage.data).shape) > 10e6 else 1


def minutes(stage: AnyStage, attempt: int = 1) -> int:
    """Each retry asks for more, since the estimate may be what failed."""
    return min(LONGEST_JOB_MINUTES, attempt * (15 + math.ceil(3 * estimate(stage).gpu_seconds / 60)))


def megabytes(stage: AnyStage) -> int:
    size = Size.assumed(stage.data)
    data, network = 3 * size.train * math.prod(size.shape) / 1e6, network_flops(stage, size.shape) / 1e5
    return 1000 * math.ceil(4 + (data + min(network, 8000)) / 1000)
