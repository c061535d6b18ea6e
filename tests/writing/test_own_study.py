"""docs/own-rules.md, as written but for its size."""

import os
import re
import sys
from pathlib import Path

import pandas as pd
from pages import follow
from studies import certificate, execute

TINY = {
    "user": {"images": 300},
    "train": {"batch_size": 32},
    "posterior": {"epochs": 1},
    "certify": {"trials": 20, "max_votes": 32},
}


def rules_run(folder, *flags):
    output = execute([sys.executable, "-m", "snakemake", "-c1", *flags], folder, os.environ, True).stdout
    return re.findall(r"^(?:local)?rule (\w+):", output, re.M)


def test_from_made_data_over_adapters_to_a_figure_and_a_report(tmp_path, needs):
    needs(Path("/usr/share/datasets/fashion-mnist").is_dir(), "needs Debian's dataset-fashion-mnist")
    folder = follow("own-rules.md", tmp_path, lambda config: TINY)
    assert (folder / "figures/losses.pdf").read_bytes().startswith(b"%PDF")
    assert "lora_medium" in (folder / "results/reports/bounds.html").read_text()
    assert len(list(folder.glob("results/store/prior/*/done"))) == 1
    for name in ("last_layer", "lora_small", "lora_medium", "lora_large"):
        result, trials = certificate(folder, name), pd.read_csv(folder / f"results/trials/{name}.csv")
        assert result["kl"] > 0
        assert trials.groupby("radius").lost.sum().tolist() == result["counts"]["losses"]

    snakefile, config = folder / "Snakefile", folder / "config.yaml"
    snakefile.write_text(snakefile.read_text().replace("radius=0.25", "radius=0.5"))
    assert rules_run(folder) == ["plot_losses", "study"]
    config.write_text(config.read_text().replace("rank: 16", "rank: 8"))
    one_run = ["take_prior", "sample", "train_posterior", "certify", "bound", "list_trials", "export_run"]
    assert sorted(rules_run(folder, "-n")) == sorted([*one_run, "plot_losses", "write_report", "study"])
