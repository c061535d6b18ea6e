"""What runs a network's forward passes. Engines see the same noise, and differ only in their rounding."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from pacsmooth.nets.modules import Forward, is_onnx
from pacsmooth.nets.posterior import Posterior, composed_network
from pacsmooth.nets.purity.pure import PureNetwork, Weights

if TYPE_CHECKING:
    from pacsmooth.nets.onnx.network import OnnxNetwork

TORCH, ONNX_RUNTIME = "torch", "onnxruntime"
# A batch of this size, and weights of this size, fit a CPU's cache.
_PIXELS_AT_ONCE, _IMAGES_AT_ONCE, _CACHED_BYTES = 2**18, 128, 2**23


@dataclass(frozen=True)
class Engine:
    """An Engine runs forward passes. `bind` turns drawn weights into a function from images to logits."""

    name: str
    bind: Callable[[Weights], Forward]
    # Whether trials may run side by side in threads. A user's own Python might mix them up.
    takes_threads: bool
    # Why this is not the engine that was asked for.
    note: str | None = None


def start_engine(
    name: str, model: nn.Module, function: PureNetwork, noisy: Tensor, channels_last: bool
) -> Engine:
    """Return an Engine that runs the model in `name`, "torch" or "onnxruntime", or in torch if that fails.

    An ONNX model always gets ONNX Runtime, and a model that does not convert gets torch with a note.
    `function` is the model as a function of its weights and images. `noisy` holds a few images such as the
    engine will get, and `channels_last` says in which memory layout they will come.
    """
    composed = composed_network(model)
    values = composed.values_per_image(noisy.shape[1:])
    if is_onnx(composed.network):
        batch = composed.interface.feed.batch if composed.interface else None
        # A graph that takes one image a call wastes no work on a part of any length.
        size = batch if batch and batch > 1 else _cached_batch_size(composed.network, values)
        return Engine(ONNX_RUNTIME, lambda _: _in_parts(composed, size), takes_threads=True)
    note = None
    if name == ONNX_RUNTIME:
        from pacsmooth.nets.onnx.conversion import Unconvertible

        try:
            return Engine(name, _onnx_binder(model, function, noisy, values), takes_threads=True)
        except Unconvertible as error:
            note = f"ONNX Runtime cannot take this network ({error}), so torch ran it, which is slower."
    if function.is_plain and not isinstance(model, Posterior):
        network = function.copy_with({})
        for weight in network.parameters() if channels_last else ():
            if weight.ndim == 4:  # Or each convolution would reorder it in every call.
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        return Engine(TORCH, lambda _: network, True, note)
    return Engine(TORCH, function.bind, function.is_plain or bool(function.graph), note)


def _onnx_binder(
    model: nn.Module, function: PureNetwork, noisy: Tensor, values: int
) -> Callable[[Weights], Forward]:
    """Convert the model to ONNX, and return a function that turns drawn weights into a forward function.

    `function` is the model as a function of its weights and images. The graph is checked on `noisy`. `values`
    counts the values in one image. Raises Unconvertible on failure.
    """
    from pacsmooth.nets.onnx.conversion import Unconvertible, to_onnx, with_drawn_weights
    from pacsmooth.nets.onnx.network import OnnxNetwork

    if not isinstance(model, Posterior):
        network = OnnxNetwork(to_onnx(function, noisy, {}))
        return lambda _: _in_parts(network, _cached_batch_size(network, values))
    # A trace of other code could keep one draw as a constant.
    if not (function.graph or function.is_plain):
        raise Unconvertible("it cannot be traced")
    graph = to_onnx(function, noisy, model.split_by_name(model.prior_mean))

    def bind(weights: Weights) -> Forward:
        """Start an ONNX Runtime session for one draw of the weights, and return its forward function."""
        network = with_drawn_weights(graph, weights)
        return _in_parts(network, _cached_batch_size(network, values))

    return bind


def _cached_batch_size(network: "OnnxNetwork", values: int) -> int:
    """Return how many images of so many values fit the CPU's cache, or more if the weights overflow it."""
    pixels = _PIXELS_AT_ONCE * (4 if network.nbytes > _CACHED_BYTES else 1)
    return max(1, min(_IMAGES_AT_ONCE, pixels // values))


def _in_parts(network: Forward, size: int) -> Forward:
    """Return a function that runs the network on a batch of any length, at most `size` images at a time."""

    def forward(images: Tensor) -> Tensor:
        """Return the network's outputs for all the images, running at most `size` of them at a time."""
        if len(images) <= size:
            return network(images)
        return torch.cat([network(part) for part in images.split(size)])

    return forward
