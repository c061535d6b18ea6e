import numpy as np
import pytest

from pacsmooth.data.dataset import Preprocessing
from pacsmooth.data.images.in_memory import as_images, read_unlabelled
from pacsmooth.runtime.errors import InputError

COLOUR = Preprocessing(3, 8, 10, resize=False)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_values_are_unchanged(pixels, dtype):
    images = pixels if dtype is np.uint8 else (pixels / 301).astype(dtype)
    np.testing.assert_array_equal(as_images(images), images, strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x * np.nan, "NaN"),
        (lambda x: x + np.inf, r"must lie in \[0, 1\]"),
        (lambda x: x * 1.0, "Divide by 255"),
        (lambda x: x.astype(np.int64), "not int64"),
        (lambda x: x[:0], "empty"),
        (lambda x: x[0], "Add an axis"),
        (lambda x: x.transpose(0, 2, 3, 1), "channels-last"),
        (lambda x: [x[0], x[1, :1]], "one array"),
    ],
)
def test_bad_arrays(pixels, change, message):
    with pytest.raises(InputError, match=message):
        as_images(change(pixels))


@pytest.mark.parametrize("options", [{}, {"resize": (5, 7)}, {"resize": (16, 4), "channels": 1}])
def test_prediction_sees_what_training_saw(pets, pixels, tmp_path, save, load, options):
    pixels[1] = pixels[1, 0]
    save(pets / "cat/1.png", pixels[1, 0])
    np.save(tmp_path / "last.npy", pixels.transpose(0, 2, 3, 1) / 255)
    np.savez(tmp_path / "set.npz", images=pixels, labels=np.arange(6))
    dataset = load(pets, **options)
    for paths in ([pets], sorted(pets.glob("*/*")), [tmp_path / "last.npy"], [tmp_path / "set.npz"]):
        names, images, _ = read_unlabelled(paths, dataset.preprocessing)
        np.testing.assert_array_equal(images, dataset.train.images, strict=True)
        assert len(set(names)) == 6


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2, 0)])
def test_names_and_a_single_array(pets, pixels, tmp_path, axes):
    np.save(tmp_path / "one.npy", pixels[0].transpose(axes))
    names, images, _ = read_unlabelled([pets / "dog/5.png", tmp_path / "one.npy"], COLOUR)
    assert names == [str(pets / "dog/5.png"), f"{tmp_path / 'one.npy'}[0]"]
    np.testing.assert_array_equal(images, pixels[[5, 0]])


def test_unusable_paths(pets, tmp_path, pixels, save):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.npy").write_text("text")
    cases = {
        "No images were given": [],
        "does not exist": [tmp_path / "absent.png"],
        "holds no image files": [tmp_path / "empty"],
        "not a NumPy array": [tmp_path / "text.npy"],
        "is 4×10, but the classifier takes 8×10": [save(tmp_path / "small.png", pixels[0, :, :4])],
    }
    for message, paths in cases.items():
        with pytest.raises(InputError, match=message):
            read_unlabelled(paths, COLOUR)
