"""The options of `pacsmooth.certify`, which its command shares."""

from pydantic import Field

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.fields import (
    Chance,
    Count,
    Mean,
    Natural,
    OddVotes,
    Positive,
    Precision,
    Radius,
    Std,
    Votes,
)
from pacsmooth.settings.sections import Budget, Radii
from pacsmooth.settings.validation import validate


class Arguments(Budget, Radii):
    """The validated options of `pacsmooth.certify`, whose docstring says what each means."""

    sigma: Positive
    radii: tuple[Radius, ...] = Field(min_length=1)
    trials: Count | None = None
    seed: Natural
    confidence: float = Field(gt=0.5, lt=1)
    simultaneous: bool = True
    alpha: Chance | None = None
    max_votes: Votes | None = None
    precision: Precision = "float32"
    votes: OddVotes | None = None
    attempts: Count | None = None
    mean: Mean | None = None
    std: Std | None = None
    per_class: bool = False
    catoni_c: Positive | None = None


def checked_arguments(given: Json) -> Arguments:
    """Return the given options validated, or raise InputError if one is invalid or two conflict."""
    arguments = validate(Arguments, given)
    if sum(each is not None for each in (arguments.trials, arguments.minutes, arguments.passes)) > 1:
        raise InputError("Give only one of trials, minutes and passes.")
    if arguments.attempts and not arguments.votes:
        raise InputError("`attempts` needs `votes`: a classifier with endless votes answers alike each time.")
    return arguments
