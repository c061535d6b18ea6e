"""Fetch one file from the first mirror that has it intact, through cuts, stalls and busy servers.

Each attempt writes a *piece*: a hidden file beside the target that starts as a copy of the longest one there.
No piece has two writers, so no lock is needed, which a lost node could hold for good.
"""

import errno
import logging
import math
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from time import sleep

import requests
import tenacity
from urllib3 import Retry, exceptions

from pacsmooth.runtime.console import Progress
from pacsmooth.runtime.errors import InputError

log = logging.getLogger(__name__)

TIMEOUT_SECONDS, MAX_RETRY_AFTER_SECONDS = 15.0, 300
BACKOFF = tenacity.wait_exponential(max=60)
# Attempts in a row that bring nothing new. A machine that never reached the mirror may have no network.
ATTEMPTS, ATTEMPTS_IF_UNREACHED = 8, 3
# Longer than any wait, so that a piece this idle has no writer.
ABANDONED_SECONDS = 600
MAX_DOWNLOAD_BYTES, BLOCK_BYTES, MB = 2**29, 2**16, 10**6


class DownloadError(InputError):
    pass


class _Setback(Exception):
    """A failure that another attempt may get past."""


def download(mirrors: Sequence[str], target: Path, is_intact: Callable[[Path], bool]) -> None:
    """Save the mirrors' file of `target`'s name, or raise with what went wrong at each."""
    pieces, failures = _Pieces(target), []
    for url in (mirror + target.name for mirror in mirrors):
        log.info(f"Downloading {url}")
        try:
            _Transfer(url, pieces, is_intact).run()
            return pieces.discard(pieces.sizes())
        except DownloadError as error:
            failures.append(f"  {url}: {error}")
    raise DownloadError("\n".join(failures))


def kept_bytes(target: Path) -> int:
    """How much of a file the next download would resume from."""
    return max(_Pieces(target).sizes().values(), default=0)


class _Pieces:
    def __init__(self, target: Path) -> None:
        self.target, self._own, self._discarded = target, set[Path](), set[Path]()

    def sizes(self) -> dict[Path, int]:
        """The size of each usable piece, the longest first."""
        sizes = {}
        for path in set(self.target.parent.glob(f".partial-????????-{self.target.name}")) - self._discarded:
            with suppress(OSError), path.open("rb") as file:  # It may be gone, or another user's.
                sizes[path] = file.seek(0, os.SEEK_END)
        return dict(sorted(sizes.items(), key=lambda item: -item[1]))

    def new(self, source: Path | None, size: int) -> Path:
        """A new piece that holds the first `size` bytes of `source`."""
        piece = self.target.with_name(f".partial-{uuid.uuid4().hex[:8]}-{self.target.name}")
        self._own.add(piece)
        if source and size:
            shutil.copyfile(source, piece)
            os.truncate(piece, size)  # Its writer may have added to it since it was measured.
        return piece

    def prune(self) -> None:
        """Keep the longest piece, and those that another process may still be writing."""
        for rank, (path, size) in enumerate(self.sizes().items()):
            with suppress(OSError):
                is_idle = path in self._own or time.time() - path.stat().st_mtime > ABANDONED_SECONDS
                if is_idle and (rank or not size):
                    path.unlink()

    def discard(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self._discarded.add(path)
            with suppress(OSError):
                path.unlink()


class _Transfer:
    """The attempts at one mirror."""

    def __init__(self, url: str, pieces: _Pieces, is_intact: Callable[[Path], bool]) -> None:
        self.url, self.pieces, self.target, self.is_intact = url, pieces, pieces.target, is_intact
        self._most_kept, self._retry_after = kept_bytes(self.target), 0.0
        self._reached = self._restarted = False
        self._progress: Progress | None = None

    def run(self) -> None:
        tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Setback),
            after=self._count,
            wait=lambda state: max(BACKOFF(state), self._retry_after),
            sleep=sleep,
        )(self._attempt)

    def _count(self, state: tenacity.RetryCallState) -> None:
        """Give up, or not. Only a record is progress: a server may send the same bytes for ever."""
        kept, cause = kept_bytes(self.target), state.outcome and state.outcome.exception()
        if kept > self._most_kept:
            self._most_kept, state.attempt_number = kept, 1
        if state.attempt_number == (ATTEMPTS if self._reached else ATTEMPTS_IF_UNREACHED):
            raise DownloadError(f"{cause}; gave up after {state.attempt_number} attempts")
        log.warning(f"{self.url}: {cause}. Trying again; {kept / MB:.1f} MB kept.")

    def _attempt(self) -> None:
        self._retry_after = 0
        try:
            if not (self.target.is_file() and self.is_intact(self.target)):  # Another process may be faster.
                self._complete()
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESTALE):
                raise _Setback("another process removed the partial file") from None
            raise
        finally:
            self.pieces.prune()

    def _complete(self) -> None:
        earlier = self.pieces.sizes()
        source, kept = next(iter(earlier.items()), (None, 0))
        response, start, total = self._request(kept)
        with response:
            piece = self.pieces.new(source, start)
            if response.ok:  # After a 416 the piece may be whole, if its run was killed before the rename.
                self._receive(response, piece, total)
        if self.is_intact(piece):
            with piece.open("rb") as file:
                os.fsync(file.fileno())
            piece.replace(self.target)
            return
        # An answer from the file's start, such as a sign-in page, says nothing against the earlier pieces.
        self.pieces.discard([piece, *earlier] if start else [piece])
        if self._restarted or not start:
            raise DownloadError("wrong checksum, so it is truncated or another file")
        self._restarted, self._most_kept = True, -1
        raise _Setback("the part kept earlier does not fit")

    def _request(self, start: int) -> tuple[requests.Response, int, int]:
        """The answer for the bytes from `start` on, where its body begins, and the file's size or 0."""
        # No If-Range: servers behind one name often disagree on ETags, and the checksum tells of a change.
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        try:
            response = requests.get(self.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS)
        except requests.RequestException as error:
            raise self._unanswered(error) from None
        self._reached, status = True, response.status_code
        if status == 416 and start:
            return response, start, start
        if response.ok and not (start and status == 206):
            return response, 0, response.raw.length_remaining or 0
        extent = re.match(rf"bytes (0|{start})-\d+/(\d{{1,18}})", response.headers.get("Content-Range", ""))
        if response.ok and extent:
            return response, int(extent[1]), int(extent[2])
        response.close()
        if response.ok:
            return self._request(0)
        with suppress(exceptions.InvalidHeader, ValueError, OverflowError):
            asked = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
            self._retry_after = asked if asked <= MAX_RETRY_AFTER_SECONDS else 0
        may_pass = status in (408, 429) or status >= 500
        raise (_Setback if may_pass else DownloadError)(f"HTTP {status} {response.reason}")

    def _unanswered(self, error: requests.RequestException) -> Exception:
        if not isinstance(error.args[0], exceptions.MaxRetryError):  # That wraps each failure to connect.
            self._reached = True
            return _Setback(f"cut off ({error})")
        # A firewall that drops packets would cost the whole timeout at each attempt.
        is_walled_in = isinstance(error, requests.ConnectTimeout) and not self._reached
        is_hopeless = is_walled_in or "CERTIFICATE_VERIFY_FAILED" in str(error)
        return (DownloadError if is_hopeless else _Setback)(f"no connection ({error.args[0].reason})")

    def _receive(self, response: requests.Response, piece: Path, total: int) -> None:
        with piece.open("ab") as file:
            while max(size := file.tell(), total) <= MAX_DOWNLOAD_BYTES:
                self._report(size, total)
                try:
                    # Unlike iter_content, read1 loses nothing that came just before a stall.
                    block = response.raw.read1(BLOCK_BYTES)
                except exceptions.HTTPError as error:
                    raise _Setback(f"truncated after {size:,} bytes ({error.args[0]})") from None
                if not block and size < total:
                    raise _Setback(f"truncated after {size:,} of {total:,} bytes")
                if not block:
                    return
                file.write(block)
                file.flush()  # A signal may end the process with no clean-up.
        self.pieces.discard([piece])
        raise DownloadError("far larger than the official file")

    def _report(self, size: int, total: int) -> None:
        """One count spans the attempts, so that the ETA includes the waits, and short attempts get one."""
        done, whole = math.ceil(size / MB), math.ceil(total / MB)
        if not self._progress or self._progress.total != whole or self._progress.done > done:
            self._progress = Progress(f"MB of {self.target.name}", whole, min(done, whole))
        self._progress.advance(min(done, whole) - self._progress.done)
