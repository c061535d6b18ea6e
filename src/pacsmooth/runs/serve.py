"""Classify image files with the model.onnx beside this program, just as its certificate assumes.

    python serve.py FILE...         prints each file and its class
    from serve import classify      classify(path or bytes) returns the class

It needs Python 3.11 or later, NumPy, Pillow and ONNX Runtime. Every answer takes fresh, secret noise.
"""

import json
import os
import secrets
import sys
from argparse import ArgumentParser
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from pacsmooth.data.images.pixels import Array, Pixels, decode_image, with_shape, with_white
from pacsmooth.data.limits import MAX_IMAGE_FILE_BYTES, check_bytes
from pacsmooth.runtime.errors import InputError

MODEL = Path(__file__).resolve().with_name("model.onnx")


def classify(file: str | os.PathLike[str] | bytes) -> str:
    """Return the class name for an image file, given its path or content. A bad image raises ValueError."""
    image = _preprocess(file)
    noise = _fresh_noise((1, _metadata("votes"), *image.shape))
    # The counts of the votes are not returned: they would show an attacker how close an attempt came.
    (labels,) = _session().run(["label"], {"image": image[None], "noise": noise})
    return str(_metadata("classes")[labels[0]])


def _preprocess(file: str | os.PathLike[str] | bytes) -> Pixels:
    """Decode an image file into the pixels that the certificate's trials would have had for it."""
    name, content = _name_and_content(file)
    image, wanted = decode_image(name, content), _metadata("preprocessing")
    white = wanted.get("white") or (255 if image.max() <= 255 else 65535)
    shape = wanted["channels"], wanted["height"], wanted["width"]
    return with_shape(name, with_white(name, image, white), shape, wanted["resize"])


def _name_and_content(file: str | os.PathLike[str] | bytes) -> tuple[str, bytes]:
    """Return a file's name for error messages, and its bytes. A path to too large a file is refused."""
    if not isinstance(file, str | os.PathLike):
        return "The image", file
    path = Path(file)
    check_bytes(f"{path} takes", path.stat().st_size, MAX_IMAGE_FILE_BYTES, "Shrink it.")
    return str(path), path.read_bytes()


def _fresh_noise(shape: tuple[int, ...]) -> Array:
    """Return standard normal noise from a new, secretly seeded generator, which no thread or fork repeats."""
    return np.random.default_rng(secrets.randbits(256)).standard_normal(shape, np.float32)


@cache
def _metadata(key: str) -> Any:
    """Return the JSON value that model.onnx holds in its metadata under `key`."""
    return json.loads(_session().get_modelmeta().custom_metadata_map[key])


@cache
def _session() -> Any:
    """Return the ONNX Runtime session of model.onnx, which is loaded once.

    It runs on the CPU and on its caller's thread, as in the trials. A fork would lose other threads.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        return onnxruntime.InferenceSession(MODEL, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise RuntimeError(f"{MODEL} does not load. Copy it from the export again. {error}") from None


def main() -> int:
    """Print the class of each file on the command line, and return 1 if any file was bad, or else 0."""
    parser = ArgumentParser(description="Print each image file and its class, with a tab between them.")
    parser.add_argument("files", nargs="+", metavar="FILE")
    status = 0
    for file in parser.parse_args().files:
        try:
            print(file, classify(file), sep="\t")
        except (InputError, OSError) as error:
            print(f"Error: {error}", file=sys.stderr)
            status = 1
        except RuntimeError as error:
            sys.exit(f"Error: {error}")
    return status


if __name__ == "__main__":
    sys.exit(main())
