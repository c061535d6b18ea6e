"""What every prior starts with: the split, and a network that can be certified."""

import logging
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import nn

from pacsmooth.data.dataset import Dataset, Examples
from pacsmooth.data.groups.groups import Groups
from pacsmooth.data.images.chunks import image_digest
from pacsmooth.data.labels import image_folder_note
from pacsmooth.data.sample import first_of_each_group, select_sample
from pacsmooth.data.split import split_for_both_readings
from pacsmooth.nets.composed import ComposedNetwork
from pacsmooth.nets.loading.forms import form_of_stored_name
from pacsmooth.nets.loading.weights import load_weights
from pacsmooth.nets.preparation import prepare_network
from pacsmooth.nets.probes import check_architecture
from pacsmooth.runtime.arrays import Arrays, write_arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.stages import GivenPriorSettings, PriorSettings
from pacsmooth.steps.networks import data_spec, new_bare_network
from pacsmooth.store import artifacts, samples
from pacsmooth.store.seen import new_training_records, seen_by_starting_weights
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

log = logging.getLogger(__name__)


def write_split(store: Store, prior: Stage[PriorSettings], data: Dataset) -> tuple[Arrays, Json]:
    """Split the data into the prior's training examples and the bound's, and store the split.

    Hashes of the images that train the prior, and any posterior, are stored too. Return (index arrays by
    name, counts of exact copies among the bound's examples). The counts are {} where related images are
    grouped. Raise InputError if too little is left to certify.
    """
    settings, found_groups = prior.settings, samples.read_data_groups(store, prior)
    samples.check_unseen(store, prior, prior.data.context.get("path", ""), prior.data.settings.unseen)
    if settings.split.unseen == "test" and not len(data.test):
        raise InputError(
            "`unseen: test` needs a source with a test part of its own, such as a folder test/. If the model "
            "saw none of these examples, say `unseen: all`."
        )
    groups = found_groups or Groups.singletons(len(data.labels))
    inherited = seen_by_starting_weights(store, prior, data)
    split = inherited | split_for_both_readings(
        len(data.train), len(data.test), settings.split, groups, inherited
    )
    if "by_image" in split:
        split["held_back"] = np.array([groups.held_back])
        split["steering"] = first_of_each_group(groups.ids, split.get("spared", split["share"][:0]))
    select_sample(groups, data.labels, len(data.train), settings.split, split).check(
        groups, "Add data." if settings.split.unseen else "Add data, or lower prior.share."
    )
    write_arrays(store.folder(prior) / artifacts.SPLIT, split)
    for name, record in new_training_records(store, prior, data, split).items():
        write_arrays(store.folder(prior) / name, record.to_arrays())
    return split, {} if found_groups else _count_exact_copies(data, split)


def _count_exact_copies(data: Dataset, split: Arrays) -> Json:
    """Count the certified images that copy one of the prior's ("duplicates") or each other ("repeats").

    `split` lists the certified ones under "sample", and the prior's under "share". Return both counts by
    those names, and log a warning if either is not 0.
    """
    images = [*data.train.images, *data.test.images]
    share, sample = ([image_digest(images[index]) for index in split[part]] for part in ("share", "sample"))
    duplicates, repeats = int(np.isin(sample, share).sum()), len(sample) - len(set(sample))
    if duplicates or repeats:
        log.warning(
            f"Warning: {duplicates:,} images in S are exact copies of images in the prior's share, and "
            f"{repeats:,} of others in S. Unless that is chance, the bound may be too low. Remove them."
        )
    return {"duplicates": duplicates, "repeats": repeats}


def initial_network(
    store: Store, prior: Stage[PriorSettings], check_on: Examples | None = None
) -> ComposedNetwork:
    """Return a prior's network with its seeded initial weights, and probe it on any examples `check_on`."""
    spec, is_fixed = data_spec(store, prior), prior.is_a(GivenPriorSettings)
    return prepare_network(new_bare_network(store, prior), spec, is_fixed=is_fixed, check_on=check_on)[0]


def starting_network(
    store: Store, prior: Stage[PriorSettings], data: Dataset, check_on: Examples | None = None
) -> tuple[ComposedNetwork, list[str]]:
    """Return a prior's network before training, with any pretrained weights loaded, and warnings about those.

    The warnings are also logged. If examples `check_on` are given, the network is probed on them, and
    InputError is raised unless it acts as one fixed classifier.
    """
    settings, start = prior.settings, prior.settings.start
    if not start:
        return initial_network(store, prior, check_on), []
    spec, is_fixed = data_spec(store, prior), isinstance(settings, GivenPriorSettings)
    form, path = form_of_stored_name(settings.model), _starting_file(store, prior)

    def load_starting_weights(network: nn.Module) -> list[str]:
        """Load the checkpoint unless the model brings its own weights, and return notes on the weights."""
        if form.brings_weights and not prior.starting_prior:
            return form.notes(path, data.classes, spec.is_normalised)
        may_lack = not isinstance(settings, GivenPriorSettings) or settings.may_lack_weights
        return load_weights(network, path, start.key, may_lack, is_fine_tuned=not is_fixed)

    from_folders = Path(prior.data.context.get("path", os.devnull)).is_dir()
    if from_folders and not prior.data.settings.classes:
        spec = replace(spec, class_note=image_folder_note(data.classes))
    network, notes = prepare_network(
        new_bare_network(store, prior, weights=None if prior.starting_prior else path),
        spec,
        is_fixed=is_fixed,
        load_weights=load_starting_weights,
        check_on=check_on,
    )
    for note in notes:
        log.warning(f"Warning: {note}")
    return network, notes


def _starting_file(store: Store, prior: Stage[PriorSettings]) -> Path:
    """Return the file of a prior's starting weights. Raise InputError if they have changed or diverged."""
    if earlier := prior.starting_prior:
        if store.record(earlier)["diverged"]:
            raise InputError(f"{earlier.id} diverged, so no run can start from it. Lower its learning_rate.")
        return store.file(earlier, artifacts.WEIGHTS)
    path, form = Path(prior.context["start"]), form_of_stored_name(prior.settings.model)
    if form.content_hash(path) != artifacts.starting_weights_hash(store, prior):
        raise InputError(f"{path} has changed since the work was planned. Run it again.")
    return path


def network_for_posterior(
    store: Store, prior: Stage[PriorSettings], data: Dataset
) -> tuple[ComposedNetwork, list[str]]:
    """Return a prior's network before training, and warnings about any pretrained weights in it.

    Raise InputError if its architecture does not allow a Gaussian posterior over its weights.
    """
    network, notes = starting_network(store, prior, data)
    check_architecture(network, data.preprocessing.shape, len(data.classes))
    return network, notes
