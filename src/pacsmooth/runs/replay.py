"""Running some of a run's trials again: the one check of the raw counts themselves."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pacsmooth.certifying.engines import TORCH
from pacsmooth.certifying.protocol import Certifier
from pacsmooth.certifying.trials import ballot
from pacsmooth.certifying.voting import Voter
from pacsmooth.data.dataset import Dataset
from pacsmooth.nets.devices import CPU, choose_device, device_name
from pacsmooth.nets.stored import read_model
from pacsmooth.runs.counts import StoredTrials, trial_shards
from pacsmooth.runs.trust import certifier_folder, edited_classifier, model_folder
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.stages import BoundSettings, RunSettings, Subset
from pacsmooth.store import artifacts
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

# Another processor, or another batch, rounds differently, which can flip a vote that was all but tied.
# One flip can move a count of the lead by two.
FLIPPED_SHARE = {"float32": 0.001, "bfloat16": 0.02}
SUBSETS: tuple[Subset, ...] = ("sample", "holdout")


def replay(store: Store, run: Stage[RunSettings], images: Path, count: int, trust: Collection[str]) -> str:
    """`images` is a folder of converted data. The trials are picked with fresh randomness."""
    if problem := edited_classifier(run):
        raise InputError(problem)
    data, bound, replayed = Dataset.open(images), run.find(BoundSettings), 0
    model_code, certifier_code = model_folder(store, run, trust), certifier_folder(store, run, trust)
    kinds = [trial_shards(bound, each, by_class) for each in SUBSETS for by_class in (False, True)]
    for shards in filter(None, kinds):
        trials = StoredTrials.open(store, shards, certifier_code)
        if not artifacts.diverged(store, shards[0]):
            replayed += _replay_some(trials, data, count, model_code)
        elif any((trials.rows(shard)[:, 2:] >= 0).any() for shard in shards):
            raise InputError(f"{store.folder(shards[0])} holds votes of a network that diverged.")
    return f"{replayed:,} trials, picked at random and run again, gave their stored counts"


def _replay_some(trials: StoredTrials, data: Dataset, count: int, code: Path) -> int:
    """Returns how many trials really ran."""
    store, certifier, first = trials.store, trials.certifier, trials.shards[0]
    picked = np.random.default_rng().choice(certifier.total, min(count, certifier.total), replace=False)
    examples, model = artifacts.subset(store, first, data), read_model(store, first.parents[0], code)
    if trials.labels is not None and not np.array_equal(trials.labels, examples.labels):
        raise InputError(f"The labels in {store.folder(first)} are not those of the examples.")
    precision, replayed, voters = first.settings.precision, 0, dict[object, Voter]()
    for shard in trials.shards:
        if not np.isin(picked, artifacts.shard_of(shard, certifier.total)).any():
            continue
        device, rows = _same_device(store.record(shard)["device"]), trials.rows(shard)
        engine = store.record(shard).get("engine", TORCH)
        if (device, engine) not in voters:
            voters[device, engine] = Voter(
                model, examples.images, certifier.task.sigma, device, precision, engine
            )
        voter = voters[device, engine]
        if voter.engine.name != engine:
            raise InputError(
                f"These trials ran on {engine}, and replay only there. {voter.engine.note or ''}"
            )
        for row in rows[np.isin(rows[:, 0], picked)]:
            (trial, example), stored = row[:2].tolist(), row[2:]
            voter.open([ballot(certifier, trial, example, shard.stream)])
            new = certifier.replay(trial, stored, examples.labels[example], voter.count)
            if not _agree(certifier, trial, stored, new, precision):
                hint = (
                    "" if device == CPU else " A GPU that ran out of memory while certifying can cause this."
                )
                raise InputError(
                    f"Trial {trial} in {store.folder(shard)} does not replay: its counts are "
                    f"{stored[stored >= 0].tolist()}, but running it gives {new[new >= 0].tolist()}.{hint}"
                )
            replayed += 1
    return replayed


def _agree(
    certifier: Certifier[Any], trial: int, stored: np.ndarray, new: np.ndarray, precision: str
) -> bool:
    """Flipped votes are allowed for, but in float32 not so as to turn a loss into a pass."""
    claimed, found = (certifier.losses(np.array([trial]), row[None]) for row in (stored, new))
    if precision == "float32" and (claimed < found).any():
        return False
    close = np.abs(stored - new) <= np.maximum(2, FLIPPED_SHARE[precision] * new)
    return bool(close[certifier.vote_columns].all())


def _same_device(name: str) -> torch.device:
    """Each kind of device turns a random stream into other weights and noise."""
    if name.startswith("CPU") and " + " not in name:
        return CPU
    if device_name(device := choose_device()) != name:
        raise InputError(f"These trials ran on {name}, and replay only there. Verify without --replay here.")
    return device
