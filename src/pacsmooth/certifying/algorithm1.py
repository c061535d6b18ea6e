"""The paper's certifier: Cohen's CERTIFY for pairs of a weight draw and an example."""

from functools import cached_property
from typing import Literal

import numpy as np

from pacsmooth.certifying.protocol import Certifier, CountVotes
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.fields import Chance, Count, Section, Votes
from pacsmooth.settings.sections import Bound
from pacsmooth.stats.bounds import Bounds, algorithm1_bounds, algorithm1_losses, algorithm1_thresholds


class Algorithm1Settings(Section):
    """The certifier `algorithm1`. The defaults are the paper's, except for `pairs`."""

    weight_draws: Count = 300
    """Weight vectors (m)."""
    pairs: Count | Literal["all"] = 30_000
    """Pairs of a draw and an example to sample. `all`, or a smaller grid, takes every pair once."""
    selection_votes: Count = 100
    """Votes that pick a class (N₀)."""
    votes: Votes = 10_000
    """Votes that bound its probability (N)."""
    vote_alpha: Chance = 0.001
    """Level of that bound (α)."""

    def pairs_taken(self, n: float) -> float:
        """How many pairs are certified, of the grid of all draws and `n` examples."""
        grid = self.weight_draws * n
        return grid if self.pairs == "all" else min(grid, self.pairs)


class Algorithm1(Certifier[Algorithm1Settings]):
    Settings = Algorithm1Settings
    vote_columns = slice(1, None)

    @property
    def trials(self) -> list[int]:
        return [int(self.settings.pairs_taken(self.task.n))] * len(self.task.radii)

    @property
    def grid(self) -> int:
        """The number of all pairs."""
        return self.settings.weight_draws * self.task.n

    @property
    def is_sampled(self) -> bool:
        return self.total < self.grid

    @property
    def alpha(self) -> list[float]:
        return [self.settings.vote_alpha] * len(self.task.radii)

    @property
    def columns(self) -> list[str]:
        return ["selected_class", f"right_of_{self.settings.votes}"]

    @property
    def reachable(self) -> list[bool]:
        return [threshold <= self.settings.votes for threshold in self._thresholds]

    @cached_property
    def _thresholds(self) -> list[int]:
        task, settings = self.task, self.settings
        return algorithm1_thresholds(settings.votes, task.sigma, task.radii, settings.vote_alpha)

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
        } | ({"pairs": self.total} if self.is_sampled else {})

    @classmethod
    def expected_passes(cls, settings: Algorithm1Settings, n: float) -> float:
        return float(settings.pairs_taken(n) * (settings.selection_votes + settings.votes))

    def examples(self, trials: np.ndarray, stream: Stream) -> np.ndarray:
        return np.asarray(self._cells(trials) % self.task.n)

    def weight_draw(self, trial: int) -> int:
        return int(self._cells(np.array(trial)) // self.task.n)

    def shard(self, number: int, shards: int) -> np.ndarray:
        """A sample's draws are dealt whole, so that each is drawn once."""
        if not self.is_sampled:
            return super().shard(number, shards)
        return np.flatnonzero(self._sampled_cells // self.task.n % shards == number)

    def _cells(self, trials: np.ndarray) -> np.ndarray:
        """Each trial's place in the grid, which has a row for each draw."""
        return self._sampled_cells[trials] if self.is_sampled else trials

    @cached_property
    def _sampled_cells(self) -> np.ndarray:
        """The sampled places, uniform and with replacement. They are sorted, to keep a draw's together."""
        grid, stream = self.grid, self.task.stream
        return np.sort([stream.child("pair", i).below(grid) for i in range(self.total)])

    def run(self, trials: np.ndarray, labels: np.ndarray, count: CountVotes) -> np.ndarray:
        rows = np.full((len(trials), 2), -1, np.int32)
        if any(self.reachable):
            rows[:, 0] = count(np.arange(len(trials)), self.settings.selection_votes).argmax(1)
        # A wrong selection is a loss whatever the other votes say, so they are saved.
        right = np.flatnonzero(rows[:, 0] == labels)
        if len(right):
            rows[right, 1] = count(right, self.settings.votes)[np.arange(len(right)), labels[right]]
        return rows

    def losses(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        task, settings = self.task, self.settings
        return algorithm1_losses(rows[:, 1], settings.votes, task.sigma, task.radii, settings.vote_alpha)

    def lost(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.asarray(rows[:, 1:] < self._thresholds)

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
            sampled_pairs=self.total if self.is_sampled else None,
            alpha=self.settings.vote_alpha,
            kl=kl,
            radii=self.task.radii,
            simultaneous=simultaneous,
            **deltas,
        )

    def summary(self, losses: list[int]) -> Json:
        sampled = {"grid": self.grid} if self.is_sampled else {}
        return super().summary(losses) | {"weight_draws": self.settings.weight_draws} | sampled
