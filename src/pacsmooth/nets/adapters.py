"""Hooks that make a user's model a function from raw pixels to logits. They rename none of its weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pacsmooth.runtime.errors import InputError


class Normalisation:
    """It runs inside the network, so that noise and attacks act on raw pixels."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        self.mean, self.std = (torch.tensor(each).float().view(-1, 1, 1) for each in (mean, std))

    def __call__(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        return (inputs[0] - self.mean.to(inputs[0].device)) / self.std.to(inputs[0].device)


def normalised(network: nn.Module, mean: Sequence[float] | None, std: Sequence[float] | None) -> nn.Module:
    if mean is None and std is None:
        return network
    network = network if _keeps_hooks(network) else nn.Sequential(network)
    network.register_forward_pre_hook(Normalisation(mean or (0,), std or (1,)), prepend=True)
    return network


def check_channels(mean: Sequence[float] | None, std: Sequence[float] | None, channels: int) -> None:
    for name, values in {"mean": mean, "std": std}.items():
        if values and len(values) not in (1, channels):
            raise InputError(
                f"'{name}' has {len(values)} values, but the images have {channels} channel(s). Give one "
                "value for each, or set the images' channels."
            )


def adapt(network: nn.Module) -> nn.Module:
    """In place."""
    for layer in network.modules():
        if isinstance(layer, nn.DataParallel):
            layer.device_ids = []  # It then calls its module directly.
    if _keeps_hooks(network) and as_logits not in network._forward_hooks.values():
        network.register_forward_hook(as_logits)
    return network


def as_logits(_: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> Any:
    logits = next(iter(outputs_of(output)), output)
    if not isinstance(logits, Tensor) or (logits.ndim == 2 and logits.shape[1] > 1):
        return logits
    # As after a `squeeze`, or with one logit that speaks for the second of two classes.
    if logits.ndim < 2 or logits.numel() == logits.shape[0] * logits.shape[1]:
        logits = logits.reshape(inputs[0].shape[0], -1)
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1:] == (1,) else logits


def outputs_of(output: Any) -> list[Tensor]:
    """The tensors that may be the logits. Auxiliary heads and features follow the first."""
    named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    if isinstance(named, Tensor):
        return [named]
    values = list(output.values()) if isinstance(output, Mapping) else output
    return [
        each
        for each in (values if isinstance(values, tuple | list) else [values])
        if isinstance(each, Tensor)
    ]


def is_adapter(hook: object) -> bool:
    return hook is as_logits or isinstance(hook, Normalisation)


class OneAtATime(nn.Module):
    """For a network that was written for a batch of one."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([self.network(image) for image in images.split(1)])


def _keeps_hooks(network: nn.Module) -> bool:
    """A class with its own way to be called or copied may lose them, as compiled and traced models do."""
    ways = ("__call__", "__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__")
    is_ordinary = all(getattr(type(network), way, None) is getattr(nn.Module, way, None) for way in ways)
    return is_ordinary or getattr(type(network), "keeps_hooks", False)
