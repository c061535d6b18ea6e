"""Classifiers of timm and of Hugging Face's transformers. Only the libraries' own code is ever run."""

import re
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from torch import nn

from pacsmooth.data.names import quoted
from pacsmooth.nets.loading.hub_config import CONFIG, transformers_classes
from pacsmooth.nets.loading.weights import load_weights
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, read_json, write_json

# With these, a model's config could have code or files fetched.
_FETCHING = re.compile(
    r"_.*|auto_map|\w+_implementation|pretrained(_cfg.*)?|use_pretrained_backbone|checkpoint_path|cache_dir"
    r"|kernel_config|backbone"
)


def hub_network(library: str, config: Json, classes: int, weights: Path | None) -> nn.Module:
    """The library's network, with the model's own `weights`, and a new head if the classes differ."""
    try:
        module = import_module(library)
    except ImportError:
        raise InputError(
            f"This model needs {library}. Install pacsmooth with the extra [{library}]."
        ) from None
    return (_timm if library == "timm" else _transformers)(module, config, classes, weights)


def _timm(timm: Any, config: Json, classes: int, weights: Path | None) -> nn.Module:
    name, options = str(config["architecture"]), harmless(config.get("model_args", {}))
    if not (re.fullmatch(r"\w+", name) and timm.is_model(name)):
        raise InputError(f"timm has no architecture '{name}'. Upgrade timm.")
    own = config.get("num_classes", classes) if weights else classes
    options |= {"num_classes": own, "pretrained_cfg_overlay": harmless(config.get("input", {}))}
    network: Any = timm.create_model(name, **options)
    if weights:
        load_weights(network, weights)
    if own != classes:
        network.reset_classifier(classes)
    assert isinstance(network, nn.Module)
    return network


def _transformers(transformers: Any, config: Json, classes: int, weights: Path | None) -> nn.Module:
    options = {key: value for key, value in harmless(config).items() if key not in ("id2label", "label2id")}
    kinds = transformers.models.auto.modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
    kind = options.get("model_type")
    if kind not in kinds or kind == "timm_wrapper":
        raise InputError(
            f"transformers has no image classifier of the type '{kind}', and no code is run from a model's "
            "folder. Upgrade transformers, or export the model to ONNX."
        )
    settings = transformers.AutoConfig.for_model(**options | {"num_labels": classes})
    maker, safe = transformers.AutoModelForImageClassification, {"trust_remote_code": False}
    if weights:
        transformers.logging.disable_progress_bar()
        local = {"local_files_only": True, "ignore_mismatched_sizes": True, "attn_implementation": "eager"}
        local |= {"output_loading_info": True}
        network, found = maker.from_pretrained(weights.parent, config=settings, **local, **safe)
        _check_loaded(network, found, weights, classes)
    else:
        network = maker.from_config(settings, attn_implementation="eager", **safe)
    assert isinstance(network, nn.Module)
    return network.float()


def _check_loaded(network: Any, report: Json, weights: Path, classes: int) -> None:
    """Refuse a network for which transformers drew a layer at random, or dropped a layer of the file.

    Only the head may be new, and only for another number of classes, which planning allows only in training.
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
    layers = {_unnumbered(name) for name, _ in network.named_modules()}
    dropped = [
        key
        for key in report["unexpected_keys"]
        if key.endswith((".weight", ".bias")) and _unnumbered(key.rpartition(".")[0]) in layers
    ]
    for problem, keys in {"another shape": redrawn, "no place": dropped}.items():
        if keys:
            raise InputError(
                f"{weights.with_name(CONFIG)} does not fit {weights.name}: it has {problem} for "
                f"{quoted(sorted(keys))}. Restore the config that was saved with these weights."
            )


def _unnumbered(name: str) -> str:
    return re.sub(r"\.\d+\b", ".", name)


def harmless(config: Json) -> Json:
    """The config, less all that could have something fetched."""
    kept = {key: value for key, value in config.items() if not _FETCHING.fullmatch(key)}
    return {key: harmless(value) if isinstance(value, dict) else value for key, value in kept.items()}


# What transformers' own image processor does to a pixel, found by running it on plain colours.
#
# Its settings alone do not tell: each class has defaults and steps of its own.

SIDE, DIGITS, TOLERANCE = 64, 6, 1e-4


def normalisation(settings: Json, model_type: str, channels: int) -> Json:
    """The `mean` and `std` that do the same to pixels in [0, 1]."""
    # Black and white fix the two. The others show a change of the channels' order, or a curve.
    colours = np.array([np.resize(each, channels) for each in (0, 255, (40, 130, 220), (200, 10, 90))])
    found = _processed(colours, settings, model_type)
    black, span = found[0], found[1] - found[0]
    is_linear = np.abs(black + span * colours / 255 - found) <= TOLERANCE * span
    if not (is_linear.all() and span.all()):
        raise InputError("it does more than take off a mean and divide by a spread")
    return {"mean": _rounded(-black / span), "std": _rounded(1 / span)}


def main() -> None:
    """Replaces the request in a file by its answer."""
    file = Path(sys.argv[2])
    try:
        write_json(file, normalisation(**read_json(file)))
    except Exception as error:  # Each processor fails in its own way.
        write_json(file, {"error": str(error).strip().partition("\n")[0].rstrip(".")})


def _processed(colours: np.ndarray, settings: Json, model_type: str) -> np.ndarray:
    """What becomes of the middle pixel of an image in each colour."""
    with TemporaryDirectory(prefix="pacsmooth-") as folder:
        write_json(Path(folder, "config.json"), {"model_type": model_type})
        write_json(Path(folder, "preprocessor_config.json"), harmless(settings))
        processor = import_module("transformers").AutoImageProcessor.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False
        )
    images = [np.tile(colour.astype(np.uint8), (SIDE, SIDE, 1)) for colour in colours]
    pixels = processor(images, input_data_format="channels_last", return_tensors="pt")["pixel_values"]
    height, width = pixels.shape[2:]
    return np.asarray(pixels[:, :, height // 2, width // 2].double())


def _rounded(values: np.ndarray) -> list[float]:
    """The values without the last bits of float32, which must stay out of a stage's hash."""
    return [float(f"{value:.{DIGITS}g}") + 0.0 for value in values]
