"""Deciding which caveats a certificate carries. A function returns None if its note does not apply."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pacsmooth.certifying.protocol import Certifier
from pacsmooth.certifying.records import ClassBound, Note
from pacsmooth.data.names import quoted
from pacsmooth.stats.design import FARTHEST_Z
from pacsmooth.stats.intervals import clopper_pearson_lower, round_up

MOST_FAILING_CLASSES = 5
# With this many certified examples, a class's bound lies about 0.15 above its measured loss.
USEFUL_CLASS_SIZE = 100


def left_out_note(counts: Mapping[str, int], listed_in: str) -> Note | None:
    """Return the note that says how many images were left out for each reason, and where they are listed."""
    reasons = "; ".join(f"{count:,} {reason}" for reason, count in counts.items())
    return Note.of("left_out", reasons=reasons, place=listed_in) if counts else None


def unread_note(names: list[str]) -> Note | None:
    """Return the note that names the posterior's weights which the network never reads."""
    return Note.of("unread_weights", names=quoted(names)) if names else None


def unreachable_note(certifier: Certifier[Any]) -> Note | None:
    """Return the note on radii that no trial can pass, even if all its votes are right."""
    beyond = [radius for radius, ok in zip(certifier.task.radii, certifier.reachable, strict=True) if not ok]
    if not beyond:
        return None
    sigma, farthest = certifier.task.sigma, max(beyond)
    return Note.of(
        "too_few_votes" if farthest <= FARTHEST_Z * sigma else "out_of_reach",
        first=min(beyond),
        sigma=sigma,
        farthest=farthest,
        least=round_up(farthest / FARTHEST_Z, 3),
        useful=farthest / 2,
    )


def class_notes(classes: list[ClassBound], radii: Sequence[float], bound: Sequence[float]) -> list[Note]:
    """Return warnings on what the overall risk `bound`, one for each radius, hides at the smallest radius.

    They name classes whose trials mostly fail or that got none, and say if always answering the commonest
    class would beat the bound.
    """
    if not classes:
        return []
    at, notes = int(np.argmin(radii)), []
    worst_first = sorted(classes, key=lambda each: -each.losses[at] / max(1, each.trials[at]))
    for each in worst_first[:MOST_FAILING_CLASSES]:
        losses, trials = each.losses[at], each.trials[at]
        if trials and losses > trials / 2 and clopper_pearson_lower(losses, trials, 0.05) > 0.25:
            notes.append(
                Note.of("class_fails", name=each.name, losses=losses, trials=trials, radius=radii[at])
            )
    largest = max(classes, key=lambda each: each.n)
    error_of_constant = 1 - largest.n / sum(each.n for each in classes)
    if len(classes) > 1 and bound[at] > error_of_constant:
        notes.append(Note.of("worse_than_constant", name=largest.name, error=error_of_constant))
    if untested := [each.name for each in classes if not each.trials[at]]:
        notes.append(Note.of("classes_untested", names=quoted(untested)))
    return notes


def with_cures(notes: list[Note], classes: list[ClassBound], certified_share: float) -> list[Note]:
    """Return the notes, with each one on a failing class that is rare extended by its cures.

    A class is rare if it has under half as many examples as the largest, or too few for a useful bound. Of
    any examples that the user adds, the fraction `certified_share` would be certified.
    """
    sizes = {each.name: each.n for each in classes}

    def with_cure(note: Note) -> Note:
        """Return the note with the advice that suits its class's size."""
        n = sizes[note.values["name"]]
        if n < USEFUL_CLASS_SIZE:
            more = 10 * math.ceil((USEFUL_CLASS_SIZE - n) / certified_share / 10)
            return Note.of("class_fails.few", **note.values, n=n, more=more)
        return Note.of("class_fails.rare", **note.values) if 2 * n < max(sizes.values()) else note

    return [with_cure(note) if note.code == "class_fails" else note for note in notes]
