"""What may be certified: one image of each group that the network never saw, in the split's order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pacsmooth.data.groups.groups import Groups, group_places
from pacsmooth.data.split import random_keys
from pacsmooth.runtime.arrays import Arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.split import Split

# With fewer, even a perfect classifier's bound is above one half.
FEWEST_EXAMPLES = 10
# Leaving out this share of the groups cannot move a loss by more.
HARMLESS_SHARE = 0.01

COPY_OF_SEEN = "as copies of training images"
RELATED_TO_SEEN = "as related to training images"
STEERED = "as they chose σ or the number of trials"
RELATED_TO_STEERED = "as related to images that did so"
COPY = "as copies of other certified images"
SPLIT_BY_GROUP = "Split the data by group, and train the model again."


@dataclass(frozen=True)
class LeftOut:
    example: int
    reason: str
    # The example that it is a copy of, or related to.
    because_of: int


@dataclass(frozen=True)
class Sample:
    """Indices of examples. Each array takes one image from each group, at random, and is in random order."""

    examples: np.ndarray
    # For bounds by class: one image from each group for each class that it holds.
    by_class: np.ndarray
    # Of the test part, less the groups that the training part has.
    test: np.ndarray
    # All the images of the groups in `examples`.
    members: np.ndarray
    left_out: list[LeftOut]
    # Whether the groups that the network has seen are unlike those that are left.
    is_lopsided: bool

    @property
    def reasons(self) -> dict[str, int]:
        """The number of images that were left out, by reason."""
        return dict(Counter(each.reason for each in self.left_out))

    def check(self, if_small: str = "Add data.", if_leaky: str = SPLIT_BY_GROUP) -> None:
        """Refuse a sample that is too small, or not typical, with the cure for its cause."""
        reasons = "".join(f" Left out: {count:,} {reason}." for reason, count in self.reasons.items())
        if len(self.examples) < FEWEST_EXAMPLES:
            groups = f" groups of {len(self.members):,} images" * (len(self.members) > len(self.examples))
            raise InputError(
                f"Too few examples for a useful bound: S has {len(self.examples)}{groups}, and needs at "
                f"least {FEWEST_EXAMPLES} (thousands for a tight bound).{reasons} "
                + (if_leaky if RELATED_TO_SEEN in self.reasons else if_small)
            )
        if self.is_lopsided:
            raise InputError(
                "The split cuts through groups of related images, such as a patient's, most of all "
                f"through large ones. Those that are left would not stand for new ones.{reasons} {if_leaky}"
            )


def sample_of(
    groups: Groups, labels: np.ndarray, train: int, settings: Split, split: Arrays, spared: Sequence[int] = ()
) -> Sample:
    """`train` is the size of the training part. `spared` are examples to leave out beyond the split's own."""
    ids, candidates = groups.ids, split["sample"]
    steering = np.union1d(split.get("spared", np.zeros(0, np.int64)), np.array(spared, np.int64))
    is_seen, is_steered = (np.isin(ids[candidates], ids[each]) for each in (split["share"], steering))
    members = candidates[~is_seen & ~is_steered]

    pool, keys = random_keys(train, len(ids) - train, settings)
    places = group_places(ids[members], keys[members - pool[0]])
    picks = np.argsort(Stream(("pick", settings.seed)).permutation(len(pool)))[members - pool[0]]
    examples = members[_lowest_pick_of_each(places, picks)]
    by_class = members[_lowest_pick_of_each(places * (labels.max() + 1) + labels[members], picks)]

    tested = np.arange(train, len(ids))
    tested = tested[~np.isin(ids[tested], ids[:train])]
    test_picks = Stream(("pick for the test", settings.seed)).permutation(len(tested))

    left_out = _touching(groups, candidates[is_seen], split["share"], COPY_OF_SEEN, RELATED_TO_SEEN)
    left_out += [LeftOut(example, STEERED, example) for example in steering.tolist()]
    beside_steering = np.setdiff1d(candidates[is_steered & ~is_seen], steering)
    left_out += _touching(groups, beside_steering, steering, RELATED_TO_STEERED, RELATED_TO_STEERED)
    left_out += _copies(groups, np.concatenate([examples, np.setdiff1d(members, examples)]))
    test = tested[_lowest_pick_of_each(ids[tested], test_picks)]
    return Sample(examples, by_class, test, members, left_out, _is_lopsided(ids, candidates, is_seen))


def left_out_csv(sample: Sample, groups: Groups) -> str:
    """Each image that was left out, the reason, and the image that it is a copy of or related to."""
    import pandas as pd

    from pacsmooth.runtime.tables import to_csv

    def name(example: int) -> str:
        return groups.names[example] if groups.names else f"example {example}"

    rows = [
        (name(each.example), each.reason, "" if each.because_of == each.example else name(each.because_of))
        for each in sample.left_out
    ]
    return to_csv(pd.DataFrame(rows, columns=["image", "left out", "because of"]))


def _is_lopsided(ids: np.ndarray, candidates: np.ndarray, is_seen: np.ndarray) -> bool:
    """Whether seen and unseen groups differ in size, both in all the data and among the candidates.

    A split by image does that to groups of unequal size, and size may go with difficulty. Images that leaked
    from a split by group change only the first size, and a split of equal groups only the second.
    """
    seen, unseen = np.unique(ids[candidates[is_seen]]), np.unique(ids[candidates[~is_seen]])
    if not 0 < HARMLESS_SHARE * len(unseen) < len(seen):
        return False
    from scipy.stats import ks_2samp

    sizes = np.bincount(ids), np.bincount(ids[candidates])
    return all(ks_2samp(each[seen], each[unseen], method="asymp").pvalue < 0.001 for each in sizes)


def _lowest_pick_of_each(places: np.ndarray, picks: np.ndarray) -> np.ndarray:
    """For each place in turn, the position that has it with the lowest pick."""
    order = np.lexsort((picks, places))
    return np.asarray(order[np.unique(places[order], return_index=True)[1]])


def _touching(
    groups: Groups, examples: np.ndarray, others: np.ndarray, copy: str, related: str
) -> list[LeftOut]:
    """Each of these examples shares a group with one of the others."""
    by_copy, by_group = (
        dict(zip(each[others].tolist(), others.tolist(), strict=True)) for each in (groups.copies, groups.ids)
    )
    return [
        LeftOut(example, copy, by_copy[groups.copies[example]])
        if groups.copies[example] in by_copy
        else LeftOut(example, related, by_group[groups.ids[example]])
        for example in examples.tolist()
    ]


def _copies(groups: Groups, examples: np.ndarray) -> list[LeftOut]:
    """Those that are copies of an earlier one among them."""
    _, first, inverse = np.unique(groups.copies[examples], return_index=True, return_inverse=True)
    pairs = zip(examples.tolist(), examples[first[inverse]].tolist(), strict=True)
    return [LeftOut(example, COPY, original) for example, original in pairs if example != original]
