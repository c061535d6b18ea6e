"""From a data stage's settings to a converted data set."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pacsmooth.data import limits
from pacsmooth.data.class_order import reorder
from pacsmooth.data.convert import convert, file_shapes
from pacsmooth.data.dataset import Dataset, Examples, Pixels, Preprocessing, write_dataset
from pacsmooth.data.images.in_memory import prepare
from pacsmooth.data.images.pixel_space import Wanted
from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.settings.stages import DataSettings


def convert_data(settings: DataSettings, path: str, folder: Path) -> Dataset:
    """`path` is the data_dir of an official set, or a source."""
    if settings.official:
        from pacsmooth.data.official.fetching import fetch  # Only this needs the libraries that download.

        data = fetch(settings.official, Path(path).expanduser(), folder)
        limits.check_pixels("`resize`", *(settings.resize or (1, 1)))
        wanted = Wanted(settings.resize, settings.channels, settings.own_pixels)
        preprocessing = wanted.preprocessing([data.preprocessing.shape])
    else:
        data = convert(path, folder, **settings.model_dump(exclude={"official", "content", "classes"}))
        preprocessing = data.preprocessing
    if settings.classes or preprocessing != data.preprocessing:
        return _fitted(data, preprocessing, settings.classes or data.classes, folder)
    return data


def _fitted(data: Dataset, preprocessing: Preprocessing, classes: tuple[str, ...], folder: Path) -> Dataset:
    """The data, written again in a model's shape and with its order of classes."""
    classes, indices = reorder(data.classes, classes, np.unique(data.labels))

    def images(part: Examples) -> Iterator[Pixels]:
        return (prepare("An image", image, preprocessing) for image in part.images)

    train, test = ((images(part), indices[part.labels]) for part in (data.train, data.test))
    return write_dataset(folder, train, test, classes, preprocessing, data.notes)


def was_enlarged(settings: DataSettings, path: str) -> bool:
    """Whether a release stored these data larger than their files, which is now left to the network."""
    if settings.own_pixels or not (settings.resize or settings.channels) or not (settings.official or path):
        return False
    with TemporaryDirectory(prefix="pacsmooth-") as scratch:
        official = settings.official and {CATALOG[settings.official].shape}
        shapes = official or file_shapes(path, settings.channels, Path(scratch))
    return Wanted(settings.resize, settings.channels, True).preprocessing(shapes).enlarged is not None
