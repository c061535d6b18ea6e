"""The paper's certifier: Cohen's CERTIFY for every pair of a weight draw and an example."""

from functools import cached_property

import numpy as np

from pacsmooth.certifying.protocol import Certifier, CountVotes
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.fields import Chance, Count, Section, Votes
from pacsmooth.settings.sections import Bound
from pacsmooth.stats.bounds import Bounds, algorithm1_bounds, algorithm1_losses, algorithm1_thresholds


class Algorithm1Settings(Section):
    """The certifier `algorithm1`. The defaults are the paper's."""

    weight_draws: Count = 300
    """Weight vectors (m)."""
    selection_votes: Count = 100
    """Votes that pick a class (N₀)."""
    votes: Votes = 10_000
    """Votes that bound its probability (N)."""
    vote_alpha: Chance = 0.001
    """Level of that bound (α)."""


class Algorithm1(Certifier[Algorithm1Settings]):
    Settings = Algorithm1Settings
    vote_columns = slice(1, None)

    @property
    def trials(self) -> list[int]:
        return [self.settings.weight_draws * self.task.n] * len(self.task.radii)

    @property
    def alpha(self) -> list[float]:
        return [self.settings.vote_alpha] * len(self.task.radii)

    @property
    def columns(self) -> list[str]:
        return ["selected_class", f"right_of_{self.settings.votes}"]

    @cached_property
    def reachable(self) -> list[bool]:
        votes, task = self.settings.votes, self.task
        thresholds = algorithm1_thresholds(votes, task.sigma, task.radii, self.settings.vote_alpha)
        return [threshold <= votes for threshold in thresholds]

    def design(self) -> Json:
        task, settings = self.task, self.settings
        return {
            "sigma": task.sigma,
            "radii": list(task.radii),
            "n": task.n,
            "draws": settings.weight_draws,
            "selection_votes": settings.selection_votes,
            "votes": settings.votes,
            "level": settings.vote_alpha,
        }

    @classmethod
    def expected_passes(cls, settings: Algorithm1Settings, n: float) -> float:
        return float(n * settings.weight_draws * (settings.selection_votes + settings.votes))

    def examples(self, trials: np.ndarray, stream: Stream) -> np.ndarray:
        return np.asarray(trials % self.task.n)

    def weight_draw(self, trial: int) -> int:
        return trial // self.task.n

    def run(self, trials: np.ndarray, labels: np.ndarray, count: CountVotes) -> np.ndarray:
        rows = np.full((len(trials), 2), -1, np.int32)
        if any(self.reachable):
            rows[:, 0] = count(np.arange(len(trials)), self.settings.selection_votes).argmax(1)
        # A wrong selection is a loss whatever the other votes say, so they are saved.
        if len(right := np.flatnonzero(rows[:, 0] == labels)):
            rows[right, 1] = count(right, self.settings.votes)[np.arange(len(right)), labels[right]]
        return rows

    def losses(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        task, settings = self.task, self.settings
        return algorithm1_losses(rows[:, 1], settings.votes, task.sigma, task.radii, settings.vote_alpha)

    def forward_passes(self, rows: np.ndarray) -> int:
        selections, estimates = np.count_nonzero(rows >= 0, axis=0).tolist()
        return int(selections * self.settings.selection_votes + estimates * self.settings.votes)

    @classmethod
    def deltas(cls, bound: Bound) -> dict[str, float]:
        sampling = bound.delta_sampling or 0.01
        return {"delta": bound.delta, "delta_sampling": sampling, "delta_votes": bound.delta_votes}

    def bounds(self, losses: list[int], kl: float, deltas: dict[str, float], simultaneous: bool) -> Bounds:
        return algorithm1_bounds(
            losses=losses,
            draws=self.settings.weight_draws,
            n=self.task.n,
            alpha=self.settings.vote_alpha,
            kl=kl,
            radii=self.task.radii,
            simultaneous=simultaneous,
            **deltas,
        )

    def summary(self, losses: list[int]) -> Json:
        return super().summary(losses) | {"weight_draws": self.settings.weight_draws}
