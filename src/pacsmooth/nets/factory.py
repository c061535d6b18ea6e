"""Making a network from its name: a built-in one, or a user's `module:factory`."""

import importlib
import inspect
from pathlib import Path

from torch import nn

from pacsmooth.architectures import MODELS, Shape, architecture
from pacsmooth.errors import InputError, suggest
from pacsmooth.model_source import importable, split_model
from pacsmooth.nets.convnet import ConvNet


def make_network(model: str, shape: Shape, classes: int | None, dropout: float, folder: Path) -> nn.Module:
    """A user's module is looked for in `folder` first. Its factory gets the arguments that it names."""
    if model in MODELS and classes:
        return ConvNet(architecture(model, shape), shape, classes, dropout)
    module_name, factory_name = split_model(model)
    with importable(folder):
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            raise InputError(
                f"The model '{model}' needs the module '{error.name}'. Put it in {folder.resolve()}, or install it."
            ) from None
        if not callable(factory := getattr(module, factory_name, None)):
            names = [name for name, value in vars(module).items() if callable(value)]
            raise InputError(f"{module_name} has no factory '{factory_name}'. {suggest(factory_name, names)}")
        offered = {
            "num_classes": classes,
            "in_channels": shape[0],
            "image_size": shape[1:],
            "dropout": dropout,
        }
        signature = inspect.signature(factory)
        wanted = set(signature.parameters)
        if module_name.startswith("torchvision."):  # Its factories take this through **kwargs.
            wanted.add("num_classes")
        arguments = {name: value for name, value in offered.items() if name in wanted and value is not None}
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise InputError(
                f"{model} cannot be called: {error}. It may take {', '.join(offered)}."
            ) from None
        network = factory(**arguments)
    if not isinstance(network, nn.Module):
        raise InputError(f"{model} returned {type(network).__name__}. It must return a torch.nn.Module.")
    return network
