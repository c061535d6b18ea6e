"""Hashes of files, remembered so that planning need not read a whole store or data set again."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_file, hash_json, read_json, write_json

# This folder holds all that a working folder remembers only to save time.
CACHE_FOLDER = Path(".snakemake/pacsmooth")
# A file this fresh could change again within the same tick of the file system's clock.
SETTLE_SECONDS = 2.0


class FileHashCache:
    """A cache of files' hashes, which hashes a file again only if its inode, size or times have changed.

    Any write changes a file's ctime, which no program can set back. `verify` never relies on this cache.
    """

    def __init__(self, path: Path | None = None) -> None:
        """Load the hashes that were saved at `path`. Without a path, hashes last as long as this object."""
        self._path, self._changed = path, False
        self._known: Json = {}
        with suppress(InputError, OSError):
            self._known = read_json(path) if path else {}

    def __call__(self, file: Path) -> str:
        """Return the SHA-256 hash of the file's content, from the cache if the file has not changed."""
        return self.remembered(str(file), [file], lambda: hash_file(file))

    def remembered(self, key: str, files: Collection[Path], compute: Callable[[], str]) -> str:
        """Return the hash that is cached under `key`, or call `compute` for it if any of the `files` changed.

        A new hash is cached only if none of the files changed in the last few seconds.
        """
        stats = [file.stat() for file in files]
        state = hash_json([(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in stats])
        *known_state, digest = self._known.get(key, [""])
        if known_state != [state]:
            is_settled = all(time.time() - each.st_ctime >= SETTLE_SECONDS for each in stats)
            digest = compute()
            if is_settled:
                self._known[key], self._changed = [state, digest], True
        return str(digest)

    def save(self) -> None:
        """Write the cache to its file if it has new hashes. A failure to write is ignored."""
        if self._changed and self._path:
            with suppress(OSError):
                write_json(self._path, self._known)
            self._changed = False
