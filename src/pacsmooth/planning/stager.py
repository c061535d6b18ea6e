"""Make stages from their settings: give each its name, its revision, its fingerprints and its shards."""

import re
from typing import TypeVar

from pacsmooth.planning.code import Code, revision
from pacsmooth.planning.shards import WorkflowShards, count_for_cores, cut_into_shards
from pacsmooth.runtime.files import Json
from pacsmooth.settings.stages import SampleSettings, ShardSettings, Subset
from pacsmooth.settings.stored import stored_form
from pacsmooth.store.stage import AnyStage, S, Stage

Shard = TypeVar("Shard", bound=ShardSettings)


class Stager:
    """A stager plans single stages from their settings, for the code that is on disk. It runs nothing."""

    def __init__(self, code: Code | None = None, shards: WorkflowShards | None = None) -> None:
        """Prepare to plan stages. `code` hashes their source code, by default that in the working folder.

        `shards` divides a workflow's trials among jobs. A command has none, and divides them as for cores.
        """
        self._shard_count = shards.count if shards else count_for_cores
        self.code = code or Code()

    def stage(self, prefix: str, settings: S, *parents: AnyStage, context: Json | None = None) -> Stage[S]:
        """Return the stage with these settings and parents. `prefix` is the readable start of its name.

        `context` holds what the job needs but its result does not depend on, such as paths.
        """
        readable = re.sub(r"[^\w.+-]", "_", prefix)[:80]
        code = self.code.unlisted_fingerprints(settings, parents)
        return Stage(
            settings.kind,
            readable,
            stored_form(settings),
            parents,
            revision(settings.kind),
            code,
            context or {},
        )

    def sample(self, settings: SampleSettings, prior: AnyStage, source: str) -> Stage[SampleSettings]:
        """Return the stage that chooses the examples for the bound, among those that `prior` never saw.

        `source` is the path of the user's data, or "" for a built-in data set.
        """
        return self.stage("groups" if settings.group else "images", settings, prior, context={"path": source})

    def sharded(
        self, prefix: str, whole: Shard, shards: int | None, *parents: AnyStage
    ) -> list[Stage[Shard]]:
        """Return `shards` stages, which divide the Monte Carlo trials or the attack that `whole` sets out.

        Each has these `parents`, and a name that starts with `prefix`. If `shards` is None, their number
        follows from the amount of work.
        """
        unsharded = self.stage(prefix, whole, *parents)
        return cut_into_shards(unsharded, shards or self._shard_count(unsharded))


def sample_parents(subset: Subset, sample: Stage[SampleSettings]) -> list[AnyStage]:
    """Return `[sample]` if trials on `subset` need that stage, which chooses the bound's examples, else [].

    Hold-out trials always need it. Others need it only if related images are grouped, some examples are
    reserved, or an older prior's data must be checked again.
    """
    settings = sample.settings
    return [sample] if subset == "holdout" or settings.group or settings.spared or settings.recheck else []
