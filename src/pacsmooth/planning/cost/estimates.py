"""Estimates of a stage's time and memory, for `plan` and for a cluster job's request. No hash uses them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from pacsmooth.planning.cost.inspection import counted_flops, estimated_flops, is_named_set, source_size
from pacsmooth.planning.cost.rates import Measured
from pacsmooth.planning.cost.work import (
    NOISE_FLOPS_A_PIXEL,
    Size,
    forward_passes,
    known_flops,
    network_flops,
    runs_on_gpu,
)
from pacsmooth.settings.stages import OnnxTrialSettings, PilotSettings, ShardSettings, TrialSettings
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store

# These hold until a preflight has measured the network.
CORE_FLOPS, CORE_SECONDS_A_PIXEL = 50e9, 5e-9
# Two thirds of what NVIDIA reports for training ResNet-50 on an A100 in TF32. No GPU has been timed.
GPU_FLOPS, GPU_SECONDS_A_PASS = 15e12, 1e-6

START_SECONDS = 4
LONGEST_JOB_MINUTES = 240
# A job that would take longer without its GPU stops, rather than hold an idle card.
LONGEST_CPU_FALLBACK_SECONDS = 3600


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


@dataclass(frozen=True)
class Costs:
    """With the data's real size once they are in the store, and with measured rates where there are any."""

    store: Store
    measured: Measured
    # Whether to look at a user's data and network now, which can take seconds.
    look: bool = False

    def of(self, stage: AnyStage) -> Cost:
        if not stage.kind_info.is_heavy and not stage.is_a(OnnxTrialSettings):
            return Cost(core_seconds=1)
        size = self._size(stage)
        flops = estimated_flops(stage, size.shape, self.look)
        passes = forward_passes(stage, size, flops)

        def seconds(measured: float | None, assumed: float) -> float:
            return passes * (assumed if measured is None else measured)

        budgets = [each.settings.budget for each in stage.with_ancestors() if each.is_a(PilotSettings)]
        if budgets and budgets[0].minutes:  # It takes that long on any device.
            own = 60 * budgets[0].minutes / (stage.settings.shards if stage.is_a(TrialSettings) else 10)
            return Cost(passes, START_SECONDS + own, own)
        on_core = flops / CORE_FLOPS + math.prod(size.shape) * CORE_SECONDS_A_PIXEL
        core_seconds = START_SECONDS + seconds(self.measured.seconds_a_pass(stage, "cpu"), on_core)
        if not runs_on_gpu(stage):
            return Cost(passes, core_seconds)
        return Cost(
            passes,
            core_seconds,
            seconds(self.measured.seconds_a_pass(stage, "gpu"), flops / GPU_FLOPS + GPU_SECONDS_A_PASS),
        )

    def total(self, stages: Iterable[AnyStage]) -> Cost:
        return sum(map(self.of, stages), Cost())

    def minutes(self, stage: AnyStage, attempt: int = 1) -> int:
        """Each retry asks for more, since the estimate may be what failed."""
        cost = self.of(stage)
        lacks_gpu = not runs_on_gpu(stage) or (
            self.measured.covers([stage], "cpu") and not self.measured.covers([stage], "gpu")
        )
        seconds = cost.core_seconds if lacks_gpu else cost.gpu_seconds
        return min(LONGEST_JOB_MINUTES, attempt * (15 + math.ceil(3 * seconds / 60)))

    def needs_gpu(self, stage: AnyStage) -> bool:
        return self.of(stage).core_seconds / threads(stage) > LONGEST_CPU_FALLBACK_SECONDS

    def cpu_seconds(self, stages: list[AnyStage], cores: int) -> float:
        """Wall time: the work shared among the cores, or the longest chain of stages if that is longer."""
        each, finish = {stage.id: self.of(stage).core_seconds for stage in stages}, dict[str, float]()
        parents_first = {step.id: step for last in stages for step in last.with_ancestors()}
        for stage in parents_first.values():
            own = each[stage.id] / min(cores, threads(stage)) if stage.id in each else 0
            finish[stage.id] = own + max((finish[parent.id] for parent in stage.parents), default=0)
        return max([sum(each.values()) / cores, *finish.values()])

    def _size(self, stage: AnyStage) -> Size:
        if not (self.store.is_done(stage.data) and self.store.is_recorded(stage.data)):
            return source_size(stage.data, self.look)
        record = self.store.record(stage.data)
        return Size(record["train"], record["test"], tuple(record["shape"]))


def threads(stage: AnyStage) -> int:
    """One thread trains a small network nearly as fast as several, and shards are parallel already."""
    trains = stage.kind in ("prior", "posterior")
    return 4 if trains and network_flops(stage, Size.assumed(stage.data).shape) > 10e6 else 1


def megabytes(stage: AnyStage) -> int:
    size = Size.assumed(stage.data)
    data, network = 3 * size.train * math.prod(size.shape) / 1e6, network_flops(stage, size.shape) / 1e5
    return 1000 * math.ceil(4 + (data + min(network, 8000)) / 1000)


# Into how many jobs trials and attacks are cut.
#
# The number is in the shards' hashes. So it follows from counts of operations, and never from a clock, from
# the machine or from what has run before.

# The least for a shard on a core, which takes seconds to start one, and the most for one on an A100.
CORE_SHARD_FLOPS, GPU_SHARD_FLOPS = 1e13, 1.62e17
# What a GPU could do while it starts a pass.
LAUNCH_FLOPS = 15e6
MOST_FOR_CORES, MOST_SHARDS = 8, 2000
# More than a WideResNet-28-10 takes.
MOST_FLOPS_A_PIXEL = 4_000_000


def shards_for(whole: Stage[ShardSettings]) -> int:
    """Up to 8 that are each worth starting on a core, and more where each keeps a GPU busy for hours."""
    # A look takes seconds, so none is taken where it could hardly matter.
    if is_named_set(whole.data) and _is_little(whole, Size.assumed(whole.data)):
        return 1
    size = source_size(whole.data, look=True)
    return 1 if _is_little(whole, size) else _shards(whole, size, counted_flops(whole, size.shape))


def _is_little(whole: Stage[ShardSettings], size: Size) -> bool:
    """Whether one shard would do, even if a user's network is very large."""
    most_flops = known_flops(whole, size.shape) or MOST_FLOPS_A_PIXEL * math.prod(size.shape)
    return _shards(whole, size, most_flops) == 1


def _shards(whole: Stage[ShardSettings], size: Size, flops: int) -> int:
    passes = forward_passes(whole, size, flops)
    on_cores = passes * (flops + NOISE_FLOPS_A_PIXEL * math.prod(size.shape)) / CORE_SHARD_FLOPS
    for_cores = min(MOST_FOR_CORES, 2 ** int(math.log2(max(1, on_cores))))
    for_gpus = math.ceil(passes * (flops + LAUNCH_FLOPS) / GPU_SHARD_FLOPS)
    return min(MOST_SHARDS, max(for_cores, for_gpus))
