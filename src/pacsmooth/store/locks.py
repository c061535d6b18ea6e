"""Locks that a lost node cannot hold for good, on any shared file system."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

log = logging.getLogger(__name__)

# Longer than NFS caches a file's times. Every job must use the same value.
LEASE_SECONDS = 150.0


@contextmanager
def locked(path: Path) -> Iterator[Callable[[], None]]:
    """Hold a lease, which a thread renews. Another job takes it over once it has not been renewed for long.

    Yields a check that fails if that has happened, as it can to a job that was suspended.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lease = _lease(path)
    try:
        lease.acquire(timeout=1)
    except Timeout:
        log.info(f"Waiting for the job that holds {path}. If it is gone, this takes {LEASE_SECONDS:.0f} s.")
        lease.acquire(poll_interval=0.5)

    def check_held() -> None:
        if lease.compromise:
            raise InterruptedError(0, "another job has taken over this lock", str(path))

    try:
        yield check_held
    finally:
        lease.release()


@contextmanager
def if_free(path: Path) -> Iterator[bool]:
    """Hold the lease if nobody does, and yield whether that is so."""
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
def in_use(file: Path) -> Iterator[None]:
    """Keep other commands from a file, or wait for the one that has it. A killed command lets go at once.

    It leaves neither its lock behind, nor any empty folder that it made for it.
    """
    made = [folder for folder in file.absolute().parents if not folder.exists()]
    lock = FileLock(file.absolute().with_name(f".{file.name}.lock"))
    if not _acquire(lock):
        log.info(f"{file} is in use by another command. Waiting for it.")
        while not _acquire(lock):
            pass
    try:
        yield
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
        for folder in made:
            with suppress(OSError):
                folder.rmdir()


def _acquire(lock: BaseFileLock) -> bool:
    """Try for a second. The command that lets go may take the lock's folder with it."""
    with suppress(Timeout, FileNotFoundError):
        lock.acquire(timeout=1)
    return lock.is_locked


def is_held(path: Path) -> bool:
    with if_free(path) as free:
        return not free


def looks_held(path: Path) -> bool:
    """Whether it was renewed lately, by this machine's clock. This writes nothing."""
    try:
        return time.time() - path.stat().st_mtime < LEASE_SECONDS
    except FileNotFoundError:
        return False


def _lease(path: Path) -> SoftFileLease:
    return SoftFileLease(path, lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / 10)
