"""The built-in networks as plain descriptions, so that planning can cost them without importing torch."""

from dataclasses import dataclass
from functools import cache
from math import prod

from pacsmooth.settings.choices import MODELS

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Conv:
    channels: int
    kernel: int = 3
    stride: int = 1
    padding: int = 1
    pool: bool = False

    def side(self, side: int) -> int:
        """An image side after the convolution, before any pooling."""
        return (side + 2 * self.padding - self.kernel) // self.stride + 1

    def output(self, shape: Shape) -> Shape:
        return self.channels, self.side(shape[1]) // (1 + self.pool), self.side(shape[2]) // (1 + self.pool)


@dataclass(frozen=True)
class Architecture:
    convs: tuple[Conv, ...]
    dense: tuple[int, ...]
    normalize: bool = False
    batch_norm: bool = False
    channel_dropout: bool = False
    # BatchNorm and then SiLU after each hidden layer, and dropout only after the dense ones.
    silu: bool = False

    def flops(self, shape: Shape) -> int:
        """Floating-point operations in one forward pass, leaving out the small last layer."""
        products = 0
        for conv in self.convs:
            positions = conv.side(shape[1]) * conv.side(shape[2])
            products += positions * shape[0] * conv.channels * conv.kernel**2
            shape = conv.output(shape)
        widths = (prod(shape), *self.dense)
        return 2 * (products + sum(a * b for a, b in zip(widths, self.dense, strict=False)))


def _pooled_groups(*groups: tuple[int, ...]) -> tuple[Conv, ...]:
    return tuple(Conv(width, pool=i == len(group) - 1) for group in groups for i, width in enumerate(group))


def mnist_paper(shape: Shape) -> Architecture:
    return Architecture((Conv(32, padding=0), Conv(64, padding=0, pool=True)), (128,), channel_dropout=True)


def cifar10_paper(shape: Shape) -> Architecture:
    convs = _pooled_groups((32, 64), (128, 128), (256, 256, 256), (512, 512, 512))
    return Architecture(convs, (1024, 512), normalize=True, batch_norm=True)


def cifar10_narrow(shape: Shape) -> Architecture:
    """`cifar10_paper` at a quarter of every width."""
    convs = _pooled_groups((8, 16), (32, 32), (64, 64, 64), (128, 128, 128))
    return Architecture(convs, (256, 128), normalize=True, batch_norm=True)


def mnist_small(shape: Shape) -> Architecture:
    return Architecture((Conv(16, 5, 2, 2), Conv(32, 3, 2)), (128,), channel_dropout=True)


def mnist_medium(shape: Shape) -> Architecture:
    return Architecture((Conv(32, 6, 3), Conv(48, padding=0), Conv(64, 3, 2)), (256,), channel_dropout=True)


def cifar10_small(shape: Shape) -> Architecture:
    return Architecture((Conv(32, 4, 4, 0), Conv(64, 3, 2)), (128,), normalize=True, batch_norm=True)


def mnist_silu(shape: Shape) -> Architecture:
    return Architecture(
        (Conv(32, 6, 3), Conv(48, padding=0), Conv(64, 3, 2)), (256,), normalize=True, silu=True
    )


def _patches(channels: int, shape: Shape) -> Conv:
    """A first layer that fits any image, which it cuts into about 8 × 8 patches."""
    patch = max(1, min(round((shape[1] * shape[2]) ** 0.5 / 8), *shape[1:]))
    return Conv(channels, patch, patch, 0)


def generic(shape: Shape) -> Architecture:
    return Architecture(
        (_patches(32, shape), Conv(48), Conv(64, 3, 2)), (256,), normalize=True, batch_norm=True
    )


def silu_small(shape: Shape) -> Architecture:
    return Architecture((_patches(32, shape), Conv(48), Conv(64, 3, 2)), (256,), normalize=True, silu=True)


def silu_medium(shape: Shape) -> Architecture:
    convs = (_patches(48, shape), Conv(72), Conv(96, 3, 2), Conv(96))
    return Architecture(convs, (256,), normalize=True, silu=True)


@cache
def architecture(name: str, shape: Shape) -> Architecture:
    found: Architecture = MODELS.load(name)(shape)
    return found
