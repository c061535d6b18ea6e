"""The baseline: CERTIFY of Cohen et al. (2019) as one would first write it, with none of pacsmooth's code."""

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn

from pacsmooth.nets.architectures import Architecture, Shape


def plain_network(architecture: Architecture, shape: Shape, classes: int) -> nn.Module:
    """The same layers from torch.nn alone, in its default layout."""
    layers: list[nn.Module] = [nn.BatchNorm2d(shape[0], affine=False)] if architecture.normalize else []
    for conv in architecture.convs:
        layers += [nn.Conv2d(shape[0], conv.channels, conv.kernel, conv.stride, conv.padding), nn.ReLU()]
        if architecture.batch_norm:
            layers.append(nn.BatchNorm2d(conv.channels, affine=False))
        if conv.pool:
            layers.append(nn.MaxPool2d(2))
        shape = conv.output(shape)
    layers.append(nn.Flatten())
    width = shape[0] * shape[1] * shape[2]
    for index, hidden in enumerate(architecture.dense):
        layers += [nn.Linear(width, hidden), nn.ReLU()]
        if architecture.batch_norm and index == 0:
            layers.append(nn.BatchNorm1d(hidden, affine=False))
        width = hidden
    return nn.Sequential(*layers, nn.Linear(width, classes)).eval()


def certified_radius(
    network: nn.Module, image: Tensor, sigma: float, selection_votes: int, votes: int, batch: int
) -> float:
    """At the level 0.001, and 0 where it abstains."""
    selected = np.bincount(_answers(network, image, sigma, selection_votes, batch)).argmax()
    agreeing = np.count_nonzero(_answers(network, image, sigma, votes, batch) == selected)
    share = stats.beta.ppf(0.001, agreeing, votes - agreeing + 1)
    return float(sigma * stats.norm.ppf(share)) if share > 0.5 else 0


def _answers(network: nn.Module, image: Tensor, sigma: float, votes: int, batch: int) -> np.ndarray:
    answers = []
    with torch.no_grad():
        for done in range(0, votes, batch):
            copies = image.repeat(min(batch, votes - done), 1, 1, 1)
            answers.append(network(copies + sigma * torch.randn_like(copies)).argmax(1).cpu().numpy())
    return np.concatenate(answers)
