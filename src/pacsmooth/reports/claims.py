"""What the paper concludes from its figures, each claim as a rule on their curves."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product

import pandas as pd

from pacsmooth.reports.verdicts import Check, Condition, FigureRun, Figures, RadiusRange, check, deciding

# Guessing among ten classes errs this often.
VACUOUS = 0.9
# What the paper's "drastically" and "fail to provide reasonable certificates" are taken to mean.
DRASTIC = 0.1
# What its "barely", "roughly" and "not significantly" are taken to allow.
ROUGHLY = 0.05

SIGMAS, TRAINING_RADII = (0.25, 0.5), (0, 0.5, 1)
# Margins are judged at small radii, since all bounds crowd towards 1 at large ones.
CLEAN, WEAK, SMALL, LARGE, COLLAPSE, ALL = (
    RadiusRange(0, 0),
    RadiusRange(0, 0.1),
    RadiusRange(0, 0.5),
    RadiusRange(0.5),
    RadiusRange(0.7),
    RadiusRange(),
)

# The panels of Figures 1 and 2, with and without adversarial training.
ADVERSARIAL = {
    number: FigureRun(f"fig{number}", {"train.radius": Condition("above 0", lambda radius: radius > 0)})
    for number in (1, 2)
}
PLAIN = {number: FigureRun(f"fig{number}", {"train.radius": 0}) for number in (1, 2)}
MAIN_RUNS = {
    f"Figure {number}, {training} adversarial training": runs[number]
    for number in (1, 2)
    for training, runs in (("with", ADVERSARIAL), ("without", PLAIN))
}
RANDOM, LEARNED = (FigureRun("fig4", {"prior.kind": kind}) for kind in ("random", "learned"))


def bounds_are_not_vacuous(figures: Figures) -> list[Check]:
    return [check(figures, name, ALL, run, above=-math.inf, below=VACUOUS) for name, run in MAIN_RUNS.items()]


def bound_is_close_to_the_test_curve(figures: Figures) -> list[Check]:
    return [
        _close(figures, f"{name}, bound minus test curve", radii, run, run.on("test"))
        for (name, run), radii in product(MAIN_RUNS.items(), (SMALL, LARGE))
    ]


def adversarial_training_helps(figures: Figures) -> list[Check]:
    what = "Figure {}, without minus with adversarial training"
    return [check(figures, what.format(each), LARGE, PLAIN[each], ADVERSARIAL[each]) for each in (1, 2)]


def adversarial_training_keeps_the_gap(figures: Figures) -> list[Check]:
    what = "Figure {}, the gap with minus without adversarial training"
    return [
        _close(figures, what.format(each), SMALL, ADVERSARIAL[each].on("gap"), PLAIN[each].on("gap"))
        for each in (1, 2)
    ]


def deeper_network_keeps_the_gap(figures: Figures) -> list[Check]:
    what = "The gap in Figure 2 minus Figure 1, {} adversarial training"
    return [
        _close(figures, what.format(training), SMALL, runs[2].on("gap"), runs[1].on("gap"))
        for training, runs in (("with", ADVERSARIAL), ("without", PLAIN))
    ]


def smoothing_beats_pgd_error(figures: Figures) -> list[Check]:
    what = "PGD error minus certified loss at training radius {}"
    runs = {radius: FigureRun("fig3", {"train.radius": radius}) for radius in TRAINING_RADII}
    return [
        check(figures, what.format(radius), LARGE, run.on("pgd"), run.on("empirical"))
        for radius, run in runs.items()
    ]


def learned_prior_helps(figures: Figures) -> list[Check]:
    return [check(figures, "Random minus learned prior", ALL, RANDOM, LEARNED)]


def learned_prior_lowers_gap_and_loss(figures: Figures) -> list[Check]:
    what = "The {}, random minus learned prior"
    return [
        check(figures, what.format("gap"), ALL, RANDOM.on("gap"), LEARNED.on("gap")),
        check(figures, what.format("empirical loss"), ALL, RANDOM.on("empirical"), LEARNED.on("empirical")),
    ]


def stronger_attack_trades_small_radii_for_large(figures: Figures) -> list[Check]:
    checks = []
    for sigma in SIGMAS:
        plain, strong = _swept("fig5", sigma, 0), _swept("fig5", sigma, 1)
        checks += [
            check(figures, f"Training radius 0 minus 1 at σ = {sigma}", LARGE, plain, strong),
            check(figures, f"Training radius 1 minus 0 at σ = {sigma}", WEAK, strong, plain),
        ]
    return checks


def small_sigma_helps_at_small_radii(figures: Figures) -> list[Check]:
    what = "σ = 0.5 minus σ = 0.25 at training radius {}"
    return [
        check(figures, what.format(radius), WEAK, _swept("fig5", 0.5, radius), _swept("fig5", 0.25, radius))
        for radius in TRAINING_RADII
    ]


def small_sigma_collapses(figures: Figures) -> list[Check]:
    checks = []
    for radius in TRAINING_RADII:
        where, small = f"at training radius {radius}", _swept("fig5", 0.25, radius)
        checks += [
            check(figures, f"σ = 0.25 {where}", COLLAPSE, small, above=VACUOUS),
            check(figures, f"σ = 0.25 minus σ = 0.5 {where}", COLLAPSE, small, _swept("fig5", 0.5, radius)),
        ]
    return checks


def no_kl_lowers_the_loss(figures: Figures) -> list[Check]:
    what = "The empirical loss with minus without KL {}"
    return [
        check(figures, what.format(where), SMALL, with_kl.on("empirical"), without.on("empirical"))
        for where, without, with_kl in _without_and_with_kl()
    ]


def no_kl_widens_the_gap(figures: Figures) -> list[Check]:
    what = "The gap without minus with KL {}"
    return [
        check(figures, what.format(where), SMALL, without.on("gap"), with_kl.on("gap"), above=DRASTIC)
        for where, without, with_kl in _without_and_with_kl()
    ]


def no_kl_is_vacuous(figures: Figures) -> list[Check]:
    checks = []
    for where, without, with_kl in _without_and_with_kl():
        checks += [
            check(figures, f"Without KL {where}", CLEAN, without, above=VACUOUS),
            check(figures, f"Without minus with KL {where}", CLEAN, without, with_kl),
        ]
    return checks


def training_needs_smoothing(figures: Figures) -> list[Check]:
    return [
        check(
            figures,
            f"Trained without minus with noise at training radius {radius}",
            SMALL,
            _swept("fig7", 0.25, radius),
            _swept("fig5", 0.25, radius),
            above=0 if radius else DRASTIC,
        )
        for radius in TRAINING_RADII
    ]


def dropout_near_a_fifth_is_best(figures: Figures) -> list[Check]:
    margins = {0: 0, 0.1: -ROUGHLY, 0.3: -ROUGHLY, 0.5: 0}
    return _against(figures, "fig8", "prior.dropout", "Dropout", 0.2, margins)


def wide_prior_fails(figures: Figures) -> list[Check]:
    return _against(figures, "fig9", "prior.std", "s₀ =", 0.01, {0.02: 0, 0.03: DRASTIC})


def narrow_prior_changes_nothing(figures: Figures) -> list[Check]:
    narrow, best = (FigureRun("fig9", {"prior.std": std}) for std in (0.005, 0.01))
    return [_close(figures, "s₀ = 0.005 minus 0.01", SMALL, narrow, best)]


def _close(figures: Figures, what: str, radii: RadiusRange, run: FigureRun, minus: FigureRun) -> Check:
    return check(figures, what, radii, run, minus, above=-ROUGHLY, below=ROUGHLY)


def _without_and_with_kl() -> Iterator[tuple[str, FigureRun, FigureRun]]:
    for sigma, radius in product(SIGMAS, TRAINING_RADII):
        where = f"at σ = {sigma} and training radius {radius}"
        yield where, _swept("fig6", sigma, radius), _swept("fig5", sigma, radius)


def _swept(figure: str, sigma: float, radius: float) -> FigureRun:
    return FigureRun(figure, {"sigma": sigma, "train.radius": radius})


def _against(
    figures: Figures, figure: str, key: str, name: str, best: float, margins: dict[float, float]
) -> list[Check]:
    """Each value of a sweep, less the paper's best one."""
    baseline = FigureRun(figure, {key: best})
    return [
        check(
            figures,
            f"{name} {value} minus {best}",
            SMALL,
            FigureRun(figure, {key: value}),
            baseline,
            above=gap,
        )
        for value, gap in margins.items()
    ]


@dataclass(frozen=True)
class PaperClaim:
    statement: str
    figures: str
    rule: str
    checks: Callable[[Figures], list[Check]]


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


def claims_table(figures: Figures) -> pd.DataFrame:
    """One row for each claim, with the check that decides it."""
    decided = [(claim, deciding(claim.checks(figures))) for claim in CLAIMS]
    rows = [(claim.statement, claim.figures, by.verdict, str(by), claim.rule) for claim, by in decided]
    return pd.DataFrame(rows, columns=["Claim", "Figures", "Verdict", "Deciding check", "Rule"])


def checks_table(checks: Iterable[Check]) -> pd.DataFrame:
    rows = [(each.what, each.numbers, each.wanted, each.verdict) for each in checks]
    return pd.DataFrame(rows, columns=["Check", "Mean (95% interval)", "Must be", "Verdict"])
