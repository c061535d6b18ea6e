"""What differs between training a prior and a posterior: the weights of a step, and its objective."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Protocol

import torch
from torch import Tensor, nn

from pacsmooth.nets.composed import bare_network
from pacsmooth.nets.modules import Forward, call_with, weight_slots
from pacsmooth.nets.posterior import Posterior
from pacsmooth.settings.sections import PosteriorTraining, Prior, Train
from pacsmooth.training.augment import augment, warp
from pacsmooth.training.batch_norm import frozen_norms, gather

# See losses.py and objectives.py.
Loss = Callable[..., Tensor]
Objective = Callable[..., Tensor]


class Learner(Protocol):
    """A step calls `begin`, then the forward passes and `losses` for each part of its batch, then `end`."""

    @property
    def module(self) -> nn.Module: ...

    @property
    def weight_decay(self) -> float: ...

    def begin(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Prepare the step's weights, and return the images that it trains on."""

    def attacked(self, noisy: Tensor) -> Forward:
        """The network that the attack on these noisy images aims at, with its weights detached."""

    def trained_forward(self, images: Tensor) -> Tensor: ...

    def losses(self, log_probs: Tensor, labels: Tensor, train: Train) -> Tensor: ...

    def end(self, loss: Tensor) -> tuple[Tensor, Tensor]:
        """Complete the gradients, given the batch's mean loss. Return the objective and the KL."""


class PriorLearner:
    def __init__(self, network: nn.Module, settings: Prior, loss: Loss) -> None:
        self.module, self.settings, self.weight_decay = network, settings, settings.weight_decay
        self._slots, self._loss = weight_slots(network), loss
        self._frozen_norms = list(frozen_norms(network))

    def begin(self, images: Tensor, generator: torch.Generator) -> Tensor:
        images = augment(images, self.settings.crop_padding, self.settings.flip, generator)
        return warp(images, self.settings.warp, generator)

    def attacked(self, noisy: Tensor) -> Forward:
        # Statistics from under dropout make another network, and attacks on that one miss the real one.
        if self.settings.regather:
            gather(self.module, noisy)
        fixed = {name: weight.detach() for name, weight in bare_network(self.module).named_parameters()}
        return partial(call_with, self.module.eval(), self._slots, fixed)

    def trained_forward(self, images: Tensor) -> Tensor:
        self.module.train()
        for layer in self._frozen_norms:
            layer.eval()
        logits: Tensor = self.module(images)
        return logits

    def losses(self, log_probs: Tensor, labels: Tensor, train: Train) -> Tensor:
        return self._loss(log_probs, labels, train, 0, **train.loss_settings)

    def end(self, loss: Tensor) -> tuple[Tensor, Tensor]:
        return loss, torch.zeros_like(loss)


class PosteriorLearner:
    """One weight draw a step, under a PAC-Bayes objective."""

    weight_decay = 0.0

    def __init__(
        self, posterior: Posterior, settings: PosteriorTraining, n: int, loss: Loss, objective: Objective
    ) -> None:
        self.module, self.settings, self.n = posterior, settings, n
        self._loss, self._objective = loss, objective
        self._reads_layers = "layers" in inspect.signature(objective).parameters

    def begin(self, images: Tensor, generator: torch.Generator) -> Tensor:
        self._draw = self.module.sample(generator)
        # The parts of a batch add their gradients here, and `end` carries the sum on to mean and rho.
        self._weights = self._draw.detach().requires_grad_()
        return images

    def attacked(self, noisy: Tensor) -> Forward:
        return self.module.bind(self._weights.detach(), noisy)

    def trained_forward(self, images: Tensor) -> Tensor:
        return self.module.forward(images, self._weights)

    def losses(self, log_probs: Tensor, labels: Tensor, train: Train) -> Tensor:
        p_min = self.settings.p_min
        return self._loss(log_probs, labels, train, p_min, **train.loss_settings) / math.log(1 / p_min)

    def end(self, loss: Tensor) -> tuple[Tensor, Tensor]:
        assert self._weights.grad is not None
        loss = loss + ((self._draw - self._draw.detach()) * self._weights.grad).sum()
        kl = self.module.kl()
        layers = {"layers": self.module.layers()} if self._reads_layers else {}
        objective = self._objective(loss, self.settings.kl_weight * kl, self.n, self.settings.delta, **layers)
        torch.autograd.backward(objective)
        return objective.detach(), kl.detach()
