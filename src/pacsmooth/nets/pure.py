"""A network as a pure function of its drawn weights and the images, fixed before it meets any example.

A module that kept anything from one draw to the next would ignore the posterior, and its bound would be
false. So no module ever sees two draws: they go to a traced graph, or else each to a copy of its own.
"""

import copy
import logging
from collections.abc import Collection, Mapping
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from pacsmooth.data.names import some
from pacsmooth.nets.adapters import is_adapter
from pacsmooth.nets.devices import global_randomness
from pacsmooth.nets.graph import Graph
from pacsmooth.nets.modules import Forward, agree, weight_slots
from pacsmooth.nets.reads import Reads
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream

log = logging.getLogger(__name__)

Weights = Mapping[str, Tensor]

_PLAIN_MODULES = ("torch.nn.modules.", "torchvision.models.", "torchvision.ops.", "pacsmooth.nets.convnet")


class PureNetwork:
    def __init__(self, network: nn.Module) -> None:
        """`network` is in eval mode. It is only ever copied, and never called."""
        self._pristine, self._slots = network, weight_slots(network)
        self._own = dict(network.named_parameters())
        self.graph: Graph | None = None
        # The drawn weights that make no difference.
        self.unread: list[str] = []

    @classmethod
    def over(cls, network: nn.Module, drawn: Collection[str], like: Tensor) -> Self:
        """For draws of the weights so named. Of the batch `like`, only shape, type and device count."""
        pure = cls(copy.deepcopy(network))
        with (
            global_randomness(Stream(("trace",)), like.device),
            torch.inference_mode(False),
            torch.autocast("cuda" if like.is_cuda else "cpu", enabled=False),
        ):
            pure._fix(drawn, torch.rand(5, *like.shape[1:]).to(like))
        return pure

    @property
    def is_plain(self) -> bool:
        """Whether it runs only layers that are known to keep nothing between calls."""
        return not (_global_forward_hooks or _global_forward_pre_hooks) and all(
            type(layer).__module__.startswith(_PLAIN_MODULES)
            and all(map(is_adapter, [*layer._forward_hooks.values(), *layer._forward_pre_hooks.values()]))
            and "forward" not in vars(layer)
            for layer in self._pristine.modules()
        )

    def bind(self, weights: Weights) -> Forward:
        """The network under one draw."""
        return partial(self.graph, weights) if self.graph else self.copy_with(weights)

    def copy_with(self, weights: Weights) -> nn.Module:
        network = copy.deepcopy(self._pristine, {id(self._own[name]): w for name, w in weights.items()})
        return self.place(network, weights)  # A layer that copies itself in its own way lacks them so far.

    def place(self, network: nn.Module, weights: Weights) -> nn.Module:
        """Put these weights into a copy that has never run."""
        for slot, name in self._slots.items():
            if name in weights:
                owner, _, attribute = slot.rpartition(".")
                network.get_submodule(owner)._parameters[attribute] = weights[name]  # type: ignore[assignment]
        return network

    def _fix(self, drawn: Collection[str], images: Tensor) -> None:
        # These calls come first, so that no cache outside the module is ever filled with a trace's fakes.
        first, second = (self._reads(drawn, images) for _ in range(2))
        if kept := [name for name in drawn if first.counts[name] != second.counts[name]]:
            raise InputError(
                f"The model keeps values computed from {some(kept)} outside itself, such as in a global or "
                "on its class, so it would ignore the posterior's draws. Turn that cache off."
            )
        # Tracing takes seconds in every job, and would lose the built-in network's faster gradient.
        if not self.is_plain:
            self.graph = self._faithful_graph(drawn, images)
        self.unread = self.graph.unread if self.graph else [name for name in drawn if not first.counts[name]]
        if stale := [
            name for name in self.unread if name in first.beside_strangers
        ] or self._hidden_by_buffers(drawn, images):
            raise InputError(
                f"The model never reads {some(stale)}, but reads a leftover tensor: it seems "
                "to hold a cache from an earlier call. Turn that cache off, or pass a model that has not "
                "run. If those weights are simply unused, give them requires_grad=False."
            )

    def _reads(self, drawn: Collection[str], images: Tensor) -> Reads:
        weights = {name: self._own[name].clone() for name in drawn}
        with torch.no_grad():
            return Reads(self.copy_with(weights), weights, images.clone())

    def _hidden_by_buffers(self, drawn: Collection[str], images: Tensor) -> list[str]:
        """The unread weights that a layer does read once its unsaved buffers are gone."""
        weights = {name: self._own[name].clone() for name in drawn}
        network = self.copy_with(weights)
        layers = {network.get_submodule(name.rpartition(".")[0]) for name in self.unread}
        if not (unsaved := [(layer, name) for layer in layers for name in layer._non_persistent_buffers_set]):
            return []
        for layer, name in unsaved:
            setattr(layer, name, None)
        try:
            with torch.no_grad():
                counts = Reads(network, weights, images.clone()).counts
        except Exception:  # Then they are constants that it needs.
            return []
        return [name for name in self.unread if counts[name]]

    def _faithful_graph(self, drawn: Collection[str], images: Tensor) -> Graph | None:
        """A graph that changes none of its tensors, and agrees with fresh copies on random draws."""

        def draw() -> Weights:
            own = {name: self._own[name] for name in drawn}
            return {name: (w + 0.02 * torch.randn_like(w)).requires_grad_() for name, w in own.items()}

        try:
            with torch.enable_grad():
                graph = Graph(copy.deepcopy(self._pristine), draw(), images[:3].clone())
                before = [(tensor._version, tensor.clone()) for tensor in graph.own_tensors()]
                for batch in (images[:2], self._as_voted(images)):
                    weights = draw()
                    traced = _logits_and_gradients(partial(graph, weights), weights, batch)
                    fresh = _logits_and_gradients(self.copy_with(weights), weights, batch)
                    if not all(map(agree, traced, fresh)):
                        return None
        except Exception as error:  # torch.export raises many kinds.
            log.debug(f"The model cannot be traced, so each draw gets a copy of it: {error!r:.200}")
            return None
        after = zip(before, graph.own_tensors(), strict=True)
        return graph if all(v == now._version and torch.equal(old, now) for (v, old), now in after) else None

    def _as_voted(self, images: Tensor) -> Tensor:
        """Channels last, if the module takes that. A trace drops calls that only change the layout."""
        try:
            batch = images.movedim(1, -1).contiguous().movedim(-1, 1)
            self.copy_with({})(batch.clone())
        except (RuntimeError, IndexError):
            return images
        return batch


def _logits_and_gradients(forward: Forward, weights: Weights, images: Tensor) -> list[Tensor]:
    """A trace loses a gradient that the model defines by hand."""
    images = images.clone().requires_grad_()
    logits = forward(images.clone())
    inputs = [images, *weights.values()]
    gradients = torch.autograd.grad(logits.square().sum(), inputs, materialize_grads=True)
    return [logits.detach(), gradients[0], torch.cat([each.flatten() for each in gradients[1:]])]
