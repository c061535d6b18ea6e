"""Finding a timm or Hugging Face model by its name or folder, and what its config says about its input."""

import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pacsmooth.bundle import PACKAGE
from pacsmooth.fingerprints.digests import CACHE_FOLDER
from pacsmooth.nets.loading.model_form import LocatedModel
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, read_json, write_json

CONFIG, PREPROCESSOR, PROCESSOR = "config.json", "preprocessor_config.json", "processor_config.json"
_WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin")
# These are timm's values for whatever a config leaves out.
_TIMM_DEFAULTS: Json = {
    "input_size": (3, 224, 224),
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
    "num_classes": 1000,
}
# An image processor is probed in a process of its own, since planning does not import torch.
_PROBE_PROGRAM = (
    "import sys; sys.path.insert(0, sys.argv[1]); "
    "from pacsmooth.nets.loading.hub_networks import answer_probe; answer_probe()"
)

_MeanAndStd = tuple[tuple[float, ...], tuple[float, ...]]


def find_hub_model(name: str) -> LocatedModel:
    """Find a timm or transformers model by its folder or hub name, downloading it if need be.

    The result holds its weights' path, its config, and the normalisation, size and classes that it declares.
    """
    folder = Path(name).absolute() if Path(name).is_dir() else _download(name)
    weights = next((folder / each for each in _WEIGHTS_FILES if (folder / each).is_file()), None)
    if not (weights and (folder / CONFIG).is_file()):
        raise InputError(f"{name} needs a {CONFIG}, and its weights in one {' or '.join(_WEIGHTS_FILES)}.")
    config = read_json(folder / CONFIG)
    describe = _describe_timm if "architecture" in config else _describe_transformers
    try:
        return describe(config, weights)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{name} is not a classifier of timm or transformers ({error!r}).") from None


def transformers_classes(config: Json) -> tuple[str, ...]:
    """Return the names of the classes in a config of transformers, in the order of the logits."""
    names = config.get("id2label") or {index: str(index) for index in range(config.get("num_labels", 2))}
    return tuple(names[key].replace("LABEL_", "") for key in sorted(names, key=int))


@cache
def _download(name: str) -> Path:
    """Download a hub model's configs and one file of its weights, and return their folder."""
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise InputError(
            f"{name} is no file or folder. For the hub, install the extra [timm] or [transformers]."
        ) from None
    try:
        for weights in _WEIGHTS_FILES:
            folder = Path(snapshot_download(name, allow_patterns=[CONFIG, PREPROCESSOR, PROCESSOR, weights]))
            if (folder / weights).exists():
                break
    except Exception as error:  # The hub's errors come from several libraries.
        cause = type(error).__name__
        raise InputError(
            f"{name} is no file or folder, and the hub did not give it ({cause}). Check the name."
        ) from None
    return folder


def _describe_timm(config: Json, weights: Path) -> LocatedModel:
    """Return a timm model's normalisation, shape and classes, with as much config as making it needs."""
    if "pretrained_cfg" not in config:  # timm also reads a flat config, with all its keys at the top.
        names = config.get("labels") or config.get("label_names")
        config = {"architecture": config["architecture"], "label_names": names, "pretrained_cfg": config}
    pretrained = _TIMM_DEFAULTS | {key: value for key, value in config["pretrained_cfg"].items() if value}
    channels, height, width = pretrained["input_size"]
    count: int = (pretrained | config)["num_classes"]
    classes = tuple(config.get("label_names") or map(str, range(int(count))))
    kept: Json = {key: config[key] for key in ("architecture", "model_args") if key in config}
    kept["num_classes"] = count
    is_fixed = bool(pretrained.get("fixed_input_size"))
    # The kept config enters a stage's hash, so a shape that the architecture has anyway stays out.
    has_own_size = not is_fixed or (kept["architecture"].endswith("_224") and height == width == 224)
    if channels != 3 or not has_own_size:
        kept["input"] = {"input_size": [channels, height, width], "fixed_input_size": is_fixed}
    return LocatedModel(
        "timm",
        weights,
        kept,
        tuple(pretrained["mean"]),
        tuple(pretrained["std"]),
        channels,
        (height, width),
        classes,
    )


def _describe_transformers(config: Json, weights: Path) -> LocatedModel:
    """Return a transformers model's normalisation, shape and classes, with its config less the labels."""
    processor, channels = _processor_settings(weights.parent), config.get("num_channels", 3)
    if processor is None:
        processor = {}
        mean, std = _stated_normalisation(processor)
    else:
        mean, std = _processor_normalisation(weights.parent, processor, config["model_type"], channels)
    size = (processor.get("do_center_crop", True) and processor.get("crop_size")) or processor.get("size")
    size = size or config.get("image_size")
    if isinstance(size, dict):
        size = size.get("shortest_edge") or (size["height"], size["width"])
    kept = {key: value for key, value in config.items() if key not in ("id2label", "label2id")}
    size = (size, size) if isinstance(size, int) else size and tuple(size)
    return LocatedModel(
        "transformers", weights, kept, mean, std, channels, size, transformers_classes(config)
    )


def _processor_settings(folder: Path) -> Json | None:
    """Return the image processor's settings from the file that transformers prefers, or None if absent."""
    nested: Json | None = None
    if (folder / PROCESSOR).is_file():
        nested = read_json(folder / PROCESSOR).get("image_processor")
    return nested or (read_json(folder / PREPROCESSOR) if (folder / PREPROCESSOR).is_file() else None)


def _processor_normalisation(folder: Path, settings: Json, model_type: str, channels: int) -> _MeanAndStd:
    """Return the (mean, std) that transformers' image processor really applies to pixels in [0, 1].

    Where the `settings` state nearly the same values, their exact digits are returned. Raise InputError,
    naming the model's `folder`, if the processor fails or does more than normalise.
    """
    found = _probe_processor({"settings": settings, "model_type": model_type, "channels": channels})
    if "error" in found:
        raise InputError(
            f"The image processor of {folder} cannot become part of the network: {found['error']}. "
            "Export the model together with it to ONNX."
        )
    with suppress(KeyError, TypeError, ValueError):
        mean, std = _stated_normalisation(settings)
        if np.allclose(mean, found["mean"], 1e-4, 1e-6) and np.allclose(std, found["std"], 1e-4, 0):
            return mean, std
    return tuple(found["mean"]), tuple(found["std"])


def _stated_normalisation(settings: Json) -> _MeanAndStd:
    """Return the (mean, std) that an image processor's settings state, rescaled for pixels in [0, 1]."""
    normalises = settings.get("do_normalize", "image_mean" in settings)
    mean, std = (settings["image_mean"], settings["image_std"]) if normalises else ([0], [1])
    # The processor's pixels are the bytes times a factor, and ours are the bytes over 255.
    factor = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    scale = round(255 * factor, 9)
    return tuple(value / scale for value in mean), tuple(value / scale for value in std)


def _probe_processor(request: Json) -> Json:
    """Run `hub_networks.measure_normalisation` in a subprocess, with the `request` as its arguments.

    The result has "mean" and "std", or else "error". The probe takes seconds, so a success is cached on disk.
    """
    try:
        path = CACHE_FOLDER / "processors" / f"{hash_json([request, version('transformers')])[:16]}.json"
    except PackageNotFoundError:
        raise InputError(
            "This model needs transformers. Install pacsmooth with the extra [transformers]."
        ) from None
    with suppress(InputError, OSError):
        return read_json(path)
    with TemporaryDirectory(prefix="pacsmooth-") as scratch:
        file = Path(scratch, "request.json")
        write_json(file, request)
        command = [sys.executable, "-P", "-c", _PROBE_PROGRAM, str(PACKAGE.parent), str(file)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise InputError(f"transformers could not be started. Check it:\n{done.stderr[-500:]}")
        answer = read_json(file)
    if "error" not in answer:
        with suppress(OSError):
            write_json(path, answer)
    return answer
