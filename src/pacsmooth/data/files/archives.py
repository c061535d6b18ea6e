"""Zip and tar files, read from front to back and never extracted."""

import lzma
import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from pacsmooth.data import limits
from pacsmooth.data.names import clean, is_image, is_junk, is_part_name, is_table, mentions_split, stem, words
from pacsmooth.data.sources import read_image_file, walk
from pacsmooth.data.tables.image_finder import ImageFinder
from pacsmooth.data.tables.table import LABEL_WORDS
from pacsmooth.runtime.errors import InputError

# zipfile raises RuntimeError for a password or an unknown compression.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError)
_ZIP_UTF8_FLAG = 0x800


@dataclass(frozen=True)
class Member:
    # The names of folders end in a slash.
    name: str
    size: int
    # None for a link or a device.
    read: Callable[[], bytes] | None


@contextmanager
def refusing_damage(name: object) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise  # The system's fault, such as a full disk, and not the file's.
        raise InputError(
            f"{name} is damaged, cut short or locked ({error}). Copy or pack it again, with no password."
        ) from None


def is_archive(path: Path) -> bool:
    packed = path.name.lower().endswith((".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"))
    with refusing_damage(path):
        return packed or tarfile.is_tarfile(path) or zipfile.is_zipfile(path)


def list_names(path: Path) -> list[str]:
    with refusing_damage(path):
        return [name for name, _, _ in _checked_members(path)]


def read_files(path: Path, wanted: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
    """The names and contents of the wanted files, in the order they are stored."""
    with refusing_damage(path):
        for name, size, read in _checked_members(path):
            if wanted(name):
                limits.check_bytes(f"{path}/{name} takes", size, limits.MAX_IMAGE_FILE_BYTES, "Remove it.")
                yield name, read()


def _checked_members(path: Path) -> Iterator[tuple[str, int, Callable[[], bytes]]]:
    seen = set()
    unpacked = 0
    is_zip = path.suffix.lower() == ".zip" or (not tarfile.is_tarfile(path) and zipfile.is_zipfile(path))
    for count, member in enumerate(_zip_members(path) if is_zip else _tar_members(path), start=1):
        unpacked += member.size
        limits.check_bytes(f"{path} unpacks to at least", unpacked, limits.MAX_UNPACKED_BYTES, "Pack less.")
        if count > limits.MAX_MEMBERS:
            raise InputError(f"{path} is past the limit of {limits.MAX_MEMBERS:,} members. Pack fewer.")
        components = [part for part in clean(member.name).split("/") if part not in ("", ".")]
        if member.name.startswith("/") or ".." in components:
            raise InputError(f"{path}: '{member.name}' points outside the archive. Pack it with plain names.")
        if not components or any(map(is_junk, components)):
            continue
        name = "/".join(components) + ("/" if member.name.endswith("/") else "")
        if member.read is None:
            raise InputError(
                f"{path}: '{name}' is a link or a device, and these are not followed. "
                "Pack the files themselves (tar --dereference --hard-dereference)."
            )
        if name in seen and not name.endswith("/"):
            raise InputError(f"{path} holds '{name}' twice. Pack it afresh.")
        seen.add(name)
        yield name, member.size, member.read


def _zip_members(path: Path) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:

        def read(info: zipfile.ZipInfo) -> bytes:
            with archive.open(info) as file:
                # With a size, a member that understates its own is never unpacked in full.
                return file.read(info.file_size + 1)

        for info in archive.infolist():
            name = info.filename
            if not info.flag_bits & _ZIP_UTF8_FLAG:
                with suppress(UnicodeError):  # macOS and Info-ZIP write UTF-8 without saying so.
                    name = name.encode("cp437").decode()
            is_link = stat.S_ISLNK(info.external_attr >> 16)
            yield Member(name.replace("\\", "/"), info.file_size, None if is_link else partial(read, info))


def _tar_members(path: Path) -> Iterator[Member]:
    if not tarfile.is_tarfile(path):
        raise tarfile.ReadError("it does not start as a tar file does")
    with tarfile.open(path) as archive:

        def read(info: tarfile.TarInfo) -> bytes:
            file = archive.extractfile(info)
            return file.read() if file else b""

        for info in archive:
            plain = info.isfile() or info.isdir()
            yield Member(
                f"{info.name}/" if info.isdir() else info.name,
                info.size,
                partial(read, info) if plain else None,
            )
        # tarfile takes a cut or a damaged header for the end, which would drop examples silently.
        assert archive.fileobj is not None
        padding = archive.fileobj.read(2**24)
        if not padding or padding.strip(b"\0"):
            raise tarfile.ReadError("its end marker is missing")


# The files of a folder or of an archive, behind one interface. Standard library only.

_TEXT_TABLE_WORDS = {*LABEL_WORDS, "annotations", "list", "metadata"}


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
        return cls(root, list_names(root), None)

    @cached_property
    def _name_set(self) -> set[str]:
        return set(self.names)

    def finder(self, table: str) -> ImageFinder:
        return ImageFinder.among(self._name_set, self.root, posixpath.dirname(table))

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """In whichever order is fastest."""
        if self.paths is None:
            return read_files(self.root, set(names).__contains__)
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


def table_names(tree: Tree) -> list[str]:
    """The files that may list examples. A sample submission lists them with made-up labels."""
    return [name for name in other_files(tree) if is_table(name) and _may_list_examples(name)]


def other_files(tree: Tree) -> list[str]:
    """All but the images and the files that annotate one image each, of which there can be very many."""
    files = [name for name in tree.names if not is_image(name) and not name.endswith("/")]
    images = {stem(name) for name in tree.names if is_image(name)} if files else set()
    return [name for name in files if stem(name) not in images or stem(name).isalpha()]


def _may_list_examples(name: str) -> bool:
    title = stem(name)
    if "submission" in title.lower():
        return False
    telling = is_part_name(title) or mentions_split(title) or not _TEXT_TABLE_WORDS.isdisjoint(words(title))
    return telling or not name.lower().endswith(".txt")
