import itertools

import numpy as np
import pytest
from PIL import Image

from pacsmooth.data.convert import convert
from pacsmooth.runtime.errors import InputError


@pytest.fixture
def pixels():
    """Six colour images, (n, C, H, W): three cats, then three dogs."""
    return np.random.default_rng(0).integers(0, 256, (6, 3, 8, 10), dtype=np.uint8)


@pytest.fixture
def save():
    def save(path, image, **options):
        if isinstance(image, np.ndarray):
            image = Image.fromarray(image.transpose(1, 2, 0) if image.ndim == 3 else image)
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, **options)
        return path

    return save


@pytest.fixture
def pets(tmp_path, pixels, save):
    for i, image in enumerate(pixels):
        save(tmp_path / "pets" / ("cat", "dog")[i // 3] / f"{i}.png", image)
    return tmp_path / "pets"


@pytest.fixture
def load(tmp_path):
    """Convert into a fresh folder, holding nothing back."""
    numbers = itertools.count()
    return lambda path, **options: convert(
        str(path), tmp_path / f"converted-{next(numbers)}", **{"test_share": 0} | options
    )


@pytest.fixture
def refused(tmp_path):
    """Check that a source is refused with a matching message, and that nothing is left behind."""

    def refused(path, message, **options):
        with pytest.raises(InputError, match=message):
            convert(str(path), tmp_path / "refused", **options)
        assert not list(tmp_path.glob("refused/*"))

    return refused


@pytest.fixture
def assert_pets(pixels):
    def assert_pets(dataset, classes=("cat", "dog")):
        np.testing.assert_array_equal(dataset.train.images, pixels, strict=True)
        np.testing.assert_array_equal(dataset.train.labels, np.array([0, 0, 0, 1, 1, 1]), strict=True)
        assert dataset.classes == classes

    return assert_pets


@pytest.fixture
def idx_bytes():
    return lambda array: (
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
    )
