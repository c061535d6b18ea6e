"""How the commands and the workflow's scripts log, and how they fail."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pacsmooth.runtime.errors import InputError, Stopped, is_disk_full, is_out_of_memory

log = logging.getLogger("pacsmooth")

STOPPED_STATUS, INTERRUPTED_STATUS = 143, 130
_ENTRY = "%(asctime)s %(levelname)s %(message)s"
_ENTRY_START = re.compile(r"^([\d-]{10} [\d:,]{12}) ([A-Z]+) ", re.M)


class Entry(NamedTuple):
    time: str
    level: str
    text: str


def start_logging(file: Path | None = None) -> None:
    """The terminal gets progress and warnings; the file also gets each epoch."""
    terminal = logging.StreamHandler()
    terminal.setLevel(logging.INFO)
    log.handlers = [terminal]
    log.setLevel(logging.DEBUG)
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        log.addHandler(handler := logging.FileHandler(file, encoding="utf-8"))
        handler.setFormatter(logging.Formatter(_ENTRY))


def read_log(file: Path) -> list[Entry]:
    """The entries that `start_logging` has written to a file so far. There are none if it cannot be read."""
    try:
        _, *parts = _ENTRY_START.split(file.read_text(encoding="utf-8", errors="replace"))
    except OSError:
        return []
    fields = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    return [Entry(time, level, text.rstrip()) for time, level, text in fields]


@contextmanager
def short_errors() -> Iterator[None]:
    """End with a message, and keep tracebacks for what may be bugs."""
    try:
        yield
    except Stopped:
        log.warning("Stopped. The work so far is saved, and the next run resumes it.")
        sys.exit(STOPPED_STATUS)
    except KeyboardInterrupt:
        log.warning("Interrupted. Finished steps are kept, and the same command goes on from them.")
        sys.exit(INTERRUPTED_STATUS)
    except BrokenPipeError:  # As under `| head`. Leaving at once spares a second failure in the final flush.
        os._exit(1)
    except InputError as error:
        log.error(f"Error: {error}")
        sys.exit(1)
    except Exception as error:
        if is_disk_full(error):
            log.error(f"Error: the disk is full ({error}). Free some space; the next run resumes.")
        elif is_out_of_memory(error):
            log.error(
                "Error: out of memory. Free some or ask for more (mem_mb on a cluster), or lower `resize` or "
                "train.batch_size; the next run resumes."
            )
        elif isinstance(error, OSError) and error.filename:
            log.error(f"Error: {error.filename}: {error.strerror}.")
        else:
            log.exception("Unexpected error:")
        sys.exit(1)
