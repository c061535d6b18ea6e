"""The two ways in which a batch of images can lie in memory."""

from torch import Tensor


def channels_last(images: Tensor) -> Tensor:
    """Unlike `contiguous(memory_format=…)`, this works for one channel and under `vmap`."""
    n, channels, height, width = images.shape
    return images.permute(0, 2, 3, 1).reshape(-1).view(n, height, width, channels).permute(0, 3, 1, 2)


def channels_first(images: Tensor) -> Tensor:
    """Unlike `contiguous()`, this also changes the strides of one channel, which cuDNN goes by."""
    return images.reshape(-1).view(images.shape)
