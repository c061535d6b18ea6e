"""The certifier `sequential`, its base class, and the numbers of trials that a certificate gets by default.

Each trial draws its own example and weights, and stops voting when its schedule says so. The proofs are "The
certifier `sequential`" and "The hold-out certificate" in docs/certificate.md.
"""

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
from pacsmooth.stats.lead import LeadCounter
from pacsmooth.stats.schedule import CountRight, Schedule

# A certificate gets this many trials where the user names neither a number nor a budget.
DEFAULT_TRIALS = 1000
# Under `per_class`, each class gets at least this many trials, or one for each of its examples.
_MIN_TRIALS_PER_CLASS = 200


class ScheduleSettings(Section):
    """The settings that the certifiers `sequential` and `majority` share, which shape their schedule."""

    trials: Count = 20_000
    """Trials on S. Unless `alpha` or `max_votes` is set, large radii use fewer."""
    alpha: Chance | None = None
    """Chance of a false pass in a trial. Unset: chosen for each radius."""
    max_votes: Votes | None = None
    """Most votes in a trial. Unset: chosen for each radius."""
    vote_scale: Annotated[Positive, Field(le=1000)] | None = None
    """Multiplies the automatic limit on a trial's votes. Unset: 1, or up to 5 for few hold-out trials."""


S = TypeVar("S", bound=ScheduleSettings)


class ScheduledCertifier(Certifier[S]):
    """The base class of the certifiers whose trials follow a `Schedule`, and so can stop early.

    A trial's row holds its cumulative count at each look, and −1 at the looks that it did not take.
    """

    def __init__(self, settings: S, task: Task) -> None:
        """Keep the settings and the task. Raise InputError if a hold-out task has too few examples."""
        super().__init__(settings, task)
        if task.holdout and settings.trials > task.n:
            raise InputError(
                f"A hold-out certificate needs an example for each trial, but there are {settings.trials:,} "
                f"trials and {task.n:,} examples. Ask for at most {task.n:,} trials."
            )

    @cached_property
    def schedule(self) -> Schedule:
        """Return the sequential tests for the task's radii: their trials, interim checks and thresholds."""
        task, settings = self.task, self.settings
        return design(
            task.sigma, task.radii, settings.trials, settings.alpha, settings.max_votes, self.vote_scale
        )

    @property
    def vote_scale(self) -> float:
        """Return the factor on the automatic limit on one trial's votes (noisy images classified).

        It is the setting, or else 1, or up to 5 for a hold-out certificate with few trials.
        """
        usual = holdout_vote_scale(self.settings.trials) if self.task.holdout else 1
        return self.settings.vote_scale or usual

    @property
    def trials(self) -> tuple[int, ...]:
        """Return, for each radius, how many trials (tests of one example each) its bound is computed from."""
        return self.schedule.trials

    @property
    def alpha(self) -> tuple[float, ...]:
        """Return, for each radius, the limit on the chance that a trial certifies a non-robust example."""
        return self.schedule.alpha

    @property
    def columns(self) -> list[str]:
        """Return a name for each running count that a trial records, such as "right_of_32" after 32 votes."""
        return [f"right_of_{votes}" for votes in self.schedule.looks]

    @property
    def reachable(self) -> tuple[bool, ...]:
        """Say, for each radius, whether any count of votes can pass it under the schedule."""
        return self.schedule.reachable

    def design(self) -> Json:
        """Return the plan that is stored beside the counts: n, whether it is hold-out, and the schedule."""
        return {"n": self.task.n, "distinct": self.task.holdout, "schedule": self.schedule.to_json()}

    @classmethod
    def expected_passes(cls, settings: S, n: float) -> float:
        """Return an estimate of the forward passes that all the trials take, good to a factor of about two.

        The formula is a fit to the default schedule on a typical classifier, and ignores the number of
        examples `n`. It decides how the trials are divided among jobs, so a change would divide stored trials
        differently.
        """
        return settings.trials * settings.max_votes / 3 if settings.max_votes else 2500.0 * settings.trials

    def typical_votes(self) -> float:
        """Return roughly how many votes a trial casts: an eighth of the most, or its first round if more."""
        return max(self.schedule.looks[0], self.schedule.looks[-1] / 8)

    def examples(self, trials: np.ndarray, stream: Stream) -> np.ndarray:
        """Return the index of each trial's example.

        Hold-out trials take distinct examples in a random order, and other trials draw uniformly with
        replacement. If the task has labels, the trials go to each class in turn.
        """
        task = self.task
        if task.labels is None and not task.holdout:
            return super().examples(trials, stream)
        order = np.arange(task.n) if task.shuffled else stream.child("examples").permutation(task.n)
        if task.labels is None:
            return np.asarray(order[trials])
        return _examples_by_class(task.labels, order, trials, task.holdout, stream)

    def run(self, trials: np.ndarray, labels: np.ndarray, count: CountVotes) -> np.ndarray:
        """Run the sequential tests of the trials with these numbers, and return their running vote counts.

        The result has a row for each trial and a column for each interim check, with −1 after the trial
        stopped. `labels` are the true classes of the trials' examples. `count(positions, votes)` classifies
        `votes` new noisy copies for each of `trials[positions]`, and returns their counts by class.
        """
        return self.play(trials, self.vote_counter(trials, labels, count))

    def vote_counter(self, trials: np.ndarray, labels: np.ndarray, count: CountVotes) -> CountRight:
        """Return a function of (positions, votes) that casts new votes, and gives each trial's right ones.

        The positions index `trials` and their true `labels`. `count` takes the same arguments, and counts by
        class.
        """
        return lambda positions, votes: count(positions, votes)[np.arange(len(positions)), labels[positions]]

    def play(self, trials: np.ndarray, count_right: CountRight) -> np.ndarray:
        """Run the sequential tests of the trials with these numbers, and return their running vote counts.

        The result has a row for each trial and a column for each interim check, with −1 after the trial
        stopped. `count_right(positions, votes)` casts or simulates new votes for `trials[positions]`, and
        says how many were right for each.
        """
        return self.schedule.run(trials, count_right)

    def losses(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return, for each radius, how many of its trials among these failed to certify it.

        `trials` are trial numbers, and `rows` are their vote counts from `run`.
        """
        return self.schedule.losses(trials, rows)

    def lost(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return whether each trial (row) failed to pass each radius (column)."""
        return ~self.schedule.passed(rows)

    def clear_losses(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return, for each radius R, how many trials failed with a share of right votes below Φ(R/σ).

        Other failed trials may only have run out of votes. `trials` are trial numbers, and `rows` are their
        vote counts from `run`.
        """
        return self._count_by_radius(trials, self.schedule.clearly_lost(rows))

    def _count_by_radius(self, trials: np.ndarray, marked: np.ndarray) -> np.ndarray:
        """Return, for each radius (column), how many of the trials (rows) that count for it are `marked`."""
        return np.asarray((marked & (trials[:, None] < self.trials)).sum(axis=0))

    def forward_passes(self, rows: np.ndarray) -> int:
        """Return the total number of votes that were cast to get these rows of counts."""
        return self.schedule.forward_passes(rows)

    def bounds(self, losses: list[int], kl: float, deltas: dict[str, float], simultaneous: bool) -> Bounds:
        """Audit the schedule, and return the hold-out or PAC-Bayes bounds for the `losses` at each radius.

        The thresholds are not trusted, so the audit recomputes their chance of a false pass. The bounds are
        those of `holdout_bounds` for a hold-out task, which ignores the posterior's `kl`, and otherwise those
        of `sequential_bounds`. If `simultaneous`, each of the `deltas` is divided among the radii.
        """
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
        """Cast a stored trial's votes again, and return its new row of cumulative counts.

        It casts as many votes as the stored `row` claims, wherever the trial would have stopped by itself.
        `label` is the true class of its example, and `count` casts the votes, as in `run`.
        """
        new, taken = row.copy(), np.count_nonzero(row >= 0)
        steps = np.diff(self.schedule.looks, prepend=0)[:taken].tolist()
        count_right = self.vote_counter(np.array([trial]), np.array([label]), count)
        new[:taken] = np.cumsum([count_right(np.array([0]), votes) for votes in steps])
        return new


class SequentialSettings(ScheduleSettings):
    """The certifier `sequential`. Hold-out certificates use it under every method."""

    lead: bool = True
    """Count the true class's lead over the runner-up. If off, it needs more than half of the votes."""


class Sequential(ScheduledCertifier[SequentialSettings]):
    """The certifier `sequential` bounds the risk of the smoothed classifier, which takes endless votes."""

    Settings = SequentialSettings

    @property
    def columns(self) -> list[str]:
        """Return a name for each running count that a trial records, such as "right_of_32" after 32 votes.

        They read "lead_of_32" if the trial counts the true class's lead over the runner-up.
        """
        if not self.settings.lead:
            return super().columns
        return [f"lead_of_{votes}" for votes in self.schedule.looks]

    def design(self) -> Json:
        """Return the trials' plan as JSON, with "lead": True if they test the lead over the runner-up."""
        return super().design() | self._lead_mark()

    def summary(self, losses: list[int]) -> Json:
        """Return as JSON each radius's failed trials (`losses`), total trials, and false-pass limit α.

        It also has "lead": True if the trials test the true class against the runner-up.
        """
        return super().summary(losses) | self._lead_mark()

    def vote_counter(self, trials: np.ndarray, labels: np.ndarray, count: CountVotes) -> CountRight:
        """Return a function of (positions, votes) that casts new votes, and gives each trial's gain in score.

        The positions index `trials` and their true `labels`. `count` takes the same arguments, and counts by
        class. The score is the number of right votes. Under the setting `lead`, it also gains about half of
        the wrong votes that miss the runner-up class: see "The lead over the runner-up".
        """
        if not self.settings.lead:
            return super().vote_counter(trials, labels, count)
        pairs = zip(trials.tolist(), labels.tolist(), strict=True)
        leads = [LeadCounter(label, self.task.stream.child("coins", trial)) for trial, label in pairs]

        def gains(positions: np.ndarray, votes: int) -> list[int]:
            """Cast `votes` votes for the trials at these positions, and return how much each lead grew."""
            return [leads[at].add(new) for at, new in zip(positions, count(positions, votes), strict=True)]

        return gains

    def _lead_mark(self) -> Json:
        """Return {"lead": True} if trials test the true class against the runner-up, and otherwise {}."""
        return {"lead": True} if self.settings.lead else {}


def capped_trials(trials: int, n: float, is_holdout: bool) -> int:
    """Return `trials`, capped at `n` in a hold-out certificate, where each of the n examples serves once."""
    return int(min(trials, n)) if is_holdout else trials


def trials_for_classes(trials: int, labels: np.ndarray) -> int:
    """Return how many trials the bounds by class get: `trials`, or 200 for each class if that is more."""
    return max(trials, _MIN_TRIALS_PER_CLASS * len(np.unique(labels)))


def pilot_group_count(groups: int) -> int:
    """Return how many of `groups` groups of related images to keep for pilot trials: a tenth, up to 100."""
    return min(100, groups // 10)


def _examples_by_class(
    labels: np.ndarray, order: np.ndarray, trials: np.ndarray, distinct: bool, stream: Stream
) -> np.ndarray:
    """Return the index of each trial's example, where the trials go to each class in turn.

    If `distinct`, each class gives its examples in the random `order` until it runs out. Otherwise a trial
    draws from its class with replacement, by `stream`. Only the `labels` decide, and never a vote.
    """
    members = [order[labels[order] == label] for label in np.unique(labels)]
    if distinct:
        ranks = np.concatenate([np.arange(len(each)) for each in members])
        return np.asarray(np.concatenate(members)[np.argsort(ranks, kind="stable")][trials])
    pools = ((trial, members[trial % len(members)]) for trial in trials.tolist())
    return np.array(
        [pool[stream.child("example", trial).below(len(pool))] for trial, pool in pools], np.int64
    )
