"""Making stages from their settings: their names, their code and their shards."""

import re
from typing import TypeVar

from pacsmooth.planning.code import Code, revision
from pacsmooth.planning.cost.estimates import shards_for
from pacsmooth.runtime.files import Json
from pacsmooth.settings.stages import SampleSettings, ShardSettings, Subset
from pacsmooth.settings.stored import stored
from pacsmooth.store.stage import AnyStage, S, Stage

Shard = TypeVar("Shard", bound=ShardSettings)


class Stager:
    def __init__(self, code: Code | None = None) -> None:
        self.code = code or Code()

    def stage(self, prefix: str, settings: S, *parents: AnyStage, context: Json | None = None) -> Stage[S]:
        readable, code = re.sub(r"[^\w.+-]", "_", prefix)[:80], self.code.unlisted(settings, parents)
        return Stage(
            settings.kind, readable, stored(settings), parents, revision(settings.kind), code, context or {}
        )

    def sample(self, settings: SampleSettings, prior: AnyStage, source: str) -> Stage[SampleSettings]:
        """`source` is the path of the data, if they are the user's own."""
        return self.stage("groups" if settings.group else "images", settings, prior, context={"path": source})

    def sharded(
        self, prefix: str, whole: Shard, shards: int | None, *parents: AnyStage
    ) -> list[Stage[Shard]]:
        def shard(number: int, count: int) -> Stage[Shard]:
            settings = whole.model_copy(update={"shard": number, "shards": count})
            return self.stage(f"{prefix}-{number + 1}of{count}", settings, *parents)

        count = shards or shards_for(shard(0, 1))
        return [shard(number, count) for number in range(count)]


def sample_for(subset: Subset, sample: Stage[SampleSettings]) -> list[AnyStage]:
    """The sample as a parent of trials, unless they draw with replacement from all of an ungrouped S."""
    settings = sample.settings
    return [sample] if subset == "holdout" or settings.group or settings.spared or settings.recheck else []
