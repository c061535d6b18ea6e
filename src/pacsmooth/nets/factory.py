"""Making a network from its name: a built-in one, a hub's, or a user's `module:factory`."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path

from torch import nn

from pacsmooth.nets.adapters import OneAtATime, adapt
from pacsmooth.nets.architectures import Shape, architecture
from pacsmooth.nets.convnet import ConvNet
from pacsmooth.nets.hub import hub_network
from pacsmooth.nets.probes import runs_on
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.user_code import UserCode
from pacsmooth.settings.choices import HUB_LIBRARIES, MODELS


def make_network(
    model: str,
    shape: Shape,
    classes: int,
    dropout: float,
    folder: Path,
    config: Json | None = None,
    hub_weights: Path | None = None,
) -> nn.Module:
    """A user's module is looked for in `folder` first. Its factory gets the arguments that it names."""
    if model in MODELS:
        return ConvNet(architecture(model, shape), shape, classes, dropout)
    if model in HUB_LIBRARIES:
        return adapt(hub_network(model, config or {}, classes, hub_weights))
    offered = {"num_classes": classes, "in_channels": shape[0], "image_size": shape[1:], "dropout": dropout}
    with UserCode(model, folder).loaded() as factory:
        try:
            network = _call(model, factory, offered)
        except (AssertionError, RuntimeError) as error:
            if not re.search("not compiled with CUDA|No CUDA GPUs|NVIDIA driver", str(error)):
                raise
            raise InputError(
                f"{model} moves its network to a GPU, and none is usable here. Remove its .cuda() or .to(): "
                "pacsmooth chooses the device."
            ) from None
    if not isinstance(network, nn.Module):
        raise InputError(f"{model} returned {type(network).__name__}. It must return a torch.nn.Module.")
    return adapt(network.cpu())


def _call(model: str, factory: Callable[..., object], offered: Json) -> object:
    if isinstance(factory, nn.Module):
        raise InputError(f"{model} is a network. Name a function or class that makes one.")
    signature = inspect.signature(factory)
    wanted = set(signature.parameters)
    if str(factory.__module__).startswith("torchvision."):  # Its factories take this through **kwargs.
        wanted.add("num_classes")
    arguments = {key: value for key, value in offered.items() if key in wanted}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(f"{model} cannot be called: {error}. It may take {', '.join(offered)}.") from None
    return factory(**arguments)


def for_any_batch(network: nn.Module, shape: Shape) -> nn.Module:
    """Itself, unless it runs on one image and fails on two."""
    takes_only_one = not runs_on(network, shape, 2) and runs_on(network, shape, 1)
    return OneAtATime(network).eval() if takes_only_one else network
