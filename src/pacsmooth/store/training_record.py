"""The record of which images a set of our weights has seen, and how it recognises them in other data.

A record holds hashes, and no pixels. The prior's stage keeps all of it. The file of weights also carries the
part that later certificates need most, and the ONNX file that ships carries none.
"""

from base64 import b64decode, b64encode
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from safetensors.numpy import load, save

from pacsmooth.data.dataset import Dataset
from pacsmooth.data.groups.groups import Groups
from pacsmooth.data.images.chunks import select_examples
from pacsmooth.runtime.arrays import Arrays
from pacsmooth.runtime.streams import Stream
from pacsmooth.store.marks import Marks

# The arrays that have one entry, or row, for each recorded image.
_PER_IMAGE = ("digests", "is_seen", "in_seen_group", "is_biased", "tries")
_NO_HASHES, _NO_FLAGS = np.zeros(0, np.int64), np.zeros(0, bool)


@dataclass(frozen=True)
class Images:
    """A stored data set, with the hashes of its images and ids, and with its groups."""

    data: Dataset
    identities: Arrays
    groups: Groups


@dataclass(frozen=True)
class TrainingRecord:
    """A row for each image of the weights' own data, followed by rows for the images of earlier data."""

    digests: np.ndarray = field(default_factory=_NO_HASHES.copy)
    # Whether the image trained the weights, and whether any image of its group did.
    is_seen: np.ndarray = field(default_factory=_NO_FLAGS.copy)
    in_seen_group: np.ndarray = field(default_factory=_NO_FLAGS.copy)
    # Whether a sample by image must omit it: either it was seen, or a split by group chose to spare it.
    is_biased: np.ndarray = field(default_factory=_NO_FLAGS.copy)
    # The number of runs that have certified on the image.
    tries: np.ndarray = field(default_factory=_NO_HASHES.copy)
    # The hashed ids, such as patients, of the groups that the weights have seen.
    seen_ids: np.ndarray = field(default_factory=_NO_HASHES.copy)
    # The weights' own data, if the study's store still has them. They show images that were saved again.
    images: Images | None = None

    @classmethod
    def from_arrays(cls, arrays: Arrays, images: Images | None = None) -> Self:
        return cls(**arrays, images=images)

    def to_arrays(self) -> Arrays:
        return {name: getattr(self, name) for name in (*_PER_IMAGE, "seen_ids")}

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls.from_arrays(load(b64decode(text)))

    def to_text(self) -> str:
        """The part that a file of weights carries. For data without groups, it does not depend on S."""
        part = self._only(self.in_seen_group | self.is_biased)
        arrays = replace(part, tries=np.zeros(len(part.digests), np.uint8)).to_arrays()
        return b64encode(save(arrays)).decode() if len(part.digests) else ""

    def after(self, earlier: "TrainingRecord") -> Self:
        """This record, extended by what an earlier one says of images that are no longer among the data."""
        absent = np.setdiff1d(np.arange(len(earlier.digests)), earlier._rows_of(self.digests))
        arrays = {name: np.append(getattr(self, name), getattr(earlier, name)[absent]) for name in _PER_IMAGE}
        return self.from_arrays(arrays | {"seen_ids": np.union1d(self.seen_ids, earlier.seen_ids)})

    def recognise(self, images: Images) -> Arrays:
        """Find the recorded images among other data.

        Returns the indices of the examples that were `seen`, of those that are `inherited` with a seen group,
        and of those that are `biased`. `tries` has an entry for each example.
        """
        digests = self._digests_before_saving(images)
        rows = self._rows_of(digests)
        is_seen, is_biased, tries = (
            np.append(each, 0)[rows] for each in (self.is_seen, self.is_biased, self.tries)
        )
        has_seen_id = np.isin(images.identities["keys"], self.seen_ids).any(axis=1)
        return {
            "seen": np.flatnonzero(is_seen),
            "inherited": np.flatnonzero(np.isin(digests, self.digests[self.in_seen_group]) | has_seen_id),
            "biased": np.flatnonzero(is_biased),
            "tries": tries,
        }

    def _only(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _PER_IMAGE})

    def _rows_of(self, digests: np.ndarray) -> np.ndarray:
        """For each image, its row in the record, or −1. A row stands for just one of several equal images."""
        rows = defaultdict(list)
        for row in self._rows_to_seek(digests).tolist():
            rows[int(self.digests[row])].append(row)
        found, order = np.full(len(digests), -1), Stream(("equal images",)).permutation(len(digests))
        found[order] = [rows[digest].pop() if rows.get(digest) else -1 for digest in digests[order].tolist()]
        return found

    def _rows_to_seek(self, digests: np.ndarray) -> np.ndarray:
        """The rows whose images may be among the images with these digests.

        A picture that recurs, such as a black frame, also turns up in new data, so its hash identifies no
        image. Its rows are taken to be present in the same share as the distinct pictures in their role.
        """
        _, pictures, counts = np.unique(self.digests, return_inverse=True, return_counts=True)
        is_sought = counts[pictures] == 1
        roles, order = 2 * self.is_seen + self.is_biased, Stream(("recurring",)).permutation(len(pictures))
        for role in np.unique(roles):
            share = np.isin(np.unique(self.digests[roles == role]), digests).mean()
            recurring = order[((roles == role) & ~is_sought)[order]]
            is_sought[recurring[: round(share * len(recurring))]] = True
        return np.flatnonzero(is_sought)

    def _digests_before_saving(self, images: Images) -> np.ndarray:
        """The images' digests, with the recorded one for each that is a recorded image resized or compressed.

        A match must stand out from the next best, so one image stands for each cluster of copies.
        """
        digests = images.identities["digests"].copy()
        if not self.images:
            return digests
        absent, unknown = _unmatched(self.images, digests), _unmatched(images, self.digests)
        if len(absent) and len(unknown):
            old = Marks.of(select_examples(self.images.data, absent).images)
            new = Marks.of(select_examples(images.data, unknown).images)
            if new.overlaps(old):
                places = new.places_of(old)
                digests[unknown[places[places >= 0]]] = self.digests[absent[places >= 0]]
        return digests


def _unmatched(images: Images, digests: np.ndarray) -> np.ndarray:
    """One image of each cluster of copies, among the images that have none of these digests."""
    unmatched = np.flatnonzero(~np.isin(images.identities["digests"], digests))
    return np.asarray(unmatched[np.unique(images.groups.copies[unmatched], return_index=True)[1]])
