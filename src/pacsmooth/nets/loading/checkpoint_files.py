"""Reading the tensors in a checkpoint without running its code: a stub replaces each pickled class."""

import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from pacsmooth.runtime.errors import InputError, is_out_of_memory

PICKLE_CURE = (
    "Where you trust it, load it and call torch.save(model.state_dict(), FILE) for "
    "--model module:factory --weights FILE, or "
    "torch.export.save(torch.export.export(model.eval(), (images,)), 'model.pt2') for --model model.pt2."
)
# torch.export does not take TorchScript.
_TORCHSCRIPT_CURE = (
    "Where you trust it, load it with torch.jit.load and call torch.onnx.export(model.eval(), (images,), "
    "'model.onnx', dynamo=False) for --model model.onnx, or torch.save(model.state_dict(), FILE) for "
    "--model module:factory --weights FILE."
)
_MAX_STUBS, _MAX_NESTING = 100, 6


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Return each tensor of a safetensors or `torch.save` file, named by its nested keys joined with dots.

    Raise InputError if the file is damaged, is TorchScript, or holds no state dict.
    """
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    if is_safetensors or path.suffix == ".safetensors":
        try:
            return load_file(path)
        except (SafetensorError, RuntimeError, ValueError, TypeError, KeyError) as error:
            raise InputError(f"{path} is damaged: {error}. Save or copy it again.") from None
    refuse_torchscript(path)
    content, stubbed = _unpickle_with_stubs(path)
    tensors = dict(_nested_tensors(content, "", _MAX_NESTING))
    if tensors:
        return tensors
    if stubbed:
        raise InputError(
            f"{path} holds no state dict, but a pickled {stubbed[0]}, which can run code. {PICKLE_CURE}"
        )
    raise InputError(f"{path} holds no state dict. {PICKLE_CURE}")


def refuse_torchscript(path: Path) -> None:
    """Raise InputError if the file is a TorchScript archive. Any other file passes, even a damaged one."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError):
        return
    if any(name.endswith("/constants.pkl") for name in names):
        raise InputError(f"{path} is TorchScript, which can run code. {_TORCHSCRIPT_CURE}")


class _Stub:
    """An inert stand-in for any class or function that a pickle names."""

    def __init__(self, *_: object) -> None:
        """Accept any arguments, and keep none."""

    def __setstate__(self, _: object) -> None:
        """Discard the pickled state."""


class _MappingStub:
    """A stand-in for a pickled class whose objects get items, such as a subclass of dict."""

    def __new__(cls, *_: object) -> Any:
        """Return an empty OrderedDict, since torch's unpickler sets items in no class of ours."""
        return OrderedDict()


def _unpickle_with_stubs(path: Path) -> tuple[object, list[str]]:
    """Return (a `torch.save` file's content, the names of the classes and functions that stubs replaced).

    torch's restricted unpickler reads the file, and is started again with a stub for each name that it
    refuses. Raise InputError if no stub helps.
    """
    stubbed: list[str] = []
    stub: type = _Stub
    while len(stubbed) < _MAX_STUBS:
        stubs: list[Any] = [(_Stub if name.startswith("numpy") else stub, name) for name in stubbed]
        try:
            with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(stubs):
                return torch.load(path, map_location="cpu", weights_only=True), stubbed
        # The unpickler raises many kinds of error, and its message suggests unsafe loading.
        except Exception as error:
            if is_out_of_memory(error):
                raise
            named = re.search(r"GLOBAL (\S+)", str(error))
            name = named and (named[1] if "." in named[1] else f"builtins.{named[1]}")
            if name and name not in stubbed:
                stubbed.append(name)
            elif stubbed and stub is _Stub and not named:
                stub = _MappingStub
            else:
                break
    if stubbed:
        raise InputError(
            f"{path} is damaged, or holds a pickled {stubbed[-1]}, which can run code. {PICKLE_CURE}"
        )
    raise InputError(f"{path} is damaged, or neither safetensors nor a torch state dict. {PICKLE_CURE}")


def _nested_tensors(content: object, prefix: str, depth: int) -> Iterator[tuple[str, Tensor]]:
    """Yield (dotted name, tensor) for each tensor in mappings, lists and tuples, down to `depth` levels.

    Each name is `prefix`, followed by the keys or indices that lead to the tensor.
    """
    if isinstance(content, Tensor) and prefix:
        yield prefix.removesuffix("."), content
    elif isinstance(content, Mapping | list | tuple) and depth:
        for key, value in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _nested_tensors(value, f"{prefix}{key}.", depth - 1)
