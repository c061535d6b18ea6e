"""Choosing the examples that are certified: one image of each unseen group, and a second sample by image.

A bound from the sample by group is true if the groups are independent, and one from the sample by image is
true if the images are. A certificate prints the larger ("Two readings" in docs/certificate.md).

*Reserved* examples are kept out of both samples, so that they can choose σ or the number of trials.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pacsmooth.data.groups.groups import FEWEST_EXAMPLES, Groups, first_occurrences, group_ranks
from pacsmooth.data.split import pool_and_ranks
from pacsmooth.runtime.arrays import Arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.split import Split

# Leaving out this share of the groups cannot move a loss by more than this.
_HARMLESS_SHARE = 0.01

# These are the reasons for leaving an image out, in the words of a certificate.
COPY_OF_SEEN = "as copies of training images"
RELATED_TO_SEEN = "as related to training images"
INHERITED = "as the weights were trained on them or on their groups"
_RESERVED = "as they chose σ or the number of trials"
_RELATED_TO_RESERVED = "as related to images that did so"
_COPY_OF_CERTIFIED = "as copies of other certified images"

SPLIT_BY_GROUP_CURE = "Split the data by group, and train the model again."
_MOSTLY_COPIES_CURE = (
    "Nearly all the images are copies of a few. If they are separate things that look alike, such as "
    "parts on a rig, give --group none (in a config, the source's `group`), which keeps apart those of "
    "several classes."
)
_FEW_BY_IMAGE_CURE = (
    "The split that trained the weights divided these images by group, so too few of them can bound the "
    "risk by image. Add images that were not among that run's data, or train without those weights."
)


@dataclass(frozen=True)
class LeftOut:
    """An example that is not certified, and the reason."""

    example: int
    reason: str
    # The example that this one is a copy of or is related to, or else this one itself.
    because_of: int


@dataclass(frozen=True)
class Readings:
    """The sample by group and the sample by image, as arrays of example indices of the same length.

    A trial draws a position, and each reading takes the image that its own sample has at that position.
    """

    by_group: np.ndarray
    by_image: np.ndarray
    # This marks the positions whose image by image trained the weights. They count as losses. That happens
    # only where no sample by image was kept out of the training.
    is_forfeited: np.ndarray

    @classmethod
    def identical(cls, examples: np.ndarray) -> Self:
        """Return a bound's two samples, one drawn by group and one by image, with `examples` as both."""
        return cls(examples, examples, np.zeros(len(examples), bool))

    @property
    def differs(self) -> np.ndarray:
        """A mask of the positions at which the example indices in `by_group` and `by_image` differ."""
        return np.asarray(self.by_group != self.by_image)

    @property
    def concatenated(self) -> np.ndarray:
        """The example indices in `by_group`, followed by those in `by_image` unless the two are equal."""
        return np.concatenate([self.by_group, self.by_image]) if self.differs.any() else self.by_group

    def needs_own_trial(self, positions: np.ndarray) -> np.ndarray:
        """Return for each of `positions` whether the network must also run on its example in `by_image`.

        It need not be where `by_group` holds the same example, whose result is reused, or where the weights
        were trained on the example, which then counts as an error in any case.
        """
        return np.asarray((self.differs & ~self.is_forfeited)[positions])


@dataclass(frozen=True)
class Sample:
    """The indices of the examples that a run certifies, and an account of those that it leaves out.

    A sample by group takes one random image of each group, in random order.
    """

    overall: Readings
    # Bounds by class take one image from each group for each class that the group holds.
    by_class: Readings
    # One image of each group in the test part that neither the training part nor the starting weights share.
    test: np.ndarray
    # All the images of the certified groups.
    members: np.ndarray
    left_out: list[LeftOut]
    # Whether the groups that the network has seen differ in size from the groups that are left.
    is_lopsided: bool
    # The most tries that the record of the starting weights counts on any of the certified images.
    earlier_tries: int

    @property
    def examples(self) -> np.ndarray:
        """The indices of the examples that the bound is computed on, one per group of related images."""
        return self.overall.by_group

    @property
    def left_out_counts(self) -> dict[str, int]:
        """The number of images that were excluded from the bound, by the text of the reason."""
        return dict(Counter(each.reason for each in self.left_out))

    def check(self, groups: Groups, if_small: str = "Add data.", if_leaky: str = SPLIT_BY_GROUP_CURE) -> None:
        """Raise InputError if too few examples are left for a bound, or their groups are unrepresentative.

        `groups` are the data's groups of related images. The message gives the advice `if_small` for a lack
        of data, and `if_leaky` for a train/test split that cuts through groups.
        """
        counts = self.left_out_counts
        reasons = "".join(f" Left out: {count:,} {reason}." for reason, count in counts.items())
        if len(self.examples) < FEWEST_EXAMPLES:
            is_grouped = len(self.members) > len(self.examples)
            images = f" groups of {len(self.members):,} images" if is_grouped else ""
            cure = if_leaky if RELATED_TO_SEEN in counts else if_small
            if len(np.unique(groups.copies)) < min(FEWEST_EXAMPLES, len(groups.copies) / 2):
                cure = _MOSTLY_COPIES_CURE
            elif len(np.unique(groups.ids[self.members])) >= FEWEST_EXAMPLES:
                images, cure = "", _FEW_BY_IMAGE_CURE
            raise InputError(
                f"Too few examples for a useful bound: S has {len(self.examples)}{images}, and needs "
                f"at least {FEWEST_EXAMPLES} (thousands for a tight bound).{reasons} {cure} "
                f"{groups.summary}".rstrip()
            )
        if self.is_lopsided:
            raise InputError(
                "The split cuts through groups of related images, such as a patient's, most of all "
                f"through large ones. Those that are left would not stand for new ones.{reasons} {if_leaky} "
                f"{groups.summary}".rstrip()
            )


def select_sample(
    groups: Groups,
    labels: np.ndarray,
    train_size: int,
    settings: Split,
    split: Arrays,
    also_reserved: Sequence[int] = (),
) -> Sample:
    """Choose the examples to compute a bound on: one random image of each eligible group of related images.

    `split` holds arrays of example indices, and the candidates are its "sample". A group is excluded if it
    has an image that trained the weights ("share" or "inherited"), or that is set aside to choose the noise
    level or the number of trials ("spared" or `also_reserved`). If `split` has "by_image", a second sample,
    which ignores groups, is drawn from that. `labels` covers all examples, the `train_size` training examples
    first.
    """
    ids, empty = groups.ids, np.zeros(0, np.int64)
    inherited = split.get("inherited", empty)
    is_inherited = np.isin(ids, ids[inherited])
    candidates = split["sample"][~is_inherited[split["sample"]]]
    reserved = np.union1d(split.get("spared", empty), np.array(also_reserved, np.int64))
    is_seen, is_reserved = (np.isin(ids[candidates], ids[each]) for each in (split["share"], reserved))
    members = candidates[~is_seen & ~is_reserved]

    pool, pool_ranks = pool_and_ranks(train_size, len(ids) - train_size, settings)
    ranks = group_ranks(ids[members], pool_ranks[members - pool[0]])
    lots = np.argsort(Stream(("pick", settings.seed)).permutation(len(pool)))[members - pool[0]]
    examples = members[_argmin_by_group(ranks, lots)]
    by_class = members[_argmin_by_group(ranks * (labels.max() + 1) + labels[members], lots)]

    test_members = np.arange(train_size, len(ids))
    test_members = test_members[~np.isin(ids[test_members], ids[:train_size]) & ~is_inherited[test_members]]
    test_lots = Stream(("pick for the test", settings.seed)).permutation(len(test_members))
    test = test_members[_argmin_by_group(ids[test_members], test_lots)]

    left_out = [LeftOut(each, INHERITED, each) for each in np.setdiff1d(split["sample"], candidates).tolist()]
    left_out += _left_out_relatives(
        groups, candidates[is_seen], split["share"], COPY_OF_SEEN, RELATED_TO_SEEN
    )
    left_out += [LeftOut(each, _RESERVED, each) for each in reserved.tolist()]
    relatives = np.setdiff1d(candidates[is_reserved & ~is_seen], reserved)
    left_out += _left_out_relatives(groups, relatives, reserved, _RELATED_TO_RESERVED, _RELATED_TO_RESERVED)
    left_out += _left_out_copies(groups, np.concatenate([examples, np.setdiff1d(members, examples)]))

    overall, classes = Readings.identical(examples), Readings.identical(by_class)
    if "by_image" in split:
        stream = Stream(("by image", settings.seed))
        shuffled = _shuffled_without_reserved(ids, split["by_image"], reserved, stream)
        is_single = np.bincount(ids)[ids] == 1
        pairs = _align(examples, shuffled, is_single), _align_by_class(by_class, shuffled, is_single, labels)
        trained = np.union1d(split["share"], split.get("seen", empty))
        overall, classes = (
            Readings(by_group, by_image, np.isin(by_image, trained)) for by_group, by_image in pairs
        )
    tries = int(split["tries"][overall.concatenated].max(initial=0)) if "tries" in split else 0
    # The earlier split cut through a group if the record of the starting weights knows only a part of it.
    cut_off = np.setdiff1d(pool[is_inherited[pool]], inherited)
    is_lopsided = _is_lopsided(ids, np.append(candidates[is_seen], cut_off), candidates[~is_seen])
    return Sample(overall, classes, test, members, left_out, is_lopsided, tries)


def first_of_each_group(ids: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """Return, sorted, the first of `examples` from each group. `ids` gives every example's group.

    Of the examples set aside to choose the noise level or the number of trials, only these may be used.
    """
    return np.sort(examples[np.unique(ids[examples], return_index=True)[1]])


def left_out_csv(sample: Sample, groups: Groups) -> str:
    """Return CSV text that lists each image excluded from the bound, why, and the image that caused it."""
    import pandas as pd

    from pacsmooth.runtime.files import to_csv

    def name_of(example: int) -> str:
        """Return the source's name for the example of this index, or else "example N"."""
        return groups.names[example] if groups.names else f"example {example}"

    rows = [
        (name_of(row.example), row.reason, "" if row.because_of == row.example else name_of(row.because_of))
        for row in sample.left_out
    ]
    return to_csv(pd.DataFrame(rows, columns=["image", "left out", "because of"]))


def _shuffled_without_reserved(
    ids: np.ndarray, pool: np.ndarray, reserved: np.ndarray, stream: Stream
) -> np.ndarray:
    """Return the example indices `pool` in random order, without the first of `reserved` from each group.

    `ids` gives every example's group. Those first images chose the noise level or the number of trials.
    Leaving out just them would give large groups more weight, so the same fraction of the images that are not
    first in their groups is left out too.
    """
    firsts, choosers = first_of_each_group(ids, pool), first_of_each_group(ids, reserved)
    later = np.setdiff1d(pool, firsts)
    count = round(len(later) * np.isin(firsts, choosers).sum() / max(1, len(firsts)))
    dropped = later[stream.child("spared").permutation(len(later))[:count]]
    kept = np.setdiff1d(pool, np.union1d(choosers, dropped))
    return np.asarray(kept[stream.permutation(len(kept))])


def _align(
    by_group: np.ndarray, shuffled: np.ndarray, is_single: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `by_group` and a sample from `shuffled`, cut to one length and equal at many positions.

    Both hold example indices: `by_group` one per group of related images, and `shuffled` a random order that
    ignores groups. Equal positions need to be evaluated only once. The second sample is the start of
    `shuffled`, in which only those images trade places that are in both arrays and are alone in their group
    (`is_single`). Both orders treat all such images alike, so that sample stays uniformly random.
    """
    count, by_image = min(len(by_group), len(shuffled)), shuffled.copy()
    common = by_group[is_single[by_group] & np.isin(by_group, shuffled)]
    positions = np.flatnonzero(np.isin(shuffled, common))
    matched = positions[positions < count]
    matched = matched[np.isin(by_group[matched], common)]
    by_image[matched] = by_group[matched]
    by_image[np.setdiff1d(positions, matched)] = common[~np.isin(common, by_group[matched])]
    return by_group[:count], by_image[:count]


def _align_by_class(
    by_group: np.ndarray, shuffled: np.ndarray, is_single: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `by_group` and a sample from `shuffled`, as example indices of the same class at each position.

    Within each class, `_align` makes many positions equal, by moving images that are alone in their group
    (`is_single`). A position is dropped if `shuffled` has run out of its class.
    """
    by_image = np.full(len(by_group), -1)
    for label in np.unique(labels[by_group]):
        positions = np.flatnonzero(labels[by_group] == label)
        _, of_class = _align(by_group[positions], shuffled[labels[shuffled] == label], is_single)
        by_image[positions[: len(of_class)]] = of_class
    return by_group[by_image >= 0], by_image[by_image >= 0]


def _is_lopsided(ids: np.ndarray, in_seen_groups: np.ndarray, in_unseen_groups: np.ndarray) -> bool:
    """Return whether the groups of related images that training touched differ in size from the other groups.

    `ids` gives every example's group. The other arguments index images that were not trained on, in each kind
    of group. A Kolmogorov–Smirnov test must find that the sizes differ, both in all the data and among those
    images. A split by image does that to groups of unequal size, and size may go with difficulty. Images that
    leaked from a split by group change only the first size, and a split of equal groups only the second.
    """
    seen, unseen = np.unique(ids[in_seen_groups]), np.unique(ids[in_unseen_groups])
    if not 0 < _HARMLESS_SHARE * len(unseen) < len(seen):
        return False
    from scipy.stats import ks_2samp

    sizes = np.bincount(ids), np.bincount(ids[np.append(in_seen_groups, in_unseen_groups)])
    return all(ks_2samp(each[seen], each[unseen], method="asymp").pvalue < 0.001 for each in sizes)


def _argmin_by_group(groups: np.ndarray, lots: np.ndarray) -> np.ndarray:
    """Return for each distinct value of `groups`, in rising order, its index at which `lots` is lowest."""
    order = np.lexsort((lots, groups))
    return np.asarray(order[np.unique(groups[order], return_index=True)[1]])


def _left_out_relatives(
    groups: Groups, examples: np.ndarray, causes: np.ndarray, if_copy: str, if_related: str
) -> list[LeftOut]:
    """Return for each of `examples` a record that it is excluded because of one of `causes` in its group.

    Both arrays hold example indices. The recorded reason is the text `if_copy` where the example is a copy of
    one of `causes`, and otherwise `if_related`.
    """
    by_copy, by_group = (
        dict(zip(each[causes].tolist(), causes.tolist(), strict=True)) for each in (groups.copies, groups.ids)
    )
    return [
        LeftOut(example, if_copy, by_copy[groups.copies[example]])
        if groups.copies[example] in by_copy
        else LeftOut(example, if_related, by_group[groups.ids[example]])
        for example in examples.tolist()
    ]


def _left_out_copies(groups: Groups, examples: np.ndarray) -> list[LeftOut]:
    """Return a record of exclusion for each of the indices `examples` whose image copies an earlier one's."""
    originals = examples[first_occurrences(groups.copies[examples])]
    pairs = zip(examples.tolist(), originals.tolist(), strict=True)
    return [LeftOut(each, _COPY_OF_CERTIFIED, original) for each, original in pairs if each != original]
