"""Find or download a data set, or convert your own."""

from pacsmooth.data.convert import convert_data
from pacsmooth.data.fingerprint import source_fingerprints
from pacsmooth.data.tables.table import ColumnRoles
from pacsmooth.fingerprints.digests import CACHE_FOLDER
from pacsmooth.jobs.job import build_stage
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.stages import DataSettings
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def download(store: Store, stage: Stage[DataSettings], checkpoint: Checkpoint) -> Json:
    """Fetch or convert a data set into the stage's folder, and return its sizes, image shape and notes.

    Raise InputError if a user's source has changed since the stage was planned.
    """
    settings = stage.settings
    path = stage.context["data_dir" if settings.official else "path"]
    data = convert_data(settings, path, store.folder(stage))
    cache = CACHE_FOLDER if CACHE_FOLDER.is_dir() else None
    if settings.content and settings.content not in source_fingerprints(
        path, ColumnRoles.of(settings), cache
    ):
        raise InputError(f"{path} has changed since the workflow started. Run it again.")
    shape, notes = list(data.preprocessing.network_shape), list(data.notes.sentences)
    return {"train": len(data.train), "test": len(data.test), "shape": shape, "notes": notes}


if __name__ == "__main__":
    build_stage(DataSettings, download)
