"""Looking again at the source of data that an earlier release converted."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pacsmooth.data.convert import held_back_mask, named_test_mask, read_source
from pacsmooth.data.dataset import Dataset
from pacsmooth.data.groups.copies import find_copies
from pacsmooth.data.groups.grouping import Grouping
from pacsmooth.data.groups.groups import Groups, join_groups
from pacsmooth.data.images.chunks import select_examples
from pacsmooth.data.images.original import NetworkInput
from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.data.tables.table import ColumnRoles
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.stages import DataSettings


def find_groups_again(data: Dataset, earlier: Groups | None, path: str, settings: DataSettings) -> Groups:
    """Return the groups of related images in `data`, found anew under `settings` from its source at `path`.

    This is for data that an earlier release stored. The `earlier` groups that it found may be merged, but
    never split. Raise InputError if the source has another number of examples.
    """
    with TemporaryDirectory(prefix="pacsmooth-") as scratch:
        examples, labels = read_source(path, settings, Path(scratch))
    if len(labels) != len(data.labels):
        raise InputError(
            f"{len(data.labels):,} examples were stored of {path}, which holds {len(labels):,}. "
            f"{' '.join(examples.notes)} Certify again, or set another split_seed to train anew."
        )
    named_test = named_test_mask(path, examples)
    # `order` gives the position in the source of each stored example.
    if earlier:
        positions = {name: position for position, name in enumerate(examples.names)}
        order = np.array([positions[name] for name in earlier.names])
    elif named_test is None:
        order = held_back_mask(path, np.arange(len(labels)), settings.test_share).argsort(kind="stable")
    else:
        order = named_test.argsort(kind="stable")
    images = select_examples(data, order.argsort()).images
    copies = find_copies(images)
    grouping = Grouping.of(examples, labels, ColumnRoles.of(settings)).with_evidence(images, copies)
    groups = replace(grouping.groups(images, copies), names=examples.names).reordered(order)
    if not earlier:
        return groups
    title = groups.title or earlier.title
    return replace(
        groups, ids=join_groups([groups.ids, earlier.ids]), title=title, held_back=named_test is None
    )


def was_enlarged(settings: DataSettings, path: str) -> bool:
    """Return whether an earlier release enlarged these images, or made them colour, before storing them.

    Today the network does that, after the noise. `path` is the source, unless the data set is a named one.
    """
    if settings.own_pixels or not (settings.resize or settings.channels) or not (settings.official or path):
        return False
    with TemporaryDirectory(prefix="pacsmooth-") as scratch:
        if settings.official:
            shapes = {CATALOG[settings.official].shape}
        else:
            examples, _ = read_source(path, settings, Path(scratch))
            shapes = {image.shape for _, _, image in examples.read(examples.names)}
    return NetworkInput(settings.resize, settings.channels, True).preprocessing(shapes).enlarged is not None
