"""Deciding which images are related: as the user declares, by a key's title, and then by evidence."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pacsmooth.data.groups.copies import without_mixed_clusters
from pacsmooth.data.groups.evidence import Evidence, colour_thumbnails
from pacsmooth.data.groups.groups import FEWEST_EXAMPLES, Groups, join_groups
from pacsmooth.data.groups.keys import Key, candidate_keys
from pacsmooth.data.source_examples import SourceExamples
from pacsmooth.data.tables.table import (
    FOLDERS,
    GROUP_NONE,
    NAMES,
    ORDER,
    PERSON_NOUNS,
    ColumnRoles,
    as_id,
    flag_advice,
    group_noun,
    title_matches,
)
from pacsmooth.runtime.arrays import Arrays
from pacsmooth.runtime.errors import InputError

# These are the reasons of the relations that count without a test.
DECLARED, _BY_TITLE = "as declared", "by its title"


@dataclass(frozen=True)
class Relation:
    """A key that is taken to relate images, and the reason for that."""

    key: Key
    reason: str


@dataclass(frozen=True)
class Grouping:
    """A search for related images: the `relations` taken so far, and what is needed to test all `keys`."""

    labels: np.ndarray
    roles: ColumnRoles
    relations: Sequence[Relation] = ()
    keys: Sequence[Key] = ()
    # These have each image's part and path, if the source has those.
    parts: Sequence[object] = ()
    files: Sequence[str] = ()

    @classmethod
    def of(cls, examples: SourceExamples, labels: np.ndarray, roles: ColumnRoles) -> Self:
        """Start a search for related images, among the possible ids in the examples' columns and paths.

        The id that the user chose in `roles`, and those named like `patient_id`, relate images at once. The
        others are kept for statistical tests. `labels` are the examples' class indices.
        """
        keys = [key for key in candidate_keys(examples) if not roles.ignores(key.name)]
        relations = [] if roles.group == GROUP_NONE else _untested_relations(examples, keys, roles)
        files = examples.names if examples.are_files else ()
        return cls(labels, roles, relations, keys, examples.parts, files)

    def with_evidence(self, images: Any, copies: np.ndarray) -> Self:
        """Return a copy that also relates images by each possible id, or by file order, that passes a test.

        The tests ask whether images that share an id, such as a column's value, look alike or share a class.
        `copies` gives each image's group of copies. The most significant id is taken first, and the others
        are tested again on one image per class of each group so far. So several weak ids cannot chain all
        images into one group.
        """
        if self.roles.group == GROUP_NONE:
            return self
        labels, relations, thumbnails = self.labels, list(self.relations), colour_thumbnails(images)
        parts = np.unique(list(map(str, self.parts)) or [""] * len(labels), return_inverse=True)[1]
        by_name = sorted(range(len(self.files)), key=lambda i: _natural_sort_key(self.files[i]))
        order = np.array(by_name or range(len(labels)))
        keys = [key for key in self.keys if key.group_count < len(labels)]
        while True:
            ids = join_groups([copies, *(each.key.group_ids for each in relations)])
            firsts = np.unique((ids * (labels.max() + 1) + labels)[order], return_index=True)[1]
            evidence = Evidence(order[np.sort(firsts)], thumbnails, labels, parts)
            if not (findings := {key: finding for key in keys if (finding := evidence.test_key(key))}):
                break
            strongest = max(findings, key=lambda key: findings[key].strength)
            relations.append(Relation(strongest, findings[strongest].reason))
            keys.remove(strongest)
        if not self.roles.ignores(ORDER) and (finding := evidence.test_order()):
            runs = Key(ORDER, "run of similar files", list(map(str, evidence.similar_runs())))
            relations.append(Relation(runs, finding.reason))
        return replace(self, relations=relations)

    def groups(
        self, images: Any, copies: np.ndarray, may_dissolve: bool = True, if_unrelated: str = ""
    ) -> Groups:
        """Return the groups of images that chains of copies and of accepted ids join, with a summary.

        `copies` gives each image's group of near-copies. With `may_dissolve`, and if the user set `group:
        none`, such a group that mixes classes is cut down to identical `images`. `if_unrelated` replaces the
        summary's advice on how to undo a grouping, which names a command's flag.
        """
        if may_dissolve and self.roles.group == GROUP_NONE:
            copies = without_mixed_clusters(images, copies, self.labels)
        relations = [
            each for each in self.relations if each.reason == DECLARED or each.key.group_count < len(copies)
        ]
        ids = join_groups([copies, *(each.key.group_ids for each in relations)])
        if not relations:
            return Groups(ids, ids)
        grounds = " or the same ".join(
            dict.fromkeys(f"{each.key.title} ({each.reason})" for each in relations)
        )
        left = f"{len(np.unique(ids)):,} of {len(ids):,} examples"
        summary = f"Images with the same {grounds} count once, which leaves {left}."
        if names := dict.fromkeys(each.key.name for each in relations if each.reason != DECLARED):
            cure = if_unrelated or f"give {flag_advice('ignore', *names)}"
            summary += f" If they are not related, {cure}."
        title = " or ".join(dict.fromkeys(each.key.title for each in relations))
        is_tested = any(each.reason not in (DECLARED, _BY_TITLE) for each in relations)
        return Groups(ids, join_groups([copies]), (), title, is_tested, summary)

    def hashed_ids(self) -> Arrays:
        """Return 64-bit hashes of each image's ids, such as its patient, in arrays of shape (images, ids).

        "keys" covers every possible id in the columns and paths, and "ids" only those accepted as relating
        images.
        """
        ids = [each.key for each in self.relations if each.key.name != ORDER]
        return {
            name: np.array([key.hashes for key in keys], np.int64).reshape(len(keys), len(self.labels)).T
            for name, keys in {"keys": self.keys, "ids": ids}.items()
        }


def _untested_relations(examples: SourceExamples, keys: Sequence[Key], roles: ColumnRoles) -> list[Relation]:
    """Return those of the possible ids `keys` that count as relating images without a test, and why.

    They are the one that the user chose in `roles`, and those named like `patient_id`. If the user's is one
    of the latter, it is taken alone. An id that cannot be read, or that a whole side of the train/test split
    lacks, raises InputError.
    """
    for title, reason in examples.unreadable.items():
        is_read_elsewhere = any(key.noun == group_noun(title) and all(key.values) for key in keys)
        is_needed = group_noun(title) and not (is_read_elsewhere or roles.ignores(title))
        if is_needed or title_matches(title, roles.group or ""):
            raise InputError(f"{reason} If '{title}' relates no images, give {flag_advice('ignore', title)}.")
    labels = examples.labels
    titled = [key for key in keys if key.noun and not _repeats_labels(key, labels)]
    titled = [key for key in titled if not any(_counts_within(key, other) for other in titled)]
    declared = [_declared_key([*titled, *keys], roles.group_title)] if roles.group_title else []
    if declared and declared[0] in titled:
        titled = []
    for key in (key for key in titled if key.name not in (FOLDERS, NAMES) and key.group_count < len(labels)):
        covered = {part for part, value in zip(examples.parts, key.values, strict=True) if value}
        if missing := set(examples.parts) - covered:
            raise InputError(
                f"No {min(map(str, missing))} image has a value of {key.title}, so it is unclear which "
                f"images they are related to. If to none, give {flag_advice('group', key.name)}. If "
                f"{key.title} relates no images, give --ignore for it."
            )
    return [*(Relation(key, DECLARED) for key in declared), *(Relation(key, _BY_TITLE) for key in titled)]


def _declared_key(keys: Sequence[Key], choice: str) -> Key:
    """Return the one of `keys`, the ways to group images, that --group `choice` names, or raise InputError.

    Of several, such as levels of folders, one named like `patient12` goes first, and then the coarsest that
    leaves enough groups.
    """
    named = [key for key in keys if title_matches(key.name, choice)]
    named = named or [key for key in keys if key.noun == choice]
    if not named:
        choices = ", ".join([*dict.fromkeys(shlex.quote(key.name) for key in keys), GROUP_NONE])
        raise InputError(
            f"There is no column '{choice}' to group by. For --group (in a config, the source's `group`), "
            f"choose from: {choices}."
        )
    return min(
        named, key=lambda key: (not key.noun, max(0, FEWEST_EXAMPLES - key.group_count), key.group_count)
    )


def _repeats_labels(key: Key, labels: Sequence[str]) -> bool:
    """Return whether the id `key` only restates the labels, as a `lesion` of benign or malignant does."""
    pairs = set(zip(labels, key.values, strict=True))
    are_words = all(
        as_id(label).strip().endswith(value.strip()) or not re.search(r"\d", value) for label, value in pairs
    )
    return are_words and key.noun != "patient" and len(pairs) == len(set(labels))


def _counts_within(key: Key, other: Key) -> bool:
    """Return whether the id `key` restarts within each value of `other`, like study 1, 2, 3 per patient."""
    if key.noun in PERSON_NOUNS or key.group_count >= other.group_count:
        return False
    together = len(np.unique(join_groups([key.group_ids, other.group_ids])))
    return together < min(key.group_count, FEWEST_EXAMPLES)


def _natural_sort_key(name: str) -> str:
    """Return a sort key under which numbers go by their value, so that frame 9 comes before frame 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
