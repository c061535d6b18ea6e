"""The work of the data stage."""

from pathlib import Path

from pacsmooth.checkpoint import Checkpoint
from pacsmooth.data.convert import convert
from pacsmooth.data.fingerprint import fingerprint
from pacsmooth.data.official import fetch
from pacsmooth.errors import InputError
from pacsmooth.files import Json
from pacsmooth.pipeline.plan import FINGERPRINTS
from pacsmooth.pipeline.stage import Stage
from pacsmooth.pipeline.store import Store


def prepare_data(store: Store, stage: Stage, checkpoint: Checkpoint) -> Json:
    settings, folder = stage.settings, store.folder(stage)
    if "official" in settings:
        data = fetch(settings["official"], Path(stage.context["data_dir"]).expanduser(), folder)
    else:
        path, resize = stage.context["path"], settings["resize"] and tuple(settings["resize"])
        data = convert(
            path, folder, resize=resize, channels=settings["channels"], test_share=settings["test_share"]
        )
        if fingerprint(path, FINGERPRINTS) != settings["content"]:
            raise InputError(f"{path} has changed since the workflow started. Run it again.")
    return {"train": len(data.train), "test": len(data.test), "shape": list(data.preprocessing.shape)}
