"""The hash of a source's content. Standard library only: the Snakefile imports this."""

from itertools import combinations, islice
from pathlib import Path

from pacsmooth.data.names import is_batch, is_batch_meta, is_idx, is_image, is_table
from pacsmooth.data.sources import (
    FileTree,
    as_input_error,
    holds_batches,
    holds_idx,
    idx_pair,
    list_folder,
    locate_source,
)
from pacsmooth.data.tables.folder_tables import candidate_tables
from pacsmooth.data.tables.formats import open_table_file
from pacsmooth.data.tables.manifest import read_manifest
from pacsmooth.data.tables.table import ColumnRoles
from pacsmooth.fingerprints.digests import FileHashCache
from pacsmooth.runtime.files import hash_file, hash_json

# At most this many further hashes cover only a subset of a folder's tables, the smallest subsets first.
_MOST_SUBSETS = 32


def source_fingerprints(path: str, roles: ColumnRoles, cache: Path | None = None) -> list[str]:
    """Return SHA-256 hashes of the content of the user's data at `path`, which stay the same if it is moved.

    The first hash covers the images and all table files. Any later ones leave out some of the tables, as the
    hashes that earlier releases stored do. `roles`, the user's choice of columns, helps to find the images
    that a table lists. `cache` is a folder in which results are remembered.
    """
    try:
        files = fingerprinted_files(locate_source(path), roles)
        digests = FileHashCache(cache and cache / "sources.json")
        hashes = digests.remembered(
            hash_json([path, list(files), "all"]), files.values(), lambda: " ".join(_hash_files(files))
        )
        digests.save()
        return hashes.split()
    except OSError as error:
        raise as_input_error(error, path) from None


def fingerprinted_files(path: Path, roles: ColumnRoles) -> dict[str, Path]:
    """Return the files that a source's content hash covers, each under the name that is hashed with it.

    The source's own name is no part of those names, so that the source can be renamed.
    """
    if path.is_dir():
        files = list_folder(path)
        if holds_batches(files):
            return {name: file for name, file in files.items() if is_batch(name) or is_batch_meta(name)}
        tables = [] if holds_idx(files) else candidate_tables(FileTree(path, list(files), files))
        images = [name for name in files if is_image(name) or is_idx(name)]
        return {name: files[name] for name in [*images, *tables]}
    if is_idx(path.name):
        return dict(zip(("", "labels"), idx_pair(path).values(), strict=True))
    return {"": path} | (_images_listed_in(path, roles) if is_table(path.name) else {})


def _images_listed_in(path: Path, roles: ColumnRoles) -> dict[str, Path]:
    """Return the paths of the image files that the table file at `path` lists, or {} if it embeds its images.

    The keys are the rows' indices as text, or the files' relative paths if the table gives less than those.
    """
    table, finder, part = open_table_file(path, roles)
    if table.image_columns:
        return {}
    manifest = read_manifest(table, finder, part, roles)
    # The folder in which a search found an image can give its part, and the table does not hold that folder.
    keys = manifest.examples.names if manifest.was_searched else map(str, manifest.rows)
    return {key: path.parent / file for key, file in zip(keys, manifest.examples.names, strict=True)}


def _hash_files(files: dict[str, Path]) -> list[str]:
    """Return one hash of all the files, followed by hashes that each leave out some of the tables."""
    digests = {name: hash_file(path) for name, path in files.items()}
    if list(digests) == [""]:
        return [digests[""]]
    tables = {name: digests.pop(name) for name in files if is_table(name)}
    subsets = (dict(subset) for size in range(len(tables)) for subset in combinations(tables.items(), size))
    return [hash_json(digests | subset) for subset in [tables, *islice(subsets, _MOST_SUBSETS)]]
