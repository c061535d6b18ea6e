"""The shapes, batches and types in which a network may take its images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import isqrt, prod

import torch
from torch import Tensor

from pacsmooth.nets.architectures import Shape

# A length for each axis, or None where any will do.
Sizes = tuple[int | None, ...]

LARGEST_BATCH = 2**16
# The batches that a graph or a `view` tends to have baked in, and the most values that are fed to try one.
USUAL_BATCHES, MOST_VALUES_TRIED = (2, 3, 4, 5, 8, 10, 16, 32, 50, 64, 100, 128, 256), 2**20
# float32 holds every whole number up to this.
_EXACT = 2**24


@dataclass(frozen=True)
class Declared:
    """What a model says of its input. A torch module says nothing."""

    name: str = "The model"
    sizes: Sizes | None = None
    dtypes: tuple[torch.dtype, ...] = (torch.float32,)
    # Whether colours go pixel by pixel where the sizes leave that open, and how to say so of a flat input.
    channels_last: bool | None = None
    flat_cure: str = "Make it take (n, C, H, W), and flatten that as in training in its first layer."


@dataclass(frozen=True)
class Feed:
    """One way to hand images to a network."""

    # That of one image, as the network takes it.
    shape: tuple[int, ...]
    channels_last: bool = False
    # The images in each call, or None for any number.
    batch: int | None = None
    has_batch_axis: bool = True
    dtype: torch.dtype = torch.float32
    # Whether [0, 1] becomes the 256 levels of a byte.
    to_bytes: bool = False

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value that an input of whole numbers is given."""
        limits = torch.iinfo(self.dtype)
        return max(limits.min, -_EXACT), min(limits.max, _EXACT)

    def arranged(self, images: Tensor) -> Tensor:
        """The images in the network's type and shape, still as one batch."""
        if self.to_bytes:
            images = 255 * images - (128 if self.dtype == torch.int8 else 0)
        if not self.dtype.is_floating_point:
            images = images.round().clamp(*self.limits)
        if self.channels_last:
            images = images.permute(0, 2, 3, 1).contiguous()
        if images.shape[1:] != self.shape:
            images = images.reshape(-1, *self.shape)
        return images.to(self.dtype)

    def in_calls(self, arranged: Tensor) -> Tensor:
        """A stack with the input of each call of a fixed batch.

        Filling up the last is sound, since a network whose logits depend on the batch is refused.
        """
        assert self.batch
        count = len(arranged)
        if count % self.batch:
            arranged = arranged[torch.arange(count + -count % self.batch, device=arranged.device) % count]
        return arranged.unflatten(0, (-1, self.batch)) if self.has_batch_axis else arranged


def possible_feeds(declared: Declared, shape: Shape, is_normalised: bool) -> list[Feed]:
    """The feeds that agree with the declaration, the most usual first.

    Whole numbers are a byte's levels, unless the images come normalised already.
    """
    ways = product(_ways(declared, shape), declared.dtypes)
    feeds = (Feed(*way, dtype, not (dtype.is_floating_point or is_normalised)) for way, dtype in ways)
    return list(dict.fromkeys(feeds))


def is_flat_colour(feed: Feed, shape: Shape) -> bool:
    """Whether the feed's shape leaves open how the channels are laid out."""
    return 1 < shape[0] < prod(shape) == max(feed.shape)


def was_found_by_trying(declared: Declared, feed: Feed, shape: Shape) -> bool:
    """Whether neither the declaration nor torch's custom of (C, H, W) settled the feed's shape."""
    if declared.sizes is None:
        return feed.shape != shape
    fits_both = all(_fits(layout, declared.sizes[1:]) for layout in (shape, (*shape[1:], shape[0])))
    return fits_both and shape[0] > 1 and declared.channels_last is None


def means_another_image(sizes: Sizes, shape: Shape) -> bool:
    meant = _image_meant(sizes)
    return meant is not None and not _fits(shape, meant)


def resizing_advice(sizes: Sizes) -> str:
    """The options that bring images to the shape that these sizes seem to mean."""
    shape = _image_meant(sizes)
    if not shape:
        return "Export it with an input of (n, C, H, W)."
    channels, height, width = shape
    resize = f"--resize {height} {width} " if height and width else ""
    return f"Bring them to its shape with {resize}--channels {channels} (in a config, the source's keys)."


def as_text(sizes: Sequence[int | None]) -> str:
    return " × ".join(str(size or "any") for size in sizes)


def _ways(declared: Declared, shape: Shape) -> Iterator[tuple[tuple[int, ...], bool, int | None, bool]]:
    """The first four fields of each feed."""
    sizes, layouts = declared.sizes, _layouts(declared, shape)
    fixed = sizes[0] if sizes else None
    batched = _fitting(layouts, sizes and sizes[1:]) if (fixed or 1) <= LARGEST_BATCH else []
    for layout, batch in product(batched, [fixed] if fixed else [None, 1]):
        yield *layout, batch, True
    for layout in _fitting(layouts, sizes):
        yield *layout, 1, False
    for layout, batch in product([] if fixed else batched[:1], USUAL_BATCHES):
        if batch * prod(shape) <= MOST_VALUES_TRIED:
            yield *layout, batch, True


Layout = tuple[tuple[int, ...], bool]


def _layouts(declared: Declared, shape: Shape) -> list[Layout]:
    """Each shape that an image can take, and whether its channels then come last."""
    channels, height, width = shape
    layouts: list[Layout] = [(shape, False), ((height, width, channels), True)]
    if declared.channels_last:
        layouts.reverse()
    if channels == 1:
        layouts.append(((height, width), False))
    layouts.append(((prod(shape),), bool(declared.channels_last)))
    # Undeclared, a convolution would take these for one image with no batch axis.
    if declared.sizes:
        layouts += [((channels, height * width), False), ((height * width, channels), True)]
    return layouts


def _fitting(layouts: list[Layout], sizes: Sizes | None) -> list[Layout]:
    """Those that fit the sizes as they are, and then those that do with other axes of length one."""
    if sizes is None:
        return layouts
    fitting = [(shape, last) for shape, last in layouts if _fits(shape, sizes)]
    for shape, last in layouts:
        lengths = _without_ones(shape)
        if _fits(lengths, _without_ones(sizes)):
            remaining = iter(lengths)
            fitting.append((tuple(1 if size == 1 else next(remaining) or 1 for size in sizes), last))
    return fitting


def _fits(shape: Sizes, sizes: Sizes) -> bool:
    return len(shape) == len(sizes) and all(b in (a, None) for a, b in zip(shape, sizes, strict=True))


def _without_ones(sizes: Sizes) -> Sizes:
    return tuple(size for size in sizes if size != 1)


def _image_meant(sizes: Sizes) -> Sizes | None:
    """The channels, height and width that a whole input seems to mean, with a batch axis or without."""
    has_no_batch = len(sizes) == 3 and sizes[0] is not None and 3 in (sizes[0], sizes[-1])
    return (None if has_no_batch else _image_in(sizes[1:])) or _image_in(sizes)


def _image_in(sizes: Sizes) -> Sizes | None:
    """The channels, height and width of the grey or colour image that has these sizes, if one does."""
    match _without_ones(sizes):
        case (3, height, width) | (height, width, 3):
            return 3, height, width
        case (height, width):
            return 1, height, width
        case (int(values),):
            squares = ((channels, isqrt(values // channels)) for channels in (1, 3))
            return next(((c, side, side) for c, side in squares if c * side**2 == values), None)
    return None
