"""Finding the image files that the paths or ids in a table mean. Standard library only."""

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
from pacsmooth.data.names import Part, is_image, is_junk, normalise_unicode, part_in_path, quoted, words
from pacsmooth.data.sources import FileTree
from pacsmooth.data.tables.table import (
    PATH_WORDS,
    Column,
    ColumnRoles,
    NoExamplesError,
    Table,
    flag_advice,
    is_image_title,
    mentions_label,
    quoted_columns,
)
from pacsmooth.runtime.errors import InputError

# This depth is enough for images/train/cat/1.png, without searching a whole home folder.
_SEARCH_DEPTH = 3
# The column of the images is judged by this many rows.
_JUDGED_ROWS = 1000
_ABSOLUTE = re.compile(r"([A-Za-z][A-Za-z0-9]*:|~)?[/\\]")


class ImageFinder:
    """Finds the image files that a table's cells name. All its paths start at the table's folder."""

    def __init__(self, look_up: Callable[[str], str | None], list_files: Callable[[], Iterable[str]]) -> None:
        """Set up a search for the image files that a table's cells name, by paths from the table's folder.

        `look_up` returns a path as it is really spelt, or None if no file is there. `list_files` returns the
        paths to search among when a cell gives less than a whole path.
        """
        self._look_up, self._list_files = look_up, list_files

    @classmethod
    def on_disk(cls, folder: Path) -> Self:
        """Return a finder for a table that lies in this folder on disk."""

        def existing_spelling(name: str) -> str | None:
            """Return the path in whichever spelling of its accents names a file, or None if none does."""
            spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
            # Unlike Path.is_file, os.path.isfile tolerates text that is too long to be a name.
            return next((each for each in spellings if os.path.isfile(folder / each)), None)  # noqa: PTH113

        return cls(existing_spelling, lambda: islice(_images_under(folder), limits.MAX_MEMBERS))

    @classmethod
    def in_tree(cls, tree: FileTree, table: str) -> Self:
        """Return a finder for the table of this name in a listed folder or archive."""
        folder, names = posixpath.dirname(table), tree.name_set
        prefix = f"{folder}/" if folder else ""

        def listed_image(name: str) -> str | None:
            """Return the path, from the table's folder, if the tree holds such an image, and else None."""
            if name.startswith("/"):
                name = posixpath.relpath(name, tree.root.absolute() / folder)
            is_listed = is_image(name) and posixpath.normpath(prefix + normalise_unicode(name)) in names
            return normalise_unicode(name) if is_listed else None

        return cls(listed_image, lambda: (n.removeprefix(prefix) for n in names if n.startswith(prefix)))

    def exact(self, cell: str) -> str | None:
        """Return the path of the file that a cell gives in full, or None if there is no such file."""
        return self._look_up(cell.replace("\\", "/"))

    def search(self, cell: str) -> list[str]:
        """Return the paths of all images that end in the cell's text, with or without their extension."""
        return self._by_ending.get(normalise_unicode(cell.replace("\\", "/")).removeprefix("./"), [])

    def search_all(
        self, cells: Sequence[str], parts: Sequence[Part | None], where: Callable[[int], str]
    ) -> list[str | None]:
        """Return the path of the one image that each cell names, or None where no image matches.

        Among several matches, a folder that names the row's split in `parts`, such as train/, decides, and
        then the folder that has a match for every row. If several are still left, InputError is raised, with
        `where(row index)` to locate the row.
        """
        found = [self.search(cell) for cell in cells]
        in_part = [
            [name for name in names if part and part_in_path(posixpath.dirname(name)) == part]
            for names, part in zip(found, parts, strict=True)
        ]
        # Where a part has a folder, an image that is missing there must not be taken from another part's.
        parts_with_folder = {part for part, names in zip(parts, in_part, strict=True) if names}
        found = [in_part[i] if part in parts_with_folder else found[i] for i, part in enumerate(parts)]
        folders = [[_folder_before(name, cell) for name in found[i]] for i, cell in enumerate(cells)]
        if complete := set(folders[0]).intersection(*filter(None, folders)):
            found = [
                [name for name in found[i] if _folder_before(name, cell) in complete]
                for i, cell in enumerate(cells)
            ]
        for row, names in enumerate(found):
            if len(names) > 1:
                raise InputError(
                    f"{where(row)}: '{cells[row]}' could be {quoted(names)}. "
                    "Write each image's whole path, from the table's own folder."
                )
        return [names[0] if names else None for names in found]

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """The images' paths, indexed by each run of their last components, with and without the extension."""
        index: dict[str, list[str]] = {}
        for name in sorted(filter(is_image, self._list_files())):
            components = normalise_unicode(name).split("/")
            for start in range(len(components)):
                ending = "/".join(components[start:])
                for key in (ending, ending.rpartition(".")[0]):
                    index.setdefault(key, []).append(name)
        return index


def find_path_column(
    table: Table, columns: list[Column], finder: ImageFinder, roles: ColumnRoles
) -> tuple[Column, bool]:
    """Return the column that names the images, and whether its cells need a search, being no whole paths.

    NoExamplesError is raised if no column names images, and InputError if the choice is unclear.
    """
    columns = [_without_foreign_root(column, finder) for column in columns if not roles.ignores(column.name)]
    # Where one row gives a whole path, a file that is missing at another row's is never sought elsewhere.
    of_whole_paths = [column for column in columns if finder.exact(column.cells[0])] or [
        column for column in columns if any(map(finder.exact, filter(is_image, column.values[:_JUDGED_ROWS])))
    ]
    chosen = of_whole_paths or _columns_of_image_ids(columns, finder)
    if not chosen:
        raise NoExamplesError(
            f"{table.name} does not list images and labels: none of {quoted_columns(columns)} holds the "
            "paths or ids of images in or below its folder. Add a column named 'path'."
        )
    if len(chosen) > 1:
        titled_as_paths = [c for c in chosen if words(c.title) and PATH_WORDS.issuperset(words(c.title))]
        chosen = titled_as_paths or [column for column in chosen if is_image_title(column.title)]
    if len(chosen) != 1:
        raise InputError(
            f"{table.name}: several columns hold paths. Leave out the others with {flag_advice('ignore')}."
        )
    return chosen[0], not of_whole_paths


def _columns_of_image_ids(columns: list[Column], finder: ImageFinder) -> list[Column]:
    """Return the columns that most likely give the images' names or ids, judged by a search for each."""
    # Labels and row numbers can name images by chance.
    hits = {
        column: sum(bool(finder.search(value)) for value in column.values[:_JUDGED_ROWS])
        for column in columns
        if not mentions_label(column.title)
    }
    matching = [column for column, count in hits.items() if count]
    titled = [c for c in matching if is_image_title(c.title) or is_image(c.cells[0])] or matching
    best = [column for column in titled if hits[column] == max(map(hits.__getitem__, titled))]
    with_extensions = [column for column in columns if any(map(is_image, column.cells[:_JUDGED_ROWS]))]
    return [column for column in best if column in with_extensions] or with_extensions or best


def _folder_before(path: str, cell: str) -> str:
    """Return the folders of a found image's `path` that come before the ending which `cell` gave."""
    depth = cell.replace("\\", "/").removeprefix("./").count("/")
    return "/".join(path.split("/")[: -1 - depth])


def _images_under(folder: Path) -> Iterator[str]:
    """Yield the relative paths of the image files in a folder and up to three levels below it."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        components = Path(parent).relative_to(folder).parts
        folders[:] = [name for name in folders if not is_junk(name) and len(components) < _SEARCH_DEPTH]
        yield from ("/".join((*components, name)) for name in files if is_image(name) and not is_junk(name))


def _without_foreign_root(column: Column, finder: ImageFinder) -> Column:
    """Return the column with the leading folders of another machine cut off its absolute paths and links.

    Every row loses the same number of folders, so that a missing file is never taken for another of its name.
    """
    absolute = [cell for cell in column.cells[:_JUDGED_ROWS] if is_image(cell) and _ABSOLUTE.match(cell)]
    if not absolute or any(map(finder.exact, absolute)):
        return column

    def without_first_folders(path: str, count: int) -> str:
        """Return a path without its first `count` components, of which a leading slash ends the first."""
        return re.split(r"[/\\]+", path, maxsplit=count)[-1]

    for depth in range(1, len(re.findall(r"[/\\]+", absolute[0])) + 1):
        if any(finder.search(without_first_folders(cell, depth)) for cell in absolute):
            return replace(column, cells=[without_first_folders(cell, depth) for cell in column.cells])
    return column
