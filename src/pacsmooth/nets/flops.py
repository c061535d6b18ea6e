"""Counting the arithmetic of a forward pass, for estimates."""

import copy
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pacsmooth.nets.architectures import Shape
from pacsmooth.nets.factory import make_network
from pacsmooth.runtime.files import read_json, write_json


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


def main() -> None:
    """Answer the request in the file that the last argument names."""
    request = read_json(file := Path(sys.argv[-1]))
    network = make_network(request["model"], tuple(request["shape"]), 10, 0, Path(), request["config"])
    write_json(file, {"flops": 2 * count_products(network.eval(), request["shape"])["products"]})
