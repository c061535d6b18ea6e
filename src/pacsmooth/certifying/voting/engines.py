"""What runs a network's forward passes. Engines see the same noise, and differ only in their rounding."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from pacsmooth.nets.adapters import values_inside
from pacsmooth.nets.modules import Forward, is_onnx
from pacsmooth.nets.posterior import Posterior
from pacsmooth.nets.purity.pure import PureNetwork, Weights

if TYPE_CHECKING:
    from pacsmooth.nets.onnx.network import OnnxNetwork

TORCH, ONNX_RUNTIME = "torch", "onnxruntime"
PIXELS_AT_ONCE, IMAGES_AT_ONCE, CACHED_BYTES = 2**18, 128, 2**23


@dataclass(frozen=True)
class Engine:
    name: str
    bind: Callable[[Weights], Forward]
    # Whether trials may run side by side in threads. A user's own Python might mix them up.
    takes_threads: bool
    # Why it is not the engine that was asked for.
    note: str | None = None


def start_engine(name: str, model: nn.Module, function: PureNetwork, noisy: Tensor, last: bool) -> Engine:
    """`noisy` are a few images such as it will get. `last` says whether they come with channels last."""
    values = values_inside(model.network if isinstance(model, Posterior) else model, noisy.shape[1:])
    if is_onnx(model):
        return Engine(ONNX_RUNTIME, lambda _: _in_parts(model, values), takes_threads=True)
    note = None
    if name == ONNX_RUNTIME:
        from pacsmooth.nets.onnx.conversion import Unconvertible

        try:
            return Engine(name, _converted(model, function, noisy, values), takes_threads=True)
        except Unconvertible as error:
            note = f"ONNX Runtime cannot take this network ({error}), so torch ran it, which is slower."
    if function.is_plain and not isinstance(model, Posterior):
        network = function.copy_with({})
        for weight in network.parameters() if last else ():
            if weight.ndim == 4:  # Or each convolution would reorder it in every call.
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        return Engine(TORCH, lambda _: network, True, note)
    return Engine(TORCH, function.bind, function.is_plain or bool(function.graph), note)


def _converted(
    model: nn.Module, function: PureNetwork, noisy: Tensor, values: int
) -> Callable[[Weights], Forward]:
    from pacsmooth.nets.onnx.conversion import Unconvertible, to_onnx, with_weights
    from pacsmooth.nets.onnx.network import OnnxNetwork

    if not isinstance(model, Posterior):
        network = OnnxNetwork(to_onnx(function, noisy, {}))
        return lambda _: _in_parts(network, values)
    # A trace of other code could keep one draw as a constant.
    if not (function.graph or function.is_plain):
        raise Unconvertible("it cannot be traced")
    graph = to_onnx(function, noisy, model.named(model.prior_mean))
    return lambda weights: _in_parts(with_weights(graph, weights), values)


def _in_parts(network: "OnnxNetwork", values: int) -> Forward:
    """The batch for images of so many values. It should fit the cache, unless the weights overflow that."""
    pixels = PIXELS_AT_ONCE * (4 if network.nbytes > CACHED_BYTES else 1)

    def forward(images: Tensor) -> Tensor:
        size = network.fixed_batch or max(1, min(IMAGES_AT_ONCE, pixels // values))
        return (
            network(images)
            if len(images) <= size
            else torch.cat([network(part) for part in images.split(size)])
        )

    return forward
