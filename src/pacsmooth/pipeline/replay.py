"""Running some of a run's trials again: the one check of the raw counts themselves."""

from pathlib import Path

import numpy as np
import torch

from pacsmooth.certifying.trials import run_trials
from pacsmooth.checkpoint import Checkpoint
from pacsmooth.data.dataset import FILES, Dataset
from pacsmooth.errors import InputError
from pacsmooth.files import hash_file
from pacsmooth.nets.devices import CPU, choose_device, device_name
from pacsmooth.nets.voting import Voter
from pacsmooth.pipeline import artifacts
from pacsmooth.pipeline.bound import shards_of, stored_certifier
from pacsmooth.pipeline.models import read_model
from pacsmooth.pipeline.stage import Stage
from pacsmooth.pipeline.store import Store

# Another processor rounds differently, which can flip a vote that was all but tied.
FLIPPED_SHARE = 0.001


def replay(store: Store, run: Stage, images: Path, count: int, code: Path) -> str:
    """`images` is a folder of converted data. The trials are picked with fresh randomness."""
    if artifacts.diverged(store, run.parents[0]):
        return "nothing to replay: training diverged, and the bound is 1"
    for name in FILES:
        if not (images / name).is_file() or hash_file(images / name) != store.record(run.data)["files"][name]:
            raise InputError(f"These are not the data that were certified: {name} differs. Check --data.")
    data, replayed = Dataset.open(images), 0
    for subset in ("sample", "holdout"):
        if shards := shards_of(run.parents[0], "trials", subset):
            replayed += _replay_shards(store, shards, data, count, code)
    return f"{replayed:,} trials, picked at random and run again, gave their stored counts"


def _replay_shards(store: Store, shards: list[Stage], data: Dataset, count: int, code: Path) -> int:
    certifier, examples = stored_certifier(store, shards), artifacts.subset(store, shards[0], data)
    picked = np.random.default_rng().choice(certifier.total, min(count, certifier.total), replace=False)
    model = read_model(store, shards[0].parents[0], code)
    for shard in shards:
        trials = np.intersect1d(picked, artifacts.shard_of(shard, certifier.total))
        if not len(trials):
            continue
        device = _same_device(store.record(shard)["device"])
        voter = Voter(model, examples.images, certifier.sigma, device, shard.settings["precision"])
        again = run_trials(certifier, trials, voter, examples.labels, shard.stream, Checkpoint(), "replay")
        rows = artifacts.read_integers(path := store.file(shard, artifacts.COUNTS))
        for trial, stored, new in zip(trials, rows[np.isin(rows[:, 0], trials), 2:], again, strict=True):
            if not _agree(stored, new):
                raise InputError(
                    f"Trial {trial} in {path} does not replay: its counts are "
                    f"{stored[stored >= 0].tolist()}, but running it gives {new[new >= 0].tolist()}."
                )
    return len(picked)


def _agree(stored: np.ndarray, new: np.ndarray) -> bool:
    """One flipped vote can also change where a trial stops, so only the looks that both took are compared."""
    both = (stored >= 0) & (new >= 0)
    if not both.any():
        return np.array_equal(stored, new)
    return bool(np.all(np.abs(stored - new)[both] <= np.maximum(1, FLIPPED_SHARE * new[both])))


def _same_device(name: str) -> torch.device:
    """Each kind of device turns a random stream into other weights and noise."""
    if name.startswith("CPU"):
        return CPU
    if device_name(device := choose_device()) != name:
        raise InputError(
            f"These trials ran on a {name}, and replay only on one. Verify without --replay here."
        )
    return device
