"""A few seconds of training and voting with one network, on random images, to check and time a device."""

import copy
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from pacsmooth.certifying.voting import Ballot, Voter
from pacsmooth.nets.architectures import Shape
from pacsmooth.nets.devices import CPU, device_name, inference, to_device, unit_range
from pacsmooth.nets.posterior import Posterior
from pacsmooth.planning.rates import Rates
from pacsmooth.planning.work import passes_an_image
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.fields import Precision
from pacsmooth.settings.sections import PosteriorTraining, Prior, Train
from pacsmooth.settings.stored import narrowed
from pacsmooth.training.learners import Learner, PosteriorLearner, PriorLearner
from pacsmooth.training.losses import cross_entropy
from pacsmooth.training.objectives import quadratic
from pacsmooth.training.trainer import Trainer

SECONDS = 1.0
SIGMA, BALLOTS, VOTES = 0.5, 4, 128
# Two honest devices differ by this many standard errors about once in a hundred million classes.
DEVIATIONS = 6
LOGIT_TOLERANCE = 1e-3
_STREAM = Stream(("preflight",))
_CURE = "Try another build of torch, or another node: this one cannot be trusted."


class Rehearsal:
    def __init__(self, network: nn.Module, shape: Shape, train: Train, precision: Precision) -> None:
        network.eval()
        self.network, self.train, self.precision = network, train, precision
        self.images = np.random.default_rng(0).integers(256, size=(train.batch_size, *shape), dtype=np.uint8)
        self._spread_votes()

    def rates(self, device: torch.device) -> Rates:
        voter = self._voter(device, self.precision)
        vote = _seconds_each(lambda: self._votes(voter, voter.group_size).sum())
        return Rates(self._training_rate(device), vote)

    def compare_with_cpu(self, device: torch.device) -> None:
        reference, logits = self._logits(CPU), self._logits(device)
        if not (gap := float((logits - reference).abs().max())) <= LOGIT_TOLERANCE * self._logit_scale:
            raise InputError(f"Logits on {device_name(device)} differ from the CPU's by {gap:.2g}. {_CURE}")
        # Each device draws its own noise, so the shares agree only within their sampling error.
        on_cpu, here = (self._votes(self._voter(each, "float32"), BALLOTS).sum(0) for each in (CPU, device))
        # Where the noise hardly moves the logits, rounding decides the votes.
        follows_noise = reference.std(0).max() > LOGIT_TOLERANCE * self._logit_scale
        if follows_noise and (np.abs(here - on_cpu) > DEVIATIONS * np.sqrt(here + on_cpu)).any():
            raise InputError(f"The shares of votes on {device_name(device)} differ from the CPU's. {_CURE}")

    def _spread_votes(self) -> None:
        """An untrained network gives one class every vote, whatever the noise. Centre its logits."""
        logits = self._logits(CPU)
        self._logit_scale = float(logits.abs().max())
        if biases := [bias for bias in self.network.parameters() if bias.shape == logits.shape[1:]]:
            with torch.no_grad():
                biases[-1].sub_(logits.mean(0))

    def _logits(self, device: torch.device) -> torch.Tensor:
        noise = np.random.default_rng(1).normal(0, SIGMA, (16, *self.images.shape[1:])).astype(np.float32)
        noisy = unit_range(to_device(self.images[:1], device)) + to_device(noise, device)
        with inference(device, "float32"):
            logits: torch.Tensor = copy.deepcopy(self.network).to(device)(noisy)
        return logits.cpu()

    def _voter(self, device: torch.device, precision: Precision) -> Voter:
        posterior = Posterior(self.network)
        posterior.fix(
            posterior.prior_mean, torch.zeros_like(posterior.prior_mean)
        )  # One network on any device.
        return Voter(posterior, self.images, SIGMA, device, precision)

    def _votes(self, voter: Voter, ballots: int) -> np.ndarray:
        voter.open(
            [Ballot(0, _STREAM.child("weights", i), _STREAM.child("noise", i)) for i in range(ballots)]
        )
        return voter.count(np.arange(ballots), VOTES)

    def _training_rate(self, device: torch.device) -> float:
        """Takes steps with a prior, and times them with a posterior. A CPU gets a smaller step."""
        train = self.train
        if device == CPU:
            train = narrowed(train, batch_size=min(16, train.batch_size), steps=1)
        images = to_device(self.images[: train.batch_size], device)
        batch = torch.arange(len(images), device=device)

        def stepping(learner: Learner, descent: Prior | PosteriorTraining) -> Callable[[], float]:
            learner.module.to(device)
            trainer = Trainer(learner, images, torch.zeros_like(batch), train, descent, _STREAM)

            def step() -> float:
                if not trainer.step(batch).isfinite().all():
                    raise InputError(f"A training step on {device_name(device)} is not finite. {_CURE}")
                return len(images) * passes_an_image(train)

            return step

        prior, posterior = Prior(learning_rate=1e-9), PosteriorTraining(learning_rate=1e-9)
        stepping(PriorLearner(copy.deepcopy(self.network), prior, cross_entropy), prior)()
        learner = PosteriorLearner(Posterior(self.network), posterior, 1000, cross_entropy, quadratic)
        return _seconds_each(stepping(learner, posterior))


def _seconds_each(work: Callable[[], float]) -> float:
    """`work` waits for its device, and returns how much it did. Its first call is a warm-up."""
    work()
    start, done = time.perf_counter(), work()
    while time.perf_counter() - start < SECONDS:
        done += work()
    return (time.perf_counter() - start) / float(done)
