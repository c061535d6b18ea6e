"""Random crops, flips and warps, for a whole batch at once and on its device, and a test for flips."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pacsmooth.nets.devices import to_unit_range
from pacsmooth.stats.intervals import clopper_pearson_upper

# The test for flips compares at most so many images of each class, shrunk to this side.
_COMPARED_IMAGES, _COMPARED_SIDE = 200, 16
# Of photos, about half have a mirrored nearest neighbour. Of digits, under 5% do, and of clothes 25%.
_LEAST_MIRRORED_SHARE, _CHANCE_OF_FALSE_ALARM = 0.35, 0.001


def automatic_warp(examples: int) -> float:
    """Return the strength of the warps that suits so many training examples.

    Warps keep a network from learning a few images by heart. On 40,000 images they only slow it down.
    """
    return min(0.15, max(0, 0.2 - math.sqrt(examples) / 1000))


def classes_survive_mirroring(images: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether each class of these training images looks the same when it is mirrored left to right.

    Each image's nearest neighbour is sought among the others of its class, both as they are and mirrored. If
    the direction does not matter, that neighbour is a mirrored one half of the time. The answer is no if it
    is so much less often overall, or significantly so in any one class, or if no class has two images.
    """
    counts = []
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)[:_COMPARED_IMAGES].tolist()
        if len(members) > 1:
            small = torch.stack(
                [F.adaptive_avg_pool2d(torch.tensor(images[i]).float(), _COMPARED_SIDE) for i in members]
            )
            to_upright, to_mirrored = (
                torch.cdist(small.flatten(1), others.flatten(1)).fill_diagonal_(torch.inf).amin(1)
                for others in (small, small.flip(3))
            )
            counts.append((int((to_mirrored <= to_upright).sum()), len(members)))
    limits = [clopper_pearson_upper(*each, _CHANCE_OF_FALSE_ALARM) for each in counts]
    overall = sum(mirrored for mirrored, _ in counts) / max(1, sum(size for _, size in counts))
    return min([overall, *limits]) >= _LEAST_MIRRORED_SHARE


def augment(images: Tensor, padding: int, flip: bool, generator: torch.Generator) -> Tensor:
    """Return a random crop of each image, of its own size, after `padding` zeros are added on each side.

    With `flip`, each image is also mirrored from left to right with a chance of one half.
    """
    if not padding and not flip:
        return images
    n, channels, height, width = images.shape
    device = images.device
    top, left = torch.randint(2 * padding + 1, (2, n, 1), generator=generator, device=device)
    rows = top + torch.arange(height, device=device)
    columns = left + torch.arange(width, device=device)
    if flip:
        mirrored = torch.rand(n, 1, generator=generator, device=device) < 0.5
        columns = torch.where(mirrored, columns.flip(1), columns)
    pixels = (rows[:, :, None] * (width + 2 * padding) + columns[:, None, :]).view(n, 1, -1)
    padded = F.pad(images, [padding] * 4).flatten(2)
    return padded.gather(2, pixels.expand(-1, channels, -1)).view(n, channels, height, width)


def warp(images: Tensor, strength: float, generator: torch.Generator) -> Tensor:
    """Return the images in [0, 1], each under a random affine map, or unchanged if `strength` is 0.

    Each of a map's six numbers lies within `strength` of the identity's.
    """
    if not strength:
        return images
    change = torch.rand(len(images), 2, 3, generator=generator, device=images.device).mul_(2).sub_(1)
    maps = torch.eye(2, 3, device=images.device) + strength * change
    grid = F.affine_grid(maps, list(images.shape), align_corners=False)
    return F.grid_sample(to_unit_range(images), grid, padding_mode="border", align_corners=False)
