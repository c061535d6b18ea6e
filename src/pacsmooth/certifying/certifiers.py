"""The two certifiers: which trials they make, how a trial votes, and which trials count as losses.

A trial leaves one row of raw counts, with -1 for the looks that it did not take. No torch is needed here.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.streams import Stream
from pacsmooth.stats.bounds import algorithm1_losses
from pacsmooth.stats.schedule import Schedule

# From the positions of some trials in a group and a number of votes, to their new votes by class.
CountVotes = Callable[[np.ndarray, int], np.ndarray]


@dataclass(frozen=True)
class Sequential:
    """Each trial has its own weights, and an example of its own choosing: with replacement, or `distinct`."""

    schedule: Schedule
    n: int
    distinct: bool = False

    name = "sequential"

    def __post_init__(self) -> None:
        if self.distinct and self.total > self.n:
            raise InputError(
                f"A hold-out certificate needs an example for each trial, but there are {self.total:,} "
                f"trials and {self.n:,} examples. Ask for at most {self.n:,} trials."
            )

    @property
    def sigma(self) -> float:
        return self.schedule.sigma

    @property
    def radii(self) -> tuple[float, ...]:
        return tuple(self.schedule.radii)

    @property
    def total(self) -> int:
        return self.schedule.total_trials

    @property
    def trials(self) -> tuple[int, ...]:
        return tuple(self.schedule.trials)

    @property
    def alpha(self) -> tuple[float, ...]:
        return tuple(self.schedule.alpha)

    @property
    def reachable(self) -> tuple[bool, ...]:
        return self.schedule.reachable

    @property
    def columns(self) -> list[str]:
        return [f"right_of_{votes}" for votes in self.schedule.looks]

    def examples(self, trials: np.ndarray, stream: Stream) -> np.ndarray:
        if self.distinct:
            chosen: np.ndarray = stream.child("examples").permutation(self.n)[trials]
            return chosen
        return np.array([stream.child("example", trial).below(self.n) for trial in trials.tolist()], np.int64)

    def weight_draw(self, trial: int) -> int:
        return trial

    def run(self, trials: np.ndarray, labels: np.ndarray, count: CountVotes) -> np.ndarray:
        def count_right(positions: np.ndarray, votes: int) -> np.ndarray:
            right: np.ndarray = count(positions, votes)[np.arange(len(positions)), labels[positions]]
            return right

        return self.schedule.run(trials, count_right)

    def losses(self, trials: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return self.schedule.losses(trials, counts)

    def forward_passes(self, counts: np.ndarray) -> int:
        return self.schedule.forward_passes(counts)

    def to_json(self) -> Json:
        return {
            "method": self.name,
            "n": self.n,
            "distinct": self.distinct,
            "schedule": self.schedule.to_json(),
        }


@dataclass(frozen=True)
class Algorithm1:
    """The paper's: Cohen's CERTIFY for every pair of `draws` weight vectors and `n` examples."""

    sigma: float
    radii: tuple[float, ...]
    n: int
    draws: int
    selection_votes: int
    votes: int
    level: float

    name = "algorithm1"

    @property
    def total(self) -> int:
        return self.draws * self.n

    @property
    def trials(self) -> tuple[int, ...]:
        return (self.total,) * len(self.radii)

    @property
    def alpha(self) -> tuple[float, ...]:
        return (self.level,) * len(self.radii)

    @cached_property
    def reachable(self) -> tuple[bool, ...]:
        return tuple(not lost for lost in self._losses(np.array([self.votes])))

    @property
    def columns(self) -> list[str]:
        return ["selected_class", f"right_of_{self.votes}"]

    def examples(self, trials: np.ndarray, stream: Stream) -> np.ndarray:
        return np.asarray(trials % self.n)

    def weight_draw(self, trial: int) -> int:
        return trial // self.n

    def run(self, trials: np.ndarray, labels: np.ndarray, count: CountVotes) -> np.ndarray:
        rows = np.full((len(trials), 2), -1, np.int32)
        if any(self.reachable):
            rows[:, 0] = count(np.arange(len(trials)), self.selection_votes).argmax(1)
        # A wrong selection is a loss whatever the other votes say, so they are saved.
        if len(right := np.flatnonzero(rows[:, 0] == labels)):
            rows[right, 1] = count(right, self.votes)[np.arange(len(right)), labels[right]]
        return rows

    def losses(self, trials: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return self._losses(counts[:, 1])

    def forward_passes(self, counts: np.ndarray) -> int:
        selections, estimates = np.count_nonzero(counts >= 0, axis=0).tolist()
        return int(selections * self.selection_votes + estimates * self.votes)

    def to_json(self) -> Json:
        return {"method": self.name, **asdict(self), "radii": list(self.radii)}

    def _losses(self, right_votes: np.ndarray) -> np.ndarray:
        return algorithm1_losses(right_votes, self.votes, self.sigma, self.radii, self.level)


Certifier = Sequential | Algorithm1


def certifier_from_json(record: Json) -> Certifier:
    """Stored thresholds are never trusted: their chance of a false pass is computed again."""
    fields = {key: value for key, value in record.items() if key not in ("method", "format")}
    if record["method"] == Algorithm1.name:
        return Algorithm1(**{**fields, "radii": tuple(fields["radii"])})
    schedule = Schedule.from_json(fields["schedule"])
    schedule.audit()
    return Sequential(schedule, fields["n"], fields["distinct"])
