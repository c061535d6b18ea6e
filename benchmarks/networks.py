"""Networks as a user writes them. Every vote goes to class 0, as nearly all go to the label on MNIST."""

from typing import Any

import torch
from torch import nn


def paper() -> nn.Module:
    convolutions = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), _sure(128))


def small(sure: bool = True) -> nn.Module:
    """Unless it is `sure`, it is an ordinary network to train."""
    convolutions = [nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()]
    dense = [nn.Flatten(), nn.Linear(1568, 128), nn.ReLU()]
    return nn.Sequential(*convolutions, *dense, _sure(128) if sure else nn.Linear(128, 10))


def resnet18() -> nn.Module:
    from torchvision import models  # type: ignore[import-untyped]

    network: Any = models.resnet18()
    network.fc = _sure(512)
    return nn.Sequential(network)


def _sure(width: int) -> nn.Module:
    layer = nn.Linear(width, 10)
    with torch.no_grad():
        layer.bias[0] = 100
    return layer
