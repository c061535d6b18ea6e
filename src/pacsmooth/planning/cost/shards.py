"""Into how many jobs trials and attacks are cut.

The number is in the shards' hashes. So it follows from counts of operations, and never from a clock, from
the machine or from what has run before.
"""

import math

from pacsmooth.planning.cost.networks import counted_flops
from pacsmooth.planning.cost.passes import NOISE_FLOPS_A_PIXEL, Size, forward_passes, known_flops
from pacsmooth.planning.cost.sizes import is_named_set, source_size
from pacsmooth.settings.stages import ShardSettings
from pacsmooth.store.stage import Stage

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
