"""The sequential certifier, for the smoothed classifier that takes endless votes."""

from functools import cached_property
from typing import Annotated, TypeVar

import numpy as np
from pydantic import Field

from pacsmooth.certifying.protocol import Certifier, CountVotes, Task
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.fields import Chance, Count, Positive, Section, Votes
from pacsmooth.stats.bounds import Bounds, holdout_bounds
from pacsmooth.stats.design import design, holdout_vote_scale
from pacsmooth.stats.lead import Lead
from pacsmooth.stats.schedule import CountRight, Schedule

# How many trials a certificate gets, where the user names neither a number nor a budget.

DEFAULT_TRIALS = 1000
# Under `per_class`, each class gets at least this many, or one for each of its examples.
FEWEST_FOR_A_CLASS = 200


def at_most(trials: int, n: float, is_holdout: bool) -> int:
    """So many trials, or the `n` examples of a hold-out certificate if those are fewer: each serves one."""
    return int(min(trials, n)) if is_holdout else trials


def trials_for_classes(trials: int, labels: np.ndarray) -> int:
    return max(trials, FEWEST_FOR_A_CLASS * len(np.unique(labels)))


def spared_for_pilot(groups: int) -> int:
    """How many of a hold-out certificate's groups a budget's pilot takes."""
    return min(100, groups // 10)


# Sequential trials: each draws its own example and weights, and stops voting when its schedule says so.


class ScheduleSettings(Section):
    trials: Count = 20_000
    """Trials on S. Unless `alpha` or `max_votes` is set, large radii use fewer."""
    alpha: Chance | None = None
    """Chance of a false pass in a trial. Unset: chosen for each radius."""
    max_votes: Votes | None = None
    """Most votes in a trial. Unset: chosen for each radius."""
    vote_scale: Annotated[Positive, Field(le=1000)] | None = None
    """Multiplies the votes that are chosen so. Unset: 1, but up to 5 in a small hold-out certificate."""


S = TypeVar("S", bound=ScheduleSettings)


class Scheduled(Certifier[S]):
    def __init__(self, settings: S, task: Task) -> None:
        super().__init__(settings, task)
        if task.holdout and settings.trials > task.n:
            raise InputError(
                f"A hold-out certificate needs an example for each trial, but there are {settings.trials:,} "
                f"trials and {task.n:,} examples. Ask for at most {task.n:,} trials."
            )

    @cached_property
    def schedule(self) -> Schedule:
        task, settings = self.task, self.settings
        return design(
            task.sigma, task.radii, settings.trials, settings.alpha, settings.max_votes, self.vote_scale
        )

    @property
    def vote_scale(self) -> float:
        usual = holdout_vote_scale(self.settings.trials) if self.task.holdout else 1
        return self.settings.vote_scale or usual

    @property
    def trials(self) -> tuple[int, ...]:
        return self.schedule.trials

    @property
    def alpha(self) -> tuple[float, ...]:
        return self.schedule.alpha

    @property
    def columns(self) -> list[str]:
        return [f"right_of_{votes}" for votes in self.schedule.looks]

    @property
    def reachable(self) -> tuple[bool, ...]:
        return self.schedule.reachable

    def design(self) -> Json:
        return {"n": self.task.n, "distinct": self.task.holdout, "schedule": self.schedule.to_json()}

    @classmethod
    def expected_passes(cls, settings: S, n: float) -> float:
        """A fit to the tuned design on a fair classifier. Good to a factor of about two.

        A change would cut stored trials into other shards.
        """
        return settings.trials * settings.max_votes / 3 if settings.max_votes else 2500.0 * settings.trials

    def typical_votes(self) -> float:
        return max(self.schedule.looks[0], self.schedule.looks[-1] / 8)

    def examples(self, trials: np.ndarray, stream: Stream) -> np.ndarray:
        task = self.task
        if task.labels is None and not task.holdout:
            return super().examples(trials, stream)
        order = np.arange(task.n) if task.shuffled else stream.child("examples").permutation(task.n)
        if task.labels is None:
            return np.asarray(order[trials])
        return dealt_to_classes(task.labels, order, trials, task.holdout, stream)

    def run(self, trials: np.ndarray, labels: np.ndarray, count: CountVotes) -> np.ndarray:
        return self.play(trials, self.scorer(trials, labels, count))

    def scorer(self, trials: np.ndarray, labels: np.ndarray, count: CountVotes) -> CountRight:
        """What casts a look's votes, and says how many of them count for each trial."""
        return lambda positions, votes: count(positions, votes)[np.arange(len(positions)), labels[positions]]

    def play(self, trials: np.ndarray, count_right: CountRight) -> np.ndarray:
        return self.schedule.run(trials, count_right)

    def losses(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.schedule.losses(trials, rows)

    def lost(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return ~self.schedule.passed(rows)

    def clear_losses(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The losses, less those whose share of votes would have passed with more of them."""
        return self._among(trials, self.schedule.fell_short(rows))

    def _among(self, trials: np.ndarray, lost: np.ndarray) -> np.ndarray:
        """For each radius (column), how many of the trials (rows) that count for it are marked."""
        return np.asarray((lost & (trials[:, None] < self.trials)).sum(axis=0))

    def forward_passes(self, rows: np.ndarray) -> int:
        return self.schedule.forward_passes(rows)

    def bounds(self, losses: list[int], kl: float, deltas: dict[str, float], simultaneous: bool) -> Bounds:
        """The thresholds are not trusted: their chance of a false pass is computed first."""
        self.schedule.audit()
        if not self.task.holdout:
            return super().bounds(losses, kl, deltas, simultaneous)
        return holdout_bounds(
            losses=losses,
            trials=self.trials,
            alpha=self.alpha,
            radii=self.task.radii,
            simultaneous=simultaneous,
            **deltas,
        )

    def replay(self, trial: int, row: np.ndarray, label: int, count: CountVotes) -> np.ndarray:
        """Take every look that the row claims, wherever the trial would have stopped by itself."""
        new, taken = row.copy(), np.count_nonzero(row >= 0)
        steps = np.diff(self.schedule.looks, prepend=0)[:taken].tolist()
        score = self.scorer(np.array([trial]), np.array([label]), count)
        new[:taken] = np.cumsum([score(np.array([0]), votes) for votes in steps])
        return new


def dealt_to_classes(
    labels: np.ndarray, order: np.ndarray, trials: np.ndarray, distinct: bool, stream: Stream
) -> np.ndarray:
    """The examples of trials that go to the classes in turn. Only labels decide, and never a vote."""
    members = [order[labels[order] == label] for label in np.unique(labels)]
    if distinct:
        ranks = np.concatenate([np.arange(len(each)) for each in members])
        return np.asarray(np.concatenate(members)[np.argsort(ranks, kind="stable")][trials])
    pools = ((trial, members[trial % len(members)]) for trial in trials.tolist())
    return np.array(
        [pool[stream.child("example", trial).below(len(pool))] for trial, pool in pools], np.int64
    )


class SequentialSettings(ScheduleSettings):
    """The certifier `sequential`. Hold-out certificates use it under every method."""

    lead: bool = True
    """Count the true class's lead over the runner-up. Otherwise it needs more than half of the votes."""


class Sequential(Scheduled[SequentialSettings]):
    Settings = SequentialSettings

    @property
    def columns(self) -> list[str]:
        return (
            [f"lead_of_{votes}" for votes in self.schedule.looks] if self.settings.lead else super().columns
        )

    def design(self) -> Json:
        return super().design() | self._rule()

    def summary(self, losses: list[int]) -> Json:
        return super().summary(losses) | self._rule()

    def scorer(self, trials: np.ndarray, labels: np.ndarray, count: CountVotes) -> CountRight:
        if not self.settings.lead:
            return super().scorer(trials, labels, count)
        pairs = zip(trials.tolist(), labels.tolist(), strict=True)
        leads = [Lead(label, self.task.stream.child("coins", trial)) for trial, label in pairs]

        def gains(positions: np.ndarray, votes: int) -> list[int]:
            return [leads[at].add(new) for at, new in zip(positions, count(positions, votes), strict=True)]

        return gains

    def _rule(self) -> Json:
        return {"lead": True} if self.settings.lead else {}
