"""Whether trials on the test part show a bound to be false, beyond their sampling error."""

from collections.abc import Sequence

from pacsmooth.certifying.played import Played
from pacsmooth.certifying.sequential import Scheduled
from pacsmooth.settings.curves import independent_trials
from pacsmooth.stats.intervals import clopper_pearson_lower, round_up

# About the chance that a true bound is taken for false, over all radii.
FALSE_ALARM = 1e-4


def contradiction(test: Played, radii: Sequence[float], bound: Sequence[float]) -> str | None:
    """Why the bound cannot be right, or None."""
    certifier = test.certifier
    trials = certifier.summary(test.losses)["trials"]
    losses = test.losses
    if isinstance(certifier, Scheduled):
        # A trial that merely ran out of votes is no evidence against a bound.
        losses = certifier.clear_losses(test.rows[:, 0], test.rows[:, 2:]).tolist()
    for at, size in enumerate(_sizes(test)):
        share = losses[at] / trials[at]
        if _shows_false(share, size, bound[at], len(radii)):
            return (
                f"The test part contradicts it: at radius {radii[at]:g} it shows a loss of {share:.3f}, "
                f"where the bound would be {round_up(bound[at], 3):.3f}. Either the network has seen the "
                "certified images (pretrained weights?), or those are related (set the source's `group`), "
                "or the test part comes from another source."
            )
    return None


def could_contradict(test: Played, bound: Sequence[float]) -> bool:
    """Whether the test part is large enough to expose a loss that lies halfway between some bound and 1."""
    pairs = zip(bound, _sizes(test), strict=True)
    return any(_shows_false((1 + each) / 2, size, each, len(bound)) for each, size in pairs)


def _sizes(test: Played) -> list[int]:
    """The effective number of trials at each radius. The test part is itself a sample, whose error adds."""
    independent = independent_trials(test.certifier.summary(test.losses))
    return [max(1, int(1 / (1 / each + 1 / test.certifier.task.n))) for each in independent]


def _shows_false(loss: float, size: int, bound: float, radii: int) -> bool:
    return clopper_pearson_lower(int(loss * size), size, FALSE_ALARM / radii) > bound
