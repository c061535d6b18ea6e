"""Fitting a pretrained network to new classes and to small, noisy images, by replacing its last layers."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor, nn

from pacsmooth.nets.architectures import Shape

# The stages are found on images of this side, at which a usual network's last maps are still 4 × 4.
_PROBE_SIDE = 128


class DroppedStage(nn.Identity):
    """This layer stands where a network's last stage was, and passes its input on."""


def drop_last_stage(network: nn.Module, shape: Shape) -> None:
    """Drop the network's last stage in place, and give it a new head, if its architecture allows that.

    The last stage is the last part with weights that halves the maps' sides. The head, which is the last
    Linear layer, must read that stage's channels, and a copy must still run on images of `shape` without it.
    """
    with suppress(Exception):  # Another architecture fails here in its own way, and stays whole.
        stage, channels_in, channels_out = _halving_parts(network, shape[0])[-1]
        if network.get_submodule(_head_of(network)).in_features == channels_out:
            trial = copy.deepcopy(network).eval()
            _replace_stage_and_head(trial, stage, channels_in)
            trial(torch.zeros(2, *shape))
            _replace_stage_and_head(network, stage, channels_in)


def replaced_layers(network: nn.Module, saved: Mapping[str, Tensor]) -> list[str]:
    """Name the layers that cannot take a checkpoint's weights: a dropped stage, and a head that differs.

    `saved` holds the checkpoint's tensors by their names in the network. A head differs if a stage was
    dropped, or if it has another number of classes.
    """
    dropped = [name for name, layer in network.named_modules() if isinstance(layer, DroppedStage)]
    head = _head_of(network)
    weight = saved.get(f"{head}.weight")
    has_other_classes = weight is not None and len(weight) != network.get_submodule(head).out_features
    return [*dropped, head] if dropped or has_other_classes else []


def _head_of(network: nn.Module) -> str:
    """Return the name of the network's last Linear layer, or "" if it has none."""
    return ["", *(name for name, layer in network.named_modules() if isinstance(layer, nn.Linear))][-1]


def _halving_parts(network: nn.Module, channels: int) -> list[tuple[str, int, int]]:
    """List (name, channels in, channels out) of each part that has weights and halves the maps' sides.

    The parts come in the order in which they finish, so a stage follows the layers inside it.
    """
    found, probe = [], copy.deepcopy(network).eval()

    def note_if_halving(name: str, part: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        """Add the part to the list if this call halved the sides of a batch of maps."""
        maps = [each for each in (*inputs[:1], output) if isinstance(each, Tensor) and each.ndim == 4]
        if len(maps) == 2 and maps[0].shape[2] == 2 * maps[1].shape[2] and list(part.parameters()):
            found.append((name, maps[0].shape[1], maps[1].shape[1]))

    for name, part in probe.named_modules():
        part.register_forward_hook(partial(note_if_halving, name))
    with torch.no_grad():
        probe(torch.zeros(2, channels, _PROBE_SIDE, _PROBE_SIDE))
    return found


def _replace_stage_and_head(network: nn.Module, stage: str, channels: int) -> None:
    """Put a `DroppedStage` in place of the named stage, and a new head that reads so many channels."""
    head = _head_of(network)
    classes = network.get_submodule(head).out_features
    assert isinstance(classes, int)
    network.set_submodule(stage, DroppedStage())
    network.set_submodule(head, nn.Linear(channels, classes))
