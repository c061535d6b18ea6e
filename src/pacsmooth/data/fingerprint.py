"""The hash of a source's content. Standard library only: the Snakefile imports this."""

import time
from contextlib import suppress
from pathlib import Path

from pacsmooth.data.class_folders import ClassFolders
from pacsmooth.data.manifest import open_table_file, read_manifest
from pacsmooth.data.names import is_idx, is_table
from pacsmooth.data.sources import example_files, holds_batches, holds_idx, idx_pair, locate, unreadable, walk
from pacsmooth.data.survey import survey, table_names
from pacsmooth.data.tree import Tree
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import hash_file, hash_json, read_json, write_json

CACHE = Path(".snakemake/fingerprints")
# A file this fresh could change again within the same tick of the file system's clock.
SETTLE_SECONDS = 2.0


def fingerprint(path: str, cache: Path | None = None) -> str:
    """The SHA-256 of a source's content, wherever it lies. `cache` is a folder for remembered digests."""
    try:
        files = files_that_count(locate(path))
        return _digest(files) if cache is None else _remembered_digest(files, cache)
    except OSError as error:
        raise unreadable(error, path) from None


def files_that_count(path: Path) -> dict[str, Path]:
    """By the name that is hashed with each. The source's own name is left out."""
    if path.is_dir():
        return _files_of_folder(path)
    if is_idx(path.name):
        return dict(zip(("", "labels"), idx_pair(path).values(), strict=True))
    return {"": path} | (_listed_files(path) if is_table(path.name) else {})


def _files_of_folder(folder: Path) -> dict[str, Path]:
    files = walk(folder)
    tree = Tree(folder, list(files), files)
    may_use_tables = table_names(tree) and not holds_idx(files) and not holds_batches(files)
    if may_use_tables and not isinstance(survey(tree), ClassFolders):
        return example_files(files) | {name: files[name] for name in table_names(tree)}
    return example_files(files)


def _listed_files(path: Path) -> dict[str, Path]:
    table, finder, part = open_table_file(path)
    if table.image_columns:
        return {}
    manifest = read_manifest(table, finder, part)
    # The folder where an image was found can give its part, and the table does not hold that.
    return {
        row.file if manifest.searched else str(row.index): path.parent / row.file for row in manifest.rows
    }


def _digest(files: dict[str, Path]) -> str:
    digests = {name: hash_file(path) for name, path in files.items()}
    return digests[""] if list(digests) == [""] else hash_json(digests)


def _remembered_digest(files: dict[str, Path], cache: Path) -> str:
    stats = {name: path.stat() for name, path in files.items()}
    state = hash_json(
        {name: (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats.items()}
    )
    entry = cache / f"{state}.json"
    with suppress(InputError, OSError, KeyError):
        return str(read_json(entry)["sha256"])
    settled = all(time.time() - stat.st_ctime >= SETTLE_SECONDS for stat in stats.values())
    digest = _digest(files)
    if settled:
        with suppress(OSError):
            write_json(entry, {"sha256": digest})
    return digest
