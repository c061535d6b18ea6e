"""PAC-Bayes objectives: what the posterior's training lowers. None of them can make a certificate false.

Each takes a batch's mean loss, the KL already multiplied by `kl_weight`, the size of S, and δ. One that has
an argument `layers` also gets `Posterior.layers()`.
"""

import math

import torch
from torch import Tensor

# The steps of the bisection, and how far it keeps from 0 and 1.
HALVINGS = 40
EDGE = 1e-6


def quadratic(loss: Tensor, kl: Tensor, n: int, delta: float) -> Tensor:
    """Return the paper's objective, (√(loss + c) + √c)² with c = (kl + ln(2√n/δ)) / 2n.

    This closed form lies above the bound of the PAC-Bayes-kl theorem. `loss` is a batch's mean loss, `kl` the
    weighted KL from the prior, `n` the number of training examples, and `delta` the chance that the bound
    fails.
    """
    complexity = (kl + math.log(2 * math.sqrt(n) / delta)) / (2 * n)
    return ((loss + complexity).sqrt() + complexity.sqrt()).square()


def inverse_kl(loss: Tensor, kl: Tensor, n: int, delta: float) -> Tensor:
    """Return the bound of the PAC-Bayes-kl theorem, kl⁻¹(loss, (kl + ln(2√n/δ)) / n), with its gradient.

    kl⁻¹(q, c) is the p above q at which the Bernoulli kl(q‖p) equals c. `loss` is a batch's mean loss, `kl`
    the weighted KL from the prior, `n` the number of training examples, and `delta` the chance that the bound
    fails.
    """
    complexity = (kl.double() + math.log(2 * math.sqrt(n) / delta)) / n
    # The loss is clamped in value only, so that one above 1 is still pushed down.
    q = loss.double() + (loss.double().clamp(EDGE, 1 - 100 * EDGE) - loss).detach()
    with torch.no_grad():
        low, p = q, torch.full_like(q, 1 - EDGE)
        for _ in range(HALVINGS):
            middle = (low + p) / 2
            inside = _bernoulli_kl(q, middle) < complexity
            low, p = torch.where(inside, middle, low), torch.where(inside, p, middle)
        slope = (p - q) / (p * (1 - p))
    # Bisection has no gradient. That of one Newton step from the root is the root's own.
    step = (complexity - _bernoulli_kl(q, p)) / slope
    return (p + step - step.detach()).to(loss.dtype)


def _bernoulli_kl(q: Tensor, p: Tensor) -> Tensor:
    """Return kl(q‖p), the KL divergence of a Bernoulli(q) distribution from a Bernoulli(p) one."""
    return q * (q / p).log() + (1 - q) * ((1 - q) / (1 - p)).log()
