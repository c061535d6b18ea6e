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
        """Count the losses in these rows. Raise InputError unless they hold each planned trial once."""
        # Only losses are counted, so a trial that is absent would count as a pass.
        if not np.array_equal(np.sort(rows[:, 0]), np.arange(certifier.total)):
            raise InputError("A trial is missing or repeated.")
        return cls(method, certifier, rows, labels, list(map(int, certifier.losses(rows[:, 0], rows[:, 2:]))))

    def with_reading_by_image(self, readings: Readings, own_rows: np.ndarray, labels: np.ndarray) -> Self:
        """Return these counts with `by_image` set, if the sample by image differs from the sample by group.

        The trials by image take `own_rows` where the two samples differ, and the same rows elsewhere.
        `labels` are those of all the data. A forfeited trial has no votes, and so is a loss.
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
        """Return the same rows with their losses counted by another certifier."""
        judged = self.of(self.method, certifier, self.rows, self.labels)
        return replace(judged, by_image=self.by_image and self.by_image.judged_by(certifier))

    @property
    def forward_passes(self) -> int:
        """The number of votes that all these trials cast, by group and by image."""
        return self.certifier.forward_passes(self.rows[:, 2:]) + self.passes_by_image

    @property
    def class_count(self) -> int:
        """The number of classes that have examples, or 0 if the labels are unknown."""
        return 0 if self.labels is None else len(np.unique(self.labels))

    def outcomes(self) -> Outcomes:
        """Pack which of the first trials were losses, so that two runs can be compared trial by trial."""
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
    """Unpack whether each of the first of `trials` trials was a loss, at the radius with this index."""
    bits = np.unpackbits(np.frombuffer(b64decode(outcomes.lost[index]), np.uint8))
    return bits[: min(trials, MOST_KEPT)].astype(bool)
