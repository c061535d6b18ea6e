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
from pacsmooth.stats.design import design_levels, trials_by_radius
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


class Majority(ScheduledCertifier[MajoritySettings]):
    """The certifier `majority` bounds the risk of a classifier that takes N votes for each answer."""

    Settings = MajoritySettings

    def __init__(self, settings: MajoritySettings, task: Task) -> None:
        """Find the range of levels that trials can draw. Raise InputError without `classifier_votes`."""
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
        """Return a copy that judges the same trials for their other number of attempts, if they have one.

        The trials serve one attempt and many, unless the settings ask for just one.
        """
        others = [each for each in self._all_attempts if each != self.attempts]
        if not others:
            return None
        twin = copy.copy(self)
        twin.attempts = others[0]
        return twin

    @cached_property
    def schedule(self) -> Schedule:
        """Return a schedule with a test for each level that a trial can draw, in place of each radius."""
        levels, settings = [step * LEVEL_STEP for step in self._steps], self.settings
        return design_levels(levels, settings.trials, settings.alpha, settings.max_votes, self.vote_scale)

    @property
    def trials(self) -> tuple[int, ...]:
        """Return the trials for each radius: fewer for large ones, unless `alpha` or `max_votes` is set."""
        is_tuned = self.settings.alpha is None and self.settings.max_votes is None
        trials = self.settings.trials
        return tuple(trials_by_radius(self._zs, trials)) if is_tuned else (trials,) * len(self._zs)

    @property
    def alpha(self) -> tuple[float, ...]:
        """Return the limit on the chance of a false pass, which all levels share, once for each radius."""
        return (max(self.schedule.alpha),) * len(self._zs)

    @property
    def reachable(self) -> tuple[bool, ...]:
        """Say, for each radius, whether a trial can draw any level that some count of votes can pass."""
        lowest = level_steps(self._zs, self._votes, [1 / _CELLS], self.attempts)[0] - self._steps.start
        return tuple(any(self.schedule.reachable[index:]) for index in lowest)

    def design(self) -> Json:
        """Return the plan that is stored beside the counts, with the classifier's votes and the trials."""
        return super().design() | {"votes": self._votes, "trials": list(self.trials)}

    def play(self, trials: np.ndarray, count_right: CountRight) -> np.ndarray:
        """Take a group of trials through the schedule, and return each one's cumulative count at each look.

        Each trial tries to pass its own level for every radius that it counts for, under both numbers of
        attempts. `count_right` casts a look's votes and says how many were right.
        """
        # The extra last column takes the levels that are out of reach.
        wanted = np.zeros((len(trials), len(self._steps) + 1), bool)
        rows, columns = np.nonzero(trials[:, None] < self.trials)
        for attempts in self._all_attempts:
            wanted[rows, self._level_indices(trials, attempts)[rows, columns]] = True
        return self.schedule.run_for_radii(wanted[:, :-1], count_right)

    def losses(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return, for each radius, how many of the trials count for it and did not pass their own level."""
        return self._count_by_radius(trials, self.lost(trials, rows))

    def lost(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return whether each trial (row) failed to pass its own level for each radius (column)."""
        return ~self._at_own_levels(trials, self.schedule.passed(rows))

    def clear_losses(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return, for each radius, the number of losses in which under Φ(level) of the votes were right.

        The other losses may only have run out of votes, or have drawn a level that is out of reach.
        """
        return self._count_by_radius(trials, self._at_own_levels(trials, self.schedule.clearly_lost(rows)))

    def _at_own_levels(self, trials: np.ndarray, by_level: np.ndarray) -> np.ndarray:
        """Turn flags by trial and level into flags by trial (row) and radius (column).

        Each trial takes the flag of the level that it drew for the radius, or False if the schedule lacks it.
        """
        padded = np.pad(by_level, ((0, 0), (0, 1)))
        return np.take_along_axis(padded, self._level_indices(trials, self.attempts), axis=1)

    def _level_indices(self, trials: np.ndarray, attempts: int) -> np.ndarray:
        """Return the schedule's index of the level that each trial (row) draws for each radius (column).

        The levels are those for this number of `attempts`. An index one past the last is out of reach.
        """
        uniforms = [(self.task.stream.child("level", i).below(_CELLS) + 1) / _CELLS for i in trials.tolist()]
        steps = level_steps(self._zs, self._votes, uniforms, attempts)
        return np.minimum(steps - self._steps.start, len(self._steps))


def sequential_method(votes: int | None) -> str:
    """Return the certifier's name for a classifier that takes `votes` votes, or endlessly many if None.

    The name is "majority" or "sequential". Only these two certifiers make hold-out certificates.
    """
    return "majority" if votes else "sequential"
