"""docs/ablations.md, as written but for its size."""

import re
from pathlib import Path

import pandas as pd
from pages import follow
from studies import build

TINY = {
    "runs": {
        "clothes": {
            "tuning_examples": 300,
            "train": {"batch_size": 32},
            "prior": {"epochs": 1, "share": 0.02},
            "certify": {"trials": 40, "max_votes": 64},
        }
    }
}


def build_here(folder):
    """Build the table's runs in this process, since a job would spend longer on imports than on work."""
    build(folder, "accuracy", "table", plot=False)


def test_from_init_to_a_paper_and_a_verified_archive(tmp_path, pdflatex, needs):
    needs(Path("/usr/share/datasets/fashion-mnist").is_dir(), "needs Debian's dataset-fashion-mnist")
    folder = follow("ablations.md", tmp_path, lambda config: TINY, build_here)
    runs = pd.read_csv(folder / "results/runs.csv")
    assert len(runs.groupby(["seed", "train.loss_settings.gamma", "bound.inequality"])) == 12
    assert len(list(folder.glob("results/store/trials/*/done"))) == 6
    assert b"/MediaBox [ 0 0 234 " in (folder / "figures/effect.pdf").read_bytes()
    assert "from paired trials" in (folder / "figures/effect.caption.tex").read_text()
    assert not re.search("Overfull|undefined", (folder / "paper.log").read_text())
    table = (folder / "results/tables/accuracy.tex").read_text()
    for part in (
        r"97\% for all 12 runs and all radii at once",
        r"\textbf{0.",
        r"\cite{catrs}} & 0.862",
    ):
        assert part in table
    assert re.search(r"gamma +0 +2\n.*\(-?0\.\d+ to ", (folder / "comparison.txt").read_text(), re.S)
    assert (folder / "comparison.txt").read_text().count("inequality-kl: ") <= 8
    for name in ("results/tables/best.tex", "published.csv", "ideas.py"):
        assert (tmp_path / "referee/archive" / name).exists()
