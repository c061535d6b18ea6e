"""A quick count of a forward pass's arithmetic, for the choice of an engine.

torch's `FlopCounterMode` knows more layers, but it imports the compiler, which would cost each job seconds.
"""

import copy
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

from pacsmooth.nets.architectures import Shape


def count_products(network: nn.Module, shape: Shape) -> Counter[str]:
    """For one image: all `products`, those that are `convolved`, and the `kernels`' weights."""
    counts, network = Counter[str](), copy.deepcopy(network).cpu()

    def add(layer: Any, _: object, output: Tensor) -> None:
        products = output.numel() // 2 * layer.weight[0].numel()
        counts["products"] += products
        if isinstance(layer, nn.Conv2d):
            counts.update(convolved=products, kernels=layer.weight.numel())

    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(add, prepend=True)
    with torch.no_grad():
        network(torch.zeros(2, *shape))
    counts["weights"] = sum(tensor.numel() for tensor in (*network.parameters(), *network.buffers()))
    # A layer of another kind uses each of its weights once, at least.
    counts["products"] = max(counts["products"], counts["weights"])
    return counts
