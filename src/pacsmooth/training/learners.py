"""What differs between training a prior and a posterior: the weights of a step, and its objective."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Protocol

import torch
from torch import Tensor, nn

from pacsmooth.nets.composed import Shrinking, bare_network, shrinking_of
from pacsmooth.nets.devices import channels_last
from pacsmooth.nets.modules import Forward, call_with_weights, parameter_paths
from pacsmooth.nets.posterior import Posterior, composed_network
from pacsmooth.settings.sections import PosteriorTraining, Prior, Train
from pacsmooth.training.augment import augment, warp
from pacsmooth.training.batch_norm import frozen_norms, update_statistics

# losses.py and objectives.py say what these functions take.
Loss = Callable[..., Tensor]
Objective = Callable[..., Tensor]


class Learner(Protocol):
    """A Learner is what `Trainer` trains: a prior's network, or a posterior.

    A step calls `begin_step`, the forward passes and `losses` for each part of its batch, then `end_step`.
    """

    @property
    def module(self) -> nn.Module:
        """The module whose parameters the optimiser updates."""

    @property
    def weight_decay(self) -> float:
        """The weight decay that SGD or AdamW applies to the module's parameters."""

    @property
    def shrinking(self) -> Shrinking:
        """The network's first step, which the trainer applies to the clean images to draw less noise."""

    def begin_step(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Prepare the step's weights, and return the images that it trains on."""

    def forward_for_attack(self, noisy: Tensor) -> Forward:
        """Return the function that the attack on these noisy images aims at, with its weights detached."""

    def trained_forward(self, images: Tensor) -> Tensor:
        """Return the logits of noisy images, with gradients by the weights that are trained."""

    def losses(self, log_probs: Tensor, labels: Tensor, train: Train) -> Tensor:
        """Return one loss for each image, given log-probabilities shaped (images, noise draws, classes).

        `train` holds the training settings, including those of the loss.
        """

    def end_step(self, loss: Tensor) -> tuple[Tensor, Tensor]:
        """Complete the gradients, given the batch's mean loss, and return the objective and the KL."""


class PriorLearner:
    """A PriorLearner trains an ordinary network, the prior's mean, on its loss alone."""

    def __init__(
        self, network: nn.Module, settings: Prior, loss: Loss, in_channels_last: bool = False
    ) -> None:
        """Prepare to train `network`, which becomes the mean of the PAC-Bayes prior, on a per-image `loss`.

        `settings` give the augmentation, the weight decay and the handling of BatchNorm. With
        `in_channels_last`, the images come in the memory layout in which convolutions are fastest.
        """
        self.module, self.settings, self.weight_decay = network, settings, settings.weight_decay
        # A rehearsal has no images to settle `auto` by, and then augments nothing.
        self._flip, self._warp = settings.flip is True, 0 if settings.warp == "auto" else settings.warp
        self._paths, self._loss = parameter_paths(network), loss
        self._in_channels_last = in_channels_last
        self._frozen_norms, self.shrinking = list(frozen_norms(network)), shrinking_of(network)

    def begin_step(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Return the images after the random crops, flips and warps that the settings ask for."""
        images = augment(images, self.settings.crop_padding, self._flip, generator)
        return warp(images, self._warp, generator)

    def forward_for_attack(self, noisy: Tensor) -> Forward:
        """Return the network as a function in eval mode, with detached weights, for the attack to aim at.

        Under `regather`, BatchNorm's statistics are first set to those of these noisy images.
        """
        # Statistics from under dropout make another network, and attacks on that one miss the real one.
        if self.settings.regather:
            update_statistics(self.module, noisy)
        fixed = {name: weight.detach() for name, weight in bare_network(self.module).named_parameters()}
        return partial(call_with_weights, self.module.eval(), self._paths, fixed)

    def trained_forward(self, images: Tensor) -> Tensor:
        """Return the logits in training mode, in which only frozen BatchNorm layers stay in eval mode."""
        self.module.train()
        for layer in self._frozen_norms:
            layer.eval()
        logits: Tensor = self.module(channels_last(images) if self._in_channels_last else images)
        return logits

    def losses(self, log_probs: Tensor, labels: Tensor, train: Train) -> Tensor:
        """Return each image's training loss, from log-probabilities shaped (images, noise draws, classes).

        The probabilities get no floor. `train` holds the loss's settings.
        """
        return self._loss(log_probs, labels, train, 0, **train.loss_settings)

    def end_step(self, loss: Tensor) -> tuple[Tensor, Tensor]:
        """Return the batch's loss as the objective, and a KL of zero. The gradients are complete already."""
        return loss, torch.zeros_like(loss)


class PosteriorLearner:
    """A PosteriorLearner trains a posterior on a PAC-Bayes objective, with one draw of the weights a step.

    `n` is the size of the sample S.
    """

    weight_decay = 0.0

    def __init__(
        self, posterior: Posterior, settings: PosteriorTraining, n: int, loss: Loss, objective: Objective
    ) -> None:
        """Prepare to train a distribution over weights on a PAC-Bayes `objective`, for a set of `n` examples.

        `loss` gives a loss for each image, and `objective` takes (mean loss, weighted KL from the prior, n,
        δ).
        """
        self.module, self.settings, self.n = posterior, settings, n
        self._loss, self._objective = loss, objective
        self.shrinking = shrinking_of(composed_network(posterior))
        self._reads_layers = "layers" in inspect.signature(objective).parameters

    def begin_step(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Draw the step's weights from the posterior, and return the images unchanged."""
        self._draw = self.module.sample(generator)
        # The parts of a batch add their gradients here, and `end_step` carries the sum to mean and rho.
        self._weights = self._draw.detach().requires_grad_()
        return images

    def forward_for_attack(self, noisy: Tensor) -> Forward:
        """Return the network as a function under this step's sampled weights, detached, for the attack.

        `noisy` is only an example of the images that the function will get.
        """
        return self.module.bind(self._weights.detach(), noisy)

    def trained_forward(self, images: Tensor) -> Tensor:
        """Return the logits under the weights that `begin_step` sampled, with gradients by those weights."""
        return self.module.forward(images, self._weights)

    def losses(self, log_probs: Tensor, labels: Tensor, train: Train) -> Tensor:
        """Return each image's loss with probabilities clamped at p_min, divided by ln(1/p_min).

        The division brings the cross-entropy into [0, 1], as the PAC-Bayes-kl theorem needs.
        """
        p_min = self.settings.p_min
        return self._loss(log_probs, labels, train, p_min, **train.loss_settings) / math.log(1 / p_min)

    def end_step(self, loss: Tensor) -> tuple[Tensor, Tensor]:
        """Backpropagate the PAC-Bayes objective of the batch's mean `loss`, and return (objective, KL).

        The gradients reach the parameters of the posterior's means and standard deviations.
        """
        assert self._weights.grad is not None
        # The added term is 0, and gives the loss the gradient by the draw that the parts have summed.
        loss = loss + ((self._draw - self._draw.detach()) * self._weights.grad).sum()
        kl = self.module.kl()
        layers = {"layers": self.module.layers()} if self._reads_layers else {}
        objective = self._objective(loss, self.settings.kl_weight * kl, self.n, self.settings.delta, **layers)
        torch.autograd.backward(objective)
        return objective.detach(), kl.detach()
