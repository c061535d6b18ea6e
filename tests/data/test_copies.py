import numpy as np
import pytest
from pictures import dots, jpeg, noisier, patterns, photos, resized, to_bytes
from scipy.spatial.distance import cdist
from studies import bars

from pacsmooth.data.groups.copies import find_copies
from pacsmooth.data.groups.neighbours import MOST_FOR_ALL_PAIRS, nearest_neighbours

ALTERATIONS = {
    "exact": lambda images: images,
    "jpeg": jpeg,
    "coarse jpeg": lambda images: jpeg(images, 50),
    "noise": lambda images: noisier(images, 8),
    "brighter": lambda images: to_bytes(images + 25.0),
    "darker": lambda images: to_bytes(images * 0.8),
    "contrast": lambda images: to_bytes(images * 1.3 - 40),
    "resized": lambda images: resized(resized(images, 64), images.shape[2]),
    "several": lambda images: jpeg(noisier(images * 1.1, 4)),
}


def lost(images, seeks_turns=True):
    return 1 - len(np.unique(find_copies(images, seeks_turns))) / len(images)


def assert_rounds(images, originals):
    """The images are the originals, and then rounds of their copies."""
    assert find_copies(images).tolist() == (np.arange(len(images)) % originals).tolist()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("alter", ALTERATIONS.values(), ids=ALTERATIONS)
def test_altered_copies_join_their_originals(alter, channels):
    images = photos(100, channels, 32)
    assert_rounds(np.concatenate([images, alter(images[:50])]), 100)


@pytest.mark.parametrize(("count", "channels", "side"), [(60, 1, 8), (60, 5, 12), (3, 3, 300), (1, 1, 24)])
def test_any_size_will_do(count, channels, side):
    images = photos(count, channels, side)
    assert_rounds(np.concatenate([images, noisier(images, 4)]), count)


@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize("quarters", range(4))
def test_mirrored_and_turned_copies_join_their_originals(mirror, quarters):
    images = photos(100, 3, 32)
    turned = np.rot90(images, quarters, (2, 3))[..., ::mirror]
    assert_rounds(np.concatenate([images, turned]), 100)
    assert (find_copies(np.concatenate([images, jpeg(turned)]))[100:] == np.arange(100)).mean() >= 0.95


def test_images_that_are_not_square_are_mirrored():
    images = photos(40, 1, 24)[:, :, :16]
    assert_rounds(np.concatenate([images, images[..., ::-1], images[:, :, ::-1]]), 40)


def test_copies_are_found_among_images_that_share_a_pattern():
    for images in (patterns(200), bars(200, 3, 32)[0]):
        groups = find_copies(np.concatenate([images, noisier(images, 4), jpeg(images)])).reshape(3, 200)
        assert (groups[:2] == np.arange(200)).all()
        assert (groups[2] == np.arange(200)).mean() >= 0.98


@pytest.mark.parametrize(("count", "copies"), [(40, 6), (40, 12), (40, 20), (12, 200), (1, 3000)])
def test_many_copies_of_each_image(count, copies):
    images = photos(count)
    rounds = [noisier(images * (0.9 + seed % 5 / 20), seed % 7, seed) for seed in range(copies)]
    assert_rounds(np.concatenate([images, *rounds]), count)


def test_frames_that_drift_are_one_group():
    images = photos(500)
    frames = to_bytes(images[0] + np.random.default_rng(1).normal(0, 5, (24, 1, 24, 24)).cumsum(0))
    assert find_copies(np.concatenate([images, frames])).tolist() == [*range(500), *[0] * 24]
    assert find_copies(np.stack([images[0], frames[-1]])).tolist() == [0, 1]


@pytest.mark.parametrize("noise", [0, 0.4])
def test_a_blank_frame_counts_once(noise):
    blank = noisier(np.full((900, 1, 24, 24), 30), noise)
    assert find_copies(np.concatenate([blank, photos(2100)])).tolist() == [*[0] * 900, *range(900, 3000)]


def test_flat_images_are_copies_only_at_the_same_level():
    levels = np.array([20, 230, 20, 26, 230], np.uint8)
    assert find_copies(np.tile(levels.reshape(-1, 1, 1, 1), (3, 16, 16))).tolist() == [0, 1, 0, 3, 1]


def small_objects(count):
    images = photos(1, 3, 48).repeat(count, 0) // 2
    for image, place in zip(images, np.random.default_rng(0).permutation(45**2), strict=False):
        row, column = divmod(place, 45)
        image[:, row : row + 3, column : column + 3] = 230
    return images


def blobs(count):
    rows, columns = (
        np.random.default_rng(0).uniform(4, 12, (2, count, 1, 1, 1)) - np.indices((16, 16))[:, None, None]
    )
    return to_bytes(255 * np.exp(-(rows**2 + columns**2) / 12))


INDEPENDENT = {
    "photos": photos,
    "photos of 4 × 4": lambda count: resized(photos(count), 4),
    "photos of 2 × 2": lambda count: resized(photos(count), 2),
    "coarse": lambda count: photos(count, side=8) // 16 * 16,
    "patterns": patterns,
    "bars": lambda count: bars(count)[0],
    "colour bars": lambda count: bars(count, 3, 16)[0],
    "dark or bright": lambda count: noisier(np.resize([115, 140], (8, 8, 1, count)).T, 2),
    "small objects": lambda count: small_objects(min(count, 300)),
    "blobs": blobs,
}


@pytest.mark.parametrize("count", [12, 300, 2500])
@pytest.mark.parametrize("make", INDEPENDENT.values(), ids=INDEPENDENT)
def test_independent_images_stay_apart(make, count):
    # One round blob really is the mirror image of another, and twelve are too few to show that as chance.
    assert lost(make(count), seeks_turns=(make, count) != (blobs, 12)) <= 0.01


def test_another_colour_is_another_image():
    colours = np.array([[1, 0.5, 0.5], [0.5, 0.75, 0.5], [0.5, 0.5, 1], [0.65, 0.65, 0.65]])
    assert lost(to_bytes(photos(1) * colours[:, :, None, None])) == 0


@pytest.mark.parametrize("levels", [2, 17, 256])
@pytest.mark.parametrize("values", [1, 2, 3, 8, 16])
def test_tiny_images_may_be_equal_by_chance(values, levels):
    assert lost(dots(2000, values, levels)) <= 0.01


@pytest.mark.parametrize(("values", "levels"), [(1, 256), (2, 256), (4, 17), (16, 2), (16, 256)])
def test_tiny_images_are_not_repeated_twenty_times_by_chance(values, levels):
    images = np.unique(dots(12, values, levels), axis=0)
    assert_rounds(np.tile(images, (20, 1, 1, 1)), len(images))


def test_a_frequent_image_stands_out_of_a_crowded_space():
    images = np.concatenate([np.full((600, 1, 1, 1), 7, np.uint8), dots(1400, 1)])
    assert np.array_equal(find_copies(images) == 0, images.ravel() == 7)


def test_floats_and_memory_maps_give_the_same_groups(tmp_path):
    images = np.concatenate([photos(30), jpeg(photos(30))])
    np.save(tmp_path / "images.npy", images)
    for form in (images / 255, images / np.float32(255), np.load(tmp_path / "images.npy", mmap_mode="r")):
        assert_rounds(form, 30)


@pytest.mark.parametrize("count", [0, 1, 2])
def test_the_fewest_images(count):
    groups = find_copies(np.zeros((count, 1, 8, 8), np.uint8))
    assert (groups.dtype, groups.tolist()) == (np.int64, [0] * count)


def test_neighbours_of_few_points_are_exact():
    points = np.random.default_rng(0).integers(2**16, size=(300, 64), dtype=np.uint16)
    truth = cdist(points, points, "sqeuclidean")
    others, distances = nearest_neighbours(points, 5)
    assert np.array_equal(others, truth.argsort(kind="stable")[:, 1:6])
    assert np.array_equal(distances, np.sort(truth)[:, 1:6])


def test_close_neighbours_of_many_points_are_found():
    random = np.random.default_rng(0)
    points = random.integers(-1000, 1000, (MOST_FOR_ALL_PAIRS, 30))
    others, _ = nearest_neighbours(
        np.int16(np.vstack([points, points + random.integers(-50, 50, points.shape)])), 5
    )
    assert np.array_equal(others[MOST_FOR_ALL_PAIRS:, 0], np.arange(MOST_FOR_ALL_PAIRS))
    assert all(len(set(row)) == 5 for row in others)
