"""A bound within each class. Given the labels, a class's examples are independent draws from that class."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pacsmooth.certifying.scheduled import Scheduled
from pacsmooth.data.names import some
from pacsmooth.runtime.files import Json
from pacsmooth.stats.bounds import holdout_bounds, sequential_bounds
from pacsmooth.stats.intervals import clopper_pearson_lower

# Under `per_class`, each class gets at least this many trials, or one for each of its examples.
FEWEST_TRIALS = 200


def trials_for_classes(trials: int, labels: np.ndarray) -> int:
    return max(trials, FEWEST_TRIALS * len(np.unique(labels)))


def class_bounds(
    certifier: Scheduled[Any],
    rows: np.ndarray,
    labels: np.ndarray,
    names: Sequence[str] | Mapping[int, str],
    *,
    kl: float | None,
    deltas: dict[str, float],
    simultaneous: bool,
) -> list[Json]:
    """Each row is a trial's number, its example and its counts. `labels` are those of all the examples."""
    present, sizes = np.unique(labels, return_counts=True)
    deltas = {name: delta / len(present) if simultaneous else delta for name, delta in deltas.items()}
    found = []
    for label, n in zip(present.tolist(), sizes.tolist(), strict=True):
        own = rows[labels[rows[:, 1]] == label]
        trials = (own[:, :1] < np.array(certifier.trials)).sum(axis=0)
        losses = certifier.losses(own[:, 0], own[:, 2:]) if len(own) else 0 * trials
        # With no trial, one that failed gives the right bound, which is 1.
        given: Json = {
            "losses": np.where(trials, losses, 1),
            "trials": trials.clip(1),
            "alpha": certifier.alpha,
        }
        given |= {"radii": certifier.task.radii, "simultaneous": simultaneous, **deltas}
        bounds = holdout_bounds(**given) if kl is None else sequential_bounds(kl=kl, n=n, **given)
        counts = {"trials": trials.tolist(), "losses": losses.tolist()}
        found.append({"name": names[label], "n": n, **counts, "bound": list(bounds.bound)})
    return found


def class_notes(classes: list[Json], radii: Sequence[float], bound: Sequence[float]) -> list[str]:
    """What one bound over all classes hides. It is judged at the smallest radius."""
    at, notes = int(np.argmin(radii)), []
    for each in sorted(classes, key=lambda each: -each["losses"][at] / max(1, each["trials"][at]))[:5]:
        losses, trials = each["losses"][at], each["trials"][at]
        if trials and losses > trials / 2 and clopper_pearson_lower(losses, trials, 0.05) > 0.25:
            notes.append(
                f"The class '{each['name']}' fails: {losses:,} of its {trials:,} trials did not pass at "
                f"radius {radii[at]:g}. The overall bound says little about it."
            )
    largest = max(classes, key=lambda each: each["n"])
    if len(classes) > 1 and bound[at] > (rest := 1 - largest["n"] / sum(each["n"] for each in classes)):
        notes.append(
            f"The bound is worse than always answering '{largest['name']}', which is wrong on {rest:.1%} of "
            "these examples."
        )
    if untested := [each["name"] for each in classes if not each["trials"][at]]:
        notes.append(
            f"No trial fell on {some(untested)}. Ask for `per_class` (--per-class) to test each class."
        )
    return notes
