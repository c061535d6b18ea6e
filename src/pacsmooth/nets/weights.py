"""Loading a user's weights into a network, from files that are never allowed to run code."""

import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from pacsmooth.data.names import some
from pacsmooth.runtime.errors import InputError

CURE = (
    "Where you trust it, load it and call torch.save(model.state_dict(), FILE) for "
    "--model module:factory --weights FILE, or torch.export.save for --model FILE.pt2."
)
# Where training scripts put the weights in a checkpoint, and what wrappers put before their names.
_KEYS = ("state_dict", "model_state_dict", "model", "net")
_PREFIXES = ("module.", "_orig_mod.", "model.")


def load_weights(network: nn.Module, path: Path) -> None:
    """Every weight of the network must be in the file, and the other way round."""
    own = network.state_dict(keep_vars=True)
    weights = _without_prefixes(_unwrap(path, _read(path)), own)
    # safetensors keeps only one name of a tied weight.
    loaded = {id(own[name]): tensor for name, tensor in weights.items() if name in own}
    weights = {name: loaded[id(tensor)] for name, tensor in own.items() if id(tensor) in loaded} | weights
    try:
        missing, unexpected = network.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise InputError(f"{path} does not fit the model: {cause} Check its classes and channels.") from None
    problems = {"lacks": missing, "has the unknown": unexpected}
    if found := [f"{problem} {some(names)}" for problem, names in problems.items() if names]:
        raise InputError(f"{path} does not fit the model: it {' and '.join(found)}. Check --model.")


def refuse_torchscript(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise InputError(f"{path} is TorchScript, which can run code. {CURE}")


def _read(path: Path) -> object:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        if is_safetensors or path.suffix == ".safetensors":
            return load_file(path)
        refuse_torchscript(path)
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    except Exception as error:  # The unpickler raises many kinds, and its message suggests the unsafe way.
        if pickled := re.search(r"GLOBAL (\S+)", str(error)):
            raise InputError(f"{path} holds a pickled {pickled[1]}, which can run code. {CURE}") from None
        raise InputError(
            f"{path} is damaged, or neither safetensors nor a torch state dict. {CURE}"
        ) from None


def _unwrap(path: Path, content: object) -> dict[str, Tensor]:
    if isinstance(content, Mapping) and content:
        if all(isinstance(name, str) and isinstance(value, Tensor) for name, value in content.items()):
            return dict(content)
        for key in _KEYS:
            if isinstance(content.get(key), Mapping):
                return _unwrap(path, content[key])
    raise InputError(f"{path} holds no state dict, neither at its top nor under {some(_KEYS, len(_KEYS))}.")


def _without_prefixes(weights: dict[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    if own.keys().isdisjoint(weights):
        for prefix in _PREFIXES:
            if all(name.startswith(prefix) for name in weights):
                return _without_prefixes({name.removeprefix(prefix): w for name, w in weights.items()}, own)
    return weights
