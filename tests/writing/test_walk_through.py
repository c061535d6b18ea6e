"""docs/ablations.md, as written but for its size."""

import re
from contextlib import chdir

import pandas as pd
from pages import follow
from studies import plan_of

from pacsmooth.jobs.job import build_stages
from pacsmooth.store import outputs
from pacsmooth.store.store import Store

TINY = {
    "runs": {"digits": {"prior": {"epochs": 1, "share": 0.1}, "certify": {"trials": 30, "max_votes": 64}}},
    "figures": {"consistency": {"sweep": {"train.consistency": [0, 2]}}},
}


def train_here(folder):
    """Each job of the workflow would spend longer importing torch than on its work."""
    with chdir(folder):
        stages = plan_of(folder).figure("consistency").ancestors
        build_stages(Store(outputs.STORE), [stage for stage in stages if not outputs.is_named(stage)])


def test_from_init_to_a_verified_archive(tmp_path, pdflatex):
    folder = follow("ablations.md", tmp_path, lambda config: TINY, train_here)
    runs = pd.read_csv(folder / "results/runs.csv")
    assert len(runs.groupby(["seed", "sigma", "train.consistency"])) == 12
    assert b"/MediaBox [ 0 0 234 " in (folder / "figures/consistency.pdf").read_bytes()
    assert "Overfull" not in (folder / "paper.log").read_text()
    assert re.search(
        r"train\.consistency +0 +2\n.*\(-?0\.\d+ to ", (folder / "comparison.txt").read_text(), re.S
    )
    assert (folder / "comparison.txt").read_text().count("sigma-0.5: ") <= 8
    assert (tmp_path / "referee/archive/results/tables/bounds.tex").exists()
