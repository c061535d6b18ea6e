"""The work of the data stage."""

from pathlib import Path

from pacsmooth.data.convert import convert
from pacsmooth.data.dataset import Dataset
from pacsmooth.data.fingerprint import fingerprint
from pacsmooth.data.official import fetch
from pacsmooth.planning.plan import FINGERPRINTS
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.store.checkpoint import Checkpoint
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def prepare_data(store: Store, stage: Stage, checkpoint: Checkpoint) -> Json:
    path = stage.context["data_dir" if "official" in stage.settings else "path"]
    data = convert_data(stage.settings, path, store.folder(stage))
    if "content" in stage.settings and fingerprint(path, FINGERPRINTS) != stage.settings["content"]:
        raise InputError(f"{path} has changed since the workflow started. Run it again.")
    return {"train": len(data.train), "test": len(data.test), "shape": list(data.preprocessing.shape)}


def convert_data(settings: Json, path: str, folder: Path) -> Dataset:
    """`path` is the data_dir of an official set, or a source."""
    if "official" in settings:
        return fetch(settings["official"], Path(path).expanduser(), folder)
    resize = settings["resize"] and tuple(settings["resize"])
    return convert(
        path, folder, resize=resize, channels=settings["channels"], test_share=settings["test_share"]
    )
