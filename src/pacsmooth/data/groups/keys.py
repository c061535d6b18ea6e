"""The keys by which images may be related: columns, levels of folders, and prefixes of file names."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from pacsmooth.data.names import is_image, is_part_name, stem
from pacsmooth.data.source_examples import SourceExamples
from pacsmooth.data.tables.table import (
    FOLDERS,
    NAMES,
    PERSON_NOUNS,
    as_id,
    canonical_title,
    group_noun,
    ids_in_name,
)
from pacsmooth.runtime.streams import Stream

_WORD = re.compile(r"[^\W_]+")


@dataclass(frozen=True, eq=False)
class Key:
    """A candidate for an id that relates images. `values` has each image's value, or "" if it has none."""

    # What --group and --ignore call the key: a column's title, "folders" or "names".
    name: str
    # The words that complete the phrase "images with the same".
    title: str
    values: Sequence[str]
    # The word, such as "patient", that makes the key an id without a test.
    noun: str | None = None

    @cached_property
    def group_ids(self) -> np.ndarray:
        """For each image, the index of the first image with the same value, or its own if it has no value."""
        first: dict[str, int] = {}
        ids = (first.setdefault(value, index) if value else index for index, value in enumerate(self.values))
        return np.fromiter(ids, np.int64, len(self.values))

    @cached_property
    def group_count(self) -> int:
        """The number of groups that this key alone leaves. Each image without a value is a group."""
        return int(np.count_nonzero(self.group_ids == np.arange(len(self.group_ids))))

    @cached_property
    def hashes(self) -> list[int]:
        """For each image, a 64-bit hash of its id and the id's kind, such as "patient", or 0 for no id."""
        stream = Stream((self.kind,))
        hashed = {value: stream.child(value).seed() - 2**63 for value in set(self.values) if value}
        return [hashed.get(value, 0) for value in self.values]

    @property
    def kind(self) -> str:
        """What the key's values name, such as "patient". Keys of one kind mean the same by the same value."""
        return "patient" if self.noun in PERSON_NOUNS else self.noun or canonical_title(self.name)


def candidate_keys(examples: SourceExamples) -> list[Key]:
    """Return every possible id, with a value per image, that could mark related images such as one patient's.

    The ids come from the examples' columns, their levels of folders, and their file names.
    """
    keys = [column_key(column.name, column.cells) for column in examples.columns]
    # A table that holds the images may still give their names.
    listed = (column.cells for column in examples.columns if all(map(is_image, column.values)))
    if files := examples.names if examples.are_files else [name.lstrip("/") for name in next(listed, ())]:
        keys += [*_folder_keys(files, examples.labels), *_name_keys(list(map(stem, files)), examples.labels)]
    return _merge_complementary([key for key in keys if any(key.values)])


def column_key(title: str, cells: Sequence[str]) -> Key:
    """Return a table's column as a possible id of related images, with `012` and `12.0` spelt alike."""
    return Key(title, f"'{title}'", list(map(cache(as_id), cells)), group_noun(title))


def _merge_complementary(keys: Sequence[Key]) -> list[Key]:
    """Return the ids `keys`, with those merged that name the same thing and give values to different images.

    For example, `subject` in test.csv continues `patient_id` in train.csv.
    """
    merged: list[Key] = []
    for key in keys:
        for index, other in enumerate(merged):
            is_same_kind = key.kind == other.kind and key.kind not in (FOLDERS, NAMES)
            if is_same_kind and not any(map(all, zip(key.values, other.values, strict=True))):
                merged[index] = replace(other, values=list(map(max, key.values, other.values)))
                break
        else:
            merged.append(key)
    return merged


def _folder_keys(files: Sequence[str], labels: Sequence[str]) -> Iterator[Key]:
    """Yield possible ids of related images from the folders in their paths `files`, with a value per image.

    There is one for each noun in names such as `patient12`, and one for each level of folders, both alone and
    together with the levels above it. Class folders, named by `labels`, and those such as train/ are skipped.
    """

    @cache
    def levels(folder: str, label: str) -> list[str]:
        """Return a folder's components, less those all images share, its class and any like train/."""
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
    yield from _noun_keys(FOLDERS, "{} folder", ["/".join(path) for path in paths])
    for depth in range(max(map(len, paths))):
        for start in sorted({depth, 0}, reverse=True):
            values = ["/".join(path[start : depth + 1]) if depth < len(path) else "" for path in paths]
            yield Key(FOLDERS, "inner folder", values)


def _name_keys(stems: Sequence[str], labels: Sequence[str]) -> Iterator[Key]:
    """Yield possible ids of related images from their file names `stems`, each with a value per image.

    There is one for each noun in names such as `patient12`, and one for each length of prefix in whole words.
    Names differ in length, so those words are counted from either end. A class name in `labels` is no such
    noun.
    """
    # person_17.png in the class `person` holds no id.
    nouns = {label for label in set(labels) if group_noun(label)}
    without_class = [
        name.replace(label, "") if label in nouns else name for name, label in zip(stems, labels, strict=True)
    ]
    yield from _noun_keys(NAMES, "{} in their names", without_class)
    word_ends = [[word.end() for word in _WORD.finditer(name)] or [0] for name in stems]
    lengths = set(map(len, word_ends))
    for count in [*range(1, max(lengths) + 1), *(range(-1, -max(lengths), -1) if len(lengths) > 1 else ())]:
        prefixes = [name[: (ends[:count] or ends)[-1]] for name, ends in zip(stems, word_ends, strict=True)]
        yield Key(NAMES, "start of their names", prefixes)


def _noun_keys(name: str, title_template: str, texts: Sequence[str]) -> Iterator[Key]:
    """Yield an id with a value per image for each noun in the images' `texts`, as "patient" in `patient12_a`.

    `name` is what flags call these ids. `title_template`, with the noun filled in, is what messages call
    them.
    """
    by_image = list(map(ids_in_name, texts))
    for noun in sorted({noun for ids in by_image for noun in ids}):
        values = [as_id(ids[noun]) if noun in ids else "" for ids in by_image]
        yield Key(name, title_template.format(noun), values, noun)
