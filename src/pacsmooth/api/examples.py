"""Reading the images and labels that a caller gives: arrays, tensors, a Dataset or a DataLoader."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, SequentialSampler, WeightedRandomSampler

from pacsmooth.data.groups.grouping import DECLARED, Grouping, Relation
from pacsmooth.data.groups.keys import column_key
from pacsmooth.data.images.in_memory import as_images
from pacsmooth.data.tables.table import GROUP_NONE, ColumnRoles, as_cell, group_noun
from pacsmooth.nets.devices import seeded_global_generators
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream

_IMAGE_KEYS, _LABEL_KEYS = ("pixel_values", "image", "images", "img"), ("label", "labels", "target")


def read_examples(images: Any, labels: Any, groups: Any) -> tuple[np.ndarray, Grouping]:
    """Return (the pixels, a `Grouping` with the labels and which images are related) for `certify`'s input.

    `images` is an array, a tensor, a Dataset or a DataLoader. `groups` has a value for each image, such as
    its patient, or is "none". If it is None, any keys of a Dataset's items that name such a group take its
    place.
    """
    are_unrelated = isinstance(groups, str) and groups == GROUP_NONE
    title, groups = "entry of `groups`", None if are_unrelated else groups
    if isinstance(images, Dataset | DataLoader):
        name, given_labels = type(images).__name__, labels
        shuffles = isinstance(images, DataLoader) and not isinstance(_sampler_of(images), SequentialSampler)
        if groups is not None and shuffles:
            raise InputError(
                "`groups` cannot follow a DataLoader that shuffles or samples. Pass its Dataset."
            )
        images, labels, group_columns = _read_items(images)
        if groups is None and group_columns and not are_unrelated:
            title = " or ".join(map(repr, group_columns))
            groups = np.array(list(group_columns.values()), object).T
        if given_labels is not None and not np.array_equal(
            _as_labels(given_labels, len(images)), _as_labels(labels, len(images))
        ):
            raise InputError(f"`labels` differ from those in the {name}. Leave them out.")
    elif labels is None:
        raise InputError("`labels` are missing. Give them, or give a Dataset or a DataLoader as the images.")
    pixels = as_images(tensor_to_numpy(images))
    relations = [] if groups is None else _as_relations(title, groups, len(pixels))
    roles = ColumnRoles(group=GROUP_NONE if are_unrelated else None)
    return pixels, Grouping(_as_labels(labels, len(pixels)), roles, relations)


def tensor_to_numpy(values: Any) -> Any:
    """Return a tensor as a NumPy array, with bfloat16 as float32. Any other value is returned as it is."""
    if not isinstance(values, Tensor):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().numpy()


def _sampler_of(source: Dataset[Any] | DataLoader[Any]) -> Any:
    """Return the sampler that picks a DataLoader's examples, or None if the source has none."""
    batches = getattr(source, "batch_sampler", None)
    return getattr(source if batches is None else batches, "sampler", None)


def _read_items(
    source: Dataset[Any] | DataLoader[Any],
) -> tuple[np.ndarray, np.ndarray, dict[str, list[Any]]]:
    """Read a whole Dataset or DataLoader, and return (images, labels, the values of each group key).

    A group key is a key of the items that names a group, such as "patient". A loader is read through its
    sampler, since that may be what keeps the training examples out. Raise InputError if the source repeats,
    weights or randomly augments its examples.
    """
    name, dataset = type(source).__name__, source.dataset if isinstance(source, DataLoader) else source
    batches, sampler = getattr(source, "batch_sampler", None), _sampler_of(source)
    if isinstance(sampler, WeightedRandomSampler) or getattr(sampler, "replacement", False):
        raise InputError(
            f"The {name} repeats or weights its examples, which voids a bound. Drop its sampler."
        )
    with seeded_global_generators(Stream(("examples",))):
        if not isinstance(dataset, IterableDataset):
            first, *again = (_image_and_label(dataset[0], name)[0] for _ in range(12))
            if not all(np.array_equal(first, each) for each in again):
                raise InputError(f"The {name} augments its images at random. Give it the plain transform.")
        items: Iterable[Any] = (
            source
            if isinstance(source, DataLoader | IterableDataset)
            else map(source.__getitem__, range(len(source)))  # type: ignore[arg-type]
        )
        pairs, group_columns = [], dict[str, list[Any]]()
        for item in items:
            pairs.append(_image_and_label(item, name))
            for key in filter(group_noun, map(str, item)) if isinstance(item, Mapping) else ():
                group_columns.setdefault(key, []).extend(np.ravel(tensor_to_numpy(item[key])).tolist())
    join = np.concatenate if batches is not None else np.stack
    try:
        return join([image for image, _ in pairs]), join([label for _, label in pairs]), group_columns
    except ValueError:
        raise InputError(f"The {name} is empty, or its images differ in size. Resize them to one.") from None


def _image_and_label(item: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return (image, label) as arrays, from an item or a batch that is a tuple, a list or a mapping.

    A PIL image gets its channels first. `name` is what an error calls the item's source.
    """
    if isinstance(item, Mapping):
        item = [next((item[key] for key in keys if key in item), None) for keys in (_IMAGE_KEYS, _LABEL_KEYS)]
    if not isinstance(item, tuple | list) or len(item) < 2 or item[0] is None or item[1] is None:
        raise InputError(f"The {name} must give pairs of an image and its label.")
    image, label = item[:2]
    if isinstance(image, Image.Image):  # A palette and single bits are no pixel values yet.
        image = image.convert({"P": "RGB", "1": "L"}.get(image.mode, image.mode))
        image = np.moveaxis(np.atleast_3d(np.asarray(image)), 2, 0)
    return np.asarray(tensor_to_numpy(image)), np.asarray(tensor_to_numpy(label))


def _as_relations(title: str, values: Any, count: int) -> list[Relation]:
    """Return a Relation, which links images with equal values such as a patient, for each column of `values`.

    `values` has a row for each of `count` images, and `title` is what messages call them. With several
    columns, a shared value in any of them relates two images.
    """
    table = np.asarray(tensor_to_numpy(values), object)
    if table.ndim not in (1, 2) or len(table) != count:
        raise InputError(f"There are {count} images, so `groups` must have one value for each.")
    columns = [[as_cell(tensor_to_numpy(value)) for value in column] for column in table.reshape(count, -1).T]
    return [Relation(replace(column_key("groups", cells), title=title), DECLARED) for cells in columns]


def _as_labels(values: Any, count: int) -> np.ndarray:
    """Return `count` class indices, given as whole numbers or one-hot rows, or raise InputError."""
    labels = np.asarray(tensor_to_numpy(values))
    if labels.ndim == 2 and len(labels) == count and labels.shape[1] > 1:
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise InputError("Labels with a column for each class must be one-hot: a single 1 in each row.")
        return np.asarray(labels.argmax(axis=1))
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(
            f"There are {count} images, so labels must have shape ({count},), not {labels.shape}."
        )
    if labels.dtype.kind not in "biuf" or not np.all(
        np.isfinite(labels) & (labels == np.floor(1.0 * labels))
    ):
        raise InputError("Labels must be whole numbers: the index of each image's class among the logits.")
    if labels.min() < 0 or labels.max().item() >= 2**31:
        raise InputError(
            f"The labels go from {labels.min()} to {labels.max()}. Number them from 0, as the model does."
        )
    return labels.astype(np.int64).ravel()
