"""The raw vote counts of finished trials, and the losses that a certifier finds in them."""

from base64 import b64decode, b64encode
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pacsmooth.certifying.protocol import Certifier
from pacsmooth.certifying.records import Outcomes
from pacsmooth.data.sample import Readings
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import hash_json

# The outcomes of this many trials show how closely two runs agree, and take under 1 kB for each radius.
MOST_KEPT = 4096
# Two runs are taken to be paired if this many first trials have the same examples, among the same labels.
FIRST_COMPARED = 16


@dataclass(frozen=True)
class TrialCounts:
    """A complete set of trials: their certifier, their raw counts and their losses."""

    method: str
    certifier: Certifier[Any]
    # Each row holds a trial's number, its example, and the certifier's columns.
    rows: np.ndarray
    # The labels of all the examples that the trials draw from, or None if they were not stored.
    labels: np.ndarray | None
    # For each radius, the number of trials that count for it and did not pass it.
    losses: list[int]
    # The same trials on the sample by image, where that differs from the sample by group.
    by_image: Self | None = None
    passes_by_image: int = 0

    @classmethod
    def of(cls, method: str, certifier: Certifier[Any], rows: np.ndarray, labels: np.ndarray | None) -> Self:
        """Return the trials in `rows`, with the number that the `certifier` judges failed at each radius.

        A row holds a trial's number, its example's index and its vote counts. `method` is the certifier's
        name, and `labels` are the classes of all the examples that trials draw from, if known. Raise
        InputError unless the rows hold each planned trial once.
        """
        # Only losses are counted, so a trial that is absent would count as a pass.
        if not np.array_equal(np.sort(rows[:, 0]), np.arange(certifier.total)):
            raise InputError("A trial is missing or repeated.")
        return cls(method, certifier, rows, labels, list(map(int, certifier.losses(rows[:, 0], rows[:, 2:]))))

    def with_reading_by_image(self, readings: Readings, own_rows: np.ndarray, labels: np.ndarray) -> Self:
        """Return a copy whose `by_image` holds these trials on the sample that takes images as independent.

        These trials ran on a sample with one image from each group of related images. `readings` holds both
        samples, and `self` is returned if they are equal. Where they differ, a trial takes its row from
        `own_rows`, or counts as failed if `readings` allows it no trial of its own. `labels` are the classes
        of all the data.
        """
        if not readings.differs.any():
            return self
        rows, own_rows = (each[np.argsort(each[:, 0])] for each in (self.rows, own_rows))
        is_own = readings.needs_own_trial(rows[:, 1])
        if not np.array_equal(own_rows[:, :2], rows[is_own, :2]):
            raise InputError("A trial by image is missing or repeated.")
        rows[readings.differs[rows[:, 1]], 2:] = -1
        rows[is_own] = own_rows
        by_image = self.of(self.method, self.certifier, rows, labels[readings.by_image])
        return replace(
            self, by_image=by_image, passes_by_image=self.certifier.forward_passes(own_rows[:, 2:])
        )

    def judged_by(self, certifier: Certifier[Any]) -> Self:
        """Return the same trials, with their failures at each radius recounted by another certifier."""
        judged = self.of(self.method, certifier, self.rows, self.labels)
        return replace(judged, by_image=self.by_image and self.by_image.judged_by(certifier))

    @property
    def forward_passes(self) -> int:
        """The number of noisy images that were classified for these trials, and for those in `by_image`."""
        return self.certifier.forward_passes(self.rows[:, 2:]) + self.passes_by_image

    @property
    def class_count(self) -> int:
        """The number of classes that have examples, or 0 if the labels are unknown."""
        return 0 if self.labels is None else len(np.unique(self.labels))

    def outcomes(self) -> Outcomes:
        """Return, for each radius, packed bits that say which of the first 4,096 trials failed to certify it.

        A hash that identifies their examples comes with them, so that two runs can be compared trial by
        trial.
        """
        rows = self.rows[np.argsort(self.rows[:, 0])[:MOST_KEPT]]
        task, labels = self.certifier.task, [] if self.labels is None else self.labels.tolist()
        lost = self.certifier.lost(rows[:, 0], rows[:, 2:])
        # Hold-out examples follow from the split, whatever the stream.
        stream = None if task.holdout else task.stream.path
        return Outcomes(
            pairing=hash_json([stream, task.n, labels, rows[:FIRST_COMPARED, 1].tolist()])[:16],
            lost=[
                b64encode(np.packbits(lost[:count, at]).tobytes()).decode()
                for at, count in enumerate(self.certifier.trials)
            ],
        )


def losses_at(outcomes: Outcomes, index: int, trials: int) -> np.ndarray:
    """Return whether each trial kept in `outcomes` failed to certify the radius at this `index`.

    `trials` is that radius's number of trials, of which at most the first 4,096 were kept.
    """
    bits = np.unpackbits(np.frombuffer(b64decode(outcomes.lost[index]), np.uint8))
    return bits[: min(trials, MOST_KEPT)].astype(bool)
