"""Dividing the training set into the prior's share and the sample S."""

import numpy as np

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream

# With fewer, even a perfect classifier's bound is above one half.
FEWEST_EXAMPLES = 10


def split_examples(
    count: int, seed: int, share: float, tuning_examples: int
) -> tuple[np.ndarray, np.ndarray]:
    """Both come from one permutation that never looks at the examples, so ablations are paired.

    Tuning takes the start of that permutation for S, which is in the prior's share of every real run.
    """
    order = Stream(("split", seed)).permutation(count)
    edge = round(share * count)
    prior, sample = order[tuning_examples:edge], order[:tuning_examples] if tuning_examples else order[edge:]
    if len(sample) < FEWEST_EXAMPLES:
        raise InputError(
            f"Too few examples for a useful bound: S has {len(sample)} of the {count} training examples, and "
            f"needs at least {FEWEST_EXAMPLES} (thousands for a tight bound). Add data, or lower prior.share."
        )
    if share and len(prior) < 2:
        raise InputError(
            f"Too few examples to train the prior: {len(prior)}. Raise prior.share, or lower tuning_examples."
        )
    return np.sort(prior), np.sort(sample)
