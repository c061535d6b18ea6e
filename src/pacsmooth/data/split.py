"""Dividing the examples, group by group, into the prior's share and the sample S."""

import numpy as np

from pacsmooth.data.groups.groups import group_places
from pacsmooth.runtime.arrays import Arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.split import Split


def split_of(train: int, test: int, split: Split, groups: np.ndarray | None = None) -> Arrays:
    """The indices of the prior's `share`, of the `sample` S, and of any that are `spared` from both.

    The test part's examples are numbered after those of the training part. Without `groups`, each is its own.
    """
    groups = np.arange(train + test) if groups is None else groups
    pool, keys = random_keys(train, test, split)
    if not split.unseen:
        return _of_training_part(group_places(groups[pool], keys), split)
    seen = np.arange(pool[0])
    is_new = ~np.isin(groups[pool], groups[seen])
    is_spared = np.zeros(len(pool), bool)
    is_spared[is_new] = group_places(groups[pool][is_new], keys[is_new]) < split.spared
    return {"share": seen, "sample": pool[~is_spared], "spared": pool[is_spared]}


def random_keys(train: int, test: int, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """The examples that S is taken from, and each one's place in the permutation that splits and orders them.

    It never looks at the examples, so ablations are paired.
    """
    pool = np.arange(train, train + test) if split.unseen and test else np.arange(train)
    return pool, np.argsort(Stream(("split", split.seed)).permutation(len(pool)))


def _of_training_part(places: np.ndarray, split: Split) -> Arrays:
    """Tuning takes the first places for S. They are in the prior's share of every real run."""
    tuning, edge = split.tuning_examples, round(split.share * (places.max() + 1))
    share = np.flatnonzero((tuning <= places) & (places < edge))
    if split.share and len(share) < 2:
        raise InputError(
            f"Too few examples to train the prior: {len(share)}. Raise prior.share, or lower tuning_examples."
        )
    return {"share": share, "sample": np.flatnonzero(places < tuning if tuning else places >= edge)}
