"""How the commands and the workflow's scripts log, and how they fail."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pacsmooth.runtime.errors import InputError, Stopped, is_disk_full, is_out_of_memory

log = logging.getLogger("pacsmooth")

STOPPED_STATUS, INTERRUPTED_STATUS = 143, 130


def start_logging(file: Path | None = None) -> None:
    """The terminal gets progress and warnings; the file also gets each epoch."""
    terminal = logging.StreamHandler()
    terminal.setLevel(logging.INFO)
    log.handlers = [terminal]
    log.setLevel(logging.DEBUG)
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        log.addHandler(handler := logging.FileHandler(file, encoding="utf-8"))
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))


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
