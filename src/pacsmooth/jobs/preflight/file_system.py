"""Checking that the results' file system can keep two jobs apart."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import write_bytes
from pacsmooth.store.locks import is_held, locked


def check_file_system(store: Path) -> None:
    try:
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=store) as scratch:
            fault = _fault(Path(scratch))
    except OSError as error:
        fault = f"fails ({error.strerror})"
    if fault:
        raise InputError(
            f"The file system under {store} {fault}. Make results/ a link to a folder on a POSIX file system "
            "with free space that all nodes can write to, such as NFS, Lustre or GPFS."
        )


def _fault(folder: Path) -> str | None:
    file, lock = folder / "file", folder / "lock"
    for content in (b"old", b"new"):
        write_bytes(file, content)
    if file.read_bytes() != b"new" or list(folder.iterdir()) != [file]:
        return "does not replace a file by renaming"
    os.utime(file, (1e9, 1e9))
    os.utime(file)
    if file.stat().st_mtime == 1e9:
        return "does not update a file's time, which is what keeps a lock alive"
    with ThreadPoolExecutor(1) as other:
        with locked(lock):
            if not other.submit(is_held, lock).result():
                return "gives one lock to two jobs"
        return "does not free a lock" if other.submit(is_held, lock).result() else None
