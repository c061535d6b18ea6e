"""A stage: one step of the pipeline, named by a hash of all that decides its result."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from pacsmooth.runtime.files import Json, hash_json
from pacsmooth.runtime.streams import Stream

# Raise a kind's revision when its code changes its results. Stored stages keep theirs, and still open.
REVISIONS = {
    "data": 1,
    "prior": 1,
    "random_prior": 1,
    "posterior": 1,
    "trials": 1,
    "attack": 1,
    "bound": 1,
    "run": 1,
    "figure": 1,
    "report": 1,
}
ID_PATTERN = r"[a-z_]+/[\w.+-]+-[0-9a-f]{12}"


@dataclass(frozen=True, eq=False)
class Stage:
    kind: str
    prefix: str
    settings: Json
    parents: tuple["Stage", ...]
    revision: int
    # What the job needs but its result does not depend on, such as paths.
    context: Json = field(default_factory=dict)

    @cached_property
    def id(self) -> str:
        """Also the stage's folder in the store."""
        identity = [self.kind, self.revision, self.settings, [parent.id for parent in self.parents]]
        return f"{self.kind}/{self.prefix}-{hash_json(identity)[:12]}"

    @cached_property
    def stream(self) -> Stream:
        """Randomness from the settings of the whole line, but never from the data.

        A hash of the data would let S steer the prior, and the sharding must not steer the trials.
        """
        if self.kind == "data":
            return Stream(())
        settings = {key: value for key, value in self.settings.items() if key not in ("shard", "shards")}
        return Stream((hash_json([self.kind, settings, [parent.stream.path for parent in self.parents]]),))

    def line(self) -> list["Stage"]:
        """All that this stage descends from, parents before children, and then itself."""
        return list({stage.id: stage for stage in self._walk()}.values())

    def ancestor(self, *kinds: str) -> "Stage":
        return next(stage for stage in self._walk() if stage.kind in kinds)

    @property
    def data(self) -> "Stage":
        return self.ancestor("data")

    @property
    def prior(self) -> "Stage":
        return self.ancestor("prior", "random_prior")

    def _walk(self) -> Iterator["Stage"]:
        for parent in self.parents:
            yield from parent._walk()
        yield self


def new_stage(kind: str, prefix: str, settings: Json, *parents: Stage, context: Json | None = None) -> Stage:
    readable = re.sub(r"[^\w.+-]", "_", prefix)[:80]
    return Stage(kind, readable, settings, parents, REVISIONS[kind], context or {})
