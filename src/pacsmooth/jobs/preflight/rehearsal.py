"""A few seconds of a stage's own work, on random images, to try and time a device."""

import copy
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from pacsmooth.certifying.budget import TYPICAL_VOTE_PROBABILITIES
from pacsmooth.certifying.protocol import Certifier
from pacsmooth.certifying.trials import make_ballot
from pacsmooth.certifying.voting.engine_choice import fastest_voter
from pacsmooth.certifying.voting.voter import Voter
from pacsmooth.jobs.preflight.checks import CURE
from pacsmooth.nets.architectures import Shape
from pacsmooth.nets.attack import PASSES_AT_ONCE, pgd
from pacsmooth.nets.devices import CPU, device_name, to_device, unit_range
from pacsmooth.nets.posterior import Posterior
from pacsmooth.planning.cost.rates import posterior_used_by, trials_of
from pacsmooth.planning.cost.work import passes_an_image
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.choices import LOSSES, OBJECTIVES
from pacsmooth.settings.stages import AttackSettings, PosteriorSettings, TrialSettings
from pacsmooth.settings.stored import explicit
from pacsmooth.steps.design import planned_certifier
from pacsmooth.steps.networks import posterior_over
from pacsmooth.store.stage import AnyStage
from pacsmooth.training.learners import Learner, PosteriorLearner, PriorLearner
from pacsmooth.training.trainer import Trainer

SECONDS, IMAGES = 1.0, 64
_STREAM = Stream(("preflight",))

# Does so many votes or images, and waits for its device. Returns the forward passes that this took.
Work = Callable[[int], float]


class Rehearsal:
    def __init__(self, network: nn.Module, shape: Shape, examples: int, device: torch.device) -> None:
        """`examples` is the size of the data, on which a certifier's design may depend."""
        self.network, self.examples, self.device = network.eval(), examples, device
        self.images = np.random.default_rng(0).integers(256, size=(IMAGES, *shape), dtype=np.uint8)

    def seconds_a_pass(self, stage: AnyStage) -> float:
        network = copy.deepcopy(self.network)
        posterior = posterior_used_by(stage)
        model = posterior_over(network, posterior.settings) if posterior else network
        if settings := trials_of(stage):
            return seconds_a_pass(self._voting(model, settings))
        if stage.is_a(AttackSettings):
            return seconds_a_pass(self._attacking(model, stage.settings))
        return seconds_a_pass(self._training(model, stage))

    def _voting(self, model: nn.Module, settings: TrialSettings) -> Work:
        certifier = planned_certifier(settings, _STREAM, self.examples, self.images.shape[1:])
        voter = fastest_voter(model, self.images, self.device, settings.precision, certifier)
        return lambda votes: _Votes(certifier, voter, votes).cast()

    def _attacking(self, model: nn.Module, settings: AttackSettings) -> Work:
        model = model.to(self.device).requires_grad_(False)
        forward = partial(model, weights=model.sample()) if isinstance(model, Posterior) else model
        images = unit_range(to_device(self.images, self.device))

        def step(batch: torch.Tensor) -> float:
            noise = images.new_empty(len(batch), settings.noise_draws, *images.shape[1:])
            noise.normal_().mul_(settings.sigma)
            pgd(forward, images[batch], torch.zeros_like(batch), noise, radius=1, steps=1).sum().item()
            return 2 * settings.noise_draws * len(batch)

        examples_a_draw = (settings.examples or self.examples) // settings.weight_draws
        return self._in_batches(step, max(1, min(PASSES_AT_ONCE, examples_a_draw)))

    def _training(self, model: nn.Module, stage: AnyStage) -> Work:
        # Random labels at the real learning rate might diverge.
        train, descent = stage.settings.train, explicit(stage.settings.descent, learning_rate=1e-9)
        if self.device == CPU:  # A step's smallest size stays small, and a pass costs the same.
            train = explicit(train, steps=min(1, train.steps))
        loss = LOSSES.load(train.loss)
        learner: Learner
        if isinstance(model, Posterior) and stage.is_a(PosteriorSettings):
            learner = PosteriorLearner(
                model, descent, self.examples, loss, OBJECTIVES.load(descent.objective)
            )
        else:
            learner = PriorLearner(model, descent, loss)
        learner.module.to(self.device)
        images = to_device(self.images, self.device)
        labels = torch.zeros(IMAGES, dtype=torch.int64, device=self.device)
        trainer = Trainer(learner, images, labels, train, descent, _STREAM)

        def step(batch: torch.Tensor) -> float:
            if not trainer.step(batch).isfinite().all():
                raise InputError(f"A training step on {device_name(self.device)} is not finite. {CURE}")
            return len(batch) * passes_an_image(train)

        return self._in_batches(step, train.batch_size)

    def _in_batches(self, step: Callable[[torch.Tensor], float], batch_size: int) -> Work:
        """A GPU always gets the real batch, which also shows that it fits. A CPU works up to it."""

        def work(images: int) -> float:
            size = min(images, batch_size) if self.device == CPU else batch_size
            batch = torch.arange(size, device=self.device) % IMAGES
            return sum(step(batch) for _ in range(max(1, images // size)))

        return work


def seconds_a_pass(work: Work, clock: Callable[[], float] = time.perf_counter) -> float:
    """The amount doubles until it takes SECONDS. So no network takes long, unless its least work does."""

    def timed(amount: int) -> tuple[float, float]:
        start, passes = clock(), work(amount)
        return clock() - start, passes

    amount = 2
    while True:
        if timed(amount)[0] >= SECONDS:
            # The first time may have gone on tracing, or on choosing kernels.
            seconds, passes = timed(amount)
            if seconds >= SECONDS / 2:
                return seconds / passes
        amount *= 2


class _Enough(Exception):
    """It ends a trial in mid-look."""


class _Votes:
    """A certifier's first trials, up to so many votes.

    The votes are really cast. But the certifier hears a fair model's counts, and so asks for its usual looks.
    """

    def __init__(self, certifier: Certifier[Any], voter: Voter, votes: int) -> None:
        self.certifier, self.voter, self.wanted, self.done = certifier, voter, votes, 0
        self.random = np.random.default_rng(0)

    def cast(self) -> int:
        size = self.voter.group_size
        with suppress(_Enough):
            for start in range(0, self.wanted, size):
                trials = np.arange(start, start + size) % self.certifier.total
                self.voter.open(
                    [make_ballot(self.certifier, i, i % IMAGES, _STREAM) for i in trials.tolist()]
                )
                shares = self.random.choice(TYPICAL_VOTE_PROBABILITIES, size)
                self.certifier.run(trials, np.zeros_like(trials), partial(self._count, shares))
        # Where no radius is within reach, a certifier casts none.
        return self.done or self.wanted

    def _count(self, shares: np.ndarray, positions: np.ndarray, votes: int) -> np.ndarray:
        left = self.wanted - self.done
        cast = min(votes, left)
        counts = self.voter.count(positions[: left // cast], cast)
        self.done += len(counts) * cast
        if len(counts) < len(positions) or self.done == self.wanted:
            raise _Enough
        fair = np.zeros_like(counts)
        fair[:, 0] = self.random.binomial(votes, shares[positions])
        fair[:, 1] = votes - fair[:, 0]
        return fair
