"""From the paths or ids in a table to the image files that they mean. Standard library only."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

from pacsmooth.data import limits
from pacsmooth.data.names import Part, clean, is_image, is_junk, part_in_path, some, words
from pacsmooth.data.tables.table import (
    PATH_WORDS,
    Column,
    NoExamples,
    Roles,
    Table,
    flag,
    is_image_title,
    mentions_label,
    names_of,
)
from pacsmooth.runtime.errors import InputError

# Enough for images/train/cat/1.png, without searching a whole home folder.
SEARCH_DEPTH = 3
# The column of the images is judged by this many rows.
SAMPLE = 1000
_ABSOLUTE = re.compile(r"([A-Za-z][A-Za-z0-9]*:|~)?[/\\]")


class ImageFinder:
    """The files around a table, by names that start at its folder."""

    def __init__(self, exact: Callable[[str], str | None], images: Callable[[], Iterable[str]]) -> None:
        self._exact = exact
        self._images = images

    @classmethod
    def on_disk(cls, folder: Path) -> Self:
        def exact(name: str) -> str | None:
            spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
            # Unlike Path.is_file, this tolerates text that is too long to be a name.
            return next((each for each in spellings if os.path.isfile(folder / each)), None)  # noqa: PTH113

        return cls(exact, lambda: islice(_images_under(folder), limits.MAX_MEMBERS))

    @classmethod
    def among(cls, names: set[str], root: Path, folder: str) -> Self:
        """For a table in `folder` of the folder or archive `root`, which holds `names`."""
        prefix = f"{folder}/" if folder else ""

        def exact(name: str) -> str | None:
            if name.startswith("/"):
                name = posixpath.relpath(name, root.absolute() / folder)
            return (
                clean(name) if is_image(name) and posixpath.normpath(prefix + clean(name)) in names else None
            )

        return cls(exact, lambda: (n.removeprefix(prefix) for n in names if n.startswith(prefix)))

    def exact(self, cell: str) -> str | None:
        return self._exact(cell.replace("\\", "/"))

    def search(self, cell: str) -> list[str]:
        """The images whose path ends in this, with or without its extension."""
        return self._by_ending.get(clean(cell.replace("\\", "/")).removeprefix("./"), [])

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for name in sorted(filter(is_image, self._images())):
            components = clean(name).split("/")
            for start in range(len(components)):
                ending = "/".join(components[start:])
                for key in (ending, ending.rpartition(".")[0]):
                    index.setdefault(key, []).append(name)
        return index

    def search_all(
        self, cells: Sequence[str], parts: Sequence[Part | None], where: Callable[[int], str]
    ) -> list[str | None]:
        """Each cell's image. Among several, its part decides, and then the folder that holds them all."""
        found = [self.search(cell) for cell in cells]
        own = [
            [name for name in names if part and part_in_path(posixpath.dirname(name)) == part]
            for names, part in zip(found, parts, strict=True)
        ]
        # Where a part has a folder, an image missing from it must not be taken from another part's.
        with_folder = {part for part, names in zip(parts, own, strict=True) if names}
        found = [own[i] if part in with_folder else found[i] for i, part in enumerate(parts)]
        folders = [[_folder_of(name, cell) for name in found[i]] for i, cell in enumerate(cells)]
        if complete := set(folders[0]).intersection(*filter(None, folders)):
            found = [[n for n in found[i] if _folder_of(n, cell) in complete] for i, cell in enumerate(cells)]
        for row, names in enumerate(found):
            if len(names) > 1:
                raise InputError(
                    f"{where(row)}: '{cells[row]}' could be {some(names)}. "
                    "Write each image's whole path, from the table's own folder."
                )
        return [names[0] if names else None for names in found]


def _folder_of(name: str, cell: str) -> str:
    """What `search` put before the cell."""
    depth = cell.replace("\\", "/").removeprefix("./").count("/")
    return "/".join(name.split("/")[: -1 - depth])


def _images_under(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder, followlinks=True):
        components = Path(parent).relative_to(folder).parts
        folders[:] = [name for name in folders if not is_junk(name) and len(components) < SEARCH_DEPTH]
        yield from ("/".join((*components, name)) for name in files if is_image(name) and not is_junk(name))


def path_column(
    table: Table, columns: list[Column], finder: ImageFinder, roles: Roles
) -> tuple[Column, bool]:
    """The column that names the images, and whether they must be searched for."""
    columns = [_without_foreign_root(column, finder) for column in columns if not roles.ignores(column.name)]
    # Where one row gives a whole path, a file that is missing from another's is never sought elsewhere.
    whole = [column for column in columns if finder.exact(column.cells[0])] or [
        column for column in columns if any(map(finder.exact, filter(is_image, column.values[:SAMPLE])))
    ]
    chosen = whole
    if not whole:
        # Labels and row numbers can name images by chance.
        hits = {
            column: sum(bool(finder.search(value)) for value in column.values[:SAMPLE])
            for column in columns
            if not mentions_label(column.title)
        }
        found = [column for column, count in hits.items() if count]
        titled = [c for c in found if is_image_title(c.title) or is_image(c.cells[0])] or found
        chosen = [column for column in titled if hits[column] == max(map(hits.__getitem__, titled))]
        listed = [column for column in columns if any(map(is_image, column.cells[:SAMPLE]))]
        chosen = [column for column in chosen if column in listed] or listed or chosen
    if not chosen:
        raise NoExamples(
            f"{table.name} does not list images and labels: none of {names_of(columns)} holds the paths or "
            "ids of images in or below its folder. Add a column named 'path'."
        )
    if len(chosen) > 1:
        chosen = [c for c in chosen if words(c.title) and PATH_WORDS.issuperset(words(c.title))] or [
            column for column in chosen if is_image_title(column.title)
        ]
    if len(chosen) != 1:
        raise InputError(
            f"{table.name}: several columns hold paths. Leave out the others with {flag('ignore')}."
        )
    return chosen[0], not whole


def _without_foreign_root(column: Column, finder: ImageFinder) -> Column:
    """Cut the folders of another machine off absolute paths and links.

    Every row loses the same number of folders, so that a missing file is never taken for another of its name.
    """
    sample = [cell for cell in column.cells[:SAMPLE] if is_image(cell) and _ABSOLUTE.match(cell)]
    if not sample or any(map(finder.exact, sample)):
        return column

    def cut(cell: str, depth: int) -> str:
        return re.split(r"[/\\]+", cell, maxsplit=depth)[-1]

    for depth in range(1, len(re.findall(r"[/\\]+", sample[0])) + 1):
        if any(finder.search(cut(cell, depth)) for cell in sample):
            return replace(column, cells=[cut(cell, depth) for cell in column.cells])
    return column
