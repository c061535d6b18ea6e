"""The operations and the weights' names of a stage's network, before any job has run."""

import logging
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from pacsmooth.bundle import PACKAGE
from pacsmooth.data.convert import convert_data
from pacsmooth.data.fingerprint import fingerprinted_files
from pacsmooth.data.names import is_image, part_in_path
from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.data.sources import locate_source
from pacsmooth.data.tables.table import ColumnRoles
from pacsmooth.fingerprints.digests import CACHE_FOLDER
from pacsmooth.nets.architectures import Shape
from pacsmooth.nets.loading.form import FileForm
from pacsmooth.nets.loading.forms import form_named
from pacsmooth.planning.cost.work import Size, known_flops, network_flops
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, read_json, write_json
from pacsmooth.settings.stages import DataSettings, LearnedPriorSettings
from pacsmooth.store.stage import AnyStage, Stage

# What planning has found out by a look at a user's data or network. A look takes seconds, so it is kept.

_in_this_process: dict[str, Json] = {}


def remembered(key: object, find: Callable[[], Json], look: bool) -> Json:
    """What `find` gives, which `key` must decide. Unless it may `look`, it is empty if not found before.

    An answer that names an `obstacle` is not stored, so the next command tries again.
    """
    path = CACHE_FOLDER.absolute() / "looks" / f"{hash_json(key)[:16]}.json"
    with suppress(InputError, OSError):
        return read_json(path)
    if look and str(path) not in _in_this_process:
        _in_this_process[str(path)] = found = find()
        if "obstacle" not in found:
            with suppress(OSError):
                write_json(path, found)
    return _in_this_process.get(str(path), {})


# The real size of a user's data, before any job has run.

# A larger archive would take too long to convert just for planning. A large stand-in is like its named set.
LARGEST_CONVERTED_BYTES, LARGEST_STAND_IN_BYTES = 2**28, 2**23


def is_named_set(data: Stage[DataSettings]) -> bool:
    """Whether these are the official data of a name, or stand in for them."""
    return data.context["name"] in CATALOG


def source_size(data: Stage[DataSettings], look: bool) -> Size:
    """Unless it may `look`, it knows only what it found before."""
    found = (
        {}
        if data.settings.official
        else remembered([data.id, is_named_set(data)], lambda: _look_at(data), look)
    )
    return Size(found["train"], found["test"], tuple(found["shape"])) if found else Size.assumed(data)


def _look_at(data: Stage[DataSettings]) -> Json:
    settings, path = data.settings, data.context["path"]
    try:
        files = fingerprinted_files(locate_source(path), ColumnRoles.of(settings))
        images = {name: file for name, file in files.items() if is_image(file.name)}
        if images:
            return _of_images(images, settings)
        largest = LARGEST_STAND_IN_BYTES if is_named_set(data) else LARGEST_CONVERTED_BYTES
        is_large = sum(file.stat().st_size for file in files.values()) > largest
        return {} if is_large else _of_converted(path, settings)
    except (InputError, OSError):  # The job itself will say what is wrong.
        return {}


def _of_images(images: dict[str, Path], settings: DataSettings) -> Json:
    """Roughly, from the files' names and the first image."""
    with Image.open(next(iter(images.values()))) as first:
        channels = settings.channels or (1 if first.mode in ("1", "L", "LA", "I", "I;16") else 3)
        shape = [channels, *(settings.resize or first.size[::-1])]
    folders = (name.rpartition("/")[0] for name in images)
    test = sum(part_in_path(folder) == "test" for folder in folders) or round(
        settings.test_share * len(images)
    )
    return {"train": len(images) - test, "test": test, "shape": shape}


def _of_converted(path: str, settings: DataSettings) -> Json:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)  # The job will say it all again.
    try:
        with TemporaryDirectory(prefix="pacsmooth-") as scratch:
            found = convert_data(settings.model_copy(update={"group": None}), path, Path(scratch))
    finally:
        logging.disable(before)
    return {
        "train": len(found.train),
        "test": len(found.test),
        "shape": list(found.preprocessing.network_shape),
    }


# In a process of its own, since planning does without torch.
_INSPECT = "import sys; sys.path.insert(0, sys.argv[1]); from pacsmooth.nets.inspection import main; main()"
# The answer must not depend on a GPU, and a login node's cores are shared.
_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}


def estimated_flops(stage: AnyStage, shape: Shape, look: bool) -> int:
    """A forward pass's operations, as far as they are known here."""
    return known_flops(stage, shape) or _facts(stage, shape, look).get("flops") or network_flops(stage, shape)


def counted_flops(stage: AnyStage, shape: Shape) -> int:
    """A forward pass's operations. Each machine finds the same number, or refuses."""
    return known_flops(stage, shape) or _sure_facts(stage, shape).get("flops") or network_flops(stage, shape)


def weight_names(stage: AnyStage, shape: Shape) -> list[str] | None:
    """Those that a posterior would draw, or None if only its job can tell."""
    return _sure_facts(stage, shape).get("weights")


def _sure_facts(stage: AnyStage, shape: Shape) -> Json:
    facts = _facts(stage, shape, look=True)
    if "obstacle" in facts:
        model = stage.prior.settings.model
        raise InputError(f"The plan needs a look at the model {model}, and that failed: {facts['obstacle']}")
    return facts


def _facts(stage: AnyStage, shape: Shape, look: bool) -> Json:
    prior = stage.prior
    settings = prior.settings
    request = {
        "model": settings.model,
        "shape": shape,
        "config": settings.start.config if settings.start else None,
        "dropout": settings.descent.dropout if isinstance(settings, LearnedPriorSettings) else 0,
    }
    file = prior.context.get("start") if isinstance(form_named(settings.model), FileForm) else None
    content = settings.start.content if file and settings.start else None
    key = [request, content, settings.source, prior.code.get(f"model {settings.model}")]
    return remembered(key, lambda: _inspect(request | {"file": file}), look)


def _inspect(request: Json) -> Json:
    with TemporaryDirectory(prefix="pacsmooth-") as scratch:
        file = Path(scratch, "request.json")
        write_json(file, request)
        command = [sys.executable, "-P", "-c", _INSPECT, str(PACKAGE.parent), str(file)]
        done = subprocess.run(command, env=os.environ | _ENVIRONMENT, input=b"", capture_output=True)
        if done.returncode < 0:
            return {
                "obstacle": "it was killed. Run `pacsmooth plan` here once, from a node with more memory."
            }
        if done.returncode:
            last_lines = done.stderr.decode(errors="replace").splitlines()[-1:]
            return {"obstacle": "".join(last_lines) or f"it ended with status {done.returncode}."}
        return read_json(file)
