"""From a data stage's settings to a converted data set."""

from pathlib import Path

from pacsmooth.data.convert import convert
from pacsmooth.data.dataset import Dataset
from pacsmooth.data.official import fetch
from pacsmooth.settings.stages import DataSettings


def convert_data(settings: DataSettings, path: str, folder: Path) -> Dataset:
    """`path` is the data_dir of an official set, or a source."""
    if settings.official:
        return fetch(settings.official, Path(path).expanduser(), folder)
    return convert(
        path, folder, resize=settings.resize, channels=settings.channels, test_share=settings.test_share
    )
