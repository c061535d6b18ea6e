"""Training losses. Each gives one loss for each image, from log-probabilities of (images, draws, classes).

`p_min` is 0 for the prior. For the posterior, a loss should stay below ln(1/p_min), by which it is divided.
"""

import math

from torch import Tensor

from pacsmooth.nets.attack import of_label
from pacsmooth.settings.sections import Train

ENTROPY_WEIGHT = 0.5


def cross_entropy(log_probs: Tensor, labels: Tensor, train: Train, p_min: float) -> Tensor:
    """Return each image's cross-entropy, averaged over its noise draws, with probabilities clamped at p_min.

    `log_probs` has the shape (images, draws, classes). If λ = `train.consistency` is not 0, the consistency
    terms of Jeong and Shin (2020) are added: λ·mean KL(p̄‖pᵢ) + 0.5·H(p̄), where pᵢ is the softmax on one
    draw and p̄ is the mean of those.
    """
    losses = -of_label(log_probs, labels).clamp(min=math.log(p_min) if p_min else -math.inf).mean(1)
    if train.consistency:
        log_mean = log_probs.logsumexp(1) - math.log(log_probs.shape[1])
        mean = log_mean.exp()
        disagreement = (mean * (log_mean - log_probs.mean(1))).sum(1)
        losses = losses + train.consistency * disagreement - ENTROPY_WEIGHT * (mean * log_mean).sum(1)
    return losses
