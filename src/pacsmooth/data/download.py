"""Fetch one file from the first mirror that has it intact, through cuts, stalls and busy servers.

What arrives goes into a *piece*: a hidden file beside the target that holds the file's first bytes. Only
the process that made a piece appends to it, and any other resumes from a copy. So no lock is needed, which
a stopped process or a lost node could hold for good, and which some file systems lack.
"""

import email.utils
import errno
import http.client
import logging
import math
import os
import re
import shutil
import ssl
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from time import sleep

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.progress import Progress

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15.0
# The waits between attempts that bring nothing new. After the last, a mirror is given up.
WAITS_SECONDS = (1, 2, 4, 8, 16, 32, 60)
# A mirror that was never reached gets only the first few, since the machine may have no network.
WAITS_IF_UNREACHED = 2
MAX_RETRY_AFTER_SECONDS = 300
# Longer than any wait, so that a piece this idle has no writer.
ABANDONED_SECONDS = 600
MAX_DOWNLOAD_BYTES = 2**29
BLOCK_BYTES = 2**16
MB = 10**6

WRONG_CHECKSUM = "wrong checksum, so it is truncated or another file"


class DownloadError(InputError):
    pass


class _Setback(Exception):
    """A failure that another attempt may get past."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class _Misfit(_Setback):
    """The bytes from earlier attempts are not the start of the file that is wanted."""


def download(mirrors: Sequence[str], target: Path, is_intact: Callable[[Path], bool]) -> None:
    """Save the mirrors' file of `target`'s name, or raise with what went wrong at each."""
    pieces = _Pieces(target)
    failures = []
    for url in (mirror + target.name for mirror in mirrors):
        log.info(f"Downloading {url}")
        try:
            _Transfer(url, pieces, is_intact).run()
        except DownloadError as error:
            failures.append(f"  {url}: {error}")
        else:
            pieces.discard(pieces.sizes())
            return
    raise DownloadError("\n".join(failures))


def kept_bytes(target: Path) -> int:
    """How much of a file the next download would resume from."""
    return _Pieces(target).longest()[1]


class _Pieces:
    def __init__(self, target: Path) -> None:
        self.target = target
        self._own: set[Path] = set()
        self._discarded: set[Path] = set()

    def sizes(self) -> dict[Path, int]:
        sizes = {}
        for path in self.target.parent.glob(f".partial-????????-{self.target.name}"):
            with suppress(OSError):  # Another process may remove it meanwhile.
                if path not in self._discarded and path.is_file() and os.access(path, os.R_OK):
                    sizes[path] = path.stat().st_size
        return sizes

    def longest(self) -> tuple[Path | None, int]:
        return max(self.sizes().items(), key=lambda item: (item[1], item[0] in self._own), default=(None, 0))

    def to_append_to(self, source: Path | None, size: int) -> Path:
        """A piece of this process's own that holds the first `size` bytes of `source`."""
        if size and source in self._own:
            return source
        piece = self.target.with_name(f".partial-{uuid.uuid4().hex[:8]}-{self.target.name}")
        self._own.add(piece)
        if source and size:
            shutil.copyfile(source, piece)
            os.truncate(piece, size)  # Its owner may have added to it since it was measured.
        return piece

    def prune(self) -> None:
        """Keep the longest piece, and those that another process may still be writing."""
        longest, size = self.longest()
        for path in self.sizes():
            with suppress(OSError):
                unused = path in self._own or time.time() - path.stat().st_mtime > ABANDONED_SECONDS
                if unused and (path != longest or not size):
                    path.unlink()

    def discard(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self._discarded.add(path)
            with suppress(OSError):  # It may be gone, or another user's.
                path.unlink()


class _Transfer:
    """The attempts at one mirror."""

    def __init__(self, url: str, pieces: _Pieces, is_intact: Callable[[Path], bool]) -> None:
        self.url, self.pieces, self.is_intact = url, pieces, is_intact
        self._reached = False
        self._from_start = False
        self._progress: Progress | None = None

    def run(self) -> None:
        target = self.pieces.target
        most, waits, restarted = self.pieces.longest()[1], 0, False
        # Another process may finish it first.
        while not (target.is_file() and self.is_intact(target)):
            try:
                self._attempt()
                return
            except _Setback as error:
                setback = error
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ESTALE):
                    raise
                setback = _Setback("another process removed the partial file")
            finally:
                self.pieces.prune()
            if isinstance(setback, _Misfit) and not restarted:
                log.warning(f"{self.url}: the part kept earlier does not fit. Starting from nothing.")
                most, waits, restarted = 0, 0, True
                continue
            # Only a new record is progress: a server that cannot resume may send the same bytes for ever.
            if (kept := self.pieces.longest()[1]) > most:
                most, waits = kept, 0
            if str(setback) == WRONG_CHECKSUM:
                raise DownloadError(WRONG_CHECKSUM)
            if waits == (len(WAITS_SECONDS) if self._reached else WAITS_IF_UNREACHED):
                raise DownloadError(f"{setback}; gave up after {waits + 1} attempts")
            seconds = max(WAITS_SECONDS[waits], setback.retry_after)
            waits += 1
            log.warning(f"{self.url}: {setback}. Trying again in {seconds:.0f} s; {kept / MB:.1f} MB kept.")
            sleep(seconds)

    def _attempt(self) -> None:
        earlier = self.pieces.sizes()
        source, start = (None, 0) if self._from_start else self.pieces.longest()
        response = self._request(start)
        self._from_start = False
        if response is None:
            # Nothing lies beyond the piece. It may be whole, if its run was killed just before the rename.
            piece = self.pieces.to_append_to(source, start)
        else:
            with response:
                start, total = self._extent(response, start)
                piece = self.pieces.to_append_to(source, start)
                self._receive(response, piece, total)
        if self.is_intact(piece):
            with piece.open("rb") as file:
                os.fsync(file.fileno())
            piece.replace(self.pieces.target)
            return
        self.pieces.discard([piece])
        if not start:
            # The earlier pieces had no part in this, so a sign-in page does not cost them.
            raise DownloadError(WRONG_CHECKSUM)
        self.pieces.discard(earlier)
        self._from_start = True
        raise _Misfit(WRONG_CHECKSUM if response else "HTTP 416, so it cannot resume")

    def _request(self, start: int) -> http.client.HTTPResponse | None:
        """The answer to a request for the bytes from `start` on, or None if there are no such bytes."""
        # No If-Range: servers behind one name often disagree on ETags, and the checksum tells of a change.
        request = urllib.request.Request(self.url, headers={"Range": f"bytes={start}-"} if start else {})
        with self._on_the_network():
            try:
                response: http.client.HTTPResponse = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
            except urllib.error.HTTPError as error:
                error.close()
                self._reached = True
                if error.code == 416 and start:
                    return None
                cause = f"HTTP {error.code} {error.reason}"
                if error.code in (408, 429) or error.code >= 500:
                    raise _Setback(cause, _retry_after(error.headers.get("Retry-After", ""))) from None
                raise DownloadError(cause) from None
        self._reached = True
        return response

    @contextmanager
    def _on_the_network(self) -> Iterator[None]:
        """Tells the network's errors from the disk's, which no retry cures."""
        try:
            yield
        except urllib.error.URLError as error:
            cause = f"no connection ({error.reason})"
            # A firewall that drops packets would cost the whole timeout at each attempt.
            walled_in = isinstance(error.reason, TimeoutError) and not self._reached
            if walled_in or isinstance(error.reason, ssl.SSLCertVerificationError):
                raise DownloadError(cause) from None
            raise _Setback(cause) from None
        except (OSError, http.client.HTTPException) as error:
            self._reached = True  # urllib wraps whatever fails before it has connected in a URLError.
            raise _Setback("timed out" if isinstance(error, TimeoutError) else f"cut off ({error})") from None

    def _extent(self, response: http.client.HTTPResponse, start: int) -> tuple[int, int | None]:
        """Where in the file the body starts, and the file's size if the server tells it."""
        if response.status != 206:
            return 0, response.length
        header = response.headers.get("Content-Range", "")
        match = re.fullmatch(r"bytes (\d{1,18})-(\d{1,18})/(\d{1,18}|\*)", header.strip())
        if not match or int(match[1]) not in (0, start):
            self._from_start = True
            raise _Setback(f"wrong Content-Range '{header}' for the bytes from {start:,}")
        return int(match[1]), int(match[2]) + 1 if match[3] == "*" else int(match[3])

    def _receive(self, response: http.client.HTTPResponse, piece: Path, total: int | None) -> None:
        with piece.open("ab") as file:
            while (size := file.tell()) <= MAX_DOWNLOAD_BYTES and (total or 0) <= MAX_DOWNLOAD_BYTES:
                if total:
                    self._report(size, total)
                with self._on_the_network():
                    # Unlike read, read1 loses nothing that came just before a stall.
                    block = response.read1(BLOCK_BYTES)
                if not block:
                    if total and size < total:
                        raise _Setback(f"truncated after {size:,} of {total:,} bytes")
                    return
                file.write(block)
                file.flush()  # A signal may end the process with no clean-up.
        self.pieces.discard([piece])
        raise DownloadError("far larger than the official file")

    def _report(self, size: int, total: int) -> None:
        """One count spans the attempts, so that the ETA includes the waits, and short attempts get one."""
        done, whole = math.ceil(size / MB), math.ceil(total / MB)
        if not self._progress or self._progress.total != whole or self._progress.done > done:
            self._progress = Progress(f"MB of {self.pieces.target.name}", whole, done)
        self._progress.advance(min(done, whole) - self._progress.done)


def _retry_after(header: str) -> float:
    """The wait that a server asks for, in seconds or as a date; 0 if it is garbled or too long."""
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = email.utils.parsedate_to_datetime(header).timestamp() - time.time()
        except (ValueError, OverflowError):
            return 0
    return seconds if 0 <= seconds <= MAX_RETRY_AFTER_SECONDS else 0
