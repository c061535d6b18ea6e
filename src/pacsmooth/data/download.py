"""Fetch one file from the first mirror that has it intact."""

import http.client
import logging
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import atomic
from pacsmooth.runtime.progress import Progress

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15.0
MAX_DOWNLOAD_BYTES = 2**29
BLOCK_BYTES = 2**16


class DownloadError(InputError):
    pass


def download(mirrors: Sequence[str], target: Path, is_intact: Callable[[Path], bool]) -> None:
    """Save the mirrors' file of `target`'s name, or raise with what went wrong at each."""
    failures = []
    for url in (mirror + target.name for mirror in mirrors):
        log.info(f"Downloading {url}")
        try:
            with atomic(target) as scratch:
                _save(url, scratch)
                if not is_intact(scratch):
                    raise DownloadError("wrong checksum, so it is truncated or another file")
            return
        except urllib.error.HTTPError as error:
            error.close()
            failures.append(f"{url}: HTTP {error.code} {error.reason}")
        except urllib.error.URLError as error:
            failures.append(f"{url}: no connection ({error.reason})")
        except (DownloadError, OSError, http.client.HTTPException) as error:
            failures.append(f"{url}: {error}")
    raise DownloadError("\n".join(f"  {failure}" for failure in failures))


def _save(url: str, path: Path) -> None:
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, path.open("wb") as file:
        expected = response.length
        progress = Progress(f"Bytes of {url}", expected) if expected else None
        while block := response.read(BLOCK_BYTES):
            file.write(block)
            if file.tell() > MAX_DOWNLOAD_BYTES:
                raise DownloadError("far larger than the official file")
            if progress:
                progress.advance(len(block))
        if expected and file.tell() < expected:
            raise DownloadError(f"truncated after {file.tell():,} of {expected:,} bytes")
