import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from pacsmooth.data.dataset import Preprocessing
from pacsmooth.data.images.in_memory import read_unlabelled

GREY = np.random.default_rng(1).integers(0, 256, (8, 10), dtype=np.uint8)


def rotated():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return Image.fromarray(np.rot90(GREY)), {"exif": exif}


def palette():
    image = Image.fromarray(255 - GREY).convert("P")
    image.putpalette(np.arange(255, -1, -1, dtype=np.uint8).repeat(3).tobytes())
    return image, {}


GREY_FORMS = {
    "plain.png": (Image.fromarray(GREY), {}),
    "rgb.png": (Image.fromarray(GREY).convert("RGB"), {}),
    "rgba.png": (Image.fromarray(GREY).convert("RGBA"), {}),
    "grey-alpha.png": (Image.fromarray(GREY).convert("LA"), {}),
    "palette.png": palette(),
    "16-bit.png": (Image.fromarray(GREY.astype(np.uint16) * 257), {}),
    "16-bit.tif": (Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")), {}),
    "16-bit.pgm": (Image.fromarray(GREY.astype(np.uint16) * 257), {}),
    "float.tif": (Image.fromarray(GREY.astype(np.float32) / 255), {}),
    "rotated.png": rotated(),
    "rotated.tif": rotated(),
    "plain.bmp": (Image.fromarray(GREY), {}),
    "plain.gif": (Image.fromarray(GREY), {}),
    "lossless.webp": (Image.fromarray(GREY), {"lossless": True}),
    "png-named.jpg": (Image.fromarray(GREY), {"format": "PNG"}),
}


@pytest.mark.parametrize("name", GREY_FORMS)
def test_grey_content_gives_the_clean_result(tmp_path, save, load, name):
    image, options = GREY_FORMS[name]
    for label in "ab":
        save(tmp_path / "set" / label / name, image, **options)
    np.testing.assert_array_equal(load(tmp_path / "set").train.images, np.array([[GREY]] * 2), strict=True)


@pytest.mark.parametrize("index", [0, 5])
def test_grey_among_colour(pets, pixels, save, load, assert_pets, index):
    save(next(pets.glob(f"*/{index}.png")), GREY)
    pixels[index] = GREY
    assert_pets(load(pets))


def test_a_rotated_jpeg_among_pngs(pets, pixels, save, load, assert_pets):
    (pets / "cat/1.png").unlink()
    path = save(pets / "cat/1.JPG", np.rot90(pixels[1], axes=(1, 2)), **rotated()[1])
    with Image.open(path) as stored:
        pixels[1] = np.rot90(np.asarray(stored), -1).transpose(2, 0, 1)
    assert_pets(load(pets))


def test_transparency_is_white(pets, pixels, save, load, assert_pets):
    alpha = np.full((1, 8, 10), 255, dtype=np.uint8)
    alpha[:, :2] = 0
    save(pets / "cat/0.png", np.concatenate([pixels[0], alpha]))
    pixels[0, :, :2] = 255
    assert_pets(load(pets))


def test_channels(pets, pixels, tmp_path, save, load, refused):
    luma = np.einsum("nchw,c->nhw", pixels, [0.299, 0.587, 0.114])[:, None]
    np.testing.assert_allclose(load(pets, channels=1).train.images, luma, atol=0.51)
    refused(pets, "Only 1 and 3", channels=4)
    for label in "ab":
        save(tmp_path / "set" / label / "0.png", GREY)
    np.testing.assert_array_equal(load(tmp_path / "set", channels=3).train.images, [[GREY] * 3] * 2)


def test_mixed_sizes_need_resize(pets, pixels, save, load, refused):
    save(pets / "dog/6.png", np.full((30, 17), 99, dtype=np.uint8))
    refused(pets, r"6\.png is 30×17, but .*0\.png is 8×10.*resize")
    dataset = load(pets, resize=(8, 10))
    np.testing.assert_array_equal(dataset.train.images[:6], pixels)
    assert (dataset.train.images[6] == 99).all()
    assert dataset.preprocessing == Preprocessing(3, 8, 10, resize=True)


@pytest.mark.parametrize("kept", [0, 20, 150])
def test_corrupt_image(pets, refused, kept):
    path = pets / "dog/4.png"
    path.write_bytes(path.read_bytes()[:kept])
    refused(pets, r"dog/4\.png is corrupt")


@pytest.mark.parametrize("name", ["photo.heic", "postscript.png"])
def test_unreadable_formats_are_not_passed_over(pets, save, refused, name):
    save(pets / "dog" / name, GREY, format="EPS")
    refused(pets, f"{name} is corrupt, or not in a readable format")


def test_several_frames(pets, save, refused):
    save(pets / "dog/stack.tif", GREY, save_all=True, append_images=[Image.fromarray(GREY)])
    refused(pets, "stack.tif holds several frames")


def test_float_image_out_of_range(pets, save, refused):
    save(pets / "dog/raw.tif", GREY.astype(np.float32))
    refused(pets, r"raw.tif: floats must lie in \[0, 1\]")


@pytest.mark.parametrize("side", [10_000, 100_000])
def test_a_huge_image_is_refused_by_its_header(pets, refused, side):
    png = (pets / "cat/0.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    (pets / "cat/0.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    refused(pets, r"0\.png.* past the limit of 80,000,000 pixels")


@pytest.mark.parametrize(("suffix", "dtype"), [("png", np.uint16), ("tif", np.int32), ("pgm", np.uint16)])
def test_wide_integers_that_hold_bytes(tmp_path, save, load, suffix, dtype):
    for label in "ab":
        save(tmp_path / "set" / label / f"0.{suffix}", GREY.astype(dtype))
    dataset = load(tmp_path / "set")
    np.testing.assert_array_equal(dataset.train.images, np.array([[GREY]] * 2), strict=True)
    assert "so 255 is white" in dataset.notes.sentences[0]
    np.testing.assert_array_equal(read_unlabelled([tmp_path / "set"], dataset.preprocessing)[1], [[GREY]] * 2)


def test_a_dark_image_among_true_16_bit_ones_stays_dark(tmp_path, save, load):
    save(tmp_path / "set/a/0.png", GREY.astype(np.uint16))
    save(tmp_path / "set/b/0.png", GREY.astype(np.uint16) * 257)
    dataset = load(tmp_path / "set")
    np.testing.assert_array_equal(dataset.train.images[:, 0], [GREY > 128, GREY])
    assert dataset.notes.sentences[0].startswith("1 of the 2 images of 16 bits")


def test_wide_colour_that_holds_bytes_is_refused(tmp_path, refused):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    pixel = b"IDAT" + zlib.compress(struct.pack(">B3H", 0, 255, 100, 7))
    for label in "ab":
        (tmp_path / "set" / label).mkdir(parents=True)
        png = b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixel, b"IEND")))
        (tmp_path / "set" / label / "0.png").write_bytes(png)
    refused(tmp_path / "set", "all come out black. Save them with 8 bits")
