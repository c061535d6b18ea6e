"""The files of a folder or of an archive, behind one interface. Standard library only."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pacsmooth.data import limits
from pacsmooth.data.files import archives
from pacsmooth.data.sources import read_image_file, walk
from pacsmooth.data.tables.image_finder import ImageFinder


@dataclass(frozen=True)
class Tree:
    root: Path
    # The names of folders end in a slash.
    names: list[str]
    # None for an archive.
    paths: dict[str, Path] | None

    @classmethod
    def of(cls, root: Path) -> Self:
        if root.is_dir():
            paths = walk(root)
            return cls(root, list(paths), paths)
        return cls(root, archives.list_names(root), None)

    @cached_property
    def _name_set(self) -> set[str]:
        return set(self.names)

    def finder(self, table: str) -> ImageFinder:
        return ImageFinder.among(self._name_set, self.root, posixpath.dirname(table))

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """In whichever order is fastest."""
        if self.paths is None:
            return archives.read_files(self.root, set(names).__contains__)
        return ((name, read_image_file(self.paths[name])) for name in names)

    def tables(self, names: Sequence[str]) -> dict[str, Path | bytes]:
        """Their paths, or from an archive their contents."""
        if self.paths is not None:
            return {name: self.paths[name] for name in names}
        contents: dict[str, Path | bytes] = {}
        size = 0
        for name, content in self.read(names) if names else ():
            contents[name], size = content, size + len(content)
            limits.check_bytes(f"The tables in {self.root} take", size, limits.MAX_CSV_BYTES, "Unpack it.")
        return dict(sorted(contents.items()))
