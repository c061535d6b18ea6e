"""A network behind its feed and its reading. Trials, predictions and exports all run it so."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pacsmooth.nets.adapters import outputs_of
from pacsmooth.nets.interface.feed import Feed
from pacsmooth.nets.interface.reading import Reading


@dataclass(frozen=True)
class Interface:
    feed: Feed
    reading: Reading
    shape_was_found: bool = False

    def logits(self, run: Callable[[Tensor], Any], images: Tensor, vectorise: bool = False) -> Tensor:
        """The logits that `run` gives these images. `vectorise` tries all calls of a fixed batch at once."""
        feed, reading = self.feed, self.reading

        def rows(batch: Tensor) -> Tensor:
            output = outputs_of(run(batch))[reading.index]
            return output.reshape(feed.batch or batch.shape[0], reading.width)

        arranged = feed.arranged(images)
        if not feed.batch:
            return reading.logits(rows(arranged))
        calls, found = feed.in_calls(arranged), None
        if vectorise:
            with suppress(RuntimeError):
                found = torch.vmap(rows)(calls).flatten(0, 1)
        if found is None:
            # A network may write its next output where this one lies.
            found = torch.cat([rows(call).clone() for call in calls.unbind()])
        return reading.logits(found[: len(images)])


class Wrapped(nn.Module):
    """A torch network that needs another feed or reading than the usual one."""

    def __init__(self, network: nn.Module, interface: Interface) -> None:
        super().__init__()
        self.network, self.interface = network, interface
        self.training = network.training

    def forward(self, images: Tensor) -> Tensor:
        vectorise = getattr(self.network, "maps_batches", False)
        return self.interface.logits(self.network, images, vectorise).float()


def interface_of(network: nn.Module) -> Interface | None:
    """The interface that the search found for a trained network."""
    held = (value for layer in network.modules() for value in vars(layer).values())
    return next((value for value in held if isinstance(value, Interface)), None)
