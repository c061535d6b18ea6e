"""Some of the images of one or more arrays, read only as they are asked for."""

from typing import Any

import numpy as np

from pacsmooth.data.dataset import Array, Dataset, Examples


class Selection:
    """It stands in for an array, as far as indexing its first axis goes."""

    def __init__(self, parts: list[Array], indices: Array) -> None:
        """The images of each part are numbered after those of the one before."""
        self._parts, self._indices = parts, indices
        self.shape, self.dtype = (len(indices), *parts[0].shape[1:]), parts[0].dtype

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, positions: Any) -> Array:
        indices = np.asarray(self._indices[positions])
        images, start = np.empty((*indices.shape, *self.shape[1:]), self.dtype), 0
        for part in self._parts:
            is_inside = (start <= indices) & (indices < start + len(part))
            images[is_inside] = part[indices[is_inside] - start]
            start += len(part)
        return images

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self[:]


def select(data: Dataset, indices: Array) -> Examples:
    """The test part's examples are numbered after those of the training part."""
    images: Any = Selection([data.train.images, data.test.images], indices)
    return Examples(images, data.labels[indices])
