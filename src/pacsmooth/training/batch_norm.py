"""BatchNorm's statistics: which of them training may move, and how they come to fit the certified network."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from pacsmooth.nets.devices import generator, to_device, to_unit_range
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.sections import Train


def frozen_norms(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the BatchNorm layers inside each submodule that has parameters, none of which requires gradients.

    Training leaves the statistics of these layers as they are.
    """
    weights = list(module.parameters())
    if weights and not any(weight.requires_grad for weight in weights):
        yield from (layer for layer in module.modules() if isinstance(layer, _NormBase))
    else:
        for child in module.children():
            yield from frozen_norms(child)


@torch.no_grad()
def update_statistics(network: nn.Module, noisy: Tensor, share: float = 1) -> None:
    """Move BatchNorm's running statistics this `share` of the way to those of one batch of noisy images.

    Frozen parts are left out, and the network ends in eval mode. The batch runs without dropout, as a vote
    does: dropout raises the variance that training sees, so a vote's layers would shrink their input.
    """
    network.eval()
    frozen = set(frozen_norms(network))
    norms = [layer for layer in network.modules() if isinstance(layer, _NormBase) and layer not in frozen]
    for layer in norms:
        layer.train()
        layer.momentum = share
    if norms:
        network(noisy)
    network.eval()


def recompute_statistics(network: nn.Module, images: np.ndarray, train: Train, stream: Stream) -> None:
    """Set BatchNorm's running statistics to their mean over all these images, under the training noise."""
    device = next(network.parameters()).device
    batches = min(math.ceil(len(images) / train.batch_size), len(images) // 2)
    source = generator(stream.child("noise"), device)
    for done, batch in enumerate(np.array_split(stream.child("order").permutation(len(images)), batches)):
        clean = to_unit_range(to_device(images[batch], device))
        noise = torch.empty_like(clean).normal_(0, train.sigma or 0, generator=source)
        update_statistics(network, clean + noise, share=1 / (done + 1))
