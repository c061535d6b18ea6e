"""The rules that judge the paper's claims, tested on certificates that are made from chosen losses."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import t as student

from pacsmooth.bundle import BUNDLE
from pacsmooth.certifying.certificate import Certificate, Estimates
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import PAPER_FIGURES, Study
from pacsmooth.reports import claims
from pacsmooth.reports.verdicts import (
    FAILS,
    HOLDS,
    INCONCLUSIVE,
    AttackResult,
    RunCurve,
    check_mean,
    deciding_check,
)
from pacsmooth.runs.estimates import Estimate, estimate_bound, mean_over_seeds
from pacsmooth.stats.bounds import sequential_bounds

RADII = [0, 0.5, 1]
DELTAS = {"delta": 0.01, "delta_sampling": 0.02}


def run(loss, *, trials=5000, kl=10, seed=0, sigma=0.5, radius=1, radii=RADII, test=None, **prior):
    """Return a PAC-Bayes certificate with this empirical loss, which is one number or one for each radius."""
    losses = [round(each * trials) for each in np.broadcast_to(loss, len(radii))]
    counts = {"losses": losses, "trials": [trials] * len(radii), "alpha": [0.005] * len(radii)}
    bounds = sequential_bounds(**counts, kl=kl, n=15_000, radii=radii, simultaneous=False, **DELTAS)
    prior = {"kind": "learned", "dropout": 0.2, "std": 0.01} | prior
    settings = {"seed": seed, "sigma": sigma, "train": {"radius": radius}, "prior": prior}
    if test is not None:
        test = Estimates(empirical=[test] * len(radii), n=10_000, counts=counts, forward_passes=0)
    return Certificate(
        format=3,
        kind="pac-bayes",
        certifier="sequential",
        sigma=sigma,
        radii=radii,
        bound=list(bounds.bound),
        sample_bound=list(bounds.sample),
        empirical=list(bounds.empirical),
        confidence=bounds.confidence,
        simultaneous=False,
        kl=kl,
        n=15_000,
        forward_passes=0,
        precision="float32",
        deltas=DELTAS,
        counts=counts,
        notes=[],
        run="some_run",
        settings=settings,
        test=test,
    )


def sweep(loss, sigma, **options):
    """Return a certificate with this loss and σ for each of the three training radii."""
    return [run(loss, sigma=sigma, radius=radius, **options) for radius in (0, 0.5, 1)]


def adversarial(plain):
    """Return Figures 1 and 2, where Figure 2's run without adversarial training has the loss `plain`."""
    return {"fig1": [run(0.1), run(0.3, radius=0)], "fig2": [run(0.5), run(plain, radius=0)]}


def priors(random, **options):
    """Return Figure 4, with the loss 0.3 for the learned prior and the loss `random` for the random one."""
    return {"fig4": [run(0.3, **options), run(random, kind="random", **options)]}


def no_kl(loss):
    """Return Figures 5 and 6, with the loss 0.5 under the KL term and `loss` without it."""
    return {"fig5": sweep(0.5, 0.25) + sweep(0.5, 0.5), "fig6": sweep(loss, 0.25) + sweep(loss, 0.5)}


def sigmas(at_large_radius):
    """Return Figure 5, where the runs at σ = 0.25 have this loss at the largest radius."""
    return {"fig5": sweep([0.3, 0.6, at_large_radius], 0.25) + sweep([0.4, 0.6, 0.7], 0.5)}


def unsmoothed(loss):
    """Return Figures 5 and 7, where the runs that were trained without noise have this loss."""
    return {"fig5": sweep(0.5, 0.25), "fig7": sweep(loss, 0.25)}


def dropouts(none):
    """Return Figure 8, where the run without dropout has the loss `none`."""
    losses = {0: none, 0.1: 0.5, 0.2: 0.5, 0.3: 0.52, 0.5: 0.6}
    return {"fig8": [run(loss, dropout=rate) for rate, loss in losses.items()]}


def widths(widest):
    """Return Figure 9, where the run with the widest prior has the loss `widest`."""
    return {"fig9": [run(loss, std=std) for std, loss in {0.01: 0.5, 0.02: 0.6, 0.03: widest}.items()]}


def main_panels(loss=0.5, *, test=0.5, adversarial_kl=10, cifar10_kl=10):
    """Return Figures 1 and 2 with test curves. `loss` and `test` are those of Figure 2's runs."""
    mnist = [run(0.1, test=0.12, kl=adversarial_kl), run(0.1, test=0.12, radius=0)]
    return {"fig1": mnist, "fig2": [run(loss, test=test, kl=cifar10_kl, radius=each) for each in (1, 0)]}


def attacked(error, radius):
    """Return the result of an attack with this error at radii above 0, on a run of this training radius."""
    return AttackResult(
        "some_run", {"seed": 0, "train": {"radius": radius}}, False, RADII, [0, error, error], 1000
    )


def under_pgd(error):
    """Return Figure 3, with a certified loss of 0.6 and this PGD error."""
    return {"fig3": [*sweep(0.6, 0.5), *(attacked(error, radius) for radius in (0, 0.5, 1))]}


def attacks(strong):
    """Return Figure 5, where the runs at training radius 1 have the losses `strong`."""
    losses = {0: [0.3, 0.6, 0.8], 1: strong}
    return {"fig5": [run(losses[each], sigma=sigma, radius=each) for sigma in (0.25, 0.5) for each in losses]}


def no_kl_term(loss=0.5, kl=10):
    """Return Figures 5 and 6, where the runs without the KL term have this loss and this KL."""
    return no_kl(0.5) | {"fig6": sweep(loss, 0.25, kl=kl) + sweep(loss, 0.5, kl=kl)}


def narrowest(loss):
    """Return Figure 9, where the run with the narrowest prior has this loss."""
    return {"fig9": [run(0.5), run(loss, std=0.005)]}


# A case is a rule, its figures as a function of one number, and three values of that number: the rule holds
# at the first, fails at the second, and is too close to call at the third.
CASES = [
    (claims.adversarial_training_helps, adversarial, (0.6, 0.4, 0.51)),
    (claims.learned_prior_helps, priors, (0.4, 0.2, 0.31)),
    (claims.no_kl_is_vacuous, no_kl, (1, 0.6, 0.865)),
    (claims.small_sigma_collapses, sigmas, (1, 0.8, 0.865)),
    (claims.training_needs_smoothing, unsmoothed, (0.9, 0.55, 0.6)),
    (claims.dropout_near_a_fifth_is_best, dropouts, (0.6, 0.4, 0.51)),
    (claims.wide_prior_fails, widths, (0.8, 0.55, 0.6)),
    (claims.bounds_are_not_vacuous, main_panels, (0.8, 0.95, 0.865)),
    (claims.bound_is_close_to_the_test_curve, lambda test: main_panels(test=test), (0.53, 0.4, 0.49)),
    (claims.adversarial_training_keeps_the_gap, lambda kl: main_panels(adversarial_kl=kl), (20, 1000, 249.5)),
    (claims.deeper_network_keeps_the_gap, lambda kl: main_panels(cifar10_kl=kl), (10, 1000, 126.3)),
    (claims.smoothing_beats_pgd_error, under_pgd, (0.7, 0.5, 0.61)),
    (
        claims.learned_prior_lowers_gap_and_loss,
        lambda loss: {"fig4": [run(0.3), run(loss, kind="random", kl=500)]},
        (0.4, 0.2, 0.31),
    ),
    (
        claims.learned_prior_lowers_gap_and_loss,
        lambda kl: {"fig4": [run(0.3, kl=100), run(0.4, kind="random", kl=kl)]},
        (500, 10, 91.4),
    ),
    (claims.stronger_attack_trades_small_radii_for_large, lambda at: attacks([0.4, at, at]), (0.6, 0.8, 0.7)),
    (
        claims.stronger_attack_trades_small_radii_for_large,
        lambda at: attacks([at, 0.5, 0.6]),
        (0.4, 0.2, 0.3),
    ),
    (
        claims.small_sigma_helps_at_small_radii,
        lambda loss: {"fig5": sweep([loss, 1, 1], 0.25) + sweep(0.5, 0.5)},
        (0.4, 0.6, 0.49),
    ),
    (claims.no_kl_lowers_the_loss, lambda loss: no_kl_term(loss, kl=5000), (0.4, 0.6, 0.49)),
    (claims.no_kl_widens_the_gap, lambda kl: no_kl_term(kl=kl), (5000, 50, 487.2)),
    (claims.narrow_prior_changes_nothing, narrowest, (0.51, 0.6, 0.55)),
    (claims.narrow_prior_changes_nothing, narrowest, (0.49, 0.4, 0.45)),
]
each_rule = pytest.mark.parametrize(("rule", "figures", "losses"), CASES)


def prior_check(figures):
    """Return the check that decides whether a learned prior helps."""
    return deciding_check(claims.learned_prior_helps(figures))


@each_rule
def test_a_rule_can_hold_fail_and_be_too_close_to_call(rule, figures, losses):
    assert [deciding_check(rule(figures(loss))).verdict for loss in losses] == [HOLDS, FAILS, INCONCLUSIVE]


@each_rule
def test_what_is_missing_or_diverged_is_named_even_if_another_check_fails(rule, figures, losses):
    whole = figures(losses[1])
    name = list(whole)[-1]
    *others, last = whole[name]
    diverged = replace(last, diverged=True) if isinstance(last, AttackResult) else last.but(kl=None)
    damaged = {
        f"there is no figure {name}": {key: runs for key, runs in whole.items() if key != name},
        f"{name} has no run with": whole | {name: others},
        "training diverged in some_run": whole | {name: [*others, diverged]},
    }
    for reason, partial in damaged.items():
        decided = deciding_check(rule(partial))
        assert decided.verdict == INCONCLUSIVE
        assert reason in str(decided)


def test_every_claim_has_a_case():
    assert {claim.checks for claim in claims.CLAIMS} == {rule for rule, *_ in CASES}


def test_a_withheld_bound_is_no_evidence():
    *others, widest = widths(1)["fig9"]
    decided = deciding_check(
        claims.wide_prior_fails({"fig9": [*others, widest.but(withheld="contradicted")]})
    )
    assert (decided.verdict, decided.numbers) == (INCONCLUSIVE, "the bound of some_run is withheld")


def test_a_run_without_test_trials_is_named():
    assert "no test curve" in str(deciding_check(claims.bound_is_close_to_the_test_curve(adversarial(0.5))))


def test_the_gaps_interval_covers_the_gap_at_the_true_loss_and_is_far_narrower_than_the_bounds():
    def found(loss, curve):
        figures = {"fig": [run(loss, trials=1000, kl=300, radii=[0])]}
        return check_mean(figures, "", claims.ALL, RunCurve("fig", {}, curve)).estimate

    truth = found(0.1, "gap").value
    gaps = [found(loss, "gap") for loss in np.random.default_rng(0).binomial(1000, 0.1, 100) / 1000]
    assert np.mean([each.low <= truth <= each.high for each in gaps]) >= 0.9
    assert found(0.1, "gap").above < found(0.1, "bound").above / 2


def test_more_trials_settle_a_close_comparison():
    assert prior_check(priors(0.31, trials=500)).verdict == INCONCLUSIVE
    assert prior_check(priors(0.31, trials=500_000)).verdict == HOLDS


def test_algorithm1_counts_only_its_weight_draws():
    grid = priors(0.31, trials=500_000)["fig4"]
    shared = [each.but(counts=each.counts | {"weight_draws": 300}) for each in grid]
    assert prior_check({"fig4": shared}).verdict == INCONCLUSIVE


def test_all_seeds_count():
    def over(random_losses):
        seeded = [priors(loss, seed=seed)["fig4"] for seed, loss in enumerate(random_losses)]
        return prior_check({"fig4": [each for pair in seeded for each in pair]})

    assert over([0.4]).verdict == over([0.4, 0.41, 0.39]).verdict == HOLDS
    assert over([0.4, 0.25, 0.5]).verdict == INCONCLUSIVE
    assert "over 3 seeds" in over([0.4, 0.41, 0.39]).numbers


def test_seeds_give_students_interval_unless_sampling_is_wider():
    values = [0.3, 0.4, 0.35]
    mean = mean_over_seeds([Estimate(value, 0.001, 0.001) for value in values])
    assert (mean.low, mean.high) == pytest.approx(student.interval(0.95, 2, 0.35, 0.05 / 3**0.5))
    assert mean_over_seeds([Estimate(0.3, 0.02, 0.02)] * 4).below == pytest.approx(0.01)


def test_two_equal_runs_are_rarely_told_apart():
    losses = np.random.default_rng(0).binomial(400, 0.3, (150, 2)) / 400
    options = {"trials": 400, "radii": [0]}
    pairs = [{"fig4": [run(a, **options), run(b, kind="random", **options)]} for a, b in losses]
    assert 0 < np.mean([prior_check(pair).verdict != INCONCLUSIVE for pair in pairs]) < 0.08


def test_an_estimate_is_centred_on_the_certified_bound():
    estimate = estimate_bound(certificate := run(0.3), 0)
    assert estimate.low < estimate.value == certificate.bound[0] < estimate.high


def test_bounds_that_are_vacuous_anyway_say_nothing_of_the_kl_term():
    figures = no_kl(1)
    assert (
        deciding_check(claims.no_kl_is_vacuous(figures | {"fig5": figures["fig6"]})).verdict == INCONCLUSIVE
    )


def test_ambiguous_runs_and_missing_radii_are_named():
    assert "several different" in prior_check({"fig4": [*priors(0.4)["fig4"], run(0.3, std=0.02)]}).numbers
    near = {"fig5": sweep(0.5, 0.25, radii=[0, 0.5]) + sweep(0.5, 0.5)}
    assert "no bound at R ≥ 0.7" in deciding_check(claims.small_sigma_collapses(near)).numbers


def test_the_table_gives_each_claim_with_its_numbers():
    figures = priors(0.4)
    table = claims.claims_table(figures | widths(0.55)).set_index("Claim")
    judged = table["Verdict"][["A learned prior helps", "A wide prior fails", "Dropout near 0.2 is best"]]
    assert list(judged) == [HOLDS, FAILS, INCONCLUSIVE]
    learned, random = (each.bound[0] for each in figures["fig4"])
    assert f"{random:.3f} − {learned:.3f}" in table.loc["A learned prior helps", "Deciding check"]


@pytest.mark.parametrize("preset", ["paper", "laptop"])
def test_the_shipped_figures_have_every_run_that_the_rules_need(preset):
    plan, certificate = Plan(Study({"preset": preset})), run(0.5, test=0.5)
    figures = {
        name: [
            certificate.but(settings=s.stored["settings"])
            for s in plan.figure(name).parents
            if s.kind == "run"
        ]
        for name in PAPER_FIGURES
    }
    shards = [each for each in plan.figure("fig3").parents if each.kind == "attack"]
    figures["fig3"] += [replace(attacked(0.5, 0), settings=s.parents[0].stored | {"seed": 0}) for s in shards]
    checks = [each for claim in claims.CLAIMS for each in claim.checks(figures)]
    assert [str(each) for each in checks if each.estimate is None] == []


def test_the_docs_state_the_rules():
    page = (BUNDLE / "docs/reports.md").read_text(encoding="utf-8")
    for claim in claims.CLAIMS:
        assert f"| {claim.statement} | {claim.figures} | {claim.rule} |" in page
