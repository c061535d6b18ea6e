"""Tables of the config, the table of all runs, and `pacsmooth show`."""

import math
from statistics import mean, stdev

import pandas as pd
import pytest
from studies import build, certificate, plan_of

import pacsmooth
from pacsmooth.planning.invocations import Invocation, record_invocation
from pacsmooth.store.studies import register_study

RUN = "own-sigma-0.25-bound_delta-0.01"


def test_results_are_tidy_and_equal_the_workflows_file(sweep):
    table = pacsmooth.results(sweep)
    assert list(table.columns[:5]) == ["run", "seed", "sigma", "bound.delta", "radius"]
    assert len(table) == 2 * 2 * 2 * 3
    rows, stored = table[table["run"] == f"{RUN}-seed-1"], certificate(sweep, f"{RUN}-seed-1")
    assert rows["bound"].tolist() == stored["bound"]
    assert rows["test"].tolist() == stored["test"]["empirical"]
    assert rows.iloc[0][["seed", "sigma", "n", "passes"]].tolist() == [1, 0.25, 60, stored["forward_passes"]]
    assert (table["seconds"] > 0).all()
    build(sweep, "runs", "results")
    written = pd.read_csv(sweep / "results/runs.csv").sort_values(["run", "radius"], ignore_index=True)
    pd.testing.assert_frame_equal(written, table, check_dtype=False)


def test_runs_that_the_config_no_longer_has_stay_out(sweep, configure, command):
    assert "Out of date" not in command("show", RUN)
    configure(figures={"grid": {"sweep": {"sigma": [0.5]}}})
    assert set(pacsmooth.results()["radius"]) == {0, 0.25, 0.5}
    assert pacsmooth.results()["run"].str.startswith("own-sigma-0.5-").all()
    assert f"no longer has the run '{RUN}-seed-0'" in command("show", f"results/runs/{RUN}-seed-0")
    configure(certify={"trials": 41})
    assert pacsmooth.results().empty
    assert "other settings: certify.trials" in command("show", RUN)


def test_runs_made_under_config_flags_count(sweep, configure):
    configure(certify={"trials": 41})
    record_invocation(Invocation(["config.yaml"], {"certify": {"trials": 40}}))
    record_invocation(Invocation(["config.yaml"], {"seed": 5}))
    assert pacsmooth.results(sweep / "results/runs")["run"].nunique() == 8


def test_a_table_rounds_up_and_shows_the_spread(sweep, configure):
    configure(tables={"t": {"figure": "grid", "radii": [0.25], "digits": 2, "columns": ["n", "kl"]}})
    build(sweep, "t", "table")
    bounds = [certificate(sweep, f"{RUN}-seed-{seed}")["bound"][1] for seed in (0, 1)]
    cell = f"{math.ceil(100 * mean(bounds)) / 100:.2f} ± {stdev(bounds):.2f}"
    lines = (sweep / "results/tables/t.md").read_text().splitlines()
    assert lines[0] == "| σ | bound.delta | Risk bound, R = 0.25 | n | KL |"
    assert lines[3] == f"| 0.25 | 0.01 | {cell} | 60 | – |"


def test_any_name_compiles(sweep, configure, pdflatex):
    names = ["[a]_b & 5% #1 {x} ~^ \\input <|> $", '*"é" σ s₀']
    runs = [{"run": "own", "settings": {"sigma": 0.25}, "label": name} for name in names]
    table = {
        "runs": runs,
        "caption": names[0],
        "curves": ["bound", "test"],
        "labels": {"bound": r"$\hat R$ up"},
    }
    configure(tables={"a_b": table})
    build(sweep, "a_b", "table")
    pdflatex(sweep, r"\input{results/tables/a_b}")
    assert r"{$\hat R$ up}" in (sweep / "results/tables/a_b.tex").read_text()
    assert (
        r"| \[a\]\_b \& 5% \#1 {x} \~^ \\input \<\|\> \$ |" in (sweep / "results/tables/a_b.md").read_text()
    )


def test_show_compares_runs_over_their_seeds(sweep, command):
    other = "own-sigma-0.25-bound_delta-0.001"
    said = command("show", RUN, other)
    assert "bound.delta 0.01 0.001" in said
    assert "sigma 0.25" not in said
    a, b = (
        mean(certificate(sweep, f"{run}-seed-{seed}")["bound"][0] for seed in (0, 1)) for run in (RUN, other)
    )
    assert f" {b - a:.3f} (" in said
    assert "Did you mean" in command("show", RUN, f"{other}x", fails=True)


def test_a_report_opens_by_name_from_a_linked_results_folder(sweep, tmp_path, monkeypatch):
    (sweep / "results").rename(tmp_path / "scratch")
    (sweep / "results").symlink_to(tmp_path / "scratch")
    register_study()
    monkeypatch.chdir(sweep / "results/runs")
    report = pacsmooth.report(f"{RUN}-seed-0")
    bound = report.frame().query("curve == 'bound'")["value"].tolist()
    assert bound == report.plot().axes[0].lines[0].get_ydata().tolist() == report.certificate.bound
    assert (len(report.history()), len(report.history("posterior"))) == (2, 0)
    assert len(pacsmooth.report("grid").frame()) == 8 * 2 * 3
    with pytest.raises(ValueError, match="Did you mean 'grid'"):
        pacsmooth.report("gird")


def test_runs_with_one_label_keep_their_own_rows(sweep, configure):
    runs = [{"run": "own", "settings": {"sigma": sigma}, "label": "Ours"} for sigma in (0.25, 0.5)]
    configure(tables={"t": {"runs": runs}}, figures={"f": {"runs": runs}})
    build(sweep, "t", "table")
    assert (sweep / "results/tables/t.md").read_text().count("| Ours (own-sigma-") == 2
    with pytest.raises(ValueError, match="same label"):
        plan_of(sweep).figure("f")


def test_show_takes_the_current_run_and_imports_nothing(sweep, configure, command):
    configure(runs={"own": {"seeds": []}})
    build(sweep, RUN)
    said = command("show", RUN)
    assert (said.count("Run "), f"Run {RUN} on" in said, "Out of date" in said) == (1, True, False)
    (sweep / "mine.py").write_text("open('ran', 'w')\nclass C: ...")
    configure(figures={"f": {"runs": [{"run": "own", "settings": {"certify.method": "mine:C"}}]}})
    command("show", RUN)
    assert not (sweep / "ran").exists()
