"""The sample of a stored run: which examples its trials take, and what was left out."""

from collections.abc import Collection

import numpy as np

from pacsmooth.data.groups.groups import GROUPS_FILE, Groups
from pacsmooth.data.sample import Readings, Sample, select_sample
from pacsmooth.data.seen_parts import check_notes_are_unseen, check_path_is_unseen
from pacsmooth.runtime.arrays import Arrays, read_arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.stages import SampleSettings, ShardSettings
from pacsmooth.store import artifacts
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store

# This file has each example's group and label. The names of the examples' files stay with the data.
MEMBERSHIP = "groups.safetensors"


def read_data_groups(store: Store, stage: AnyStage) -> Groups | None:
    """Read the groups that were found when a stage's data were converted, or None if none were sought."""
    return Groups.read(store.file(stage.data, GROUPS_FILE)) if stage.data.settings.group else None


def check_unseen(store: Store, stage: AnyStage, path: str, unseen: Collection[str]) -> None:
    """Raise InputError if trained weights would be certified on a part named for training or validation.

    `path` is the data's source, and `unseen` names the parts that the user vouches for.
    """
    prior = stage.prior.settings
    if prior.start and prior.split.unseen:
        check_notes_are_unseen(store.record(stage.data).get("notes", ()), unseen)
        if path and not artifacts.read_description(store, stage).test:
            check_path_is_unseen(path, unseen)


def read_membership(store: Store, sample: Stage[SampleSettings]) -> Arrays:
    """Read a sample stage's arrays, which give each example's group ("ids"), "copies" and "labels".

    Under a prior of an earlier release, the arrays also hold what that prior's split lacks.
    """
    return read_arrays(store.file(sample, MEMBERSHIP))


def read_sample(store: Store, sample: Stage[SampleSettings]) -> Sample:
    """Return which examples a finished sample stage certifies, drawn again from its groups and the split."""
    return draw_sample(store, sample, read_membership(store, sample))


def draw_sample(store: Store, sample: Stage[SampleSettings], arrays: Arrays) -> Sample:
    """Select the examples to certify from the prior's split, given `arrays` of their groups and labels."""
    train, split = artifacts.read_description(store, sample).train, checked_split(store, sample)
    groups, settings = Groups(arrays["ids"], arrays["copies"]), sample.prior.settings.split
    return select_sample(groups, arrays["labels"], train, settings, split | arrays, sample.settings.spared)


def readings_for(store: Store, stage: AnyStage, settings: ShardSettings) -> Readings:
    """Return the samples by group and by image that a stage's trials or attacks with these settings draw on.

    A stage that has no sample among its parents draws on all of S, or on the whole test part.
    """
    on_test, by_class = settings.subset == "test", dict(settings).get("by_class")
    if stage.sample:
        sample = read_sample(store, stage.sample)
        if on_test:
            return Readings.identical(sample.test)
        return sample.by_class if by_class else sample.overall
    data = artifacts.read_description(store, stage)
    return Readings.identical(
        np.arange(data.train, data.train + data.test) if on_test else checked_split(store, stage)["sample"]
    )


def indices_for(store: Store, stage: AnyStage, settings: ShardSettings) -> np.ndarray:
    """Return the indices of the sample by group that a stage's trials with these settings draw on."""
    return readings_for(store, stage, settings).by_group


def checked_split(store: Store, stage: AnyStage) -> Arrays:
    """Read the split of a stage's prior. Raise InputError if S overlaps the share or repeats an example."""
    stored, path = artifacts.read_split(store, stage), store.folder(stage.prior) / artifacts.SPLIT
    if shared := len(np.intersect1d(stored["share"], stored["sample"])):
        raise InputError(
            f"In {path}, the prior's share and S are not disjoint: {shared} examples are in both."
        )
    if len(np.unique(stored["sample"])) != len(stored["sample"]):
        raise InputError(f"In {path}, S lists an example twice.")
    return stored
