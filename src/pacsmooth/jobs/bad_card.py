"""Recognise the errors that come from a bad card, which is a failed GPU, and report them to the workflow."""

import os
import re
from contextlib import suppress
from pathlib import Path

from pacsmooth.jobs.slurm.bad_cards import MARK_VARIABLE
from pacsmooth.runtime.errors import InputError, with_causes

# An illegal access, an assertion and a lack of memory are left out: the work would meet them on any card.
_GPU_FAULT_MESSAGES = re.compile(
    r"\bECC error|uncorrectable NVLink|busy or unavailable|fallen off the bus|GPU is lost"
    r"|CUDA call failed lazily|CUDA (driver )?initialization (failed|error)|CUDA unknown error"
    r"|CUDA (driver )?error: (unknown error|unspecified launch failure|initialization error|system not yet)"
)


class BadCardError(InputError):
    """The job's GPU does not work, though another GPU may."""


def is_bad_card(error: BaseException | None) -> bool:
    """Return whether the error, or any error that led to it, shows that the GPU itself has failed."""
    return any(
        isinstance(each, BadCardError) or _GPU_FAULT_MESSAGES.search(str(each)) for each in with_causes(error)
    )


def may_move() -> bool:
    """Return whether this process is a SLURM job of the workflow, whose retry would get another GPU."""
    return MARK_VARIABLE in os.environ


def report_bad_card() -> None:
    """In a SLURM job, leave the file that reports the GPU's failure to the workflow. Elsewhere do nothing."""
    if may_move():
        with suppress(OSError):
            Path(os.environ[MARK_VARIABLE]).touch()
