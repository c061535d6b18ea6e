"""The plan of a sequential certificate, which is fixed before the first vote, and how trials follow it.

This is the schedule of "The certifier `sequential`" in docs/certificate.md. Trials leave `counts`: a row for
each trial, with its cumulative right votes at each look, and −1 at the looks that it did not take.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr

from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.ranges import check_count, check_per_radius, check_radii, check_sigma
from pacsmooth.stats.thresholds import MAX_VOTES, check_alpha, false_pass_chance

NOT_TAKEN = -1

Ints = NDArray[np.int64]
# Such a function takes some trials' positions in their group and a number of votes. It casts that many new
# votes for each of those trials, and returns how many were right for each.
CountRight = Callable[[Ints, int], ArrayLike]


@dataclass(frozen=True)
class Schedule:
    """A schedule says how many trials each radius gets, and when a trial passes a radius or gives up on it.

    `looks` are cumulative numbers of votes. The other tuples have one entry per radius, and the two tables
    one column per look. Trial i counts for radius r if i < trials[r]. It passes r if its cumulative right
    votes reach pass_at[r][j] at any look j, and stops voting for r's sake once they fall short of
    give_up_below[r][j]. alpha[r] limits the chance of a false pass. Soundness rests on `pass_at` alone,
    which `audit` checks.
    """

    sigma: float
    radii: tuple[float, ...]
    looks: tuple[int, ...]
    trials: tuple[int, ...]
    alpha: tuple[float, ...]
    pass_at: tuple[tuple[int, ...], ...]
    give_up_below: tuple[tuple[int, ...], ...]

    def __post_init__(self) -> None:
        """Raise InputError if a field is out of range, or if the fields' lengths do not fit together."""
        check_sigma(self.sigma)
        # The radii of `design_levels` are levels, which may be negative.
        check_radii([abs(radius) for radius in self.radii])
        tables = {"pass_at": self.pass_at, "give_up_below": self.give_up_below}
        check_per_radius(self.radii, trials=self.trials, alpha=self.alpha, **tables)
        for trials, alpha in zip(self.trials, self.alpha, strict=True):
            check_count("trials", trials, 1)
            check_alpha(alpha)
        check_count("The number of looks", len(self.looks), 1)
        for before, look in zip((0, *self.looks), self.looks, strict=False):
            check_count("A look", look, before + 1, MAX_VOTES)
        for name, table in tables.items():
            for row in table:
                if len(row) != len(self.looks):
                    raise InputError(f"A row of {name} has {len(row)} thresholds. Give one per look.")
                for threshold, look in zip(row, self.looks, strict=True):
                    check_count(f"A threshold in {name}", threshold, 0, look + 1)

    @property
    def total_trials(self) -> int:
        """Return the number of trials to run: the most that any radius takes, as the radii share trials."""
        return max(self.trials)

    @cached_property
    def reachable(self) -> tuple[bool, ...]:
        """Say, for each radius, whether any count can pass it. Otherwise it gets no votes and the bound 1."""
        return tuple(bool((row <= self.looks).any()) for row in self._pass_at)

    def run(self, trial_ids: ArrayLike, count_right: CountRight) -> NDArray[np.int32]:
        """Run the numbered trials' sequential tests, and return each one's right votes at each check.

        The counts are cumulative. A trial stops once it has passed or given up on each radius that uses it,
        and has −1 at the later checks.

        `count_right(positions, votes)` casts `votes` new votes for each of `trial_ids[positions]`, and
        returns how many were right. A trial keeps one example and one weight draw through all its checks.
        """
        return self.run_for_radii(self._counted_radii(trial_ids), count_right)

    def run_for_radii(self, wanted: NDArray[np.bool_], count_right: CountRight) -> NDArray[np.int32]:
        """Run trials' sequential tests, and return a row for each: its cumulative right votes at each check.

        `wanted` marks the radii (columns) that each trial (row) tries to pass. Once those are decided, its
        row holds −1. `count_right(positions, votes)` casts new votes for those rows, and says how many were
        right for each.
        """
        undecided = wanted & self.reachable
        counts = np.full((len(undecided), len(self.looks)), NOT_TAKEN, dtype=np.int32)
        positions, right, cast = np.arange(len(undecided)), np.zeros(len(undecided), dtype=np.int64), 0
        for j, look in enumerate(self.looks):
            if not (still_open := undecided.any(axis=1)).all():
                positions, right, undecided = positions[still_open], right[still_open], undecided[still_open]
            if len(positions) == 0:
                break
            right += _checked_right_votes(count_right(positions, look - cast), len(positions), look - cast)
            counts[positions, j], cast = right, look
            undecided &= (right[:, None] < self._pass_at[:, j]) & (
                right[:, None] >= self._give_up_below[:, j]
            )
        return counts

    def losses(self, trial_ids: ArrayLike, counts: ArrayLike) -> Ints:
        """Return, for each radius, how many of these trials count for the radius and did not pass it.

        `counts` are the trials' rows from `run`. The losses of shards add up, but their sum is valid only if
        it covers each of the `total_trials` exactly once.
        """
        counted, passed = self._counted_radii(trial_ids), self.passed(counts)
        if len(passed) != len(counted) or (np.diff(np.sort(trial_ids)) == 0).any():
            raise InputError(
                "Trial ids and rows of counts do not pair up. Give each trial once, with its row."
            )
        return np.asarray((counted & ~passed).sum(axis=0), dtype=np.int64)

    def passed(self, counts: ArrayLike) -> NDArray[np.bool_]:
        """Return whether each trial (row) passed each radius (column), given its running right votes."""
        by_look = np.ascontiguousarray(self._checked_counts(counts).T)
        return np.array([(by_look >= row[:, None]).any(axis=0) for row in self._pass_at]).T

    def clearly_lost(self, counts: ArrayLike) -> NDArray[np.bool_]:
        """Return whether each trial (row) failed each radius (column) with under Φ(R/σ) of its votes right.

        A trial that failed with a higher share may only have run out of votes.
        """
        rows = self._checked_counts(counts)
        votes = np.where(rows != NOT_TAKEN, self.looks, 0).max(axis=1)
        needed = votes[:, None] * ndtr(np.divide(self.radii, self.sigma))
        return np.asarray(~self.passed(rows) & (rows.max(axis=1).clip(0)[:, None] < needed))

    def forward_passes(self, counts: ArrayLike) -> int:
        """Return the total number of votes that were cast to get these rows of counts."""
        taken = self._checked_counts(counts) != NOT_TAKEN
        return int(taken.sum(axis=0) @ np.diff(self.looks, prepend=0))

    def audit(self) -> None:
        """Recompute each radius's chance of a false pass, and raise InputError if any exceeds its α."""
        for radius, alpha, thresholds in zip(self.radii, self.alpha, self.pass_at, strict=True):
            chance = false_pass_chance(radius / self.sigma, self.looks, thresholds)
            if not chance <= alpha:
                raise InputError(
                    f"At radius {radius} the thresholds pass falsely with chance {chance:.6g}, above "
                    f"alpha = {alpha}. No bound follows from this schedule: certify again."
                )

    def to_json(self) -> dict[str, Any]:
        """Return the schedule's fields by name, with lists in place of tuples."""
        return {name: _tuples_to_lists(value) for name, value in asdict(self).items()}

    @cached_property
    def _pass_at(self) -> NDArray[np.int32]:
        """Return the right votes that pass a test, by radius (row) and by interim check (column)."""
        return np.array(self.pass_at, dtype=np.int32)

    @cached_property
    def _give_up_below(self) -> NDArray[np.int32]:
        """Return the right votes below which a test gives up, by radius (row) and interim check (column)."""
        return np.array(self.give_up_below, dtype=np.int32)

    def _counted_radii(self, trial_ids: ArrayLike) -> NDArray[np.bool_]:
        """Return whether each trial (row) enters the bound at each radius (column)."""
        ids = np.asarray(trial_ids)
        if ids.ndim != 1 or not _are_integers_within(ids, 0, self.total_trials - 1):
            raise InputError(
                f"Bad trial ids. Give a list of whole numbers from 0 to {self.total_trials - 1}."
            )
        return np.asarray(ids[:, None] < self.trials)

    def _checked_counts(self, counts: ArrayLike) -> Ints:
        """Return `counts` as an array. Raise InputError unless this schedule could have given them.

        Each row holds one trial's cumulative right votes at each interim check, and −1 after it stopped.
        """
        rows = np.asarray(counts)
        if rows.shape[1:] != (len(self.looks),) or not _are_integers_within(rows, NOT_TAKEN, self.looks[-1]):
            raise InputError(
                f"Counts need one column for each of the {len(self.looks)} looks, and whole numbers from "
                f"−1 to {self.looks[-1]}. These belong to another schedule or are damaged: certify again."
            )
        taken, gained = rows != NOT_TAKEN, np.diff(rows, axis=1, prepend=0)
        faults = {
            "resumes after a look that it skipped": taken[:, 1:] & ~taken[:, :-1],
            "has a count that decreases": taken & (gained < 0),
            "has more right votes than votes": taken & (gained > np.diff(self.looks, prepend=0)),
        }
        for fault, where in faults.items():
            if where.any():
                raise InputError(f"Row {where.any(axis=1).argmax()} of the counts {fault}. Certify again.")
        return rows


def _checked_right_votes(answer: ArrayLike, trials: int, votes: int) -> Ints:
    """Return `answer` as an array. Raise InputError unless it holds `trials` integers from 0 to `votes`."""
    right = np.asarray(answer)
    if right.shape != (trials,) or not _are_integers_within(right, 0, votes):
        raise InputError(f"count_right must return {trials} whole numbers from 0 to {votes}, not {answer!r}.")
    return right.astype(np.int64, copy=False)


def _are_integers_within(values: NDArray[Any], least: int, most: int) -> bool:
    """Return whether all the values are integers from `least` to `most`. An empty array passes."""
    return values.size == 0 or (values.dtype.kind in "iu" and least <= values.min() and values.max() <= most)


def _tuples_to_lists(value: Any) -> Any:
    """Return the value with its nested tuples turned into nested lists."""
    return [_tuples_to_lists(item) for item in value] if isinstance(value, tuple) else value
