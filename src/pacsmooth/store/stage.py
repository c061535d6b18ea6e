"""A stage: one step of the pipeline, named by a hash of all that decides its result."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json
from pacsmooth.runtime.streams import Stream, trial_stream
from pacsmooth.settings.stages import (
    DataSettings,
    PilotSettings,
    PriorSettings,
    SampleSettings,
    StageSettings,
    TrialSettings,
)
from pacsmooth.settings.validation import validate
from pacsmooth.store.kinds import KINDS, Kind

_ID_PATTERN = r"[a-z_]+/[\w.+-]+-[0-9a-f]{12}"

S_co = TypeVar("S_co", bound=StageSettings, covariant=True)
S = TypeVar("S", bound=StageSettings)


def is_stage_id(text: str) -> bool:
    """Return whether text has the form "<kind>/<prefix>-<hash>" of a stage's id, with a known kind."""
    return bool(re.fullmatch(_ID_PATTERN, text)) and text.partition("/")[0] in KINDS


@dataclass(frozen=True, eq=False)
class Stage(Generic[S_co]):
    """A stage describes one step by its settings, parents and code. A `Store` holds its results."""

    kind: str
    # The folder's name starts with this text, which is for people and is not hashed.
    prefix: str
    # These are the settings in the form that is stored and hashed.
    stored: Json
    parents: tuple["AnyStage", ...]
    # A release raises a kind's revision when it changes that kind's results.
    revision: int
    # These are the fingerprints of those parts of the code that the release does not list.
    code: dict[str, str] = field(default_factory=dict)
    # The job needs this, such as paths, but its result does not depend on it.
    context: Json = field(default_factory=dict)

    @property
    def kind_info(self) -> Kind:
        """What all stages of this kind share, such as their class of settings and their job's script."""
        return KINDS[self.kind]

    @cached_property
    def settings(self) -> S_co:
        """The stage's stored settings, validated into the typed model of its kind."""
        return cast(S_co, validate(self.kind_info.settings, self.stored, f"In {self.id}: "))

    @cached_property
    def id(self) -> str:
        """The stage's id "<kind>/<prefix>-<hash>", which is also its folder in the store.

        The hash covers the kind, its revision, the settings, the parents' ids, and the hashes of any code
        that differs from the released code, such as a user's own.
        """
        identity = [self.kind, self.revision, self.stored, [parent.id for parent in self.parents]]
        digest = hash_json([*identity, self.code] if self.code else identity)
        return f"{self.kind}/{self.prefix}-{digest[:12]}"

    @cached_property
    def stream(self) -> Stream:
        """The stage's random stream, which follows from settings alone, and never from the data or the code.

        Two versions of the code therefore see the same random numbers, and can be compared.
        """
        # The data add nothing to a stream, since a hash of their content would let S steer the prior.
        if self.kind == DataSettings.kind:
            return Stream(())
        # Trials on a model that is taken as it is use the stream of `pacsmooth.certify`, and so its counts.
        if "noise_seed" in self.stored:
            stream = trial_stream(self.stored["noise_seed"], self.stored.get("by_class", False))
            return stream.child("fresh", self.stored["trial_seed"]) if "trial_seed" in self.stored else stream
        # Paired trials depend only on the seeds and the examples, so that runs with other weights share them.
        # No training has a stream of this name.
        if "paired_seed" in self.stored:
            shared = [self.stored.get(key) for key in ("paired_seed", "trial_seed", "subset", "by_class")]
            return Stream(("paired trials", hash_json([shared, self.prior.stored["split"]])))
        # Any other stage hashes its settings and its parents' streams. The sharding must not steer the
        # trials, and nor must a setting that only decides what is checked.
        ignored = ["shard", "shards", "recheck", "may_lack_weights"]
        if self.stored.get("method") == "algorithm1":
            ignored.append("pairs")  # A sample of the grid then has the weight draws of the whole grid.
        settings = {key: value for key, value in self.stored.items() if key not in ignored}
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
        """Return whether the stage's class of settings is `model` or a subclass, as `isinstance` would."""
        return issubclass(self.kind_info.settings, model)

    def parents_with(self, model: type[S]) -> list["Stage[S]"]:
        """Return the stage's direct parents whose class of settings is `model` or a subclass.

        Only the store and the planner should call this.
        """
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
    def starting_prior(self) -> "Stage[PriorSettings] | None":
        """The prior of another run that this stage's prior started from under `start_from`, or None."""
        return next(iter(self.prior.parents_with(PriorSettings)), None)

    @property
    def earlier_priors(self) -> list["Stage[PriorSettings]"]:
        """The chain of priors that this stage's prior descends from under `start_from`, nearest first."""
        return [self.starting_prior, *self.starting_prior.earlier_priors] if self.starting_prior else []

    @property
    def weights(self) -> "AnyStage":
        """The parent stage whose network this stage runs: a prior, a posterior or an exported ONNX file.

        This applies only to trials, a pilot run, an attack, a conversion to ONNX or a copy of weights.
        """
        return self.parents[0]

    @property
    def sample(self) -> "Stage[SampleSettings] | None":
        """The parent stage that selected the examples for these trials, or None if there is none.

        Without one, the trials draw from all the examples that the data split gives them.
        """
        return next(iter(self.parents_with(SampleSettings)), None)

    @property
    def pilot(self) -> "Stage[PilotSettings] | None":
        """The parent stage whose pilot run fitted the number of these trials to a compute budget, or None."""
        return next(iter(self.parents_with(PilotSettings)), None)

    @property
    def work_id(self) -> str:
        """A hash of the stage without its shard number, shared only by the parallel jobs of one task."""
        parents = [parent.id for parent in self.parents]
        return hash_json([self.kind, self.revision, self.stored | {"shard": 0}, parents, self.code])

    def _first_with(self, model: type[S]) -> "Stage[S]":
        """Return the nearest stage with this class of settings: the stage itself, or along its first parents.

        A prior's first parent is its own data, so this never leads to a prior that it started from.
        """
        if self.is_a(model):
            return cast("Stage[S]", self)
        if not self.parents:
            raise InputError(f"{self.id} lacks a stage that it must stem from.")
        return self.parents[0]._first_with(model)


AnyStage = Stage[Any]
# The shards of one set of trials. A run that lacks the set has none.
Shards = Sequence[Stage[TrialSettings]]
