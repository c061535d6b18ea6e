"""Which examples are related: copies of one image, and those that the source names together."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pacsmooth.data.groups.relations import Relation
from pacsmooth.runtime.files import check_format, read_json, write_json

FORMAT = 1
GROUPS = "groups.json"


@dataclass(frozen=True)
class Groups:
    """One entry for each example. Those with equal `ids` form a group, and with equal `copies` are copies."""

    ids: np.ndarray
    copies: np.ndarray
    # What a list of left-out images calls them.
    names: Sequence[str]
    # What relates examples beside being copies, such as a column's title.
    title: str | None = None

    @classmethod
    def of(cls, copies: np.ndarray, names: Sequence[str], relation: Relation | None = None) -> Self:
        """Examples are joined wherever a chain of copies and related images leads from one to another."""
        if relation is None:
            return cls(_by_first(copies), _by_first(copies), names)
        return cls(joined([copies, relation.ids]), _by_first(copies), names, relation.title)

    @classmethod
    def alone(cls, count: int) -> Self:
        """Each example as a group of its own."""
        return cls(np.arange(count), np.arange(count), ())

    def reordered(self, order: np.ndarray) -> Self:
        names = [self.names[index] for index in order.tolist()]
        return type(self)(_by_first(self.ids[order]), _by_first(self.copies[order]), names, self.title)

    @classmethod
    def read(cls, path: Path) -> Self:
        record = read_json(path)
        check_format(path, record.get("format"), FORMAT)
        return cls(np.array(record["ids"]), np.array(record["copies"]), record["names"], record["title"])

    def write(self, path: Path) -> None:
        record = {"title": self.title, "ids": self.ids.tolist(), "copies": self.copies.tolist()}
        write_json(path, {"format": FORMAT, **record, "names": list(self.names)})


def joined(columns: Sequence[np.ndarray]) -> np.ndarray:
    """For each row, the first row to which a chain of equal values, each within a column, leads from it."""
    count = len(columns[0])
    links = np.tile(np.arange(count), len(columns)), np.concatenate(list(map(_by_first, columns)))
    graph = coo_array((np.ones(len(links[0]), bool), links), (count, count))
    return _by_first(connected_components(graph, directed=False)[1])


def group_places(ids: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each example, its group's place in the order of these random keys, one for each example.

    A group takes the key of its first example. The lowest of its keys would put large groups first.
    """
    return np.asarray(np.unique(keys[_by_first(ids)], return_inverse=True)[1])


def _by_first(values: np.ndarray) -> np.ndarray:
    """For each value, the index at which it first occurs."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.asarray(first[inverse], np.int64)
