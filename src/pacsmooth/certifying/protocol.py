"""What a certifier is: it plans trials, runs them, and bounds the loss on S from their raw counts.

A trial tests one example under one draw of the weights, and leaves one row of whole numbers, with -1 for what
it did not count. In the methods below, `trials` are trial numbers, and `rows` are those trials' rows. No
torch is needed here.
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

# Such a function takes some trials' positions in their group and a number of votes. It casts that many new
# votes for each of those trials, and returns a row for each trial with its votes by class.
CountVotes = Callable[[np.ndarray, int], np.ndarray]
S = TypeVar("S", bound=Section)


@dataclass(frozen=True)
class Task:
    """A task says what to certify: the `radii`, under noise of width `sigma`, on `n` independent examples.

    A `holdout` task is for a fixed network that never saw the examples, and uses each example at most once.
    """

    sigma: float
    radii: tuple[float, ...]
    n: int
    holdout: bool = False
    # This stream gives any randomness of the certifier's own. Take a child of it for each trial.
    stream: Stream = field(default_factory=lambda: Stream(()))
    # The examples' labels are given only if the trials are to go to each class in turn.
    labels: np.ndarray | None = None
    # This is true if the examples come in the split's random order, which hold-out trials then follow.
    shuffled: bool = False


class Certifier(ABC, Generic[S]):
    """The base class of certifiers, which decide what trials to run and how their counts become a bound.

    The default methods are sound for independent trials, each with its own example, weights and noise.
    """

    # `Settings` holds the certifier's own keys in the config's `certify` section. Each needs a default.
    Settings: ClassVar[type[Section]] = Section
    # These columns of a row count votes, and so may differ a little in a replay.
    vote_columns: ClassVar[slice] = slice(None)

    # The certified classifier takes this many votes for each answer. None means endlessly many.
    classifier_votes: int | None = None

    def __init__(self, settings: S, task: Task) -> None:
        """Keep the certifier's own `settings`, and the `task` that says what to certify."""
        self.settings, self.task = settings, task

    # The following members give the plan, which is fixed before any vote.

    @property
    @abstractmethod
    def trials(self) -> Sequence[int]:
        """Return, for each radius, how many trials (tests of one example each) its bound is computed from."""

    @property
    @abstractmethod
    def alpha(self) -> Sequence[float]:
        """Return, for each radius, the limit on the chance that a trial certifies a non-robust example."""

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """Return the names of the columns in a trial's row of counts."""

    @property
    def total(self) -> int:
        """Return the number of trials to run: the most that any radius takes, as the radii share trials."""
        return max(self.trials)

    @property
    def reachable(self) -> Sequence[bool]:
        """Say, for each radius, whether any trial can pass it. By default, every radius is reachable."""
        return [True] * len(self.task.radii)

    def design(self) -> Json:
        """Return the plan of the trials as JSON, to be stored beside their counts.

        A bound is refused unless this method gives the stored plan again.
        """
        return {"n": self.task.n, "trials": list(self.trials), "alpha": list(self.alpha)}

    @classmethod
    @abstractmethod
    def expected_passes(cls, settings: S, n: float) -> float:
        """Return a rough estimate of the forward passes that all the trials will take, on `n` examples.

        The estimate decides the number of shards.
        """

    @classmethod
    def passes_spared_if_wrong(cls, settings: S, n: float) -> float:
        """Return how many of the expected passes would fall away if the network were always wrong."""
        return 0

    def typical_votes(self) -> float:
        """Return roughly how many votes one trial casts. This only decides which engine runs the network."""
        return self.expected_passes(self.settings, self.task.n) / self.total

    # The following methods cast the votes.

    def examples(self, trials: np.ndarray, stream: Stream) -> np.ndarray:
        """Return the index of each trial's example, drawn from `stream` uniformly and with replacement."""
        return np.array([stream.child("example", i).below(self.task.n) for i in trials.tolist()], np.int64)

    def weight_draw(self, trial: int) -> int:
        """Return the number of the weight draw that the trial uses. By default, each trial has its own.

        Trials with the same draw number share their weights.
        """
        return trial

    def shard(self, number: int, shards: int) -> np.ndarray:
        """Return the numbers of the trials that job `number` runs, out of `shards` jobs.

        The trials go to the jobs in turn, since the first trials cost the most.
        """
        return np.arange(number, self.total, shards)

    @abstractmethod
    def run(self, trials: np.ndarray, labels: np.ndarray, count: CountVotes) -> np.ndarray:
        """Run the trials with these numbers, and return a row of vote counts for each, named by `columns`.

        `labels` are the true classes of the trials' examples. `count(positions, votes)` classifies `votes`
        new noisy copies for each of `trials[positions]`, and returns a row of counts by class for each.
        """

    # The following methods turn counts into a bound. An edit to them reruns no trial.

    @abstractmethod
    def losses(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return, for each radius, how many of its trials among these failed to certify it.

        `trials` are trial numbers, and `rows` are their vote counts from `run`.
        """

    def lost(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return whether each trial (row) is used for each radius (column) and failed to certify it.

        `trials` are trial numbers, and `rows` are their vote counts from `run`.
        """
        return np.array([self.losses(trials[[at]], rows[[at]]) for at in range(len(trials))], bool)

    @abstractmethod
    def forward_passes(self, rows: np.ndarray) -> int:
        """Return the total number of votes that were cast to get these rows of counts."""

    @classmethod
    def deltas(cls, bound: Bound) -> dict[str, float]:
        """Return the δs that the certifier spends, by name, from the config's `bound` section.

        Each δ is a chance of failure, and the confidence is 1 minus their sum.
        """
        return {"delta": bound.delta, "delta_sampling": bound.delta_sampling or 0.02}

    def bounds(self, losses: list[int], kl: float, deltas: dict[str, float], simultaneous: bool) -> Bounds:
        """Return the PAC-Bayes bounds on the risk, given `losses`, each radius's number of failed trials.

        `kl` is the posterior's KL divergence from the prior, and `deltas` are the chances of failure by name.
        If `simultaneous`, each δ is divided among the radii, so that the bounds hold together.
        """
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
        """Return as JSON each radius's failed trials (`losses`), total trials, and false-pass limit α."""
        return {"losses": losses, "trials": list(self.trials), "alpha": list(self.alpha)}

    def replay(self, trial: int, row: np.ndarray, label: int, count: CountVotes) -> np.ndarray:
        """Run one trial again, casting every vote that its stored `row` claims, and return the new row.

        `label` is the true class of its example, and `count` casts the votes, as in `run`.
        """
        return np.asarray(self.run(np.array([trial]), np.array([label]), count)[0])


# These methods only read counts or estimate work, so they are no part of the fingerprint of the trials' code.
METHODS_AFTER_VOTING = (
    "losses",
    "lost",
    "clear_losses",
    "forward_passes",
    "deltas",
    "bounds",
    "summary",
    "replay",
)
ESTIMATING_METHODS = ("expected_passes", "passes_spared_if_wrong", "typical_votes")
