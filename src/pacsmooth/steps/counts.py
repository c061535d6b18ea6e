"""The raw counts in a run's shards, read only if they are exactly the trials that were planned."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pacsmooth.certifying.counts import TrialCounts
from pacsmooth.certifying.protocol import Certifier
from pacsmooth.data.sample import Readings
from pacsmooth.runtime.errors import InputError, locating_errors
from pacsmooth.runtime.files import Json, hash_json, read_json
from pacsmooth.settings.choices import WORKING_FOLDER
from pacsmooth.settings.stages import AttackSettings, ShardSettings, TrialSettings
from pacsmooth.steps.design import design_record, planned_certifier
from pacsmooth.store import artifacts, samples
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

_AND = " and "
# The precision of trials that asked for tf32, and got it only on some of their devices.
MIXED = f"float32{_AND}tf32"


def stored_certifier(
    store: Store,
    shard: Stage[TrialSettings],
    n: int,
    labels: np.ndarray | None,
    code: Path = WORKING_FOLDER,
    piloted: bool = True,
) -> Certifier[Any]:
    """The certifier of a shard of trials on `n` examples. If `piloted`, with what any pilot chose for it."""
    settings = artifacts.trial_settings(store, shard) if piloted else shard.settings
    shape = artifacts.description(store, shard).preprocessing.shape
    return planned_certifier(settings, shard.stream, n, shape, labels, code, shuffled=bool(shard.sample))


@dataclass(frozen=True)
class StoredTrials:
    store: Store
    shards: Sequence[Stage[TrialSettings]]
    certifier: Certifier[Any]
    # Of all the examples that the trials draw from. None if they were not stored.
    labels: np.ndarray | None
    readings: Readings

    @classmethod
    def open(
        cls, store: Store, shards: Sequence[Stage[TrialSettings]], code: Path = WORKING_FOLDER
    ) -> "StoredTrials":
        """The design follows from the settings, so it cannot have been picked to suit the counts."""
        _check_whole(store, shards)
        first = shards[0]
        readings = samples.readings_for(store, first, first.settings)
        n = len(readings.by_group)
        labels = _labels(store, shards, n)
        certifier = stored_certifier(store, first, n, labels, code)
        expected = hash_json(design_record(first.settings, certifier))
        for shard in shards:
            path = store.file(shard, artifacts.CERTIFIER)
            if hash_json(read_json(path)) != expected:
                raise InputError(
                    f"{path} is not the design that the settings call for here. If it was made with other "
                    "code or another SciPy, use those, or run the trials again with -R certify."
                )
        return cls(store, shards, certifier, labels, readings)

    def rows(self, shard: Stage[TrialSettings]) -> np.ndarray:
        """Each row is a trial's number, its example, and the certifier's columns."""
        path = self.store.file(shard, artifacts.COUNTS)
        rows = artifacts.read_integers(path)
        trials = self.certifier.shard(shard.settings.shard, shard.settings.shards)
        if not np.array_equal(rows[:, 0], trials):
            raise InputError(f"In {path}, a trial is missing or repeated.")
        if not np.array_equal(rows[:, 1], self.certifier.examples(trials, shard.stream)):
            raise InputError(f"In {path}, a trial is not on the example that was drawn for it.")
        return rows

    def rows_by_image(self, shard: Stage[TrialSettings]) -> np.ndarray:
        """The rows of those trials that the sample by image does not share with the sample by group."""
        return artifacts.read_integers(self.store.file(shard, artifacts.COUNTS_BY_IMAGE))

    def counts(self) -> TrialCounts:
        """The rows of all the shards, with their losses counted."""
        first, rows = self.shards[0], np.concatenate([self.rows(shard) for shard in self.shards])
        with locating_errors(f"the shards of {self.store.folder(first)}"):
            counts = TrialCounts.of(first.settings.method, self.certifier, rows, self.labels)
            if not (first.sample and self.readings.differs.any()):
                return counts
            labels = samples.membership(self.store, first.sample)["labels"]
            own_rows = np.concatenate([self.rows_by_image(shard) for shard in self.shards])
            return counts.with_reading_by_image(self.readings, own_rows, labels)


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


def joined_precisions(precisions: Iterable[str]) -> str:
    """Return one name for these precisions, such as "float32 and tf32"."""
    return _AND.join(sorted(set(precisions)))


def precision_of(store: Store, shards: Sequence[Stage[TrialSettings]]) -> str:
    """Return the precision that these shards really ran in, or `MIXED`.

    Where tf32 is asked for, each shard's device decides. A shard that records none ran as its settings say.
    """
    found: list[str] = []
    for shard in shards:
        asked, ran = shard.settings.precision, store.record(shard).get("precision")
        if ran not in (None, asked, *(("float32", MIXED) if asked == "tf32" else ())):
            raise InputError(f"{store.folder(shard)} records the precision {ran}, but is set to {asked}.")
        found += ran.split(_AND) if ran else []
    return joined_precisions(found) or shards[0].settings.precision


def _labels(store: Store, shards: Sequence[Stage[TrialSettings]], n: int) -> np.ndarray | None:
    first = min(shards, key=lambda shard: shard.settings.shard)
    if artifacts.LABELS not in store.record(first)["files"] and not first.settings.by_class:
        return None
    path = store.file(first, artifacts.LABELS)
    labels = artifacts.read_integers(path)[:, 0]
    if len(labels) != n or not np.isin(labels, range(len(artifacts.description(store, first).classes))).all():
        raise InputError(f"{path} does not hold a label for each example.")
    return labels


def _check_whole(store: Store, shards: Sequence[Stage[ShardSettings]]) -> None:
    """Refuse anything but shards 0 to k−1 of k, of one and the same work."""
    first = shards[0]
    places = sorted((shard.settings.shard, shard.settings.shards) for shard in shards)
    if places != [(number, len(shards)) for number in range(len(shards))]:
        raise InputError(f"A shard is missing or repeated among those of {store.folder(first)}.")
    for shard in shards:
        if shard.work != first.work:
            raise InputError(f"{store.folder(shard)} and {store.folder(first)} are shards of different work.")
