"""The hash of a source's content. Standard library only: the Snakefile imports this."""

from pathlib import Path

from pacsmooth.data.files.class_folders import ClassFolders
from pacsmooth.data.files.label_source import survey, table_names
from pacsmooth.data.files.tree import Tree
from pacsmooth.data.names import is_idx, is_table
from pacsmooth.data.sources import example_files, holds_batches, holds_idx, idx_pair, locate, unreadable, walk
from pacsmooth.data.tables.manifest import open_table_file, read_manifest
from pacsmooth.data.tables.side_tables import tables_with_groups
from pacsmooth.fingerprints.digests import Digests
from pacsmooth.runtime.files import hash_file, hash_json


def fingerprint(path: str, cache: Path | None = None, group: str = "auto") -> str:
    """The SHA-256 of a source's content, wherever it lies. `cache` is a folder for remembered digests.

    A table beside class folders counts only if `group` finds a column in it, and so never under "none".
    """
    try:
        files = files_that_count(locate(path), group)
        digests = Digests(cache and cache / "sources.json")
        digest = digests.remembered(hash_json([path, list(files)]), files.values(), lambda: _digest(files))
        digests.save()
        return digest
    except OSError as error:
        raise unreadable(error, path) from None


def files_that_count(path: Path, group: str = "auto") -> dict[str, Path]:
    """By the name that is hashed with each. The source's own name is left out."""
    if path.is_dir():
        return _files_of_folder(path, group)
    if is_idx(path.name):
        return dict(zip(("", "labels"), idx_pair(path).values(), strict=True))
    return {"": path} | (_listed_files(path) if is_table(path.name) else {})


def _files_of_folder(folder: Path, group: str) -> dict[str, Path]:
    files = walk(folder)
    tree = Tree(folder, list(files), files)
    tables = [] if holds_idx(files) or holds_batches(files) else table_names(tree)
    if tables and isinstance(survey(tree), ClassFolders):
        tables = tables_with_groups(tree, tables, group)
    return example_files(files) | {name: files[name] for name in tables}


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
