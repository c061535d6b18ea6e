"""The hash of a source's content. Standard library only: the Snakefile imports this."""

import time
from contextlib import suppress
from pathlib import Path

from pacsmooth.data.manifest import is_manifest, read_manifest
from pacsmooth.data.names import is_idx
from pacsmooth.data.sources import example_files, idx_pair, locate, unreadable, walk
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import hash_file, hash_json, read_json, write_json

CACHE = Path(".snakemake/fingerprints")
# A file this fresh could change again within the same tick of the file system's clock.
SETTLE_SECONDS = 2.0


def fingerprint(path: str, cache: Path | None = None) -> str:
    """The SHA-256 of a source's content, wherever it lies. `cache` is a folder for remembered digests."""
    try:
        files = _files_that_count(locate(path))
        return _digest(files) if cache is None else _remembered_digest(files, cache)
    except OSError as error:
        raise unreadable(error, path) from None


def _files_that_count(path: Path) -> dict[str, Path]:
    """By the name that is hashed with each. The source's own name is left out."""
    if path.is_dir():
        return example_files(walk(path))
    if is_idx(path.name):
        return dict(zip(("", "labels"), idx_pair(path).values(), strict=True))
    if is_manifest(path):
        return {"": path} | {str(i): row.path for i, row in enumerate(read_manifest(path).rows)}
    return {"": path}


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
