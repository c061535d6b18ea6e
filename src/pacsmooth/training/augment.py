"""Random crops, flips and warps, for a whole batch at once and on its device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pacsmooth.nets.devices import to_unit_range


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
