"""The sequential certifier, for a classifier that answers with the commonest of N fresh noisy votes."""

from functools import cached_property

import numpy as np

from pacsmooth.certifying.protocol import Task
from pacsmooth.certifying.scheduled import Scheduled, ScheduleSettings
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.fields import OddVotes
from pacsmooth.stats.design import design_levels, trials_by_radius
from pacsmooth.stats.levels import HIGHEST, STEP, level_steps
from pacsmooth.stats.schedule import CountRight, Schedule

# Uniform numbers are the upper ends of this many equal cells. That too rounds a level up.
CELLS = 2**40


class MajoritySettings(ScheduleSettings):
    """The certifier `majority`. It takes the keys of `sequential` too, except `lead`."""

    classifier_votes: OddVotes | None = None
    """Certify the classifier that takes this odd number of votes. It turns `sequential` into `majority`."""


class Majority(Scheduled[MajoritySettings]):
    Settings = MajoritySettings

    def __init__(self, settings: MajoritySettings, task: Task) -> None:
        super().__init__(settings, task)
        if settings.classifier_votes is None:
            raise InputError("The certifier 'majority' needs certify.classifier_votes, such as 15.")
        self.classifier_votes = self._votes = settings.classifier_votes
        self._zs = [radius / task.sigma for radius in task.radii]
        ends = level_steps(self._zs, self._votes, [1 / CELLS, 1 - 1 / CELLS])
        self._steps = range(min(ends.min(), HIGHEST), min(ends.max(), HIGHEST) + 1)

    @cached_property
    def schedule(self) -> Schedule:
        """It has a test for each level, in place of each radius."""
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
        lowest = level_steps(self._zs, self._votes, [1 / CELLS])[0] - self._steps.start
        return tuple(any(self.schedule.reachable[test:]) for test in lowest)

    def design(self) -> Json:
        return super().design() | {"votes": self._votes, "trials": list(self.trials)}

    def play(self, trials: np.ndarray, count_right: CountRight) -> np.ndarray:
        wanted = np.zeros((len(trials), len(self._steps) + 1), bool)
        rows, columns = np.nonzero(trials[:, None] < self.trials)
        wanted[rows, self._tests(trials)[rows, columns]] = True
        return self.schedule.play(wanted[:, :-1], count_right)

    def losses(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        passed = np.pad(self.schedule.passed(rows), ((0, 0), (0, 1)))
        lost = ~np.take_along_axis(passed, self._tests(trials), axis=1)
        return np.asarray((lost & (trials[:, None] < self.trials)).sum(axis=0))

    def _tests(self, trials: np.ndarray) -> np.ndarray:
        """For each trial and radius, its test in the schedule. One past the last is out of reach."""
        uniforms = [(self.task.stream.child("level", i).below(CELLS) + 1) / CELLS for i in trials.tolist()]
        return np.minimum(level_steps(self._zs, self._votes, uniforms) - self._steps.start, len(self._steps))
