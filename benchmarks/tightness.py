"""Simulate how tight each certifier's bound is for the forward passes that it spends.

No network runs: a trial draws one of a list of known vote probabilities, and its votes are binomial. The
*tuned* design is the default rule of the certifier `sequential`. A *plain* design gives every radius the same
trials, alpha and limit on votes.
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

from pacsmooth.certifying.sequential import Sequential
from pacsmooth.runs.folder import open_run
from pacsmooth.stats.bounds import (
    algorithm1_bounds,
    algorithm1_thresholds,
    pac_bayes_bound,
    sequential_bounds,
)
from pacsmooth.stats.design import design, give_up_thresholds
from pacsmooth.stats.schedule import Schedule
from pacsmooth.stats.thresholds import pass_thresholds
from pacsmooth.steps.counts import StoredTrials

Floats = NDArray[np.float64]

SIGMA = 0.5
RADII = tuple(step / 10 for step in range(16))
DELTA = 0.01
PAPER_DRAWS, PAPER_SELECTION_VOTES, PAPER_VOTES, PAPER_ALPHA = 300, 100, 10_000, 0.001
# In the paper, the sample S has these sizes.
PAPER_SAMPLE_SIZES = {"mnist": 30_000, "cifar10": 15_000}
# A design beats the paper's certifier if its bound is lower by this much.
MARGIN = 0.02
# This many trials are simulated while a design is sought, and for the figures that are reported.
SEARCH_SIZE, FINAL_SIZE = 20_000, 300_000


@dataclass(frozen=True, eq=False)
class SimulatedPosterior:
    """A posterior as a certifier sees it: the chance of a right vote for each pair of weights and example.

    `n` is the size of the sample S, and `kl` is the posterior's KL divergence from the prior.
    """

    probabilities: Floats
    n: int
    kl: float = 10.0


@dataclass(frozen=True, eq=False)
class Outcome:
    """A certifier's expected bound at each of RADII, and its expected number of forward passes.

    `standard_error` is the simulation's error in the rate of losses. `settings` names the design in a table.
    """

    bound: Floats
    standard_error: Floats
    passes: float
    settings: str


@dataclass(frozen=True, eq=False)
class _TrialRates:
    """A schedule's simulated chance of a loss at each radius, its standard error, and the mean votes."""

    loss: Floats
    standard_error: Floats
    votes_per_trial: float


# A simulator takes a design's number of trials and a number of trials to simulate, and returns the outcome.
_Simulator = Callable[[int, int], Outcome]


def saving_rows(models: dict[str, SimulatedPosterior]) -> Iterator[tuple[str, ...]]:
    """Yield the header and rows of a table of the forward passes that sequential testing saves.

    A cell says how many times fewer passes than the paper's Algorithm 1 give a bound that is lower by MARGIN.
    """
    yield "Vote probabilities", "`algorithm1`, passes", "plain `sequential`", "tuned `sequential`"
    for name, model in models.items():
        passes = algorithm1_outcome(model).passes
        tuned_cell, plain_cell = (
            f"**{passes / outcome.passes:,.0f}×** fewer ({outcome.settings})"
            if outcome
            else "does not get there"
            for outcome in _cheapest_designs(model)
        )
        yield name, f"{passes:.2g}", plain_cell, tuned_cell


def slack_rows(models: dict[str, SimulatedPosterior]) -> Iterator[tuple[str, ...]]:
    """Yield the header and rows of a table of how loose sequential testing's bound is on a small budget.

    The budget is 1/1000 of the forward passes of the paper's Algorithm 1. A cell is the largest excess over
    the bound that an exactly known empirical loss would give.
    """
    yield "Vote probabilities", "Passes allowed", "plain `sequential`", "tuned `sequential`"
    for name, model in models.items():
        budget, exact_bound = algorithm1_outcome(model).passes / 1000, exact_loss_bound(model)
        tuned_cell, plain_cell = (
            f"**{slack(outcome, exact_bound):.4f}** ({outcome.settings})"
            for outcome in _tightest_designs(model, budget)
        )
        yield name, f"{budget:.2g}", plain_cell, tuned_cell


def read_vote_log(path: Path) -> Floats:
    """Estimate each image's chance of a right vote from a CSV file of the output of Cohen et al.'s CERTIFY.

    The file has the columns `radius` and `correct`, at σ = 0.5, N = 100,000 and α = 0.001. A radius is a
    confidence limit, so it is turned back into the share of votes that gave it. Wrong answers and abstentions
    only say p ≲ ½. They are spread evenly below ½, which makes many of them slow to reject.
    """
    radius, correct = np.loadtxt(path, delimiter=",", skiprows=1, unpack=True)
    probabilities = np.minimum(1.0, (binom.isf(0.001, 100_000, ndtr(radius / SIGMA)) + 1) / 100_000)
    wrong = np.flatnonzero(correct == 0)
    probabilities[wrong] = (np.arange(len(wrong)) + 0.5) / (2 * len(wrong))
    return np.asarray(probabilities, dtype=np.float64)


def read_run(folder: Path) -> SimulatedPosterior:
    """Return a model for simulation from a finished run's folder: its vote probabilities, sample size and KL.

    A vote probability is the chance of a right answer on a noisy copy of an example. Each (example, weight
    draw) that was tested at all radii gives its observed share. The process exits unless the run used the
    certifier `sequential` at σ = 0.5, and its training did not diverge.
    """
    store, run, certificate = open_run(folder)
    trials = StoredTrials.open(store, run.trials)
    certifier = trials.certifier
    if not isinstance(certifier, Sequential) or certificate.diverged or certificate.sigma != SIGMA:
        raise SystemExit(f"{folder} is not a finished sequential run at σ=0.5.")
    rows = np.concatenate([trials.rows(shard) for shard in trials.shards])
    counts = rows[rows[:, 0] < min(certifier.trials), 2:]
    votes = np.array(certifier.schedule.looks)[(counts >= 0).sum(axis=1) - 1]
    return SimulatedPosterior(counts.max(axis=1) / votes, certificate.n, certificate.kl or 0)


def exact_loss_bound(model: SimulatedPosterior) -> Floats:
    """Return the PAC-Bayes bound at each of RADII if the empirical robust loss were known, not estimated."""
    losses = [float(np.mean(model.probabilities <= ndtr(radius / SIGMA))) for radius in RADII]
    return np.array([pac_bayes_bound(loss, model.kl, model.n, DELTA) for loss in losses])


def slack(outcome: Outcome, exact_bound: Floats) -> float:
    """Return the most that the outcome's expected bound exceeds `exact_bound`, over the radii up to 1."""
    return float((outcome.bound - exact_bound)[np.array(RADII) <= 1].max())


def algorithm1_outcome(model: SimulatedPosterior, draws: int = PAPER_DRAWS) -> Outcome:
    """Return the bound and the forward passes of the paper's Algorithm 1 with this many weight draws.

    The bound is taken at the expected count of losses, which barely varies over draws × n pairs.
    """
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
    passes = pairs * (PAPER_SELECTION_VOTES + PAPER_VOTES)
    return Outcome(np.array(bounds.bound), np.zeros(len(RADII)), passes, f"m={draws}")


def simulate_schedule(model: SimulatedPosterior, schedule: Schedule, simulated_trials: int) -> Outcome:
    """Return the expected bound at each radius and the expected forward passes of a sequential test.

    `schedule` has the test's numbers of trials and its stopping rules. A trial tests one example, with
    binomial votes at one of `model.probabilities`. About `simulated_trials` are simulated to estimate the
    means.
    """
    return _expected_outcome(model, schedule, _simulate_rates(model, schedule, simulated_trials))


def simulate_tuned(model: SimulatedPosterior, trials: int, simulated_trials: int) -> Outcome:
    """Return the expected bound and forward passes of the default sequential test of `trials` examples.

    About `simulated_trials` examples are simulated, with binomial votes, to estimate these means.
    """
    return simulate_schedule(model, design(SIGMA, RADII, trials), simulated_trials)


def _cheapest_designs(model: SimulatedPosterior) -> tuple[Outcome | None, Outcome | None]:
    """Return the outcomes of two sequential tests at about the fewest passes that beat Algorithm 1 by MARGIN.

    The first is the default test, which varies only its number of trials. The second treats all radii alike,
    and its alpha and limit on votes are picked for this very model, with hindsight. A test's bound must beat
    that of the paper's Algorithm 1 at every radius, by two standard errors, in a fresh and larger simulation
    than the search's. None stands for a test that does not.
    """
    goal = algorithm1_outcome(model).bound - MARGIN

    def fewest_trials(simulate: _Simulator) -> int:
        """Return about the fewest trials, from 100 to 6,400, whose simulated bound never exceeds `goal`."""
        return _bisect(lambda trials: bool((simulate(trials, SEARCH_SIZE).bound <= goal).all()), 100, 6400)[1]

    def passes_if_goal_met(simulate: _Simulator, trials: int) -> float:
        """Return the forward passes of `trials` trials, or infinity if a simulated bound exceeds `goal`."""
        outcome = simulate(trials, SEARCH_SIZE)
        return outcome.passes if (outcome.bound <= goal).all() else math.inf

    def confirm(simulate: _Simulator, trials: int) -> Outcome | None:
        """Return the first outcome whose bound is two standard errors below `goal` at all radii, or None.

        It simulates `trials` trials, and then raises them by 3% up to five times.
        """
        outcomes = (simulate(round(trials * 1.03**step), FINAL_SIZE) for step in range(6))
        return next((each for each in outcomes if (each.bound + 2 * each.standard_error <= goal).all()), None)

    plain_designs = [
        (simulate, fewest_trials(simulate))
        for simulate in _plain_simulators(model, (0.005, 0.01, 0.02, 0.04, 0.08), (4096, 8192, 16384))
    ]
    best_plain = min(plain_designs, key=lambda candidate: passes_if_goal_met(*candidate))
    simulate_default = partial(simulate_tuned, model)
    return confirm(simulate_default, fewest_trials(simulate_default)), confirm(*best_plain)


def _tightest_designs(model: SimulatedPosterior, budget: float) -> tuple[Outcome, Outcome]:
    """Return the expected bounds and costs of two sequential tests that spend up to `budget` forward passes.

    The first is the default test. The second treats all radii alike, with the alpha and limit on votes whose
    bound exceeds least the one that an exactly known empirical loss would give.
    """
    exact_bound = exact_loss_bound(model)

    def within_budget(simulate: _Simulator, trials: int) -> Outcome:
        """Lower the trials until the design's expected passes fit the budget, and return that outcome."""
        while (outcome := simulate(trials, FINAL_SIZE // 3)).passes > budget and trials > 1:
            trials = int(trials * 0.99 * budget / outcome.passes) or 1
        return outcome

    def affordable_trials(simulate: _Simulator) -> int:
        """Return how many trials fit in `budget` forward passes by their simulated cost, but at least 1."""
        return max(1, int(budget / simulate(1, SEARCH_SIZE).passes))

    best_plain = min(
        _plain_simulators(model, (0.00125, 0.0025, 0.005, 0.01, 0.02), (16384, 32768, 65536)),
        key=lambda simulate: slack(simulate(affordable_trials(simulate), SEARCH_SIZE), exact_bound),
    )
    trials = _bisect(lambda trials: simulate_tuned(model, trials, SEARCH_SIZE).passes > budget, 100, 400_000)[
        0
    ]
    tuned_outcome = within_budget(partial(simulate_tuned, model), trials)
    return tuned_outcome, within_budget(best_plain, affordable_trials(best_plain))


def _plain_simulators(
    model: SimulatedPosterior, alphas: tuple[float, ...], vote_limits: tuple[int, ...]
) -> Iterator[_Simulator]:
    """Yield a simulator of a sequential test that treats all radii alike, for each alpha and limit on votes.

    It maps (the test's trials, trials to simulate) to the expected bound and forward passes. A trial's chance
    of a loss and its cost do not depend on the number of trials, so they are simulated once and kept.
    """

    @cache
    def schedule_and_rates(
        alpha: float, max_votes: int, simulated_trials: int
    ) -> tuple[Schedule, _TrialRates]:
        """Return the baseline's stopping rules for one example, and their simulated loss rates and votes.

        `alpha` is the chance of wrongly certifying the example, and `max_votes` the most noisy copies to
        classify.
        """
        schedule = _plain_schedule(alpha, max_votes)
        return schedule, _simulate_rates(model, schedule, simulated_trials)

    def simulate(alpha: float, max_votes: int, trials: int, simulated_trials: int) -> Outcome:
        """Return the expected bound and forward passes of the baseline sequential test of `trials` examples.

        Each gets up to `max_votes` noisy copies, and is wrongly certified with chance at most `alpha`. About
        `simulated_trials` examples are simulated to estimate the means.
        """
        schedule, rates = schedule_and_rates(alpha, max_votes, simulated_trials)
        outcome = _expected_outcome(model, replace(schedule, trials=(trials,) * len(RADII)), rates)
        return replace(outcome, settings=f"T={trials}, α={alpha}, N={max_votes}")

    return (partial(simulate, alpha, max_votes) for alpha, max_votes in product(alphas, vote_limits))


def _plain_schedule(alpha: float, max_votes: int) -> Schedule:
    """Return the stopping rules of a baseline sequential test of one example, for each of RADII.

    The test counts the right answers after 32, 64, … up to `max_votes` noisy copies, and spends an equal part
    of `alpha`, the chance of wrongly certifying, each time. It gives up by the default test's rule.
    """
    looks = [32 << power for power in range((max_votes // 32).bit_length())]
    alpha_spent = [alpha * (j + 1) / len(looks) for j in range(len(looks))]
    pass_at = tuple(tuple(pass_thresholds(radius / SIGMA, looks, alpha_spent)) for radius in RADII)
    give_up = tuple(tuple(give_up_thresholds(looks, row[-1])) for row in pass_at)
    return Schedule(SIGMA, RADII, tuple(looks), (1,) * len(RADII), (alpha,) * len(RADII), pass_at, give_up)


def _simulate_rates(model: SimulatedPosterior, schedule: Schedule, simulated_trials: int) -> _TrialRates:
    """Estimate a sequential test's chance of not certifying an example at each radius, and its mean votes.

    Votes are binomial at `model.probabilities`. Radii may have different numbers of trials, so each tier of
    trials that count for the same radii is simulated apart, on about `simulated_trials` trials that are whole
    copies of the probabilities.
    """
    rng, trials = np.random.default_rng(simulated_trials), np.array(schedule.trials)
    batches = 10 if simulated_trials >= 10 * len(model.probabilities) else 2
    batch = np.tile(model.probabilities, math.ceil(simulated_trials / batches / len(model.probabilities)))
    ids, tiers = np.arange(1, len(batch) + 1), np.unique(trials)
    losses, votes = np.zeros((batches, len(trials))), 0.0
    for tier, weight in zip(tiers, np.diff(tiers, prepend=0) / len(batch), strict=True):
        # Ids start at 1, so a radius that is left with one trial has no part in this tier.
        of_tier = replace(schedule, trials=tuple(np.where(trials >= tier, len(batch) + 1, 1).tolist()))
        for batch_losses in losses:
            counts = of_tier.run(ids, lambda positions, new_votes: rng.binomial(new_votes, batch[positions]))
            batch_losses += weight * of_tier.losses(ids, counts)
            votes += weight * of_tier.forward_passes(counts) / batches
    rates = np.minimum(1.0, losses / trials)
    standard_error = rates.std(axis=0, ddof=1) / math.sqrt(batches)
    return _TrialRates(rates.mean(axis=0), standard_error, votes / schedule.total_trials)


def _expected_outcome(model: SimulatedPosterior, schedule: Schedule, rates: _TrialRates) -> Outcome:
    """Turn a schedule's simulated rates of losses and votes into its expected bound and forward passes."""
    per_radius = zip(schedule.trials, schedule.alpha, rates.loss, strict=True)
    bound = np.array([_expected_bound(model, *arguments) for arguments in per_radius])
    passes = rates.votes_per_trial * schedule.total_trials
    return Outcome(bound, rates.standard_error, passes, f"T={schedule.total_trials}")


def _expected_bound(model: SimulatedPosterior, trials: int, alpha: float, loss_rate: float) -> float:
    """Return the expected risk bound at one radius, if Binomial(trials, loss_rate) examples go uncertified.

    `alpha` is the chance of wrongly certifying one, and `model` gives the KL and the sample size. The bound
    is computed at a few of the counts, and a spline gives the others.
    """
    mean, spread = trials * loss_rate, 3 + 5 * math.sqrt(trials * loss_rate * (1 - loss_rate))
    counts = np.arange(max(0, int(mean - spread)), min(trials, int(mean + spread)) + 1)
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
    chances = binom.pmf(counts, trials, loss_rate)
    return float(np.average(CubicSpline(knots, bounds.bound)(counts), weights=chances))


def _bisect(is_enough: Callable[[int], bool], low: int, high: int) -> tuple[int, int]:
    """Narrow `low` and `high` to two numbers, about 3% apart, between which `is_enough` turns true."""
    while high > 1.035 * low:
        middle = round(math.sqrt(low * high))
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return low, high
