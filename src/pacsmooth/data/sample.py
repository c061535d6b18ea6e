"""What may be certified: one image of each group that the network never saw, and a second sample by image.

The first is true if the groups are independent, and the second if the images are. A bound covers both.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pacsmooth.data.groups.groups import FEWEST_EXAMPLES, Groups, group_places
from pacsmooth.data.split import random_keys
from pacsmooth.runtime.arrays import Arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.split import Split

# Leaving out this share of the groups cannot move a loss by more.
HARMLESS_SHARE = 0.01

COPY_OF_SEEN = "as copies of training images"
RELATED_TO_SEEN = "as related to training images"
INHERITED = "as the weights were trained on them or on their groups"
STEERED = "as they chose σ or the number of trials"
RELATED_TO_STEERED = "as related to images that did so"
COPY = "as copies of other certified images"
SPLIT_BY_GROUP = "Split the data by group, and train the model again."
IF_ALIKE = (
    "Nearly all the images are copies of a few. If they are separate things that look alike, such as "
    "parts on a rig, give --group none (in a config, the source's `group`), which keeps apart those of "
    "several classes."
)
IF_DIVIDED = (
    "The split that trained the weights divided these images by group, so too few of them can bound the "
    "risk by image. Add images that were not among that run's data, or train without those weights."
)


@dataclass(frozen=True)
class LeftOut:
    example: int
    reason: str
    # The example that it is a copy of, or related to.
    because_of: int


@dataclass(frozen=True)
class Readings:
    """Two samples of one length. A trial that draws a place takes the image that each has there."""

    by_group: np.ndarray
    by_image: np.ndarray
    # The places whose image trained weights from which no sample by image was kept. They count as losses.
    is_forfeited: np.ndarray

    @classmethod
    def same(cls, examples: np.ndarray) -> Self:
        return cls(examples, examples, np.zeros(len(examples), bool))

    @property
    def differs(self) -> np.ndarray:
        return np.asarray(self.by_group != self.by_image)

    @property
    def both(self) -> np.ndarray:
        """The sample by group, followed by the sample by image unless that is the same."""
        return np.concatenate([self.by_group, self.by_image]) if self.differs.any() else self.by_group

    def needs_own_trial(self, places: np.ndarray) -> np.ndarray:
        """For trials on these places, whether the reading by image must cast votes of its own."""
        return np.asarray((self.differs & ~self.is_forfeited)[places])


@dataclass(frozen=True)
class Sample:
    """Indices of examples. A sample by group takes one image of each group, at random, in random order."""

    overall: Readings
    # For bounds by class: one image from each group for each class that it holds.
    by_class: Readings
    # Of the test part, less the groups that the training part has.
    test: np.ndarray
    # All the images of the groups in `examples`.
    members: np.ndarray
    left_out: list[LeftOut]
    # Whether the groups that the network has seen are unlike those that are left.
    is_lopsided: bool
    # The most tries that the record of the starting weights counts on any of the certified images.
    earlier_tries: int

    @property
    def examples(self) -> np.ndarray:
        return self.overall.by_group

    @property
    def reasons(self) -> dict[str, int]:
        """The number of images that were left out, by reason."""
        return dict(Counter(each.reason for each in self.left_out))

    def check(self, groups: Groups, if_small: str = "Add data.", if_leaky: str = SPLIT_BY_GROUP) -> None:
        """Refuse a sample that is too small, or not typical, with the cure for its cause."""
        reasons = "".join(f" Left out: {count:,} {reason}." for reason, count in self.reasons.items())
        if len(self.examples) < FEWEST_EXAMPLES:
            images = f" groups of {len(self.members):,} images" * (len(self.members) > len(self.examples))
            cure = if_leaky if RELATED_TO_SEEN in self.reasons else if_small
            if len(np.unique(groups.copies)) < min(FEWEST_EXAMPLES, len(groups.copies) / 2):
                cure = IF_ALIKE
            elif len(np.unique(groups.ids[self.members])) >= FEWEST_EXAMPLES:
                images, cure = "", IF_DIVIDED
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


def sample_of(
    groups: Groups, labels: np.ndarray, train: int, settings: Split, split: Arrays, spared: Sequence[int] = ()
) -> Sample:
    """`train` is the size of the training part. `spared` are examples to leave out beyond the split's own."""
    ids, none = groups.ids, np.zeros(0, np.int64)
    is_inherited = np.isin(ids, ids[split.get("inherited", none)])
    candidates = split["sample"][~is_inherited[split["sample"]]]
    steering = np.union1d(split.get("spared", none), np.array(spared, np.int64))
    is_seen, is_steered = (np.isin(ids[candidates], ids[each]) for each in (split["share"], steering))
    members = candidates[~is_seen & ~is_steered]

    pool, keys = random_keys(train, len(ids) - train, settings)
    places = group_places(ids[members], keys[members - pool[0]])
    picks = np.argsort(Stream(("pick", settings.seed)).permutation(len(pool)))[members - pool[0]]
    examples = members[_lowest_pick_of_each(places, picks)]
    by_class = members[_lowest_pick_of_each(places * (labels.max() + 1) + labels[members], picks)]

    tested = np.arange(train, len(ids))
    tested = tested[~np.isin(ids[tested], ids[:train]) & ~is_inherited[tested]]
    test_picks = Stream(("pick for the test", settings.seed)).permutation(len(tested))
    test = tested[_lowest_pick_of_each(ids[tested], test_picks)]

    left_out = [LeftOut(each, INHERITED, each) for each in np.setdiff1d(split["sample"], candidates).tolist()]
    left_out += _touching(groups, candidates[is_seen], split["share"], COPY_OF_SEEN, RELATED_TO_SEEN)
    left_out += [LeftOut(example, STEERED, example) for example in steering.tolist()]
    beside_steering = np.setdiff1d(candidates[is_steered & ~is_seen], steering)
    left_out += _touching(groups, beside_steering, steering, RELATED_TO_STEERED, RELATED_TO_STEERED)
    left_out += _copies(groups, np.concatenate([examples, np.setdiff1d(members, examples)]))

    overall, classes = Readings.same(examples), Readings.same(by_class)
    if "by_image" in split:
        shuffled = _unsteered(ids, split["by_image"], steering, Stream(("by image", settings.seed)))
        is_single = np.bincount(ids)[ids] == 1
        pairs = (
            _paired(examples, shuffled, is_single),
            _paired_within_classes(by_class, shuffled, is_single, labels),
        )
        trained = np.union1d(split["share"], split.get("seen", none))
        overall, classes = (Readings(*pair, np.isin(pair[1], trained)) for pair in pairs)
    tries = int(split["tries"][overall.both].max(initial=0)) if "tries" in split else 0
    # The earlier split cut through a group if the record of the starting weights knows only a part of it.
    cut_off = np.setdiff1d(pool[is_inherited[pool]], split.get("inherited", none))
    is_lopsided = _is_lopsided(ids, np.append(candidates[is_seen], cut_off), candidates[~is_seen])
    return Sample(overall, classes, test, members, left_out, is_lopsided, tries)


def first_of_each_group(ids: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """Of spared examples, these are the only ones that may choose σ or the number of trials."""
    return np.sort(examples[np.unique(ids[examples], return_index=True)[1]])


def _unsteered(ids: np.ndarray, pool: np.ndarray, steering: np.ndarray, stream: Stream) -> np.ndarray:
    """The pool in random order, without the `steering` images, which chose σ or the number of trials.

    Only the first image of a group makes those choices. Leaving out just those would give large groups more
    weight, so the same share of the images that are not first in their groups is left out too.
    """
    firsts, steered = first_of_each_group(ids, pool), first_of_each_group(ids, steering)
    later = np.setdiff1d(pool, firsts)
    count = round(len(later) * np.isin(firsts, steered).sum() / max(1, len(firsts)))
    kept = np.setdiff1d(
        pool, np.union1d(steered, later[stream.child("spared").permutation(len(later))[:count]])
    )
    return np.asarray(kept[stream.permutation(len(kept))])


def _paired(
    by_group: np.ndarray, shuffled: np.ndarray, is_single: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Both samples at one length, with the same image in as many places as can be, so that they share trials.

    Only images that are in both, and are related to none, trade places. Both orders treat all of those alike,
    so the sample by image stays uniformly random.
    """
    count, by_image = min(len(by_group), len(shuffled)), shuffled.copy()
    common = by_group[is_single[by_group] & np.isin(by_group, shuffled)]
    places = np.flatnonzero(np.isin(shuffled, common))
    matched = places[places < count]
    matched = matched[np.isin(by_group[matched], common)]
    by_image[matched] = by_group[matched]
    by_image[np.setdiff1d(places, matched)] = common[~np.isin(common, by_group[matched])]
    return by_group[:count], by_image[:count]


def _paired_within_classes(
    by_group: np.ndarray, shuffled: np.ndarray, is_single: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `_paired`, with the same class in each place."""
    by_image = np.full(len(by_group), -1)
    for label in np.unique(labels[by_group]):
        places = np.flatnonzero(labels[by_group] == label)
        _, own = _paired(by_group[places], shuffled[labels[shuffled] == label], is_single)
        by_image[places[: len(own)]] = own
    return by_group[by_image >= 0], by_image[by_image >= 0]


def left_out_csv(sample: Sample, groups: Groups) -> str:
    """Each image that was left out, the reason, and the image that it is a copy of or related to."""
    import pandas as pd

    from pacsmooth.runtime.files import to_csv

    def name(example: int) -> str:
        return groups.names[example] if groups.names else f"example {example}"

    rows = [
        (name(each.example), each.reason, "" if each.because_of == each.example else name(each.because_of))
        for each in sample.left_out
    ]
    return to_csv(pd.DataFrame(rows, columns=["image", "left out", "because of"]))


def _is_lopsided(ids: np.ndarray, of_seen_groups: np.ndarray, others: np.ndarray) -> bool:
    """Whether seen and unseen groups differ in size, both in all the data and among these untrained images.

    A split by image does that to groups of unequal size, and size may go with difficulty. Images that leaked
    from a split by group change only the first size, and a split of equal groups only the second.
    """
    seen, unseen = np.unique(ids[of_seen_groups]), np.unique(ids[others])
    if not 0 < HARMLESS_SHARE * len(unseen) < len(seen):
        return False
    from scipy.stats import ks_2samp

    sizes = np.bincount(ids), np.bincount(ids[np.append(of_seen_groups, others)])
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
