"""The real size of a user's data and network, before any job has run."""

import logging
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from pacsmooth.bundle import PACKAGE
from pacsmooth.data.catalog import CATALOG
from pacsmooth.data.fingerprint import files_that_count
from pacsmooth.data.names import is_image
from pacsmooth.data.prepare import convert_data
from pacsmooth.data.sources import locate
from pacsmooth.nets.architectures import Shape
from pacsmooth.planning.status import CACHE
from pacsmooth.planning.work import Size, network_flops
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, read_json, write_json
from pacsmooth.settings.choices import MODEL_FILES, MODELS
from pacsmooth.settings.stages import DataSettings
from pacsmooth.store.stage import AnyStage, Stage

# A larger archive would take too long to convert just for an estimate.
LARGEST_CONVERTED_BYTES = 2**28
# In a process of its own, since planning does without torch.
_COUNT = "import sys; sys.path.insert(0, sys.argv[1]); from pacsmooth.nets.flops import main; main()"


def source_size(data: Stage[DataSettings], look: bool) -> Size:
    """Unless it may `look`, it knows only what it found before."""
    if data.context["name"] in CATALOG or data.settings.official:
        return Size.assumed(data)
    found = _remembered(data.id, lambda: _look_at(data), look)
    return Size(found["train"], found["test"], tuple(found["shape"])) if found else Size.assumed(data)


def measured_flops(stage: AnyStage, shape: Shape, look: bool) -> int:
    prior = stage.prior
    if prior.settings.model in MODELS or prior.settings.model in MODEL_FILES.values():
        return network_flops(stage, shape)
    config = prior.settings.start.config if prior.settings.start else None
    request = {"model": prior.settings.model, "config": config, "shape": shape, "code": prior.code}
    return int(
        _remembered(request, lambda: _count(request), look).get("flops") or network_flops(stage, shape)
    )


def _remembered(key: object, find: Callable[[], Json], look: bool) -> Json:
    path = CACHE / "sizes" / f"{hash_json(key)[:16]}.json"
    with suppress(InputError, OSError):
        return read_json(path)
    found: Json = {}
    with suppress(InputError, OSError):  # The job itself will say what is wrong.
        if look:
            write_json(path, found := find())
    return found


def _look_at(data: Stage[DataSettings]) -> Json:
    settings, path = data.settings, data.context["path"]
    files = list(files_that_count(locate(path)).values())
    if images := [file for file in files if is_image(file.name)]:
        with Image.open(images[0]) as first:
            channels = settings.channels or (1 if first.mode in ("1", "L", "LA", "I", "I;16") else 3)
            shape = [channels, *(settings.resize or first.size[::-1])]
        return {"train": round(0.9 * len(images)), "test": round(0.1 * len(images)), "shape": shape}
    if sum(file.stat().st_size for file in files) > LARGEST_CONVERTED_BYTES:
        return {}
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)  # The job will say it all again.
    try:
        with TemporaryDirectory(prefix="pacsmooth-") as scratch:
            found = convert_data(settings, path, Path(scratch))
    finally:
        logging.disable(before)
    return {"train": len(found.train), "test": len(found.test), "shape": list(found.preprocessing.shape)}


def _count(request: Json) -> Json:
    with TemporaryDirectory(prefix="pacsmooth-") as scratch:
        write_json(file := Path(scratch, "request.json"), request)
        subprocess.run([sys.executable, "-P", "-c", _COUNT, str(PACKAGE.parent), file], capture_output=True)
        return {"flops": read_json(file).get("flops")}
