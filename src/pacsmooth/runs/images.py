"""Finding the images that a run was certified on, since its folder holds none."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pacsmooth.data.dataset import FILES
from pacsmooth.data.prepare import convert_data
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import hash_file
from pacsmooth.store.outputs import STORE
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store


@contextmanager
def certified_images(store: Store, run: AnyStage, source: str | None) -> Iterator[Path]:
    """A folder of converted data: made from `source`, or else found in the study's store."""
    stores = (store.root.absolute().parent.parent / STORE.name, STORE.absolute())
    with TemporaryDirectory(prefix="pacsmooth-") as scratch:
        found = (each / run.data.id for each in stores if (each / run.data.id).is_dir())
        if not (folder := Path(scratch) if source else next(found, None)):
            raise InputError(f"This needs the images, which {store.root} does not hold. Give --data.")
        if source:
            convert_data(run.data.settings, source, folder)
        for name in FILES:
            if (
                not (folder / name).is_file()
                or hash_file(folder / name) != store.record(run.data)["files"][name]
            ):
                raise InputError(f"These are not the data that were certified: {name} differs. Check --data.")
        yield folder
