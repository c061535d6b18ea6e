"""Making stages from their settings: their names, their code and their shards."""

import re
from typing import TypeVar

from pacsmooth.planning.code import Code, revision
from pacsmooth.planning.sizes import source_size
from pacsmooth.planning.work import Size, shards_for
from pacsmooth.runtime.files import Json
from pacsmooth.settings.stages import OnnxTrialSettings, ShardSettings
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

    def sharded(
        self, prefix: str, whole: Shard, shards: int | None, *parents: AnyStage
    ) -> list[Stage[Shard]]:
        def shard(number: int, count: int) -> Stage[Shard]:
            settings = whole.model_copy(update={"shard": number, "shards": count})
            return self.stage(f"{prefix}-{number + 1}of{count}", settings, *parents)

        count = shards or shards_for(shard(0, 1), _size_to_shard_by(shard(0, 1)))
        return [shard(number, count) for number in range(count)]


def _size_to_shard_by(whole: AnyStage) -> Size:
    """Trials that format 1 could have stored keep its guess, or they would be cut up anew."""
    is_newer = whole.has(OnnxTrialSettings) or whole.stored.get("lead")
    return source_size(whole.data, look=True) if is_newer else Size.assumed(whole.data)
