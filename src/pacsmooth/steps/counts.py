"""Reading the raw counts in a run's shards, which must be exactly the trials that were planned."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from pacsmooth.certifying.counts import TrialCounts
from pacsmooth.certifying.protocol import Certifier
from pacsmooth.certifying.records import ServedAnswers
from pacsmooth.data.sample import Readings
from pacsmooth.runtime.errors import InputError, locating_errors
from pacsmooth.runtime.files import Json, hash_json, read_json
from pacsmooth.settings.choices import WORKING_FOLDER
from pacsmooth.settings.stages import AttackSettings, ShardSettings, TrialSettings
from pacsmooth.steps.design import design_record, planned_certifier
from pacsmooth.store import artifacts, samples
from pacsmooth.store.stage import Shards, Stage
from pacsmooth.store.store import Store

_AND = " and "
# This is the precision of trials that asked for tf32, and got it only on some of their devices.
MIXED_PRECISION = f"float32{_AND}tf32"


def stored_certifier(
    store: Store,
    shard: Stage[TrialSettings],
    n: int,
    labels: np.ndarray | None,
    code: Path = WORKING_FOLDER,
    piloted: bool = True,
) -> Certifier[Any]:
    """Return the certifier, which plans and scores the trials, for a job's settings and `n` examples.

    If `piloted`, it takes the numbers of trials and votes that any pilot run fitted to a budget. Only trials
    by class need the examples' `labels`. A user's own certifier is imported from the folder `code`.
    """
    settings = artifacts.piloted_settings(store, shard) if piloted else shard.settings
    shape = artifacts.read_description(store, shard).preprocessing.shape
    is_shuffled = bool(shard.sample) and settings.subset != "test"
    return planned_certifier(settings, shard.stream, n, shape, labels, code, is_shuffled)


@dataclass(frozen=True)
class StoredTrials:
    """All the stored shards of one set of trials, with their certifier and the examples that they draw on."""

    store: Store
    shards: Shards
    certifier: Certifier[Any]
    # These are the labels of all the examples that the trials draw from, or None if they were not stored.
    labels: np.ndarray | None
    readings: Readings

    @classmethod
    def open(cls, store: Store, shards: Shards, code: Path = WORKING_FOLDER) -> Self:
        """Return a reader of the vote counts in `shards`, the finished jobs that split one set of trials.

        Raise InputError if a job is missing, or its stored plan, such as its thresholds, is not what the
        settings give, since it could then have been picked to suit the counts. `code` is the folder of a
        user's certifier.
        """
        _check_all_shards(store, shards)
        first = shards[0]
        readings = samples.readings_for(store, first, first.settings)
        n = len(readings.by_group)
        labels = _stored_labels(store, shards, n)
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
        """Read one job's counts.csv, with rows of (trial's number, its example's position, vote counts).

        Raise InputError unless they are exactly that job's trials, each on the example drawn for it.
        """
        path = self.store.file(shard, artifacts.COUNTS)
        rows = artifacts.read_integer_csv(path)
        trials = self.certifier.shard(shard.settings.shard, shard.settings.shards)
        if not np.array_equal(rows[:, 0], trials):
            raise InputError(f"In {path}, a trial is missing or repeated.")
        if not np.array_equal(rows[:, 1], self.certifier.examples(trials, shard.stream)):
            raise InputError(f"In {path}, a trial is not on the example that was drawn for it.")
        return rows

    def rows_by_image(self, shard: Stage[TrialSettings]) -> np.ndarray:
        """Read one job's extra rows (trial, position, vote counts) for the bound that counts single images.

        Only trials that test another image there than in the bound that counts groups of related images have
        one.
        """
        return artifacts.read_integer_csv(self.store.file(shard, artifacts.COUNTS_BY_IMAGE))

    def counts(self) -> TrialCounts:
        """Return the checked vote counts of all the jobs' trials, which take one image per related group.

        If the bound that counts single images tests other images, its counts are attached.
        """
        first, rows = self.shards[0], np.concatenate([self.rows(shard) for shard in self.shards])
        with locating_errors(f"the shards of {self.store.folder(first)}"):
            counts = TrialCounts.of(first.settings.method, self.certifier, rows, self.labels)
            if not (first.sample and self.readings.differs.any()):
                return counts
            labels = samples.read_membership(self.store, first.sample)["labels"]
            own_rows = np.concatenate([self.rows_by_image(shard) for shard in self.shards])
            return counts.with_reading_by_image(self.readings, own_rows, labels)


def attack_errors(store: Store, shards: Sequence[Stage[AttackSettings]]) -> Json | None:
    """Return an attack's L2 "radii", the "error" at each, and the number "n" of examples, or None if n is 0.

    The error is the share of the examples that the attack fooled at that radius or a smaller one.
    """
    _check_all_shards(store, shards)
    withstood = np.concatenate(
        [artifacts.read_integer_csv(store.file(shard, artifacts.FALLS))[:, 2] for shard in shards]
    )
    if not len(withstood):
        return None
    radii = list(artifacts.attack_settings_in_l2(store, shards[0]).radii)
    error = [float(np.mean(withstood <= index)) for index in range(len(radii))]
    return {"radii": radii, "error": error, "n": len(withstood)}


def read_audit(store: Store, audit: Stage[AttackSettings]) -> tuple[ServedAnswers, Json | None]:
    """Return (a shipped file's answers on unchanged examples, its errors under attack as `attack_errors`).

    The errors are None if the network could not be attacked.
    """
    rows = artifacts.read_integer_csv(store.file(audit, artifacts.ANSWERS))
    errors = (rows[:, 2:] != rows[:, 1:2]).mean(0).tolist()
    radii = artifacts.attack_settings_in_l2(store, audit).radii
    pairs, counts = np.unique(rows[:, 1:3], axis=0, return_counts=True)
    served = ServedAnswers(
        n=len(rows), accuracy=1 - errors[0], confusion=np.column_stack([pairs, counts]).tolist()
    )
    attack = {"radii": list(radii), "error": errors, "n": len(rows)}
    return served, attack if store.record(audit)["attacked"] else None


def joined_precisions(precisions: Iterable[str]) -> str:
    """Return one name for these precisions, such as "float32 and tf32"."""
    return _AND.join(sorted(set(precisions)))


def precision_of(store: Store, shards: Shards) -> str:
    """Return the floating-point precision that these jobs really ran in, such as "float32 and tf32".

    Where tf32 is asked for, each job's device decides. If no job recorded one, the settings' is returned.
    Raise InputError if a record contradicts the settings.
    """
    found: list[str] = []
    for shard in shards:
        asked, ran = shard.settings.precision, store.record(shard).get("precision")
        if ran not in (None, asked, *(("float32", MIXED_PRECISION) if asked == "tf32" else ())):
            raise InputError(f"{store.folder(shard)} records the precision {ran}, but is set to {asked}.")
        found += ran.split(_AND) if ran else []
    return joined_precisions(found) or shards[0].settings.precision


def _stored_labels(store: Store, shards: Shards, n: int) -> np.ndarray | None:
    """Read the labels of the trials' `n` examples from the first shard, or return None if it stored none.

    Raise InputError if they are invalid, or are missing from trials by class.
    """
    first = min(shards, key=lambda shard: shard.settings.shard)
    if artifacts.LABELS not in store.record(first)["files"] and not first.settings.by_class:
        return None
    path = store.file(first, artifacts.LABELS)
    labels = artifacts.read_integer_csv(path)[:, 0]
    if (
        len(labels) != n
        or not np.isin(labels, range(len(artifacts.read_description(store, first).classes))).all()
    ):
        raise InputError(f"{path} does not hold a label for each example.")
    return labels


def _check_all_shards(store: Store, shards: Sequence[Stage[ShardSettings]]) -> None:
    """Raise InputError unless these are exactly the shards 0 to k−1 of k, of one and the same work."""
    first = shards[0]
    numbering = sorted((shard.settings.shard, shard.settings.shards) for shard in shards)
    if numbering != [(number, len(shards)) for number in range(len(shards))]:
        raise InputError(f"A shard is missing or repeated among those of {store.folder(first)}.")
    for shard in shards:
        if shard.work_id != first.work_id:
            raise InputError(f"{store.folder(shard)} and {store.folder(first)} are shards of different work.")
