"""The groups of related examples as they are stored with the data, and arithmetic on arrays of group ids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pacsmooth.runtime.files import Json, check_format, read_json, write_json

# Format 1 lacks the fields after `title`.
_FORMAT = 2
GROUPS_FILE = "groups.json"
# This file has the hashes of each example's pixels and ids, by which a record of training recognises it.
IDENTITIES_FILE = "identities.safetensors"
# With fewer groups, even a perfect classifier's bound is above one half.
FEWEST_EXAMPLES = 10


@dataclass(frozen=True)
class Groups:
    """The groups of a data set. Examples with equal `ids` form a group, and equal `copies` mark copies."""

    ids: np.ndarray
    copies: np.ndarray
    # What a list of left-out images calls each example.
    names: Sequence[str] = ()
    # What relates examples beside being copies, such as a column's title.
    title: str | None = None
    # Whether a statistical test found any of those relations.
    is_tested: bool = False
    # The line that tells the user what was grouped.
    summary: str = ""
    # Whether the test part consists of whole groups that were held back, and is not the source's own.
    held_back: bool = False

    @classmethod
    def singletons(cls, count: int) -> Self:
        """Return the groups of `count` examples of which each is a group of its own."""
        return cls(np.arange(count), np.arange(count))

    def reordered(self, order: np.ndarray) -> Self:
        """Return the same groups for the examples taken in `order`, each numbered by its first member."""
        ids, copies = first_occurrences(self.ids[order]), first_occurrences(self.copies[order])
        return replace(self, ids=ids, copies=copies, names=[self.names[index] for index in order.tolist()])

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the groups from a groups.json of any format so far."""
        record = read_json(path)
        check_format(path, record.pop("format", None), _FORMAT)
        return cls(np.array(record.pop("ids")), np.array(record.pop("copies")), **record)

    def write(self, path: Path, with_evidence: bool) -> None:
        """Write the groups as JSON, in the current format if statistical tests took part (`with_evidence`).

        Otherwise the older format 1 is written, since stored networks trained on such data hold that file's
        hash.
        """
        record: Json = {
            "format": _FORMAT if with_evidence else 1,
            "title": self.title,
            "ids": self.ids.tolist(),
            "copies": self.copies.tolist(),
            "names": list(self.names),
        }
        if with_evidence:
            record |= {"is_tested": self.is_tested, "summary": self.summary, "held_back": self.held_back}
        write_json(path, record)


def join_groups(groupings: Sequence[np.ndarray]) -> np.ndarray:
    """Merge several arrays of group ids, and return for each example the lowest index in its merged group.

    Two examples share a merged group if a chain of equal ids, each within one array, leads between them.
    """
    count = len(groupings[0])
    links = np.tile(np.arange(count), len(groupings)), np.concatenate(list(map(first_occurrences, groupings)))
    graph = coo_array((np.ones(len(links[0]), bool), links), (count, count))
    return first_occurrences(connected_components(graph, directed=False)[1])


def group_ranks(ids: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return for each example the rank 0, 1, … of its group, when the groups are sorted by random `keys`.

    Each example has a key, and a group takes that of its first example. Taking the lowest of its keys would
    put large groups first.
    """
    return np.asarray(np.unique(keys[first_occurrences(ids)], return_inverse=True)[1])


def first_occurrences(values: np.ndarray) -> np.ndarray:
    """Return for each value the index at which that value first occurs in the array."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.asarray(first[inverse], np.int64)
