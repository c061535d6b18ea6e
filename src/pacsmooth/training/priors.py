"""What a learned and a random prior start with: the split, and a network that can be certified."""

import logging

import numpy as np
from torch import nn

from pacsmooth.data.dataset import Dataset, count_repeated_images, count_shared_images
from pacsmooth.data.split import split_examples
from pacsmooth.nets.probes import check_architecture
from pacsmooth.nets.stored import new_network
from pacsmooth.runtime.arrays import write_arrays
from pacsmooth.runtime.files import Json
from pacsmooth.settings.stages import PriorSettings
from pacsmooth.store import artifacts
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

log = logging.getLogger(__name__)


def store_split(store: Store, prior: Stage[PriorSettings], data: Dataset) -> tuple[np.ndarray, Json]:
    """Returns the prior's share, and how many images of S are copies of its images or of each other."""
    split, images = prior.settings.split, data.train.images
    share, sample = split_examples(len(images), split.seed, split.share, split.tuning_examples)
    write_arrays(store.folder(prior) / artifacts.SPLIT, {"share": share, "sample": sample})
    duplicates, repeats = count_shared_images(images, share, sample), count_repeated_images(images, sample)
    if duplicates or repeats:
        log.warning(
            f"Warning: {duplicates:,} images in S are exact copies of images in the prior's share, and "
            f"{repeats:,} of others in S. Unless that is chance, the bound may be too low. Remove them."
        )
    return share, {"duplicates": duplicates, "repeats": repeats}


def checked_network(store: Store, prior: Stage[PriorSettings], data: Dataset) -> nn.Module:
    network = new_network(store, prior)
    check_architecture(network, data.preprocessing.shape, len(data.classes))
    return network
