"""What runs a network's forward passes. Engines see the same noise, and differ only in their rounding."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from pacsmooth.nets.architectures import Shape
from pacsmooth.nets.modules import Forward, is_onnx
from pacsmooth.nets.posterior import Posterior
from pacsmooth.nets.pure import PureNetwork, Weights

TORCH, ONNX_RUNTIME = "torch", "onnxruntime"


@dataclass(frozen=True)
class Engine:
    name: str
    bind: Callable[[Weights], Forward]
    # Whether trials may run side by side in threads. A user's own Python might mix them up.
    takes_threads: bool
    # Why it is not the engine that was asked for.
    note: str | None = None


def start_engine(name: str, model: nn.Module, function: PureNetwork, shape: Shape, last: bool) -> Engine:
    """`last` says whether the images come with their channels last."""
    if is_onnx(model):
        return Engine(ONNX_RUNTIME, lambda _: model, takes_threads=True)
    note = None
    if name == ONNX_RUNTIME:
        from pacsmooth.nets.to_onnx import Unconvertible

        try:
            return Engine(name, _converted(model, function, shape), takes_threads=True)
        except Unconvertible as error:
            note = f"ONNX Runtime cannot take this network ({error}), so torch ran it, which is slower."
    if function.is_plain and not isinstance(model, Posterior):
        network = function.copy_with({})
        for weight in network.parameters() if last else ():
            if weight.ndim == 4:  # Or each convolution would reorder it in every call.
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        return Engine(TORCH, lambda _: network, True, note)
    return Engine(TORCH, function.bind, function.is_plain or bool(function.graph), note)


def _converted(model: nn.Module, function: PureNetwork, shape: Shape) -> Callable[[Weights], Forward]:
    from pacsmooth.nets.onnx_network import OnnxNetwork
    from pacsmooth.nets.to_onnx import Unconvertible, to_onnx, with_weights

    if not isinstance(model, Posterior):
        network = OnnxNetwork(to_onnx(function, shape, {}))
        return lambda _: network
    # A trace of other code could keep one draw as a constant.
    if not (function.graph or function.is_plain):
        raise Unconvertible("it cannot be traced")
    graph = to_onnx(function, shape, model.named(model.prior_mean))
    return lambda weights: OnnxNetwork(with_weights(graph, weights))
