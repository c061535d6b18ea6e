"""Count a stage's work in forward passes and operations, and say whether a GPU can do that work."""

import math
from dataclasses import dataclass, replace
from typing import Self

from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.nets.architectures import Shape, block_and_network_shape
from pacsmooth.nets.loading.forms import form_of_stored_name
from pacsmooth.settings.sections import Budget, Train
from pacsmooth.settings.stages import (
    AttackSettings,
    DataSettings,
    LearnedPriorSettings,
    PilotSettings,
    PosteriorSettings,
    TrialSettings,
)
from pacsmooth.steps.design import certifier_class, certifier_settings
from pacsmooth.store.stage import AnyStage, Stage

# A user's network is taken to be a ResNet-18, until its operations are counted.
_UNKNOWN_FLOPS_PER_PIXEL = 24_000
# Drawing the noise costs this much.
NOISE_FLOPS_PER_PIXEL = 250
# A minute of a budget is taken to buy this much, until the budget's pilot has run.
_BUDGET_FLOPS_PER_MINUTE = 3e12


@dataclass(frozen=True)
class DataSize:
    """The size of a data set: its numbers of training and test examples, and the shape of one image."""

    train: int
    test: int
    shape: Shape

    @classmethod
    def assumed(cls, data: Stage[DataSettings]) -> Self:
        """Return a guess at the data's size: that of the official set of their name, or else CIFAR-10's."""
        like = CATALOG.get(data.context["name"], CATALOG["cifar10"])
        height, width = data.settings.resize or like.shape[1:]
        return cls(like.train_size, like.test_size, (like.shape[0], height, width))

    def as_seen_by(self, stage: AnyStage) -> Self:
        """Return this size with the shape in which the stage's network takes the images."""
        _, shape = block_and_network_shape(self.shape, self.shape, stage.prior.settings.input_size)
        return replace(self, shape=shape)


def runs_on_gpu(stage: AnyStage) -> bool:
    """Return whether the stage takes a GPU where there is one."""
    return stage.kind_info.is_heavy and form_of_stored_name(stage.prior.settings.model).runs_on_gpu


def gpu_count(stage: AnyStage) -> int:
    """Return the number of GPUs that the stage's job asks for: 1 or 0."""
    return int(runs_on_gpu(stage))


def known_flops(stage: AnyStage, shape: Shape) -> int | None:
    """Return the floating-point operations of the stage's network on one image of `shape`, by a formula.

    Return None if only building the network can tell.
    """
    model = stage.prior.settings.model
    return form_of_stored_name(model).flops(model, shape)


def assumed_flops(stage: AnyStage, shape: Shape) -> int:
    """Return the floating-point operations of the stage's network on one image of `shape`.

    The network is not built. One that has no formula for them is taken for a ResNet-18.
    """
    return known_flops(stage, shape) or _UNKNOWN_FLOPS_PER_PIXEL * math.prod(shape)


def training_passes_per_image(train: Train) -> int:
    """Return how many forward passes one image costs in a training step, with its noise and its attack.

    A backward pass counts as one forward pass to the input, and one more to the weights.
    """
    draws, steps = train.noise_draws if train.sigma else 1, train.steps if train.radius else 0
    return draws * (2 * steps + 3)


def assumed_accuracy(stage: AnyStage) -> float:
    """Return the share of images that the stage's smoothed network is taken to get right: 1 if unknown."""
    official = CATALOG.get(stage.data.context["name"])
    return official.smoothed_accuracy if official else 1


def forward_passes(stage: AnyStage, size: DataSize, flops: int, accuracy: float = 1) -> float:
    """Return the expected number of forward passes in a stage's job of training, trials, pilot or attack.

    `flops` is the operations in one pass, which decides how many passes a budget of minutes buys. The
    network's `accuracy` counts where a certifier casts fewer votes on the images that are classified wrongly.
    """
    settings, split = stage.settings, stage.prior.settings.split
    share = split.share * size.train - split.tuning_examples
    sample = split.tuning_examples or size.train - share
    if split.unseen:
        share, sample = size.train, size.test or size.train
    if isinstance(settings, LearnedPriorSettings):
        return float(share * settings.descent.epochs_on(share) * training_passes_per_image(settings.train))
    if isinstance(settings, PosteriorSettings):
        return float(sample * settings.descent.epochs * training_passes_per_image(settings.train))
    if budget := budget_of(stage):
        vote_flops = flops + NOISE_FLOPS_PER_PIXEL * math.prod(size.shape)
        passes = budget.passes or (budget.minutes or 0) * _BUDGET_FLOPS_PER_MINUTE / vote_flops
        return float(passes / budget_divisor(stage))
    assert isinstance(settings, TrialSettings | AttackSettings)
    n = size.test if settings.subset == "test" else sample
    if isinstance(settings, AttackSettings):
        per_radius = 2 * settings.steps * settings.noise_draws + settings.votes
        # An image that has fallen at one radius is not attacked at the larger ones.
        return min(n, settings.examples or n) * len(settings.radii) * per_radius / 2 / settings.shards
    certifier = certifier_class(settings.method)
    own = certifier_settings(certifier, settings, n)
    spared = (1 - accuracy) * certifier.passes_spared_if_wrong(own, n)
    return (certifier.expected_passes(own, n) - spared) / settings.shards


def budget_of(stage: AnyStage) -> Budget | None:
    """Return the user's limit on minutes or forward passes for the stage's Monte Carlo trials, or None.

    The limit covers all the parallel jobs of those trials. Their pilot stage, which sizes them, gives it too.
    """
    pilot = stage if stage.is_a(PilotSettings) else stage.pilot
    return pilot.settings.budget if pilot else None


def budget_divisor(stage: AnyStage) -> int:
    """Return n such that the stage counts for 1/n of the minutes or passes allowed for a set of trials.

    That is the number of jobs that share the trials, or 10 for the pilot stage that sizes them.
    """
    return 10 if stage.is_a(PilotSettings) else int(stage.settings.shards)
