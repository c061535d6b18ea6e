"""Running some of a run's trials again: the one check of the raw counts themselves."""

from pathlib import Path

import numpy as np
import torch

from pacsmooth.certifying.certifiers import Algorithm1, Certifier
from pacsmooth.certifying.trials import ballot
from pacsmooth.data.dataset import FILES, Dataset
from pacsmooth.nets.devices import CPU, choose_device, device_name
from pacsmooth.nets.stored import read_model
from pacsmooth.nets.voting import Voter
from pacsmooth.runs.bound import shards_of, stored_certifier
from pacsmooth.runs.classifier import code_folder
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import hash_file
from pacsmooth.store import artifacts
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

# Another processor, or another batch, rounds differently, which can flip a vote that was all but tied.
FLIPPED_SHARE = {"float32": 0.001, "bfloat16": 0.02}


def replay(store: Store, run: Stage, images: Path, count: int, trust: str | None) -> str:
    """`images` is a folder of converted data. The trials are picked with fresh randomness."""
    for name in FILES:
        if not (images / name).is_file() or hash_file(images / name) != store.record(run.data)["files"][name]:
            raise InputError(f"These are not the data that were certified: {name} differs. Check --data.")
    data, code, replayed = Dataset.open(images), code_folder(store, run.prior, trust), 0
    for subset in ("sample", "holdout"):
        shards = shards_of(run.parents[0], "trials", subset)
        if shards and not artifacts.diverged(store, shards[0]):
            replayed += _replay_shards(store, shards, data, count, code)
        elif any((_rows(store, shard)[:, 2:] >= 0).any() for shard in shards):
            raise InputError(f"{store.folder(shards[0])} holds votes of a network that diverged.")
    return f"{replayed:,} trials, picked at random and run again, gave their stored counts"


def _rows(store: Store, shard: Stage) -> np.ndarray:
    return artifacts.read_integers(store.file(shard, artifacts.COUNTS))


def _replay_shards(store: Store, shards: list[Stage], data: Dataset, count: int, code: Path) -> int:
    certifier, examples = stored_certifier(store, shards), artifacts.subset(store, shards[0], data)
    picked = np.random.default_rng().choice(certifier.total, min(count, certifier.total), replace=False)
    model, precision = read_model(store, shards[0].parents[0], code), shards[0].settings["precision"]
    for shard in shards:
        if not np.isin(picked, artifacts.shard_of(shard, certifier.total)).any():
            continue
        device, rows = _same_device(store.record(shard)["device"]), _rows(store, shard)
        voter = Voter(model, examples.images, certifier.sigma, device, precision)
        for row in rows[np.isin(rows[:, 0], picked)]:
            (trial, example), stored = row[:2].tolist(), row[2:]
            voter.open([ballot(certifier, trial, example, shard.stream)])
            new = _recount(certifier, stored, examples.labels[example], voter)
            if not _agree(certifier, trial, stored, new, precision):
                raise InputError(
                    f"Trial {trial} in {store.folder(shard)} does not replay: its counts are "
                    f"{stored[stored >= 0].tolist()}, but running it gives {new[new >= 0].tolist()}."
                    + " A GPU that ran out of memory while certifying can also cause this."
                    * (device != CPU)
                )
    return len(picked)


def _recount(certifier: Certifier, stored: np.ndarray, label: int, voter: Voter) -> np.ndarray:
    """Take every look that the stored row claims, wherever the trial would have stopped by itself."""
    only = np.array([0])
    if isinstance(certifier, Algorithm1):
        return np.asarray(certifier.run(only, np.array([label]), voter.count)[0])
    new, taken = stored.copy(), np.count_nonzero(stored >= 0)
    steps = np.diff(certifier.schedule.looks, prepend=0)[:taken].tolist()
    new[:taken] = np.cumsum([voter.count(only, votes)[0, label] for votes in steps])
    return new


def _agree(certifier: Certifier, trial: int, stored: np.ndarray, new: np.ndarray, precision: str) -> bool:
    """Flipped votes are allowed for, but in float32 not so as to turn a loss into a pass."""
    claimed, found = (certifier.losses(np.array([trial]), row[None]) for row in (stored, new))
    if precision == "float32" and (claimed < found).any():
        return False
    votes = slice(int(isinstance(certifier, Algorithm1)), None)  # Its first column is a class.
    return bool(np.all(np.abs(stored - new)[votes] <= np.maximum(1, FLIPPED_SHARE[precision] * new[votes])))


def _same_device(name: str) -> torch.device:
    """Each kind of device turns a random stream into other weights and noise."""
    if name.startswith("CPU") and " + " not in name:
        return CPU
    if device_name(device := choose_device()) != name:
        raise InputError(f"These trials ran on {name}, and replay only there. Verify without --replay here.")
    return device
