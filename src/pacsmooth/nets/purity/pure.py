"""A network as a pure function of its drawn weights and the images, fixed before it meets any example.

A module that kept anything from one draw to the next would ignore the posterior, and its bound would be
false. So no module ever sees two draws: they go to a traced graph, or else each to a copy of its own. What
its code keeps outside the module is put back for every call.
"""

import copy
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from pacsmooth.data.names import quoted
from pacsmooth.nets.composed import ComposedNetwork, bare_network
from pacsmooth.nets.devices import global_randomness
from pacsmooth.nets.modules import Forward, agree, weight_slots
from pacsmooth.nets.purity.graph import Graph
from pacsmooth.nets.purity.places import State, starting_from
from pacsmooth.nets.purity.reads import Reads
from pacsmooth.nets.purity.recall import Recall, same_randomness
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream

log = logging.getLogger(__name__)

Weights = Mapping[str, Tensor]

_PLAIN_MODULES = ("torch.nn.modules.", "torchvision.models.", "torchvision.ops.", "pacsmooth.nets.convnet")


class PureNetwork:
    def __init__(self, network: nn.Module) -> None:
        """`network` is in eval mode. It is only ever copied, and never called."""
        self._pristine, self._slots = network, weight_slots(network)
        self._own = dict(bare_network(network).named_parameters())
        self.graph: Graph | None = None
        # The globals, closures and class attributes that each call starts from.
        self._outside: State = {}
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
        has_global_hooks = _global_forward_hooks or _global_forward_pre_hooks
        return not has_global_hooks and all(map(_is_plain_layer, self._pristine.modules()))

    def bind(self, weights: Weights) -> Forward:
        """The network under one draw."""
        if self.graph:
            return partial(self.graph, weights)
        network = self.copy_with(weights)
        return partial(self._call_afresh, network) if self._outside else network

    def copy_with(self, weights: Weights) -> nn.Module:
        network = copy.deepcopy(self._pristine, {id(self._own[name]): w for name, w in weights.items()})
        return self.place(network, weights)  # A layer that copies itself in its own way lacks them so far.

    def place(self, network: nn.Module, weights: Weights) -> nn.Module:
        """Put these weights into a copy. One that has run may remember others."""
        for slot, name in self._slots.items():
            if name in weights:
                owner, _, attribute = slot.rpartition(".")
                network.get_submodule(owner)._parameters[attribute] = weights[name]  # type: ignore[assignment]
        return network

    def _call_afresh(self, network: nn.Module, images: Tensor) -> Tensor:
        with starting_from(self._outside):
            logits: Tensor = network(images)
            return logits.clone()  # They may lie in a buffer that is about to be put back.

    def _fix(self, drawn: Collection[str], images: Tensor) -> None:
        weights = {name: self._own[name] for name in drawn}
        # Tracing takes seconds in every job, and would lose the built-in network's faster gradient.
        if self.is_plain:
            reads, _ = self._reads(weights, images)
        else:
            recall = Recall(self.copy_with({}), self._pristine, self.place, weights, images[:2])
            self._outside = recall.outside
            reads = self._repeatable_reads(weights, images)
            recall.refuse_filling()
            recall.keep_constants()
            self._outside = recall.outside
            self.graph = self._faithful_graph(drawn, images)
            # A graph does what the code does with gradients on.
            for gradients in (True,) if self.graph else (False, True):
                recall.refuse_filled(gradients)
        self.unread = self.graph.unread if self.graph else [name for name in drawn if not reads.counts[name]]
        if stale := [name for name in self.unread if name in reads.beside_strangers]:
            raise InputError(
                f"The model never reads {quoted(stale)}, but reads a leftover tensor: it seems "
                "to hold a cache from an earlier call. Turn that cache off, or pass a model that has not "
                "run. If those weights are simply unused, give them requires_grad=False."
            )

    def _repeatable_reads(self, weights: Weights, images: Tensor) -> Reads:
        """All that its code names is put back, so a call that goes another way again has memory elsewhere."""
        first, before = self._reads(weights, images)
        with suppress(Exception):  # It may refuse such weights.
            self._reads({name: -weight for name, weight in weights.items()}, images)
        again, after = self._reads(weights, images)
        if first.counts != again.counts or not agree(before, after):
            raise InputError(
                "The model does not repeat itself under the same weights. It keeps values between calls, "
                "and would ignore the posterior's draws, or it draws random numbers. Turn that cache off, "
                "or make its randomness follow model.eval()."
            )
        return first

    def _reads(self, weights: Weights, images: Tensor) -> tuple[Reads, Tensor]:
        weights = {name: weight.clone() for name, weight in weights.items()}
        reads = Reads(self.copy_with(weights), weights)
        with torch.no_grad(), starting_from(self._outside), same_randomness(images.device):
            return reads, reads.call(images)

    def _faithful_graph(self, drawn: Collection[str], images: Tensor) -> Graph | None:
        """A graph that changes none of its tensors, and agrees with fresh copies on random draws."""

        def draw() -> Weights:
            own = {name: self._own[name] for name in drawn}
            return {name: (w + 0.02 * torch.randn_like(w)).requires_grad_() for name, w in own.items()}

        try:
            with torch.enable_grad():
                with starting_from(self._outside):
                    graph = Graph(copy.deepcopy(self._pristine), draw(), images[:3].clone())
                before = [(tensor._version, tensor.clone()) for tensor in graph.own_tensors()]
                for batch in (images[:2], self._as_voted(images)):
                    weights = draw()
                    traced = _logits_and_gradients(partial(graph, weights), weights, batch)
                    fresh = _logits_and_gradients(self.bind(weights), weights, batch)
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
            self.bind({})(batch.clone())
        except (RuntimeError, IndexError):
            return images
        return batch


def _is_plain_layer(layer: nn.Module) -> bool:
    """Return whether a layer, apart from its submodules, runs only known code, with no hook or patch."""
    if isinstance(layer, ComposedNetwork):
        is_known = layer.has_usual_interface
    else:
        is_known = type(layer).__module__.startswith(_PLAIN_MODULES)
    return is_known and not (layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer))


def _logits_and_gradients(forward: Forward, weights: Weights, images: Tensor) -> list[Tensor]:
    """A trace loses a gradient that the model defines by hand."""
    images = images.clone().requires_grad_()
    logits = forward(images.clone())
    inputs = [images, *weights.values()]
    gradients = torch.autograd.grad(logits.square().sum(), inputs, materialize_grads=True)
    return [logits.detach(), gradients[0], torch.cat([each.flatten() for each in gradients[1:]])]
