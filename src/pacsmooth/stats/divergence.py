"""How far a Gaussian posterior lies from its prior, as the bounds take it: unscaled, and in float64.

The PAC-Bayes bound takes the KL divergence. The bound for one draw takes that draw's log density ratio.
"""

import math

import numpy as np
from scipy.special import ndtri

from pacsmooth.runtime.streams import Stream

_WEIGHTS_PER_CHUNK = 2**20


def gaussian_kl(mean: np.ndarray, std: np.ndarray, prior_mean: np.ndarray, prior_std: float) -> float:
    """Return the KL divergence of the posterior N(mean, std²) from the prior N(prior_mean, prior_std²).

    The arrays are flat, with one entry for each independent weight. The result is rounded up. It is infinite
    if the posterior is broken, as by a NaN.
    """
    total = 0.0
    for start in range(0, len(mean), _WEIGHTS_PER_CHUNK):
        part = slice(start, start + _WEIGHTS_PER_CHUNK)
        with np.errstate(all="ignore"):
            shift = (mean[part].astype(np.float64) - prior_mean[part]) / prior_std
            log_ratio = np.log(std[part].astype(np.float64) / prior_std)
            total += 0.5 * float(np.sum(shift**2 + np.expm1(2 * log_ratio) - 2 * log_ratio))
    # The last factor outweighs the rounding error of the sum.
    return max(total, 0.0) * (1 + 1e-12) if math.isfinite(total) else math.inf


def draw_weights(mean: np.ndarray, std: np.ndarray, stream: Stream) -> np.ndarray:
    """Return one float64 draw from N(mean, std²), made by inverting the normal CDF on the stream's bits.

    The draw is the same on every machine, so that anyone can repeat it.
    """
    cells = np.frombuffer(stream.entropy(8 * mean.size), "<u8") >> 12
    return np.asarray(mean + std * ndtri((cells + 0.5) / 2**52).reshape(mean.shape))


def log_density_ratio(
    weights: np.ndarray, mean: np.ndarray, std: np.ndarray, prior_mean: np.ndarray, prior_std: float
) -> float:
    """Return ln(Q(W)/Q⁰(W)) for the drawn `weights` W, rounded up.

    Q is the posterior N(mean, std²), and Q⁰ is the prior N(prior_mean, prior_std²). The ratio takes the KL's
    place in the theorem of Rivasplata et al. (2020): see "One draw of the posterior". Its mean over draws is
    the KL, but for one draw it may be larger, or negative.
    """
    std = std.astype(np.float64)
    under_prior, under_posterior = (weights - prior_mean) / prior_std, (weights - mean) / std
    terms = (under_prior**2 - under_posterior**2) / 2 - np.log(std / prior_std)
    # The last term outweighs the rounding error.
    return float(terms.sum() + 1e-12 * (np.abs(terms).sum() + terms.size))
