"""Locks that a lost node cannot hold for good, on any shared file system.

Jobs take a *lease*: a lock that a thread renews, and that another job takes over once it has expired.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

log = logging.getLogger(__name__)

# A lease lasts longer than NFS caches a file's times. Every job must use the same value.
LEASE_SECONDS = 150.0


@contextmanager
def holding_lease(path: Path) -> Iterator[Callable[[], None]]:
    """Wait for the expiring lock file at `path`, hold it during the block, and yield a function to check it.

    The check raises InterruptedError if another job has taken over, as can happen to a suspended job.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lease = _lease(path)
    try:
        lease.acquire(timeout=1)
    except Timeout:
        log.info(f"Waiting for the job that holds {path}. If it is gone, this takes {LEASE_SECONDS:.0f} s.")
        lease.acquire(poll_interval=0.5)

    def check_held() -> None:
        """Raise InterruptedError if another job has taken over the lock."""
        if lease.compromise:
            raise InterruptedError(0, "another job has taken over this lock", str(path))

    try:
        yield check_held
    finally:
        lease.release()


@contextmanager
def lease_if_free(path: Path) -> Iterator[bool]:
    """Hold the lease at `path` during the block if it is free, without waiting. Yield whether it was."""
    lease = _lease(path)
    try:
        lease.acquire(timeout=0)
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lease.release()


@contextmanager
def exclusive_use(file: Path) -> Iterator[None]:
    """Keep other commands from `file` during the block, after waiting for any command that is using it.

    A killed command lets go at once. Neither the lock nor any empty folder that was made for it is left
    behind.
    """
    new_folders = [folder for folder in file.absolute().parents if not folder.exists()]
    lock = FileLock(file.absolute().with_name(f".{file.name}.lock"))
    if not _try_acquiring(lock):
        log.info(f"{file} is in use by another command. Waiting for it.")
        while not _try_acquiring(lock):
            pass
    try:
        yield
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
        for folder in new_folders:
            with suppress(OSError):
                folder.rmdir()


def _try_acquiring(lock: BaseFileLock) -> bool:
    """Try for a second to acquire the lock, and return whether it is held.

    A missing folder counts as a failure, since the command that lets go may remove the lock's folder.
    """
    with suppress(Timeout, FileNotFoundError):
        lock.acquire(timeout=1)
    return lock.is_locked


def is_held(path: Path) -> bool:
    """Return whether another holder has the lease at `path`, by trying to take it for a moment."""
    with lease_if_free(path) as free:
        return not free


def looks_held(path: Path) -> bool:
    """Return whether the lease at `path` was renewed lately, by this machine's clock. Nothing is written."""
    try:
        return time.time() - path.stat().st_mtime < LEASE_SECONDS
    except FileNotFoundError:
        return False


def _lease(path: Path) -> SoftFileLease:
    """Return a lease on `path` that is not yet acquired, and that renews itself while it is held."""
    return SoftFileLease(path, lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / 10)
