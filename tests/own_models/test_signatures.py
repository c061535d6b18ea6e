import numpy as np
import pytest
from pictures import dots, each, jpeg, noisier, patterns, photos, resized
from studies import bars

from pacsmooth.runtime.arrays import read_arrays, write_arrays
from pacsmooth.store.signatures import Signatures

FORMS = {
    "larger": lambda images: resized(images, 50),
    "smaller": lambda images: resized(images, 16),
    "grey": lambda images: each(images, lambda image: image.convert("L")),
    "jpeg": jpeg,
}
INDEPENDENT = {
    "photos": photos,
    "patterns": patterns,
    "bars": lambda count, seed: bars(count, seed=seed)[0],
    "dark or bright": lambda count, seed: noisier(np.resize([115, 140], (8, 8, 1, count)).T, 2, seed),
}


def test_exact_copies_match_as_floats_and_as_three_equal_channels():
    images = photos(3)
    for form in (images, images / np.float32(255), images.repeat(3, 1)):
        assert Signatures.of(form).found_in(Signatures.of(images[1:])).tolist() == [False, True, True]


@pytest.mark.parametrize("change", FORMS.values(), ids=FORMS)
def test_other_forms_match(change):
    images = photos(400, 3, 32)
    changed, stored = Signatures.of(change(images[:200])), Signatures.of(images[100:])
    found = changed.found_in(stored)
    assert found[:100].mean() <= 0.01
    assert found[100:].mean() >= 0.95
    assert changed.overlaps(stored)
    assert stored.overlaps(changed)


def test_a_few_resized_images_overlap_a_large_set():
    images = patterns(3000)
    assert Signatures.of(images).overlaps(Signatures.of(resized(images[:10], 16)))


def test_a_few_images_do_not_stand_for_their_classes():
    images = bars(30, seed=1)[0]
    assert Signatures.of(images[6:]).found_in(Signatures.of(images[:6])).sum() == 0


def test_one_shared_image_is_an_overlap():
    images = photos(199)
    assert Signatures.of(images[:100]).overlaps(Signatures.of(images[99:]))


@pytest.mark.parametrize("count", [3, 40, 2000])
@pytest.mark.parametrize("make", INDEPENDENT.values(), ids=INDEPENDENT)
def test_disjoint_sets_do_not_overlap(make, count):
    first, second = (Signatures.of(make(count, seed=seed)) for seed in (0, 1))
    assert first.found_in(second).mean() <= 0.005
    assert not first.overlaps(second)


@pytest.mark.parametrize(("values", "levels"), [(1, 256), (2, 256), (3, 17), (4, 256), (16, 2)])
def test_tiny_images_overlap_only_beyond_chance(values, levels):
    images = dots(2000, values, levels)
    assert not Signatures.of(images[:1000]).overlaps(Signatures.of(images[1000:]))
    assert Signatures.of(images).overlaps(Signatures.of(images[::-1]))


def test_tiny_images_overlap_in_part():
    images = dots(300, 4)
    assert Signatures.of(images[:160]).overlaps(Signatures.of(images[140:]))


def test_no_images_overlap_nothing():
    none, some = Signatures.of(photos(5)[:0]), Signatures.of(photos(5))
    assert not some.found_in(none).any()
    assert not some.overlaps(none)


def test_marks_survive_a_file(tmp_path):
    images = photos(40)
    write_arrays(tmp_path / "marks", Signatures.of(images[:30]).to_arrays())
    stored = Signatures.from_arrays(read_arrays(tmp_path / "marks"))
    for form in (images, resized(images, 48)):
        assert Signatures.of(form).found_in(stored).tolist() == [True] * 30 + [False] * 10
