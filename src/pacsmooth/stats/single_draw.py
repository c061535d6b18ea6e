"""One draw from a Gaussian posterior, and what it costs in the single-draw PAC-Bayes bound."""

import numpy as np
from scipy.special import ndtri

from pacsmooth.runtime.streams import Stream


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
