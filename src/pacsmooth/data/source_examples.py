"""The examples of a source as one table, which every reader returns. Standard library only."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain
from typing import Any, Self

from pacsmooth.data.names import Part
from pacsmooth.data.tables.split_columns import read_split
from pacsmooth.data.tables.table import Column, ColumnPiece, ColumnRoles, merge_columns, quoted_columns

# Given the examples' names, a reader yields (position among the names, name for messages, pixels) for each,
# in whichever order is fastest. The pixels are uint8, or uint16 from an image file of 16 or 32 bits.
ImageReader = Callable[[Sequence[str]], Iterator[tuple[int, str, Any]]]


@dataclass(frozen=True)
class SourceExamples:
    """A table with a row for each example of a source, and a function that reads their images.

    `names`, `labels`, `parts` and each of the `columns` have one entry for each example.
    """

    # What a user would call each example, wherever the source lies: `test/cat/1.png`, `x_test[3]`, `line 17`.
    names: Sequence[str]
    labels: Sequence[str]
    # An example's part is None where the source names none.
    parts: Sequence[Part | None]
    # The columns or arrays that give neither the images, the labels nor the split.
    columns: Sequence[Column] = ()
    # The titles of all the source's columns.
    titles: Sequence[str] = ()
    # For each title whose column cannot be read, the reason.
    unreadable: dict[str, str] = field(default_factory=dict)
    # Sentences that tell the user what the reader decided or left out.
    notes: Sequence[str] = ()
    # The classes in the order of their indices, if the source gives an order.
    classes: tuple[str, ...] = ()
    # Whether the names are the paths of image files.
    are_files: bool = False
    # Whether the labels are the names of the images' folders.
    in_class_folders: bool = False
    read: ImageReader = lambda _: iter(())

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Return one table with the rows of all `tables` in turn. Columns of the same title are merged."""
        starts = [0, *accumulate(len(table.names) for table in tables)]
        pieces = [
            (column.name, enumerate(column.cells, start))
            for table, start in zip(tables, starts, strict=False)
            for column in table.columns
        ]
        lists: dict[str, Any] = {
            name: list(chain.from_iterable(getattr(table, name) for table in tables))
            for name in ("names", "labels", "parts", "titles", "notes")
        }
        classes = tuple(dict.fromkeys(chain.from_iterable(table.classes for table in tables)))
        return replace(tables[0], **lists, classes=classes, columns=merge_columns(pieces, starts[-1]))

    def take(self, rows: Sequence[int]) -> Self:
        """Return a copy of the table with only these rows, in this order."""

        def at_rows(cells: Sequence[Any]) -> list[Any]:
            """Return the cells of the chosen rows."""
            return [cells[row] for row in rows]

        names, labels, parts = map(at_rows, (self.names, self.labels, self.parts))
        columns = [replace(column, cells=at_rows(column.cells)) for column in self.columns]
        return replace(self, names=names, labels=labels, parts=parts, columns=columns)

    def with_notes(self, *notes: str) -> Self:
        """Return a copy of the table with these notes appended to its own."""
        return replace(self, notes=[*self.notes, *notes])

    def with_images(self, images: Iterable[tuple[str, Any]]) -> Self:
        """Return a copy of the table whose `read` yields these (name, pixels) pairs, one for each row."""
        return replace(self, read=lambda _: ((row, name, image) for row, (name, image) in enumerate(images)))

    def with_columns(self, pieces: Sequence[ColumnPiece], unreadable: dict[str, str]) -> Self:
        """Return a copy of the table with further columns, each as (title, pairs of row index and cell).

        `unreadable` gives by title the reason why any other column could not be read.
        """
        present = [(column.name, enumerate(column.cells)) for column in self.columns]
        columns = merge_columns([*present, *pieces], len(self.names))
        titles = [*self.titles, *(title for title, _ in pieces), *unreadable]
        return replace(self, columns=columns, titles=titles, unreadable=unreadable)

    def with_split(self, roles: ColumnRoles, where: Callable[[int], str]) -> Self:
        """Return the table with each row's split, such as "train", read from its columns if any give one.

        Those columns leave `columns`. `roles` may hold the user's choice of one, and `where` turns a row's
        index into words for error messages.
        """
        split_columns, parts = read_split(self.columns, roles, where)
        if not split_columns:
            return self
        others = [column for column in self.columns if column not in split_columns]
        examples = replace(self, parts=parts, columns=others)
        if [column.title.lower() for column in split_columns] == ["split"]:
            return examples
        return examples.with_notes(f"The split is in {quoted_columns(split_columns)}.")
