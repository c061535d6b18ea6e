"""The one table that every reader yields, with a row for each image. Standard library only."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain
from typing import Any, Self

from pacsmooth.data.names import Part
from pacsmooth.data.tables.split_columns import read_split
from pacsmooth.data.tables.table import Column, Piece, Roles, gather, names_of

# From the examples' names to each one's position, its name for messages and its pixels, in the fastest order.
# The pixels are uint8, or uint16 from a wide image file.
Read = Callable[[Sequence[str]], Iterator[tuple[int, str, Any]]]


@dataclass(frozen=True)
class Collection:
    """The first four fields have an entry for each example."""

    # What a user would call each example, wherever the source lies: `test/cat/1.png`, `x_test[3]`, `line 17`.
    names: Sequence[str]
    labels: Sequence[str]
    # None where the source names no part.
    parts: Sequence[Part | None]
    # The columns or arrays that give neither the images, the labels nor the split.
    columns: Sequence[Column] = ()
    # The titles of all columns, and the reason why one cannot be read.
    titles: Sequence[str] = ()
    faults: dict[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    # The classes in the order of their indices, if the source gives one.
    classes: tuple[str, ...] = ()
    # Whether the names are the paths of image files, and whether the labels are those of their folders.
    are_files: bool = False
    in_folders: bool = False
    read: Read = lambda _: iter(())

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        """The rows of several tables or arrays, one after another."""
        starts = [0, *accumulate(len(piece.names) for piece in pieces)]
        cells = [
            (column.name, enumerate(column.cells, start))
            for piece, start in zip(pieces, starts, strict=False)
            for column in piece.columns
        ]
        lists: dict[str, Any] = {
            name: list(chain.from_iterable(getattr(piece, name) for piece in pieces))
            for name in ("names", "labels", "parts", "titles", "notes")
        }
        classes = tuple(dict.fromkeys(chain.from_iterable(piece.classes for piece in pieces)))
        return replace(pieces[0], **lists, classes=classes, columns=gather(cells, starts[-1]))

    def rows(self, kept: Sequence[int]) -> Self:
        """The table with only these rows, in this order."""

        def of(cells: Sequence[Any]) -> list[Any]:
            return [cells[row] for row in kept]

        columns = [replace(column, cells=of(column.cells)) for column in self.columns]
        return replace(
            self, names=of(self.names), labels=of(self.labels), parts=of(self.parts), columns=columns
        )

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=[*self.notes, *notes])

    def with_columns(self, pieces: Sequence[Piece], faults: dict[str, str]) -> Self:
        own = [(column.name, enumerate(column.cells)) for column in self.columns]
        titles = [*self.titles, *(title for title, _ in pieces), *faults]
        return replace(self, columns=gather([*own, *pieces], len(self.names)), titles=titles, faults=faults)

    def with_split(self, roles: Roles, where: Callable[[int], str]) -> Self:
        """The table with the split that its columns give, if they give one."""
        chosen, parts = read_split(self.columns, roles, where)
        if not chosen:
            return self
        others = [column for column in self.columns if column not in chosen]
        found = replace(self, parts=parts, columns=others)
        is_obvious = [column.title.lower() for column in chosen] == ["split"]
        return found if is_obvious else found.noting(f"The split is in {names_of(chosen)}.")
