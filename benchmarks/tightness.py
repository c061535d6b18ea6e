"""How tight each certifier is for the forward passes it spends, on known vote probabilities.

No network runs: a trial draws one of the vote probabilities, and its votes are binomial.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.special import bdtrc, ndtr
from scipy.stats import binom

from pacsmooth.stats.bounds import (
    algorithm1_bounds,
    algorithm1_thresholds,
    pac_bayes_bound,
    sequential_bounds,
)
from pacsmooth.stats.design import design, give_up_thresholds
from pacsmooth.stats.schedule import Schedule
from pacsmooth.stats.thresholds import pass_thresholds

Floats = NDArray[np.float64]

SIGMA = 0.5
RADII = tuple(step / 10 for step in range(16))
UP_TO_ONE = np.array(RADII) <= 1
DELTA = 0.01
PAPER_DRAWS, PAPER_SELECTION, PAPER_VOTES, PAPER_ALPHA = 300, 100, 10_000, 0.001
VOTE_LOGS = {"mnist": 30_000, "cifar10": 15_000}  # the size of S in the paper
MARGIN = 0.02
SEARCH_SIZE, FINAL_SIZE = 20_000, 300_000  # simulated trials


@dataclass(frozen=True, eq=False)
class Model:
    """A posterior as a certifier sees it: the vote probabilities of its (weights, example) pairs."""

    probabilities: Floats
    n: int
    kl: float = 10.0


@dataclass(frozen=True, eq=False)
class Outcome:
    """The expected bound at each of RADII, its Monte-Carlo standard error, and the expected cost."""

    bound: Floats
    error: Floats
    passes: float
    settings: str


@dataclass(frozen=True, eq=False)
class Rates:
    """A schedule's chance of a loss at each radius, with its standard error, and its votes per trial."""

    loss: Floats
    error: Floats
    votes: float


# From a number of trials and a size of simulation to a design's outcome.
Build = Callable[[int, int], Outcome]


def read_vote_log(path: Path) -> Floats:
    """Vote probabilities from CERTIFY's output at σ = 0.5, N = 100,000 and α = 0.001 (radius, correct).

    A radius is a confidence limit, so it is turned back into the share of votes that gave it. Wrong answers
    and abstentions only say p ≲ ½; they are spread evenly below ½, which makes many of them slow to reject.
    """
    radius, correct = np.loadtxt(path, delimiter=",", skiprows=1, unpack=True)
    probabilities = np.minimum(1.0, (binom.isf(0.001, 100_000, ndtr(radius / SIGMA)) + 1) / 100_000)
    wrong = np.flatnonzero(correct == 0)
    probabilities[wrong] = (np.arange(len(wrong)) + 0.5) / (2 * len(wrong))
    return np.asarray(probabilities, dtype=np.float64)


def limit(model: Model) -> Floats:
    """The bound if the robust loss on the sample were known exactly."""
    losses = [float(np.mean(model.probabilities <= ndtr(radius / SIGMA))) for radius in RADII]
    return np.array([pac_bayes_bound(loss, model.kl, model.n, DELTA) for loss in losses])


def algorithm1(model: Model, draws: int = PAPER_DRAWS) -> Outcome:
    """The paper's certifier, at its expected count of losses: over draws × n pairs it barely varies."""
    thresholds = algorithm1_thresholds(PAPER_VOTES, SIGMA, RADII, PAPER_ALPHA)
    # The selection phase is taken to be always right, which favours this baseline.
    rates = [1 - bdtrc(threshold - 1, PAPER_VOTES, model.probabilities).mean() for threshold in thresholds]
    pairs = draws * model.n
    bounds = algorithm1_bounds(
        losses=[round(rate * pairs) for rate in rates],
        draws=draws,
        n=model.n,
        alpha=PAPER_ALPHA,
        kl=model.kl,
        delta=DELTA,
        delta_sampling=DELTA,
        delta_votes=DELTA,
        radii=RADII,
        simultaneous=False,
    )
    passes = pairs * (PAPER_SELECTION + PAPER_VOTES)
    return Outcome(np.array(bounds.bound), np.zeros(len(RADII)), passes, f"m={draws}")


def sequential(model: Model, schedule: Schedule, size: int = FINAL_SIZE) -> Outcome:
    """Any schedule's expected bound and cost, over the choice of examples as well as the votes."""
    return _outcome(model, schedule, _simulate(model, schedule, size))


def tuned(model: Model, trials: int, size: int = FINAL_SIZE) -> Outcome:
    return sequential(model, design(SIGMA, RADII, trials), size)


def plain_schedule(trials: int, alpha: float, cap: int) -> Schedule:
    """The baseline: all trials for all radii, looks that double from 32, alpha spent evenly over them.

    It borrows the tuned design's rule for giving up.
    """
    looks = [32 << power for power in range((cap // 32).bit_length())]
    spent = [alpha * (j + 1) / len(looks) for j in range(len(looks))]
    pass_at = tuple(tuple(pass_thresholds(radius / SIGMA, looks, spent)) for radius in RADII)
    give_up = tuple(tuple(give_up_thresholds(looks, row[-1])) for row in pass_at)
    return Schedule(
        SIGMA, RADII, tuple(looks), (trials,) * len(RADII), (alpha,) * len(RADII), pass_at, give_up
    )


def cheapest(model: Model) -> tuple[Outcome | None, Outcome | None]:
    """The tuned and the best plain design, at about the fewest passes that beat the paper by MARGIN.

    They must do so at every radius, by two standard errors, in a fresh and larger simulation than the
    search's. None stands for a design that does not. The plain design's alpha and cap are picked for this
    very model, with hindsight; the tuned design varies only its trials.
    """
    goal = algorithm1(model).bound - MARGIN

    def meets(outcome: Outcome) -> bool:
        return bool((outcome.bound + 2 * outcome.error <= goal).all())

    def confirm(build: Build, trials: int) -> Outcome | None:
        outcomes = (build(round(trials * 1.03**step), FINAL_SIZE) for step in range(6))
        return next(filter(meets, outcomes), None)

    def fewest(build: Build) -> int:
        return _bisect(lambda trials: bool((build(trials, SEARCH_SIZE).bound <= goal).all()), 100, 6400)[1]

    def cost(build: Build, trials: int) -> float:
        outcome = build(trials, SEARCH_SIZE)
        return outcome.passes if (outcome.bound <= goal).all() else math.inf

    plain = [
        (build, fewest(build))
        for build in _plain_designs(model, (0.005, 0.01, 0.02, 0.04, 0.08), (4096, 8192, 16384))
    ]
    best = min(plain, key=lambda candidate: cost(*candidate))
    return confirm(partial(tuned, model), fewest(partial(tuned, model))), confirm(*best)


def tightest(model: Model, passes: float) -> tuple[Outcome, Outcome]:
    """The tuned design within a budget of passes, and the plain one with the least slack up to R = 1."""
    floor = limit(model)

    def spend(build: Build, trials: int) -> Outcome:
        while (outcome := build(trials, FINAL_SIZE // 3)).passes > passes and trials > 1:
            trials = int(trials * 0.99 * passes / outcome.passes) or 1
        return outcome

    def affordable(build: Build) -> int:
        return max(1, int(passes / build(1, SEARCH_SIZE).passes))

    builds = _plain_designs(model, (0.00125, 0.0025, 0.005, 0.01, 0.02), (16384, 32768, 65536))
    best = min(builds, key=lambda build: slack(build(affordable(build), SEARCH_SIZE), floor))
    trials = _bisect(lambda trials: tuned(model, trials, SEARCH_SIZE).passes > passes, 100, 400_000)[0]
    return spend(partial(tuned, model), trials), spend(best, affordable(best))


def slack(outcome: Outcome, floor: Floats) -> float:
    """The most that the expected bound exceeds the limit, over the radii up to 1."""
    return float((outcome.bound - floor)[UP_TO_ONE].max())


def _plain_designs(model: Model, alphas: tuple[float, ...], caps: tuple[int, ...]) -> Iterator[Build]:
    """Functions like `tuned`, one per plain design. Its rates do not depend on the number of trials."""

    @cache
    def simulate(alpha: float, cap: int, size: int) -> tuple[Schedule, Rates]:
        schedule = plain_schedule(1, alpha, cap)
        return schedule, _simulate(model, schedule, size)

    def build(alpha: float, cap: int, trials: int, size: int) -> Outcome:
        schedule, rates = simulate(alpha, cap, size)
        outcome = _outcome(model, replace(schedule, trials=(trials,) * len(RADII)), rates)
        return replace(outcome, settings=f"T={trials}, α={alpha}, N={cap}")

    return (partial(build, alpha, cap) for alpha, cap in product(alphas, caps))


def _simulate(model: Model, schedule: Schedule, size: int) -> Rates:
    """Run each tier of trials (those that count for the same radii) on whole copies of the probabilities."""
    rng, trials = np.random.default_rng(size), np.array(schedule.trials)
    batches = 10 if size >= 10 * len(model.probabilities) else 2
    batch = np.tile(model.probabilities, math.ceil(size / batches / len(model.probabilities)))
    ids, tiers = np.arange(1, len(batch) + 1), np.unique(trials)
    losses, votes = np.zeros((batches, len(trials))), 0.0
    for tier, weight in zip(tiers, np.diff(tiers, prepend=0) / len(batch), strict=True):
        # Ids start at 1, so a radius left with one trial sits this tier out.
        stretched = replace(schedule, trials=tuple(np.where(trials >= tier, len(batch) + 1, 1).tolist()))
        for row in losses:
            counts = stretched.run(ids, lambda positions, new: rng.binomial(new, batch[positions]))
            row += weight * stretched.losses(ids, counts)
            votes += weight * stretched.forward_passes(counts) / batches
    rates = np.minimum(1.0, losses / trials)
    error = rates.std(axis=0, ddof=1) / math.sqrt(batches)
    return Rates(rates.mean(axis=0), error, votes / schedule.total_trials)


def _outcome(model: Model, schedule: Schedule, rates: Rates) -> Outcome:
    per_radius = zip(schedule.trials, schedule.alpha, rates.loss, strict=True)
    bound = np.array([_expected_bound(model, *arguments) for arguments in per_radius])
    return Outcome(bound, rates.error, rates.votes * schedule.total_trials, f"T={schedule.total_trials}")


def _expected_bound(model: Model, trials: int, alpha: float, rate: float) -> float:
    """The mean of the bound over a binomial count of losses, through a spline on a few of the counts."""
    mean, reach = trials * rate, 3 + 5 * math.sqrt(trials * rate * (1 - rate))
    counts = np.arange(max(0, int(mean - reach)), min(trials, int(mean + reach)) + 1)
    knots = np.unique(np.linspace(counts[0], counts[-1], 7).astype(np.int64))
    bounds = sequential_bounds(
        losses=knots,
        trials=[trials] * len(knots),
        alpha=[alpha] * len(knots),
        kl=model.kl,
        n=model.n,
        delta=DELTA,
        delta_sampling=2 * DELTA,
        radii=[0.0] * len(knots),
        simultaneous=False,
    )
    return float(
        np.average(CubicSpline(knots, bounds.bound)(counts), weights=binom.pmf(counts, trials, rate))
    )


def _bisect(enough: Callable[[int], bool], low: int, high: int) -> tuple[int, int]:
    """Two numbers of trials, about 3% apart, between which `enough` turns true."""
    while high > 1.035 * low:
        middle = round(math.sqrt(low * high))
        low, high = (low, middle) if enough(middle) else (middle, high)
    return low, high
