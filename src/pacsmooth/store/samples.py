"""The sample of a stored run: which examples its trials take, and what was left out."""

from collections.abc import Collection

import numpy as np

from pacsmooth.data.groups.groups import GROUPS_FILE, Groups
from pacsmooth.data.sample import Readings, Sample, select_sample
from pacsmooth.data.seen_parts import check_notes_are_unseen, check_path_is_unseen
from pacsmooth.runtime.arrays import Arrays, read_arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.stages import LearnedPriorSettings, SampleSettings, ShardSettings
from pacsmooth.store import artifacts
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store

# This file has each example's group and label. The names of the examples' files stay with the data.
MEMBERSHIP = "groups.safetensors"


def read_data_groups(store: Store, stage: AnyStage) -> Groups | None:
    """Read which images of a stage's data belong together, such as a patient's, or None if not sought."""
    return Groups.read(store.file(stage.data, GROUPS_FILE)) if stage.data.settings.group else None


def check_unseen(store: Store, stage: AnyStage, path: str, unseen: Collection[str]) -> None:
    """Raise InputError if pretrained weights would be certified on data named as training or validation data.

    `path` is the data's file or folder. `unseen` names the parts, such as "val", that the user declares the
    weights never saw, and which are therefore allowed.
    """
    prior = stage.prior.settings
    if prior.start and prior.split.unseen:
        check_notes_are_unseen(store.record(stage.data).get("notes", ()), unseen)
        if path and not artifacts.read_description(store, stage).test:
            check_path_is_unseen(path, unseen)


def read_membership(store: Store, sample: Stage[SampleSettings]) -> Arrays:
    """Read the per-example arrays that were stored by the stage which selects the examples to certify.

    "ids" numbers its group of related images, "copies" its cluster of duplicates, and "labels" its class.
    Under a prior of an earlier release, there are also the arrays that this prior's data split lacks.
    """
    return read_arrays(store.file(sample, MEMBERSHIP))


def read_sample(store: Store, sample: Stage[SampleSettings]) -> Sample:
    """Return which examples the bound is computed on, by repeating the finished stage's seeded selection."""
    return draw_sample(store, sample, read_membership(store, sample))


def draw_sample(store: Store, sample: Stage[SampleSettings], arrays: Arrays) -> Sample:
    """Select the examples that the bound is computed on, from those that the prior's split keeps for it.

    `arrays` gives each example's group of related images ("ids"), cluster of duplicates ("copies") and class
    ("labels"). Any other arrays in it override those of the stored split.
    """
    train, split = artifacts.read_description(store, sample).train, checked_split(store, sample)
    groups, settings = Groups(arrays["ids"], arrays["copies"]), sample.prior.settings.split
    return select_sample(groups, arrays["labels"], train, settings, split | arrays, sample.settings.spared)


def readings_for(store: Store, stage: AnyStage, settings: ShardSettings) -> Readings:
    """Return the indices of the examples that a stage's trials or attacks with these settings draw from.

    There are two lists: `by_group` has one image of each group of related images, and `by_image` is drawn
    regardless of groups. If no parent stage selected examples, both are all the examples that the split keeps
    for the bound, or the whole test set.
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
    """Return the indices of the examples that a stage's trials draw from, one per group of related images."""
    return readings_for(store, stage, settings).by_group


def checked_split(store: Store, stage: AnyStage) -> Arrays:
    """Read the data split of a stage's prior: the indices that train it ("share") and the bound's ("sample").

    Raise InputError if the two overlap, if "sample" repeats an example, or if the split does not set aside
    all that trained the priors which this one started from on the same data.
    """
    stored, path = artifacts.read_split(store, stage), store.folder(stage.prior) / artifacts.SPLIT
    if shared := len(np.intersect1d(stored["share"], stored["sample"])):
        raise InputError(
            f"In {path}, the prior's share and S are not disjoint: {shared} examples are in both."
        )
    if len(np.unique(stored["sample"])) != len(stored["sample"]):
        raise InputError(f"In {path}, S lists an example twice.")
    for earlier in stage.earlier_priors:
        is_trained_here = earlier.is_a(LearnedPriorSettings) and earlier.data.id == stage.data.id
        trained = artifacts.read_split(store, earlier)["share"] if is_trained_here else ()
        if not np.isin(trained, stored.get("inherited", ())).all():
            raise InputError(f"{path} does not set aside all the examples that trained {earlier.id}.")
    return stored
