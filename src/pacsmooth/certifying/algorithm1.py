"""The paper's certifier, Algorithm 1 of Mustafa et al. (2024): Cohen's CERTIFY on a grid of pairs.

A pair is one of m weight draws with one of n examples, and each trial certifies one pair. The proofs are "The
certifier `algorithm1`" and "A sample of the grid" in docs/certificate.md.
"""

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
    """Weight vectors to draw from the posterior (m)."""
    pairs: Count | Literal["all"] = 30_000
    """Pairs of a draw and an example to sample. `all`, or a smaller grid, takes every pair once."""
    selection_votes: Count = 100
    """Votes that pick a class (N₀)."""
    votes: Votes = 10_000
    """Votes that bound the picked class's probability from below (N)."""
    vote_alpha: Chance = 0.001
    """Chance that the bound from those votes fails, which allows a false pass (α)."""

    def pairs_taken(self, n: float) -> float:
        """Return how many (weight draw, example) pairs are certified, out of all `weight_draws` × `n`."""
        grid = self.weight_draws * n
        return grid if self.pairs == "all" else min(grid, self.pairs)


class Algorithm1(Certifier[Algorithm1Settings]):
    """The paper's certifier runs CERTIFY on every pair of a weight draw and an example, or on a sample.

    A trial's row holds the class that it selected, and its right votes, or −1 if that class is wrong.
    """

    Settings = Algorithm1Settings
    vote_columns = slice(1, None)

    @property
    def trials(self) -> list[int]:
        """Return, for each radius, the same number: how many (weight draw, example) pairs are tested."""
        return [int(self.settings.pairs_taken(self.task.n))] * len(self.task.radii)

    @property
    def grid_size(self) -> int:
        """Return the number of all pairs in the grid: the weight draws times the examples."""
        return self.settings.weight_draws * self.task.n

    @property
    def is_sampled(self) -> bool:
        """Return whether the (weight draw, example) pairs are sampled at random, and not each tested once."""
        return self.total < self.grid_size

    @property
    def alpha(self) -> list[float]:
        """Return, for each radius, the same limit α on the chance that Cohen's CERTIFY passes it falsely."""
        return [self.settings.vote_alpha] * len(self.task.radii)

    @property
    def columns(self) -> list[str]:
        """Return the names of a row's two columns: the selected class, and the number of right votes."""
        return ["selected_class", f"right_of_{self.settings.votes}"]

    @property
    def reachable(self) -> list[bool]:
        """Say, for each radius, whether CERTIFY can pass it if all the votes are right."""
        return [threshold <= self.settings.votes for threshold in self._thresholds]

    @cached_property
    def _thresholds(self) -> list[int]:
        """Return, for each radius, the fewest right votes with which CERTIFY passes it."""
        task, settings = self.task, self.settings
        return algorithm1_thresholds(settings.votes, task.sigma, task.radii, settings.vote_alpha)

    def design(self) -> Json:
        """Return the plan that is stored beside the counts: σ, the radii, the grid and CERTIFY's settings."""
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
        """Return the most forward passes that Cohen's CERTIFY takes on all the planned pairs.

        A pair is a weight draw and one of `n` examples. It takes fewer if its first votes select a wrong
        class.
        """
        return float(settings.pairs_taken(n) * (settings.selection_votes + settings.votes))

    @classmethod
    def passes_spared_if_wrong(cls, settings: Algorithm1Settings, n: float) -> float:
        """Return the number of votes after the first ones, which a pair with a wrong class never casts."""
        return float(settings.pairs_taken(n) * settings.votes)

    def examples(self, trials: np.ndarray, stream: Stream) -> np.ndarray:
        """Return the index of the example in each trial's pair. `stream` is not used."""
        return np.asarray(self._cells(trials) % self.task.n)

    def weight_draw(self, trial: int) -> int:
        """Return the number of the weight draw in the trial's pair."""
        return int(self._cells(np.array(trial)) // self.task.n)

    def shard(self, number: int, shards: int) -> np.ndarray:
        """Return the numbers of the trials that job `number` runs, out of `shards` jobs.

        In a sample of the grid, all the trials of a weight draw go to one job, so that it is drawn only once.
        """
        if not self.is_sampled:
            return super().shard(number, shards)
        return np.flatnonzero(self._sampled_cells // self.task.n % shards == number)

    def _cells(self, trials: np.ndarray) -> np.ndarray:
        """Return each trial's flat index in the grid, which is its weight draw × n + its example."""
        return self._sampled_cells[trials] if self.is_sampled else trials

    @cached_property
    def _sampled_cells(self) -> np.ndarray:
        """Return the flat grid indices of the sampled pairs, which are drawn uniformly and with replacement.

        The indices are sorted, to keep the pairs of each weight draw together.
        """
        grid_size, stream = self.grid_size, self.task.stream
        return np.sort([stream.child("pair", i).below(grid_size) for i in range(self.total)])

    def run(self, trials: np.ndarray, labels: np.ndarray, count: CountVotes) -> np.ndarray:
        """Run Cohen's CERTIFY for a group of trials, and return (selected class, right votes) for each.

        `labels` are the true classes, and `count` casts votes. N₀ votes select a class, and N more are
        counted. The right votes are −1 after a wrong selection, and both are −1 if no radius is reachable.
        """
        rows = np.full((len(trials), 2), -1, np.int32)
        if any(self.reachable):
            rows[:, 0] = count(np.arange(len(trials)), self.settings.selection_votes).argmax(1)
        # A wrong selection is a loss whatever the other votes say, so those votes are not cast.
        right = np.flatnonzero(rows[:, 0] == labels)
        if len(right):
            rows[right, 1] = count(right, self.settings.votes)[np.arange(len(right)), labels[right]]
        return rows

    def losses(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return, for each radius, how many of these trials Cohen's CERTIFY fails, given `run`'s `rows`."""
        task, settings = self.task, self.settings
        return algorithm1_losses(rows[:, 1], settings.votes, task.sigma, task.radii, settings.vote_alpha)

    def lost(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return whether CERTIFY fails each trial (row) at each radius (column)."""
        return np.asarray(rows[:, 1:] < self._thresholds)

    def forward_passes(self, rows: np.ndarray) -> int:
        """Return how many noisy images were classified to get these `rows`, which `run` returned."""
        selections, estimates = np.count_nonzero(rows >= 0, axis=0).tolist()
        return int(selections * self.settings.selection_votes + estimates * self.settings.votes)

    @classmethod
    def deltas(cls, bound: Bound) -> dict[str, float]:
        """Return the paper's chances of failure δ, δ′ and δ″ by name, from the config's `bound` section."""
        sampling = bound.delta_sampling or 0.01
        return {"delta": bound.delta, "delta_sampling": sampling, "delta_votes": bound.delta_votes}

    def bounds(self, losses: list[int], kl: float, deltas: dict[str, float], simultaneous: bool) -> Bounds:
        """Return the PAC-Bayes bounds of the paper's Theorem 2, for these failed pairs at each radius.

        `kl` is the posterior's KL divergence from the prior, and `deltas` are δ, δ′ and δ″ by name. If
        `simultaneous`, each δ is divided among the radii, so that the bounds hold together.
        """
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
        """Return as JSON each radius's failed trials (`losses`), trials and α, and the weight draws' number.

        If the (weight draw, example) pairs were sampled, "grid" is the number of pairs that they came from.
        """
        sampled = {"grid": self.grid_size} if self.is_sampled else {}
        return super().summary(losses) | {"weight_draws": self.settings.weight_draws} | sampled
