"""The sample of a stored run: which examples its trials take, and what was left out."""

from collections.abc import Collection

import numpy as np

from pacsmooth.data.dataset import Dataset, Examples
from pacsmooth.data.groups.groups import GROUPS_FILE, Groups
from pacsmooth.data.images.chunks import select_examples
from pacsmooth.data.sample import Readings, Sample, select_sample
from pacsmooth.data.seen_parts import check_notes_are_unseen, check_path_is_unseen
from pacsmooth.runtime.arrays import Arrays, read_arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.stages import SampleSettings, ShardSettings
from pacsmooth.store import artifacts
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store

# Each example's group and label. The names of their files stay with the data.
MEMBERSHIP = "groups.safetensors"


def data_groups(store: Store, stage: AnyStage) -> Groups | None:
    """The groups that were found as its data were converted, if any were sought."""
    return Groups.read(store.file(stage.data, GROUPS_FILE)) if stage.data.settings.group else None


def check_unseen(store: Store, stage: AnyStage, path: str, unseen: Collection[str]) -> None:
    """Refuse to certify trained weights on a part that is named for training or validation."""
    prior = stage.prior.settings
    if prior.start and prior.split.unseen:
        check_notes_are_unseen(store.record(stage.data).get("notes", ()), unseen)
        if path and not artifacts.description(store, stage).test:
            check_path_is_unseen(path, unseen)


def membership(store: Store, sample: Stage[SampleSettings]) -> Arrays:
    """For each example of the data, its group's `ids`, its `copies` and its `labels`."""
    return read_arrays(store.file(sample, MEMBERSHIP))


def read_sample(store: Store, sample: Stage[SampleSettings]) -> Sample:
    """The sample, drawn again from the stored groups and the split."""
    return draw_sample(store, sample, membership(store, sample))


def draw_sample(store: Store, sample: Stage[SampleSettings], stored: Arrays) -> Sample:
    """`stored` is the sample's `membership`, which also holds what the split of an earlier release lacks."""
    train, split = artifacts.description(store, sample).train, checked_split(store, sample)
    groups, settings = Groups(stored["ids"], stored["copies"]), sample.prior.settings.split
    return select_sample(groups, stored["labels"], train, settings, split | stored, sample.settings.spared)


def readings_for(store: Store, stage: AnyStage, settings: ShardSettings) -> Readings:
    """The examples that these trials or attacks of a stage choose from."""
    on_test, by_class = settings.subset == "test", dict(settings).get("by_class")
    if stage.sample:
        sample = read_sample(store, stage.sample)
        return Readings.identical(sample.test) if on_test else sample.by_class if by_class else sample.overall
    data = artifacts.description(store, stage)
    return Readings.identical(
        np.arange(data.train, data.train + data.test) if on_test else checked_split(store, stage)["sample"]
    )


def indices_for(store: Store, stage: AnyStage, settings: ShardSettings) -> np.ndarray:
    return readings_for(store, stage, settings).by_group


def examples_for(store: Store, stage: Stage[ShardSettings], data: Dataset) -> Examples:
    return select_examples(data, indices_for(store, stage, stage.settings))


def checked_split(store: Store, stage: AnyStage) -> Arrays:
    stored, path = artifacts.split(store, stage), store.folder(stage.prior) / artifacts.SPLIT
    if shared := len(np.intersect1d(stored["share"], stored["sample"])):
        raise InputError(
            f"In {path}, the prior's share and S are not disjoint: {shared} examples are in both."
        )
    if len(np.unique(stored["sample"])) != len(stored["sample"]):
        raise InputError(f"In {path}, S lists an example twice.")
    return stored
