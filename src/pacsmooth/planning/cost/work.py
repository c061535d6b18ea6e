"""How much work a stage is, in forward passes and operations."""

import math
from dataclasses import dataclass
from typing import Self

from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.nets.architectures import Shape
from pacsmooth.nets.loading.forms import form_named
from pacsmooth.settings.sections import Train
from pacsmooth.settings.stages import (
    AttackSettings,
    DataSettings,
    LearnedPriorSettings,
    PilotSettings,
    PosteriorSettings,
    TrialSettings,
)
from pacsmooth.steps.design import certifier_class, own_settings
from pacsmooth.store.stage import AnyStage, Stage

# Which stages a GPU can serve.


def runs_on_gpu(stage: AnyStage) -> bool:
    """Whether the stage takes a GPU where there is one."""
    return stage.kind_info.is_heavy and form_named(stage.prior.settings.model).runs_on_gpu


def gpus(stage: AnyStage) -> int:
    return int(runs_on_gpu(stage))


# A user's network is taken to be a ResNet-18, until it is counted.
UNKNOWN_FLOPS_A_PIXEL = 24_000
# What drawing the noise costs.
NOISE_FLOPS_A_PIXEL = 250
# What a minute of a budget is taken to buy, until its pilot has run.
BUDGET_FLOPS_A_MINUTE = 3e12


@dataclass(frozen=True)
class Size:
    train: int
    test: int
    shape: Shape

    @classmethod
    def assumed(cls, data: Stage[DataSettings]) -> Self:
        """A source's size is unknown until it is converted. It is taken to be like a named set's."""
        like = CATALOG.get(data.context["name"], CATALOG["cifar10"])
        height, width = data.settings.resize or like.shape[1:]
        return cls(like.train_size, like.test_size, (like.shape[0], height, width))


def known_flops(stage: AnyStage, shape: Shape) -> int | None:
    """The operations in a forward pass, if they are known without making the network."""
    model = stage.prior.settings.model
    return form_named(model).flops(model, shape)


def network_flops(stage: AnyStage, shape: Shape) -> int:
    return known_flops(stage, shape) or UNKNOWN_FLOPS_A_PIXEL * math.prod(shape)


def passes_an_image(train: Train) -> int:
    """A backward pass counts as one forward pass to the input, and one more to the weights."""
    draws, steps = train.noise_draws if train.sigma else 1, train.steps if train.radius else 0
    return draws * (2 * steps + 3)


def forward_passes(stage: AnyStage, size: Size, flops: int) -> float:
    """`flops` are those of one pass, which decide how many a budget of minutes buys."""
    settings, split = stage.settings, stage.prior.settings.split
    share = split.share * size.train - split.tuning_examples
    sample = split.tuning_examples or size.train - share
    if split.unseen:
        share, sample = size.train, size.test or size.train
    if isinstance(settings, LearnedPriorSettings | PosteriorSettings):
        examples = sample if isinstance(settings, PosteriorSettings) else share
        return float(examples * settings.descent.epochs * passes_an_image(settings.train))
    if pilots := [each.settings for each in stage.with_ancestors() if each.is_a(PilotSettings)]:
        budget, a_vote = pilots[0].budget, flops + NOISE_FLOPS_A_PIXEL * math.prod(size.shape)
        passes = budget.passes or (budget.minutes or 0) * BUDGET_FLOPS_A_MINUTE / a_vote
        return float(passes / (10 if isinstance(settings, PilotSettings) else settings.shards))
    assert isinstance(settings, TrialSettings | AttackSettings)
    n = size.test if settings.subset == "test" else sample
    if isinstance(settings, AttackSettings):
        each = 2 * settings.steps * settings.noise_draws + settings.votes
        # An image that has fallen at one radius is spared the larger ones.
        return min(n, settings.examples or n) * len(settings.radii) * each / 2 / settings.shards
    certifier = certifier_class(settings.method)
    return certifier.expected_passes(own_settings(certifier, settings, n), n) / settings.shards
