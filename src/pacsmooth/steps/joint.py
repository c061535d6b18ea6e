"""The bounds that a figure or a table shows in place of its runs' own, where those must hold together."""

from collections.abc import Sequence
from dataclasses import replace

from pacsmooth.settings.stages import BoundSettings, DisplaySettings, RunSettings
from pacsmooth.store.stage import Stage


def joint_bounds(
    display: DisplaySettings, runs: Sequence[Stage[RunSettings]]
) -> dict[str, Stage[BoundSettings]]:
    """By the id of each run, the bound to show. Empty if the runs' own serve.

    To pick the best, all runs and seeds share the deltas. The average radius needs all radii to share them.
    """
    if not (display.picks_the_best or "acr" in display.curves):
        return {}
    own = {run.id: run.find(BoundSettings) for run in runs}
    # Runs that differ in nothing that reaches their bound make one claim.
    claims = len({shared_among(bound, 1).id for bound in own.values()}) if display.picks_the_best else 1
    return {run: shared_among(bound, claims) for run, bound in own.items()}


def shared_among(bound: Stage[BoundSettings], claims: int) -> Stage[BoundSettings]:
    """The bound from the same trials, for all radii at once and with an equal part of each delta."""
    deltas = {name: delta / claims for name, delta in bound.settings.deltas.items()}
    return replace(bound, stored=bound.stored | {"deltas": deltas, "simultaneous": True})
