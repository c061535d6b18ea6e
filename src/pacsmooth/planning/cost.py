"""Rough estimates of a stage's work, for planning, for sharding and for what a cluster job asks for."""

import math
from dataclasses import dataclass
from typing import Self

from pacsmooth.data.catalog import CATALOG
from pacsmooth.nets.architectures import MODELS, Shape, architecture
from pacsmooth.runtime.files import Json
from pacsmooth.store.stage import Stage

CORE_FLOPS, CORE_SECONDS_A_PIXEL = 50e9, 5e-9
# Three quarters of an A100's float32 peak. No GPU has been timed.
GPU_FLOPS, GPU_SECONDS_A_PASS = 15e12, 1e-6
START_SECONDS = 4
# A user's network is costed as a ResNet-18.
UNKNOWN_FLOPS_A_PIXEL = 24_000
LONGEST_JOB_MINUTES = 240
HEAVY = ("prior", "posterior", "trials", "attack")


@dataclass(frozen=True)
class Size:
    train: int
    test: int
    shape: Shape

    @classmethod
    def assumed(cls, data: Stage) -> Self:
        """A source's size is unknown until it is converted. It is taken to be like a named set's."""
        like = CATALOG.get(data.context["name"], CATALOG["cifar10"])
        height, width = data.settings.get("resize") or like.shape[1:]
        return cls(like.train_size, like.test_size, (like.shape[0], height, width))


@dataclass(frozen=True)
class Cost:
    """A backward pass counts as one forward pass to the input, and one more to the weights."""

    passes: float = 0
    core_seconds: float = 0
    gpu_seconds: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.passes + other.passes,
            self.core_seconds + other.core_seconds,
            self.gpu_seconds + other.gpu_seconds,
        )


def estimate(stage: Stage, size: Size | None = None) -> Cost:
    if stage.kind not in HEAVY:
        return Cost(core_seconds=1)
    size = size or Size.assumed(stage.data)
    passes, flops = _passes(stage, size) / stage.settings.get("shards", 1), network_flops(stage, size.shape)
    core = passes * (flops / CORE_FLOPS + math.prod(size.shape) * CORE_SECONDS_A_PIXEL)
    return Cost(passes, START_SECONDS + core, passes * (flops / GPU_FLOPS + GPU_SECONDS_A_PASS))


def network_flops(stage: Stage, shape: Shape) -> int:
    model = stage.prior.settings["model"]
    return (
        architecture(model, shape).flops(shape)
        if model in MODELS
        else UNKNOWN_FLOPS_A_PIXEL * math.prod(shape)
    )


def shards_for(whole: Stage) -> int:
    """At most three estimated GPU-hours each, and up to 8 that are each worth starting on a core."""
    cost = estimate(whole)
    for_cores = min(8, 2 ** int(math.log2(max(1, cost.core_seconds / 60))))
    return min(2000, max(for_cores, math.ceil(cost.gpu_seconds / (3 * 3600))))


def threads(stage: Stage) -> int:
    """One thread trains a small network nearly as fast as several, and shards are parallel already."""
    trains = stage.kind in ("prior", "posterior")
    return 4 if trains and network_flops(stage, Size.assumed(stage.data).shape) > 10e6 else 1


def minutes(stage: Stage) -> int:
    return min(LONGEST_JOB_MINUTES, 15 + math.ceil(3 * estimate(stage).gpu_seconds / 60))


def megabytes(stage: Stage) -> int:
    size = Size.assumed(stage.data)
    data, network = 3 * size.train * math.prod(size.shape) / 1e6, network_flops(stage, size.shape) / 1e5
    return 1000 * math.ceil(4 + (data + min(network, 8000)) / 1000)


def _passes(stage: Stage, size: Size) -> float:
    settings, split = stage.settings, stage.prior.settings["split"]
    share = split["share"] * size.train - split["tuning_examples"]
    sample = split["tuning_examples"] or size.train - share
    if stage.kind in ("prior", "posterior"):
        train = settings["train"]
        each = train.get("noise_draws", 1) * (2 * train.get("steps", 0) + 3)
        return float((share if stage.kind == "prior" else sample) * settings["descent"]["epochs"] * each)
    n = size.test if settings["subset"] == "test" else sample
    if stage.kind == "attack":
        each = 2 * settings["steps"] * settings["noise_draws"] + settings["votes"]
        # An image that has fallen at one radius is spared the larger ones.
        return float(min(n, settings["examples"] or n) * len(settings["radii"]) * each / 2)
    if settings["method"] == "algorithm1":
        return float(n * settings["weight_draws"] * (settings["selection_votes"] + settings["votes"]))
    return _sequential_passes(
        settings, min(n, settings["trials"]) if settings["subset"] == "holdout" else settings["trials"]
    )


def _sequential_passes(settings: Json, trials: float) -> float:
    """A fit to the tuned design on a fair classifier. Good to a factor of about two."""
    if settings["max_votes"]:
        return float(trials * settings["max_votes"] / 3)
    return float(2500 * trials)
