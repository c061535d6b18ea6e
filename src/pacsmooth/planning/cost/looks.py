"""What planning has found out by a look at a user's data or network. A look takes seconds, so it is kept."""

from collections.abc import Callable
from contextlib import suppress

from pacsmooth.fingerprints.digests import CACHE
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, read_json, write_json

_in_this_process: dict[str, Json] = {}


def remembered(key: object, find: Callable[[], Json], look: bool) -> Json:
    """What `find` gives, which `key` must decide. Unless it may `look`, it is empty if not found before.

    An answer that names an `obstacle` is not stored, so the next command tries again.
    """
    path = CACHE.absolute() / "looks" / f"{hash_json(key)[:16]}.json"
    with suppress(InputError, OSError):
        return read_json(path)
    if look and str(path) not in _in_this_process:
        _in_this_process[str(path)] = found = find()
        if "obstacle" not in found:
            with suppress(OSError):
                write_json(path, found)
    return _in_this_process.get(str(path), {})
