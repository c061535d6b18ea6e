"""Inspect a user's data and network before any job has run, for their size, operations and weights' names.

An inspection takes seconds, so its answer is cached on disk.
"""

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
from pacsmooth.nets.loading.forms import form_of_stored_name
from pacsmooth.nets.loading.model_form import FileForm
from pacsmooth.planning.cost.work import DataSize, assumed_flops, known_flops
from pacsmooth.runtime.console import without_warnings
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, read_json, write_json
from pacsmooth.settings.stages import DataSettings, LearnedPriorSettings
from pacsmooth.store.stage import AnyStage, Stage

# A larger archive would take too long to convert just for planning. A large stand-in is like its named set.
_LARGEST_CONVERTED_BYTES, _LARGEST_STAND_IN_BYTES = 2**28, 2**23
# A network is inspected in a process of its own, since planning does without torch.
_PROGRAM = "import sys; sys.path.insert(0, sys.argv[1]); from pacsmooth.nets.inspection import main; main()"
# The answer must not depend on a GPU, and a login node's cores are shared.
_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}

_answers_in_this_process: dict[str, Json] = {}


def has_official_name(data: Stage[DataSettings]) -> bool:
    """Return whether the data have the name of a built-in set, such as MNIST, even if they are other data."""
    return data.context["name"] in CATALOG


def source_size(data: Stage[DataSettings], may_inspect: bool) -> DataSize:
    """Return the numbers of training and test images, and the image shape, of data that are not stored yet.

    A built-in set's are looked up. A user's files are read if `may_inspect`, and the answer is cached.
    Without such an answer, the result is a guess.
    """
    key = [data.id, has_official_name(data)]
    found = {} if data.settings.official else _cached_answer(key, lambda: _inspect_source(data), may_inspect)
    return DataSize(found["train"], found["test"], tuple(found["shape"])) if found else DataSize.assumed(data)


def estimated_flops(stage: AnyStage, shape: Shape, may_inspect: bool) -> int:
    """Return the floating-point operations of the stage's network on one image of `shape`, or a guess.

    If no formula gives them, a cached count is used. `may_inspect` allows building the network to count them.
    """
    known = known_flops(stage, shape)
    return known or _network_facts(stage, shape, may_inspect).get("flops") or assumed_flops(stage, shape)


def counted_flops(stage: AnyStage, shape: Shape) -> int:
    """Return the floating-point operations of the stage's network on one image of `shape`.

    Every machine finds the same number. A network that no machine can count is taken for a ResNet-18. Raise
    InputError if the fault is this machine's, such as a missing package.
    """
    known = known_flops(stage, shape)
    return known or _required_network_facts(stage, shape).get("flops") or assumed_flops(stage, shape)


def weight_names(stage: AnyStage, shape: Shape) -> list[str] | None:
    """Return the names of the parameters of the stage's network that a posterior would make random.

    The network is built for images of `shape`. Return None if that fails or gives no names, and raise
    InputError if the fault is this machine's.
    """
    return _required_network_facts(stage, shape).get("weights")


def _cached_answer(key: object, inspect: Callable[[], Json], may_inspect: bool) -> Json:
    """Return the dict that `inspect()` gives, cached on disk under `key`, which must decide that dict.

    Without `may_inspect`, `inspect` is not called, and an uncached answer is {}. An answer with the key
    `obstacle` is a failure and is not written, so the next command tries again.
    """
    path = CACHE_FOLDER.absolute() / "looks" / f"{hash_json(key)[:16]}.json"
    with suppress(InputError, OSError):
        return read_json(path)
    if may_inspect and str(path) not in _answers_in_this_process:
        _answers_in_this_process[str(path)] = found = inspect()
        if "obstacle" not in found:
            with suppress(OSError):
                write_json(path, found)
    return _answers_in_this_process.get(str(path), {})


def _inspect_source(data: Stage[DataSettings]) -> Json:
    """Return a source's `train` and `test` counts and image `shape`, or {} if it is too large or faulty."""
    settings, path = data.settings, data.context["path"]
    try:
        files = fingerprinted_files(locate_source(path), ColumnRoles.of(settings))
        images = {name: file for name, file in files.items() if is_image(file.name)}
        if images:
            return _size_from_image_files(images, settings)
        largest = _LARGEST_STAND_IN_BYTES if has_official_name(data) else _LARGEST_CONVERTED_BYTES
        is_large = sum(file.stat().st_size for file in files.values()) > largest
        return {} if is_large else _size_by_converting(path, settings)
    except (InputError, OSError):  # The job itself will say what is wrong.
        return {}


def _size_from_image_files(images: dict[str, Path], settings: DataSettings) -> Json:
    """Return rough `train` and `test` counts and a `shape`, from the files' paths and the first image."""
    with Image.open(next(iter(images.values()))) as first:
        channels = settings.channels or (1 if first.mode in ("1", "L", "LA", "I", "I;16") else 3)
        shape = [channels, *(settings.resize or first.size[::-1])]
    in_test_folders = sum(part_in_path(name.rpartition("/")[0]) == "test" for name in images)
    test = in_test_folders or round(settings.test_share * len(images))
    return {"train": len(images) - test, "test": test, "shape": shape}


def _size_by_converting(path: str, settings: DataSettings) -> Json:
    """Return a source's `train` and `test` counts and image `shape`, by converting it in a scratch folder."""
    with TemporaryDirectory(prefix="pacsmooth-") as scratch, without_warnings():
        data = convert_data(settings.model_copy(update={"group": None}), path, Path(scratch))
    return {"train": len(data.train), "test": len(data.test), "shape": list(data.preprocessing.network_shape)}


def _required_network_facts(stage: AnyStage, shape: Shape) -> Json:
    """Return the `flops` on one image of `shape`, and the random `weights`' names, of the stage's network.

    An entry that cannot be found is left out. Raise InputError if this machine cannot build the network.
    """
    facts = _network_facts(stage, shape, may_inspect=True)
    if "obstacle" in facts:
        model = stage.prior.settings.model
        raise InputError(f"The plan needs a look at the model {model}, and that failed: {facts['obstacle']}")
    return facts


def _network_facts(stage: AnyStage, shape: Shape, may_inspect: bool) -> Json:
    """Return the `flops` on one image of `shape`, and the random `weights`' names, of the stage's network.

    An entry that cannot be found is left out, and `obstacle` holds a message if the fault is this machine's.
    The answer is cached. Without `may_inspect`, the network is not built, and an uncached answer is {}.
    """
    prior = stage.prior
    settings = prior.settings
    request = {
        "model": settings.model,
        "shape": shape,
        "settings": settings.model_settings,
        **settings.model_dump(include={"input_size", "drop_stage"}),
        "config": settings.start.config if settings.start else None,
        "dropout": settings.descent.dropout if isinstance(settings, LearnedPriorSettings) else 0,
    }
    file = prior.context.get("start") if isinstance(form_of_stored_name(settings.model), FileForm) else None
    content = settings.start.content if file and settings.start else None
    key = [request, content, settings.source, prior.code.get(f"model {settings.model}")]
    return _cached_answer(key, lambda: _inspect_in_subprocess(request | {"file": file}), may_inspect)


def _inspect_in_subprocess(request: Json) -> Json:
    """Build the network of `request` in a subprocess, and return its `flops` and `weights`' names.

    If this machine cannot do that, return {"obstacle": a message}.
    """
    with TemporaryDirectory(prefix="pacsmooth-") as scratch:
        file = Path(scratch, "request.json")
        write_json(file, request)
        command = [sys.executable, "-P", "-c", _PROGRAM, str(PACKAGE.parent), str(file)]
        done = subprocess.run(command, env=os.environ | _ENVIRONMENT, input=b"", capture_output=True)
        if done.returncode < 0:
            return {
                "obstacle": "it was killed. Run `pacsmooth plan` here once, from a node with more memory."
            }
        if done.returncode:
            last_lines = done.stderr.decode(errors="replace").splitlines()[-1:]
            return {"obstacle": "".join(last_lines) or f"it ended with status {done.returncode}."}
        return read_json(file)
