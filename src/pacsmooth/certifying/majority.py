"""The sequential certifier, for a classifier that answers with the commonest of N fresh noisy votes.

Each trial draws a random level for each radius, and is tested at that level in place of z = R/σ. The proofs
are "A classifier that takes N votes" and "Attempts" in docs/certificate.md.
"""

import copy
from functools import cached_property
from typing import Self

import numpy as np

from pacsmooth.certifying.protocol import Task
from pacsmooth.certifying.sequential import ScheduledCertifier, ScheduleSettings
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.fields import Count, OddVotes
from pacsmooth.stats.design import design_levels, thinned_trials, trials_by_radius
from pacsmooth.stats.schedule import CountRight, Schedule
from pacsmooth.stats.thresholds import HIGHEST_STEP, LEVEL_STEP, level_steps

# A uniform number is the upper end of one of this many equal cells, which can only raise a level.
_CELLS = 2**40
# Unless a number of attempts is named, the bound for this many attempts stands beside the bound for one.
_MANY_ATTEMPTS = 1000


class MajoritySettings(ScheduleSettings):
    """The certifier `majority`. It takes the keys of `sequential` too, except `lead`."""

    classifier_votes: OddVotes | None = None
    """Certify the classifier that takes this odd number of votes. It turns `sequential` into `majority`."""
    attempts: Count | None = None
    """The attacker's attempts on one image. Unset: one, and a second bound is given for 1,000."""
    thinned: bool = True
    """Give that second bound fewer trials at large radii, where it would multiply the time."""


class Majority(ScheduledCertifier[MajoritySettings]):
    """The certifier `majority` bounds the risk of a classifier that takes N votes for each answer."""

    Settings = MajoritySettings

    def __init__(self, settings: MajoritySettings, task: Task) -> None:
        """Plan the `task`'s trials for a classifier that answers with the commonest of N noisy votes.

        N is `settings.classifier_votes`. Raise InputError if that is unset.
        """
        super().__init__(settings, task)
        if settings.classifier_votes is None:
            raise InputError("The certifier 'majority' needs certify.classifier_votes, such as 15.")
        self.classifier_votes = self._votes = settings.classifier_votes
        self._zs = [radius / task.sigma for radius in task.radii]
        self.attempts = settings.attempts or 1
        # The trials serve two numbers of attempts at once, unless both are one.
        self._all_attempts = sorted({1, settings.attempts or _MANY_ATTEMPTS})
        extremes = [1 / _CELLS, 1 - 1 / _CELLS]
        ends = np.array([level_steps(self._zs, self._votes, extremes, each) for each in self._all_attempts])
        self._steps = range(min(ends.min(), HIGHEST_STEP), min(ends.max(), HIGHEST_STEP) + 1)

    def for_other_attempts(self) -> Self | None:
        """Return a copy that judges the same trials for a second number of attacker's attempts, or None.

        If the settings ask for several attempts, the second number is 1. If they name none, it is 1,000. If
        they ask for one, there is no second.
        """
        others = [each for each in self._all_attempts if each != self.attempts]
        if not others:
            return None
        twin = copy.copy(self)
        twin.attempts = others[0]
        return twin

    @cached_property
    def schedule(self) -> Schedule:
        """Return the sequential tests of "a vote is right with chance above Φ(z)", one for each possible z.

        Each trial draws such a level z at random for each radius, in place of radius/σ.
        """
        levels, settings = [step * LEVEL_STEP for step in self._steps], self.settings
        return design_levels(levels, settings.trials, settings.alpha, settings.max_votes, self.vote_scale)

    @property
    def trials(self) -> tuple[int, ...]:
        """Return each radius's number of trials: fewer if large, unless `alpha` or `max_votes` is set."""
        return self._trials_for(self.attempts)

    @property
    def total(self) -> int:
        """Return the number of trials that are run, whichever number of attempts they are judged for."""
        return self.settings.trials

    def _trials_for(self, attempts: int) -> tuple[int, ...]:
        """Return each radius's number of trials in the bound for so many attempts by the attacker."""
        settings = self.settings
        if settings.alpha is not None or settings.max_votes is not None:
            return (settings.trials,) * len(self._zs)
        trials = trials_by_radius(self._zs, settings.trials)
        is_thinned = settings.thinned and attempts > (settings.attempts or 1)
        return tuple(thinned_trials(self._zs, trials) if is_thinned else trials)

    @property
    def alpha(self) -> tuple[float, ...]:
        """Return, for each radius, the same limit on the chance that a trial passes its test falsely."""
        return (max(self.schedule.alpha),) * len(self._zs)

    @property
    def reachable(self) -> tuple[bool, ...]:
        """Say, for each radius, whether a trial that draws the easiest test passes if all votes are right."""
        lowest = level_steps(self._zs, self._votes, [1 / _CELLS], self.attempts)[0] - self._steps.start
        return tuple(any(self.schedule.reachable[index:]) for index in lowest)

    def design(self) -> Json:
        """Return the plan that is stored beside the counts, with the classifier's votes and the trials."""
        return super().design() | {"votes": self._votes, "trials": list(self.trials)}

    def play(self, trials: np.ndarray, count_right: CountRight) -> np.ndarray:
        """Run the sequential tests of the trials with these numbers, and return their running right votes.

        The result has a row for each trial and a column for each interim check, with −1 after the trial
        stopped. A trial votes until it has decided its test for each of its radii, under both numbers of
        attacker's attempts. `count_right(positions, votes)` casts new votes for `trials[positions]`, and says
        how many were right.
        """
        # The extra last column takes the levels that are out of reach.
        wanted = np.zeros((len(trials), len(self._steps) + 1), bool)
        for attempts in self._all_attempts:
            rows, columns = np.nonzero(trials[:, None] < self._trials_for(attempts))
            wanted[rows, self._level_indices(trials, attempts)[rows, columns]] = True
        return self.schedule.run_for_radii(wanted[:, :-1], count_right)

    def losses(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return, for each radius, how many of its trials among these failed to certify it.

        `trials` are trial numbers, and `rows` are their vote counts from `run`.
        """
        return self._count_by_radius(trials, self.lost(trials, rows))

    def lost(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return whether each trial (row) failed to certify each radius (column), given `run`'s `rows`."""
        return ~self._at_own_levels(trials, self.schedule.passed(rows))

    def clear_losses(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return, for each radius, how many trials failed with a lower share of right votes than they test.

        That share is Φ(z), for the level z that the trial drew. Other failed trials may only have run out of
        votes, or have drawn a z that is out of reach. `trials` are trial numbers, and `rows` are their counts
        from `run`.
        """
        return self._count_by_radius(trials, self._at_own_levels(trials, self.schedule.clearly_lost(rows)))

    def _at_own_levels(self, trials: np.ndarray, by_level: np.ndarray) -> np.ndarray:
        """Turn flags by trial and level into flags by trial (row) and radius (column).

        A level is a z at which "a vote is right with chance above Φ(z)" is tested. Each of the numbered
        `trials` takes the flag of the level that it drew for the radius, or False if the schedule lacks it.
        """
        padded = np.pad(by_level, ((0, 0), (0, 1)))
        return np.take_along_axis(padded, self._level_indices(trials, self.attempts), axis=1)

    def _level_indices(self, trials: np.ndarray, attempts: int) -> np.ndarray:
        """Return the schedule's index of the level that each trial (row) draws for each radius (column).

        A level is a z at which "a vote is right with chance above Φ(z)" is tested, and it rises with the
        attacker's number of `attempts`. An index one past the last is out of reach.
        """
        uniforms = [(self.task.stream.child("level", i).below(_CELLS) + 1) / _CELLS for i in trials.tolist()]
        steps = level_steps(self._zs, self._votes, uniforms, attempts)
        return np.minimum(steps - self._steps.start, len(self._steps))


def sequential_method(votes: int | None) -> str:
    """Return the certifier's name for a classifier that takes `votes` votes, or endlessly many if None.

    The name is "majority" or "sequential". Only these two certifiers make hold-out certificates.
    """
    return "majority" if votes else "sequential"
