"""Finding a timm or Hugging Face model by its name or folder, and what its config says about its input."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, read_json

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
WEIGHTS = ("model.safetensors", "pytorch_model.bin")


@dataclass(frozen=True)
class HubModel:
    library: str
    config: Json
    weights: Path
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    channels: int
    size: tuple[int, int] | None
    # The name of each logit.
    classes: tuple[str, ...]


@cache
def _download(name: str) -> Path:
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise InputError(
            f"{name} is no file or folder. For the hub, install the extra [timm] or [transformers]."
        ) from None
    try:
        for weights in WEIGHTS:
            folder = Path(snapshot_download(name, allow_patterns=[CONFIG, PREPROCESSOR, weights]))
            if (folder / weights).exists():
                break
    except Exception as error:  # Its errors come from several libraries.
        cause = type(error).__name__
        raise InputError(
            f"{name} is no file or folder, and the hub did not give it ({cause}). Check the name."
        ) from None
    return folder


def find_hub_model(name: str) -> HubModel:
    folder = Path(name).absolute() if Path(name).is_dir() else _download(name)
    weights = next((folder / each for each in WEIGHTS if (folder / each).is_file()), None)
    if not (weights and (folder / CONFIG).is_file()):
        raise InputError(f"{name} needs a {CONFIG}, and its weights in one {' or '.join(WEIGHTS)}.")
    config = read_json(folder / CONFIG)
    try:
        return _of_timm(config, weights) if "pretrained_cfg" in config else _of_transformers(config, weights)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{name} is not a classifier of timm or transformers ({error!r}).") from None


def _of_timm(config: Json, weights: Path) -> HubModel:
    cfg = config["pretrained_cfg"]
    (channels, height, width), count = cfg["input_size"], int(config["num_classes"])
    classes = tuple(config.get("label_names") or map(str, range(count)))
    kept: Json = {key: config[key] for key in ("architecture", "num_classes", "model_args") if key in config}
    return HubModel(
        "timm", kept, weights, tuple(cfg["mean"]), tuple(cfg["std"]), channels, (height, width), classes
    )


def _of_transformers(config: Json, weights: Path) -> HubModel:
    if not (path := weights.with_name(PREPROCESSOR)).is_file():
        given: Json = {"do_normalize": False}
    elif (given := read_json(path)).get("do_flip_channel_order") or given.get("rescale_offset"):
        raise InputError(f"{path} asks for more than a mean and a spread. Export the model with it to ONNX.")
    normalises = given.get("do_normalize", "image_mean" in given)
    mean, std = (given["image_mean"], given["image_std"]) if normalises else ([0], [1])
    # Its pixels are the bytes times a factor, and ours are the bytes over 255.
    scale = round(255 * (given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 1), 9)
    mean, std = (tuple(value / scale for value in each) for each in (mean, std))
    size = (given.get("do_center_crop", True) and given.get("crop_size")) or given.get("size")
    size = size or config.get("image_size")
    if isinstance(size, dict):
        size = size.get("shortest_edge") or (size["height"], size["width"])
    names = config.get("id2label") or {"0": "0", "1": "1"}
    classes = tuple(names[key].replace("LABEL_", "") for key in sorted(names, key=int))
    kept = {key: value for key, value in config.items() if key not in ("id2label", "label2id")}
    size = (size, size) if isinstance(size, int) else size and tuple(size)
    return HubModel("transformers", kept, weights, mean, std, config.get("num_channels", 3), size, classes)
