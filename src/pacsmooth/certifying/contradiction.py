"""Whether trials on the test part show a bound to be false, beyond their sampling error."""

from collections.abc import Sequence

from pacsmooth.certifying.played import Played
from pacsmooth.certifying.scheduled import Scheduled
from pacsmooth.settings.curves import independent_trials
from pacsmooth.stats.intervals import clopper_pearson_lower, round_up

# About the chance that a true bound is taken for false, over all radii.
FALSE_ALARM = 1e-4


def contradiction(test: Played, radii: Sequence[float], bound: Sequence[float]) -> str | None:
    """Why the bound cannot be right, or None."""
    certifier = test.certifier
    counts = certifier.summary(test.losses)
    losses = test.losses
    if isinstance(certifier, Scheduled):
        # A trial that merely ran out of votes is no evidence against a bound.
        losses = certifier.clear_losses(test.rows[:, 0], test.rows[:, 2:]).tolist()
    for at, independent in enumerate(independent_trials(counts)):
        share = losses[at] / counts["trials"][at]
        # The test part is itself a sample, and its error adds to that of the trials.
        size = max(1, int(1 / (1 / independent + 1 / certifier.task.n)))
        if clopper_pearson_lower(int(share * size), size, FALSE_ALARM / len(radii)) > bound[at]:
            return (
                f"The test part contradicts it: at radius {radii[at]:g} it shows a loss of {share:.3f}, "
                f"where the bound would be {round_up(bound[at], 3):.3f}. Either the network has seen the "
                "certified images (pretrained weights?), or those are related (set the source's `group`), "
                "or the test part comes from another source."
            )
    return None
