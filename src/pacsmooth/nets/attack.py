"""L2 PGD against a network averaged over fixed noise (SmoothAdv), or against the bare network."""

from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from pacsmooth.nets.modules import Forward
from pacsmooth.runtime.errors import InputError

PASSES_AT_ONCE = 256


def noisy_log_probs(forward: Forward, images: Tensor, noise: Tensor) -> Tensor:
    """Log-probabilities of shape (images, draws, classes), for noise of shape (images, draws, C, H, W)."""
    logits = forward((images[:, None] + noise).flatten(0, 1))
    return F.log_softmax(logits, dim=1).view(*noise.shape[:2], -1)


def of_label(log_probs: Tensor, labels: Tensor) -> Tensor:
    return log_probs.gather(2, labels[:, None, None].expand(-1, log_probs.shape[1], 1)).squeeze(2)


def pgd(
    forward: Forward, images: Tensor, labels: Tensor, noise: Tensor, radius: float | Tensor, steps: int
) -> Tensor:
    """Images within `radius` and within [0, 1] on which the mean softmax of the label is low.

    `forward` should hold its weights detached. `radius` is a number or has the shape (images, 1, 1, 1).
    """
    attacked = images
    for _ in range(steps):
        attacked = attacked.detach().requires_grad_()
        with torch.enable_grad():
            loss = -of_label(noisy_log_probs(forward, attacked, noise), labels).logsumexp(1).sum()
            gradient = (
                torch.autograd.grad(loss, attacked, allow_unused=True)[0] if loss.requires_grad else None
            )
        if gradient is None:
            raise InputError(
                "The model has no gradient with respect to its input, so it cannot be attacked. Remove its "
                "no_grad or detach, or train without the attack: train: {radius: 0}."
            )
        moved = attacked.detach() - images + _direction(gradient) * (2 * radius / steps)
        moved *= (radius / _length(moved).clamp(min=1e-12)).clamp(max=1)
        attacked = (images + moved).clamp_(0, 1)
    return attacked


def _length(images: Tensor) -> Tensor:
    length: Tensor = torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True)
    return length


def _direction(gradient: Tensor) -> Tensor:
    """Unit vectors, or zero. A confident network's gradient is so small that its square would vanish."""
    gradient = gradient.nan_to_num(0, 0, 0)
    gradient = gradient / gradient.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-37)
    return gradient / _length(gradient).clamp(min=1e-12)


class Attack(Protocol):
    """The settings of an attack that estimates a risk."""

    @property
    def radii(self) -> tuple[float, ...]: ...
    @property
    def sigma(self) -> float: ...
    @property
    def steps(self) -> int: ...
    @property
    def noise_draws(self) -> int: ...
    @property
    def votes(self) -> int: ...


def radii_withstood(
    forward: Forward, images: Tensor, labels: Tensor, settings: Attack, source: torch.Generator
) -> Tensor:
    """How many of the increasing radii each image withstands. One that has fallen is not attacked again."""
    withstood = torch.zeros_like(labels)
    standing = torch.arange(len(labels), device=labels.device)
    for radius in settings.radii:
        standing = standing[withstands(forward, images[standing], labels[standing], radius, settings, source)]
        if not len(standing):
            break
        withstood[standing] += 1
    return withstood


def withstands(
    forward: Forward,
    images: Tensor,
    labels: Tensor,
    radius: float,
    settings: Attack,
    source: torch.Generator,
) -> Tensor:
    """Whether each image keeps the most votes for its label under attack. It never waits for the device."""

    def noise(draws: int) -> Tensor:
        empty = images.new_empty(len(images), draws, *images.shape[1:])
        return empty.normal_(generator=source).mul_(settings.sigma)

    attacked = images
    if radius:
        attacked = pgd(forward, images, labels, noise(settings.noise_draws), radius, settings.steps)
    at_once, votes = max(1, PASSES_AT_ONCE // len(images)), []
    with torch.no_grad():
        for done in range(0, settings.votes, at_once):
            noisy = attacked[:, None] + noise(min(at_once, settings.votes - done))
            top, chosen = forward(noisy.flatten(0, 1)).max(1)
            votes.append(chosen.masked_fill(top.isnan(), -1).view(len(images), -1))
    return torch.cat(votes, 1).mode(1).values == labels
