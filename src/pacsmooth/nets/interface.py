"""The ways in which a trained network can take its images (feeds) and give its answer (readings).

`preparation.py` finds the ways that a given network has, by trying those that this file lists.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from math import isqrt, prod
from typing import Any

import torch
from torch import Tensor

from pacsmooth.nets.architectures import Shape

# A length for each axis, or None where any length will do.
Sizes = tuple[int | None, ...]
# The shape of one image as a network takes it, and whether its channels come last.
_Layout = tuple[tuple[int, ...], bool]

_LARGEST_BATCH = 2**16
# The batches that a graph or a `view` tends to have baked in, and the most values that are fed to try one.
_USUAL_BATCHES, _MOST_VALUES_TRIED = (2, 3, 4, 5, 8, 10, 16, 32, 50, 64, 100, 128, 256), 2**20
# float32 holds every whole number up to this one.
_LARGEST_EXACT_INTEGER = 2**24


@dataclass(frozen=True)
class DeclaredInput:
    """What a model's file says of its input. The defaults stand for a torch module, which says nothing."""

    # What messages call the model.
    name: str = "The model"
    sizes: Sizes | None = None
    dtypes: tuple[torch.dtype, ...] = (torch.float32,)
    # Whether colours go pixel by pixel where the sizes leave that open, or None if the file does not say.
    channels_last: bool | None = None
    # How the user can make the model say in which order it takes a flat colour image.
    flat_cure: str = "Make it take (n, C, H, W), and flatten that as in training in its first layer."


@dataclass(frozen=True)
class Feed:
    """One way to hand images to a network: their shape, their type, and how many go into each call."""

    # The shape of one image, as the network takes it.
    shape: tuple[int, ...]
    channels_last: bool = False
    # The number of images in each call, or None for any number.
    batch: int | None = None
    has_batch_axis: bool = True
    dtype: torch.dtype = torch.float32
    # Whether [0, 1] becomes the 256 levels of a byte.
    to_bytes: bool = False

    @property
    def integer_limits(self) -> tuple[int, int]:
        """The least and the greatest pixel value that a network which takes whole numbers is given."""
        limits = torch.iinfo(self.dtype)
        return max(limits.min, -_LARGEST_EXACT_INTEGER), min(limits.max, _LARGEST_EXACT_INTEGER)

    def convert(self, images: Tensor) -> Tensor:
        """Return a batch of (n, C, H, W) floats in the network's type and shape, still as one batch."""
        if self.to_bytes:
            images = 255 * images - (128 if self.dtype == torch.int8 else 0)
        if not self.dtype.is_floating_point:
            images = images.round().clamp(*self.integer_limits)
        if self.channels_last:
            images = images.permute(0, 2, 3, 1).contiguous()
        if images.shape[1:] != self.shape:
            images = images.reshape(-1, *self.shape)
        return images.to(self.dtype)

    def split_into_calls(self, converted: Tensor) -> Tensor:
        """Split the output of `convert` into batches of the network's fixed size, stacked along a new axis.

        The last batch is filled up with repeats. That is sound, since a network whose logits depend on the
        rest of the batch is refused. For a network that takes one image with no batch axis, no axis is added.
        """
        assert self.batch
        count = len(converted)
        if count % self.batch:
            converted = converted[torch.arange(count + -count % self.batch, device=converted.device) % count]
        return converted.unflatten(0, (-1, self.batch)) if self.has_batch_axis else converted


@dataclass(frozen=True)
class Reading:
    """One way to take logits from a network's outputs: which output is read, and what that output holds."""

    index: int
    output_count: int
    # The number of values that the output has for one image, and their type.
    width: int
    dtype: torch.dtype
    classes: int

    @property
    def is_label(self) -> bool:
        """Whether the output is the index of a class, in place of scores."""
        return self.width == 1 and not self.dtype.is_floating_point

    @property
    def logit_count(self) -> int:
        """The number of logits that `logits` makes of the network's output for one image."""
        return self.classes if self.is_label else max(2, self.width)

    def logits(self, rows: Tensor) -> Tensor:
        """Turn the network's output, with one row for each image, into logits in float32 or better.

        A single score s becomes (0, s). A class's index becomes a one-hot row, or a row of NaN, which
        predicts no class, if it lies beyond the classes.
        """
        rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
        if self.is_label:
            one_hot = rows == torch.arange(self.classes, device=rows.device)
            return torch.where((rows >= 0) & (rows < self.classes), one_hot.to(rows.dtype), torch.nan)
        return torch.cat([torch.zeros_like(rows), rows], 1) if self.width == 1 else rows


@dataclass(frozen=True)
class Interface:
    """How one trained network takes its images and gives its answer."""

    feed: Feed
    reading: Reading
    # Whether nothing but trying settled the feed's shape.
    shape_was_guessed: bool
    # Whether the network is a torch module that takes any batch as it comes, and returns its logits first.
    is_usual: bool
    # Whether `torch.vmap` may run all the calls of a fixed batch at once.
    maps_batches: bool
    # Whether float64 logits stay so, as an ONNX file's do. Otherwise they are rounded to float32.
    keeps_float64: bool
    # Whether a batch of one image runs as two copies, so that a `squeeze` keeps the batch's axis.
    pairs_lone_images: bool = False
    # Whether the network's one output is the probability of the second of two classes, and no logit.
    is_probability: bool = False

    def logits(self, network: Callable[[Tensor], Any], images: Tensor) -> Tensor:
        """Feed a batch of (n, C, H, W) floats to the network, and return its output as rows of logits."""
        feed, reading = self.feed, self.reading

        def output_rows(batch: Tensor) -> Tensor:
            """Call the network once, and return the output that is read, with a row for each image."""
            output = output_tensors(network(batch))[reading.index]
            return output.reshape(feed.batch or batch.shape[0], reading.width)

        converted = feed.convert(images)
        if feed.batch:
            rows = self._run_each_call(output_rows, feed.split_into_calls(converted))[: len(images)]
        else:
            rows = output_rows(converted)
        logits = reading.logits(rows)
        return logits if self.keeps_float64 else logits.float()

    def _run_each_call(self, run: Callable[[Tensor], Tensor], calls: Tensor) -> Tensor:
        """Apply `run` to each input in the stack `calls`, and return the results joined into one batch."""
        if self.maps_batches:
            with suppress(RuntimeError):
                return torch.vmap(run)(calls).flatten(0, 1)
        # A network may write its next output where this one lies.
        return torch.cat([run(call).clone() for call in calls.unbind()])


def output_tensors(output: Any) -> list[Tensor]:
    """Return the tensors in a network's output that may be its logits: the one named so, or else all."""
    named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    if isinstance(named, Tensor):
        return [named]
    values = list(output.values()) if isinstance(output, Mapping) else output
    parts = values if isinstance(values, tuple | list) else [values]
    return [part for part in parts if isinstance(part, Tensor)]


def row_width(output: Tensor, image_count: int) -> int | None:
    """Return the length of the one row that an output has for each image, or None if it has no such rows."""
    lengths = [length for length in output.shape if length != 1]
    if len(lengths) <= 1 and (image_count == 1 or output.ndim < 2):
        return None if output.numel() % image_count else output.numel() // image_count or None
    has_rows = image_count > 1 and output.shape[0] == image_count and len(lengths) <= 2
    return output.numel() // image_count if has_rows else None


def best_reading(outputs: Sequence[Tensor], widths: Sequence[int | None], classes: int) -> Reading | None:
    """Choose which of a network's outputs to take logits from, and return its index, width and type.

    The first with a score for each class is preferred, then one with more scores, then a predicted label.
    `widths` holds each output's number of values for one image, or None if it has no row for each image. The
    result is None if all are None.
    """
    readings = [
        Reading(index, len(outputs), width, output.dtype, classes)
        for index, (output, width) in enumerate(zip(outputs, widths, strict=True))
        if width
    ]
    scores = [each for each in readings if each.dtype.is_floating_point]
    preferred = [
        *(each for each in scores[:1] if each.logit_count == classes),
        *(each for each in scores if each.width == classes),
        *(each for each in scores if each.logit_count >= classes),
        *(each for each in readings if each.logit_count >= classes),
        *scores,
        *readings,
    ]
    return next(iter(preferred), None)


def possible_feeds(declared: DeclaredInput, shape: Shape, is_normalised: bool) -> list[Feed]:
    """List the ways to pass (C, H, W) images that fit the model's declared input, the most usual first.

    Each way is a layout, a batch size and a dtype. For an integer dtype, [0, 1] is scaled to a byte's 256
    levels, unless `is_normalised` says that a mean or a std is applied to the images before.
    """
    feeds = (
        Feed(*layout, batch, has_batch_axis, dtype, not (dtype.is_floating_point or is_normalised))
        for layout, batch, has_batch_axis in _layouts_and_batches(declared, shape)
        for dtype in declared.dtypes
    )
    return list(dict.fromkeys(feeds))


def is_flat_colour(feed: Feed, shape: Shape) -> bool:
    """Return whether images of this (C, H, W) have several channels, and `feed` flattens each to a vector.

    Such a vector could go channel by channel, or pixel by pixel.
    """
    return 1 < shape[0] < prod(shape) == max(feed.shape)


def is_guessed(feed: Feed, declared: DeclaredInput, shape: Shape) -> bool:
    """Return whether the layout in which `feed` passes images of this (C, H, W) to a model is only a guess.

    It is if the model declares no sizes and the layout is not torch's (C, H, W), or if its sizes fit several
    channels both first and last, and it does not say which.
    """
    if declared.sizes is None:
        return feed.shape != shape
    fits_both = all(_fits(layout, declared.sizes[1:]) for layout in (shape, (*shape[1:], shape[0])))
    return fits_both and shape[0] > 1 and declared.channels_last is None


def implies_another_shape(sizes: Sizes, shape: Shape) -> bool:
    """Return whether a model's input sizes look like those of images of some other shape than `shape`."""
    implied = _image_shape_of_input(sizes)
    return implied is not None and not _fits(shape, implied)


def resizing_advice(sizes: Sizes) -> str:
    """Return a sentence with the options that bring images to the shape that a model's input sizes imply."""
    shape = _image_shape_of_input(sizes)
    if not shape:
        return "Export it with an input of (n, C, H, W)."
    channels, height, width = shape
    resize = f"--resize {height} {width} " if height and width else ""
    return f"Bring them to its shape with {resize}--channels {channels} (in a config, the source's keys)."


def sizes_as_text(sizes: Sequence[int | None]) -> str:
    """Return sizes as a message shows them, such as "any × 3 × 32 × 32"."""
    return " × ".join(str(size or "any") for size in sizes)


def _layouts_and_batches(declared: DeclaredInput, shape: Shape) -> Iterator[tuple[_Layout, int | None, bool]]:
    """Yield each way worth trying to pass images of this (C, H, W) to a model with the declared input.

    A way is ((one image's shape, whether channels come last), the batch size or None for any, whether the
    input has a batch axis).
    """
    sizes, layouts = declared.sizes, _possible_layouts(declared, shape)
    fixed_batch = sizes[0] if sizes else None
    batched = _fitting_layouts(layouts, sizes and sizes[1:]) if (fixed_batch or 1) <= _LARGEST_BATCH else []
    for layout, batch in product(batched, [fixed_batch] if fixed_batch else [None, 1]):
        yield layout, batch, True
    for layout in _fitting_layouts(layouts, sizes):
        yield layout, 1, False
    for layout, batch in product([] if fixed_batch else batched[:1], _USUAL_BATCHES):
        if batch * prod(shape) <= _MOST_VALUES_TRIED:
            yield layout, batch, True


def _possible_layouts(declared: DeclaredInput, shape: Shape) -> list[_Layout]:
    """List each shape that one image can be given, with whether its channels then come last."""
    channels, height, width = shape
    layouts: list[_Layout] = [(shape, False), ((height, width, channels), True)]
    if declared.channels_last:
        layouts.reverse()
    if channels == 1:
        layouts.append(((height, width), False))
    layouts.append(((prod(shape),), bool(declared.channels_last)))
    # Without declared sizes, a convolution would take a batch of these for one image with no batch axis.
    if declared.sizes:
        layouts += [((channels, height * width), False), ((height * width, channels), True)]
    return layouts


def _fitting_layouts(layouts: list[_Layout], sizes: Sizes | None) -> list[_Layout]:
    """List the (image shape, channels last) pairs whose shape fits `sizes`, where None allows anything.

    Exact fits come first. Then come those that fit up to axes of length one, with those axes as in `sizes`.
    """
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
    """Return whether a shape has just these sizes, where a size of None allows any length."""
    return len(shape) == len(sizes) and all(b in (a, None) for a, b in zip(shape, sizes, strict=True))


def _without_ones(sizes: Sizes) -> Sizes:
    """Return the sizes less those of the axes of length one."""
    return tuple(size for size in sizes if size != 1)


def _image_shape_of_input(sizes: Sizes) -> Sizes | None:
    """Return the (C, H, W) that a model's whole input implies, with a batch axis or without, or None."""
    has_no_batch = len(sizes) == 3 and sizes[0] is not None and 3 in (sizes[0], sizes[-1])
    return (None if has_no_batch else _shape_of_one_image(sizes[1:])) or _shape_of_one_image(sizes)


def _shape_of_one_image(sizes: Sizes) -> Sizes | None:
    """Return the (C, H, W) of the grey or colour image with these axis lengths, or None if there is none.

    A single axis is taken for a flattened square image.
    """
    match _without_ones(sizes):
        case (3, height, width) | (height, width, 3):
            return 3, height, width
        case (height, width):
            return 1, height, width
        case (int(values),):
            squares = ((channels, isqrt(values // channels)) for channels in (1, 3))
            return next(((c, side, side) for c, side in squares if c * side**2 == values), None)
    return None
