"""A stage: one step of the pipeline, named by a hash of all that decides its result."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

from pacsmooth.runtime.files import Json, hash_json
from pacsmooth.runtime.streams import Stream, trial_stream
from pacsmooth.settings.stages import (
    DataSettings,
    PilotSettings,
    PriorSettings,
    SampleSettings,
    StageSettings,
)
from pacsmooth.settings.validation import validate
from pacsmooth.store.kinds import KINDS, Kind

ID_PATTERN = r"[a-z_]+/[\w.+-]+-[0-9a-f]{12}"

S_co = TypeVar("S_co", bound=StageSettings, covariant=True)
S = TypeVar("S", bound=StageSettings)


def is_stage_id(text: str) -> bool:
    return bool(re.fullmatch(ID_PATTERN, text)) and text.partition("/")[0] in KINDS


@dataclass(frozen=True, eq=False)
class Stage(Generic[S_co]):
    kind: str
    prefix: str
    stored: Json
    parents: tuple["AnyStage", ...]
    revision: int
    # The fingerprints of those parts of its code that the release does not list.
    code: dict[str, str] = field(default_factory=dict)
    # What the job needs but its result does not depend on, such as paths.
    context: Json = field(default_factory=dict)

    @property
    def kind_info(self) -> Kind:
        return KINDS[self.kind]

    @cached_property
    def settings(self) -> S_co:
        return cast(S_co, validate(self.kind_info.settings, self.stored, f"In {self.id}: "))

    @cached_property
    def id(self) -> str:
        """Also the stage's folder in the store."""
        identity = [self.kind, self.revision, self.stored, [parent.id for parent in self.parents]]
        return (
            f"{self.kind}/{self.prefix}-{hash_json([*identity, self.code] if self.code else identity)[:12]}"
        )

    @cached_property
    def stream(self) -> Stream:
        """Randomness from the settings of the whole line, but never from the data or the code.

        A hash of the data would let S steer the prior, and the sharding must not steer the trials. Two
        versions of the code see the same random numbers, so they can be compared.
        """
        if self.kind == DataSettings.kind:
            return Stream(())
        if "noise_seed" in self.stored:
            stream = trial_stream(self.stored["noise_seed"], self.stored.get("by_class", False))
            return stream.child("fresh", self.stored["trial_seed"]) if "trial_seed" in self.stored else stream
        if "paired_seed" in self.stored:  # No training has a stream of this name.
            shared = [self.stored.get(key) for key in ("paired_seed", "trial_seed", "subset", "by_class")]
            return Stream(("paired trials", hash_json([shared, self.prior.stored["split"]])))
        # A sample of algorithm1's grid has the weight draws of the whole one.
        free = ("shard", "shards", "recheck", *["pairs"] * (self.stored.get("method") == "algorithm1"))
        settings = {key: value for key, value in self.stored.items() if key not in free}
        return Stream((hash_json([self.kind, settings, [parent.stream.path for parent in self.parents]]),))

    @cached_property
    def ancestors(self) -> tuple["AnyStage", ...]:
        """All the stages that this stage descends from, parents before children."""
        return tuple(
            {stage.id: stage for parent in self.parents for stage in parent.with_ancestors()}.values()
        )

    def with_ancestors(self) -> list["AnyStage"]:
        """Return the stage's ancestors, parents before children, and then the stage itself."""
        return [*self.ancestors, self]

    def is_a(self, model: type[StageSettings] | tuple[type[StageSettings], ...]) -> bool:
        """Return whether the stage is of the kind that has this class of settings, or one of these."""
        return issubclass(self.kind_info.settings, model)

    def parents_with(self, model: type[S]) -> list["Stage[S]"]:
        """Return the stage's parents that have this class of settings. Only the store and the planner ask."""
        return [stage for stage in self.parents if stage.is_a(model)]

    @property
    def data(self) -> "Stage[DataSettings]":
        """The data that this stage descends from, or the stage itself if it is the data."""
        return self._first_with(DataSettings)

    @property
    def prior(self) -> "Stage[PriorSettings]":
        """The prior that this stage descends from, or the stage itself if it is the prior."""
        return self._first_with(PriorSettings)

    @property
    def weights(self) -> "AnyStage":
        """For trials, a pilot, an attack or a conversion: the prior, posterior or ONNX file that it runs."""
        return self.parents[0]

    @property
    def sample(self) -> "Stage[SampleSettings] | None":
        """For trials or a pilot: the sample that they draw from, or None if they draw from all of S."""
        return next(iter(self.parents_with(SampleSettings)), None)

    @property
    def pilot(self) -> "Stage[PilotSettings] | None":
        """For trials under a budget: the pilot that chose their number."""
        return next(iter(self.parents_with(PilotSettings)), None)

    @property
    def work(self) -> str:
        """A hash that is the same for all the shards of one piece of work, and for no other stage."""
        parents = [parent.id for parent in self.parents]
        return hash_json([self.kind, self.revision, self.stored | {"shard": 0}, parents, self.code])

    def _first_with(self, model: type[S]) -> "Stage[S]":
        """Return the earliest stage with this class of settings, among the ancestors and the stage itself."""
        return next(stage for stage in self.with_ancestors() if stage.is_a(model))


AnyStage = Stage[Any]
