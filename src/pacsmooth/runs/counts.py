"""The raw counts in a run's shards, read only if they are exactly the trials that were planned."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pacsmooth.certifying.lookup import design_record, planned_certifier
from pacsmooth.certifying.protocol import Certifier
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, read_json
from pacsmooth.settings.choices import HERE
from pacsmooth.settings.stages import AttackSettings, ShardSettings, Subset, TrialSettings
from pacsmooth.store import artifacts
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store


def trial_shards(bound: AnyStage, subset: Subset, by_class: bool = False) -> list[Stage[TrialSettings]]:
    return [
        shard
        for shard in bound.parents_with(TrialSettings)
        if (shard.settings.subset, shard.settings.by_class) == (subset, by_class)
    ]


@dataclass(frozen=True)
class StoredTrials:
    store: Store
    shards: Sequence[Stage[TrialSettings]]
    certifier: Certifier[Any]
    # Of all the examples that the trials draw from. Format 1 stored none.
    labels: np.ndarray | None

    @classmethod
    def open(cls, store: Store, shards: Sequence[Stage[TrialSettings]], code: Path = HERE) -> "StoredTrials":
        """The design follows from the settings, so it cannot have been picked to suit the counts."""
        _check_whole(store, shards)
        first = shards[0]
        on_test = first.settings.subset == "test"
        n = artifacts.description(store, first).test if on_test else artifacts.sample_size(store, first)
        labels, shape = _labels(store, shards, n), artifacts.description(store, first).preprocessing.shape
        certifier = planned_certifier(
            artifacts.trial_settings(store, first), first.stream, n, shape, labels, code
        )
        expected = hash_json(design_record(first.settings, certifier))
        for shard in shards:
            if hash_json(read_json(path := store.file(shard, artifacts.CERTIFIER))) != expected:
                raise InputError(
                    f"{path} is not the design that the settings call for here. If it was made with other "
                    "code or another SciPy, use those, or run the trials again with -R certify."
                )
        return cls(store, shards, certifier, labels)

    def rows(self, shard: Stage[TrialSettings]) -> np.ndarray:
        """Each row is a trial's number, its example, and the certifier's columns."""
        rows = artifacts.read_integers(path := self.store.file(shard, artifacts.COUNTS))
        trials = artifacts.shard_of(shard, self.certifier.total)
        if not np.array_equal(rows[:, 0], trials):
            raise InputError(f"In {path}, a trial is missing or repeated.")
        if not np.array_equal(rows[:, 1], self.certifier.examples(trials, shard.stream)):
            raise InputError(f"In {path}, a trial is not on the example that was drawn for it.")
        return rows

    def tally(self) -> tuple[list[int], int]:
        """The losses at each radius, and the forward passes."""
        losses, passes = np.zeros(len(self.certifier.task.radii), np.int64), 0
        times_seen = np.zeros(self.certifier.total, np.int16)
        for shard in self.shards:
            rows = self.rows(shard)
            times_seen[rows[:, 0]] += 1
            try:
                losses += self.certifier.losses(rows[:, 0], rows[:, 2:])
            except InputError as error:
                raise InputError(f"In {self.store.folder(shard) / artifacts.COUNTS}: {error}") from None
            passes += self.certifier.forward_passes(rows[:, 2:])
        # Only losses are counted, so a trial that is absent would count as a pass.
        if not (times_seen == 1).all():
            folder = self.store.folder(self.shards[0])
            raise InputError(f"A trial is missing or repeated among the shards of {folder}.")
        return losses.tolist(), passes


def attack_errors(store: Store, shards: Sequence[Stage[AttackSettings]]) -> Json | None:
    """The share of attacked examples that fell at or before each radius."""
    _check_whole(store, shards)
    withstood = np.concatenate(
        [artifacts.read_integers(store.file(s, artifacts.FALLS))[:, 2] for s in shards]
    )
    if not len(withstood):
        return None
    radii = list(artifacts.in_l2(store, shards[0]).radii)
    error = [float(np.mean(withstood <= index)) for index in range(len(radii))]
    return {"radii": radii, "error": error, "n": len(withstood)}


def _labels(store: Store, shards: Sequence[Stage[TrialSettings]], n: int) -> np.ndarray | None:
    first = min(shards, key=lambda shard: shard.settings.shard)
    if artifacts.LABELS not in store.record(first)["files"] and not first.settings.by_class:
        return None
    labels = artifacts.read_integers(path := store.file(first, artifacts.LABELS))[:, 0]
    if len(labels) != n or not np.isin(labels, range(len(artifacts.description(store, first).classes))).all():
        raise InputError(f"{path} does not hold a label for each example.")
    return labels


def _check_whole(store: Store, shards: Sequence[Stage[ShardSettings]]) -> None:
    """They must be shards 0 to k−1 of k, of one and the same work."""
    first = shards[0]
    places = sorted((shard.settings.shard, shard.settings.shards) for shard in shards)
    if places != [(number, len(shards)) for number in range(len(shards))]:
        raise InputError(f"A shard is missing or repeated among those of {store.folder(first)}.")
    for shard in shards:
        if (shard.stream, shard.revision, shard.code) != (first.stream, first.revision, first.code):
            raise InputError(f"{store.folder(shard)} and {store.folder(first)} are shards of different work.")
