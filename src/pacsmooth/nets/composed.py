"""Any network as one module that maps a batch of noisy pixels to logits."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pacsmooth.nets.interface import Interface, output_tensors

# A step maps a batch of images to a batch of images. It has no weights, and keeps nothing between calls.
Step = Callable[[Tensor], Tensor]


class ComposedNetwork(nn.Module):
    """A network between the steps that prepare its images and the reading of its scores.

    The steps run inside this module, so noise and attacks act on the raw pixels. The network is only called,
    and gets no hook or attribute. Its weights go by their names in `network`: see `bare_network`.

    - `steps` run in order, before the network.
    - `interface` says how the network is fed and read. Without one, the network must take any batch of
      (n, C, H, W) floats, and return its logits first.
    - `inner_shape` is the shape of an image after the steps, by which batches are sized to fit in memory.
    """

    def __init__(
        self,
        network: nn.Module,
        steps: Sequence[Step] = (),
        interface: Interface | None = None,
        inner_shape: Sequence[int] = (),
    ) -> None:
        """Wrap `network`, uncopied, behind `steps`: functions that preprocess the images, in order.

        `interface` says in which shape and type the network takes images, and which output to read. Without
        one, it must take (n, C, H, W) floats and return its logits first. `inner_shape` is the (C, H, W)
        after the steps, by which batches are sized to fit in memory.
        """
        super().__init__()
        self.steps, self.network, self.interface = tuple(steps), network, interface
        self.inner_shape, self.training = inner_shape, network.training

    def forward(self, images: Tensor) -> Tensor:
        """Preprocess a batch of (n, C, H, W) pixels, run the network, and return (n, classes) logits.

        If the network's one output is a probability p, each row is (1 - p, p) instead.
        """
        images, interface = self.apply_steps(images), self.interface
        if interface and interface.pairs_lone_images and images.shape[0] == 1:
            logits = self._read_logits(torch.cat([images, images]))[:1]
        else:
            logits = self._read_logits(images)
        if self.reads_probability:
            return torch.cat([1 - logits[:, 1:], logits[:, 1:]], 1)
        return logits

    def apply_steps(self, images: Tensor) -> Tensor:
        """Return the images after the preprocessing steps, such as resizing and normalising, in order."""
        for step in self.steps:
            images = step(images)
        return images

    def values_per_image(self, shape: Sequence[int]) -> int:
        """Return the larger of a (C, H, W) image's numbers of values before and after preprocessing."""
        return max(math.prod(shape), math.prod(self.inner_shape))

    @property
    def reads_probability(self) -> bool:
        """Whether the network's one output is read as the probability of the second of two classes."""
        return bool(self.interface and self.interface.is_probability)

    @property
    def has_usual_interface(self) -> bool:
        """Whether the network takes any preprocessed (n, C, H, W) batch as it is, and gives logits first."""
        return not self.interface or self.interface.is_usual

    def eval(self) -> Self:
        """Switch to eval mode through the network's own `eval`, which torch does not call on a submodule."""
        self.training = False
        self.network.eval()
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move the network through its own `to`, which torch does not call on a submodule."""
        self.network.to(*args, **kwargs)
        return self

    def _read_logits(self, images: Tensor) -> Tensor:
        """Run the network on images that are preprocessed already, and return its logits."""
        if self.interface and not self.interface.is_usual:
            return self.interface.logits(self.network, images)
        logits: Tensor = _first_output_as_logits(self.network(images), images)
        return logits


def bare_network(module: nn.Module) -> nn.Module:
    """Return the network inside a ComposedNetwork, or any other module as it is.

    Files, hashes, posteriors and messages all name weights as this module does, so composing renames none.
    """
    return module.network if isinstance(module, ComposedNetwork) else module


class Shrinking:
    """A step that averages each whole block of `block` × `block` pixels, and drops any rest at the edges.

    The blocks do not overlap, so their averages turn noise of σ into independent noise of σ/`block`. Code
    that draws noise therefore shrinks the clean image, and adds that smaller noise. The step lets such images
    pass, and the network's answers have the same law: see "Shrinking after the noise" in docs/certificate.md.
    """

    def __init__(self, shape: Sequence[int] = (), block: int = 1) -> None:
        """Prepare to shrink images of this (C, H, W). The defaults give a step that changes nothing."""
        self.size, self.block = tuple(shape[1:]), block

    def __call__(self, images: Tensor) -> Tensor:
        """Return a batch of (n, C, H, W) floats shrunk, or unchanged if it is shrunk already."""
        return F.avg_pool2d(images, self.block) if tuple(images.shape[2:]) == self.size else images


def shrinking_of(module: nn.Module) -> Shrinking:
    """Return the step with which a ComposedNetwork starts if that shrinks, or else one that does nothing."""
    first = module.steps[0] if isinstance(module, ComposedNetwork) and module.steps else None
    return first if isinstance(first, Shrinking) else Shrinking()


class Resizing:
    """A step that brings images of the shape `given` to the size and the channels of the shape `wanted`."""

    def __init__(self, given: Sequence[int], wanted: Sequence[int]) -> None:
        """Prepare to bring images of the (C, H, W) `given` to the (C, H, W) `wanted`."""
        self.size = None if given[1:] == wanted[1:] else tuple(wanted[1:])
        self.repeats = wanted[0] // given[0]

    def __call__(self, images: Tensor) -> Tensor:
        """Return the images resized bilinearly, with their channels repeated as often as is needed."""
        images = F.interpolate(images, self.size, mode="bilinear") if self.size else images
        return torch.cat([images] * self.repeats, 1) if self.repeats > 1 else images


class Normalisation:
    """A step that subtracts `mean` and divides by `std`. Each has one number, or one for each channel."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """Keep the `mean` to subtract and the `std` to divide by: one number, or one for each channel."""
        self.mean, self.std = (torch.tensor(each).float().view(-1, 1, 1) for each in (mean, std))
        self._numbers = tuple(mean), tuple(std)

    def __call__(self, images: Tensor) -> Tensor:
        """Return (images - mean) / std, computed on the images' device."""
        if images.is_cpu:
            return (images - self.mean) / self.std
        mean, std = (_channel_constants(numbers, images.device) for numbers in self._numbers)
        return (images - mean) / std


def _channel_constants(numbers: Sequence[float], device: torch.device) -> Tensor:
    """Return the numbers as a (C, 1, 1) tensor that is made on the device, since an upload would wait."""
    return torch.stack([torch.full((1, 1), each, dtype=torch.float32, device=device) for each in numbers])


def _first_output_as_logits(output: Any, images: Tensor) -> Any:
    """Return the first tensor in a network's output as logits, with a row for each of the images.

    Axes of length one are dropped or restored. A single logit speaks for the second of two classes. An output
    that cannot be read so comes back unchanged, for `check_network` to refuse.
    """
    logits = next(iter(output_tensors(output)), output)
    if not isinstance(logits, Tensor) or (logits.ndim == 2 and logits.shape[1] > 1):
        return logits
    if logits.ndim < 2 or sum(length != 1 for length in logits.shape[1:]) <= 1:
        logits = logits.reshape(images.shape[0], -1)
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1:] == (1,) else logits
