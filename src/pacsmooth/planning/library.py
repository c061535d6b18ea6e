"""The library's files as they are on disk, and the fingerprints that were found in such files before.

Finding one takes tenths of a second. So a workflow leaves them for its jobs and for its next run, under a
hash of every byte of the library. `verify` never reads that file.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress

from pacsmooth.bundle import BUNDLE, PACKAGE
from pacsmooth.fingerprints.digests import CACHE
from pacsmooth.fingerprints.syntax import LIBRARY, File
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import hash_json, read_json, write_json

FINGERPRINTS = CACHE / "fingerprints.json"

_found: dict[str, str] = {}


class Library:
    """All is read at once, so no edit can come between the hash of the files and their fingerprints."""

    def __init__(self) -> None:
        self.modules = {}
        for path in PACKAGE.rglob("[!.]*.py"):
            inner = path.parts[len(PACKAGE.parts) : -1]
            module = ".".join([LIBRARY, *inner, path.stem]).removesuffix(".__init__")
            self.modules[module] = File(path, path.read_bytes())
        scripts = (BUNDLE / "workflow" / "scripts").glob("[!.]*.py")
        self.scripts = {path.stem: File(path, path.read_bytes()) for path in scripts}
        files = self.modules | self.scripts
        self._digest = hash_json({name: hashlib.sha256(files[name].content).hexdigest() for name in files})

    def remembered(self, part: str, find: Callable[[], str]) -> str:
        """The fingerprint that `find` gives for this part. It must follow from these files alone."""
        key = hash_json([self._digest, part])
        if key not in _found:
            _found[key] = find()
        return _found[key]


def load_fingerprints() -> None:
    with suppress(InputError, OSError):
        _found.update(read_json(FINGERPRINTS))


def save_fingerprints() -> None:
    with suppress(OSError):
        write_json(FINGERPRINTS, _found)
