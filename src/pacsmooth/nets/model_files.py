"""A model that is one file: ONNX, or a program from torch.export."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pacsmooth.runtime.files import hash_file, hash_json

if TYPE_CHECKING:
    from torch import nn


def read_model_file(file: Path, is_onnx: bool, alone: bool) -> "nn.Module":
    """Of a file that `pacsmooth export` wrote, this is the network inside."""
    if not is_onnx:
        from pacsmooth.nets.exported import read_exported

        return read_exported(file)
    return _read_onnx_network(file, alone, must_be_shipped=False)


def read_shipped(file: Path) -> "nn.Module":
    return _read_onnx_network(file, alone=True, must_be_shipped=True)


def _read_onnx_network(file: Path, alone: bool, must_be_shipped: bool) -> "nn.Module":
    from pacsmooth.nets.onnx_files import read_onnx
    from pacsmooth.nets.onnx_network import OnnxNetwork
    from pacsmooth.nets.voting_graph import is_wrapped, unwrap

    model = read_onnx(file, alone=alone)
    return OnnxNetwork(unwrap(model, file)[0] if must_be_shipped or is_wrapped(model) else model, str(file))


def content_of(path: Path) -> str:
    """The hash of a file of weights, and of any others that an ONNX file keeps its weights in."""
    status = path.stat()
    digest = _hash(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if path.suffix.lower() != ".onnx":
        return digest
    from pacsmooth.nets.onnx_files import digest_with_weights

    whole = digest_with_weights(path)
    return hash_json([digest, whole]) if whole else digest


@cache
def _hash(path: Path, *state: int) -> str:
    return hash_file(path)


def notes_on_file(file: Path) -> list[str]:
    if file.suffix.lower() != ".onnx":
        return []
    from pacsmooth.nets.onnx_files import read_onnx
    from pacsmooth.nets.voting_graph import Voting, is_wrapped

    if not is_wrapped(model := read_onnx(file)):
        return []
    own = Voting.of(model)
    return [
        f"This covers the network inside {file.name}. It covers the file as it runs only if it was made with "
        f"--sigma {own.sigma:g} --votes {own.votes}, and no --mean or --std."
    ]
