"""Recognise the errors that come from a bad card, which is a failed GPU, and report them to the workflow."""

import os
import re
from contextlib import suppress
from pathlib import Path

from pacsmooth.jobs.slurm.bad_cards import BAD_CARD_MARK_VARIABLE
from pacsmooth.runtime.errors import InputError, error_chain

# An illegal access, an assertion and a lack of memory are left out: the work would meet them on any card.
_GPU_FAULT_MESSAGES = re.compile(
    r"\bECC error|uncorrectable NVLink|busy or unavailable|fallen off the bus|GPU is lost"
    r"|CUDA call failed lazily|CUDA (driver )?initialization (failed|error)|CUDA unknown error"
    r"|CUDA (driver )?error: (unknown error|unspecified launch failure|initialization error|system not yet)"
)


class BadCardError(InputError):
    """The job's GPU does not work, though another GPU may."""


def is_gpu_fault(error: BaseException | None) -> bool:
    """Return whether the error, or any error that led to it, shows that the GPU itself has failed."""
    return any(
        isinstance(each, BadCardError) or _GPU_FAULT_MESSAGES.search(str(each)) for each in error_chain(error)
    )


def retry_gets_another_card() -> bool:
    """Return whether this process is a SLURM job of the workflow, whose retry would get another GPU."""
    return BAD_CARD_MARK_VARIABLE in os.environ


def report_bad_card() -> None:
    """In a SLURM job, leave the file that reports the GPU's failure to the workflow. Elsewhere do nothing."""
    if retry_gets_another_card():
        with suppress(OSError):
            Path(os.environ[BAD_CARD_MARK_VARIABLE]).touch()
