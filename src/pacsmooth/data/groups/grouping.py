"""Deciding which images are related: as the user declares, by a key's title, and then by evidence."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pacsmooth.data.collection import Collection
from pacsmooth.data.groups.copies import without_mixed_clusters
from pacsmooth.data.groups.groups import FEWEST_EXAMPLES, Groups, joined
from pacsmooth.data.groups.keys import Evidence, Key, colour_thumbnails, keys_of
from pacsmooth.data.tables.table import (
    FOLDERS,
    INDIVIDUALS,
    NAMES,
    NONE,
    ORDER,
    Roles,
    as_id,
    flag,
    group_noun,
    is_titled,
)
from pacsmooth.runtime.arrays import Arrays
from pacsmooth.runtime.errors import InputError

DECLARED, BY_TITLE = "as declared", "by its title"


@dataclass(frozen=True)
class Relation:
    """A key that is taken to relate images, and the reason for that."""

    key: Key
    reason: str


@dataclass(frozen=True)
class Grouping:
    """The `relations` that have been taken so far, and all that is needed to test the other `keys`."""

    labels: np.ndarray
    roles: Roles
    relations: Sequence[Relation] = ()
    keys: Sequence[Key] = ()
    # Each image's part and path, if the source has those.
    parts: Sequence[object] = ()
    files: Sequence[str] = ()

    @classmethod
    def of(cls, collection: Collection, labels: np.ndarray, roles: Roles) -> Self:
        """A source's keys, of which those are taken that count without a test."""
        keys = [key for key in keys_of(collection) if not roles.ignores(key.name)]
        relations = [] if roles.group == NONE else _untested_relations(collection, keys, roles)
        return cls(
            labels, roles, relations, keys, collection.parts, collection.names if collection.are_files else ()
        )

    def with_evidence(self, images: Any, copies: np.ndarray) -> Self:
        """Also take the keys that the pixels and labels show to relate images, and then test the order.

        The strongest key is taken first, and the others are tested again on one image of each group that it
        leaves. So several weak keys cannot chain all images into one group.
        """
        if self.roles.group == NONE:
            return self
        labels, relations, thumbnails = self.labels, list(self.relations), colour_thumbnails(images)
        parts = np.unique(list(map(str, self.parts)) or [""] * len(labels), return_inverse=True)[1]
        order = np.array(
            sorted(range(len(self.files)), key=lambda i: _natural(self.files[i])) or range(len(labels))
        )
        keys = [key for key in self.keys if key.count < len(labels)]
        while True:
            ids = joined([copies, *(each.key.codes for each in relations)])
            firsts = np.unique((ids * (labels.max() + 1) + labels)[order], return_index=True)[1]
            evidence = Evidence(order[np.sort(firsts)], thumbnails, labels, parts)
            if not (findings := {key: finding for key in keys if (finding := evidence.for_key(key))}):
                break
            strongest = max(findings, key=lambda key: findings[key].strength)
            relations.append(Relation(strongest, findings[strongest].reason))
            keys.remove(strongest)
        if not self.roles.ignores(ORDER) and (finding := evidence.for_order()):
            runs = Key(ORDER, "run of similar files", list(map(str, evidence.runs())))
            relations.append(Relation(runs, finding.reason))
        return replace(self, relations=relations)

    def groups(self, images: Any, copies: np.ndarray, dissolves: bool = True) -> Groups:
        """Join the examples wherever a chain of copies and related images leads from one to another.

        Under `group: none`, this `dissolves` the clusters of near-copies that hold several classes.
        """
        if dissolves and self.roles.group == NONE:
            copies = without_mixed_clusters(images, copies, self.labels)
        relations = [
            each for each in self.relations if each.reason == DECLARED or each.key.count < len(copies)
        ]
        ids = joined([copies, *(each.key.codes for each in relations)])
        if not relations:
            return Groups(ids, ids)
        grounds = " or the same ".join(
            dict.fromkeys(f"{each.key.title} ({each.reason})" for each in relations)
        )
        left = f"{len(np.unique(ids)):,} of {len(ids):,} examples"
        summary = f"Images with the same {grounds} count once, which leaves {left}."
        if names := dict.fromkeys(each.key.name for each in relations if each.reason != DECLARED):
            summary += f" If they are not related, give {flag('ignore', *names)}."
        title = " or ".join(dict.fromkeys(each.key.title for each in relations))
        is_tested = any(each.reason not in (DECLARED, BY_TITLE) for each in relations)
        return Groups(ids, joined([copies]), (), title, is_tested, summary)

    def hashed_ids(self) -> Arrays:
        """For each image (row), the hashes of all its `keys`, and of the `ids` that relate images."""
        ids = [each.key for each in self.relations if each.key.name != ORDER]
        return {
            name: np.array([key.hashes for key in keys], np.int64).reshape(len(keys), len(self.labels)).T
            for name, keys in {"keys": self.keys, "ids": ids}.items()
        }


def _untested_relations(collection: Collection, keys: Sequence[Key], roles: Roles) -> list[Relation]:
    """The key that the user declares. Unless that is a titled one, the keys with a group's title join it."""
    for title, fault in collection.faults.items():
        is_read = any(key.noun == group_noun(title) and all(key.values) for key in keys)
        if is_titled(title, roles.group or "") or (
            group_noun(title) and not (is_read or roles.ignores(title))
        ):
            raise InputError(f"{fault} If '{title}' relates no images, give {flag('ignore', title)}.")
    classes = collection.labels
    titled = [key for key in keys if key.noun and not _names_classes(key, classes)]
    titled = [key for key in titled if not any(_counts_within(key, other) for other in titled)]
    declared = [_declared([*titled, *keys], roles.group_title)] if roles.group_title else []
    if declared and declared[0] in titled:
        titled = []
    for key in (key for key in titled if key.name not in (FOLDERS, NAMES) and key.count < len(classes)):
        covered = {part for part, value in zip(collection.parts, key.values, strict=True) if value}
        if missing := set(collection.parts) - covered:
            raise InputError(
                f"No {min(map(str, missing))} image has a value of {key.title}, so it is unclear which "
                f"images they are related to. If to none, give {flag('group', key.name)}. If {key.title} "
                "relates no images, give --ignore for it."
            )
    return [*(Relation(key, DECLARED) for key in declared), *(Relation(key, BY_TITLE) for key in titled)]


def _declared(keys: Sequence[Key], choice: str) -> Key:
    """The key that the user names. Of several levels, it is the coarsest that leaves enough groups."""
    named = [key for key in keys if is_titled(key.name, choice)] or [
        key for key in keys if key.noun == choice
    ]
    if not named:
        choices = ", ".join(dict.fromkeys(shlex.quote(key.name) for key in keys))
        raise InputError(
            f"There is no column '{choice}' to group by. For --group (in a config, the source's `group`), "
            f"choose from: {choices}{', ' * bool(choices)}{NONE}."
        )
    return min(named, key=lambda key: (not key.noun, max(0, FEWEST_EXAMPLES - key.count), key.count))


def _names_classes(key: Key, classes: Sequence[str]) -> bool:
    """Whether a key only repeats the labels, as `lesion` does where it holds benign and malignant."""
    pairs = set(zip(classes, key.values, strict=True))
    are_words = all(
        as_id(label).strip().endswith(value.strip()) or not re.search(r"\d", value) for label, value in pairs
    )
    return are_words and key.noun != INDIVIDUALS[0] and len(pairs) == len(set(classes))


def _counts_within(key: Key, other: Key) -> bool:
    """Whether a key only counts within another, as a `study` of 1, 2, 3 for every patient does."""
    if key.noun in INDIVIDUALS or key.count >= other.count:
        return False
    together = len(np.unique(joined([key.codes, other.codes])))
    return together < min(key.count, FEWEST_EXAMPLES)


def _natural(name: str) -> str:
    """A sort key under which frame 9 comes before frame 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
