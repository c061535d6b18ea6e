"""Dividing the examples, group by group, into the prior's share and the sample S.

An example is an index, and the test part's examples are numbered after those of the training part. The *pool*
is the set of examples that S is taken from. docs/certificate.md has the proofs, from "Groups" on.
"""

import numpy as np
from numpy.typing import ArrayLike

from pacsmooth.data.groups.groups import Groups, group_ranks
from pacsmooth.runtime.arrays import Arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.split import Split

# A sample by image that was not kept from training is of use if at most this share of it was trained on.
_MOST_FORFEITED = 0.1


def split_by_group(
    train_size: int, test_size: int, settings: Split, ids: np.ndarray | None = None, inherited: ArrayLike = ()
) -> Arrays:
    """Split the examples by random groups, into indices to train on ("share") and to bound on ("sample").

    "share" trains the mean of the PAC-Bayes prior. Test examples are numbered after the training examples.
    `ids` gives each example's group, and without it each example is a group. The starting weights have seen
    the `inherited` examples, so their groups go into "share". Under `settings.unseen` the weights are already
    trained: "sample" comes from the test set, or all the data if there is none, "share" is all before that,
    and "spared" lists the examples set aside to choose the noise level or the number of trials.
    """
    ids = np.arange(train_size + test_size) if ids is None else ids
    pool, ranks = pool_and_ranks(train_size, test_size, settings)
    is_inherited = np.isin(ids[pool], ids[np.asarray(inherited, np.int64)])
    if not settings.unseen:
        inherited_first = ranks - len(pool) * is_inherited
        return _split_training_part(group_ranks(ids[pool], inherited_first), is_inherited, settings)
    seen = np.arange(pool[0])
    is_new = ~np.isin(ids[pool], ids[seen]) & ~is_inherited
    is_reserved = np.zeros(len(pool), bool)
    is_reserved[is_new] = group_ranks(ids[pool][is_new], ranks[is_new]) < settings.spared
    return {"share": seen, "sample": pool[~is_reserved], "spared": pool[is_reserved]}


def split_for_both_readings(
    train_size: int, test_size: int, settings: Split, groups: Groups, inheritance: Arrays
) -> Arrays:
    """Return the example indices to train the prior on ("share"), and to bound on ("sample", "by_image").

    The first two are split by whole groups of related images. "by_image" is a second sample that ignores the
    groups, and is absent where "sample" serves as one. A prior that is trained here gets none of it in
    "share". `inheritance` indexes the examples that the starting weights saw ("inherited"), and those that a
    sample by image must omit ("biased").
    """
    inherited = inheritance.get("inherited", ())
    split = split_by_group(train_size, test_size, settings, groups.ids, inherited)
    untuned_settings = settings.model_copy(update={"tuning_examples": 0})
    untuned = split_by_group(train_size, test_size, untuned_settings, groups.ids, inherited)
    order = order_by_image(train_size, test_size, settings, groups, inheritance)
    if order is None:
        return split
    if settings.unseen:
        return split | {"by_image": order}
    by_image = order[: len(np.unique(groups.ids[untuned["sample"]]))]
    if settings.tuning_examples:  # A tuning run sees neither sample of a real run.
        split = {part: np.setdiff1d(examples, by_image) for part, examples in split.items()}
        by_image = order[np.isin(order, np.setdiff1d(untuned["share"], by_image))][
            -settings.tuning_examples :
        ]
    return split | {"share": np.setdiff1d(split["share"], by_image), "by_image": by_image}


def order_by_image(
    train_size: int, test_size: int, settings: Split, groups: Groups, inheritance: Arrays
) -> np.ndarray | None:
    """Return example indices in the order in which to take them for a random sample that ignores `groups`.

    The result is None if the sample that is split by group is already such a sample. The order goes by
    position alone, since a split by group may give training a whole hard cluster. For the same reason it
    includes a test set that was held back by group. It omits the "biased" examples of `inheritance`: those
    that the starting weights saw, and those that their split kept unseen by group.
    """
    biased, has_groups = inheritance.get("biased", ()), len(np.unique(groups.ids)) < len(groups.ids)
    if not has_groups and np.array_equal(biased, inheritance.get("inherited", ())):
        return None
    order, pool_ranks = pool_and_ranks(train_size, test_size, settings)
    if not settings.unseen:
        # The training part keeps the split's order, whose end is S, so most images of S are in both samples.
        count = len(divided_by_group(train_size, test_size, settings, groups)) if has_groups else train_size
        ranks = Stream(("split by image", settings.seed)).permutation(count)
        ranks[:train_size] = np.sort(ranks[:train_size])[pool_ranks]
        order = np.argsort(-ranks)
    return order[~np.isin(order, biased)]


def divided_by_group(train_size: int, test_size: int, settings: Split, groups: Groups) -> np.ndarray:
    """Return the indices of the examples that pacsmooth itself splits by whole groups of related images.

    Those are the training set, and the test set if it was held back from the same data. Under
    `settings.unseen`, for weights that are already trained, they are just the test set if there is one.
    """
    if settings.unseen:
        return pool_and_ranks(train_size, test_size, settings)[0]
    return np.arange(train_size + test_size if groups.held_back else train_size)


def sample_by_image_after_training(ids: np.ndarray, pool: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
    """Return a sample of the example indices `pool` that ignores groups, for weights already trained.

    `ids` gives every example's group, and `is_seen` whether the weights saw it. Images that are alone in
    their group were split by position, so the sample takes the unseen ones. It adds the same fraction of the
    other images, of which the seen ones count as errors. If those are over a tenth of the sample, it is
    empty.
    """
    is_single = np.bincount(ids)[ids[pool]] == 1
    singles, related = pool[is_single & ~is_seen[pool]], pool[~is_single]
    count = round(len(related) * len(singles) / max(1, is_single.sum()))
    sample = np.union1d(singles, related[Stream(("after training",)).permutation(len(related))[:count]])
    return sample if is_seen[sample].sum() <= _MOST_FORFEITED * len(sample) else sample[:0]


def pool_and_ranks(train_size: int, test_size: int, settings: Split) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the examples that a bound may be computed on, and their ranks in a random order.

    They are the training set, or under `settings.unseen` any test set, which is numbered after it. The order
    depends only on the seed and the number of examples, so that ablations are paired.
    """
    takes_test_part = settings.unseen and test_size
    pool = np.arange(train_size, train_size + test_size) if takes_test_part else np.arange(train_size)
    return pool, np.argsort(Stream(("split", settings.seed)).permutation(len(pool)))


def _split_training_part(ranks: np.ndarray, is_inherited: np.ndarray, settings: Split) -> Arrays:
    """Return the indices of the examples to train the prior on ("share"), and to bound on ("sample").

    `ranks` gives the random rank of each example's group, starting with the groups that the starting weights
    saw (`is_inherited`). "share" takes the early ranks, and "sample" the rest. With
    `settings.tuning_examples`, "sample" is instead that many groups just after the inherited ones, so that
    tuning never sees the examples of a real bound.
    """
    start = len(np.unique(ranks[is_inherited]))
    edge = max(start, round(settings.share * (ranks.max() + 1)))
    is_tuning = (start <= ranks) & (ranks < min(edge, start + settings.tuning_examples))
    share = np.flatnonzero((ranks < edge) & ~is_tuning)
    if settings.share and len(share) < 2:
        raise InputError(
            f"Too few examples to train the prior: {len(share)}. Raise prior.share, or lower tuning_examples."
        )
    sample = np.flatnonzero(is_tuning if settings.tuning_examples else ranks >= edge)
    return {"share": share, "sample": sample}
