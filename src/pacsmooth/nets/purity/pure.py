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
from pacsmooth.nets.devices import seeded_global_generators
from pacsmooth.nets.modules import Forward, are_close, parameter_paths
from pacsmooth.nets.purity.graph import TracedGraph
from pacsmooth.nets.purity.places import Snapshot, temporarily_restored
from pacsmooth.nets.purity.reads import ReadTracker
from pacsmooth.nets.purity.recall import CacheCheck, same_randomness
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream

log = logging.getLogger(__name__)

# These are drawn weights, by their names in the bare network.
Weights = Mapping[str, Tensor]

_PLAIN_MODULES = (
    "torch.nn.modules.",
    "torchvision.models.",
    "torchvision.ops.",
    "pacsmooth.nets.convnet",
    "pacsmooth.nets.fine_tuning",
)


class PureNetwork:
    """A PureNetwork runs a network under any drawn weights, such that no call can remember another draw."""

    def __init__(self, network: nn.Module) -> None:
        """Wrap a network in eval mode, so that copies of it can run under other weights. It never runs.

        Nothing checks here that it keeps no state between calls: `for_draws` does that.
        """
        self._pristine, self._paths = network, parameter_paths(network)
        self._own_weights = dict(bare_network(network).named_parameters())
        # A network from `copy_with` holds plain tensors, and `torch.export` refuses those as a module's own
        # weights. TorchScript's weights look plain too, but cannot be replaced.
        plain = {name: w for name, w in self._own_weights.items() if not isinstance(w, nn.Parameter)}
        if plain and not any(isinstance(layer, torch.jit.ScriptModule) for layer in network.modules()):
            parameters = {name: nn.Parameter(weight, requires_grad=False) for name, weight in plain.items()}
            self._pristine = self.copy_with(parameters)
            self._own_weights |= parameters
        self.graph: TracedGraph | None = None
        # The globals, closures and class attributes that each call starts from.
        self._shared_state: Snapshot = {}
        # The drawn weights that make no difference.
        self.unread: list[str] = []

    @classmethod
    def for_draws(cls, network: nn.Module, drawn: Collection[str], like: Tensor) -> Self:
        """Return a copy of the network as a stateless function of images and of the weights named in `drawn`.

        Only the image shape, type and device of the batch `like` count. Raises InputError if the network
        could carry values from one sample of those weights to the next.
        """
        pure = cls(copy.deepcopy(network))
        with (
            seeded_global_generators(Stream(("trace",)), like.device),
            torch.inference_mode(False),
            torch.autocast("cuda" if like.is_cuda else "cpu", enabled=False),
        ):
            pure._check_and_trace(drawn, torch.rand(5, *like.shape[1:]).to(like))
        return pure

    @property
    def is_plain(self) -> bool:
        """Whether the network runs only layers that are known to keep nothing between calls, and no hooks."""
        has_global_hooks = _global_forward_hooks or _global_forward_pre_hooks
        return not has_global_hooks and all(map(_is_plain_layer, self._pristine.modules()))

    def bind(self, weights: Weights) -> Forward:
        """Return a function from images to logits under these weights: the traced graph, or a fresh copy."""
        if self.graph:
            return partial(self.graph, weights)
        network = self.copy_with(weights)
        return partial(self._call_from_shared_state, network) if self._shared_state else network

    def copy_with(self, weights: Weights) -> nn.Module:
        """Return a fresh copy of the network, with these very tensors in place of the weights so named."""
        memo = {id(self._own_weights[name]): weight for name, weight in weights.items()}
        network = copy.deepcopy(self._pristine, memo)
        return self.insert_weights(
            network, weights
        )  # A layer with its own way of copying still lacks the weights.

    def insert_weights(self, network: nn.Module, weights: Weights) -> nn.Module:
        """Put these weights into a copy of the network, in place, and return that copy.

        A copy that has run before may remember its earlier weights.
        """
        for path, name in self._paths.items():
            if name in weights:
                owner, _, attribute = path.rpartition(".")
                network.get_submodule(owner)._parameters[attribute] = weights[name]  # type: ignore[assignment]
        return network

    def _call_from_shared_state(self, network: nn.Module, images: Tensor) -> Tensor:
        """Return the logits of `network`, with the globals and class attributes that it uses reset first.

        They are set to the values in `_shared_state`, and put back afterwards, so the call leaves no trace
        there.
        """
        with temporarily_restored(self._shared_state):
            logits: Tensor = network(images)
            return logits.clone()  # The logits may lie in a buffer that is about to be put back.

    def _check_and_trace(self, drawn: Collection[str], images: Tensor) -> None:
        """Raise InputError if the network keeps values between samples of the weights named in `drawn`.

        Otherwise set `graph` (a trace, if one is needed and works), `unread` (the names in `drawn` that are
        never used) and `_shared_state` (the globals and the like that each call starts from). `images` are
        test inputs.
        """
        weights = {name: self._own_weights[name] for name in drawn}
        # Tracing takes seconds in every job, and would lose the built-in network's faster gradient.
        if self.is_plain:
            reads, _ = self._track_reads(weights, images)
        else:
            check = CacheCheck(self.copy_with({}), self._pristine, self.insert_weights, weights, images[:2])
            self._shared_state = check.shared_state
            reads = self._repeatable_reads(weights, images)
            check.refuse_filling_caches()
            check.keep_constants()
            self._shared_state = check.shared_state
            self.graph = self._faithful_graph(drawn, images)
            # A graph does what the code does with gradients on.
            for gradients in (True,) if self.graph else (False, True):
                check.refuse_full_caches(gradients)
        self.unread = self.graph.unread if self.graph else [name for name in drawn if not reads.counts[name]]
        if stale := [name for name in self.unread if name in reads.weights_beside_foreign]:
            raise InputError(
                f"The model never reads {quoted(stale)}, but reads a leftover tensor: it seems "
                "to hold a cache from an earlier call. Turn that cache off, or pass a model that has not "
                "run. If those weights are simply unused, give them requires_grad=False."
            )

    def _repeatable_reads(self, weights: Weights, images: Tensor) -> ReadTracker:
        """Return a record of the tensors that a call under these weights reads, if it repeats itself.

        Raise InputError if the call reads or returns something else after one under other weights. All state
        that the network's code names is put back, so such a difference shows memory elsewhere.
        """
        first, before = self._track_reads(weights, images)
        with suppress(Exception):  # The network may refuse such weights.
            self._track_reads({name: -weight for name, weight in weights.items()}, images)
        again, after = self._track_reads(weights, images)
        if first.counts != again.counts or not are_close(before, after):
            raise InputError(
                "The model does not repeat itself under the same weights. It keeps values between calls, "
                "and would ignore the posterior's draws, or it draws random numbers. Turn that cache off, "
                "or make its randomness follow model.eval()."
            )
        return first

    def _track_reads(self, weights: Weights, images: Tensor) -> tuple[ReadTracker, Tensor]:
        """Run a fresh copy under these weights, and return (a record of tensors read, its flat outputs)."""
        weights = {name: weight.clone() for name, weight in weights.items()}
        reads = ReadTracker(self.copy_with(weights), weights)
        with torch.no_grad(), temporarily_restored(self._shared_state), same_randomness(images.device):
            return reads, reads.call(images)

    def _faithful_graph(self, drawn: Collection[str], images: Tensor) -> TracedGraph | None:
        """Trace the network, and return the graph, or None if tracing fails or the graph is not faithful.

        The weights named in `drawn` become inputs of the graph. A faithful graph changes none of its tensors,
        and gives the same logits and gradients as the network on `images`, under random values of those
        weights.
        """

        def draw() -> Weights:
            """Return the drawn weights with a little fresh noise added, requiring gradients."""
            own = {name: self._own_weights[name] for name in drawn}
            return {name: (w + 0.02 * torch.randn_like(w)).requires_grad_() for name, w in own.items()}

        try:
            with torch.enable_grad():
                with temporarily_restored(self._shared_state):
                    graph = TracedGraph(copy.deepcopy(self._pristine), draw(), images[:3].clone())
                before = [(tensor._version, tensor.clone()) for tensor in graph.held_tensors()]
                for batch in (images[:2], self._in_voting_layout(images)):
                    weights = draw()
                    traced = _logits_and_gradients(partial(graph, weights), weights, batch)
                    fresh = _logits_and_gradients(self.bind(weights), weights, batch)
                    if not all(map(are_close, traced, fresh)):
                        return None
        except Exception as error:  # torch.export raises many kinds.
            log.debug(f"The model cannot be traced, so each draw gets a copy of it: {error!r:.200}")
            return None
        after = zip(before, graph.held_tensors(), strict=True)
        return graph if all(v == now._version and torch.equal(old, now) for (v, old), now in after) else None

    def _in_voting_layout(self, images: Tensor) -> Tensor:
        """Return the images with channels last in memory if the network takes that, and else unchanged.

        Noisy images come so when a bound is computed, and a trace drops the calls that only change the
        layout.
        """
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
    """Return the logits, and the gradients of their sum of squares by the images and by the flat weights.

    Gradients are compared too, since a trace loses one that the model defines by hand.
    """
    images = images.clone().requires_grad_()
    logits = forward(images.clone())
    inputs = [images, *weights.values()]
    gradients = torch.autograd.grad(logits.square().sum(), inputs, materialize_grads=True)
    return [logits.detach(), gradients[0], torch.cat([each.flatten() for each in gradients[1:]])]
