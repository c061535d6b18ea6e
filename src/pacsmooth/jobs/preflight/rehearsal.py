"""Try and time a device with a few seconds of a stage's own work, on random images."""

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
from pacsmooth.jobs.preflight.checks import BAD_DEVICE_CURE
from pacsmooth.nets.architectures import Shape
from pacsmooth.nets.attack import PASSES_AT_ONCE, pgd
from pacsmooth.nets.devices import CPU, device_name, to_device, to_unit_range
from pacsmooth.nets.posterior import Posterior
from pacsmooth.planning.cost.rates import posterior_used_by, trial_settings_of
from pacsmooth.planning.cost.work import training_passes_per_image
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.choices import LOSSES, OBJECTIVES
from pacsmooth.settings.stages import AttackSettings, PosteriorSettings, TrialSettings
from pacsmooth.settings.stored import explicit_copy
from pacsmooth.steps.design import planned_certifier
from pacsmooth.steps.networks import untrained_posterior
from pacsmooth.store.stage import AnyStage
from pacsmooth.training.learners import Learner, PosteriorLearner, PriorLearner
from pacsmooth.training.trainer import Trainer

_TIMED_SECONDS, _IMAGE_COUNT = 1.0, 64
_STREAM = Stream(("preflight",))

# Such a function does so many votes or images, waits for its device, and returns the forward passes taken.
_Work = Callable[[int], float]


class Rehearsal:
    """A rehearsal times a network's training, voting or attack on one device, with random images."""

    def __init__(self, network: nn.Module, shape: Shape, examples: int, device: torch.device) -> None:
        """Prepare to time the network on `device`, with random images of `shape`.

        `examples` is the number of images in the real data, on which batch sizes and trials may depend.
        """
        self.network, self.examples, self.device = network.eval(), examples, device
        self.images = np.random.default_rng(0).integers(256, size=(_IMAGE_COUNT, *shape), dtype=np.uint8)

    def seconds_a_pass(self, stage: AnyStage) -> float:
        """Do a little of the stage's work, and return the measured seconds for one forward pass."""
        network = copy.deepcopy(self.network)
        posterior = posterior_used_by(stage)
        model = untrained_posterior(network, posterior.settings) if posterior else network
        if settings := trial_settings_of(stage):
            return time_one_pass(self._voting_work(model, settings))
        if stage.is_a(AttackSettings):
            return time_one_pass(self._attack_work(model, stage.settings))
        return time_one_pass(self._training_work(model, stage))

    def _voting_work(self, model: nn.Module, settings: TrialSettings) -> _Work:
        """Return a function of n that classifies about n noisy images as trials with these settings would.

        The function returns how many it classified.
        """
        certifier = planned_certifier(settings, _STREAM, self.examples, self.images.shape[1:])
        voter = fastest_voter(model, self.images, self.device, settings.precision, certifier)
        return lambda votes: _RehearsedTrials(certifier, voter, votes).cast()

    def _attack_work(self, model: nn.Module, settings: AttackSettings) -> _Work:
        """Return a function of n that takes one PGD step on about n images and returns the forward passes."""
        model = model.to(self.device).requires_grad_(False)
        forward = partial(model, weights=model.sample()) if isinstance(model, Posterior) else model
        images = to_unit_range(to_device(self.images, self.device))

        def step(batch: torch.Tensor) -> float:
            """Take one PGD step on the images with these indices, and return the forward passes taken."""
            noise = images.new_empty(len(batch), settings.noise_draws, *images.shape[1:])
            noise.normal_().mul_(settings.sigma)
            pgd(forward, images[batch], torch.zeros_like(batch), noise, radius=1, steps=1).sum().item()
            return 2 * settings.noise_draws * len(batch)

        examples_per_draw = (settings.examples or self.examples) // settings.weight_draws
        return self._in_batches(step, max(1, min(PASSES_AT_ONCE, examples_per_draw)))

    def _training_work(self, model: nn.Module, stage: AnyStage) -> _Work:
        """Return a function of n that trains on about n images as the stage would.

        The function returns the forward passes taken.
        """
        # Random labels at the real learning rate might diverge.
        train, descent = stage.settings.train, explicit_copy(stage.settings.descent, learning_rate=1e-9)
        if self.device == CPU:  # One attack step keeps the least work small, and a pass costs the same.
            train = explicit_copy(train, steps=min(1, train.steps))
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
        labels = torch.zeros(_IMAGE_COUNT, dtype=torch.int64, device=self.device)
        trainer = Trainer(learner, images, labels, train, descent, _STREAM)

        def step(batch: torch.Tensor) -> float:
            """Take one training step on the images with these indices, and return the forward passes."""
            if not trainer.step(batch).isfinite().all():
                raise InputError(
                    f"A training step on {device_name(self.device)} is not finite. {BAD_DEVICE_CURE}"
                )
            return len(batch) * training_passes_per_image(train)

        return self._in_batches(step, train.batch_size)

    def _in_batches(self, step: Callable[[torch.Tensor], float], batch_size: int) -> _Work:
        """Return a function of n that runs `step` in batches on about n images.

        The function returns the forward passes taken. `step` takes a batch's image indices and returns its
        forward passes. A GPU always gets `batch_size`, which also shows that the batch fits. A CPU gets at
        most n images in a batch.
        """

        def work(images: int) -> float:
            """Run `step` on about this many images, in at least one batch, and return the passes taken."""
            size = min(images, batch_size) if self.device == CPU else batch_size
            batch = torch.arange(size, device=self.device) % _IMAGE_COUNT
            return sum(step(batch) for _ in range(max(1, images // size)))

        return work


def time_one_pass(work: _Work, clock: Callable[[], float] = time.perf_counter) -> float:
    """Return the seconds per forward pass of `work(n)`, which handles n images and returns its passes.

    n doubles until a call takes a second. So no network takes long, unless its least work does.
    """

    def timed(amount: int) -> tuple[float, float]:
        """Do this amount of work, and return (the seconds, the forward passes) that it took."""
        start, passes = clock(), work(amount)
        return clock() - start, passes

    amount = 2
    while True:
        if timed(amount)[0] >= _TIMED_SECONDS:
            # The first time may have gone on tracing, or on choosing kernels.
            seconds, passes = timed(amount)
            if seconds >= _TIMED_SECONDS / 2:
                return seconds / passes
        amount *= 2


class _EnoughVotes(Exception):
    """This is raised to end a rehearsed trial in mid-look, once enough votes are cast."""


class _RehearsedTrials:
    """A certifier's first trials, which are cut off after `votes` votes in all.

    The votes are really cast. But the certifier gets a typical model's counts, and asks for its usual looks.
    """

    def __init__(self, certifier: Certifier[Any], voter: Voter, votes: int) -> None:
        """Prepare to time the certifier's trials, until `voter` has classified `votes` noisy images."""
        self.certifier, self.voter, self.wanted, self.done = certifier, voter, votes, 0
        self.random = np.random.default_rng(0)

    def cast(self) -> int:
        """Run trials until the wanted number of noisy images is classified, and return how many were.

        If the certifier asks for none, return the wanted number.
        """
        size = self.voter.group_size
        with suppress(_EnoughVotes):
            for start in range(0, self.wanted, size):
                trials = np.arange(start, start + size) % self.certifier.total
                self.voter.open(
                    [make_ballot(self.certifier, i, i % _IMAGE_COUNT, _STREAM) for i in trials.tolist()]
                )
                shares = self.random.choice(TYPICAL_VOTE_PROBABILITIES, size)
                self.certifier.run(trials, np.zeros_like(trials), partial(self._count_votes, shares))
        # Where no radius is within reach, a certifier casts none.
        return self.done or self.wanted

    def _count_votes(self, shares: np.ndarray, positions: np.ndarray, votes: int) -> np.ndarray:
        """Classify `votes` noisy images in each trial at `positions`, but return simulated class counts.

        `positions` index the open trials, and `shares` holds each one's simulated chance of the right class,
        0. Raise _EnoughVotes once the wanted total of images is reached.
        """
        left = self.wanted - self.done
        cast = min(votes, left)
        counts = self.voter.count(positions[: left // cast], cast)
        self.done += len(counts) * cast
        if len(counts) < len(positions) or self.done == self.wanted:
            raise _EnoughVotes
        simulated = np.zeros_like(counts)
        simulated[:, 0] = self.random.binomial(votes, shares[positions])
        simulated[:, 1] = votes - simulated[:, 0]
        return simulated
