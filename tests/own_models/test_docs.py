"""The examples in the docs run as written, on a few of the images and with tiny settings."""

import gzip
from contextlib import chdir
from pathlib import Path

import pages
import pandas as pd
import studies
from conftest import skip_unless

import pacsmooth

FASHION = Path("/usr/share/datasets/fashion-mnist")
IMAGES = {"train": 800, "t10k": 200}
TINY = {
    "clothes": {
        "train": {"batch_size": 32},
        "certify": {"trials": 40, "test_trials": 10, "holdout_trials": 10, "max_votes": 256},
        "attack": {"smoothed_examples": 3, "smoothed_steps": 2},
    },
    "clothes_tuning": {"tuning_examples": 100, "certify": {"trials": 10}},
    "hardened": {"spared_examples": 40, "certify": {"trials": 40, "max_votes": 64}},
}


def write_subset(folder):
    for prefix, count in IMAGES.items():
        for kind, size in {"images-idx3": 16 + count * 784, "labels-idx1": 8 + count}.items():
            with gzip.open(FASHION / (name := f"{prefix}-{kind}-ubyte.gz")) as file:
                (folder / name).write_bytes(gzip.compress(file.read(size)))


def follow(page, folder):
    def tiny(config):
        return {"runs": {run: TINY[run] for run in config["runs"]}}

    return pages.follow(page, folder, tiny, replace=(str(FASHION), str(folder)))


def test_the_examples_run(tmp_path):
    skip_unless(FASHION.is_dir(), "needs Debian's dataset-fashion-mnist")
    write_subset(tmp_path)
    folder = follow("own-models.md", tmp_path)

    run = studies.certificate(folder, "clothes")
    assert run["bound"][0] < 0.9
    assert run["attack"]["n"] == 3
    assert (folder / "results/reports/clothes.html").is_file()
    assert len(pd.read_csv(folder / "predictions.csv")) == 2

    assert (follow("shipping.md", folder) / "answer.txt").read_text().split()[1] == "trouser"
    assert pacsmooth.Certificate.read(folder / "shipped/certificate.json").bound[0] < 0.9

    names = {}
    with chdir(folder):
        for language, text in pages.blocks("python.md"):
            if language == "python":
                exec(text, names)
    assert max(names["certificate"].bound) < 0.2

    hardened = pacsmooth.Certificate.read(
        follow("trained-models.md", folder) / "results/exports/hardened/certificate.json"
    )
    assert (hardened.n, len(hardened.details["per_class"])) == (160, 10)
    assert hardened.bound[0] < 0.8
