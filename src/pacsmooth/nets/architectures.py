"""The built-in networks as plain descriptions, so that planning can cost them without importing torch."""

from dataclasses import dataclass
from functools import cache
from math import prod

from pacsmooth.settings.choices import MODELS
from pacsmooth.settings.fields import InputSize

# The channels, height and width of one image.
Shape = tuple[int, int, int]
# Under `input_size: auto`, images are shrunk as far as leaves their shorter side at least this long.
_LEAST_AUTOMATIC_SIDE = 32


@dataclass(frozen=True)
class Conv:
    """A Conv describes one square convolution, and whether 2×2 max pooling follows it."""

    channels: int
    kernel: int = 3
    stride: int = 1
    padding: int = 1
    pool: bool = False

    def output_side(self, side: int) -> int:
        """Return the length that an image's side has after the convolution, before any pooling."""
        return (side + 2 * self.padding - self.kernel) // self.stride + 1

    def output_shape(self, shape: Shape) -> Shape:
        """Return the (C, H, W) of an input of this shape after the convolution and any pooling."""
        height, width = (self.output_side(side) // (1 + self.pool) for side in shape[1:])
        return self.channels, height, width


@dataclass(frozen=True)
class Architecture:
    """An Architecture lists the hidden layers of a built-in network, from which `ConvNet` builds it."""

    convs: tuple[Conv, ...]
    # The widths of the hidden dense layers.
    dense: tuple[int, ...]
    normalize: bool = False
    batch_norm: bool = False
    channel_dropout: bool = False
    # Whether BatchNorm and then SiLU follow each hidden layer, with dropout only after the dense ones.
    silu: bool = False
    # Whether each of the last maps is averaged to one number, in place of being flattened.
    averages_maps: bool = False

    def flops(self, shape: Shape) -> int:
        """Return the floating-point operations of one (C, H, W) image's forward pass, bar the last layer."""
        products = 0
        for conv in self.convs:
            positions = conv.output_side(shape[1]) * conv.output_side(shape[2])
            products += positions * shape[0] * conv.channels * conv.kernel**2
            shape = conv.output_shape(shape)
        widths = (shape[0] if self.averages_maps else prod(shape), *self.dense)
        return 2 * (products + sum(a * b for a, b in zip(widths, self.dense, strict=False)))


def _pooled_groups(*groups: tuple[int, ...]) -> tuple[Conv, ...]:
    """Return 3×3 convolutions with these numbers of channels, with pooling after the last of each group."""
    return tuple(Conv(width, pool=i == len(group) - 1) for group in groups for i, width in enumerate(group))


def mnist_paper(shape: Shape) -> Architecture:
    """Describe the paper's MNIST network: two convolutions and one hidden dense layer."""
    return Architecture((Conv(32, padding=0), Conv(64, padding=0, pool=True)), (128,), channel_dropout=True)


def cifar10_paper(shape: Shape) -> Architecture:
    """Describe the paper's CIFAR-10 network: ten convolutions and two hidden dense layers."""
    convs = _pooled_groups((32, 64), (128, 128), (256, 256, 256), (512, 512, 512))
    return Architecture(convs, (1024, 512), normalize=True, batch_norm=True)


def cifar10_narrow(shape: Shape) -> Architecture:
    """Describe the network `cifar10_paper` at a quarter of every width."""
    convs = _pooled_groups((8, 16), (32, 32), (64, 64, 64), (128, 128, 128))
    return Architecture(convs, (256, 128), normalize=True, batch_norm=True)


def mnist_small(shape: Shape) -> Architecture:
    """Describe a fast MNIST network: two strided convolutions and one hidden dense layer."""
    return Architecture((Conv(16, 5, 2, 2), Conv(32, 3, 2)), (128,), channel_dropout=True)


def mnist_medium(shape: Shape) -> Architecture:
    """Describe an MNIST network of three convolutions and one hidden dense layer, with ReLU."""
    return Architecture((Conv(32, 6, 3), Conv(48, padding=0), Conv(64, 3, 2)), (256,), channel_dropout=True)


def cifar10_small(shape: Shape) -> Architecture:
    """Describe a fast CIFAR-10 network: two strided convolutions and one hidden dense layer."""
    return Architecture((Conv(32, 4, 4, 0), Conv(64, 3, 2)), (128,), normalize=True, batch_norm=True)


def mnist_silu(shape: Shape) -> Architecture:
    """Describe the layers of `mnist_medium`, with normalised input, BatchNorm and SiLU."""
    return Architecture(
        (Conv(32, 6, 3), Conv(48, padding=0), Conv(64, 3, 2)), (256,), normalize=True, silu=True
    )


def _patch_conv(channels: int, shape: Shape) -> Conv:
    """Return a convolution to `channels` channels that cuts a (C, H, W) image into a grid of about 8 × 8."""
    patch = max(1, min(round((shape[1] * shape[2]) ** 0.5 / 8), *shape[1:]))
    return Conv(channels, patch, patch, 0)


def generic(shape: Shape) -> Architecture:
    """Describe a network of three convolutions, with BatchNorm and ReLU, for images of any shape."""
    return Architecture(
        (_patch_conv(32, shape), Conv(48), Conv(64, 3, 2)), (256,), normalize=True, batch_norm=True
    )


def silu_small(shape: Shape) -> Architecture:
    """Describe a network of three convolutions, with BatchNorm and SiLU, for images of any shape."""
    return Architecture((_patch_conv(32, shape), Conv(48), Conv(64, 3, 2)), (256,), normalize=True, silu=True)


def silu_medium(shape: Shape) -> Architecture:
    """Describe a wider `silu_small` with a fourth convolution, for images of any shape."""
    convs = (_patch_conv(48, shape), Conv(72), Conv(96, 3, 2), Conv(96))
    return Architecture(convs, (256,), normalize=True, silu=True)


def silu_pooled(shape: Shape) -> Architecture:
    """Describe four convolutions whose last maps are averaged, for few photos of about 32 pixels.

    The average ignores where a pattern lies, so the network overfits less than one with a dense layer.
    """
    convs = (Conv(24, 3, 2), Conv(48, 3, 2), Conv(48), Conv(96, 3, 2))
    return Architecture(convs, (), normalize=True, silu=True, averages_maps=True)


def block_and_network_shape(shape: Shape, usual: Shape, input_size: InputSize) -> tuple[int, Shape]:
    """Return (the side of the blocks of pixels that are averaged, the (C, H, W) that the network then takes).

    The images have `shape`, and the network would take them in the shape `usual` if `input_size` were None.
    What the averaging leaves is resized bilinearly to reach a numeric `input_size` exactly.
    """
    if not input_size:
        return 1, usual
    block = max(1, min(shape[1:]) // (_LEAST_AUTOMATIC_SIDE if input_size == "auto" else input_size))
    _, height, width = shrunk_shape(shape, block)
    if input_size == "auto":
        return block, (usual[0], height, width) if block > 1 else usual
    factor = input_size / min(height, width)
    return block, (usual[0], round(factor * height), round(factor * width))


def shrunk_shape(shape: Shape, block: int) -> Shape:
    """Return the (C, H, W) of an image of `shape` after each whole block of `block` × `block` is averaged."""
    return shape[0], shape[1] // block, shape[2] // block


@cache
def architecture(name: str, shape: Shape) -> Architecture:
    """Return the description of the built-in network with this name, for images of this shape."""
    found: Architecture = MODELS.load(name)(shape)
    return found
