"""The paper's seven claims, each as a rule on the bounds of its figures."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from pacsmooth.reports.verdicts import Check, Condition, Figures, Radii, Selection, check, deciding

# Guessing among ten classes errs this often.
VACUOUS = 0.9
# What the paper's "drastically" and "fail to provide reasonable certificates" are taken to mean.
DRASTIC = 0.1
# What its "roughly 20%" lets a neighbouring dropout rate gain.
ROUGHLY = 0.05

TRAINING_RADII = (0, 0.5, 1)
# Margins are judged at small radii, since all bounds crowd towards 1 at large ones.
CLEAN, SMALL, LARGE, COLLAPSE, ALL = Radii(0, 0), Radii(0, 0.5), Radii(0.5), Radii(0.7), Radii()


def adversarial_training_helps(figures: Figures) -> list[Check]:
    attacked = Condition("above 0", lambda radius: radius > 0)
    return [
        check(
            figures,
            f"Figure {number}, without minus with adversarial training",
            LARGE,
            Selection(f"fig{number}", {"train.radius": 0}),
            Selection(f"fig{number}", {"train.radius": attacked}),
        )
        for number in (1, 2)
    ]


def learned_prior_helps(figures: Figures) -> list[Check]:
    random, learned = (Selection("fig4", {"prior.kind": kind}) for kind in ("random", "learned"))
    return [check(figures, "Random minus learned prior", ALL, random, learned)]


def no_kl_is_vacuous(figures: Figures) -> list[Check]:
    checks = []
    for sigma in (0.25, 0.5):
        for radius in TRAINING_RADII:
            where = f"at σ = {sigma} and training radius {radius}"
            without, with_kl = _swept("fig6", sigma, radius), _swept("fig5", sigma, radius)
            checks += [
                check(figures, f"Without KL {where}", CLEAN, without, above=VACUOUS),
                check(figures, f"Without minus with KL {where}", CLEAN, without, with_kl),
            ]
    return checks


def small_sigma_collapses(figures: Figures) -> list[Check]:
    checks = []
    for radius in TRAINING_RADII:
        where, small = f"at training radius {radius}", _swept("fig5", 0.25, radius)
        checks += [
            check(figures, f"σ = 0.25 {where}", COLLAPSE, small, above=VACUOUS),
            check(figures, f"σ = 0.25 minus σ = 0.5 {where}", COLLAPSE, small, _swept("fig5", 0.5, radius)),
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


def _swept(figure: str, sigma: float, radius: float) -> Selection:
    return Selection(figure, {"sigma": sigma, "train.radius": radius})


def _against(
    figures: Figures, figure: str, key: str, name: str, best: float, margins: dict[float, float]
) -> list[Check]:
    """Each value of a sweep, less the paper's best one."""
    baseline = Selection(figure, {key: best})
    return [
        check(
            figures,
            f"{name} {value} minus {best}",
            SMALL,
            Selection(figure, {key: value}),
            baseline,
            above=gap,
        )
        for value, gap in margins.items()
    ]


@dataclass(frozen=True)
class Claim:
    statement: str
    figures: str
    rule: str
    checks: Callable[[Figures], list[Check]]


CLAIMS = (
    Claim(
        "Adversarial training helps",
        "1, 2",
        f"In both figures, the mean bound over {LARGE} is lower with adversarial training.",
        adversarial_training_helps,
    ),
    Claim(
        "A learned prior helps",
        "4",
        "The mean bound over all radii is lower with a learned prior than with a random one.",
        learned_prior_helps,
    ),
    Claim(
        "Without KL the bound is vacuous",
        "5, 6",
        f"At each σ and training radius, the bound at {CLEAN} without the KL term is above {VACUOUS}, and "
        "above the bound with it.",
        no_kl_is_vacuous,
    ),
    Claim(
        "Smaller σ collapses at large R",
        "5",
        f"At each training radius, the mean bound over {COLLAPSE} at σ = 0.25 is above {VACUOUS}, and above "
        "that at σ = 0.5.",
        small_sigma_collapses,
    ),
    Claim(
        "Smoothing during training is needed",
        "5, 7",
        f"At σ = 0.25, training without noise raises the mean bound over {SMALL}: by more than {DRASTIC} at "
        "training radius 0, and by any amount at 0.5 and 1.",
        training_needs_smoothing,
    ),
    Claim(
        "Dropout near 0.2 is best",
        "8",
        f"The mean bound over {SMALL} is lower at dropout 0.2 than at 0 and 0.5, and neither 0.1 nor 0.3 "
        f"beats it by {ROUGHLY}.",
        dropout_near_a_fifth_is_best,
    ),
    Claim(
        "A wide prior fails",
        "9",
        f"The mean bound over {SMALL} is higher at s₀ = 0.02 than at 0.01, and at 0.03 by more "
        f"than {DRASTIC}.",
        wide_prior_fails,
    ),
)


def claims_table(figures: Figures) -> pd.DataFrame:
    """One row for each claim, with the check that decides it."""
    decided = [(claim, deciding(claim.checks(figures))) for claim in CLAIMS]
    rows = [(claim.statement, claim.figures, by.verdict, str(by), claim.rule) for claim, by in decided]
    return pd.DataFrame(rows, columns=["Claim", "Figures", "Verdict", "Deciding check", "Rule"])
