"""Making classifiers of timm, torchvision and transformers, and measuring how the last normalises pixels.

Only the libraries' own code is ever run, and none from a model's folder.
"""

import inspect
import re
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import nn

from pacsmooth.data.names import quoted
from pacsmooth.nets.loading.hub_config import CONFIG, transformers_classes
from pacsmooth.nets.loading.model_form import Blueprint, LocatedModel
from pacsmooth.nets.loading.weights import load_weights
from pacsmooth.runtime.errors import InputError, did_you_mean
from pacsmooth.runtime.files import Json, read_json, write_json

# With these keys, a model's config could have code or files fetched.
_FETCHING_KEYS = re.compile(
    r"_.*|auto_map|\w+_implementation|pretrained(_cfg.*)?|use_pretrained_backbone|checkpoint_path|cache_dir"
    r"|kernel_config|backbone"
)
_PROBE_SIDE, _DIGITS, _TOLERANCE = 64, 6, 1e-4


def make_hub_network(blueprint: Blueprint) -> nn.Module:
    """Return the network that timm, transformers or torchvision makes of a config, with any weights loaded.

    The network gets a new head if its classes differ in number from those that the weights were trained for.
    """
    makers = {"timm": _make_timm, "transformers": _make_transformers, "torchvision": _make_torchvision}
    library = import_library(blueprint.name)
    network = makers[blueprint.name](library, blueprint.config or {}, blueprint.classes, blueprint.weights)
    if blueprint.is_resized:
        _fit_position_embeddings(network, blueprint.shape[1:])
    return network


def import_library(library: str) -> Any:
    """Import and return timm, transformers or torchvision, or raise InputError if it is not installed."""
    try:
        return import_module(library)
    except ImportError:
        raise InputError(
            f"This model needs {library}. Install pacsmooth with the extra [{library}]."
        ) from None


def find_torchvision_model(name: str) -> LocatedModel:
    """Return the file, input and classes of the default weights of torchvision's classifier `name`.

    torchvision downloads the file into its own cache, unless it is there already.
    """
    models = import_library("torchvision").models
    if name not in (known := models.list_models(models)):
        raise InputError(f"torchvision has no classifier '{name}'. {did_you_mean(name, known)}")
    weights = models.get_model_weights(name).DEFAULT
    file, transforms = Path(torch.hub.get_dir(), "checkpoints", Path(weights.url).name), weights.transforms()
    try:
        if not file.is_file():
            weights.get_state_dict(check_hash=True)
    except (OSError, RuntimeError) as error:
        raise InputError(f"{weights.url} could not be downloaded ({error}). Save it as {file}.") from None
    normalisation, size = (tuple(transforms.mean), tuple(transforms.std)), (transforms.crop_size[0],) * 2
    config, classes = {"architecture": name}, tuple(map(str, range(len(weights.meta["categories"]))))
    return LocatedModel("torchvision", file, config, *normalisation, 3, size, classes)


def measure_normalisation(settings: Json, model_type: str, channels: int) -> Json:
    """Return the "mean" and "std" that act on pixels in [0, 1] as a transformers image processor does.

    The processor is run on plain colours, since its `settings` alone do not tell: each class has defaults and
    steps of its own. Raise InputError if the processor does more than normalise.
    """
    # Black and white fix the mean and the std. The other colours reveal swapped channels, or a curve.
    colours = np.array([np.resize(each, channels) for each in (0, 255, (40, 130, 220), (200, 10, 90))])
    found = _processed_colours(colours, settings, model_type)
    black, span = found[0], found[1] - found[0]
    is_linear = np.abs(black + span * colours / 255 - found) <= _TOLERANCE * span
    if not (is_linear.all() and span.all()):
        raise InputError("it does more than take off a mean and divide by a spread")
    return {"mean": _rounded(-black / span), "std": _rounded(1 / span)}


def answer_probe() -> None:
    """Replace the arguments in the JSON file `sys.argv[2]` by the result of `measure_normalisation`.

    `hub_config` runs this in a subprocess. A failure is written as {"error": its message}.
    """
    file = Path(sys.argv[2])
    try:
        write_json(file, measure_normalisation(**read_json(file)))
    except Exception as error:  # Each processor fails in its own way.
        write_json(file, {"error": str(error).strip().partition("\n")[0].rstrip(".")})


def _make_timm(timm: Any, config: Json, classes: int, weights: Path | None) -> nn.Module:
    """Return the config's timm architecture with any `weights` loaded, and a head for `classes` classes."""
    name, options = str(config["architecture"]), _without_fetching_keys(config.get("model_args", {}))
    if not (re.fullmatch(r"\w+", name) and timm.is_model(name)):
        raise InputError(f"timm has no architecture '{name}'. Upgrade timm.")
    saved_classes = config.get("num_classes", classes) if weights else classes
    options |= {
        "num_classes": saved_classes,
        "pretrained_cfg_overlay": _without_fetching_keys(config.get("input", {})),
    }
    network: Any = timm.create_model(name, **options)
    if weights:
        load_weights(network, weights)
    if saved_classes != classes:
        network.reset_classifier(classes)
    assert isinstance(network, nn.Module)
    return network


def _make_torchvision(torchvision: Any, config: Json, classes: int, weights: Path | None) -> nn.Module:
    """Return the config's torchvision classifier with any `weights` loaded, and a head for `classes`."""
    network: nn.Module = torchvision.models.get_model(str(config["architecture"]), num_classes=classes)
    if hasattr(network, "transform_input"):
        raise InputError(
            f"torchvision's {config['architecture']} changes its layers for its pretrained weights. Take "
            "timm's version, or name a function of your own that makes it."
        )
    if weights:
        load_weights(network, weights, may_lack=True, is_fine_tuned=True)
    return network


def _fit_position_embeddings(network: Any, size: tuple[int, int]) -> None:
    """Make a vision transformer take images of this size, in place. Other networks need no change."""
    if hasattr(network, "set_input_size"):
        network.set_input_size(img_size=size)
    elif "interpolate_pos_encoding" in inspect.signature(network.forward).parameters:
        network.register_forward_pre_hook(_with_interpolated_positions, with_kwargs=True)


def _with_interpolated_positions(_: nn.Module, arguments: Any, keywords: Json) -> tuple[Any, Json]:
    """Return a call's arguments with the option that makes transformers resize its position embeddings."""
    return arguments, keywords | {"interpolate_pos_encoding": True}


def _make_transformers(transformers: Any, config: Json, classes: int, weights: Path | None) -> nn.Module:
    """Return the config's transformers classifier in float32, with any `weights` and `classes` classes."""
    options = {
        key: value
        for key, value in _without_fetching_keys(config).items()
        if key not in ("id2label", "label2id")
    }
    model_types = transformers.models.auto.modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
    model_type = options.get("model_type")
    if model_type not in model_types or model_type == "timm_wrapper":
        raise InputError(
            f"transformers has no image classifier of the type '{model_type}', and no code is run from a "
            "model's folder. Upgrade transformers, or export the model to ONNX."
        )
    settings = transformers.AutoConfig.for_model(**options | {"num_labels": classes})
    maker, safe = transformers.AutoModelForImageClassification, {"trust_remote_code": False}
    if weights:
        transformers.logging.disable_progress_bar()
        local = {"local_files_only": True, "ignore_mismatched_sizes": True, "attn_implementation": "eager"}
        local |= {"output_loading_info": True}
        network, report = maker.from_pretrained(weights.parent, config=settings, **local, **safe)
        _check_all_loaded(network, report, weights, classes)
    else:
        network = maker.from_config(settings, attn_implementation="eager", **safe)
    assert isinstance(network, nn.Module)
    return network.float()


def _check_all_loaded(network: Any, report: Json, weights: Path, classes: int) -> None:
    """Raise InputError if transformers' loading `report` shows a layer drawn at random, or one dropped.

    Only the head may be new, and only if `classes` differs from the number in the config beside the file
    `weights`. Earlier checks allow that only for a network that will be trained.
    """
    missing = sorted(key for key in report["missing_keys"] if "num_batches_tracked" not in key)
    if missing:
        raise InputError(
            f"{weights} lacks {quoted(missing)}. Give a model that was trained to classify, with the "
            f"{CONFIG} that was saved with it."
        )
    # Some versions of transformers give the two shapes beside each name.
    redrawn = [key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]]
    if classes != len(transformers_classes(read_json(weights.with_name(CONFIG)))):
        redrawn = [key for key in redrawn if key.startswith(f"{network.base_model_prefix}.")]
    # A part that classifying has no use for, such as a pooler, may be left over. A further block may not.
    layers = {_without_indices(name) for name, _ in network.named_modules()}
    dropped = [
        key
        for key in report["unexpected_keys"]
        if key.endswith((".weight", ".bias")) and _without_indices(key.rpartition(".")[0]) in layers
    ]
    for problem, keys in {"another shape": redrawn, "no place": dropped}.items():
        if keys:
            raise InputError(
                f"{weights.with_name(CONFIG)} does not fit {weights.name}: it has {problem} for "
                f"{quoted(sorted(keys))}. Restore the config that was saved with these weights."
            )


def _without_indices(name: str) -> str:
    """Return a layer's dotted name without its numbers, so that all the blocks of a stack have one name."""
    return re.sub(r"\.\d+\b", ".", name)


def _without_fetching_keys(config: Json) -> Json:
    """Return the config without the keys, at any depth, that could have code or files fetched."""
    kept = {key: value for key, value in config.items() if not _FETCHING_KEYS.fullmatch(key)}
    return {
        key: _without_fetching_keys(value) if isinstance(value, dict) else value
        for key, value in kept.items()
    }


def _processed_colours(colours: np.ndarray, settings: Json, model_type: str) -> np.ndarray:
    """Run the image processor on a plain image of each colour, and return each result's middle pixel."""
    with TemporaryDirectory(prefix="pacsmooth-") as folder:
        write_json(Path(folder, "config.json"), {"model_type": model_type})
        write_json(Path(folder, "preprocessor_config.json"), _without_fetching_keys(settings))
        processor = import_module("transformers").AutoImageProcessor.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False
        )
    images = [np.tile(colour.astype(np.uint8), (_PROBE_SIDE, _PROBE_SIDE, 1)) for colour in colours]
    pixels = processor(images, input_data_format="channels_last", return_tensors="pt")["pixel_values"]
    height, width = pixels.shape[2:]
    return np.asarray(pixels[:, :, height // 2, width // 2].double())


def _rounded(values: np.ndarray) -> list[float]:
    """Return the values to six significant digits, so that float32's last bits cannot change a cache key."""
    return [float(f"{value:.{_DIGITS}g}") + 0.0 for value in values]
