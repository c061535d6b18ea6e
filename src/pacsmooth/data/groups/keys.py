"""The keys by which images may be related: columns, levels of folders, and prefixes of file names."""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.special import bdtr, gammainc, rel_entr

from pacsmooth.data.collection import Collection
from pacsmooth.data.images.scan import LEVEL, in_chunks, read, shrink
from pacsmooth.data.names import is_image, is_part_name, stem
from pacsmooth.data.tables.table import (
    FOLDERS,
    INDIVIDUALS,
    NAMES,
    as_id,
    group_noun,
    ids_in_name,
    plain_title,
)
from pacsmooth.runtime.streams import Stream

_WORD = re.compile(r"[^\W_]+")


@dataclass(frozen=True, eq=False)
class Key:
    """A candidate for an id. Its `values` have one entry for each image, which is empty if there is none."""

    # What --group and --ignore call the key: a column's title, "folders" or "names".
    name: str
    # What completes the phrase "images with the same".
    title: str
    values: Sequence[str]
    # The word, such as "patient", that makes the key an id without a test.
    noun: str | None = None

    @cached_property
    def codes(self) -> np.ndarray:
        """For each image, the index of the first image with its value, or its own index if it has none."""
        first: dict[str, int] = {}
        codes = (
            first.setdefault(value, index) if value else index for index, value in enumerate(self.values)
        )
        return np.fromiter(codes, np.int64, len(self.values))

    @cached_property
    def count(self) -> int:
        """The number of groups that this key alone leaves."""
        return int(np.count_nonzero(self.codes == np.arange(len(self.codes))))

    @cached_property
    def hashes(self) -> list[int]:
        """For each image, 64 bits that stand for its value and the key's kind, or 0 if it has no value."""
        stream = Stream((self.kind,))
        hashed = {value: stream.child(value).seed() - 2**63 for value in set(self.values) if value}
        return [hashed.get(value, 0) for value in self.values]

    @property
    def kind(self) -> str:
        """What the values name. Two keys of one kind mean the same thing by the same value."""
        return INDIVIDUALS[0] if self.noun in INDIVIDUALS else self.noun or plain_title(self.name)


def keys_of(collection: Collection) -> list[Key]:
    """Every key that a source holds."""
    keys = [column_key(column.name, column.cells) for column in collection.columns]
    # A table that holds the images may still give their names.
    listed = (column.cells for column in collection.columns if all(map(is_image, column.values)))
    if files := collection.names if collection.are_files else [name.lstrip("/") for name in next(listed, ())]:
        keys += [
            *_folder_keys(files, collection.labels),
            *_name_keys(list(map(stem, files)), collection.labels),
        ]
    return _with_continuations([key for key in keys if any(key.values)])


def column_key(title: str, cells: Sequence[str]) -> Key:
    return Key(title, f"'{title}'", list(map(cache(as_id), cells)), group_noun(title))


def _with_continuations(keys: Sequence[Key]) -> list[Key]:
    """Merge the keys that continue each other, as `subject` in test.csv does `patient_id` in train.csv."""
    merged: list[Key] = []
    for key in keys:
        alike = (other for other in merged if key.kind == other.kind and key.kind not in (FOLDERS, NAMES))
        first = next(
            (each for each in alike if not any(map(all, zip(key.values, each.values, strict=True)))), None
        )
        if first:
            merged[merged.index(first)] = replace(first, values=list(map(max, key.values, first.values)))
        else:
            merged.append(key)
    return merged


def _folder_keys(files: Sequence[str], labels: Sequence[str]) -> Iterator[Key]:
    """Each level of folders, alone and with the levels above it. Classes and parts are no levels."""

    @cache
    def levels(folder: str, label: str) -> list[str]:
        names = folder.removeprefix(wrapper).split("/")
        if has_class_folders and label in names:
            names.remove(label)
        return [name for name in names if name and not is_part_name(name)]

    folders = [posixpath.dirname(file) for file in files]
    wrapper = posixpath.commonpath(set(folders))
    has_class_folders = all(
        label in folder.split("/") for folder, label in set(zip(folders, labels, strict=True))
    )
    paths = list(map(levels, folders, labels))
    yield from _titled_keys(FOLDERS, "{} folder", ["/".join(path) for path in paths])
    for depth in range(max(map(len, paths))):
        for start in sorted({depth, 0}, reverse=True):
            yield Key(
                FOLDERS, "inner folder", ["/".join(p[start : depth + 1] * (depth < len(p))) for p in paths]
            )


def _name_keys(stems: Sequence[str], labels: Sequence[str]) -> Iterator[Key]:
    """Each prefix of whole words. Names differ in length, so the words are counted from either end."""
    # person_17.png in the class `person` is no id.
    nouns = {label for label in set(labels) if group_noun(label)}
    bare = [
        name.replace(label, "") if label in nouns else name for name, label in zip(stems, labels, strict=True)
    ]
    yield from _titled_keys(NAMES, "{} in their names", bare)
    ends = [[word.end() for word in _WORD.finditer(name)] or [0] for name in stems]
    lengths = set(map(len, ends))
    for count in [*range(1, max(lengths) + 1), *(range(-1, -max(lengths), -1) if len(lengths) > 1 else ())]:
        prefixes = [name[: (own[:count] or own)[-1]] for name, own in zip(stems, ends, strict=True)]
        yield Key(NAMES, "start of their names", prefixes)


def _titled_keys(name: str, title: str, texts: Sequence[str]) -> Iterator[Key]:
    """A key for each noun that texts such as `patient12_img3` give an id for."""
    found = list(map(ids_in_name, texts))
    for noun in sorted({noun for ids in found for noun in ids}):
        yield Key(name, title.format(noun), [as_id(ids[noun]) if noun in ids else "" for ids in found], noun)


# Statistical tests of whether a key, or the order of the files, relates images.
#
# The tests read pixels and labels, and never a loss. Distances are sums of integers below 2^24, which are
# exact
# in float32, so every machine finds the same neighbours.

SIDE = 8
SIGNIFICANCE = 1e-6
# Neighbours must share a key this many times as often as by chance, which a few broad categories cannot do.
EXCESS = 3
# The values of an id may mix classes this share as often as chance would, since some labels are wrong.
IMPURITY = 0.1
# Neighbours are sought for a sample of this many images, and runs of files within blocks of as many.
MOST_QUERIES = 4096
NEARBY_PLACES, NEAREST_IN_A_RUN = 2, 5
CHUNK_PAIRS = 2**22


@dataclass(frozen=True)
class Finding:
    """A test that passed. Its `strength` is about −ln of the chance of its result."""

    strength: float
    reason: str


def colour_thumbnails(images: Any) -> np.ndarray:
    """Each image as 8 × 8 blocks of at most three channels, in int8."""
    chunks = (read(images, chunk)[:, :3] for chunk in in_chunks(images, np.arange(len(images))))
    return np.concatenate(
        [np.rint(shrink(each, SIDE, SIDE) / LEVEL - 128).astype(np.int8) for each in chunks]
    )


@dataclass(frozen=True)
class Evidence:
    """The tests, on `examples` that are not yet known to be related, in the order of their files."""

    examples: np.ndarray
    # These three have an entry for every image of the data.
    thumbnails: np.ndarray
    labels: np.ndarray
    parts: np.ndarray

    def for_key(self, key: Key) -> Finding | None:
        found = filter(None, [self._neighbours_share(key), self._keeps_to_classes(key)])
        return max(found, key=lambda finding: finding.strength, default=None)

    def for_order(self) -> Finding | None:
        """Test whether an image's nearest neighbour tends to be one of the files next to it."""
        hits = sum(
            int((abs(nearest - asked) <= NEARBY_PLACES).sum()) for _, asked, nearest in self._neighbours
        )
        chance = sum(len(asked) * 2 * NEARBY_PLACES / (len(own) - 1) for own, asked, _ in self._neighbours)
        return self._excess(hits, chance, f"lies within {NEARBY_PLACES} files")

    def runs(self) -> np.ndarray:
        """Number the runs of files in which, of each two in a row, one is among the other's five nearest."""
        runs = np.arange(len(self.labels))
        for own in self._classes:
            is_joined = np.zeros(len(own), bool)
            for start in range(0, len(own) - 1, MOST_QUERIES - 1):
                block = own[max(0, min(start, len(own) - MOST_QUERIES)) : start + MOST_QUERIES]
                distances = np.vstack(list(self._distances(block, np.arange(len(block)))))
                steps = distances.diagonal(1)[:, None]
                ranks = np.minimum((distances[:-1] <= steps).sum(1), (distances[1:] <= steps).sum(1))
                is_joined[: start + MOST_QUERIES][-len(ranks) :] = ranks <= NEAREST_IN_A_RUN
            runs[own] = own[~is_joined][np.cumsum(~is_joined) - 1]
        return runs

    def _neighbours_share(self, key: Key) -> Finding | None:
        """Test whether an image's nearest neighbour within its class tends to have the same value."""
        if key.count <= EXCESS:
            return None
        hits, chance = 0, 0.0
        for own, asked, nearest in self._neighbours:
            _, values, sizes = np.unique(key.codes[own], return_inverse=True, return_counts=True)
            hits += int((values[asked] == values[nearest]).sum())
            chance += (sizes[values[asked]] - 1).sum() / (len(own) - 1)
        return self._excess(hits, chance, "shares it")

    def _excess(self, hits: int, chance: float, outcome: str) -> Finding | None:
        """Neighbours come in pairs, so half the count is taken to follow Poisson's law."""
        if hits <= EXCESS * chance or gammainc(hits / 2, chance / 2) > SIGNIFICANCE:
            return None
        asked = sum(len(asked) for _, asked, _ in self._neighbours)
        return Finding(
            (hits * math.log(hits / chance) - hits + chance) / 2,
            f"for {hits:,} of {asked:,} images the nearest neighbour {outcome}, "
            f"against {chance:,.0f} by chance",
        )

    def _keeps_to_classes(self, key: Key) -> Finding | None:
        """Test whether each value keeps to one class, also without the words that merely name the class."""
        if not self._are_pure(key.codes[self.examples]):
            return None
        values = [re.findall(r"\d+|[^\W\d_]+", key.values[example]) for example in self.examples.tolist()]
        labels, by_class = self.labels[self.examples].tolist(), defaultdict[int, list[list[str]]](list)
        for label, words in zip(labels, values, strict=True):
            by_class[label] += [words] * bool(words)
        shared = {label: set(own[0]).intersection(*own) for label, own in by_class.items() if own}
        bare = [
            " ".join(word for word in words if word not in shared[label])
            for label, words in zip(labels, values, strict=True)
        ]
        return self._are_pure(Key(key.name, key.title, bare).codes)

    def _are_pure(self, codes: np.ndarray) -> Finding | None:
        """Compare each label with the first of its value in its part, as a part may number files anew."""
        labels, parts = self.labels[self.examples], self.parts[self.examples]
        _, firsts, values = np.unique(
            codes * (parts.max() + 1) + parts, return_index=True, return_inverse=True
        )
        is_later = firsts[values] != np.arange(len(codes))
        compared, expected = int(is_later.sum()), labels[firsts[values]][is_later]
        # With fewer than two values for each class, a key is a source or a kind, rather than an id.
        if not compared or len(np.unique(codes)) < 2 * len(np.unique(labels)):
            return None
        mixed, chance = (
            int((labels[is_later] != expected).sum()),
            1 - np.bincount(labels)[expected].mean() / len(labels),
        )
        if mixed > IMPURITY * chance * compared or bdtr(mixed, compared, chance) > SIGNIFICANCE:
            return None
        return Finding(
            float(rel_entr([mixed, compared - mixed], [chance * compared, (1 - chance) * compared]).sum()),
            f"images that share it have one class, with {mixed:,} exceptions "
            f"against {chance * compared:,.0f} by chance",
        )

    @cached_property
    def _classes(self) -> list[np.ndarray]:
        """The examples of each class that has several."""
        ordered = self.examples[np.argsort(self.labels[self.examples], kind="stable")]
        classes = np.split(ordered, np.flatnonzero(np.diff(self.labels[ordered])) + 1)
        return [own for own in classes if len(own) > 1]

    @cached_property
    def _neighbours(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each class: its examples, a sample of their places, and the nearest neighbours' places."""
        sample = self.examples[Stream(("evidence",)).permutation(len(self.examples))[:MOST_QUERIES]]
        is_asked, found = np.isin(np.arange(len(self.labels)), sample), []
        for own in self._classes:
            if len(asked := np.flatnonzero(is_asked[own])):
                nearest = [distances.argmin(1) for distances in self._distances(own, asked)]
                found.append((own, asked, np.concatenate(nearest)))
        return found

    def _distances(self, examples: np.ndarray, asked: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the squared distances from the asked places, or their mirror images, to all examples."""
        images = self.thumbnails[examples].astype(np.float32)
        points = images.reshape(len(images), -1)
        squares = np.vecdot(points, points)
        for rows in np.array_split(asked, min(len(asked), math.ceil(len(asked) * len(points) / CHUNK_PAIRS))):
            mirrored = images[rows][..., ::-1].reshape(len(rows), -1)
            distances = squares - 2 * np.maximum(points[rows] @ points.T, mirrored @ points.T)
            distances[np.arange(len(rows)), rows] = np.inf
            yield distances + squares[rows, None]
