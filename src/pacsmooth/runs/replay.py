"""Running some of a run's trials again, which is the only check of the raw counts themselves."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pacsmooth.certifying.protocol import Certifier
from pacsmooth.certifying.trials import make_ballot
from pacsmooth.certifying.voting.engines import TORCH
from pacsmooth.certifying.voting.voter import Voter
from pacsmooth.data.dataset import Dataset, Examples
from pacsmooth.data.groups.groups import GROUPS_FILE, Groups
from pacsmooth.data.images.chunks import select_examples
from pacsmooth.nets.devices import CPU, choose_device, device_name, effective_precision
from pacsmooth.runs.trust import certifier_folder, model_folder, why_classifier_differs
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.fields import Precision
from pacsmooth.settings.stages import TrialSettings
from pacsmooth.steps.counts import StoredTrials, precision_of
from pacsmooth.steps.networks import read_model
from pacsmooth.store import artifacts, samples
from pacsmooth.store.run import Run
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

# Another processor, or another batch, rounds differently, which can flip a vote that was all but tied.
# One flip can move a count of the lead by two. This is the share of a count that may differ, by precision.
FLIPPED_SHARE = {"float32": 0.001, "tf32": 0.005, "bfloat16": 0.02}

Shard = Stage[TrialSettings]
Hardware = tuple[torch.device, Precision]


def replay_trials(
    store: Store, run: Run, images: Path, count: int, trust: Collection[str]
) -> tuple[int, list[str]]:
    """Rerun some of a run's trials, and raise InputError unless they give their stored vote counts.

    A trial is the noisy votes on one example. Return how many ran, and phrases that name the jobs whose
    trials this machine cannot rerun. Up to `count` are picked with fresh randomness for each of the main
    bound, the bounds by class and the prior's hold-out bound, and again where related images are also counted
    singly. `images` is a folder of the run's data as arrays, and `trust` lists the `module:name`s that the
    user allows to run.
    """
    if problem := why_classifier_differs(run):
        raise InputError(problem)
    data, replayed, left_out = Dataset.open(images), 0, list[str]()
    model_code, certifier_code = model_folder(store, run, trust), certifier_folder(store, run, trust)
    _check_groups_and_labels(store, run, images, data)
    for shards in filter(None, (run.trials, run.class_trials, run.prior_trials)):
        trials = StoredTrials.open(store, shards, certifier_code)
        if artifacts.ancestor_diverged(store, shards[0]):
            if any((trials.rows(shard)[:, 2:] >= 0).any() for shard in shards):
                raise InputError(f"{store.folder(shards[0])} holds votes of a network that diverged.")
            continue
        hardware = {shard: found for shard in shards if (found := _hardware_for(store, shard))}
        _check_labels(trials, data)
        readings = [(trials.readings.by_group, trials.rows)]
        if trials.readings.differs.any():
            readings.append((trials.readings.by_image, trials.rows_by_image))
        for indices, read_rows in readings:
            rows, examples = {shard: read_rows(shard) for shard in hardware}, select_examples(data, indices)
            replayed += _replay_some(trials, hardware, rows, examples, count, model_code)
        left_out += _describe_shards(store, [shard for shard in shards if shard not in hardware])
    if left_out and not replayed:
        raise InputError(
            f"This machine can replay no trial: {'; '.join(left_out)}. A shard replays only on the one kind "
            "of device that ran it. Verify without --replay here, which takes the raw counts as given."
        )
    return replayed, left_out


def _hardware_for(store: Store, shard: Shard) -> Hardware | None:
    """Return the (device, precision) that reproduce a stored job's votes here, or None if there are none.

    Another kind of device would turn the job's random seeds into other weights and noise.
    """
    name = store.record(shard)["device"]
    device = CPU if name.startswith("CPU") else choose_device()
    if " + " in name or not (name.startswith("CPU") or name == device_name(device)):
        return None
    ran = precision_of(store, [shard])
    at_hand: tuple[Precision, ...] = ("float32", effective_precision(device, shard.settings.precision))
    return next(((device, precision) for precision in at_hand if precision == ran), None)


def _describe_shards(store: Store, shards: Sequence[Shard]) -> Iterator[str]:
    """Yield a phrase for each device and precision, saying which of these jobs of one bound ran on it."""
    numbers = defaultdict(list)
    for shard in shards:
        numbers[store.record(shard)["device"], precision_of(store, [shard])].append(shard.settings.shard)
    for (device, precision), own in numbers.items():
        settings = shards[0].settings
        owner = "hold-out" if settings.subset == "holdout" else "certificate's"
        work = f"{owner} trials{' by class' if settings.by_class else ''}"
        which = f"{len(own)} of {settings.shards} shards of the {work} (no. {', '.join(map(str, own))})"
        yield f"{which} ran on {device} in {precision}"


def _check_groups_and_labels(store: Store, run: Run, images: Path, data: Dataset) -> None:
    """Raise InputError unless the run's stored labels and groups of related images are those of the data.

    `images` is the folder from which `data` was opened.
    """
    sample = run.sample
    if not sample:
        return
    stored = samples.read_membership(store, sample)
    ids = Groups.read(images / GROUPS_FILE).ids if run.data.settings.by_evidence else stored["ids"]
    if not (np.array_equal(stored["ids"], ids) and np.array_equal(stored["labels"], data.labels)):
        raise InputError(f"The groups or labels in {store.folder(sample)} are not those of the images.")


def _check_labels(trials: StoredTrials, data: Dataset) -> None:
    """Raise InputError if the trials stored other labels than their examples have in `data`."""
    if trials.labels is not None and not np.array_equal(trials.labels, data.labels[trials.readings.by_group]):
        raise InputError(
            f"The labels in {trials.store.folder(trials.shards[0])} are not those of the examples."
        )


def _replay_some(
    trials: StoredTrials,
    hardware: Mapping[Shard, Hardware],
    stored_rows: Mapping[Shard, np.ndarray],
    examples: Examples,
    count: int,
    model_code: Path,
) -> int:
    """Rerun up to `count` trials, each one example's noisy votes, picked at random. Return how many ran.

    `hardware` gives each job to pick from its (device, precision), and `stored_rows` its rows of [trial,
    index in `examples`, vote counts...]. The network's code is imported from the folder `model_code`. Raise
    InputError if a trial does not give its stored counts.
    """
    store, certifier, first = trials.store, trials.certifier, trials.shards[0]
    if not hardware:
        return 0
    candidates = np.concatenate([rows[:, 0] for rows in stored_rows.values()])
    picked = np.random.default_rng().choice(candidates, min(count, len(candidates)), replace=False)
    replayed, voters = 0, dict[object, Voter]()
    for shard, (device, precision) in hardware.items():
        if not np.isin(picked, stored_rows[shard][:, 0]).any():
            continue
        record, rows = store.record(shard), stored_rows[shard]
        engine = record.get("engine", TORCH)
        key = (device, precision, engine)
        if key not in voters:
            model = read_model(store, first.weights, model_code)  # A voter moves it to its own device.
            voters[key] = Voter(model, examples.images, certifier.task.sigma, device, precision, engine)
        voter = voters[key]
        if "arrangement" in record:  # The shard's layout and batch round much alike, and fit the card.
            voter.arrange(**record["arrangement"])
        if voter.engine.name != engine:
            raise InputError(
                f"These trials ran on {engine}, and replay only there. {voter.engine.note or ''}"
            )
        for row in rows[np.isin(rows[:, 0], picked)]:
            (trial, example), stored = row[:2].tolist(), row[2:]
            voter.open([make_ballot(certifier, trial, example, shard.stream)])
            new = certifier.replay(trial, stored, examples.labels[example], voter.count)
            if not _counts_agree(certifier, trial, stored, new, precision):
                raise InputError(
                    f"Trial {trial} in {store.folder(shard)} does not replay: its counts are "
                    f"{stored[stored >= 0].tolist()}, but running it gives {new[new >= 0].tolist()}."
                )
            replayed += 1
    return replayed


def _counts_agree(
    certifier: Certifier[Any], trial: int, stored: np.ndarray, new: np.ndarray, precision: str
) -> bool:
    """Return whether the `new` vote counts of trial number `trial` match the `stored` ones, up to rounding.

    Rounding may flip a few votes. In float32, the stored counts must also not certify a radius that the new
    ones fail.
    """
    claimed, found = (certifier.losses(np.array([trial]), row[None]) for row in (stored, new))
    if precision == "float32" and (claimed < found).any():
        return False
    close = np.abs(stored - new) <= np.maximum(2, FLIPPED_SHARE[precision] * new)
    return bool(close[certifier.vote_columns].all())
