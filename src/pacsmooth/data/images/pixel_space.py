"""The pixels that get the noise, and so measure a radius: the files' own, wherever that can be."""

from collections.abc import Collection
from dataclasses import dataclass

from pacsmooth.data.dataset import Preprocessing, Shape


@dataclass(frozen=True)
class Wanted:
    """The size and the channels that the network takes, where they were named."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    # Whether to leave enlarging, and making grey colour, to the network. Otherwise both precede the noise.
    own_pixels: bool = False

    def may_enlarge(self, shape: Shape) -> bool:
        """Whether an image of this shape could be stored at its own size."""
        return (
            self.own_pixels
            and self.size is not None
            and shape[1] <= self.size[0]
            and shape[2] <= self.size[1]
        )

    def preprocessing(self, found: Collection[Shape]) -> Preprocessing:
        """For files of these shapes."""
        some_shape, sizes = next(iter(found)), {shape[1:] for shape in found}
        depths = {shape[0] for shape in found}
        network: Shape = (self.channels or max(depths), *(self.size or some_shape[1:]))
        if not self.own_pixels:
            return Preprocessing(*network, resize=self.size is not None)
        size = some_shape[1:] if len(sizes) == 1 and self.may_enlarge(some_shape) else network[1:]
        stored: Shape = (1 if depths == {1} else network[0], *size)
        changes = {
            "brought to one size": len(sizes) > 1,
            "shrunk": len(sizes) == 1 and sizes != {size},
            "made colour": min(depths) < stored[0],
            "made grey": max(depths) > stored[0],
        }
        return Preprocessing(
            *stored,
            resize=self.size is not None,
            enlarged=None if stored == network else network,
            changed=" and ".join(change for change in changes if changes[change]) or None,
        )
