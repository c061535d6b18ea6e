"""The KL divergence between posterior and prior, as the bound takes it: whole, and in float64."""

import math

import numpy as np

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
