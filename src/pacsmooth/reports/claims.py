"""The claims that the paper draws from its figures, each as a rule on their curves.

A rule's function returns its checks, and `CLAIMS` states each rule exactly.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product

import pandas as pd

from pacsmooth.reports.verdicts import (
    Check,
    Condition,
    RadiusRange,
    ResultsByFigure,
    RunCurve,
    check_mean,
    deciding_check,
)

# Guessing among ten classes errs this often.
VACUOUS = 0.9
# The paper's "drastically" and "fail to provide reasonable certificates" are taken to mean this margin.
DRASTIC = 0.1
# The paper's "barely", "roughly" and "not significantly" are taken to allow this margin.
ROUGHLY = 0.05

SIGMAS, TRAINING_RADII = (0.25, 0.5), (0, 0.5, 1)
# Margins are judged at small radii, since all bounds crowd towards 1 at large ones.
CLEAN, WEAK, SMALL = RadiusRange(0, 0), RadiusRange(0, 0.1), RadiusRange(0, 0.5)
LARGE, COLLAPSE, ALL = RadiusRange(0.5), RadiusRange(0.7), RadiusRange()

# These are the runs of Figures 1 and 2, with and without adversarial training.
ADVERSARIAL = {
    number: RunCurve(f"fig{number}", {"train.radius": Condition("above 0", lambda radius: radius > 0)})
    for number in (1, 2)
}
PLAIN = {number: RunCurve(f"fig{number}", {"train.radius": 0}) for number in (1, 2)}
MAIN_RUNS = {
    f"Figure {number}, {training} adversarial training": runs[number]
    for number in (1, 2)
    for training, runs in (("with", ADVERSARIAL), ("without", PLAIN))
}
RANDOM, LEARNED = (RunCurve("fig4", {"prior.kind": kind}) for kind in ("random", "learned"))


@dataclass(frozen=True)
class PaperClaim:
    """One claim of the paper: its statement, its figures' numbers, and its rule in words and as code."""

    statement: str
    figures: str
    rule: str
    checks: Callable[[ResultsByFigure], list[Check]]


def bounds_are_not_vacuous(figures: ResultsByFigure) -> list[Check]:
    """Return checks that the mean bound of each run in Figures 1 and 2 is below the error of guessing."""
    return [
        check_mean(figures, name, ALL, run, above=-math.inf, below=VACUOUS) for name, run in MAIN_RUNS.items()
    ]


def bound_is_close_to_the_test_curve(figures: ResultsByFigure) -> list[Check]:
    """Return checks that each bound in the paper's Figures 1 and 2 is near the loss on the test set.

    Each run is checked on its mean over the small radii, and over the large ones.
    """
    return [
        _check_close(figures, f"{name}, bound minus test curve", radii, run, run.with_curve("test"))
        for (name, run), radii in product(MAIN_RUNS.items(), (SMALL, LARGE))
    ]


def adversarial_training_helps(figures: ResultsByFigure) -> list[Check]:
    """Return checks that adversarial training lowers the bound at large radii, in Figures 1 and 2."""
    what = "Figure {}, without minus with adversarial training"
    return [check_mean(figures, what.format(each), LARGE, PLAIN[each], ADVERSARIAL[each]) for each in (1, 2)]


def adversarial_training_keeps_the_gap(figures: ResultsByFigure) -> list[Check]:
    """Return checks that adversarial training hardly changes the gap, in the paper's Figures 1 and 2.

    The gap is what the PAC-Bayes bound adds, for the KL, to the loss on the examples that it is computed on.
    """
    what = "Figure {}, the gap with minus without adversarial training"
    return [
        _check_close(
            figures,
            what.format(each),
            SMALL,
            ADVERSARIAL[each].with_curve("gap"),
            PLAIN[each].with_curve("gap"),
        )
        for each in (1, 2)
    ]


def deeper_network_keeps_the_gap(figures: ResultsByFigure) -> list[Check]:
    """Return checks that the gap is about the same for the paper's Figure 2 (a deeper network) as Figure 1.

    The gap is what the PAC-Bayes bound adds, for the KL, to the loss on the examples that it is computed on.
    """
    what = "The gap in Figure 2 minus Figure 1, {} adversarial training"
    return [
        _check_close(
            figures, what.format(training), SMALL, runs[2].with_curve("gap"), runs[1].with_curve("gap")
        )
        for training, runs in (("with", ADVERSARIAL), ("without", PLAIN))
    ]


def smoothing_beats_pgd_error(figures: ResultsByFigure) -> list[Check]:
    """Return checks that at large radii the unsmoothed PGD error exceeds the smoothed loss, in Figure 3."""
    what = "PGD error minus certified loss at training radius {}"
    runs = {radius: RunCurve("fig3", {"train.radius": radius}) for radius in TRAINING_RADII}
    return [
        check_mean(figures, what.format(radius), LARGE, run.with_curve("pgd"), run.with_curve("empirical"))
        for radius, run in runs.items()
    ]


def learned_prior_helps(figures: ResultsByFigure) -> list[Check]:
    """Return the check that a learned prior gives a smaller mean bound than a random one, in Figure 4."""
    return [check_mean(figures, "Random minus learned prior", ALL, RANDOM, LEARNED)]


def learned_prior_lowers_gap_and_loss(figures: ResultsByFigure) -> list[Check]:
    """Return checks that a learned prior gives a lower gap and empirical loss than a random one, in Figure 4.

    The gap is what the PAC-Bayes bound adds, for the KL, to the loss on the examples that it is computed on.
    """
    what = "The {}, random minus learned prior"
    return [
        check_mean(figures, what.format("gap"), ALL, RANDOM.with_curve("gap"), LEARNED.with_curve("gap")),
        check_mean(
            figures,
            what.format("empirical loss"),
            ALL,
            RANDOM.with_curve("empirical"),
            LEARNED.with_curve("empirical"),
        ),
    ]


def stronger_attack_trades_small_radii_for_large(figures: ResultsByFigure) -> list[Check]:
    """Return checks that a strong attack in training lowers the bound at large R and raises it at small R."""
    checks = []
    for sigma in SIGMAS:
        plain, strong = _swept_run("fig5", sigma, 0), _swept_run("fig5", sigma, 1)
        checks += [
            check_mean(figures, f"Training radius 0 minus 1 at σ = {sigma}", LARGE, plain, strong),
            check_mean(figures, f"Training radius 1 minus 0 at σ = {sigma}", WEAK, strong, plain),
        ]
    return checks


def small_sigma_helps_at_small_radii(figures: ResultsByFigure) -> list[Check]:
    """Return checks that σ = 0.25 gives a smaller bound than σ = 0.5 at the smallest radii, in Figure 5."""
    what = "σ = 0.5 minus σ = 0.25 at training radius {}"
    return [
        check_mean(
            figures,
            what.format(radius),
            WEAK,
            _swept_run("fig5", 0.5, radius),
            _swept_run("fig5", 0.25, radius),
        )
        for radius in TRAINING_RADII
    ]


def small_sigma_collapses(figures: ResultsByFigure) -> list[Check]:
    """Return checks that at the largest radii the bound at σ = 0.25 is vacuous, and above that at σ = 0.5."""
    checks = []
    for radius in TRAINING_RADII:
        where, small = f"at training radius {radius}", _swept_run("fig5", 0.25, radius)
        checks += [
            check_mean(figures, f"σ = 0.25 {where}", COLLAPSE, small, above=VACUOUS),
            check_mean(
                figures, f"σ = 0.25 minus σ = 0.5 {where}", COLLAPSE, small, _swept_run("fig5", 0.5, radius)
            ),
        ]
    return checks


def no_kl_lowers_the_loss(figures: ResultsByFigure) -> list[Check]:
    """Return checks that training without the KL term lowers the empirical loss, in Figures 5 and 6."""
    what = "The empirical loss with minus without KL {}"
    return [
        check_mean(
            figures,
            what.format(where),
            SMALL,
            with_kl.with_curve("empirical"),
            without.with_curve("empirical"),
        )
        for where, without, with_kl in _without_and_with_kl()
    ]


def no_kl_widens_the_gap(figures: ResultsByFigure) -> list[Check]:
    """Return checks of the paper's claim that training without the KL term drastically widens the gap.

    The gap is what the PAC-Bayes bound adds, for the KL, to the loss on the examples that it is computed on.
    """
    what = "The gap without minus with KL {}"
    return [
        check_mean(
            figures,
            what.format(where),
            SMALL,
            without.with_curve("gap"),
            with_kl.with_curve("gap"),
            above=DRASTIC,
        )
        for where, without, with_kl in _without_and_with_kl()
    ]


def no_kl_is_vacuous(figures: ResultsByFigure) -> list[Check]:
    """Return checks that without the KL term the bound at R = 0 is vacuous, and above the bound with it."""
    checks = []
    for where, without, with_kl in _without_and_with_kl():
        checks += [
            check_mean(figures, f"Without KL {where}", CLEAN, without, above=VACUOUS),
            check_mean(figures, f"Without minus with KL {where}", CLEAN, without, with_kl),
        ]
    return checks


def training_needs_smoothing(figures: ResultsByFigure) -> list[Check]:
    """Return checks that training without noise raises the bound at small radii, in Figures 5 and 7."""
    return [
        check_mean(
            figures,
            f"Trained without minus with noise at training radius {radius}",
            SMALL,
            _swept_run("fig7", 0.25, radius),
            _swept_run("fig5", 0.25, radius),
            above=0 if radius else DRASTIC,
        )
        for radius in TRAINING_RADII
    ]


def dropout_near_a_fifth_is_best(figures: ResultsByFigure) -> list[Check]:
    """Return checks that dropout 0.2 has a smaller bound than 0 and 0.5, and 0.1 and 0.3 hardly beat it."""
    margins = {0: 0, 0.1: -ROUGHLY, 0.3: -ROUGHLY, 0.5: 0}
    return _check_against_best(figures, "fig8", "prior.dropout", "Dropout", 0.2, margins)


def wide_prior_fails(figures: ResultsByFigure) -> list[Check]:
    """Return checks that wider priors than std 0.01 raise the bound, and 0.03 drastically, in Figure 9."""
    return _check_against_best(figures, "fig9", "prior.std", "s₀ =", 0.01, {0.02: 0, 0.03: DRASTIC})


def narrow_prior_changes_nothing(figures: ResultsByFigure) -> list[Check]:
    """Return the check that prior stds of 0.005 and 0.01 give about the same bound, in Figure 9."""
    narrow, best = (RunCurve("fig9", {"prior.std": std}) for std in (0.005, 0.01))
    return [_check_close(figures, "s₀ = 0.005 minus 0.01", SMALL, narrow, best)]


def _check_close(
    figures: ResultsByFigure, description: str, radii: RadiusRange, run: RunCurve, minus: RunCurve
) -> Check:
    """Return the check that the means of the curves `run` and `minus` over `radii` differ by under `ROUGHLY`.

    The curves are looked up in `figures`, and `description` labels the check in the report.
    """
    return check_mean(figures, description, radii, run, minus, above=-ROUGHLY, below=ROUGHLY)


def _without_and_with_kl() -> Iterator[tuple[str, RunCurve, RunCurve]]:
    """Yield (a description, the run without the KL term, the run with it) for each σ and training radius."""
    for sigma, radius in product(SIGMAS, TRAINING_RADII):
        where = f"at σ = {sigma} and training radius {radius}"
        yield where, _swept_run("fig6", sigma, radius), _swept_run("fig5", sigma, radius)


def _swept_run(figure: str, sigma: float, radius: float) -> RunCurve:
    """Return a reference to the bound of the figure's run with this σ and adversarial training radius."""
    return RunCurve(figure, {"sigma": sigma, "train.radius": radius})


def _check_against_best(
    figures: ResultsByFigure, figure: str, key: str, label: str, best: float, margins: dict[float, float]
) -> list[Check]:
    """Return checks that other values of the setting `key` give a higher bound than its value `best` does.

    `margins` maps each other value to the excess that its mean bound over small radii must pass, which may be
    negative. The runs are those of `figures[figure]`, and `label` is the setting's printed name.
    """
    runs = {value: RunCurve(figure, {key: value}) for value in (best, *margins)}
    return [
        check_mean(figures, f"{label} {value} minus {best}", SMALL, runs[value], runs[best], above=margin)
        for value, margin in margins.items()
    ]


CLAIMS = (
    PaperClaim(
        "The bounds are not vacuous",
        "1, 2",
        f"In all four panels, the mean bound over all radii is below {VACUOUS}.",
        bounds_are_not_vacuous,
    ),
    PaperClaim(
        "The bound lies close to the test curve",
        "1, 2",
        f"In all four panels, the means of the two differ by less than {ROUGHLY}, over {SMALL} and over "
        f"{LARGE}.",
        bound_is_close_to_the_test_curve,
    ),
    PaperClaim(
        "Adversarial training helps",
        "1, 2",
        f"In both figures, the mean bound over {LARGE} is lower with adversarial training.",
        adversarial_training_helps,
    ),
    PaperClaim(
        "Adversarial training does not change the gap",
        "1, 2",
        f"In both figures, it changes the mean gap over {SMALL} by less than {ROUGHLY}.",
        adversarial_training_keeps_the_gap,
    ),
    PaperClaim(
        "The deeper network does not change the gap",
        "1, 2",
        f"With and without adversarial training, the mean gaps over {SMALL} on CIFAR-10 and on MNIST "
        f"differ by less than {ROUGHLY}.",
        deeper_network_keeps_the_gap,
    ),
    PaperClaim(
        "Unsmoothed networks do worse under PGD",
        "3",
        f"At each training radius, their mean PGD error over {LARGE} is above the empirical loss of the "
        "smoothed network.",
        smoothing_beats_pgd_error,
    ),
    PaperClaim(
        "A learned prior helps",
        "4",
        "The mean bound over all radii is lower with a learned prior than with a random one.",
        learned_prior_helps,
    ),
    PaperClaim(
        "A learned prior lowers both the gap and the loss",
        "4",
        "The mean gap and the mean empirical loss over all radii are lower with a learned prior.",
        learned_prior_lowers_gap_and_loss,
    ),
    PaperClaim(
        "A stronger attack in training helps at large R and costs at small R",
        "5",
        f"At each σ, the mean bound at training radius 1 is below that at 0 over {LARGE}, and above it over "
        f"{WEAK}.",
        stronger_attack_trades_small_radii_for_large,
    ),
    PaperClaim(
        "Smaller σ helps at small R",
        "5",
        f"At each training radius, the mean bound over {WEAK} is lower at σ = 0.25 than at 0.5.",
        small_sigma_helps_at_small_radii,
    ),
    PaperClaim(
        "Smaller σ collapses at large R",
        "5",
        f"At each training radius, the mean bound over {COLLAPSE} at σ = 0.25 is above {VACUOUS}, and above "
        "that at σ = 0.5.",
        small_sigma_collapses,
    ),
    PaperClaim(
        "Without KL the empirical loss is lower",
        "5, 6",
        f"At each σ and training radius, its mean over {SMALL} is lower without the KL term.",
        no_kl_lowers_the_loss,
    ),
    PaperClaim(
        "Without KL the gap explodes",
        "5, 6",
        f"At each σ and training radius, the mean gap over {SMALL} is more than {DRASTIC} wider without the "
        "KL term.",
        no_kl_widens_the_gap,
    ),
    PaperClaim(
        "Without KL the bound is vacuous",
        "5, 6",
        f"At each σ and training radius, the bound at {CLEAN} without the KL term is above {VACUOUS}, and "
        "above the bound with it.",
        no_kl_is_vacuous,
    ),
    PaperClaim(
        "Smoothing during training is needed",
        "5, 7",
        f"At σ = 0.25, training without noise raises the mean bound over {SMALL}: by more than {DRASTIC} at "
        "training radius 0, and by any amount at 0.5 and 1.",
        training_needs_smoothing,
    ),
    PaperClaim(
        "Dropout near 0.2 is best",
        "8",
        f"The mean bound over {SMALL} is lower at dropout 0.2 than at 0 and 0.5, and neither 0.1 nor 0.3 "
        f"beats it by {ROUGHLY}.",
        dropout_near_a_fifth_is_best,
    ),
    PaperClaim(
        "A wide prior fails",
        "9",
        f"The mean bound over {SMALL} is higher at s₀ = 0.02 than at 0.01, and at 0.03 by more "
        f"than {DRASTIC}.",
        wide_prior_fails,
    ),
    PaperClaim(
        "A narrower prior changes nothing",
        "9",
        f"The mean bounds over {SMALL} at s₀ = 0.005 and 0.01 differ by less than {ROUGHLY}.",
        narrow_prior_changes_nothing,
    ),
)


def claims_table(figures: ResultsByFigure) -> pd.DataFrame:
    """Return a DataFrame with a row for each claim: its verdict, the check that decides it, and its rule."""
    decided = [(claim, deciding_check(claim.checks(figures))) for claim in CLAIMS]
    rows = [
        (claim.statement, claim.figures, check.verdict, str(check), claim.rule) for claim, check in decided
    ]
    return pd.DataFrame(rows, columns=["Claim", "Figures", "Verdict", "Deciding check", "Rule"])


def checks_table(checks: Iterable[Check]) -> pd.DataFrame:
    """Return a DataFrame with a row for each check: its description, numbers, limits and verdict."""
    rows = [(each.description, each.numbers, each.requirement, each.verdict) for each in checks]
    return pd.DataFrame(rows, columns=["Check", "Mean (95% interval)", "Must be", "Verdict"])
