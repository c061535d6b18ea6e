"""L2 PGD against a network averaged over fixed noise (SmoothAdv), or against the bare network."""

from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from pacsmooth.nets.composed import ComposedNetwork, shrinking_of
from pacsmooth.nets.modules import Forward
from pacsmooth.runtime.errors import InputError

# The most forward passes in one batch of the votes that judge an attack, or of an export's attack.
PASSES_AT_ONCE = 256


def noisy_log_probs(forward: Forward, images: Tensor, noise: Tensor) -> Tensor:
    """Return the network's log-probabilities on noisy copies of the images, as (images, draws, classes).

    `noise` has the shape (images, draws, C, H, W).
    """
    logits = forward((images[:, None] + noise).flatten(0, 1))
    return F.log_softmax(logits, dim=1).view(*noise.shape[:2], -1)


def of_label(log_probs: Tensor, labels: Tensor) -> Tensor:
    """Return the (images, draws) log-probabilities of each image's label, out of (images, draws, classes)."""
    return log_probs.gather(2, labels[:, None, None].expand(-1, log_probs.shape[1], 1)).squeeze(2)


def pgd(
    forward: Forward, images: Tensor, labels: Tensor, noise: Tensor, radius: float | Tensor, steps: int
) -> Tensor:
    """Return the images after `steps` steps of SmoothAdv's L2 PGD attack (Salman et al., 2019).

    The attack lowers the label's softmax, averaged over the fixed `noise` of shape (images, draws, C, H, W).
    Each image stays in [0, 1] and within `radius`, which is a number or has the shape (images, 1, 1, 1).
    `forward` should hold its weights detached.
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
        change = attacked.detach() - images + _unit_vectors(gradient) * (2 * radius / steps)
        change *= (radius / _l2_norms(change).clamp(min=1e-12)).clamp(max=1)
        attacked = (images + change).clamp_(0, 1)
    return attacked


def _l2_norms(images: Tensor) -> Tensor:
    """Return each image's L2 norm, in the shape (images, 1, 1, 1)."""
    length: Tensor = torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True)
    return length


def _unit_vectors(gradient: Tensor) -> Tensor:
    """Scale each image's gradient to an L2 norm of 1. Values that are not finite count as 0, and 0 stays 0.

    The largest value is first brought to 1, since the square of a confident network's gradient would vanish.
    """
    gradient = gradient.nan_to_num(0, 0, 0)
    gradient = gradient / gradient.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-37)
    return gradient / _l2_norms(gradient).clamp(min=1e-12)


class _AttackSettings(Protocol):
    """These are the settings that an attack which estimates a risk reads."""

    @property
    def radii(self) -> tuple[float, ...]:
        """The L2 radii to attack at, in increasing order, for pixels in [0, 1]."""

    @property
    def sigma(self) -> float:
        """The standard deviation of the Gaussian noise on each pixel."""

    @property
    def steps(self) -> int:
        """The number of PGD steps in one attack."""

    @property
    def noise_draws(self) -> int:
        """The number of noisy copies of an image over which the attack averages the softmax."""

    @property
    def votes(self) -> int:
        """The number of noisy copies of an attacked image whose predictions vote on its class."""


def attack_through_shrinking(
    network: ComposedNetwork,
    images: Tensor,
    labels: Tensor,
    settings: _AttackSettings,
    radius: float,
    source: torch.Generator,
) -> Tensor:
    """Return the images after PGD at this L2 radius, under pairs of opposite noise vectors from `source`.

    If the network shrinks its images, the shrunk ones are attacked. Each block of the whole image then gets
    its average's change, which multiplies the change's norm by the blocks' side.
    """
    if not radius:
        return images
    shrink = shrinking_of(network)
    block, shrunk = shrink.block, shrink(images)
    noise = torch.randn(len(images), settings.noise_draws // 2, *shrunk.shape[1:], generator=source)
    noise = torch.cat([noise, -noise], 1) * (settings.sigma / block)
    change = pgd(network, shrunk, labels, noise, radius / block, settings.steps) - shrunk
    edges = (0, images.shape[3] % block, 0, images.shape[2] % block)
    return (images + F.pad(F.interpolate(change, scale_factor=block), edges)).clamp_(0, 1)


def count_radii_withstood(
    forward: Forward, images: Tensor, labels: Tensor, settings: _AttackSettings, source: torch.Generator
) -> Tensor:
    """Return, for each image, at how many of the increasing `settings.radii` its class survives PGD.

    The class is the most frequent prediction on noisy copies, with noise from `source`. An image that is
    misclassified at one radius is not attacked at the larger ones.
    """
    withstood = torch.zeros_like(labels)
    unbroken = torch.arange(len(labels), device=labels.device)
    for radius in settings.radii:
        unbroken = unbroken[
            withstands_attack(forward, images[unbroken], labels[unbroken], radius, settings, source)
        ]
        if not len(unbroken):
            break
        withstood[unbroken] += 1
    return withstood


def withstands_attack(
    forward: Forward,
    images: Tensor,
    labels: Tensor,
    radius: float,
    settings: _AttackSettings,
    source: torch.Generator,
) -> Tensor:
    """Attack each image with PGD at this L2 radius, and return whether its label still gets the most votes.

    A vote is the prediction on one copy of the attacked image, with fresh Gaussian noise from `source`.
    Nothing here waits for the device.
    """

    def noise(draws: int) -> Tensor:
        """Draw Gaussian noise of the shape (images, draws, C, H, W)."""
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
