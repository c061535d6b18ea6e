"""What the workflow's scripts share: their arguments, their log, and how they fail."""

import argparse
import errno
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pacsmooth.runtime.errors import InputError
from pacsmooth.store.checkpoint import Stopped
from pacsmooth.store.outputs import publish
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store, Work

log = logging.getLogger("pacsmooth")

STOPPED_STATUS = 143


def build_stage(kind: str, work: Work) -> None:
    with _job(kind) as (store, stage):
        store.build(stage, work)


def publish_output(kind: str, write: Callable[[Store, Stage], None]) -> None:
    with _job(kind) as (store, stage):
        publish(store, stage, write)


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
    except BrokenPipeError:  # As under `| head`. Leaving at once spares a second failure in the final flush.
        os._exit(1)
    except InputError as error:
        log.error(f"Error: {error}")
        sys.exit(1)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            log.error(f"Error: the disk is full ({error}). Free some space; the next run resumes.")
        elif isinstance(error, OSError) and error.filename:
            log.error(f"Error: {error.filename}: {error.strerror}.")
        else:
            log.exception("Unexpected error:")
        sys.exit(1)


@contextmanager
def _job(kind: str) -> Iterator[tuple[Store, Stage]]:
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("stage", type=Path, help=f"the stage's folder, results/store/{kind}/…")
    parser.add_argument("--log", type=Path, help="a file for the full log")
    arguments = parser.parse_args()
    start_logging(arguments.log)
    with short_errors():
        folder = Path(os.path.relpath(arguments.stage))
        if folder.parent.name != kind:
            raise InputError(f"{folder} is not a {kind} stage. Give a folder in results/store/{kind}.")
        store = Store(folder.parent.parent)
        log.debug(f"Starting {folder}")
        yield store, store.stage(f"{kind}/{folder.name}")
        log.debug("Finished")
