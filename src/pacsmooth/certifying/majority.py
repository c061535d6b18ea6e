"""The sequential certifier, for a classifier that answers with the commonest of N fresh noisy votes."""

import copy
from functools import cached_property
from typing import Self

import numpy as np

from pacsmooth.certifying.protocol import Task
from pacsmooth.certifying.sequential import Scheduled, ScheduleSettings
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.fields import Count, OddVotes
from pacsmooth.stats.design import design_levels, trials_by_radius
from pacsmooth.stats.schedule import CountRight, Schedule
from pacsmooth.stats.thresholds import HIGHEST, STEP, level_steps

# Uniform numbers are the upper ends of this many equal cells. That too rounds a level up.
CELLS = 2**40
# Unless a number of attempts is named, the bound for this many stands beside that for one.
MANY_ATTEMPTS = 1000


class MajoritySettings(ScheduleSettings):
    """The certifier `majority`. It takes the keys of `sequential` too, except `lead`."""

    classifier_votes: OddVotes | None = None
    """Certify the classifier that takes this odd number of votes. It turns `sequential` into `majority`."""
    attempts: Count | None = None
    """The attacker's attempts on one image. Unset: one, with the bound for 1,000 beside it."""


class Majority(Scheduled[MajoritySettings]):
    Settings = MajoritySettings

    def __init__(self, settings: MajoritySettings, task: Task) -> None:
        super().__init__(settings, task)
        if settings.classifier_votes is None:
            raise InputError("The certifier 'majority' needs certify.classifier_votes, such as 15.")
        self.classifier_votes = self._votes = settings.classifier_votes
        self._zs = [radius / task.sigma for radius in task.radii]
        self.attempts = settings.attempts or 1
        # The trials serve two numbers of attempts at once, unless both are one.
        self._all_attempts = sorted({1, settings.attempts or MANY_ATTEMPTS})
        extremes = [1 / CELLS, 1 - 1 / CELLS]
        ends = np.array([level_steps(self._zs, self._votes, extremes, each) for each in self._all_attempts])
        self._steps = range(min(ends.min(), HIGHEST), min(ends.max(), HIGHEST) + 1)

    def for_other_attempts(self) -> Self | None:
        """A certifier that judges the same trials for their other number of attempts, if they have one."""
        others = [each for each in self._all_attempts if each != self.attempts]
        if not others:
            return None
        twin = copy.copy(self)
        twin.attempts = others[0]
        return twin

    @cached_property
    def schedule(self) -> Schedule:
        """A schedule with a test for each level, in place of each radius."""
        levels, settings = [step * STEP for step in self._steps], self.settings
        return design_levels(levels, settings.trials, settings.alpha, settings.max_votes, self.vote_scale)

    @property
    def trials(self) -> tuple[int, ...]:
        tuned = self.settings.alpha is None and self.settings.max_votes is None
        most = self.settings.trials
        return tuple(trials_by_radius(self._zs, most)) if tuned else (most,) * len(self._zs)

    @property
    def alpha(self) -> tuple[float, ...]:
        return (max(self.schedule.alpha),) * len(self._zs)

    @property
    def reachable(self) -> tuple[bool, ...]:
        lowest = level_steps(self._zs, self._votes, [1 / CELLS], self.attempts)[0] - self._steps.start
        return tuple(any(self.schedule.reachable[test:]) for test in lowest)

    def design(self) -> Json:
        return super().design() | {"votes": self._votes, "trials": list(self.trials)}

    def play(self, trials: np.ndarray, count_right: CountRight) -> np.ndarray:
        wanted = np.zeros((len(trials), len(self._steps) + 1), bool)
        rows, columns = np.nonzero(trials[:, None] < self.trials)
        for attempts in self._all_attempts:
            wanted[rows, self._tests(trials, attempts)[rows, columns]] = True
        return self.schedule.play(wanted[:, :-1], count_right)

    def losses(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._among(trials, self.lost(trials, rows))

    def lost(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return ~self._at_own_levels(trials, self.schedule.passed(rows))

    def clear_losses(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._among(trials, self._at_own_levels(trials, self.schedule.fell_short(rows)))

    def _at_own_levels(self, trials: np.ndarray, by_test: np.ndarray) -> np.ndarray:
        """For each trial and radius, the entry of its test. False where that is out of reach."""
        padded = np.pad(by_test, ((0, 0), (0, 1)))
        return np.take_along_axis(padded, self._tests(trials, self.attempts), axis=1)

    def _tests(self, trials: np.ndarray, attempts: int) -> np.ndarray:
        """For each trial and radius, its test in the schedule. One past the last is out of reach."""
        uniforms = [(self.task.stream.child("level", i).below(CELLS) + 1) / CELLS for i in trials.tolist()]
        steps = level_steps(self._zs, self._votes, uniforms, attempts)
        return np.minimum(steps - self._steps.start, len(self._steps))


def sequential_method(votes: int | None) -> str:
    """The method for a classifier that takes so many votes. Only these make hold-out certificates."""
    return "majority" if votes else "sequential"
