"""A bound on the risk within each class, as "Each class" in docs/certificate.md proves it.

Given the labels, a class's examples are independent draws from that class, so every proof holds within it.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from pacsmooth.certifying.counts import TrialCounts
from pacsmooth.certifying.records import ClassBound
from pacsmooth.runtime.files import Json
from pacsmooth.stats.bounds import Bounds, holdout_bounds, sequential_bounds
from pacsmooth.stats.claim import Claim


def class_bounds(
    counted: TrialCounts, names: Sequence[str], cost: float | None, claim: Claim, share: float
) -> list[ClassBound]:
    """Return a bound at each radius for each class that has examples, from the trials that fell on it.

    If `counted` holds trials on two samples, one that takes groups of related images as independent and one
    that takes single images so, the larger bound is given. A class that the second sample lacks gets 1.

    - `names`: the classes' names, by label.
    - `cost`: the KL divergence, or one draw's log density ratio. None gives hold-out bounds.
    - `share`: the fraction of the claim's chances of failure δ that each class gets.
    """
    by_group = _class_bounds_of_reading(counted, names, cost, claim, share)
    if not (by_group and counted.by_image):
        return by_group
    other_reading = _class_bounds_of_reading(counted.by_image, names, cost, claim, share)
    by_image = {each.name: each.bound for each in other_reading}
    return [
        each.model_copy(update={"bound": np.maximum(each.bound, by_image.get(each.name, 1.0)).tolist()})
        for each in by_group
    ]


def _class_bounds_of_reading(
    counted: TrialCounts, names: Sequence[str], cost: float | None, claim: Claim, share: float
) -> list[ClassBound]:
    """Return each class's risk bounds from `counted.rows` alone, or [] if the examples' labels are unknown.

    `names` are the classes' names, by label. `cost` is the PAC-Bayes KL term, or None for hold-out bounds.
    Each class gets the fraction `share` of the claim's chances of failure.
    """
    certifier, rows, labels = counted.certifier, counted.rows, counted.labels
    if labels is None:
        return []
    radii, found = certifier.task.radii, []
    present, sizes = np.unique(labels, return_counts=True)
    for label, n in zip(present.tolist(), sizes.tolist(), strict=True):
        # A row holds a trial's number, its example, and its counts.
        of_class = rows[labels[rows[:, 1]] == label]
        trials = (of_class[:, :1] < np.array(certifier.trials)).sum(axis=0)
        losses = certifier.losses(of_class[:, 0], of_class[:, 2:]) if len(of_class) else 0 * trials
        # A radius with no trial counts as having one lost trial, which gives the right bound of 1.
        counts: Json = {"losses": np.where(trials, losses, 1), "trials": trials.clip(1)}
        counts |= {"alpha": certifier.alpha, "radii": radii}
        compute = claim.with_own_inequality(partial(_holdout_or_pac_bayes_bounds, counts, cost, n), cost, n)
        bound = list(claim.bounds(compute, share, radii, certifier.reachable).bound)
        found.append(
            ClassBound(name=names[label], n=n, trials=trials.tolist(), losses=losses.tolist(), bound=bound)
        )
    return found


def _holdout_or_pac_bayes_bounds(
    counts: Json, cost: float | None, n: int, deltas: Json, simultaneous: bool
) -> Bounds:
    """Return the hold-out bounds if `cost` is None, and else the PAC-Bayes bounds with `cost` as the KL.

    `counts` holds one class's losses, trials, α and radii, and `n` is the class's number of examples.
    `deltas` are the chances of failure by name, which are divided among the radii if `simultaneous`.
    """
    if cost is None:
        return holdout_bounds(**counts, **deltas, simultaneous=simultaneous)
    return sequential_bounds(**counts, **deltas, simultaneous=simultaneous, kl=cost, n=n)
