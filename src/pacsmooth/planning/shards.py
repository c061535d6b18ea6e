"""Choose among how many jobs, called shards, a set of trials or an attack is divided.

The number is in the shards' ids, but changes no count of votes. It follows from counts of operations and from
the kind of device, and never from a clock. Work that is already stored keeps its shards on any machine.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from pacsmooth.planning.cost.estimates import LONGEST_JOB_MINUTES
from pacsmooth.planning.cost.inspection import counted_flops, has_official_name, source_size
from pacsmooth.planning.cost.work import (
    NOISE_FLOPS_PER_PIXEL,
    DataSize,
    forward_passes,
    known_flops,
    runs_on_gpu,
)
from pacsmooth.settings.stages import ShardSettings
from pacsmooth.store import outputs
from pacsmooth.store.formats import RECORD_FILE
from pacsmooth.store.stage import S, Stage

# This is the least work that repays the seconds in which a job starts on a core.
_CORE_SHARD_FLOPS = 1e13
# An A100 is taken to do this much work in three quarters of a job's longest time limit. Its rate is
# not imported from the estimates, so that a better estimate of time moves no shard's id.
_GPU_SHARD_FLOPS = 0.75 * LONGEST_JOB_MINUTES * 60 * 15e12
# A GPU could do this much while it starts a pass.
_LAUNCH_FLOPS = 15e6
# Eight cores would need more than a day for this much work, so it is taken to be meant for a GPU.
_MOST_FLOPS_FOR_CORES = 3.5e16
_MOST_SHARDS_FOR_CORES, _MOST_SHARDS = 8, 2000
# This is more than a WideResNet-28-10 takes.
_MOST_FLOPS_PER_PIXEL = 4_000_000


@dataclass(frozen=True)
class _Demand:
    """What some work asks of each kind of device. The defaults describe little work."""

    # This many shards each repay their start on a core, and this many each fit a time limit on a GPU.
    for_cores: int = 1
    for_gpu: int = 1
    is_beyond_cores: bool = False

    @property
    def for_either(self) -> int:
        """The number of shards that keeps cores busy, and that a GPU could also finish in time."""
        return max(self.for_cores, self.for_gpu)


def cut_into_shards(whole: Stage[S], count: int) -> list[Stage[S]]:
    """Return the stages of `count` jobs that share the work of `whole`, which is planned as one job."""
    return [
        replace(
            whole,
            prefix=f"{whole.prefix}-{number + 1}of{count}",
            stored=whole.stored | {"shard": number, "shards": count},
        )
        for number in range(count)
    ]


def count_for_cores(whole: Stage[ShardSettings]) -> int:
    """Return the number of shards for CPU cores: up to 8 that each repay their start, or more if need be."""
    return _demand_of(whole).for_either


class WorkflowShards:
    """The choice of shards in a study's folder, which suits the device unless the work is stored already."""

    def __init__(self, has_gpu: bool) -> None:
        """Prepare to choose shards. `has_gpu` says that the jobs are known to get a GPU."""
        self.has_gpu = has_gpu

    def count(self, whole: Stage[ShardSettings]) -> int:
        """Return among how many jobs to divide `whole`. On a GPU, only the time limit divides it."""
        demand = _demand_of(whole)
        is_for_gpu = runs_on_gpu(whole) and (self.has_gpu or demand.is_beyond_cores)
        suited = demand.for_gpu if is_for_gpu else demand.for_either
        divisions = {count: cut_into_shards(whole, count) for count in self._stored_counts}
        # A shard gets its folder as soon as a real run plans it.
        begun = {count: shards for count, shards in divisions.items() if shards[0].id in self._first_shards}

        def merit(count: int) -> tuple[float, bool, bool, int]:
            """Rank a division by how much of it is done, and then by whether a run has published it."""
            return _share_done(begun[count]), begun[count][0].id in self._published, count == suited, count

        return max(begun, key=merit, default=suited)

    @cached_property
    def _published(self) -> set[str]:
        """The ids of the first shards in the runs' folders, which may have been copied without the store."""
        return {f"{each.parent.name}/{each.name}" for each in outputs.RUNS.glob("*/*/*-1of*")}

    @cached_property
    def _first_shards(self) -> set[str]:
        """The ids of the first shards in the store and in the runs' folders."""
        return self._published | {
            f"{each.parent.name}/{each.name}" for each in outputs.STORE.glob("*/*-1of*")
        }

    @cached_property
    def _stored_counts(self) -> set[int]:
        """The numbers of shards into which any stored work is divided."""
        counts = (each.rpartition("-1of")[2].partition("-")[0] for each in self._first_shards)
        return {int(count) for count in counts if count.isdecimal()}


def _share_done(shards: list[Stage[ShardSettings]]) -> float:
    """Return the share of these shards that the store has results for."""
    return sum((outputs.STORE / each.id / RECORD_FILE).exists() for each in shards) / len(shards)


def _demand_of(whole: Stage[ShardSettings]) -> _Demand:
    """Return what the work of `whole` asks of CPU cores and of a GPU."""
    # An inspection takes seconds, so none is made where it could hardly matter.
    if has_official_name(whole.data) and _surely_fits_one_shard(whole, DataSize.assumed(whole.data)):
        return _Demand()
    size = source_size(whole.data, may_inspect=True).as_seen_by(whole)
    if _surely_fits_one_shard(whole, size):
        return _Demand()
    return _demand_at(whole, size, counted_flops(whole, size.shape))


def _surely_fits_one_shard(whole: Stage[ShardSettings], size: DataSize) -> bool:
    """Return whether the stage `whole` fits in one job, even if a user's network is very large."""
    most_flops = known_flops(whole, size.shape) or _MOST_FLOPS_PER_PIXEL * math.prod(size.shape)
    return _demand_at(whole, size, most_flops) == _Demand()


def _demand_at(whole: Stage[ShardSettings], size: DataSize, flops: int) -> _Demand:
    """Return what the work of `whole` asks of each device, if a forward pass takes `flops` operations.

    The passes are those of a network that is always right, since its trials must fit the time limit too.
    """
    passes = forward_passes(whole, size, flops)
    on_cores = passes * (flops + NOISE_FLOPS_PER_PIXEL * math.prod(size.shape))
    for_cores = min(_MOST_SHARDS_FOR_CORES, 2 ** int(math.log2(max(1, on_cores / _CORE_SHARD_FLOPS))))
    for_gpu = max(1, min(_MOST_SHARDS, math.ceil(passes * (flops + _LAUNCH_FLOPS) / _GPU_SHARD_FLOPS)))
    return _Demand(for_cores, for_gpu, on_cores > _MOST_FLOPS_FOR_CORES)
