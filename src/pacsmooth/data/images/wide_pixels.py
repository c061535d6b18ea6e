"""Image files of 16 or 32 bits, whose white is 65,535 unless none of them goes above 255."""

import numpy as np

from pacsmooth.data.dataset import Array

TWELVE_BITS = 4095


class WideImages:
    """Judges the scale by all images together, since one dark image looks just like one of 8 bits."""

    def __init__(self) -> None:
        self._peaks: list[int] = []

    def may_be_bytes(self, image: Array) -> bool:
        """Take note of an image, and say whether it is wide but might have 255 for white."""
        if image.dtype != np.uint16:
            return False
        self._peaks.append(int(image.max()))
        return self._peaks[-1] <= 255

    @property
    def are_bytes(self) -> bool:
        return bool(self._peaks) and max(self._peaks) <= 255

    @property
    def white(self) -> int | None:
        """The value that is white in these images, or None if none is wide."""
        if not self._peaks:
            return None
        return 255 if self.are_bytes else 65535

    @property
    def are_black(self) -> bool:
        return bool(self._peaks) and not any(self._peaks)

    def notes(self) -> list[str]:
        if not self._peaks:
            return []
        count, peak, dark = len(self._peaks), max(self._peaks), sum(each <= 255 for each in self._peaks)
        if peak <= 255:
            return [f"The {count:,} image(s) of 16 or 32 bits hold nothing above 255, so 255 is white."]
        if peak <= TWELVE_BITS:
            return [
                f"65,535 is white in images of 16 bits, but these reach only {peak:,}, and come out dark."
            ]
        return [
            f"{dark:,} of the {count:,} images of 16 bits hold nothing above 255, and come out black."
        ] * bool(dark)
