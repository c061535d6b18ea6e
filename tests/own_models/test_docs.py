"""The examples in the docs run as written, on a few of the images and with tiny settings."""

import gzip
import os
import re
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pandas as pd
import studies
import yaml
from conftest import skip_unless

import pacsmooth
from pacsmooth.settings.layers import merge

DOCS = Path(__file__).resolve().parents[2] / "docs"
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


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)


def write_subset(folder):
    for prefix, count in IMAGES.items():
        for kind, size in {"images-idx3": 16 + count * 784, "labels-idx1": 8 + count}.items():
            with gzip.open(FASHION / (name := f"{prefix}-{kind}-ubyte.gz")) as file:
                (folder / name).write_bytes(gzip.compress(file.read(size)))


def follow(page, folder):
    """Save the blocks that start with a file's name, and run those for the shell. Returns where that ends."""
    subset = folder
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, text in blocks(page):
        if language == "sh":
            text = text.replace("-c all", "-c 1")  # Threads on a busy machine wait for each other.
            done = subprocess.run(
                ["bash", "-ec", f"{text}pwd"],
                cwd=folder,
                env=os.environ | path,
                text=True,
                capture_output=True,
            )
            assert done.returncode == 0, text + done.stdout + done.stderr
            folder = Path(done.stdout.splitlines()[-1])
        elif language != "text":
            name = re.match(r"# (\S+)\n", text)[1]
            if name == "config.yaml":
                config = yaml.safe_load(text)
                text = yaml.safe_dump(merge(config, {"runs": {run: TINY[run] for run in config["runs"]}}))
            (folder / name).write_text(text.replace(str(FASHION), str(subset)))
    return folder


def test_the_examples_run(tmp_path):
    skip_unless(FASHION.is_dir(), "needs Debian's dataset-fashion-mnist")
    write_subset(tmp_path)
    folder = follow("own-models.md", tmp_path)

    run = studies.certificate(folder, "clothes")
    assert run["bound"][0] < 0.9
    assert run["attack"]["n"] == 3
    assert (folder / "results/reports/clothes.html").is_file()
    assert len(pd.read_csv(folder / "predictions.csv")) == 2

    assert (follow("shipping.md", folder) / "answer.txt").read_text() == "['trouser']\n"
    assert pacsmooth.Certificate.read(folder / "shipped/certificate.json").bound[0] < 0.9

    names = {}
    with chdir(folder):
        for language, text in blocks("python.md"):
            if language == "python":
                exec(text, names)
    assert max(names["certificate"].bound) < 0.2

    hardened = pacsmooth.Certificate.read(
        follow("trained-models.md", folder) / "results/exports/hardened/certificate.json"
    )
    assert (hardened.n, len(hardened.details["per_class"])) == (160, 10)
    assert hardened.bound[0] < 0.8
