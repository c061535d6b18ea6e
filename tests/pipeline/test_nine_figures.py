import pandas as pd
from studies import build, new_study, snakemake

LINES = {1: 4, 2: 4, 3: 6, 4: 4, 5: 12, 6: 12, 7: 6, 8: 10, 9: 12}


def test_snakemake_builds_all_nine_figures_and_each_kind_of_report(tmp_path):
    new_study(tmp_path, prior={"epochs": 1}, certify={"trials": 10, "test_trials": 0, "holdout_trials": 0})
    # Starting a job takes far longer than its work here, so the sweeps' stages are built in this process.
    for number in (3, 5, 6, 7, 8, 9):
        build(tmp_path, f"fig{number}", "figure", plot=False)
    reports = [f"results/reports/{name}.html" for name in ("paper", "fig8", "mnist")]
    snakemake(
        tmp_path, "-c2", "--scheduler", "greedy", *(f"figures/fig{number}.pdf" for number in LINES), *reports
    )
    for number, lines in LINES.items():
        assert (tmp_path / f"figures/fig{number}.pdf").read_bytes().startswith(b"%PDF")
        assert (tmp_path / f"figures/fig{number}.png").read_bytes().startswith(b"\x89PNG")
        table = pd.read_csv(tmp_path / f"figures/fig{number}.csv")
        assert len(table) == 3 * lines
        assert table["value"].between(0, 1).all()
    assert all("stand-in" in (tmp_path / report).read_text() for report in reports)
    assert len(list(tmp_path.glob("results/store/posterior/*/done"))) == 27
