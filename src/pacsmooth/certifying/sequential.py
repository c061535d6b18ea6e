"""The sequential certifier, for the smoothed classifier that takes endless votes."""

import numpy as np

from pacsmooth.certifying.protocol import CountVotes
from pacsmooth.certifying.scheduled import Scheduled, ScheduleSettings
from pacsmooth.runtime.files import Json
from pacsmooth.stats.lead import Lead
from pacsmooth.stats.schedule import CountRight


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
