"""Some of a data set's images, read from its memory maps only as they are asked for."""

from typing import Any

import numpy as np

from pacsmooth.data.dataset import Array, Dataset, Examples, Pixels


class Selection:
    """It stands in for an array, as far as indexing its first axis goes."""

    def __init__(self, data: Dataset, indices: Array) -> None:
        """The test part's examples are numbered after those of the training part."""
        self._train, self._test, self._indices = data.train.images, data.test.images, indices
        self.shape = (len(indices), *data.preprocessing.shape)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, positions: Any) -> Pixels:
        indices = np.asarray(self._indices[positions])
        images, in_test = np.empty((*indices.shape, *self.shape[1:]), np.uint8), indices >= len(self._train)
        images[~in_test] = self._train[indices[~in_test]]
        images[in_test] = self._test[indices[in_test] - len(self._train)]
        return images

    def __array__(self, dtype: Any = None, copy: Any = None) -> Pixels:
        return self[:]


def select(data: Dataset, indices: Array) -> Examples:
    images: Any = Selection(data, indices)
    return Examples(images, np.concatenate([data.train.labels, data.test.labels])[indices])
