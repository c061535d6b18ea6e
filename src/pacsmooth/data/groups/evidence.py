"""Statistical tests of whether a key, or the order of the files, relates images ("Groups" in docs/data.md).

The tests read pixels and labels, and never a loss. Distances are sums of integers below 2^24, which are exact
in float32, so every machine finds the same neighbours.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import bdtr, gammainc, rel_entr

from pacsmooth.data.groups.groups import first_occurrences
from pacsmooth.data.groups.keys import Key
from pacsmooth.data.images.chunks import GREY_LEVEL, block_means, in_chunks, read_uint16
from pacsmooth.runtime.streams import Stream

_THUMBNAIL_SIDE = 8
_SIGNIFICANCE = 1e-6
# Neighbours must share a key this many times as often as by chance, which a few broad categories cannot do.
_EXCESS = 3
# The values of an id may mix classes this share as often as chance would, since some labels are wrong.
_IMPURITY = 0.1
# Neighbours are sought for a sample of this many images, and runs of files within blocks of as many.
MOST_QUERIES = 4096
_NEARBY_FILES, _NEAREST_IN_A_RUN = 2, 5
_CHUNK_PAIRS = 2**22


@dataclass(frozen=True)
class Finding:
    """A significant result of a test, with words for the user. `strength` is about −ln of its p-value."""

    strength: float
    reason: str


def colour_thumbnails(images: Any) -> np.ndarray:
    """Return each image as the means of 8 × 8 blocks in at most three channels, centred on 0 as int8."""
    chunks = (read_uint16(images, chunk)[:, :3] for chunk in in_chunks(images, np.arange(len(images))))
    shrunk = (block_means(chunk, _THUMBNAIL_SIDE, _THUMBNAIL_SIDE) for chunk in chunks)
    return np.concatenate([np.rint(chunk / GREY_LEVEL - 128).astype(np.int8) for chunk in shrunk])


@dataclass(frozen=True)
class Evidence:
    """The tests for related images, run on `examples` that are not yet known to be related."""

    # The indices of those examples, in the order of their files.
    examples: np.ndarray
    # These three have an entry for every image of the data.
    thumbnails: np.ndarray
    labels: np.ndarray
    parts: np.ndarray

    def test_key(self, key: Key) -> Finding | None:
        """Test whether images with the same value of `key`, a possible id such as a column, are dependent.

        One test asks if nearest neighbours share a value, and one if a value keeps to one class. This returns
        the strength and a description of the more significant result, or None if neither is significant.
        """
        findings = filter(None, [self._test_neighbours(key), self._test_labels(key)])
        return max(findings, key=lambda finding: finding.strength, default=None)

    def test_order(self) -> Finding | None:
        """Test whether an image's nearest neighbour in its class tends to lie within two files of it.

        This returns the strength and a description of a significant result, and otherwise None.
        """
        by_class = self._neighbours
        hits = sum(int((abs(nearest - queries) <= _NEARBY_FILES).sum()) for _, queries, nearest in by_class)
        expected = sum(
            len(queries) * 2 * _NEARBY_FILES / (len(members) - 1) for members, queries, _ in by_class
        )
        return self._test_excess(hits, expected, f"lies within {_NEARBY_FILES} files")

    def similar_runs(self) -> np.ndarray:
        """Return for each image the index of the first image in its run of similar, consecutive files.

        Two files in a row of one class share a run if one is among the other's five nearest neighbours.
        """
        runs = np.arange(len(self.labels))
        for members in self._members_by_class:
            joins_previous = np.zeros(len(members), bool)
            for start in range(0, len(members) - 1, MOST_QUERIES - 1):
                block = members[max(0, min(start, len(members) - MOST_QUERIES)) : start + MOST_QUERIES]
                distances = np.vstack(list(self._distances(block, np.arange(len(block)))))
                steps = distances.diagonal(1)[:, None]
                ranks = np.minimum((distances[:-1] <= steps).sum(1), (distances[1:] <= steps).sum(1))
                joins_previous[: start + MOST_QUERIES][-len(ranks) :] = ranks <= _NEAREST_IN_A_RUN
            runs[members] = members[~joins_previous][np.cumsum(~joins_previous) - 1]
        return runs

    def _test_neighbours(self, key: Key) -> Finding | None:
        """Test whether an image's nearest neighbour in its class tends to share its value of the id `key`.

        This returns the strength and a description of a significant result, and otherwise None.
        """
        if key.group_count <= _EXCESS:
            return None
        hits, expected = 0, 0.0
        for members, queries, nearest in self._neighbours:
            _, values, sizes = np.unique(key.group_ids[members], return_inverse=True, return_counts=True)
            hits += int((values[queries] == values[nearest]).sum())
            expected += (sizes[values[queries]] - 1).sum() / (len(members) - 1)
        return self._test_excess(hits, expected, "shares it")

    def _test_excess(self, hits: int, expected: float, outcome: str) -> Finding | None:
        """Test whether `hits` is significantly above, and over three times, the count `expected` by chance.

        This returns the result's strength and description if so, and otherwise None. A hit is an image whose
        nearest neighbour does what the words `outcome` say. Neighbours come in pairs, so half the count is
        taken to follow Poisson's law.
        """
        if hits <= _EXCESS * expected or gammainc(hits / 2, expected / 2) > _SIGNIFICANCE:
            return None
        total = sum(len(queries) for _, queries, _ in self._neighbours)
        return Finding(
            (hits * math.log(hits / expected) - hits + expected) / 2,
            f"for {hits:,} of {total:,} images the nearest neighbour {outcome}, "
            f"against {expected:,.0f} by chance",
        )

    def _test_labels(self, key: Key) -> Finding | None:
        """Test whether images with the same value of the id `key` have one class, far beyond chance.

        This returns the result's strength and description if so, and otherwise None. It must also hold
        without the words that a whole class's values share, since those merely name the class.
        """
        if not self._test_purity(key.group_ids[self.examples]):
            return None
        values = [re.findall(r"\d+|[^\W\d_]+", key.values[example]) for example in self.examples.tolist()]
        labels, by_class = self.labels[self.examples].tolist(), defaultdict[int, list[list[str]]](list)
        for label, words in zip(labels, values, strict=True):
            if words:
                by_class[label].append(words)
        shared = {label: set(of_class[0]).intersection(*of_class) for label, of_class in by_class.items()}
        without_shared = [
            " ".join(word for word in words if word not in shared[label])
            for label, words in zip(labels, values, strict=True)
        ]
        return self._test_purity(replace(key, values=without_shared).group_ids)

    def _test_purity(self, group_ids: np.ndarray) -> Finding | None:
        """Test whether examples with equal `group_ids` nearly always have one class, far beyond chance.

        This returns the result's strength and description if so, and otherwise None. Each label is compared
        with the first of its group on its own side of the train/test split, as each side may number files
        anew.
        """
        labels, parts = self.labels[self.examples], self.parts[self.examples]
        firsts = first_occurrences(group_ids * (parts.max() + 1) + parts)
        is_later = firsts != np.arange(len(group_ids))
        compared, first_labels = int(is_later.sum()), labels[firsts][is_later]
        # With fewer than two values for each class, a key is a source or a kind, rather than an id.
        if not compared or len(np.unique(group_ids)) < 2 * len(np.unique(labels)):
            return None
        mixed = int((labels[is_later] != first_labels).sum())
        chance = 1 - np.bincount(labels)[first_labels].mean() / len(labels)
        if mixed > _IMPURITY * chance * compared or bdtr(mixed, compared, chance) > _SIGNIFICANCE:
            return None
        return Finding(
            float(rel_entr([mixed, compared - mixed], [chance * compared, (1 - chance) * compared]).sum()),
            f"images that share it have one class, with {mixed:,} exceptions "
            f"against {chance * compared:,.0f} by chance",
        )

    @cached_property
    def _members_by_class(self) -> list[np.ndarray]:
        """The tested examples of each class that has several, in the order of their files."""
        ordered = self.examples[np.argsort(self.labels[self.examples], kind="stable")]
        classes = np.split(ordered, np.flatnonzero(np.diff(self.labels[ordered])) + 1)
        return [members for members in classes if len(members) > 1]

    @cached_property
    def _neighbours(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each class: its examples, sampled positions among them, and the position nearest to each."""
        sample = self.examples[Stream(("evidence",)).permutation(len(self.examples))[:MOST_QUERIES]]
        is_sampled, by_class = np.isin(np.arange(len(self.labels)), sample), []
        for members in self._members_by_class:
            if len(queries := np.flatnonzero(is_sampled[members])):
                nearest = [distances.argmin(1) for distances in self._distances(members, queries)]
                by_class.append((members, queries, np.concatenate(nearest)))
        return by_class

    def _distances(self, members: np.ndarray, queries: np.ndarray) -> Iterator[np.ndarray]:
        """Yield in chunks of rows the squared thumbnail distances from `members[queries]` to all `members`.

        A query is mirrored where that is nearer, and its distance to itself is infinite.
        """
        images = self.thumbnails[members].astype(np.float32)
        points = images.reshape(len(images), -1)
        squares = np.vecdot(points, points)
        chunks = min(len(queries), math.ceil(len(queries) * len(points) / _CHUNK_PAIRS))
        for rows in np.array_split(queries, chunks):
            mirrored = images[rows][..., ::-1].reshape(len(rows), -1)
            distances = squares - 2 * np.maximum(points[rows] @ points.T, mirrored @ points.T)
            distances[np.arange(len(rows)), rows] = np.inf
            yield distances + squares[rows, None]
