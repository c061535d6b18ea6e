"""From a data stage's settings to a converted data set."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pacsmooth.data import limits
from pacsmooth.data.class_order import reorder
from pacsmooth.data.convert import convert
from pacsmooth.data.dataset import Dataset, Examples, Pixels, Preprocessing, write_dataset
from pacsmooth.data.images import prepare
from pacsmooth.data.official import fetch
from pacsmooth.settings.stages import DataSettings


def convert_data(settings: DataSettings, path: str, folder: Path) -> Dataset:
    """`path` is the data_dir of an official set, or a source."""
    if settings.official:
        data = fetch(settings.official, Path(path).expanduser(), folder)
    else:
        options = {
            "resize": settings.resize,
            "channels": settings.channels,
            "test_share": settings.test_share,
        }
        data = convert(path, folder, **options)  # type: ignore[arg-type]
    if settings.classes or (settings.official and (settings.resize or settings.channels)):
        return _fitted(data, settings, folder)
    return data


def _fitted(data: Dataset, settings: DataSettings, folder: Path) -> Dataset:
    """Written again, in a model's shape and with its order of classes."""
    channels, height, width = data.preprocessing.shape
    size = settings.resize or (height, width)
    limits.check_pixels("`resize`", *size)
    wanted = Preprocessing(settings.channels or channels, *size, resize=bool(settings.resize))
    used = np.union1d(data.train.labels, data.test.labels)
    classes, indices = reorder(data.classes, settings.classes or data.classes, used)

    def images(part: Examples) -> Iterator[Pixels]:
        return (prepare("An image", image, wanted) for image in part.images)

    train, test = ((images(part), indices[part.labels]) for part in (data.train, data.test))
    return write_dataset(folder, train, test, classes, wanted, data.notes)
