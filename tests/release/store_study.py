"""Have a released checkout store a tiny study, and pack it: `python store_study.py CHECKOUT ARCHIVE`."""

import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

CONFIG = """\
preset: demo
sources: {mnist: bars.npz}
sigma: 0.25
train: {batch_size: 16, radius: 0.2}
prior: {epochs: 8, warmup_epochs: 1, learning_rate: 0.01}
posterior: {epochs: 1}
certify: {radii: [0, 0.25], trials: 24, test_trials: 8, holdout_trials: 12, max_votes: 64}
attack: {examples: 6, weight_draws: 2, steps: 2, smoothed_examples: 3, smoothed_steps: 1, votes: 9}
runs:
  mnist: {attack: {smoothed: true}, certify: {shards: 2}}
  grid:
    data: mnist
    certify: {method: algorithm1, weight_draws: 2, selection_votes: 4, votes: 30, test_trials: 0}
  own: {data: mnist, model: "net:build", certify: {test_trials: 0}}
  random: {base: own, prior: {kind: random}, certify: {holdout_trials: 0}}
figures:
  all: {runs: [{run: mnist, curves: [bound, pgd]}, grid, own, random]}
"""
NET = """\
from torch import nn


class Net(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(1, 4, 2), nn.BatchNorm2d(4), nn.Linear(36, num_classes)

    def forward(self, x):
        return self.head(self.norm(self.conv(x)).relu().contiguous().view(len(x), -1))


def build(num_classes):
    return Net(num_classes)
"""
KEPT = ("*.*", "figures/*.csv", "results/store/**/*", "results/runs/**/*")


def store(checkout, folder):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=130)
    bright = np.arange(4) // 2 == labels[:, None]
    images = rng.integers(100, size=(130, 4, 4)) + 150 * bright[:, :, None]
    np.savez(folder / "bars.npz", images=images.astype(np.uint8), labels=labels)
    (folder / "config.yaml").write_text(CONFIG)
    (folder / "net.py").write_text(NET)
    subprocess.run(
        [sys.executable, "-m", "snakemake", "-s", checkout / "Snakefile", "-c2"], cwd=folder, check=True
    )


def pack(folder, archive, kept):
    """With Snakemake's own records, less the commands in them, which name this machine's folders."""
    for record in folder.glob(".snakemake/metadata/*"):
        record.write_text(json.dumps(json.loads(record.read_text()) | {"shellcmd": None}))
    patterns = (*kept, ".snakemake/metadata/*")
    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file()):
            entry = tarfile.TarInfo(path.relative_to(folder).as_posix())
            entry.size = len(content := path.read_bytes())
            tar.addfile(entry, io.BytesIO(content))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        store(Path(sys.argv[1]).resolve(), Path(scratch))
        pack(Path(scratch), sys.argv[2], KEPT)
