"""From the paths or ids in a table to the image files that they mean. Standard library only."""

import os
import posixpath
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

from pacsmooth.data import limits
from pacsmooth.data.names import clean, is_image, is_junk, some
from pacsmooth.data.parts import Part, part_in_path
from pacsmooth.runtime.errors import InputError

# Enough for images/train/cat/1.png, without searching a whole home folder.
SEARCH_DEPTH = 3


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
