"""Counting the arithmetic of a network's forward pass: quickly in each job, and fully for planning."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pacsmooth.nets.architectures import Shape

_BATCH = 2


@dataclass
class ProductCounts:
    """These are a network's weights, and its multiplications for one image, in all and in convolutions."""

    weights: int = 0
    products: int = 0
    conv_weights: int = 0
    conv_products: int = 0


def count_products(network: nn.Module, shape: Shape) -> ProductCounts:
    """Count the weights of a network, and the multiplications of its Conv2d and Linear layers on one image.

    torch's `FlopCounterMode` knows more layers, but costs 1.2 s of imports in each process. This rough count
    is enough to choose how to run the network.
    """
    counts, network = ProductCounts(), copy.deepcopy(network).cpu()

    def count_layer(layer: Any, _: object, output: Tensor) -> None:
        """Add the multiplications that this call of a layer took for one image to the counts."""
        products = output.numel() // _BATCH * layer.weight[0].numel()
        counts.products += products
        if isinstance(layer, nn.Conv2d):
            counts.conv_products += products
            counts.conv_weights += layer.weight.numel()

    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(count_layer, prepend=True)
    with torch.no_grad():
        network(torch.zeros(_BATCH, *shape))
    counts.weights = sum(tensor.numel() for tensor in (*network.parameters(), *network.buffers()))
    # A layer of another kind uses each of its weights once, at least.
    counts.products = max(counts.products, counts.weights)
    return counts


def count_flops(network: nn.Module, shape: Shape) -> int:
    """Return the floating-point operations in the convolutions and matrix products for one image.

    Unlike `count_products`, this uses torch's counter, which also sees attention and functional calls.
    """
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    # Without gradients, or with a fused kernel, attention is one operator that the counter does not know.
    images = torch.zeros(_BATCH, *shape, requires_grad=True).clone()
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        network(images)
    # A layer of another kind uses each of its weights once, at least.
    return max(counter.get_total_flops() // _BATCH, 2 * sum(each.numel() for each in network.parameters()))
