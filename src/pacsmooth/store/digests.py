"""Hashes of files, remembered between runs so that planning need not read a whole store again."""

import time
from contextlib import suppress
from pathlib import Path

from pacsmooth.data.fingerprint import SETTLE_SECONDS
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_file, read_json, write_json


class Digests:
    """Any write changes a file's ctime, which no program can set back. Jobs and `verify` never rely on it."""

    def __init__(self, path: Path) -> None:
        self._path, self._changed = path, False
        self._known: Json = {}
        with suppress(InputError, OSError):
            self._known = read_json(path)

    def __call__(self, file: Path) -> str:
        stat = file.stat()
        state = [stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        *known_state, digest = self._known.get(str(file), [""])
        if known_state != state:
            digest = hash_file(file)
            if time.time() - stat.st_ctime >= SETTLE_SECONDS:
                self._known[str(file)], self._changed = [*state, digest], True
        return str(digest)

    def save(self) -> None:
        if self._changed:
            with suppress(OSError):
                write_json(self._path, self._known)
            self._changed = False
