"""Which of a network's outputs gives its answer, and how that becomes logits."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Reading:
    """One way to take logits from a network's outputs."""

    # Which output, and of how many.
    index: int
    outputs: int
    # Its values for one image, and their type.
    width: int
    dtype: torch.dtype
    classes: int

    @property
    def is_label(self) -> bool:
        """Whether the output is the index of a class."""
        return self.width == 1 and not self.dtype.is_floating_point

    @property
    def logit_count(self) -> int:
        return self.classes if self.is_label else max(2, self.width)

    def logits(self, rows: Tensor) -> Tensor:
        """The logits for a row of the output for each image. A label beyond the classes goes to none."""
        rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
        if self.is_label:
            named = rows == torch.arange(self.classes, device=rows.device)
            return torch.where((rows >= 0) & (rows < self.classes), named.to(rows.dtype), torch.nan)
        return torch.cat([torch.zeros_like(rows), rows], 1) if self.width == 1 else rows


def width_of(output: Tensor, images: int) -> int | None:
    """The length of the one row that the output has for each image, or None if it has no such rows."""
    lengths = [length for length in output.shape if length != 1]
    if len(lengths) <= 1 and (images == 1 or output.ndim < 2):
        return None if output.numel() % images else output.numel() // images or None
    has_rows = images > 1 and output.shape[0] == images and len(lengths) <= 2
    return output.numel() // images if has_rows else None


def best_reading(outputs: Sequence[Tensor], widths: Sequence[int | None], classes: int) -> Reading | None:
    """The first output with a score for each class. Failing that, one with more, and then a label."""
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
