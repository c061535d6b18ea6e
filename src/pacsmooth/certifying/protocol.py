"""What a certifier is: it plans trials, plays them, and bounds the loss on S from their raw counts.

A trial leaves one row of whole numbers, with -1 for what it did not count. No torch is needed here.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

import numpy as np

from pacsmooth.runtime.files import Json
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.fields import Section
from pacsmooth.settings.sections import Bound
from pacsmooth.stats.bounds import Bounds, sequential_bounds

# From the positions of some trials in a group and a number of votes, to their new votes by class.
CountVotes = Callable[[np.ndarray, int], np.ndarray]
S = TypeVar("S", bound=Section)


@dataclass(frozen=True)
class Task:
    """What is to be certified, on `n` independent examples. A hold-out certificate uses each only once."""

    sigma: float
    radii: tuple[float, ...]
    n: int
    holdout: bool = False
    # For any randomness of the certifier's own. Take a child of it for each trial.
    stream: Stream = field(default_factory=lambda: Stream(()))
    # The examples' labels, if the trials go to each class in turn.
    labels: np.ndarray | None = None
    # Whether the examples come in the split's random order, which hold-out trials then follow.
    shuffled: bool = False


class Certifier(ABC, Generic[S]):
    """The defaults are sound for independent trials, each with its own example, weights and noise."""

    # Its own keys in the config's `certify` section. Each needs a default.
    Settings: ClassVar[type[Section]] = Section
    # Which columns of a row count votes, and so may differ a little in a replay.
    vote_columns: ClassVar[slice] = slice(None)

    # The votes that the certified classifier takes. None: endlessly many.
    classifier_votes: int | None = None

    def __init__(self, settings: S, task: Task) -> None:
        self.settings, self.task = settings, task

    # The plan, which is fixed before any vote.

    @property
    @abstractmethod
    def trials(self) -> Sequence[int]:
        """For each radius, how many of the trials count for it."""

    @property
    @abstractmethod
    def alpha(self) -> Sequence[float]:
        """For each radius, the most that a trial's chance of a false pass can be."""

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The names in a trial's row."""

    @property
    def total(self) -> int:
        return max(self.trials)

    @property
    def reachable(self) -> Sequence[bool]:
        """For each radius, whether any trial can pass it."""
        return [True] * len(self.task.radii)

    def design(self) -> Json:
        """The plan, as stored beside the counts. A bound is refused unless it comes out the same again."""
        return {"n": self.task.n, "trials": list(self.trials), "alpha": list(self.alpha)}

    @classmethod
    @abstractmethod
    def expected_passes(cls, settings: S, n: float) -> float:
        """The forward passes that it will take, roughly. This decides the number of shards."""

    def typical_votes(self) -> float:
        """The votes in a trial, roughly. This only decides which engine runs the network."""
        return self.expected_passes(self.settings, self.task.n) / self.total

    # Voting.

    def examples(self, trials: np.ndarray, stream: Stream) -> np.ndarray:
        """The example of each trial: uniform, and with replacement."""
        return np.array([stream.child("example", i).below(self.task.n) for i in trials.tolist()], np.int64)

    def weight_draw(self, trial: int) -> int:
        """Trials with the same number here share their weights."""
        return trial

    def shard(self, number: int, shards: int) -> np.ndarray:
        """The trials of one job among several. They are dealt in turn, since the first cost the most."""
        return np.arange(number, self.total, shards)

    @abstractmethod
    def run(self, trials: np.ndarray, labels: np.ndarray, count: CountVotes) -> np.ndarray:
        """Play a group of trials, and return a row for each."""

    # From counts to a bound. An edit to these redoes no votes.

    @abstractmethod
    def losses(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """For each radius, how many of these trials count for it and did not pass it."""

    def lost(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Whether each of these trials (row) is a loss at each radius (column) that it counts for."""
        return np.array([self.losses(trials[[at]], rows[[at]]) for at in range(len(trials))], bool)

    @abstractmethod
    def forward_passes(self, rows: np.ndarray) -> int:
        """The votes that were cast to get these rows."""

    @classmethod
    def deltas(cls, bound: Bound) -> dict[str, float]:
        """The chances of failure that it spends. The confidence is 1 less their sum."""
        return {"delta": bound.delta, "delta_sampling": bound.delta_sampling or 0.02}

    def bounds(self, losses: list[int], kl: float, deltas: dict[str, float], simultaneous: bool) -> Bounds:
        return sequential_bounds(
            losses=losses,
            trials=self.trials,
            alpha=self.alpha,
            kl=kl,
            n=self.task.n,
            radii=self.task.radii,
            simultaneous=simultaneous,
            **deltas,
        )

    def summary(self, losses: list[int]) -> Json:
        """The certificate's `counts`."""
        return {"losses": losses, "trials": list(self.trials), "alpha": list(self.alpha)}

    def replay(self, trial: int, row: np.ndarray, label: int, count: CountVotes) -> np.ndarray:
        """Cast again every vote that a stored row claims, and return the row that they give."""
        return np.asarray(self.run(np.array([trial]), np.array([label]), count)[0])


# The methods that only read counts or estimate work, and so are no part of the trials' code.
AFTER_VOTING = ("losses", "lost", "clear_losses", "forward_passes", "deltas", "bounds", "summary", "replay")
ESTIMATES = ("expected_passes", "typical_votes")
