"""What transformers' own image processor does to a pixel, found by running it on plain colours.

Its settings alone do not tell: each class has defaults and steps of its own.
"""

import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pacsmooth.nets.loading.hub_networks import harmless
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, read_json, write_json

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
