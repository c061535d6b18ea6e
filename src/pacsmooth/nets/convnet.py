"""The built-in networks as torch modules."""

from math import prod
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pacsmooth.nets.architectures import Architecture, Conv, Shape
from pacsmooth.nets.devices import channels_first, channels_last
from pacsmooth.runtime.errors import InputError


class Normalize(nn.Module):
    """This layer standardises each channel. It comes first, so that noise and attacks act on raw pixels."""

    scale: Tensor
    shift: Tensor

    def __init__(self, channels: int) -> None:
        """Start as the identity, with a `scale` of 1 and a `shift` of 0 for each channel, until `fit`."""
        super().__init__()
        self.register_buffer("scale", torch.ones(channels))
        self.register_buffer("shift", torch.zeros(channels))

    def fit(self, images: np.ndarray) -> None:
        """Make the layer standardise by each channel's mean and standard deviation in these uint8 images."""
        step = max(1, 2**22 // images[0].size)
        parts = (torch.tensor(images[at : at + step]).double() / 255 for at in range(0, len(images), step))
        sums = torch.stack([torch.stack([x.sum((0, 2, 3)), x.square().sum((0, 2, 3))]) for x in parts])
        mean, square = sums.sum(0) / (len(images) * images[0][0].size)
        std = (square - mean**2).clamp(min=1e-4).sqrt()
        self.scale.copy_(1 / std)
        self.shift.copy_(-mean / std)

    def forward(self, x: Tensor) -> Tensor:
        """Return the images times `scale`, plus `shift`, channel by channel."""
        # The constants are spread over a whole image, since three channels at a time do not vectorise.
        shift, scale = (
            channels_last(constant.view(1, -1, 1, 1).expand(1, *x.shape[1:]))
            for constant in (self.shift, self.scale)
        )
        return torch.addcmul(shift, x, scale)


class _ConvWithFastImageGradient(torch.autograd.Function):
    """This is a convolution with fixed weights, and with a faster gradient with respect to its input.

    With one or three input channels, the CPU's own backward kernel takes most of an attack's time.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Tensor:
        """Return the usual 2D convolution of `x`, and save the weight and the geometry for `backward`."""
        ctx.save_for_backward(weight)
        ctx.geometry = (*x.shape[2:], stride, padding)
        return F.conv2d(x, weight, bias, stride, padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None, None]:
        """Return the input's gradient, by a plain convolution and a pixel shuffle, and None for the rest."""
        (weight,) = ctx.saved_tensors
        height, width, stride, padding = ctx.geometry
        weight = weight.to(gradient.dtype)  # The forward pass may have run in bfloat16.
        extra = -weight.shape[-1] % stride
        phases = F.pixel_unshuffle(F.pad(weight, (0, extra, 0, extra)), stride).flip(2, 3).transpose(0, 1)
        padded = F.pixel_shuffle(F.conv2d(gradient, phases, padding=phases.shape[-1] - 1), stride)
        crop = (-padding, width + padding - padded.shape[3], -padding, height + padding - padded.shape[2])
        return F.pad(padded, crop), None, None, None, None


class ImageConv(nn.Conv2d):
    """This Conv2d is a network's first layer. It gives an attack on a CPU the images' gradient faster."""

    def forward(self, input: Tensor) -> Tensor:
        """Convolve as Conv2d does, with a faster backward pass on a CPU if the weight needs no gradient."""
        if input.is_cpu and input.requires_grad and not self.weight.requires_grad:
            convolve: Any = _ConvWithFastImageGradient.apply
            output: Tensor = convolve(input, self.weight, self.bias, self.stride[0], self.padding[0])
            return output
        return super().forward(input)


class Dropout(nn.Dropout):
    """This is dropout with a faster mask. On a CPU, torch's own takes longer than a small network does."""

    def forward(self, input: Tensor) -> Tensor:
        """In training, zero each value with chance p and scale the rest by 1/(1-p). Else change nothing."""
        if not (self.training and self.p and input.is_cpu):
            return super().forward(input)
        return input * torch.rand_like(input).ge_(self.p).div_(1 - self.p)


class ConvNet(nn.Module):
    """A ConvNet is the built-in classifier that an Architecture describes, with random initial weights."""

    def __init__(self, architecture: Architecture, shape: Shape, classes: int, dropout: float = 0) -> None:
        """Build the layers for images of this (C, H, W). Raise InputError if the images are too small."""
        super().__init__()
        self.normalize = Normalize(shape[0]) if architecture.normalize else nn.Identity()
        self.features, self.head = nn.Sequential(), nn.Sequential()
        size = f"{shape[1]}×{shape[2]}"
        for index, conv in enumerate(architecture.convs):
            kind = nn.Conv2d if index else ImageConv
            self.features.append(kind(shape[0], conv.channels, conv.kernel, conv.stride, conv.padding))
            self.features.extend(_layers_after_conv(architecture, conv, dropout))
            shape = conv.output_shape(shape)
            if min(shape) < 1:
                raise InputError(f"Images of {size} are too small for this model. Resize them, or change it.")
        if architecture.averages_maps:
            self.features.append(nn.AdaptiveAvgPool2d(1))
            shape = shape[0], 1, 1
        width = prod(shape)
        for index, hidden in enumerate(architecture.dense):
            self.head.extend([nn.Linear(width, hidden), *_layers_after_dense(architecture, index, dropout)])
            width = hidden
        self.head.append(nn.Linear(width, classes))
        draw_random_weights(self)

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits for a batch of (n, C, H, W) pixels."""
        # Votes on a GPU come in the layout that was measured to be faster there.
        keeps_channels_first = not (images.is_cpu or torch.is_grad_enabled()) and images.stride(1) != 1
        to_layout = channels_first if keeps_channels_first else channels_last
        features = self.features(to_layout(self.normalize(to_layout(images))))
        logits: Tensor = self.head(features.permute(0, 2, 3, 1).flatten(1))
        return logits


def _layers_after_conv(architecture: Architecture, conv: Conv, dropout: float) -> list[nn.Module]:
    """List the activation, dropout, BatchNorm and pooling that follow this convolution, in their order."""
    pool: list[nn.Module] = [nn.MaxPool2d(2)] if conv.pool else []
    if architecture.silu:
        return [*pool, nn.BatchNorm2d(conv.channels), nn.SiLU()]
    drop = (nn.Dropout2d if architecture.channel_dropout else Dropout)(dropout)
    if architecture.batch_norm:
        return [drop, nn.ReLU(inplace=True), nn.BatchNorm2d(conv.channels, affine=False), *pool]
    # Pooling commutes with a bare ReLU, and leaves it a quarter of the work.
    return [drop, *pool, nn.ReLU(inplace=True)]


def _layers_after_dense(architecture: Architecture, index: int, dropout: float) -> list[nn.Module]:
    """List the activation, dropout and BatchNorm that follow the hidden dense layer with this index."""
    width = architecture.dense[index]
    if architecture.silu:
        return [nn.BatchNorm1d(width), nn.SiLU(), Dropout(dropout)]
    norm = [nn.BatchNorm1d(width, affine=False)] if architecture.batch_norm and index == 0 else []
    return [Dropout(dropout), nn.ReLU(inplace=True), *norm]


def draw_random_weights(network: nn.Module) -> None:
    """Initialise the network's trainable convolutions and dense layers in place, as the paper does.

    Weights are normal with a standard deviation of 1/√fan_in, cut at two standard deviations. Biases are 0.
    """
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.weight.requires_grad:
            std = layer.weight[0].numel() ** -0.5
            nn.init.trunc_normal_(layer.weight, std=std, a=-2 * std, b=2 * std)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
