"""Making a network from its name: a built-in one, or a user's `module:factory`."""

import inspect
from pathlib import Path
from types import ModuleType

from torch import nn

from pacsmooth.nets.architectures import MODELS, Shape, architecture
from pacsmooth.nets.convnet import ConvNet
from pacsmooth.runtime.errors import InputError, suggest
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.user_code import UserCode


def make_network(model: str, shape: Shape, classes: int, dropout: float, folder: Path) -> nn.Module:
    """A user's module is looked for in `folder` first. Its factory gets the arguments that it names."""
    if model in MODELS:
        return ConvNet(architecture(model, shape), shape, classes, dropout)
    source = UserCode(model, folder)
    offered = {"num_classes": classes, "in_channels": shape[0], "image_size": shape[1:], "dropout": dropout}
    try:
        with source.imported() as module:
            network = _call(module, source.factory, offered)
    except ModuleNotFoundError as error:
        raise InputError(
            f"The model '{model}' needs the module '{error.name}'. Install it, or put it in {source.folder} "
            "and name it in an import statement."
        ) from None
    if not isinstance(network, nn.Module):
        raise InputError(f"{model} returned {type(network).__name__}. It must return a torch.nn.Module.")
    return network


def _call(module: ModuleType, name: str, offered: Json) -> object:
    factory = getattr(module, name, None)
    if isinstance(factory, nn.Module):
        raise InputError(f"{module.__name__}:{name} is a network. Name a function or class that makes one.")
    if not callable(factory):
        names = [each for each, value in vars(module).items() if callable(value)]
        raise InputError(f"{module.__name__} has no factory '{name}'. {suggest(name, names)}")
    signature = inspect.signature(factory)
    wanted = set(signature.parameters)
    if str(factory.__module__).startswith("torchvision."):  # Its factories take this through **kwargs.
        wanted.add("num_classes")
    arguments = {key: value for key, value in offered.items() if key in wanted}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(
            f"{module.__name__}:{name} cannot be called: {error}. It may take {', '.join(offered)}."
        ) from None
    return factory(**arguments)
