"""The hash of a source's content. Standard library only: the Snakefile imports this."""

from itertools import combinations, islice
from pathlib import Path

from pacsmooth.data.files.archives import Tree, table_names
from pacsmooth.data.names import is_idx, is_table
from pacsmooth.data.sources import example_files, holds_batches, holds_idx, idx_pair, locate, unreadable, walk
from pacsmooth.data.tables.manifest import open_table_file, read_manifest
from pacsmooth.data.tables.table import Roles
from pacsmooth.fingerprints.digests import Digests
from pacsmooth.runtime.files import hash_file, hash_json

# At most this many hashes are made of fewer than all the tables, beginning with the fewest.
MOST_SUBSETS = 32


def fingerprints(path: str, roles: Roles, cache: Path | None = None) -> list[str]:
    """The SHA-256 of a source's content, wherever it lies. `cache` is a folder for remembered digests.

    The first hash covers all of a folder's tables. Those after it cover only some, as the hashes do that
    earlier releases stored.
    """
    try:
        files = files_that_count(locate(path), roles)
        digests = Digests(cache and cache / "sources.json")
        found = digests.remembered(
            hash_json([path, list(files), "all"]), files.values(), lambda: _digests(files)
        )
        digests.save()
        return found.split()
    except OSError as error:
        raise unreadable(error, path) from None


def files_that_count(path: Path, roles: Roles) -> dict[str, Path]:
    """A source's files, by the name that is hashed with each. The source's own name is left out."""
    if path.is_dir():
        files = walk(path)
        tables = (
            [] if holds_idx(files) or holds_batches(files) else table_names(Tree(path, list(files), files))
        )
        return example_files(files) | {name: files[name] for name in tables}
    if is_idx(path.name):
        return dict(zip(("", "labels"), idx_pair(path).values(), strict=True))
    return {"": path} | (_listed_files(path, roles) if is_table(path.name) else {})


def _listed_files(path: Path, roles: Roles) -> dict[str, Path]:
    table, finder, part = open_table_file(path, roles)
    if table.image_columns:
        return {}
    manifest = read_manifest(table, finder, part, roles)
    # The folder where an image was found can give its part, and the table does not hold that.
    keys = manifest.examples.names if manifest.searched else map(str, manifest.indices)
    return {key: path.parent / file for key, file in zip(keys, manifest.examples.names, strict=True)}


def _digests(files: dict[str, Path]) -> str:
    digests = {name: hash_file(path) for name, path in files.items()}
    if list(digests) == [""]:
        return digests[""]
    tables = {name: digests.pop(name) for name in files if is_table(name)}
    subsets = (dict(subset) for size in range(len(tables)) for subset in combinations(tables.items(), size))
    return " ".join(hash_json(digests | subset) for subset in [tables, *islice(subsets, MOST_SUBSETS)])
