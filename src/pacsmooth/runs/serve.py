"""Classify image files with the model.onnx beside this program, just as its certificate assumes.

    python serve.py FILE...         prints each file and its class, and with --votes the votes for each class
    from serve import classify      classify(path or bytes) returns the class, and classify(list) a list

It needs Python 3.11 or later, NumPy, Pillow and ONNX Runtime. Every answer takes fresh, secret noise.
"""

import json
import os
import secrets
import sys
from argparse import ArgumentParser
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from pacsmooth.data.images.pixels import Array, Pixels, decode_image, with_shape, with_white
from pacsmooth.data.limits import MAX_IMAGE_FILE_BYTES, check_bytes
from pacsmooth.runtime.errors import InputError

MODEL = Path(__file__).resolve().with_name("model.onnx")

# An image file is given by its path or by its content.
File = str | os.PathLike[str] | bytes | bytearray | memoryview
# An answer is a class name, and the number of votes for each class if those were asked for.
Answer = tuple[str, dict[str, int]]


def classify(files: File | Iterable[File], votes: bool = False) -> str | Answer | list[str | Answer]:
    """Return the class name for an image file, or a list of names for several. A bad image raises ValueError.

    With `votes`, each result is (the class name, the votes for each class). Keep the votes from an attacker,
    whom they would show how close an attempt came.
    """
    if isinstance(files, str | os.PathLike | bytes | bytearray | memoryview):
        answer = _answer(files, "The image", votes)
        return answer if votes else answer[0]
    with _answering(files, votes) as answers:
        return [each.result() if votes else each.result()[0] for each in answers]


@contextmanager
def _answering(files: Iterable[File], votes: bool) -> Iterator[list[Future[Answer]]]:
    """Classify the files on all cores during the block, and yield their future answers in order.

    The model meets each image alone, so no answer depends on the rest of the batch.
    """
    _session()  # Otherwise each thread would load the model.
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        yield [pool.submit(_answer, file, f"The image at index {i}", votes) for i, file in enumerate(files)]
    finally:
        pool.shutdown(cancel_futures=True)


def _answer(file: File, unnamed: str, votes: bool) -> Answer:
    """Classify one file under fresh noise. An error calls the file `unnamed` if it has no path."""
    image, classes = _preprocess(*_name_and_content(file, unnamed)), _metadata("classes")
    noise = _fresh_noise((1, *_session().get_inputs()[1].shape[1:]))
    (label,), (counts,) = _session().run(["label", "counts"], {"image": image[None], "noise": noise})
    by_name: dict[str, int] = {}
    if votes:  # Classes may share a name, as ImageNet's two kinds of crane do.
        for name, count in zip(map(str, classes), counts.tolist(), strict=True):
            by_name[name] = by_name.get(name, 0) + count
    return str(classes[label]), by_name


def _preprocess(name: str, content: bytes) -> Pixels:
    """Decode an image file into the pixels that the certificate's trials would have had for it."""
    image, wanted = decode_image(name, content), _metadata("preprocessing")
    white = wanted.get("white") or (255 if image.max() <= 255 else 65535)
    shape = wanted["channels"], wanted["height"], wanted["width"]
    return with_shape(name, with_white(name, image, white), shape, wanted["resize"])


def _name_and_content(file: File, unnamed: str) -> tuple[str, bytes]:
    """Return a file's name for error messages, and its bytes. A path to too large a file is refused."""
    if not isinstance(file, str | os.PathLike):
        return unnamed, bytes(file)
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
    parser.add_argument("--votes", action="store_true", help="add the votes for each class, as JSON")
    arguments, status = parser.parse_args(), 0
    try:
        with _answering(arguments.files, arguments.votes) as answers:
            for file, answer in zip(arguments.files, answers, strict=True):
                try:
                    winner, counts = answer.result()
                    print(file, winner, *([json.dumps(counts)] if arguments.votes else []), sep="\t")
                except (InputError, OSError) as error:
                    print(f"Error: {error}", file=sys.stderr)
                    status = 1
    except RuntimeError as error:
        sys.exit(f"Error: {error}")
    return status


if __name__ == "__main__":
    sys.exit(main())
