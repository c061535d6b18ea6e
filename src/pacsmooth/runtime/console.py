"""What the commands and the workflow's scripts print: logs, progress, tables, and messages on failure."""

import logging
import os
import re
import shutil
import signal
import sys
import threading
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pacsmooth.runtime.errors import (
    InputError,
    Stopped,
    Terminated,
    error_chain,
    is_disk_full,
    is_out_of_memory,
)

log = logging.getLogger("pacsmooth")

# These are the exit statuses that a shell reports after SIGTERM and after SIGINT.
STOPPED_STATUS, _INTERRUPTED_STATUS = 143, 130
OUT_OF_MEMORY_MESSAGE = (
    "out of memory. Free some or ask for more (mem_mb on a cluster), or lower `resize` or train.batch_size; "
    "the next run resumes."
)
# Progress lines start after the first of these delays, and then repeat after the second.
FIRST_LINE_SECONDS = 10
_LINE_SECONDS = 60
_ENTRY_FORMAT = "%(asctime)s %(levelname)s %(message)s"
_ENTRY_START = re.compile(r"^([\d-]{10} [\d:,]{12}) ([A-Z]+) ", re.M)


class LogEntry(NamedTuple):
    """One entry of a log file: its time stamp, its level, such as "WARNING", and its message."""

    time: str
    level: str
    text: str


def start_logging(file: Path | None = None) -> None:
    """Send pacsmooth's log to the terminal, and append it to `file` if one is given.

    The terminal gets progress and warnings. The file also gets the debug entries, such as each epoch's.
    """
    terminal = logging.StreamHandler()
    terminal.setLevel(logging.INFO)
    log.handlers = [terminal]
    log.setLevel(logging.DEBUG)
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        log.addHandler(handler := logging.FileHandler(file, encoding="utf-8"))
        handler.setFormatter(logging.Formatter(_ENTRY_FORMAT))


@contextmanager
def without_warnings() -> Iterator[None]:
    """Log only errors within the block, for a first look at data whose conversion will warn again."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


def read_log(file: Path) -> list[LogEntry]:
    """Return the entries that have been logged to the file so far, or none if the file cannot be read."""
    try:
        _, *parts = _ENTRY_START.split(file.read_text(encoding="utf-8", errors="replace"))
    except OSError:
        return []
    fields = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    return [LogEntry(time, level, text.rstrip()) for time, level, text in fields]


@contextmanager
def raising_on_signals() -> Iterator[None]:
    """Within the block, make SIGTERM and SIGHUP raise `Terminated`, so that cleanup code runs.

    Temporary folders and locks are then removed. A signal that is ignored, as under nohup, or that has a
    handler already, is left as it is.
    """

    def terminate(number: int, _: object) -> None:
        """Raise Terminated with the signal's exit status, unless the process is already stopping."""
        # SLURM sends SIGTERM twice, and the second must not cut the cleaning up short.
        if not any(isinstance(each, Stopped | Terminated) for each in error_chain(sys.exception())):
            raise Terminated(128 + number)

    numbers = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    taken = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, terminate)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def exiting_on_errors() -> Iterator[None]:
    """Turn an error, Ctrl-C or a signal in the block into a short logged message and a non-zero exit.

    Only an unexpected error, which may be a bug, gets a traceback.
    """
    try:
        with raising_on_signals():
            yield
    except Terminated:
        log.warning("Stopped. Finished steps are kept, and the same command goes on from them.")
        raise
    except Stopped:
        log.warning("Stopped. The work so far is saved, and the next run resumes it.")
        sys.exit(STOPPED_STATUS)
    except KeyboardInterrupt:
        log.warning("Interrupted. Finished steps are kept, and the same command goes on from them.")
        sys.exit(_INTERRUPTED_STATUS)
    except BrokenPipeError:
        # This happens under `| head`. Leaving at once avoids a second failure in the final flush.
        os._exit(1)
    except Exception as error:
        if is_out_of_memory(error):
            log.error(f"Error: {OUT_OF_MEMORY_MESSAGE}")
        elif isinstance(error, InputError):
            log.error(f"Error: {error}")
        elif is_disk_full(error):
            # shutil lists the source, the copy and the fault of each file that it could not copy.
            cause = error.args[0][0][2] if isinstance(error, shutil.Error) else error
            log.error(f"Error: the disk is full ({cause}). Free some space; the next run resumes.")
        elif isinstance(error, OSError) and error.filename:
            log.error(f"Error: {error.filename}: {error.strerror}.")
        else:
            log.exception("Unexpected error:")
        sys.exit(1)


def format_columns(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> str:
    """Return the rows as a plain-text table with aligned columns.

    The columns whose indices are in `left` are aligned to the left, and the others to the right.
    """
    from tabulate import tabulate  # Jobs that print no table run without it.

    sides = ["left" if index in left else "right" for index in range(len(rows[0]))]
    return str(tabulate(rows, tablefmt="plain", colalign=sides, disable_numparse=True))


def format_duration(seconds: float) -> str:
    """Return a length of time as short text in a fitting unit, such as "45 s", "2.5 min" or "12 days"."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            amount = seconds / size
            return f"{amount:,.{int(amount < 10)}f} {unit}"
    return f"{seconds:.0f} s"


class Progress:
    """A progress reporter logs whole lines with an ETA, which suit a log file as well as a terminal."""

    def __init__(self, label: str, total: int, done: int = 0) -> None:
        """Start the clock on `total` units of work, of which `done` were finished in an earlier attempt."""
        self.label, self.total, self.done = label, total, done
        self._done_at_start = done
        self._start = time.monotonic()
        self._next_line = self._start + FIRST_LINE_SECONDS

    def advance(self, n: int = 1) -> None:
        """Count `n` more units as done, and log the progress with an ETA at most once a minute."""
        self.done += n
        now = time.monotonic()
        if now < self._next_line or self.done == self._done_at_start:
            return
        self._next_line = now + _LINE_SECONDS
        seconds_left = (now - self._start) * (self.total - self.done) / (self.done - self._done_at_start)
        share = self.done / self.total
        log.info(
            f"{self.label}: {self.done:,} of {self.total:,} ({share:.0%}), "
            f"ETA {format_duration(seconds_left)}"
        )
