"""The best of a sweep, and the average certified radius: what shows them must hold together."""

import math
import tarfile

import numpy as np
import pytest
from scipy.stats import beta, binom
from studies import build, certificate, plan_of, small_print, still_to_run

from pacsmooth.figures.figure import draw_figure
from pacsmooth.figures.points import best_proof, display_points
from pacsmooth.reports.figure import FigureReport
from pacsmooth.runs.folder import read_run_certificate
from pacsmooth.runtime.files import read_json
from pacsmooth.stats.bounds import holdout_bounds
from pacsmooth.stats.claim import Claim
from pacsmooth.stats.conversions import average_radius, round_down
from pacsmooth.steps.bound import joint_bounds, shared_among
from pacsmooth.store import artifacts
from pacsmooth.store.run import runs_of
from pacsmooth.store.stage import Stage

SIGMAS, DELTAS = (0.25, 0.5), (0.001, 0.01)
OWN_INEQUALITY = """
import math, pathlib

def mcallester(loss, kl, n, delta):
    pathlib.Path("ran").touch()
    return loss + math.sqrt((kl + math.log(2 * math.sqrt(n) / delta)) / (2 * n))
"""


def expected_joint_bounds(folder, sigma, delta, runs=8):
    """Return SciPy's hold-out bound at each radius, with δ divided among `runs`, as the mean over seeds."""
    seeds = []
    for seed in (0, 1):
        own = certificate(folder, f"own-sigma-{sigma}-bound_delta-{delta}-seed-{seed}")
        level = own["deltas"]["delta"] * own["delta_share"] / runs
        k, trials, alpha = (np.array(own["counts"][key]) for key in ("losses", "trials", "alpha"))
        bounds = np.fmin(1, beta.isf(level, k + 1, trials - k) / (1 - alpha))
        seeds.append(np.minimum.accumulate(bounds[::-1])[::-1])
    return np.mean(seeds, axis=0)


def build_table(folder, name="t"):
    """Build a table, and return (the cells of each of its Markdown rows, its caption)."""
    build(folder, name, "table")
    *rows, _, caption = (folder / f"results/tables/{name}.md").read_text().splitlines()
    return [row.strip("| ").split(" | ") for row in rows[2:]], caption


def archive_and_unpack(command, folder):
    """Archive the current study, unpack the archive in `folder`, and return the unpacked study's path."""
    command("archive")
    with tarfile.open("archive.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "archive"


@pytest.mark.parametrize(("claims", "covers"), [(8, True), (1, False)])
def test_the_best_of_eight_equal_runs_covers_only_if_delta_is_divided(claims, covers):
    radii, risks, trials, delta, repeats = [0, 0.5], np.array([0.2, 0.5]), 300, 0.1, 200
    own = Stage("bound", "run", {"deltas": {"delta": delta}, "simultaneous": False}, (), 1)
    settings, rng, misses = shared_among(own, claims).settings, np.random.default_rng(0), 0
    claim = Claim(settings.deltas, "all" if settings.simultaneous else "each")

    def bounds(losses):
        def compute(deltas, simultaneous):
            counts = {"losses": losses, "trials": [trials] * 2, "alpha": [1e-4] * 2}
            return holdout_bounds(**counts, **deltas, radii=radii, simultaneous=simultaneous)

        return claim.bounds(compute, 1, radii, [True, True]).bound

    for _ in range(repeats):
        runs = np.array([bounds(losses) for losses in rng.binomial(trials, risks, (8, 2))])
        misses += any(best_proof(list(at), "bound") < risk for at, risk in zip(runs.T, risks, strict=True))
    assert (misses <= binom.isf(1e-3, repeats, delta)) == covers


def test_the_average_radius_stays_below_the_truth_where_trapezoids_would_not():
    """Half of the images are right up to 0.5 and a hair, and a quarter up to 1."""
    truth = 0.5 * 0.500001 + 0.25 * 1
    assert truth - 1e-5 < average_radius([0, 0.5, 1, 2], [0.25, 0.25, 0.75, 1]) < truth
    assert average_radius([0.5], [0.25]) == pytest.approx(0.375)
    assert (round_down(0.9299, 2), round_down(0.29, 2)) == (0.92, 0.29)


def test_the_best_sigma_is_paid_for_by_all_runs_and_seeds_and_casts_no_vote(sweep, configure):
    configure(figures={"grid": {"best_of": "sigma"}})
    assert {stage.kind for stage in still_to_run(sweep, "grid")} == {"bound", "figure"}
    store, stage = build(sweep, "grid", "figure", plot=False)
    figure, points = draw_figure(store, stage)
    said, marks = small_print(figure), iter(figure.axes[0].texts)
    for line, delta in zip(figure.axes[0].lines[::2], DELTAS, strict=True):
        rivals = np.array([expected_joint_bounds(sweep, sigma, delta) for sigma in SIGMAS])
        assert line.get_ydata() == pytest.approx(rivals.min(axis=0))
        for at in rivals.T[rivals.min(axis=0) < 1]:
            assert f"({next(marks).get_text()}) σ = {SIGMAS[at.round(9).argmin()]}" in said
    # Half of the runs spend 0.021, and half 0.03.
    assert "97.45% for all 8 runs and all radii at once" in said
    bounds, estimates = (points[points["curve"] == curve] for curve in ("bound", "empirical"))
    assert bounds["confidence"].tolist() == pytest.approx([0.9745] * 12)
    assert bounds["run"].tolist() == estimates["run"].tolist()
    assert "won by σ = " in FigureReport(store, stage).numbers()._repr_html_()


def test_a_bold_entry_is_the_best_of_bounds_that_hold_together(sweep, configure):
    configure(tables={"t": {"figure": "grid", "curves": ["accuracy", "acr"], "bold": True, "digits": 4}})
    rows, caption = build_table(sweep)
    accuracies = 1 - np.array(
        [expected_joint_bounds(sweep, sigma, delta) for sigma in SIGMAS for delta in DELTAS]
    )
    expected = np.floor(1e4 * np.column_stack([accuracies, 0.25 * accuracies[:, 1:].sum(axis=1)])) / 1e4
    means = np.array([[cell.partition(" ±")[0] for cell in row[2:]] for row in rows])
    assert np.char.strip(means, "*").astype(float) == pytest.approx(expected)
    assert (np.char.startswith(means, "**") == ((expected == expected.max(axis=0)) & (expected > 0))).all()
    assert "all 8 runs and all radii at once" in caption
    assert "rounded down" in caption
    configure(tables={"t": {"figure": "grid"}})
    assert "for all radii at once, run by run" in build_table(sweep)[1]


def test_the_average_radius_takes_bounds_that_hold_together_where_the_runs_do_not(sweep, configure):
    figure = {
        "curves": ["acr"],
        "x": "sigma",
        "sweep": {"bound.delta": [0.01], "bound.simultaneous": [False]},
    }
    configure(figures={"grid": figure})
    drawn, _ = draw_figure(*build(sweep, "grid", "figure", plot=False))
    expected = [0.25 * (1 - expected_joint_bounds(sweep, sigma, 0.01, runs=1)[1:]).sum() for sigma in SIGMAS]
    assert drawn.axes[0].lines[0].get_ydata() == pytest.approx(expected)
    assert "alone" not in drawn.get_supxlabel()


def test_runs_on_different_data_share_delta_but_do_not_compete(sweep, configure):
    runs = {
        "low": {"data": "bars", "sigma": 0.25},
        "high": {"data": "bars"},
        "apart": {"data": "other", "seed": 1},
    }
    other = {"other": {"path": "bars.npz", "title": "other bars"}}
    configure(sources=other, runs=runs, tables={"t": {"runs": list(runs), "best_of": "run", "radii": [0]}})
    rows, caption = build_table(sweep)
    assert [name for name, _ in rows] == ["Best on bars.npz", "Best on other bars"]
    assert f"{rows[1][1][-3:]} apart" in caption
    assert "97% for all 3 runs and all radii at once" in caption


def test_a_withheld_run_cannot_win_by_its_higher_joint_bound(sweep, configure, monkeypatch):
    configure(tables={"t": {"figure": "grid", "best_of": "all", "radii": [0]}})
    store, table = build(sweep, "t", "table")
    winners = set(display_points(store, table)["run"])

    def withheld_if_it_won(store, run):
        own = read_run_certificate(store, run)
        return own.but(withheld="It is contradicted.", bound=[1.0] * 3) if own.run in winners else own

    monkeypatch.setattr("pacsmooth.figures.curves.read_run_certificate", withheld_if_it_won)
    assert not winners & set(display_points(store, table)["run"])


def test_runs_of_every_kind_compete_and_their_archive_verifies(sweep, configure, command, tmp_path):
    (sweep / "ideas.py").write_text(OWN_INEQUALITY)
    grid = {"method": "algorithm1", "weight_draws": 2, "selection_votes": 4, "votes": 32, "pairs": 20}
    runs = {
        "held": {"data": "bars"},
        "twin": {"base": "held", "bound": {"simultaneous": False}},
        "bayes": {"base": "held", "posterior": {"epochs": 1}, "certify": {"holdout_trials": 0}},
        "mine": {"base": "bayes", "bound": {"inequality": "ideas:mcallester"}},
        "grids": {"base": "bayes", "certify": grid, "bound": {"simultaneous": False}},
        "broken": {"base": "bayes", "posterior": {"learning_rate": 1e30}},
    }
    configure(runs=runs, tables={"t": {"runs": list(runs), "best_of": "run", "radii": [0]}})
    ((name, cell),), caption = build_table(sweep)
    store, table = build(sweep, "t", "table", plot=False)
    joint = joint_bounds(table.settings, runs_of(table)).values()
    bounds = [read_json(store.file(each, artifacts.BOUNDS))["bound"][0] for each in joint]
    own = [certificate(sweep, run)["bound"][0] for run in runs]
    assert all(paid > alone or paid == 1 for paid, alone in zip(bounds, own, strict=True))
    assert (name, cell) == ("Best", f"{math.ceil(1e3 * min(bounds)) / 1e3:.3f} (a)")
    assert f"won by (a) {list(runs)[np.argmin(bounds)]}." in caption
    assert "97% for all 5 runs and all radii at once" in caption

    command("clean", "--delete")
    assert not still_to_run(sweep, "t")
    archive = archive_and_unpack(command, tmp_path / "referee")
    (sweep / "ran").unlink()
    assert "--trust ideas:mcallester" in command("verify", archive, fails=True)
    assert not (sweep / "ran").exists()
    assert "ok: table t" in command("verify", archive, "--trust", "ideas:mcallester")


def test_an_archive_whose_best_was_not_paid_for_fails(sweep, configure, command, tmp_path):
    configure(tables={"t": {"figure": "grid", "best_of": "all"}})
    store, _ = build(sweep, "own-sigma-0.5-bound_delta-0.01-seed-0")
    table = plan_of(sweep).named("table", "t")
    runs = runs_of(table)
    bound = joint_bounds(table.settings, runs)[runs[-1].stage.id]

    def copy_the_runs_own(store, stage, checkpoint):
        unpaid = store.file(runs[-1].bound, artifacts.BOUNDS).read_bytes()
        (store.folder(stage) / artifacts.BOUNDS).write_bytes(unpaid)
        return {}

    store.write_settings(bound)
    store.build(bound, copy_the_runs_own)
    build(sweep, "t", "table")
    assert "do not follow from the counts" in command(
        "verify", archive_and_unpack(command, tmp_path / "referee"), fails=True
    )
