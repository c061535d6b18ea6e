"""The KL divergence between posterior and prior, as the bound takes it: whole, and in float64."""

import math

import numpy as np
from scipy.special import ndtri

from pacsmooth.runtime.streams import Stream

_CHUNK = 2**20


def gaussian_kl(mean: np.ndarray, std: np.ndarray, prior_mean: np.ndarray, prior_std: float) -> float:
    """KL(N(mean, std²) ‖ N(prior_mean, prior_std²)) for flat arrays; infinite for a broken posterior."""
    total = 0.0
    for start in range(0, len(mean), _CHUNK):
        part = slice(start, start + _CHUNK)
        with np.errstate(all="ignore"):
            shift = (mean[part].astype(np.float64) - prior_mean[part]) / prior_std
            log_ratio = np.log(std[part].astype(np.float64) / prior_std)
            total += 0.5 * float(np.sum(shift**2 + np.expm1(2 * log_ratio) - 2 * log_ratio))
    # The last factor outweighs the rounding error of the sum.
    return max(total, 0.0) * (1 + 1e-12) if math.isfinite(total) else math.inf


# One draw from a Gaussian posterior, and what it costs in the single-draw PAC-Bayes bound.


def draw_weights(mean: np.ndarray, std: np.ndarray, stream: Stream) -> np.ndarray:
    """One draw in float64. It is the same on every machine, so that anyone can repeat it."""
    cells = np.frombuffer(stream.entropy(8 * mean.size), "<u8") >> 12
    return np.asarray(mean + std * ndtri((cells + 0.5) / 2**52).reshape(mean.shape))


def log_density_ratio(
    weights: np.ndarray, mean: np.ndarray, std: np.ndarray, prior_mean: np.ndarray, prior_std: float
) -> float:
    """ln(Q(W)/Q⁰(W)). Its mean over draws is the KL, but one draw may cost more, or less than 0."""
    std = std.astype(np.float64)
    under_prior, under_posterior = (weights - prior_mean) / prior_std, (weights - mean) / std
    terms = (under_prior**2 - under_posterior**2) / 2 - np.log(std / prior_std)
    # The last term outweighs the rounding error.
    return float(terms.sum() + 1e-12 * (np.abs(terms).sum() + terms.size))
