"""Checking that all the trials behind a bound ran on one network and one sample."""

from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.stages import (
    BoundSettings,
    NetworkSettings,
    OnnxTrialSettings,
    PilotSettings,
    PosteriorSettings,
    SampleSettings,
    ShardSettings,
    TrialSettings,
)
from pacsmooth.store.stage import AnyStage, Stage


def check_lineage(bound: Stage[BoundSettings]) -> None:
    _check_sample(bound)
    (_check_file if bound.weights.has(NetworkSettings) else _check_weights)(bound)


def _check_sample(bound: Stage[BoundSettings]) -> None:
    """Refuse trials that go round the one sample, where images are grouped."""
    found = [stage for stage in bound.ancestors if stage.has(SampleSettings)]
    is_sound = all([parent.id for parent in each.parents] == [bound.prior.id] for each in found)
    if bound.data.settings.group or any(each.settings.group for each in found):
        is_sound &= all(shard.parents_with(SampleSettings) for shard in bound.parents_with(TrialSettings))
    if len(found) > 1 or not is_sound:
        raise InputError(f"The trials of {bound.id} do not all stem from one sample of its prior.")


def _check_weights(bound: Stage[BoundSettings]) -> None:
    """The KL must be that of the very posterior that voted."""
    weights = bound.weights
    line = dict.fromkeys([bound.data.id, bound.prior.id, weights.id])
    is_sound = [stage.id for stage in weights.line()] == list(line)
    for shard in bound.parents:
        on_prior = shard.has(ShardSettings) and shard.settings.subset == "holdout"
        expected = (bound.prior if on_prior else weights).id
        if not is_sound or _voters(shard) != [expected] or shard.parents[0].id != expected:
            raise InputError(f"{shard.id} does not stem from the prior and posterior of {bound.id}.")


def _check_file(bound: Stage[BoundSettings]) -> None:
    """Every trial must have run on the one file, at its σ and its votes, and on examples that suit it."""
    network = bound.find(NetworkSettings)
    is_draw = network.parents[0].has(PosteriorSettings)
    if bound.settings.inequality != "kl":
        raise InputError(f"{bound.id} names another inequality than the one that holds for a single draw.")
    line = [bound.data, bound.prior, *([bound.posterior] if is_draw else []), network]
    for shard in bound.parents:
        if not (
            shard.has(OnnxTrialSettings)
            and [stage.id for stage in shard.parents[0].line()] == [stage.id for stage in line]
            and _voters(shard) == [network.id]
            and shard.settings.subset in ("test", "sample" if is_draw else "holdout")
            and (shard.settings.method, shard.settings.sigma) == ("majority", network.settings.sigma)
            and shard.stored.get("classifier_votes") == network.settings.votes
        ):
            raise InputError(f"{shard.id} is not a shard of trials on the file of {network.id}.")


def _voters(shard: AnyStage) -> list[str]:
    return [parent.id for parent in shard.parents if not parent.has((PilotSettings, SampleSettings))]
