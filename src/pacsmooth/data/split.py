"""Dividing the training set into the prior's share and the sample S."""

import numpy as np

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.stages import Split

# With fewer, even a perfect classifier's bound is above one half.
FEWEST_EXAMPLES = 10


def split_of(train: int, test: int, split: Split) -> dict[str, np.ndarray]:
    """The indices of the prior's `share`, of the `sample` S, and of any that are `spared` from both.

    The test part's examples are numbered after those of the training part.
    """
    if not split.unseen:
        share, sample = split_examples(train, split.seed, split.share, split.tuning_examples)
        return {"share": share, "sample": sample}
    seen = train if test else 0
    order = seen + Stream(("split", split.seed)).permutation(test or train)
    if len(order) - split.spared < FEWEST_EXAMPLES:
        raise InputError(
            f"Too few examples for a useful bound: {len(order)} are unseen, {split.spared} are spared, "
            f"and at least {FEWEST_EXAMPLES} must be left. Add data."
        )
    return {
        "share": np.arange(seen),
        "sample": np.sort(order[split.spared :]),
        "spared": np.sort(order[: split.spared]),
    }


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
