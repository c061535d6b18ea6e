"""Downloading one file from the first mirror that has it intact, through cuts, stalls and busy servers.

Each attempt writes its own *partial file*: a hidden file beside the target, which starts as a copy of the
longest one there. No partial file has two writers, so no lock is needed, which a lost node might hold.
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

from pacsmooth.runtime.console import Progress, format_duration
from pacsmooth.runtime.errors import InputError

log = logging.getLogger(__name__)

TIMEOUT_SECONDS, _MAX_RETRY_AFTER_SECONDS = 15.0, 300
_BACKOFF = tenacity.wait_exponential(max=60)
# A mirror is given up after this many attempts in a row that bring nothing new. A machine that has never
# reached the mirror may have no network, and gives up sooner.
_ATTEMPTS, _ATTEMPTS_IF_UNREACHED = 8, 3
# This is longer than any wait, so a partial file that has been idle for so long has no writer.
_ABANDONED_SECONDS = 600
# After this many seconds at a mirror, the user is warned if the rest would take longer than that many.
_SECONDS_TO_JUDGE_SPEED, _SLOW_SECONDS = 10.0, 300.0
MAX_DOWNLOAD_BYTES, _BLOCK_BYTES, MB = 2**29, 2**16, 10**6


class DownloadError(InputError):
    """A download failed in a way that further attempts at the same mirror would not mend."""


class _TransientError(Exception):
    """A failure that another attempt may get past."""


def download(mirrors: Sequence[str], target: Path, is_intact: Callable[[Path], bool]) -> None:
    """Download the file of `target`'s name to `target`, from the first mirror whose copy `is_intact`.

    If every mirror fails, DownloadError says what went wrong at each.
    """
    partials, failures = _PartialFiles(target), []
    for url in (mirror + target.name for mirror in mirrors):
        log.info(f"Downloading {url}")
        try:
            _Transfer(url, partials, is_intact).run()
            return partials.discard(partials.sizes())
        except DownloadError as error:
            failures.append(f"  {url}: {error}")
    raise DownloadError("\n".join(failures))


def resumable_bytes(target: Path) -> int:
    """Return the size of the longest partial download of `target`, from which the next would resume."""
    return max(_PartialFiles(target).sizes().values(), default=0)


class _PartialFiles:
    """The partial downloads of one target, whichever process wrote them."""

    def __init__(self, target: Path) -> None:
        """Track the hidden files beside `target` that hold unfinished downloads of it, by any process."""
        self.target, self._own, self._discarded = target, set[Path](), set[Path]()

    def sizes(self) -> dict[Path, int]:
        """Return the size in bytes of each usable partial file by its path, the longest first."""
        sizes = {}
        for path in set(self.target.parent.glob(f".partial-????????-{self.target.name}")) - self._discarded:
            with suppress(OSError), path.open("rb") as file:  # It may be gone, or another user's.
                sizes[path] = file.seek(0, os.SEEK_END)
        return dict(sorted(sizes.items(), key=lambda item: -item[1]))

    def create(self, source: Path | None, size: int) -> Path:
        """Return the path of a new partial file, which starts with the first `size` bytes of `source`."""
        partial = self.target.with_name(f".partial-{uuid.uuid4().hex[:8]}-{self.target.name}")
        self._own.add(partial)
        if source and size:
            shutil.copyfile(source, partial)
            os.truncate(partial, size)  # The source may have grown since it was measured.
        return partial

    def prune(self) -> None:
        """Delete the partial files, except the longest and those that another process may be writing."""
        for rank, (path, size) in enumerate(self.sizes().items()):
            with suppress(OSError):
                is_idle = path in self._own or time.time() - path.stat().st_mtime > _ABANDONED_SECONDS
                if is_idle and (rank or not size):
                    path.unlink()

    def discard(self, paths: Iterable[Path]) -> None:
        """Delete these partial files, and never resume from them even if they cannot be deleted."""
        for path in paths:
            self._discarded.add(path)
            with suppress(OSError):
                path.unlink()


class _Transfer:
    """The attempts to download one file from one mirror."""

    def __init__(self, url: str, partials: _PartialFiles, is_intact: Callable[[Path], bool]) -> None:
        """Prepare to download `url` to `partials.target`, resuming any unfinished download in `partials`.

        `is_intact` tells whether the file at a path has the right checksum.
        """
        self.url, self.partials, self.target, self.is_intact = url, partials, partials.target, is_intact
        self._most_kept, self._retry_after = resumable_bytes(self.target), 0.0
        self._reached = self._restarted = False
        self._progress: Progress | None = None
        self._start, self._size_at_start, self._is_known_slow = time.monotonic(), self._most_kept, False

    def run(self) -> None:
        """Download the target, with growing waits after transient failures, or raise DownloadError."""
        tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            after=self._after_failure,
            wait=lambda state: max(_BACKOFF(state), self._retry_after),
            sleep=sleep,
        )(self._attempt)

    def _after_failure(self, state: tenacity.RetryCallState) -> None:
        """Log a failed attempt, or raise DownloadError after too many in a row that gained no new bytes.

        Only a longer partial download than ever before counts as progress, since a server may send the same
        bytes for ever.
        """
        kept, cause = resumable_bytes(self.target), state.outcome and state.outcome.exception()
        if kept > self._most_kept:
            self._most_kept, state.attempt_number = kept, 1
        if state.attempt_number == (_ATTEMPTS if self._reached else _ATTEMPTS_IF_UNREACHED):
            raise DownloadError(f"{cause}; gave up after {state.attempt_number} attempts")
        log.warning(f"{self.url}: {cause}. Trying again; {kept / MB:.1f} MB kept.")

    def _attempt(self) -> None:
        """Try once to complete the download unless the target is intact, and then prune the partial files."""
        self._retry_after = 0
        try:
            if not (self.target.is_file() and self.is_intact(self.target)):  # Another process may be faster.
                self._fetch_rest()
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESTALE):
                raise _TransientError("another process removed the partial file") from None
            raise
        finally:
            self.partials.prune()

    def _fetch_rest(self) -> None:
        """Fetch what the longest partial file lacks, and move the result to the target if it is intact.

        A resumed file with a wrong checksum is started once more from nothing.
        """
        earlier = self.partials.sizes()
        source, kept = next(iter(earlier.items()), (None, 0))
        response, start, total = self._request(kept)
        with response:
            partial = self.partials.create(source, start)
            if response.ok:  # After a 416 the file may be whole, if a run was killed before the rename.
                self._receive(response, partial, total)
        if self.is_intact(partial):
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            partial.replace(self.target)
            return
        # An answer from the file's start, such as a sign-in page, says nothing against the earlier files.
        self.partials.discard([partial, *earlier] if start else [partial])
        if self._restarted or not start:
            raise DownloadError("wrong checksum, so it is truncated or another file")
        self._restarted, self._most_kept = True, -1
        raise _TransientError("the part kept earlier does not fit")

    def _request(self, start: int) -> tuple[requests.Response, int, int]:
        """Request the bytes from `start` on. Return (response, offset of its body, the file's size or 0)."""
        # If-Range is not sent: servers behind one name often disagree on ETags, and the checksum is enough.
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        try:
            response = requests.get(self.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS)
        except requests.RequestException as error:
            raise self._classify_failure(error) from None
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
            self._retry_after = asked if asked <= _MAX_RETRY_AFTER_SECONDS else 0
        is_transient = status in (408, 429) or status >= 500
        raise (_TransientError if is_transient else DownloadError)(f"HTTP {status} {response.reason}")

    def _classify_failure(self, error: requests.RequestException) -> Exception:
        """Return the error to raise for an unanswered request: a transient one unless a retry is hopeless."""
        if not isinstance(
            error.args[0], exceptions.MaxRetryError
        ):  # That type wraps each failure to connect.
            self._reached = True
            return _TransientError(f"cut off ({error})")
        # A firewall that drops packets would cost the whole timeout at each attempt.
        is_firewalled = isinstance(error, requests.ConnectTimeout) and not self._reached
        is_hopeless = is_firewalled or "CERTIFICATE_VERIFY_FAILED" in str(error)
        return (DownloadError if is_hopeless else _TransientError)(f"no connection ({error.args[0].reason})")

    def _receive(self, response: requests.Response, partial: Path, total: int) -> None:
        """Append a response's body to a partial file. `total` is the whole file's size, or 0 if unknown."""
        with partial.open("ab") as file:
            while max(size := file.tell(), total) <= MAX_DOWNLOAD_BYTES:
                self._report_progress(size, total)
                self._warn_if_slow(size, total)
                try:
                    # Unlike iter_content, read1 loses nothing that came just before a stall.
                    block = response.raw.read1(_BLOCK_BYTES)
                except exceptions.HTTPError as error:
                    raise _TransientError(f"truncated after {size:,} bytes ({error.args[0]})") from None
                if not block and size < total:
                    raise _TransientError(f"truncated after {size:,} of {total:,} bytes")
                if not block:
                    return
                file.write(block)
                file.flush()  # A signal may end the process with no clean-up.
        self.partials.discard([partial])
        raise DownloadError("far larger than the official file")

    def _report_progress(self, size: int, total: int) -> None:
        """Advance the progress log to `size` of `total` bytes, counted in megabytes.

        One count spans all attempts, so that the ETA includes the waits, and short attempts get an ETA too.
        """
        done, whole = math.ceil(size / MB), math.ceil(total / MB)
        if not self._progress or self._progress.total != whole or self._progress.done > done:
            self._progress = Progress(f"MB of {self.target.name}", whole, min(done, whole))
        self._progress.advance(min(done, whole) - self._progress.done)

    def _warn_if_slow(self, size: int, total: int) -> None:
        """Warn once if, at the speed so far, the rest of the file's `total` bytes would take many minutes."""
        seconds, gained = time.monotonic() - self._start, size - self._size_at_start
        if self._is_known_slow or seconds < _SECONDS_TO_JUDGE_SPEED or gained <= 0:
            return
        if (left := seconds * (total - size) / gained) > _SLOW_SECONDS:
            self._is_known_slow = True
            log.warning(
                f"Warning: {self.url} is slow, and needs about {format_duration(left)} more. You can stop "
                f"and resume later, or put a copy of that file in {self.target.parent.absolute()}."
            )
