"""Errors that are the user's to mend. The scripts print them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

MOST_CHOICES = 20


class InputError(ValueError):
    """Bad settings, data or files. The message names the cause and the cure."""


class Stopped(Exception):
    """The job was told to stop, and its checkpoint is saved."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to a mistyped one."""
    choices = sorted(valid)
    folded = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(name.casefold(), folded, n=1, cutoff=0.5):
        return f"Did you mean '{folded[nearest[0]]}'?"
    shortest = sorted(sorted(choices, key=len)[:MOST_CHOICES])
    return f"Choose from: {', '.join(shortest)}{', …' if len(choices) > MOST_CHOICES else '.'}"
