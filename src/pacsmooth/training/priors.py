"""What every prior starts with: the split, and a network that can be certified."""

import logging
import os
from pathlib import Path

import numpy as np
from torch import nn

from pacsmooth.data.class_order import image_folder_note
from pacsmooth.data.dataset import Dataset, count_repeated_images, count_shared_images
from pacsmooth.data.split import split_of
from pacsmooth.nets.adapters import check_channels
from pacsmooth.nets.model_files import content_of, notes_on_file
from pacsmooth.nets.probes import check_architecture
from pacsmooth.nets.stored import new_network, prior_in_file
from pacsmooth.nets.weights import load_weights
from pacsmooth.runtime.arrays import Arrays, write_arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.choices import HUB_LIBRARIES, MODEL_FILES
from pacsmooth.settings.stages import PriorSettings
from pacsmooth.store import artifacts
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

log = logging.getLogger(__name__)


def store_split(store: Store, prior: Stage[PriorSettings], data: Dataset) -> tuple[Arrays, Json]:
    """Returns the split, and how many images of S are copies of those in the prior's share or in S."""
    settings = prior.settings
    if settings.split.unseen == "test" and not len(data.test):
        raise InputError(
            "`unseen: test` needs a source with a test part of its own, such as a folder test/. If the model "
            "saw none of these examples, say `unseen: all`."
        )
    if settings.split.unseen and data.notes.only_training:
        raise InputError(
            "Every labelled example is marked as training data, so the model has probably seen them all. "
            "Give labelled images that it never saw, in a folder or table that does not mark them so."
        )
    split = split_of(len(data.train), len(data.test), settings.split)
    write_arrays(store.folder(prior) / artifacts.SPLIT, split)
    images = artifacts.examples(data, np.arange(len(data.train) + len(data.test))).images
    duplicates = count_shared_images(images, split["share"], split["sample"])
    repeats = count_repeated_images(images, split["sample"])
    if duplicates or repeats:
        log.warning(
            f"Warning: {duplicates:,} images in S are exact copies of images in the prior's share, and "
            f"{repeats:,} of others in S. Unless that is chance, the bound may be too low. Remove them."
        )
    return split, {"duplicates": duplicates, "repeats": repeats}


def starting_network(store: Store, prior: Stage[PriorSettings], data: Dataset) -> tuple[nn.Module, list[str]]:
    """With any trained weights that it starts from, and notes on what was decided about them."""
    settings, notes = prior.settings, list[str]()
    check_channels(settings.mean, settings.std, data.preprocessing.channels)
    if not settings.start:
        return new_network(store, prior), notes
    if content_of(path := Path(prior.context["start"])) != settings.start.content:
        raise InputError(f"{path} has changed since the work was planned. Run it again.")
    if settings.model in MODEL_FILES.values():
        network, notes = prior_in_file(settings, path), notes_on_file(path)
    elif settings.model in HUB_LIBRARIES:
        network = new_network(store, prior, hub_weights=path)
    else:
        notes = load_weights(network := new_network(store, prior), path, settings.start.key)
    from_folders = (
        Path(prior.data.context.get("path", os.devnull)).is_dir() and not prior.data.settings.classes
    )
    if from_folders and (note := image_folder_note(data.classes)):
        notes.append(note)
    for note in notes:
        log.warning(f"Warning: {note}")
    return network, notes


def checked_network(store: Store, prior: Stage[PriorSettings], data: Dataset) -> tuple[nn.Module, list[str]]:
    network, notes = starting_network(store, prior, data)
    check_architecture(network, data.preprocessing.shape, len(data.classes))
    return network, notes
