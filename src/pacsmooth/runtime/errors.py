"""pacsmooth's exceptions, tests of what caused an error, and help with wording a message.

An InputError is the user's to mend, so the scripts print it without a traceback.
"""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

_MAX_CHOICES_LISTED = 20
# The system, and libraries in other languages, say in these words that memory ran out.
_NO_MEMORY = re.compile("(can't|cannot|failed to) allocate memory|out of memory|bad_alloc", re.IGNORECASE)


class InputError(ValueError):
    """Bad settings, data or files. The message names the cause and the cure."""


class MissingFile(InputError):
    """A stored file is not there. On a network file system it may still arrive."""


class Stopped(Exception):
    """The job was told to stop, and its checkpoint is saved."""


class Terminated(SystemExit):
    """A signal ends the process outside the work that saves checkpoints."""


@contextmanager
def locating_errors(where: str) -> Iterator[None]:
    """Prefix an InputError from the block with "In `where`:", unless its message names a place already.

    `where` is usually a part of the config, such as a run.
    """
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if str(error).startswith("In ") else f"In {where}: {error}") from None


def retry_may_cure(error: BaseException) -> bool:
    """Return whether running the job again might avoid the error.

    A retry might help if the error stems from this node or this moment, and not from settings, data or code.
    """
    if is_out_of_memory(error):
        return True
    if isinstance(error, OSError):
        return not (is_disk_full(error) or isinstance(error, PermissionError))
    from_gpu = isinstance(error, RuntimeError) and re.search("CUDA|cuDNN|CUDNN|CUBLAS|HIP", str(error))
    return bool(from_gpu) or isinstance(error, MissingFile | Stopped | KeyboardInterrupt)


def is_disk_full(error: BaseException) -> bool:
    """Return whether the error says that a disk is full, a quota is exceeded, or a file is too large."""
    if isinstance(error, OSError) and error.errno:
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    # shutil, and libraries in other languages, pass on only the text.
    return bool(re.search("No space left on device|Disk quota exceeded|File too large", str(error)))


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether the error, or any error that led to it, says that memory ran out.

    A reader may have caught the first error, and blamed its file.
    """
    return any(isinstance(each, MemoryError) or _NO_MEMORY.search(str(each)) for each in error_chain(error))


def error_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, and then the chain of errors that led to it, even those hidden by `from None`."""
    while error:
        yield error
        error = error.__context__


def no_retry_marker(log: Path) -> Path:
    """Return the path of the marker that a job leaves beside its `log` if no retry can cure its error."""
    return log.with_suffix(".hopeless")


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the valid name nearest to `name`, or a list of them if none is near."""
    choices = sorted(valid)
    folded = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(name.casefold(), folded, n=1, cutoff=0.5):
        return f"Did you mean '{folded[nearest[0]]}'?"
    shortest = sorted(sorted(choices, key=len)[:_MAX_CHOICES_LISTED])
    return f"Choose from: {', '.join(shortest)}{', …' if len(choices) > _MAX_CHOICES_LISTED else '.'}"
