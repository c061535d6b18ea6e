"""What every reader hands to the converter."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field

from pacsmooth.data.dataset import Array, Labels
from pacsmooth.data.details import Details
from pacsmooth.data.parts import Part
from pacsmooth.data.tables.manifest import Unused


@dataclass(frozen=True)
class Collection:
    classes: tuple[str, ...]
    # One of each for every example, in canonical order.
    labels: Labels
    # None where the source names no part.
    parts: Sequence[Part | None]
    # Each example's position in that order, name for messages and pixels, in whichever order reads fastest.
    # The pixels are uint8, or uint16 from a wide image file.
    images: Iterator[tuple[int, str, Array]]
    notes: list[str] = field(default_factory=list)
    _: KW_ONLY
    # What a user would call each example, wherever the source lies: `test/cat/1.png`, `x_test[3]`, `line 17`.
    names: Sequence[str]
    # Each example's path from the source's folder, if the examples are files.
    files: Sequence[str] = ()
    # Reads the source's other columns or arrays.
    details: Callable[[], Details] = Details
    # The title of a column of patients or the like that gives the labels, for want of another.
    groups_as_labels: str = ""
    # The columns that the notes call unused, for each table.
    unused: Sequence[Unused] = ()

    def notes_without(self, titles: set[str]) -> list[str]:
        """The notes as they read once the columns with these plain titles have a use."""
        notes = self.notes
        for unused in self.unused:
            old, new = unused.note(), unused.note(less=titles)
            notes = [note.replace(old, new) for note in notes if new or not note.endswith(old)]
        return notes
