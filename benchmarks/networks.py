"""Networks as a user writes them. Every vote goes to class 0, as nearly all votes go to the label on MNIST.

The benchmarks copy this file into a user's folder as nets.py, so it imports nothing of ours.
"""

from typing import Any

import torch
from torch import nn


def paper() -> nn.Module:
    """Return the paper's MNIST network, untrained and biased so that it always answers class 0."""
    convolutions = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), _class_0_head(128))


def small(always_class_0: bool = True) -> nn.Module:
    """Return an untrained MNIST network of 1 MFLOP. Without `always_class_0`, it is fit to be trained."""
    convolutions = [nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()]
    dense = [nn.Flatten(), nn.Linear(1568, 128), nn.ReLU()]
    return nn.Sequential(*convolutions, *dense, _class_0_head(128) if always_class_0 else nn.Linear(128, 10))


def resnet18() -> nn.Module:
    """Return an untrained ResNet-18 with ten classes, biased so that it always answers class 0."""
    from torchvision import models  # type: ignore[import-untyped]

    network: Any = models.resnet18()
    network.fc = _class_0_head(512)
    return nn.Sequential(network)


def _class_0_head(in_features: int) -> nn.Module:
    """Return a linear layer with ten logits, whose large bias makes class 0 always win."""
    layer = nn.Linear(in_features, 10)
    with torch.no_grad():
        layer.bias[0] = 100
    return layer
