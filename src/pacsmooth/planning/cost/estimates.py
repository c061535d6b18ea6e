"""Estimate a stage's time and memory, for `plan` and for a cluster job's request. No id depends on them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from pacsmooth.planning.cost.inspection import estimated_flops, source_size
from pacsmooth.planning.cost.rates import MeasuredRates
from pacsmooth.planning.cost.work import (
    DataSize,
    assumed_accuracy,
    assumed_flops,
    budget_divisor,
    budget_of,
    forward_passes,
    runs_on_gpu,
)
from pacsmooth.settings.stages import AuditSettings, OnnxTrialSettings
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store

# These rates hold until a preflight has measured the network.
_CORE_FLOPS, _CORE_SECONDS_PER_PIXEL = 50e9, 5e-9
# This is two thirds of what NVIDIA reports for training ResNet-50 on an A100 in TF32. No GPU has been timed.
_GPU_FLOPS, _GPU_SECONDS_PER_PASS = 15e12, 1e-6

_START_SECONDS = 4
LONGEST_JOB_MINUTES = 240
# A job that would take longer without its GPU stops, rather than hold an idle card.
_LONGEST_CPU_FALLBACK_SECONDS = 3600


@dataclass(frozen=True)
class Cost:
    """The cost of some work: its forward passes, and its seconds on one CPU core or else on one GPU."""

    passes: float = 0
    core_seconds: float = 0
    gpu_seconds: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        """Return the cost of both pieces of work, with the passes and each kind of seconds added up."""
        return Cost(
            self.passes + other.passes,
            self.core_seconds + other.core_seconds,
            self.gpu_seconds + other.gpu_seconds,
        )


@dataclass(frozen=True)
class CostEstimator:
    """An estimator of stages' costs, from the stored data's real size and measured rates where they exist."""

    store: Store
    measured: MeasuredRates
    # This allows inspecting a user's data and network now, which can take seconds.
    may_inspect: bool = False

    def of(self, stage: AnyStage) -> Cost:
        """Return the estimated forward passes, seconds on one CPU core and seconds on a GPU of a stage's job.

        A stage that does no training, Monte Carlo trials or attack counts as one second on a core.
        """
        if not stage.kind_info.is_heavy and not stage.is_a((OnnxTrialSettings, AuditSettings)):
            return Cost(core_seconds=1)
        size = self._data_size(stage).as_seen_by(stage)
        flops = estimated_flops(stage, size.shape, self.may_inspect)
        passes = forward_passes(stage, size, flops, assumed_accuracy(stage))
        if (budget := budget_of(stage)) and budget.minutes:  # Such a budget takes as long on any device.
            budgeted = 60 * budget.minutes / budget_divisor(stage)
            return Cost(passes, _START_SECONDS + budgeted, budgeted)

        def seconds_on(device: str, assumed_per_pass: float) -> float:
            """Return the seconds for all the stage's passes, at the measured rate or else the assumed one."""
            measured = self.measured.seconds_a_pass(stage, device)
            return passes * (assumed_per_pass if measured is None else measured)

        on_core = seconds_on("cpu", flops / _CORE_FLOPS + math.prod(size.shape) * _CORE_SECONDS_PER_PIXEL)
        on_gpu = seconds_on("gpu", flops / _GPU_FLOPS + _GPU_SECONDS_PER_PASS) if runs_on_gpu(stage) else 0
        return Cost(passes, _START_SECONDS + on_core, on_gpu)

    def total(self, stages: Iterable[AnyStage]) -> Cost:
        """Return the sum of the stages' estimated costs."""
        return sum(map(self.of, stages), Cost())

    def minutes(self, stage: AnyStage, attempt: int = 1) -> int:
        """Return the time limit in minutes that a stage's cluster job asks for, with a wide margin.

        Each retry asks for more, since the estimate may be what failed.
        """
        cost = self.of(stage)
        lacks_gpu = not runs_on_gpu(stage) or (
            self.measured.covers([stage], "cpu") and not self.measured.covers([stage], "gpu")
        )
        seconds = cost.core_seconds if lacks_gpu else cost.gpu_seconds
        return min(LONGEST_JOB_MINUTES, attempt * (15 + math.ceil(3 * seconds / 60)))

    def needs_gpu(self, stage: AnyStage) -> bool:
        """Return whether the stage would take more than an hour on the CPU."""
        return self.of(stage).core_seconds / threads(stage) > _LONGEST_CPU_FALLBACK_SECONDS

    def cpu_wall_seconds(self, stages: list[AnyStage], cores: int) -> float:
        """Return the estimated seconds until all the stages are done, on `cores` CPU cores.

        That is the larger of their total work divided by `cores`, and their longest chain of dependent jobs.
        """
        work, finish = {stage.id: self.of(stage).core_seconds for stage in stages}, dict[str, float]()
        parents_first = {each.id: each for stage in stages for each in stage.with_ancestors()}
        for stage in parents_first.values():
            duration = work[stage.id] / min(cores, threads(stage)) if stage.id in work else 0
            finish[stage.id] = duration + max((finish[parent.id] for parent in stage.parents), default=0)
        return max([sum(work.values()) / cores, *finish.values()])

    def _data_size(self, stage: AnyStage) -> DataSize:
        """Return the size of the stage's data: the real size once they are stored, and else an estimate."""
        if not (self.store.is_done(stage.data) and self.store.is_recorded(stage.data)):
            return source_size(stage.data, self.may_inspect)
        record = self.store.record(stage.data)
        return DataSize(record["train"], record["test"], tuple(record["shape"]))


def threads(stage: AnyStage) -> int:
    """Return the CPU threads that a stage's job asks for: 4 to train a large network, and otherwise 1.

    One thread trains a small network nearly as fast as several, and shards are parallel already.
    """
    trains = stage.kind in ("prior", "posterior")
    return 4 if trains and assumed_flops(stage, DataSize.assumed(stage.data).shape) > 10e6 else 1


def megabytes(stage: AnyStage) -> int:
    """Return the memory in megabytes that a stage's job asks for, from its data's and its network's size."""
    size = DataSize.assumed(stage.data)
    data, network = 3 * size.train * math.prod(size.shape) / 1e6, assumed_flops(stage, size.shape) / 1e5
    return 1000 * math.ceil(4 + (data + min(network, 8000)) / 1000)
