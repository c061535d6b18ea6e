"""L2 PGD against a network averaged over fixed noise (SmoothAdv), or against the bare network."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from pacsmooth.runtime.errors import InputError

Forward = Callable[[Tensor], Tensor]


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
