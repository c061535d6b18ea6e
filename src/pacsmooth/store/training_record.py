"""The record of which images a set of our weights has seen, and how it recognises them in other data.

A record holds hashes, and no pixels. The prior's stage keeps all of it. The file of weights also carries the
part that later certificates need most, and the ONNX file that ships carries none. See "Weights that have seen
data" in docs/certificate.md.
"""

from base64 import b64decode, b64encode
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from safetensors.numpy import load, save

from pacsmooth.data.dataset import Dataset
from pacsmooth.data.groups.groups import Groups
from pacsmooth.data.images.chunks import select_examples
from pacsmooth.runtime.arrays import Arrays
from pacsmooth.runtime.streams import Stream
from pacsmooth.store.signatures import Signatures

# These arrays have one entry, or row, for each recorded image.
_PER_IMAGE = ("digests", "is_seen", "in_seen_group", "is_biased", "tries")
_NO_INTEGERS, _NO_FLAGS = np.zeros(0, np.int64), np.zeros(0, bool)


@dataclass(frozen=True)
class IdentifiedData:
    """A stored data set, together with its groups and the hashes that identify its images."""

    dataset: Dataset
    # These hash each image's pixels ("digests"), its possible ids ("keys"), and the "ids" that group it.
    identities: Arrays
    groups: Groups


@dataclass(frozen=True)
class TrainingRecord:
    """A training record says, by their hashes, which images and groups a set of weights has seen.

    It has a row for each image of the weights' own data, followed by rows for the images of earlier data.
    """

    digests: np.ndarray = field(default_factory=_NO_INTEGERS.copy)
    # These say whether the image trained the weights, and whether any image of its group did.
    is_seen: np.ndarray = field(default_factory=_NO_FLAGS.copy)
    in_seen_group: np.ndarray = field(default_factory=_NO_FLAGS.copy)
    # A later sample by image must omit a *biased* image: it was seen, or a split by group kept it unseen.
    is_biased: np.ndarray = field(default_factory=_NO_FLAGS.copy)
    # This is the number of runs that have certified on the image.
    tries: np.ndarray = field(default_factory=_NO_INTEGERS.copy)
    # These are the hashed ids, such as patients, of the groups that the weights have seen.
    seen_ids: np.ndarray = field(default_factory=_NO_INTEGERS.copy)
    # While the store has the weights' own data, their pixels also reveal resized and compressed copies.
    source: IdentifiedData | None = None

    @classmethod
    def from_arrays(cls, arrays: Arrays, source: IdentifiedData | None = None) -> Self:
        """Rebuild a record from the arrays of `to_arrays`. `source` is the data it describes, if at hand."""
        return cls(**arrays, source=source)

    def to_arrays(self) -> Arrays:
        """Return the whole record as named arrays for storing, without the data in `source`."""
        return {name: getattr(self, name) for name in (*_PER_IMAGE, "seen_ids")}

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Decode the part of a record that `to_text` encoded for the metadata of a file of weights."""
        return cls.from_arrays(load(b64decode(text)))

    def to_text(self) -> str:
        """Return as base64 the part of the record that goes into a weights file's metadata, or "" if empty.

        The part has the hashed ids, such as patients, that the weights saw, and the rows of images that are
        in a seen group or marked as biased. Counts of earlier certificates are set to 0. For data without
        groups, it therefore does not depend on the examples that the bound is computed on.
        """
        rows = np.flatnonzero(self.in_seen_group | self.is_biased)
        arrays = self.to_arrays() | {name: getattr(self, name)[rows] for name in _PER_IMAGE}
        arrays["tries"] = np.zeros(len(rows), np.uint8)
        return b64encode(save(arrays)).decode() if len(rows) else ""

    def extended_by(self, earlier: Self) -> Self:
        """Return a new record that adds what `earlier`, the record of the weights' previous training, knows.

        That is its hashed ids of seen groups, such as patients, and its rows for images that this record
        lacks.
        """
        absent = np.setdiff1d(np.arange(len(earlier.digests)), earlier._match_rows(self.digests))
        arrays = {name: np.append(getattr(self, name), getattr(earlier, name)[absent]) for name in _PER_IMAGE}
        return self.from_arrays(arrays | {"seen_ids": np.union1d(self.seen_ids, earlier.seen_ids)})

    def recognise(self, data: IdentifiedData) -> Arrays:
        """Find the recorded images among the examples of `data`, and return what the record says of them.

        Three arrays list indices of examples: "seen" ones trained the weights, "inherited" ones belong to a
        group of related images that did, and "biased" ones must stay out of a bound that counts single
        images. "tries" has for each example the number of runs that certified on it.
        """
        digests = self._original_digests(data)
        rows = self._match_rows(digests)
        # An unknown image has the row −1, which picks the appended zero.
        is_seen, is_biased, tries = (
            np.append(each, 0)[rows] for each in (self.is_seen, self.is_biased, self.tries)
        )
        has_seen_id = np.isin(data.identities["keys"], self.seen_ids).any(axis=1)
        return {
            "seen": np.flatnonzero(is_seen),
            "inherited": np.flatnonzero(np.isin(digests, self.digests[self.in_seen_group]) | has_seen_id),
            "biased": np.flatnonzero(is_biased),
            "tries": tries,
        }

    def _match_rows(self, digests: np.ndarray) -> np.ndarray:
        """Return for each of these image digests its row in the record, or −1 if it has none.

        A row matches at most one image. Where several images are equal, a fixed random order decides which.
        """
        rows_by_digest = defaultdict(list)
        for row in self._rows_to_seek(digests).tolist():
            rows_by_digest[int(self.digests[row])].append(row)
        found, order = np.full(len(digests), -1), Stream(("equal images",)).permutation(len(digests))
        for image, digest in zip(order.tolist(), digests[order].tolist(), strict=True):
            if rows := rows_by_digest.get(digest):
                found[image] = rows.pop()
        return found

    def _rows_to_seek(self, digests: np.ndarray) -> np.ndarray:
        """Return the indices of the record's rows that may be matched to images with these digests.

        A row with a unique digest always may. But a picture that recurs, such as a black frame, also turns up
        in new data, so its digest identifies no image. Only a random share of such rows is returned: the
        share of the distinct pictures in the same role (seen or not, biased or not) that `digests` holds.
        """
        _, pictures, counts = np.unique(self.digests, return_inverse=True, return_counts=True)
        is_sought = counts[pictures] == 1
        roles = 2 * self.is_seen + self.is_biased
        order = Stream(("recurring",)).permutation(len(pictures))
        for role in np.unique(roles):
            share_present = np.isin(np.unique(self.digests[roles == role]), digests).mean()
            recurring = order[((roles == role) & ~is_sought)[order]]
            is_sought[recurring[: round(share_present * len(recurring))]] = True
        return np.flatnonzero(is_sought)

    def _original_digests(self, data: IdentifiedData) -> np.ndarray:
        """Return a digest for each image of `data`: its own, or that of the recorded image it was made from.

        Resized or compressed copies are found only if the record has its `source`. A match must stand out
        from the next best, so one image stands for each cluster of copies.
        """
        digests = data.identities["digests"].copy()
        if not self.source:
            return digests
        absent, unknown = _unmatched_examples(self.source, digests), _unmatched_examples(data, self.digests)
        if len(absent) and len(unknown):
            old = Signatures.of(select_examples(self.source.dataset, absent).images)
            new = Signatures.of(select_examples(data.dataset, unknown).images)
            if new.overlaps(old):
                matches = new.indices_of(old)
                digests[unknown[matches[matches >= 0]]] = self.digests[absent[matches >= 0]]
        return digests


def _unmatched_examples(data: IdentifiedData, digests: np.ndarray) -> np.ndarray:
    """Return the indices of the images whose digest is not in `digests`, one for each cluster of copies."""
    unmatched = np.flatnonzero(~np.isin(data.identities["digests"], digests))
    return np.asarray(unmatched[np.unique(data.groups.copies[unmatched], return_index=True)[1]])
